"""Runs of elements, held by column, so that a stage pays Python's price once for many of them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from rillet._src.core.specs import Array

Element: TypeAlias = Sequence[Array]  # The arrays of all its tensors, those inside sparse and ragged ones too.
Column: TypeAlias = Any  # One array of each element: stacked in an array, or else in a list.

SMALL = 4096  # Bytes. Copying a larger row costs more than handling it alone.


def rows_of(column: Column) -> list[Array]:
    if type(column) is list:
        return column
    return list(column) if column.ndim > 1 else [column[row, ...] for row in range(len(column))]


def stacked(column: Column) -> Array | None:
    """The column as one array, or `None` if its rows differ in shape."""
    if type(column) is not list:
        return column
    first = column[0]
    if len(column) == 1:
        return first[None]
    shape = first.shape
    if any(row.shape != shape for row in column):
        return None
    return np.array([row[()] for row in column] if first.dtype.hasobject else column, first.dtype)


def row_bytes(column: Column) -> int:
    """The size of the first row."""
    return column[0].nbytes if type(column) is list else column.nbytes // len(column)


def _joined(columns: Sequence[Column]) -> Column:
    first = columns[0]
    alike = all(type(each) is not list and each.shape[1:] == first.shape[1:] for each in columns)
    if alike and row_bytes(first) <= SMALL:
        return np.concatenate(columns)
    return list(itertools.chain.from_iterable(map(rows_of, columns)))


class Block:
    """One or more elements. Its arrays are shared, so they are never written."""

    __slots__ = ("columns", "size")

    def __init__(self, columns: Sequence[Column], size: int) -> None:
        self.columns, self.size = columns, size

    @staticmethod
    def of(elements: Sequence[Element]) -> Block:
        return Block(list(map(list, zip(*elements))), len(elements))

    @staticmethod
    def join(blocks: Sequence[Block]) -> Block:
        if len(blocks) == 1:
            return blocks[0]
        columns = zip(*[block.columns for block in blocks])
        return Block(list(map(_joined, columns)), sum([block.size for block in blocks]))

    def elements(self) -> list[Element]:
        return list(zip(*map(rows_of, self.columns))) if self.columns else [()] * self.size

    def part(self, start: int, stop: int | None = None, step: int = 1) -> Block | None:
        """The elements in a slice, or `None` if there are none."""
        size = len(range(self.size)[start:stop:step])
        if size in (0, self.size):
            return self if size else None
        return Block([column[start:stop:step] for column in self.columns], size)

    def take(self, indices: Array) -> Block | None:
        columns = [
            [column[row] for row in indices.tolist()] if type(column) is list else column.take(indices, 0)
            for column in self.columns
        ]
        return Block(columns, len(indices)) if len(indices) else None
