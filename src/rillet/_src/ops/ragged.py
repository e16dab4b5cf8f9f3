"""The public functions that make ragged tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.ops import basic, casting, crosses, ragged_ops, rows, sparse
from rillet._src.ops.ragged_tensor import RaggedTensor


def _is_row(item: Any) -> bool:
    return isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0


def _depth(pylist: Any) -> int:
    depth, level = 0, [pylist]
    while any(map(_is_row, level)):
        if not all(map(_is_row, level)):
            raise ValueError("All scalars must be nested equally deep.")
        depth, level = depth + 1, [item for row in level for item in row]
    return depth


def constant(
    pylist: Any,
    dtype: Any = None,
    ragged_rank: int | None = None,
    inner_shape: Any = None,
    name: str | None = None,
    row_splits_dtype: Any = dtypes.int64,
) -> Any:
    """A ragged tensor from nested lists. By default every axis but the first is ragged."""
    depth = _depth(pylist)
    if ragged_rank is None:
        ragged_rank = max(depth - 1 - len(inner_shape or ()), 0)
    values, nested_splits = pylist, []
    for _ in [None] * ragged_rank:
        if not _is_row(values) or not all(map(_is_row, values)):
            raise ValueError(
                f"The lists are nested {depth} deep, which is too little for a ragged rank of {ragged_rank}."
            )
        nested_splits.append(basic.constant(rows.splits_of(rows.lengths_of(values)), row_splits_dtype))
        values = [item for row in values for item in row]
    flat = basic.constant(values, dtype, name=name)
    if inner_shape is not None:
        shape = [len(values), *inner_shape] if depth else inner_shape
        if np.prod(shape) and flat.shape != shape:
            raise ValueError(f"`inner_shape` is {inner_shape}, but the values have shape {flat.shape[1:]}.")
        flat = basic.constant(values, dtype, shape, name)
    return RaggedTensor.from_nested_row_splits(flat, nested_splits, validate=False)


def range(
    starts: Any,
    limits: Any = None,
    deltas: Any = 1,
    dtype: Any = None,
    name: str | None = None,
    row_splits_dtype: Any = dtypes.int64,
) -> RaggedTensor:
    """A row for each start, limit and delta. Given alone, `starts` holds the limits."""
    bounds = [
        convert_to_tensor(x, dtype) for x in ((0, starts, deltas) if limits is None else (starts, limits, deltas))
    ]
    widest = max((x.dtype for x in bounds), key=lambda dtype: (dtype.is_floating, dtype.size))
    splits, values = ragged_ops.range_op(*(casting.cast(x, widest) for x in bounds), row_splits_dtype, name=name)
    return RaggedTensor(values, splits)


def _cross(inputs: Sequence[Any], hashed: bool, num_buckets: int, hash_key: int, name: str | None) -> RaggedTensor:
    ragged = [x for x in inputs if isinstance(x, RaggedTensor)]
    order = "".join("R" if isinstance(x, RaggedTensor) else "S" if hasattr(x, "dense_shape") else "D" for x in inputs)
    narrow = ragged and all(x.row_splits.dtype is dtypes.int32 for x in ragged)
    values, splits = crosses.ragged_cross(
        sparse.cross_inputs([x.flat_values for x in ragged])[-1],
        [x.row_splits for x in ragged],
        *sparse.cross_inputs([x for x in inputs if not isinstance(x, RaggedTensor)]),
        input_order=order,
        hashed_output=hashed,
        num_buckets=num_buckets,
        hash_key=hash_key - 2**64 * (hash_key >= 2**63),
        out_values_type=dtypes.int64 if hashed else dtypes.string,
        out_row_splits_type=dtypes.int32 if narrow else dtypes.int64,
        name=name,
    )
    return RaggedTensor(values, splits)


def cross(inputs: Sequence[Any], name: str | None = None) -> RaggedTensor:
    """For each row, every way to join one value of each ragged, sparse or dense matrix."""
    return _cross(inputs, False, 0, 0, name)


def cross_hashed(
    inputs: Sequence[Any], num_buckets: int = 0, hash_key: int | None = None, name: str | None = None
) -> RaggedTensor:
    """`cross`, with a hash of each combination. With `num_buckets`, the hash is taken modulo that."""
    return _cross(inputs, True, num_buckets, sparse.HASH_KEY if hash_key is None else hash_key, name)
