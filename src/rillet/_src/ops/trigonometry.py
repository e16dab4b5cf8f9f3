"""The tangent, the hyperbolic functions, and the inverses of both families.

Eager calls use NumPy's. In a graph each is a formula of core ops, which compiles and fuses.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.context import executing_eagerly
from rillet._src.core.dtypes import FLOATS, INEXACT
from rillet._src.core.elementwise import binary, broadcast_shape, formula, same_shape, unary
from rillet._src.core.op import Op
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, casting, logic, transcendental

# From here on, `1 + x * x` rounds to `x * x` even in float64.
_HUGE = 2.0**28


def _define(name: str, ufunc: np.ufunc, body: Callable[[Tensor], Tensor], slope: Callable[[Tensor], Tensor]) -> Op:
    on_host = unary(f"_{name}", ufunc, INEXACT)

    @formula(name, "T -> y: T", T=INEXACT, shape=same_shape)
    def op(x: Tensor) -> Tensor:
        return on_host(x) if x.dtype.is_complex or executing_eagerly() else body(x)

    op.gradient_rule = on_host.gradient_rule = lambda grad, output, x: grad * casting.conj(slope(x))
    return op


def _has_minus_sign(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)


def _angle(y: Tensor, x: Tensor) -> Tensor:
    height, width = abs(y), abs(x)
    low, high = arithmetic.minimum(height, width), arithmetic.maximum(height, width)
    # Equal sides are the diagonal, even when both are infinite. Both zero is the axis.
    tangent = logic.select(logic.equal(low, high), arithmetic.sign(low), low / high)
    for _ in range(2):  # Halving the angle twice leaves a short Taylor series.
        tangent = tangent / (1 + arithmetic.sqrt(1 + tangent * tangent))
    terms = range(11 if x.dtype is dtypes.float64 else 5)
    angle = tangent * arithmetic.polyval([4 * (-1) ** n / (2 * n + 1) for n in reversed(terms)], tangent * tangent)
    angle = logic.select(height > width, math.pi / 2 - angle, angle)
    angle = logic.select(_has_minus_sign(x), math.pi - angle, angle)
    return logic.select(_has_minus_sign(y), -angle, angle)


_atan2_on_host = binary("_Atan2", np.arctan2, FLOATS)


@formula("Atan2", "T, T -> z: T", T=FLOATS, shape=broadcast_shape)
def atan2(y: Tensor, x: Tensor) -> Tensor:
    """The angle of the point `(x, y)`, in `[-pi, pi]`."""
    return _atan2_on_host(y, x) if executing_eagerly() else _angle(y, x)


@atan2.gradient
@_atan2_on_host.gradient
def _atan2_gradient(grad: Tensor, output: Tensor, y: Tensor, x: Tensor) -> arithmetic.Gradients:
    return arithmetic.chained(grad / (x * x + y * y), y, x, lambda: x, lambda: -y)


def _other_leg(x: Tensor) -> Tensor:
    """`sqrt(1 - x * x)`, without its cancellation near 1."""
    return arithmetic.sqrt((1 - x) * (1 + x))


def _cosh(x: Tensor) -> Tensor:
    root = transcendental.exp(0.5 * abs(x))  # exp(x) overflows a little before half of it does.
    return 0.5 * root * root + 0.5 / root / root


def _sinh(x: Tensor) -> Tensor:
    return _cosh(x) * transcendental.tanh(x)


def _asinh(x: Tensor) -> Tensor:
    size = abs(x)
    moderate = transcendental.log1p(size + x * x / (1 + arithmetic.sqrt(1 + x * x)))
    return arithmetic.sign(x) * logic.select(size < _HUGE, moderate, transcendental.log(size) + math.log(2))


def _acosh(x: Tensor) -> Tensor:
    moderate = transcendental.log1p((x - 1) + arithmetic.sqrt(x - 1) * arithmetic.sqrt(x + 1))
    return logic.select(x < _HUGE, moderate, transcendental.log(x) + math.log(2))


def _atanh(x: Tensor) -> Tensor:
    return 0.5 * (transcendental.log1p(x) - transcendental.log1p(-x))


def _tan(x: Tensor) -> Tensor:
    return transcendental.sin(x) / transcendental.cos(x)


tan = _define("Tan", np.tan, _tan, lambda x: 1 / arithmetic.square(transcendental.cos(x)))
asin = _define("Asin", np.arcsin, lambda x: _angle(x, _other_leg(x)), lambda x: 1 / _other_leg(x))
acos = _define("Acos", np.arccos, lambda x: _angle(_other_leg(x), x), lambda x: -1 / _other_leg(x))
atan = _define("Atan", np.arctan, lambda x: atan2(x, 1), lambda x: 1 / (1 + x * x))
sinh: Op = _define("Sinh", np.sinh, _sinh, lambda x: cosh(x))
cosh: Op = _define("Cosh", np.cosh, _cosh, lambda x: sinh(x))
asinh: Op = _define("Asinh", np.arcsinh, _asinh, lambda x: 1 / cosh(asinh(x)))
acosh: Op = _define("Acosh", np.arccosh, _acosh, lambda x: 1 / sinh(acosh(x)))
atanh = _define("Atanh", np.arctanh, _atanh, lambda x: 1 / ((1 - x) * (1 + x)))
