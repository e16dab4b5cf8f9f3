"""Reads a batch of `tf.Example`s as columns: for each feature, how many values each example has, and all the values.

Protobuf's objects cost a microsecond for each feature of each example. So a large batch is read from its bytes with
array operations, all examples in step. Whatever is unusual or wrong there is left to protobuf.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rillet._src.codecs import protos
from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import DataLossError, invalid
from rillet._src.core.specs import Array
from rillet._src.ops import rows

# The field of a `Feature` that holds each dtype. Their numbers are 1, 2 and 3.
KINDS = {dtypes.string: "bytes_list", dtypes.float32: "float_list", dtypes.int64: "int64_list"}
_FEWEST_IN_STEP = 16
_FIRST, _SECOND = 0x0A, 0x12  # The tags of fields 1 and 2, when they have lengths.


class Columns(NamedTuple):
    counts: Array  # By feature and example. An absent feature has -1.
    values: list[Array]


def parse(kind: Any, data: bytes) -> Any:
    try:
        return protos.parse(kind, data, repr(data[:60]))
    except DataLossError as error:
        raise invalid(error.message) from None


def column(features: Sequence[Any], key: bytes, dtype: DType) -> tuple[list[int], Array]:
    """The counts and values in `Feature` messages, any of which may be `None`."""
    wanted, counts, values = KINDS[dtype], [], list[Any]()
    for feature in features:
        kind = None if feature is None else feature.WhichOneof("kind")
        if kind not in (None, wanted):
            raise invalid(f"the feature {key!r} must be {dtype.name}, but holds a {kind}.")
        items = getattr(feature, wanted).value[:] if kind else ()
        counts.append(len(items) if kind else -1)
        values += items
    return counts, np.array(values, dtype.numpy)


def of_messages(maps: Sequence[Any], keys: Sequence[bytes], types: Sequence[DType]) -> Columns:
    """The columns of maps from names to `Feature`s."""
    counts, values = np.empty((len(keys), len(maps)), np.int64), []
    for position, (key, dtype) in enumerate(zip(keys, types)):
        name = key.decode(errors="replace")
        counts[position], found = column([features.get(name) for features in maps], key, dtype)
        values.append(found)
    return Columns(counts, values)


def read(examples: list[bytes], keys: tuple[bytes, ...], types: tuple[DType, ...]) -> Columns:
    if len(examples) >= _FEWEST_IN_STEP and keys and len(set(keys)) == len(keys):
        try:
            return _Batch(examples, _lookup(keys, types)).columns()
        except _UnusualError:
            pass
    return of_messages([parse(protos.Example, example).features.feature for example in examples], keys, types)


class _UnusualError(Exception):
    """The bytes are not laid out as protobuf's writers do it, or do not hold what is asked for."""


def _expect(condition: Array) -> None:
    if np.count_nonzero(condition) != condition.size:
        raise _UnusualError


class _Lookup:
    """Finds many keys at once, by a hash of their words. Keys are ranked by dtype."""

    def __init__(self, keys: tuple[bytes, ...], types: tuple[DType, ...]) -> None:
        self.order = [position for dtype in KINDS for position, own in enumerate(types) if own is dtype]
        self.ranks = np.argsort(self.order)
        self.bounds = rows.splits_of(np.array([types.count(dtype) for dtype in KINDS])).tolist()
        ranked = [keys[position] for position in self.order]
        self.width = max(map(len, keys)) // 8 * 8 + 8
        self.masks = (np.tri(self.width + 1, self.width, -1, np.uint8) * np.uint8(255)).view(np.uint64)
        self.words = np.array(ranked, f"S{self.width}").view(np.uint64).reshape(len(keys), -1)
        self.factors = np.cumprod(np.full(self.width // 8, 0x9E3779B97F4A7C15, np.uint64))
        hashes = self.words @ self.factors + rows.lengths_of(ranked).view(np.uint64)
        self.by_hash = hashes.argsort()
        self.hashes = hashes[self.by_hash]
        _expect(self.hashes[1:] != self.hashes[:-1])

    def find(self, buffer: bytes, starts: Array, lengths: Array) -> tuple[Array, Array]:
        """Which of these stretches of `buffer` are keys, and the rank of each."""
        windows = np.ndarray((len(buffer) - self.width + 1,), f"V{self.width}", buffer, strides=(1,))
        words = windows[starts].view(np.uint64).reshape(len(starts), self.width // 8)
        words &= self.masks.take(lengths, 0, mode="clip")
        hashes = words @ self.factors + lengths.view(np.uint64)
        places = self.hashes.searchsorted(hashes)
        found = (self.hashes.take(places, mode="clip") == hashes).nonzero()[0]
        ranks = self.by_hash[places[found]]
        _expect(words.take(found, 0) == self.words.take(ranks, 0))
        return found, ranks


_lookup = functools.lru_cache(64)(_Lookup)


class _Batch:
    def __init__(self, examples: list[bytes], lookup: _Lookup) -> None:
        self.splits, self.lookup = rows.splits_of(rows.lengths_of(examples)), lookup
        self.buffer = b"".join([*examples, bytes(lookup.width)])
        self.data = np.frombuffer(self.buffer, np.uint8)

    def _field(self, positions: Array) -> tuple[Array, Array]:
        """The start and end of the contents of the field at each position. They may lie past the data."""
        byte = self.data[1:].take(positions, mode="clip")
        starts, lengths = positions + 2, byte.astype(np.int64)
        for shift in 7, 14, 21, 28, 35:
            if byte.tobytes().isascii():
                return starts, starts + lengths
            more = byte >> 7
            byte = self.data.take(starts, mode="clip") * more
            starts, lengths = starts + more, lengths + ((byte.astype(np.int64) - 1) * more << shift)
        raise _UnusualError

    def _only_field(self, tag: int, starts: Array, ends: Array) -> Array:
        """Where the contents start of the one field that fills each stretch. An empty stretch stays empty."""
        inner_starts, inner_ends = self._field(starts)
        _expect((inner_ends == ends) & (self.data.take(starts, mode="clip") == tag) | (starts == ends))
        return np.minimum(inner_starts, ends)

    def _fields(self, starts: Array, ends: Array) -> tuple[Array, Array, Array]:
        """The repeats of field 1 that fill each stretch: the stretch that each lies in, its start and its end."""
        owners = (starts < ends).nonzero()[0]
        positions, limits = starts[owners], ends[owners]
        steps = [(owners[:0],) * 4]
        while len(owners):
            if len(steps) > 64 and len(owners) < _FEWEST_IN_STEP:
                raise _UnusualError  # A few long rows are quicker to read one by one.
            steps.append((owners, positions, *self._field(positions)))
            positions = steps[-1][-1]
            going = positions < limits
            if np.count_nonzero(going) < len(going):
                owners, positions, limits = owners[going], positions[going], limits[going]
        owners, positions, field_starts, field_ends = map(np.concatenate, zip(*steps))
        _expect((self.data.take(positions) == _FIRST) & (field_ends <= ends.take(owners)))
        return owners, field_starts, field_ends

    def columns(self) -> Columns:
        lookup, size = self.lookup, len(self.splits) - 1
        examples, starts, ends = self._fields(
            self._only_field(_FIRST, self.splits[:-1], self.splits[1:]), self.splits[1:]
        )
        key_starts, key_ends = self._field(starts)
        _expect((self.data.take(starts) == _FIRST) & (key_ends <= ends))
        starts = self._only_field(_SECOND, key_ends, ends)
        found, ranks = lookup.find(self.buffer, key_starts, key_ends - key_starts)
        # By feature and example. A later entry with the same key wins, and an absent feature is an empty stretch.
        cells = ranks * size + examples.take(found)
        cell_starts, cell_ends, counts = np.zeros((3, len(lookup.order) * size), np.int64)
        cell_starts[cells], cell_ends[cells] = starts.take(found), ends.take(found)
        values: list[Array] = []
        for number, reader in enumerate([self._strings, self._floats, self._integers]):
            part = slice(lookup.bounds[number] * size, lookup.bounds[number + 1] * size)
            if part.start < part.stop:
                starts = self._only_field(_FIRST + 8 * number, cell_starts[part], cell_ends[part])
                counts[part], flat = reader(starts, cell_ends[part])
                values += rows.pieces(flat, counts[part].reshape(-1, size).sum(1))
        counts -= cell_starts == cell_ends
        return Columns(counts.reshape(-1, size)[lookup.ranks], [values[rank] for rank in lookup.ranks.tolist()])

    def _strings(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        owners, item_starts, item_ends = self._fields(starts, ends)
        order, buffer = owners.argsort(kind="stable"), self.buffer
        items = [buffer[start:end] for start, end in zip(item_starts[order].tolist(), item_ends[order].tolist())]
        return np.bincount(owners, minlength=len(starts)), rows.objects(items)

    def _packed(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        starts = self._only_field(_FIRST, starts, ends)
        lengths = ends - starts
        return lengths, self.data.take(rows.spans(starts, lengths))

    def _floats(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        lengths, data = self._packed(starts, ends)
        _expect(lengths & 3 == 0)
        return lengths >> 2, data.view("<f4")

    def _integers(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        """Each number has 7 bits in each byte, low ones first, and ends with the first byte below 128."""
        lengths, data = self._packed(starts, ends)
        number_splits = np.concatenate([[0], (data < 128).nonzero()[0] + 1])
        sizes, splits = number_splits[1:] - number_splits[:-1], rows.splits_of(lengths)
        firsts = number_splits.searchsorted(splits)
        _expect(number_splits.take(firsts, mode="clip") == splits)
        _expect(sizes <= 10)
        totals = rows.splits_of((data & 127).astype(np.int64) << 7 * rows.spans(0, sizes)).take(number_splits)
        return firsts[1:] - firsts[:-1], totals[1:] - totals[:-1]
