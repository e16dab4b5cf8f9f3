"""The kernel IR: loops over scalar expressions, with no notion of vectors, tiles or threads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from rillet._src.compiler.symbols import Atom, Integer, atoms_in, coefficient, loop_index, loops_of
from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType


class Region:
    """Steps that run together: the preparation of weights, the main program, a loop's test or body, or a branch."""

    def __init__(self, parent: Region | None, conditional: bool = False) -> None:
        self.parent, self.conditional = parent, conditional
        self.path: tuple[Region, ...] = (*parent.path, self) if parent else (self,)
        self.steps: list[Step] = []


class Buffer:
    """Flat memory. Its kind says where that comes from, and `key` which one:

    - `input`, `bound`: the array in a register, which for `bound` is the same on every call
    - `weight`, `state`: the variable in a register, which for `state` the program writes
    - `constant`: an array
    - `draw`: where a call's stretch of a random stream starts, given the stream's name and the stretch's length
    - `output`: a new array for each call; `prepared`: one that is kept until a weight changes
    - `temporary`: part of the arena
    """

    def __init__(self, dtype: DType, count: Integer, region: Region, kind: str = "temporary", key: Any = None) -> None:
        self.dtype, self.count, self.kind, self.key = dtype, count, kind, key
        self.owner = region  # All its uses are within this region.
        self.varies_in = region  # The innermost region that writes it.
        self.is_little_used = False  # A variable that changes after so few uses that it is not worth repacking.
        self.merged_into: Buffer | None = None

    @property
    def actual(self) -> Buffer:
        buffer = self
        while buffer.merged_into:
            buffer = buffer.merged_into
        return buffer


# Among an expression's `loops` if it needs the result of the kernel's reduction.
TOTAL = loop_index("total", 1)


class Expr:
    """One element's value. `op` is an elementwise core op, or one of:

    - `constant`: `detail` is a Python number
    - `index`: the int64 value of the polynomial `detail`
    - `load`: element `detail` of `buffer`
    - `total`: the result of the kernel's reduction
    - `require`: its second argument. The call fails unless its first is true
    - `after`: its second argument. Its first is evaluated for the checks in it
    """

    __slots__ = ("args", "buffer", "detail", "dtype", "loops", "op")

    def __init__(self, op: str, dtype: DType, *args: Expr, detail: Any = None, buffer: Any = None) -> None:
        self.op, self.dtype, self.args, self.detail, self.buffer = op, dtype, args, detail, buffer
        self.loops: frozenset[Atom] = loops_of(detail).union(*(arg.loops for arg in args))


def literal(value: Any, dtype: DType) -> Expr:
    return Expr("constant", dtype, detail=value)


def load(buffer: Buffer, index: Integer) -> Expr:
    return Expr("load", buffer.dtype, detail=index, buffer=buffer)


def position(index: Integer) -> Expr:
    return Expr("index", dtypes.int64, detail=index)


def parts(roots: Sequence[Expr]) -> list[Expr]:
    """Every expression under these, once each, those inside indices too."""
    found: dict[Expr, None] = {}
    pending = list(reversed(roots))
    while pending:
        expr = pending.pop()
        if expr not in found:
            found[expr] = None
            pending += expr.args
            if expr.op in ("load", "index"):
                pending += [atom.args[0] for atom in atoms_in(expr.detail) if atom.kind == "data"]
    return list(found)


def identity_of(combine: str, dtype: DType) -> Any:
    """What a reduction of no elements gives."""
    if combine == "Maximum":
        return -math.inf if dtype.is_floating else dtype.min
    if combine == "Minimum":
        return math.inf if dtype.is_floating else dtype.max
    return int(combine in ("Mul", "LogicalAnd"))


@dataclass(frozen=True)
class Loop:
    index: Atom
    extent: Integer


@dataclass(eq=False)
class Reduction:
    """Combines `operands[0]` over `loops` with the op `combine`.

    A contraction has two operands, whose products it sums. Both are loads with indices linear in every loop, and
    the second does not overlap itself, so a back end may copy it into another layout.
    """

    combine: str
    loops: list[Loop]
    operands: list[Expr]


class Store(NamedTuple):
    target: Expr  # The load that would read the element.
    value: Expr
    accumulate: bool = False  # Adds to the element rather than replacing it.


@dataclass(eq=False)
class Kernel:
    """For each point of `loops`, evaluates the reduction, then the values of all stores, then stores them."""

    loops: list[Loop]
    stores: list[Store]
    reduction: Reduction | None = None
    ordered: frozenset[Atom] = frozenset()  # Loops whose points may write one element, so they run in order.
    is_copy: bool = False  # Of one whole buffer to another.
    is_border: bool = False  # It fills a part of a buffer that no other kernel writes.
    nodes: tuple[str, ...] = ()  # The names of those that it computes.

    def expressions(self) -> list[Expr]:
        return parts([*self.results(), *(self.reduction.operands if self.reduction else ())])

    def results(self) -> list[Expr]:
        return [expr for store in self.stores for expr in (store.target, store.value)]

    def merge_loops(self) -> None:
        """Joins neighbouring loops that every index walks as one. The outer one's index is then always 0."""
        indices = [expr.detail for expr in self.expressions() if expr.op in ("load", "index")]
        self.loops = merge_loops(self.loops, indices, self.ordered)
        if self.reduction:
            self.reduction.loops = merge_loops(self.reduction.loops, indices)


def merge_loops(loops: list[Loop], indices: list[Integer], ordered: frozenset[Atom] = frozenset()) -> list[Loop]:
    def continues(outer: Loop, inner: Loop, index: Integer) -> bool:
        stride = coefficient(index, inner.index)
        return stride is not None and coefficient(index, outer.index) == stride * inner.extent

    merged: list[Loop] = []
    for loop in loops:
        alike = merged and (merged[-1].index in ordered) == (loop.index in ordered)
        if alike and all(continues(merged[-1], loop, index) for index in indices):
            loop = Loop(loop.index, merged.pop().extent * loop.extent)
        merged.append(loop)
    return merged


def copy_kernel(source: Buffer, target: Buffer) -> Kernel:
    loops = [] if target.count == 1 else [Loop(loop_index("i", target.count), target.count)]
    index = sum(loop.index.poly for loop in loops)
    return Kernel(loops, [Store(load(target, index), load(source, index))], is_copy=True)


@dataclass(eq=False)
class Control:
    """Runs `regions[0]` if `flag` is true and `regions[1]` if not. A loop instead runs `regions[0]`, which sets `flag`,
    then stops if that is false, else runs `regions[1]` and starts again."""

    is_loop: bool
    flag: Buffer
    regions: list[Region] = field(default_factory=list)
    trips: Integer = None  # Of a loop, if known.


Step: TypeAlias = Kernel | Control


def kernels_in(steps: Sequence[Step]) -> Iterator[Kernel]:
    for step in steps:
        if isinstance(step, Kernel):
            yield step
        else:
            for region in step.regions:
                yield from kernels_in(region.steps)
