"""Counts of values: bins, buckets, histograms and confusion matrices."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.attributes import Floats
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import INDICES, DType
from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array, Shape, Spec, merge
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    arithmetic,
    casting,
    creation,
    debugging,
    gathering,
    joining,
    logic,
    reductions,
    segments,
    shaping,
)

_COUNTS = (*INDICES, dtypes.float32, dtypes.float64)
_COUNTING: dict[str, Any] = {"T": _COUNTS, "Tidx": INDICES, "differentiable": False}


def _count(values: Array, size: Array, weights: Array, binary: bool, rows: Any = 0, row_count: int = 1) -> Array:
    """The totals for each row and value below `size`, flattened. `rows` broadcasts against `values`."""
    if weights.size and weights.shape != values.shape:
        raise invalid(f"`weights` must be empty or have shape {list(values.shape)}, but has {list(weights.shape)}.")
    if values.size and values.min() < 0:
        raise invalid(f"the values must not be negative, but one is {values.min()}.")
    kept = values < size
    bins = (values + np.asarray(rows, np.int64) * int(size))[kept]
    totals = np.zeros(row_count * int(size), weights.dtype)
    if weights.size and not binary:
        np.add.at(totals, bins, weights[kept])
        return totals
    counts = np.bincount(bins, minlength=totals.size)
    return counts > 0 if binary else counts


@kernel("Bincount", "int32, int32, T -> bins: T", T=_COUNTS, differentiable=False)
def _bincount_op(arr: Array, size: Array, weights: Array) -> Array:
    return _count(arr, size, weights, binary=False)


@_bincount_op.shape
def _bincount_shape(arr: Spec, size: Spec, weights: Spec) -> Shape:
    return (segments.segment_count(size, "size"),)


@kernel("DenseBincount", "Tidx, Tidx, T -> T", **_COUNTING)
def dense_bincount(input: Array, size: Array, weights: Array, *, binary_output: bool = False) -> Array:
    if input.ndim < 2:
        return _count(input, size, weights, binary_output)
    rows = len(input)
    return _count(input, size, weights, binary_output, np.arange(rows)[:, None], rows).reshape(rows, int(size))


@dense_bincount.shape
def _dense_bincount_shape(input: Spec, size: Spec, weights: Spec, *, binary_output: bool) -> Shape:
    if input.rank > 2:
        raise invalid(f"`input` must have rank 2 or less, but has shape {list(input.shape)}.")
    return (*input.shape[:-1], segments.segment_count(size, "size"))


@kernel("SparseBincount", "int64, Tidx, int64, Tidx, T -> T", **_COUNTING)
def sparse_bincount(
    indices: Array, values: Array, dense_shape: Array, size: Array, weights: Array, *, binary_output: bool = False
) -> Array:
    if dense_shape.size == 1:
        return _count(values, size, weights, binary_output)
    rows = int(dense_shape[0])
    gathering.check_indices(indices[:, 0], rows)
    return _count(values, size, weights, binary_output, indices[:, 0], rows).reshape(rows, int(size))


@sparse_bincount.shape
def _sparse_bincount_shape(
    indices: Spec, values: Spec, dense_shape: Spec, size: Spec, weights: Spec, **_: Any
) -> Shape:
    count, rank = indices.with_rank(2, "`indices`")
    merge(count, values.with_rank(1, "`values`")[0], "the numbers of indices and of values")
    merge(rank, dense_shape.with_rank(1, "`dense_shape`")[0], "the ranks of `indices` and `dense_shape`")
    sizes = shaping.valid_shape(dense_shape.sizes(), "dense_shape")
    if len(sizes) not in (1, 2):
        raise invalid(f"the sparse tensor must have rank 1 or 2, but has shape {list(sizes)}.")
    return (*sizes[:-1], segments.segment_count(size, "size"))


@kernel("RaggedBincount", "int64, Tidx, Tidx, T -> T", **_COUNTING)
def ragged_bincount(splits: Array, values: Array, size: Array, weights: Array, *, binary_output: bool = False) -> Array:
    lengths = np.diff(splits)
    if splits[0] != 0 or splits[-1] != values.size or (lengths < 0).any():
        raise invalid(f"`splits` must rise from 0 to {values.size}, but is {np.array2string(splits, threshold=20)}.")
    rows = np.repeat(np.arange(lengths.size), lengths).reshape(values.shape)
    return _count(values, size, weights, binary_output, rows, lengths.size).reshape(lengths.size, int(size))


@ragged_bincount.shape
def _ragged_bincount_shape(splits: Spec, values: Spec, size: Spec, weights: Spec, *, binary_output: bool) -> Shape:
    (length,) = splits.with_rank(1, "`splits`")
    if length == 0:
        raise invalid("`splits` must not be empty.")
    return length - 1, segments.segment_count(size, "size")


def _flat_values(x: Any) -> Any:
    return getattr(x, "flat_values", x.values) if hasattr(x, "with_values") else x


def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Tensor:
    """How often each integer from 0 up occurs, or the sum of its weights. With `axis=-1`, in each row."""
    if weights is not None and binary_output:
        raise ValueError("`weights` and `binary_output` cannot be used together.")
    if axis not in (None, 0, -1):
        raise ValueError(f"`axis` must be 0 or -1, but is {axis}.")
    values = convert_to_tensor(_flat_values(arr), dtype_hint=None if hasattr(arr, "dtype") else dtypes.int32)
    values = values if values.dtype is dtypes.int64 else casting.cast(values, dtypes.int32)
    size = arithmetic.maximum(reductions.reduce_max(values), -1) + 1
    if minlength is not None:
        size = arithmetic.maximum(size, casting.cast(minlength, size.dtype))
    if maxlength is not None:
        size = arithmetic.minimum(size, casting.cast(maxlength, size.dtype))
    weights = creation.zeros([0], dtype) if weights is None else convert_to_tensor(_flat_values(weights))
    options: dict[str, Any] = {"binary_output": binary_output, "name": name}
    if axis != -1:
        return dense_bincount(shaping.reshape(values, [-1]), size, shaping.reshape(weights, [-1]), **options)
    if hasattr(arr, "dense_shape"):
        return sparse_bincount(arr.indices, values, arr.dense_shape, size, weights, **options)
    if hasattr(arr, "row_splits"):
        return ragged_bincount(casting.cast(arr.row_splits, dtypes.int64), arr.values, size, weights, **options)
    return dense_bincount(values, size, weights, **options)


@kernel("Bucketize", "T -> int32", T=_COUNTS, differentiable=False)
def bucketize(input: Array, *, boundaries: Floats) -> Array:
    """For each element, how many boundaries are at or below it."""
    common = np.float64 if input.dtype == np.float64 else np.float32  # TensorFlow compares integers as float32.
    return np.array(boundaries, common).searchsorted(input.astype(common, copy=False), "right")


@bucketize.shape
def _bucketize_shape(input: Spec, *, boundaries: Floats) -> Shape | None:
    if any(a > b for a, b in itertools.pairwise(boundaries)):
        raise invalid(f"the boundaries must be sorted, but are {list(boundaries)}.")
    return input.dims


@kernel("HistogramFixedWidth", "T, T, int32 -> out: dtype", T=_COUNTS, dtype=INDICES, differentiable=False)
def _histogram_op(values: Array, value_range: Array, nbins: Array, *, dtype: DType = dtypes.int32) -> Array:
    low, high = value_range
    if not (low < high and np.isfinite(value_range).all()):
        raise invalid(f"`value_range` must be finite and rise, but is {value_range.tolist()}.")
    if np.isnan(values).any():
        raise invalid("the values must not be NaN.")
    count = int(nbins)
    bins = (np.maximum(values.ravel(), low).astype(np.float64) - low) / (float(high) / count - float(low) / count)
    return np.bincount(np.minimum(bins, count - 1).astype(np.intp), minlength=count)


@_histogram_op.shape
def _histogram_shape(values: Spec, value_range: Spec, nbins: Spec, *, dtype: DType) -> Shape:
    merge(value_range.with_rank(1, "`value_range`")[0], 2, "the size of `value_range` and that of a pair")
    count = segments.segment_count(nbins, "nbins")
    if count == 0:
        raise invalid("`nbins` must be positive, but is 0.")
    return (count,)


def histogram_fixed_width(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    """How many values fall in each of `nbins` equal parts of a range. Those outside count for the nearest part."""
    return _histogram_op(values, value_range, nbins, dtype=dtype, name=name)


def histogram_fixed_width_bins(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    """The bin of `histogram_fixed_width` that each value falls in."""
    values, value_range = arithmetic.operands(values, value_range)
    low, high = joining.unstack(value_range, 2)
    debugging.Assert(
        (low < high) & (convert_to_tensor(nbins) > 0), ["Needs a rising range and bins:", value_range, nbins]
    )
    fraction = (values - low) / (high - low)
    count = casting.cast(nbins, fraction.dtype)
    return casting.cast(arithmetic.clip_by_value(arithmetic.floor(count * fraction), 0, count - 1), dtype, name)


def confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    weights: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """How often each label (the row) meets each prediction (the column)."""
    labels, predictions = (shaping.reshape(casting.cast(x, dtypes.int64), [-1]) for x in (labels, predictions))
    pairs = joining.stack([labels, predictions], axis=1)
    if num_classes is None:
        num_classes = arithmetic.maximum(reductions.reduce_max(pairs), -1) + 1
    num_classes = casting.cast(num_classes, dtypes.int64)
    in_range = reductions.reduce_all(logic.logical_and(pairs >= 0, pairs < num_classes))
    debugging.Assert(
        in_range, ["Labels and predictions must be at least 0 and below", num_classes, labels, predictions]
    )
    amounts = (
        creation.ones_like(labels, dtype) if weights is None else shaping.reshape(casting.cast(weights, dtype), [-1])
    )
    return gathering.scatter_nd(pairs, amounts, joining.stack([num_classes, num_classes]), name=name)
