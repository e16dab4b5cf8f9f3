"""Elementwise ops. Most of this file is where TensorFlow's meaning differs from StableHLO's."""

from __future__ import annotations

from typing import Any

from rillet._src.backends.stablehlo.builder import NoFormError, Value, emit
from rillet._src.backends.stablehlo.primitives import compare, convert, filled, pointwise, require, scalar, select
from rillet._src.backends.stablehlo.registry import lowers
from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.specs import Spec


@lowers(
    AddV2="add", Sub="subtract", Mul="multiply", RealDiv="divide", Maximum="maximum", Minimum="minimum", Neg="negate",
    Sqrt="sqrt", Floor="floor", Ceil="ceil", Rint="round_nearest_even", Exp="exponential", Log="log", Tanh="tanh",
    Expm1="exponential_minus_one", Log1p="log_plus_one", Sigmoid="logistic", Sin="sine", Cos="cosine", _Tan="tan",
    _Atan2="atan2", LogicalAnd="and", LogicalOr="or", LogicalNot="not", BitwiseAnd="and", BitwiseOr="or",
    BitwiseXor="xor", Invert="not", SelectV2="select", Complex="complex", Real="real", Imag="imag", ComplexAbs="abs",
    Erf="chlo.erf", Erfc="chlo.erfc", _Asin="chlo.asin", _Acos="chlo.acos", _Atan="chlo.atan", _Sinh="chlo.sinh",
    _Cosh="chlo.cosh", _Asinh="chlo.asinh", _Acosh="chlo.acosh", _Atanh="chlo.atanh", Lgamma="chlo.lgamma",
)  # fmt: skip
def _direct(op: str, out: Spec, *operands: Value, **_: Any) -> Value:
    return pointwise(op, *operands, dtype=out.dtype)


@lowers(Equal="EQ", NotEqual="NE", Less="LT", LessEqual="LE", Greater="GT", GreaterEqual="GE")
def _comparison(direction: str, out: Spec, x: Value, y: Value, **_: Any) -> Value:
    if out.rank < max(len(x.dims), len(y.dims)):  # The shapes do not broadcast, and an attribute allows that.
        return scalar(direction == "NE", dtypes.bool_)
    return compare(direction, x, y)


@lowers("Square")
def _square(out: Spec, x: Value) -> Value:
    return pointwise("multiply", x, x)


@lowers("Relu")
def _relu(out: Spec, x: Value) -> Value:
    return pointwise("maximum", x, scalar(0, x.dtype))


@lowers("Abs")
def _abs(out: Spec, x: Value) -> Value:
    return x if x.dtype.is_unsigned else pointwise("abs", x)


@lowers("Sign")
def _sign(out: Spec, x: Value) -> Value:
    return pointwise("minimum", x, scalar(1, x.dtype)) if x.dtype.is_unsigned else pointwise("sign", x)


def _parts(x: Value) -> tuple[Value, Value]:
    return pointwise("real", x, dtype=x.dtype.real_dtype), pointwise("imag", x, dtype=x.dtype.real_dtype)


def conjugate(x: Value) -> Value:
    if not x.dtype.is_complex:
        return x
    real, imaginary = _parts(x)
    return pointwise("complex", real, pointwise("negate", imaginary), dtype=x.dtype)


lowers("Conj")(lambda out, x: conjugate(x))
lowers("Angle")(lambda out, x, Tout: pointwise("atan2", *reversed(_parts(x))))


@lowers(LeftShift=True, RightShift=False)
def _shift(left: bool, out: Spec, x: Value, amount: Value) -> Value:
    amount = pointwise("clamp", scalar(0, x.dtype), amount, scalar(8 * x.dtype.size - 1, x.dtype))
    right = "shift_right_logical" if x.dtype.is_unsigned else "shift_right_arithmetic"
    return pointwise("shift_left" if left else right, x, amount)


def _overshoots(rest: Value, y: Value) -> Any:
    """Whether division toward zero, which left `rest`, went above the floor."""
    return compare("NE", rest, 0) & (compare("LT", rest, 0) ^ compare("LT", y, 0))


def _require_divisor(y: Value) -> None:
    if y.dtype.is_integer and (y.known is None or not y.known.all()):
        require(compare("NE", y, 0), "integer division by zero")


@lowers(FloorDiv=True, TruncateDiv=False)
def _quotient(floors: bool, out: Spec, x: Value, y: Value) -> Value:
    if x.dtype.is_complex:
        raise NoFormError(f"of {x.dtype.name}")
    _require_divisor(y)
    quotient = pointwise("divide", x, y)
    if x.dtype.is_floating:
        floor = pointwise("floor", quotient)
        return floor if floors else select(compare("LT", quotient, 0), pointwise("ceil", quotient), floor)
    return select(_overshoots(pointwise("remainder", x, y), y), quotient - 1, quotient) if floors else quotient


@lowers(FloorMod=True, TruncateMod=False)
def _remainder(floors: bool, out: Spec, x: Value, y: Value) -> Value:
    _require_divisor(y)
    rest = pointwise("remainder", x, y)
    return select(_overshoots(rest, y), rest + y, rest) if floors else rest


@lowers("Pow")
def _pow(out: Spec, x: Value, y: Value) -> Value:
    if not x.dtype.is_integer:
        return pointwise("power", x, y)
    # By squaring, since XLA reads only the low bits of an integer exponent.
    if y.known is None or y.known.min() < 0:
        require(compare("GE", y, 0), "an integer to a negative power")
    result = filled(out.shape, 1, x.dtype)
    for bit in range((y.dtype.max if y.known is None else int(y.known.max())).bit_length()):
        is_set = compare("NE", pointwise("and", y, scalar(1 << bit, y.dtype)), 0)
        result, x = select(is_set, result * x, result), pointwise("multiply", x, x)
    return result


@lowers("Cast")
def _cast(out: Spec, x: Value, *, DstT: DType, Truncate: bool) -> Value:
    if Truncate and x.dtype in dtypes.INEXACT and DstT in dtypes.INEXACT and DstT is not x.dtype:
        raise NoFormError("with Truncate")
    if x.dtype.is_complex and not DstT.is_complex:
        x = _parts(x)[0]
    if DstT.is_bool:
        return compare("NE", x, 0)
    if x.dtype.is_floating and DstT.is_integer and DstT is not dtypes.uint64:
        # As x86 does it, where XLA would saturate: out of range is the lowest wide integer, and narrowing wraps.
        wide = dtypes.int64 if DstT in (dtypes.int64, dtypes.uint32) else dtypes.int32
        x = convert(x, dtypes.float32) if x.dtype in dtypes.HALVES else x
        x = select(compare("LT", x, -float(wide.min)), convert(x, wide), wide.min)
    return convert(x, DstT)


@lowers("Bitcast")
def _bitcast(out: Spec, x: Value, *, type: DType) -> Value:
    if x.dtype.is_complex or type.is_complex:
        raise NoFormError("of complex numbers")
    return emit("bitcast_convert", out, x)
