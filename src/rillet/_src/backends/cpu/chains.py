"""Runs consecutive kernels a block of rows at a time, where each row depends only on itself.

What passes between them then stays in one core's cache, and the threads meet once rather than after each kernel.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

from rillet._src.backends.cpu import machine
from rillet._src.backends.cpu.loops import THREADS_SIZE
from rillet._src.backends.cpu.rows import Run, accesses_of, per_row, row_stride
from rillet._src.backends.cpu.tiling import Tiling
from rillet._src.compiler import memory
from rillet._src.compiler.kernels import Buffer, Control, Expr, Kernel, Loop, Region, Step, copy_kernel, load
from rillet._src.compiler.symbols import (
    Integer,
    by_varying_part,
    estimate,
    opaque,
    text_of,
)  # fmt: skip
from rillet._src.core import dtypes
from rillet._src.core.specs import ceil_div, larger, product, smaller

_BLOCK_BYTES = 192 * 1024
_BEYOND_PREFETCHING = 4096  # Bytes between threads' scratch, so that neither fetches what the other writes.
_LOOKBACK = 64  # Steps that are searched for the copy of a loop variable's first value.
_TRIPS_THAT_COUNT = 16  # A tiny step waits on its own results, and half of its rows would take as long.


class Window(NamedTuple):
    """How a chain's kernels see a buffer: from a start that moves with the block, or with the thread."""

    buffer: Buffer
    per_row: Integer
    per_thread: Integer
    start: Integer = 0


class Blocks(NamedTuple):
    """Each starts a fraction `step` after the one before, rounded down, and so has `size` rows or `other_size`."""

    count: Integer
    rows: Integer
    step: tuple[Integer, Integer] = (1, 1)
    size: Integer = 1
    other_size: Integer = None


@dataclass(eq=False)
class Chain(Kernel):
    """Its kernels' buffers are `windows`. The first and last blocks also fill the `borders` next to them."""

    blocks: Blocks = field(kw_only=True)
    steps: list[Step] = field(default_factory=list)
    other_steps: list[Step] = field(default_factory=list)
    borders: tuple[list[Step], list[Step]] = field(default_factory=lambda: ([], []))
    windows: dict[Buffer, Window] = field(default_factory=dict)

    def expressions(self) -> list[Expr]:
        return [load(window.buffer, 0) for window in self.windows.values()]


class _Chainer:
    def __init__(self, tilings: dict[Kernel, Tiling], region: Region) -> None:
        self.tilings, self.region = tilings, region
        self.uses = Counter(memory.buffers_of(region.steps))

    def arrange(self, steps: Sequence[Step]) -> list[Step]:
        """Steps that go to `result` while a run is open move ahead of it."""
        result: list[Step] = []
        run, fills = Run(self.tilings), list[Kernel]()
        for step in steps:
            # A variable is written only once nothing can fail.
            if isinstance(step, Control) or (_writes_variable(step) and memory.can_fail(run.kernels)):
                result, run, fills = [*result, *fills, *self._chained(run)], Run(self.tilings), []
            if isinstance(step, Control):
                result += self._control(step, result)
                continue
            follows = run.depends(step)
            if len(accesses_of(step)) == len(step.stores) == 1 and not follows:
                fills.append(step)  # A border goes with the kernel that fills the inside.
                continue
            written = {store.target.buffer.actual for store in step.stores}
            own = [fill for fill in fills if fill.stores[0].target.buffer.actual in written]
            result += [fill for fill in fills if fill not in own]
            fills = []
            left = run.take(own, step) if follows else [*own, step]
            if step in left and (follows or not run.kernels or _is_substantial(step)):
                result += self._chained(run)
                run = Run(self.tilings)
                left = run.take(own, step)
            result += left
        return [*result, *self._chained(run), *fills]

    def _control(self, step: Control, earlier: list[Step]) -> list[Step]:
        run = _independent_rows(step, self.tilings)
        if run:
            return self._looped(step, run, earlier)
        for region in step.regions:
            region.steps = self.arrange(region.steps)
        return [step]

    def _looped(self, loop: Control, run: Run, earlier: list[Step]) -> list[Step]:
        """Each block runs the whole loop, on its own copies of the loop's variables. Lists are shared."""
        snapshots, entering, leaving, private = list[Step](), list[Step](), list[Step](), set[Buffer]()
        for buffer, accesses in list(run.accesses.items()):
            stride = row_stride(accesses[0], run.rows)
            if not any(access.is_write for access in accesses) or (stride != 0 and stride * run.rows != buffer.count):
                continue
            private.add(own := Buffer(buffer.dtype, buffer.count, self.region))
            for access in run.accesses.pop(buffer):
                access.expr.buffer = own
            run.accesses[own], loop.flag = accesses, own if buffer is loop.flag.actual else loop.flag
            if self.uses[buffer] > len(accesses) or buffer.kind != "temporary":
                start = _take_start(earlier, buffer)
                if start is buffer and stride == 0:  # A block may start after another has ended.
                    start = Buffer(buffer.dtype, buffer.count, self.region)
                    snapshots.append(copy_kernel(buffer, start))
                for steps, kernel in (entering, copy_kernel(start, own)), (leaving, copy_kernel(own, buffer)):
                    steps.append(kernel)
                    run.include(kernel, by_row=stride != 0)
        return [*snapshots, self._chain(run, [*entering, loop, *leaving], private, _TRIPS_THAT_COUNT)]

    def _chained(self, run: Run) -> list[Step]:
        private = {b for b in run.passed if b.kind == "temporary" and self.uses[b] == len(run.accesses[b])}
        is_chain = run.passed and run.is_worth_sharing()
        return [self._chain(run, run.kernels, private, 1)] if is_chain else [*run.borders, *run.kernels]

    def _chain(self, run: Run, steps: Sequence[Step], private: set[Buffer], trips: int) -> Chain:
        rows, passed = run.rows, run.passed
        strides = [row_stride(run.accesses[buffer][0], rows) * buffer.dtype.size for buffer in passed]
        row_bytes = 2 * max(strides, key=estimate, default=1)
        is_single = estimate(row_bytes) > 4 * _BLOCK_BYTES and not run.repeats
        blocks = Blocks(rows, rows) if is_single else self._blocks(run, row_bytes, trips * run.row_cost)
        nodes = tuple(dict.fromkeys(node for kernel in run.kernels for node in kernel.nodes))
        chain = Chain([], [], nodes=nodes, blocks=blocks)
        views: dict[tuple[Buffer, str], Buffer] = {}
        for buffer, accesses in run.accesses.items():
            for access in accesses:
                step = row_stride(access, rows)
                key = buffer, text_of(step)
                if key not in views and buffer in private:
                    views[key] = Buffer(buffer.dtype, buffer.count if step == 0 else step * blocks.size, self.region)
                elif key not in views:
                    views[key] = Buffer(buffer.dtype, buffer.count, self.region, "window")
                    chain.windows[views[key]] = Window(buffer, step * buffer.dtype.size, 0)
                access.expr.buffer = views[key]
        for loop in (step for step in steps if isinstance(step, Control)):
            loop.flag = views[loop.flag, "0"]
        chain.steps = [self._shortened(step, run, blocks.size) for step in steps]
        if is_single:
            self.uses.update(memory.buffers_of(chain.steps))
            chain.steps = self.arrange(chain.steps)
        else:
            chain.other_steps = [self._shortened(step, run, blocks.other_size) for step in steps]
        for fill in run.borders:
            chain.borders[by_varying_part(fill.stores[0].target.detail).get((), 0) != 0].append(fill)
        self._add_scratch(chain)
        return chain

    def _blocks(self, run: Run, row_bytes: Integer, row_cost: Integer) -> Blocks:
        """As large as fits in cache, but so that the threads get equal shares of whole tiles."""
        unit = 1
        for kernel in run.kernels:
            tiling, points = self.tilings.get(kernel), per_row(kernel, run.rows)
            if tiling and tiling.row_loop == kernel.loops[0] and type(points) is int and points < 2 * tiling.rows:
                unit = max(unit, tiling.rows // math.gcd(tiling.rows, points))
        rows, fitting = run.rows, larger(_BLOCK_BYTES // row_bytes, 2 * unit if unit > 1 else 1)
        rounds = opaque(ceil_div(rows, fitting * THREADS_SIZE))
        most = larger(rows // opaque(machine.PARALLEL_COST // (row_cost + 1) + 1), 1)
        count = opaque(smaller(smaller(rounds, larger(most // THREADS_SIZE, 1)) * THREADS_SIZE, most))
        even = opaque(ceil_div(rows, count))
        # With many rounds, whole tiles matter more than balance. Then all blocks but the last are full.
        whole = smaller(rounds // 4, int(unit > 1))
        size = opaque(smaller(even + whole * (-even % unit), rows))

        def either(if_whole: Integer, if_even: Integer) -> Integer:
            return opaque(if_even + whole * (if_whole - if_even))

        other = either((rows - 1) % size + 1, larger(size - 1, 1))
        return Blocks(either(ceil_div(rows, size), count), rows, (either(size, rows), either(1, count)), size, other)

    def _shortened(self, kernel: Step, run: Run, size: Integer) -> Step:
        if isinstance(kernel, Control):
            regions = [Region(region.parent) for region in kernel.regions]
            for region, original in zip(regions, kernel.regions):
                region.steps = [self._shortened(step, run, size) for step in original.steps]
            return replace(kernel, regions=regions)
        if kernel not in run.kernels:
            return kernel
        first = Loop(kernel.loops[0].index, per_row(kernel, run.rows) * size)
        kept = None if first.extent == 1 else first
        short = replace(kernel, loops=[*filter(None, [kept]), *kernel.loops[1:]])
        if kernel in self.tilings:
            self.tilings[short] = self.tilings[kernel].with_loop(kernel.loops[0], kept)
        return short

    def _add_scratch(self, chain: Chain) -> None:
        """Gives each thread memory of its own for the buffers that only the chain uses."""
        bins, sizes = memory.share_arena(chain.steps)
        lengths = [opaque(ceil_div(reduce(larger, alternatives), 128) * 128 + 64) for alternatives in sizes]
        starts: list[Integer] = list(accumulate(lengths, initial=0))
        length = opaque(starts[-1] + _BEYOND_PREFETCHING)
        scratch = Buffer(dtypes.uint8, length * THREADS_SIZE, self.region)
        chain.windows |= {buffer: Window(scratch, 0, length, starts[chosen]) for buffer, chosen in bins.items()}


def _independent_rows(step: Control, tilings: dict[Kernel, Tiling]) -> Run | None:
    """The body of a counted loop, such as a recurrent layer's, if its rows never meet."""
    body = [each for region in step.regions for each in region.steps]
    kernels = [each for each in body if isinstance(each, Kernel)]
    run, by_row = Run(tilings, repeats=True), [kernel for kernel in kernels if kernel.loops]
    if step.trips is None or len(kernels) < len(body) or not (by_row and run.add(by_row)):
        return None
    for kernel in kernels:
        if not kernel.loops:
            run.include(kernel, by_row=False)
    # Each block repeats the work on scalars, such as counting. So nothing that is written may be both kinds.
    for accesses in run.accesses.values():
        if any(x.is_write for x in accesses) and len({row_stride(x, run.rows) == 0 for x in accesses}) > 1:
            return None
    return run if run.is_worth_sharing(_TRIPS_THAT_COUNT) else None


def _take_start(earlier: list[Step], buffer: Buffer) -> Buffer:
    """Where a loop variable's first value is. If that was only just copied from something fixed, removes the copy."""
    last = next((step for step in reversed(earlier[-_LOOKBACK:]) if buffer in memory.buffers_of([step])), None)
    copied = memory.copied(last) if last else ()
    if last and copied and copied[0].kind in ("prepared", "constant", "input"):
        earlier.remove(last)
        return copied[0]
    return buffer


def _writes_variable(kernel: Kernel) -> bool:
    return any(store.target.buffer.actual.kind == "state" for store in kernel.stores)


def _is_substantial(kernel: Kernel) -> bool:
    """Others, such as packing and work on scalars, are moved ahead of a chain rather than ending it."""
    return kernel.reduction is not None or (
        len(accesses_of(kernel)) > 2 and estimate(product([x.extent for x in kernel.loops])) > 64
    )


def form_chains(main: Region, tilings: dict[Kernel, Tiling]) -> None:
    main.steps = _Chainer(tilings, main).arrange(main.steps)
