"""Counts of integers, as sparse tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec
from rillet._src.ops import rows, sparse_layout

_COUNTED = "output_type -> output_indices: int64, output_values: output_type, output_dense_shape: int64"
_OPTIONS: dict[str, Any] = {
    "T": dtypes.INDICES,
    "output_type": (*dtypes.INDICES, dtypes.float32, dtypes.float64),
    "differentiable": False,
}


def _count(ids: Array, batch: Shape, values: Array, weights: Array, binary: bool, least: int, most: int) -> Any:
    """`ids` has the row of each value, and `batch` is empty if there are no rows."""
    if len(batch) > 1 or (values < 0).any() or (weights.size and weights.shape != values.shape):
        raise invalid(f"need a vector or matrix of values from 0 up, and like weights, but got {values} and {weights}.")
    kept = values.ravel() < most if most >= 0 else slice(None)
    pairs, groups = sparse_layout.distinct(np.column_stack([ids, values.ravel()])[kept])
    counts = np.full(len(pairs), binary, weights.dtype)
    if not binary:
        np.add.at(counts, groups, weights.ravel()[kept] if weights.size else 1)
    size = most if most >= 0 else max(pairs[:, 1].max(initial=0) + 1, least)
    return pairs[:, 1 - len(batch) :], counts, [*batch, size]


def _dense_shapes(values: Spec, weights: Spec, **attrs: Any) -> tuple[Shape, ...]:
    if values.dims == ():
        raise invalid("the values cannot be a scalar.")
    return sparse_layout.triple_shapes(UNKNOWN if values.dims is None else values.rank)


@kernel("DenseCountSparseOutput", f"T, {_COUNTED}", shape=_dense_shapes, **_OPTIONS)
def dense(values: Array, weights: Array, *, binary_output: bool, minlength: int = -1, maxlength: int = -1) -> Any:
    ids = np.arange(values.size) // max(values.shape[-1], 1)
    return _count(ids, values.shape[:-1], values, weights, binary_output, minlength, maxlength)


@kernel("SparseCountSparseOutput", f"int64, T, int64, {_COUNTED}", shape=sparse_layout.same_rank, **_OPTIONS)
def sparse(
    indices: Array,
    values: Array,
    dense_shape: Array,
    weights: Array,
    *,
    binary_output: bool,
    minlength: int = -1,
    maxlength: int = -1,
) -> Any:
    sparse_layout.check_bounds(indices, dense_shape)
    return _count(
        indices[:, :-1].sum(1), dense_shape[:-1].tolist(), values, weights, binary_output, minlength, maxlength
    )


@kernel(
    "RaggedCountSparseOutput",
    f"int64, T, {_COUNTED}",
    shape=lambda *_, **__: sparse_layout.triple_shapes(2),
    **_OPTIONS,
)
def ragged(
    splits: Array, values: Array, weights: Array, *, binary_output: bool, minlength: int = -1, maxlength: int = -1
) -> Any:
    lengths = rows.checked_lengths(splits, values.size)
    return _count(rows.row_ids(lengths), [len(lengths)], values, weights, binary_output, minlength, maxlength)
