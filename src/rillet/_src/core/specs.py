"""What is known of a tensor before it is computed, and the arithmetic that shape rules do on it.

One shape rule serves three callers. Its sizes are ints when running eagerly, ints or `UNKNOWN` when tracing,
and ints or symbols when compiling. All three support `+ - * // %` and comparisons.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.shapes import NotStaticError, TensorShape, UnknownRankError

Array: TypeAlias = np.ndarray[Any, Any]
Size: TypeAlias = Any
Shape: TypeAlias = Sequence[Size]

MAX_RANK = 254


class _Unknown:
    """A size that tracing does not know. It absorbs arithmetic, and every comparison with it is false, `!=` too."""

    def _absorb(self, other: object = None) -> _Unknown:
        return self

    def _false(self, other: object) -> bool:
        return False

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __abs__ = _absorb
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _absorb
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _false
    __hash__ = object.__hash__

    def __index__(self) -> int:
        raise NotStaticError("This size is known only when the graph runs.")

    def __bool__(self) -> bool:
        return bool(self.__index__())

    def __repr__(self) -> str:
        return "None"

    def __reduce__(self) -> str:
        return "UNKNOWN"


UNKNOWN: Any = _Unknown()


class Spec:
    """A tensor's dtype, with its shape and value as far as they are known."""

    __slots__ = ("contents", "dims", "dtype")

    def __init__(self, dtype: DType, dims: Shape | None, contents: Spec | None = None) -> None:
        self.dtype = dtype
        self.dims = None if dims is None else tuple(dims)
        self.contents = contents  # What a resource holds, or each element of a list.

    @property
    def shape(self) -> tuple[Size, ...]:
        if self.dims is None:
            raise UnknownRankError("The rank of this tensor is unknown.")
        return self.dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def static_shape(self) -> TensorShape:
        dims = self.dims
        return TensorShape.of(None if dims is None else tuple([d if type(d) is int else None for d in dims]))

    def with_rank(self, rank: int, name: str = "the input") -> tuple[Size, ...]:
        """The shape, which must have this rank."""
        if self.dims is None:
            return (UNKNOWN,) * rank
        if len(self.dims) != rank:
            raise invalid(f"{name} must have rank {rank}, but has shape {list(self.dims)}.")
        return self.dims

    def value(self) -> Array | None:
        """The value, if known. A partly known integer tensor is an object array of sizes."""
        return None

    def sizes(self) -> list[Size]:
        """The elements of an integer tensor that holds sizes, flattened. Some may be unknown or symbolic."""
        value = self.value()
        if value is not None:
            return value.ravel().tolist()
        count = operator.index(product(self.shape))
        if count > 2 * MAX_RANK:
            raise NotStaticError("These sizes are known only when the graph runs.")
        return [UNKNOWN] * count

    def constant(self) -> Array:
        """The exact value, for inputs such as axes. The compiler specialises on it."""
        value = self.value()
        if value is None:
            raise NotStaticError("This value is known only when the graph runs.")
        if value.dtype == object and self.dtype.is_integer:
            return np.array([operator.index(size) for size in value.flat], self.dtype.numpy).reshape(value.shape)
        return value

    def __repr__(self) -> str:
        return f"{self.dtype.name}{'[...]' if self.dims is None else list(self.dims)}"


class ArraySpec(Spec):
    """The spec of an array. It notes whether a rule looked at the value."""

    __slots__ = ("array", "was_read")

    def __init__(self, dtype: DType, array: Array) -> None:
        super().__init__(dtype, array.shape)
        self.array, self.was_read = array, False

    def value(self) -> Array:
        self.was_read = True
        return self.array


def dims_of(shape: TensorShape) -> tuple[Size, ...] | None:
    return None if shape.sizes is None else tuple([UNKNOWN if size is None else size for size in shape.sizes])


def product(sizes: Shape) -> Size:
    total = 1
    for size in sizes:
        total = total * size
    return total


def ceil_div(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def larger(a: Size, b: Size) -> Size:
    """`max` for sizes. Unlike the builtin, it keeps `UNKNOWN`, and holds for every value of a symbol."""
    if a is UNKNOWN or b is UNKNOWN:
        return UNKNOWN
    if hasattr(a, "at_least"):
        return a.at_least(b)
    return b.at_least(a) if hasattr(b, "at_least") else max(a, b)


def smaller(a: Size, b: Size) -> Size:
    return -larger(-a, -b)


def merge(a: Size, b: Size, what: str = "sizes") -> Size:
    """Two sizes that must be equal, as the better known of them."""
    if a != b:
        raise invalid(f"{what} must match, but are {a} and {b}.")
    return b if a is UNKNOWN or type(b) is int else a


def merge_shapes(a: Shape, b: Shape, what: str = "shapes") -> tuple[Size, ...]:
    if len(a) != len(b) or any(x != y for x, y in zip(a, b)):
        raise invalid(f"{what} must match, but are {list(a)} and {list(b)}.")
    return tuple(map(merge, a, b))


def broadcast(a: Shape, b: Shape) -> tuple[Size, ...]:
    extra = len(a) - len(b)
    result = []
    for x, y in zip((1,) * -extra + tuple(a), (1,) * extra + tuple(b)):
        if x is y or y == 1:
            result.append(x)
        elif x == 1:
            result.append(y)
        elif x != y:
            raise invalid(f"shapes {list(a)} and {list(b)} cannot be broadcast together.")
        else:
            result.append(merge(x, y))
    return tuple(result)


def normalize_axis(axis: Any, rank: int) -> int:
    axis = operator.index(axis)
    if not -rank <= axis < rank:
        raise invalid(f"axis {axis} is out of range for rank {rank}: it must be in [{-rank}, {rank}).")
    return axis % rank


def distinct_axes(axes: Array, rank: int) -> list[int]:
    """Axes counted from the front, in the order given."""
    found = [normalize_axis(axis, rank) for axis in axes.ravel().tolist()]
    if len(set(found)) < len(found):
        raise invalid(f"the axes {axes.tolist()} name one axis twice.")
    return found


def held_dims(handle: Spec) -> Shape | None:
    """The sizes of what a variable, list or array holds, if they are known."""
    return None if handle.contents is None else handle.contents.dims
