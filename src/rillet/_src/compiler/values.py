"""Tensors as the compiler sees them: each says how to get its element at any index.

Nothing here decides what is stored. `fusion` does that, and inlines the rest.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

from rillet._src.compiler.kernels import Buffer, Control, Expr, Region, literal, position
from rillet._src.compiler.symbols import (
    SMALLEST_SYMBOL,
    Index,
    Integer,
    Poly,
    atoms_in,
    data_index,
    extent,
    flatten,
    text_of,
    unflatten,
    unnamed,
)
from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.specs import Shape, product

Read: TypeAlias = Callable[["Value", Index], Expr]

# Elements of a matrix that is worth spreading over the cores' caches, and that fits there.
SMALLEST_TRAINED, LARGEST_TRAINED = 1 << 16, 1 << 19

_serial = itertools.count()
current_region: ContextVar[Region] = ContextVar("region")
current_node = ContextVar("node", default="")  # The name of the one being lowered, for profiles.


@contextmanager
def within(region: Region) -> Iterator[None]:
    token = current_region.set(region)
    try:
        yield
    finally:
        current_region.reset(token)


def is_number(size: Integer, number: int) -> bool:
    """Whether a size is this constant, assuming nothing of a symbol."""
    return type(size) is int and size == number


class Value:
    def __init__(self, shape: Shape, dtype: DType, inputs: Sequence[Value] = (), fallible: bool = False) -> None:
        self.shape: Index = tuple(map(extent, shape))
        self.dtype, self.inputs, self.fallible = dtype, list(inputs), fallible
        self.order = next(_serial)
        self.derived: dict[Any, Value] = {}
        self.origin, self.node = current_region.get(), current_node.get()
        self.uses_sizes = any(type(size) is not int for size in self.shape)

    @property
    def count(self) -> Integer:
        return product(self.shape)

    @property
    def is_empty(self) -> bool:
        return any(is_number(size, 0) for size in self.shape)


class Stored(Value):
    """What a buffer holds, in row-major order.

    For a value that control flow carries, `feeds` lists what is copied into the buffer: at the end of a region,
    or, where that is `None`, before `control` starts.
    """

    def __init__(self, shape: Shape, buffer: Buffer) -> None:
        super().__init__(shape, buffer.dtype)
        self.buffer = buffer
        self.is_trained = False  # Whether it is a variable of such a size that the program goes on to write.
        self.control: Flow | None = None
        self.feeds: list[tuple[Region | None, Value]] = []


class Flow(Value):
    """A loop or a branch. Its input is its condition."""

    def __init__(self, step: Control, condition: Value) -> None:
        super().__init__((), dtypes.bool_, [condition], fallible=True)
        self.step = step


class View(Value):
    """Another value's elements, at other indices."""

    def __init__(self, source: Value, shape: Shape, reindex: Callable[[Index], Sequence[Integer]], *,
                 repeats: bool = False, keeps_order: bool = False, sizes: Shape = ()) -> None:  # fmt: skip
        """`repeats` if it may read an element many times. `sizes` are those that `reindex` uses besides shapes."""
        super().__init__(shape, source.dtype, [source])
        self.reindex, self.repeats, self.keeps_order = reindex, repeats, keeps_order
        self.uses_sizes |= any(type(size) is not int for size in sizes)

    def of(self, source: Value) -> View:
        """The same view of another value."""
        view = View(source, self.shape, self.reindex, repeats=self.repeats, keeps_order=self.keeps_order)
        view.uses_sizes = self.uses_sizes
        return view

    @property
    def regroups(self) -> bool:
        """Whether it is a reshape that does more than add or drop axes of size 1."""
        return self.keeps_order and _long_axes(self.shape) != _long_axes(self.inputs[0].shape)


def _long_axes(shape: Index) -> list[str]:
    return [text_of(size) for size in shape if not is_number(size, 1)]


class Computed(Value):
    """`element(index, read)` at each index. If `pointwise`, it reads each input at that same index."""

    def __init__(self, shape: Shape, dtype: DType, inputs: Sequence[Value], element: Callable[[Index, Read], Expr], *,
                 pointwise: bool = False, fallible: bool = False, sizes: Shape = ()) -> None:  # fmt: skip
        super().__init__(shape, dtype, inputs, fallible)
        self.element, self.pointwise = element, pointwise
        self.uses_sizes |= any(type(size) is not int for size in sizes)

    @property
    def sole_op(self) -> str | None:
        """The elementwise op that it is of its inputs, if it is just one."""
        if not self.pointwise:
            return None
        stand_ins = {source: Expr("total", source.dtype) for source in self.inputs}
        expr = self.element((), lambda source, _: stand_ins[source])
        return expr.op if expr.args == tuple(map(stand_ins.get, self.inputs)) else None


class Reduced(Value):
    """Combines the last `axes` axes of its input with an elementwise op."""

    def __init__(self, source: Value, axes: int, combine: str) -> None:
        kept = len(source.shape) - axes
        super().__init__(source.shape[:kept], source.dtype, [source])
        self.extents, self.combine = source.shape[kept:], combine


class Contracted(Value):
    """The sum over `extents` of `a[i] * b[j]`, where `i, j = indices(index, summed)` are linear."""

    def __init__(
        self, shape: Shape, extents: Shape, a: Value, b: Value, indices: Callable[..., tuple[Index, Index]]
    ) -> None:
        super().__init__(shape, a.dtype, [a, b])
        self.extents, self.indices = tuple(map(extent, extents)), indices


class Piece(NamedTuple):
    """Each element of `value`, written to the index `place(index, read)` of a larger value."""

    value: Value
    place: Callable[[Index, Any], Sequence[Integer]]
    reads: tuple[Value, ...] = ()  # What `place` reads.
    accumulate: bool = False
    ordered: Sequence[int] = ()  # Axes along which two elements may go to one place.


class Assembled(Value):
    """Pieces written in turn over `base`. With no base, they cover each element once."""

    def __init__(self, shape: Shape, dtype: DType, pieces: Sequence[Piece], base: Value | None = None, *,
                 fallible: bool = False) -> None:  # fmt: skip
        self.pieces, self.base = [piece for piece in pieces if not piece.value.is_empty], base
        inputs = [value for piece in self.pieces for value in (piece.value, *piece.reads)]
        super().__init__(shape, dtype, inputs + ([base] if base else []), fallible)


class DenseList(NamedTuple):
    """A tensor list whose elements share a shape, as one value. That is `None` while no element shows the shape."""

    length: Integer
    dtype: DType
    stacked: Value | None


class UnsupportedError(Exception):
    """This use of a core op has no native form, so the op runs on the host."""


def filled(shape: Shape, number: Any, dtype: DType) -> Value:
    return Computed(shape, dtype, (), lambda index, read: literal(number, dtype))


def of_index(shape: Shape, integer: Callable[[Index], Integer], dtype: DType, sizes: Shape = ()) -> Value:
    """A value that follows from the index and from `sizes`."""
    return Computed(shape, dtype, (), lambda index, read: convert(position(integer(index)), dtype), sizes=sizes)


def reshaped(source: Value, shape: Shape) -> Value:
    shape = tuple(map(extent, shape))
    if list(map(text_of, shape)) == list(map(text_of, source.shape)):
        return source
    return View(source, shape, lambda index: reshape_index(index, shape, source.shape), keeps_order=True)


def restated(source: Value, shape: Shape) -> Value:
    """`source` with a shape that is equal to its own, but perhaps only by assumption, and has more constants."""
    if all(type(size) is not int or is_number(own, size) for own, size in zip(source.shape, shape, strict=True)):
        return source
    return View(source, shape, lambda index: index, keeps_order=True)


def reshape_index(index: Index, shape: Index, other: Index) -> Index:
    """The index in shape `other` of the same element."""
    if _long_axes(shape) == _long_axes(other):
        remaining = (i for i, size in zip(index, shape) if not is_number(size, 1))
        return tuple(0 if is_number(size, 1) else next(remaining) for size in other)
    return unflatten(flatten(index, shape), other)


def transposed(source: Value, order: Sequence[int]) -> Value:
    shape = [source.shape[axis] for axis in order]
    moved = [axis for axis in order if not is_number(source.shape[axis], 1)]
    if moved == sorted(moved):
        return reshaped(source, shape)
    inverse = [list(order).index(axis) for axis in range(len(order))]
    return View(source, shape, lambda index: [index[axis] for axis in inverse])


def broadcast_index(index: Index, shape: Index) -> Index:
    return tuple(0 if is_number(size, 1) else i for i, size in zip(index[len(index) - len(shape) :], shape))


def broadcast(source: Value, shape: Shape) -> Value:
    own = (1,) * (len(shape) - len(source.shape)) + source.shape
    repeats = any(is_number(mine, 1) and not is_number(size, 1) for mine, size in zip(own, shape))
    if not repeats and len(shape) == len(source.shape):
        return source
    return View(
        source, shape, lambda index: broadcast_index(index, source.shape), repeats=repeats, keeps_order=not repeats
    )


def sliced(source: Value, ranges: Sequence[tuple[Integer, int, Integer]]) -> Value:
    """`ranges` has a start, a step and a count for each axis."""
    shape = [count for _, _, count in ranges]
    if all(is_number(start, 0) and step == 1 and text_of(extent(count)) == text_of(size)
           for (start, step, count), size in zip(ranges, source.shape)):  # fmt: skip
        return source
    starts = [start for start, _, _ in ranges]
    return View(source, shape, lambda index: [r[0] + r[1] * i for r, i in zip(ranges, index)], sizes=starts)


def pointwise(
    shape: Shape, dtype: DType, function: Callable[..., Expr], *inputs: Value, fallible: bool = False
) -> Value:
    spread = [broadcast(value, shape) for value in inputs]

    def element(index: Index, read: Read) -> Expr:
        return function(*[read(value, index) for value in spread])

    return Computed(shape, dtype, spread, element, pointwise=True, fallible=fallible)


def added(a: Value, b: Value) -> Value:
    return pointwise(a.shape, a.dtype, lambda x, y: apply("AddV2", x, y), a, b)


def converted(source: Value, dtype: DType) -> Value:
    return source if source.dtype is dtype else pointwise(source.shape, dtype, lambda x: convert(x, dtype), source)


def widened(source: Value) -> Value:
    """Half precision accumulates in float32."""
    return converted(source, dtypes.float32) if source.dtype in dtypes.HALVES else source


def at_offset(value: Value, starts: Sequence[Integer], steps: Sequence[int] | None = None) -> Piece:
    strides = steps or [1] * len(starts)
    return Piece(value, lambda index, read: [start + step * i for start, step, i in zip(starts, strides, index)])


def padded(source: Value, paddings: Sequence[Sequence[Integer]], filler: Value) -> Value:
    """`source` inside a border of the scalar `filler`."""
    if all(is_number(amount, 0) for pair in paddings for amount in pair):
        return source
    shape = [before + size + after for size, (before, after) in zip(source.shape, paddings)]
    starts = [before for before, _ in paddings]
    pieces = []
    for axis, (before, after) in enumerate(paddings):
        for start, thickness in (0, before), (before + source.shape[axis], after):
            slab = broadcast(filler, [*source.shape[:axis], thickness, *shape[axis + 1 :]])
            pieces.append(at_offset(slab, [*starts[:axis], start, *[0] * (len(shape) - axis - 1)]))
    return Assembled(shape, source.dtype, [*pieces, at_offset(source, starts)])


def concatenated(sources: Sequence[Value], axis: int, shape: Shape) -> Value:
    sources = [source for source in sources if not source.is_empty]
    if len(sources) == 1:
        return sources[0]
    offsets = itertools.accumulate([source.shape[axis] for source in sources], initial=0)
    rank = len(shape)
    pieces = [at_offset(s, [offset if i == axis else 0 for i in range(rank)]) for s, offset in zip(sources, offsets)]
    return Assembled(shape, sources[0].dtype, pieces)


def apply(op: str, *args: Expr) -> Expr:
    """An elementwise op whose result has the dtype of its last argument."""
    return Expr(op, args[-1].dtype, *args)


def compare(op: str, a: Expr, b: Expr) -> Expr:
    return Expr(op, dtypes.bool_, a, b)


def convert(x: Expr, dtype: DType) -> Expr:
    return x if x.dtype is dtype else Expr("Cast", dtype, x)


def within_range(index: Expr, size: Integer) -> Expr:
    """An index from data, for an axis that is not empty. Out of range, it fails the call and reads as 0."""
    wide = convert(index, dtypes.int64)
    inside = compare("Less", convert(wide, dtypes.uint64), convert(position(size), dtypes.uint64))
    return apply("require", inside, apply("SelectV2", inside, wide, literal(0, dtypes.int64)))


def checked_index(index: Expr, size: Integer, needs_check: bool = True) -> Integer:
    return data_index(within_range(index, size) if needs_check else convert(index, dtypes.int64), size)


def read_checked(read: Read, source: Value, index: Index) -> Expr:
    """Keeps the checks in an index even if the element does not depend on it, as in a constant."""
    element = read(source, index)
    for atom in (atom for part in index for atom in atoms_in(part) if atom.kind == "data"):
        element = apply("after", atom.args[0], element)
    return element


def classified(size: Integer) -> Integer:
    """A constant if the size is now 0 or 1, else a symbol that is assumed to be more."""
    return size if isinstance(size, Poly) and size >= SMALLEST_SYMBOL else int(size)


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(unnamed(x) == unnamed(y) for x, y in zip(a, b))
