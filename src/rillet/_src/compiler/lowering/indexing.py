"""Slices, gathers, scatters and tensor lists: the ops whose indices may come from data, and are checked."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from rillet._src.compiler import values
from rillet._src.compiler.kernels import Expr, literal, position
from rillet._src.compiler.lowering.movement import known_sizes, require_elements
from rillet._src.compiler.lowering.registry import Operand, lowers
from rillet._src.compiler.symbols import Index, Integer
from rillet._src.compiler.values import (
    Assembled,
    Computed,
    DenseList,
    Piece,
    Read,
    Stored,
    UnsupportedError,
    Value,
    apply,
    checked_index,
    compare,
    convert,
    read_checked,
)  # fmt: skip
from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.specs import UNKNOWN, Shape, Size, Spec
from rillet._src.ops import slicing

Start = Callable[[Read], Integer]

# The elements that have been read from each list that a loop carries.
_taken: weakref.WeakKeyDictionary[Value, list[weakref.ref[Value]]] = weakref.WeakKeyDictionary()


class OverZeros(Assembled):
    """One piece among zeros: the gradient of a slice or a gather."""

    def added_to(self, total: Value) -> Value:
        pieces = [piece._replace(accumulate=True) for piece in self.pieces]
        return Assembled(self.shape, self.dtype, pieces, total, fallible=self.fallible)


class Item(Computed):
    """The element of a list at an index that comes from data."""

    def __init__(self, stacked: Value, at: Value) -> None:
        def element(index: Index, read: Read) -> Expr:
            row = checked_index(read(at, (0,) * len(at.shape)), stacked.shape[0])
            return read_checked(read, stacked, (row, *index))

        super().__init__(stacked.shape[1:], stacked.dtype, [stacked, at], element, fallible=True)


def _starts(ranges: Sequence[Any], begin: Operand, positions: Sequence[int], shape: Index, wraps: bool) -> list[Start]:
    """Each axis's start. Those that are unknown are, in turn, the elements of `begin` at `positions`."""
    remaining = iter(positions)

    def start(first: Size, step: int, count: Size, size: Size) -> Start:
        if first is not UNKNOWN:
            return lambda read: first
        at = next(remaining, None)
        if at is None or step != 1:
            raise NotStaticError("This slice's bounds come from data.")

        def from_data(read: Read) -> Integer:
            index = convert(read(begin.native, (at,)), dtypes.int64)
            if wraps:
                negative = compare("Less", index, literal(0, dtypes.int64))
                index = apply("SelectV2", negative, apply("AddV2", index, position(size)), index)
            return checked_index(index, size - count + 1)

        return from_data

    return [start(first, step, count, size) for (first, step, count), size in zip(ranges, shape)]


def _slice(source: Value, ranges: Sequence[Any], begin: Operand, positions: Sequence[int], wraps: bool) -> Value:
    if not any(first is UNKNOWN for first, _, _ in ranges):
        return values.sliced(source, ranges)
    if any(count > size for (_, _, count), size in zip(ranges, source.shape)):
        raise UnsupportedError
    starts = _starts(ranges, begin, positions, source.shape, wraps)

    def element(index: Index, read: Read) -> Expr:
        return read_checked(
            read, source, tuple(start(read) + axis[1] * i for start, axis, i in zip(starts, ranges, index))
        )

    return Computed([count for _, _, count in ranges], source.dtype, [source, begin.native], element, fallible=True)


def _strided(shape: Shape, begin: Operand, end: Operand, strides: Operand, masks: Any) -> tuple[Any, list[int]]:
    firsts = begin.spec.sizes()
    ranges, _ = slicing.resolve_slice(shape, firsts, end.spec.sizes(), known_sizes(strides), **masks)
    if any(count is UNKNOWN for _, _, count in ranges):
        raise NotStaticError("This slice's size comes from data.")
    indexed = masks["shrink_axis_mask"] & ~masks["ellipsis_mask"] & ~masks["new_axis_mask"]
    return ranges, [i for i, first in enumerate(firsts) if first is UNKNOWN and indexed >> i & 1]


@lowers("StridedSlice")
def _strided_slice(out: Spec, x: Operand, begin: Operand, end: Operand, strides: Operand, **masks: int) -> Value:
    ranges, positions = _strided(x.spec.shape, begin, end, strides, masks)
    return values.reshaped(_slice(x.native, ranges, begin, positions, wraps=True), out.shape)


@lowers("Slice")
def _block(out: Spec, x: Operand, begin: Operand, size: Operand) -> Value:
    ranges, _ = slicing.resolve_block(x.spec.shape, begin.spec.sizes(), known_sizes(size))
    return _slice(x.native, ranges, begin, [i for i, axis in enumerate(ranges) if axis[0] is UNKNOWN], wraps=False)


@lowers("StridedSliceGrad")
def _unslice(
    out: Spec, shape: Operand, begin: Operand, end: Operand, strides: Operand, dy: Operand, **masks: int
) -> Value:
    ranges, positions = _strided(out.shape, begin, end, strides, masks)
    if dy.native.is_empty:
        return values.filled(out.shape, 0, out.dtype)
    part = values.reshaped(dy.native, [count for _, _, count in ranges])
    if not positions and all(step == 1 for _, step, _ in ranges):
        paddings = [(first, size - first - count) for (first, _, count), size in zip(ranges, out.shape)]
        return values.padded(part, paddings, values.filled((), 0, out.dtype))
    starts = _starts(ranges, begin, positions, tuple(out.shape), wraps=True)

    def place(index: Index, read: Read) -> list[Integer]:
        return [start(read) + axis[1] * i for start, axis, i in zip(starts, ranges, index)]

    zeros = values.filled(out.shape, 0, out.dtype)
    piece = Piece(part, place, (begin.native,) if positions else ())
    return OverZeros(out.shape, out.dtype, [piece], zeros, fallible=bool(positions))


def _can_fail(indices: Operand, size: Size) -> bool:
    known = indices.spec.value()
    return known is None or known.dtype == object or type(size) is not int or not 0 <= known.min() <= known.max() < size


@lowers("GatherV2")
def _gather(out: Spec, params: Operand, indices: Operand, axis: Operand, *, batch_dims: int) -> Value:
    source, chosen = params.native, indices.native
    require_elements(source)
    at = axis.spec.constant().item() % len(source.shape)
    batch = batch_dims + len(chosen.shape) if batch_dims < 0 else batch_dims
    after = at + len(chosen.shape) - batch
    fallible = _can_fail(indices, source.shape[at])

    def element(index: Index, read: Read) -> Expr:
        row = read(chosen, index[:batch] + index[at:after])
        return read_checked(read, source, (*index[:at], checked_index(row, source.shape[at], fallible), *index[after:]))

    return Computed(out.shape, out.dtype, [source, chosen], element, fallible=fallible)


@lowers("GatherNd")
def _gather_nd(out: Spec, params: Operand, indices: Operand, *, bad_indices_policy: str) -> Value:
    source, chosen = params.native, indices.native
    require_elements(source)
    if bad_indices_policy == "IGNORE":
        raise UnsupportedError
    depth, outer = int(indices.spec.shape[-1]), len(chosen.shape) - 1

    def element(index: Index, read: Read) -> Expr:
        rows = [checked_index(read(chosen, (*index[:outer], i)), source.shape[i]) for i in range(depth)]
        return read_checked(read, source, (*rows, *index[outer:]))

    return Computed(out.shape, out.dtype, [source, chosen], element, fallible=True)


def checked_rows(indices: Value, count: Any) -> Value:
    """Checking first leaves a write unable to fail, so that it can be in place."""
    return values.pointwise(
        indices.shape, dtypes.int64, lambda i: values.within_range(i, count), indices, fallible=True
    )


def scattered(
    base: Value, indices: Value, updates: Value, accumulate: bool, after: Sequence[Value] = (), checked: Any = None
) -> Assembled:
    """`base`, with each row of `updates` written or added to the row that `indices` names, once `after` are stored."""
    require_elements(base)
    rank = len(indices.shape)

    def place(index: Index, read: Read) -> list[Integer]:
        return [checked_index(read(checked, index[:rank]), base.shape[0], False), *index[rank:]]

    checked = checked or checked_rows(indices, base.shape[0])
    rows = values.broadcast(updates, indices.shape + base.shape[1:])
    return Assembled(base.shape, base.dtype, [Piece(rows, place, (checked, *after), accumulate, range(rank))], base)


@lowers("UnsortedSegmentSum")
def _segment_sum(out: Spec, data: Operand, segment_ids: Operand, num_segments: Operand) -> Value:
    rows, ids = values.widened(data.native), segment_ids.native
    if rows.is_empty:
        return values.filled(out.shape, 0, out.dtype)
    # Rows with a negative id are dropped, by adding zeros to the first segment in their place.
    zero = literal(0, ids.dtype)
    by_row = values.reshaped(ids, ids.shape + (1,) * (len(rows.shape) - len(ids.shape)))
    kept = values.pointwise(
        rows.shape,
        rows.dtype,
        lambda i, x: apply("SelectV2", compare("Less", i, zero), literal(0, x.dtype), x),
        by_row,
        rows,
    )
    targets = values.pointwise(ids.shape, ids.dtype, lambda i: apply("Maximum", i, zero), ids)
    sums = scattered(values.filled(out.shape, 0, rows.dtype), targets, kept, True)
    return values.converted(OverZeros(sums.shape, sums.dtype, sums.pieces, sums.base), out.dtype)


def _element_shape(element_shape: Operand) -> Shape | None:
    sizes = element_shape.spec.sizes()
    return sizes if element_shape.spec.rank and all(size is not UNKNOWN and size >= 0 for size in sizes) else None


def _fits(shape: Shape, element_shape: Operand) -> None:
    sizes = element_shape.spec.sizes()
    if element_shape.spec.rank and (len(sizes) != len(shape) or any(a >= 0 and a != b for a, b in zip(sizes, shape))):
        raise UnsupportedError


def _stacked(handle: Operand, dtype: DType, shape: Shape | None) -> Value:
    """A list's elements. Those that were never set are zeros of `shape`."""
    dense = handle.native
    if dense.dtype is not dtype or (dense.stacked is None and shape is None):
        raise UnsupportedError
    return dense.stacked or values.filled([dense.length, *(shape or ())], 0, dtype)


@lowers("TensorListReserve")
def _reserve(out: Spec, element_shape: Operand, num_elements: Operand, *, element_dtype: DType) -> DenseList:
    [length], shape = known_sizes(num_elements), _element_shape(element_shape)
    if length < 0:
        raise UnsupportedError
    length = values.classified(length)
    stacked = None if shape is None else values.filled([length, *map(values.classified, shape)], 0, element_dtype)
    return DenseList(length, element_dtype, stacked)


@lowers("TensorListFromTensor")
def _from_tensor(out: Spec, tensor: Operand, element_shape: Operand, **_: Any) -> DenseList:
    if not tensor.spec.shape:
        raise UnsupportedError
    _fits(tensor.spec.shape[1:], element_shape)
    return DenseList(tensor.spec.shape[0], tensor.dtype, tensor.native)


@lowers("TensorListGetItem")
def _get_item(out: Spec, handle: Operand, index: Operand, element_shape: Operand, *, element_dtype: DType) -> Value:
    stacked, at = _stacked(handle, element_dtype, _element_shape(element_shape)), index.native
    require_elements(stacked)
    item = Item(stacked, at)
    if isinstance(stacked, Stored) and item.origin is stacked.origin:
        _taken.setdefault(stacked, []).append(weakref.ref(item))
    return item


@lowers("TensorListSetItem")
def _set_item(out: Spec, handle: Operand, index: Operand, item: Operand, **_: Any) -> DenseList:
    stacked = _stacked(handle, item.dtype, item.spec.shape)
    if not values.same_shape(stacked.shape[1:], item.native.shape):
        raise UnsupportedError
    # A read that waited for its user would need the old list, and so a copy of it in every iteration.
    taken = [value for reference in _taken.get(stacked, ()) if (value := reference())]
    written = scattered(stacked, values.reshaped(index.native, ()), item.native, False, taken)
    return handle.native._replace(stacked=written)


@lowers("TensorListStack")
def _stack(out: Spec, handle: Operand, element_shape: Operand, *, element_dtype: DType, num_elements: int) -> Value:
    if num_elements >= 0 and handle.native.length != num_elements:
        raise UnsupportedError
    stacked = _stacked(handle, element_dtype, _element_shape(element_shape))
    _fits([values.unnamed(size) for size in stacked.shape[1:]], element_shape)
    return stacked


@lowers("TensorListLength")
def _length(out: Spec, handle: Operand) -> Value:
    length = handle.native.length
    return values.of_index((), lambda index: length, dtypes.int32, [length])


@lowers("_ZerosLikeVariant")
def _zeros_like_list(out: Spec, handle: Operand) -> DenseList:
    dense = handle.native
    return dense._replace(stacked=dense.stacked and values.filled(dense.stacked.shape, 0, dense.dtype))


@lowers("_AddVariants")
def _add_lists(out: Spec, x: Operand, y: Operand) -> DenseList:
    first, second = x.native, y.native
    if first.dtype is not second.dtype or not values.same_shape([first.length], [second.length]):
        raise UnsupportedError
    if first.stacked is None or second.stacked is None:
        return second if first.stacked is None else first
    if not values.same_shape(first.stacked.shape, second.stacked.shape):
        raise UnsupportedError
    total = values.added(values.widened(first.stacked), values.widened(second.stacked))
    return first._replace(stacked=values.converted(total, first.dtype))
