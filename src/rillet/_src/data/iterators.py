"""Iterators over datasets, and the optional values that they give."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np

from rillet._src.core import dtypes, nest
from rillet._src.core.context import PLAIN, current
from rillet._src.core.errors import OutOfRangeError
from rillet._src.core.sharing import cached_property
from rillet._src.core.tensor import EagerTensor, Tensor, boxed
from rillet._src.core.trackable import Trackable
from rillet._src.core.type_specs import CompositeTensor, TensorSpec
from rillet._src.data import handles, structure
from rillet._src.data.structure import HolderSpec
from rillet._src.ops import basic, variants

_STATE = "_STATE"
_names = itertools.count()


def fetched(op: Any, handle: Tensor, element_spec: Any) -> Any:
    """The element that an op with `output_types` and `output_shapes` gives."""
    specs = structure.tensor_specs(element_spec)
    tensors = op(handle, output_types=[x.dtype for x in specs], output_shapes=[x.shape for x in specs])
    return structure.packed(element_spec, tensors)


class Optional(CompositeTensor):
    """An element, or nothing."""

    def __init__(self, handle: Tensor, element_spec: Any) -> None:
        self._handle, self.element_spec = handle, element_spec

    @staticmethod
    def from_value(value: Any) -> Optional:
        value = structure.normalized(value)
        return Optional(variants.optional_from_value(structure.tensors_of(value)), structure.spec_of(value))

    @staticmethod
    def empty(element_spec: Any) -> Optional:
        return Optional(variants.optional_none(), element_spec)

    def has_value(self, name: str | None = None) -> Tensor:
        return variants.optional_has_value(self._handle, name=name)

    def get_value(self, name: str | None = None) -> Any:
        return fetched(variants.optional_get_value, self._handle, self.element_spec)

    @property
    def _type_spec(self) -> OptionalSpec:
        return OptionalSpec(self.element_spec)


class _Fetched(Optional):
    """What an iterator gave eagerly. A training loop unpacks one at each step, which then takes no op."""

    def __init__(self, element: Any, iterator: Iterator) -> None:
        self._element, self._iterator, self.element_spec = element, iterator, iterator.element_spec

    @cached_property
    def _handle(self) -> Tensor:  # type: ignore[override]
        return EagerTensor(boxed(variants.OptionalValue(self._element)), dtypes.variant)

    def has_value(self, name: str | None = None) -> Tensor:
        if current.get() is not PLAIN:
            return super().has_value(name)
        return EagerTensor(np.array(self._element is not None), dtypes.bool_)

    def get_value(self, name: str | None = None) -> Any:
        if self._element is None or current.get() is not PLAIN:
            return super().get_value(name)
        return self._iterator._tensors(self._element)


class OptionalSpec(HolderSpec):
    value_type, _dtype = Optional, dtypes.variant


class Iterator(CompositeTensor, Trackable, structure.Described):
    """A position in a dataset. It can be passed to traced functions, and saved in checkpoints."""

    def __init__(self, handle: Tensor, element_spec: Any) -> None:
        self._handle, self.element_spec = handle, element_spec
        self._cursor = handle.array.item() if isinstance(handle, EagerTensor) and handle.on_host else None
        self._dtypes = [spec.dtype for spec in structure.tensor_specs(element_spec)]
        self._pack = structure.packer(element_spec)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not current.get().context.eager:
            return self.get_next()
        if self._cursor is None:  # It is on a worker.
            with suppress(OutOfRangeError):
                return self.get_next()
            raise StopIteration
        element = self._cursor.next()
        if element is None:
            raise StopIteration
        return self._tensors(element)

    next = __next__

    def _tensors(self, element: Any) -> Any:
        return self._pack(list(map(EagerTensor, element, self._dtypes)))

    def get_next(self, name: str | None = None) -> Any:
        """The next element. After the last, this raises `OutOfRangeError`."""
        return fetched(handles.get_next, self._handle, self.element_spec)

    def get_next_as_optional(self) -> Optional:
        if self._cursor is not None and current.get() is PLAIN:
            return _Fetched(self._cursor.next(), self)
        return Optional(handles.get_optional(self._handle), self.element_spec)

    def __rillet_for__(self) -> Any:
        return self.get_next_as_optional

    @property
    def _type_spec(self) -> IteratorSpec:
        return IteratorSpec(self.element_spec)

    @cached_property
    def _type_key(self) -> Any:
        """Stands for the spec in the keys of repeated calls, where it must hash quickly."""
        return repr(self.element_spec)

    def _serialize_to_tensors(self) -> dict[str, Tensor]:
        return {_STATE: handles.save(self._handle)}

    def _restore_from_tensors(self, restored_tensors: Mapping[str, Any]) -> Any:
        return handles.restore(self._handle, restored_tensors[_STATE])


class IteratorSpec(HolderSpec):
    value_type, _dtype = Iterator, dtypes.resource


def _as_numpy(array: Any) -> Any:
    if not array.ndim:
        return array[()]
    view = array.view()
    view.setflags(write=False)
    return view


class NumpyIterator(Trackable):
    """Gives read-only NumPy arrays in the place of dense tensors."""

    def __init__(self, iterator: Iterator) -> None:
        self._iterator = iterator
        self._serialize_to_tensors = iterator._serialize_to_tensors
        self._restore_from_tensors = iterator._restore_from_tensors
        self._dense = all(type(spec) is TensorSpec for spec in nest.flatten(iterator.element_spec))
        if any(isinstance(spec, HolderSpec) for spec in nest.flatten(iterator.element_spec)):
            raise TypeError(f"Elements with the spec {iterator.element_spec} have no NumPy form.")

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        iterator: Any = self._iterator
        if not self._dense:
            return nest.map_structure(lambda x: x.numpy() if hasattr(x, "numpy") else x, next(iterator))
        element = iterator._cursor.next()
        if element is None:
            raise StopIteration
        return iterator._pack(list(map(_as_numpy, element)))

    next = __next__

    def save(self) -> Tensor:
        return handles.save(self._iterator._handle)

    def restore(self, state: Any) -> None:
        handles.restore(self._iterator._handle, state)


def new_handle(name: Any, *dataset: Any) -> Tensor:
    if current.get() is PLAIN and type(name) is str and not name and dataset and type(dataset[0]) is EagerTensor:
        return EagerTensor(boxed(handles.Cursor(dataset[0].array.item())), dtypes.resource)
    return handles.iterator([basic.constant(name) if isinstance(name, str) else name, *dataset])


class SessionIterator(Iterator):
    """TensorFlow 1's iterator, whose position each session keeps under its name."""

    def __init__(self, element_spec: Any, name: Any = None, *dataset: Tensor) -> None:
        self._name = f"Iterator_{next(_names)}" if name is None else name
        self._initializer: Any = None
        super().__init__(new_handle(self._name, *dataset), element_spec)

    @staticmethod
    def from_structure(
        output_types: Any, output_shapes: Any = None, shared_name: str | None = None, output_classes: Any = None
    ) -> SessionIterator:
        return SessionIterator(structure.from_legacy(output_types, output_shapes, output_classes), shared_name)

    @staticmethod
    def from_string_handle(
        string_handle: Any, output_types: Any, output_shapes: Any = None, output_classes: Any = None
    ) -> SessionIterator:
        spec = structure.from_legacy(output_types, output_shapes, output_classes)
        return SessionIterator(spec, handles.scalar(string_handle, "string_handle", dtypes.string))

    @property
    def initializer(self) -> Any:
        if self._initializer is None:
            raise ValueError("This iterator has no initializer. Use `make_initializer`.")
        return self._initializer

    def make_initializer(self, dataset: Any, name: str | None = None) -> Any:
        if not self._type_spec.is_compatible_with(IteratorSpec(dataset.element_spec)):
            raise TypeError(f"The iterator gives {self.element_spec}, but the dataset has {dataset.element_spec}.")
        return handles.start(dataset._handle, self._handle, name=name)

    def string_handle(self, name: str | None = None) -> Tensor:
        # Through the handle, so that a session that runs this has made the iterator.
        return basic.identity_n([basic.constant(self._name), self._handle])[0]


def make_one_shot_iterator(dataset: Any) -> Iterator:
    """An iterator that needs no initializer."""
    if current.get().context.eager:
        return iter(dataset)
    return SessionIterator(dataset.element_spec, None, dataset._handle)


def make_initializable_iterator(dataset: Any, shared_name: str | None = None) -> SessionIterator:
    """An iterator that starts over whenever a session runs its `initializer`."""
    if current.get().context.eager:
        raise RuntimeError("An initializable iterator needs a graph. When running eagerly, use `iter(dataset)`.")
    iterator = SessionIterator(dataset.element_spec, shared_name)
    iterator._initializer = iterator.make_initializer(dataset)
    return iterator
