"""Native kernels that find and rank elements."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import numpy as np

from rillet._src.backends.cpu.routines import DeclinedError, Routine, expect, inlined
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array
from rillet._src.runtime.native_kernels.strings import fingerprint

SPREAD = int.from_bytes(os.urandom(8)) | 1  # Unknown to whoever chooses the data, who so cannot make it collide.
_MOST_INSERTED = _BLOCK = 32


@Routine
def _find_true(flags: Array, shape: Array, outer: Array, found: Array) -> None:
    rank, count = len(shape), 0
    width = shape[rank - 1]
    for line in range(len(flags) // width):
        first, row = count, flags[line * width : line * width + width]
        for column in range(width):  # Without a branch, so `found` has a row to spare.
            found[count * rank + rank - 1] = column
            count += row[column] != 0
        carry = 1
        for step in range(rank - 1):
            axis = rank - 2 - step
            at = outer[axis]
            for entry in range(first, count):
                found[entry * rank + axis] = at
            outer[axis] = 0 if at + carry == shape[axis] else at + carry
            carry = at + carry == shape[axis]


def where(attrs: Attrs, condition: Array) -> list[Array]:
    if condition.ndim == 1:
        return [condition.nonzero()[0][:, None]]
    rank = condition.ndim
    found = np.empty((np.count_nonzero(condition) + 1, rank), np.int64)
    _find_true(condition, np.array(condition.shape, np.int64), np.zeros(rank, np.int64), found)
    return [found[:-1]]


@inlined
def _hash(x: Array, position: int) -> Any:
    if x.dtype.kind == "O":
        return fingerprint(x[position])
    elif x.dtype.kind == "f":
        return 0 if x[position] == 0 else x.view(_bits_of(x))[position]
    else:
        return x[position]


def _bits_of(x: Array) -> str:
    return f"i{x.dtype.itemsize}"


@inlined
def slot_of(x: Array, position: int, distinct: Array, table: Array, shift: int, spread: int) -> int:
    """Where in a hash table this element is, or would go. The table holds places in `distinct`, counted from 1."""
    item, slot = x[position], _hash(x, position) * spread
    slot = (slot ^ slot >> 32) * spread >> shift
    while table[slot] and distinct[table[slot] - 1] != item:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@Routine
def _number(x: Array, table: Array, shift: int, spread: int, distinct: Array, numbers: Array) -> int:
    count = 0
    for position in range(len(x)):
        item, number = x[position], -1
        if x.dtype.kind != "f" or item == item:  # Each NaN is distinct, and stays out of the table.
            slot = slot_of(x, position, distinct, table, shift, spread)
            number = table[slot] - 1
            if number < 0:
                table[slot] = count + 1
        if number < 0:
            distinct[count], number, count = item, count, count + 1
        numbers[position] = number
    return count


def numbered(x: Array, dtype: np.dtype[Any]) -> tuple[Array, Array, int, Array]:
    """The distinct elements, their hash table and its shift, and each element's place among them."""
    bits = (2 * len(x) + 1).bit_length()
    expect(bits <= 31)
    distinct, table, numbers = np.empty(len(x), x.dtype), np.zeros(1 << bits, np.int32), np.empty(len(x), dtype)
    count = _number(x, table, 64 - bits, SPREAD, distinct, numbers)
    return distinct[:count], table, 64 - bits, numbers


def unique(attrs: Attrs, x: Array) -> list[Array]:
    distinct, _, _, numbers = numbered(x, attrs.output_dtypes[1].numpy)
    return [distinct, numbers]


def unique_with_counts(attrs: Attrs, x: Array) -> list[Array]:
    distinct, numbers = unique(attrs, x)
    return [distinct, numbers, np.bincount(numbers).astype(numbers.dtype)]


@Routine
def _insert_largest(x: Array, width: int, k: int, values: Array, indices: Array) -> None:
    for line in range(len(x) // width):
        row = x[line * width : line * width + width]
        best, places = values[line * k : line * k + k], indices[line * k : line * k + k]
        least = row[0]
        for column in range(width):
            item = row[column]
            if item <= least and column >= k:
                continue
            assert item == item
            at = min(column, k - 1)
            while at and best[at - 1] < item:
                best[at], places[at], at = best[at - 1], places[at - 1], at - 1
            best[at], places[at] = item, column
            least = best[min(column, k - 1)]


def top_k(attrs: Attrs, x: Array, k: Array) -> list[Array]:
    count = k.item()
    if not 0 < count <= _MOST_INSERTED:
        raise DeclinedError
    values, indices = (np.empty((*x.shape[:-1], count), dtype.numpy) for dtype in attrs.output_dtypes)
    _insert_largest(x, x.shape[-1], count, values, indices)
    return [values, indices]


@Routine
def _bisect(ordered: Array, wanted: Array, rows: int, right: int, found: Array) -> None:
    width, count = len(ordered) // rows, len(wanted) // rows
    for line in range(rows):
        row = ordered[line * width : line * width + width]
        assert row[width - 1] == row[width - 1]
        before = 0
        for position in range(line * count, line * count + count):
            item, low, size = wanted[position], 0, width
            assert item == item
            if (row[before] < item) & (item < row[min(before + 1, width - 1)]):  # As when the items are in order.
                found[position] = before + 1
                continue
            while size > 1:
                half = size >> 1
                low += half * ((row[low + half] < item) | (row[low + half] == item) & right)
                size -= half
            found[position], before = low + ((row[low] < item) | (row[low] == item) & right), low


def _bound(right: int, attrs: Attrs, ordered: Array, wanted: Array) -> list[Array]:
    found = np.empty(wanted.shape, attrs.output_dtypes[0].numpy)
    _bisect(ordered, wanted, len(ordered), right, found)
    return [found]


lower_bound, upper_bound = partial(_bound, 0), partial(_bound, 1)


@Routine
def _keep_apart(
    boxes: Array, scores: Array, order: Array, overlap: Array, least: Array, kept: Array, chosen: Array
) -> int:
    count, most, limit = 0, len(chosen), overlap[0]
    assert 0 <= limit <= 1
    for turn in range(len(order)):
        number = order[turn]
        if count == most or not scores[number] > least[0]:
            break
        box = boxes[4 * number : 4 * number + 4]
        assert (box[0] + box[1] + box[2] + box[3]) * 0 == 0
        top, left, bottom, right = min(box[0], box[2]), min(box[1], box[3]), max(box[0], box[2]), max(box[1], box[3])
        area, clashes, first = (bottom - top) * (right - left), 0, 0
        while first < count and not clashes:  # A block at a time, which vectorises. Unused places hold empty boxes.
            block, first = kept[5 * first :][: 5 * _BLOCK], first + _BLOCK
            for n in range(_BLOCK):
                height = min(bottom, block[2 * _BLOCK + n]) - max(top, block[n])
                width = min(right, block[3 * _BLOCK + n]) - max(left, block[_BLOCK + n])
                ratio = height * width / (block[4 * _BLOCK + n] + area - height * width)
                clashes |= (height > 0) & (width > 0) & (ratio > limit)
        if not clashes:
            new = kept[5 * count - 4 * (count % _BLOCK) :]
            new[0], new[_BLOCK], new[2 * _BLOCK], new[3 * _BLOCK], new[4 * _BLOCK] = top, left, bottom, right, area
            chosen[count], count = number, count + 1
    return count


def suppress(attrs: Attrs, boxes: Array, scores: Array, most: Array, overlap: Array, least: Array) -> list[Array]:
    expect(boxes.shape == (len(scores), 4))
    pads = attrs["pad_to_max_output_size"]
    chosen = np.zeros(most.item() if pads else min(most.item(), len(scores)), np.int32)
    kept = np.zeros(5 * (min(len(chosen), len(scores)) + _BLOCK), boxes.dtype)
    count = _keep_apart(boxes, scores, (-scores).argsort(kind="stable"), overlap, least, kept, chosen)
    return [chosen if pads else chosen[:count], np.array(count, np.int32)]
