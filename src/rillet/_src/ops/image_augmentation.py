"""Random changes to images. Each has a form that draws from the global stream, and one that is fixed by its seed."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import Tensor
from rillet._src.ops import image_colors, image_files, image_layout, logic, random, shaping, slicing

Uniform: TypeAlias = Callable[..., Tensor]


def _both_forms(change: Callable[..., Tensor]) -> list[Callable[..., Tensor]]:
    """The public functions for `change(uniform, *arguments)`. They take `seed` after those arguments."""
    count = change.__code__.co_argcount - 1
    own = list(inspect.signature(change).parameters.values())[1:]
    signature = inspect.Signature(own + [own[0].replace(name=name, default=None) for name in ("seed", "name")])

    def form(prefix: str, uniform: Uniform) -> Callable[..., Tensor]:
        def function(*args: Any, seed: Any = None, name: str | None = None, **keywords: Any) -> Tensor:
            seed = args[count] if len(args) > count else seed
            return change(partial(uniform, seed=seed), *args[:count], **keywords)

        function.__name__, function.__doc__ = prefix + change.__name__, change.__doc__
        function.__signature__ = signature  # type: ignore[attr-defined]
        return function

    # Looked up late: the op families import each other.
    return [
        form("random", lambda *args, **keywords: random.uniform(*args, **keywords)),
        form("stateless_random", lambda *args, **keywords: random.stateless_uniform(*args, **keywords)),
    ]


def _between(uniform: Uniform, low: Any, high: Any, least: float, dtype: Any = dtypes.float32) -> Tensor:
    if not isinstance(low, Tensor) and not isinstance(high, Tensor) and not least <= low <= high:
        raise ValueError(f"The range to draw from must rise, from {least} or more, but is [{low}, {high}].")
    return uniform([], minval=low, maxval=high, dtype=dtype)


def _brightness(uniform: Uniform, image: Any, max_delta: Any) -> Tensor:
    """`adjust_brightness` by a random amount."""
    return image_colors.adjust_brightness(image, _between(uniform, -max_delta, max_delta, float("-inf")))


def _contrast(uniform: Uniform, image: Any, lower: Any, upper: Any) -> Tensor:
    """`adjust_contrast` by a random factor."""
    return image_colors.adjust_contrast(image, _between(uniform, lower, upper, 0))


def _hue(uniform: Uniform, image: Any, max_delta: Any) -> Tensor:
    """`adjust_hue` by a random amount, of at most half a turn."""
    return image_colors.adjust_hue(image, _between(uniform, -max_delta, max_delta, -0.5))


def _saturation(uniform: Uniform, image: Any, lower: Any, upper: Any) -> Tensor:
    """`adjust_saturation` by a random factor."""
    return image_colors.adjust_saturation(image, _between(uniform, lower, upper, 0))


def _jpeg_quality(uniform: Uniform, image: Any, min_jpeg_quality: Any, max_jpeg_quality: Any) -> Tensor:
    """`adjust_jpeg_quality` to a random quality."""
    quality = _between(uniform, min_jpeg_quality, max_jpeg_quality, 0, dtypes.int32)
    return image_files.adjust_jpeg_quality(image, quality)


def _sometimes(uniform: Uniform, image: Any, change: Callable[[Tensor], Tensor]) -> Tensor:
    image = image_layout.as_images(image)
    if image.shape.rank == 3:
        return logic.select(uniform([]) < 0.5, change(image), image)
    return logic.select(uniform([shaping.size_along(image, 0), 1, 1, 1]) > 0.5, change(image), image)


def _flip_left_right(uniform: Uniform, image: Any) -> Tensor:
    """Mirrors each image, or not, with equal chance."""
    return _sometimes(uniform, image, image_layout.flip_left_right)


def _flip_up_down(uniform: Uniform, image: Any) -> Tensor:
    """Mirrors each image vertically, or not, with equal chance."""
    return _sometimes(uniform, image, image_layout.flip_up_down)


def _crop(uniform: Uniform, value: Any, size: Any) -> Tensor:
    """A block of shape `size` from a random place."""
    size = convert_to_tensor(size, dtypes.int32)
    room = shaping.shape(value) - size
    image_layout.require(room >= 0, "A crop must fit, but its shape and the input's are", size, shaping.shape(value))
    draw = uniform(shaping.shape(room), maxval=dtypes.int32.max, dtype=dtypes.int32)
    return slicing.slice(value, draw % (room + 1), size)


random_brightness, stateless_random_brightness = _both_forms(_brightness)
random_contrast, stateless_random_contrast = _both_forms(_contrast)
random_hue, stateless_random_hue = _both_forms(_hue)
random_saturation, stateless_random_saturation = _both_forms(_saturation)
random_jpeg_quality, stateless_random_jpeg_quality = _both_forms(_jpeg_quality)
random_flip_left_right, stateless_random_flip_left_right = _both_forms(_flip_left_right)
random_flip_up_down, stateless_random_flip_up_down = _both_forms(_flip_up_down)
random_crop, stateless_random_crop = _both_forms(_crop)
