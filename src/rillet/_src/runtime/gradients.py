"""The low-level tape, which takes its rules from a registry, and the checker for models of gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rillet._src.autodiff import loops  # noqa: F401  It declares the rules of control flow.
from rillet._src.autodiff.backward import Gradients, Recording, backward
from rillet._src.autodiff.values import dense
from rillet._src.core import dtypes, settings
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.errors import AlreadyExistsError, NotFoundError, invalid
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.tensor import Tensor
from rillet._src.ops import catalog
from rillet._src.runtime.contexts import Context, Model, run_model


class ForwardOperation(NamedTuple):
    """What a rule may read of the op that it differentiates."""

    type: str
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    attributes: Mapping[str, Any]


Rule: TypeAlias = Callable[[Context, ForwardOperation, list[Tensor | None]], Sequence[Tensor | None]]


class _NoRuleError(NotFoundError, LookupError):
    """TensorFlow's runtime raises the first of these classes, and its Python layer the second."""


class GradientRegistry:
    """The rules that a `Tape` uses, by op type. It starts with rillet's own rules for the types in `builtin`."""

    def __init__(self, builtin: Sequence[str] = ()) -> None:
        self._rules: dict[str, Rule | Op | None] = {}
        for name in builtin:
            op = catalog.find(name)
            if op is None:
                raise NotFoundError.of(f"There is no op named {name!r}.")
            # The op's own rule is for `GradientTape`, which passes zeros for unused outputs.
            self.register(name, (lambda context, forward, grads: grads) if name == "IdentityN" else op)

    def register(self, type: str, rule: Rule | Op | None) -> None:
        """`rule(context, forward, grads)` gives a gradient or `None` for each input. An unused output's is `None`."""
        if type in self._rules:
            raise AlreadyExistsError.of(f"{type} has a gradient rule already.")
        self._rules[type] = rule

    def register_not_differentiable(self, type: str) -> None:
        self.register(type, lambda context, forward, grads: [None] * len(forward.inputs))

    def lookup(self, type: str) -> Rule | Op | None:
        if type not in self._rules:
            raise _NoRuleError.of(f"{type} has no rule in this registry, which has: {', '.join(sorted(self._rules))}.")
        return self._rules[type]


class Tape(Context):
    """A context that passes operations on to `parent`, and records those that have a watched input."""

    def __init__(self, parent: Context, registry: GradientRegistry, persistent: bool = False) -> None:
        self.parent, self.registry, self.persistent = parent, registry, persistent
        self.is_tracing, self.functions = parent.is_tracing, parent.functions
        self._recording: Recording | None = Recording()

    def _scope(self) -> AbstractContextManager[Any]:
        return self.parent

    def _usable(self) -> Recording:
        if self._recording is None:
            raise RuntimeError("This tape is used up. Only a tape with `persistent=True` gives gradients twice.")
        return self._recording

    def watch(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            self._usable().watch(tensor)

    def dispatch(self, op: Op, inputs: list[Tensor], attrs: Attrs, name: str | None) -> list[Tensor]:
        recording = self._recording
        if recording is None or not any(id(tensor) in recording.watched for tensor in inputs):
            return self.parent.dispatch(op, inputs, attrs, name)
        rule = self.registry.lookup(op.name)
        outputs = self.parent.dispatch(op, inputs, attrs, name)
        if isinstance(rule, Op):
            recording.record(op, inputs, attrs, outputs)
        else:
            self.record(ForwardOperation(op.name, inputs, outputs, attrs), rule)
        return outputs

    def record(self, forward: ForwardOperation, rule: Rule | None) -> None:
        """Records an operation that did not pass through this tape, with a rule of its own."""

        def gradients(grads: Gradients) -> Gradients:
            if rule is None:
                raise invalid(
                    f"{forward.type} was recorded without a gradient rule. "
                    "If it has no gradient, say so with `register_not_differentiable`."
                )
            found = rule(self.parent, forward, [None if grad is None else dense(grad) for grad in grads])
            if len(found) != len(forward.inputs):
                raise invalid(f"{forward.type} has {len(forward.inputs)} inputs, but its rule gave {len(found)}.")
            return found

        self._usable().record(gradients, forward.inputs, None, forward.outputs)

    def gradient(
        self,
        targets: Sequence[Tensor],
        sources: Sequence[Tensor],
        output_gradients: Sequence[Tensor | None] | None = None,
    ) -> list[Tensor | None]:
        """The gradient of the sum of the targets by each source, or `None` where none arrives."""
        recording = self._usable()
        seeds = [None] * len(targets) if output_gradients is None else output_gradients
        if len(seeds) != len(targets):
            raise invalid(f"There are {len(targets)} targets, but {len(seeds)} `output_gradients`.")
        known = recording.watched.keys() | set(map(id, targets))
        watched = [source for source in sources if id(source) in known]
        if not self.persistent:
            self._recording = None
        with self.parent:
            grads = backward(recording.steps, targets, seeds, watched)
            found = {id(source): dense(grad) for source, grad in zip(watched, grads) if grad is not None}
        return [found.get(id(source)) for source in sources]


def enable_quantized_dtypes_training(enabled: bool = True) -> None:
    """Lets tapes watch quantized tensors, which otherwise have no gradient."""
    (dtypes.DIFFERENTIABLE.update if enabled else dtypes.DIFFERENTIABLE.difference_update)(dtypes.QUANTIZED)


@contextmanager
def _full_precision() -> Iterator[None]:
    old, settings.tensor_float_32 = settings.tensor_float_32, False
    try:
        yield
    finally:
        settings.tensor_float_32 = old


def numerical_gradient(
    model: Model, context: Context, inputs: Sequence[Any], index: int, traced: bool = False
) -> Tensor:
    """Central differences of the sum of the model's first output, by each element of the float32 `inputs[index]`."""
    tensors = [convert_to_tensor(value) for value in inputs]
    if tensors[index].dtype is not dtypes.float32:
        raise invalid(f"Input {index} must be float32, but is {tensors[index].dtype.name}.")
    point = np.array(tensors[index])
    slopes = np.empty_like(point)

    def total(position: tuple[int, ...], value: np.float32) -> float:
        moved = point.copy()
        moved[position] = value
        tensors[index] = convert_to_tensor(moved)
        return float(np.sum(np.asarray(run_model(model, context, tensors, traced)[0]), dtype=np.float64))

    with _full_precision():
        for position, value in np.ndenumerate(point):
            step = np.float32(1e-4) * abs(value) or np.float32(1e-4)
            high, low = value + step, value - step
            slopes[position] = (total(position, high) - total(position, low)) / (float(high) - float(low))
    return convert_to_tensor(slopes)


def check_gradients(
    model: Model,
    gradient_model: Model,
    context: Context,
    inputs: Sequence[Any],
    traced: bool = False,
    tolerance: float = 1e-2,
) -> None:
    """Raises `AssertionError` unless `gradient_model` gives, for each input, `None` or the numerical gradient."""
    with _full_precision():
        gradients = run_model(gradient_model, context, inputs, traced)
    if len(gradients) != len(inputs):
        raise AssertionError(f"There are {len(inputs)} inputs, but {len(gradients)} gradients.")
    for index, gradient in enumerate(gradients):
        if gradient is not None:
            got, wanted = np.ravel(gradient), np.ravel(numerical_gradient(model, context, inputs, index, traced))
            if got.size != wanted.size or not np.all(np.abs(got - wanted) <= tolerance):
                raise AssertionError(f"The gradient of input {index} is {got}, but numerically it is {wanted}.")
