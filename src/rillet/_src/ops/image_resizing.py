"""Resizing ops. Each treats height and width apart, making every output line a weighted sum of a few input lines."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import Any, TypeAlias

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.errors import invalid
from rillet._src.core.kernels import on_arrays
from rillet._src.core.op import composite, kernel
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, casting, creation, gathering, logic, segments, shaping

# For each output line, the input lines that it reads and their weights. One entry per line read.
Taps: TypeAlias = list[tuple[Tensor, Tensor | None]]

_HEIGHT, _WIDTH = 1, 2
_WORTH_COMPILING = 1 << 13
_MOST_COMPILED_TAPS = 32


def pair_of_sizes(size: Spec, name: str) -> Shape:
    """The positive height and width that an input holds."""
    if size.with_rank(1, f"`{name}`")[0] != 2:
        raise invalid(f"`{name}` must hold a height and a width, but has shape {list(size.shape)}.")
    height, width = (UNKNOWN, UNKNOWN) if size.value() is None else size.sizes()
    if height <= 0 or width <= 0:
        raise invalid(f"`{name}` must be positive, but is [{height}, {width}].")
    return height, width


def image_sizes(images: Spec) -> Shape:
    """The batch, height, width and channels of images that are sampled, and so must have pixels."""
    shape = images.with_rank(4, "a batch of images")
    if shape[_HEIGHT] == 0 or shape[_WIDTH] == 0:
        raise invalid(f"images must have a positive height and width, but have shape {list(shape)}.")
    return shape


def _resized_shape(images: Spec, size: Spec, *others: Spec, **attrs: Any) -> Shape:
    if attrs.get("align_corners") and attrs.get("half_pixel_centers"):
        raise invalid("`align_corners` and `half_pixel_centers` cannot both be true.")
    batch, _, _, channels = image_sizes(images)
    return batch, *pair_of_sizes(size, "size"), channels


def _original_shape(grads: Spec, original_image: Spec, *others: Spec, **attrs: Any) -> Shape:
    shape, given = image_sizes(original_image), image_sizes(grads)
    if shape[0] != given[0] or shape[3] != given[3]:
        raise invalid(f"gradients of shape {list(given)} cannot come from images of shape {list(shape)}.")
    return shape


def to_float(x: Any) -> Tensor:
    return casting.cast(x, dtypes.float32)


def to_line(position: Tensor, count: Any) -> Tensor:
    """A whole-numbered position as an index, kept within `count` lines."""
    return arithmetic.maximum(arithmetic.minimum(casting.cast(position, dtypes.int32), count - 1), 0)


def _positions(old: Any, new: Any, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    """Where each new line lies among the old ones. TensorFlow's float32 steps decide ties, so they are kept."""
    lines = to_float(creation.range(new))
    if align_corners:
        return lines * (to_float(old - 1) / arithmetic.maximum(to_float(new - 1), 1.0))
    return (lines + 0.5 if half_pixel_centers else lines) * (to_float(old) / to_float(new))


def _nearest_taps(old: Any, new: Any, align_corners: bool, half_pixel_centers: bool) -> Taps:
    position = _positions(old, new, align_corners, half_pixel_centers)
    return [(to_line(position + 0.5 if align_corners else position, old), None)]


def _linear_taps(old: Any, new: Any, align_corners: bool, half_pixel_centers: bool) -> Taps:
    position = _positions(old, new, align_corners, half_pixel_centers) - 0.5 * half_pixel_centers
    below = arithmetic.floor(position)
    fraction = position - below
    return [(to_line(below, old), 1 - fraction), (to_line(arithmetic.ceil(position), old), fraction)]


def _cubic_inner(x: Any, a: float) -> Any:
    return ((a + 2) * x - (a + 3)) * x * x + 1


def _cubic_outer(x: Any, a: float) -> Any:
    # Factored, so that it does not cancel near its zeros.
    return a * (x - 1) * (x - 2) * (x - 2)


def _cubic_taps(old: Any, new: Any, align_corners: bool, half_pixel_centers: bool) -> Taps:
    position = _positions(old, new, align_corners, half_pixel_centers) - 0.5 * half_pixel_centers
    below = arithmetic.floor(position)
    x = arithmetic.round((position - below) * 1024) / 1024  # TensorFlow reads its weights from a table.
    a = -0.5 if half_pixel_centers else -0.75
    weights = [_cubic_outer(1 + x, a), _cubic_inner(x, a), _cubic_inner(1 - x, a), _cubic_outer(2 - x, a)]
    wanted = [below + offset for offset in (-1, 0, 1, 2)]
    lines = [to_line(line, old) for line in wanted]
    if half_pixel_centers:  # Lines beyond the edge do not count.
        weights = [w * to_float(logic.equal(to_float(i), line)) for w, i, line in zip(weights, lines, wanted)]
        total = arithmetic.add_n(weights)
        weights = [weight / total for weight in weights]
    return list(zip(lines, weights))


def _along(weights: Tensor, axis: int) -> Tensor:
    return shaping.reshape(weights, [-1] + [1] * (3 - axis))


def _pick(images: Tensor, taps: Taps, axis: int) -> Tensor:
    return gathering.gather(images, taps[0][0], axis=axis)


def _interpolate(images: Tensor, taps: Taps, axis: int) -> Tensor:
    # Not a weighted sum: this form leaves a flat region exactly as it is.
    low, high = (to_float(gathering.gather(images, lines, axis=axis)) for lines, _ in taps)
    return low + (high - low) * _along(to_float(taps[1][1]), axis)


def _weigh(images: Tensor, taps: Taps, axis: int) -> Tensor:
    terms = [to_float(gathering.gather(images, lines, axis=axis)) * _along(to_float(w), axis) for lines, w in taps]
    return reduce(arithmetic.add, terms)


def _resize(images: Tensor, size: Tensor, place: Callable[..., Taps], mix: Callable[..., Tensor], **modes: bool) -> Any:
    height = _resized_shape(images.spec, size.spec, **modes)[_HEIGHT]
    if height is UNKNOWN:
        raise NotStaticError("Which axis is resized first depends on the new size.")
    shaping.fix_channels(images.spec)
    old, new = shaping.sizes(images), shaping.elements(size)
    taps = {axis: place(old[axis], new[axis - 1], **modes) for axis in (_HEIGHT, _WIDTH)}
    # Whole rows are the cheaper to move, so the width is resized while there are the fewest of them.
    for axis in (_HEIGHT, _WIDTH) if height < images.spec.shape[_HEIGHT] else (_WIDTH, _HEIGHT):
        images = mix(images, taps[axis], axis)
    return images


def _spread(grads: Tensor, size: Any, place: Callable[..., Taps], **modes: bool) -> Tensor:
    """The transpose of a resize from `size`: adds each line into those that it was made from."""
    new = shaping.sizes(grads)
    for axis, order in (_HEIGHT, [1, 0, 2, 3]), (_WIDTH, [2, 1, 0, 3]):
        lines_first, terms = shaping.transpose(grads, order), []
        for lines, weights in place(size[axis - 1], new[axis], **modes):
            term = lines_first if weights is None else lines_first * _along(casting.cast(weights, grads.dtype), 0)
            terms.append(segments.unsorted_segment_sum(term, lines, size[axis - 1]))
        grads = shaping.transpose(reduce(arithmetic.add, terms), order)
    return grads


def _interpolating(name: str, place: Callable[..., Taps], mix: Callable[..., Tensor]) -> Any:
    @composite(name, "T, int32 -> resized_images: float32", T=dtypes.REALS, shape=_resized_shape)
    def resize(
        images: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Tensor:
        """Resizes a batch of images, to float32."""
        return _resize(images, size, place, mix, align_corners=align_corners, half_pixel_centers=half_pixel_centers)

    @composite(f"{name}Grad", "float32, T -> T", T=dtypes.FLOATS, shape=_original_shape)
    def resize_grad(
        grads: Tensor, original_image: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Tensor:
        _original_shape(grads.spec, original_image.spec)
        size = shaping.sizes(original_image)[1:3]
        spread = _spread(grads, size, place, align_corners=align_corners, half_pixel_centers=half_pixel_centers)
        return casting.cast(spread, original_image.dtype)

    @resize.gradient
    def gradient(grad: Tensor, output: Tensor, images: Tensor, size: Tensor, **modes: bool) -> Tensor:
        return resize_grad(grad, images, **modes)

    return resize


resize_bilinear = _interpolating("ResizeBilinear", _linear_taps, _interpolate)
resize_bicubic = _interpolating("ResizeBicubic", _cubic_taps, _weigh)


@composite("ResizeNearestNeighbor", "T, int32 -> resized_images: T", T=dtypes.REALS, shape=_resized_shape)
def resize_nearest_neighbor(
    images: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    """Resizes a batch of images by copying pixels."""
    return _resize(
        images, size, _nearest_taps, _pick, align_corners=align_corners, half_pixel_centers=half_pixel_centers
    )


@resize_nearest_neighbor.gradient
def _nearest_gradient(grad: Tensor, output: Tensor, images: Tensor, size: Tensor, **modes: bool) -> Tensor:
    return resize_nearest_neighbor_grad(grad, shaping.shape(images)[1:3], **modes)


@composite("ResizeNearestNeighborGrad", "T, int32 -> T", T=dtypes.REALS, shape=_resized_shape, widen=True)
def resize_nearest_neighbor_grad(
    grads: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    _resized_shape(grads.spec, size.spec)
    return _spread(
        grads, shaping.elements(size), _nearest_taps, align_corners=align_corners, half_pixel_centers=half_pixel_centers
    )


# The ops below read a number of lines that depends on the scale, so NumPy works out their taps.


def _lanczos(x: Array, radius: int) -> Array:
    return np.sinc(x) * np.sinc(x / radius) * (x <= radius)


def _keys_cubic(x: Array) -> Array:
    return np.where(x < 1, _cubic_inner(x, -0.5), _cubic_outer(x, -0.5) * (x < 2))


def _mitchell_cubic(x: Array) -> Array:
    return np.where(x < 1, (21 * x - 36) * x * x + 16, (x - 2) ** 2 * (8 - 7 * x) * (x < 2)) / 18


# Each filter's radius, and its weight at a distance.
FILTERS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "lanczos1": (1, partial(_lanczos, radius=1)),
    "lanczos3": (3, partial(_lanczos, radius=3)),
    "lanczos5": (5, partial(_lanczos, radius=5)),
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "box": (1, lambda x: (x < 0.5) + 0.5 * (x == 0.5)),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": (2, _keys_cubic),
    "mitchellcubic": (2, _mitchell_cubic),
}


def _spans(first: Array, last: Array) -> tuple[Array, Array]:
    """Each range of lines as a column, lengthened by repeating its last line, and which entries are not repeats."""
    lines = first + np.arange(int((last - first).max()) + 1, dtype=np.float32)[:, None]
    return np.minimum(lines, last), lines <= last


@lru_cache(64)
def _filter_taps(
    old: int, new: int, scale: np.float32, shift: np.float32, kernel_type: str, antialias: bool
) -> tuple[Array, Array]:
    if kernel_type.lower() not in FILTERS:
        raise invalid(f"`kernel_type` is {kernel_type!r}, but must be one of {', '.join(FILTERS)}.")
    if not (0 < scale < np.inf and np.isfinite(shift)):
        raise invalid(f"a scale must be positive and a translation finite, but they are {scale} and {shift}.")
    radius, weigh = FILTERS[kernel_type.lower()]
    step = 1 / scale
    stretch = max(step, np.float32(1)) if antialias else np.float32(1)
    centres = (np.arange(new, dtype=np.float32) + 0.5) * step - step * shift
    first, last = np.ceil(centres - radius * stretch - 0.5), np.floor(centres + radius * stretch - 0.5)
    lines, used = _spans(*np.nan_to_num([first, last]).clip(0, old - 1))
    weights = weigh(np.abs((lines + 0.5 - centres) * (1 / stretch))) * used
    total = weights.sum(0)
    weights = np.where((centres >= 0) & (centres <= old) & (np.abs(total) > 1e-35), weights / total, 0)
    return lines.astype(np.intp), weights.astype(np.float32)


@lru_cache(64)
@lru_cache(16)
def _area_taps(old: int, new: int, align_corners: bool) -> tuple[Array, Array]:
    step = np.float32((old - 1) / (new - 1) if align_corners and new > 1 else old / new)
    if step == 0:
        return np.zeros((1, new), np.intp), np.ones((1, new), np.float32)
    edges = np.arange(new + 1, dtype=np.float32) * step
    lines, used = _spans(np.floor(edges[:-1]), np.ceil(edges[1:]) - 1)
    covered = np.minimum(lines + 1, edges[1:]) - np.maximum(lines, edges[:-1])
    return np.minimum(lines, old - 1).astype(np.intp), covered * used / step


@composite("_WeighLines", "T, int64, float32, int64, float32 -> float32", differentiable=False)
def _weigh_lines(images: Tensor, rows: Tensor, by_row: Tensor, columns: Tensor, by_column: Tensor) -> Tensor:
    """It is an op so that it can be compiled."""
    shaping.fix_channels(images.spec)
    for axis, lines, weights in (_HEIGHT, rows, by_row), (_WIDTH, columns, by_column):
        images = _weigh(images, [(lines[tap], weights[tap]) for tap in range(lines.spec.shape[0])], axis)
    return images


def _filtered(images: Array, taps_of: Callable[[int], tuple[Array, Array]]) -> Array:
    taps = [*taps_of(_HEIGHT), *taps_of(_WIDTH)]
    if images.size >= _WORTH_COMPILING and max(map(len, taps)) <= _MOST_COMPILED_TAPS:
        return on_arrays(_weigh_lines, images, *map(np.asarray, taps, [np.int64, np.float32] * 2))
    for lines, weights in taps[:2], taps[2:]:
        # Each pass works on whole rows, which is what NumPy is quick at, and then turns the image.
        terms = (np.multiply(images[:, i], w[:, None, None], dtype=np.float32) for i, w in zip(lines, weights))
        images = np.ascontiguousarray(reduce(np.ndarray.__iadd__, terms).swapaxes(1, 2))
    return images


@kernel("ResizeArea", "T, int32 -> resized_images: float32", T=dtypes.REALS, shape=_resized_shape, widen=True)
def resize_area(images: Array, size: Array, *, align_corners: bool = False) -> Array:
    """Resizes a batch of images by averaging the area that each new pixel covers."""
    return _filtered(images, lambda axis: _area_taps(images.shape[axis], int(size[axis - 1]), align_corners))


def _check_transform(scale: Spec, translation: Spec) -> None:
    if scale.with_rank(1, "`scale`")[0] != 2 or translation.with_rank(1, "`translation`")[0] != 2:
        raise invalid(f"`scale` and `translation` must each hold two numbers, but are {scale} and {translation}.")


@kernel("ScaleAndTranslate", "T, int32, float32, float32 -> resized_images: float32", T=dtypes.REALS, widen=True)
def scale_and_translate(
    images: Array,
    size: Array,
    scale: Array,
    translation: Array,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Array:
    def taps_of(axis: int) -> tuple[Array, Array]:
        i = axis - 1
        return _filter_taps(images.shape[axis], int(size[i]), scale[i], translation[i], kernel_type, antialias)

    return _filtered(images, taps_of)


@scale_and_translate.shape
def _scale_and_translate_shape(images: Spec, size: Spec, scale: Spec, translation: Spec, **attrs: Any) -> Shape:
    _check_transform(scale, translation)
    return _resized_shape(images, size)


@scale_and_translate.gradient
def _scale_and_translate_gradient(
    grad: Tensor, output: Tensor, images: Tensor, size: Tensor, *transform: Tensor, **attrs: Any
) -> Tensor:
    return casting.cast(scale_and_translate_grad(grad, to_float(images), *transform, **attrs), images.dtype)


@kernel("ScaleAndTranslateGrad", "T, T, float32, float32 -> T", T=[dtypes.float32])
def scale_and_translate_grad(
    grads: Array,
    original_image: Array,
    scale: Array,
    translation: Array,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Array:
    for axis, old in enumerate(original_image.shape[1:3]):
        batch, new, across, channels = grads.shape
        lines, weights = _filter_taps(old, new, scale[axis], translation[axis], kernel_type, antialias)
        matrix = np.zeros((old, new), np.float32)
        np.add.at(matrix, (lines, np.arange(new)), weights)
        spread = matrix @ grads.reshape(batch, new, across * channels)
        grads = spread.reshape(batch, old, across, channels).swapaxes(1, 2)
    return grads


@scale_and_translate_grad.shape
def _scale_and_translate_grad_shape(grads: Spec, original_image: Spec, *transform: Spec, **attrs: Any) -> Shape:
    _check_transform(*transform)
    return _original_shape(grads, original_image)
