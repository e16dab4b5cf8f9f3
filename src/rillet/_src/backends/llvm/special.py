"""Gamma functions of float64 vectors. They give NaN where they do not apply, and leave those elements to SciPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from rillet._src.backends.llvm.builder import Val
from rillet._src.backends.llvm.functions import exp, fma, log, magnitude, polynomial

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_STIRLING = [number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1)]
_STIRLING_FROM = 9.5
_TOLERANCE = 1e-12
# A Chebyshev fit of lgamma(x) / ((x - 1) * (x - 2)) for x in [1, 3], in x - 2.
_NEAR_ZEROS = (
    0.42278433509846713, -0.10031730167435392, 0.03296500062115574, -0.012384192193371238,
    0.004998641164703528, -0.002108130833958805, 0.0009153769220696921, -0.00040570739742046497,
    0.00018255264185594036, -8.30951276372239e-05, 3.8168863787885225e-05, -1.766166422556033e-05,
    8.222342452139818e-06, -3.847396648270243e-06, 1.8074775340912791e-06, -8.526588188526563e-07,
    4.0551922127948146e-07, -1.9252286332850674e-07, 8.75360413423732e-08, -4.17254430301382e-08,
    2.615457216445561e-08, -1.2569945435720683e-08, -6.830399052794191e-10, 3.613371593815743e-10,
    4.885761922683655e-09, -2.372580625023415e-09, -1.3764318718154119e-09, 6.705737026247826e-10,
    4.226016675377439e-10, -2.0542420991550905e-10,
)  # fmt: skip


def lgamma(x: Val) -> Val:
    """For positive numbers. A small one is moved by whole steps to between 1 and 3."""
    whole, is_large = x.builder.intrinsic("floor", x), x >= _STIRLING_FROM
    t = x - whole
    steps = (whole < 1.0).select(x, 1.0)
    for step in range(2, int(_STIRLING_FROM)):
        steps *= (whole > float(step)).select(t + float(step), 1.0)
    logarithm, inverse = log(is_large.select(x, steps)), 1.0 / x
    zeros, from_two = fma(t, t, (whole < 2.0).select(-t, t)), (whole < 2.0).select(t - 1.0, t)
    small = fma(zeros, polynomial(from_two, _NEAR_ZEROS), (whole < 1.0).select(-logarithm, logarithm))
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
