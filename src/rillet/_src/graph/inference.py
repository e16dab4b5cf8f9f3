"""Shape inference for traced ops."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from rillet._src.core.context import Context, using
from rillet._src.core.op import Op
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.sharing import cached_property
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array, ArraySpec, Spec
from rillet._src.core.tensor import SpecTensor, Tensor
from rillet._src.graph import size_values

_DEEPEST_VALUE = 40  # Ops between a value and the constants that fix it. Keeps within Python's stack.
_depth = ContextVar("depth", default=0)


class _Evaluation:
    """An op's output values, worked out when a shape rule first asks for one."""

    def __init__(self, op: Op, inputs: Sequence[Spec], attrs: Attrs) -> None:
        self.call = op, inputs, attrs

    @cached_property
    def values(self) -> list[Array] | None:
        depth = _depth.get()
        if depth > _DEEPEST_VALUE:
            return None
        token = _depth.set(depth + 1)
        try:
            return size_values.evaluate(*self.call)
        finally:
            _depth.reset(token)


class _DerivedSpec(Spec):
    __slots__ = ("evaluation", "position")

    def __init__(self, spec: Spec, evaluation: _Evaluation, position: int) -> None:
        super().__init__(spec.dtype, spec.dims, spec.contents)
        self.evaluation, self.position = evaluation, position

    def value(self) -> Array | None:
        values = self.evaluation.values
        return None if values is None else values[self.position]

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the specs that lead to it, of which there may be too many for the stack."""
        value = self.value()
        return (Spec, (self.dtype, self.dims, self.contents)) if value is None else (ArraySpec, (self.dtype, value))


class _Inference(Context):
    """Runs a composite's body for its specs alone."""

    def execute(self, op: Op, inputs: Sequence[Tensor], attrs: Attrs, name: str | None) -> list[Tensor]:
        return [SpecTensor(spec) for spec in infer(op, [tensor.spec for tensor in inputs], attrs)]


def infer(op: Op, inputs: Sequence[Spec], attrs: Attrs) -> list[Spec]:
    """What is known of an op's outputs. Raises `InvalidArgumentError` if the inputs cannot be right."""
    if op.name == "Const":
        return [ArraySpec(attrs["dtype"], attrs["value"].array)]
    try:
        if op.composite and op.shape_rule is None:
            with using(_Inference()):
                specs = [y.spec for y in op.expand([SpecTensor(spec) for spec in inputs], attrs)]
            return [s if s.dtype is d else Spec(d, s.dims) for s, d in zip(specs, attrs.output_dtypes)]
        specs = op.output_specs(inputs, attrs)
    except NotStaticError:
        return [Spec(dtype, None) for dtype in attrs.output_dtypes]
    if op.stateful or op.composite or not inputs or op.holds_objects or not all(map(size_values.is_small, specs)):
        return specs
    evaluation = _Evaluation(op, inputs, attrs)
    return [_DerivedSpec(spec, evaluation, position) for position, spec in enumerate(specs)]
