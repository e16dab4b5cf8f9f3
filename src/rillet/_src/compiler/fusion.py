"""Decides which values are stored and where, and which of them one kernel computes together."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rillet._src.compiler.kernels import Buffer, Region
from rillet._src.compiler.symbols import Index, Integer, flatten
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
)  # fmt: skip

# LLVM's time is superlinear in a kernel's length, and inlining recurses.
_LARGEST_INLINED, _LARGEST_JOINED = 96, 320
_LARGEST_FORMULA = 12
_MOST_REGROUPINGS = 2  # Each can double the length of an index.


class Place(NamedTuple):
    buffer: Buffer
    address: Callable[[Index], Integer]
    whole: bool = False  # It is all of the buffer, in row-major order.

    @staticmethod
    def all_of(buffer: Buffer, shape: Index) -> Place:
        return Place(buffer, lambda index: flatten(index, shape), True)


@dataclass(eq=False)
class Write:
    """A value that goes to the place of `owner`: its own, or that of the assembled value that it is a piece of."""

    value: Value
    owner: Value
    piece: Piece | None = None


class Group:
    """What one kernel computes."""

    def __init__(self, region: Region, position: tuple[int, int], writes: list[Write]) -> None:
        self.region, self.position, self.writes = region, position, writes
        self.size = 0
        self.nodes: dict[str, None] = {}
        self.reduction: Reduced | Contracted | None = None
        self.reads: list[Value] = []  # The stored values that it loads.
        self.joined: Group | None = None

    @property
    def is_scatter(self) -> bool:
        return any(write.piece and (write.piece.accumulate or write.piece.ordered) for write in self.writes)

    @property
    def host(self) -> Group:
        group = self
        while group.joined:
            group = group.joined
        return group


class _Use(NamedTuple):
    """One pattern in which a kernel reads a value."""

    group: Group
    path: Any = None  # How the index was changed on the way. `None` if it is the written element's own.
    repeats: bool = False
    regroupings: int = 0  # How often it was divided among other axes after such a change.


def unreshaped(value: Value) -> Value:
    while isinstance(value, View) and value.keeps_order:
        value = value.inputs[0]
    return value


class Fusion:
    def __init__(self, main: Region, results: Sequence[tuple[Value, Buffer]], checks: Sequence[Value]) -> None:
        # What is copied where: at the end of a region, or before a loop or branch.
        self.copies: dict[Region | Flow, dict[Buffer, Value]] = defaultdict(dict)
        self.copies[main] = {buffer: unreshaped(value) for value, buffer in results}
        self._deadlines: dict[Value, float] = dict.fromkeys([*self.copies[main].values(), *checks], math.inf)
        self.values = self._reachable(list(self._deadlines))
        self._readers = Counter(source for value in self.values for source in set(value.inputs))
        self.regions: dict[Value, Region] = {}
        self._formulas: dict[Value, int] = {}  # Values that read no memory, by their number of operations.
        for value in self.values:
            self._locate(value)
        self.places: dict[Value, Place] = {}
        self.groups: dict[Value, list[Group]] = {}  # Of each stored value. An assembled one has its base's first.
        self._uses: dict[Value, set[_Use]] = defaultdict(set)
        self._homes: dict[Value, tuple[Assembled, Piece, Group]] = {}
        for value in reversed(self.values):
            self._decide(value)
        for value in self.values:
            for group in self.groups.get(value, ()):
                self._join_producers(group)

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
            flow = value if isinstance(value, Flow) else value.control if isinstance(value, Stored) else None
            if flow is None:
                continue
            if isinstance(value, Stored):
                feeds = [(region or flow, value.buffer, source) for region, source in value.feeds]
            else:
                feeds = [(flow.step.regions[0] if flow.step.is_loop else flow, flow.step.flag, flow.inputs[0])]
            for where, buffer, source in feeds:
                source = self.copies[where][buffer] = unreshaped(source)
                self._deadlines[source] = min(self._deadlines.get(source, math.inf), flow.order)
                pending += [source, flow]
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
        if isinstance(value, View | Computed) and not value.fallible and all(v in self._formulas for v in value.inputs):
            size = 1 + sum(self._formulas[source] for source in value.inputs)
            if size <= _LARGEST_FORMULA:
                self._formulas[value] = size

    def _decide(self, value: Value) -> None:
        """Runs after every user of `value` has been decided."""
        uses = self._uses[value]
        if isinstance(value, Stored):
            self.places[value] = Place.all_of(value.buffer, value.shape)
        if isinstance(value, Stored | Flow) or not (uses or value in self._deadlines):
            return
        if value in self._deadlines or not self._can_inline(value, uses):
            self.places[value] = self._place(value)
            for use in uses:
                use.group.reads.append(value)
            written = value.base if isinstance(value, Assembled) else value
            self.groups[value] = [
                Group(self.regions[value], (value.order, 0), [Write(written, value)] if written else [])
            ]
            uses = {_Use(self.groups[value][0])}
        for use in uses:
            use.group.size += 1
            if value not in self._formulas:
                use.group.nodes[value.node] = None
            self._pass_on(value, use)

    def _can_inline(self, value: Value, uses: set[_Use]) -> bool:
        if value in self._formulas:
            return True
        has_room = all(use.group.size < _LARGEST_INLINED for use in uses)
        if isinstance(value, View):
            if value.regroups and any(use.regroupings >= _MOST_REGROUPINGS for use in uses):
                return False
            return has_room or value.repeats or isinstance(value.inputs[0], Stored)
        if len(uses) > 1 and has_room and self._is_cheaper_than_storing(value):
            return all(use.group.region is self.regions[value] and not use.repeats for use in uses)
        if isinstance(value, Assembled) or len(uses) > 1 or not has_room:
            return False
        [use] = uses
        if use.group.region is not self.regions[value]:
            return False
        if isinstance(value, Computed):
            # Inlined under a slice, an index check would skip the elements that are cut off.
            # In a scatter over anything but a constant, it would keep that from writing to a variable in place.
            updates = use.group.is_scatter and getattr(use.group.writes[0].owner, "base", None) not in self._formulas
            must_stand_alone = value.fallible and (use.path is not None or updates)
            return (not use.repeats or is_number(value.count, 1)) and not must_stand_alone
        return use.path is None and not use.group.is_scatter and use.group.reduction is None

    def _is_cheaper_than_storing(self, value: Value) -> bool:
        """Whether it only shifts or scales something that is stored anyway, as `x - mean` does."""
        full = [x for x in value.inputs if x not in self._formulas and not (isinstance(x, View) and x.repeats)]
        if not isinstance(value, Computed) or value.fallible or len(full) != 1:
            return False
        return (isinstance(full[0], Stored) or self._readers[full[0]] > 1) and value.sole_op in ("AddV2", "Sub", "Mul")

    def _pass_on(self, value: Value, use: _Use) -> None:
        if isinstance(value, Assembled):
            for number, piece in enumerate(value.pieces, 1):
                group = Group(use.group.region, (value.order, number), [Write(piece.value, value, piece)])
                group.nodes[value.node] = None
                self.groups[value].append(group)
                self._uses[piece.value].add(_Use(group))
                for source in piece.reads:
                    self._uses[source].add(_Use(group, source, repeats=True))
                if value.base is None and self.regions[piece.value] is group.region:
                    self._homes.setdefault(piece.value, (value, piece, group))
            if value.base:
                self._uses[value.base].add(use)
            return
        if isinstance(value, Reduced | Contracted):
            use.group.reduction = value
            use = _Use(use.group, value, repeats=isinstance(value, Contracted))
        elif isinstance(value, View) and not value.keeps_order:
            use = use._replace(path=(use.path, value), repeats=use.repeats or value.repeats)
        elif isinstance(value, View) and value.regroups and use.path is not None:
            use = use._replace(regroupings=use.regroupings + 1)
        elif isinstance(value, Computed) and not value.pointwise:
            use = use._replace(path=(use.path, value), repeats=True)
        for source in value.inputs:
            self._uses[source].add(use)

    def _place(self, value: Value) -> Place:
        if value not in self._homes or value in self._deadlines:
            return Place.all_of(Buffer(value.dtype, value.count, self.regions[value]), value.shape)
        # It is computed straight into the concatenation or padding that holds it.
        whole, piece, group = self._homes[value]
        group.writes, outer = [], self.places[whole]
        return Place(outer.buffer, lambda index: outer.address(tuple(piece.place(index, None))))

    def _join_producers(self, group: Group) -> None:
        """Moves into a kernel those whose results it reads element for element, and that nothing needs sooner."""
        if not self._is_plain(group):
            return
        producers = {self.groups[value][0].host for value in group.reads if not isinstance(value, Assembled)}
        for producer in sorted(producers, key=lambda other: other.position, reverse=True):
            if (
                producer is not group
                and producer.region is group.region
                and not (producer.reduction and group.reduction)
                and producer.size + group.size <= _LARGEST_JOINED
                and all(self._can_wait(write.owner, producer, group) for write in producer.writes)
            ):
                producer.joined, group.reduction = group, group.reduction or producer.reduction
                group.size += producer.size
                group.writes = producer.writes + group.writes
                group.nodes |= producer.nodes

    def _is_plain(self, group: Group) -> bool:
        is_base = any(isinstance(write.owner, Assembled) and write.piece is None for write in group.writes)
        return bool(group.writes) and not (is_base or group.is_scatter or group.writes[0].value.is_empty)

    def _can_wait(self, value: Value, producer: Group, consumer: Group) -> bool:
        for use in self._uses[value]:
            if use.group.host is consumer:
                if use.path is not None or isinstance(value, Assembled):
                    return False
            elif use.group.host is not producer and use.group.host.position < consumer.position:
                return False
        return self._deadlines.get(value, math.inf) > consumer.position[0]

    def is_needed(self, write: Write, group: Group) -> bool:
        """Whether anything outside of the kernel reads what it writes."""
        value = write.owner
        is_shared = any(use.group.host is not group for use in self._uses[value])
        return is_shared or value in self._deadlines or isinstance(value, Assembled)
