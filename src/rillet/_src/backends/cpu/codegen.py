"""From a program's kernels to an image: their machine code, and tables of steps with sizes left open."""

from __future__ import annotations

from typing import Any

from rillet._src.backends.cpu import machine, tiling, winograd_tiling
from rillet._src.backends.cpu.chains import Chain, form_chains
from rillet._src.backends.cpu.images import Image, Place, Result, Routine
from rillet._src.backends.cpu.loops import THREADS_SIZE
from rillet._src.backends.cpu.objects import Objects
from rillet._src.backends.cpu.target import Target
from rillet._src.backends.cpu.timeline import Label
from rillet._src.compiler import memory
from rillet._src.compiler.formulas import Formulas
from rillet._src.compiler.kernels import Buffer, Control, Kernel, Loop, Region, Step, kernels_in
from rillet._src.compiler.staging import Program
from rillet._src.compiler.symbols import Integer, text_of
from rillet._src.core.cell import CACHE_LINE
from rillet._src.core.specs import ceil_div, smaller

_FIXED = ("constant", "bound", "weight", "prepared")
_ORDER = (*_FIXED, "draw", "input", "state", "output")


def _tile(region: Region, target: Target, tilings: dict[Kernel, tiling.Tiling]) -> None:
    """Tiles each contraction. Its packing lands at the end of the steps so far, in this region or one around it."""
    steps, region.steps = region.steps, []
    for step in steps:
        if isinstance(step, Control):
            for inner in step.regions:
                _tile(inner, target, tilings)
        elif step.reduction and len(step.reduction.operands) == 2:
            home = tiling.home_of_packing(step, region)
            choice = step, target, home, home is not region
            tilings[step], packing = winograd_tiling.choose(*choice) or tiling.choose(*choice)
            for kernel in packing:
                kernel.nodes = step.nodes[:1]
                kernel.merge_loops()
                home.steps.append(kernel)
        region.steps.append(step)


def generate(program: Program, target: Target) -> Image:
    main, prepare = program.main, program.main.path[0]
    tilings: dict[Kernel, tiling.Tiling] = {}
    for region in prepare, main:
        _tile(region, target, tilings)
    for buffer in memory.buffers_of(main.steps):
        if buffer.kind == "temporary" and buffer.owner is prepare:
            buffer.kind = "prepared"
    memory.remove_copies(main)
    form_chains(main, tilings)
    objects = Objects(target)
    outputs = [output.buffer for output in program.outputs]
    tables = [_Table(region.steps, extra, tilings, objects) for region, extra in ((prepare, []), (main, outputs))]
    results = [
        Result(out.buffer.key, [tables[1].formula(size) for size in out.shape], out.buffer.dtype, out.is_list)
        for out in program.outputs
    ]
    places: dict[Buffer, Place] = {}
    for buffer in (buffer for table in tables for buffer in table.slots):
        key = (buffer.count, buffer.dtype) if buffer.kind == "prepared" else buffer.key
        places[buffer] = Place(buffer.kind, (key[0], tables[1].formula(key[1])) if buffer.kind == "draw" else key)
    numbers = {buffer: number for number, buffer in enumerate(places)}
    first, second = (table.finish([numbers[buffer] for buffer in table.slots]) for table in tables)
    return Image(objects.assembled(), list(places.values()), first, second, results)


class _Table:
    def __init__(self, steps: list[Step], outputs: list[Buffer], tilings: dict[Kernel, tiling.Tiling],
                 objects: Objects) -> None:  # fmt: skip
        self.tilings, self.objects = tilings, objects
        self.bins, sizes = memory.share_arena(steps)
        external = [
            buffer for buffer in dict.fromkeys([*outputs, *memory.buffers_of(steps)]) if buffer not in self.bins
        ]
        external.sort(key=lambda buffer: (_ORDER.index(buffer.kind), buffer.key if buffer.kind == "input" else 0))
        self.slots = {buffer: number + 1 for number, buffer in enumerate(external)}
        self.formulas: dict[str, tuple[int, Integer]] = {}
        self.bin_sizes = [sorted({self.formula(size) for size in alternatives}) for alternatives in sizes]
        self.words = [0] * machine.HEADER
        self.sizes: list[tuple[int, int]] = []  # Words that take a formula's value.
        self.offsets: list[tuple[int, int]] = []  # Words to which the offset of a bin's middle is added.
        self.kernels: list[tuple[int, str]] = []
        self.labels: dict[int, Label] = {}
        self.has_loop = False
        self._add(steps)
        self.words.append(machine.END)

    def formula(self, value: Integer) -> int:
        return self.formulas.setdefault(text_of(value), (len(self.formulas), value))[0]

    def _size(self, value: Integer) -> None:
        if type(value) is not int or not -(2**63) <= value < 2**63:
            self.sizes.append((len(self.words), self.formula(value)))
            value = 0
        self.words.append(value)

    def _pointer(self, buffer: Buffer, offset: Integer) -> None:
        self.words.append(self.slots.get(buffer, 0))
        offset *= buffer.dtype.size
        if buffer in self.bins:
            self.offsets.append((len(self.words), self.bins[buffer]))
            offset -= ceil_div(buffer.count * buffer.dtype.size, CACHE_LINE) // 2 * CACHE_LINE
        self._size(offset)

    def _add(self, steps: list[Step]) -> Integer:
        """Returns their cost, as `_step` and `_control` do."""
        return sum([self._step(step) if isinstance(step, Kernel) else self._control(step) for step in steps])

    def _control(self, step: Control) -> Integer:
        words, (first, second) = self.words, step.regions
        self.has_loop |= step.is_loop
        start, cost = len(words), self._add(first.steps) if step.is_loop else 0
        test = len(words)
        words += [machine.JUMP_UNLESS, 0]
        self._pointer(step.flag.actual, 0)
        cost += self._add((second if step.is_loop else first).steps)
        jump = len(words)
        words += [machine.JUMP, start - jump]
        words[test + 1] = len(words) - test
        if not step.is_loop:
            cost += self._add(second.steps)
            words[jump + 1] = len(words) - jump
        return cost * (1 if step.trips is None else step.trips)

    def _step(self, kernel: Any) -> Integer:
        start = len(self.words)
        self.labels[start] = Label(_describe(kernel, self.tilings), kernel.nodes)
        cost = self._chain(kernel) if isinstance(kernel, Chain) else self._kernel(kernel)
        self.words[start + 1] = len(self.words) - start
        return cost

    def _chain(self, chain: Chain) -> Integer:
        words, start = self.words, len(self.words)
        words += [machine.CHAIN, 0]
        blocks, tables = chain.blocks, [chain.steps, chain.other_steps, *chain.borders]
        for value in blocks.count, 0, THREADS_SIZE, len(chain.windows), *blocks.step, blocks.rows, blocks.size:
            self._size(value)
        words += [0] * len(tables)
        for window in chain.windows.values():
            self._pointer(window.buffer, window.start)
            self._size(window.per_row)
            self._size(window.per_thread)
        outside = self.slots, self.bins
        self.slots, self.bins = {buffer: number for number, buffer in enumerate(chain.windows)}, {}
        costs = []
        for at, steps in enumerate(tables, start + machine.FULL_STEPS):
            words[at] = len(words) - start
            costs.append(self._add(steps))
            words.append(machine.END)
        cost = costs[0] * blocks.count
        self.slots, self.bins = outside
        self.sizes.append((start + 3, self.formula(cost)))
        return cost

    def _kernel(self, kernel: Kernel) -> Integer:
        name, work, parameters = self.objects.code_for(kernel, self.tilings.get(kernel))
        self.kernels.append((len(self.words), name))
        self.words += [0, 0]
        # A loop that may turn out to be empty, and is not one of the work items', must empty them.
        self._size(work.items * _are_not_empty(kernel))
        self._size(work.cost)
        for buffer, value in parameters:
            if buffer is None:
                self._size(value)
            else:
                self._pointer(buffer, value)
        return work.cost

    def finish(self, places: list[int]) -> Routine:
        formulas = Formulas([value for _, value in self.formulas.values()])
        return Routine(
            self.words,
            self.kernels,
            self.sizes,
            self.offsets,
            self.bin_sizes,
            formulas,
            places,
            self.has_loop,
            self.labels,
        )


def _describe(kernel: Kernel, tilings: dict[Kernel, tiling.Tiling]) -> str:
    def extents(loops: list[Loop]) -> str:
        return "x".join(repr(loop.extent) for loop in loops) or "1"

    if isinstance(kernel, Chain):
        parts = [_describe(step, tilings) for step in kernels_in(kernel.steps) if step.loops or isinstance(step, Chain)]
        return f"{kernel.blocks.count!r} blocks of ({'; '.join(parts[:4])}{'; ...' * (len(parts) > 4)})"
    tiles = tilings.get(kernel)
    if kernel.reduction is None:
        kind = {"load": "copy", "constant": "fill"}.get(kernel.stores[0].value.op, "map")
        return f"{kind} {extents(kernel.loops)}"
    what = f"{extents(kernel.loops)} over {extents(kernel.reduction.loops)}"
    return f"{tiles.method}product {what} in {tiles.rows}x{tiles.columns} tiles" if tiles else f"reduce {what}"


def _are_not_empty(kernel: Kernel) -> Any:
    factor = 1
    for loop in kernel.loops:
        factor = factor * smaller(loop.extent, 1)
    return factor
