"""Reductions."""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import partial
from typing import Any

from rillet._src.compiler import values
from rillet._src.compiler.kernels import Expr, identity_of, literal
from rillet._src.compiler.lowering.registry import Operand, lowers
from rillet._src.compiler.values import Reduced, Value, apply, compare, is_number
from rillet._src.core import dtypes
from rillet._src.core.specs import Spec

_COMBINERS = {
    "Sum": "AddV2",
    "Prod": "Mul",
    "Max": "Maximum",
    "Min": "Minimum",
    "All": "LogicalAnd",
    "Any": "LogicalOr",
}
_TYPICAL_SIZE, _WORTH_SHARING = 512, 1 << 18


def reduced(source: Value, axes: Collection[int], combine: str) -> Value:
    """Combines the elements along `axes`, which the result lacks."""
    kept = [axis for axis in range(len(source.shape)) if axis not in axes]
    shape = [source.shape[axis] for axis in kept]
    if source.is_empty:
        return values.filled(shape, identity_of(combine, source.dtype), source.dtype)
    if all(is_number(source.shape[axis], 1) for axis in axes):
        return values.reshaped(source, shape)
    ordered = values.transposed(values.widened(source), kept + sorted(axes))
    return values.converted(Reduced(ordered, len(axes), combine), source.dtype)


def _reduce(combine: str, out: Spec, x: Operand, axis: Operand, *, keep_dims: bool) -> Value:
    axes = {index % x.spec.rank for index in axis.spec.constant().ravel().tolist()}
    source, rows = x.native, _rows_to_share(x.native) if len(axes) == x.spec.rank else None
    if rows is not None:
        partial_results = reduced(values.widened(rows), range(1, len(rows.shape)), combine)
        return values.reshaped(values.converted(reduced(partial_results, [0], combine), out.dtype), out.shape)
    return values.reshaped(reduced(source, axes, combine), out.shape)


def _rows_to_share(source: Value) -> Value | None:
    """A large tensor as long rows. One result is one thread's work, but several can each reduce some rows."""
    sizes = [size if type(size) is int else _TYPICAL_SIZE for size in source.shape]
    if math.prod(sizes) < _WORTH_SHARING:
        return None
    if sizes[0] >= 8 and math.prod(sizes[1:]) >= _TYPICAL_SIZE:
        return source
    if len(sizes) == 1 and sizes[0] % 16 == 0:
        return values.reshaped(source, [16, sizes[0] // 16])
    return None


def first_position(source: Value, axes: int, best: Value, eligible: Value | None = None) -> Value:
    """Where `best` first stands along the last `axes` axes of `source`, counted in row-major order. NaN matches."""
    outer, inner = source.shape[: len(source.shape) - axes], source.shape[len(source.shape) - axes :]
    dtype = dtypes.int32 if all(type(size) is int for size in inner) and math.prod(inner) < 2**31 else dtypes.int64

    def candidate(x: Expr, top: Expr, at: Expr, allowed: Expr | None = None) -> Expr:
        found = compare("LogicalOr", compare("Equal", x, top), compare("NotEqual", x, x))
        found = compare("LogicalAnd", found, allowed) if allowed else found
        return apply("SelectV2", found, at, literal(dtype.max, dtype))

    positions = values.of_index(inner, lambda index: values.flatten(index, inner), dtype)
    inputs = [source, values.reshaped(best, outer + (1,) * axes), positions, *([eligible] if eligible else [])]
    candidates = values.pointwise(source.shape, dtype, candidate, *inputs)
    return reduced(candidates, range(len(outer), len(source.shape)), "Minimum")


def _arg(combine: str, out: Spec, x: Operand, axis: Operand, **_: Any) -> Value:
    rank = x.spec.rank
    at = axis.spec.constant().item() % rank
    source = values.transposed(x.native, [*range(at), *range(at + 1, rank), at])
    if source.dtype.is_bool:
        source = values.converted(source, dtypes.uint8)
    if source.dtype.is_floating:  # TensorFlow passes over NaN.
        worst = literal(identity_of(combine, source.dtype), source.dtype)
        source = values.pointwise(
            source.shape, source.dtype, lambda a: apply("SelectV2", compare("Equal", a, a), a, worst), source
        )
    return values.converted(first_position(source, 1, reduced(source, [rank - 1], combine)), out.dtype)


for _name, _combine in _COMBINERS.items():
    lowers(_name)(partial(_reduce, _combine))
lowers("ArgMax")(partial(_arg, "Maximum"))
lowers("ArgMin")(partial(_arg, "Minimum"))
