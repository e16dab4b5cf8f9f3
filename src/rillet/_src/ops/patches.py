"""Windows as tensors: extracting patches, and grey-scale dilation and erosion."""

from __future__ import annotations

from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.attributes import Ints
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.op import composite, kernel
from rillet._src.core.specs import Array, Shape, Spec, merge, merge_shapes, product
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, creation, gathering, joining, pooling_kernels, shaping, windows


def gather_windows(x: Tensor, ksizes: Ints, strides: Ints, rates: Ints, padding: str) -> Tensor:
    """The windows of a channels-last tensor, shaped `[batch, *output, *window, channels]`. Padding is zero."""
    window = windows.spatial(ksizes, "NHWC", "ksizes", len(ksizes))
    placed = windows.geometry(
        x.spec.shape, window, strides=strides, padding=padding, data_format="NHWC", dilations=rates
    )
    # From the last axis, so that splitting one in two leaves the numbers of those still to come.
    for axis, taps, stride, rate in reversed(
        list(zip(range(1, len(ksizes)), window, placed.strides, placed.dilations))
    ):
        sizes, extent = shaping.sizes(x), (taps - 1) * rate + 1
        count = (sizes[axis] + stride - (1 if padding == "SAME" else extent)) // stride
        if padding == "SAME":
            total = shaping.at_least((count - 1) * stride + extent - sizes[axis], 0)
            x = joining.pad(x, [[total // 2, total - total // 2] if a == axis else [0, 0] for a in range(len(sizes))])
        if taps == stride == extent:  # The windows tile the axis.
            x = x[(slice(None),) * axis + (slice(count * taps),)]
            x = shaping.reshape(x, [*sizes[:axis], count, taps, *sizes[axis + 1 :]])
        else:
            starts = shaping.expand_dims(creation.range(count) * stride, 1)
            x = gathering.gather(x, starts + creation.range(taps) * rate, axis=axis)
    last = 2 * len(window) + 1
    return shaping.transpose(x, [0, *range(1, last, 2), *range(2, last, 2), last])


def _patches(x: Tensor, rank: int, ksizes: Ints, strides: Ints, rates: Ints, padding: str) -> Tensor:
    x.spec.with_rank(rank)
    gathered = gather_windows(x, ksizes, strides, rates, padding)
    sizes = shaping.sizes(gathered)
    return shaping.reshape(gathered, [*sizes[: rank - 1], product(sizes[rank - 1 :])])


@composite("ExtractImagePatches", "T -> patches: T", T=(*dtypes.NUMBERS, dtypes.bool_), padding=windows.PADDINGS)
def extract_image_patches(images: Tensor, *, ksizes: Ints, strides: Ints, rates: Ints, padding: str) -> Tensor:
    return _patches(images, 4, ksizes, strides, rates, padding)


def extract_patches(images: Any, sizes: Any, strides: Any, rates: Any, padding: str, name: str | None = None) -> Tensor:
    """Each window of a batch of images, flattened into the channel axis."""
    return extract_image_patches(images, ksizes=sizes, strides=strides, rates=rates, padding=padding, name=name)


@composite("ExtractVolumePatches", "T -> patches: T", T=dtypes.REALS, padding=windows.PADDINGS)
def extract_volume_patches(input: Tensor, *, ksizes: Ints, strides: Ints, padding: str) -> Tensor:
    """Each window of a batch of volumes, flattened into the channel axis."""
    return _patches(input, 5, ksizes, strides, (1,) * 5, padding)


def _geometry(input: Shape, filter: Shape, strides: Ints, rates: Ints, padding: str) -> windows.Geometry:
    return windows.geometry(input, filter[:2], strides=strides, padding=padding, data_format="NHWC", dilations=rates)


def _dilation_shape(input: Spec, filter: Spec, **attrs: Any) -> Shape:
    filter_shape = filter.with_rank(3, "the filter")
    placed = _geometry(input.with_rank(4), filter_shape, **attrs)
    return placed.output_shape(merge(placed.channels, filter_shape[2], "the channels of the input and of the filter"))


def _check_backprop(input: Spec, filter: Spec, out_backprop: Spec, **attrs: Any) -> tuple[Shape, Shape]:
    shapes = out_backprop.with_rank(4, "`out_backprop`"), _dilation_shape(input, filter, **attrs)
    merge_shapes(*shapes, "the shapes of `out_backprop` and of the dilation's output")
    return input.with_rank(4), filter.with_rank(3)


def _raised(placed: windows.Geometry, input: Array, filter: Array) -> Array:
    """Each window with the filter added, and the lowest value where it covers padding."""
    return np.where(placed.inside(), placed.windows(input) + filter, pooling_kernels.lowest(input.dtype))


_DILATION: dict[str, Any] = {"T": dtypes.REALS, "padding": windows.PADDINGS, "widen": True}


@kernel("Dilation2D", "T, T -> T", shape=_dilation_shape, **_DILATION)
def dilation_op(input: Array, filter: Array, *, strides: Ints, rates: Ints, padding: str) -> Array:
    return _raised(_geometry(input.shape, filter.shape, strides, rates, padding), input, filter).max((3, 4))


@dilation_op.gradient
def _dilation_gradient(grad: Tensor, output: Tensor, input: Tensor, filter: Tensor, **attrs: Any) -> Any:
    return (
        lambda: dilation_backprop_input(input, filter, grad, **attrs),
        lambda: dilation_backprop_filter(input, filter, grad, **attrs),
    )


@kernel(
    "Dilation2DBackpropInput",
    "T, T, T -> in_backprop: T",
    shape=lambda *inputs, **attrs: _check_backprop(*inputs, **attrs)[0],
    **_DILATION,
)
def dilation_backprop_input(
    input: Array, filter: Array, out_backprop: Array, *, strides: Ints, rates: Ints, padding: str
) -> Array:
    placed = _geometry(input.shape, filter.shape, strides, rates, padding)
    return pooling_kernels.route(placed, pooling_kernels.winners(placed, _raised(placed, input, filter)), out_backprop)


@kernel(
    "Dilation2DBackpropFilter",
    "T, T, T -> filter_backprop: T",
    shape=lambda *inputs, **attrs: _check_backprop(*inputs, **attrs)[1],
    **_DILATION,
)
def dilation_backprop_filter(
    input: Array, filter: Array, out_backprop: Array, *, strides: Ints, rates: Ints, padding: str
) -> Array:
    placed = _geometry(input.shape, filter.shape, strides, rates, padding)
    chosen = pooling_kernels.winners(placed, _raised(placed, input, filter))
    total = np.zeros(filter.shape, filter.dtype)
    np.add.at(total, (*np.unravel_index(chosen, placed.window), np.arange(placed.channels)), out_backprop)
    return total


def dilation2d(
    input: Any, filters: Any, strides: Any, padding: str, data_format: str, dilations: Any, name: str | None = None
) -> Tensor:
    """The maximum of each window with `filters` added."""
    if data_format != "NHWC":
        raise ValueError(f"Dilation and erosion need `data_format` to be 'NHWC', but it is {data_format!r}.")
    return dilation_op(input, filters, strides=strides, rates=dilations, padding=padding, name=name)


def erosion2d(
    value: Any, filters: Any, strides: Any, padding: str, data_format: str, dilations: Any, name: str | None = None
) -> Tensor:
    """The minimum of each window with the reflected `filters` subtracted."""
    value = convert_to_tensor(value)
    reflected = shaping.reverse(convert_to_tensor(filters, dtype_hint=value.dtype), [0, 1])
    return arithmetic.negative(dilation2d(-value, reflected, strides, padding, data_format, dilations), name=name)
