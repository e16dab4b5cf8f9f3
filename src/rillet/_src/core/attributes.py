"""The kinds of op attribute. An op's function declares each by annotating a keyword-only parameter."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from rillet._src.core.context import Body
from rillet._src.core.conversion import to_array
from rillet._src.core.dtypes import DType, as_dtype
from rillet._src.core.errors import invalid
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import MAX_RANK
from rillet._src.core.tensor import EagerTensor

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Bools: TypeAlias = tuple[bool, ...]
Strs: TypeAlias = tuple[str, ...]
ByteStrings: TypeAlias = tuple[bytes, ...]
DTypes: TypeAlias = tuple[DType, ...]
Shapes: TypeAlias = tuple[TensorShape, ...]
Bodies: TypeAlias = tuple[Body, ...]


def _int(value: Any) -> int:
    return int(value) if isinstance(value, float | np.floating) and value.is_integer() else operator.index(value)


def _float(value: Any) -> float:
    # Graphs store float32, and an op must give the same result before and after saving.
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def _bool(value: Any) -> bool:
    if value not in (True, False):
        raise TypeError("expected a bool")
    return bool(value)


def _str(value: Any) -> str:
    return value if isinstance(value, str) else str(value, "utf-8", "surrogateescape")


def _bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else str.encode(value)


def _shape(value: Any) -> TensorShape:
    shape = TensorShape([None if size == -1 else size for size in value] if isinstance(value, list | tuple) else value)
    if (shape.rank or 0) > MAX_RANK:
        raise invalid(f"a shape has rank {shape.rank}, but at most {MAX_RANK} is allowed.")
    return shape


def _tensor(value: Any) -> EagerTensor:
    return value if isinstance(value, EagerTensor) else EagerTensor(*to_array(value))


def _body(value: Any) -> Body:
    return getattr(value, "function", value)  # A concrete function stands for its graph.


def _each(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda values: tuple(map(convert, values))


# Annotation: the kind's name in TensorFlow's op definitions, and what makes a value canonical and immutable.
KINDS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "int": ("int", _int),
    "float": ("float", _float),
    "bool": ("bool", _bool),
    "str": ("string", _str),
    "bytes": ("string", _bytes),
    "DType": ("type", as_dtype),
    "TensorShape": ("shape", _shape),
    "EagerTensor": ("tensor", _tensor),
    "Body": ("func", _body),
}
_LISTS = {
    "Ints": "int", "Floats": "float", "Bools": "bool", "Strs": "str", "ByteStrings": "bytes",
    "DTypes": "DType", "Shapes": "TensorShape", "Bodies": "Body",
}  # fmt: skip
KINDS |= {plural: (f"list({KINDS[one][0]})", _each(KINDS[one][1])) for plural, one in _LISTS.items()}
