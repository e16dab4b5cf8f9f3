"""Native kernels that move elements to or from coordinates."""

from __future__ import annotations

import math

import numpy as np

from rillet._src.backends.cpu.routines import Routine, expect, inlined
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array

_LAST_PLACE = 2**63 - 1


@inlined
def flat_place(indices: Array, entry: int, shape: Array) -> int:
    depth, place = len(shape), 0
    for axis in range(depth):
        index = indices[entry * depth + axis]
        assert 0 <= index < shape[axis]
        place = place * shape[axis] + index
    return place


@inlined
def _copy_row(target: Array, to: int, source: Array, of: int, width: int) -> None:
    if width == 1:
        target[to] = source[of]
    else:
        target[to * width : to * width + width] = source[of * width : of * width + width]


@Routine
def _gather(source: Array, indices: Array, shape: Array, width: int, target: Array) -> None:
    for entry in range(len(indices) // len(shape)):
        _copy_row(target, entry, source, flat_place(indices, entry, shape), width)


@Routine
def _scatter(source: Array, indices: Array, shape: Array, width: int, target: Array) -> None:
    for entry in range(len(indices) // len(shape)):
        _copy_row(target, flat_place(indices, entry, shape), source, entry, width)


def gather(attrs: Attrs, params: Array, indices: Array, axis: Array) -> list[Array]:
    expect(axis.item() == 0 and params.flags.c_contiguous)
    return gather_nd(attrs, params, indices[..., None])


def gather_nd(attrs: Attrs, params: Array, indices: Array) -> list[Array]:
    depth = indices.shape[-1]
    expect(depth <= params.ndim)
    row = params.shape[depth:]
    result = np.empty(indices.shape[:-1] + row, params.dtype)
    _gather(params, indices, np.array(params.shape[:depth], np.int64), math.prod(row), result)
    return [result]


def scatter_update(attrs: Attrs, tensor: Array, indices: Array, updates: Array) -> list[Array]:
    depth, result = indices.shape[-1] if indices.ndim > 1 else 1, tensor.copy()
    _scatter(updates, indices, np.array(tensor.shape[:depth], np.int64), math.prod(tensor.shape[depth:]), result)
    return [result]


@Routine
def _spread(indices: Array, shape: Array, values: Array, default: Array, ordered: int, dense: Array) -> None:
    dense[:] = default[0]
    before = -1
    for entry in range(len(indices) // len(shape)):
        place = flat_place(indices, entry, shape)
        assert place > before or not ordered
        dense[place], before = values[min(entry, len(values) - 1)], place


def to_dense(attrs: Attrs, indices: Array, shape: Array, values: Array, default: Array) -> list[Array]:
    count, rank = (*indices.shape, 1, 1)[:2]
    expect(rank == len(shape) and values.shape in ((), (count,)))
    dense = np.empty(shape.tolist(), values.dtype)
    _spread(indices, shape, values, default, int(attrs["validate_indices"]), dense)
    return [dense]


@Routine
def _mark_empty(indices: Array, rank: int, empty: Array, places: Array) -> int:
    """Gives the number of empty rows. The entries must be in order of their rows."""
    empty[:] = 1
    before, filled = 0, 0
    for entry in range(len(places)):
        row = indices[entry * rank]
        assert row >= before
        filled += empty[row]
        empty[row], places[entry], before = 0, entry + row + 1 - filled, row
    return len(empty) - filled


@Routine
def _fill(indices: Array, values: Array, default: Array, empty: Array, all_indices: Array, all_values: Array) -> None:
    rank, entry, place = len(all_indices) // len(all_values), 0, 0
    for row in range(len(empty)):
        if empty[row]:
            all_indices[place * rank], all_values[place], place = row, default[0], place + 1
        while entry < len(values) and indices[entry * rank] == row:
            _copy_row(all_indices, place, indices, entry, rank)
            all_values[place], entry, place = values[entry], entry + 1, place + 1


def fill_empty_rows(attrs: Attrs, indices: Array, values: Array, shape: Array, default: Array) -> list[Array]:
    count, rank = indices.shape
    expect(count == len(values) and 0 < rank == len(shape))
    rows = shape.item(0)
    empty, places = np.empty(rows, bool), np.empty(count, np.int64)
    added = _mark_empty(indices, rank, empty, places)
    if not added:
        return [indices, values, empty, places]
    all_indices, all_values = np.zeros((count + added, rank), np.int64), np.empty(count + added, values.dtype)
    _fill(indices, values, default, empty, all_indices, all_values)
    return [all_indices, all_values, empty, places]


@Routine
def _renumber(indices: Array, old: Array, new: Array, renumbered: Array) -> None:
    rank = len(new)
    for entry in range(len(indices) // len(old)):
        place = flat_place(indices, entry, old)
        for step in range(rank - 1):
            axis = rank - 1 - step
            renumbered[entry * rank + axis], place = place % new[axis], place // new[axis]
        renumbered[entry * rank] = place


def reshape(attrs: Attrs, indices: Array, shape: Array, new_shape: Array) -> list[Array]:
    old, new = shape.tolist(), new_shape.tolist()
    expect(indices.shape[1] == len(old))
    if new != old:
        size, known = math.prod(old), math.prod(new)
        if known < 0 and -1 in new:
            new[new.index(-1)] = size // -known
        expect(0 < size == math.prod(new) < 2**63 and min(new) > 0)
    if new == old:
        return [indices, shape]
    renumbered, new_shape = np.empty((len(indices), len(new)), np.int64), np.array(new, np.int64)
    _renumber(indices, shape, new_shape, renumbered)
    return [renumbered, new_shape]


@Routine
def _merge(
    a_indices: Array, a: Array, b_indices: Array, b: Array, shape: Array, least: Array, indices: Array, sums: Array
) -> int:
    """The entries of each must be in order."""
    rank, i, j, count, before = len(shape), 0, 0, 0, -1
    while i < len(a) or j < len(b):
        left = flat_place(a_indices, i, shape) if i < len(a) else _LAST_PLACE
        right = flat_place(b_indices, j, shape) if j < len(b) else _LAST_PLACE
        assert min(left, right) > before
        if left <= right:
            indices[count * rank :][:rank], sums[count] = a_indices[i * rank :][:rank], a[i] + 0
        else:
            indices[count * rank :][:rank], sums[count] = b_indices[j * rank :][:rank], b[j] + 0
        if left == right:
            sums[count] = a[i] + b[j]
            count -= 0 - least[0] < sums[count] < least[0]
        i, j, count, before = i + (left <= right), j + (right <= left), count + 1, min(left, right)
    return count


def add(attrs: Attrs, a_indices: Array, a: Array, shape: Array, *others: Array) -> list[Array]:
    b_indices, b, b_shape, least = others
    sizes, most = shape.tolist(), len(a) + len(b)
    expect(sizes == b_shape.tolist() and math.prod(sizes) < _LAST_PLACE and least.dtype == a.dtype and not least.ndim)
    expect(a_indices.shape == (len(a), len(sizes)) and b_indices.shape == (len(b), len(sizes)))
    indices, sums = np.empty((most, len(sizes)), np.int64), np.empty(most, a.dtype)
    count = _merge(a_indices, a, b_indices, b, shape, least, indices, sums)
    return [indices[:count], sums[:count], shape]
