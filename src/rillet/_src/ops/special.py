"""Special functions, which SciPy computes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import FLOATS, DType
from rillet._src.core.elementwise import LARGE, Elementwise, broadcast_shape
from rillet._src.core.errors import invalid
from rillet._src.core.extras import require
from rillet._src.core.op import kernel
from rillet._src.core.overloads import overloadable
from rillet._src.core.specs import Array, Shape, Spec, merge_shapes
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, logic, reductions, transcendental
from rillet._src.ops.tabulation import tabulated

_WIDE = (dtypes.float32, dtypes.float64)


def _scipy() -> Any:
    return require("scipy.special")


def _unary(
    name: str, compute: str | Callable[[Array], Any], slope: Callable[[Tensor, Tensor], Tensor], large: int = LARGE
) -> Elementwise:
    """Declares an op by a function or SciPy's name for one, and by its derivative as a function of `x` and `y`."""

    def function(x: Array) -> Array:
        return np.asarray(getattr(_scipy(), compute)(x) if isinstance(compute, str) else compute(x), x.dtype)

    return transcendental.smooth(name, lambda x: tabulated(function, x), slope, FLOATS, large)


def _over(y: Tensor, x: Tensor, limit: float, at: float = 0) -> Tensor:
    """`y / (x - at)`, with its limit where both are zero."""
    is_singular = logic.equal(x, at)
    return logic.select(is_singular, limit, y / logic.select(is_singular, 1, x - at))


def _from_zero(name: str, below: float) -> Callable[[Array], Array]:
    """SciPy's function of this name, with what TensorFlow gives for negative numbers."""
    return lambda x: np.where(x < 0, below, getattr(_scipy(), name)(x))


def _lgamma(x: Array) -> Array:
    return _scipy().gammaln(np.maximum(x, np.finfo(x.dtype).min))  # The least number is a pole, and SciPy lacks -inf.


def _digamma(x: Array) -> Array:
    return np.where(x == 0, -np.inf, _scipy().psi(x))


lgamma: Elementwise = _unary("Lgamma", _lgamma, lambda x, y: digamma(x), large=1 << 12)
erfinv = _unary("Erfinv", "erfinv", lambda x, y: math.sqrt(math.pi) / 2 * transcendental.exp(y * y))
ndtri = _unary("Ndtri", "ndtri", lambda x, y: math.sqrt(2 * math.pi) * transcendental.exp(y * y / 2))
dawsn = _unary("Dawsn", "dawsn", lambda x, y: 1 - 2 * x * y)
expint = _unary("Expint", _from_zero("expi", np.nan), lambda x, y: transcendental.exp(x) / x)
spence = _unary("Spence", "spence", lambda x, y: -_over(transcendental.log(x), x, 1, at=1))
fresnel_sin = _unary(
    "FresnelSin", lambda x: _scipy().fresnel(x)[0], lambda x, y: transcendental.sin(math.pi / 2 * x * x)
)
fresnel_cos = _unary(
    "FresnelCos", lambda x: _scipy().fresnel(x)[1], lambda x, y: transcendental.cos(math.pi / 2 * x * x)
)

bessel_i0: Elementwise = _unary("BesselI0", "i0", lambda x, y: bessel_i1(x))
bessel_i1: Elementwise = _unary("BesselI1", "i1", lambda x, y: bessel_i0(x) - _over(y, x, 0.5))
bessel_i0e: Elementwise = _unary("BesselI0e", "i0e", lambda x, y: bessel_i1e(x) - arithmetic.sign(x) * y)
bessel_i1e: Elementwise = _unary("BesselI1e", "i1e", lambda x, y: bessel_i0e(x) - _over(y, x, 0.5) - abs(y))
bessel_j0: Elementwise = _unary("BesselJ0", "j0", lambda x, y: -bessel_j1(x))
bessel_j1: Elementwise = _unary("BesselJ1", "j1", lambda x, y: bessel_j0(x) - _over(y, x, 0.5))
bessel_k0: Elementwise = _unary("BesselK0", _from_zero("k0", np.inf), lambda x, y: -bessel_k1(x))
bessel_k1: Elementwise = _unary("BesselK1", _from_zero("k1", np.inf), lambda x, y: -bessel_k0(x) - y / x)
bessel_k0e: Elementwise = _unary("BesselK0e", _from_zero("k0e", np.inf), lambda x, y: y - bessel_k1e(x))
bessel_k1e: Elementwise = _unary("BesselK1e", _from_zero("k1e", np.inf), lambda x, y: y - bessel_k0e(x) - y / x)
bessel_y0: Elementwise = _unary("BesselY0", _from_zero("y0", -np.inf), lambda x, y: -bessel_y1(x))
bessel_y1: Elementwise = _unary("BesselY1", _from_zero("y1", -np.inf), lambda x, y: bessel_y0(x) - y / x)


@overloadable
def erfcinv(x: Any, name: str | None = None) -> Tensor:
    """The inverse of `erfc`."""
    return arithmetic.multiply(ndtri(0.5 * convert_to_tensor(x)), -math.sqrt(0.5), name=name)


def lbeta(x: Any, name: str | None = None) -> Tensor:
    """The logarithm of the multivariate beta function of the last axis."""
    x = convert_to_tensor(x)
    return arithmetic.subtract(reductions.reduce_sum(lgamma(x), -1), lgamma(reductions.reduce_sum(x, -1)), name=name)


@kernel("Polygamma", "T, T -> z: T", T=_WIDE, shape=broadcast_shape)
def polygamma(a: Array, x: Array) -> Array:
    """The derivative of order `a` of `digamma`."""
    higher = _scipy().polygamma(a.astype(np.float64), x.astype(np.float64))
    return np.where((a < 0) | (a != np.floor(a)), np.nan, np.where(a == 0, _digamma(x), higher))


@polygamma.gradient
def _polygamma_gradient(grad: Tensor, output: Tensor, a: Tensor, x: Tensor) -> tuple[None, Tensor]:
    return None, arithmetic.unbroadcast(grad * polygamma(a + 1, x), x, a)


digamma: Elementwise = _unary("Digamma", _digamma, lambda x, y: polygamma(1, x))


@kernel("Zeta", "T, T -> z: T", T=_WIDE, shape=broadcast_shape)
def zeta(x: Array, q: Array) -> Array:
    """Hurwitz's zeta function: the sum of `(q + n) ** -x` over n from 0."""
    # At a pole, only an even power has one sign on both sides.
    return np.where((q <= 0) & (q == np.floor(q)) & (x % 2 != 0) & (x != 1), np.nan, _scipy().zeta(x, q))


@zeta.gradient
def _zeta_gradient(grad: Tensor, output: Tensor, x: Tensor, q: Tensor) -> tuple[None, Tensor]:
    return None, arithmetic.unbroadcast(-grad * x * zeta(x + 1, q), q, x)


@kernel("Igamma", "T, T -> z: T", T=FLOATS, shape=broadcast_shape, widen=True)
def igamma(a: Array, x: Array) -> Array:
    """The regularized lower incomplete gamma function."""
    return np.where(x == 0, 0, np.where(a > 0, _scipy().gammainc(a, x), np.nan))


@kernel("Igammac", "T, T -> z: T", T=FLOATS, shape=broadcast_shape, widen=True)
def igammac(a: Array, x: Array) -> Array:
    """The regularized upper incomplete gamma function."""
    return np.where(a > 0, _scipy().gammaincc(a, x), np.nan)


@kernel("IgammaGradA", "T, T -> z: T", T=_WIDE, shape=broadcast_shape)
def igamma_grad_a(a: Array, x: Array) -> Array:
    # A five-point difference of the smaller tail, which is good to about 12 digits. SciPy has no such derivative.
    a, x, special = a.astype(np.float64), x.astype(np.float64), _scipy()
    step = 1e-3 * np.minimum(a, 1 / (1 / np.sqrt(a) + np.abs(np.log(x / a))))
    points = np.multiply.outer([-2, -1, 1, 2], step) + a
    tails = np.where(x < a, special.gammainc(points, x), -special.gammaincc(points, x))
    slope = (8 * (tails[2] - tails[1]) - (tails[3] - tails[0])) / (12 * step)
    return np.where(x == 0, 0, slope)


@igamma.gradient
def _igamma_gradient(grad: Tensor, output: Tensor, a: Tensor, x: Tensor) -> arithmetic.Gradients:
    def density() -> Tensor:
        return transcendental.exp(transcendental.xlogy(a - 1, x) - x - lgamma(a))

    return arithmetic.chained(grad, a, x, lambda: igamma_grad_a(a, x), density)


igammac.gradient(lambda grad, output, a, x: _igamma_gradient(-grad, output, a, x))


@kernel("Betainc", "T, T, T -> z: T", T=_WIDE)
def betainc(a: Array, b: Array, x: Array) -> Array:
    """The regularized incomplete beta function."""
    return _scipy().betainc(a, b, x)


@betainc.shape
def _betainc_shape(*inputs: Spec) -> Shape:
    shapes = [spec.shape for spec in inputs if spec.shape] or [()]
    return merge_shapes(merge_shapes(shapes[0], shapes[-1]), shapes[len(shapes) // 2])


@betainc.gradient
def _betainc_gradient(grad: Tensor, output: Tensor, a: Tensor, b: Tensor, x: Tensor) -> tuple[None, None, Tensor]:
    logarithm = transcendental.xlogy(a - 1, x) + transcendental.xlog1py(b - 1, -x)
    density = transcendental.exp(logarithm + lgamma(a + b) - lgamma(a) - lgamma(b))
    return None, None, arithmetic.unbroadcast(grad * density, x, a, b)


@kernel("SobolSample", "int32, int32, int32 -> samples: dtype", dtype=_WIDE, differentiable=False)
def sobol_sample_op(dim: Array, num_results: Array, skip: Array, *, dtype: DType = dtypes.float32) -> Array:
    if skip < 0 or int(skip) + int(num_results) >= dtypes.int32.max:
        raise invalid(f"`skip` is {skip}, but must be at least 0 and leave the last result below 2**31 - 1.")
    sequence = require("scipy.stats.qmc").Sobol(int(dim), scramble=False, bits=32)
    return sequence.fast_forward(int(skip) + 1).random(int(num_results))  # TensorFlow leaves out the origin.


@sobol_sample_op.shape
def _sobol_shape(dim: Spec, num_results: Spec, skip: Spec, *, dtype: DType) -> Shape:
    for spec in dim, num_results, skip:
        spec.with_rank(0, "each input")
    (rows,), (columns,) = num_results.sizes(), dim.sizes()
    if rows < 1 or columns < 1 or columns > 21200:
        raise invalid(f"needs at least one result of 1 to 21200 dimensions, but got {rows} of {columns}.")
    return rows, columns


def sobol_sample(
    dim: Any, num_results: Any, skip: Any = 0, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """Points of Sobol's low-discrepancy sequence in the unit cube."""
    return sobol_sample_op(dim, num_results, skip, dtype=dtype, name=name)
