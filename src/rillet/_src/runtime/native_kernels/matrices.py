"""Systems and eigenvalues of matrices that fit the nearest caches, where LAPACK spends its time getting ready.

A matrix is copied to a work area whose rows are whole vectors. Threads share the batch.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from rillet._src.backends.cpu.routines import SharedRoutine, expect, inlined
from rillet._src.backends.llvm import lanes
from rillet._src.backends.llvm.functions import fma, magnitude
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array

_LARGEST, _LARGEST_ALONE = 128, 96


@inlined
def _take_away(target: Array, factors: Array, rows: Array, stride: int) -> None:
    """`target -= factors @ rows`, in vectors. Three sums at once hide each other's latency."""
    for group in range(len(target) // 3):
        sums = target[3 * group :][:3]
        a, b, c = sums[0], sums[1], sums[2]
        for k in range(len(factors)):
            row, factor = rows[k * stride + 3 * group :][:3], -factors[k]
            a, b, c = fma(factor, row[0], a), fma(factor, row[1], b), fma(factor, row[2], c)
        sums[0], sums[1], sums[2] = a, b, c
    for column in range(len(target) // 3 * 3, len(target)):
        a = target[column]
        for k in range(len(factors)):
            a = fma(-factors[k], rows[k * stride + column], a)
        target[column] = a


@inlined
def _load(source: Array, target: Array) -> None:
    for column in range(len(target)):
        target[column] = lanes.read(source[min(column * lanes.count(source), len(source)) :])


@inlined
def _swap(first: Array, second: Array) -> None:
    for column in range(len(first)):
        first[column], second[column] = second[column], first[column]


@inlined
def _eliminate(cells: Array, n: int, wide: int, stride: int) -> None:
    """Gauss's method with row swaps. A row is `wide` vectors of multipliers, as many of the matrix, and the rest.

    Only the vector with the current column is kept up to date. The others catch up when they are needed.
    """
    size, work = lanes.count(cells), lanes.vectors(cells)
    for k in range(n):
        panel, column, best = wide + k // size, cells[wide * size + k :], k
        if k and k % size == 0:
            for row in range(k, n):
                _take_away(work[row * stride + panel :][:1], cells[row * stride * size :][:k], work[panel:], stride)
        pivot = column[k * stride * size]
        for row in range(k + 1, n):
            if magnitude(column[row * stride * size]) > magnitude(pivot):
                best, pivot = row, column[row * stride * size]
        assert 1e-25 < magnitude(pivot) < np.inf  # Beside a tiny one, flushed denormals would matter.
        line = work[k * stride :][:stride]
        if best != k:
            _swap(line, work[best * stride :])
        _take_away(line[panel + 1 :], cells[k * stride * size :][:k], work[panel + 1 :], stride)
        for row in range(k + 1, n):
            factor = column[row * stride * size] / pivot
            cells[row * stride * size + k] = factor
            work[row * stride + panel] = fma(-factor, line[panel], work[row * stride + panel])


@SharedRoutine
def _solve(
    begin: int, end: int, cells: Array, n: int, count: int, shares_rhs: int, a: Array, b: Array, x: Array
) -> None:
    size, work = lanes.count(cells), lanes.vectors(cells)
    wide = (n + size - 1) // size
    stride = 2 * wide + (count + size - 1) // size
    for item in range(begin, end):
        for row in range(n):
            line = work[row * stride :][:stride]
            _load(a[(item * n + row) * n :][:n], line[wide : 2 * wide])
            _load(b[(row if shares_rhs else item * n + row) * count :][:count], line[2 * wide :])
        _eliminate(cells, n, wide, stride)
        for done in range(n):
            row = n - 1 - done
            line, upper = work[row * stride :][2 * wide : stride], cells[(row * stride + wide) * size :][row:n]
            _take_away(line, upper[1:], work[(row + 1) * stride + 2 * wide :], stride)
            for column in range(len(line)):
                line[column] /= upper[0]
                lanes.write(x[(item * n + row) * count :][column * size : count], line[column])


def solve(attrs: Attrs, a: Array, b: Array) -> list[Array]:
    (n, count), size = b.shape[-2:], lanes.count(a)
    expect(0 < n <= _LARGEST and 0 < count <= 2 * _LARGEST and b.shape[:-2] in ((), a.shape[:-2]))
    expect(a.ndim > 2 or n <= min(2 * count, _LARGEST_ALONE))  # LAPACK is the quicker at factoring one matrix.
    x, batch = np.empty((*a.shape[:-1], count), a.dtype), a.size // n**2
    cost, scratch = batch * n * (60 + n * (n + count) // size), (n + 1) * (2 * n + count + 3 * size)
    _solve(batch, cost, scratch, n, count, int(b.ndim == 2), a.mT if attrs["adjoint"] else a, b, x)
    return [x]


@functools.lru_cache(8)
def _identity(n: int, dtype: Any) -> Array:
    expect(n <= _LARGEST)
    return np.eye(n, dtype=dtype)


def inverse(attrs: Attrs, a: Array) -> list[Array]:
    return solve(attrs, a, _identity(a.shape[-1], a.dtype))


@SharedRoutine
def _substitute(
    begin: int, end: int, cells: Array, n: int, count: int, lower: int, a: Array, b: Array, x: Array
) -> None:
    """An item is three vectors of one system's columns."""
    size, work = lanes.count(cells), lanes.vectors(cells)
    groups = (count + 3 * size - 1) // (3 * size)
    for item in range(begin, end):
        first = item % groups * 3 * size
        for done in range(n):
            row = done if lower else n - 1 - done
            at, line = item // groups * n + row, work[3 * row :][:3]
            factors, known = a[at * n :][:n], (0, row) if lower else (row + 1, n)
            assert 1e-25 < magnitude(factors[row]) < np.inf
            line[:] = lanes.zeros(cells)  # Small terms lose less when they are summed apart.
            _take_away(line, factors[known[0] : known[1]], work[3 * known[0] :], 3)
            for column in range(3):
                start = min(first + column * size, count)
                line[column] = (line[column] + lanes.read(b[at * count :][start:count])) / factors[row]
                lanes.write(x[at * count :][start:count], line[column])


def solve_triangular(attrs: Attrs, a: Array, b: Array) -> list[Array]:
    (n, count), size, x = b.shape[-2:], lanes.count(a), np.empty(b.shape, b.dtype)
    expect(0 < n <= 2 * _LARGEST and a.shape[:-2] == b.shape[:-2] and (count >= 64 or (count and n < 32)))
    items, lower = a.size // n**2 * -(-count // (3 * size)), int(attrs["lower"] != attrs["adjoint"])
    _substitute(items, items * n * (30 + 2 * n), 3 * n * size, n, count, lower, a.mT if attrs["adjoint"] else a, b, x)
    return [x]


@inlined
def _dot(first: Array, second: Array) -> Any:
    total = lanes.zeros(first)
    for column in range(len(first)):
        total = fma(first[column], second[column], total)
    return lanes.total(total)


@inlined
def _reflect(cells: Array, n: int, wide: int, stride: int, off: Array, tiny: Any) -> None:
    """Householder's reduction to three diagonals, which also acts on what follows the `wide` vectors of each row."""
    size, work = lanes.count(cells), lanes.vectors(cells)
    v, w = cells[n * stride * size :][: wide * size], cells[(n + 1) * stride * size :][: stride * size]
    for k in range(n - 1):
        first, row = (k + 1) // size, cells[k * stride * size :][: wide * size]
        vs, ws = lanes.vectors(v)[first:], lanes.vectors(w)[first:]
        _load(row[first * size :], vs)
        v[first * size : k + 2], off[k] = 0, row[k + 1]
        rest = _dot(vs, vs)
        if rest <= tiny * tiny:
            continue
        length = lanes.root(fma(off[k], off[k], rest))
        off[k] = length if row[k + 1] < 0 else -length
        v[k + 1] = row[k + 1] - off[k]
        weight = 1 / (length * magnitude(v[k + 1]))
        ws[:] = lanes.zeros(ws)
        _take_away(ws, v[k + 1 : n], work[(k + 1) * stride + first :], stride)
        along = _dot(vs, ws) * weight * -0.5
        for column in range(len(ws)):
            ws[column] = (fma(along, vs[column], ws[column]) if column < len(vs) else ws[column]) * weight
        for later in range(k + 1, n):
            line, of_w, of_v = work[later * stride + first :][: len(ws)], v[later], w[later]
            for column in range(len(vs)):
                line[column] = fma(of_w, ws[column], fma(of_v, vs[column], line[column]))
            for column in range(len(vs), len(ws)):
                line[column] = fma(of_w, ws[column], line[column])


@inlined
def _chase(values: Array, off: Array, rows: Array, width: int, stride: int, tiny: Any) -> None:
    """One implicit QL step, with Wilkinson's shift, whose rotations also act on the rows."""
    last = len(values) - 1
    g = (values[1] - values[0]) / (2 * off[0])
    r = lanes.root(fma(g, g, 1.0))
    g = values[last] - values[0] + off[0] / (g - r if g < 0 else g + r)
    sine, cosine, p = tiny / tiny, tiny / tiny, tiny * 0
    for done in range(last):
        i = last - 1 - done
        f, b = sine * off[i], cosine * off[i]
        r = lanes.root(fma(g, g, f * f))
        assert r > tiny * 0.125
        off[i + 1], sine, cosine, g = r, f / r, g / r, values[i + 1] - p
        r = fma(values[i] - g, sine, 2 * b * cosine)
        p = sine * r
        values[i + 1], g = g + p, fma(cosine, r, -b)
        upper, lower = rows[i * stride :][:width], rows[(i + 1) * stride :][:width]
        for column in range(width):
            x, y = upper[column], lower[column]
            upper[column], lower[column] = fma(cosine, x, -sine * y), fma(sine, x, cosine * y)
    values[0], off[0], off[last] = values[0] - p, g, 0


@inlined
def _diagonalise(values: Array, off: Array, rows: Array, width: int, stride: int, epsilon: Any) -> None:
    """Leaves the eigenvalues in rising order."""
    n, steps = len(values), 0
    for first in range(n):
        while True:
            last = first
            while last < n - 1 and magnitude(off[last]) > epsilon * (
                magnitude(values[last]) + magnitude(values[last + 1]) + epsilon
            ):
                last += 1
            if last == first:
                break
            steps += 1
            assert steps < 30 * n
            _chase(values[first : last + 1], off[first:], rows[first * stride :], width, stride, epsilon * epsilon)
    for first in range(n):
        least, value = first, values[first]
        for other in range(first + 1, n):
            if values[other] < value:
                least, value = other, values[other]
        values[first], values[least] = value, values[first]
        _swap(rows[first * stride :][:width], rows[least * stride :])


@SharedRoutine
def _eigen(begin: int, end: int, cells: Array, n: int, epsilon: Array, a: Array, values: Array, vectors: Array) -> None:
    size, work = lanes.count(cells), lanes.vectors(cells)
    wide = (n + size - 1) // size
    stride = 2 * wide if len(vectors) else wide
    pitch, off = stride * size, cells[(n + 2) * stride * size :][:n]
    for item in range(begin, end):
        matrix, found, most = a[item * n * n :], values[item * n :][:n], lanes.zeros(work)
        work[: (n + 2) * stride] = most
        for row in range(n):
            _load(matrix[row * n :][: row + 1], work[row * stride :][:wide])
            for column in range(wide):
                most = lanes.where(
                    magnitude(work[row * stride + column]) > most, magnitude(work[row * stride + column]), most
                )
        scale = lanes.power_of_two(lanes.largest(most))  # So that no square overflows.
        assert 0 < scale < np.inf
        for row in range(n):
            for column in range(wide):
                work[row * stride + column] /= scale
            for column in range(row):
                cells[column * pitch + row] = cells[row * pitch + column]
            if len(vectors):
                cells[row * pitch + wide * size + row] = 1
        _reflect(cells, n, wide, stride, off, epsilon[0] * epsilon[0])
        for row in range(n):
            found[row] = cells[row * pitch + row]
        _diagonalise(found, off, work[wide:], stride - wide, stride, epsilon[0])
        for row in range(n):
            found[row] *= scale
            assert found[row] == found[row] and (row == n - 1 or off[row] == off[row])
            if len(vectors):
                line = vectors[(item * n + row) * n :][:n]
                for column in range(n):
                    line[column] = cells[column * pitch + wide * size + row]


_EPSILONS = {letter: np.array(np.finfo(letter).eps / 2) for letter in "fd"}


def eigen(attrs: Attrs, a: Array) -> list[Array]:
    n = a.shape[-1]
    expect(8 <= n <= _LARGEST)  # A matrix gets the same signs in a batch as it does alone.
    values, vectors = np.empty(a.shape[:-1], a.dtype), np.empty(a.shape if attrs["compute_v"] else 0, a.dtype)
    scratch = (n + 3) * 2 * (n + lanes.count(a))
    _eigen(a.size // n**2, 80 * a.size, scratch, n, _EPSILONS[a.dtype.char], a, values, vectors)
    return [values, vectors]
