"""Finds runs of kernels in which each row depends only on itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rillet._src.backends.cpu import machine
from rillet._src.backends.cpu.loops import work_of
from rillet._src.backends.cpu.tiling import Tiling
from rillet._src.compiler.kernels import Buffer, Expr, Kernel, Loop, parts
from rillet._src.compiler.symbols import (
    Integer,
    by_varying_part,
    coefficient,
    common_factor,
    divide_terms,
    estimate,
    expanded,
    is_nonnegative,
    terms_of,
    text_of,
)  # fmt: skip
from rillet._src.core.specs import product

_FEWEST_ROWS = 4
_WEIGHT_BYTES = 640 * 1024  # What may be read again for each block, unless the block has many uses for it.
_MANY_USES = 192


class Access(NamedTuple):
    kernel: Kernel
    expr: Expr
    is_write: bool
    moves: bool = True  # Whether its kernel's first loop is over the rows.


def accesses_of(kernel: Kernel) -> list[Access]:
    targets = [store.target for store in kernel.stores]
    return [Access(kernel, expr, expr in targets) for expr in kernel.expressions() if expr.op == "load"]


def per_row(kernel: Kernel, rows: Integer) -> Integer:
    return divide_terms(kernel.loops[0].extent, rows)[0]


def row_stride(access: Access, rows: Integer) -> Integer:
    kernel = access.kernel
    return coefficient(access.expr.detail, kernel.loops[0].index) * per_row(kernel, rows) if access.moves else 0


def _reach(access: Access, rows: Integer, tiling: Tiling | None) -> tuple[Integer, Integer] | None:
    """The lowest and highest index in the first row."""
    if not access.moves:
        return None
    kernel, index = access.kernel, access.expr.detail
    # In a loop, the index may also step through a list, whose elements each have all the rows.
    whole = rows * row_stride(access, rows)
    for atoms, step in by_varying_part(index).items():
        if len(atoms) == 1 and not atoms[0].loops and whole != 0 and divide_terms(step, whole)[1] == 0:
            index -= step * atoms[0].poly
    if any(atom.kind != "loop" and not atom.is_size for monomial in terms_of(index) for atom in monomial):
        return None
    low = high = by_varying_part(index).get((), 0)
    first = Loop(kernel.loops[0].index, per_row(kernel, rows))
    for loop in [first, *kernel.loops[1:], *(kernel.reduction.loops if kernel.reduction else ())]:
        step = coefficient(index, loop.index)
        if step is None or not (is_nonnegative(step) or is_nonnegative(-step)):
            return None
        is_packed = tiling and tiling.packed and kernel.reduction and access.expr is kernel.reduction.operands[1]
        if tiling and is_packed and loop == tiling.column_loop:  # This index only finds each panel's start.
            high += step * ((loop.extent - 1) // tiling.columns * tiling.columns) + tiling.columns - 1
        elif is_nonnegative(step):
            high += step * (loop.extent - 1)
        else:
            low += step * (loop.extent - 1)
    return low, high


def _stays_in_row(access: Access, rows: Integer, tiling: Tiling | None) -> bool:
    reach = _reach(access, rows, tiling)
    if reach is None:
        return False
    return is_nonnegative(expanded(reach[0])) and is_nonnegative(expanded(row_stride(access, rows) - 1 - reach[1]))


class Run:
    """A chain being gathered."""

    def __init__(self, tilings: dict[Kernel, Tiling], repeats: bool = False) -> None:
        """One that `repeats` is a loop's body, where each kernel also follows itself."""
        self.tilings, self.repeats = tilings, repeats
        self.kernels: list[Kernel] = []
        self.borders: list[Kernel] = []  # Fills that are not by rows. No kernel in the run reads them.
        self.rows: Integer = None
        self.accesses: dict[Buffer, list[Access]] = {}
        self._strides: dict[tuple[Access, str], str | None] = {}

    def depends(self, kernel: Kernel) -> bool:
        return any(
            new.is_write or old.is_write
            for new in accesses_of(kernel)
            for old in self.accesses.get(new.expr.buffer.actual, ())
        )

    def _has_rows(self, kernel: Kernel) -> bool:
        if not kernel.loops or kernel.loops[0].index in kernel.ordered:
            return False
        row, tiling = kernel.loops[0], self.tilings.get(kernel)
        if tiling and not tiling.can_split(row):
            return False
        expressions = kernel.expressions()
        return all(coefficient(x.detail, row.index) is not None for x in expressions if x.op == "load") and not any(
            row.index in x.loops for x in expressions if x.op == "index"
        )

    def take(self, fills: list[Kernel], kernel: Kernel) -> list[Kernel]:
        """Adds a kernel with the fills of its borders, if it can. Returns what it did not add."""
        if self.add([*fills, kernel]):
            return []
        if not (self.add([kernel]) or self._add_border(kernel)):
            return [*fills, kernel]
        return [fill for fill in fills if not self._add_border(fill)]

    def _add_border(self, fill: Kernel) -> bool:
        """One that the run never reads may be filled at any time, and best by the thread that writes next to it."""
        buffer = fill.stores[0].target.buffer
        others = self.accesses.get(buffer.actual, ())
        if not (fill.is_border and others and all(x.is_write and x.expr.buffer is buffer for x in others)):
            return False
        is_side = bool(fill.loops) and fill.loops[0].extent == self.rows
        self.include(fill, by_row=is_side)
        self.borders += [fill] * (not is_side)
        return True

    def add(self, kernels: Sequence[Kernel]) -> bool:
        if not all(map(self._has_rows, kernels)):
            return False
        rows = common_factor([kernel.loops[0].extent for kernel in kernels] + ([self.rows] if self.kernels else []))
        if type(rows) is int and rows < (2 if self.repeats else _FEWEST_ROWS):
            return False
        new: dict[Buffer, list[Access]] = {}
        for access in (access for kernel in kernels for access in accesses_of(kernel)):
            buffer = access.expr.buffer.actual
            new.setdefault(buffer, list(self.accesses.get(buffer, ()))).append(access)
        for accesses in new.values():
            is_shared = self.repeats or len({access.kernel for access in accesses}) > 1
            if is_shared and any(access.is_write for access in accesses):
                strides = {self._own_stride(access, rows) for access in accesses}
                if None in strides or len(strides) > 1:
                    return False
        if self._weight_bytes([*self.kernels, *kernels], rows) > _WEIGHT_BYTES:
            return False
        self.kernels += kernels
        self.rows = rows
        self.accesses |= new
        return True

    def _own_stride(self, access: Access, rows: Integer) -> str | None:
        """From row to row, unless the access leaves its row. It is asked again for each kernel that joins."""
        key = access, text_of(rows)
        if key not in self._strides:
            stays = _stays_in_row(access, rows, self.tilings.get(access.kernel))
            self._strides[key] = text_of(row_stride(access, rows)) if stays else None
        return self._strides[key]

    def include(self, kernel: Kernel, by_row: bool) -> None:
        """Adds a kernel that is known to fit: one over the rows, or one that each block runs whole."""
        self.kernels += [kernel] * by_row
        for access in accesses_of(kernel):
            self.accesses.setdefault(access.expr.buffer.actual, []).append(access._replace(moves=by_row))

    def _weight_bytes(self, kernels: Sequence[Kernel], rows: Integer) -> int:
        total = 0
        for kernel in filter(self.tilings.__contains__, kernels):
            assert kernel.reduction
            weights, loops = (
                kernel.reduction.operands[1],
                [Loop(kernel.loops[0].index, per_row(kernel, rows)), *kernel.loops[1:]],
            )
            columns = self.tilings[kernel].column_loop
            uses = product([x.extent for x in loops if coefficient(weights.detail, x.index) == 0 and x != columns])
            uses = estimate(uses) // max(self.tilings[kernel].outputs // 4, 1)
            if coefficient(weights.detail, loops[0].index) == 0 and uses < _MANY_USES:
                total += estimate(weights.buffer.count) * weights.dtype.size
        return total

    @property
    def passed(self) -> list[Buffer]:
        """The buffers through which one kernel reaches another."""
        return [
            buffer
            for buffer, accesses in self.accesses.items()
            if len({x.kernel for x in accesses}) > 1 and len({x.is_write for x in accesses}) > 1
        ]

    @property
    def row_cost(self) -> Integer:
        return sum(_cost(kernel, self.rows) for kernel in self.kernels)

    def is_worth_sharing(self, times: int = 1) -> bool:
        cost = times * self.rows * self.row_cost
        return type(cost) is not int or cost >= 2 * machine.PARALLEL_COST


def _cost(kernel: Kernel, rows: Integer) -> Integer:
    """In instructions, taking a vector as 16 elements."""
    summed, operands = (kernel.reduction.loops, kernel.reduction.operands) if kernel.reduction else ([], [])
    step = 1 if len(operands) > 1 else work_of(parts(operands))
    point = work_of(parts(kernel.results())) + product([loop.extent for loop in summed]) * step
    return per_row(kernel, rows) * product([loop.extent for loop in kernel.loops[1:]]) * point // 16
