"""Joins elements into batches and splits batches into elements: their specs, and their arrays."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rillet._src.core.errors import DataLossError, invalid
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import Array
from rillet._src.core.type_specs import TensorSpec
from rillet._src.data.blocks import Block, Column, Element, rows_of, stacked
from rillet._src.data.structure import NoneTensorSpec, tensor_specs
from rillet._src.ops import rows
from rillet._src.ops.ragged_tensor import RaggedTensorSpec
from rillet._src.ops.sparse_tensor import SparseTensorSpec


def _reshaped(spec: Any, shape: TensorShape, deeper: int) -> Any:
    if isinstance(spec, RaggedTensorSpec):
        if spec.ragged_rank + deeper < 0:
            return TensorSpec(shape, spec.dtype)
        return RaggedTensorSpec(shape, spec.dtype, spec.ragged_rank + deeper, spec.row_splits_dtype)
    return type(spec)(shape, spec.dtype)


def _has_shape(spec: Any) -> bool:
    if not isinstance(spec, TensorSpec | SparseTensorSpec | RaggedTensorSpec | NoneTensorSpec):
        raise TypeError(f"Only dense, sparse and ragged tensors can be batched or sliced, but an element has {spec}.")
    return not isinstance(spec, NoneTensorSpec)


def batched_spec(spec: Any, size: int | None) -> Any:
    return _reshaped(spec, TensorShape([size]).concatenate(spec.shape), 1) if _has_shape(spec) else spec


def unbatched_spec(spec: Any) -> Any:
    if _has_shape(spec) and spec.shape.rank == 0:
        raise ValueError(f"Only tensors of rank 1 or more can be sliced, but an element has {spec}.")
    return _reshaped(spec, spec.shape[1:], -1) if _has_shape(spec) else spec


def _by_leaf(specs: Sequence[Any], parts: Sequence[Any]) -> Iterator[tuple[Any, list[Any]]]:
    remaining = iter(parts)
    for spec in specs:
        if not isinstance(spec, NoneTensorSpec):
            count = 1 if type(spec) is TensorSpec else len(tensor_specs(spec))
            yield spec, list(itertools.islice(remaining, count))


def _mismatch(arrays: Sequence[Array], axis: int) -> Exception:
    other = next(array for array in arrays if array.shape[axis:] != arrays[0].shape[axis:])
    return invalid(
        f"Cannot batch tensors with different shapes: {list(arrays[0].shape)} and {list(other.shape)}. "
        "Use `padded_batch` or `ragged_batch`."
    )


def stack(specs: Sequence[Any], block: Block) -> Element:
    """One batch of all the elements, which have these leaves."""
    batch: list[Any] = []
    for spec, columns in _by_leaf(specs, block.columns):
        if isinstance(spec, SparseTensorSpec):
            indices, values, shapes = map(rows_of, columns)
            if len({shape.shape for shape in shapes}) > 1:
                raise invalid("Cannot batch sparse tensors of different ranks.")
            batch.append(np.column_stack([rows.row_ids(rows.lengths_of(values)), np.concatenate(indices)]))
            batch += np.concatenate(values), np.concatenate([[block.size], np.max(shapes, 0)])
        elif isinstance(spec, RaggedTensorSpec):
            values, *levels = map(rows_of, columns)
            if len({value.shape[1:] for value in values}) > 1:
                raise _mismatch(values, 1)
            lengths = [rows.lengths_of(levels[0]) - 1 if levels else rows.lengths_of(values)]
            lengths += [np.concatenate(list(map(np.diff, level))) for level in levels]
            batch.append(np.concatenate(values))
            batch += [rows.splits_of(each).astype(spec.row_splits_dtype.numpy) for each in lengths]
        elif (array := stacked(columns[0])) is None:
            raise _mismatch(columns[0], 0)
        else:
            batch.append(array)
    return batch


def pad(column: Column, shape: TensorShape, padding: Array) -> Array:
    """The rows stacked, each padded to `shape`, whose unknown sizes are the largest found."""
    arrays, wanted = rows_of(column), shape.as_list()
    if any(array.ndim != len(wanted) for array in arrays):
        raise invalid(f"All elements must have the rank of the padded shape {shape}.")
    largest = list(map(max, zip(*[array.shape for array in arrays])))
    if any(size is not None and found > size for found, size in zip(largest, wanted)):
        raise DataLossError.of(f"Cannot pad elements of up to shape {largest} to the smaller shape {shape}.")
    sizes = [found if size is None else size for found, size in zip(largest, wanted)]
    batch: Any = np.empty((len(arrays), *sizes), padding.dtype)
    batch[...] = padding
    if len(wanted) == 1:
        batch[np.arange(sizes[0]) < rows.lengths_of(arrays)[:, None]] = np.concatenate(arrays)
    else:
        for row, array in enumerate(arrays):
            batch[row, *map(slice, array.shape), ...] = array
    return batch


def row_count(specs: Sequence[Any], batch: Element) -> int:
    counts = set()
    for spec, arrays in _by_leaf(specs, batch):
        if len(arrays) > 1:
            counts.add(int(arrays[2][0]) if isinstance(spec, SparseTensorSpec) else len(arrays[1]) - 1)
        elif not arrays[0].ndim:
            raise invalid("Only tensors of rank 1 or more can be sliced, but an element has a scalar.")
        else:
            counts.add(len(arrays[0]))
    if len(counts) != 1:
        raise invalid(f"All tensors of an element must have the same first size, but they have {sorted(counts)}.")
    return counts.pop()


def split(specs: Sequence[Any], batch: Element) -> Block | None:
    """The elements of a batch that has these leaves."""
    count, columns = row_count(specs, batch), list[Column]()
    for spec, arrays in _by_leaf(specs, batch):
        if isinstance(spec, SparseTensorSpec):
            indices, values, shape = arrays
            order, lengths = indices[:, 0].argsort(kind="stable"), np.bincount(indices[:, 0], minlength=count)
            columns += rows.pieces(indices[order, 1:], lengths), rows.pieces(values[order], lengths)
            columns.append([shape[1:]] * count)
        elif len(arrays) > 1:
            values, bounds, *levels = arrays
            inner = []
            for splits in levels:
                inner.append([splits[a : b + 1] - splits[a] for a, b in itertools.pairwise(bounds.tolist())])
                bounds = splits[bounds]
            columns += rows.pieces(values, np.diff(bounds)), *inner
        else:
            columns += arrays
    return Block(columns, count) if count else None
