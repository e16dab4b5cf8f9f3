"""Fourier transforms of many signals at once, one in each lane of a vector.

The work area has two vectors for each sample, its real and its imaginary part. It is transformed in place, by
decimation in frequency, and put in order on the way out. A real signal is read as half as many complex samples.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from rillet._src.backends.cpu.routines import SharedRoutine, expect, inlined
from rillet._src.backends.llvm import lanes
from rillet._src.backends.llvm.functions import fma
from rillet._src.core.cell import aligned_empty
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array

_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31)
_LONGEST = 1 << 13  # Beyond this, the work area leaves the cache.
_NEAR = 128
_COMPLEX, _FROM_REAL, _TO_REAL = range(3)


def _times(real: Any, imag: Any, cosine: Any, sine: Any) -> tuple[Any, Any]:
    return fma(real, cosine, -(imag * sine)), fma(real, sine, imag * cosine)


@inlined
def _by_fours(work: Array, span: int, turns: Array) -> None:
    quarter, step = span // 2, len(turns) // span
    for block in range(len(work) // (2 * span)):
        a = work[2 * span * block :][:quarter]
        b = work[2 * span * block + quarter :][:quarter]
        c = work[2 * span * block + 2 * quarter :][:quarter]
        d = work[2 * span * block + 3 * quarter :][:quarter]
        for n in range(quarter // 2):
            r, i, at = 2 * n, 2 * n + 1, n * step
            pr, pi, qr, qi = a[r] + c[r], a[i] + c[i], a[r] - c[r], a[i] - c[i]
            sr, si, tr, ti = b[r] + d[r], b[i] + d[i], b[r] - d[r], b[i] - d[i]
            a[r], a[i] = pr + sr, pi + si
            if n:
                b[r], b[i] = _times(qr + ti, qi - tr, turns[at], turns[at + 1])
                c[r], c[i] = _times(pr - sr, pi - si, turns[2 * at], turns[2 * at + 1])
                d[r], d[i] = _times(qr - ti, qi + tr, turns[3 * at], turns[3 * at + 1])
            else:
                b[r], b[i], c[r], c[i], d[r], d[i] = qr + ti, qi - tr, pr - sr, pi - si, qr - ti, qi + tr


@inlined
def _by_twos(work: Array) -> None:
    """As the last pass, which turns nothing."""
    for block in range(len(work) // 4):
        x = work[4 * block :][:4]
        x[0], x[1], x[2], x[3] = x[0] + x[2], x[1] + x[3], x[0] - x[2], x[1] - x[3]


@inlined
def _by_odd(work: Array, span: int, radix: int, turns: Array, pairs: Array) -> None:
    """Opposite samples share their cosines, and so do opposite results."""
    gap, step, root = 2 * span // radix, len(turns) // span, len(turns) // radix
    for block in range(len(work) // (2 * span)):
        for n in range(gap // 2):
            x = work[2 * span * block + 2 * n :]
            real, imag = x[0], x[1]
            for j in range(1, radix // 2 + 1):
                a, b, pair = x[j * gap :][:2], x[(radix - j) * gap :][:2], pairs[4 * j :][:4]
                pair[0], pair[1], pair[2], pair[3] = a[0] + b[0], a[1] + b[1], a[0] - b[0], a[1] - b[1]
                x[0], x[1] = x[0] + pair[0], x[1] + pair[1]
            for k in range(1, radix // 2 + 1):
                pr, pi, qr, qi, at = real, imag, lanes.zeros(pairs), lanes.zeros(pairs), 0
                for j in range(1, radix // 2 + 1):
                    at += k * root - (len(turns) if at + k * root >= len(turns) else 0)
                    pair, cosine, sine = pairs[4 * j :][:4], turns[at], turns[at + 1]
                    pr, pi = fma(pair[0], cosine, pr), fma(pair[1], cosine, pi)
                    qr, qi = fma(pair[2], sine, qr), fma(pair[3], sine, qi)
                a, b = x[k * gap :][:2], x[(radix - k) * gap :][:2]
                first, second = turns[k * n * step :], turns[(radix - k) * n * step :]
                a[0], a[1] = _times(pr - qi, pi + qr, first[0], first[1])
                b[0], b[1] = _times(pr + qi, pi - qr, second[0], second[1])


@inlined
def _untangle(work: Array, places: Array, turns: Array) -> None:
    """Goes between the spectrum of a real signal and that of its pairs of samples. Bin 0 is also given as the last."""
    last = len(places) // 2 - 1
    for k in range(last // 2 + 1):
        a, b = work[places[2 * k] :][:2], work[places[2 * (last - k)] :][:2]
        real, imag = (a[0] + b[0]) * 0.5, (a[1] - b[1]) * 0.5
        odd = _times(a[0] - b[0], a[1] + b[1], turns[2 * k], turns[2 * k + 1])
        a[0], a[1], b[0], b[1] = real + odd[0], imag + odd[1], real - odd[0], odd[1] - imag


@inlined
def _transform(work: Array, steps: Array, turns: Array, spare: Array) -> None:
    for number in range(len(steps) // 4):
        part, span, radix = (
            work[steps[4 * number] : steps[4 * number + 1]],
            steps[4 * number + 2],
            steps[4 * number + 3],
        )
        if radix == 4:
            _by_fours(part, span, turns)
        elif radix == 2:
            _by_twos(part)
        else:
            _by_odd(part, span, radix, turns, spare)


@inlined
def _read_rows(rows: Array, stride: int, needed: int, work: Array) -> None:
    size, count = lanes.count(rows), len(rows) // stride
    for block in range((needed + size - 1) // size):
        square = work[block * size :][:size]
        for row in range(size):
            square[row] = lanes.read(rows[min(row, count - 1) * stride :][block * size : needed])
        lanes.transpose(square)


@inlined
def _write_rows(work: Array, places: Array, scale: Any, rows: Array, square: Array) -> None:
    size, width = lanes.count(rows), len(places)
    for block in range((width + size - 1) // size):
        for column in range(min(size, width - block * size)):
            square[column] = work[places[block * size + column]] * scale
        lanes.transpose(square)
        for row in range(min(size, len(rows) // width)):
            lanes.write(rows[row * width :][block * size : width], square[row])


@SharedRoutine
def _along(
    begin: int, end: int, scratch: Array, kind: int, inner: int, stride: int,
    steps: Array, places: Array, natural: Array, turns: Array, real_turns: Array, scale: Array, x: Array, y: Array,
) -> None:  # fmt: skip
    """Along the middle axis of `[outer, length, inner]`, or along rows of `stride` floats if `inner` is 1."""
    size, width = lanes.count(x), len(turns)
    spare, work = lanes.vectors(scratch)[:64], lanes.vectors(scratch)[64:]
    for item in range(begin, end):
        blocks = (inner + size - 1) // size
        first, column = item // blocks * width * inner, item % blocks * 2 * size
        if inner == 1:
            rows = x[item * size * stride :]
            _read_rows(rows, stride, width + (2 if kind == _TO_REAL else 0), work)
        else:
            for n in range(width // 2):
                line = x[first + 2 * n * inner :][column : 2 * inner]
                work[2 * n], work[2 * n + 1] = lanes.unzipped(
                    lanes.read(line), lanes.read(line[min(size, len(line)) :])
                )
        if kind == _TO_REAL:
            work[1], work[width + 1] = lanes.zeros(work), lanes.zeros(work)
            _untangle(work, natural, real_turns)
        _transform(work, steps, turns, spare)
        if kind == _FROM_REAL:
            work[width], work[width + 1] = work[0], work[1]
            _untangle(work, places, real_turns)
            work[1], work[width + 1] = lanes.zeros(work), lanes.zeros(work)
        if inner == 1:
            _write_rows(work, places, scale[0], y[item * size * len(places) :], spare[:size])
        else:
            for n in range(width // 2):
                line, at = y[first + 2 * n * inner :][column : 2 * inner], places[2 * n]
                halves = lanes.zipped(work[at] * scale[0], work[at + 1] * scale[0])
                lanes.write(line, halves[0])
                lanes.write(line[min(size, len(line)) :], halves[1])


def _radices(length: int) -> list[int]:
    """A lone 2 comes last."""
    found = []
    for radix in (*_PRIMES[1:], 4, 2):
        while length % radix == 0:
            found.append(radix)
            length //= radix
    expect(length == 1)
    return found


def _steps(start: int, radices: list[int]) -> list[tuple[int, int, int, int]]:
    """The start, end, span and radix of each pass. A part that fits the nearest cache is finished before the next."""
    length = math.prod(radices)
    passes = [(2 * start, 2 * (start + length), math.prod(radices[n:]), radix) for n, radix in enumerate(radices)]
    if length <= _NEAR:
        return passes
    parts = range(start, start + length, length // radices[0])
    return [passes[0], *(step for part in parts for step in _steps(part, radices[1:]))]


@functools.lru_cache(32)
def _plan(length: int, kind: int, inverse: bool, letter: str) -> tuple[Array, ...]:
    """The tables of `_along`. The inverse is the same transform, read backwards."""
    radices, natural = _radices(length), np.arange(2 * length + 2)
    places = natural[:-2].reshape(-1, 2)[np.arange(length).reshape(radices).T.ravel()]
    places = places[-np.arange(length)].ravel() if inverse else places.ravel()
    turns = np.exp(-2j * np.pi / length * np.arange(length))
    real_turns = -0.5j * np.exp(-1j * np.pi / length * np.arange(length // 2 + 1))
    factors = turns.view(float), (real_turns.conj() if inverse else real_turns).view(float), [length**-inverse]
    places = np.r_[places, natural[-2:]] if kind == _FROM_REAL else places
    return np.array(_steps(0, radices), np.int64), places, natural, *(np.array(factor, letter) for factor in factors)


def _pass(x: Array, axis: int, length: int, kind: int, inverse: bool, is_own: bool) -> Array:
    """Along one axis of floats whose last axis has complex numbers as pairs."""
    expect(0 < length <= _LONGEST)
    plan, size = _plan(length, kind, inverse, x.dtype.char), lanes.count(x)
    outer, inner = math.prod(x.shape[:axis]), 1 if axis == -1 else math.prod(x.shape[axis + 1 :]) // 2
    shape = (*x.shape[:-1], len(plan[1])) if axis == -1 else x.shape
    y = x if is_own and shape == x.shape else aligned_empty(shape, x.dtype)
    items = -(-outer // size) if inner == 1 else outer * -(-inner // size)
    cost, scratch = items * length * (32 + 4 * length.bit_length()), (2 * length + 66 + size) * size
    _along(items, cost, scratch, kind, inner, x.size // outer, *plan, x, y)
    return y


def _transformed(rank: int, inverse: bool, attrs: Attrs, x: Array, fft_length: Array | None = None) -> list[Array]:
    kind = _COMPLEX if fft_length is None else _TO_REAL if inverse else _FROM_REAL
    *others, last = x.shape[-rank:] if fft_length is None else fft_length.tolist()
    expect(x.size and (rank > 1 or x.size >= 8 * x.shape[-1]) and list(x.shape[-rank:-1]) == others)
    expect(kind == _COMPLEX or last % 2 == 0)
    y = given = np.ascontiguousarray(x).view(x.dtype.char.lower())
    passes = [(-1, last if kind == _COMPLEX else last // 2, kind)]
    passes += [(axis, length, _COMPLEX) for axis, length in enumerate(others, -rank)]
    for axis, length, how in passes[::-1] if inverse else passes:
        y = _pass(y, axis, length, how, inverse, y is not given)
    return [y.view(attrs.output_dtypes[0].numpy)]


fft, fft2d, fft3d, ifft, ifft2d, ifft3d = (
    functools.partial(_transformed, rank, inverse) for inverse in (False, True) for rank in (1, 2, 3)
)


@SharedRoutine
def _pair(begin: int, end: int, scratch: Array, real: Array, imag: Array, y: Array) -> None:
    size = lanes.count(y)
    for n in range(begin, end):
        halves = lanes.zipped(lanes.read(real[n * size :]), lanes.read(imag[n * size :]))
        lanes.write(y[2 * n * size :], halves[0])
        lanes.write(y[min((2 * n + 1) * size, len(y)) :], halves[1])


def from_parts(attrs: Attrs, real: Array, imag: Array) -> list[Array]:
    expect(real.shape == imag.shape)
    y = aligned_empty(real.shape, attrs.output_dtypes[0].numpy)
    _pair(-(-real.size // lanes.count(real)), real.size // 2, 0, real, imag, y.reshape(-1).view(real.dtype))
    return [y]
