"""Decides which calls of a function may share a trace."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import nest
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import Operand, Tensor
from rillet._src.core.type_specs import CompositeTensor, TensorSpec, TypeSpec
from rillet._src.ops.variable import Variable


class Constant:
    """An argument that is no tensor. A trace holds for values equal to it, and keeps it alive only if it must."""

    __slots__ = ("_by_identity", "_get", "_hash", "_type")

    def __init__(self, value: Any) -> None:
        self._type = type(value)
        value = frozenset(value) if isinstance(value, set) else value
        self._by_identity = self._type.__eq__ is object.__eq__
        try:
            self._hash = hash(repr(value) if isinstance(value, float) else value)  # NaN hashes by identity.
        except TypeError:  # It can change, or holds tensors, so an equal one is not the same to a trace.
            self._hash, self._by_identity = id(value), True
        is_weak = self._by_identity and self._type.__weakrefoffset__
        self._get: Any = weakref.ref(value) if is_weak else lambda: value

    @property
    def value(self) -> Any:
        return self._get()

    def when_gone(self, callback: Callable[[Any], None]) -> None:
        if isinstance(self._get, weakref.ref):
            self._get = weakref.ref(self.value, callback)

    def matches(self, other: Any) -> bool:
        mine = self.value
        if (mine is None and isinstance(self._get, weakref.ref)) or isinstance(other, Operand):
            return False
        if isinstance(mine, float) and isinstance(other, float):
            return mine.hex() == other.hex()  # Tells the zeros apart, and NaN is itself.
        return mine is other or (not self._by_identity and (mine == other) is True)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Constant) and self._type is other._type and self.matches(other.value)
        )

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (set(self.value) if self._type is set else self.value,)


def type_of(leaf: Any) -> TypeSpec | Constant:
    if isinstance(leaf, TypeSpec):
        return leaf
    if isinstance(leaf, Variable | CompositeTensor):
        return leaf._type_spec
    if isinstance(leaf, Tensor):
        return TensorSpec(leaf.shape, leaf.dtype.base_dtype)
    if isinstance(leaf, np.ndarray):
        return TensorSpec(leaf.shape, leaf.dtype)
    # Other libraries' arrays are data too, but an object that wraps a variable must be read when the graph runs.
    if hasattr(type(leaf), "__array__") and not isinstance(leaf, str | bytes) and not hasattr(leaf, "__tf_tensor__"):
        return TensorSpec.from_tensor(convert_to_tensor(leaf))
    return Constant(leaf)


def skeleton(value: Any) -> Any:
    """The nesting of `value`, in hashable form."""
    items = nest.children(value)
    return None if items is None else (type(value), nest.static_part(value), *map(skeleton, items))
