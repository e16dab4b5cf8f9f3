"""The pooling ops that work in NumPy, for any number of spatial axes, and their gradients."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.attributes import Ints
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite, kernel
from rillet._src.core.specs import Array, Shape, Spec, merge_shapes, product
from rillet._src.core.tensor import Tensor
from rillet._src.ops import creation, gathering, joining, segments, shaping, windows
from rillet._src.ops.windows import Geometry


def geometry(shape: Shape, *, ksize: Ints, data_format: str = "NHWC", **attrs: Any) -> Geometry:
    """Places a pooling op's window, from its raw attributes."""
    window = windows.spatial(ksize, data_format, "ksize", len(data_format))
    return windows.geometry(shape, window, data_format=data_format, **attrs)


def _pooled(shape: Shape, **attrs: Any) -> Shape:
    placed = geometry(shape, **attrs)
    if any(pad >= size for pads in (placed.before, placed.after) for pad, size in zip(pads, placed.window)):
        raise invalid(f"the padding {list(attrs['explicit_paddings'])} must be less than the window {placed.window}.")
    return placed.output_shape(placed.channels)


def _pool_shape(input: Spec, **attrs: Any) -> Shape:
    return _pooled(input.with_rank(len(attrs["data_format"])), **attrs)


def _check_shape(spec: Spec, wanted: Shape, name: str) -> None:
    merge_shapes(spec.with_rank(len(wanted), f"`{name}`"), wanted, f"the shape of `{name}` and the one expected")


def _max_grad_shape(orig_input: Spec, orig_output: Spec, grad: Spec, **attrs: Any) -> Shape:
    pooled = _pool_shape(orig_input, **attrs)
    _check_shape(orig_output, pooled, "orig_output")
    _check_shape(grad, pooled, "grad")
    return orig_input.with_rank(len(pooled))


def _max_grad_grad_shape(orig_input: Spec, orig_output: Spec, grad: Spec, **attrs: Any) -> Shape:
    _check_shape(grad, _max_grad_shape(orig_input, orig_output, orig_output, **attrs), "grad")
    return _pool_shape(orig_input, **attrs)


def _avg_grad_shape(orig_input_shape: Spec, grad: Spec, **attrs: Any) -> Shape:
    shape = windows.shape_from(orig_input_shape, len(attrs["data_format"]), "orig_input_shape")
    if any(size < 0 for size in shape):
        raise invalid(f"`orig_input_shape` cannot have negative sizes, but is {list(shape)}.")
    _check_shape(grad, _pooled(shape, **attrs), "grad")
    return shape


def lowest(dtype: np.dtype[Any]) -> Any:
    """What padding holds, so that it is never the maximum."""
    return np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def _fold(combine: np.ufunc, placed: Geometry, input: Array, fill: Any) -> Array:
    padded = placed.padded(input, fill)
    return functools.reduce(combine, (padded[index] for _, index in placed.taps()))


def _counts(placed: Geometry, dtype: Any) -> Array:
    """How many elements of each window are not padding."""
    return _fold(np.add, placed, np.ones((1, *placed.input, 1), dtype), 0)


def winners(placed: Geometry, candidates: Array) -> Array:
    """The first tap that holds each window's maximum and is not padding, counted in row-major order."""
    axes = tuple(range(-1 - len(placed.window), -1))
    best = ((candidates == candidates.max(axes, keepdims=True)) | (candidates != candidates)) & placed.inside()
    return best.reshape(placed.batch, *placed.output, product(placed.window), placed.channels).argmax(-2)


def route(placed: Geometry, chosen: Array, grad: Array) -> Array:
    """Adds each gradient at the input that its window chose."""
    return placed.scatter(lambda tap: np.where(chosen == np.ravel_multi_index(tap, placed.window), grad, 0), grad.dtype)


def _max_winners(placed: Geometry, input: Array) -> Array:
    return winners(placed, placed.windows(placed.to_channels_last(input), lowest(input.dtype)))


def _pick(placed: Geometry, chosen: Array, values: Array) -> Array:
    """The value at each window's chosen tap."""
    candidates = placed.windows(values).reshape(len(values), *placed.output, product(placed.window), placed.channels)
    return np.take_along_axis(candidates, chosen[..., None, :], -2)[..., 0, :]


_FLAT: dict[str, Any] = {"widen": True, "padding": windows.PADDINGS, "data_format": windows.FORMATS_2D}
_SOLID: dict[str, Any] = {**_FLAT, "data_format": windows.FORMATS_3D}
_EXPLICIT: dict[str, Any] = {**_FLAT, "padding": windows.ANY_PADDING}


@kernel("MaxPool", "T -> T", T=dtypes.REALS, shape=_pool_shape, **_EXPLICIT)
def max_pool(
    input: Array, *, ksize: Ints, strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC"
) -> Array:
    placed = geometry(
        input.shape, ksize=ksize, **windows.attributes(strides, padding, data_format, (), explicit_paddings)
    )
    return placed.from_channels_last(_fold(np.maximum, placed, placed.to_channels_last(input), lowest(input.dtype)))


@kernel("MaxPool3D", "T -> T", T=dtypes.FLOATS, shape=_pool_shape, **_SOLID)
def max_pool_3d(input: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NDHWC") -> Array:
    return max_pool.function(input, ksize=ksize, strides=strides, padding=padding, data_format=data_format)


@max_pool.gradient
@max_pool_3d.gradient
def _max_pool_gradient(grad: Tensor, output: Tensor, input: Tensor, **attrs: Any) -> Tensor:
    return (max_pool_grad if len(attrs["ksize"]) == 4 else max_pool_3d_grad)(input, output, grad, **attrs)


@kernel("MaxPoolGrad", "T, T, T -> T", T=dtypes.REALS, shape=_max_grad_shape, **_EXPLICIT)
def max_pool_grad(
    orig_input: Array, orig_output: Array, grad: Array, *,
    ksize: Ints, strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC",
) -> Array:  # fmt: skip
    attrs = windows.attributes(strides, padding, data_format, (), explicit_paddings)
    placed = geometry(orig_input.shape, ksize=ksize, **attrs)
    return placed.from_channels_last(route(placed, _max_winners(placed, orig_input), placed.to_channels_last(grad)))


@kernel(
    "MaxPool3DGrad", "TInput, TInput, T -> T", T=dtypes.FLOATS, TInput=dtypes.FLOATS, shape=_max_grad_shape, **_SOLID
)
def max_pool_3d_grad(
    orig_input: Array, orig_output: Array, grad: Array, *,
    ksize: Ints, strides: Ints, padding: str, data_format: str = "NDHWC",
) -> Array:  # fmt: skip
    attrs = windows.attributes(strides, padding, data_format)
    return max_pool_grad.function(orig_input, orig_output, grad, ksize=ksize, **attrs)


@max_pool_grad.gradient
@max_pool_3d_grad.gradient
def _max_pool_grad_gradient(
    grad: Tensor, output: Tensor, input: Tensor, pooled: Tensor, _: Tensor, explicit_paddings: Ints = (), **attrs: Any
) -> Any:
    zeros = creation.zeros_like(input), creation.zeros_like(pooled)
    if explicit_paddings:  # The op below has no such attribute.
        pairs = np.reshape(explicit_paddings, (-1, 2))
        input, grad = joining.pad(input, pairs, constant_values=input.dtype.min), joining.pad(grad, pairs)
        attrs["padding"] = "VALID"
    pick = max_pool_grad_grad if len(attrs["ksize"]) == 4 else max_pool_3d_grad_grad
    return *zeros, pick(input, pooled, grad, **attrs)


@kernel("MaxPoolGradGrad", "T, T, T -> T", T=dtypes.REALS, shape=_max_grad_grad_shape, **_FLAT)
def max_pool_grad_grad(
    orig_input: Array, orig_output: Array, grad: Array, *,
    ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC",
) -> Array:  # fmt: skip
    placed = geometry(orig_input.shape, ksize=ksize, strides=strides, padding=padding, data_format=data_format)
    return placed.from_channels_last(_pick(placed, _max_winners(placed, orig_input), placed.to_channels_last(grad)))


@kernel("MaxPool3DGradGrad", "T, T, T -> T", T=dtypes.REALS, shape=_max_grad_grad_shape, **_SOLID)
def max_pool_3d_grad_grad(
    orig_input: Array, orig_output: Array, grad: Array, *,
    ksize: Ints, strides: Ints, padding: str, data_format: str = "NDHWC",
) -> Array:  # fmt: skip
    attrs = windows.attributes(strides, padding, data_format)
    return max_pool_grad_grad.function(orig_input, orig_output, grad, ksize=ksize, **attrs)


@max_pool_grad_grad.gradient
@max_pool_3d_grad_grad.gradient
def _max_pool_grad_grad_gradient(
    grad: Tensor, output: Tensor, input: Tensor, pooled: Tensor, _: Tensor, **attrs: Any
) -> Any:
    return creation.zeros_like(input), creation.zeros_like(pooled), _max_pool_gradient(grad, pooled, input, **attrs)


@kernel("AvgPool", "T -> T", T=dtypes.FLOATS, shape=_pool_shape, **_FLAT)
def avg_pool(value: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC") -> Array:
    placed = geometry(value.shape, ksize=ksize, strides=strides, padding=padding, data_format=data_format)
    total = _fold(np.add, placed, placed.to_channels_last(value), 0)
    return placed.from_channels_last(total / _counts(placed, value.dtype))


@kernel("AvgPool3D", "T -> T", T=dtypes.FLOATS, shape=_pool_shape, **_SOLID)
def avg_pool_3d(input: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NDHWC") -> Array:
    return avg_pool.function(input, ksize=ksize, strides=strides, padding=padding, data_format=data_format)


@avg_pool.gradient
@avg_pool_3d.gradient
def _avg_pool_gradient(grad: Tensor, output: Tensor, input: Tensor, **attrs: Any) -> Tensor:
    return (avg_pool_grad if len(attrs["ksize"]) == 4 else avg_pool_3d_grad)(shaping.shape(input), grad, **attrs)


@kernel("AvgPoolGrad", "int32, T -> T", T=dtypes.FLOATS, shape=_avg_grad_shape, **_FLAT)
def avg_pool_grad(
    orig_input_shape: Array, grad: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC"
) -> Array:
    placed = geometry(orig_input_shape.tolist(), ksize=ksize, strides=strides, padding=padding, data_format=data_format)
    share = placed.to_channels_last(grad) / _counts(placed, grad.dtype)
    return placed.from_channels_last(placed.scatter(lambda tap: share, grad.dtype))


@kernel("AvgPool3DGrad", "int32, T -> T", T=dtypes.FLOATS, shape=_avg_grad_shape, **_SOLID)
def avg_pool_3d_grad(
    orig_input_shape: Array, grad: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NDHWC"
) -> Array:
    attrs = windows.attributes(strides, padding, data_format)
    return avg_pool_grad.function(orig_input_shape, grad, ksize=ksize, **attrs)


@avg_pool_grad.gradient
@avg_pool_3d_grad.gradient
def _avg_pool_grad_gradient(grad: Tensor, output: Tensor, shape: Tensor, _: Tensor, **attrs: Any) -> Any:
    return None, (avg_pool if len(attrs["ksize"]) == 4 else avg_pool_3d)(grad, **attrs)


@kernel(
    "MaxPoolWithArgmax",
    "T -> output: T, argmax: Targmax",
    T=dtypes.REALS,
    Targmax=dtypes.INDICES,
    padding=windows.PADDINGS,
    widen=True,
)
def max_pool_with_argmax(
    input: Array, *,
    ksize: Ints, strides: Ints, Targmax: DType = dtypes.int64, padding: str, include_batch_in_index: bool = False,
) -> tuple[Array, Array]:  # fmt: skip
    placed = geometry(input.shape, ksize=ksize, strides=strides, padding=padding)
    chosen = _max_winners(placed, input)
    counted = input.shape if include_batch_in_index else (1, *input.shape[1:])
    return _pick(placed, chosen, input), _pick(placed, chosen, np.arange(product(counted)).reshape(counted))


@max_pool_with_argmax.shape
def _argmax_shape(input: Spec, *, ksize: Ints, strides: Ints, padding: str, **others: Any) -> tuple[Shape, Shape]:
    shape = _pool_shape(input, ksize=ksize, strides=strides, padding=padding, data_format="NHWC")
    return shape, shape


@max_pool_with_argmax.gradient
def _argmax_gradient(grad: list[Tensor], output: list[Tensor], input: Tensor, Targmax: DType, **attrs: Any) -> Tensor:
    return max_pool_grad_with_argmax(input, grad[0], output[1], **attrs)


def _flat_positions(input: Tensor, argmax: Tensor, include_batch_in_index: bool, **attrs: Any) -> Tensor:
    """`argmax` as checked positions in the whole of the flattened input."""
    _check_shape(argmax.spec, _argmax_shape(input.spec, **attrs)[0], "argmax")
    positions = creation.range(shaping.size(input))
    if include_batch_in_index:
        return gathering.gather(positions, argmax)
    batch, *image = shaping.sizes(input)
    positions = shaping.reshape(positions, [batch, product(image)])
    return gathering.gather(positions, argmax, axis=1, batch_dims=1)


_WITH_ARGMAX: dict[str, Any] = {"T": dtypes.REALS, "Targmax": dtypes.INDICES, "padding": windows.PADDINGS}


@composite("MaxPoolGradWithArgmax", "T, T, Targmax -> T", **_WITH_ARGMAX)
def max_pool_grad_with_argmax(
    input: Tensor, grad: Tensor, argmax: Tensor, *,
    ksize: Ints, strides: Ints, padding: str, include_batch_in_index: bool = False,
) -> Tensor:  # fmt: skip
    positions = _flat_positions(input, argmax, include_batch_in_index, ksize=ksize, strides=strides, padding=padding)
    _check_shape(grad.spec, argmax.spec.shape, "grad")
    return shaping.reshape(segments.unsorted_segment_sum(grad, positions, shaping.size(input)), shaping.shape(input))


@composite("MaxPoolGradGradWithArgmax", "T, T, Targmax -> T", **_WITH_ARGMAX)
def max_pool_grad_grad_with_argmax(
    input: Tensor, grad: Tensor, argmax: Tensor, *,
    ksize: Ints, strides: Ints, padding: str, include_batch_in_index: bool = False,
) -> Tensor:  # fmt: skip
    positions = _flat_positions(input, argmax, include_batch_in_index, ksize=ksize, strides=strides, padding=padding)
    _check_shape(grad.spec, input.spec.shape, "grad")
    return gathering.gather(shaping.reshape(grad, [-1]), positions)
