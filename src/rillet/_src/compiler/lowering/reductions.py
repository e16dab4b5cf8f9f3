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
_TYPICAL_SIZE, _WORTH_SHARING, _SHORTEST_ROW = 512, 1 << 16, 16
_PARTS = (16, 12, 8, 10, 6, 4, 2)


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
    long = [axis for axis, size in enumerate(x.native.shape) if not is_number(size, 1)]
    source = values.reshaped(x.native, [x.native.shape[axis] for axis in long])
    axes = {long.index(axis) for axis in axes if axis in long}
    rows = _rows_to_share(source, axes)
    if rows is None:
        return values.reshaped(reduced(source, axes, combine), out.shape)
    within = {axis + len(rows.shape) - len(long) for axis in axes} - {0}
    partial_results = reduced(values.widened(rows), within, combine)
    return values.reshaped(values.converted(reduced(partial_results, [0], combine), out.dtype), out.shape)


def _rows_to_share(source: Value, axes: Collection[int]) -> Value | None:
    """A large tensor whose first axis is reduced, as long rows. Each thread can then reduce those that it wrote."""
    sizes = [size if type(size) is int else _TYPICAL_SIZE for size in source.shape]
    if math.prod(sizes) < _WORTH_SHARING or 0 not in axes:
        return None
    rest = math.prod(sizes[axis] for axis in axes) // sizes[0]
    if sizes[0] >= 8 and rest >= _SHORTEST_ROW and math.prod(sizes[1:]) >= _TYPICAL_SIZE:
        return source
    parts = next((n for n in _PARTS if sizes[0] % n == 0 and sizes[0] * rest >= n * _SHORTEST_ROW), 0)
    if not parts or type(source.shape[0]) is not int:
        return None
    return values.reshaped(source, [parts, sizes[0] // parts, *source.shape[1:]])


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
