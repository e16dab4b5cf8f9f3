"""The native kernel behind eager random numbers."""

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
