"""Slices, and Python's indexing of tensors."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.context import current
from rillet._src.core.conversion import convert_to_tensor, is_tensor
from rillet._src.core.dtypes import INDICES
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite, kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Size, Spec, ceil_div, larger, smaller
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.ops import casting, creation, gathering, joining, logic, shaping

Range: TypeAlias = tuple[Size, int, Size]
_Slice = builtins.slice
_BOUND_TYPES = (dtypes.int16, *INDICES)
_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_SIMPLE_INDICES = {int, _Slice, type(None), type(...)}


def view(array: Array, key: Sequence[Any]) -> Array:
    """`array[key]`, as an array even at rank 0, where NumPy would give the bare element."""
    return array[(*key, ...)]


def slice_key(
    begin: Sequence[Size],
    end: Sequence[Size],
    strides: Sequence[Size],
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> tuple[Any, ...]:
    """The Python index that a strided slice's arguments stand for. It always holds an ellipsis."""
    if not len(begin) == len(end) == len(strides):
        raise invalid(f"`begin`, `end` and `strides` must be equally long, but are {begin}, {end} and {strides}.")
    if ellipsis_mask & (ellipsis_mask - 1):
        raise invalid("an index can hold only one ellipsis.")
    key: list[Any] = []
    for position, (start, stop, step) in enumerate(zip(begin, end, strides)):
        bit = 1 << position
        if bit & (ellipsis_mask | new_axis_mask):
            key.append(... if bit & ellipsis_mask else None)
        elif step == 0 or (bit & shrink_axis_mask and step < 0):
            raise invalid(f"`strides[{position}]` cannot be {step}.")
        elif bit & shrink_axis_mask:
            key.append(start)
        else:
            key.append(_Slice(None if bit & begin_mask else start, None if bit & end_mask else stop, step))
    return tuple(key) if ellipsis_mask % (1 << len(key)) else (*key, ...)


_known_key = lru_cache(1024)(slice_key)


def array_key(begin: Array, end: Array, strides: Array, *masks: int) -> tuple[Any, ...]:
    """`slice_key` for a kernel's inputs."""
    return _known_key(tuple(begin.tolist()), tuple(end.tolist()), tuple(strides.tolist()), *masks)


def _resolve_range(size: Size, start: Size, stop: Size, step: Size) -> Range:
    if step is UNKNOWN:
        return UNKNOWN, step, UNKNOWN
    step = operator.index(step)
    if step > 0:
        first = 0 if start is None else larger(start + size, 0) if start < 0 else start
        last = size if stop is None else stop + size if stop < 0 else smaller(stop, size)
        span = last - first
    else:
        first = size - 1 if start is None else start + size if start < 0 else smaller(start, size - 1)
        last = -1 if stop is None else larger(stop + size, -1) if stop < 0 else stop
        span = first - last
    if start is not None or stop is not None:
        span = larger(span, 0)
    return first, step, span if abs(step) == 1 else ceil_div(span, abs(step))


def resolve_slice(
    shape: Shape, begin: Sequence[Size], end: Sequence[Size], strides: Sequence[Size], **masks: int
) -> tuple[list[Range], list[Size]]:
    """One `(start, step, count)` for each axis of the input, and the output's shape.

    Where `count` is 0, `start` may lie outside of the axis.
    """
    key = slice_key(begin, end, strides, **masks)
    skipped = len(shape) - sum(item is not None and item is not ... for item in key)
    if skipped < 0:
        raise invalid(f"shape {list(shape)} has too few axes for {len(shape) - skipped} indices.")
    ranges: list[Range] = []
    result: list[Size] = []
    for item in key:
        axis = len(ranges)
        if item is None:
            result.append(1)
        elif item is ...:
            ranges += [(0, 1, size) for size in shape[axis : axis + skipped]]
            result += shape[axis : axis + skipped]
        elif isinstance(item, _Slice):
            ranges.append(_resolve_range(shape[axis], item.start, item.stop, item.step))
            result.append(ranges[-1][2])
        elif (item < -shape[axis]) if item < 0 else (item >= shape[axis]):
            raise invalid(f"index {item} is out of bounds for axis {axis}, of size {shape[axis]}.")
        else:
            ranges.append((item + shape[axis] if item < 0 else item, 1, 1))
    return ranges, result


def sliced_shape(shape: Shape, begin: Spec, end: Spec, strides: Spec, **masks: int) -> Shape:
    """The shape of a strided slice, for shape rules."""
    for name, vector in ("begin", begin), ("end", end), ("strides", strides):
        vector.with_rank(1, f"`{name}`")
    return resolve_slice(shape, begin.sizes(), end.sizes(), strides.sizes(), **masks)[1]


@kernel("StridedSlice", "T, Index, Index, Index -> T", Index=_BOUND_TYPES)
def strided_slice_op(
    input: Array,
    begin: Array,
    end: Array,
    strides: Array,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Array:
    return input[array_key(begin, end, strides, begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)]


@strided_slice_op.shape
def _strided_slice_shape(input: Spec, begin: Spec, end: Spec, strides: Spec, **masks: int) -> Shape:
    return sliced_shape(input.shape, begin, end, strides, **masks)


@strided_slice_op.gradient
def _strided_slice_gradient(grad: Tensor, output: Tensor, input: Tensor, *bounds: Tensor, **masks: int) -> Tensor:
    if bounds[0].dtype not in INDICES:
        bounds = tuple(casting.cast(bound, dtypes.int32) for bound in bounds)
    return strided_slice_grad(shaping.shape(input, bounds[0].dtype), *bounds, grad, **masks)


@kernel("StridedSliceGrad", "Index, Index, Index, Index, T -> T", Index=INDICES)
def strided_slice_grad(
    shape: Array,
    begin: Array,
    end: Array,
    strides: Array,
    dy: Array,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Array:
    result = creation.zero_array(shape.tolist(), dy.dtype)
    result[array_key(begin, end, strides, begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)] = dy
    return result


@strided_slice_grad.shape
def _strided_slice_grad_shape(shape: Spec, begin: Spec, end: Spec, strides: Spec, dy: Spec, **masks: int) -> Shape:
    shape.with_rank(1, "`shape`")
    result = shaping.valid_shape(shape.sizes())
    part = sliced_shape(result, begin, end, strides, **masks)
    if dy.dims is not None and (dy.rank != len(part) or any(a != b for a, b in zip(part, dy.shape))):
        raise invalid(f"`dy` must have the shape of the slice, {part}, but has shape {list(dy.shape)}.")
    return result


@strided_slice_grad.gradient
def _strided_slice_grad_gradient(grad: Tensor, output: Tensor, *inputs: Tensor, **masks: int) -> tuple[Any, ...]:
    return None, None, None, None, strided_slice_op(grad, *inputs[1:4], **masks)


@composite("TensorStridedSliceUpdate", "T, Index, Index, Index, T -> T", Index=INDICES)
def strided_slice_update(
    input: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    value: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    masks = dict(zip(_MASKS, (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)))
    part = shaping.shape(strided_slice_op(input, begin, end, strides, **masks))
    place = shaping.shape(input, begin.dtype), begin, end, strides
    chosen, values = (strided_slice_grad(*place, shaping.broadcast_to(x, part), **masks) for x in (True, value))
    return logic.select(chosen, values, input)


def strided_slice(
    input_: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    var: Any = None,
    name: str | None = None,
) -> Tensor:
    """`input_[begin[0]:end[0]:strides[0], ...]`. Bit `i` of each mask changes the meaning of entry `i`."""
    if var is not None:
        raise ValueError("`var` is not supported. Index the variable itself to get a slice that can be assigned.")
    strides = creation.ones_like(begin) if strides is None else strides
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    return strided_slice_op(input_, begin, end, strides, *masks, name=name)


def resolve_block(shape: Shape, begin: Sequence[Size], size: Sequence[Size]) -> tuple[list[Range], list[Size]]:
    """Like `resolve_slice`, for the arguments of `slice`."""
    counts = [limit - start if count == -1 else count for limit, start, count in zip(shape, begin, size)]
    outside = (start < 0 or count < 0 or start + count > limit for limit, start, count in zip(shape, begin, counts))
    if not len(shape) == len(begin) == len(size) or any(outside):
        raise invalid(f"a slice of size {list(size)} at {list(begin)} does not fit in shape {list(shape)}.")
    return [(start, 1, count) for start, count in zip(begin, counts)], counts


@kernel("Slice", "T, Index, Index -> T", Index=INDICES)
def slice_op(input: Array, begin: Array, size: Array) -> Array:
    pairs = zip(begin.tolist(), size.tolist())
    return view(input, [_Slice(start, None if count < 0 else start + count) for start, count in pairs])


@slice_op.shape
def _slice_shape(input: Spec, begin: Spec, size: Spec) -> Shape:
    lengths = begin.with_rank(1, "`begin`")[0], size.with_rank(1, "`size`")[0]
    rank = int(lengths[lengths[0] is UNKNOWN]) if input.dims is None else input.rank
    starts, counts = ([UNKNOWN] * rank if n is UNKNOWN else v.sizes() for n, v in zip(lengths, (begin, size)))
    return resolve_block(input.with_rank(rank), starts, counts)[1]


@slice_op.gradient
def _slice_gradient(grad: Tensor, output: Tensor, input: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    after = shaping.shape(input, begin.dtype) - shaping.shape(output, begin.dtype) - begin
    return joining.pad(grad, joining.stack([begin, after], 1))


def slice(input_: Any, begin: Any, size: Any, name: str | None = None) -> Tensor:
    """The block of shape `size` that starts at `begin`. A size of -1 takes the rest of its axis."""
    return slice_op(input_, begin, size, name=name)


def narrow(x: Any, axis: int, start: Any, count: Any) -> Tensor:
    """`count` elements from `start` along one axis. Each is an int or a scalar int32 tensor."""
    if (
        type(start) is type(count) is int
        and shaping.is_immediate(x)
        and 0 <= start <= start + count <= x.array.shape[axis]
    ):
        return EagerTensor(x.array[(_Slice(None),) * (axis % x.array.ndim) + (_Slice(start, start + count),)], x.dtype)
    begin, size = [0] * len(x.shape), [-1] * len(x.shape)
    begin[axis], size[axis] = start, count
    return slice_op(x, begin, size)


def _index(value: Any) -> Any:
    """An index or a slice's bound, as an int or a scalar tensor."""
    if isinstance(value, int | np.integer):
        return max(-(2**63), min(int(value), 2**63 - 1))
    if is_tensor(value) or isinstance(value, np.ndarray):
        index = convert_to_tensor(value)
        if index.dtype.base_dtype in _BOUND_TYPES and not index.shape.rank:
            return int(index) if isinstance(index, EagerTensor) and index.on_host else index
    raise TypeError(
        f"An index must be an integer, a scalar integer tensor, a slice, `...` or `None`, but got {value!r}. "
        "Use `gather` to index by several integers."
    )


def encode_key(key: Any) -> tuple[list[Tensor], dict[str, int]]:
    """The inputs `begin`, `end` and `strides`, and the masks, that stand for a Python index."""
    masks = dict.fromkeys(_MASKS, 0)
    entries: list[list[Any]] = []
    for position, item in enumerate(key if isinstance(key, tuple | list) else (key,)):
        bit = 1 << position
        if isinstance(item, _Slice):
            masks["begin_mask"] |= bit * (item.start is None)
            masks["end_mask"] |= bit * (item.stop is None)
            bounds = (item.start, 0), (item.stop, 0), (item.step, 1)
            entries.append([default if bound is None else _index(bound) for bound, default in bounds])
        elif item is None or item is ...:
            masks["new_axis_mask" if item is None else "ellipsis_mask"] |= bit
            entries.append([0, 0, 1])
        else:
            masks["shrink_axis_mask"] |= bit
            index = _index(item)
            entries.append([index, index + 1 if isinstance(index, Tensor) else _index(index + 1), 1])
    wide = any(
        n.dtype is dtypes.int64 if isinstance(n, Tensor) else abs(n) >= 2**31 for entry in entries for n in entry
    )
    dtype = dtypes.int64 if wide else dtypes.int32
    return [_vector([entry[column] for entry in entries], dtype) for column in range(3)], masks


def _vector(items: list[Any], dtype: dtypes.DType) -> Tensor:
    if all(type(item) is int for item in items):
        return current.get().context.constant(np.array(items, dtype.numpy), dtype)
    return joining.pack([item if type(item) is int else casting.cast(item, dtype) for item in items])


def getitem(tensor: Any, key: Any) -> Tensor:
    """`tensor[key]`, for integers, slices, `...` and `None`, or for one boolean mask."""
    if shaping.is_immediate(tensor):
        items = key if type(key) is tuple else (key,)
        if _SIMPLE_INDICES.issuperset(map(type, items)):
            try:
                # With an ellipsis, NumPy never gives a bare scalar.
                return EagerTensor(tensor.array[items if ... in items else (*items, ...)], tensor.dtype)
            except Exception:
                pass
    if isinstance(key, bool) or (hasattr(key, "dtype") and dtypes.as_dtype(key.dtype).is_bool):
        return gathering.boolean_mask(tensor, key)
    bounds, masks = encode_key(key)
    return strided_slice_op(convert_to_tensor(tensor), *bounds, **masks, name="strided_slice")
