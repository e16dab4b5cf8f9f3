"""Streams that apply a function to each element."""

from __future__ import annotations

import contextvars
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from rillet._src.core.errors import OpError, invalid
from rillet._src.core.sharing import cached_property
from rillet._src.core.specs import Array
from rillet._src.data.blocks import Block, Element, row_bytes, stacked
from rillet._src.data.calls import Call
from rillet._src.data.stream import AUTOTUNE, CORES, INFINITE, MOST, UNKNOWN, Stream, check_tunable, same_count

_WORTH_A_THREAD = 3e-4  # Seconds for an element.
_BLOCK_BYTES = 1 << 20


class Applying(Stream):
    """Gives its input's elements together with a function's results for them."""

    def start(self, call: Call, workers: int = 1) -> None:
        self.call, self.most, self.costly, self.warm = call, 32, False, False
        # Seeded random numbers come in the order of the calls.
        self.workers = 1 if call.seeded else CORES if workers == AUTOTUNE else workers
        self.outcomes: list[Any] = []  # The results or errors of parallel calls that came after an error.

    @cached_property
    def _pool(self) -> Any:
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(self.workers, "rillet-map")  # Its threads end when it is dropped.

    def applied(self, wanted: int) -> tuple[Block, Block] | None:
        block = self.input.read(min(wanted, self.most))
        if block is None:
            return None
        if not self.call.takes_whole(block):
            return self.one_by_one(block, self.call)
        while True:
            try:
                results = self.call.on_block(block)
            except OpError:
                if block.size == 1:
                    self.call(block.elements()[0])  # Its message is about this element alone.
                    raise
                self.most = block.size // 2
                self.input.unread(block.part(self.most))
                block = block.part(0, self.most) or block
            else:
                size = self.call.row_bytes(block) + sum(map(row_bytes, results.columns))
                self.most = max(1, min(self.most * 4, MOST, _BLOCK_BYTES // max(size, 1)))
                return block, results

    def one_by_one(self, block: Block, call: Callable[[Element], Element]) -> tuple[Block, Block] | None:
        results: list[Element] = []
        started = time.perf_counter()
        try:
            for element in block.elements():
                results.append(call(element))
        except Exception as error:
            self.error = error
            self.input.unread(block.part(len(results) + 1))
        if self.workers > 1 and self.warm:  # The first call also compiles.
            self.costly = time.perf_counter() - started > _WORTH_A_THREAD * block.size
        self.warm = True
        done = block.part(0, len(results))
        return None if done is None else (done, Block.of(results))


class Map(Applying):
    is_plain = True
    saved = ("outcomes",)

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        check_tunable(num_parallel_calls=arguments[1])
        return counts[0]

    def produce(self, wanted: int) -> Block | None:
        if self.costly and not self.outcomes:
            block = self.input.gather(min(max(wanted, 2 * self.workers), 16 * self.workers))
            tasks = [partial(contextvars.copy_context().run, self.call, x) for x in block.elements()] if block else []
            self.outcomes = [each.exception() or each.result() for each in list(map(self._pool.submit, tasks))]
        if not self.outcomes:
            pair = self.applied(wanted)
            return pair and pair[1]
        outcomes = self.outcomes
        good = next((place for place, each in enumerate(outcomes) if isinstance(each, Exception)), len(outcomes))
        self.error, self.outcomes = outcomes[good] if good < len(outcomes) else None, outcomes[good + 1 :]
        return Block.of(outcomes[:good]) if good else None


def _flags(results: Block) -> Array:
    flags = stacked(results.columns[0])
    if flags is None or flags.ndim != 1:
        raise invalid("the predicate must give one bool for each element, but gives an array of them.")
    return flags


class Filter(Applying):
    def produce(self, wanted: int) -> Block | None:
        while self.error is None and (pair := self.applied(wanted)):
            if kept := pair[0].take(np.flatnonzero(_flags(pair[1]))):
                return kept
            wanted = min(wanted * 2, MOST) if self.plan.pure else wanted
        return None


class TakeWhile(Applying):
    saved = ("ended",)
    ended = False

    def produce(self, wanted: int) -> Block | None:
        pair = None if self.ended else self.applied(wanted if self.plan.pure else 1)
        if pair is None:
            return None
        failed = np.flatnonzero(~_flags(pair[1]))
        if len(failed):
            self.ended, self.error = True, None
        return pair[0].part(0, failed[0] if self.ended else None)


class Scan(Applying):
    saved: tuple[str, ...] = ("state",)
    count = staticmethod(same_count)

    def start(self, call: Call, state: Sequence[Array]) -> None:  # type: ignore[override]
        super().start(call)
        self.state = list(state)

    def _step(self, element: Element) -> Element:
        results = self.call([*self.state, *element])
        self.state = results[: len(self.state)]
        return results[len(self.state) :]

    def produce(self, wanted: int) -> Block | None:
        block = self.input.read(min(wanted, 1024))
        pair = block and self.one_by_one(block, self._step)
        return pair and pair[1]


class Fold(Scan):
    """One element: the state after the last."""

    saved = ("state", "ended")
    ended = False

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        return UNKNOWN if counts[0] == INFINITE else 1

    def produce(self, wanted: int) -> Block | None:
        if self.ended:
            return None
        while self.error is None and super().produce(256 if self.input.plan.pure else 1):
            pass
        self.ended = True
        return None if self.error else Block.of([self.state])
