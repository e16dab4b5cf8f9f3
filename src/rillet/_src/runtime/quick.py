"""The repeated call of a traced function: one lookup by dtypes and shapes, then the executable."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rillet._src.core import nest
from rillet._src.core.context import PLAIN, current
from rillet._src.core.specs import Array
from rillet._src.core.tensor import EagerTensor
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

    __slots__ = ("arrays", "borrowed", "key", "objects")

    def __init__(self, key: list[Any], arrays: list[Array]) -> None:
        self.key, self.arrays, self.borrowed = key, arrays, False
        self.objects: list[Any] = []  # Those that are in the key by identity.

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind is EagerTensor or kind is _ndarray:
            array = value if kind is _ndarray else value.array
            self.borrowed |= kind is _ndarray
            self.key += value.dtype, array.shape
            self.arrays.append(array)
        elif kind in _BY_VALUE or kind is float:
            self.key += kind, value.hex() if kind is float else value
        elif kind is list or kind is dict or isinstance(value, tuple):
            self.key += kind, tuple(value) if kind is dict else len(value)
            for item in value.values() if kind is dict else value:
                self.add(item)
        else:
            self.key += kind, id(value)
            self.objects.append(value)


def _distinct(value: Any) -> Any:
    """`value` with a new object for each array, so that identity tells where each one goes."""
    kind = type(value)
    if kind is EagerTensor:
        return EagerTensor(value.array.view(), value.dtype)
    if kind is dict:
        return {key: _distinct(item) for key, item in value.items()}
    if kind is list or isinstance(value, tuple):
        return nest.rebuild(value, [_distinct(item) for item in value])
    return value.view() if kind is _ndarray else value


class QuickCallable(Trackable):
    """What traced and concrete functions share: they remember how each kind of eager call was resolved."""

    _is_function = True

    def __init__(self) -> None:
        self._calls: dict[tuple[Any, ...], tuple[Any, ...]] = {}

    def _resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[ConcreteFunction, list[Any]]:
        """The function to run, and the unconverted value for each of its inputs."""
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _scope() is not PLAIN:
            return self._call_slowly(args, kwargs)
        key: list[Any] = [*kwargs]
        arrays = []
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
        if _scope() is not PLAIN:
            concrete, values = self._resolve(args, kwargs)
            return concrete._call_flat(concrete._convert(values))
        args, kwargs = _distinct(args), _distinct(kwargs)
        fingerprint = _Fingerprint([*kwargs], [])
        for value in (*args, *kwargs.values()):
            fingerprint.add(value)
        concrete, values = self._resolve(args, kwargs)
        result = concrete._call_flat(concrete._convert(values))
        self._remember(fingerprint, concrete, values)
        return result

    def _remember(self, fingerprint: _Fingerprint, concrete: ConcreteFunction, values: list[Any]) -> None:
        positions = {id(array): position for position, array in enumerate(fingerprint.arrays)}
        order: list[int] = []
        handles: list[Array] = []
        for value, parameter in zip(values, concrete.function.inputs):
            array = value.array if type(value) is EagerTensor else value
            if isinstance(value, Variable) and any(value is known for known in fingerprint.objects):
                order.append(len(fingerprint.arrays) + len(handles))
                handles.append(value.handle.array)  # type: ignore[attr-defined]
            elif id(array) in positions and (array is not value or _is_ready(array, parameter.dtype.numpy)):
                order.append(positions[id(array)])
            else:
                return
        if any(nest.is_nested(value) or isinstance(value, CompositeTensor) for value in fingerprint.objects):
            return  # Its parts may change while it stays the same object.
        key, this = tuple(fingerprint.key), weakref.ref(self)

        def forget(_: Any) -> None:
            getattr(this(), "_calls", {}).pop(key, None)

        try:
            guards = [weakref.ref(value, forget) for value in fingerprint.objects]
        except TypeError:
            return
        if len(self._calls) >= _CALLS_KEPT:
            self._calls.clear()
        in_order = order == list(range(len(fingerprint.arrays)))
        self._calls[key] = (
            concrete._executable,
            None if in_order else _arranger(order, handles),
            *concrete._packing,
            guards,
        )


def _is_ready(array: Array, dtype: np.dtype[Any]) -> bool:
    """Whether a NumPy array is fit to be an input as it is. Strings need encoding."""
    return array.dtype == dtype and dtype.kind != "O"


def _arranger(order: list[int], handles: list[Array]) -> Callable[[list[Array]], list[Array]]:
    return lambda arrays: list(map((arrays + handles).__getitem__, order))
