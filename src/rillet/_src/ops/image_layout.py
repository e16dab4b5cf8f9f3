"""Resizing, cropping, padding and turning one image or a batch of them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    arithmetic,
    basic,
    casting,
    debugging,
    image_resizing,
    joining,
    logic,
    reductions,
    shaping,
    slicing,
)
from rillet._src.ops.image_resizing import to_float


class ResizeMethod:
    """The names that `resize` takes as its `method`."""

    BILINEAR = "bilinear"
    NEAREST_NEIGHBOR = "nearest"
    BICUBIC = "bicubic"
    AREA = "area"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"
    GAUSSIAN = "gaussian"
    MITCHELLCUBIC = "mitchellcubic"


class ResizeMethodV1:
    """The numbers that TensorFlow 1's `resize` takes as its `method`."""

    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = range(4)


def as_images(image: Any) -> Tensor:
    """One image or a batch of them. As in TensorFlow, a tensor of unknown rank is taken for one image."""
    image = convert_to_tensor(image)
    if image.shape.rank is None:
        return shaping.ensure_shape(image, [None] * 3)
    if image.shape.rank not in (3, 4):
        raise ValueError(f"An image must have rank 3, or 4 for a batch, but has shape {image.shape}.")
    return image


def _extent(images: Tensor) -> list[Any]:
    return shaping.sizes(images)[-3:-1]


def require(condition: Any, message: str, *values: Any) -> None:
    """Checks sizes at once if they are known, and otherwise when the graph runs."""
    known = basic.get_static_value(condition)
    if known is None:
        debugging.assert_op(reductions.reduce_all(condition), [message, *values])
    elif not np.all(known):
        raise ValueError(f"{message} {', '.join(str(basic.get_static_value(value)) for value in values)}.")


def _resize_with(images: Any, size: Any, preserve_aspect_ratio: bool, method: Callable[..., Tensor]) -> Tensor:
    images = convert_to_tensor(images)
    if images.shape.rank is None:
        raise ValueError("To be resized, images must have a known rank. Use `ensure_shape`.")
    try:
        size = convert_to_tensor(size, dtypes.int32)
        size.shape.assert_is_compatible_with([2])
    except (TypeError, ValueError):
        raise ValueError(f"`size` must be two int32 numbers, a height and a width, but is {size!r}.") from None
    if preserve_aspect_ratio:
        old = to_float(_extent(as_images(images)))
        scale = arithmetic.minimum(*joining.unstack(to_float(size) / old, 2))
        size = casting.cast(arithmetic.round(scale * old), dtypes.int32)
    if as_images(images).shape.rank == 4:
        return method(images, size)
    return shaping.squeeze(method(shaping.expand_dims(images, 0), size), 0)


def resize(
    images: Any,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resizes to `[height, width]`. The result is float32, except that "nearest" keeps the dtype."""
    if method not in [value for key, value in vars(ResizeMethod).items() if key.isupper()]:
        raise ValueError(f"resize: {method!r} is not one of the methods in `ResizeMethod`.")

    def resized(batch: Tensor, size: Tensor) -> Tensor:
        if method == "nearest":
            return image_resizing.resize_nearest_neighbor(batch, size, half_pixel_centers=True, name=name)
        if method == "area":
            return image_resizing.resize_area(batch, size, name=name)
        if method in ("bilinear", "bicubic") and not antialias:
            return getattr(image_resizing, f"resize_{method}")(batch, size, half_pixel_centers=True, name=name)
        scale = to_float(size) / to_float(_extent(batch))
        kernel = {"bilinear": "triangle", "bicubic": "keyscubic"}.get(method, method)
        return image_resizing.scale_and_translate(batch, size, scale, [0.0, 0.0], kernel, antialias, name)

    return _resize_with(images, size, preserve_aspect_ratio, resized)


def resize_v1(
    images: Any,
    size: Any,
    method: Any = 0,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resizes as TensorFlow 1 did, with samples at the corners of pixels rather than their centres."""
    names = {0: "bilinear", 1: "nearest_neighbor", 2: "bicubic", 3: "area", "nearest": "nearest_neighbor"}
    if names.get(method, method) not in names.values():
        raise ValueError(f"resize: `method` must be 0 to 3, or one of their names, but is {method!r}.")
    op = getattr(image_resizing, f"resize_{names.get(method, method)}")

    def resized(batch: Tensor, size: Tensor) -> Tensor:
        unchanged = batch.shape[1:3].is_fully_defined() and size.spec.sizes() == batch.shape[1:3].as_list()
        return batch if unchanged else op(batch, size, align_corners=align_corners, name=name)

    return _resize_with(images, size, preserve_aspect_ratio, resized)


def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """The part of each image with this top left corner and size."""
    image = as_images(image)
    for axis, size, start, count in zip(
        (-3, -2), _extent(image), (offset_height, offset_width), (target_height, target_width)
    ):
        fits = (start >= 0) & (count > 0) & (start + count <= size)
        require(
            fits, "A crop must lie within the image, but its offset, its size and the image's are", start, count, size
        )
        image = slicing.narrow(image, axis, start, count)
    return image


def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """Zeros of the target size, with each image placed at this offset."""
    image = as_images(image)
    paddings = []
    for size, start, total in zip(_extent(image), (offset_height, offset_width), (target_height, target_width)):
        fits = (start >= 0) & (start + size <= total)
        require(
            fits, "The image must fit the target, but its offset, its size and the target's are", start, size, total
        )
        paddings.append([start, total - start - size])
    padded = joining.pad(image, [[0, 0]] * (len(image.shape) - 3) + paddings + [[0, 0]])
    return _known_as(padded, target_height, target_width)


def _known_as(images: Tensor, *extent: Any) -> Tensor:
    """Tells shape inference a height and width that it cannot work out."""
    height, width = map(basic.get_static_value, extent)
    wanted = images.shape.merge_with([*images.shape[:-3], height, width, None])
    return images if wanted.as_list() == images.shape.as_list() else shaping.ensure_shape(images, wanted)


def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Tensor:
    """Brings images to a size without scaling them, by cropping or padding evenly on both sides."""
    image, targets = as_images(image), (target_height, target_width)
    excess = [shaping.at_least(size - target, 0) for size, target in zip(_extent(image), targets)]
    kept = [size - extra for size, extra in zip(_extent(image), excess)]
    cropped = crop_to_bounding_box(image, *(extra // 2 for extra in excess), *kept)
    top, left = ((target - size) // 2 for size, target in zip(kept, targets))
    return pad_to_bounding_box(cropped, top, left, *targets)


def _fit_and_pad(image: Any, targets: tuple[Any, Any], method: Callable[..., Tensor]) -> Tensor:
    image = as_images(image)
    old, new = to_float(_extent(image)), to_float(targets)
    fitted = old / arithmetic.maximum(*joining.unstack(old / new, 2))
    top, left = joining.unstack(casting.cast((new - fitted) / 2, dtypes.int32), 2)
    return pad_to_bounding_box(method(image, casting.cast(fitted, dtypes.int32)), top, left, *targets)


def resize_with_pad(
    image: Any, target_height: Any, target_width: Any, method: str = "bilinear", antialias: bool = False
) -> Tensor:
    """Resizes images to fit a size without distortion, and pads them to it."""
    return _fit_and_pad(image, (target_height, target_width), partial(resize, method=method, antialias=antialias))


def resize_with_pad_v1(
    image: Any, target_height: Any, target_width: Any, method: Any = 0, align_corners: bool = False
) -> Tensor:
    """`resize_with_pad`, resizing as TensorFlow 1 did."""
    return _fit_and_pad(
        image, (target_height, target_width), partial(resize_v1, method=method, align_corners=align_corners)
    )


def central_crop(image: Any, central_fraction: Any) -> Tensor:
    """The middle of each image: this fraction of its height and of its width."""
    image = as_images(image)
    require(
        (central_fraction > 0) & (central_fraction <= 1),
        "`central_fraction` must be in (0, 1], but is",
        central_fraction,
    )
    fraction = casting.cast(convert_to_tensor(central_fraction, dtype_hint=dtypes.float64), dtypes.float64)
    for axis, size in zip((-3, -2), _extent(image)):
        length = casting.cast(size, dtypes.float64)
        margin = casting.cast((length - length * fraction) / 2, dtypes.int32)
        image = slicing.narrow(image, axis, margin, size - 2 * margin)
    return image


def flip_left_right(image: Any) -> Tensor:
    """Reverses each row."""
    return shaping.reverse(as_images(image), [-2])


def flip_up_down(image: Any) -> Tensor:
    """Reverses each column."""
    return shaping.reverse(as_images(image), [-3])


def transpose(image: Any, name: str | None = None) -> Tensor:
    """Swaps height and width."""
    image = as_images(image)
    return shaping.transpose(image, [1, 0, 2] if image.shape.rank == 3 else [0, 2, 1, 3], name=name)


def rot90(image: Any, k: Any = 1, name: str | None = None) -> Tensor:
    """Turns images anticlockwise by `k` quarter turns."""
    image, known = as_images(image), basic.get_static_value(k)
    k = shaping.ensure_shape(convert_to_tensor(k, dtypes.int32), [])
    if known is not None:
        for _ in range(known % 4):
            image = transpose(flip_left_right(image))
        return image
    # Every turn has the same number of elements, so one can be chosen without a branch.
    image = logic.select(k % 4 >= 2, rot90(image, 2), image)
    odd, turned = logic.equal(k % 2, 1), rot90(image)
    flat = logic.select(odd, shaping.reshape(turned, [-1]), shaping.reshape(image, [-1]))
    *batch, height, width, channels = shaping.sizes(image)
    return shaping.reshape(flat, [*batch, logic.select(odd, width, height), logic.select(odd, height, width), channels])
