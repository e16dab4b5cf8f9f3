"""Matrix products, convolutions, pooling, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rillet._src.backends.stablehlo import primitives
from rillet._src.backends.stablehlo.builder import Value, emit, emit_many
from rillet._src.backends.stablehlo.elementwise import conjugate
from rillet._src.backends.stablehlo.indexing import scatter
from rillet._src.backends.stablehlo.primitives import broadcast, compare, filled, reshape, scalar, select
from rillet._src.backends.stablehlo.registry import lowers
from rillet._src.core import dtypes
from rillet._src.core.specs import Shape, Spec, product
from rillet._src.ops import pooling_kernels, windows
from rillet._src.ops.windows import Geometry


@lowers("MatMul")
def _matmul(out: Spec, a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    batch = range(out.rank - 2)
    if len(b.dims) == 2 and not transpose_a:  # One product serves the whole batch.
        batch = range(0)
    else:
        a, b = (broadcast(x, out.shape[:-2] + x.dims[-2:]) for x in (a, b))
    attribute = primitives.dimension_numbers(
        "dot", lhs_batching_dimensions=batch, rhs_batching_dimensions=batch,
        lhs_contracting_dimensions=[out.rank - 1 - transpose_a], rhs_contracting_dimensions=[len(batch) + transpose_b],
    )  # fmt: skip
    return emit("dot_general", out, a, b, dot_dimension_numbers=attribute)


@lowers("BatchMatMulV2")
def _batch_matmul(out: Spec, x: Value, y: Value, *, adj_x: bool, adj_y: bool) -> Value:
    return _matmul(
        out, conjugate(x) if adj_x else x, conjugate(y) if adj_y else y, transpose_a=adj_x, transpose_b=adj_y
    )


def _by_axis(geometry: Geometry, batch: Any, spatial: Sequence[Any], channels: Any) -> list[Any]:
    return [batch, channels, *spatial] if geometry.channels_first else [batch, *spatial, channels]


def _layout(geometry: Geometry, letters: str) -> str:
    """Gives an image's batch and channels these two roles or, after a `*`, a filter's inputs and outputs."""
    axes = range(len(geometry.window))
    roles = [*axes, *letters[1:]] if letters[0] == "*" else _by_axis(geometry, letters[0], axes, letters[1])
    return f"[{', '.join(map(str, roles))}]"


def _convolve(
    out: Spec, a: Value, b: Value, geometry: Geometry, layouts: str, low: Shape, high: Shape, **attributes: Any
) -> Value:
    if 0 in a.dims or 0 in b.dims:
        return filled(out.shape, 0, out.dtype)
    numbers = "#stablehlo.conv<{}x{}->{}>".format(*(_layout(geometry, letters) for letters in layouts.split()))
    attributes = {"feature_group_count": 1, "batch_group_count": 1, **attributes}
    return emit(
        "convolution", out, a, b, dimension_numbers=numbers, padding=primitives.padding(low, high), **attributes
    )


def _placed(input_shape: Shape, filter_shape: Shape, depthwise: bool, attrs: Any) -> tuple[Geometry, int, list[int]]:
    """The window, the number of groups, and the filter's shape as that of a grouped convolution."""
    *window, depth, width = filter_shape
    geometry = windows.geometry(input_shape, window, **attrs)
    if depthwise:
        return geometry, depth, [*window, 1, depth * width]
    return geometry, geometry.channels // max(depth, 1), list(filter_shape)


def _spans(counts: Shape, steps: Shape) -> list[int]:
    return [(count - 1) * step + 1 for count, step in zip(counts, steps)]


@lowers(Conv2D=False, Conv3D=False, DepthwiseConv2dNative=True)
def _forward(depthwise: bool, out: Spec, input: Value, filter: Value, **attrs: Any) -> Value:
    geometry, groups, shape = _placed(input.dims, filter.dims, depthwise, attrs)
    return _convolve(
        out, input, reshape(filter, shape), geometry, "bf *io bf", geometry.before, geometry.after,
        window_strides=geometry.strides, rhs_dilation=geometry.dilations, feature_group_count=groups,
    )  # fmt: skip


@lowers(Conv2DBackpropInput=False, Conv3DBackpropInputV2=False, DepthwiseConv2dNativeBackpropInput=True)
def _input_gradient(depthwise: bool, out: Spec, sizes: Value, filter: Value, grad: Value, **attrs: Any) -> Value:
    geometry, groups, (*window, depth, width) = _placed(out.shape, filter.dims, depthwise, attrs)
    axes, extents = range(len(window)), _spans(window, geometry.dilations)
    by_group = reshape(primitives.reverse(filter, axes), [*window, depth, groups, width // groups])
    swapped = primitives.transpose(by_group, [*axes, len(axes) + 2, len(axes) + 1, len(axes)])
    low = [extent - 1 - before for extent, before in zip(extents, geometry.before)]
    spans = _spans(geometry.output, geometry.strides)
    high = [size + before - span for size, before, span in zip(geometry.input, geometry.before, spans)]
    return _convolve(
        out, grad, reshape(swapped, [*window, width // groups, groups * depth]), geometry, "bf *io bf", low, high,
        lhs_dilation=geometry.strides, rhs_dilation=geometry.dilations, feature_group_count=groups,
    )  # fmt: skip


@lowers(Conv2DBackpropFilter=False, Conv3DBackpropFilterV2=False, DepthwiseConv2dNativeBackpropFilter=True)
def _filter_gradient(depthwise: bool, out: Spec, input: Value, sizes: Value, grad: Value, **attrs: Any) -> Value:
    geometry, groups, shape = _placed(input.dims, out.shape, depthwise, attrs)
    reach = map(sum, zip(_spans(geometry.window, geometry.dilations), _spans(geometry.output, geometry.strides)))
    high = [end - 1 - size - before for end, size, before in zip(reach, geometry.input, geometry.before)]
    result = _convolve(
        Spec(out.dtype, shape), input, grad, geometry, "fb io *bf", geometry.before, high,
        window_strides=geometry.dilations, rhs_dilation=geometry.strides, batch_group_count=groups,
    )  # fmt: skip
    return reshape(result, out.shape)


def _window(geometry: Geometry) -> list[list[int]]:
    """The window's sizes, its strides, and the padding before and after it, for every axis."""
    parts = (geometry.window, 1), (geometry.strides, 1), (geometry.before, 0), (geometry.after, 0)
    return [_by_axis(geometry, neutral, sizes, neutral) for sizes, neutral in parts]


def _averaged(total: Value, geometry: Geometry) -> Value:
    """Padding does not count."""
    ones = filled(_by_axis(geometry, 1, geometry.input, 1), 1, total.dtype)
    return primitives.pointwise("divide", total, primitives.reduce_window("add", ones, *_window(geometry)))


@lowers(MaxPool="maximum", MaxPool3D="maximum", AvgPool="add", AvgPool3D="add")
def _pool(op: str, out: Spec, input: Value, **attrs: Any) -> Value:
    geometry = pooling_kernels.geometry(input.dims, **attrs)
    pooled = primitives.reduce_window(op, input, *_window(geometry))
    return _averaged(pooled, geometry) if op == "add" else pooled


@lowers("AvgPoolGrad", "AvgPool3DGrad")
def _average_gradient(out: Spec, shape: Value, grad: Value, **attrs: Any) -> Value:
    if 0 in grad.dims:
        return filled(out.shape, 0, out.dtype)
    geometry = pooling_kernels.geometry(out.shape, **attrs)
    window, strides, before, _ = _window(geometry)
    low = [size - 1 - amount for size, amount in zip(window, before)]
    high = [size + amount - span for size, amount, span in zip(out.shape, before, _spans(grad.dims, strides))]
    spread = primitives.pad(_averaged(grad, geometry), scalar(0, out.dtype), low, high, [step - 1 for step in strides])
    return primitives.reduce_window("add", spread, window, [1] * out.rank, [0] * out.rank, [0] * out.rank)


def _winner(a: Value, a_at: Value, b: Value, b_at: Value) -> list[Value]:
    """The first NaN, or else the first of the largest, in whatever order the elements come."""
    a_is_nan, b_is_nan = compare("NE", a, a), compare("NE", b, b)
    is_tie = compare("EQ", a, b) | (a_is_nan & b_is_nan)
    keeps = select(is_tie, compare("LT", a_at, b_at), compare("GT", a, b) | a_is_nan)
    return [select(keeps, a, b), select(keeps, a_at, b_at)]


@lowers("MaxPoolGrad", "MaxPool3DGrad")
def _max_gradient(out: Spec, input: Value, output: Value, grad: Value, **attrs: Any) -> Value:
    """Not by `select_and_scatter`, which XLA lets break ties in any order."""
    if 0 in grad.dims:
        return filled(out.shape, 0, out.dtype)
    window, strides, before, after = _window(pooling_kernels.geometry(out.shape, **attrs))
    count, index = product(out.shape), dtypes.int64
    positions = reshape(primitives.iota([count], 0, index), out.shape)
    _, winners = emit_many(
        "reduce_window", [grad, Spec(index, grad.dims)],
        [input, positions, primitives.identity_of("maximum", out.dtype), scalar(count, index)],
        [primitives.region(_winner, out.dtype, index, out.dtype, index)],
        window_dimensions=window, window_strides=strides, padding=primitives.padding(before, after),
    )  # fmt: skip
    return reshape(scatter("add", filled([count], 0, out.dtype), reshape(winners, (*grad.dims, 1)), grad), out.shape)
