"""Streams that draw random numbers. For a given seed, they draw TensorFlow's."""

from __future__ import annotations

from typing import Any

import numpy as np

from rillet._src.core.errors import invalid
from rillet._src.core.specs import Array
from rillet._src.data.blocks import Block, row_bytes, rows_of, stacked
from rillet._src.data.stream import INFINITE, MOST, UNKNOWN, Plan, Stream, check_least
from rillet._src.ops import philox, rows
from rillet._src.ops.random_seeds import fresh_start

_COPIED = 256  # Bytes. Larger rows stay where they are, and the buffer refers to them.


def _words(seeds: list[int], start: int, count: int) -> Array:
    numbers = np.arange(start // 4, (start + count + 3) // 4, dtype=np.uint64)
    lanes = philox.block(seeds[0], numbers, np.full_like(numbers, seeds[1]))
    return np.stack(lanes, 1).ravel()[start % 4 :][:count].astype(np.int64)


def first_seeds(plan: Plan) -> list[int]:
    """The seeds of a `Drawing`, which are chosen once if it has none."""
    seeds = list(plan.arguments[:2])
    return plan.shared.setdefault("seeds", seeds if any(seeds) else list(fresh_start()))


class Drawing(Stream):
    """Its first arguments are two seeds, and whether each pass draws other numbers."""

    saved: tuple[str, ...] = ("seeds", "drawn", "first_seeds", "passes")

    def start(self, *arguments: Any) -> None:
        shared = self.plan.shared
        self.seeds = self.first_seeds = first_seeds(self.plan)
        self.passes = shared["passes"] = shared.get("passes", 0) + 1
        if arguments[2]:
            self.seeds = _words(self.seeds, 2 * self.passes - 2, 2).tolist()
        self.drawn, self.words = 0, np.empty(0, np.int64)

    def resume(self) -> None:
        self.plan.shared.update(seeds=self.first_seeds, passes=self.passes)

    def draw(self, count: int) -> Array:
        if len(self.words) < count:
            self.words = _words(self.seeds, self.drawn, max(count, 1024))
        words, self.words = self.words[:count], self.words[count:]
        self.drawn += count
        return words


class Random(Drawing):
    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        return INFINITE

    def produce(self, wanted: int) -> Block:
        return Block([self.draw(min(wanted, MOST))], min(wanted, MOST))


class _Store:
    """Numbered places for elements. A column is stacked for as long as its rows are small and alike."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.listed: list[bool] = []
        self.free: list[int] = []
        self.capacity = 0

    def put(self, block: Block) -> list[int]:
        if not self.capacity:
            self.listed = [type(x) is list or row_bytes(x) > _COPIED for x in block.columns]
            self.arrays = [rows.objects([]) if listed else x[:0] for x, listed in zip(block.columns, self.listed)]
        if len(self.free) < block.size:
            more = max(block.size, self.capacity)
            self.arrays = [np.concatenate([x, np.zeros((more, *x.shape[1:]), x.dtype)]) for x in self.arrays]
            self.free += range(self.capacity, self.capacity + more)
            self.capacity += more
        places = self.free[-block.size :]
        del self.free[-block.size :]
        indices = np.array(places)
        for number, column in enumerate(block.columns):
            if not self.listed[number] and (type(column) is list or column.shape[1:] != self.arrays[number].shape[1:]):
                self.arrays[number], self.listed[number] = rows.objects(rows_of(self.arrays[number])), True
            self.arrays[number][indices] = rows.objects(rows_of(column)) if self.listed[number] else column
        return places

    def get(self, places: list[int]) -> Block:
        indices = np.array(places)
        columns = [array.take(indices, 0) for array in self.arrays]
        return Block([x.tolist() if listed else x for x, listed in zip(columns, self.listed)], len(places))


class Shuffle(Drawing):
    """Swaps each element with one of the next `buffer_size`. Only their numbers move."""

    saved = (*Drawing.saved, "buffer", "ended")

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        if arguments[3] != UNKNOWN:
            check_least(1, buffer_size=arguments[3])
        return counts[0]

    def start(self, *arguments: Any) -> None:
        super().start(*arguments)
        self.size = 2**62 if arguments[3] == UNKNOWN else min(arguments[3], 2**62)
        self.store, self.order, self.head, self.ended = _Store(), list[int](), 0, False

    @property
    def buffer(self) -> Block | None:
        return self.store.get(self.order[self.head :]) if self.head < len(self.order) else None

    @buffer.setter
    def buffer(self, block: Block | None) -> None:
        self.order, self.head = self.store.put(block) if block else [], 0

    def produce(self, wanted: int) -> Block | None:
        order, head, wanted = self.order, self.head, min(wanted, MOST)
        while not self.ended and len(order) - head < self.size:
            block = self.input.read(min(self.size - len(order) + head + wanted - 1, MOST))
            self.ended = block is None
            order += self.store.put(block) if block else ()
        count = min(wanted, len(order) - head - (0 if self.ended else self.size - 1))
        if not count:
            return None
        places = np.arange(head, head + count)
        others = places + self.draw(count) % np.minimum(self.size, len(order) - places)
        chosen = []
        for place, other in enumerate(others.tolist(), head):
            chosen.append(order[other])
            order[other] = order[place]
        self.head += count
        if 2 * self.head > len(order):
            self.order, self.head = order[self.head :], 0
        self.store.free += chosen
        return self.store.get(chosen)


class Weighted(Stream):
    """For each pair of weights and seeds, the index that `random.stateless_categorical` draws."""

    def produce(self, wanted: int) -> Block | None:
        block = self.input.read(MOST // 16 if self.plan.pure else wanted)
        if block is None:
            return None
        weights, seeds = map(stacked, block.columns)
        if weights is None or seeds is None or weights.ndim != 2:
            raise invalid("The weights must be vectors of one length.")
        key, high = philox.scramble(*seeds.astype(np.uint64).T)
        first, second, *_ = philox.block(key, np.zeros_like(key), high)
        totals = weights.astype(np.float64).cumsum(1)
        goals = ((first << 32 | second) & (2**52 - 1)) / 2**52 * totals[:, -1]
        return Block([(totals <= goals[:, None]).sum(1, np.int64)], block.size)


class Choose(Stream):
    """Its first input's elements say which of the other inputs gives the next element."""

    saved = ("live",)

    def start(self, *arguments: Any) -> None:
        self.live = [True] * (len(self.inputs) - 1)

    def produce(self, wanted: int) -> Block | None:
        while any(self.live) and (block := self.input.read_ahead(wanted if self.plan.pure else 1)):
            choices = np.ravel(block.columns[0])
            chosen = self._all(choices) if block.size > 1 else None
            self.input.unread(block.part(chosen.size if chosen else 1))
            if chosen:
                return chosen
            choice = int(choices[0])
            if not 0 <= choice < len(self.live):
                raise invalid(f"The choice is {choice}, but there are {len(self.live)} datasets.")
            if chosen := self.inputs[choice + 1].read_ahead(1):
                return chosen
            self.live[choice] = False
            if self.plan.arguments[0]:
                self.live = [False] * len(self.live)
        return None

    def _all(self, choices: Array) -> Block | None:
        """The elements for these choices, up to the first that its dataset has none ready for."""
        places = [np.flatnonzero(choices == number) for number in range(len(self.live))]
        blocks = [stream.peek(len(own)) for stream, own in zip(self.inputs[1:], places)]
        sources = np.full(len(choices) + 1, -1)
        served = np.concatenate([own[: block.size if block else 0] for own, block in zip(places, blocks)])
        sources[served] = np.arange(len(served))
        count = int(np.argmax(sources < 0))
        for stream, own in zip(self.inputs[1:], places):
            if used := int(own.searchsorted(count)):
                stream.read(used)
        return Block.join([block for block in blocks if block]).take(sources[:count]) if count else None
