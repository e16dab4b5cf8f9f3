"""`TensorArray`: a list of tensors that a traced loop can read and write."""

from __future__ import annotations

import copy
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import OutOfRangeError, invalid
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import Tensor
from rillet._src.core.type_specs import CompositeTensor, TensorSpec, TypeSpec
from rillet._src.ops import basic, casting, debugging, lists, reductions, shaping


def encoded(shape: TensorShape) -> Tensor:
    """A shape as the list ops take it."""
    sizes = -1 if shape.rank is None else [-1 if size is None else size for size in shape]
    return convert_to_tensor(sizes, dtypes.int32)


def _index(value: Any) -> Tensor:
    return casting.cast(convert_to_tensor(value, dtype_hint=dtypes.int32), dtypes.int32)


class TensorArray(CompositeTensor):
    """Each method that writes returns the array to use from then on.

    Reading never clears an element, and an element that was never written reads as zeros.
    """

    def __init__(
        self,
        dtype: Any,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: Any = None,
        flow: Any = None,
        infer_shape: bool = True,
        element_shape: Any = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        if handle is not None or (flow is None) == (size is None):
            raise ValueError("A TensorArray needs either `size` or `flow`, and takes no `handle`.")
        self.dtype: DType = dtypes.as_dtype(dtype).base_dtype
        self.dynamic_size, self.element_shape = bool(dynamic_size), TensorShape(element_shape)
        self._infer_shape = infer_shape
        self._size = None if size is None or dynamic_size else basic.get_static_value(_index(size))
        if flow is None:
            flow = lists.reserve(encoded(self.element_shape), _index(size), element_dtype=self.dtype, name=name)
        self.flow: Tensor = flow

    @property
    def _type_spec(self) -> TensorArraySpec:
        return TensorArraySpec(self.element_shape, self.dtype, self.dynamic_size, self._infer_shape)

    def _elements(self, value: Any, stacked: bool) -> Tensor:
        """`value` as a tensor, once its shape is known to fit."""
        tensor = convert_to_tensor(value, dtype_hint=self.dtype)
        if tensor.dtype.base_dtype is not self.dtype:
            problem = f"This TensorArray holds {self.dtype.name}, but got {tensor.dtype.name}."
            raise invalid(problem) if executing_eagerly() else ValueError(problem)
        shape = tensor.shape[1:] if stacked else tensor.shape
        if not self.element_shape.is_compatible_with(shape):
            raise ValueError(f"The elements of this TensorArray have shape {self.element_shape}, but got {shape}.")
        if self._infer_shape:
            self.element_shape = self.element_shape.merge_with(shape)
        return tensor

    def _position(self, index: Any, may_grow: bool) -> Tensor:
        position: Any = _index(index)
        if executing_eagerly() and not position.ndim and (position < 0 or not (may_grow or position < self.size())):
            raise OutOfRangeError.of(f"Index {int(position)} is outside of this TensorArray, of size {self.size():d}.")
        return position

    def _with(self, flow: Tensor) -> TensorArray:
        array = self if executing_eagerly() else copy.copy(self)  # Eager code may rely on writes being in place.
        array.flow = flow
        return array

    def identity(self) -> TensorArray:
        return self._with(basic.identity(self.flow))

    def size(self, name: str | None = None) -> Tensor:
        return lists.length(self.flow, name=name) if self._size is None else basic.constant(self._size)

    def read(self, index: Any, name: str | None = None) -> Tensor:
        return lists.get_item(
            self.flow, self._position(index, False), encoded(self.element_shape), self.dtype, name=name
        )

    def write(self, index: Any, value: Any, name: str | None = None) -> TensorArray:
        item = self._elements(value, stacked=False)
        return self._with(
            lists.set_item(self.flow, self._position(index, self.dynamic_size), item, self.dynamic_size, name=name)
        )

    def stack(self, name: str | None = None) -> Tensor:
        """All elements, along a new first axis."""
        if executing_eagerly() and not self.element_shape.is_fully_defined() and not int(self.size()):  # type: ignore[call-overload]
            return basic.constant([], self.dtype)
        count = -1 if self._size is None else self._size
        return lists.stack(self.flow, encoded(self.element_shape), self.dtype, count, name=name)

    def gather(self, indices: Any, name: str | None = None) -> Tensor:
        return lists.gather(self.flow, _index(indices), encoded(self.element_shape), self.dtype, name=name)

    def concat(self, name: str | None = None) -> Tensor:
        """All elements, joined along their first axis."""
        shape = TensorShape([None]) + self.element_shape[1:]
        return lists.concat(self.flow, element_dtype=self.dtype, element_shape=shape, name=name)[0]

    def unstack(self, value: Any, name: str | None = None) -> TensorArray:
        """Makes the rows of `value` the elements."""
        rows = self._elements(value, stacked=True)
        array = self._with(lists.from_tensor(rows, encoded(rows.shape[1:]), self.dtype, name=name))
        array._size = None if self.dynamic_size else rows.shape[0]
        return array

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> TensorArray:
        rows, positions = self._elements(value, stacked=True), _index(indices)
        if not self.dynamic_size:
            fits = reductions.reduce_all(positions < self.size())
            debugging.Assert(fits, ["Indices must be below the size of the TensorArray:", positions, self.size()])
        return self._with(lists.scatter_into(self.flow, rows, positions, name=name))

    def split(self, value: Any, lengths: Any, name: str | None = None) -> TensorArray:
        """Makes the elements by cutting the first axis of `value` into parts of these lengths."""
        whole = convert_to_tensor(value, self.dtype)
        counts = shaping.reshape(casting.cast(lengths, dtypes.int64), [-1])
        array = self._with(lists.split(whole, encoded(self.element_shape), counts, self.dtype, name=name))
        array._size = None
        return array

    def close(self, name: str | None = None) -> Any:
        return basic.no_op(name=name)

    def mark_used(self) -> None:
        """Does nothing: no warning is given for an unused result."""


class TensorArraySpec(TypeSpec):
    """Describes a `TensorArray`."""

    def __init__(
        self,
        element_shape: Any = None,
        dtype: Any = dtypes.float32,
        dynamic_size: bool = False,
        infer_shape: bool = True,
    ) -> None:
        self._parts = TensorShape(element_shape), dtypes.as_dtype(dtype), dynamic_size, infer_shape

    @staticmethod
    def from_value(value: TensorArray) -> TensorArraySpec:
        return value._type_spec

    @property
    def value_type(self) -> type:
        return TensorArray

    @property
    def _component_specs(self) -> Any:
        return [TensorSpec([], dtypes.variant)]

    def _serialize(self) -> tuple[Any, ...]:
        return self._parts

    def _to_components(self, value: TensorArray) -> Any:
        return [value.flow]

    def _from_components(self, components: Any) -> TensorArray:
        shape, dtype, dynamic_size, infer_shape = self._parts
        return TensorArray(dtype, None, dynamic_size, flow=components[0], infer_shape=infer_shape, element_shape=shape)
