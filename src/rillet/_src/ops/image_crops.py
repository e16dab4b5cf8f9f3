"""Random crops that keep enough of some object in view, equal to TensorFlow's for the same seeds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.attributes import Floats
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite, kernel
from rillet._src.core.specs import Array, Shape, Spec
from rillet._src.core.tensor import Tensor
from rillet._src.ops import basic, random, random_seeds

_OUTPUTS = "begin: T, size: T, bboxes: float32"
_WORDS_PER_ATTEMPT = 4


def _crop_shapes(image_size: Spec, bounding_boxes: Spec, min_object_covered: Spec, *_: Spec, **attrs: Any) -> Any:
    min_object_covered.with_rank(0, "`min_object_covered`")
    if image_size.with_rank(1, "`image_size`")[0] != 3 or bounding_boxes.with_rank(3, "`bounding_boxes`")[2] != 4:
        raise invalid(f"the shapes must be [3] and [batch, boxes, 4], but got {image_size}, {bounding_boxes}.")
    for name, most in ("aspect_ratio_range", np.inf), ("area_range", 1):
        if len(attrs[name]) != 2 or not all(0 < bound <= most for bound in attrs[name]):
            raise invalid(f"`{name}` must be two numbers in (0, {most}], but is {list(attrs[name])}.")
    if attrs["max_attempts"] < 1:
        raise invalid(f"`max_attempts` must be positive, but is {attrs['max_attempts']}.")
    return [3], [3], [1, 1, 4]


_OPTIONS: dict[str, Any] = {
    "T": (dtypes.uint8, dtypes.int8, dtypes.int16, *dtypes.INDICES), "shape": _crop_shapes, "differentiable": False
}  # fmt: skip


def _attempt(words: Iterator[int], rows: int, columns: int, ratios: Array, areas: Array) -> Shape | None:
    """The top, left, height and width of one crop, unless no crop has the aspect ratio drawn."""
    ratio = np.float32((next(words) % 2**23) / 2**23) * (ratios[1] - ratios[0]) + ratios[0]
    least, most = areas * columns * rows
    height, tallest = round(np.sqrt(least / ratio)), round(np.sqrt(most / ratio))
    if round(tallest * ratio) > columns:
        tallest = int((columns + 0.5 - 1e-7) / float(ratio))
        tallest -= round(tallest * ratio) > columns
    tallest = min(tallest, rows)
    height = height + next(words) % (tallest - height + 1) if height < tallest else tallest
    height += height * round(height * ratio) < least
    height -= height * round(height * ratio) > most
    width = round(height * ratio)
    if not (least <= height * width <= most and 0 < width <= columns and 0 < height <= rows):
        return None
    top, left = (next(words) % room if room else 0 for room in (rows - height, columns - width))
    return top, left, height, width


def _shows_enough(crop: Sequence[Any], objects: Array, share: Array) -> bool:
    start = np.array(crop[:2])
    overlaps = np.minimum(objects[:, 2:], start + crop[2:]) - np.maximum(objects[:, :2], start)
    areas = (objects[:, 2:] - objects[:, :2]).prod(1)
    return bool(((np.float32(overlaps.clip(0).prod(1) / areas) >= share) & (areas >= 1)).any())


@kernel("_KeyedDistortedBoundingBox", f"T, float32, float32, uint64, uint64 -> {_OUTPUTS}", **_OPTIONS)
def _keyed_crop(
    image_size: Array, bounding_boxes: Array, min_object_covered: Array, key: Array, counter: Array,
    *, aspect_ratio_range: Floats, area_range: Floats, max_attempts: int, use_image_if_no_bounding_boxes: bool,
) -> tuple[Array, Array, Array]:  # fmt: skip
    rows, columns, _ = image_size.tolist()
    if min(rows, columns) < 1 or min_object_covered < 0:
        raise invalid(f"cannot crop an image of {rows} by {columns} to cover {min_object_covered} of an object.")
    if not ((bounding_boxes >= 0) & (bounding_boxes <= 1)).all():
        raise invalid(f"the boxes must lie in [0, 1], but span [{bounding_boxes.min()}, {bounding_boxes.max()}].")
    if not bounding_boxes.size and not use_image_if_no_bounding_boxes:
        raise invalid("there are no bounding boxes, and `use_image_if_no_bounding_boxes` is not set.")
    scale = np.array([rows, columns] * 2, np.float32)
    objects = ((bounding_boxes if bounding_boxes.size else np.array([0, 0, 1, 1])).reshape(-1, 4) * scale).astype(int)
    draw = random.array_draw(key, counter, np.array(random.PHILOX), _WORDS_PER_ATTEMPT * max_attempts)
    words = iter(draw.full_integers(dtypes.uint32).tolist())
    ranges = np.array([aspect_ratio_range, area_range], np.float32)
    attempts = (_attempt(words, rows, columns, *ranges) for _ in range(max_attempts))
    fitting = (crop for crop in attempts if crop and _shows_enough(crop, objects, min_object_covered))
    top, left, height, width = next(fitting, (0, 0, rows, columns))
    box = np.array([[[top, left, top + height, left + width]]], np.float32) / scale
    return np.array([top, left, 0]), np.array([height, width, -1]), box


@composite("SampleDistortedBoundingBoxV2", f"T, float32, float32 -> {_OUTPUTS}", stateful=True, **_OPTIONS)
def _stateful_crop(
    image_size: Tensor, bounding_boxes: Tensor, min_object_covered: Tensor, *, seed: int = 0, seed2: int = 0,
    aspect_ratio_range: Floats = (0.75, 1.33), area_range: Floats = (0.05, 1.0), max_attempts: int = 100,
    use_image_if_no_bounding_boxes: bool = False,
) -> Any:  # fmt: skip
    start = random_seeds.next_key_counter(seed, seed2, "crop", lambda: basic.constant(max_attempts, dtypes.int64), 1)
    options = aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes
    return _keyed_crop(image_size, bounding_boxes, min_object_covered, *start, *options)


@composite(
    "StatelessSampleDistortedBoundingBox", f"T, float32, float32, Tseed -> {_OUTPUTS}", Tseed=dtypes.INDICES, **_OPTIONS
)
def _stateless_crop(
    image_size: Tensor, bounding_boxes: Tensor, min_object_covered: Tensor, seed: Tensor, *,
    aspect_ratio_range: Floats = (0.75, 1.33), area_range: Floats = (0.05, 1.0), max_attempts: int = 100,
    use_image_if_no_bounding_boxes: bool = False,
) -> Any:  # fmt: skip
    options = aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes
    return _keyed_crop(image_size, bounding_boxes, min_object_covered, *random_seeds.get_key_counter(seed), *options)


def sample_distorted_bounding_box(
    image_size: Any, bounding_boxes: Any, seed: int | None = 0, min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None, area_range: Any = None, max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None, name: str | None = None,
) -> Any:  # fmt: skip
    """A random crop that shows that share of some box: its start and size for `slice`, and itself as a box."""
    seeds = random_seeds.get_seed(seed) if seed else (0, 0)
    options = aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes
    return _stateful_crop(image_size, bounding_boxes, min_object_covered, *seeds, *options, name)


def stateless_sample_distorted_bounding_box(
    image_size: Any, bounding_boxes: Any, seed: Any, min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None, area_range: Any = None, max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None, name: str | None = None,
) -> Any:  # fmt: skip
    """`sample_distorted_bounding_box`, fixed by a pair of seeds."""
    options = aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes
    return _stateless_crop(image_size, bounding_boxes, min_object_covered, seed, *options, name)
