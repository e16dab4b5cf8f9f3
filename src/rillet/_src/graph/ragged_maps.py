"""`map_fn` for ragged elements or results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rillet._src.core import dtypes, nest
from rillet._src.core.context import executing_eagerly
from rillet._src.core.tensor import Tensor
from rillet._src.graph.folds import map_fn
from rillet._src.ops import creation, joining, logic, ragged_arrays, ragged_ops
from rillet._src.ops.ragged_tensor import RaggedTensor, RaggedTensorSpec, as_values, require, row_count


def _row_spec(x: Any) -> Any:
    if not isinstance(x, RaggedTensor):
        return x.dtype
    return RaggedTensorSpec(x.shape[1:], x.dtype, x.ragged_rank - 1, x.row_splits.dtype)


def _packed(spec: Any, row: Any) -> Tensor:
    """A ragged result passes through the loop as a scalar variant."""
    if not isinstance(spec, RaggedTensorSpec):
        return row
    row = as_values(row)
    if getattr(row, "ragged_rank", 0) != spec.ragged_rank or row.dtype is not spec.dtype:
        raise ValueError(f"map_fn: `fn` gives {row!r}, which does not fit {spec}. Set `fn_output_signature`.")
    values, *splits = spec._to_components(row)
    return ragged_ops.to_variant(splits, values, batched_input=False)


def _unpacked(spec: Any, rows: Tensor) -> Any:
    if not isinstance(spec, RaggedTensorSpec):
        return rows
    splits, values = ragged_ops.from_variant(
        rows, spec.ragged_rank, spec.ragged_rank + 1, spec.dtype, spec.row_splits_dtype
    )
    values.set_shape([None] + spec.shape[spec.ragged_rank + 1 :])
    return RaggedTensor.from_nested_row_splits(values, splits, validate=False)


def map_rows(fn: Callable[[Any], Any], elems: Any, signature: Any) -> Any:
    elems = nest.map_structure(as_values, elems)
    signature = nest.map_structure(_row_spec, elems) if signature is None else signature
    counts: Any = joining.stack([row_count(x, dtypes.int32) for x in nest.flatten(elems)])
    require(logic.equal(counts, counts[0]), "`elems` must have equally many rows:", counts)

    def result(position: Any) -> Any:
        return fn(nest.map_structure(lambda x: x[position], elems))

    def stacked(spec: Any, *rows: Any) -> Any:
        return ragged_arrays.stack(rows) if isinstance(spec, RaggedTensorSpec) else joining.stack(rows)

    if executing_eagerly() and counts[0] > 0:  # Without variants, which carry no gradient.
        return nest.map_structure(stacked, signature, *map(result, range(int(counts[0]))))
    packed = nest.map_structure(lambda spec: dtypes.variant if isinstance(spec, RaggedTensorSpec) else spec, signature)
    rows = map_fn(lambda i: nest.map_structure(_packed, signature, result(i)), creation.range(counts[0]), packed)
    return nest.map_structure(_unpacked, signature, rows)
