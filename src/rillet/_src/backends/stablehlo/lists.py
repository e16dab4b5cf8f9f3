"""Tensor lists whose length is known and whose elements have one shape."""

from __future__ import annotations

from typing import Any

from rillet._src.backends.stablehlo import primitives
from rillet._src.backends.stablehlo.builder import DenseList, NoFormError, Value, emit, is_numeric
from rillet._src.backends.stablehlo.indexing import checked, scatter_rows
from rillet._src.backends.stablehlo.primitives import filled, reshape, scalar
from rillet._src.backends.stablehlo.registry import lowers
from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.specs import UNKNOWN, Shape, Spec
from rillet._src.ops import gathering
from rillet._src.ops.lists import element_dims


def _whole(dims: Shape | None) -> Shape | None:
    return None if dims is None or any(size is UNKNOWN for size in dims) else dims


def _count(number: Value) -> int:
    count = number.spec.constant().item()
    if count < 0:
        raise invalid(f"a list cannot have {count} elements.")
    return count


def _new(length: int, dtype: DType, element_shape: Value, limit: int = -1) -> Value:
    if not is_numeric(dtype):
        raise NoFormError(f"of {dtype.name}")
    dims = _whole(element_dims(element_shape.spec))
    return Value.listing(DenseList(length, dtype, None if dims is None else filled((length, *dims), 0, dtype), limit))


def _stacked(handle: Value, dtype: DType, dims: Shape | None) -> Value:
    """A list's elements. `dims` is their shape, if none has been set."""
    dense = handle.dense
    if dense.dtype is not dtype:
        raise invalid(f"the list holds {dense.dtype.name}, but is used for {dtype.name}.")
    if dense.stacked is not None:
        return dense.stacked
    if _whole(dims) is None:
        raise NotStaticError("The shape of this list's elements is not known.")
    return filled((dense.length, *(dims or ())), 0, dtype)


def _receiving(handle: Value, dtype: DType, dims: Shape) -> Value:
    """The elements of a list that is about to get one of this shape."""
    stacked = _stacked(handle, dtype, dims)
    if stacked.dims[1:] != tuple(dims):
        raise NoFormError("with elements of different shapes")
    return stacked


def _holding(handle: Value, stacked: Value) -> Value:
    return Value.listing(handle.dense._replace(length=stacked.dims[0], stacked=stacked))


def _corner(stacked: Value, index: Value) -> list[Value]:
    return [checked(reshape(index, ()), stacked.dims[0]), *[scalar(0, index.dtype)] * (len(stacked.dims) - 1)]


@lowers("TensorListReserve")
def _reserve(out: Spec, element_shape: Value, num_elements: Value, *, element_dtype: DType) -> Value:
    return _new(_count(num_elements), element_dtype, element_shape)


@lowers("EmptyTensorList")
def _empty(out: Spec, element_shape: Value, max_num_elements: Value, *, element_dtype: DType) -> Value:
    return _new(0, element_dtype, element_shape, max_num_elements.spec.constant().item())


@lowers("TensorListFromTensor")
def _from_tensor(out: Spec, tensor: Value, element_shape: Value, **_: Any) -> Value:
    return Value.listing(DenseList(tensor.dims[0], tensor.dtype, tensor))


lowers("TensorListLength")(lambda out, handle: scalar(handle.dense.length, dtypes.int32))


@lowers("TensorListStack")
def _stack(out: Spec, handle: Value, element_shape: Value, *, element_dtype: DType, num_elements: int = -1) -> Value:
    if num_elements not in (-1, handle.dense.length):
        raise invalid(f"the list must have {num_elements} elements, but has {handle.dense.length}.")
    return _stacked(handle, element_dtype, element_dims(element_shape.spec))


@lowers("TensorListGather")
def _gather(out: Spec, handle: Value, indices: Value, element_shape: Value, *, element_dtype: DType) -> Any:
    return gathering.gather(_stack(out, handle, element_shape, element_dtype=element_dtype), indices)


@lowers("TensorListGetItem")
def _get_item(out: Spec, handle: Value, index: Value, element_shape: Value, *, element_dtype: DType) -> Value:
    stacked = _stack(out, handle, element_shape, element_dtype=element_dtype)
    corner, sizes = _corner(stacked, index), (1, *stacked.dims[1:])
    if 0 in stacked.dims:
        return filled(sizes[1:], 0, element_dtype)
    return reshape(emit("dynamic_slice", Spec(element_dtype, sizes), stacked, *corner, slice_sizes=sizes), sizes[1:])


@lowers("TensorListSetItem")
def _set_item(out: Spec, handle: Value, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool) -> Value:
    if resize_if_index_out_of_bounds and (length := index.spec.constant().item() + 1) > handle.dense.length:
        handle = _resize(out, handle, scalar(length, dtypes.int32))
    stacked = _receiving(handle, item.dtype, item.dims)
    corner = _corner(stacked, index)
    if 0 not in stacked.dims:
        stacked = emit("dynamic_update_slice", stacked, stacked, reshape(item, (1, *item.dims)), *corner)
    return _holding(handle, stacked)


@lowers("TensorListScatterIntoExistingList")
def _scatter(out: Spec, handle: Value, tensor: Value, indices: Value) -> Value:
    length = max(handle.dense.length, int(indices.spec.constant().max(initial=-1)) + 1)
    stacked = _receiving(_resize(out, handle, scalar(length, dtypes.int32)), tensor.dtype, tensor.dims[1:])
    return _holding(handle, scatter_rows(None, stacked, indices, tensor))


@lowers("TensorListResize")
def _resize(out: Spec, handle: Value, size: Value) -> Value:
    length, stacked = _count(size), handle.dense.stacked
    if stacked is None:
        return Value.listing(handle.dense._replace(length=length))
    none = [0] * len(stacked.dims)
    return _holding(
        handle, primitives.pad(stacked, scalar(0, stacked.dtype), none, [length - stacked.dims[0], *none[1:]])
    )


@lowers("TensorListPushBack")
def _push_back(out: Spec, handle: Value, tensor: Value) -> Value:
    if handle.dense.length == handle.dense.limit:
        raise invalid(f"the list is full: it can hold {handle.dense.limit} elements.")
    stacked = _receiving(handle, tensor.dtype, tensor.dims)
    return _holding(handle, primitives.concatenate([stacked, reshape(tensor, (1, *tensor.dims))], 0))


@lowers("TensorListPopBack")
def _pop_back(out: Spec, handle: Value, element_shape: Value, *, element_dtype: DType) -> list[Value]:
    last = scalar(handle.dense.length - 1, dtypes.int32)
    return [_resize(out, handle, last), _get_item(out, handle, last, element_shape, element_dtype=element_dtype)]


@lowers("_ZerosLikeVariant")
def _zeros_like(out: Spec, handle: Value) -> Value:
    stacked = handle.dense.stacked
    return handle if stacked is None else _holding(handle, filled(stacked.dims, 0, stacked.dtype))


@lowers("_AddVariants")
def _add(out: Spec, x: Value, y: Value) -> Value:
    if x.dense.length != y.dense.length:
        raise NoFormError("of lists of different lengths")
    if x.dense.stacked is None or y.dense.stacked is None:
        return y if x.dense.stacked is None else x
    other = y.dense.stacked
    return _holding(x, primitives.pointwise("add", _receiving(x, other.dtype, other.dims[1:]), other))
