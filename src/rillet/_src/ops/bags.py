"""Sums of an embedding's rows, one for each row of ids. The compiler puts these in place of a run of sparse ops.

Only the ids that `keep` marks count. A row with none of those takes `default`, and is marked in `empty`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite, kernel
from rillet._src.core.specs import Array, Shape, Size, Spec, merge_shapes
from rillet._src.core.tensor import Tensor
from rillet._src.ops import gathering, logic, segments, shaping, sparse_layout

DTYPES = (dtypes.float32, dtypes.float64)
POWERS = {"sum": 0, "sqrtn": 0.5, "mean": 1}  # Each sum is divided by its number of terms to this power.
_OUTPUTS = "totals: T, empty: bool"
_OPTIONS: dict[str, Any] = {"T": DTYPES, "Tidx": dtypes.INDICES, "combiner": tuple(POWERS), "differentiable": False}


def _shapes(params: Spec, ids: Spec, keep: Spec, default: Spec, count: Size) -> tuple[Shape, Shape]:
    merge_shapes(ids.shape, keep.shape, "the shapes of the ids and of their flags")
    default.with_rank(0, "the default id")
    if not params.shape:
        raise invalid("the embedding must have rank 1 or more, but is a scalar.")
    return (count, *params.shape[1:]), (count,)


def _sparse_shapes(params: Spec, ids: Spec, keep: Spec, indices: Spec, shape: Spec, default: Spec, **_: Any) -> Any:
    if sparse_layout.sizes_of(indices, ids, shape)[1] == 0:
        raise invalid("the ids must have rank 1 or more, but are a scalar.")
    return _shapes(params, ids, keep, default, shape.sizes()[0])


@kernel("_SparseBags", f"T, Tidx, bool, int64, int64, Tidx -> {_OUTPUTS}", shape=_sparse_shapes, **_OPTIONS)
def sparse_bags(
    params: Array, ids: Array, keep: Array, indices: Array, shape: Array, default: Array, *, combiner: str
) -> tuple[Array, Array]:
    indices, count = indices[keep], shape.item(0)
    indices, ids, empty, _ = sparse_layout.fill_rows(indices[:, 0], count, default, indices, ids[keep])
    gathering.check_indices(ids, len(params))
    return segments.reduce_runs(np.add, params.take(ids, 0), indices[:, 0], None, power=POWERS[combiner]), empty


def _dense_shapes(params: Spec, ids: Spec, keep: Spec, default: Spec, **_: Any) -> Any:
    if not ids.shape:
        raise invalid("the ids must have rank 1 or more, but are a scalar.")
    return _shapes(params, ids, keep, default, ids.shape[0])


@kernel("_PaddedBags", f"T, Tidx, bool, Tidx -> {_OUTPUTS}", shape=_dense_shapes, **_OPTIONS)
def padded_bags(params: Array, ids: Array, keep: Array, default: Array, *, combiner: str) -> tuple[Array, Array]:
    indices, shape = np.argwhere(keep), np.array(ids.shape)
    return sparse_bags.function(params, ids[keep], keep[keep], indices, shape, default, combiner=combiner)


@composite("_DenseBags", f"T, Tidx, bool, Tidx -> {_OUTPUTS}", shape=_dense_shapes, **_OPTIONS)
def dense_bags(params: Tensor, ids: Tensor, keep: Tensor, default: Tensor, *, combiner: str) -> tuple[Tensor, Tensor]:
    if not all(type(size) is int and size == 1 for size in ids.spec.shape[1:]):
        return padded_bags(params, ids, keep, default, combiner=combiner)
    ids, keep = (shaping.reshape_op(x, [-1]) for x in (ids, keep))
    return gathering.gather_op(params, logic.select(keep, ids, default), 0), logic.logical_not(keep)
