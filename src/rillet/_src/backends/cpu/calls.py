"""Runs an image: gathers its weights, takes an arena, and enters native code once."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping, Sequence
from operator import attrgetter, call, is_
from sys import getrefcount
from typing import Any, NamedTuple

import numpy as np

from rillet._src.backends.cpu import machine
from rillet._src.backends.cpu.entry import entry
from rillet._src.backends.cpu.images import Image, Layout
from rillet._src.compiler.segments import ENTROPY
from rillet._src.core.cell import Cell, aligned_empty
from rillet._src.core.sharing import Lock
from rillet._src.core.specs import Array
from rillet._src.ops import streams

_BYTES = np.dtype(np.uint8)
_LARGEST_KEPT_ARENA = 1 << 30
_WORTH_SHARING, _SAMPLES = 1 << 16, 64
_array_of, _empty = attrgetter("array"), np.empty

# Those not in use. Each running call has its own, so threads can share a function.
_arenas: list[Array] = []
_prepared: weakref.WeakValueDictionary[Any, Array] = weakref.WeakValueDictionary()  # By samples of their contents.


class StaleError(Exception):
    """A variable no longer has the shape that the program was compiled for."""


class FailedError(Exception):
    """A check failed. No variable has changed."""


def _run(layout: Layout, addresses: Array, arrays: Sequence[Array]) -> None:
    try:
        arena = _arenas.pop()
    except IndexError:
        arena = aligned_empty((0,), _BYTES)
    if arena.size < layout.arena:
        del arena
        arena = aligned_empty((layout.arena,), _BYTES)
    status = entry()(layout.table, addresses, arena, *arrays)
    if status == machine.NOT_CONTIGUOUS:
        status = entry()(layout.table, addresses, arena, *map(_plain, arrays))
    if arena.size <= _LARGEST_KEPT_ARENA:
        _arenas.append(arena)
    if status:
        raise FailedError


def _plain(array: Array) -> Array:
    return np.require(array, requirements=["C", "A"])


def _shared(prepared: Array) -> Array:
    """An array with the same bytes. A model's functions, and their variants, mostly pack a weight in the same way."""
    if prepared.nbytes < _WORTH_SHARING:
        return prepared
    key = prepared.dtype, prepared.size, prepared[:: prepared.size // _SAMPLES | 1].tobytes()
    known = _prepared.setdefault(key, prepared)
    pieces = (slice(start, start + _WORTH_SHARING) for start in range(0, prepared.size, _WORTH_SHARING))
    return known if known is prepared or all(known[x].tobytes() == prepared[x].tobytes() for x in pieces) else prepared


class _Snapshot(NamedTuple):
    weights: list[Any]  # Holding these makes writers copy, so each is current exactly while its variable has it.
    addresses: Array
    arrays: Any  # Keeps the addresses valid.


class Binding:
    """An image with particular variables and bound inputs, which serves calls of any size."""

    def __init__(self, image: Image, registers: Mapping[int, Any], shapes: Mapping[int, Any]) -> None:
        """`shapes` has the shape that the image assumes of the variable in each register."""
        self.image = image
        self._sources = {
            n: registers[p.key] if p.kind == "bound" else p.key
            for n, p in enumerate(image.places)
            if p.kind in ("bound", "constant")
        }
        self._weights = {
            n: (registers[p.key][()], shapes[p.key]) for n, p in enumerate(image.places) if p.kind == "weight"
        }
        self.cells: list[Cell] = [cell for cell, _ in self._weights.values()]
        main = [image.places[number] for number in image.main.places]
        self.inputs: list[int] = [place.key for place in main if place.kind == "input"]
        self.needs_entropy = ENTROPY in self.inputs  # It sorts first.
        del self.inputs[: self.needs_entropy]
        self.draws: list[tuple[str, int]] = [place.key for place in main if place.kind == "draw"]
        self.state: list[Cell] = [registers[place.key][()] for place in main if place.kind == "state"]
        self.state_shapes = [shapes[place.key] for place in main if place.kind == "state"]
        self.locks = [cell.lock for cell in sorted(self.state, key=id)]
        self.snapshot: _Snapshot | None = None
        self._packing = Lock()

    def refresh(self) -> _Snapshot:
        """Packs and folds the weights as they now are: once, however many threads ask."""
        with self._packing:
            if self.snapshot and all(map(is_, map(_array_of, self.cells), self.snapshot.weights)):
                return self.snapshot
            return self._pack()

    def _pack(self) -> _Snapshot:
        image, arrays, weights = self.image, dict(self._sources), []
        self.snapshot = None
        for number, (cell, shape) in self._weights.items():
            with cell.lock:
                weights.append(cell.array)
            if weights[-1] is None or weights[-1].shape != shape:
                raise StaleError
            arrays[number] = weights[-1]
        arrays = {number: _plain(array) for number, array in arrays.items()}
        for number, place in enumerate(image.places):
            if place.kind == "prepared":
                arrays[number] = aligned_empty((place.key[0],), place.key[1].numpy)
        if image.prepare.kernels:
            _run(image.linked[0].lay_out({}), _empty(0, np.int64), [arrays[number] for number in image.prepare.places])
        arrays |= {n: _shared(arrays[n]) for n in image.main.places if image.places[n].kind == "prepared"}
        kept = [arrays[number] for number in image.main.places if number in arrays]
        snapshot = self.snapshot = _Snapshot(weights, np.array([array.ctypes.data for array in kept], np.int64), kept)
        return snapshot


def prepared_call(binding: Binding, sizes: Mapping[str, int]) -> Any:
    """A function from the arrays of `binding.inputs` to a list of results, for these sizes."""
    layout = binding.image.linked[1].lay_out(sizes)
    results = [(tuple(layout.values[n] for n in result.shape), result.dtype.numpy) for result in binding.image.results]
    table, needed, enter, cells = layout.table, layout.arena, entry(), binding.cells
    state, shapes, locks = binding.state, binding.state_shapes, binding.locks
    written: list[Any] = [object] * len(state)
    only = results[0] if len(results) == 1 else None

    def run(*arrays: Array) -> list[Array]:
        snapshot = binding.snapshot
        if snapshot is None or (cells and not all(map(is_, map(_array_of, cells), snapshot[0]))):
            del snapshot  # So that the old weights go before the new ones are packed.
            snapshot = binding.refresh()
        outputs = [_empty(*only)] if only else [_empty(*result) for result in results]
        if state:
            write(snapshot[1], arrays, outputs)
            return outputs
        # The common case of `_run`, without the cost of calling it.
        try:
            arena = _arenas.pop()
        except IndexError:
            pass
        else:
            status = arena.size < needed or enter(table, snapshot[1], arena, *arrays, *outputs)
            _arenas.append(arena)
            if not status:
                return outputs
            del arena
        _run(layout, snapshot[1], [*arrays, *outputs])
        return outputs

    def write(addresses: Array, arrays: Sequence[Array], outputs: list[Array]) -> None:
        held = 0
        try:
            for lock in locks:
                lock.acquire()
                held += 1
            buffers = list(map(_array_of, state))
            # A buffer that this wrote last time, and that only its variable and these calls refer to, is still fit.
            if not all(map(is_, buffers, map(call, written))) or sum(map(getrefcount, buffers)) != 3 * len(buffers):
                if [getattr(buffer, "shape", None) for buffer in buffers] != shapes:
                    raise StaleError
                buffers.clear()
                buffers += map(Cell.writable, state)
                written[:] = map(weakref.ref, buffers)
            _run(layout, addresses, [*arrays, *buffers, *outputs])
        finally:
            for lock in locks[:held]:
                lock.release()

    draws = [(name, layout.values[number]) for name, number in binding.draws]

    def run_random(*arrays: Array) -> list[Array]:
        starts = [np.array([streams.reserve(*draw) % 2**64], np.uint64) for draw in draws]
        entropy = [np.frombuffer(os.urandom(16), np.uint64)] if binding.needs_entropy else []
        return run(*starts, *entropy, *arrays)

    return run_random if draws or binding.needs_entropy else run
