"""The core convolution ops. Each is one matrix product per group of channels, over the windows of its input."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.attributes import Ints
from rillet._src.core.errors import invalid
from rillet._src.core.op import Op
from rillet._src.core.specs import Array, Shape, Size, Spec, merge, merge_shapes, product
from rillet._src.core.tensor import Tensor
from rillet._src.ops import shaping, windows


class _Product:
    """A convolution as matrices: `patches @ weights = rows`, with a leading axis for the group."""

    def __init__(self, input_shape: Shape, filter_shape: Shape, depthwise: bool, **attrs: Any) -> None:
        self.geometry = geometry = windows.geometry(input_shape, filter_shape[:-2], **attrs)
        self.groups = geometry.channels if depthwise else geometry.channels // filter_shape[-2]
        self.depth = 1 if depthwise else filter_shape[-2]
        self.width = filter_shape[-1] if depthwise else filter_shape[-1] // self.groups
        self.positions, self.taps = geometry.batch * product(geometry.output), product(geometry.window)

    def patches(self, input: Array) -> Array:
        view = self.geometry.windows(self.geometry.to_channels_last(input))
        view = view.reshape(self.positions, self.taps, self.groups, self.depth).transpose(2, 0, 1, 3)
        return view.reshape(self.groups, self.positions, self.taps * self.depth)

    def weights(self, filter: Array) -> Array:
        return filter.reshape(self.taps * self.depth, self.groups, self.width).swapaxes(0, 1)

    def rows(self, output: Array) -> Array:
        return self.geometry.to_channels_last(output).reshape(self.positions, self.groups, self.width).swapaxes(0, 1)

    def output(self, input: Array, filter: Array) -> Array:
        geometry, rows = self.geometry, (self.patches(input) @ self.weights(filter)).swapaxes(0, 1)
        return geometry.from_channels_last(rows.reshape(geometry.batch, *geometry.output, self.groups * self.width))

    def input_gradient(self, filter: Array, grad: Array) -> Array:
        geometry, patches = self.geometry, self.rows(grad) @ self.weights(filter).mT
        by_tap = patches.reshape(self.groups, self.positions, self.taps, self.depth).transpose(2, 1, 0, 3)
        by_tap = by_tap.reshape(*geometry.window, geometry.batch, *geometry.output, geometry.channels)
        return geometry.from_channels_last(geometry.scatter(by_tap.__getitem__, grad.dtype))

    def filter_gradient(self, input: Array, sizes: Array, grad: Array) -> Array:
        return (self.patches(input).mT @ self.rows(grad)).swapaxes(0, 1).reshape(sizes)


_product = functools.lru_cache(256)(_Product)


def _full_sizes(sizes: Shape, filter_shape: Shape, grad_shape: Shape, data_format: str) -> Shape:
    """An input's shape, from `input_sizes`, which may hold only the height and width."""
    if len(sizes) != 2 or len(grad_shape) != 4:
        return sizes
    batch, channels = grad_shape[0], filter_shape[-2]
    return (batch, channels, *sizes) if windows.is_channels_first(data_format) else (batch, *sizes, channels)


def _kernels_2d(depthwise: bool) -> list[Callable[..., Array]]:
    def forward(
        input: Array, filter: Array, *,
        strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC", dilations: Ints = (1,) * 4
    ) -> Array:  # fmt: skip
        attrs = windows.attributes(strides, padding, data_format, dilations, explicit_paddings)
        return _product(input.shape, filter.shape, depthwise, **attrs).output(input, filter)

    def backprop_input(
        input_sizes: Array, filter: Array, out_backprop: Array, *,
        strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC", dilations: Ints = (1,) * 4
    ) -> Array:  # fmt: skip
        attrs = windows.attributes(strides, padding, data_format, dilations, explicit_paddings)
        shape = _full_sizes(input_sizes.tolist(), filter.shape, out_backprop.shape, data_format)
        return _product(tuple(shape), filter.shape, depthwise, **attrs).input_gradient(filter, out_backprop)

    def backprop_filter(
        input: Array, filter_sizes: Array, out_backprop: Array, *,
        strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC", dilations: Ints = (1,) * 4
    ) -> Array:  # fmt: skip
        attrs = windows.attributes(strides, padding, data_format, dilations, explicit_paddings)
        matrices = _product(input.shape, tuple(filter_sizes.tolist()), depthwise, **attrs)
        return matrices.filter_gradient(input, filter_sizes, out_backprop)

    return [forward, backprop_input, backprop_filter]


def _kernels_3d() -> list[Callable[..., Array]]:
    any_forward, any_input, any_filter = _kernels_2d(depthwise=False)  # Only their defaults are for 2-D.

    def forward(
        input: Array, filter: Array, *,
        strides: Ints, padding: str, data_format: str = "NDHWC", dilations: Ints = (1,) * 5
    ) -> Array:  # fmt: skip
        return any_forward(input, filter, **windows.attributes(strides, padding, data_format, dilations))

    def backprop_input(
        input_sizes: Array, filter: Array, out_backprop: Array, *,
        strides: Ints, padding: str, data_format: str = "NDHWC", dilations: Ints = (1,) * 5
    ) -> Array:  # fmt: skip
        attrs = windows.attributes(strides, padding, data_format, dilations)
        return any_input(input_sizes, filter, out_backprop, **attrs)

    def backprop_filter(
        input: Array, filter_sizes: Array, out_backprop: Array, *,
        strides: Ints, padding: str, data_format: str = "NDHWC", dilations: Ints = (1,) * 5
    ) -> Array:  # fmt: skip
        attrs = windows.attributes(strides, padding, data_format, dilations)
        return any_filter(input, filter_sizes, out_backprop, **attrs)

    return [forward, backprop_input, backprop_filter]


class Family:
    """A convolution and its two adjoints. Each is bilinear, and its gradients are the other two."""

    def __init__(self, name: str, rank: int, depthwise: bool = False, **options: Any) -> None:
        self.rank, self.depthwise = rank, depthwise
        if rank == 4:
            kernels, suffix, sizes = _kernels_2d(depthwise), "", "int32"
            options.update(padding=windows.ANY_PADDING, data_format=windows.FORMATS_2D, widen=True)
        else:
            kernels, suffix, sizes = _kernels_3d(), "V2", "Tshape"
            options.update(padding=windows.PADDINGS, data_format=windows.FORMATS_3D, widen=True)
        self.forward = Op(name, "T, T -> T", kernels[0], shape=self._forward_shape, **options)
        self.backprop_filter = Op(
            f"{name}BackpropFilter{suffix}", "T, int32, T -> T", kernels[2], shape=self._filter_shape, **options
        )
        if suffix:
            options.update(Tshape=dtypes.INDICES)
        self.backprop_input = Op(
            f"{name}BackpropInput{suffix}", f"{sizes}, T, T -> T", kernels[1], shape=self._input_shape, **options
        )
        self.forward.gradient(self._forward_gradient)
        self.backprop_input.gradient(self._backprop_input_gradient)
        self.backprop_filter.gradient(self._backprop_filter_gradient)

    def _output_shape(self, input: Shape, filter: Shape, **attrs: Any) -> Shape:
        if len(filter) != self.rank:
            raise invalid(f"the filter must have rank {self.rank}, but has shape {list(filter)}.")
        if any(size < 0 for size in (*input, *filter)):
            raise invalid(f"sizes cannot be negative, but the input has {list(input)} and the filter {list(filter)}.")
        geometry = windows.geometry(input, filter[:-2], **attrs)
        return geometry.output_shape(self._output_channels(geometry.channels, *filter[-2:]))

    def _output_channels(self, channels: Size, depth: Size, filters: Size) -> Size:
        if self.depthwise:
            return merge(channels, depth, "the input channels of the input and of the filter") * filters
        if depth == 0 or channels == 0 or channels % depth != 0:
            raise invalid(f"the input's {channels} channels must be a positive multiple of the filter's {depth}.")
        if filters % (channels // depth) != 0:
            raise invalid(f"the {filters} output channels must divide evenly among {channels // depth} groups.")
        return filters

    def _check_backprop(self, input: Shape, filter: Shape, out_backprop: Spec, **attrs: Any) -> None:
        got, wanted = out_backprop.with_rank(self.rank, "`out_backprop`"), self._output_shape(input, filter, **attrs)
        merge_shapes(got, wanted, "the shapes of `out_backprop` and of the convolution's output")

    def _forward_shape(self, input: Spec, filter: Spec, **attrs: Any) -> Shape:
        return self._output_shape(input.with_rank(self.rank), filter.with_rank(self.rank, "the filter"), **attrs)

    def _input_shape(self, input_sizes: Spec, filter: Spec, out_backprop: Spec, **attrs: Any) -> Shape:
        filter_shape = filter.with_rank(self.rank, "the filter")
        grad_shape = out_backprop.with_rank(self.rank, "`out_backprop`")
        sizes = windows.shape_from(input_sizes, self.rank, "input_sizes")
        shape = _full_sizes(sizes, filter_shape, grad_shape, attrs["data_format"])
        self._check_backprop(shape, filter_shape, out_backprop, **attrs)
        return (merge(shape[0], grad_shape[0]), *shape[1:])

    def _filter_shape(self, input: Spec, filter_sizes: Spec, out_backprop: Spec, **attrs: Any) -> Shape:
        shape = windows.shape_from(filter_sizes, self.rank, "filter_sizes")
        self._check_backprop(input.with_rank(self.rank), shape, out_backprop, **attrs)
        return shape

    def _forward_gradient(self, grad: Tensor, output: Tensor, input: Tensor, filter: Tensor, **attrs: Any) -> Any:
        return (
            lambda: self.backprop_input(shaping.shape(input), filter, grad, **attrs),
            lambda: self.backprop_filter(input, shaping.shape(filter), grad, **attrs),
        )

    def _backprop_input_gradient(
        self, grad: Tensor, output: Tensor, sizes: Tensor, filter: Tensor, out_backprop: Tensor, **attrs: Any
    ) -> Any:
        return (
            None,
            lambda: self.backprop_filter(grad, shaping.shape(filter), out_backprop, **attrs),
            lambda: self.forward(grad, filter, **attrs),
        )

    def _backprop_filter_gradient(
        self, grad: Tensor, output: Tensor, input: Tensor, sizes: Tensor, out_backprop: Tensor, **attrs: Any
    ) -> Any:
        return (
            lambda: self.backprop_input(shaping.shape(input), grad, out_backprop, **attrs),
            None,
            lambda: self.forward(input, grad, **attrs),
        )


PLANAR = Family("Conv2D", 4, T=(*dtypes.FLOATS, dtypes.int32), ignores=["use_cudnn_on_gpu"])
VOLUMETRIC = Family("Conv3D", 5, T=dtypes.FLOATS)
DEPTHWISE = Family("DepthwiseConv2dNative", 4, depthwise=True, T=dtypes.FLOATS)
