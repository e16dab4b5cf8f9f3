"""Pooling, as reductions over windows, and its gradients."""

from __future__ import annotations

from functools import partial
from typing import Any

from rillet._src.compiler import values
from rillet._src.compiler.kernels import Expr, identity_of, literal
from rillet._src.compiler.lowering.contractions import (
    as_output,
    channels_last,
    spatially_padded,
    tap_positions,
    unpadded,
)
from rillet._src.compiler.lowering.reductions import first_position, reduced
from rillet._src.compiler.lowering.registry import Operand, lowers
from rillet._src.compiler.symbols import Index, Integer
from rillet._src.compiler.values import Assembled, Piece, Value, View, apply, compare, is_number
from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.specs import Spec, larger, product, smaller
from rillet._src.ops import pooling_kernels
from rillet._src.ops.windows import Geometry


def _windows(x: Value, geometry: Geometry, filler: Any) -> Value:
    """A view `[batch, *output, channels, *window]`."""
    axes = len(geometry.window)
    # As in a convolution, the channels are compiled in.
    shape = [geometry.batch, *geometry.output, int(geometry.channels), *geometry.window]

    def reindex(index: Index) -> list[Integer]:
        return [index[0], *tap_positions(geometry, index[1 : axes + 1], index[-axes:]), index[axes + 1]]

    return View(spatially_padded(x, geometry.before, geometry.after, filler), shape, reindex, repeats=True)


def _pooled(windows: Value, geometry: Geometry, combine: str) -> Value:
    rank = len(windows.shape)
    return reduced(windows, range(rank - len(geometry.window), rank), combine)


def _is_padded(geometry: Geometry) -> bool:
    return not all(is_number(amount, 0) for amount in geometry.before + geometry.after)


def _taps_inside(geometry: Geometry, index: Index) -> list[tuple[Integer, Integer]]:
    """For each axis of the window at an output position, the range of its taps that are not padding."""
    starts = [o * stride - before for o, stride, before in zip(index, geometry.strides, geometry.before)]
    return [
        (larger(-start, 0), smaller(size - start, w)) for start, size, w in zip(starts, geometry.input, geometry.window)
    ]


def _averaged(total: Value, geometry: Geometry) -> Value:
    counts = values.filled((), product(geometry.window), total.dtype)
    if _is_padded(geometry):
        count = lambda index: product([stop - start for start, stop in _taps_inside(geometry, index)])  # noqa: E731
        counts = values.of_index([*geometry.output, 1], count, total.dtype, geometry.input)
    return values.pointwise(total.shape, total.dtype, partial(apply, "RealDiv"), total, counts)


def _spread(parts: Value, geometry: Geometry, out: Spec) -> Value:
    """The adjoint of `_windows`, for `parts` shaped `[batch, *output, *window, channels]`."""
    axes = len(geometry.window)
    shape = [geometry.batch, *map(sum, zip(geometry.before, geometry.input, geometry.after)), geometry.channels]

    def place(index: Index, read: values.Read) -> list[Integer]:
        return [index[0], *tap_positions(geometry, index[1 : axes + 1], index[axes + 1 : -1]), index[-1]]

    overlaps = any(window > stride for window, stride in zip(geometry.window, geometry.strides))
    piece = Piece(parts, place, accumulate=overlaps, ordered=range(1, 2 * axes + 1) if overlaps else ())
    covered = geometry.window == geometry.strides and all(
        size == count * stride for size, count, stride in zip(shape[1:], geometry.output, geometry.strides)
    )
    whole: Value = Assembled(shape, parts.dtype, [piece], values.filled(shape, 0, parts.dtype))
    if covered:
        order = [0, *(axis for i in range(1, axes + 1) for axis in (i, i + axes)), 2 * axes + 1]
        whole = values.reshaped(values.transposed(parts, order), shape)
    return as_output(unpadded(whole, geometry.before, geometry), geometry, out)


def _per_tap(value: Value, geometry: Geometry) -> Value:
    """Repeats a value shaped like the output for each tap, as `_spread` takes it."""
    *outer, channels = value.shape
    return values.broadcast(
        values.reshaped(value, [*outer, *[1] * len(geometry.window), channels]), [*outer, *geometry.window, channels]
    )


def _lowest(dtype: DType) -> Any:
    return identity_of("Maximum", dtype)


@lowers("MaxPool", "MaxPool3D")
def _max_pool(out: Spec, input: Operand, **attrs: Any) -> Value:
    geometry = pooling_kernels.geometry(input.spec.shape, **attrs)
    x = channels_last(input.native, geometry)
    return as_output(_pooled(_windows(x, geometry, _lowest(x.dtype)), geometry, "Maximum"), geometry, out)


@lowers("AvgPool", "AvgPool3D")
def _avg_pool(out: Spec, input: Operand, **attrs: Any) -> Value:
    geometry = pooling_kernels.geometry(input.spec.shape, **attrs)
    total = _pooled(_windows(channels_last(input.native, geometry), geometry, 0), geometry, "AddV2")
    return as_output(_averaged(total, geometry), geometry, out)


@lowers("AvgPoolGrad", "AvgPool3DGrad")
def _avg_pool_grad(out: Spec, shape: Operand, grad: Operand, **attrs: Any) -> Value:
    geometry = pooling_kernels.geometry(out.shape, **attrs)
    if grad.native.is_empty:
        return values.filled(out.shape, 0, out.dtype)
    return _spread(_per_tap(_averaged(channels_last(grad.native, geometry), geometry), geometry), geometry, out)


@lowers("MaxPoolGrad", "MaxPool3DGrad")
def _max_pool_grad(out: Spec, input: Operand, output: Operand, grad: Operand, **attrs: Any) -> Value:
    geometry = pooling_kernels.geometry(out.shape, **attrs)
    if grad.native.is_empty:
        return values.filled(out.shape, 0, out.dtype)
    x, axes = channels_last(input.native, geometry), len(geometry.window)
    windows = _windows(x, geometry, _lowest(x.dtype))
    inside = None
    if _is_padded(geometry):  # Padding must not win a window whose elements are all the lowest value.
        inside = values.of_index(
            [*geometry.output, 1, *geometry.window], partial(_is_inside, geometry), dtypes.bool_, geometry.input
        )
    pool = getattr(output, "source", None)
    is_own = (
        pool and pool.op.name in ("MaxPool", "MaxPool3D") and pool.inputs[0] is input and pool.attrs.keywords == attrs
    )
    largest = channels_last(output.native, geometry) if is_own else _pooled(windows, geometry, "Maximum")
    winners = first_position(windows, axes, largest, inside)
    taps = values.of_index([*geometry.window, 1], lambda index: values.flatten(index, geometry.window), winners.dtype)

    def routed(winner: Expr, tap: Expr, g: Expr) -> Expr:
        return apply("SelectV2", compare("Equal", winner, tap), g, literal(0, g.dtype))

    spread = _per_tap(channels_last(grad.native, geometry), geometry)
    return _spread(
        values.pointwise(spread.shape, spread.dtype, routed, _per_tap(winners, geometry), taps, spread), geometry, out
    )


def _is_inside(geometry: Geometry, index: Index) -> Integer:
    """Not zero if the tap at `[*output, 0, *window]` is no padding."""
    spans = zip(_taps_inside(geometry, index), index[-len(geometry.window) :])
    return product([larger(tap - start + 1, 0) * larger(stop - tap, 0) for (start, stop), tap in spans])
