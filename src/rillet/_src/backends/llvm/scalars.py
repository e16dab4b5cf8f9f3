"""The kernel IR's elementwise ops, and how each dtype is held.

In registers, bool is `i1`, and half precision is a `float` that is rounded after every op.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from rillet._src.backends.llvm import functions
from rillet._src.backends.llvm.builder import BITS, Val, greater, lesser
from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType


def register_kind(dtype: DType) -> str:
    if dtype.is_floating:
        return "double" if dtype is dtypes.float64 else "float"
    return "i1" if dtype.is_bool else f"i{8 * dtype.size}"


def memory_kind(dtype: DType) -> str:
    special = {dtypes.bool_: "i8", dtypes.float16: "i16", dtypes.bfloat16: "i16"}
    return special.get(dtype) or register_kind(dtype)


def from_memory(x: Val, dtype: DType) -> Val:
    if dtype is dtypes.float16:
        return x.to("bitcast", "half").to("fpext", "float")
    if dtype is dtypes.bfloat16:
        return (x.to("zext", "i32") << 16).to("bitcast", "float")
    return x.differs(0) if dtype.is_bool else x


def to_memory(x: Val, dtype: DType) -> Val:
    if dtype is dtypes.float16:
        return x.to("fptrunc", "half").to("bitcast", "i16")
    if dtype is dtypes.bfloat16:  # Inline, since LLVM's routine for this does not link.
        bits = x.to("bitcast", "i32")
        nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return x.differs(x).select(bits >> 16 | 0x40, nearest_even).to("trunc", "i16")
    return x.to("zext", "i8") if dtype.is_bool else x


def _resized(x: Val, kind: str, signed: bool) -> Val:
    return x.to("trunc" if BITS[kind] < BITS[x.kind] else "sext" if signed else "zext", kind)


def _cast(x: Val, source: DType, target: DType) -> Val:
    kind, signed = register_kind(target), source in dtypes.SIGNED
    if target.is_bool:
        return x.differs(0)
    if target.is_floating:
        widens = kind == "double"
        return x.to(
            ("fpext" if widens else "fptrunc") if source.is_floating else "sitofp" if signed else "uitofp", kind
        )
    if not source.is_floating:
        return _resized(x, kind, signed)
    # As C compilers do it. Out of range, the result is the processor's, and `freeze` keeps it from spreading as poison.
    wide = x.to("fptosi", "i64" if target.size == 8 or target is dtypes.uint32 else "i32")
    if target is dtypes.uint64:
        wide = (x < 2.0**63).select(wide, x.to("fptoui", "i64"))
    return _resized(x.builder.pure(f"freeze {wide}", wide.kind, wide.lanes), kind, signed=True)


def _extreme(largest: bool, dtype: DType, a: Val, b: Val) -> Val:
    if not a.is_float:
        return a.builder.intrinsic(("u" if dtype.is_unsigned else "s") + ("max" if largest else "min"), a, b)
    # One instruction on x86, which keeps NaN in `a`. Only a `b` that may be NaN needs more.
    result = (greater if largest else lesser)(b, a)
    is_number = "%" not in b.text and "0x7ff8" not in b.text and "0xfff8" not in b.text
    return result if is_number else b.differs(b).select(b, result)


def _ordering(predicate: str, dtype: DType, a: Val, b: Val) -> Val:
    return a.builder.compare(("o" if a.is_float else "u" if dtype.is_unsigned else "s") + predicate, a, b)


def _shift(left: bool, dtype: DType, x: Val, amount: Val) -> Val:
    amount = _extreme(
        False,
        dtype,
        _extreme(True, dtype, amount, x.builder.constant(0, x.kind)),
        x.builder.constant(BITS[x.kind] - 1, x.kind),
    )
    return x.builder.binary("shl" if left else "lshr" if dtype.is_unsigned else "ashr", x, amount)


def _divide(floors: bool, remainder: bool, dtype: DType, x: Val, y: Val) -> Val:
    b = x.builder
    x, y = b.alike(x, y)
    if x.is_float:
        if not remainder:
            return b.intrinsic("floor" if floors else "trunc", x / y)
        quotient, rest = x, functions.remainder(x, y)
    elif dtype.is_unsigned:
        return b.binary("urem" if remainder else "udiv", x, y.equals(0).select(1, y))
    else:
        # Dividing by 0, or the smallest integer by -1, would trap. The former has already failed the call.
        safe = (y.equals(0) | y.equals(-1)).select(1, y)
        quotient = y.equals(-1).select(-x, b.binary("sdiv", x, safe))
        rest = x - quotient * y
    if not floors:
        return rest if remainder else quotient
    too_far = rest.differs(0) & ((rest < 0) ^ (y < 0))
    return too_far.select(rest + y, rest) if remainder else too_far.select(quotient - 1, quotient)


def _magnitude(dtype: DType, x: Val) -> Val:
    return functions.magnitude(x) if x.is_float else x if dtype.is_unsigned else (x < 0).select(-x, x)


def _intrinsic(name: str) -> Callable[[Val], Val]:
    return lambda x: x.builder.intrinsic(name, x)


_PLAIN: dict[str, Callable[..., Val]] = {
    "AddV2": operator.add, "Sub": operator.sub, "Mul": operator.mul, "RealDiv": operator.truediv, "Neg": operator.neg,
    "LogicalAnd": operator.and_, "LogicalOr": operator.or_, "LogicalNot": operator.invert,
    "BitwiseAnd": operator.and_, "BitwiseOr": operator.or_, "BitwiseXor": operator.xor, "Invert": operator.invert,
    "Equal": Val.equals, "NotEqual": Val.differs, "SelectV2": Val.select,
    "Sqrt": _intrinsic("sqrt"), "Floor": _intrinsic("floor"), "Ceil": _intrinsic("ceil"), "Rint": _intrinsic("rint"),
    "Sin": functions.sin, "Cos": functions.cos,
    "Exp": functions.exp, "Expm1": functions.expm1, "Log": functions.log, "Log1p": functions.log1p,
    "Tanh": functions.tanh, "Sigmoid": functions.sigmoid, "Erf": functions.erf, "Erfc": functions.erfc,
    "Pow": functions.power,
}  # fmt: skip
# These also need the inputs' dtype, and take it after their own first arguments.
_TYPED: dict[str, tuple[Any, ...]] = {
    "Maximum": (_extreme, True), "Minimum": (_extreme, False), "Abs": (_magnitude,),
    "Less": (_ordering, "lt"), "LessEqual": (_ordering, "le"),
    "Greater": (_ordering, "gt"), "GreaterEqual": (_ordering, "ge"),
    "LeftShift": (_shift, True), "RightShift": (_shift, False),
    "FloorDiv": (_divide, True, False), "FloorMod": (_divide, True, True),
    "TruncateDiv": (_divide, False, False), "TruncateMod": (_divide, False, True),
}  # fmt: skip


def operate(op: str, dtype: DType, source: DType, *args: Val) -> Val:
    """`source` is the dtype of the last argument."""
    if op == "Bitcast":
        return from_memory(args[0].to("bitcast", memory_kind(dtype)), dtype)
    if op == "Cast":
        result = _cast(args[0], source, dtype)
    elif op in _PLAIN:
        result = _PLAIN[op](*args)
    else:
        function, *options = _TYPED[op]
        result = function(*options, source, *args)
    return from_memory(to_memory(result, dtype), dtype) if dtype in dtypes.HALVES and op != "SelectV2" else result
