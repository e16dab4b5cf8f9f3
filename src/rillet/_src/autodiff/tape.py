"""`GradientTape`."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from rillet._src.autodiff import loops  # noqa: F401  It declares the rules of control flow.
from rillet._src.autodiff.backward import Gradients, Recording, backward, pull_back
from rillet._src.autodiff.jacobians import jacobians, result_sizes
from rillet._src.autodiff.values import gradient_spec, value_of, zeros_like
from rillet._src.core import nest
from rillet._src.core.context import current, scope_of
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.core.type_specs import CompositeTensor
from rillet._src.ops import creation
from rillet._src.ops.indexed_slices import IndexedSlices
from rillet._src.ops.variable import Variable

_PLAIN_SOURCES = {Variable, EagerTensor}


class UnconnectedGradients(enum.Enum):
    """What stands for the gradient of a source that no target depends on."""

    NONE = "none"
    ZERO = "zero"


def _unwrap(value: Any) -> Tensor | Variable:
    """The tensor or variable that `value` is or, like a Keras variable, wraps."""
    if isinstance(value, (Tensor, Variable)):
        return value
    if hasattr(value, "__tf_tensor__"):
        inner = getattr(value, "value", None)
        if isinstance(inner, Variable):
            return inner
        return value.handle if hasattr(value, "handle") else convert_to_tensor(value)
    raise TypeError(f"A tape works on tensors and variables, but got {value!r}, of type {type(value).__name__}.")


def tensor_of(value: Any) -> Tensor:
    """The tensor by which a source or target takes part in a backward pass."""
    if type(value) is EagerTensor:
        return value
    value = _unwrap(value)
    return value.handle if isinstance(value, Variable) else value


class GradientTape:
    """Records ops, to differentiate their results by the tensors that it watches and the variables that they read."""

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent, self._watch_accessed_variables = persistent, watch_accessed_variables
        self._recording: Recording | None = None
        self._variables: tuple[Variable, ...] = ()
        self._is_on = False

    def __enter__(self) -> Self:
        if self._is_on:
            raise ValueError("This tape is already recording.")
        if self._recording is None:
            self._recording = Recording(self._watch_accessed_variables)
        scope = current.get()
        current.set(scope_of(scope.context, (self._recording, *scope.tapes)))  # Before accumulators.
        self._is_on = True
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_on:
            scope = current.get()
            current.set(scope_of(scope.context, tuple([tape for tape in scope.tapes if tape is not self._recording])))
            self._is_on = False

    def _usable(self) -> Recording:
        if self._recording is None:
            raise RuntimeError("This tape holds no record. Only a tape with `persistent=True` gives gradients twice.")
        return self._recording

    def watch(self, tensor: Any) -> None:
        """Records the ops that depend on these tensors or variables."""
        recording = self._usable()
        for leaf in nest.flatten(tensor, expand_composites=True):
            try:
                value = _unwrap(leaf)
            except TypeError as error:
                raise ValueError(str(error)) from None
            if isinstance(value, Variable):
                recording.watch_variable(value)
            else:
                recording.watch(value)

    def watched_variables(self) -> tuple[Variable, ...]:
        """The variables that are watched, in order of creation."""
        if self._recording is not None:
            self._variables = tuple(self._recording.variables.values())
        return tuple(sorted(self._variables, key=lambda variable: variable._serial))

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Leaves the ops inside off this tape."""
        self._usable()
        if not self._is_on:
            raise ValueError("This tape is not recording.")
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def reset(self) -> None:
        """Forgets all that has been watched and recorded."""
        with self.stop_recording():
            self._recording = None

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
    ) -> Any:
        """The gradient of the sum of the targets by each source, nested like `sources`."""
        none = UnconnectedGradients.NONE
        zero = unconnected_gradients is not none and UnconnectedGradients(unconnected_gradients) is not none
        is_one = type(target) is EagerTensor
        targets = [target] if is_one else list(map(tensor_of, nest.flatten(target, expand_composites=True)))
        seeds: list[Any] = [None] * len(targets)
        if output_gradients is not None:
            seeds = nest.flatten(output_gradients)
            if len(seeds) != len(targets):
                raise ValueError(f"There are {len(targets)} targets, but {len(seeds)} `output_gradients`.")
            seeds = [_seed(seed, tensor) for seed, tensor in zip(seeds, targets)]
        is_flat = type(sources) is list and _PLAIN_SOURCES.issuperset(map(type, sources))
        if is_flat:
            tensors, recording = [x if type(x) is EagerTensor else x.handle for x in sources], self._usable()
            if self._persistent or recording.roots != set(map(id, tensors)):
                found = self._backward_pass(targets, tensors)(seeds)
            else:
                self._finish(recording)
                found = pull_back(recording, targets, seeds, tensors)  # All that it holds is needed.
            return [zeros_like(x) if grad is None else grad for x, grad in zip(tensors, found)] if zero else found
        leaves = nest.flatten(sources)
        tensors = [
            tensor_of(getattr(leaf, "values", leaf) if isinstance(leaf, CompositeTensor) else leaf) for leaf in leaves
        ]
        results = []
        for leaf, tensor, grad in zip(leaves, tensors, self._backward_pass(targets, tensors)(seeds)):
            if grad is None and zero:
                grad = zeros_like(tensor)
            results.append(leaf.with_values(grad) if grad is not None and hasattr(leaf, "with_values") else grad)
        return nest.pack_sequence_as(sources, results)

    def _finish(self, recording: Recording) -> None:
        self.__exit__()
        self._variables, self._recording = tuple(recording.variables.values()), None

    def _backward_pass(self, targets: list[Tensor], sources: list[Tensor]) -> Callable[[Gradients], Gradients]:
        """The function from seeds to gradients. This uses up a tape that is not persistent."""
        recording = self._usable()
        steps, own = list(recording.steps), set(map(id, targets))
        watched = [source for source in sources if id(source) in recording.watched or id(source) in own]
        if not self._persistent:
            self._finish(recording)

        def run(seeds: Gradients) -> Gradients:
            found = dict(zip(map(id, watched), backward(steps, targets, seeds, watched)))
            return [found.get(id(source)) for source in sources]

        return run

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """For each source, the gradients of all elements of `target`, with shape `target.shape + source.shape`."""
        results = self._jacobians(target, nest.flatten(sources), False, unconnected_gradients, experimental_use_pfor)
        return nest.pack_sequence_as(sources, results)

    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The Jacobian of each row of `target` by the same row of `source`, on which alone it must depend."""
        shapes = target.shape.with_rank_at_least(2), source.shape.with_rank_at_least(2)
        if not shapes[0][:1].is_compatible_with(shapes[1][:1]):
            raise ValueError(f"The first axes of the target and the source must match, but the shapes are {shapes}.")
        UnconnectedGradients(unconnected_gradients)  # As in TensorFlow, the result is zeros either way.
        return self._jacobians(target, [source], True, "zero", experimental_use_pfor)[0]

    def _jacobians(
        self, target: Any, sources: list[Any], batched: bool, unconnected: Any, may_trace: bool
    ) -> list[Any]:
        zero = UnconnectedGradients(unconnected) is UnconnectedGradients.ZERO
        tensors, own = list(map(tensor_of, sources)), tensor_of(target)
        run, value = self._backward_pass([own], tensors), value_of(own)
        found = jacobians(lambda seed: run([seed]), value, tensors, batched, may_trace)
        return [
            creation.zeros(result_sizes(value, x, batched), gradient_spec(x.spec).dtype)
            if zero and one is None
            else one
            for x, one in zip(tensors, found)
        ]


def _seed(seed: Any, target: Tensor) -> Any:
    if seed is None or isinstance(seed, IndexedSlices):
        return seed
    return convert_to_tensor(seed, dtype_hint=target.dtype)
