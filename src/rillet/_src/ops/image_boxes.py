"""Bounding boxes: choosing among those that overlap, and drawing them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite, kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, merge, merge_shapes, smaller
from rillet._src.core.tensor import Tensor
from rillet._src.ops import joining

_FLOATS = (dtypes.float16, dtypes.float32)
_SUPPRESSING: dict[str, Any] = {"T": _FLOATS, "differentiable": False, "widen": True}
_BLOCK = 64  # Candidates that are settled together: one bit of an integer for each.
_BITS = 1 << np.arange(_BLOCK, dtype=np.uint64)


def _overlaps_of(boxes: Array) -> Callable[[Array, Array], Array]:
    """A function from two lists of box numbers to the intersection over union of every pair."""
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]).T, np.maximum(boxes[:, :2], boxes[:, 2:]).T
    table = np.concatenate([low, high, (high[:1] - low[:1]) * (high[1:] - low[1:])])

    def overlaps(first: Array, second: Array) -> Array:
        a, b = table.take(first, 1)[:, :, None], table.take(second, 1)[:, None]
        sides = np.minimum(a[2:4], b[2:4])
        sides -= np.maximum(a[:2], b[:2])
        np.maximum(sides, 0, out=sides)
        shared = sides[0] * sides[1]
        return np.fmax(shared / (a[4] + b[4] - shared), 0)  # Boxes without area overlap nothing.

    return overlaps


def _greedy(scores: Array, overlaps: Callable[..., Array], most: Any, threshold: Any, least_score: Any) -> Array:
    """The best-scoring candidates, passing over each that overlaps a chosen one by more than `threshold`."""
    waiting = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > least_score)]
    chosen = waiting[:0]
    while len(waiting) and len(chosen) < most:
        block, waiting = waiting[:_BLOCK], waiting[_BLOCK:]
        if len(chosen):
            block = block[~(overlaps(chosen, block) > threshold).any(0)]
        suppressed, kept = 0, []
        for position, covers in enumerate(((overlaps(block, block) > threshold) @ _BITS[: len(block)]).tolist()):
            if not suppressed >> position & 1:
                kept.append(position)
                suppressed |= covers
        chosen = np.concatenate([chosen, block[kept]])
    return chosen[:most]


def _soft(
    scores: Array, overlaps: Callable[..., Array], most: Any, sigma: Any, least_score: Any
) -> tuple[Array, Array]:
    """As `_greedy`, but a chosen box lowers the scores of those that it overlaps."""
    waiting, scores = np.arange(len(scores)), scores.copy()
    chosen: list[int] = []
    while len(chosen) < most and len(waiting := waiting[scores[waiting] > least_score]):
        best = waiting[scores[waiting].argmax()]
        chosen.append(best)
        waiting = waiting[waiting != best]
        scores[waiting] *= np.exp(-0.5 / sigma * overlaps([best], waiting)[0] ** 2)
    return np.array(chosen, int), scores


def _check_limits(max_output_size: Array, iou_threshold: Array | float = 0.0) -> None:
    _checked_size(max_output_size)
    if not 0 <= iou_threshold <= 1:
        raise invalid(f"`iou_threshold` must be in [0, 1], but is {iou_threshold}.")


def _check_scalars(*limits: Spec) -> None:
    for limit in limits:
        limit.with_rank(0, "each size and threshold")


def _selection_shape(boxes: Spec, scores: Spec, most: Spec, *thresholds: Spec, pad_to_max_output_size: bool) -> Shape:
    (count,) = scores.with_rank(1, "`scores`")
    merge_shapes(boxes.with_rank(2, "`boxes`"), (count, 4), "the shape of `boxes` and [number of scores, 4]")
    _check_scalars(most, *thresholds)
    return (_size_of(most) if pad_to_max_output_size else UNKNOWN,)


def _size_of(scalar: Spec) -> Any:
    return _checked_size(UNKNOWN if scalar.value() is None else scalar.sizes()[0])


def _checked_size(size: Any) -> Any:
    if size < 0:
        raise invalid(f"the number of boxes to select must not be negative, but is {size}.")
    return size


def _padded(values: Array, size: Any) -> Array:
    return np.concatenate([values, np.zeros((size - len(values), *values.shape[1:]), values.dtype)])


@kernel(
    "NonMaxSuppressionV5",
    "T, T, int32, T, T, T -> selected_indices: int32, selected_scores: T, valid_outputs: int32",
    **_SUPPRESSING,
)
def suppress_v5(
    boxes: Array,
    scores: Array,
    max_output_size: Array,
    iou_threshold: Array,
    score_threshold: Array,
    soft_nms_sigma: Array,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Array, Array, int]:
    _check_limits(max_output_size, iou_threshold)
    if not soft_nms_sigma >= 0:
        raise invalid(f"`soft_nms_sigma` must not be negative, but is {soft_nms_sigma}.")
    if soft_nms_sigma > 0:
        chosen, scores = _soft(scores, _overlaps_of(boxes), max_output_size, soft_nms_sigma, score_threshold)
    else:
        chosen = _greedy(scores, _overlaps_of(boxes), max_output_size, iou_threshold, score_threshold)
    size = max_output_size if pad_to_max_output_size else len(chosen)
    return _padded(chosen, size), _padded(scores[chosen], size), len(chosen)


@suppress_v5.shape
def _suppress_v5_shape(*inputs: Spec, pad_to_max_output_size: bool) -> tuple[Shape, ...]:
    shape = _selection_shape(*inputs, pad_to_max_output_size=pad_to_max_output_size)
    return shape, shape, ()


@kernel(
    "NonMaxSuppressionV4",
    "T, T, int32, T_threshold, T_threshold -> selected_indices: int32, valid_outputs: int32",
    shape=lambda *inputs, **attrs: (_selection_shape(*inputs, **attrs), ()),
    T_threshold=_FLOATS,
    **_SUPPRESSING,
)
def suppress_v4(
    boxes: Array,
    scores: Array,
    max_output_size: Array,
    iou_threshold: Array,
    score_threshold: Array,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Array, int]:
    _check_limits(max_output_size, iou_threshold)
    chosen = _greedy(scores, _overlaps_of(boxes), max_output_size, iou_threshold, score_threshold)
    return _padded(chosen, max_output_size) if pad_to_max_output_size else chosen, len(chosen)


@composite("NonMaxSuppressionV3", "T, T, int32, T_threshold, T_threshold -> selected_indices: int32", **_SUPPRESSING)
def suppress_v3(
    boxes: Tensor, scores: Tensor, max_output_size: Tensor, iou_threshold: Tensor, score_threshold: Tensor
) -> Tensor:
    return suppress_v4(boxes, scores, max_output_size, iou_threshold, score_threshold)[0]


@composite("NonMaxSuppressionV2", "T, T, int32, T_threshold -> selected_indices: int32", **_SUPPRESSING)
def suppress_v2(boxes: Tensor, scores: Tensor, max_output_size: Tensor, iou_threshold: Tensor) -> Tensor:
    return suppress_v4(boxes, scores, max_output_size, iou_threshold, -math.inf)[0]


@composite("NonMaxSuppression", "float32, float32, int32 -> selected_indices: int32", differentiable=False)
def suppress_v1(boxes: Tensor, scores: Tensor, max_output_size: Tensor, *, iou_threshold: float = 0.5) -> Tensor:
    return suppress_v4(boxes, scores, max_output_size, iou_threshold, -math.inf)[0]


@kernel(
    "NonMaxSuppressionWithOverlaps",
    "float32, float32, int32, float32, float32 -> selected_indices: int32",
    differentiable=False,
)
def suppress_with_overlaps(
    overlaps: Array, scores: Array, max_output_size: Array, overlap_threshold: Array, score_threshold: Array
) -> Array:
    _check_limits(max_output_size)
    return _greedy(scores, lambda a, b: overlaps.T[np.ix_(a, b)], max_output_size, overlap_threshold, score_threshold)


@suppress_with_overlaps.shape
def _suppress_with_overlaps_shape(overlaps: Spec, scores: Spec, *limits: Spec) -> Shape:
    square = scores.with_rank(1, "`scores`") * 2
    merge_shapes(overlaps.with_rank(2, "`overlaps`"), square, "the shape of `overlaps` and [scores, scores]")
    _check_scalars(*limits)
    return (UNKNOWN,)


@kernel(
    "CombinedNonMaxSuppression",
    "float32, float32, int32, int32, float32, float32 -> "
    "nmsed_boxes: float32, nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32",
    differentiable=False,
)
def combined_suppress(
    boxes: Array,
    scores: Array,
    max_output_size_per_class: Array,
    max_total_size: Array,
    iou_threshold: Array,
    score_threshold: Array,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> tuple[Array, ...]:
    _check_limits(max_output_size_per_class, iou_threshold)
    batch, _, classes = scores.shape
    size = min(int(max_total_size), int(max_output_size_per_class) * classes) if pad_per_class else int(max_total_size)
    best_boxes, counts = np.zeros((batch, size, 4), np.float32), np.zeros(batch, np.int32)
    best_scores, best_classes = np.zeros((2, batch, size), np.float32)
    most = min(size, int(max_output_size_per_class))
    for image, (candidates, ratings) in enumerate(zip(boxes, scores)):
        overlaps = [_overlaps_of(candidates[:, kind]) for kind in range(boxes.shape[2])]
        chosen = [
            _greedy(ratings[:, kind], overlaps[kind % len(overlaps)], most, iou_threshold, score_threshold)
            for kind in range(classes)
        ]
        numbers, kinds = np.concatenate([np.zeros(0, int), *chosen]), np.arange(classes).repeat(list(map(len, chosen)))
        order = np.argsort(-ratings[numbers, kinds], kind="stable")[:size]
        numbers, kinds, found = numbers[order], kinds[order], slice(len(order))
        best_boxes[image, found] = candidates[numbers, kinds % len(overlaps)]
        best_scores[image, found], best_classes[image, found], counts[image] = (
            ratings[numbers, kinds],
            kinds,
            len(order),
        )
    return best_boxes.clip(0, 1) if clip_boxes else best_boxes, best_scores, best_classes, counts


@combined_suppress.shape
def _combined_suppress_shape(
    boxes: Spec, scores: Spec, per_class: Spec, total: Spec, *thresholds: Spec, pad_per_class: bool, clip_boxes: bool
) -> tuple[Shape, ...]:
    shape, (batch, count, classes) = boxes.with_rank(4, "`boxes`"), scores.with_rank(3, "`scores`")
    if shape[0] != batch or shape[1] != count or (shape[2] != 1 and shape[2] != classes) or shape[3] != 4:
        raise invalid(f"`boxes` must have shape [{batch}, {count}, 1 or {classes}, 4], but has shape {list(shape)}.")
    _check_scalars(per_class, total, *thresholds)
    size = smaller(_size_of(total), _size_of(per_class) * classes) if pad_per_class else _size_of(total)
    return (batch, size, 4), (batch, size), (batch, size), (batch,)


def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: str | None = None,
) -> Tensor:
    """The indices of the best `[y1, x1, y2, x2]` boxes, without those that overlap a better one too much."""
    return suppress_v3(boxes, scores, max_output_size, iou_threshold, score_threshold, name=name)


def non_max_suppression_with_scores(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    soft_nms_sigma: Any = 0.0,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The indices and scores of the best boxes. With a positive sigma, overlap lowers a score rather than drop it."""
    return suppress_v5(boxes, scores, max_output_size, iou_threshold, score_threshold, soft_nms_sigma, name=name)[:2]


def non_max_suppression_padded(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_to_max_output_size: bool = False,
    name: str | None = None,
    sorted_input: bool = False,
    canonicalized_coordinates: bool = False,
    tile_size: int = 512,
) -> tuple[Tensor, Tensor]:
    """The indices of the best boxes and their count. When padding, there may be batch axes of known size."""
    boxes, scores = convert_to_tensor(boxes), convert_to_tensor(scores)
    limits = max_output_size, iou_threshold, score_threshold
    if (boxes.shape.rank or 0) <= 2:
        return suppress_v4(boxes, scores, *limits, pad_to_max_output_size, name)[:]
    if not pad_to_max_output_size:
        raise ValueError(f"Boxes of shape {boxes.shape} are a batch, which needs `pad_to_max_output_size=True`.")
    indices, counts = zip(*(non_max_suppression_padded(*pair, *limits, True) for pair in zip(boxes, scores)))
    return joining.stack(indices), joining.stack(counts)


def non_max_suppression_overlaps(
    overlaps: Any,
    scores: Any,
    max_output_size: Any,
    overlap_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: str | None = None,
) -> Tensor:
    """As `non_max_suppression`, given the overlap of every pair."""
    return suppress_with_overlaps(overlaps, scores, max_output_size, overlap_threshold, score_threshold, name=name)


def combined_non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size_per_class: Any,
    max_total_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
    name: str | None = None,
) -> Any:
    """Suppresses within each image and class. Gives padded boxes, scores and classes, and their counts."""
    limits = max_output_size_per_class, max_total_size, iou_threshold, score_threshold
    return combined_suppress(boxes, scores, *limits, pad_per_class, clip_boxes, name)


_COLOURS = [
    [1, 1, 0, 1], [0, 0, 1, 1], [1, 0, 0, 1], [0, 1, 0, 1], [0.5, 0, 0.5, 1],
    [0.5, 0.5, 0, 1], [0.5, 0, 0, 1], [0, 0, 0.5, 1], [0, 1, 1, 1], [1, 0, 1, 1],
]  # fmt: skip


@kernel("DrawBoundingBoxesV2", "T, float32, float32 -> T", T=_FLOATS, differentiable=False)
def draw_boxes_v2(images: Array, boxes: Array, colors: Array) -> Array:
    _, height, width, channels = images.shape
    colors = colors if len(colors) else np.array(_COLOURS)
    drawn = images.copy()
    corners = np.nan_to_num(boxes * np.array([height - 1, width - 1] * 2, np.float32)).clip(-1, 2**31).astype(int)
    for image, outlines in zip(drawn, corners.tolist()):
        for number, (top, left, bottom, right) in enumerate(outlines):
            if top <= bottom and left <= right:
                colour = colors[number % len(colors), :channels]
                image[[row for row in (top, bottom) if 0 <= row < height], max(left, 0) : right + 1] = colour
                image[max(top, 0) : bottom + 1, [column for column in (left, right) if 0 <= column < width]] = colour
    return drawn


@draw_boxes_v2.shape
def _draw_boxes_shape(images: Spec, boxes: Spec, colors: Spec) -> Shape:
    shape, (batch, _, corners) = images.with_rank(4, "`images`"), boxes.with_rank(3, "`boxes`")
    count, depth = colors.with_rank(2, "`colors`")
    merge(corners, 4, "the length of a box and the number of its coordinates")
    merge(batch, shape[0], "the batch sizes of `boxes` and `images`")
    if shape[3] < 1 or shape[3] == 2 or shape[3] > 4 or (count > 0 and depth < shape[3]):
        raise invalid(f"images must have 1, 3 or 4 channels and colours no fewer, but have {shape[3]} and {depth}.")
    return shape


@composite("DrawBoundingBoxes", "T, float32 -> T", T=_FLOATS, differentiable=False)
def draw_boxes_v1(images: Tensor, boxes: Tensor) -> Tensor:
    return draw_boxes_v2(images, boxes, _COLOURS)


def draw_bounding_boxes(images: Any, boxes: Any, colors: Any = None, name: str | None = None) -> Tensor:
    """Copies of images with the outlines of `[y1, x1, y2, x2]` boxes, given in fractions of the image."""
    return draw_boxes_v2(images, boxes, _COLOURS if colors is None else colors, name=name)
