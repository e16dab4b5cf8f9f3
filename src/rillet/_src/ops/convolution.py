"""The public convolutions, and the ops that are other spellings of the core ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.attributes import Ints
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite
from rillet._src.core.specs import product
from rillet._src.core.tensor import Tensor
from rillet._src.ops import convolution_kernels as kernels
from rillet._src.ops import joining, rearranging, shaping, windows

_FLAT: dict[str, Any] = {
    "T": (*dtypes.FLOATS, dtypes.int32),
    "padding": windows.ANY_PADDING,
    "data_format": windows.FORMATS_2D,
    "ignores": ["use_cudnn_on_gpu"],
}


@composite("Conv2DBackpropInputV2", "T, T, T -> T", **_FLAT)
def conv2d_backprop_input_v2(
    input: Tensor, filter: Tensor, out_backprop: Tensor, *,
    strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC", dilations: Ints = (1,) * 4,
) -> Tensor:  # fmt: skip
    attrs = windows.attributes(strides, padding, data_format, dilations, explicit_paddings)
    return kernels.PLANAR.backprop_input(shaping.shape(input), filter, out_backprop, **attrs)


@composite("Conv2DBackpropFilterV2", "T, T, T -> T", **_FLAT)
def conv2d_backprop_filter_v2(
    input: Tensor, filter: Tensor, out_backprop: Tensor, *,
    strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC", dilations: Ints = (1,) * 4,
) -> Tensor:  # fmt: skip
    attrs = windows.attributes(strides, padding, data_format, dilations, explicit_paddings)
    return kernels.PLANAR.backprop_filter(input, shaping.shape(filter), out_backprop, **attrs)


@composite("Conv3DBackpropInput", "T, T, T -> T", T=dtypes.FLOATS, padding=windows.PADDINGS)
def conv3d_backprop_input_v1(
    input: Tensor, filter: Tensor, out_backprop: Tensor, *, strides: Ints, padding: str, dilations: Ints = (1,) * 5
) -> Tensor:
    attrs = windows.attributes(strides, padding, "NDHWC", dilations)
    return kernels.VOLUMETRIC.backprop_input(shaping.shape(input), filter, out_backprop, **attrs)


@composite("Conv3DBackpropFilter", "T, T, T -> T", T=dtypes.FLOATS, padding=windows.PADDINGS)
def conv3d_backprop_filter_v1(
    input: Tensor, filter: Tensor, out_backprop: Tensor, *, strides: Ints, padding: str, dilations: Ints = (1,) * 5
) -> Tensor:
    attrs = windows.attributes(strides, padding, "NDHWC", dilations)
    return kernels.VOLUMETRIC.backprop_filter(input, shaping.shape(filter), out_backprop, **attrs)


@composite(
    "Conv", "T, T -> T", T=_FLAT["T"], padding=windows.ANY_PADDING, data_format=["CHANNELS_FIRST", "CHANNELS_LAST"]
)
def conv_op(
    input: Tensor, filter: Tensor, *,
    strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "CHANNELS_LAST",
    dilations: Ints = (), batch_dims: int = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    count, first = len(filter.shape) - 2, data_format == "CHANNELS_FIRST"
    if count not in (1, 2, 3) or batch_dims < 0 or len(input.shape) != batch_dims + count + 1:
        raise invalid(f"an input {input.shape} with {batch_dims} batch axes does not suit a filter {filter.shape}.")
    channels, depth = input.spec.shape[batch_dims if first else -1], filter.spec.shape[-2]
    if channels != groups * depth:
        raise invalid(f"the input's {channels} channels must be `groups`, {groups}, times the filter's {depth}.")
    layout = windows.FORMATS_2D[first]
    if padding == "EXPLICIT":  # The 3-D op has no such mode.
        pairs = list(zip(explicit_paddings[::2], explicit_paddings[1::2]))
        windows.spatial(pairs, layout, "explicit_paddings", count + 2, (0, 0))
        input, padding = joining.pad(input, [(0, 0)] * batch_dims + pairs[1:]), "VALID"
    return _convolve(count, input, filter, strides, padding, layout, dilations or None, None, batch_dims)


def _attributes(count: int, strides: Any, padding: Any, first: bool, dilations: Any) -> dict[str, Any]:
    """The attributes of the core op for `count` spatial axes. 1-D convolutions run as 2-D ones."""
    strides = windows.per_axis(strides, count, first, "strides")
    dilations = windows.per_axis(dilations, count, first, "dilations")
    if count == 1:
        strides, dilations = windows.with_height(strides, first), windows.with_height(dilations, first)
        if isinstance(padding, list | tuple):
            padding = windows.with_height(padding, first, (0, 0))
    data_format = (windows.FORMATS_3D if count == 3 else windows.FORMATS_2D)[first]
    return {
        "strides": strides,
        "data_format": data_format,
        "dilations": dilations,
        **windows.padding_attributes(padding),
    }


def _in_one_batch(function: Callable[[Tensor], Tensor], input: Tensor, batch_dims: int) -> Tensor:
    if batch_dims == 1:
        return function(input)
    sizes = shaping.sizes(input)
    output = function(shaping.reshape(input, [product(sizes[:batch_dims]), *sizes[batch_dims:]]))
    return shaping.reshape(output, [*sizes[:batch_dims], *shaping.sizes(output)[1:]])


def _convolve(
    count: int, input: Any, filters: Any, strides: Any, padding: Any, data_format: str | None, dilations: Any,
    name: str | None, batch_dims: int | None = None,
) -> Tensor:  # fmt: skip
    input, first = convert_to_tensor(input), windows.starts_with_channels(data_format)
    filters = convert_to_tensor(filters, dtype_hint=input.dtype)
    attrs = _attributes(count, strides, padding, first, dilations)

    def on_batch(x: Tensor) -> Tensor:
        if count > 1:
            return (kernels.PLANAR if count == 2 else kernels.VOLUMETRIC).forward(x, filters, name=name, **attrs)
        x, taps = shaping.expand_dims(x, 1 + first), shaping.expand_dims(filters, 0)
        return shaping.squeeze(kernels.PLANAR.forward(x, taps, name=name, **attrs), [1 + first])

    if batch_dims is None:
        batch_dims = max(1, (input.shape.rank or 0) - count - 1)
    return _in_one_batch(on_batch, input, batch_dims)


def conv1d(
    input: Any, filters: Any, stride: Any, padding: Any, data_format: str | None = "NWC", dilations: Any = None,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Correlates sequences with filters shaped `[width, input channels, output channels]`."""
    return _convolve(1, input, filters, stride, padding, data_format, dilations, name)


def conv2d(
    input: Any, filters: Any, strides: Any, padding: Any, data_format: str | None = "NHWC", dilations: Any = None,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Correlates images with filters shaped `[height, width, input channels per group, output channels]`."""
    return _convolve(2, input, filters, strides, padding, data_format, dilations, name)


def conv3d(
    input: Any, filters: Any, strides: Any, padding: Any, data_format: str | None = "NDHWC", dilations: Any = None,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Correlates volumes with filters shaped `[depth, height, width, input channels per group, output channels]`."""
    return _convolve(3, input, filters, strides, padding, data_format, dilations, name)


def _spatial_count(function: str, *ranks: int | None) -> int:
    rank = next((rank for rank in ranks if rank is not None), None)
    if rank is None or not 3 <= rank <= 5:
        raise ValueError(f"{function}: the filters must have a known rank of 3, 4 or 5, but have rank {rank}.")
    return rank - 2


def convolution(
    input: Any, filters: Any, strides: Any = None, padding: Any = "VALID", data_format: str | None = None,
    dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """`conv1d`, `conv2d` or `conv3d`, as the rank of the filters says."""
    input = convert_to_tensor(input)
    filters = convert_to_tensor(filters, dtype_hint=input.dtype)
    count = _spatial_count("convolution", filters.shape.rank, input.shape.rank)
    padding = padding.upper() if isinstance(padding, str) else padding
    return _convolve(count, input, filters, strides, padding, data_format, dilations, name)


def atrous_conv2d(value: Any, filters: Any, rate: Any, padding: Any, name: str | None = None) -> Tensor:
    """`conv2d` with the taps of the filters `rate` apart."""
    return conv2d(value, filters, 1, padding, dilations=rate, name=name)


def conv1d_transpose(
    input: Any, filters: Any, output_shape: Any, strides: Any, padding: Any = "SAME", data_format: str | None = "NWC",
    dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """The adjoint of the `conv1d` whose input has `output_shape`."""
    first, sizes = windows.starts_with_channels(data_format), convert_to_tensor(output_shape, dtype_hint=dtypes.int32)
    sizes = joining.concat([sizes[: 1 + first], [1], sizes[1 + first :]], 0)
    input, filters = shaping.expand_dims(input, 1 + first), shaping.expand_dims(filters, 0)
    attrs = _attributes(1, strides, padding, first, dilations)
    return shaping.squeeze(kernels.PLANAR.backprop_input(sizes, filters, input, name=name, **attrs), [1 + first])


def conv2d_transpose(
    input: Any, filters: Any, output_shape: Any, strides: Any, padding: Any = "SAME", data_format: str | None = "NHWC",
    dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """The adjoint of the `conv2d` whose input has `output_shape`."""
    attrs = _attributes(2, strides, padding, windows.starts_with_channels(data_format), dilations)
    return kernels.PLANAR.backprop_input(output_shape, filters, input, name=name, **attrs)


def conv3d_transpose(
    input: Any, filters: Any, output_shape: Any, strides: Any, padding: Any = "SAME", data_format: str | None = "NDHWC",
    dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """The adjoint of the `conv3d` whose input has `output_shape`."""
    attrs = _attributes(3, strides, padding, windows.starts_with_channels(data_format), dilations)
    return kernels.VOLUMETRIC.backprop_input(output_shape, filters, input, name=name, **attrs)


def conv_transpose(
    input: Any, filters: Any, output_shape: Any, strides: Any, padding: Any = "SAME", data_format: str | None = None,
    dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """The adjoint of the `convolution` whose input has `output_shape`."""
    sizes = convert_to_tensor(output_shape, dtype_hint=dtypes.int32)
    count = _spatial_count("conv_transpose", sizes.shape.num_elements(), convert_to_tensor(filters).shape.rank)
    transpose = (conv1d_transpose, conv2d_transpose, conv3d_transpose)[count - 1]
    return transpose(input, filters, sizes, strides, padding, data_format, dilations, name)


def atrous_conv2d_transpose(
    value: Any, filters: Any, output_shape: Any, rate: Any, padding: Any, name: str | None = None
) -> Tensor:
    """The adjoint of the `atrous_conv2d` whose input has `output_shape`."""
    return conv2d_transpose(value, filters, output_shape, 1, padding, dilations=rate, name=name)


def conv2d_backprop_filter(
    input: Any, filter_sizes: Any, out_backprop: Any, strides: Any, padding: Any, use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC", dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """The gradient of `conv2d` with respect to its filters."""
    attrs = _attributes(2, strides, padding, windows.starts_with_channels(data_format), dilations)
    return kernels.PLANAR.backprop_filter(input, filter_sizes, out_backprop, name=name, **attrs)


def depthwise_conv2d(
    input: Any, filter: Any, strides: Any, padding: Any, data_format: str | None = None, dilations: Any = None,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Correlates each channel with filters of its own, shaped `[height, width, channels, filters per channel]`."""
    attrs = _attributes(2, strides, padding, windows.starts_with_channels(data_format), dilations)
    return kernels.DEPTHWISE.forward(input, filter, name=name, **attrs)


def depthwise_conv2d_backprop_input(
    input_sizes: Any, filter: Any, out_backprop: Any, strides: Any, padding: Any, data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1), name: str | None = None,
) -> Tensor:  # fmt: skip
    """The gradient of `depthwise_conv2d` with respect to its input."""
    attrs = _attributes(2, strides, padding, windows.starts_with_channels(data_format), dilations)
    return kernels.DEPTHWISE.backprop_input(input_sizes, filter, out_backprop, name=name, **attrs)


def depthwise_conv2d_backprop_filter(
    input: Any, filter_sizes: Any, out_backprop: Any, strides: Any, padding: Any, data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1), name: str | None = None,
) -> Tensor:  # fmt: skip
    """The gradient of `depthwise_conv2d` with respect to its filter."""
    attrs = _attributes(2, strides, padding, windows.starts_with_channels(data_format), dilations)
    return kernels.DEPTHWISE.backprop_filter(input, filter_sizes, out_backprop, name=name, **attrs)


def separable_conv2d(
    input: Any, depthwise_filter: Any, pointwise_filter: Any, strides: Any, padding: Any,
    data_format: str | None = None, dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """`depthwise_conv2d`, then a 1 by 1 `conv2d` that mixes the channels."""
    filtered = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
    pointwise_filter = convert_to_tensor(pointwise_filter, dtype_hint=filtered.dtype)
    pointwise_filter.shape.assert_is_compatible_with([1, 1, None, None])
    return conv2d(filtered, pointwise_filter, 1, "VALID", data_format, name=name)


def with_space_to_batch(
    input: Any, dilation_rate: Any, padding: str, op: Callable[[Tensor, int, str], Tensor], filter_shape: Any = None,
    spatial_dims: Any = None, data_format: str | None = None,
) -> Tensor:  # fmt: skip
    """Dilates `op(input, spatial axes, padding)`, by running it on each of the interleaved grids of the input."""
    input, rates = convert_to_tensor(input), np.asarray(dilation_rate).tolist()
    start = 1 + windows.starts_with_channels(data_format)
    axes = list(range(start, start + len(rates)) if spatial_dims is None else spatial_dims)
    if len(axes) != len(rates) or axes != sorted(set(axes)) or axes[0] < 1 or min(rates) < 1:
        raise ValueError(f"with_space_to_batch: needs a positive rate for each axis in order, but got {rates}, {axes}.")
    if set(rates) == {1}:
        return op(input, len(rates), padding)
    if padding != "VALID" and (padding != "SAME" or filter_shape is None):
        raise ValueError(f"with_space_to_batch: needs 'VALID', or 'SAME' and a `filter_shape`, but got {padding!r}.")
    blocks: list[int] = [1] * axes[-1]
    base: list[Any] = [[0, 0]] * axes[-1]
    for position, (axis, rate) in enumerate(zip(axes, rates)):
        total = (filter_shape[position] - 1) * rate if padding == "SAME" else 0
        blocks[axis - 1], base[axis - 1] = rate, [total // 2, total - total // 2]
    paddings, crops = rearranging.required_space_to_batch_paddings(shaping.sizes(input)[1 : axes[-1] + 1], blocks, base)
    output = op(rearranging.space_to_batch_nd(input, blocks, paddings), len(rates), "VALID")
    return rearranging.batch_to_space_nd(output, blocks, crops)
