"""Reductions over the rows that share a segment id."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import INDICES, NUMBERS, REALS, DType
from rillet._src.core.errors import invalid
from rillet._src.core.op import Op, composite, kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, merge, merge_shapes
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, casting, creation, gathering, joining, logic, reductions, shaping


def segment_count(num_segments: Spec, name: str = "num_segments") -> Any:
    num_segments.with_rank(0, f"`{name}`")
    (count,) = num_segments.sizes()
    if count < 0:
        raise invalid(f"`{name}` is {count}, but must not be negative.")
    return count


def _unsorted_shape(data: Spec, segment_ids: Spec, num_segments: Spec) -> Shape:
    count = segment_count(num_segments)
    merge_shapes(data.shape[: segment_ids.rank], segment_ids.shape, "the leading axes of `data` and `segment_ids`")
    return (count, *data.shape[segment_ids.rank :])


def _scatter(ufunc: np.ufunc, start: Any, data: Array, segment_ids: Array, count: int) -> Array:
    row = data.shape[segment_ids.ndim :]
    ids, width = segment_ids.ravel().astype(np.intp), math.prod(row)
    data = data.reshape(ids.size, width)
    if ids.size and ids.max() >= count:
        raise invalid(f"the segment id {ids.max()} is out of range: it must be below {count}.")
    if ids.size and ids.min() < 0:
        ids, data = ids[ids >= 0], data[ids >= 0]
    if ufunc is np.add and ids.size > max(count, reductions.LONG_SUM):
        data = data.astype(reductions.WIDER.get(data.dtype, data.dtype))
    result = np.full(count * width, start, data.dtype)
    # `at` is only quick on vectors.
    ufunc.at(result, ids if width == 1 else (ids[:, None] * width + np.arange(width)).ravel(), data.ravel())
    return result.reshape(count, *row)


def _unsorted(name: str, ufunc: np.ufunc, allowed: Sequence[DType], limit: str = "") -> Op:
    def function(data: Array, segment_ids: Array, num_segments: Array) -> Array:
        start = getattr(dtypes.of_numpy(data.dtype), limit) if limit else ufunc.identity
        return _scatter(ufunc, start, data, segment_ids, int(num_segments))

    function.__doc__ = "Reduces the rows of `data` that share an id, in any order. Rows with negative ids are dropped."
    return Op(
        name, "T, Tindices, Tnumsegments -> T", function, shape=_unsorted_shape, widen=not limit,
        T=allowed, Tindices=(dtypes.int16, *INDICES), Tnumsegments=INDICES,
    )  # fmt: skip


unsorted_segment_sum = _unsorted("UnsortedSegmentSum", np.add, NUMBERS)
unsorted_segment_prod = _unsorted("UnsortedSegmentProd", np.multiply, NUMBERS)
unsorted_segment_max = _unsorted("UnsortedSegmentMax", np.maximum, REALS, "min")
unsorted_segment_min = _unsorted("UnsortedSegmentMin", np.minimum, REALS, "max")


def by_row(x: Tensor, rank: int) -> Tensor:
    """Adds axes at the end of `x`, so that it broadcasts along the rows of a tensor of this rank."""
    for _ in range(rank - len(x.shape)):
        x = shaping.expand_dims(x, -1)
    return x


def _spread(results: Tensor, segment_ids: Tensor) -> Tensor:
    """Each row's segment of `results`, or zeros for a dropped row."""
    padded = joining.pad(results, [[1, 0]] + [[0, 0]] * (len(results.shape) - 1))
    return gathering.gather(padded, arithmetic.maximum(casting.cast(segment_ids, dtypes.int64), -1) + 1)


@unsorted_segment_sum.gradient
def _sum_gradient(grad: Tensor, output: Tensor, data: Tensor, segment_ids: Tensor, *count: Tensor) -> Tensor:
    return _spread(grad, segment_ids)


@unsorted_segment_max.gradient
@unsorted_segment_min.gradient
def _extreme_gradient(grad: Tensor, output: Tensor, data: Tensor, segment_ids: Tensor, *count: Tensor) -> Tensor:
    chosen = logic.equal(data, _spread(output, segment_ids))
    ties = unsorted_segment_sum(casting.cast(chosen, grad.dtype), segment_ids, shaping.shape(output)[0])
    return logic.select(chosen, _spread(grad / arithmetic.maximum(ties, 1), segment_ids), 0)


@unsorted_segment_prod.gradient
def _prod_gradient(grad: Tensor, output: Tensor, data: Tensor, segment_ids: Tensor, *count: Tensor) -> Tensor:
    # The product of a segment's other rows: by division, except at the only zero of a segment.
    segments, is_zero = shaping.shape(output)[0], logic.equal(data, 0)
    nonzero = logic.select(is_zero, 1, data)
    zeros = unsorted_segment_sum(casting.cast(is_zero, dtypes.int32), segment_ids, segments)
    at_zero = logic.select(logic.equal(zeros, 1), unsorted_segment_prod(nonzero, segment_ids, segments), 0)
    others = logic.select(is_zero, _spread(at_zero, segment_ids), _spread(output, segment_ids) / nonzero)
    return _spread(grad, segment_ids) * casting.conj(others)


def segment_sizes(segment_ids: Any, num_segments: Any, like: Tensor) -> Tensor:
    """How many rows each segment has, or 1 for none, in a form that divides `like`."""
    sizes = unsorted_segment_sum(creation.ones_like(segment_ids, dtypes.int32), segment_ids, num_segments)
    return by_row(casting.cast(arithmetic.maximum(sizes, 1), like.dtype), len(like.shape))


def unsorted_segment_mean(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
    """The mean of each segment's rows, or 0 where it has none."""
    total = unsorted_segment_sum(data, segment_ids, num_segments)
    return arithmetic.divide(total, segment_sizes(convert_to_tensor(segment_ids), num_segments, total), name)


def unsorted_segment_sqrt_n(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
    """The sum of each segment's rows, divided by the root of their number."""
    total = unsorted_segment_sum(data, segment_ids, num_segments)
    sizes = segment_sizes(convert_to_tensor(segment_ids), num_segments, total)
    return arithmetic.divide(total, arithmetic.sqrt(sizes), name)


def sorted_shape(data: Spec, segment_ids: Spec, num_segments: Spec | None = None) -> Shape | None:
    (rows,) = segment_ids.with_rank(1, "`segment_ids`")
    count = UNKNOWN if num_segments is None else segment_count(num_segments)
    if not data.shape:
        raise invalid("`data` must have rank 1 or more, but is a scalar.")
    merge(data.shape[0], rows, "the numbers of rows and of segment ids")
    return (count, *data.shape[1:])


def reduce_runs(ufunc: np.ufunc, data: Array, ids: Array, count: Any = None, empty: Any = 0, power: float = 0) -> Array:
    """Reduces each run of rows with one id, and divides by the run's length to this power."""
    if not ids.size:
        return np.full((count or 0, *data.shape[1:]), empty, data.dtype)
    steps = ids[1:] - ids[:-1]
    (changes,) = steps.nonzero()
    first, last = int(ids[0]), int(ids[-1])
    if first < 0 or (changes.size and (ids[1:] < ids[:-1]).any()):
        raise invalid(f"segment ids must be sorted and not negative, but are {np.array2string(ids, threshold=20)}.")
    count = last + 1 if count is None else int(count)
    if last >= count:
        raise invalid(f"the segment id {last} is out of range: it must be below {count}.")
    starts: Any = slice(None)
    if changes.size < steps.size:
        bounds = np.empty(changes.size + 2, np.intp)
        bounds[0], bounds[1:-1], bounds[-1] = 0, changes + 1, ids.size
        starts = bounds[:-1]
        data = ufunc.reduceat(data, starts, 0, data.dtype)
        if power:
            lengths = ((bounds[1:] - starts) ** power).reshape(-1, *[1] * (data.ndim - 1))
            data = (data / lengths).astype(data.dtype)
    if len(data) == count:
        return data
    result = np.full((count, *data.shape[1:]), empty, data.dtype)
    result[ids[starts]] = data
    return result


def _sorted(kind: str, ufunc: np.ufunc, unsorted: Op, allowed: Sequence[DType]) -> Op:
    def function(data: Array, segment_ids: Array) -> Array:
        """Reduces the rows of `data` that share an id. The ids are sorted."""
        return reduce_runs(ufunc, data, segment_ids, empty=ufunc.identity or 0)

    @composite(f"Segment{kind}V2", "T, Tindices, Tnumsegments -> T", T=allowed, Tindices=INDICES, shape=sorted_shape)
    def counted(data: Tensor, segment_ids: Tensor, num_segments: Tensor) -> Tensor:
        sorted_shape(data.spec, segment_ids.spec, num_segments.spec)
        return unsorted(data, segment_ids, num_segments)

    op = Op(f"Segment{kind}", "T, Tindices -> T", function, shape=sorted_shape, widen=True, T=allowed, Tindices=INDICES)
    op.gradient_rule = unsorted.gradient_rule
    return op


segment_sum = _sorted("Sum", np.add, unsorted_segment_sum, NUMBERS)
segment_prod = _sorted("Prod", np.multiply, unsorted_segment_prod, NUMBERS)
segment_max = _sorted("Max", np.maximum, unsorted_segment_max, REALS)
segment_min = _sorted("Min", np.minimum, unsorted_segment_min, REALS)


@kernel("SegmentMean", "T, Tindices -> T", T=NUMBERS, Tindices=INDICES, shape=sorted_shape, widen=True)
def segment_mean(data: Array, segment_ids: Array) -> Array:
    """The mean of the rows of `data` that share an id. The ids are sorted."""
    return reduce_runs(np.add, data.astype(np.float64) if data.dtype.kind in "iu" else data, segment_ids, power=1)


@segment_mean.gradient
def _mean_gradient(grad: Tensor, output: Tensor, data: Tensor, segment_ids: Tensor) -> Tensor:
    return gathering.gather(grad / segment_sizes(segment_ids, shaping.shape(grad)[0], grad), segment_ids)
