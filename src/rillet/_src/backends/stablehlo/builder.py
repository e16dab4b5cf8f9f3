"""The values of a StableHLO module, and the text of the operations that compute them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.context import Context, current
from rillet._src.core.dtypes import DType
from rillet._src.core.specs import Array, Shape, Spec
from rillet._src.core.tensor import Tensor

_ELEMENTS = {
    "bool": "i1", "float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64",
    "complex64": "complex<f32>", "complex128": "complex<f64>",
    **{f"{sign}int{bits}": f"{sign}i{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}  # fmt: skip


def is_numeric(dtype: DType) -> bool:
    return dtype.base_dtype.name in _ELEMENTS


class NoFormError(Exception):
    """A rule has no StableHLO for these attributes or inputs. The message says for which."""


class Obstacle(NamedTuple):
    """Why a value cannot be computed. Knowing the values of the inputs at `cured_by` may remove it."""

    description: str
    cured_by: frozenset[int] = frozenset()


class DenseList(NamedTuple):
    """A tensor list as one tensor, in which unset elements are zeros. That is `None` until an element's shape shows."""

    length: int
    dtype: DType
    stacked: Value | None
    limit: int = -1


class Value(Tensor):
    """A tensor of the module. Composites' bodies and rules alike run ordinary ops on these."""

    __hash__ = object.__hash__

    def __init__(self, dtype: DType, dims: Any, name: str | None = None, known: Array | None = None) -> None:
        self.dtype, self._name, self.known = dtype.base_dtype, name, known
        self.dims: Any = None if dims is None else tuple(dims)  # All ints, unless it has obstacles.
        self.partly_known: Array | None = None
        self.contents: Spec | None = None
        self.dense: Any = None  # A `DenseList`, if it is a list.
        self.obstacles: frozenset[Obstacle] = frozenset()
        # The small inputs whose values fix its own, if any do.
        self.sources: frozenset[int] | None = None if known is None else frozenset()

    @staticmethod
    def blocked(spec: Spec, obstacles: Iterable[Obstacle]) -> Value:
        value = Value(spec.dtype, spec.dims)
        value.contents, value.obstacles = spec.contents, frozenset(obstacles)
        return value

    @staticmethod
    def listing(dense: DenseList) -> Value:
        value = Value(dtypes.variant, ())
        value.dense = dense
        value.contents = Spec(dense.dtype, None if dense.stacked is None else dense.stacked.dims[1:])
        return value

    def twin(self) -> Value:
        value = Value(self.dtype, self.dims)
        vars(value).update(vars(self))
        return value

    @property
    def spec(self) -> Spec:
        return _ValueSpec(self)

    @property
    def name(self) -> str:
        """A constant gets one, and so a place in the text, only when it is used."""
        if self._name is None:
            assert self.known is not None
            self._name = builder().literal(self.known, self.dtype)
        return self._name

    @property
    def type(self) -> str:
        return f"tensor<{''.join(f'{size}x' for size in self.dims)}{_ELEMENTS[self.dtype.name]}>"

    def __repr__(self) -> str:
        return f"<tf.Tensor shape={self.dims} dtype={self.dtype.name}>"


class _ValueSpec(Spec):
    __slots__ = ("array",)

    def __init__(self, value: Value) -> None:
        super().__init__(value.dtype, value.dims, value.contents)
        self.array = value.partly_known if value.known is None else value.known

    def value(self) -> Array | None:
        return self.array


class Block:
    """The body of a function, a branch, a loop or a reduction."""

    def __init__(self) -> None:
        self.arguments: list[Value] = []
        self.lines: list[str] = []

    def argument(self, dims: Shape, dtype: DType) -> Value:
        self.arguments.append(Value(dtype, dims, builder().fresh_name()))
        return self.arguments[-1]

    def text(self, results: Sequence[Value]) -> str:
        """As a region of an operation."""
        heading = [f"^body({declarations(self.arguments)}):"] if self.arguments else []
        ending = f'"stablehlo.return"({names(results)}) : ({types(results)}) -> ()'
        return "\n  ".join(["{", *heading, *(line.replace("\n", "\n  ") for line in self.lines), ending]) + "\n}"


class Builder(Context):
    def __init__(self) -> None:
        self.block = self.main = Block()
        self.literals: list[str] = []  # They open the main block, so that every region sees them.
        self._small_literals: dict[Any, str] = {}
        self._numbers = itertools.count()

    def fresh_name(self) -> str:
        return f"%v{next(self._numbers)}"

    def constant(self, array: Array, dtype: DType, name: str | None = None) -> Value:
        value = Value(dtype, array.shape, known=array)
        if dtype is dtypes.resource and not array.ndim:
            value.contents = getattr(array[()], "contents", None)
        return value

    def literal(self, array: Array, dtype: DType, name: str | None = None) -> str:
        key = (dtype, array.shape, array.tobytes()) if array.size <= 16 and name is None else None
        if key in self._small_literals:
            return self._small_literals[key]
        name = name or self.fresh_name()
        self.literals.append(f"{name} = stablehlo.constant dense<{_digits(array)}> : {Value(dtype, array.shape).type}")
        if key:
            self._small_literals[key] = name
        return name

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer


def _digits(array: Array) -> str:
    """Numbers go as their bytes, which keeps every bit. One element stands for all, if all are alike."""
    if not array.size:
        return ""
    flat = np.ascontiguousarray(array).reshape(-1)
    data, first = flat.tobytes(), flat[:1].tobytes()
    is_uniform = data == first * len(flat)
    if array.dtype == bool:
        return str((flat[0] if is_uniform else array).tolist()).lower()
    return f'"0x{(first if is_uniform else data).hex()}"'


def builder() -> Any:
    return current.get().context


def names(values: Iterable[Value]) -> str:
    return ", ".join(value.name for value in values)


def types(values: Iterable[Value]) -> str:
    return ", ".join(value.type for value in values)


def declarations(values: Iterable[Value]) -> str:
    return ", ".join(f"{value.name}: {value.type}" for value in values)


def _attribute(value: Any) -> str:
    """Text goes as it is."""
    if isinstance(value, list | tuple | range):
        return f"array<i64: {', '.join(map(str, value))}>" if value else "array<i64>"
    return value if isinstance(value, str) else f"{value} : i64"


def emit_many(
    op: str, likes: Sequence[Any], operands: Sequence[Any], regions: Sequence[str] = (), **attributes: Any
) -> list[Value]:
    """Adds an operation whose results have the dtypes and dims of `likes`."""
    results = [Value(like.dtype, like.dims, builder().fresh_name()) for like in likes]
    listed = ", ".join(f"{key} = {_attribute(value)}" for key, value in attributes.items())
    builder().block.lines.append(
        f'{names(results)} = "{op if "." in op else f"stablehlo.{op}"}"({names(operands)})'
        + (f" ({', '.join(regions)})" if regions else "")
        + (f" {{{listed}}}" if listed else "")
        + f" : ({types(operands)}) -> ({types(results)})"
    )
    return results


def emit(op: str, like: Any, *operands: Any, regions: Sequence[str] = (), **attributes: Any) -> Value:
    return emit_many(op, [like], operands, regions, **attributes)[0]
