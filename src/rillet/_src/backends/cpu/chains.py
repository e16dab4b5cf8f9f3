"""Runs consecutive kernels a block of rows at a time, where each row depends only on itself.

What passes between them then stays in one core's cache, and the threads meet once rather than after each kernel.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rillet._src.backends.cpu import machine
from rillet._src.backends.cpu.loops import THREADS_SIZE
from rillet._src.backends.cpu.tiling import Tiling
from rillet._src.compiler import memory
from rillet._src.compiler.kernels import Buffer, Control, Expr, Kernel, Loop, Region, Step, load
from rillet._src.compiler.symbols import (
    Integer,
    by_varying_part,
    coefficient,
    common_factor,
    divide_terms,
    estimate,
    expanded,
    is_nonnegative,
    opaque,
    terms_of,
    text_of,
)  # fmt: skip
from rillet._src.core import dtypes
from rillet._src.core.specs import ceil_div, larger, product, smaller

_BLOCK_BYTES = 192 * 1024
_FEWEST_ROWS = 4
_WEIGHT_BYTES = 640 * 1024  # What may be read again for each block, unless the block has many uses for it.
_MANY_USES = 192


class Window(NamedTuple):
    """How a chain's kernels see a buffer: from a start that moves with the block, or with the thread."""

    buffer: Buffer
    per_block: Integer
    per_thread: Integer


@dataclass(eq=False)
class Chain(Kernel):
    """Its kernels' buffers are `windows`. The last block may be shorter, and then has steps of its own."""

    blocks: Integer = 0
    steps: list[Step] = field(default_factory=list)
    last_steps: list[Step] = field(default_factory=list)
    windows: dict[Buffer, Window] = field(default_factory=dict)

    def expressions(self) -> list[Expr]:
        return [load(window.buffer, 0) for window in self.windows.values()]


class _Access(NamedTuple):
    kernel: Kernel
    expr: Expr
    is_write: bool


def _accesses(kernel: Kernel) -> list[_Access]:
    targets = [store.target for store in kernel.stores]
    return [_Access(kernel, expr, expr in targets) for expr in kernel.expressions() if expr.op == "load"]


def _per_row(kernel: Kernel, rows: Integer) -> Integer:
    return divide_terms(kernel.loops[0].extent, rows)[0]


def _row_stride(access: _Access, rows: Integer) -> Integer:
    return coefficient(access.expr.detail, access.kernel.loops[0].index) * _per_row(access.kernel, rows)


def _reach(access: _Access, rows: Integer) -> tuple[Integer, Integer] | None:
    """The lowest and highest index in the first row."""
    kernel, index = access.kernel, access.expr.detail
    if any(atom.kind != "loop" and not atom.is_size for monomial in terms_of(index) for atom in monomial):
        return None
    low = high = by_varying_part(index).get((), 0)
    first = Loop(kernel.loops[0].index, _per_row(kernel, rows))
    for loop in [first, *kernel.loops[1:], *(kernel.reduction.loops if kernel.reduction else ())]:
        step = coefficient(index, loop.index)
        if step is None or not (is_nonnegative(step) or is_nonnegative(-step)):
            return None
        if is_nonnegative(step):
            high += step * (loop.extent - 1)
        else:
            low += step * (loop.extent - 1)
    return low, high


def _stays_in_row(accesses: Sequence[_Access], rows: Integer) -> bool:
    stride = _row_stride(accesses[0], rows)
    for access in accesses:
        reach = _reach(access, rows)
        if reach is None or _row_stride(access, rows) != stride:
            return False
        if not (is_nonnegative(expanded(reach[0])) and is_nonnegative(expanded(stride - 1 - reach[1]))):
            return False
    return True


class _Run:
    """A chain being gathered."""

    def __init__(self, tilings: dict[Kernel, Tiling]) -> None:
        self.tilings = tilings
        self.kernels: list[Kernel] = []
        self.rows: Integer = None
        self.accesses: dict[Buffer, list[_Access]] = {}

    def depends(self, kernel: Kernel) -> bool:
        return any(
            new.is_write or old.is_write
            for new in _accesses(kernel)
            for old in self.accesses.get(new.expr.buffer.actual, ())
        )

    def _has_rows(self, kernel: Kernel) -> bool:
        if not kernel.loops or isinstance(kernel, Chain) or kernel.loops[0].index in kernel.ordered:
            return False
        row, tiling = kernel.loops[0], self.tilings.get(kernel)
        if tiling and not tiling.can_split(row):
            return False
        expressions = kernel.expressions()
        return all(coefficient(x.detail, row.index) is not None for x in expressions if x.op == "load") and not any(
            row.index in x.loops for x in expressions if x.op == "index"
        )

    def take(self, fills: list[Kernel], kernel: Kernel) -> list[Kernel]:
        """Adds a kernel, with the fills of its borders if it can. Returns what it did not add."""
        return [] if self._add([*fills, kernel]) else fills if fills and self._add([kernel]) else [*fills, kernel]

    def _add(self, kernels: Sequence[Kernel]) -> bool:
        if not all(map(self._has_rows, kernels)):
            return False
        rows = common_factor([kernel.loops[0].extent for kernel in kernels] + ([self.rows] if self.kernels else []))
        if type(rows) is int and rows < _FEWEST_ROWS:
            return False
        new: dict[Buffer, list[_Access]] = {}
        for access in (access for kernel in kernels for access in _accesses(kernel)):
            buffer = access.expr.buffer.actual
            new.setdefault(buffer, list(self.accesses.get(buffer, ()))).append(access)
        for accesses in new.values():
            is_shared = len({access.kernel for access in accesses}) > 1 and any(access.is_write for access in accesses)
            if is_shared and not _stays_in_row(accesses, rows):
                return False
        if self._weight_bytes([*self.kernels, *kernels], rows) > _WEIGHT_BYTES:
            return False
        self.kernels += kernels
        self.rows = rows
        self.accesses |= new
        return True

    def _weight_bytes(self, kernels: Sequence[Kernel], rows: Integer) -> int:
        total = 0
        for kernel in filter(self.tilings.__contains__, kernels):
            assert kernel.reduction
            weights, loops = (
                kernel.reduction.operands[1],
                [Loop(kernel.loops[0].index, _per_row(kernel, rows)), *kernel.loops[1:]],
            )
            columns = self.tilings[kernel].column_loop
            uses = product([x.extent for x in loops if coefficient(weights.detail, x.index) == 0 and x != columns])
            uses = estimate(uses) // max(self.tilings[kernel].outputs // 4, 1)
            if coefficient(weights.detail, loops[0].index) == 0 and uses < _MANY_USES:
                total += estimate(weights.buffer.count) * weights.dtype.size
        return total


class _Chainer:
    def __init__(self, tilings: dict[Kernel, Tiling], region: Region) -> None:
        self.tilings, self.region = tilings, region
        self.uses = Counter(memory.buffers_of(region.steps))

    def arrange(self, steps: Sequence[Step]) -> list[Step]:
        """Steps that go to `result` while a run is open move ahead of it."""
        result: list[Step] = []
        run, fills = _Run(self.tilings), list[Kernel]()
        for step in steps:
            # A variable is written only once nothing can fail.
            if isinstance(step, Control) or (_writes_variable(step) and memory.can_fail(run.kernels)):
                result, run, fills = [*result, *fills, *self._chained(run)], _Run(self.tilings), []
            if isinstance(step, Control):
                for region in step.regions:
                    region.steps = self.arrange(region.steps)
                result.append(step)
                continue
            follows = run.depends(step)
            if len(_accesses(step)) == len(step.stores) == 1 and not follows:
                fills.append(step)  # A border goes with the kernel that fills the inside.
                continue
            written = {store.target.buffer.actual for store in step.stores}
            own = [fill for fill in fills if fill.stores[0].target.buffer.actual in written]
            result += [fill for fill in fills if fill not in own]
            fills = []
            left = run.take(own, step) if follows else [*own, step]
            if step in left and (follows or not run.kernels or _is_substantial(step)):
                result += self._chained(run)
                run = _Run(self.tilings)
                left = run.take(own, step)
            result += left
        return [*result, *self._chained(run), *fills]

    def _chained(self, run: _Run) -> list[Step]:
        kernels, rows = run.kernels, run.rows
        strides = {buffer: _row_stride(accesses[0], rows) for buffer, accesses in run.accesses.items()}
        passed = [
            b
            for b, found in run.accesses.items()
            if len({a.kernel for a in found}) > 1 and any(a.is_write for a in found)
        ]
        if not any(not access.is_write for buffer in passed for access in run.accesses[buffer]):
            return list(kernels)
        row_cost = sum(_cost(kernel, rows) for kernel in kernels)
        if type(rows * row_cost) is int and rows * row_cost < 2 * machine.PARALLEL_COST:
            return list(kernels)
        private = {b for b in passed if b.kind == "temporary" and self.uses[b] == len(run.accesses[b])}
        row_bytes = 2 * max((strides[buffer] * buffer.dtype.size for buffer in passed), key=estimate)
        is_single = estimate(row_bytes) > 4 * _BLOCK_BYTES
        size = 1 if is_single else self._block_size(run, row_bytes, row_cost)
        chain = Chain(
            [], [], nodes=tuple(dict.fromkeys(node for k in kernels for node in k.nodes)), blocks=ceil_div(rows, size)
        )
        views: dict[tuple[Buffer, str], Buffer] = {}
        for buffer, accesses in run.accesses.items():
            for access in accesses:
                step = _row_stride(access, rows) * size
                key = buffer, text_of(step)
                if key not in views and buffer in private:
                    views[key] = Buffer(buffer.dtype, step, self.region)
                elif key not in views:
                    views[key] = Buffer(buffer.dtype, buffer.count, self.region, "window")
                    chain.windows[views[key]] = Window(buffer, step * buffer.dtype.size, 0)
                access.expr.buffer = views[key]
        chain.steps = [self._shortened(kernel, rows, size) for kernel in kernels]
        if is_single:
            self.uses.update(memory.buffers_of(chain.steps))
            chain.steps = self.arrange(chain.steps)
        else:
            last = opaque(rows - (chain.blocks - 1) * size)
            chain.last_steps = [self._shortened(kernel, rows, last) for kernel in kernels]
        self._add_scratch(chain)
        return [chain]

    def _block_size(self, run: _Run, row_bytes: Integer, row_cost: Integer) -> Integer:
        """As large as fits in cache, but so that the threads get equal shares of whole tiles."""
        unit = 1
        for kernel in run.kernels:
            tiling, per_row = self.tilings.get(kernel), _per_row(kernel, run.rows)
            if tiling and tiling.row_loop == kernel.loops[0] and type(per_row) is int and per_row < 2 * tiling.rows:
                unit = max(unit, tiling.rows // math.gcd(tiling.rows, per_row))
        rounds = ceil_div(run.rows, larger(_BLOCK_BYTES // row_bytes, 2 * unit if unit > 1 else 1) * THREADS_SIZE)
        size = larger(ceil_div(run.rows, opaque(rounds) * THREADS_SIZE), machine.PARALLEL_COST // (row_cost + 1))
        are_many = smaller(opaque(rounds) // 4, 1)  # With few rounds, balance matters more than whole tiles.
        return opaque(smaller(size + are_many * (-size % unit), run.rows))

    def _shortened(self, kernel: Kernel, rows: Integer, size: Integer) -> Kernel:
        first = Loop(kernel.loops[0].index, _per_row(kernel, rows) * size)
        kept = None if first.extent == 1 else first
        short = replace(kernel, loops=[*filter(None, [kept]), *kernel.loops[1:]])
        if kernel in self.tilings:
            self.tilings[short] = self.tilings[kernel].with_loop(kernel.loops[0], kept)
        return short

    def _add_scratch(self, chain: Chain) -> None:
        """Gives each thread memory of its own for the buffers that only the chain uses."""
        bins, sizes = memory.share_arena(chain.steps)
        for number, alternatives in enumerate(sizes):
            length: Integer = 0
            for size in alternatives:
                length = larger(length, size)
            length = opaque(ceil_div(length, 128) * 128 + 64)
            scratch = Buffer(dtypes.uint8, length * THREADS_SIZE, self.region)
            chain.windows |= {buffer: Window(scratch, 0, length) for buffer, chosen in bins.items() if chosen == number}


def _cost(kernel: Kernel, rows: Integer) -> Integer:
    loops = [*kernel.loops[1:], *(kernel.reduction.loops if kernel.reduction else ())]
    weight = 1 if kernel.reduction else len(kernel.expressions())
    return _per_row(kernel, rows) * product([loop.extent for loop in loops]) * weight // 16


def _writes_variable(kernel: Kernel) -> bool:
    return any(store.target.buffer.actual.kind == "state" for store in kernel.stores)


def _is_substantial(kernel: Kernel) -> bool:
    """Others, such as packing and work on scalars, are moved ahead of a chain rather than ending it."""
    return kernel.reduction is not None or (
        len(_accesses(kernel)) > 2 and estimate(product([x.extent for x in kernel.loops])) > 64
    )


def form_chains(main: Region, tilings: dict[Kernel, Tiling]) -> None:
    main.steps = _Chainer(tilings, main).arrange(main.steps)
