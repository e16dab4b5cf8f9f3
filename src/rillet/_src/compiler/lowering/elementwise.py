"""Elementwise ops."""

from __future__ import annotations

from functools import partial
from typing import Any

from rillet._src.compiler.kernels import Expr, literal
from rillet._src.compiler.lowering.indexing import OverZeros
from rillet._src.compiler.lowering.registry import Operand, lowers
from rillet._src.compiler.values import (
    Stored,
    UnsupportedError,
    Value,
    apply,
    compare,
    converted,
    filled,
    pointwise,
    same_shape,
    widened,
)
from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.specs import Spec

# The scalar operations that a back end provides.
_PRIMITIVES = """
    Sub Mul RealDiv Maximum Minimum Neg Abs Sqrt Floor Ceil Rint Exp Expm1 Log Log1p Tanh Sigmoid Erf Erfc Sin Cos
    Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalNot
    BitwiseAnd BitwiseOr BitwiseXor Invert LeftShift RightShift SelectV2
"""
_DIVISIONS = ("FloorDiv", "FloorMod", "TruncateDiv", "TruncateMod")


def _primitive(name: str, out: Spec, *operands: Operand, **_: Any) -> Value:
    return pointwise(out.shape, out.dtype, partial(Expr, name, out.dtype), *[x.native for x in operands])


def _equality(name: str, out: Spec, x: Operand, y: Operand, *, incompatible_shape_error: bool) -> Value:
    if out.rank < max(x.spec.rank, y.spec.rank):  # The shapes do not broadcast, and the attribute allows that.
        return filled((), name == "NotEqual", out.dtype)
    return _primitive(name, out, x, y)


def _division(name: str, out: Spec, x: Operand, y: Operand) -> Value:
    divisor = y.spec.value()
    if not out.dtype.is_integer or (divisor is not None and divisor.dtype != object and divisor.all()):
        return _primitive(name, out, x, y)

    def checked(a: Expr, b: Expr) -> Expr:
        return apply(name, a, apply("require", compare("NotEqual", b, literal(0, b.dtype)), b))

    return pointwise(out.shape, out.dtype, checked, x.native, y.native, fallible=True)


for _name in _PRIMITIVES.split():
    lowers(_name)(partial(_primitive, _name))
for _name in "Equal", "NotEqual":
    lowers(_name)(partial(_equality, _name))
for _name in _DIVISIONS:
    lowers(_name)(partial(_division, _name))


@lowers("AddV2")
def _add(out: Spec, x: Operand, y: Operand) -> Value:
    """A loop that sums the gradients of slices touches only each slice."""
    total, part = x.native, y.native
    is_carried = isinstance(total, Stored) and total.buffer.kind == "temporary" and out.dtype not in dtypes.HALVES
    if is_carried and isinstance(part, OverZeros) and same_shape(total.shape, part.shape):
        return part.added_to(total)
    return _primitive("AddV2", out, x, y)


@lowers("Square")
def _square(out: Spec, x: Operand) -> Value:
    return pointwise(out.shape, out.dtype, lambda a: apply("Mul", a, a), x.native)


@lowers("Relu")
def _relu(out: Spec, x: Operand) -> Value:
    return pointwise(out.shape, out.dtype, lambda a: apply("Maximum", a, literal(0, a.dtype)), x.native)


@lowers("Sign")
def _sign(out: Spec, x: Operand) -> Value:
    def sign(a: Expr) -> Expr:
        zero, one, minus_one = (literal(number, a.dtype) for number in (0, 1, -1))
        rest = apply("SelectV2", compare("Less", a, zero), minus_one, a)  # Keeps NaN.
        return apply("SelectV2", compare("Greater", a, zero), one, rest)

    return pointwise(out.shape, out.dtype, sign, x.native)


@lowers("Pow")
def _pow(out: Spec, x: Operand, y: Operand) -> Value:
    exponent = y.spec.value()
    if exponent is not None and exponent.dtype != object and exponent.size == 1 and exponent.item() in (1, 2, 3):

        def power(a: Expr) -> Expr:
            result = a
            for _ in range(int(exponent.item()) - 1):
                result = apply("Mul", result, a)
            return result

        base = widened(x.native)
        return converted(pointwise(out.shape, base.dtype, power, base), out.dtype)
    if out.dtype.is_integer:
        raise UnsupportedError
    return _primitive("Pow", out, x, y)


@lowers("Cast")
def _cast(out: Spec, x: Operand, *, DstT: DType, Truncate: bool) -> Value:
    if Truncate and x.dtype.is_floating and DstT.is_floating:
        raise UnsupportedError
    return converted(x.native, DstT)


@lowers("Bitcast")
def _bitcast(out: Spec, x: Operand, *, type: DType) -> Value:
    # Registers hold half precision as float32, which does not keep every NaN's bits.
    if x.dtype.size != type.size or x.dtype in dtypes.HALVES:
        raise UnsupportedError
    return _primitive("Bitcast", out, x)
