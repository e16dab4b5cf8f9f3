"""Gamma functions of float64 vectors. They give NaN where they do not apply, and leave those elements to SciPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from rillet._src.backends.llvm.builder import Val
from rillet._src.backends.llvm.functions import exp, fma, log, long_polynomial, magnitude, polynomial

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_STIRLING = [number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1)]
_STIRLING_FROM = 9.5
_TOLERANCE = 1e-12


def _zeta_less_one(s: int, cut: int = 20) -> float:
    """By Euler and Maclaurin's formula."""
    corrections = [
        number * math.perm(s + 2 * k - 2, 2 * k - 1) / math.factorial(2 * k) * cut ** (1 - s - 2 * k)
        for k, number in enumerate(_BERNOULLI, 1)
    ]
    return math.fsum([*(n**-s for n in range(2, cut)), cut ** (1 - s) / (s - 1), cut**-s / 2, *corrections])


# Taylor's series of lgamma(2 + t) / t.
_NEAR_TWO = [0.42278433509846713939, *((-1) ** k * _zeta_less_one(k) / k for k in range(2, 27))]


def lgamma(x: Val) -> Val:
    """For positive numbers. A small one is moved by whole steps to within a half of 2."""
    whole, is_large = x.builder.intrinsic("rint", x), x >= _STIRLING_FROM
    t = x - whole
    steps = (whole < 1.0).select(x * (x + 1.0), (whole < 2.0).select(x, 1.0))
    for step in range(2, int(_STIRLING_FROM)):
        steps *= (whole > float(step)).select(t + float(step), 1.0)
    logarithm, inverse = log(is_large.select(x, steps)), 1.0 / x
    small = fma(t, long_polynomial(t, _NEAR_TWO), (whole < 2.0).select(-logarithm, logarithm))
    rest = fma(inverse, polynomial(inverse * inverse, _STIRLING), (math.log(2 * math.pi) - 1) / 2)
    return (x > 1e-300).select(is_large.select(fma(x - 0.5, logarithm - 1.0, rest), small), math.nan)


def _iterated(state: Sequence[Val], step: Callable[..., Sequence[Val]], goes_on: Callable[..., Val]) -> list[Val]:
    f = state[0].builder
    cells = [f.stack(value.kind, value.lanes) for value in state]

    def keep(values: Sequence[Val]) -> None:
        for cell, value in zip(cells, values):
            f.store(cell, value)

    def kept() -> list[Val]:
        return [f.load(cell, value.kind, value.lanes) for cell, value in zip(cells, state)]

    keep(state)
    with f.forever() as end:
        with f.when(~f.any(goes_on(*kept()))):
            f.jump(end)
        keep(step(*step(*kept())))
    return kept()


def _lower_series(a: Val, x: Val) -> Val:
    """The sum of `x**n / (a * ... * (a + n))`."""
    return _iterated(
        [1.0 / a, 1.0 / a, a + 1.0],
        lambda total, term, divisor: (total + term * (x / divisor), term * (x / divisor), divisor + 1.0),
        lambda total, term, _: term > total * _TOLERANCE,
    )[0]


def _upper_fraction(a: Val, x: Val, wanted: Val) -> Val:
    """Legendre's continued fraction, by Steed's method."""

    def step(total: Val, change: Val, ratio: Val, n: Val) -> Sequence[Val]:
        above, below = n * (a - n), x - a + fma(n, 2.0, 1.0)
        following = 1.0 / fma(above, ratio, below)
        change *= -above * ratio * following
        return total + change, change, following, n + 1.0

    first = wanted.select(1.0 / (x - a + 1.0), 0.0)
    start = [first, first, first, a.builder.constant(1, a.kind, a.lanes)]
    return _iterated(start, step, lambda total, change, *_: magnitude(change) > magnitude(total) * _TOLERANCE)[0]


def incomplete_gammas(a: Val, x: Val) -> tuple[Val, Val]:
    """The regularized lower and upper functions, to float32's precision."""
    applies = (a > 1e-3) & (a < 1e4) & (x > 1e-37) & (x < math.inf)
    a, x = applies.select(a, 1.0), applies.select(x, 0.0)
    is_upper = x > a + 1.0
    sums = is_upper.select(_upper_fraction(a, x, is_upper), _lower_series(a, is_upper.select(0.0, x)))
    tail = applies.select(exp(a * log(x) - x - lgamma(a)) * sums, math.nan)
    return is_upper.select(1.0 - tail, tail), is_upper.select(tail, 1.0 - tail)
