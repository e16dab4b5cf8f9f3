"""Native kernels that accumulate: counts, scans and segments. float32 accumulates in float64 where sums are long."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from rillet._src.backends.cpu.routines import DeclinedError, Routine, expect, inlined
from rillet._src.core.kernels import QUIET
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array
from rillet._src.ops.bags import POWERS
from rillet._src.ops.reductions import LONG_SUM, WIDER
from rillet._src.runtime.native_kernels.scattering import flat_place

_ADD, _LARGER, _SMALLER = range(3)
_EVERY_ROW, _NO_INDICES = np.empty(0, np.int32), np.empty(0, np.int64)


@Routine
def _count(values: Array, weights: Array, bins: Array) -> None:
    for position in range(len(values)):
        value = values[position]
        if value < len(bins):
            bins[value] += weights[position] if len(weights) else 1


def bincount(attrs: Attrs, values: Array, size: Array, weights: Array) -> list[Array]:
    by_row = values.ndim > 1 and "binary_output" in attrs
    if by_row or attrs.get("binary_output") or (weights.size and weights.shape != values.shape) or values.size >> 24:
        raise DeclinedError
    bins = np.zeros(size.item(), weights.dtype)
    _count(values, weights, bins)
    return [bins]


@Routine
def _run_along(x: Array, length: int, multiply: int, exclusive: int, reverse: int, totals: Array, y: Array) -> None:
    width, step = len(totals), -1 if reverse else 1
    for line in range(len(x) // (length * width)):
        first = line * length + reverse * (length - 1)
        totals[:] = multiply
        total = totals[0]
        if width == 1:
            for turn in range(length):
                at, before = first + turn * step, total
                total = total * x[at] if multiply else total + x[at]
                y[at] = before if exclusive else total
            continue
        for turn in range(length):
            at = (first + turn * step) * width
            row, out = x[at : at + width], y[at : at + width]
            for column in range(width):
                before = totals[column]
                total = before * row[column] if multiply else before + row[column]
                totals[column], out[column] = total, before if exclusive else total


def _scan(multiply: int, attrs: Attrs, x: Array, axis: Array) -> list[Array]:
    expect(-x.ndim <= axis.item() < x.ndim)
    at = axis.item() % x.ndim
    length, y = x.shape[at], np.empty(x.shape, x.dtype)
    totals = np.empty(math.prod(x.shape[at + 1 :]), WIDER.get(x.dtype, x.dtype) if length > LONG_SUM else x.dtype)
    _run_along(x, length, multiply, int(attrs["exclusive"]), int(attrs["reverse"]), totals, y)
    return [y]


cumsum, cumprod = partial(_scan, 0), partial(_scan, 1)


@inlined
def _row(data: Array, chosen: Array, entry: int, width: int) -> Array:
    number = chosen[entry] if len(chosen) else entry
    assert 0 <= number < len(data)
    return data[number * width :][:width]


def _four_rows(data: Array, chosen: Array, entry: int, width: int) -> tuple[Array, ...]:
    return tuple(_row(data, chosen, entry + step, width) for step in range(4))


def _sum_of_four(rows: tuple[Array, ...], column: int) -> Any:
    return (rows[0][column] + rows[1][column]) + (rows[2][column] + rows[3][column])


@inlined
def _sum_rows(data: Array, chosen: Array, entry: int, end: int, halves: int, totals: Array) -> None:
    """Divides the sum by the square root of its length, `halves` times."""
    width, length = len(totals), end - entry
    totals[:] = 0
    while entry + 8 <= end:  # A pass over a short row costs little more for eight terms than for one.
        near, far = _four_rows(data, chosen, entry, width), _four_rows(data, chosen, entry + 4, width)
        for column in range(width):
            totals[column] += _sum_of_four(near, column) + _sum_of_four(far, column)
        entry += 8
    for last in range(entry, end):
        a = _row(data, chosen, last, width)
        for column in range(width):
            totals[column] += a[column]
    if data.dtype.kind == "f" and halves and length > 1:
        divisor = length * 1.0 if halves == 2 else _root(length * 1.0)
        for column in range(width):
            totals[column] /= divisor


@Routine
def _sum_runs(data: Array, chosen: Array, ids: Array, halves: int, totals: Array, result: Array) -> None:
    width, entry = len(totals), 0
    for segment in range(len(result) // width):
        first = entry
        while entry < len(ids) and ids[entry] == segment:
            entry += 1
        _sum_rows(data, chosen, first, entry, halves, totals)
        result[segment * width : segment * width + width] = totals
    assert entry == len(ids)


def _root(x: Any) -> Any:
    return x.builder.intrinsic("sqrt", x)


def _sparse_segments(halves: int, attrs: Attrs, data: Array, chosen: Array, ids: Array) -> list[Array]:
    expect(len(ids) and (chosen is _EVERY_ROW or len(chosen) == len(ids)))
    row, dtype = data.shape[1:], data.dtype
    result = np.empty((ids.item(-1) + 1, *row), dtype)
    _sum_runs(
        data, chosen, ids, halves, np.empty(row, WIDER.get(dtype, dtype) if len(ids) > LONG_SUM else dtype), result
    )
    return [result]


def segment_sum(attrs: Attrs, data: Array, ids: Array) -> list[Array]:
    return _sparse_segments(0, attrs, data, _EVERY_ROW, ids)


sparse_segment_sum, sparse_segment_sqrt_n, sparse_segment_mean = (partial(_sparse_segments, n) for n in range(3))


@Routine
def _sum_bags(
    data: Array, ids: Array, keep: Array, indices: Array, default: Array, halves: int, chosen: Array, totals: Array,
    result: Array, empty: Array,
) -> None:  # fmt: skip
    """The entries must be in order of their rows. Without `indices`, the rows are equally long."""
    width, end, rank = len(totals), 0, len(indices) // max(len(ids), 1)
    for row in range(len(empty)):
        first, count = end, 0
        if not rank:
            end += len(ids) // len(empty)
        while rank and end < len(ids) and indices[end * rank] == row:
            end += 1
        while first < end:
            if first + 8 <= end and not keep[first : first + 8].view(np.int64)[0]:
                first += 8
            else:
                chosen[count], count, first = ids[first], count + keep[first], first + 1
        empty[row] = not count
        if not count:
            chosen[0], count = default[0], 1
        _sum_rows(data, chosen, 0, count, halves, totals)
        result[row * width : row * width + width] = totals
    assert end == len(ids)


def _bags(
    attrs: Attrs, data: Array, ids: Array, keep: Array, indices: Array, count: int, default: Array
) -> list[Array]:
    expect(ids.shape == keep.shape)
    row, dtype, halves = data.shape[1:], data.dtype, int(2 * POWERS[attrs["combiner"]])
    result, empty, chosen = np.empty((count, *row), dtype), np.empty(count, bool), np.empty(ids.size + 1, ids.dtype)
    _sum_bags(data, ids, keep, indices, default, halves, chosen, np.empty(row), result, empty)
    return [result, empty]


def sparse_bags(
    attrs: Attrs, data: Array, ids: Array, keep: Array, indices: Array, shape: Array, default: Array
) -> list[Array]:
    expect(len(shape) and indices.shape == (len(ids), len(shape)))
    return _bags(attrs, data, ids, keep, indices, shape.item(0), default)


def padded_bags(attrs: Attrs, data: Array, ids: Array, keep: Array, default: Array) -> list[Array]:
    return _bags(attrs, data, ids, keep, _NO_INDICES, len(ids), default)


@inlined
def _combined(total: Any, item: Any, how: int) -> Any:
    if how == _ADD:
        return total + item
    return total if (total != total) | ((total > item) if how == _LARGER else (total < item)) else item


@Routine
def _combine_rows(data: Array, ids: Array, count: int, how: int, result: Array) -> None:
    width = len(data) // len(ids)
    for entry in range(len(ids)):
        segment = ids[entry]
        if segment < 0:
            continue
        assert segment < count
        if width == 1:
            result[segment] = _combined(result[segment], data[entry], how)
            continue
        row, totals = data[entry * width : entry * width + width], result[segment * width : segment * width + width]
        for column in range(width):
            totals[column] = _combined(totals[column], row[column], how)


def _zeros(shape: Any, dtype: np.dtype[Any], terms: int, rows: int) -> Array:
    return np.zeros(shape, WIDER.get(dtype, dtype) if terms > max(rows, LONG_SUM) else dtype)


def _narrowed(result: Array, dtype: np.dtype[Any]) -> list[Array]:
    return [QUIET.copy().run(np.asarray, result, dtype)]


def _unsorted(how: int, attrs: Attrs, data: Array, ids: Array, count: Array) -> list[Array]:
    shape, dtype = (count.item(), *data.shape[ids.ndim :]), attrs.output_dtypes[0]
    if how == _ADD:
        result = _zeros(shape, data.dtype, ids.size, shape[0])
    else:
        result = np.full(shape, dtype.min if how == _LARGER else dtype.max, data.dtype)
    _combine_rows(data, ids, shape[0], how, result)
    return _narrowed(result, data.dtype)


unsorted_sum, unsorted_max, unsorted_min = (partial(_unsorted, how) for how in (_ADD, _LARGER, _SMALLER))


@Routine
def _reduce_runs(data: Array, ids: Array, how: int, result: Array) -> None:
    width, before = len(data) // len(ids), -1
    for entry in range(len(ids)):
        segment = ids[entry]
        assert max(before, 0) <= segment <= ids[len(ids) - 1]
        row, totals = data[entry * width :][:width], result[segment * width :][:width]
        for column in range(width):
            totals[column] = _combined(totals[column], row[column], how) if segment == before else row[column]
        before = segment


def _sorted(how: int, attrs: Attrs, data: Array, ids: Array) -> list[Array]:
    expect(len(ids))
    result = np.zeros((ids.item(-1) + 1, *data.shape[1:]), data.dtype)
    _reduce_runs(data, ids, how, result)
    return [result]


segment_max, segment_min = partial(_sorted, _LARGER), partial(_sorted, _SMALLER)


@Routine
def _count_in_bins(values: Array, grid: Array, bins: Array) -> None:
    low, step, last = grid[0], grid[1], len(bins) - 1
    for position in range(len(values)):
        assert values[position] == values[position]
        bins[int(min(max(values[position] - low, 0.0) / step, last * 1.0))] += 1


def histogram(attrs: Attrs, values: Array, limits: Array, count: Array) -> list[Array]:
    (low, high), bins = limits.tolist(), np.zeros(count.item(), attrs["dtype"].numpy)
    expect(0 < (step := high / len(bins) - low / len(bins)) < math.inf)
    _count_in_bins(values, np.array([low, step], np.float64), bins)
    return [bins]


@Routine
def _add_at(updates: Array, indices: Array, shape: Array, width: int, result: Array) -> None:
    for entry in range(len(indices) // len(shape)):
        place = flat_place(indices, entry, shape) * width
        row, totals = updates[entry * width : entry * width + width], result[place : place + width]
        for column in range(width):
            totals[column] += row[column]


def scatter_nd(attrs: Attrs, indices: Array, updates: Array, shape: Array) -> list[Array]:
    if updates.dtype.kind in "bO":
        raise DeclinedError
    depth, sizes = indices.shape[-1] if indices.ndim > 1 else 1, shape.tolist()
    result = _zeros(sizes, updates.dtype, indices.size // max(depth, 1), math.prod(sizes[:depth]))
    _add_at(updates, indices, shape[:depth], math.prod(sizes[depth:]), result)
    return _narrowed(result, updates.dtype)


def scatter_add(attrs: Attrs, tensor: Array, indices: Array, updates: Array) -> list[Array]:
    [result] = scatter_nd(attrs, indices, updates, np.array(tensor.shape, indices.dtype))
    return [QUIET.copy().run(np.add, tensor, result, result)]


@Routine
def _add_products(indices: Array, values: Array, adjoint: int, b: Array, width: int, result: Array) -> None:
    for entry in range(len(values)):
        outer, inner, factor = indices[2 * entry + adjoint], indices[2 * entry + 1 - adjoint], values[entry]
        assert 0 <= outer < len(result) and 0 <= inner < len(b)
        row, totals = b[inner * width : inner * width + width], result[outer * width : outer * width + width]
        for column in range(width):
            totals[column] += factor * row[column]


def sparse_product(attrs: Attrs, indices: Array, values: Array, shape: Array, b: Array) -> list[Array]:
    adjoint, b = int(attrs["adjoint_a"]), b.T if attrs["adjoint_b"] else b
    result = _zeros((shape.item(adjoint), b.shape[1]), b.dtype, len(values), shape.item(adjoint))
    _add_products(indices, values, adjoint, b, b.shape[1], result)
    return _narrowed(result, b.dtype)
