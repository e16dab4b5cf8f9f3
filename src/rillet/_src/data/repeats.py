"""Quick starts for datasets. Those that depend on a few numbers alone are made once, and start from memory."""

from __future__ import annotations

import functools
from typing import Any

from rillet._src.data.blocks import SMALL, Block
from rillet._src.data.stream import Plan, Stream

_ELEMENTS_KEPT = 32


class _FixedPlan(Plan):
    is_fixed = True
    first: Block | None = None  # As many of its first elements as a pass has read, while they are few and small.

    def open(self, origin: Any = None) -> Stream:
        return _Remembered(self, origin)


@functools.lru_cache(maxsize=256)
def fixed_plan(kind: type[Stream], count: int, *parts: Any) -> Plan:
    """The parts are `count` inputs, then the arguments."""
    return _FixedPlan(kind, parts[:count], parts[count:])


class _Remembered(Stream):
    """Gives the first elements of an earlier pass, and opens the actual stream only to go past them."""

    opens_inputs = False
    plan: _FixedPlan

    def start(self, *arguments: Any) -> None:
        self.source: Stream | None = None
        self.position: int | None = 0  # `None` once it no longer matters.

    def _opened(self) -> Stream:
        if self.source is None:
            self.source = Plan.open(self.plan, self.origin)
            self.source.gather(self.position or 0)
        return self.source

    def actual(self) -> Stream:
        source, self.position = self._opened(), None
        source.unread(self.ready)
        source.error, self.ready, self.error = self.error or source.error, None, None
        return source

    def produce(self, wanted: int) -> Block | None:
        first, start = self.plan.first, self.position
        if start is None:
            return self._opened().read(wanted)
        block = first.part(start, start + wanted) if first and self.source is None else None
        if block is None:
            source, self.position = self._opened(), None  # It stays so after an error.
            block = source.read(wanted)
            if not block or start + block.size > _ELEMENTS_KEPT or not _is_small(block):
                return block
            if start == (first.size if first else 0):
                own = Block.of([[array.copy() for array in element] for element in block.elements()])
                self.plan.first = Block.join([first, own]) if first else own
        self.position = start + block.size
        return block


def _is_small(block: Block) -> bool:
    arrays = [array for element in block.elements() for array in element]
    return sum(array.nbytes for array in arrays) <= SMALL * block.size and not any(x.dtype.hasobject for x in arrays)
