"""Native kernels on rows of differing lengths."""

from __future__ import annotations

import math

import numpy as np

from rillet._src.backends.cpu.routines import Routine, expect
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array

_SAFE = 1 << 61  # No difference of two integers below this overflows.


@Routine
def _count_ranges(starts: Array, limits: Array, deltas: Array, splits: Array) -> int:
    total, splits[0] = 0, 0
    for row in range(len(splits) - 1):
        start, limit = starts[min(row, len(starts) - 1)], limits[min(row, len(limits) - 1)]
        delta = deltas[min(row, len(deltas) - 1)]
        assert -_SAFE < start < _SAFE and -_SAFE < limit < _SAFE and 0 < delta < _SAFE
        total += (max(limit - start, 0) + delta - 1) // delta
        assert total < (1 << 31) - 1
        splits[row + 1] = total
    return total


@Routine
def _write_ranges(starts: Array, deltas: Array, splits: Array, values: Array) -> None:
    for row in range(len(splits) - 1):
        start, delta = starts[min(row, len(starts) - 1)], deltas[min(row, len(deltas) - 1)]
        part = values[splits[row] : splits[row + 1]]
        for step in range(len(part)):
            part[step] = start + step * delta


def ranges(attrs: Attrs, starts: Array, limits: Array, deltas: Array) -> list[Array]:
    [count] = {len(bound) for bound in (starts, limits, deltas) if bound.ndim} or [1]
    expect(starts.dtype.kind == "i")
    splits = np.empty(count + 1, attrs["Tsplits"].numpy)
    values = np.empty(_count_ranges(starts, limits, deltas, splits), starts.dtype)
    _write_ranges(starts, deltas, splits, values)
    return [splits, values]


@Routine
def _splits_of(ids: Array, splits: Array) -> None:
    entry, splits[0] = 0, 0
    for row in range(len(splits) - 1):
        while entry < len(ids) and ids[entry] == row:
            entry += 1
        splits[row + 1] = entry
    assert entry == len(ids)


@Routine
def _longest(splits: Array, count: int) -> int:
    assert splits[0] == 0 and splits[len(splits) - 1] == count
    most = 0
    for row in range(len(splits) - 1):
        assert splits[row] <= splits[row + 1] <= count
        most = max(most, splits[row + 1] - splits[row])
    return most


@Routine
def _pad(values: Array, splits: Array, default: Array, width: int, length: int, dense: Array) -> None:
    """A value has `width` elements, and a row of `dense` has `length`."""
    for row in range(len(dense) // length):
        line, count = dense[row * length :][:length], 0
        if row + 1 < len(splits):
            count = min((splits[row + 1] - splits[row]) * width, length)
            line[:count] = values[splits[row] * width :][:count]
        line[count:] = default[0]


def to_tensor(attrs: Attrs, shape: Array, values: Array, default: Array, *partitions: Array) -> list[Array]:
    kinds, inner, splits = tuple(attrs["row_partition_types"]), values.shape[1:], partitions[-1]
    expect(kinds in (("ROW_SPLITS",), ("FIRST_DIM_SIZE", "VALUE_ROWIDS")) and splits.ndim == 1 and not default.ndim)
    if len(kinds) == 2:
        splits = np.empty(partitions[0].item() + 1, np.int64)
        _splits_of(partitions[1], splits)
    sizes = [len(splits) - 1, _longest(splits, len(values)), *inner]
    if shape.ndim:
        sizes = [own if size < 0 else size for size, own in zip(shape.tolist(), sizes, strict=True)]
        expect(tuple(sizes[2:]) == inner)
    dense, width = np.empty(sizes, values.dtype), math.prod(inner)
    _pad(values, splits, default, width, sizes[1] * width, dense)
    return [dense]
