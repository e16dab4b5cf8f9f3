"""The rules that join, repeat and pick from ragged tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from rillet._src.core import dtypes, nest
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.overloads import overloads
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    basic,
    casting,
    creation,
    gathering,
    joining,
    logic,
    rearranging,
    reductions,
    scans,
    searching,
    shaping,
)
from rillet._src.ops.ragged_tensor import RaggedTensor, as_values, gather_rows, require, require_same_rows, row_count


def as_ragged(x: Any, splits_dtype: Any = dtypes.int64) -> RaggedTensor:
    return x if isinstance(x, RaggedTensor) else RaggedTensor.from_tensor(x, row_splits_dtype=splits_dtype)


def checked_axis(axis: Any, rank: int) -> int:
    known = basic.get_static_value(axis)
    if known is None or not -rank <= known < rank:
        raise ValueError(f"For a ragged tensor, `axis` must be a constant in [{-rank}, {rank}), but is {axis}.")
    return int(known) % rank


def _alike(values: Sequence[Any]) -> list[Any]:
    """Tensors and ragged tensors of one dtype and rank, whose row splits have one dtype too."""
    dtype = next((x.dtype for x in values if isinstance(x, RaggedTensor | Tensor)), None)
    items = [x if isinstance(x, RaggedTensor) else convert_to_tensor(x, dtype) for x in values]
    if len({len(x.shape) for x in items}) != 1:
        raise ValueError(f"The inputs must have one rank, but have the shapes {[x.shape for x in items]}.")
    if len({x.row_splits.dtype for x in items if isinstance(x, RaggedTensor)}) == 1:
        return items
    return [x.with_row_splits_dtype(dtypes.int64) if isinstance(x, RaggedTensor) else x for x in items]


@overloads(joining.concat)
def concat(values: Any, axis: Any, name: str | None = None) -> Any:
    items = _alike(nest.listed(values))
    first = next((x for x in items if isinstance(x, RaggedTensor)), None)
    if first is None:
        return joining.concat(items, axis)
    axis, parts = checked_axis(axis, len(first.shape)), [as_ragged(x, first.row_splits.dtype) for x in items]
    if axis > 1:
        require_same_rows(parts)
        return first.with_values(concat([part.values for part in parts], axis - 1))
    lengths = joining.concat([part.row_lengths() for part in parts], 0)
    rows = RaggedTensor.from_row_lengths(concat([part.values for part in parts], 0), lengths, validate=False)
    if axis == 0:
        return rows
    counts = joining.stack([part.nrows() for part in parts])
    require(logic.equal(counts, counts[0]), "the inputs must have equally many rows:", counts)
    order = shaping.transpose(shaping.reshape(creation.range(rows.nrows()), [len(parts), -1]))
    rows = gather_rows(rows, shaping.reshape(order, [-1]))
    return RaggedTensor(rows.values, rows.row_splits[:: len(parts)])


@overloads(joining.stack)
def stack(values: Any, axis: int = 0, name: str | None = None) -> Any:
    """Stacks tensors or ragged tensors of one rank, whose sizes may differ."""
    items = _alike(nest.listed(values))
    axis = checked_axis(axis, len(items[0].shape) + 1)
    if not len(items[0].shape):
        return joining.stack(items)
    splits = next((x.row_splits.dtype for x in items if isinstance(x, RaggedTensor)), dtypes.int64)
    items = [shaping.expand_dims(x, axis) for x in items]
    return concat(
        [
            x
            if isinstance(x, RaggedTensor)
            else RaggedTensor.from_tensor(x, ragged_rank=len(x.shape) - 1, row_splits_dtype=splits)
            for x in items
        ],
        axis,
    )


@overloads(shaping.expand_dims)
def expand_dims(input: RaggedTensor, axis: Any, name: str | None = None) -> RaggedTensor:
    axis, count = checked_axis(axis, len(input.shape) + 1), input.nrows()
    if axis > 1:
        return input.with_values(shaping.expand_dims(input.values, axis - 1))
    if axis == 1:
        return RaggedTensor(input, creation.range(count + 1), 1)
    return RaggedTensor(input, joining.stack([0, count]), input.shape[0])


@overloads(shaping.squeeze_op)
def squeeze(input: RaggedTensor, squeeze_dims: Any = None, name: str | None = None) -> Any:
    if not squeeze_dims:
        raise ValueError("Squeezing a ragged tensor needs an `axis`.")
    *others, axis = sorted({checked_axis(axis, len(input.shape)) for axis in squeeze_dims})
    if axis > 1:
        result = input.with_values(shaping.squeeze(input.values, axis - 1))
    else:
        require(
            logic.equal(input.row_lengths(axis), 1), "only an axis of size 1 can be squeezed:", input.row_lengths(axis)
        )
        result = input.values
    return shaping.squeeze(result, others) if others else result


@overloads(shaping.size)
def size(input: RaggedTensor, out_type: Any = None, name: str | None = None) -> Tensor:
    return shaping.size(input.flat_values, out_type, name)


@overloads(shaping.rank)
def rank(input: RaggedTensor, name: str | None = None) -> Tensor:
    return shaping.rank(input.flat_values) + input.ragged_rank


@overloads(shaping.tile)
def tile(input: RaggedTensor, multiples: Any, name: str | None = None) -> RaggedTensor:
    multiples = casting.cast(multiples, input.row_splits.dtype)
    multiples.shape.assert_is_compatible_with([len(input.shape)])
    input = gather_rows(input, shaping.tile(creation.range(input.nrows()), multiples[:1]))
    values = gather_rows(input, rearranging.repeat(creation.range(input.nrows()), multiples[1], 0)).values
    return RaggedTensor(shaping.tile(values, joining.concat([[1], multiples[2:]], 0)), input.row_splits * multiples[1])


@overloads(shaping.reverse)
def reverse(tensor: RaggedTensor, axis: Any, name: str | None = None) -> RaggedTensor:
    axes = {checked_axis(each, len(tensor.shape)) for each in axis}
    return tensor[tuple(slice(None, None, -1 if each in axes else None) for each in range(len(tensor.shape)))]


@overloads(gathering.gather)
def gather(
    params: Any, indices: Any, validate_indices: Any = None, axis: Any = None, batch_dims: int = 0,
    name: str | None = None,
) -> Any:  # fmt: skip
    params, indices = as_values(params), as_values(indices)
    batch_dims += len(indices.shape) * (batch_dims < 0)
    axis = checked_axis(batch_dims if axis is None else axis, len(params.shape))
    if axis == 0:
        if isinstance(indices, RaggedTensor) or len(indices.shape) > 1:
            indices = as_ragged(indices)
            return indices.with_values(gathering.gather(params, indices.values))
        if not len(indices.shape):
            return params[indices]
        found = gather_rows(params, indices)
        # As in TensorFlow, the result's shape forgets which rows have one length.
        return RaggedTensor.from_nested_row_splits(found.flat_values, found.nested_row_splits, validate=False)
    params = as_ragged(params)
    if not batch_dims:
        if axis > 1:
            return params.with_values(gathering.gather(params.values, indices, axis=axis - 1))
        indices = gathering.gather(shaping.expand_dims(indices, 0), creation.zeros([params.nrows()], dtypes.int32))
    if axis > 1:
        if batch_dims == 1:
            inner = gathering.gather(indices, params.value_rowids())
        else:
            require_same_rows([params, as_ragged(indices)])
            inner = as_ragged(indices).values
        return params.with_values(
            gathering.gather(params.values, inner, axis=axis - 1, batch_dims=max(batch_dims - 1, 1))
        )
    per_row = functools.partial(shaping.reshape, shape=[-1] + [1] * (len(indices.shape) - 1))
    indices = casting.cast(indices, params.row_splits.dtype)
    inside = (indices >= 0) & (indices < per_row(params.row_lengths()))
    require(inside, "an index is outside of its row. The rows have the lengths", params.row_lengths())
    return gathering.gather(params.values, indices + per_row(params.row_starts()))


def boolean_mask(data: Any, mask: Any, name: str | None = None) -> Any:
    """Keeps the items where `mask` is true. Unlike `boolean_mask`, it keeps the rows apart, so the rank stays."""
    data, mask = as_values(data), as_values(mask)
    if mask.dtype is not dtypes.bool_ or not len(mask.shape):
        raise ValueError(f"`mask` must hold bools and have rank 1 or more, but is {mask!r}.")
    if len(mask.shape) == 1:
        count = row_count(data, dtypes.int32)
        require(logic.equal(shaping.size(mask), count), "the mask must have one item for each row:", mask, count)
        return gather_rows(data, searching.where(mask)[:, 0])
    data, mask = as_ragged(data), as_ragged(mask)
    require_same_rows([data, mask])
    values = boolean_mask(data.values, mask.values)
    if len(mask.shape) > 2:
        return RaggedTensor(values, data.row_splits)
    kept = joining.pad(scans.cumsum(casting.cast(mask.values, data.row_splits.dtype)), [[1, 0]])
    return RaggedTensor(values, gathering.gather(kept, data.row_splits))


def stack_dynamic_partitions(data: Any, partitions: Any, num_partitions: Any, name: str | None = None) -> RaggedTensor:
    """Row `i` holds the items of `data` whose entry in `partitions` is `i`."""
    data, partitions = as_values(data), as_values(partitions)
    if not len(partitions.shape):
        data, partitions = shaping.expand_dims(data, 0), partitions[None]
    while len(partitions.shape) > 1:
        data, partitions = as_ragged(data).values, as_ragged(partitions).values
    inside = (partitions >= 0) & (partitions < casting.cast(num_partitions, partitions.dtype))
    require(reductions.reduce_all(inside), "the partitions must be below `num_partitions`:", partitions)
    order = searching.argsort(partitions, stable=True)
    return RaggedTensor.from_value_rowids(gather_rows(data, order), gathering.gather(partitions, order), num_partitions)
