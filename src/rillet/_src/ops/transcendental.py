"""Exponentials, logarithms, the error function, and trigonometric and hyperbolic functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from rillet._src.core.dtypes import FLOATS, INEXACT, DType
from rillet._src.core.elementwise import Elementwise, formula, unary
from rillet._src.core.specs import Array
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, casting


def smooth(
    name: str,
    compute: Callable[[Array], Array],
    derivative: Callable[[Tensor, Tensor], Tensor],
    allowed: Sequence[DType] = INEXACT,
) -> Elementwise:
    """Declares `y = compute(x)`, whose slope is `derivative(x, y)`."""
    op = unary(name, compute, allowed)
    op.gradient(lambda grad, output, x: grad * casting.conj(derivative(x, output)))
    return op


exp = smooth("Exp", np.exp, lambda x, y: y)
expm1 = smooth("Expm1", np.expm1, lambda x, y: exp(x))
sin = smooth("Sin", np.sin, lambda x, y: cos(x))
cos = smooth("Cos", np.cos, lambda x, y: -sin(x))

log = unary("Log", np.log, INEXACT)
log.gradient(lambda grad, output, x: grad / casting.conj(x))

log1p = unary("Log1p", np.log1p, INEXACT)
log1p.gradient(lambda grad, output, x: grad / (1 + casting.conj(x)))


@formula("TanhGrad", "T, T -> z: T", T=INEXACT)
def tanh_grad(y: Tensor, dy: Tensor) -> Tensor:
    return dy * (1 - y * y)


tanh = unary("Tanh", np.tanh, INEXACT)
tanh.gradient(lambda grad, output, x: tanh_grad(casting.conj(output), grad))


def _logistic(x: Array) -> Array:
    """`1 / (1 + exp(-x))`."""
    return np.reciprocal(np.exp(-x) + 1)


@formula("SigmoidGrad", "T, T -> z: T", T=INEXACT)
def sigmoid_grad(y: Tensor, dy: Tensor) -> Tensor:
    return dy * y * (1 - y)


sigmoid = unary("Sigmoid", _logistic, INEXACT)
sigmoid.gradient(lambda grad, output, x: sigmoid_grad(casting.conj(output), grad))


def each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    """Maps a function of the standard library over an array, which spares importing SciPy."""
    return lambda x: np.fromiter(map(function, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def _erf_slope(x: Tensor) -> Tensor:
    return 2 / math.sqrt(math.pi) * exp(-arithmetic.square(x))


erf = smooth("Erf", each(math.erf), lambda x, y: _erf_slope(x), FLOATS)
erfc = smooth("Erfc", each(math.erfc), lambda x, y: -_erf_slope(x), FLOATS)
