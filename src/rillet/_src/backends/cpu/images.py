"""Compiled programs as they are cached, and as they are laid out for one set of sizes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rillet._src.backends.cpu import entry, machine, timeline
from rillet._src.backends.cpu.target import Library
from rillet._src.compiler.formulas import Formulas
from rillet._src.core.cell import CACHE_LINE
from rillet._src.core.dtypes import DType
from rillet._src.core.sharing import cached_property
from rillet._src.core.specs import Array

# Shorter calls keep the GIL: getting it back from a busy thread would take far longer than they do.
_RELEASES_THE_GIL = 20_000
_SURELY_PARALLEL = 128 * machine.PARALLEL_COST


class Place(NamedTuple):
    """Memory outside the arena, by its buffer's kind.

    The key of a prepared one is its length and dtype. That of a draw has the number of its length's formula.
    """

    kind: str
    key: Any


class Result(NamedTuple):
    register: int
    shape: list[int]  # The numbers of formulas of the main routine.
    dtype: DType
    is_list: bool


class Layout(NamedTuple):
    table: Array
    arena: int  # In bytes.
    values: list[int]  # Of the formulas.


@dataclass
class Routine:
    """A table of steps, and which of its words depend on sizes."""

    words: list[int]
    kernels: list[tuple[int, str]]
    sizes: list[tuple[int, int]]
    offsets: list[tuple[int, int]]
    bins: list[list[int]]
    formulas: Formulas
    places: list[int]  # What its slots hold, after the arena.
    has_loop: bool
    labels: dict[int, timeline.Label]


class LinkedRoutine:
    def __init__(self, routine: Routine, library: Library) -> None:
        self.routine, self.library = routine, library
        self.template = np.array(routine.words, np.int64)
        self.steps = np.array([at for at, _ in routine.kernels], np.intp)
        self.costs = np.array(list(routine.labels), np.intp) + 3
        self.template[self.steps] = [library.address(name) for _, name in routine.kernels]
        self.sizes, self.offsets = (
            np.array(pairs, np.intp).reshape(-1, 2).T for pairs in (routine.sizes, routine.offsets)
        )

    def lay_out(self, sizes: Mapping[str, int]) -> Layout:
        routine, table = self.routine, self.template.copy()
        values = routine.formulas.evaluate({**sizes, "threads": entry.threads()})
        # An odd number of cache lines keeps bins of like size from competing for the same cache sets.
        lengths = [(-(-max([values[n] for n in numbers]) // CACHE_LINE) | 1) * CACHE_LINE for numbers in routine.bins]
        starts = list(itertools.accumulate(lengths, initial=0))
        # Buffers are centred in their bins. Then threads, which split each in order, keep writing the same memory.
        middles = [start + length // CACHE_LINE // 2 * CACHE_LINE for start, length in zip(starts, lengths)]
        table[self.sizes[0]] = np.array(values, np.int64)[self.sizes[1]]
        table[self.offsets[0]] += np.array(middles, np.int64)[self.offsets[1]]
        costs = table[self.costs]
        table[machine.RELEASES] = routine.has_loop or costs.sum() > _RELEASES_THE_GIL
        table[machine.TUNES] = machine.PARALLEL_COST <= costs.sum() < _SURELY_PARALLEL and not timeline.active
        if timeline.active:
            timeline.active.add_table(table, routine.labels)
        return Layout(table, starts[-1], values)


@dataclass
class Image:
    objects: dict[str, bytes]
    places: list[Place]
    prepare: Routine
    main: Routine
    results: list[Result]

    @cached_property
    def linked(self) -> tuple[LinkedRoutine, LinkedRoutine]:
        library = Library(self.objects.values())
        return LinkedRoutine(self.prepare, library), LinkedRoutine(self.main, library)
