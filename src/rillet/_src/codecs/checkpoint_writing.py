"""Writes checkpoints, atomically, and straight from the arrays' memory."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from rillet._src import files
from rillet._src.codecs import protos, tensors
from rillet._src.codecs.checkpoints import Extents, _bounds, _bytes, _part_key, _sizes, packed_lengths, shard_path
from rillet._src.codecs.checksums import extend_crc, mask, masked_crc
from rillet._src.codecs.sorted_table import encode_table, read_table, varint
from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import DataLossError, NotFoundError, OpError, UnimplementedError, invalid
from rillet._src.core.specs import Array
from rillet._src.files import atomic
from rillet._src.files.paths import is_local

_CHUNK = 1 << 19  # Summed and then written while it is in the cache.
_STRETCH = 1 << 22
_SHARD = re.compile(r"\.data-\d{5}-of-\d{5}")


class Saved(NamedTuple):
    """A tensor to write. With `extents`, it is that part of a tensor of shape `whole`."""

    name: str
    array: Array
    dtype: DType
    whole: tuple[int, ...] = ()
    extents: Extents | None = None

    def check(self) -> None:
        if not self.dtype.is_numpy_compatible:
            raise UnimplementedError.of(f"{self.name} has dtype {self.dtype.name}, which cannot be saved.")
        if self.extents is not None and _sizes(_bounds(self.extents, self.whole)) != self.array.shape:
            raise invalid(f"{self.name} has shape {list(self.array.shape)}, unlike its slice {list(self.extents)}.")


def write_bundle(prefix: str, items: Sequence[Saved]) -> None:
    """Writes a V2 checkpoint, in place of any with this prefix."""
    entries: dict[bytes, Any] = {}
    places = [_add_entry(entries, item) for item in items]
    files.makedirs(files.split(prefix)[0])
    live = _shard_count(prefix)
    with atomic.writing(shard_path(prefix, 0, _free_count(1, live))) as file:
        offset = 0
        for item, place in zip(items, places):
            place.size, place.crc32c = (_write_strings if item.dtype is dtypes.string else _write)(file, item.array)
            place.offset, offset = offset, offset + place.size
    _publish(prefix, entries, 1, live)


def _add_entry(entries: dict[bytes, Any], item: Saved) -> Any:
    item.check()

    def entry(shape: tuple[int, ...]) -> Any:
        return protos.BundleEntryProto(dtype=item.dtype.as_datatype_enum, shape={"dim": [{"size": n} for n in shape]})

    key = _bytes(item.name)
    if item.extents is not None and item.array.shape != item.whole:
        entries.setdefault(key, entry(item.whole)).slices.append(_slice_proto(item.extents))
        key = _part_key(item.name, item.extents)
    if key in entries or not key:
        raise invalid(f"each tensor needs a name of its own, but {item.name!r} is empty or is used twice.")
    return entries.setdefault(key, entry(item.array.shape))


def _slice_proto(extents: Extents) -> Any:
    return protos.TensorSliceProto(extent=[{"start": a, "length": n} if n >= 0 else {} for a, n in extents])


def _write(file: Any, array: Array) -> tuple[int, int]:
    memory, crc = np.ascontiguousarray(array).reshape(-1).view(np.uint8), 0
    for start in range(0, len(memory), _CHUNK):
        chunk = memory[start : start + _CHUNK]
        crc = extend_crc(crc, chunk)
        file.write(chunk.data)
        if (start + len(chunk)) % _STRETCH == 0:
            atomic.start_sync(file, _STRETCH)
    return len(memory), mask(crc)


def _write_strings(file: Any, array: Array) -> tuple[int, int]:
    strings = array.ravel().tolist()
    lengths = packed_lengths(list(map(len, strings)))
    chunks = (
        b"".join([varint(len(each)) for each in strings]),
        masked_crc(lengths).to_bytes(4, "little"),
        b"".join(strings),
    )
    for chunk in chunks:
        file.write(chunk)
    return sum(map(len, chunks)), masked_crc(lengths, *chunks[1:])


def _shard_count(prefix: str) -> int:
    """How many shards the index with this prefix names. None, if it is absent or damaged."""
    try:
        header = read_table(f"{prefix}.index", first_block=True).get(b"", b"")
        return protos.parse(protos.BundleHeaderProto, header, prefix).num_shards
    except (NotFoundError, DataLossError):
        return 0


def _free_count(count: int, live: int) -> int:
    """A shard's name holds the number of shards, so under another number it is no part of the live checkpoint."""
    return count + (count == live)


def _publish(prefix: str, entries: dict[bytes, Any], count: int, live: int) -> None:
    """Switches the index to the shards that were written under the free count, then gives those their usual names."""
    rows = sorted((key, entry.SerializeToString()) for key, entry in entries.items())

    def write_index(shards: int) -> None:
        header = protos.BundleHeaderProto(num_shards=shards, version={"producer": 1})
        atomic.write_bytes(f"{prefix}.index", encode_table([(b"", header.SerializeToString()), *rows]))

    free = _free_count(count, live)
    try:
        if live:
            _sync_shards(prefix, count, free)
        write_index(free)
    except OpError:
        atomic.tidy(*(shard_path(prefix, number, free) for number in range(count)))
        raise
    with suppress(OpError):  # The new checkpoint is whole from here on.
        if free != count:
            for number in range(count):
                atomic.link(shard_path(prefix, number, free), shard_path(prefix, number, count))
            write_index(count)
            live = free
        atomic.tidy(*(shard_path(prefix, number, live) for number in range(live)))


def _sync_shards(prefix: str, count: int, named: int) -> None:
    atomic.sync(*(shard_path(prefix, number, named) for number in range(count)), files.split(prefix)[0])


def sync_checkpoint(prefix: str) -> None:
    """Waits until the checkpoint with this prefix, if there is one, is on the local disk."""
    if is_local(prefix) and (count := _shard_count(prefix)):
        atomic.sync(f"{prefix}.index")
        _sync_shards(prefix, count, count)


def merge_bundles(parts: Iterable[str], prefix: str) -> None:
    """Makes one checkpoint of several, whose files it takes."""
    parts, entries, shards = list(parts), dict[bytes, Any](), dict[str, int]()
    for part in parts:
        table = read_table(f"{part}.index")
        count = protos.parse(protos.BundleHeaderProto, table.pop(b"", b""), part).num_shards
        for key, value in table.items():
            entry = protos.parse(protos.BundleEntryProto, value, part)
            if not entry.slices:
                entry.shard_id = shards.setdefault(shard_path(part, entry.shard_id, count), len(shards))
            if key not in entries:
                entries[key] = entry
            elif entry.slices and entries[key].slices:
                entries[key].slices.extend(entry.slices)
            else:
                raise invalid(f"more than one of the checkpoints {parts} holds {key!r}.")
    files.makedirs(files.split(prefix)[0])
    live = _shard_count(prefix)
    for path, number in shards.items():
        atomic.link(path, shard_path(prefix, number, _free_count(len(shards), live)))
    _publish(prefix, entries, len(shards), live)
    with suppress(OpError):
        for part in set(parts) - {prefix}:
            remove_checkpoint(part)


def remove_checkpoint(prefix: str) -> None:
    """Removes a checkpoint's files, its index first, so that no reader finds a part of it."""
    folder, name = files.split(prefix)
    atomic.discard(f"{prefix}.index")
    for each in files.listdir(folder or ".") if files.isdir(folder or ".") else ():
        if each.startswith(name) and _SHARD.fullmatch(each, len(name)):
            atomic.discard(files.join(folder, each))
    if not files.isdir(prefix):
        atomic.discard(prefix)


def write_table(path: str, items: Sequence[Saved]) -> None:
    """Writes a V1 checkpoint, which is one file."""
    listing, rows, listed = protos.SavedTensorSlices(meta={"versions": {"producer": 1}}), [], dict[str, Any]()
    for item in items:
        item.check()
        shape = item.array.shape if item.extents is None else item.whole
        extents = item.extents or [(0, -1)] * len(shape)
        if item.name not in listed:
            described = {"shape": tensors.shape_to_proto(shape), "type": item.dtype.as_datatype_enum}
            listed[item.name] = listing.meta.tensor.add(name=item.name, **described)
        listed[item.name].slice.append(_slice_proto(extents))
        message = protos.SavedTensorSlices(data={"name": item.name, "slice": _slice_proto(extents)})
        tensors._list_values(message.data.data, item.array.ravel(), item.dtype)
        rows.append((_part_key(item.name, extents), message.SerializeToString()))
    files.makedirs(files.split(path)[0])
    atomic.write_bytes(path, encode_table([(b"", listing.SerializeToString()), *sorted(rows)]))
