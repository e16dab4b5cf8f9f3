"""Edges within an image, and the likeness of two."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    arithmetic,
    casting,
    image_colors,
    image_layout,
    joining,
    reductions,
    shaping,
    slicing,
    transcendental,
)

_PIXELS, _IMAGE = [-3, -2], [-3, -2, -1]


def _differences(images: Tensor) -> tuple[Tensor, Tensor]:
    return images[..., 1:, :, :] - images[..., :-1, :, :], images[..., 1:, :] - images[..., :-1, :]


def total_variation(images: Any, name: str | None = None) -> Tensor:
    """The summed absolute differences between neighbouring pixels of each image."""
    down, across = _differences(image_layout.as_images(images))
    return reductions.reduce_sum(abs(down), _IMAGE) + reductions.reduce_sum(abs(across), _IMAGE)


def image_gradients(image: Any) -> tuple[Tensor, Tensor]:
    """For a batch, the difference from each pixel to the one below and to the one on its right. Zero at the edge."""
    image = convert_to_tensor(image)
    image.shape.assert_has_rank(4)
    down, across = _differences(image)
    return joining.pad_along(down, 1, 0, 1), joining.pad_along(across, 2, 0, 1)


def _filtered(images: Tensor, down: Sequence[float], across: Sequence[float]) -> Tensor:
    """Correlates with a separable filter, wherever it fits."""
    for axis, weights in zip(_PIXELS, (down, across)):
        count = shaping.size_along(images, axis) - len(weights) + 1
        images = arithmetic.add_n([w * slicing.narrow(images, axis, i, count) for i, w in enumerate(weights) if w])
    return images


def sobel_edges(image: Any) -> Tensor:
    """The Sobel filter's vertical and horizontal slopes of a batch, along a new last axis."""
    padded = joining.pad(image, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")
    slope, smooth = [-1, 0, 1], [1, 2, 1]
    return joining.stack([_filtered(padded, slope, smooth), _filtered(padded, smooth, slope)], -1)


def _comparable(a: Any, b: Any, max_val: Any) -> tuple[Tensor, ...]:
    """Two images and their full intensity, as float32 on one scale."""
    a, b = convert_to_tensor(a), convert_to_tensor(b)
    a.shape.with_rank_at_least(3)[-3:].assert_is_compatible_with(b.shape.with_rank_at_least(3)[-3:])
    return tuple(image_colors.convert_image_dtype(x, dtypes.float32) for x in (a, b, casting.cast(max_val, a.dtype)))


def psnr(a: Any, b: Any, max_val: Any, name: str | None = None) -> Tensor:
    """The peak signal-to-noise ratio of each pair of images, in decibels."""
    a, b, peak = _comparable(a, b, max_val)
    error = reductions.reduce_mean(arithmetic.squared_difference(a, b), _IMAGE)
    return (2 * transcendental.log(peak) - transcendental.log(error)) * (10 / math.log(10))


def _likeness(a: Tensor, b: Tensor, peak: Tensor, size: int, sigma: float, k1: float, k2: float) -> list[Tensor]:
    """Maps of how alike the images are in local brightness, and in local contrast and structure."""
    if any(extent is not None and extent < size for extent in a.shape[-3:-1]):
        raise ValueError(f"Images of shape {a.shape} are smaller than `filter_size`, which is {size}.")
    bell = np.exp(-0.5 * ((np.arange(size) - (size - 1) / 2) / sigma) ** 2)
    weights = (bell / bell.sum()).tolist()
    mean_a, mean_b, cross, power = (_filtered(x, weights, weights) for x in (a, b, a * b, a * a + b * b))
    agreement, total = 2 * mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    c1, c2 = arithmetic.square(k1 * peak), arithmetic.square(k2 * peak)
    return [(agreement + c1) / (total + c1), (2 * cross - agreement + c2) / (power - total + c2)]


def ssim(
    img1: Any,
    img2: Any,
    max_val: Any,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    return_index_map: bool = False,
) -> Tensor:
    """The structural similarity of each pair of images, or of each place in them."""
    a, b, peak = _comparable(img1, img2, max_val)
    brightness, structure = _likeness(a, b, peak, filter_size, filter_sigma, k1, k2)
    return reductions.reduce_mean(brightness * structure, -1 if return_index_map else _IMAGE)


def _halved(images: Tensor) -> Tensor:
    *batch, height, width, channels = shaping.sizes(images)
    even = joining.pad(images, [[0, 0]] * len(batch) + [[0, height % 2], [0, width % 2], [0, 0]], "SYMMETRIC")
    blocks = shaping.reshape(even, [*batch, (height + 1) // 2, 2, (width + 1) // 2, 2, channels])
    return reductions.reduce_mean(blocks, [-4, -2])


def ssim_multiscale(
    img1: Any,
    img2: Any,
    max_val: Any,
    power_factors: Sequence[float] = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333),
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
) -> Tensor:
    """The structural similarity over several scales, each half the size of the one before."""
    a, b, peak = _comparable(img1, img2, max_val)
    result: Any = 1.0
    for scale, power in enumerate(power_factors):
        if scale:
            a, b = _halved(a), _halved(b)
        brightness, structure = _likeness(a, b, peak, filter_size, filter_sigma, k1, k2)
        likeness = brightness * structure if scale == len(power_factors) - 1 else structure
        result *= arithmetic.maximum(reductions.reduce_mean(likeness, _PIXELS), 0) ** power
    return reductions.reduce_mean(result, -1)
