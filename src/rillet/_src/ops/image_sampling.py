"""Ops that read images at positions given by data: boxes, projections and glimpses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite, kernel
from rillet._src.core.specs import Array, Shape, Spec, merge, merge_shapes
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    arithmetic,
    basic,
    casting,
    creation,
    gathering,
    joining,
    logic,
    reductions,
    segments,
    shaping,
)
from rillet._src.ops.image_resizing import image_sizes, pair_of_sizes, to_float, to_line

_METHODS = ("bilinear", "nearest")


def _pixel_numbers(sizes: Any, image: Tensor, row: Tensor, column: Tensor) -> Tensor:
    return (image * sizes[1] + row) * sizes[2] + column


def _pixel_reader(images: Tensor, image: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """A function from rows and columns of the images numbered `image` to their pixels."""
    batch, height, width, channels = sizes = shaping.sizes(images)
    pixels = shaping.reshape(images, [batch * height * width, channels])
    return lambda row, column: gathering.gather(pixels, _pixel_numbers(sizes, image, row, column))


def _per_pixel(x: Tensor) -> Tensor:
    return shaping.expand_dims(x, -1)


class _Samples(NamedTuple):
    """Where crops read along one axis. Each field broadcasts to [boxes, height, width]."""

    low: Tensor
    high: Tensor
    fraction: Tensor
    inside: Tensor


def _box_samples(boxes: Tensor, axis: int, extent: Any, count: Any, method: str) -> _Samples:
    start, stop = boxes[:, axis : axis + 1], boxes[:, axis + 2 : axis + 3]
    span, gaps = to_float(extent - 1), to_float(count - 1)
    step = (stop - start) * span / arithmetic.maximum(gaps, 1.0)
    position = logic.select(gaps > 0, start, 0.5 * (start + stop)) * span + to_float(creation.range(count)) * step
    position = shaping.expand_dims(position, 2 - axis)
    inside = (position >= 0) & (position <= span)
    position = logic.select(inside, position, 0.0)
    if method == "nearest":
        position = arithmetic.floor(position + 0.5)
    low = arithmetic.floor(position)
    return _Samples(to_line(low, extent), to_line(arithmetic.ceil(position), extent), position - low, inside)


def _crop_samples(boxes: Tensor, sizes: Any, crop_size: Any, method: str) -> list[_Samples]:
    return [_box_samples(boxes, axis, sizes[axis + 1], crop_size[axis], method) for axis in (0, 1)]


def _box_count(boxes: Spec, box_ind: Spec) -> Any:
    count, corners = boxes.with_rank(2, "`boxes`")
    merge(corners, 4, "the length of a box and the number of its coordinates")
    return merge(count, box_ind.with_rank(1, "`box_ind`")[0], "the numbers of boxes and of their image indices")


def _crops_shape(image: Spec, boxes: Spec, box_ind: Spec, crop_size: Spec, **attrs: Any) -> Shape:
    return _box_count(boxes, box_ind), *pair_of_sizes(crop_size, "crop_size"), image_sizes(image)[3]


def _corners(image: Tensor, box_ind: Tensor, y: _Samples, x: _Samples) -> list[Tensor]:
    read = _pixel_reader(image, shaping.reshape(box_ind, [-1, 1, 1]))
    return [to_float(read(row, column)) for row in (y.low, y.high) for column in (x.low, x.high)]


def _between(low: Tensor, high: Tensor, samples: _Samples) -> Tensor:
    return low + (high - low) * _per_pixel(samples.fraction)


@composite(
    "CropAndResize", "T, float32, int32, int32 -> crops: float32", T=dtypes.REALS, method=_METHODS, shape=_crops_shape
)
def crop_and_resize_op(
    image: Tensor,
    boxes: Tensor,
    box_ind: Tensor,
    crop_size: Tensor,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    _crops_shape(image.spec, boxes.spec, box_ind.spec, crop_size.spec)
    shaping.fix_channels(image.spec)
    y, x = _crop_samples(boxes, shaping.sizes(image), crop_size, method)
    if method == "nearest":
        crops = to_float(_pixel_reader(image, shaping.reshape(box_ind, [-1, 1, 1]))(y.low, x.low))
    else:
        top_left, top_right, bottom_left, bottom_right = _corners(image, box_ind, y, x)
        crops = _between(_between(top_left, top_right, x), _between(bottom_left, bottom_right, x), y)
    return logic.select(_per_pixel(y.inside & x.inside), crops, extrapolation_value)


@crop_and_resize_op.gradient
def _crop_and_resize_gradient(
    grad: Tensor, output: Tensor, image: Tensor, boxes: Tensor, box_ind: Tensor, size: Tensor, *, method: str, **_: Any
) -> Any:
    return (
        lambda: crop_and_resize_grad_image(grad, boxes, box_ind, shaping.shape(image), T=image.dtype, method=method),
        lambda: crop_and_resize_grad_boxes(grad, image, boxes, box_ind, method=method),
    )


@composite("CropAndResizeGradImage", "float32, float32, int32, int32 -> T", T=dtypes.FLOATS, method=_METHODS)
def crop_and_resize_grad_image(
    grads: Tensor, boxes: Tensor, box_ind: Tensor, image_size: Tensor, *, T: DType, method: str = "bilinear"
) -> Tensor:
    merge(grads.spec.with_rank(4, "`grads`")[0], _box_count(boxes.spec, box_ind.spec), "the numbers of crops and boxes")
    sizes = joining.unstack(image_size, 4)
    y, x = _crop_samples(boxes, sizes, shaping.sizes(grads)[1:3], method)
    grads = logic.select(_per_pixel(y.inside & x.inside), grads, 0.0)
    image = shaping.reshape(box_ind, [-1, 1, 1])
    terms = [
        segments.unsorted_segment_sum(
            grads * _per_pixel(row_weight * column_weight),
            _pixel_numbers(sizes, image, row, column),
            sizes[0] * sizes[1] * sizes[2],
        )
        for row, row_weight in ((y.low, 1 - y.fraction), (y.high, y.fraction))
        for column, column_weight in ((x.low, 1 - x.fraction), (x.high, x.fraction))
    ]
    return casting.cast(shaping.reshape(arithmetic.add_n(terms), image_size), T)


@composite("CropAndResizeGradBoxes", "float32, T, float32, int32 -> float32", T=dtypes.REALS, method=_METHODS)
def crop_and_resize_grad_boxes(
    grads: Tensor, image: Tensor, boxes: Tensor, box_ind: Tensor, *, method: str = "bilinear"
) -> Tensor:
    merge(grads.spec.with_rank(4, "`grads`")[0], _box_count(boxes.spec, box_ind.spec), "the numbers of crops and boxes")
    image_sizes(image.spec)
    sizes, counts = shaping.sizes(image), shaping.sizes(grads)[1:3]
    y, x = _crop_samples(boxes, sizes, counts, method)
    grads = logic.select(_per_pixel(y.inside & x.inside), grads, 0.0)
    top_left, top_right, bottom_left, bottom_right = _corners(image, box_ind, y, x)
    slopes = [
        _between(bottom_left - top_left, bottom_right - top_right, x),
        _between(top_right - top_left, bottom_right - bottom_left, y),
    ]
    starts, stops = [], []
    for axis, slope in enumerate(slopes):
        of_position = reductions.reduce_sum(grads * slope, [2 - axis, 3]) * to_float(sizes[axis + 1] - 1)
        gaps = to_float(counts[axis] - 1)
        share = logic.select(gaps > 0, to_float(creation.range(counts[axis])) / gaps, 0.5)
        starts.append(reductions.reduce_sum(of_position * (1 - share), 1))
        stops.append(reductions.reduce_sum(of_position * share, 1))
    return joining.stack(starts + stops, 1)


def crop_and_resize(
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """Cuts `[y1, x1, y2, x2]` boxes, in fractions of the image, from `image[box_indices]`, at one size."""
    return crop_and_resize_op(image, boxes, box_indices, crop_size, method, extrapolation_value, name)


def _folded(position: Tensor, extent: Any, fill_mode: str) -> Tensor:
    """Brings positions beyond an edge back inside."""
    if fill_mode == "CONSTANT":
        return position
    length = to_float(extent)
    if fill_mode == "REFLECT":
        position = position % (2 * length)
        position = logic.select(position >= length, 2 * length - position - 1, position)
    elif fill_mode == "WRAP":  # TensorFlow counts turns of `length - 1`, but moves by `length`.
        turns = arithmetic.floor(abs(position) / arithmetic.maximum(length - 1, 1.0))
        beyond = logic.select(position > length - 1, position - length * turns, position)
        position = logic.select(position < 0, position + length * (turns + 1), beyond)
    return arithmetic.minimum(arithmetic.maximum(position, 0.0), length - 1)


def _projected_shape(images: Spec, transforms: Spec, output_shape: Spec, *fill_value: Spec, **attrs: Any) -> Shape:
    batch, _, _, channels = image_sizes(images)
    count, length = transforms.with_rank(2, "`transforms`")
    if length != 8 or (count != 1 and count != batch):
        raise invalid(f"`transforms` must have shape [1, 8] or [{batch}, 8], but has shape [{count}, {length}].")
    for value in fill_value:
        value.with_rank(0, "`fill_value`")
    return batch, *pair_of_sizes(output_shape, "output_shape"), channels


_PROJECTING: dict[str, Any] = {
    "dtype": dtypes.REALS,
    "interpolation": ("NEAREST", "BILINEAR"),
    "fill_mode": ("CONSTANT", "REFLECT", "WRAP", "NEAREST"),
    "shape": _projected_shape,
    "widen": True,
}


@composite("ImageProjectiveTransformV3", "dtype, float32, int32, float32 -> transformed_images: dtype", **_PROJECTING)
def projective_transform(
    images: Tensor,
    transforms: Tensor,
    output_shape: Tensor,
    fill_value: Tensor,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Tensor:
    _projected_shape(images.spec, transforms.spec, output_shape.spec, fill_value.spec)
    batch, height, width, _ = shaping.sizes(images)
    t = joining.unstack(shaping.reshape(basic.stop_gradient(transforms), [-1, 1, 1, 8]), 8, 3)
    rows, columns = _per_pixel(to_float(creation.range(output_shape[0]))), to_float(creation.range(output_shape[1]))
    depth = t[6] * columns + t[7] * rows + 1
    x = _folded((t[0] * columns + t[1] * rows + t[2]) / depth, width, fill_mode)
    y = _folded((t[3] * columns + t[4] * rows + t[5]) / depth, height, fill_mode)
    fill = casting.cast(basic.stop_gradient(fill_value), images.dtype)
    read = _pixel_reader(images, shaping.reshape(creation.range(batch), [-1, 1, 1]))

    def pixel(row: Tensor, column: Tensor) -> Tensor:
        inside = (row >= 0) & (row < to_float(height)) & (column >= 0) & (column < to_float(width))
        return logic.select(_per_pixel(inside), read(to_line(row, height), to_line(column, width)), fill)

    visible = logic.not_equal(depth, 0.0)
    if interpolation == "NEAREST":
        result = pixel(*(arithmetic.sign(z) * arithmetic.floor(abs(z) + 0.5) for z in (y, x)))
    else:
        x, y = logic.select(visible, x, 0.0), logic.select(visible, y, 0.0)
        top, left = arithmetic.floor(y), arithmetic.floor(x)
        upper, lower = (
            _per_pixel(left + 1 - x) * to_float(pixel(row, left))
            + _per_pixel(x - left) * to_float(pixel(row, left + 1))
            for row in (top, top + 1)
        )
        result = casting.cast(_per_pixel(top + 1 - y) * upper + _per_pixel(y - top) * lower, images.dtype)
    return logic.select(_per_pixel(visible), result, fill)


@composite("ImageProjectiveTransformV2", "dtype, float32, int32 -> transformed_images: dtype", **_PROJECTING)
def projective_transform_v2(
    images: Tensor, transforms: Tensor, output_shape: Tensor, *, interpolation: str, fill_mode: str = "CONSTANT"
) -> Tensor:
    return projective_transform(images, transforms, output_shape, 0.0, interpolation=interpolation, fill_mode=fill_mode)


def _glimpse_shape(input: Spec, size: Spec, offsets: Spec, *, uniform_noise: bool, noise: str, **attrs: Any) -> Shape:
    batch, _, _, channels = image_sizes(input)
    if uniform_noise and noise not in ("", "uniform"):
        raise invalid(f"`uniform_noise` is true, so `noise` cannot be {noise!r}.")
    batch, _ = merge_shapes(offsets.with_rank(2, "`offsets`"), (batch, 2), "the shape of `offsets` and [batch, 2]")
    return batch, *pair_of_sizes(size, "size"), channels


def _noise(image: Array, shape: Shape, kind: str) -> Array:
    if kind == "zero":
        return np.zeros(shape, np.float32)
    generator, pixels = np.random.default_rng(0), image.reshape(-1, image.shape[-1])
    if kind == "uniform":
        return generator.random(shape) * np.ptp(image) + image.min()
    return (generator.standard_normal(shape) * pixels.std(0) + pixels.mean(0)).clip(pixels.min(0), pixels.max(0))


def _glimpse_op(name: str, always_from_centre: bool) -> Any:
    @kernel(
        name,
        "float32, int32, float32 -> glimpse: float32",
        noise=("", "uniform", "gaussian", "zero"),
        shape=_glimpse_shape,
        differentiable=False,
    )
    def extract(
        input: Array,
        size: Array,
        offsets: Array,
        *,
        centered: bool = True,
        normalized: bool = True,
        uniform_noise: bool = True,
        noise: str = "uniform",
    ) -> Array:
        extent = np.array(input.shape[1:3], np.float32)
        corners = offsets * extent if normalized else offsets
        if centered:
            corners = (corners / 2 if normalized or always_from_centre else corners) + extent / 2
        if always_from_centre or (centered and normalized):
            corners = corners - size.astype(np.float32) / 2
        glimpses = np.empty((len(input), *size, input.shape[3]), np.float32)
        kind = noise or ("uniform" if uniform_noise else "gaussian")
        for image, glimpse, corner in zip(input, glimpses, np.nan_to_num(corners).clip(-size, extent).astype(int)):
            (top, left), (bottom, right) = np.maximum(corner, 0), corner + size
            part, (down, across) = image[top:bottom, left:right], np.maximum(-corner, 0)
            if part.shape != glimpse.shape and glimpse.size:
                glimpse[:] = _noise(image, glimpse.shape, kind)
            glimpse[down : down + part.shape[0], across : across + part.shape[1]] = part
        return glimpses

    return extract


extract_glimpse_v1 = _glimpse_op("ExtractGlimpse", always_from_centre=True)
extract_glimpse_v2 = _glimpse_op("ExtractGlimpseV2", always_from_centre=False)


def extract_glimpse(
    input: Any,
    size: Any,
    offsets: Any,
    centered: bool = True,
    normalized: bool = True,
    noise: str = "uniform",
    name: str | None = None,
) -> Tensor:
    """One window from each image. Where it passes an edge, it holds noise."""
    return extract_glimpse_v2(input, size, offsets, centered, normalized, False, noise, name)
