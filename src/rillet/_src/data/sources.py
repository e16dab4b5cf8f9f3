"""Streams that have no input."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rillet._src.core import errors
from rillet._src.core.specs import Array
from rillet._src.data import stacking
from rillet._src.data.blocks import Block, Element
from rillet._src.data.stream import MOST, Stream
from rillet._src.ops import rows


class Held(Stream):
    """The elements of a block, or of none."""

    is_plain = True
    saved = ("position",)

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        return arguments[0].size if arguments[0] else 0

    def start(self, *arguments: Any) -> None:
        self.block, self.position = arguments[0], 0

    def produce(self, wanted: int) -> Block | None:
        block = self.block and self.block.part(self.position, self.position + min(wanted, MOST))
        self.position += block.size if block else 0
        return block


class Single(Held):
    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        return 1

    def start(self, *arguments: Any) -> None:
        super().start(Block.of([arguments[0]]))


class Slices(Held):
    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        return stacking.row_count(*arguments)

    def start(self, *arguments: Any) -> None:
        if not self.plan.shared:
            self.plan.shared["block"] = stacking.split(*arguments)
        super().start(self.plan.shared["block"])


class Batches(Stream):
    """Runs of `size` rows of some arrays. The last may be shorter."""

    is_plain = True
    saved = ("position",)
    position = 0

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        arrays, size = arguments
        return -(-len(arrays[0]) // size)

    def produce(self, wanted: int) -> Block | None:
        arrays, size = self.plan.arguments
        starts = range(self.position, len(arrays[0]), size)[: min(wanted, MOST)]
        self.position += size * len(starts)
        return Block([[x[start : start + size] for start in starts] for x in arrays], len(starts)) if starts else None


class Range(Stream):
    is_plain = True
    saved = ("position",)

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        start, stop, step, _ = arguments
        if not step:
            raise errors.invalid("`step` cannot be zero.")
        return -1 if stop is None else min(max(0, -((start - stop) // step)), 2**63 - 1)

    def start(self, *arguments: Any) -> None:
        self.position = 0

    def produce(self, wanted: int) -> Block | None:
        start, stop, step, dtype = self.plan.arguments
        size = min(wanted, MOST, MOST if stop is None else self.plan.cardinality - self.position)
        if not size:
            return None
        numbers = np.arange(self.position, self.position + size) * step + start
        self.position += size
        return Block([numbers.astype(dtype.numpy, copy=False)], size)


class Generated(Stream):
    """What a Python generator yields."""

    pure = False

    def start(self, generate: Callable[..., Iterator[Element]], args: Sequence[Array]) -> None:
        self.elements = generate(*[array.copy()[()] for array in args])

    def produce(self, wanted: int) -> Block | None:
        try:
            element = next(self.elements, None)
        except errors.OpError:
            raise
        except Exception as error:
            kind = errors.InvalidArgumentError if isinstance(error, TypeError | ValueError) else errors.UnknownError
            raise kind.of(f"The generator failed: {type(error).__name__}: {error}") from error
        return None if element is None else Block.of([element])

    def settle(self) -> None:
        raise errors.UnimplementedError.of("The position of a Python generator cannot be saved.")


class Records(Stream):
    """The records in the files that its input names. `chunks(path)` yields them, in lists."""

    saved = ("path", "position")

    def start(self, chunks: Callable[..., Iterator[list[bytes]]], *options: Any) -> None:
        self.open = lambda path: chunks(path, *options)
        self.path: Array | None = None
        self.position, self.chunks = 0, iter(list[list[bytes]]())
        self.rest = rows.objects([])

    def resume(self) -> None:
        if self.path is not None:
            self.chunks, behind = self.open(self.path[()]), self.position
            while behind > 0 and (chunk := next(self.chunks, None)) is not None:
                self.rest, behind = rows.objects(chunk[behind:]), behind - len(chunk)

    def produce(self, wanted: int) -> Block | None:
        while not len(self.rest):
            path, self.path = self.path, None  # An error ends the file.
            if (chunk := next(self.chunks, None)) is not None:
                self.path, self.rest = path, rows.objects(chunk)
            elif (element := self.input.next()) is None:
                return None
            else:
                self.path, self.position, self.chunks = element[0], 0, self.open(element[0][()])
        records, self.rest = self.rest[:wanted], self.rest[wanted:]
        self.position += len(records)
        return Block([records], len(records))
