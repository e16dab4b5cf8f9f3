"""`TensorList`: the immutable value behind the tensor list ops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import Array, Spec, dims_of
from rillet._src.ops import creation

Changes: TypeAlias = dict[int, dict[int, dict[int, Array]]]
_NONE: dict[int, Any] = {}


def merged_shape(shape: TensorShape, other: TensorShape) -> TensorShape:
    """All that two descriptions of one element's shape say."""
    if shape.sizes == other.sizes:
        return shape
    try:
        return shape.merge_with(other)
    except ValueError:
        raise invalid(f"the elements have shape {shape}, which does not agree with {other}.") from None


class TensorList:
    """Arrays of one dtype, any of which may be unset.

    It is a base, which may be one stacked array, under a tree of changes. A write copies one path through the tree,
    so it costs next to nothing, and every earlier version stays valid in every thread.
    """

    __slots__ = ("_base", "_changes", "dtype", "element_shape", "length", "limit")

    def __init__(
        self,
        dtype: DType,
        element_shape: TensorShape,
        length: int = 0,
        limit: int = -1,
        base: Array | Sequence[Array | None] = (),
        changes: Changes = _NONE,
    ) -> None:
        self.dtype, self.element_shape, self.length = dtype, element_shape, length
        self.limit = limit  # The most elements that pushing may lead to, or -1.
        self._base, self._changes = base, changes

    @staticmethod
    def from_stacked(array: Array, dtype: DType, element_shape: TensorShape) -> TensorList:
        return TensorList(dtype, element_shape, len(array), base=array)

    @property
    def contents(self) -> Spec:
        return Spec(self.dtype, dims_of(self.element_shape))

    def item(self, index: int) -> Array | None:
        changed = self._changes.get(index >> 10, _NONE).get(index >> 5, _NONE).get(index)
        if changed is not None or index >= len(self._base):
            return changed
        return self._base[index, ...] if isinstance(self._base, np.ndarray) else self._base[index]

    def items(self) -> list[Array | None]:
        return list(map(self.item, range(self.length)))

    def _written(self) -> Iterator[tuple[int, Array]]:
        """The elements that are set. In a sparse list, the others cost no time."""
        changed = (index for branch in self._changes.values() for leaf in branch.values() for index in leaf)
        for index in {*range(len(self._base)), *changed}:
            if index < self.length and (item := self.item(index)) is not None:
                yield index, item

    def with_item(self, index: int, item: Array) -> TensorList:
        """A list with this element set. The index may be the length, which appends."""
        if item.shape != self.element_shape.sizes:
            merged_shape(self.element_shape, TensorShape.of(item.shape))
        branch = self._changes.get(index >> 10, _NONE)
        leaf = {**branch.get(index >> 5, _NONE), index: item}
        changes = {**self._changes, index >> 10: {**branch, index >> 5: leaf}}
        return TensorList(self.dtype, self.element_shape, max(self.length, index + 1), self.limit, self._base, changes)

    def with_items(self, items: Sequence[Array | None]) -> TensorList:
        return TensorList(self.dtype, self.element_shape, len(items), self.limit, items)

    def resized(self, length: int) -> TensorList:
        if length > self.length and any(self.item(index) is not None for index in range(self.length, length)):
            return self.with_items(self.items()).resized(length)  # Elements that were cut off must not come back.
        return TensorList(self.dtype, self.element_shape, length, self.limit, self._base, self._changes)

    @property
    def is_stacked(self) -> bool:
        """Whether all elements already lie in one array."""
        return isinstance(self._base, np.ndarray) and not self._changes and self.length <= len(self._base)

    def stacked(self) -> Array | None:
        """All elements as one array, if all are set and of one shape."""
        if self.is_stacked:
            return np.asarray(self._base)[: self.length]
        items = [item for item in self.items() if item is not None]
        if len(items) < self.length or len({item.shape for item in items}) != 1:
            return None
        return np.concatenate([item[None] for item in items])

    def full_shape(self, hint: TensorShape, among: Iterable[Array | None]) -> list[int]:
        """The one shape of these elements, which unset ones take too."""
        shape = merged_shape(self.element_shape, hint)
        for sizes in {item.shape for item in among if item is not None}:
            shape = merged_shape(shape, TensorShape.of(sizes))
        if not shape.is_fully_defined():
            raise invalid(f"no element is set to tell the full shape, and only {shape} is known of it.")
        return shape.as_list()

    def zeros(self, shape: Sequence[int]) -> Array:
        return np.empty(shape, object) if self.dtype is dtypes.variant else creation.zero_array(shape, self.dtype.numpy)

    def zeros_like(self) -> TensorList:
        if self.element_shape.is_fully_defined():  # Unset elements read as zeros.
            return TensorList(self.dtype, self.element_shape, self.length, self.limit)
        return self.with_items([None if item is None else self.zeros(item.shape) for item in self.items()])

    def conjugate(self) -> TensorList:
        if not self.dtype.is_complex:
            return self
        return self.with_items([None if x is None else np.asarray(x.conjugate()) for x in self.items()])

    def __add__(self, other: TensorList | None) -> TensorList:
        """The sum of two gradients. An empty variant, `None`, is zero."""
        if other is None:
            return self
        if not isinstance(other, TensorList) or (other.dtype, other.length) != (self.dtype, self.length):
            raise invalid(f"cannot add {self!r} and {other!r}.")
        merged_shape(self.element_shape, other.element_shape)
        sparse, total = sorted((self, other), key=TensorList._weight)
        for index, item in sparse._written():
            old = total.item(index)
            if old is not None and old.shape != item.shape:
                raise invalid(
                    f"cannot add elements of shapes {list(old.shape)} and {list(item.shape)} at index {index}."
                )
            total = total.with_item(index, item if old is None else np.asarray(old + item, item.dtype))
        return total

    __radd__ = __add__

    def _weight(self) -> int:
        """Roughly how many elements are set."""
        return len(self._base) + 32 * sum(map(len, self._changes.values()))

    def __repr__(self) -> str:
        return f"<list of {self.length} {self.dtype.name} tensors of shape {self.element_shape}>"
