"""The native kernels behind eager random numbers and tabulated functions."""

from __future__ import annotations

import numpy as np

from rillet._src.backends.cpu.routines import Routine
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array
from rillet._src.ops.philox import numbered_block


@Routine
def _generate(numbers: Array, start: Array, words: Array) -> None:
    count, key, low, high = len(numbers), start[0], start[1], start[2]
    a, b, c, d = words[:count], words[count:][:count], words[2 * count :][:count], words[3 * count :][:count]
    for n in range(count):
        a[n], b[n], c[n], d[n] = numbered_block(numbers[n], key, low, high)


def philox_blocks(attrs: Attrs, numbers: Array, start: Array) -> list[Array]:
    words = np.empty((4, len(numbers)), np.int64)
    _generate(numbers, start, words)
    return [words]


@Routine
def _follow(bits: Array, table: Array, step: Array, y: Array) -> None:
    table, y, unit = table[: 4 << 16], y[: len(bits)], step[0]
    for n in range(len(bits)):
        at, t = 4 * (bits[n] >> 16 & 0xFFFF), unit * (bits[n] & 0xFFFF)
        y[n] = table[at] + t * (table[at + 1] + t * (table[at + 2] + t * table[at + 3]))


_STEP = np.array(2.0**-16, np.float32)


def cubics(attrs: Attrs, bits: Array, table: Array) -> list[Array]:
    y = np.empty(bits.shape, np.float32)
    _follow(bits, table, _STEP, y)
    return [y]
