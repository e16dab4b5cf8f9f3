"""Elementwise arithmetic and rounding."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor, holds_tensor
from rillet._src.core.dtypes import FLOATS, INEXACT, NUMBERS, REALS, SIGNED
from rillet._src.core.elementwise import Elementwise, binary, broadcast_shape, formula, unary
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite, kernel
from rillet._src.core.overloads import overloadable
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, broadcast, dims_of, merge_shapes
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.ops import basic, casting, creation, logic, reductions, shaping, transcendental

Gradients: TypeAlias = tuple[Callable[[], Tensor | None], ...]


def _broadcast_axes(s0: Sequence[Any], s1: Sequence[Any]) -> list[list[int]]:
    rank = len(broadcast(s0, s1))
    if len(s0) == len(s1) and all((a == 1) == (b == 1) for a, b in zip(s0, s1)):
        return [[], []]
    return [[axis for axis, size in enumerate([1] * (rank - len(s)) + list(s)) if size == 1] for s in (s0, s1)]


@kernel("BroadcastGradientArgs", "T, T -> r0: T, r1: T", T=dtypes.INDICES, differentiable=False)
def broadcast_gradient_args(s0: Array, s1: Array) -> list[list[int]]:
    """For each of two shapes, the axes along which it is repeated when they broadcast."""
    return _broadcast_axes(s0.tolist(), s1.tolist())


@broadcast_gradient_args.shape
def _broadcast_gradient_args_shape(s0: Spec, s1: Spec) -> list[Shape]:
    if UNKNOWN in (*s0.with_rank(1, "s0"), *s1.with_rank(1, "s1")) or UNKNOWN in (*s0.sizes(), *s1.sizes()):
        return [(UNKNOWN,), (UNKNOWN,)]
    return [(len(axes),) for axes in _broadcast_axes(s0.sizes(), s1.sizes())]


def unbroadcast(grad: Tensor, like: Tensor, *others: Tensor) -> Tensor:
    """Sums `grad` down to the shape of `like`.

    `others`, if given, are all that `like` was broadcast with. They can show that an unknown size was not stretched.
    """
    if type(grad) is EagerTensor and type(like) is EagerTensor:
        have, want = grad.array.shape, like.array.shape
        if have == want:
            return grad
        if have[1:] == want:  # A bias.
            return reductions.sum_of_rows(grad)
    partners = [other.shape.as_list() for other in others if other is not like]
    if others and not any(partners):
        return grad
    sizes, full = like.shape.as_list(), grad.shape.as_list()
    if not sizes:
        return reductions.reduce_sum(grad) if full else grad
    if len(full) > len(sizes):
        grad = reductions.reduce_sum(grad, tuple(range(len(full) - len(sizes))))
    suspects = [
        axis
        for axis in range(-len(sizes), 0)
        if sizes[axis] in (1, None) and full[axis] != 1
        if not others or any(len(partner) >= -axis and partner[axis] != 1 for partner in partners)
    ]
    if all(sizes[axis] == 1 for axis in suspects):
        return reductions.reduce_sum(grad, tuple(suspects), keepdims=True) if suspects else grad
    shape = shaping.shape(like)
    axes = broadcast_gradient_args(shape, shaping.shape(grad))[0]
    return shaping.reshape(reductions.sum_op(grad, axes, keep_dims=True), shape)


def chained(grad: Tensor, x: Tensor, y: Tensor, by_x: Callable[[], Tensor], by_y: Callable[[], Tensor]) -> Gradients:
    """The gradients of a function of two inputs that broadcast, from its partial derivatives."""
    return (
        lambda: unbroadcast(grad * casting.conj(by_x()), x, y),
        lambda: unbroadcast(grad * casting.conj(by_y()), y, x),
    )


def operands(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Both as tensors. A plain value takes the other's dtype if it can."""
    if holds_tensor(y) and not holds_tensor(x):
        y = convert_to_tensor(y)
        return convert_to_tensor(x, dtype_hint=y.dtype), y
    x = convert_to_tensor(x)
    return x, convert_to_tensor(y, dtype_hint=x.dtype)


def with_values(sparse: Any, values: Any) -> Any:
    """`IndexedSlices`, or a sparse or ragged tensor, with other values in the same places."""
    if hasattr(sparse, "with_values"):
        return sparse.with_values(values)
    return type(sparse)(values=values, indices=sparse.indices, dense_shape=sparse.dense_shape)


def quick(op: Elementwise) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Lets the small eager calls that are just `op` skip a wrapper."""
    return lambda wrapper: functools.wraps(wrapper)(op.quick_or(wrapper))


add_op = binary("AddV2", np.add, NUMBERS)
_add_strings = binary("_AddStrings", np.add, (dtypes.string,), differentiable=False)


@add_op.gradient
def _add_gradient(grad: Tensor, output: Tensor, x: Tensor, y: Tensor) -> Any:
    if type(grad) is type(x) is EagerTensor and grad.array.shape == x.array.shape:
        return grad, lambda: unbroadcast(grad, y, x)
    return lambda: unbroadcast(grad, x, y), lambda: unbroadcast(grad, y, x)


@composite("Add", "T, T -> z: T", T=(*NUMBERS, dtypes.string))
def _add_v1(x: Tensor, y: Tensor) -> Tensor:
    return _add_strings(x, y) if x.dtype is dtypes.string else add_op(x, y)


@quick(add_op)
@overloadable
def add(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Adds numbers, or joins strings."""
    if not (isinstance(x, Tensor) and isinstance(y, Tensor)):
        x, y = operands(x, y)
    return (_add_v1 if x.dtype is dtypes.string else add_op)(x, y, name=name)


def _common_shape(inputs: list[Spec], shape: TensorShape = TensorShape(None)) -> Spec:
    if not inputs:
        raise invalid("needs at least one input.")
    shapes = [dims for dims in (dims_of(shape), *(x.dims for x in inputs)) if dims is not None]
    return Spec(inputs[0].dtype, functools.reduce(merge_shapes, shapes) if shapes else None, inputs[0].contents)


@kernel("_AddVariants", "variant, variant -> variant", shape=lambda x, y: x)
def _add_variants(x: Array, y: Array) -> Array:
    """Adds the gradients of tensor lists and optionals, by their own `+`. `None` is the empty variant."""
    total = np.empty(x.shape, object)
    for index in np.ndindex(x.shape):
        first, second = x[index], y[index]
        if first is None or second is None:
            total[index] = second if first is None else first
        elif type(first) is type(second) and hasattr(first, "__add__"):
            total[index] = first + second
        else:
            raise invalid(f"cannot add a {type(first).__name__} and a {type(second).__name__}.")
    return total


@composite("AddN", "N*T -> sum: T", T=(*NUMBERS, dtypes.variant), shape=_common_shape, widen=True)
def add_n_op(inputs: list[Tensor]) -> Tensor:
    _common_shape([x.spec for x in inputs])
    return functools.reduce(_add_variants if inputs[0].dtype is dtypes.variant else add_op, inputs)


@add_n_op.gradient
def _add_n_gradient(grad: Tensor, output: Tensor, inputs: list[Tensor]) -> tuple[list[Tensor]]:
    return ([grad] * len(inputs),)


@composite("AccumulateNV2", "N*T -> sum: T", T=NUMBERS, shape=_common_shape)
def _accumulate_n_op(inputs: list[Tensor], *, shape: TensorShape) -> Tensor:
    _common_shape([x.spec for x in inputs], shape)
    return add_n_op(inputs)


@overloadable
def add_n(inputs: Any, name: str | None = None) -> Tensor:
    """The sum of a list of tensors of one shape."""
    inputs = list(inputs) if hasattr(inputs, "__iter__") and not isinstance(inputs, Tensor) else None
    if not inputs:
        raise ValueError("add_n takes a list of at least one tensor.")
    return add_n_op(inputs, name=name)


def accumulate_n(inputs: Any, shape: Any = None, tensor_dtype: Any = None, name: str | None = None) -> Tensor:
    """`add_n`, with a check of the result's shape and dtype."""
    total = add_n(inputs, name)
    if tensor_dtype is not None and total.dtype != tensor_dtype:
        raise TypeError(f"`tensor_dtype` is {tensor_dtype!r}, but the inputs are {total.dtype.name}.")
    total.set_shape(shape)
    return total


subtract = binary("Sub", np.subtract, NUMBERS)


@subtract.gradient
def _subtract_gradient(grad: Tensor, output: Tensor, x: Tensor, y: Tensor) -> Gradients:
    return lambda: unbroadcast(grad, x, y), lambda: -unbroadcast(grad, y, x)


multiply = binary("Mul", np.multiply, NUMBERS)


@multiply.gradient
def _multiply_gradient(grad: Tensor, output: Tensor, x: Tensor, y: Tensor) -> Gradients:
    return chained(grad, x, y, lambda: y, lambda: x)


def multiply_or_and(x: Tensor, y: Tensor) -> Tensor:
    return logic.logical_and(x, y) if x.dtype.is_bool else multiply(x, y)


real_div = binary("RealDiv", np.divide, INEXACT)


def _quotient_gradients(divide: Callable[..., Tensor], grad: Tensor, output: Tensor, x: Tensor, y: Tensor) -> Gradients:
    return (
        lambda: unbroadcast(divide(grad, casting.conj(y)), x, y),
        lambda: -unbroadcast(grad * casting.conj(divide(output, y)), y, x),
    )


real_div.gradient(functools.partial(_quotient_gradients, real_div))


def _as_fractions(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    x, y = operands(x, y)
    if x.dtype.base_dtype is not y.dtype.base_dtype:
        raise TypeError(f"`x` and `y` must have one dtype, but are {x.dtype.name} and {y.dtype.name}.")
    if not x.dtype.is_integer:
        return x, y
    dtype = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
    return casting.cast(x, dtype), casting.cast(y, dtype)


@quick(real_div)
@overloadable
def truediv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Divides as Python 3 does: integers give floats."""
    return real_div(*_as_fractions(x, y), name=name)


divide = truediv


def _is_integer_division(x: Array, y: Array) -> bool:
    if x.dtype.kind not in "iu":
        return False
    if x.size and not y.all():
        raise invalid("integer division by zero.")
    return True


def _floor_divide(x: Array, y: Array) -> Array:
    """Divides, rounding down."""
    return np.floor_divide(x, y) if _is_integer_division(x, y) else np.floor(x / y)


def _truncate_divide(x: Array, y: Array) -> Array:
    """Divides, rounding toward zero."""
    return (x - np.fmod(x, y)) // y if _is_integer_division(x, y) else np.trunc(x / y)


def _floor_remainder(x: Array, y: Array) -> Array:
    """The remainder, with the sign of `y`."""
    _is_integer_division(x, y)
    return np.remainder(x, y)


def _truncate_remainder(x: Array, y: Array) -> Array:
    """The remainder, with the sign of `x`."""
    _is_integer_division(x, y)
    return np.fmod(x, y)


floordiv = binary("FloorDiv", _floor_divide, REALS, differentiable=False)
truncatediv = binary("TruncateDiv", _truncate_divide, REALS, differentiable=False)
floormod = binary("FloorMod", _floor_remainder, REALS, large=1 << 13)
truncatemod = binary("TruncateMod", _truncate_remainder, REALS, large=1 << 13)


def _remainder_gradients(quotient: Elementwise, grad: Tensor, output: Tensor, x: Tensor, y: Tensor) -> Gradients:
    return lambda: unbroadcast(grad, x, y), lambda: -unbroadcast(grad * quotient(x, y), y, x)


floormod.gradient(functools.partial(_remainder_gradients, floordiv))
truncatemod.gradient(functools.partial(_remainder_gradients, truncatediv))


@composite("Div", "T, T -> z: T", T=NUMBERS)
def div(x: Tensor, y: Tensor) -> Tensor:
    return truncatediv(x, y) if x.dtype.is_integer else real_div(x, y)


@composite("Mod", "T, T -> z: T", T=REALS)
def _mod(x: Tensor, y: Tensor) -> Tensor:
    return truncatemod(x, y)


@formula("DivNoNan", "T, T -> z: T", T=INEXACT)
def divide_no_nan_op(x: Tensor, y: Tensor) -> Tensor:
    # TensorFlow flushes denormals, so it takes them for zero too.
    is_zero = logic.equal(y, 0) if y.dtype.is_complex else abs_op(y) < float(np.finfo(y.dtype.numpy).tiny)
    return logic.select(is_zero, 0, x / y)


divide_no_nan_op.gradient(functools.partial(_quotient_gradients, divide_no_nan_op))


@overloadable
def divide_no_nan(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y`, or 0 where `y` is 0."""
    return divide_no_nan_op(*_as_fractions(x, y), name=name)


@overloadable
def reciprocal_no_nan(x: Any, name: str | None = None) -> Tensor:
    """`1 / x`, or 0 where `x` is 0."""
    return divide_no_nan(1, convert_to_tensor(x), name)


@formula("MulNoNan", "T, T -> z: T", T=INEXACT)
def multiply_no_nan(x: Tensor, y: Tensor) -> Tensor:
    """`x * y`, or 0 where `y` is 0, even if `x` is infinite or NaN."""
    return logic.select(logic.equal(y, 0), 0, x * y)


@multiply_no_nan.gradient
def _multiply_no_nan_gradient(grad: Tensor, output: Tensor, x: Tensor, y: Tensor) -> Gradients:
    return (
        lambda: unbroadcast(multiply_no_nan(grad, casting.conj(y)), x, y),
        lambda: unbroadcast(multiply_no_nan(casting.conj(x), grad), y, x),
    )


def scalar_mul(scalar: Any, x: Any, name: str | None = None) -> Any:
    """Multiplies a tensor, a ragged one or `IndexedSlices` by a scalar."""
    if hasattr(x, "row_splits"):
        return x.with_values(scalar_mul(scalar, x.values, name))
    is_slices = hasattr(x, "dense_shape")
    scalar, values = operands(scalar, convert_to_tensor(x.values if is_slices else x))
    if scalar.shape.rank != 0:
        raise ValueError(f"`scalar` must have rank 0, but has shape {scalar.shape}.")
    values = multiply(scalar, values, name=name)
    return with_values(x, values) if is_slices else values


maximum = binary("Maximum", np.maximum, REALS)
minimum = binary("Minimum", np.minimum, REALS)


def _routed(grad: Tensor, takes_x: Tensor, x: Tensor, y: Tensor) -> Gradients:
    return (
        lambda: unbroadcast(logic.select(takes_x, grad, 0), x, y),
        lambda: unbroadcast(logic.select(takes_x, 0, grad), y, x),
    )


maximum.gradient(lambda grad, output, x, y: _routed(grad, x >= y, x, y))
minimum.gradient(lambda grad, output, x, y: _routed(grad, x <= y, x, y))


def _power(x: Array, y: Array) -> Array:
    """`x` to the power `y`."""
    if y.dtype.kind == "i" and x.size and (y < 0).any():
        raise invalid(f"integers cannot be raised to a negative power, such as {y.min()}.")
    return np.power(x, y)


pow = binary("Pow", _power, INEXACT + SIGNED)


@pow.gradient
def _pow_gradient(grad: Tensor, output: Tensor, x: Tensor, y: Tensor) -> Gradients:
    def by_base() -> Tensor:
        # x**0 is flat at 0 too, where the plain formula gives 0 * inf.
        exponent = y.spec.value()
        base = (
            x if exponent is not None and exponent.all() else logic.select(logic.equal(x, 0) & logic.equal(y, 0), 1, x)
        )
        return y * pow(base, y - 1)

    def by_exponent() -> Tensor:
        has_logarithm = logic.not_equal(x, 0) if x.dtype.is_complex else x > 0
        return output * transcendental.log(logic.select(has_logarithm, x, 1))

    return chained(grad, x, y, by_base, by_exponent)


negative = unary("Neg", np.negative, INEXACT + SIGNED)
negative.gradient(lambda grad, output, x: -grad)

abs_op = unary("Abs", np.abs, FLOATS + SIGNED)
abs_op.gradient(lambda grad, output, x: grad * sign(x))


@quick(abs_op)
@overloadable
def abs(x: Any, name: str | None = None) -> Tensor:
    """The magnitude, which is real for complex numbers too."""
    x = convert_to_tensor(x)
    return casting.complex_abs(x, Tout=x.dtype.real_dtype, name=name) if x.dtype.is_complex else abs_op(x, name=name)


sign: Elementwise = unary("Sign", np.sign, INEXACT + SIGNED)


@sign.gradient
def _sign_gradient(grad: Tensor, output: Tensor, x: Tensor) -> Tensor:
    if not x.dtype.is_complex:
        return creation.zeros_like(x)
    return divide_no_nan(grad - square(output) * casting.conj(grad), casting.cast(2 * abs(x), x.dtype))


square = unary("Square", np.square, NUMBERS)
square.gradient(lambda grad, output, x: grad * (2 * casting.conj(x)))


@formula("SquaredDifference", "T, T -> z: T", T=INEXACT + SIGNED)
def squared_difference(x: Tensor, y: Tensor) -> Tensor:
    """The squared magnitude of `x - y`."""
    difference = x - y
    return difference * casting.conj(difference) if x.dtype.is_complex else square(difference)


@formula("SqrtGrad", "T, T -> z: T", T=INEXACT)
def _sqrt_grad(y: Tensor, dy: Tensor) -> Tensor:
    return 0.5 * dy / casting.conj(y)


sqrt = unary("Sqrt", np.sqrt, INEXACT)
sqrt.gradient(lambda grad, output, x: _sqrt_grad(output, grad))


@formula("RsqrtGrad", "T, T -> z: T", T=INEXACT)
def _rsqrt_grad(y: Tensor, dy: Tensor) -> Tensor:
    y = casting.conj(y)
    return -0.5 * (dy * y) * square(y)


@formula("Rsqrt", "T -> y: T", T=INEXACT)
def rsqrt(x: Tensor) -> Tensor:
    """`1 / sqrt(x)`."""
    return 1 / sqrt(x)


rsqrt.gradient(lambda grad, output, x: _rsqrt_grad(output, grad))


@formula("Reciprocal", "T -> y: T", T=INEXACT)
def reciprocal(x: Tensor) -> Tensor:
    """`1 / x`."""
    return 1 / x


@formula("ReciprocalGrad", "T, T -> z: T", T=INEXACT)
def _reciprocal_grad(y: Tensor, dy: Tensor) -> Tensor:
    return -dy * square(casting.conj(y))


formula("Inv", "T -> y: T", T=INEXACT)(reciprocal.function)
formula("InvGrad", "T, T -> z: T", T=INEXACT)(_reciprocal_grad.function)

floor = unary("Floor", np.floor, FLOATS, differentiable=False)
ceil = unary("Ceil", np.ceil, FLOATS, differentiable=False)
rint = unary("Rint", np.rint, FLOATS, differentiable=False)


@formula("Round", "T -> y: T", T=REALS, differentiable=False)
def round(x: Tensor) -> Tensor:
    """The nearest integer. Halves go to the even one."""
    return basic.identity_op(x) if x.dtype.is_integer else rint(x)


@composite("ClipByValue", "T, T, T -> T", T=REALS)
def _clip_by_value_op(t: Tensor, clip_value_min: Tensor, clip_value_max: Tensor) -> Tensor:
    for limit in clip_value_min, clip_value_max:
        if len(limit.shape):
            merge_shapes(t.spec.shape, limit.spec.shape, "the shapes of `t` and of a limit that is not a scalar")
    return clip_by_value(t, clip_value_min, clip_value_max)


@overloadable
def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None) -> Any:
    """`t`, with values outside the limits replaced by the nearer limit."""
    if hasattr(t, "dense_shape"):
        return with_values(t, clip_by_value(t.values, clip_value_min, clip_value_max, name))
    t = convert_to_tensor(t)
    clipped = maximum(minimum(t, clip_value_max), clip_value_min, name=name)
    if t.shape.sizes != clipped.shape.sizes and not t.shape.is_compatible_with(clipped.shape):
        raise ValueError(f"The limits would broadcast `t` from shape {t.shape} to {clipped.shape}.")
    return clipped


@kernel("NextAfter", "T, T -> T", T=(dtypes.float32, dtypes.float64), shape=broadcast_shape)
def nextafter(x1: Array, x2: Array) -> Array:
    """The float that follows `x1` in the direction of `x2`."""
    return np.nextafter(x1, x2)


@nextafter.gradient
def _nextafter_gradient(grad: Tensor, output: Tensor, x1: Tensor, x2: Tensor) -> Gradients:
    return lambda: unbroadcast(grad, x1, x2), lambda: creation.zeros_like(x2)


def polyval(coeffs: Any, x: Any, name: str | None = None) -> Tensor:
    """The polynomial with these coefficients, highest power first, at `x`."""
    if not isinstance(coeffs, list):
        raise ValueError(f"`coeffs` must be a list, but is a {type(coeffs).__name__}.")
    x = convert_to_tensor(x)
    if not coeffs:
        return creation.zeros_like(x, name=name)
    terms = [convert_to_tensor(coefficient, dtype_hint=x.dtype) for coefficient in coeffs]
    if len(terms) == 1:
        return terms[0] + creation.zeros_like(x)
    return functools.reduce(lambda total, term: term + total * x, terms)
