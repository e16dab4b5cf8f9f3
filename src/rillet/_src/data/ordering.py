"""Streams that pass on some of their inputs' elements, in some order."""

from __future__ import annotations

from typing import Any

import numpy as np

from rillet._src.core import errors
from rillet._src.core.logs import get_logger
from rillet._src.data.blocks import Block, Element, stacked
from rillet._src.data.sources import Single
from rillet._src.data.stream import AUTOTUNE, CORES, INFINITE, MOST, UNKNOWN, Stream, check_least, check_tunable


class Take(Stream):
    is_plain = True
    saved = ("left",)

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        most, count = arguments[0], counts[0]
        if most < 0 or (count == UNKNOWN and most):
            return count
        return most if count < 0 else min(most, count)

    def start(self, *arguments: Any) -> None:
        self.left = arguments[0] if arguments[0] >= 0 else 2**63

    def produce(self, wanted: int) -> Block | None:
        block = self.input.read(min(wanted, self.left)) if self.left else None
        self.left -= block.size if block else 0
        return block


class Skip(Take):
    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        return counts[0] if counts[0] < 0 else max(0, counts[0] - arguments[0]) * (arguments[0] >= 0)

    def produce(self, wanted: int) -> Block | None:
        while super().produce(MOST):
            pass
        return self.input.read(wanted)


class Shard(Stream):
    saved = ("behind",)

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        shards, index = arguments
        if not 0 <= index < shards:
            raise errors.invalid(f"`index` must be from 0 to below `num_shards`, but they are {index} and {shards}.")
        return counts[0] if counts[0] < 0 else len(range(index, counts[0], shards))

    def start(self, *arguments: Any) -> None:
        self.shards, self.behind = arguments

    def produce(self, wanted: int) -> Block | None:
        while block := self.input.read(self.behind + (wanted - 1) * self.shards + 1):
            own = block.part(self.behind, None, self.shards)
            self.behind = (self.behind - block.size) % self.shards
            if own:
                return own
        return None


class Repeat(Stream):
    is_plain = True
    saved = ("input", "left", "fruitful")
    opens_inputs = False

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        times, count = arguments[0], counts[0]
        if not times or not count:
            return 0
        return INFINITE if times < 0 else count if count < 0 else count * times

    def start(self, *arguments: Any) -> None:
        self.input, self.left, self.fruitful = self.reopen(None), arguments[0], False

    def produce(self, wanted: int) -> Block | None:
        while self.left:
            if block := self.input.read(wanted):
                self.fruitful = True
                if self.input.plan.kind is not Single:
                    return block
                times = min(wanted, MOST, self.left if self.left > 0 else MOST)
                self.left -= times - 1
                return Block([column * times for column in block.columns], times)
            self.left = self.left - 1 if self.fruitful or self.left > 0 else 0
            if self.left:
                self.input, self.fruitful = self.reopen(None), False
        return None


class Concatenate(Stream):
    is_plain = True

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        return INFINITE if INFINITE in counts else UNKNOWN if UNKNOWN in counts else sum(counts)

    def produce(self, wanted: int) -> Block | None:
        return self.input.read(wanted) or self.inputs[1].read(wanted)


class Zip(Stream):
    is_plain = True

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        return UNKNOWN if UNKNOWN in counts else min([count for count in counts if count >= 0], default=INFINITE)

    def produce(self, wanted: int) -> Block | None:
        blocks, failure = [], None
        for stream in self.inputs:
            try:
                block = stream.read(wanted)
            except errors.OpError as error:  # The others lose an element too, so that they stay in step.
                failure, wanted = failure or error, 1
                continue
            if block is None:
                return None
            blocks.append((stream, block))
            wanted = block.size
        for stream, block in blocks:
            stream.unread(block.part(wanted))
        if failure:
            raise failure
        return Block([column[:wanted] for _, block in blocks for column in block.columns], wanted)


class Interleave(Stream):
    """Makes a dataset of each element, and takes turns among those, `block_length` elements at a time."""

    is_plain = True
    saved = ("cycle", "turn", "taken")

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        check_tunable(cycle_length=arguments[1], num_parallel_calls=arguments[3])
        check_least(1, block_length=arguments[2])
        return UNKNOWN

    def start(self, *arguments: Any) -> None:
        self.call, length, self.block_length, _ = arguments
        self.cycle: list[Stream | None] = [None] * (CORES if length == AUTOTUNE else length)
        self.turn = self.taken = 0

    def reopen(self, origin: Element) -> Stream:
        return self.call(origin)[0][()].open(origin)

    def _rounds(self, wanted: int) -> Block | None:
        """As many whole rounds as all the streams have elements for."""
        streams: Any = self.cycle
        length, width = self.block_length, len(streams)
        rounds, blocks = wanted // (length * width), []
        for stream in streams:
            blocks.append(stream.peek(rounds * length))
            rounds = min(rounds, blocks[-1].size // length) if blocks[-1] else 0
        if not rounds:
            return None
        order = np.arange(width * rounds * length).reshape(width, rounds, length).transpose(1, 0, 2)
        return Block.join([stream.read(rounds * length) for stream in streams]).take(order.ravel())

    def produce(self, wanted: int) -> Block | None:
        cycle, idle = self.cycle, 0
        in_step = len(cycle) > 1 and self.turn == self.taken == 0 and self.plan.pure and all(cycle)
        if in_step and (block := self._rounds(wanted)):
            return block
        while idle < len(cycle):
            stream = cycle[self.turn]
            if stream is None and (element := self.input.read_ahead(1)):
                stream = cycle[self.turn] = self.reopen(element.elements()[0])
            idle = 0 if stream else idle + 1
            limit = wanted if len(cycle) == 1 else min(wanted, self.block_length - self.taken)
            block = stream.read(limit) if stream else None
            if block is None:
                cycle[self.turn] = None
            self.taken += block.size if block else self.block_length
            if self.taken >= self.block_length:
                self.turn, self.taken = (self.turn + 1) % len(cycle), 0
            if block:
                return block
        return None


class Unique(Stream):
    saved = ("seen",)

    def start(self, *arguments: Any) -> None:
        self.seen: dict[Any, None] = {}

    def produce(self, wanted: int) -> Block | None:
        while block := self.input.read(wanted):
            array, fresh = stacked(block.columns[0]), []
            if array is None or array.ndim > 1:
                raise errors.invalid("`unique` takes only scalar elements.")
            for position, value in enumerate(array.tolist()):
                if value not in self.seen:
                    self.seen[value] = None
                    fresh.append(position)
            if fresh:
                return block.take(np.array(fresh))
        return None


class IgnoreErrors(Stream):
    def produce(self, wanted: int) -> Block | None:
        while True:
            try:
                return self.input.read(wanted)
            except errors.OpError as error:
                if self.plan.arguments[0]:
                    get_logger().warning("A dataset skips an element: %s", error.message)


class Counted(Stream):
    """Fails if its input does not have the stated number of elements."""

    saved = ("seen",)
    seen = 0

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        return arguments[0]

    def produce(self, wanted: int) -> Block | None:
        stated = self.plan.cardinality
        block = self.input.read(wanted if stated < 0 else max(1, min(wanted, stated - self.seen)))
        self.seen += block.size if block else 0
        if (0 <= stated < self.seen) if block else (stated not in (self.seen, UNKNOWN)):
            found = "more" if block else self.seen
            raise errors.FailedPreconditionError.of(f"The dataset should have {stated} elements, but has {found}.")
        return block
