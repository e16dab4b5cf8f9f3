"""`GradientTape`."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from rillet._src.autodiff import control_flow as _control_flow  # noqa: F401  It declares rules.
from rillet._src.autodiff.backward import Recording, backward
from rillet._src.autodiff.values import zeros_like
from rillet._src.core import nest
from rillet._src.core.context import current, scope_of
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import Tensor
from rillet._src.core.type_specs import CompositeTensor
from rillet._src.ops.indexed_slices import IndexedSlices
from rillet._src.ops.variable import Variable


class UnconnectedGradients(enum.Enum):
    """What stands for the gradient of a source that no target depends on."""

    NONE = "none"
    ZERO = "zero"


def _unwrap(value: Any) -> Tensor | Variable:
    """The tensor or variable that `value` is or, like a Keras variable, wraps."""
    if isinstance(value, Tensor | Variable):
        return value
    if hasattr(value, "__tf_tensor__"):
        inner = getattr(value, "value", None)
        if isinstance(inner, Variable):
            return inner
        return value.handle if hasattr(value, "handle") else convert_to_tensor(value)
    raise TypeError(f"A tape works on tensors and variables, but got {value!r}, of type {type(value).__name__}.")


def tensor_of(value: Any) -> Tensor:
    """The tensor by which a source or target takes part in a backward pass."""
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
        current.set(scope_of(scope.context, (*scope.tapes, self._recording)))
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
        recording = self._usable()
        zero = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
        targets = [tensor_of(leaf) for leaf in nest.flatten(target, expand_composites=True)]
        seeds: list[Any] = [None] * len(targets)
        if output_gradients is not None:
            seeds = nest.flatten(output_gradients)
            if len(seeds) != len(targets):
                raise ValueError(f"There are {len(targets)} targets, but {len(seeds)} `output_gradients`.")
            seeds = [_seed(seed, tensor) for seed, tensor in zip(seeds, targets)]
        leaves = nest.flatten(sources)
        tensors = [tensor_of(leaf.values if isinstance(leaf, CompositeTensor) else leaf) for leaf in leaves]
        known = recording.watched.keys() | map(id, targets)
        watched = [tensor for tensor in tensors if id(tensor) in known]
        if not self._persistent:
            self.__exit__()
            self._variables, self._recording = tuple(recording.variables.values()), None
        found = dict(zip(map(id, watched), backward(recording.steps, targets, seeds, watched)))
        results = []
        for leaf, tensor in zip(leaves, tensors):
            grad = found.get(id(tensor))
            if grad is None and zero:
                grad = zeros_like(tensor)
            results.append(leaf.with_values(grad) if grad is not None and hasattr(leaf, "with_values") else grad)
        return nest.pack_sequence_as(sources, results)


def _seed(seed: Any, target: Tensor) -> Any:
    if seed is None or isinstance(seed, IndexedSlices):
        return seed
    return convert_to_tensor(seed, dtype_hint=target.dtype)
