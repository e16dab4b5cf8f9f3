"""Ops that make tensors from sizes and scalars."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.context import current, one_call
from rillet._src.core.conversion import convert_to_tensor, is_tensor
from rillet._src.core.dtypes import INDICES, DType
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite, kernel
from rillet._src.core.overloads import overloadable
from rillet._src.core.specs import UNKNOWN, Array, Shape, Size, Spec, ceil_div, normalize_axis
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.ops import arithmetic, casting, joining, logic, reductions, shaping, variants


def require_scalar(spec: Spec, name: str) -> None:
    """Old graphs give some scalars as vectors of one element, so those pass too."""
    if spec.dims and (len(spec.dims) > 1 or spec.dims[0] != 1):
        raise invalid(f"`{name}` must be a scalar, but has shape {list(spec.dims)}.")


def zero_array(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Zeros, which for strings are empty."""
    return np.full(shape, b"", object) if dtype.hasobject else np.zeros(shape, dtype)


def zero(dtype: DType) -> Tensor:
    """A scalar zero, false or empty string."""
    if dtype is dtypes.resource or dtype is dtypes.variant:
        raise TypeError(f"There is no zero of dtype {dtype.name}.")
    return current.get().context.constant(zero_array((), dtype.numpy), dtype)


def _one(dtype: DType) -> Tensor:
    if not (dtype.is_numeric or dtype.is_bool):
        raise TypeError(f"There is no one of dtype {dtype.name}.")
    return current.get().context.constant(np.ones((), dtype.numpy), dtype)


@kernel("Fill", "index_type, T -> T", index_type=INDICES)
def fill_op(dims: Array, value: Array) -> Array:
    result = np.empty(dims.ravel().tolist(), value.dtype)
    result[...] = value.reshape(())
    return result


@fill_op.shape
def _fill_shape(dims: Spec, value: Spec) -> Shape:
    require_scalar(value, "value")
    return shaping.valid_shape(shaping.vector_sizes(dims, "dims"))


@fill_op.gradient
def _fill_gradient(grad: Tensor, output: Tensor, dims: Tensor, value: Tensor) -> tuple[Any, ...]:
    return None, shaping.reshape(reductions.reduce_sum(grad), shaping.shape(value))


def _refuse_layout(layout: Any) -> None:
    if layout is not None:
        raise ValueError("`layout` is for DTensor, which is not supported.")


def fill(dims: Any, value: Any, name: str | None = None, layout: Any = None) -> Tensor:
    """A tensor of shape `dims` in which every element is `value`."""
    _refuse_layout(layout)
    return fill_op(dims, value, name=name)


def _filled(shape: Any, dtype: Any, digit: int, name: str | None, layout: Any) -> Tensor:
    dtype = dtypes.as_dtype(dtype).base_dtype
    if type(shape) in (list, tuple) and dtype.is_numeric and layout is None and current.get().context.immediate:
        try:
            return EagerTensor((np.ones if digit else np.zeros)(shape, dtype.numpy), dtype)
        except Exception:
            pass  # Dispatch explains what is wrong.
    shape = convert_to_tensor(shape)
    if shape.dtype not in INDICES:
        if not shape.dtype.is_integer and shape.shape != [0]:
            raise TypeError(f"`shape` must hold integers, but is {shape!r}.")
        shape = casting.cast(shape, dtypes.int32)
    return fill(shape, _one(dtype) if digit else zero(dtype), name, layout)


def zeros(shape: Any, dtype: Any = dtypes.float32, name: str | None = None, layout: Any = None) -> Tensor:
    """A tensor of zeros."""
    return _filled(shape, dtype, 0, name, layout)


def ones(shape: Any, dtype: Any = dtypes.float32, name: str | None = None, layout: Any = None) -> Tensor:
    """A tensor of ones."""
    return _filled(shape, dtype, 1, name, layout)


@composite("ZerosLike", "T -> y: T", shape=lambda x: x, differentiable=False)
def zeros_like_op(x: Tensor) -> Tensor:
    return variants.zeros_like(x) if x.dtype is dtypes.variant else zeros(shaping.shape(x), x.dtype)


@composite("OnesLike", "T -> y: T", shape=lambda x: x.dims, differentiable=False)
def ones_like_op(x: Tensor) -> Tensor:
    return ones(shaping.shape(x), x.dtype)


@overloadable
def zeros_like(input: Any, dtype: Any = None, name: str | None = None, layout: Any = None) -> Tensor:
    """Zeros with the shape of `input`, and by default its dtype."""
    _refuse_layout(layout)
    return zeros_like_op(input, name=name) if dtype is None else zeros(shaping.shape(input), dtype, name)


@overloadable
def ones_like(input: Any, dtype: Any = None, name: str | None = None, layout: Any = None) -> Tensor:
    """Ones with the shape of `input`, and by default its dtype."""
    _refuse_layout(layout)
    return ones_like_op(input, name=name) if dtype is None else ones(shaping.shape(input), dtype, name)


@composite("Empty", "int32 -> dtype", differentiable=False)
def empty(shape: Tensor, *, dtype: DType, init: bool = False) -> Tensor:
    return zeros(shape, dtype)  # Without `init`, any values will do.


def _range_length(start: Any, limit: Any, delta: Any, exact: bool) -> Size:
    if delta == 0:
        raise invalid("`delta` must not be 0.")
    if (delta > 0 and start > limit) or (delta < 0 and start < limit):
        raise invalid(f"steps of {delta} lead from {start} away from the limit {limit}.")
    if exact:
        return ceil_div(start - limit, -delta) if delta < 0 else ceil_div(limit - start, delta)
    with np.errstate(all="ignore"):
        steps = float((limit - start) / delta)  # In the op's own precision, which decides the borderline cases.
    if not math.isfinite(steps):
        raise invalid(f"the range from {start} to {limit} in steps of {delta} is not finite.")
    return math.ceil(steps)


@kernel("Range", "Tidx, Tidx, Tidx -> Tidx", Tidx=dtypes.REALS, differentiable=False)
def range_op(start: Array, limit: Array, delta: Array) -> Array:
    if start.dtype.kind in "iu":
        return np.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype)
    count = _range_length(start.flat[0], limit.flat[0], delta.flat[0], exact=False)
    return start.flat[0] + np.arange(count).astype(start.dtype) * delta.flat[0]


@range_op.shape
def _range_shape(start: Spec, limit: Spec, delta: Spec) -> Shape:
    bounds: list[Any] = []
    for name, spec in ("start", start), ("limit", limit), ("delta", delta):
        require_scalar(spec, name)
        if spec.dtype.is_integer:
            bounds.append(UNKNOWN if spec.dims is None else spec.sizes()[0])
        elif (value := spec.value()) is None:
            return [UNKNOWN]
        else:
            bounds.append(value.flat[0])
    return shaping.valid_shape([_range_length(bounds[0], bounds[1], bounds[2], exact=start.dtype.is_integer)])


def _promotion_order(dtype: DType) -> tuple[bool, int]:
    if dtype not in dtypes.REALS:
        raise TypeError(f"A range needs real numbers, but got {dtype.name}.")
    return dtype.is_floating, dtype.size


def range(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: str | None = "range") -> Tensor:
    """The numbers from `start` up to, but without, `limit`. With one argument, it is the limit and `start` is 0."""
    if limit is None:
        start, limit = 0, start
    counting = type(start) is type(limit) is type(delta) is int and delta == 1 and 0 <= start <= limit < 2**20
    if counting and dtype in (None, dtypes.int32) and current.get().context.immediate:
        return EagerTensor(np.arange(start, limit, dtype=np.int32), dtypes.int32)
    return _range(start, limit, delta, dtype, name)


@one_call
def _range(start: Any, limit: Any, delta: Any, dtype: Any, name: str | None) -> Tensor:
    bounds = [convert_to_tensor(bound, None if is_tensor(bound) else dtype) for bound in (start, limit, delta)]
    if dtype is None:
        dtype = max((bound.dtype for bound in bounds), key=_promotion_order)
    return range_op(*[bound if bound.dtype == dtype else casting.cast(bound, dtype) for bound in bounds], name=name)


def positions(count: Any, axis: int, rank: int, dtype: DType = dtypes.int32) -> Tensor:
    """The numbers below `count`, laid along one axis so that they broadcast against tensors of this rank."""
    return shaping.reshape(range(count, dtype=dtype), [-1] + [1] * (rank - 1 - axis % rank))


@composite("OneHot", "TI, int32, T, T -> T", TI=(dtypes.uint8, dtypes.int8, *INDICES))
def one_hot_op(indices: Tensor, depth: Tensor, on_value: Tensor, off_value: Tensor, *, axis: int = -1) -> Tensor:
    for name, scalar in ("depth", depth), ("on_value", on_value), ("off_value", off_value):
        scalar.spec.with_rank(0, f"`{name}`")
    if axis < -1:
        raise invalid(f"`axis` must be -1 or more, but is {axis}.")
    rank = len(indices.shape) + 1
    axis = normalize_axis(axis, rank)
    wide = indices if indices.dtype in INDICES else casting.cast(indices, dtypes.int32)
    chosen = logic.equal(shaping.expand_dims(wide, axis), positions(depth, axis, rank, wide.dtype))
    return logic.select(chosen, on_value, off_value)


@overloadable
def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Tensor:
    """Adds an axis of size `depth` that holds `on_value` at each index, and `off_value` elsewhere."""
    values = [None if v is None else convert_to_tensor(v, dtype_hint=dtype) for v in (on_value, off_value)]
    found = [value.dtype for value in values if value is not None]
    dtype = dtypes.as_dtype(dtype) if dtype is not None else found[0] if found else dtypes.float32
    if any(other is not dtype for other in found):
        raise TypeError(f"`on_value` and `off_value` must be {dtype.name}, but got {[d.name for d in found]}.")
    on, off = _one(dtype) if values[0] is None else values[0], zero(dtype) if values[1] is None else values[1]
    return one_hot_op(indices, depth, on, off, axis=axis, name=name)


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """An identity matrix, or a batch of them."""
    counts = [num_rows, num_rows if num_columns is None else num_columns]
    if not all(convert_to_tensor(count).dtype.is_integer for count in counts):
        raise TypeError(f"`num_rows` and `num_columns` must be integers, but are {counts}.")
    matrix = casting.cast(logic.equal(positions(counts[0], 0, 2), positions(counts[1], 1, 2)), dtype, name=name)
    if batch_shape is None:
        return matrix
    batch = casting.cast(convert_to_tensor(batch_shape, dtype_hint=dtypes.int32), dtypes.int32)
    return shaping.broadcast_to(matrix, joining.concat([batch, shaping.shape(matrix)], 0))


def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: Any = 0) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, both included, along a new axis."""
    start = convert_to_tensor(start)
    stop = convert_to_tensor(stop, start.dtype)
    if start.dtype.is_integer:
        start, stop = (casting.cast(bound, dtypes.float64) for bound in (start, stop))
    rank = builtins.max(len(start.shape), len(stop.shape)) + 1
    num = casting.cast(num, dtypes.int32)
    index, last = positions(num, 0, rank), arithmetic.maximum(num - 1, 1)
    values = start + (stop - start) / casting.cast(last, start.dtype) * casting.cast(index, start.dtype)
    # The ends are exact, whatever the steps round to.
    values = logic.select(logic.equal(index, 0), start, logic.select(logic.equal(index, last), stop, values))
    order = list(builtins.range(1, rank))
    order.insert(normalize_axis(axis, rank), 0)
    return shaping.transpose(values, order, name=name)


@composite("LinSpace", "T, T, Tidx -> T", T=dtypes.FLOATS, Tidx=INDICES)
def lin_space(start: Tensor, stop: Tensor, num: Tensor) -> Tensor:
    for name, scalar in ("start", start), ("stop", stop), ("num", num):
        scalar.spec.with_rank(0, f"`{name}`")
    if (count := num.spec.sizes()[0]) <= 0:
        raise invalid(f"`num` must be positive, but is {count}.")
    return linspace(start, stop, num)
