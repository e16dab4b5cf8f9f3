"""Ops that move the entries of sparse tensors. Such a tensor is three: indices, values and a dense shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import ResourceExhaustedError, invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Size, Spec, merge, normalize_axis
from rillet._src.core.tensor import Tensor
from rillet._src.ops import creation, decoding, gathering, joining, reductions, rows, segments, shaping

TRIPLE = "output_indices: int64, output_values: T, output_shape: int64"


def sizes_of(indices: Spec, values: Spec, shape: Spec) -> tuple[Size, Size]:
    """The number of entries of a sparse tensor, and its rank."""
    count, rank = indices.with_rank(2, "the indices")
    count = merge(count, values.with_rank(1, "the values")[0], "the numbers of indices and of values")
    return count, merge(rank, shape.with_rank(1, "the dense shape")[0], "the ranks of the indices and the dense shape")


def triple_shapes(rank: Size) -> tuple[Shape, Shape, Shape]:
    return (UNKNOWN, rank), (UNKNOWN,), (rank,)


def same_rank(indices: Spec, values: Spec, shape: Spec, *others: Any, **attrs: Any) -> tuple[Shape, Shape, Shape]:
    return triple_shapes(sizes_of(indices, values, shape)[1])


def check_bounds(indices: Array, shape: Array) -> None:
    outside = (indices < 0) | (indices >= shape)
    if outside.any():
        entry = outside.any(1).argmax()
        raise invalid(f"indices[{entry}] = {indices[entry].tolist()} is outside the shape {shape.tolist()}.")


def order(indices: Array) -> Array:
    """The stable permutation into row-major order."""
    return np.lexsort(indices.T[::-1]) if indices.shape[1] else np.arange(len(indices))


def distinct(indices: Array) -> tuple[Array, Array]:
    """The distinct indices in row-major order, and which of them each index is."""
    permutation = order(indices)
    ordered, new = indices[permutation], np.ones(len(indices), bool)
    new[1:] = (ordered[1:] != ordered[:-1]).any(1)
    groups = np.empty(len(indices), np.int64)
    groups[permutation] = new.cumsum() - 1
    return ordered[new], groups


def values_at(wanted: Array, indices: Array, values: Array) -> Array:
    """A sparse tensor's value at each wanted index, which may be an implied zero."""
    union, groups = distinct(np.concatenate([indices, wanted]))
    spread = np.zeros(len(union), values.dtype)
    spread[groups[: len(indices)]] = values
    return spread[groups[len(indices) :]]


def filled(shape: Sequence[int], value: Array) -> Array:
    try:
        dense = np.empty(shape, value.dtype)
    except ValueError:
        raise ResourceExhaustedError.of(f"a dense tensor of shape {list(shape)} is too large.") from None
    dense[...] = value
    return dense


def _dense_shape(sparse_indices: Spec, output_shape: Spec, sparse_values: Spec, default_value: Spec, **_: Any) -> Shape:
    rank = output_shape.with_rank(1, "output_shape")[0]
    default_value.with_rank(0, "default_value")
    if sparse_indices.dims is not None:
        count, width = (*sparse_indices.shape, 1, 1)[:2]
        if sparse_indices.rank > 2 or width != rank:
            raise invalid(f"indices of shape {list(sparse_indices.shape)} do not fit an output of rank {rank}.")
        if sparse_values.dims:
            merge(count, sparse_values.with_rank(1, "sparse_values")[0], "the numbers of indices and of values")
    sizes = output_shape.sizes()
    if any(size < 0 for size in sizes):
        raise invalid(f"sizes cannot be negative, but output_shape is {sizes}.")
    return sizes


@kernel("SparseToDense", "Tindices, Tindices, T, T -> dense: T", Tindices=dtypes.INDICES, shape=_dense_shape)
def to_dense_op(
    sparse_indices: Array,
    output_shape: Array,
    sparse_values: Array,
    default_value: Array,
    *,
    validate_indices: bool = True,
) -> Array:
    shape = output_shape.tolist()
    indices, dense = (
        sparse_indices if sparse_indices.ndim == 2 else sparse_indices.reshape(-1, 1),
        filled(shape, default_value),
    )
    if len(indices):
        try:
            places: Any = np.ravel_multi_index(indices.T, shape) if shape else np.zeros(len(indices), np.intp)
        except ValueError:
            check_bounds(indices, output_shape)
            raise
        if validate_indices and np.count_nonzero(wrong := places[1:] <= places[:-1]):
            entry = wrong.argmax() + 1
            raise invalid(
                f"indices[{entry}] = {indices[entry].tolist()} is repeated or out of order: see `sparse.reorder`."
            )
        dense.ravel()[places] = sparse_values
    return dense


@to_dense_op.gradient
def _to_dense_gradient(
    grad: Tensor, output: Tensor, indices: Tensor, shape: Tensor, values: Tensor, *_: Any, **__: Any
) -> Any:
    by_value = gathering.gather_nd(grad, indices if len(indices.shape) == 2 else shaping.reshape(indices, [-1, 1]))
    total = reductions.reduce_sum(by_value)
    return None, None, by_value if len(values.shape) else total, reductions.reduce_sum(grad) - total


def reshaped(count: Size, sizes: list[Size]) -> list[Size]:
    """The sizes with the one that is -1, if any, worked out."""
    known = math.prod([1 if size == -1 else size for size in sizes])
    inferred = [count // known if size == -1 and not known == 0 else size for size in sizes]  # noqa: SIM201
    if sizes.count(-1) > 1 or any(size < 0 for size in inferred) or math.prod(inferred) != count:
        raise invalid(f"cannot reshape a sparse tensor of {count} places to the shape {sizes}.")
    return inferred


def _reshape_shapes(input_indices: Spec, input_shape: Spec, new_shape: Spec) -> tuple[Shape, Shape]:
    count, rank = input_indices.with_rank(2, "the indices")
    merge(rank, input_shape.with_rank(1, "input_shape")[0], "the ranks of the indices and the dense shape")
    return (count, *new_shape.with_rank(1, "new_shape")), new_shape.with_rank(1)


@kernel(
    "SparseReshape", "int64, int64, int64 -> output_indices: int64, output_shape: int64",
    shape=_reshape_shapes, differentiable=False,
)  # fmt: skip
def reshape_op(input_indices: Array, input_shape: Array, new_shape: Array) -> tuple[Any, Any]:
    old, new = input_shape.tolist(), new_shape.tolist()
    if new == old or (new := reshaped(math.prod(old), new)) == old:
        return input_indices, input_shape
    if math.prod(old) >= 2**63 or (0 in new and len(input_indices)):
        raise invalid(f"a sparse tensor of shape {old} with {len(input_indices)} entries cannot be reshaped.")
    places = input_indices @ np.array([math.prod(old[axis + 1 :]) for axis in range(len(old))], np.int64)
    indices = np.empty((len(places), len(new)), np.int64)
    for axis in reversed(range(len(new))):
        places, indices[:, axis] = np.divmod(places, new[axis]) if axis else (places, places)
    return indices, new


def fill_rows(ids: Array, count: int, default: Array, indices: Array, values: Array) -> tuple[Array, ...]:
    """Sorts entries by row and adds one to each empty row. Also gives which were empty, and where each entry went."""
    try:
        lengths = np.bincount(ids, minlength=count)
    except (ValueError, MemoryError):
        lengths = None
    if lengths is None or len(lengths) != count:
        raise invalid(f"each row must be in [0, {count}), but they are {ids}.")
    empty, places = lengths == 0, np.arange(len(ids))
    if np.count_nonzero(ids[1:] < ids[:-1]):
        places[ids.argsort(kind="stable")] = places.copy()
    elif not np.count_nonzero(empty):
        return indices, values, empty, places
    places += empty.cumsum()[ids]
    all_ids = rows.row_ids(lengths + empty)
    all_indices, all_values = np.zeros((len(all_ids), indices.shape[1]), np.int64), filled(all_ids.shape, default)
    all_indices[:, 0] = all_ids
    all_indices[places], all_values[places] = indices, values
    return all_indices, all_values, empty, places


def _fill_shapes(indices: Spec, values: Spec, dense_shape: Spec, default_value: Spec) -> tuple[Shape, ...]:
    count, rank = sizes_of(indices, values, dense_shape)
    default_value.with_rank(0, "default_value")
    if rank == 0:
        raise invalid("a sparse tensor of rank 0 has no rows.")
    return (UNKNOWN, rank), (UNKNOWN,), (UNKNOWN,), (count,)


FILLED = "output_values: T, empty_row_indicator: bool, reverse_index_map: int64"


@kernel("SparseFillEmptyRows", f"int64, T, int64, T -> output_indices: int64, {FILLED}", shape=_fill_shapes)
def fill_empty_rows_op(indices: Array, values: Array, dense_shape: Array, default_value: Array) -> tuple[Array, ...]:
    return fill_rows(indices[:, 0], int(dense_shape[0]), default_value, indices, values)


def _unfill(reverse_index_map: Array, grad_values: Array) -> tuple[Array, Array]:
    gathering.check_indices(reverse_index_map, len(grad_values), "reverse_index_map")
    return grad_values[reverse_index_map], np.delete(grad_values, reverse_index_map).sum()


def _unfill_shapes(reverse_index_map: Spec, grad_values: Spec) -> tuple[Shape, Shape]:
    grad_values.with_rank(1, "grad_values")
    return reverse_index_map.with_rank(1, "reverse_index_map"), ()


_UNFILL = "int64, T -> d_values: T, d_default_value: T"
kernel("RaggedFillEmptyRowsGrad", _UNFILL, T=dtypes.NUMBERS, shape=_unfill_shapes)(_unfill)
kernel("SparseFillEmptyRowsGrad", _UNFILL, T=dtypes.NUMBERS, shape=_unfill_shapes)(_unfill)


@fill_empty_rows_op.gradient
def fill_gradient(grad: list[Tensor], output: list[Tensor], *inputs: Tensor) -> tuple[Tensor | None, ...]:
    by_value = gathering.gather(grad[1], output[3])
    return None, by_value, None, reductions.reduce_sum(grad[1]) - reductions.reduce_sum(by_value)


def _reorder_shapes(*inputs: Spec) -> tuple[Shape, Shape]:
    count, rank = sizes_of(*inputs)
    return (count, rank), (count,)


@kernel("SparseReorder", "int64, T, int64 -> output_indices: int64, output_values: T", shape=_reorder_shapes)
def reorder_op(input_indices: Array, input_values: Array, input_shape: Array) -> tuple[Array, Array]:
    permutation = order(input_indices)
    return input_indices[permutation], input_values[permutation]


def _entry_numbers(values: Tensor, start: Any = 0) -> Tensor:
    """Put through an op in place of the values, these tell where each of its outputs came from."""
    return creation.range(start, start + shaping.size(values))


@reorder_op.gradient
def _reorder_gradient(grad: list[Tensor], output: list[Tensor], indices: Tensor, values: Tensor, shape: Tensor) -> Any:
    sources = reorder_op(indices, _entry_numbers(values), shape)[1]
    return None, segments.unsorted_segment_sum(grad[1], sources, shaping.size(values))


def _concat_shapes(indices: list[Spec], values: list[Spec], shapes: list[Spec], *, concat_dim: int) -> Any:
    rank = UNKNOWN
    for triple in zip(indices, values, shapes):
        rank = merge(rank, sizes_of(*triple)[1], "the ranks of the inputs")
    return triple_shapes(rank)


@kernel("SparseConcat", f"N*int64, N*T, N*int64 -> {TRIPLE}", shape=_concat_shapes)
def concat_op(indices: list[Array], values: list[Array], shapes: list[Array], *, concat_dim: int) -> tuple[Array, ...]:
    axis, table = normalize_axis(concat_dim, len(shapes[0])), np.array(shapes)
    if np.delete(table != table[0], axis, 1).any():
        raise invalid(f"the shapes may differ only along axis {axis}, but are {table.tolist()}.")
    joined, starts = np.concatenate(indices), rows.splits_of(table[:, axis])
    joined[:, axis] += starts[:-1].repeat(rows.lengths_of(indices))
    table[0, axis], permutation = starts[-1], order(joined)
    return joined[permutation], np.concatenate(values)[permutation], table[0]


@concat_op.gradient
def _concat_gradient(
    grad: list[Tensor], output: Any, indices: Any, values: Any, shapes: Any, *, concat_dim: int
) -> Any:
    counts = joining.stack([shaping.size(part) for part in values])
    numbers = _entry_numbers(output[1])
    sources = concat_op(indices, joining.split(numbers, counts, num=len(values)), shapes, concat_dim)[1]
    return None, joining.split(
        segments.unsorted_segment_sum(grad[1], sources, shaping.size(numbers)), counts, num=len(values)
    )


def _window(indices: Array, values: Array, shape: Array, start: Array, size: Array) -> tuple[Array, ...]:
    inside = ((indices >= start) & (indices - start < size)).all(1)
    return indices[inside] - start, values[inside], np.minimum(size, shape - start).clip(0)


def _slice_shapes(indices: Spec, values: Spec, shape: Spec, start: Spec, size: Spec) -> Any:
    rank = sizes_of(indices, values, shape)[1]
    for bound in start, size:
        rank = merge(
            rank, bound.with_rank(1, "each of start and size")[0], "the rank and the lengths of start and size"
        )
    return triple_shapes(rank)


@kernel("SparseSlice", f"int64, T, int64, int64, int64 -> {TRIPLE}", shape=_slice_shapes)
def slice_op(indices: Array, values: Array, shape: Array, start: Array, size: Array) -> tuple[Array, ...]:
    return _window(indices, values, shape, start, size)


@slice_op.gradient
def _slice_gradient(grad: list[Tensor], output: Any, indices: Tensor, values: Tensor, *others: Tensor) -> Any:
    sources = slice_op(indices, _entry_numbers(values), *others)[1]
    return None, segments.unsorted_segment_sum(grad[1], sources, shaping.size(values))


@kernel("SparseSliceGrad", "T, int64, int64, int64 -> val_grad: T", T=dtypes.NUMBERS)
def _slice_grad(backprop_val_grad: Array, input_indices: Array, input_start: Array, output_indices: Array) -> Array:
    return values_at(input_indices, output_indices + input_start, backprop_val_grad)


@_slice_grad.shape
def _slice_grad_shape(backprop_val_grad: Spec, input_indices: Spec, input_start: Spec, output_indices: Spec) -> Shape:
    count, rank = input_indices.with_rank(2, "input_indices")
    merge(rank, sizes_of(output_indices, backprop_val_grad, input_start)[1], "the ranks of input and output")
    return (count,)


def _split_shapes(split_dim: Spec, *inputs: Spec, num_split: int) -> list[list[Shape]]:
    split_dim.with_rank(0, "split_dim")
    return [[shape] * num_split for shape in same_rank(*inputs)]


@kernel(
    "SparseSplit",
    "int64, int64, T, int64 -> output_indices: num_split*int64, "
    "output_values: num_split*T, output_shape: num_split*int64",
    shape=_split_shapes,
)
def split_op(split_dim: Array, indices: Array, values: Array, shape: Array, *, num_split: int) -> list[Any]:
    axis = normalize_axis(split_dim, len(shape))
    if not 1 <= num_split <= shape[axis]:
        raise invalid(f"num_split must be in [1, {shape[axis]}], but is {num_split}.")
    parts, start, size = [], np.zeros_like(shape), shape.copy()
    for part in range(num_split):
        size[axis] = (shape[axis] + num_split - 1 - part) // num_split
        parts.append(_window(indices, values, shape, start, size))
        start[axis] += size[axis]
    return list(zip(*parts))


@split_op.gradient
def _split_gradient(
    grad: Any, output: Any, axis: Tensor, indices: Tensor, values: Tensor, shape: Tensor, *, num_split: int
) -> Any:
    sources = joining.concat(split_op(axis, indices, _entry_numbers(values), shape, num_split)[1], 0)
    return None, None, segments.unsorted_segment_sum(joining.concat(grad[1], 0), sources, shaping.size(values))


def _stored(parts: Sequence[Array], out_type: DType) -> Array:
    """A serialized sparse tensor is three `TensorProto`s, or three variants that each hold an array."""
    return rows.objects(map(decoding.serialized, parts) if out_type is dtypes.string else parts)


def _serialized_shape(*inputs: Spec, out_type: DType) -> Shape:
    sizes_of(*inputs)
    return (3,)


_SERIALIZE = "int64, T, int64 -> serialized_sparse: out_type"
_STORED: dict[str, Any] = {"out_type": (dtypes.string, dtypes.variant), "differentiable": False}


@kernel("SerializeSparse", _SERIALIZE, shape=_serialized_shape, **_STORED)
def serialize_op(
    sparse_indices: Array, sparse_values: Array, sparse_shape: Array, *, out_type: DType = dtypes.string
) -> Array:
    return _stored([sparse_indices, sparse_values, sparse_shape], out_type)


@kernel(
    "SerializeManySparse", _SERIALIZE, shape=lambda *x, **attrs: (UNKNOWN, *_serialized_shape(*x, **attrs)), **_STORED
)
def serialize_many_op(
    sparse_indices: Array, sparse_values: Array, sparse_shape: Array, *, out_type: DType = dtypes.string
) -> Array:
    if len(sparse_shape) < 2 or sparse_shape[0] < 0:
        raise invalid(f"a batch of sparse tensors has rank 2 or more, but the shape is {sparse_shape.tolist()}.")
    check_bounds(sparse_indices, sparse_shape)
    ids = sparse_indices[:, 0]
    members = rows.pieces(ids.argsort(kind="stable"), np.bincount(ids, minlength=sparse_shape[0]))
    parts = [part for row in members for part in (sparse_indices[row, 1:], sparse_values[row], sparse_shape[1:])]
    return _stored(parts, out_type).reshape(-1, 3)


def _restored(stored: Array, dtype: DType) -> list[Array]:
    types = dtypes.int64, dtype, dtypes.int64
    parts = [decoding.parsed(item, own) if isinstance(item, bytes) else item for item, own in zip(stored, types)]
    if any(getattr(part, "dtype", None) != own.numpy for part, own in zip(parts, types)):
        raise invalid(f"a variant does not hold a sparse tensor of {dtype.name}.")
    sizes_of(*(Spec(own, part.shape) for part, own in zip(parts, types)))
    return parts


def _deserialize(serialized_sparse: Array, *, dtype: DType) -> tuple[Any, ...]:
    *batch, width = serialized_sparse.shape or (0,)
    if width != 3 or 0 in batch:
        raise invalid(f"the input's shape must end in 3 and hold no 0, but is {list(serialized_sparse.shape)}.")
    indices, values, shapes = zip(*(_restored(stored, dtype) for stored in serialized_sparse.reshape(-1, 3)))
    if len(set(map(len, shapes))) > 1:
        raise invalid(f"the sparse tensors must have one rank, but have ranks {sorted(set(map(len, shapes)))}.")
    leading = np.array(list(np.ndindex(*batch)), np.int64).repeat(rows.lengths_of(indices), 0)
    return np.hstack([leading, np.concatenate(indices)]), np.concatenate(values), [*batch, *np.max(shapes, 0)]


_RESTORED = "sparse_indices: int64, sparse_values: dtype, sparse_shape: int64"
_RESTORING: dict[str, Any] = {"shape": lambda *_, **__: triple_shapes(UNKNOWN), "differentiable": False}
deserialize_op = kernel("DeserializeSparse", f"Tserialized -> {_RESTORED}", **_RESTORING)(_deserialize)
deserialize_many_op = kernel("DeserializeManySparse", f"string -> {_RESTORED}", **_RESTORING)(_deserialize)
