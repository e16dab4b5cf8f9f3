"""Colour spaces, and changes of brightness, contrast and colour."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite
from rillet._src.core.specs import Shape, Spec
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, basic, casting, joining, logic, reductions, shaping

_FLOATING: dict[str, Any] = {"T": dtypes.FLOATS, "widen": True}


def _colour_shape(images: Spec, *amount: Spec) -> Shape:
    if not images.shape or images.shape[-1] != 3:
        raise invalid(f"the last axis must hold 3 channels, but the images have shape {list(images.shape)}.")
    for scalar in amount:
        scalar.with_rank(0, "the amount of change")
    return *images.shape[:-1], 3


def _hue_and_range(images: Tensor, *amount: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each pixel's hue in turns, its largest channel, and how far below that its smallest is."""
    _colour_shape(images.spec, *(scalar.spec for scalar in amount))
    red, green, blue = joining.unstack(images, 3, -1)
    top = arithmetic.maximum(arithmetic.maximum(red, green), blue)
    span = top - arithmetic.minimum(arithmetic.minimum(red, green), blue)
    sixth = arithmetic.reciprocal_no_nan(6 * span)
    not_red = logic.select(logic.equal(green, top), (blue - red) * sixth + 1 / 3, (red - green) * sixth + 2 / 3)
    hue = logic.select(logic.equal(red, top), (green - blue) * sixth, not_red)
    return logic.select(hue < 0, hue + 1, hue), top, span


def _to_rgb(hue: Tensor, top: Tensor, span: Tensor) -> Tensor:
    hue *= 6
    shares = abs(hue - 3) - 1, 2 - abs(hue - 2), 2 - abs(hue - 4)
    return joining.stack([top - span * (1 - arithmetic.clip_by_value(share, 0, 1)) for share in shares], -1)


def _saturation(top: Tensor, span: Tensor) -> Tensor:
    return arithmetic.divide_no_nan(span, arithmetic.maximum(top, 0))


@composite("RGBToHSV", "T -> T", shape=_colour_shape, **_FLOATING)
def rgb_to_hsv(images: Tensor) -> Tensor:
    """Hue, saturation and value, each in [0, 1] for colours in [0, 1]."""
    hue, top, span = _hue_and_range(images)
    return joining.stack([hue, _saturation(top, span), top], -1)


@composite("HSVToRGB", "T -> T", shape=_colour_shape, **_FLOATING)
def hsv_to_rgb(images: Tensor) -> Tensor:
    """Undoes `rgb_to_hsv`."""
    _colour_shape(images.spec)
    hue, saturation, value = joining.unstack(images, 3, -1)
    return _to_rgb(hue, value, saturation * value)


@composite("AdjustHue", "T, float32 -> T", shape=_colour_shape, **_FLOATING)
def adjust_hue_op(images: Tensor, delta: Tensor) -> Tensor:
    hue, top, span = _hue_and_range(images, delta)
    return _to_rgb((hue + casting.cast(delta, hue.dtype)) % 1, top, span)


@composite("AdjustSaturation", "T, float32 -> T", shape=_colour_shape, **_FLOATING)
def adjust_saturation_op(images: Tensor, scale: Tensor) -> Tensor:
    hue, top, span = _hue_and_range(images, scale)
    return _to_rgb(
        hue, top, top * arithmetic.clip_by_value(_saturation(top, span) * casting.cast(scale, hue.dtype), 0, 1)
    )


@composite("AdjustContrastv2", "T, float32 -> T", **_FLOATING)
def adjust_contrast_op(images: Tensor, contrast_factor: Tensor) -> Tensor:
    contrast_factor.spec.with_rank(0, "`contrast_factor`")
    mean = reductions.reduce_mean(images, [-3, -2], keepdims=True)
    return (images - mean) * casting.cast(contrast_factor, images.dtype) + mean


@composite("AdjustContrast", "T, float32, float32, float32 -> float32", T=dtypes.REALS)
def _adjust_contrast_v1(images: Tensor, contrast_factor: Tensor, min_value: Tensor, max_value: Tensor) -> Tensor:
    adjusted = adjust_contrast_op(casting.cast(images, dtypes.float32), contrast_factor)
    return arithmetic.clip_by_value(adjusted, min_value, max_value)


def convert_image_dtype(image: Any, dtype: Any, saturate: bool = False, name: str | None = None) -> Tensor:
    """Casts and rescales. Full intensity is 1 in a floating dtype, and the largest value in an integer one."""
    image, dtype = convert_to_tensor(image), dtypes.as_dtype(dtype)
    if not (dtype.is_floating or dtype.is_integer):
        raise AttributeError(f"An image's dtype must be floating or integer, not {dtype.name}.")
    cast = casting.saturate_cast if saturate else casting.cast
    if image.dtype.is_integer and dtype.is_integer:
        old, new = image.dtype.max + 1, dtype.max + 1
        return cast(image // (old // new), dtype) if old > new else cast(image, dtype) * (new // old)
    if image.dtype.is_integer:
        return casting.cast(image, dtype) * (1 / image.dtype.max)
    return cast(image * (dtype.max + 0.5), dtype) if dtype.is_integer else casting.cast(image, dtype)


def _as_floats(image: Any, change: Callable[[Tensor], Tensor], saturate: bool = True) -> Tensor:
    """Applies `change` to intensities in [0, 1], and returns to the image's dtype."""
    image = convert_to_tensor(image)
    working: DType = dtypes.float16 if image.dtype is dtypes.float16 else dtypes.float32
    return convert_image_dtype(change(convert_image_dtype(image, working)), image.dtype, saturate)


def _require(value: Any, name: str, low: float, high: float = np.inf) -> None:
    known = basic.get_static_value(value)
    if known is not None and not np.all((low <= np.asarray(known)) & (np.asarray(known) <= high)):
        raise ValueError(f"`{name}` must be in [{low}, {high}], but is {known}.")


def adjust_brightness(image: Any, delta: Any) -> Tensor:
    """Adds `delta` to intensities on the scale of 0 to 1."""
    return _as_floats(image, lambda x: x + casting.cast(delta, x.dtype))


def adjust_contrast(images: Any, contrast_factor: Any) -> Tensor:
    """Scales each channel's differences from its mean."""
    return _as_floats(images, lambda x: adjust_contrast_op(x, contrast_factor))


def adjust_gamma(image: Any, gamma: Any = 1, gain: Any = 1) -> Tensor:
    """`gain * intensity ** gamma`, on the scale of 0 to 1."""
    _require(gamma, "gamma", 0)
    return _as_floats(image, lambda x: gain * x**gamma)


def adjust_hue(image: Any, delta: Any, name: str | None = None) -> Tensor:
    """Rotates the hue by `delta` turns."""
    _require(delta, "delta", -1, 1)
    return _as_floats(image, lambda x: adjust_hue_op(x, delta, name=name), saturate=False)


def adjust_saturation(image: Any, saturation_factor: Any, name: str | None = None) -> Tensor:
    """Scales the saturation."""
    return _as_floats(image, lambda x: adjust_saturation_op(x, saturation_factor, name=name), saturate=False)


def per_image_standardization(image: Any) -> Tensor:
    """Gives each image a mean of 0 and, unless it is nearly flat, a variance of 1."""
    image, axes = casting.cast(image, dtypes.float32), [-3, -2, -1]
    image.shape.with_rank_at_least(3)
    floor = arithmetic.rsqrt(casting.cast(reductions.reduce_prod(shaping.shape(image)[-3:]), dtypes.float32))
    deviation = arithmetic.maximum(reductions.reduce_std(image, axes, keepdims=True), floor)
    return (image - reductions.reduce_mean(image, axes, keepdims=True)) / deviation


def _mixed(images: Any, rows: Any) -> Tensor:
    """Images whose channels are these weighted sums of the three given."""
    images = convert_to_tensor(images)
    a, b, c = joining.unstack(images, 3, -1)
    return joining.stack([a * x + b * y + c * z for x, y, z in rows], -1)


def rgb_to_grayscale(images: Any, name: str | None = None) -> Tensor:
    """The luminance, as a last axis of size 1."""
    images = convert_to_tensor(images)
    grey = _mixed(convert_image_dtype(images, dtypes.float32), [[0.2989, 0.5870, 0.1140]])
    return convert_image_dtype(grey, images.dtype)


def grayscale_to_rgb(images: Any, name: str | None = None) -> Tensor:
    """Repeats a last axis of size 1 three times."""
    return joining.stack([shaping.squeeze(images, -1)] * 3, -1, name)


# Both spaces are the luminance and two mixtures of how far blue and red are from it.
_LUMINANCE = np.array([0.299, 0.587, 0.114])
_DIFFERENCES = np.array([_LUMINANCE, [0, 0, 1] - _LUMINANCE, [1, 0, 0] - _LUMINANCE])
_YUV = np.diag([1, 0.4921110, 0.8772832]) @ _DIFFERENCES
_TILT = np.radians(33)
_YIQ = np.array([[1, 0, 0], [0, -np.sin(_TILT), np.cos(_TILT)], [0, np.cos(_TILT), np.sin(_TILT)]]) @ _YUV


def rgb_to_yuv(images: Any) -> Tensor:
    """The luminance and chrominance of PAL television."""
    return _mixed(images, _YUV.tolist())


def yuv_to_rgb(images: Any) -> Tensor:
    """Undoes `rgb_to_yuv`."""
    return _mixed(images, np.linalg.inv(_YUV).tolist())


def rgb_to_yiq(images: Any) -> Tensor:
    """The luminance and chrominance of NTSC television."""
    # TensorFlow has one weight to four places only.
    return _mixed(images, [*_YIQ[:2].tolist(), [0.2115, *_YIQ[2, 1:].tolist()]])


def yiq_to_rgb(images: Any) -> Tensor:
    """Undoes `rgb_to_yiq`."""
    return _mixed(images, np.linalg.inv(_YIQ).tolist())
