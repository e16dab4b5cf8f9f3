"""Streams that group elements, or take groups apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rillet._src.core.errors import invalid
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import Array
from rillet._src.core.tensor import boxed
from rillet._src.core.type_specs import TensorSpec
from rillet._src.data import stacking
from rillet._src.data.blocks import Block, Element, row_bytes, stacked
from rillet._src.data.calls import Call
from rillet._src.data.sources import Held
from rillet._src.data.stream import MOST, Plan, Stream, check_least
from rillet._src.data.structure import NoneTensorSpec

_BLOCK_BYTES = 1 << 20


def held(block: Block | None) -> Array:
    """A dataset of these elements, as a variant."""
    return boxed(Plan(Held, (), (block,)))


def _all_dense(specs: Sequence[Any]) -> bool:
    return all(isinstance(spec, TensorSpec | NoneTensorSpec) for spec in specs)


class Batch(Stream):
    """Batches whose sizes go round `sizes`."""

    saved = ("turn",)

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        sizes, drop = np.ravel(arguments[0]), arguments[1]
        check_least(1, batch_size=min(sizes, default=0))
        if counts[0] < 0:
            return counts[0]
        rounds, rest = divmod(counts[0], int(sizes.sum()))
        ends = sizes.cumsum()
        return rounds * len(sizes) + int((ends <= rest).sum() if drop else (ends - sizes < rest).sum())

    def start(self, *arguments: Any) -> None:
        sizes, self.drop, self.specs = arguments[:3]
        self.sizes, self.turn, self.most = np.ravel(sizes).tolist(), 0, 1
        self.dense = _all_dense(self.specs)

    def stack(self, block: Block) -> Element:
        return stacking.stack(self.specs, block)

    def produce(self, wanted: int) -> Block | None:
        size = self.sizes[self.turn]
        block = self.input.gather(size * min(wanted, self.most))
        if block is None:
            return None
        count = block.size // size
        if not count:
            if self.input.error is not None:
                return self.input.read(1)  # As in TensorFlow, an error takes the unfinished batch with it.
            return None if self.drop else Block.of([self.stack(block)])
        self.turn = (self.turn + 1) % len(self.sizes)
        if self.dense and len(self.sizes) == 1:
            arrays: list[Any] = [stacked(column[: count * size]) for column in block.columns]
            if not any(array is None for array in arrays):
                self.most = max(1, min(MOST, _BLOCK_BYTES // (1 + sum(map(row_bytes, arrays)))) // size)
                self.input.unread(block.part(count * size))
                return Block([array.reshape(count, size, *array.shape[1:]) for array in arrays], count)
        self.most = 1
        self.input.unread(block.part(size))
        return Block.of([self.stack(block.part(0, size) or block)])


class PaddedBatch(Batch):
    def start(self, *arguments: Any) -> None:
        super().start(*arguments)
        self.dense, self.paddings = False, arguments[4]
        self.shapes = [TensorShape([None if size < 0 else size for size in shape.tolist()]) for shape in arguments[3]]

    def stack(self, block: Block) -> Element:
        return list(map(stacking.pad, block.columns, self.shapes, self.paddings))


class Unbatch(Stream):
    def start(self, *arguments: Any) -> None:
        self.specs, self.rows = arguments[0], MOST
        self.dense = _all_dense(self.specs)

    def produce(self, wanted: int) -> Block | None:
        while block := self.input.read(max(1, wanted // self.rows) if self.plan.pure else 1):
            arrays = block.columns
            counts = {x.shape[1] if type(x) is not list and x.ndim > 1 else 0 for x in arrays}
            if self.dense and len(counts) == 1 and 0 not in counts:
                self.rows = counts.pop()
                size = block.size * self.rows
                return Block([x.reshape(size, *x.shape[2:]) for x in arrays], size)
            self.rows = MOST
            self.input.unread(block.part(1))
            if found := stacking.split(self.specs, (block.part(0, 1) or block).elements()[0]):
                return found
        return None


class Window(Stream):
    """For each leaf of the elements, a dataset of its values in the window. `widths` count the leaves' tensors."""

    saved = ("kept", "behind")

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        size, shift, stride, drop, _ = arguments
        check_least(1, size=size, shift=shift, stride=stride)
        starts = counts[0] - (size - 1) * stride * drop
        return counts[0] if counts[0] < 0 else max(0, -(-starts // shift))

    def start(self, *arguments: Any) -> None:
        self.kept: Block | None = None
        self.behind = 0  # How many elements lie between the last window and the next.

    def produce(self, wanted: int) -> Block | None:
        size, shift, stride, drop, widths = self.plan.arguments
        span = (size - 1) * stride + 1
        while missing := self.behind or span - (self.kept.size if self.kept else 0):
            if (block := self.input.read(missing)) is None:
                break
            if self.behind:
                self.behind -= block.size
            else:
                self.kept = Block.join([self.kept, block]) if self.kept else block
        kept = self.kept
        if kept is None or (drop and kept.size < span):
            return None
        window = kept.part(0, None, stride) or kept
        self.kept, self.behind = kept.part(shift), max(0, shift - kept.size)
        columns = iter(window.columns)
        return Block.of([[held(Block([next(columns) for _ in range(width)], window.size)) for width in widths]])


class Groups(Stream):
    """Pairs of a key and a dataset of elements that have it. Its input's elements start with their keys."""

    saved = ("groups",)

    def start(self, size_of: Call) -> None:
        self.size_of = size_of
        self.groups: dict[int, tuple[int, list[Sequence[Array]]]] = {}

    def _finish(self, key: int) -> Block:
        return Block.of([[np.array(key, np.int64), held(Block.of(self.groups.pop(key)[1]))]])

    def produce(self, wanted: int) -> Block | None:
        while block := self.input.read(32 if self.plan.pure else 1):
            for position, (array, *element) in enumerate(block.elements(), 1):
                key = int(array)
                if key not in self.groups:
                    self.groups[key] = int(self.size_of([array])[0]), []
                size, group = self.groups[key]
                group.append(element)
                if len(group) >= size:
                    self.input.unread(block.part(position))
                    if size < 1:
                        del self.groups[key]
                        raise invalid(f"The window size must be at least 1, but is {size} for the key {key}.")
                    return self._finish(key)
        return self._finish(min(self.groups)) if self.groups else None
