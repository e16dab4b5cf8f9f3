"""StableHLO's own operations, with their result types worked out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rillet._src.backends.stablehlo.builder import Block, Value, builder, emit
from rillet._src.core import dtypes, specs
from rillet._src.core.dtypes import DType
from rillet._src.core.specs import Shape, Spec


def scalar(number: Any, dtype: DType) -> Value:
    return builder().constant(np.array(number, dtype.numpy), dtype)


def filled(dims: Shape, number: Any, dtype: DType) -> Value:
    return broadcast(scalar(number, dtype), dims)


def broadcast(x: Value, dims: Shape) -> Value:
    if x.dims == tuple(dims):
        return x
    axes = range(len(dims) - len(x.dims), len(dims))
    return emit("broadcast_in_dim", Spec(x.dtype, dims), x, broadcast_dimensions=axes)


def reshape(x: Value, dims: Shape) -> Value:
    return x if x.dims == tuple(dims) else emit("reshape", Spec(x.dtype, dims), x)


def transpose(x: Value, axes: Sequence[int]) -> Value:
    return emit("transpose", Spec(x.dtype, [x.dims[axis] for axis in axes]), x, permutation=axes)


def reverse(x: Value, axes: Sequence[int]) -> Value:
    return emit("reverse", x, x, dimensions=axes) if axes else x


def convert(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else emit("convert", Spec(dtype, x.dims), x)


def iota(dims: Shape, axis: int, dtype: DType) -> Value:
    return emit("iota", Spec(dtype, dims), iota_dimension=axis)


def sliced(x: Value, ranges: Sequence[tuple[int, int, int]]) -> Value:
    """Takes `(start, step, count)` along each axis."""
    dims = [count for _, _, count in ranges]
    if 0 in dims:
        return filled(dims, 0, x.dtype)
    if tuple(dims) != x.dims:
        starts, steps, _ = zip(*map(ascending, ranges))
        limits = [start + step * (count - 1) + 1 for start, step, count in zip(starts, steps, dims)]
        x = emit("slice", Spec(x.dtype, dims), x, start_indices=starts, limit_indices=limits, strides=steps)
    return reverse(x, [axis for axis, (_, step, _) in enumerate(ranges) if step < 0])


def ascending(positions: tuple[int, int, int]) -> tuple[int, int, int]:
    """The same positions, from the lowest."""
    start, step, count = positions
    return min(start, start + step * (count - 1)), abs(step) if count > 1 else 1, count


def along(x: Value, axis: int, start: int, step: int, count: int) -> Value:
    return sliced(x, [(start, step, count) if i == axis else (0, 1, size) for i, size in enumerate(x.dims)])


def pad(x: Value, filler: Value, low: Shape, high: Shape, interior: Shape | None = None) -> Value:
    interior = interior or [0] * len(x.dims)
    dims = [size + a + b + gap * max(size - 1, 0) for size, a, b, gap in zip(x.dims, low, high, interior)]
    amounts = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": interior}
    return x if tuple(dims) == x.dims else emit("pad", Spec(x.dtype, dims), x, filler, **amounts)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    dims = list(parts[0].dims)
    dims[axis] = sum(part.dims[axis] for part in parts)
    return emit("concatenate", Spec(parts[0].dtype, dims), *parts, dimension=axis)


def pointwise(op: str, *operands: Any, dtype: DType | None = None, **attributes: Any) -> Value:
    """The operands are broadcast together. The result has the dtype of the last, unless another is given."""
    dims: Shape = ()
    for operand in operands:
        dims = specs.broadcast(dims, operand.dims)
    return emit(op, Spec(dtype or operands[-1].dtype, dims), *(broadcast(x, dims) for x in operands), **attributes)


def compare(direction: str, x: Any, y: Any) -> Value:
    y = y if isinstance(y, Value) else scalar(y, x.dtype)
    attribute = f"#stablehlo<comparison_direction {direction}>"
    return pointwise("compare", x, y, dtype=dtypes.bool_, comparison_direction=attribute)


def select(condition: Any, x: Any, y: Any) -> Value:
    """One of the two may be a number."""
    dtype = x.dtype if isinstance(x, Value) else y.dtype
    return pointwise(
        "select", condition, *(each if isinstance(each, Value) else scalar(each, dtype) for each in (x, y))
    )


def region(function: Callable[..., Any], *argument_dtypes: DType) -> str:
    """A function of scalars."""
    with builder().inside(Block()) as block:
        results = function(*(block.argument((), dtype) for dtype in argument_dtypes))
        return block.text(results if isinstance(results, list) else [results])


def combiner(op: str | None, dtype: DType) -> list[str]:
    """The regions of an operation that combines two elements with `op` or, without one, keeps the second."""
    return [region(lambda a, b: pointwise(op, a, b) if op else b, dtype, dtype)]


def identity_of(op: str, dtype: DType) -> Value:
    if op in ("maximum", "minimum") and not dtype.is_bool:
        lowest, highest = (-np.inf, np.inf) if dtype.is_floating else (dtype.min, dtype.max)
        return scalar(lowest if op == "maximum" else highest, dtype)
    return scalar(op in ("multiply", "and", "minimum"), dtype)


def reduce(op: str, x: Value, axes: Sequence[int]) -> Value:
    like = Spec(x.dtype, [size for axis, size in enumerate(x.dims) if axis not in axes])
    return emit("reduce", like, x, identity_of(op, x.dtype), regions=combiner(op, x.dtype), dimensions=axes)


def padding(low: Shape, high: Shape) -> str:
    """The attribute of that name."""
    return f"dense<{[[a, b] for a, b in zip(low, high)]}> : tensor<{len(low)}x2xi64>"


def reduce_window(op: str, x: Value, window: Shape, strides: Shape, low: Shape, high: Shape) -> Value:
    dims = [(size + a + b - span) // step + 1 for size, a, b, span, step in zip(x.dims, low, high, window, strides)]
    return emit(
        "reduce_window", Spec(x.dtype, dims), x, identity_of(op, x.dtype), regions=combiner(op, x.dtype),
        window_dimensions=window, window_strides=strides, padding=padding(low, high),
    )  # fmt: skip


def dimension_numbers(kind: str, **fields: Any) -> str:
    listed = [f"{key} = {value if isinstance(value, int) else list(value)}" for key, value in fields.items()]
    return f"#stablehlo.{kind}<{', '.join(field for field in listed if not field.endswith('[]'))}>"


def require(holds: Any, message: str) -> None:
    """Fails the call unless every element is true."""
    if holds.known is None or not holds.known.all():
        builder().require(reduce("and", holds, range(len(holds.dims))) if holds.dims else holds, message)
