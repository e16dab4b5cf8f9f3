"""The algebra of Winograd's convolutions: `m + r - 1` products give `m` outputs of a filter with `r` taps.

The filter and the outputs are polynomials, evaluated at zero, at pairs of opposite points, and at infinity.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from rillet._src.backends.llvm.builder import Val
from rillet._src.backends.llvm.functions import fma

T = TypeVar("T")

# By the number of products. These round least, and their powers are exact in float32.
PAIRS = {4: (1.0,), 6: (0.625, 1.5), 8: (1.0, 0.5, 2.0)}


def _weighted(weights: Sequence[float], values: Sequence[Val]) -> Val:
    (weight, total), *rest = sorted(zip(weights, values), key=lambda term: term[0] != 1)
    total = total if weight == 1 else total * weight
    for weight, value in rest:
        total = total + value if weight == 1 else total - value if weight == -1 else fma(value, weight, total)
    return total


def _vanishing(roots: Sequence[float]) -> list[float]:
    """The coefficients of the monic polynomial with these roots, lowest first."""
    return np.atleast_1d(np.poly(roots))[::-1].tolist()


class Algorithm(NamedTuple):
    outputs: int
    taps: int

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def _finite(self) -> list[float]:
        return [0.0, *(sign * point for point in PAIRS[self.points] for sign in (1, -1))]

    @property
    def filter_matrix(self) -> list[list[float]]:
        """For each point, the weight of each tap."""
        scales = [math.prod(p - q for q in self._finite if q != p) for p in self._finite]
        rows = [[p**tap / scale for tap in range(self.taps)] for p, scale in zip(self._finite, scales)]
        return [*rows, [float(tap == self.taps - 1) for tap in range(self.taps)]]

    @property
    def gain(self) -> float:
        """On noise, the sum of the products' squares over the square of one output."""
        data = [_vanishing([q for q in self._finite if q != p]) for p in [*self._finite, math.inf]]
        return sum(np.dot(d, d) * np.dot(g, g) for d, g in zip(data, self.filter_matrix)) / self.taps

    def transform_data(self, data: Sequence[Val]) -> list[Val]:
        pairs = PAIRS[self.points]
        everywhere = _vanishing([point**2 for point in pairs])
        results = [_weighted(everywhere, data[::2])]
        for point in pairs:
            elsewhere = _vanishing([other**2 for other in pairs if other != point])
            even, odd = _weighted(elsewhere, data[2::2]), _weighted(elsewhere, data[1::2])
            results += [_weighted([1, sign * point], [even, odd]) for sign in (1, -1)]
        return [*results, _weighted(everywhere, data[1::2])]

    def transform_taps(self, taps: Sequence[Val]) -> list[Val]:
        return [_weighted(*zip(*[(w, tap) for w, tap in zip(row, taps) if w])) for row in self.filter_matrix]

    def transform_products(self, products: Sequence[Val]) -> list[Val]:
        first, *inner, last = products
        halves = [[a + b, a - b] for a, b in zip(inner[::2], inner[1::2])]
        results = []
        for power in range(self.outputs):
            ends = [first] * (power == 0) + [last] * (power == self.outputs - 1)
            weights = [1.0] * len(ends) + [point**power for point in PAIRS[self.points]]
            results.append(_weighted(weights, [*ends, *(half[power % 2] for half in halves)]))
        return results


def grid(sizes: Sequence[int]) -> list[tuple[int, ...]]:
    return list(itertools.product(*map(range, sizes)))


def along_each_axis(
    element: Callable[[tuple[int, ...]], T], sizes: Sequence[int], transforms: Sequence[Callable[[list[T]], list[T]]]
) -> Sequence[T]:
    """Transforms a grid, and gives the results in row-major order. Each line is done as soon as it can be."""

    def part(prefix: tuple[int, ...]) -> list[T]:
        if len(prefix) == len(sizes):
            return [element(prefix)]
        slices = [part((*prefix, index)) for index in range(sizes[len(prefix)])]
        lines = map(transforms[len(prefix)], map(list, zip(*slices)))
        return [value for row in zip(*lines) for value in row]

    return part(())
