"""Comparisons, logical and bitwise ops, and selection."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import FLOATS, INTEGERS, NUMBERS, QUANTIZED, REALS
from rillet._src.core.elementwise import Elementwise, binary, broadcast_shape, formula, unary
from rillet._src.core.errors import InvalidArgumentError, invalid
from rillet._src.core.op import Op, composite, kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, merge, merge_shapes
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, casting, shaping

_BOOL = (dtypes.bool_,)


def _equality_shape(x: Spec, y: Spec, *, incompatible_shape_error: bool) -> Shape | None:
    if incompatible_shape_error:
        return broadcast_shape(x, y)
    if any(UNKNOWN in (a, b) and 1 not in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1])):
        return None
    try:
        return broadcast_shape(x, y)
    except InvalidArgumentError:
        return ()


def _equality(name: str, compare: np.ufunc) -> Elementwise:
    def function(x: Array, y: Array, *, incompatible_shape_error: bool = True) -> Any:
        try:
            return compare(x, y)
        except ValueError:  # The shapes do not broadcast, and the attribute allows that.
            return compare(0, 1)

    allowed = (*NUMBERS, *QUANTIZED, dtypes.bool_, dtypes.string)
    return Elementwise(
        name, "T, T -> z: bool", function, compare, T=allowed, shape=_equality_shape, differentiable=False
    )


equal = _equality("Equal", np.equal)
not_equal = _equality("NotEqual", np.not_equal)
equal.name_first = not_equal.name_first = True
less = binary("Less", np.less, REALS, predicate=True, differentiable=False)
less_equal = binary("LessEqual", np.less_equal, REALS, predicate=True, differentiable=False)
greater = binary("Greater", np.greater, REALS, predicate=True, differentiable=False)
greater_equal = binary("GreaterEqual", np.greater_equal, REALS, predicate=True, differentiable=False)


@composite("ApproximateEqual", "T, T -> z: bool", T=NUMBERS, differentiable=False)
def _approximate_equal(x: Tensor, y: Tensor, *, tolerance: float = 1e-5) -> Tensor:
    merge_shapes(x.spec.shape, y.spec.shape)
    if x.dtype.is_integer:
        x, y = casting.cast(x, dtypes.float64), casting.cast(y, dtypes.float64)
    return arithmetic.abs(x - y) < tolerance


@formula("IsNan", "T -> y: bool", T=FLOATS, differentiable=False)
def is_nan(x: Tensor) -> Tensor:
    """Whether each element is NaN."""
    return not_equal(x, x)


@formula("IsInf", "T -> y: bool", T=FLOATS, differentiable=False)
def is_inf(x: Tensor) -> Tensor:
    """Whether each element is infinite."""
    return equal(arithmetic.abs(x), math.inf)


@formula("IsFinite", "T -> y: bool", T=FLOATS, differentiable=False)
def is_finite(x: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return arithmetic.abs(x) < math.inf


logical_and = binary("LogicalAnd", np.logical_and, _BOOL, differentiable=False)
logical_or = binary("LogicalOr", np.logical_or, _BOOL, differentiable=False)
logical_not = unary("LogicalNot", np.logical_not, _BOOL, differentiable=False)


def logical_xor(x: Any, y: Any, name: str | None = "LogicalXor") -> Tensor:
    """Whether exactly one of `x` and `y` is true."""
    return logical_and(logical_or(x, y), logical_not(logical_and(x, y)), name=name)


def _shift(ufunc: np.ufunc) -> Callable[[Array, Array], Array]:
    # As in TensorFlow, an amount that is negative or too large counts as the nearest valid one.
    return lambda x, y: ufunc(x, np.minimum(np.maximum(y, 0), 8 * x.itemsize - 1))


bitwise_and = binary("BitwiseAnd", np.bitwise_and, INTEGERS, differentiable=False)
bitwise_or = binary("BitwiseOr", np.bitwise_or, INTEGERS, differentiable=False)
bitwise_xor = binary("BitwiseXor", np.bitwise_xor, INTEGERS, differentiable=False)
invert = unary("Invert", np.invert, INTEGERS, differentiable=False)
left_shift = binary("LeftShift", _shift(np.left_shift), INTEGERS, differentiable=False)
right_shift = binary("RightShift", _shift(np.right_shift), INTEGERS, differentiable=False)


@formula("PopulationCount", "T -> y: uint8", T=INTEGERS, differentiable=False)
def population_count(x: Tensor) -> Tensor:
    """The number of bits that are set."""
    bits = casting.cast(x, f"uint{8 * x.dtype.size}")
    width, ones = 1, int(bits.dtype.max)
    while width < 8 * x.dtype.size:  # Each round adds up neighbouring fields of this many bits.
        mask = ones // (2**width + 1)
        bits = (bits & mask) + (right_shift(bits, width) & mask)
        width *= 2
    return casting.cast(bits, dtypes.uint8)


def _logical_or_bitwise(logical: Callable[..., Tensor], bitwise: Op) -> Callable[..., Tensor]:
    return lambda x, *y: (logical if convert_to_tensor(x).dtype.is_bool else bitwise)(x, *y)


either_and = _logical_or_bitwise(logical_and, bitwise_and)
either_or = _logical_or_bitwise(logical_or, bitwise_or)
either_xor = _logical_or_bitwise(logical_xor, bitwise_xor)
either_not = _logical_or_bitwise(logical_not, invert)


@kernel("SelectV2", "bool, T, T -> T", shape=broadcast_shape)
def select(condition: Array, t: Array, e: Array) -> Array:
    """`t` where the condition holds, and `e` elsewhere. All three broadcast."""
    return np.where(condition, t, e)


@select.gradient
def _select_gradient(grad: Tensor, output: Tensor, condition: Tensor, t: Tensor, e: Tensor) -> tuple[Any, ...]:
    return (
        None,
        lambda: arithmetic.unbroadcast(select(condition, grad, 0), t, condition, e),
        lambda: arithmetic.unbroadcast(select(condition, 0, grad), e, condition, t),
    )


def _select_v1_shape(condition: Spec, x: Spec, y: Spec) -> Shape | None:
    known = [spec.shape for spec in (x, y) if spec.dims is not None]
    if not known:
        return condition.dims if condition.dims is not None and condition.rank > 1 else None
    shape = merge_shapes(known[0], known[-1], "the shapes of `x` and `y`")
    if not condition.dims:
        return shape
    if condition.rank == 1 and shape:
        return (merge(condition.shape[0], shape[0], "the sizes of `condition` and of the first axis"), *shape[1:])
    if condition.rank != len(shape):
        raise invalid(f"`condition` has shape {list(condition.shape)}: neither a vector nor shaped like {list(shape)}.")
    return merge_shapes(condition.shape, shape, "the shapes of `condition` and `x`")


@composite("Select", "bool, T, T -> T", shape=_select_v1_shape)
def select_v1(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Selects without broadcasting, except that a scalar picks all and a vector picks rows."""
    _select_v1_shape(condition.spec, x.spec, y.spec)
    if len(condition.shape) == 1 < len(x.shape):
        condition = shaping.reshape(condition, [-1] + [1] * (len(x.shape) - 1))
    return select(condition, x, y)
