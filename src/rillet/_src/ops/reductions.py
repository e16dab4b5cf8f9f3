"""Reductions along axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.context import PLAIN, current
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import HALVES, INDICES, NUMBERS, REALS, DType
from rillet._src.core.elementwise import LARGE
from rillet._src.core.errors import invalid
from rillet._src.core.kernels import QUIET
from rillet._src.core.op import Op, composite
from rillet._src.core.overloads import overloadable
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, distinct_axes, normalize_axis, product
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.ops import arithmetic, basic, casting, creation, logic, scans, shaping, transcendental

# NumPy sums pairwise only along the innermost axis. Past this many terms, any other float32 sum loses digits.
LONG_SUM = 1024
WIDER: dict[Any, Any] = {np.dtype(np.float32): np.float64, np.dtype(np.complex64): np.complex128}

_FILLED = 1 << 13  # Filling fewer elements than this is quicker than making a view that broadcasts.

_Reduce = Callable[[Array, Any, bool], Any]


def _axes(indices: Array, rank: int) -> list[int]:
    return sorted(distinct_axes(indices, rank))


def _reduced_shape(input: Spec, axis: Spec, *, keep_dims: bool) -> Shape | None:
    shape = input.shape
    try:
        axes = _axes(axis.constant(), len(shape))
    except NotStaticError:
        if keep_dims:
            return [1 if size == 1 else UNKNOWN for size in shape]
        count = product(axis.shape)
        return [UNKNOWN] * (len(shape) - count) if type(count) is int else None
    return [1 if place in axes else size for place, size in enumerate(shape) if keep_dims or place not in axes]


def _reduction(name: str, reduce: _Reduce, allowed: Sequence[DType] = ()) -> Op:
    def function(input: Array, axis: Array, *, keep_dims: bool = False) -> Array:
        return reduce(input, tuple(axis.ravel().tolist()), keep_dims)

    if not allowed:
        return Op(name, "bool, Tidx -> bool", function, shape=_reduced_shape, Tidx=INDICES, differentiable=False)
    return Op(name, "T, Tidx -> T", function, shape=_reduced_shape, T=allowed, Tidx=INDICES, widen=True)


@functools.lru_cache(256)
def _shared_axis(axis: int | tuple[int, ...]) -> EagerTensor:
    return EagerTensor(np.array(axis, np.int32), dtypes.int32)


def _axis_tensor(axis: int | tuple[int, ...]) -> Tensor:
    context, shared = current.get().context, _shared_axis(axis)
    return context.constant(shared.array, shared.dtype) if context.eager and not context.immediate else shared


def _axis_input(x: Tensor, axis: Any) -> Any:
    if type(axis) is int:
        return _axis_tensor(axis)
    if axis is None:
        rank = x.shape.rank
        if rank is None:
            return creation.range(shaping.rank(x))
        axis = tuple(range(rank))
    if isinstance(axis, list | tuple | range) and all(isinstance(item, int) for item in axis):
        return _axis_tensor(tuple(map(int, axis)))
    return axis


def _public(name: str, op: Op, reduce: _Reduce, allowed: Sequence[DType], summary: str) -> Callable[..., Tensor]:
    """The `reduce_*` function for an op. Small eager calls go straight to NumPy."""
    quick = frozenset(allowed).difference(HALVES)

    def function(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
        x = input_tensor
        if type(x) is EagerTensor and (scope := current.get()).direct and x.dtype in quick and 1 < x.array.size < LARGE:
            try:
                array = QUIET.copy().run(reduce, x.array, tuple(axis) if type(axis) is list else axis, keepdims)
            except (TypeError, ValueError, OverflowError):
                pass  # General dispatch takes such axes, or explains what is wrong.
            else:
                result = object.__new__(EagerTensor)
                result.array, result.dtype = np.asarray(array), x.dtype
                if scope.tapes:
                    axes = _shared_axis(axis) if type(axis) is int else convert_to_tensor(_axis_input(x, axis))
                    op.recorded(result, x, axes, keep_dims=bool(keepdims))
                return result
        x = convert_to_tensor(x)
        return op(x, _axis_input(x, axis), keep_dims=bool(keepdims), name=name)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{summary} along `axis`, or along every axis."
    return overloadable(function)


def _static_axes(input: Tensor, axis: Tensor) -> list[int]:
    return _axes(basic.static_value(axis), len(input.shape))


def _kept(reduced: Tensor, input: Tensor, axis: Tensor, keep_dims: bool) -> Tensor:
    """A reduction's result or its gradient, in a shape that broadcasts against the input."""
    if not keep_dims:
        axes = _static_axes(input, axis)
        leading = sum(place == position for position, place in enumerate(axes))  # Broadcasting adds these.
        for place in axes[leading:]:
            reduced = shaping.expand_dims(reduced, place - leading)
    return reduced


def _sum(x: Array, axis: Any, keepdims: Any) -> Any:
    if x.size > LONG_SUM and x.dtype in WIDER and not _sums_accurately(x, axis):
        return np.add.reduce(x, axis, WIDER[x.dtype], keepdims=keepdims).astype(x.dtype)
    return np.add.reduce(x, axis, x.dtype, keepdims=keepdims)


def _sums_accurately(x: Array, axis: Any) -> bool:
    if type(axis) is int and -x.ndim <= axis < x.ndim and x.shape[axis] <= LONG_SUM:
        return True
    outer = set(range(x.ndim) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim))
    innermost = x.ndim - 1
    while x.flags.c_contiguous and innermost in outer:
        outer.remove(innermost)
        innermost -= 1
    return math.prod(x.shape[axis] for axis in outer) <= LONG_SUM


sum_op = _reduction("Sum", _sum, NUMBERS)
reduce_sum = _public("reduce_sum", sum_op, _sum, NUMBERS, "The sum")


def sum_of_rows(x: EagerTensor) -> Tensor:
    """`reduce_sum(x, 0)`, which every bias's gradient needs, with the least overhead."""
    array = x.array
    is_small = array.ndim > 1 and 1 < array.size < LARGE and len(array) <= LONG_SUM
    if is_small and x.dtype is dtypes.float32 and current.get() is PLAIN:
        return EagerTensor(QUIET.copy().run(np.add.reduce, array), x.dtype)
    return reduce_sum(x, 0)


@sum_op.gradient
def _sum_gradient(grad: Any, output: Tensor, input: Any, axis: Any, *, keep_dims: bool) -> Tensor:
    is_eager = type(input) is type(axis) is EagerTensor and shaping.is_immediate(grad)
    if is_eager and input.array.size < _FILLED:
        sizes, filled = list(input.array.shape), np.empty(input.array.shape, grad.array.dtype)
        for place in axis.array.ravel().tolist():
            sizes[place] = 1
        filled[...] = grad.array.reshape(sizes)
        return EagerTensor(filled, grad.dtype)
    return shaping.broadcast_to(_kept(grad, input, axis, keep_dims), shaping.shape(input))


def _count(input: Tensor, axis: Tensor, dtype: DType) -> Any:
    """How many elements go into each result."""
    axes = _static_axes(input, axis)
    static = [input.shape[place] for place in axes]
    if None not in static:
        return math.prod(static)
    sizes = [shaping.size_along(input, place) for place in axes]
    return casting.cast(functools.reduce(arithmetic.multiply, sizes), dtype)


@composite("Mean", "T, Tidx -> T", T=NUMBERS, Tidx=INDICES, shape=_reduced_shape, widen=True)
def mean_op(input: Tensor, axis: Tensor, *, keep_dims: bool = False) -> Tensor:
    if not input.dtype.is_integer:
        return sum_op(input, axis, keep_dims=keep_dims) / _count(input, axis, input.dtype)
    wide = dtypes.uint64 if input.dtype.is_unsigned else dtypes.int64
    total = sum_op(casting.cast(input, wide), axis, keep_dims=keep_dims)
    count = arithmetic.maximum(convert_to_tensor(_count(input, axis, wide), wide), 1)
    return casting.cast(arithmetic.truncatediv(total, count), input.dtype)


@mean_op.gradient
def _mean_gradient(grad: Tensor, output: Tensor, input: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    if type(input) is type(output) is EagerTensor and output.array.size and grad.dtype not in HALVES:
        share = grad / (input.array.size // output.array.size)
    else:
        wide = dtypes.float32 if grad.dtype in HALVES else grad.dtype  # A count can overflow float16.
        share = casting.cast(casting.cast(grad, wide) / _count(input, axes, wide), grad.dtype)
    return _sum_gradient(share, output, input, axes, keep_dims=keep_dims)


def _mean(x: Array, axis: Any, keepdims: Any) -> Any:
    total = _sum(x, axis, keepdims)
    return total / (x.size // total.size)


reduce_mean = _public("reduce_mean", mean_op, _mean, dtypes.INEXACT, "The mean")


def _product(x: Array, axis: Any, keepdims: Any) -> Any:
    return np.multiply.reduce(x, axis, x.dtype, keepdims=keepdims)


prod_op = _reduction("Prod", _product, NUMBERS)
reduce_prod = _public("reduce_prod", prod_op, _product, NUMBERS, "The product")


@prod_op.gradient
def _prod_gradient(grad: Tensor, output: Tensor, input: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    # The product of all the other elements, an axis at a time. Dividing the output would fail at zeros.
    grad, rest = _kept(grad, input, axes, keep_dims), casting.conj(input)
    for axis in _static_axes(input, axes):
        grad = (
            grad * scans.cumprod(rest, axis, exclusive=True) * scans.cumprod(rest, axis, exclusive=True, reverse=True)
        )
        rest = reduce_prod(rest, axis, keepdims=True)
    return grad


def _extreme(ufunc: np.ufunc, sign: int) -> _Reduce:
    def reduce(x: Array, axis: Any, keepdims: bool) -> Any:
        if x.size:
            return ufunc.reduce(x, axis, keepdims=keepdims)
        limit = -sign * np.inf if x.dtype.kind == "f" else getattr(np.iinfo(x.dtype), "min" if sign > 0 else "max")
        return ufunc.reduce(x, axis, keepdims=keepdims, initial=limit)

    return reduce


_largest, _smallest = _extreme(np.maximum, 1), _extreme(np.minimum, -1)
max_op = _reduction("Max", _largest, REALS + dtypes.QUANTIZED)
min_op = _reduction("Min", _smallest, REALS + dtypes.QUANTIZED)
reduce_max = _public("reduce_max", max_op, _largest, REALS, "The largest element")
reduce_min = _public("reduce_min", min_op, _smallest, REALS, "The smallest element")


@max_op.gradient
@min_op.gradient
def _extreme_gradient(grad: Tensor, output: Tensor, input: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    chosen = casting.cast(logic.equal(input, _kept(output, input, axes, keep_dims)), grad.dtype)
    return chosen * _kept(grad / sum_op(chosen, axes, keep_dims=keep_dims), input, axes, keep_dims)  # Ties share.


def _every(x: Array, axis: Any, keepdims: Any) -> Any:
    return np.logical_and.reduce(x, axis, keepdims=keepdims)


def _some(x: Array, axis: Any, keepdims: Any) -> Any:
    return np.logical_or.reduce(x, axis, keepdims=keepdims)


reduce_all = _public("reduce_all", _reduction("All", _every), _every, [dtypes.bool_], "Whether all are true")
reduce_any = _public("reduce_any", _reduction("Any", _some), _some, [dtypes.bool_], "Whether any is true")


@composite("EuclideanNorm", "T, Tidx -> T", T=NUMBERS, Tidx=INDICES, shape=_reduced_shape, widen=True)
def euclidean_norm(input: Tensor, axis: Tensor, *, keep_dims: bool = False) -> Tensor:
    total = sum_op(input * casting.conj(input), axis, keep_dims=keep_dims)
    root = arithmetic.sqrt(casting.cast(total, dtypes.float64) if input.dtype.is_integer else total)
    return casting.cast(root, input.dtype)


def reduce_euclidean_norm(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The root of the sum of squared magnitudes."""
    x = convert_to_tensor(input_tensor)
    return euclidean_norm(x, _axis_input(x, axis), keep_dims=bool(keepdims), name=name)


def reduce_logsumexp(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """`log(sum(exp(x)))`, without overflow or underflow."""
    x = convert_to_tensor(input_tensor)
    peak = reduce_max(basic.stop_gradient(x), axis, keepdims=True)
    peak = logic.select(logic.is_finite(peak), peak, 0)
    logarithm = transcendental.log(reduce_sum(transcendental.exp(x - peak), axis, keepdims))
    return arithmetic.add(logarithm, peak if keepdims else reduce_sum(peak, axis), name)


@overloadable
def reduce_variance(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """The mean squared distance from the mean."""
    x = convert_to_tensor(input_tensor)
    if x.dtype.base_dtype not in dtypes.INEXACT:
        raise TypeError(f"A variance needs floats or complex numbers, but the input is {x.dtype.name}.")
    squares = arithmetic.squared_difference(x, reduce_mean(x, axis, keepdims=True))
    return reduce_mean(casting.real(squares), axis, keepdims, name)


def reduce_std(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """The standard deviation."""
    return arithmetic.sqrt(reduce_variance(input_tensor, axis, keepdims), name=name)


def count_nonzero(
    input: Any, axis: Any = None, keepdims: bool | None = None, dtype: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """How many elements are not zero, false or the empty string."""
    input = convert_to_tensor(input)
    nonzero = input if input.dtype.is_bool else logic.not_equal(input, "" if input.dtype is dtypes.string else 0)
    return casting.cast(reduce_sum(casting.cast(nonzero, dtypes.int64), axis, keepdims), dtype, name)


def _position_shape(input: Spec, dimension: Spec, *, output_type: DType) -> Shape:
    if product(dimension.shape) != 1 or dimension.rank > 1:
        raise invalid(f"the axis must be a scalar, but has shape {list(dimension.shape)}.")
    shape = input.shape
    try:
        axis = normalize_axis(dimension.constant().item(), len(shape))
    except NotStaticError:
        return [UNKNOWN] * (len(shape) - 1)
    if shape[axis] == 0:
        raise invalid(f"axis {axis} of shape {list(shape)} is empty.")
    return shape[:axis] + shape[axis + 1 :]


def _position(name: str, find: Callable[..., Any], worst: float, summary: str) -> Callable[..., Tensor]:
    def function(input: Array, dimension: Array, *, output_type: DType = dtypes.int64) -> Array:
        if input.dtype.kind == "f" and (is_nan := np.isnan(input)).any():
            input = np.where(is_nan, worst, input)  # TensorFlow passes over NaN, where NumPy picks it.
        return find(input, dimension.item())

    indices = (dtypes.int16, *INDICES)
    op = Op(
        name, "T, Tidx -> output_type", function, shape=_position_shape, differentiable=False, widen=True,
        T=(*REALS, dtypes.bool_), Tidx=indices, output_type=(*indices, dtypes.uint16),
    )  # fmt: skip

    def public(input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None) -> Tensor:
        axis = 0 if axis is None else axis
        return op(input, _axis_tensor(axis) if type(axis) is int else axis, output_type=output_type, name=name)

    public.__name__ = public.__qualname__ = name.lower()
    public.__doc__ = f"The index of the first {summary} element along `axis`, which is 0 by default."
    return public


argmax = _position("ArgMax", np.ndarray.argmax, -np.inf, "largest")
argmin = _position("ArgMin", np.ndarray.argmin, np.inf, "smallest")


def zero_fraction(value: Any, name: str | None = None) -> Tensor:
    """The share of the elements that are zero, as float32."""
    value = convert_to_tensor(value)
    size = shaping.size(value, dtypes.int64)
    zeros = casting.cast(size - count_nonzero(value), dtypes.float32)
    return arithmetic.divide(zeros, casting.cast(size, dtypes.float32), name)
