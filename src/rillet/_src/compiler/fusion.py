"""Decides which values are stored, and turns each of those into kernels that inline the rest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from rillet._src.compiler import values
from rillet._src.compiler.kernels import TOTAL, Buffer, Expr, Kernel, Loop, Reduction, Region, copy_kernel, load
from rillet._src.compiler.symbols import (
    Atom,
    Index,
    Integer,
    atoms_in,
    divide_terms,
    flatten,
    loop_index,
    terms_of,
    text_of,
)
from rillet._src.compiler.values import (
    Assembled,
    Computed,
    Contracted,
    Flow,
    Piece,
    Reduced,
    Stored,
    Value,
    View,
    is_number,
)

# LLVM's time is superlinear in a kernel's length, and inlining recurses.
_LARGEST_KERNEL = 96
_LARGEST_FORMULA = 12


class _Group:
    """The values that one kernel computes."""

    def __init__(self, region: Region, takes_reduction: bool = True) -> None:
        self.region, self.takes_reduction = region, takes_reduction
        self.size = 0
        self.nodes: dict[str, None] = {}
        self.reduction: Reduced | Contracted | None = None


class _Use(NamedTuple):
    """One pattern in which a kernel reads a value."""

    group: _Group
    path: Any = None  # How the index was changed on the way. `None` if it is the stored element's own.
    repeats: bool = False


class _Place(NamedTuple):
    buffer: Buffer
    address: Callable[[Index], Integer]
    whole: bool = False  # It is all of the buffer, in row-major order.


def _all_of(buffer: Buffer, shape: Index) -> _Place:
    return _Place(buffer, lambda index: flatten(index, shape), True)


def _unreshaped(value: Value) -> Value:
    while isinstance(value, View) and value.keeps_order:
        value = value.inputs[0]
    return value


def schedule(main: Region, results: Sequence[tuple[Value, Buffer]], checks: Sequence[Value]) -> None:
    """Fills the regions with steps that evaluate `checks` and leave each result in its buffer."""
    _Scheduler(main, results, checks).emit()


class _Scheduler:
    def __init__(self, main: Region, results: Sequence[tuple[Value, Buffer]], checks: Sequence[Value]) -> None:
        self.main, self.checks = main, checks
        # What is copied where: at the end of a region, or before a loop or branch.
        self.copies: dict[Region | Flow, dict[Buffer, Value]] = defaultdict(dict)
        self.copies[main] = {buffer: _unreshaped(value) for value, buffer in results}
        self.values = self._reachable([*self.copies[main].values(), *checks])
        self.regions: dict[Value, Region] = {}
        self.formulas: dict[Value, int] = {}  # Values that read no memory, by their number of operations.
        for value in self.values:
            self._locate(value)
        self.uses: dict[Value, set[_Use]] = defaultdict(set)
        self.groups: dict[Any, _Group] = {}  # By the value that is stored, or by an assembled value and a position.
        self.places: dict[Value, _Place] = {}
        self.homes: dict[Value, tuple[Assembled, Piece]] = {}
        self.wanted = {*checks, *(value for copies in self.copies.values() for value in copies.values())}
        for value in reversed(self.values):
            self._decide(value)

    def _reachable(self, roots: Iterable[Value]) -> list[Value]:
        found: set[Value] = set()
        pending = list(roots)
        while pending:
            value = pending.pop()
            if value in found:
                continue
            found.add(value)
            pending += value.inputs
            feeds: list[tuple[Any, Buffer, Value]] = []
            if isinstance(value, Stored) and value.control:
                pending.append(value.control)
                feeds = [(region or value.control, value.buffer, source) for region, source in value.feeds]
            elif isinstance(value, Flow):
                feeds = [(value.step.regions[0] if value.step.is_loop else value, value.step.flag, value.inputs[0])]
            for where, buffer, source in feeds:
                self.copies[where][buffer] = _unreshaped(source)
                pending.append(_unreshaped(source))
        return sorted(found, key=lambda value: value.order)

    def _locate(self, value: Value) -> None:
        """Puts a value in the outermost region that has its inputs, which hoists work out of calls and loops."""
        path = value.origin.path
        if isinstance(value, Stored):
            depth = len((value.origin if value.control else value.buffer.varies_in).path)
        elif value.fallible:
            depth = len(path)
        else:
            depth = max([1 + value.uses_sizes, *(len(self.regions[source].path) for source in value.inputs)])
            if depth > 1:  # Work for a branch waits until that is taken.
                depth = max([depth, *(len(region.path) for region in path if region.conditional)])
        self.regions[value] = path[min(depth, len(path)) - 1]
        if isinstance(value, View | Computed) and not value.fallible and all(v in self.formulas for v in value.inputs):
            size = 1 + sum(self.formulas[source] for source in value.inputs)
            if size <= _LARGEST_FORMULA:
                self.formulas[value] = size

    def _decide(self, value: Value) -> None:
        """Runs after every user of `value` has been decided."""
        if isinstance(value, Stored):
            self.places[value] = _all_of(value.buffer, value.shape)
            return
        uses = self.uses.pop(value, set())
        if isinstance(value, Flow) or not (uses or value in self.wanted):
            return
        if value in self.wanted or not self._can_inline(value, uses):
            self.places[value] = self._place(value)
            uses = {_Use(self.groups.setdefault(value, _Group(self.regions[value])))}
        for use in uses:
            use.group.size += 1
            if value not in self.formulas:
                use.group.nodes[value.node] = None
            self._pass_on(value, use)

    def _can_inline(self, value: Value, uses: set[_Use]) -> bool:
        if value in self.formulas:
            return True
        has_room = all(use.group.size < _LARGEST_KERNEL for use in uses)
        if isinstance(value, View):
            return has_room or value.repeats or isinstance(value.inputs[0], Stored)
        if isinstance(value, Assembled) or len(uses) > 1 or not has_room:
            return False
        [use] = uses
        if use.group.region is not self.regions[value]:
            return False
        if isinstance(value, Computed):
            # Inlined under a slice, an index check would skip the elements that are cut off.
            return (not use.repeats or is_number(value.count, 1)) and not (value.fallible and use.path is not None)
        return use.path is None and use.group.takes_reduction and use.group.reduction is None

    def _pass_on(self, value: Value, use: _Use) -> None:
        if isinstance(value, Assembled):
            for number, piece in enumerate(value.pieces):
                group = self.groups[value, number] = _Group(use.group.region, not (piece.accumulate or piece.ordered))
                self.uses[piece.value].add(_Use(group))
                for source in piece.reads:
                    self.uses[source].add(_Use(group, source, repeats=True))
                is_new = not isinstance(piece.value, Stored) and self.regions[piece.value] is use.group.region
                if is_new and value.base is None:
                    self.homes.setdefault(piece.value, (value, piece))
            if value.base:
                self.uses[value.base].add(use)
            return
        if isinstance(value, Reduced | Contracted):
            use.group.reduction = value
            use = _Use(use.group, value, repeats=isinstance(value, Contracted))
        elif isinstance(value, View) and not value.keeps_order:
            use = _Use(use.group, (use.path, value), use.repeats or value.repeats)
        elif isinstance(value, Computed) and not value.pointwise:
            use = _Use(use.group, (use.path, value), repeats=True)
        for source in value.inputs:
            self.uses[source].add(use)

    def _place(self, value: Value) -> _Place:
        if value in self.homes and value not in self.wanted:
            # It is computed straight into the concatenation or padding that holds it.
            whole, piece = self.homes[value]
            outer, read = self.places[whole], self._reader(None)
            return _Place(outer.buffer, lambda index: outer.address(tuple(piece.place(index, read))))
        self.homes.pop(value, None)
        return _all_of(Buffer(value.dtype, value.count, self.regions[value]), value.shape)

    def emit(self) -> None:
        for value in self.values:
            region = self.regions[value]
            if isinstance(value, Flow):
                for inner in value.step.regions:
                    self._copy(inner, self.copies[inner])
                self._copy(region, self.copies[value])
                region.steps.append(value.step)
            elif isinstance(value, Assembled) and value in self.groups:
                self._assemble(value)
            elif value in self.groups:
                self._store(value, self.groups[value], self.places[value], own=True)
        self._copy(self.main, self.copies[self.main])

    def _copy(self, region: Region, copies: dict[Buffer, Value]) -> None:
        """All copies happen as if at once, so a source that is also a target is set aside first."""
        sources = {target: self.places[value].buffer for target, value in copies.items() if not value.is_empty}
        for target, source in sources.items():
            if source in copies and source is not target:
                sources[target] = Buffer(source.dtype, source.count, region)
                region.steps.append(copy_kernel(source, sources[target]))
        region.steps += [copy_kernel(source, target) for target, source in sources.items() if source is not target]

    def _assemble(self, value: Assembled) -> None:
        place = self.places[value]
        if value.base:
            stored = self.places.get(_unreshaped(value.base))
            if stored and stored.whole and place.whole:
                self.regions[value].steps.append(copy_kernel(stored.buffer, place.buffer))
            else:
                self._store(value.base, self.groups[value], place)
        for number, piece in enumerate(value.pieces):
            if not (piece.value in self.places and self.homes.get(piece.value, (None, None))[1] is piece):
                self._store(piece.value, self.groups[value, number], place, piece)

    def _reader(self, computing: Value | None, total: Value | None = None, loops: Sequence[Loop] = ()) -> values.Read:
        """Gives expressions for elements: loads of stored values, and the definitions of the rest."""
        known: dict[Any, Expr] = {}

        def read(value: Value, index: Index) -> Expr:
            key = (value, *map(text_of, index))
            if key not in known:
                if value is total:
                    known[key] = Expr("total", value.dtype)
                    known[key].loops = frozenset([TOTAL, *(loop.index for loop in loops)])
                elif value in self.places and value is not computing:
                    known[key] = load(self.places[value].buffer, self.places[value].address(index))
                elif isinstance(value, View):
                    known[key] = read(value.inputs[0], tuple(value.reindex(index)))
                else:
                    assert isinstance(value, Computed)
                    known[key] = value.element(index, read)
            return known[key]

        return read

    def _store(self, value: Value, group: _Group, place: _Place, piece: Piece | None = None, own: bool = False) -> None:
        """Adds the kernel that writes `value`. If `own`, this is what gives the value its place."""
        if value.is_empty:
            return
        total = group.reduction
        shape = total.shape if total else value.shape
        splits = [[size] for size in shape]
        while True:
            loops, index, axes = _loops("i", splits)
            read = self._reader(value if own else None, total, loops)
            element = values.reshape_index(index, shape, value.shape) if total else index
            target = load(place.buffer, place.address(tuple(piece.place(element, read)) if piece else element))
            kernel = Kernel(loops, target, read(value, element))
            if isinstance(total, Reduced):
                inner, summed, _ = _loops("r", [[size] for size in total.extents])
                kernel.reduction = Reduction(total.combine, inner, [read(total.inputs[0], index + summed)])
            if isinstance(total, Contracted) or not _split_a_loop(kernel, splits, axes):
                break
        if isinstance(total, Contracted):
            inner, summed, _ = _loops("r", [[size] for size in total.extents])
            operands = [self._operand(*pair, read) for pair in zip(total.inputs, total.indices(index, summed))]
            kernel.reduction = Reduction("AddV2", inner, operands)
        if piece:
            kernel.accumulate = piece.accumulate
            kernel.ordered = frozenset(atom for atom, (axis, _) in axes.items() if axis in piece.ordered)
        kernel.nodes = tuple(reversed(group.nodes or {value.node: None}))
        kernel.merge_loops()
        group.region.steps.append(kernel)

    def _operand(self, value: Value, index: Index, read: values.Read) -> Expr:
        """A load with a linear index, from a copy if the value's own layout does not allow one."""
        expr = read(value, index)
        if expr.op == "load" and all(atom.kind == "loop" for atom in atoms_in(expr.detail)):
            return expr
        region = self.regions[value]
        place = _all_of(Buffer(value.dtype, value.count, region), value.shape)
        self._store(value, _Group(region), place)
        return load(place.buffer, place.address(index))


def _loops(prefix: str, splits: list[list[Integer]]) -> tuple[list[Loop], Index, dict[Atom, tuple[int, int]]]:
    """Loops for axes that are each split into factors, the index that they give, and each loop's axis and factor."""
    loops, index, axes = [], [], {}
    for axis, factors in enumerate(splits):
        position: Integer = 0
        for number, size in enumerate(factors):
            if not is_number(size, 1):
                loops.append(Loop(loop_index(f"{prefix}{axis}_{number}", size), size))
                axes[loops[-1].index] = axis, number
                position = position * size + loops[-1].index.poly
        index.append(position)
    return loops, tuple(index), axes


def _split_a_loop(kernel: Kernel, splits: list[list[Integer]], axes: dict[Atom, tuple[int, int]]) -> bool:
    """Splits a loop whose index is divided by a factor of its extent, which removes that division."""
    for expr in kernel.expressions():
        for atom in atoms_in(expr.detail) if expr.op in ("load", "index") else ():
            if atom.kind == "div" and len(terms_of(atom.args[0])) == 1:
                for loop, (axis, number) in axes.items():
                    if atom.args[0] == loop.poly:
                        outer, rest = divide_terms(splits[axis][number], atom.args[1])
                        if is_number(rest, 0) and not is_number(outer, 1):
                            splits[axis][number : number + 1] = [outer, atom.args[1]]
                            return True
    return False
