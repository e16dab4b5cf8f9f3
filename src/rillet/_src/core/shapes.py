"""`TensorShape`: a shape whose sizes, or rank, may be unknown."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

from rillet._src.core import settings


def _arithmetic(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """An operator of dimensions, and its reflection. What is no size, such as a float, counts as a plain number."""

    def apply(a: Any, b: Any) -> Any:
        a, b = dimension_value(a), dimension_value(b)
        result = None if a is None or b is None else function(a, b)
        return Dimension(result) if result is None or (type(result) is int and result >= 0) else result

    return apply, lambda self, other: apply(other, self)


def _comparison(function: Callable[[Any, Any], Any]) -> Any:
    """It gives `None` where either side is unknown."""

    def compare(self: Dimension, other: Any) -> Any:
        other = dimension_value(other)
        return None if self.value is None or other is None else function(self.value, other)

    return compare


class Dimension:
    """One size, as TensorFlow 1 code reads it from a shape. A known one is also an int."""

    value: Any = None

    def __new__(cls, value: Any = None) -> Any:  # Pickles of release 0.1.0 set the value afterwards.
        size = _size(value)
        return object.__new__(Dimension) if size is None else int.__new__(_KnownDimension, size)

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def is_compatible_with(self, other: Any) -> bool:
        return self.value is None or _size(other) in (None, self.value)

    def assert_is_compatible_with(self, other: Any) -> None:
        if not self.is_compatible_with(other):
            raise ValueError(f"Dimensions {self} and {other} are not compatible.")

    def merge_with(self, other: Any) -> Dimension:
        self.assert_is_compatible_with(other)
        return Dimension(other) if self.value is None else self

    def __index__(self) -> int:
        return operator.index(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dimension, (self.value,)

    def __repr__(self) -> str:
        return f"Dimension({self.value})"

    def __str__(self) -> str:
        return "?" if self.value is None else str(self.value)


class _KnownDimension(Dimension, int):
    value = property(int.__index__)


def _wants_dimensions() -> bool:
    """After `disable_v2_tensorshape`, whether the caller's caller is a user's code. The library needs plain sizes."""
    return not str(sys._getframe(2).f_globals.get("__name__")).startswith("rillet.")


def _size(value: Any) -> int | None:
    if value is None:
        return None
    if isinstance(value, Dimension):
        return value.value
    try:
        size = operator.index(value)
    except TypeError:
        raise TypeError(f"A size must be an integer or None, but got {value!r}.") from None
    if size < 0:
        raise ValueError(f"A size must be >= 0, but got {size}.")
    return size


class TensorShape:
    """A tuple of sizes, each of which may be `None`. `TensorShape(None)` has unknown rank."""

    __slots__ = ("sizes",)
    sizes: tuple[Any, ...] | None

    def __init__(self, dims: Any) -> None:
        if dims is None:
            self.sizes = None
        elif isinstance(dims, TensorShape):
            self.sizes = dims.sizes
        elif hasattr(dims, "unknown_rank"):
            self.sizes = None if dims.unknown_rank else tuple(None if d.size < 0 else d.size for d in dims.dim)
        else:
            try:
                items = iter(dims)
            except TypeError:
                items = iter([dims])
            self.sizes = tuple(map(_size, items))

    @staticmethod
    def of(sizes: tuple[Any, ...] | None) -> TensorShape:
        """Wraps sizes that are already valid."""
        shape = object.__new__(TensorShape)
        shape.sizes = sizes
        return shape

    def _known(self) -> tuple[Any, ...]:
        if self.sizes is None:
            raise UnknownRankError("The rank of this shape is unknown.")
        return self.sizes

    @property
    def rank(self) -> int | None:
        return None if self.sizes is None else len(self.sizes)

    ndims = rank
    _dims = property(lambda self: self.sizes)  # Keras reads it to save a shape.

    @property
    def dims(self) -> list[Dimension] | None:
        return None if self.sizes is None else [Dimension(size) for size in self.sizes]

    def as_list(self) -> list[Any]:
        return list(self._known())

    def is_fully_defined(self) -> bool:
        return self.sizes is not None and None not in self.sizes

    def num_elements(self) -> int | None:
        return math.prod(self._known()) if self.is_fully_defined() else None

    def is_compatible_with(self, other: Any) -> bool:
        mine, theirs = self.sizes, (other if type(other) is TensorShape else TensorShape(other)).sizes
        if mine is None or theirs is None or mine == theirs:
            return True
        return len(mine) == len(theirs) and all(a is None or b is None or a == b for a, b in zip(mine, theirs))

    def is_subtype_of(self, other: Any) -> bool:
        return self.most_specific_compatible_shape(other) == other

    def merge_with(self, other: Any) -> TensorShape:
        """All that either shape knows."""
        other = TensorShape(other)
        self.assert_is_compatible_with(other)
        if self.sizes is None or other.sizes is None:
            return other if self.sizes is None else self
        return TensorShape.of(tuple(b if a is None else a for a, b in zip(self.sizes, other.sizes)))

    def most_specific_compatible_shape(self, other: Any) -> TensorShape:
        """What both shapes agree on."""
        mine, theirs = self.sizes, TensorShape(other).sizes
        if mine is None or theirs is None or len(mine) != len(theirs):
            return TensorShape.of(None)
        return TensorShape.of(tuple(a if a == b else None for a, b in zip(mine, theirs)))

    def concatenate(self, other: Any) -> TensorShape:
        theirs = TensorShape(other).sizes
        return TensorShape.of(None if self.sizes is None or theirs is None else self.sizes + theirs)

    def with_rank(self, rank: int) -> TensorShape:
        self.assert_has_rank(rank)
        return self.merge_with([None] * rank)

    def with_rank_at_least(self, rank: int) -> TensorShape:
        if self.sizes is not None and len(self.sizes) < rank:
            raise ValueError(f"Shape {self} must have rank at least {rank}.")
        return self

    def with_rank_at_most(self, rank: int) -> TensorShape:
        if self.sizes is not None and len(self.sizes) > rank:
            raise ValueError(f"Shape {self} must have rank at most {rank}.")
        return self

    def assert_has_rank(self, rank: int) -> None:
        if self.rank not in (None, rank):
            raise ValueError(f"Shape {self} must have rank {rank}.")

    def assert_same_rank(self, other: Any) -> None:
        rank = TensorShape(other).rank
        if rank is not None:
            self.assert_has_rank(rank)

    def assert_is_compatible_with(self, other: Any) -> None:
        if not self.is_compatible_with(other):
            raise ValueError(f"Shapes {self} and {TensorShape(other)} are incompatible.")

    def assert_is_fully_defined(self) -> None:
        if not self.is_fully_defined():
            raise ValueError(f"Shape {self} is not fully defined.")

    def __len__(self) -> int:
        return len(self._known())

    def __bool__(self) -> bool:
        return self.sizes is not None

    def __iter__(self) -> Iterator[Any]:
        if not settings.tensor_shape_v2 and _wants_dimensions():
            return map(Dimension, self._known())
        return iter(self._known())

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return TensorShape.of(None if self.sizes is None else self.sizes[key])
        size = None if self.sizes is None else self.sizes[key]
        return Dimension(size) if not settings.tensor_shape_v2 and _wants_dimensions() else size

    __add__ = concatenate

    def __radd__(self, other: Any) -> TensorShape:
        return TensorShape(other).concatenate(self)

    def __eq__(self, other: object) -> bool:
        try:
            return self.sizes == TensorShape(other).sizes
        except (TypeError, ValueError):
            return NotImplemented

    def __hash__(self) -> int:
        return hash(self.sizes)

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorShape, (self.sizes,)

    def __repr__(self) -> str:
        sizes = list(self.sizes or ()) if settings.tensor_shape_v2 else self.dims
        return f"TensorShape({None if self.sizes is None else sizes})"

    def __str__(self) -> str:
        text = "<unknown>" if self.sizes is None else str(self.sizes)
        return text if settings.tensor_shape_v2 else text.replace("None", "?")


class NotStaticError(ValueError):
    """Something is asked for that is known only when the graph runs. Inference then gives an unknown shape."""


class UnknownRankError(NotStaticError):
    """The sizes of a shape of unknown rank are asked for."""


def dimension_value(dimension: Any) -> int | None:
    """A size as an int or None, whether or not it is a `Dimension`."""
    return dimension.value if isinstance(dimension, Dimension) else dimension


def dimension_at_index(shape: TensorShape, index: int) -> Dimension:
    """The size along one axis, which is unknown if the rank is."""
    return Dimension(None if shape.rank is None else shape[index])
