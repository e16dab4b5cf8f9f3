"""Elementary functions, inline and almost branch-free so that they vectorise. They keep NaN and infinity."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rillet._src.backends.llvm.builder import Val


class _Format(NamedTuple):
    integer: str
    mantissa: int
    bias: int
    ln2: tuple[float, float]  # In two parts, of which the first times any exponent is exact.
    exp_series: Sequence[float]  # (exp(r) - 1 - r) / r**2, for |r| <= ln(2) / 2.
    log_terms: int


def _split_ln2(bits: int) -> tuple[float, float]:
    exact = 0xB17217F7D1CF79ABC9E3B39803F2F6AF  # ln(2) * 2**128
    high = exact >> (128 - bits)
    return high / 2**bits, (exact - (high << (128 - bits))) / 2**128


# The float32 polynomials in this file are minimax fits of the relative error.
_FORMATS = {
    "float": _Format(
        "i32", 23, 127, _split_ln2(15), (0.499999996, 0.166665773, 0.0416668538, 0.00836314487, 0.00139012529), 4
    ),
    "double": _Format("i64", 52, 1023, _split_ln2(40), [1 / math.factorial(n) for n in range(2, 14)], 10),
}
_ERF = (1.12837917, -0.376126258, 0.112835851, -0.0268538114, 0.00518832664, -0.000801018447, 7.85383114e-05)
_ERFC = (
    0.282086031,
    0.282382071,
    0.243054666,
    0.202880765,
    -0.027083135,
    0.278730156,
    -0.487778535,
    0.284854015,
    -0.0591260774,
)
# A Chebyshev fit of erf(x) / x for |x| <= 1, in x * x.
_DOUBLE_ERF = (
    1.1283791670955126, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777,
    0.0052239776071164225, -0.0008548325975389692, 0.00012055294904839707, -1.492473690741966e-05,
    1.6447424703317362e-06, -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10,
)  # fmt: skip
# A Chebyshev fit of erfc(a) * exp(a * a) for a in [1, 6], in 1 / (a + 2) - 1 / 4.
_DOUBLE_ERFC = (
    0.2553956763105057, 1.708743389655834, 3.866531107879802, 5.054629185005612,
    0.9556204548240508, -7.165400820941389, -3.4698982315685205, 16.088712994391187,
    2.8542667062102476, -45.7086789412631, 28.89912445218672, 115.93361526636036,
    -237.67173049181665, -124.78405966087504, 1113.014517279472, 239.24359154423945,
)  # fmt: skip


def fma(a: Val | float, b: Val | float, c: Val | float) -> Val:
    return next(x for x in (a, b, c) if isinstance(x, Val)).builder.intrinsic("fmuladd", a, b, c)


def magnitude(x: Val) -> Val:
    return x.builder.intrinsic("fabs", x)


def _with_sign(x: Val, sign: Val) -> Val:
    return x.builder.intrinsic("copysign", x, sign)


def polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    total = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = fma(total, x, coefficient)
    return total


def _long_polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    """The even and the odd terms apart, which halves the wait for each step."""
    return fma(x, polynomial(x * x, coefficients[1::2]), polynomial(x * x, coefficients[::2]))


def _at_most(x: Val, limit: float) -> Val:
    return (x > limit).select(limit, x)


def _at_least(x: Val, limit: float) -> Val:
    return (x < limit).select(limit, x)


def _reduce(x: Val, exponent: int = 0) -> tuple[Val, Val]:
    """`scale, rest` with `exp(x) * 2**exponent = scale * (1 + rest)`, where the scale is a power of two or 0."""
    form = _FORMATS[x.kind]
    # Adding this leaves the nearest integer, already biased, in the low bits.
    magic = 1.5 * 2**form.mantissa + form.bias + exponent
    shifted = fma(x, 1 / math.log(2), magic)
    n = shifted - magic
    r = fma(n, -form.ln2[1], fma(n, -form.ln2[0], x))
    scale = (shifted.to("bitcast", form.integer) << form.mantissa).to("bitcast", x.kind)
    return scale, fma(r * r, polynomial(r, form.exp_series), r)


def _largest_exponent(x: Val) -> float:
    return _FORMATS[x.kind].bias * math.log(2)


def exp(x: Val) -> Val:
    limit = _largest_exponent(x)
    # The top of the range needs a scale of one power more than there is, so there half of the result is found.
    halved = x > 0.0
    x = _at_most(_at_least(x, -limit), limit + 0.9)
    scale, rest = _reduce(x)
    form = _FORMATS[x.kind]
    bits = scale.to("bitcast", form.integer)
    scale = halved.select(bits - (1 << form.mantissa), bits).to("bitcast", x.kind)
    result = fma(scale, rest, scale)
    return halved.select(result + result, result)


def _moderate_exp(x: Val) -> Val:
    """For x <= 0."""
    scale, rest = _reduce(_at_least(x, -_largest_exponent(x)))
    return fma(scale, rest, scale)


def _moderate_expm1(x: Val) -> Val:
    """For |x| <= 50."""
    scale, rest = _reduce(x)
    return fma(scale, rest, scale - 1.0)


def expm1(x: Val) -> Val:
    scale, rest = _reduce(_at_most(_at_least(x, -50.0), _largest_exponent(x) + 0.9), exponent=-1)
    half = fma(scale, rest, scale - 0.5)
    return (magnitude(x) < 1e-20).select(x, half + half)


def tanh(x: Val) -> Val:
    e = _moderate_expm1(_at_most(magnitude(x), 20.0) * 2.0)
    return _with_sign(e / (e + 2.0), x)


def sigmoid(x: Val) -> Val:
    e = _moderate_exp(-magnitude(x))
    return (x < 0.0).select(e, 1.0) / (e + 1.0)


def log(x: Val) -> Val:
    b, form = x.builder, _FORMATS[x.kind]
    # x = 2**n * m, with m between sqrt(1/2) and sqrt(2).
    bits = x.to("bitcast", form.integer)
    power = b.binary("ashr", bits - b.constant(math.sqrt(0.5), x.kind).to("bitcast", form.integer), form.mantissa)
    f = (bits - (power << form.mantissa)).to("bitcast", x.kind) - 1.0
    n = power.to("trunc", "i32").to("sitofp", x.kind)
    # log(1 + f) = 2 atanh(s), arranged so that the exact f is the leading term.
    s = f / (f + 2.0)
    tail = s * s * polynomial(s * s, [2 / (2 * k + 3) for k in range(form.log_terms)])
    result = fma(n, form.ln2[0], fma(s, tail - f, fma(n, form.ln2[1], f)))
    unusual = x.equals(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).select(result, unusual)


def log1p(x: Val) -> Val:
    u = x + 1.0
    # The second term makes up for the rounding of u.
    corrected = log(u) + (x - (u - 1.0)) / u
    return u.equals(1.0).select(x, ((u > 0.0) & (u < math.inf)).select(corrected, log(u)))


def _sine(x: Val, quarters: int) -> Val:
    """The sine of `x` plus this many quarter turns. Only a vector with a huge element goes to the C library."""
    b, form = x.builder, _FORMATS[x.kind]
    limit, terms = (1e5, 5) if x.kind == "float" else (1e9, 8)
    magic = 1.5 * 2**form.mantissa + quarters
    shifted = fma(x, 2 / math.pi, magic)
    r, turns = x, shifted.to("bitcast", form.integer)
    for part in _quarter_turn(form.mantissa + 1):
        r = b.intrinsic("fma", shifted - magic, -part, r)
    square = r * r
    odd, even = (
        polynomial(square, [(-1) ** k / math.factorial(2 * k + more) for k in range(1, terms + 1)]) for more in (1, 0)
    )
    near = (turns & 1).equals(0).select(fma(r * square, odd, r), fma(square, even, 1.0))
    near = (turns & 2).equals(0).select(near, -near)
    near = near if quarters else x.equals(0.0).select(x, near)
    return _unless(magnitude(x) > limit, lambda: b.intrinsic("cos" if quarters else "sin", x), near)


def _unless(is_rare: Val, slowly: Callable[[], Val], usual: Val) -> Val:
    b = usual.builder
    result = b.stack(usual.kind, max(usual.lanes, 1))
    b.store(result, usual)
    with b.when(b.any(is_rare)):
        b.store(result, is_rare.select(slowly(), usual))
    return b.load(result, usual.kind, usual.lanes)


def remainder(x: Val, y: Val) -> Val:
    """C's `fmod`, which is exact. The rounded quotient is at most one too large."""
    b, a, divisor = x.builder, magnitude(x), magnitude(y)
    quotient = b.intrinsic("trunc", a / divisor)
    rest = b.intrinsic("fma", -quotient, divisor, a)
    # With a tiny divisor, the rest could be flushed to zero.
    is_usual = (quotient < 2.0 ** _FORMATS[x.kind].mantissa) & (divisor < math.inf) & (divisor > 1e-25)
    usual = _with_sign((rest < 0.0).select(rest + divisor, rest), x)
    return _unless(~is_usual, lambda: b.binary("frem", x, y), usual)


def _quarter_turn(bits: int) -> list[float]:
    """pi / 2 as a sum of three numbers with this many bits each."""
    exact = 0xC90FDAA22168C234C4C6628B80DC1CD129024E088A67CC74  # pi * 2**190
    return [(exact >> (192 - n * bits)) % 2**bits / 2 ** (n * bits - 1) for n in (1, 2, 3)]


def sin(x: Val) -> Val:
    return _sine(x, 0)


def cos(x: Val) -> Val:
    return _sine(x, 1)


def _erfc_of_magnitude(a: Val) -> Val:
    a = _at_most(a, 10.1)
    t, square = 2.0 / (a + 2.0), a * a
    rounding = a.builder.intrinsic("fma", a, a, -square)
    scaled = t * polynomial(t, _ERFC)
    return _moderate_exp(-square) * fma(-rounding, scaled, scaled)


def erf(x: Val) -> Val:
    if x.kind == "float":
        tail = _erfc_of_magnitude(magnitude(x))
        return (magnitude(x) < 1.0).select(x * polynomial(x * x, _ERF), _with_sign(1.0 - tail, x))

    def far() -> Val:
        a = _at_most(magnitude(x), 6.0)
        return _with_sign(1.0 - _moderate_exp(-(a * a)) * _long_polynomial(1.0 / (a + 2.0) - 0.25, _DOUBLE_ERFC), x)

    return _unless(magnitude(x) >= 1.0, far, x * polynomial(x * x, _DOUBLE_ERF))


def erfc(x: Val) -> Val:
    if x.kind == "double":
        return by_lane("erfc", x)
    tail = _erfc_of_magnitude(magnitude(x))
    return (x < 0.0).select(2.0 - tail, tail)


def power(x: Val, y: Val) -> Val:
    b = x.builder
    x, y = b.alike(x, y)
    if x.kind == "double":
        return b.intrinsic("pow", x, y)
    size = exp(log(magnitude(x).to("fpext", "double")) * y.to("fpext", "double")).to("fptrunc", "float")
    size = (magnitude(x).equals(1.0) & magnitude(y).equals(math.inf)).select(1.0, size)
    whole = b.intrinsic("trunc", y).equals(y)
    odd = whole & b.intrinsic("trunc", y * 0.5).differs(y * 0.5)
    result = ((x < 0.0) & (x > -math.inf) & ~whole).select(math.nan, odd.select(_with_sign(size, x), size))
    return (y.equals(0.0) | x.equals(1.0)).select(1.0, result)


def by_lane(name: str, x: Val) -> Val:
    """Calls the C library."""
    b = x.builder
    if not x.lanes:
        return b.call(name, x.kind, x, pure=True)
    result = x
    for lane in range(x.lanes):
        result = b.pure(f"insertelement {result}, {by_lane(name, x.lane(lane))}, i32 {lane}", x.kind, x.lanes)
    return result
