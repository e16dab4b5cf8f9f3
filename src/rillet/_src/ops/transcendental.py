"""Exponentials, logarithms, sines and the error function."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import FLOATS, INEXACT, DType
from rillet._src.core.elementwise import LARGE, Elementwise, formula, unary
from rillet._src.core.overloads import overloadable
from rillet._src.core.specs import Array
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, casting, logic
from rillet._src.ops.tabulation import tabulated

_ERF_SCALE = 2 / math.sqrt(math.pi)
_SLOW_FROM = 160  # From this many elements on, Python takes longer than a call of compiled code.


def smooth(
    name: str,
    compute: Callable[[Array], Array],
    derivative: Callable[[Tensor, Tensor], Tensor],
    allowed: Sequence[DType] = INEXACT,
    large: int = LARGE,
) -> Elementwise:
    """Declares `y = compute(x)`, whose slope is `derivative(x, y)`."""
    op = unary(name, compute, allowed, large=large)
    op.gradient(lambda grad, output, x: grad * casting.conj(derivative(x, output)))
    return op


exp = smooth("Exp", np.exp, lambda x, y: y)
expm1 = smooth("Expm1", np.expm1, lambda x, y: exp(x))
sin = smooth("Sin", np.sin, lambda x, y: cos(x))
cos: Elementwise = smooth("Cos", np.cos, lambda x, y: -sin(x))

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


def _one_by_one(function: Callable[[float], float]) -> Callable[[Array], Array]:
    """The standard library's `erf` or `erfc` on arrays, which spares importing SciPy."""
    return lambda x: np.fromiter(map(function, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def _erf_slope(x: Tensor) -> Tensor:
    return _ERF_SCALE * exp(-arithmetic.square(x))


erf = smooth("Erf", _one_by_one(math.erf), lambda x, y: _erf_slope(x), FLOATS, _SLOW_FROM)
erfc = smooth("Erfc", functools.partial(tabulated, _one_by_one(math.erfc)), lambda x, y: -_erf_slope(x), FLOATS)


@overloadable
def log_sigmoid(x: Any, name: str | None = None) -> Tensor:
    """`log(sigmoid(x))`, accurate far from zero too."""
    x = convert_to_tensor(x)
    is_negative = x < 0
    tail = log1p(exp(logic.select(is_negative, x, -x)))
    return arithmetic.subtract(logic.select(is_negative, x, 0), tail, name=name)


def _unless_zero(x: Tensor, value: Tensor) -> Tensor:
    return logic.select(logic.equal(x, 0), 0, value)


def _slope_by_x(x: Tensor, slope: Tensor) -> Tensor:
    """Where a zero `x` hides an infinity or a NaN from the result, it hides it from the gradient too."""
    return logic.select(logic.is_finite(arithmetic.abs(slope)), slope, _unless_zero(x, slope))


@formula("Xlogy", "T, T -> z: T", T=INEXACT)
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    """`x * log(y)`, or 0 where `x` is 0."""
    return _unless_zero(x, x * log(y))


@xlogy.gradient
def _xlogy_gradient(grad: Tensor, output: Tensor, x: Tensor, y: Tensor) -> arithmetic.Gradients:
    return arithmetic.chained(grad, x, y, lambda: _slope_by_x(x, log(y)), lambda: xdivy(x, y))


@formula("Xlog1py", "T, T -> z: T", T=INEXACT)
def xlog1py(x: Tensor, y: Tensor) -> Tensor:
    """`x * log(1 + y)`, or 0 where `x` is 0."""
    return _unless_zero(x, x * log1p(y))


@xlog1py.gradient
def _xlog1py_gradient(grad: Tensor, output: Tensor, x: Tensor, y: Tensor) -> arithmetic.Gradients:
    return arithmetic.chained(grad, x, y, lambda: _slope_by_x(x, log1p(y)), lambda: xdivy(x, 1 + y))


@formula("Xdivy", "T, T -> z: T", T=INEXACT)
def xdivy(x: Tensor, y: Tensor) -> Tensor:
    """`x / y`, or 0 where `x` is 0."""
    return _unless_zero(x, x / y)


@xdivy.gradient
def _xdivy_gradient(grad: Tensor, output: Tensor, x: Tensor, y: Tensor) -> arithmetic.Gradients:
    return arithmetic.chained(grad, x, y, lambda: _slope_by_x(x, 1 / y), lambda: -xdivy(output, y))
