"""TensorFlow 1's tensor arrays and stacks. Unlike lists they change in place, and a `flow` scalar orders their ops."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.op import Op, kernel
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, dims_of, held_dims
from rillet._src.core.tensor import boxed
from rillet._src.ops import creation, lists
from rillet._src.ops.list_values import merged_shape

_UNKNOWN_SHAPE = TensorShape(None)
_NO_FLOW = np.zeros((), np.float32)


class _TensorArray:
    """Elements that are written once each. In the array of another's gradient, writes add up."""

    def __init__(
        self,
        dtype: DType,
        size: int,
        element_shape: TensorShape,
        grows: bool,
        clears: bool,
        uniform: bool,
        adds: bool = False,
    ) -> None:
        self.dtype, self.size, self.element_shape = dtype, size, element_shape
        self.grows, self.clears, self.uniform, self.adds = grows, clears, uniform, adds
        self.closed = False
        self._values: dict[int, Array | None] = {}  # `None` once it is read and cleared.
        self._shapes: dict[int, tuple[int, ...]] = {}
        self._gradients: dict[str, _TensorArray] = {}
        self._lock = threading.Lock()

    def _check_index(self, index: int, may_grow: bool = False) -> None:
        if index < 0 or (index >= self.size and not may_grow):
            raise invalid(f"index {index} is not in [0, {self.size}), the range of the tensor array.")

    def write(self, index: int, value: Array) -> None:
        if value.dtype != self.dtype.numpy:
            raise invalid(f"the tensor array holds {self.dtype.name}, but the value is {value.dtype}.")
        with self._lock:
            self._check_index(index, self.grows)
            shape = merged_shape(self.element_shape, TensorShape.of(value.shape))
            if index in self._values:
                old = self._values[index]
                if old is None or not self.adds or old.shape != value.shape:
                    raise invalid(f"index {index} of the tensor array has already been written.")
                value = np.asarray(old + value)
            if self.uniform:
                self.element_shape = shape
            self._values[index], self._shapes[index] = value, value.shape
            self.size = max(self.size, index + 1)

    def read(self, index: int, hint: TensorShape = _UNKNOWN_SHAPE) -> Array:
        with self._lock:
            self._check_index(index)
            value = self._values[index] if index in self._values else self.zeros((), self._shapes.get(index, hint))
            if value is None:
                raise invalid(f"index {index} was cleared when it was first read. Set `clear_after_read` to false.")
            if self.clears:
                self._values[index] = None
            return value

    def zeros(self, outer: tuple[int, ...], hint: Any) -> Array:
        shape = merged_shape(self.element_shape, TensorShape(hint))
        if not shape.is_fully_defined():
            raise invalid(f"nothing was written to tell the full shape of an element, and only {shape} is known.")
        return creation.zero_array((*outer, *shape), self.dtype.numpy)

    def gradient(self, source: str, prefix: tuple[int, ...]) -> _TensorArray:
        """The array in which one gradient computation, named `source`, adds up its parts."""
        with self._lock:
            if source not in self._gradients:
                self.grows = False
                twin = _TensorArray(self.dtype, self.size, prefix + self.element_shape, False, True, self.uniform, True)
                twin._shapes = {index: prefix + shape for index, shape in self._shapes.items()}
                self._gradients[source] = twin
            return self._gradients[source]


class _Name(bytes):
    """The string by which the older ops know an array. It keeps the array alive."""

    array: _TensorArray


def _named(array: _TensorArray) -> Array:
    name = _Name(b"tensor_array")
    name.array = array
    return np.array([name, name], object)


def _opened(handle: Array, dtype: DType | None = None) -> _TensorArray:
    found = handle.flat[0] if handle.size else None
    array = found.array if isinstance(found, _Name) else found
    if not isinstance(array, _TensorArray) or array.closed:
        raise invalid(f"the handle must hold an open tensor array, but holds {found!r}.")
    if dtype not in (None, array.dtype):
        raise invalid(f"the tensor array holds {array.dtype.name}, but is read as {dtype}.")
    return array


def _number(scalar: Array, name: str) -> int:
    if scalar.ndim:
        raise invalid(f"`{name}` must be a scalar, but has shape {list(scalar.shape)}.")
    return scalar.item()


def _created(size: Array, dtype: DType, element_shape: TensorShape, *flags: bool) -> _TensorArray:
    if _number(size, "size") < 0:
        raise invalid(f"`size` must not be negative, but is {size}.")
    return _TensorArray(dtype, size.item(), element_shape, *flags)


def _created_shapes(size: Spec, *, dtype: DType, element_shape: TensorShape, **flags: bool) -> tuple[Any, ...]:
    return Spec(dtypes.resource, (), Spec(dtype, dims_of(element_shape))), ()


@kernel(
    "TensorArrayV3",
    "int32 -> handle: resource, flow: float32",
    shape=_created_shapes,
    ignores=["tensor_array_name"],
    stateful=True,
)
def create(
    size: Array,
    *,
    dtype: DType,
    element_shape: TensorShape = _UNKNOWN_SHAPE,
    dynamic_size: bool = False,
    clear_after_read: bool = True,
    identical_element_shapes: bool = False,
) -> tuple[Array, Array]:
    return boxed(
        _created(size, dtype, element_shape, dynamic_size, clear_after_read, identical_element_shapes)
    ), _NO_FLOW


@kernel(
    "TensorArrayV2",
    "int32 -> handle: string",
    shape=lambda size, **attrs: (2,),
    ignores=["tensor_array_name"],
    stateful=True,
)
def create_named(
    size: Array,
    *,
    dtype: DType,
    element_shape: TensorShape = _UNKNOWN_SHAPE,
    dynamic_size: bool = False,
    clear_after_read: bool = True,
) -> Array:
    return _named(_created(size, dtype, element_shape, dynamic_size, clear_after_read, False))


_GRADIENT_OUTPUTS = "grad_handle: resource, flow_out: float32"


@kernel(
    "TensorArrayGradV3",
    f"resource, float32 -> {_GRADIENT_OUTPUTS}",
    shape=lambda handle, flow_in, source: (handle, ()),
    stateful=True,
)
def gradient_array(handle: Array, flow_in: Array, *, source: str) -> tuple[Array, Array]:
    return boxed(_opened(handle).gradient(source, ())), flow_in


@kernel(
    "TensorArrayGradWithShape",
    f"resource, float32, int32 -> {_GRADIENT_OUTPUTS}",
    shape=lambda *inputs, source: ((), ()),
    stateful=True,
)
def batched_gradient_array(
    handle: Array, flow_in: Array, shape_to_prepend: Array, *, source: str
) -> tuple[Array, Array]:
    return boxed(_opened(handle).gradient(source, tuple(shape_to_prepend.ravel().tolist()))), flow_in


@kernel(
    "TensorArrayGradV2", "string, float32 -> grad_handle: string", shape=lambda *inputs, source: (2,), stateful=True
)
def named_gradient_array(handle: Array, flow_in: Array, *, source: str) -> Array:
    return _named(_opened(handle).gradient(source, ()))


def _both_versions(name: str, signature: str, shape: Callable[..., Any] = lambda *inputs: ()) -> Callable[..., Op]:
    """Declares an op on resource handles, and its older twin on string handles."""

    def declare(function: Callable[..., Any]) -> Op:
        Op(f"TensorArray{name}V2", f"string, {signature}", function, shape=shape, stateful=True)
        return Op(f"TensorArray{name}V3", f"resource, {signature}", function, shape=shape, stateful=True)

    return declare


def _element_dims(handle: Spec, *inputs: Spec, dtype: DType) -> Shape | None:
    return held_dims(handle)


@_both_versions("Read", "int32, float32 -> value: dtype", _element_dims)
def read(handle: Array, index: Array, flow_in: Array, *, dtype: DType) -> Array:
    return _opened(handle, dtype).read(_number(index, "index"))


@_both_versions("Write", "int32, T, float32 -> flow_out: float32")
def write(handle: Array, index: Array, value: Array, flow_in: Array) -> Array:
    _opened(handle).write(_number(index, "index"), value)
    return flow_in


def _gather_shape(
    handle: Spec, indices: Spec, flow_in: Spec, *, dtype: DType, element_shape: TensorShape
) -> Shape | None:
    count = indices.with_rank(1, "`indices`")
    dims = _element_dims(handle, dtype=dtype) if element_shape.rank is None else dims_of(element_shape)
    return None if dims is None else (*count, *dims)


def _joined(parts: Sequence[Array]) -> Array:
    shapes = {part.shape[1:] for part in parts}
    if len(shapes) > 1 or not all(part.ndim for part in parts):
        raise invalid(
            f"cannot join elements of shapes {sorted({part.shape for part in parts})} along their first axis."
        )
    return np.concatenate(parts)


@_both_versions("Gather", "int32, float32 -> value: dtype", _gather_shape)
def gather(
    handle: Array, indices: Array, flow_in: Array, *, dtype: DType, element_shape: TensorShape = _UNKNOWN_SHAPE
) -> Array:
    array = _opened(handle, dtype)
    parts = [array.read(index, element_shape)[None] for index in indices.tolist()]
    return _joined(parts) if parts else array.zeros((0,), element_shape)


def _write_all(handle: Array, pairs: Iterable[tuple[int, Array]]) -> None:
    array = _opened(handle)
    for index, value in pairs:
        array.write(index, value)


@_both_versions("Scatter", "int32, T, float32 -> flow_out: float32")
def scatter(handle: Array, indices: Array, value: Array, flow_in: Array) -> Array:
    if indices.ndim != 1 or value.shape[:1] != indices.shape:
        raise invalid(f"indices of shape {list(indices.shape)} do not match the rows of shape {list(value.shape)}.")
    _write_all(handle, ((index, value[row, ...]) for row, index in enumerate(indices.tolist())))
    return flow_in


@kernel("_TensorArrayPack", "string, float32 -> value: dtype", stateful=True)
def pack(handle: Array, flow_in: Array, *, dtype: DType, element_shape: TensorShape = _UNKNOWN_SHAPE) -> Array:
    """With the next, what files of 2016 have in place of a gather and a scatter."""
    return gather.function(handle, np.arange(_opened(handle).size), flow_in, dtype=dtype, element_shape=element_shape)


@kernel("_TensorArrayUnpack", "string, T, float32 -> flow_out: float32", shape=lambda *inputs: (), stateful=True)
def unpack(handle: Array, value: Array, flow_in: Array) -> Array:
    return scatter.function(handle, np.arange(len(value) if value.ndim else 0), value, flow_in)


def _concat_shapes(*inputs: Spec, dtype: DType, element_shape_except0: TensorShape) -> tuple[Any, ...]:
    inner = dims_of(element_shape_except0)
    return None if inner is None else (UNKNOWN, *inner), (UNKNOWN,)


@_both_versions("Concat", "float32 -> value: dtype, lengths: int64", _concat_shapes)
def concat(
    handle: Array, flow_in: Array, *, dtype: DType, element_shape_except0: TensorShape = _UNKNOWN_SHAPE
) -> tuple[Array, list[int]]:
    array = _opened(handle, dtype)
    parts = list(map(array.read, range(array.size)))
    if not parts and not element_shape_except0.is_fully_defined():
        raise invalid(f"the tensor array is empty, so the shape {element_shape_except0} must be fully known.")
    whole = _joined(parts) if parts else creation.zero_array((0, *element_shape_except0), dtype.numpy)
    return whole, [len(part) for part in parts]


@_both_versions("Split", "T, int64, float32 -> flow_out: float32")
def split(handle: Array, value: Array, lengths: Array, flow_in: Array) -> Array:
    array, parts = _opened(handle), lists.split_rows(value, lengths)
    if len(parts) != array.size and not (array.grows and len(parts) > array.size):
        raise invalid(f"the tensor array has size {array.size}, but there are {len(parts)} lengths.")
    _write_all(handle, enumerate(parts))
    return flow_in


@_both_versions("Size", "float32 -> size: int32")
def size(handle: Array, flow_in: Array) -> int:
    return _opened(handle).size


@_both_versions("Close", "->")
def close(handle: Array) -> None:
    _opened(handle).closed = True


class _Stack:
    """The values that a loop keeps for its gradient."""

    def __init__(self, dtype: DType, limit: int) -> None:
        self.dtype, self.limit, self.closed = dtype, limit, False
        self.values: list[Array] = []


def _stack(handle: Array, dtype: np.dtype[Any] | None = None) -> _Stack:
    stack = handle[()]
    if not isinstance(stack, _Stack) or stack.closed:
        raise invalid(f"the handle must hold an open stack, but holds {stack!r}.")
    if dtype is not None and dtype != stack.dtype.numpy:
        raise invalid(f"the stack holds {stack.dtype.name}, but is used for {dtype}.")
    return stack


@kernel(
    "StackV2", "int32 -> handle: resource", shape=lambda max_size, elem_type: (), ignores=["stack_name"], stateful=True
)
def create_stack(max_size: Array, *, elem_type: DType) -> Array:
    return boxed(_Stack(elem_type, _number(max_size, "max_size")))


@kernel("StackPushV2", "resource, T -> T", shape=lambda handle, elem: elem, ignores=["swap_memory"], stateful=True)
def push(handle: Array, elem: Array) -> Array:
    stack = _stack(handle, elem.dtype)
    if len(stack.values) == stack.limit:
        raise invalid(f"the stack is full: it can hold {stack.limit} values.")
    stack.values.append(elem)
    return elem


@kernel("StackPopV2", "resource -> elem: elem_type", stateful=True)
def pop(handle: Array, *, elem_type: DType) -> Array:
    values = _stack(handle, elem_type.numpy).values
    if not values:
        raise invalid("cannot pop from an empty stack.")
    return values.pop()


@kernel("StackCloseV2", "resource ->", stateful=True)
def close_stack(handle: Array) -> None:
    stack = _stack(handle)
    stack.closed, stack.values = True, []
