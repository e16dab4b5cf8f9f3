"""Ops on ragged tensors. Such a tensor is flat values, and row splits for each ragged axis, outermost first."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.attributes import Strs
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, broadcast, merge
from rillet._src.core.tensor import Tensor, boxed
from rillet._src.ops import arithmetic, creation, gathering, rows, segments, shaping, sparse_layout


def _nested_lengths(nested_splits: list[Array], values: Array) -> list[Array]:
    if not values.ndim:
        raise invalid("the values of a ragged tensor cannot be a scalar.")
    counts = [splits.size - 1 for splits in nested_splits[1:]] + [len(values)]
    return [rows.checked_lengths(splits, count) for splits, count in zip(nested_splits, counts)]


def _coordinates(nested_lengths: list[Array]) -> Array:
    """The index of each flat value in the dense form."""
    indices = rows.coordinates(nested_lengths[0])
    for lengths in nested_lengths[1:]:
        indices = np.column_stack([indices.repeat(lengths, 0), rows.spans(0, lengths)])
    return indices


def _bounding_shape(nested_lengths: list[Array], values: Array) -> list[int]:
    return [len(nested_lengths[0]), *(int(lengths.max(initial=0)) for lengths in nested_lengths), *values.shape[1:]]


def _sparse_shapes(rt_nested_splits: list[Spec], rt_dense_values: Spec) -> tuple[Shape, ...]:
    return sparse_layout.triple_shapes(len(rt_nested_splits) + rt_dense_values.rank)


@kernel(
    "RaggedTensorToSparse",
    "RAGGED_RANK*Tsplits, T -> sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64",
    Tsplits=dtypes.INDICES, shape=_sparse_shapes,
)  # fmt: skip
def to_sparse(rt_nested_splits: list[Array], rt_dense_values: Array) -> tuple[Any, ...]:
    nested, shape = _nested_lengths(rt_nested_splits, rt_dense_values), rt_dense_values.shape
    uniform = [np.full(math.prod(shape[:axis]), shape[axis]) for axis in range(1, len(shape))]
    return _coordinates(nested + uniform), rt_dense_values.ravel(), _bounding_shape(nested, rt_dense_values)


@to_sparse.gradient
def _to_sparse_gradient(grad: list[Tensor], output: list[Tensor], splits: list[Tensor], values: Tensor) -> Any:
    return None, shaping.reshape(grad[1], shaping.shape(values))


def _partition_splits(partitions: list[Array], kinds: Strs) -> list[Array]:
    nested, count = [], None
    for partition, kind in zip(partitions, kinds):
        if kind == "FIRST_DIM_SIZE" and count is None and partition.size == 1 and partition.item() >= 0:
            count = partition.item()
        elif kind == "ROW_SPLITS" and partition.ndim == 1 and len(partition):
            nested.append(partition)
            count = int(partition[-1])
        elif kind == "VALUE_ROWIDS" and partition.ndim == 1 and count is not None and (np.diff(partition) >= 0).all():
            gathering.check_indices(partition, count, "value_rowids")
            nested.append(partition.searchsorted(np.arange(count + 1)))
            count = len(partition)
        else:
            raise invalid(f"{partition} is not a valid {kind} at its place in {list(kinds)}.")
    return nested


def _ragged_rank(kinds: Strs) -> int:
    return len(kinds) - kinds.count("FIRST_DIM_SIZE")


def _dense_shape(
    shape: Spec, values: Spec, default_value: Spec, partitions: list[Spec], *, row_partition_types: Strs
) -> Shape:
    merge(len(partitions), len(row_partition_types), "the numbers of partitions and of their types")
    inner, outer = values.shape[1:], 1 + _ragged_rank(row_partition_types)
    if (
        outer == 1
        or default_value.rank > len(inner)
        or any(a != b for a, b in zip(broadcast(inner, default_value.shape), inner))
    ):
        raise invalid(
            f"need a row partition, and a default ({default_value}) that broadcasts to one value of {values}."
        )
    sizes = shape.sizes() if shape.rank else [-1] * (outer + len(inner))
    merge(len(sizes), outer + len(inner), "the ranks of shape and of the ragged tensor")
    return [own if size < 0 else size for size, own in zip(sizes, (UNKNOWN,) * outer + inner)]


@kernel(
    "RaggedTensorToTensor", "Tshape, T, T, num_row_partition_tensors*Tindex -> result: T",
    Tshape=dtypes.INDICES, Tindex=dtypes.INDICES, shape=_dense_shape,
)  # fmt: skip
def to_tensor(
    shape: Array, values: Array, default_value: Array, row_partition_tensors: list[Array], *, row_partition_types: Strs
) -> Array:
    nested = _nested_lengths(_partition_splits(row_partition_tensors, row_partition_types), values)
    bounds, outer = _bounding_shape(nested, values), len(nested) + 1
    sizes = np.where(shape < 0, bounds, shape).tolist() if shape.ndim else bounds
    if sizes[outer:] != bounds[outer:]:
        raise invalid(f"shape is {shape.tolist()}, but each value has shape {bounds[outer:]}.")
    dense, indices = sparse_layout.filled(sizes, default_value), _coordinates(nested)
    inside = (indices < sizes[:outer]).all(1) if sizes != bounds else slice(None)
    dense[tuple(indices[inside].T)] = values[inside]
    return dense


@to_tensor.gradient
def _to_tensor_gradient(
    grad: Tensor,
    output: Tensor,
    shape: Tensor,
    values: Tensor,
    default: Tensor,
    partitions: Any,
    *,
    row_partition_types: Strs,
) -> Any:
    count, outer = shaping.shape(values)[0], 1 + _ragged_rank(row_partition_types)
    # Which value each place holds. The default counts as one more.
    sources = to_tensor(shaping.shape(output)[:outer], creation.range(count), count, partitions, row_partition_types)
    totals = segments.unsorted_segment_sum(grad, sources, count + 1)
    return None, totals[:-1], lambda: arithmetic.unbroadcast(totals[-1], default)


def _range_shapes(*bounds: Spec, Tsplits: DType) -> tuple[Shape, Shape]:
    counts = [spec.with_rank(1, "each of starts, limits and deltas")[0] for spec in bounds if spec.dims != ()] or [1]
    for count in counts[1:]:
        counts[0] = merge(counts[0], count, "the lengths of starts, limits and deltas")
    return (counts[0] + 1,), (UNKNOWN,)


@kernel(
    "RaggedRange", "T, T, T -> rt_nested_splits: Tsplits, rt_dense_values: T",
    T=(dtypes.float32, dtypes.float64, *dtypes.INDICES), Tsplits=dtypes.INDICES,
    shape=_range_shapes, differentiable=False,
)  # fmt: skip
def range_op(starts: Array, limits: Array, deltas: Array, *, Tsplits: DType = dtypes.int64) -> tuple[Array, Array]:
    starts, limits, deltas = np.broadcast_arrays(starts.ravel(), limits.ravel(), deltas.ravel())
    if not deltas.all():
        raise invalid(f"no delta may be 0, but they are {deltas}.")
    exact = starts.dtype.kind == "i"
    lengths = np.maximum(
        -((starts.astype(object) - limits) // deltas) if exact else np.ceil((limits - starts) / deltas), 0
    )
    if not lengths.sum() < min(Tsplits.max, 2**40):
        raise invalid(f"the ranges from {starts} to {limits} have too many elements.")
    ids, steps = rows.coordinates(lengths := lengths.astype(np.int64)).T
    return rows.splits_of(lengths), starts[ids] + steps * deltas[ids]


def _gather_shapes(splits: list[Spec], values: Spec, indices: Spec, *, OUTPUT_RAGGED_RANK: int) -> Any:
    if indices.dims is not None:
        merge(OUTPUT_RAGGED_RANK, len(splits) + indices.rank - 1, "OUTPUT_RAGGED_RANK and the result's ragged rank")
    return [(UNKNOWN,)] * OUTPUT_RAGGED_RANK, (UNKNOWN, *values.shape[1:])


@kernel(
    "RaggedGather",
    "PARAMS_RAGGED_RANK*Tsplits, Tvalues, Tindices"
    " -> output_nested_splits: OUTPUT_RAGGED_RANK*Tsplits, output_dense_values: Tvalues",
    Tsplits=dtypes.INDICES, Tindices=dtypes.INDICES, shape=_gather_shapes,
)  # fmt: skip
def gather(
    params_nested_splits: list[Array], params_dense_values: Array, indices: Array, *, OUTPUT_RAGGED_RANK: int
) -> tuple[list[Array], Array]:
    nested, chosen, shape = _nested_lengths(params_nested_splits, params_dense_values), indices.ravel(), indices.shape
    gathering.check_indices(indices, len(nested[0]))
    result = [np.arange(math.prod(shape[:axis]) + 1) * shape[axis] for axis in range(1, len(shape))]
    for splits, lengths in zip(params_nested_splits, nested):
        result.append(rows.splits_of(lengths[chosen]))
        chosen = rows.spans(splits[chosen], lengths[chosen])
    return result[not shape :], params_dense_values.take(chosen, 0)


@gather.gradient
def _gather_gradient(
    grad: Any, output: Any, splits: list[Tensor], values: Tensor, indices: Tensor, **attrs: Any
) -> Any:
    count = shaping.shape(values)[0]
    return None, segments.unsorted_segment_sum(
        grad[1], gather(splits, creation.range(count), indices, **attrs)[1], count
    )


def _fill_shapes(value_rowids: Spec, values: Spec, nrows: Spec, default_value: Spec) -> tuple[Shape, ...]:
    nrows.with_rank(0, "nrows")
    default_value.with_rank(0, "default_value")
    count = merge(value_rowids.with_rank(1, "value_rowids")[0], values.with_rank(1, "values")[0], "their lengths")
    return (UNKNOWN,), (UNKNOWN,), (UNKNOWN,), (count,)


@kernel(
    "RaggedFillEmptyRows",
    f"int64, T, int64, T -> output_value_rowids: int64, {sparse_layout.FILLED}",
    shape=_fill_shapes,
)
def fill_empty_rows(value_rowids: Array, values: Array, nrows: Array, default_value: Array) -> tuple[Array, ...]:
    ids, *rest = sparse_layout.fill_rows(value_rowids, int(nrows), default_value, value_rowids[:, None], values)
    return ids[:, 0], *rest


fill_empty_rows.gradient(sparse_layout.fill_gradient)


@dataclasses.dataclass(frozen=True, eq=False)
class _Encoded:
    """A ragged tensor inside a variant."""

    nested_lengths: list[Array]
    values: Array

    def __len__(self) -> int:
        return len(self.nested_lengths[0] if self.nested_lengths else self.values)

    def unstacked(self) -> list[_Encoded]:
        counts, *inner = self.nested_lengths
        levels = []
        for lengths in inner:
            levels.append(rows.pieces(lengths, counts))
            counts = np.diff(rows.splits_of(lengths)[rows.splits_of(counts)])
        return [_Encoded(own, values) for *own, values in zip(*levels, rows.pieces(self.values, counts))]


def _variant_shape(rt_nested_splits: list[Spec], rt_dense_values: Spec, *, batched_input: bool) -> Shape:
    if not batched_input:
        return ()
    return (rt_nested_splits[0].with_rank(1)[0] - 1,) if rt_nested_splits else rt_dense_values.shape[:1]


@kernel(
    "RaggedTensorToVariant", "RAGGED_RANK*Tsplits, Tvalues -> encoded_ragged: variant",
    Tsplits=(dtypes.int64, dtypes.int32), shape=_variant_shape,
)  # fmt: skip
def to_variant(rt_nested_splits: list[Array], rt_dense_values: Array, *, batched_input: bool) -> Array:
    whole = _Encoded(_nested_lengths(rt_nested_splits, rt_dense_values) if rt_nested_splits else [], rt_dense_values)
    if not batched_input:
        return boxed(whole)
    if rt_nested_splits:
        return rows.objects(whole.unstacked())
    if not rt_dense_values.ndim:
        raise invalid("a scalar cannot be a batch.")
    return rows.objects(_Encoded([], rt_dense_values[row, ...]) for row in range(len(rt_dense_values)))


@kernel(
    "RaggedTensorFromVariant",
    "variant -> output_nested_splits: output_ragged_rank*Tsplits, output_dense_values: Tvalues",
    Tsplits=dtypes.INDICES, shape=lambda _, *, output_ragged_rank, **__: ([(UNKNOWN,)] * output_ragged_rank, None),
)  # fmt: skip
def from_variant(
    encoded_ragged: Array,
    *,
    input_ragged_rank: int,
    output_ragged_rank: int,
    Tvalues: DType,
    Tsplits: DType = dtypes.int64,
) -> tuple[list[Array], Array]:
    shape, parts = encoded_ragged.shape, encoded_ragged.ravel().tolist()
    rank = max(output_ragged_rank - len(shape), 0)
    if input_ragged_rank not in (-1, rank) or not all(
        isinstance(part, _Encoded) and len(part.nested_lengths) == rank and part.values.dtype == Tvalues.numpy
        for part in parts
    ):
        raise invalid(f"each variant must hold {Tvalues.name} values with a ragged rank of {rank}.")
    arrays = [part.values for part in parts] or [np.zeros(0, Tvalues.numpy)]
    stacked = bool(shape) and not output_ragged_rank
    if len({(array.ndim, array.shape[not stacked :]) for array in arrays}) > 1 or (
        shape and not stacked and not arrays[0].ndim
    ):
        raise invalid(f"values of shapes {sorted({array.shape for array in arrays})} cannot be joined.")
    if stacked:
        return [], np.stack(arrays).reshape(shape + arrays[0].shape)
    nested = [np.full(math.prod(shape[:axis]), shape[axis]) for axis in range(1, len(shape))]
    nested += [rows.lengths_of(parts)] if shape else []
    none = np.zeros(0, np.int64)
    nested += [np.concatenate([none, *(part.nested_lengths[level] for part in parts)]) for level in range(rank)]
    return list(map(rows.splits_of, nested)), np.concatenate(arrays) if shape else arrays[0]
