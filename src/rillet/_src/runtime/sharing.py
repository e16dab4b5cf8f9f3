"""Shares a large call of a NumPy or SciPy kernel among threads, by the rows of its inputs."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence

import numpy as np

from rillet._src.backends.cpu import entry
from rillet._src.core.errors import OpError
from rillet._src.core.kernels import Runner
from rillet._src.core.specs import Array
from rillet._src.runtime import workers


def by_rows(runner: Runner, divided: Sequence[bool], rows: int, most: int) -> Runner:
    """`divided` tells which inputs have the rows. All outputs do."""

    def run(arrays: Sequence[Array]) -> list[Array]:
        count = min(entry.threads(), rows, most)
        if count < 2:
            return runner(arrays)
        first, *others = [
            [array[start:stop] if divides else array for array, divides in zip(arrays, divided)]
            for start, stop in itertools.pairwise(rows * part // count for part in range(count + 1))
        ]
        try:
            later = [workers.start(runner, part) for part in others]
        except RuntimeError:  # No thread can start, as when the interpreter exits.
            return runner(arrays)
        with contextlib.suppress(OpError):
            return list(map(np.concatenate, zip(runner(first), *(each.result() for each in later))))
        return runner(arrays)  # So that the error gives the place in the whole.

    return run
