"""Ops that join tensors, split them and pad them."""

from __future__ import annotations

import operator
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor, holds_tensor
from rillet._src.core.dtypes import INDICES
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite, kernel
from rillet._src.core.overloads import overloadable
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import UNKNOWN, Array, Shape, Size, Spec, merge, merge_shapes, normalize_axis
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.ops import basic, creation, logic, reductions, shaping, slicing

_MIRRORS = {"REFLECT": 1, "SYMMETRIC": 0}  # How many elements at the edge are not repeated.


def _with_size(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _known_shapes(values: list[Spec]) -> list[Shape]:
    """The shapes of those values whose rank is known. There is at least one."""
    if not values:
        raise invalid("there must be at least one value.")
    return [value.dims for value in values if value.dims is not None] or [values[0].shape]


@kernel("ConcatV2", "N*T, Tidx -> T", Tidx=INDICES)
def concat_op(values: list[Array], axis: Array) -> Array:
    return np.concatenate(values, axis.item())


@concat_op.shape
def _concat_shape(values: list[Spec], axis: Spec) -> Shape:
    shapes = _known_shapes(values)
    first = shapes[0]
    if not first:
        raise invalid("scalars have no axis to be joined along. Use `stack`.")
    if axis.value() is None and axis.sizes()[0] is UNKNOWN:
        return [UNKNOWN] * len(first)
    position = shaping.single_axis(axis.constant(), len(first))
    common = _with_size(first, position, 0)
    for shape in shapes[1:]:
        other = _with_size(shape, position, 0)
        if len(shape) != len(first) or any(a != b for a, b in zip(common, other)):
            raise invalid(f"shapes must match except along axis {position}, but are {list(first)} and {list(shape)}.")
        common = merge_shapes(common, other)
    return _with_size(common, position, sum(s[position] for s in shapes) if len(shapes) == len(values) else UNKNOWN)


@concat_op.gradient
def _concat_gradient(grad: Tensor, output: Tensor, values: list[Tensor], axis: Tensor) -> tuple[list[Tensor]]:
    position = basic.static_value(axis).item()
    return (split(convert_to_tensor(grad), [shaping.size_along(value, position) for value in values], position),)


def _immediate_arrays(values: Any) -> list[Array] | None:
    """The arrays in a list of tensors of one dtype, if an op on them may go straight to NumPy."""
    if type(values) in (list, tuple) and values and shaping.is_immediate(values[0]):
        dtype = values[0].dtype
        arrays = [value.array for value in values if type(value) is EagerTensor and value.dtype is dtype]
        if len(arrays) == len(values):
            return arrays
    return None


@overloadable
def concat(values: Any, axis: Any, name: str | None = "concat") -> Tensor:
    """Joins tensors along one of their axes."""
    if type(axis) is int and (arrays := _immediate_arrays(values)):
        try:
            return EagerTensor(np.concatenate(arrays, axis), values[0].dtype)
        except Exception:
            pass
    if not isinstance(values, list | tuple):
        values = [values]
    return basic.identity(values[0], name) if len(values) == 1 else concat_op(values, axis, name=name)


@composite("Concat", "int32, N*T -> T")
def concat_axis_first(concat_dim: Tensor, values: list[Tensor]) -> Tensor:
    return concat_op(values, concat_dim)


@composite("ConcatOffset", "int32, N*shape_type -> offset: N*shape_type", shape_type=INDICES, differentiable=False)
def concat_offset(concat_dim: Tensor, shape: list[Tensor]) -> list[Tensor]:
    shapes = [Spec(vector.dtype, shaping.vector_sizes(vector.spec, "shape")) for vector in shape]
    rank = len(_concat_shape(shapes, concat_dim.spec))
    position = shaping.single_axis(basic.static_value(concat_dim), rank)
    chosen = (np.arange(rank) == position).astype(shape[0].dtype.numpy)
    return list(accumulate([vector * chosen for vector in shape[:-1]], initial=convert_to_tensor(chosen * 0)))


@composite("ParallelConcat", "N*T -> T")
def parallel_concat(values: list[Tensor], *, shape: TensorShape) -> Tensor:
    return shaping.ensure_shape(concat(values, 0), shape)


@kernel("Pack", "N*T -> T")
def pack(values: list[Array], *, axis: int = 0) -> Array:
    key = (slice(None),) * (axis % (values[0].ndim + 1)) + (None,)
    return np.concatenate([value[key] for value in values], axis)


@pack.shape
def _pack_shape(values: list[Spec], *, axis: int) -> Shape:
    shape = reduce(lambda a, b: merge_shapes(a, b, "the shapes of all values"), _known_shapes(values))
    axis = normalize_axis(axis, len(shape) + 1)
    return (*shape[:axis], len(values), *shape[axis:])


@pack.gradient
def _pack_gradient(grad: Tensor, output: Tensor, values: list[Tensor], *, axis: int) -> tuple[list[Tensor]]:
    return (unpack(grad, num=len(values), axis=axis),)


def check_axis(axis: int, rank: int | None) -> None:
    """For public functions that raise `ValueError` even when running eagerly."""
    if rank is not None and not -rank <= axis < rank:
        raise ValueError(f"`axis` must be in [{-rank}, {rank}), but is {axis}.")


@overloadable
def stack(values: Any, axis: int = 0, name: str | None = "stack") -> Tensor:
    """Joins tensors of one shape along a new axis."""
    if axis == 0 and (arrays := _immediate_arrays(values)) and len({array.shape for array in arrays}) == 1:
        return EagerTensor(np.concatenate([array[None] for array in arrays]), values[0].dtype)
    if axis == 0 and not (isinstance(values, list | tuple) and holds_tensor(values)):
        return convert_to_tensor(values, name=name)
    values = list(values)
    if values and isinstance(values[0], Tensor) and (rank := values[0].shape.rank) is not None:
        check_axis(axis, rank + 1)
    return pack(values, axis=axis, name=name)


def parallel_stack(values: Any, name: str | None = "parallel_stack") -> Tensor:
    """Joins tensors of one shape along a new first axis."""
    return stack(values, name=name)


@kernel("Unpack", "T -> num*T")
def unpack(value: Array, *, num: int, axis: int = 0) -> list[Array]:
    before = (slice(None),) * (axis % value.ndim)
    return [slicing.view(value, (*before, index)) for index in range(num)]


@unpack.shape
def _unpack_shape(value: Spec, *, num: int, axis: int) -> list[Shape]:
    axis = normalize_axis(axis, value.rank)
    merge(num, value.shape[axis], f"`num` and the size of axis {axis}")
    return [value.shape[:axis] + value.shape[axis + 1 :]] * num


@unpack.gradient
def _unpack_gradient(grad: list[Tensor], output: list[Tensor], value: Tensor, *, num: int, axis: int) -> Tensor:
    return pack(grad, axis=axis)


def unstack(value: Any, num: int | None = None, axis: int = 0, name: str | None = "unstack") -> list[Tensor]:
    """The slices of `value` along an axis, each without that axis."""
    value = convert_to_tensor(value)
    if num is None:
        check_axis(axis, value.shape.rank)
        num = value.shape[axis]
        if num is None:
            raise ValueError(f"Give `num`, since the size of axis {axis} of shape {value.shape} is unknown.")
    return unpack(value, num=num, axis=axis, name=name)


def _split_shapes(axis: Spec, value: Spec, *, num_split: int) -> list[Shape]:
    position = shaping.single_axis(axis.constant(), value.rank)
    if num_split < 1 or value.shape[position] % num_split != 0:
        raise invalid(f"cannot split axis {position} of shape {list(value.shape)} into {num_split} equal parts.")
    return [_with_size(value.shape, position, value.shape[position] // num_split)] * num_split


def _pieces(value: Tensor, axis: int, counts: list[Any]) -> list[Tensor]:
    starts = accumulate(counts[:-1], initial=0)
    return [slicing.narrow(value, axis, start, count) for start, count in zip(starts, counts)]


@composite("Split", "int32, T -> num_split*T", shape=_split_shapes)
def split_op(axis: Tensor, value: Tensor, *, num_split: int) -> list[Tensor]:
    _split_shapes(axis.spec, value.spec, num_split=num_split)
    position = basic.static_value(axis).item()
    return _pieces(value, position, [shaping.size_along(value, position) // num_split] * num_split)


@split_op.gradient
def _split_gradient(grad: list[Tensor], output: Any, axis: Tensor, value: Tensor, *, num_split: int) -> tuple[Any, ...]:
    return None, concat(grad, axis)


def _split_v_shapes(value: Spec, size_splits: Spec, axis: Spec, *, num_split: int) -> list[Shape]:
    position = shaping.single_axis(axis.constant(), value.rank)
    merge(num_split, size_splits.with_rank(1, "`size_splits`")[0], "`num_split` and the length of `size_splits`")
    given = size_splits.sizes() if size_splits.static_shape.is_fully_defined() else [UNKNOWN] * num_split
    total, free = value.shape[position], [index for index, count in enumerate(given) if count == -1]
    counts = [total - sum(given) - 1 if [index] == free else count for index, count in enumerate(given)]
    if any(count < 0 for count in counts) or sum(counts) != total:
        raise invalid(f"cannot split axis {position} of shape {list(value.shape)} into parts of sizes {given}.")
    return [_with_size(value.shape, position, count) for count in counts]


@composite("SplitV", "T, Tlen, int32 -> num_split*T", shape=_split_v_shapes, Tlen=(dtypes.int8, *INDICES))
def split_v(value: Tensor, size_splits: Tensor, axis: Tensor, *, num_split: int) -> list[Tensor]:
    _split_v_shapes(value.spec, size_splits.spec, axis.spec, num_split=num_split)
    position = basic.static_value(axis).item()
    given = shaping.elements(size_splits)
    rest = shaping.size_along(value, position) - sum(given) - 1
    counts = [logic.select(n < 0, rest, n) if isinstance(n, Tensor) else rest if n < 0 else n for n in given]
    return _pieces(value, position, counts)


@split_v.gradient
def _split_v_gradient(grad: list[Tensor], output: Any, *inputs: Tensor, num_split: int) -> Tensor:
    return concat(grad, inputs[2])


def split(
    value: Any, num_or_size_splits: Any, axis: Any = 0, num: int | None = None, name: str | None = "split"
) -> list[Tensor]:
    """Cuts `value` along an axis, into a number of equal parts or into parts of given sizes. One may be -1."""
    if isinstance(num_or_size_splits, int | np.integer):
        parts = operator.index(num_or_size_splits)
        if type(axis) is int and shaping.is_immediate(value) and -value.array.ndim <= axis < value.array.ndim:
            size = value.array.shape[axis]
            if parts > 0 and size % parts == 0:
                return _pieces(value, axis, [size // parts] * parts)
        return split_op(axis, value, num_split=parts, name=name)
    counts = convert_to_tensor(num_or_size_splits)
    if counts.shape.rank == 0:
        raise ValueError(f"`num_or_size_splits` must be a Python int or a vector, but is {num_or_size_splits!r}.")
    if num is None and (num := counts.shape[0]) is None:
        raise ValueError(f"Give `num`, since the length of `num_or_size_splits` is unknown: {counts!r}.")
    return split_v(value, counts, axis, num_split=num, name=name)


def padding_pairs(input: Spec, paddings: Spec) -> list[tuple[Size, Size]]:
    """How much goes before and after each axis."""
    rows, columns = paddings.with_rank(2, "`paddings`")
    rank = int(rows) if input.dims is None else input.rank
    if rows != rank or columns != 2:
        raise invalid(f"`paddings` must have shape [{rank}, 2] for rank {rank}, but has shape {[rows, columns]}.")
    amounts = [UNKNOWN] * 2 * rank if rows is UNKNOWN or columns is UNKNOWN else paddings.sizes()
    if any(amount < 0 for amount in amounts):
        raise invalid(f"`paddings` must not be negative, but holds {amounts}.")
    return list(zip(amounts[::2], amounts[1::2]))


def _padded_shape(input: Spec, paddings: Spec, *constant_values: Spec) -> Shape:
    for value in constant_values:
        value.with_rank(0, "`constant_values`")
    pairs = padding_pairs(input, paddings)
    return shaping.valid_shape([before + n + after for n, (before, after) in zip(input.with_rank(len(pairs)), pairs)])


def _padded(input: Array, paddings: Array, value: Any) -> Array:
    pairs = list(zip(input.shape, paddings.tolist()))
    result = np.full([before + size + after for size, (before, after) in pairs], value, input.dtype)
    slicing.view(result, [slice(before, before + size) for size, (before, _) in pairs])[...] = input
    return result


@kernel("Pad", "T, Tpaddings -> T", shape=_padded_shape, Tpaddings=INDICES)
def pad_op(input: Array, paddings: Array) -> Array:
    return _padded(input, paddings, creation.zero_array((), input.dtype))


@pad_op.gradient
def _pad_gradient(grad: Tensor, output: Tensor, input: Tensor, paddings: Tensor) -> Tensor:
    return slicing.slice(grad, paddings[:, 0], shaping.shape(input, paddings.dtype))


@kernel("PadV2", "T, Tpaddings, T -> T", shape=_padded_shape, Tpaddings=INDICES)
def pad_v2(input: Array, paddings: Array, constant_values: Array) -> Array:
    return _padded(input, paddings, constant_values)


@pad_v2.gradient
def _pad_v2_gradient(grad: Tensor, output: Tensor, input: Tensor, paddings: Tensor, value: Tensor) -> tuple[Any, ...]:
    def of_border() -> Tensor:
        inside = pad_op(creation.ones(shaping.shape(input), dtypes.bool_), paddings)
        return reductions.reduce_sum(logic.select(inside, creation.zero(grad.dtype), grad))

    return _pad_gradient(grad, output, input, paddings), None, of_border


def _check_mirrored(shape: Shape, pairs: list[tuple[Size, Size]], mode: str) -> None:
    for size, pair in zip(shape, pairs):
        if any(amount > size - _MIRRORS[mode] and amount != 0 for amount in pair):
            raise invalid(f"an axis of size {size} is too short for the paddings {list(pair)} in {mode} mode.")


@kernel("MirrorPad", "T, Tpaddings -> T", Tpaddings=INDICES, mode=tuple(_MIRRORS))
def mirror_pad(input: Array, paddings: Array, *, mode: str) -> Array:
    return np.pad(input, paddings, "reflect" if mode == "REFLECT" else "symmetric") if paddings.any() else input


@mirror_pad.shape
def _mirror_pad_shape(input: Spec, paddings: Spec, *, mode: str) -> Shape:
    _check_mirrored(input.dims or (), padding_pairs(input, paddings), mode)
    return _padded_shape(input, paddings)


@mirror_pad.gradient
def _mirror_pad_gradient(grad: Tensor, output: Tensor, input: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    return mirror_pad_grad(grad, paddings, mode=mode)


@composite("MirrorPadGrad", "T, Tpaddings -> T", Tpaddings=INDICES, mode=tuple(_MIRRORS))
def mirror_pad_grad(input: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    pairs, skipped = padding_pairs(input.spec, paddings.spec), _MIRRORS[mode]
    inner = shaping.valid_shape([size - sum(pair) for size, pair in zip(input.spec.shape, pairs)], "the unpadded shape")
    _check_mirrored(inner, pairs, mode)
    amounts = shaping.elements(paddings)
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2])):
        if type(before) is type(after) is int and before == after == 0:
            continue
        size = shaping.size_along(input, axis) - before - after
        head, middle, tail = _pieces(input, axis, [before, size, after])
        head = pad_along(shaping.reverse(head, [axis]), axis, skipped, size - before)
        tail = pad_along(shaping.reverse(tail, [axis]), axis, size - after, skipped)
        input = middle + slicing.narrow(head, axis, 0, size) + slicing.narrow(tail, axis, skipped, size)
    return input


def pad_along(x: Tensor, axis: int, before: Any, after: Any) -> Tensor:
    """Pads one axis with zeros."""
    paddings = [[0, 0]] * len(x.shape)
    paddings[axis] = [before, after]
    return pad_op(x, paddings)


def pad(
    tensor: Any, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0, name: str | None = None
) -> Tensor:
    """Adds `paddings[i] = [before, after]` elements around each axis: constant ones, or a mirror image."""
    if mode.upper() in _MIRRORS:
        return mirror_pad(tensor, paddings, mode=mode.upper(), name=name)
    if mode.upper() != "CONSTANT":
        raise ValueError(f"`mode` must be CONSTANT, REFLECT or SYMMETRIC, but is {mode!r}.")
    if isinstance(constant_values, int | float) and constant_values == 0:
        return pad_op(tensor, paddings, name=name)
    return pad_v2(tensor, paddings, constant_values, name=name)
