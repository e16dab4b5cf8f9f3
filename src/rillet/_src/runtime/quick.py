"""The repeated call of a traced function: one lookup by dtypes and shapes, then the executable."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rillet._src.core import nest, replicas
from rillet._src.core.context import PLAIN, current
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import resource
from rillet._src.core.specs import Array
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.core.trackable import Trackable
from rillet._src.core.type_specs import CompositeTensor
from rillet._src.ops.variable import Variable

if TYPE_CHECKING:
    from rillet._src.runtime.concrete import ConcreteFunction

_CALLS_KEPT = 1024
_BY_VALUE = (int, bool, str, bytes, type(None))
_new, _ndarray, _scope = object.__new__, np.ndarray, current.get


class _Fingerprint:
    """The key of a call, for arguments that are more than arrays."""

    __slots__ = ("arrays", "borrowed", "key", "objects", "values")

    def __init__(self, key: list[Any], arrays: list[Array]) -> None:
        self.key, self.arrays, self.borrowed = key, arrays, False
        self.values: list[Any] = []  # The tensors and NumPy arrays, as they were given.
        self.objects: list[Any] = []  # Those that are in the key by identity.

    @staticmethod
    def of(args: Sequence[Any], kwargs: dict[str, Any]) -> _Fingerprint:
        fingerprint = _Fingerprint([*kwargs], [])
        for value in (*args, *kwargs.values()):
            fingerprint.add(value)
        return fingerprint

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind is EagerTensor or kind is _ndarray:
            array = value if kind is _ndarray else value.array
            self.borrowed |= kind is _ndarray
            self.key += value.dtype, array.shape
            self.arrays.append(array)
            self.values.append(value)
        elif kind in _BY_VALUE or kind is float:
            self.key += kind, value.hex() if kind is float else value
        elif kind is list or kind is dict or isinstance(value, tuple):
            self.key += kind, tuple(value) if kind is dict else len(value)
            for item in value.values() if kind is dict else value:
                self.add(item)
        elif hasattr(kind, "_type_key"):  # It is one handle with a fixed type, such as a dataset's iterator.
            self.key += kind, value._type_key
            self.add(value._handle)
        elif hasattr(kind, "_is_per_replica"):
            self.key.append(kind)
            self.add(value.values)
        else:
            self.key += kind, id(value)
            self.objects.append(value)


def _distinct(value: Any) -> Any:
    """`value` with a new object for each array, so that identity tells where each one goes."""
    kind = type(value)
    if kind is EagerTensor:
        return EagerTensor(value.array, value.dtype)
    if kind is dict:
        return {key: _distinct(item) for key, item in value.items()}
    if kind is list or isinstance(value, tuple):
        return nest.rebuild(value, [_distinct(item) for item in value])
    if hasattr(kind, "_type_key"):
        return value._type_spec._from_components(_distinct(value._handle))
    if hasattr(kind, "_is_per_replica"):
        return kind(_distinct(value.values))
    return value.view() if kind is _ndarray else value


class QuickCallable(Trackable):
    """What traced and concrete functions share: they remember how each kind of eager call was resolved."""

    _is_function = True

    def __init__(self) -> None:
        self._calls: dict[tuple[Any, ...], tuple[Any, ...]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_calls": {}}

    def _resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[ConcreteFunction, list[Any]]:
        """The function to run, and the unconverted value for each of its inputs."""
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _scope() is not PLAIN:
            return self._call_slowly(args, kwargs)
        key: list[Any] = [*kwargs]
        arrays: list[Array] = []
        borrowed = False
        for value in (*args, *kwargs.values()) if kwargs else args:
            kind = type(value)
            if kind is EagerTensor:
                array = value.array
            elif kind is _ndarray:
                array, borrowed = value, True
            else:
                fingerprint = _Fingerprint(key, arrays)
                fingerprint.add(value)
                borrowed |= fingerprint.borrowed
                continue
            key += value.dtype, array.shape
            arrays.append(array)
        known = self._calls.get(tuple(key))
        if known is None:
            return self._call_slowly(args, kwargs)
        run, arrange, pack, dtype, _ = known
        results = run(arrays if arrange is None else arrange(arrays), borrowed)
        if dtype is None:
            return pack(results)
        result = _new(EagerTensor)
        result.array = results[0]
        result.dtype = dtype
        return result if pack is None else {pack: result}

    def _call_slowly(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not _scope().context.eager:
            concrete, values = self._resolve(args, kwargs)
            return concrete._call_flat(concrete._convert(values))
        given = _Fingerprint.of(args, kwargs)
        if position := replicas.position.get():
            given.key.append(position)
        sources = given.values + given.objects
        known = self._calls.get(tuple(given.key))
        if known is not None:  # Under a tape.
            reference, order, _ = known[-1]
            chosen = map(sources.__getitem__, order)
            return reference()._call_flat(
                [x.handle if isinstance(x, Variable) else convert_to_tensor(x) for x in chosen]
            )
        args, kwargs = _distinct(args), _distinct(kwargs)
        twin = _Fingerprint.of(args, kwargs)
        concrete, values = self._resolve(args, kwargs)
        positions = {id(value): position for position, value in enumerate(twin.values + twin.objects)}
        order = [positions.get(id(value)) for value in values]
        inputs = concrete._convert([value if at is None else sources[at] for value, at in zip(values, order)])
        if None not in order and all(map(_is_ready, values, inputs)):
            self._remember(given, concrete, order)
        return concrete._call_flat(inputs)

    def _remember(self, given: _Fingerprint, concrete: ConcreteFunction, order: list[Any]) -> None:
        """`order` gives, for each input, its position among the values and then the objects."""
        if any(nest.is_nested(value) or isinstance(value, CompositeTensor | set) for value in given.objects):
            return  # Its parts may change while it stays the same object.
        if not concrete._is_local():
            return
        key = tuple(given.key)
        try:
            guards = [weakref.ref(value, forgetter(self, "_calls", key)) for value in given.objects]
        except TypeError:
            return
        handles: list[Any] = [
            getattr(x._handle, "array", None) if isinstance(x, Variable) else None for x in given.objects
        ]

        def arrange(arrays: list[Array]) -> list[Array]:
            return list(map((arrays + handles).__getitem__, order))

        if len(self._calls) >= _CALLS_KEPT:
            self._calls.clear()
        in_order = order == list(range(len(given.values)))
        rest = weakref.ref(concrete), order, guards
        self._calls[key] = concrete._executable, None if in_order else arrange, *concrete._packing, rest


def forgetter(owner: Any, cache: str, key: Any) -> Callable[[Any], None]:
    """A callback for weak references that drops an entry from one of `owner`'s dicts, without keeping that alive."""
    reference = weakref.ref(owner)
    return lambda _: getattr(reference(), cache, {}).pop(key, None)


def _is_ready(value: Any, tensor: Tensor) -> bool:
    """Whether the value given for an input needs no conversion. NumPy's strings need encoding."""
    if type(value) is _ndarray:
        return value.dtype == tensor.dtype.numpy and value.dtype.kind != "O" and not tensor.dtype.is_quantized
    return type(tensor) is EagerTensor and (type(value) is EagerTensor or tensor.dtype is resource)
