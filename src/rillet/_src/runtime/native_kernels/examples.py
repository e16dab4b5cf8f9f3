"""A native parser of `tf.Example`s that are laid out as protobuf's writers do it. Any other is left to protobuf."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from rillet._src.backends.cpu.routines import DeclinedError, Routine, inlined
from rillet._src.core.errors import OpError
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array
from rillet._src.ops import example_columns, parsing, rows
from rillet._src.runtime.native_kernels.strings import word

_STRINGS, _FLOATS, _INTEGERS = _FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A  # The tags of fields that have lengths.
_SPREAD = 0x9E3779B97F4A7C15


@inlined
def _number(data: Any, start: int) -> tuple[int, int]:
    """A varint, and where it ends."""
    number, end = data[start], start + 1
    if number < 128:
        return number, end
    number &= 127
    while data[end - 1] > 127:
        assert end - start < 10
        number, end = number | (data[end] & 127) << 7 * (end - start), end + 1
    return number, end


@inlined
def _field(data: Any, tag: int) -> tuple[Any, Any]:
    """The contents of the first field, and what follows it."""
    assert data[0] == tag
    length, start = _number(data, 1)
    return data[start : start + length], data[start + length :]


@inlined
def _only_field(data: Any, tag: int) -> Any:
    if len(data):
        data, rest = _field(data, tag)
        assert not len(rest)
    return data


@inlined
def _slot(key: Any, keys: Array, table: Array) -> int:
    slot = (word(key, 0) * _SPREAD + word(key, max(len(key) - 8, 0)) + len(key)) * _SPREAD >> 40
    while table[slot & (len(table) - 1)] and keys[table[slot & (len(table) - 1)] - 1] != key:
        slot += 1
    return slot & (len(table) - 1)


@Routine
def _locate(
    examples: Array, keys: Array, tags: Array, table: Array, places: Array, counts: Array, totals: Array
) -> None:
    """By feature and example: how far from the example's end its values start and stop, and how many they are."""
    for feature in range(len(keys)):
        slot = _slot(keys[feature], keys, table)
        assert not table[slot]
        table[slot] = feature + 1
    counts[:] = -1
    for example in range(len(examples)):
        entries = _only_field(examples[example], _FIRST)
        while len(entries):
            entry, entries = _field(entries, _FIRST)
            key, entry = _field(entry, _FIRST)
            feature, values = table[_slot(key, keys, table)] - 1, _only_field(entry, _SECOND)
            if feature < 0:
                continue
            cell, tag, count = feature * len(examples) + example, tags[feature], 0 if len(values) else -1
            values = _only_field(values, tag)
            if tag != _STRINGS:
                values = _only_field(values, _FIRST)
            places[2 * cell], places[2 * cell + 1] = len(entries) + len(values), len(entries)
            if tag == _FLOATS:
                assert len(values) & 3 == 0
                count += len(values) >> 2
            while tag != _FLOATS and len(values):
                values = _field(values, _FIRST)[1] if tag == _STRINGS else values[_number(values, 0)[1] :]
                count += 1
            totals[feature] += max(count, 0) - max(counts[cell], 0)  # A later entry with the same key wins.
            counts[cell] = count


@Routine
def _read(
    examples: Array, tags: Array, places: Array, counts: Array, strings: Array, floats: Array, integers: Array
) -> None:
    string_count, float_count, integer_count = 0, 0, 0
    for feature in range(len(tags)):
        for example in range(len(examples)):
            cell, data = feature * len(examples) + example, examples[example]
            if counts[cell] <= 0:
                continue
            values = data[len(data) - places[2 * cell] : len(data) - places[2 * cell + 1]]
            for position in range(counts[cell]):
                if tags[feature] == _STRINGS:
                    strings[string_count], values = _field(values, _FIRST)
                    string_count += 1
                elif tags[feature] == _FLOATS:
                    floats[float_count], float_count = values.view(np.float32)[position], float_count + 1
                else:
                    integers[integer_count], end = _number(values, 0)
                    values, integer_count = values[end:], integer_count + 1


@Routine
def _coordinates(counts: Array, size: int, indices: Array, shapes: Array) -> None:
    entry = 0
    for feature in range(len(shapes) >> 1):
        longest = 0
        for example in range(size):
            longest = max(longest, counts[feature * size + example])
            for position in range(counts[feature * size + example]):
                indices[2 * entry], indices[2 * entry + 1], entry = example, position, entry + 1
        shapes[2 * feature], shapes[2 * feature + 1] = size, longest


@lru_cache(64)
def _tags(types: tuple[Any, ...]) -> tuple[Array, list[int]]:
    kinds = list(map(list(example_columns.KINDS).index, types))
    return np.array([_STRINGS, _FLOATS, _INTEGERS])[kinds], kinds


def _parse(attrs: Attrs, examples: Array, keys: list[Array], defaults: tuple[Array, ...]) -> list[Array]:
    """`keys` holds the sparse, dense and ragged ones."""
    groups, shapes = (
        (attrs["sparse_types"], attrs["Tdense"], attrs.get("ragged_value_types", ())),
        attrs["dense_shapes"],
    )
    if (
        examples.ndim != 1
        or [group.shape for group in keys] != [(len(g),) for g in groups]
        or len(shapes) != len(defaults)
    ):
        raise DeclinedError
    names, size, sparse, (tags, kinds) = np.concatenate(keys), len(examples), len(groups[0]), _tags(sum(groups, ()))
    places, counts = np.empty(2 * len(names) * size, np.int64), np.empty((len(names), size), np.int64)
    table, totals = np.zeros(4 << len(names).bit_length(), np.int32), np.zeros(len(names), np.int64)
    _locate(examples, names, tags, table, places, counts, totals)
    lengths, ends, parts = totals.tolist(), [0, 0, 0], []
    for kind, length in zip(kinds, lengths):
        parts.append(slice(ends[kind], ends[kind] + length))
        ends[kind] += length
    flat = [np.empty(end, dtype.numpy) for end, dtype in zip(ends, example_columns.KINDS)]
    _read(examples, tags, places, counts, *flat)
    values = [flat[kind][part] for kind, part in zip(kinds, parts)]
    indices, sizes = np.empty((sum(lengths[:sparse]), 2), np.int64), np.empty((sparse, 2), np.int64)
    _coordinates(counts, size, indices, sizes)
    ragged = sparse + len(defaults)
    try:
        dense = list(map(parsing.dense_feature, keys[1], counts[sparse:], values[sparse:], shapes, defaults))
    except OpError:
        raise DeclinedError from None
    splits = [
        rows.splits_of(np.maximum(row, 0)).astype(dtype.numpy)
        for row, dtype in zip(counts[ragged:], attrs.get("ragged_split_types", ()), strict=True)
    ]
    return [*rows.pieces(indices, totals[:sparse]), *values[:sparse], *sizes, *dense, *values[ragged:], *splits]


def parse_v2(attrs: Attrs, examples: Array, names: Array, *others: Array) -> list[Array]:
    if attrs["num_sparse"] != len(attrs["sparse_types"]):
        raise DeclinedError
    return _parse(attrs, examples, [keys.ravel() for keys in others[:3]], others[3:])


def parse(attrs: Attrs, examples: Array, names: Array, *others: Array) -> list[Array]:
    sparse, count = attrs["Nsparse"], attrs["Nsparse"] + attrs["Ndense"]
    keys = rows.objects([key.item() for key in others[:count]])
    return _parse(attrs, examples, [keys[:sparse], keys[sparse:], keys[:0]], others[count:])
