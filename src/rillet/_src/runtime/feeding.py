"""A session's fetches and feeds, between the forms that users give and flat tensors and arrays."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import to_array
from rillet._src.core.specs import Array
from rillet._src.core.tensor import Tensor
from rillet._src.graph.graph import Graph
from rillet._src.graph.nodes import Operation, SymbolicTensor

SparseTensorValue = namedtuple("SparseTensorValue", ["indices", "values", "dense_shape"])
IndexedSlicesValue = namedtuple("IndexedSlicesValue", ["values", "indices", "dense_shape"])
_VALUE_TYPES: dict[str, Any] = {"SparseTensor": SparseTensorValue, "IndexedSlices": IndexedSlicesValue}
_LEAVES = {SymbolicTensor, Operation}


def structure_key(fetches: Any) -> Any:
    """What tells one nest of fetches from another. It holds ids, so whoever keeps it must keep the leaves too."""
    kind = type(fetches)
    if kind is str or kind in _LEAVES:
        return fetches
    if isinstance(fetches, list | tuple):
        return kind, *map(structure_key, fetches)
    if kind is dict or isinstance(fetches, Mapping):
        return kind, *fetches, *map(structure_key, fetches.values())
    return id(fetches)


def _element(graph: Graph, item: Any, use: str, allow_operation: bool) -> Any:
    try:
        return graph.as_graph_element(item, allow_operation=allow_operation)
    except (KeyError, ValueError, TypeError) as error:
        # TensorFlow's classes: any bad key of a feed is a TypeError, and a fetch that is not there a ValueError.
        kind = TypeError if isinstance(error, TypeError) or not allow_operation else ValueError
        raise kind(f"Cannot {use} {item!r}: {error.args[0]}") from None


class Fetches:
    """The distinct tensors and operations in a nest, and how to put their values into a nest of that form."""

    def __init__(self, graph: Graph, fetches: Any) -> None:
        self._graph, self._leaves = graph, list[Any]()
        self._positions: dict[SymbolicTensor, int] = {}
        self.targets: list[Operation] = []
        self.pack = self._packer(fetches)
        self.tensors = list(self._positions)

    def _packer(self, item: Any) -> Callable[[Sequence[Array]], Any]:
        kind: Any = type(item)
        if isinstance(item, Mapping):
            named = [(key, self._packer(value)) for key, value in item.items()]
            if kind is dict:
                return lambda arrays: {key: pack(arrays) for key, pack in named}
            first = [item.default_factory] if hasattr(item, "default_factory") else []
            return lambda arrays: kind(*first, [(key, pack(arrays)) for key, pack in named])
        self._leaves.append(item)
        if kind.__name__ in _VALUE_TYPES:
            kind = _VALUE_TYPES[kind.__name__]
            parts = [getattr(item, field) for field in kind._fields]
            packers = [(lambda arrays: None) if part is None else self._packer(part) for part in parts]
        elif isinstance(item, list | tuple):
            packers = [self._packer(part) for part in item]
        else:
            return self._leaf_packer(_element(self._graph, item, "fetch", allow_operation=True))
        build = getattr(kind, "_make", kind)
        return lambda arrays: build([pack(arrays) for pack in packers])

    def _leaf_packer(self, element: SymbolicTensor | Operation) -> Callable[[Sequence[Array]], Any]:
        if isinstance(element, Operation):
            self.targets.append(element)
            return lambda arrays: None
        position = self._positions.setdefault(element, len(self._positions))
        return lambda arrays: array if (array := arrays[position]).ndim else array[()]


class Feeds:
    """The tensors that the keys of a `feed_dict` stand for, and the checks on the values."""

    def __init__(self, graph: Graph, keys: Sequence[Any]) -> None:
        self._graph = graph
        self.tensors: list[SymbolicTensor] = []
        self._getters: list[tuple[int, Callable[[Any], Any]]] = []
        self._is_flat = True
        for position, key in enumerate(keys):
            self._add(key, position, lambda value: value)
        if len(set(self.tensors)) < len(self.tensors):
            raise ValueError(f"A tensor is fed more than once: {', '.join(tensor.name for tensor in self.tensors)}.")
        # The NumPy type and the shape that last passed the checks.
        self._accepted: list[tuple[Any, Any]] = [(None, None)] * len(self.tensors)

    def _add(self, key: Any, position: int, get: Callable[[Any], Any]) -> None:
        if type(key).__name__ in _VALUE_TYPES:
            key = tuple(getattr(key, field) for field in _VALUE_TYPES[type(key).__name__]._fields)
        if not isinstance(key, tuple):
            self.tensors.append(_element(self._graph, key, "feed", allow_operation=False))
            self._getters.append((position, get))
            return
        self._is_flat = False
        for index, part in enumerate(key):
            if part is not None:
                self._add(part, position, lambda value, index=index: _part(get(value), index, len(key)))  # type: ignore[misc]

    def arrays(self, values: Iterable[Any]) -> list[Array]:
        """One array for each of `tensors`. An array that is right already is not copied."""
        if not self._is_flat:
            given = list(values)
            values = [get(given[position]) for position, get in self._getters]
        arrays: list[Array] = []
        for value, (dtype, shape) in zip(values, self._accepted):
            is_right = type(value) is np.ndarray and value.dtype is dtype and value.shape == shape
            arrays.append(value if is_right else self._checked(len(arrays), value))
        return arrays

    def _checked(self, position: int, value: Any) -> Array:
        tensor = self.tensors[position]
        array = _converted(tensor, value)
        if array.shape != self._accepted[position][1]:
            if not tensor.shape.is_compatible_with(array.shape):
                raise ValueError(
                    f"Cannot feed a value of shape {array.shape} to {tensor.name!r}, of shape {tensor.shape}."
                )
            self._accepted[position] = None if array.dtype == object else array.dtype, array.shape
        return array


def _part(value: Any, index: int, count: int) -> Any:
    if not isinstance(value, list | tuple) or len(value) != count:
        raise ValueError(f"A key of {count} tensors must be fed a sequence of {count} values, but got {value!r}.")
    return value[index]


def _converted(tensor: SymbolicTensor, value: Any) -> Array:
    dtype = tensor.dtype.base_dtype
    if isinstance(value, Tensor):
        raise TypeError(f"Cannot feed a tensor to {tensor.name!r}. Feed a NumPy array or a Python value.")
    try:
        if dtype is dtypes.string:
            return to_array(value, dtype)[0]
        if value is None:
            raise TypeError("it is None")
        with np.errstate(all="ignore"):
            return np.asarray(value, dtype.numpy)
    except (TypeError, ValueError, OverflowError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"Cannot feed this value to {tensor.name!r}, of dtype {dtype.name}: {error}") from None
