"""Reads checkpoints: V2 bundles (an index and data shards) and V1 tables."""

from __future__ import annotations

import math
import re
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rillet._src import files
from rillet._src.codecs import protos, tensors
from rillet._src.codecs.checksums import masked_crc
from rillet._src.codecs.sorted_table import read_table
from rillet._src.core import dtypes, garbage
from rillet._src.core.cell import aligned_empty
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import DataLossError, InvalidArgumentError, NotFoundError, UnimplementedError, invalid
from rillet._src.core.scoped import setting
from rillet._src.core.sharing import Lock
from rillet._src.core.specs import Array

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"

# The start and length of a part of a tensor along each axis. A length of -1 is the whole axis.
Extents: TypeAlias = Sequence[tuple[int, int]]

_V1_SHARDS = re.compile(r"(.*)-\?{5}-of-(\d{5})", re.DOTALL)
_readers: ContextVar[dict[str, CheckpointReader]] = ContextVar("readers")


class Entry(NamedTuple):
    dtype_enum: int
    shape: tuple[int, ...]
    parts: list[Extents]  # Empty if the tensor is stored whole.


class CheckpointReader:
    """The tensors of a checkpoint, by name. Each is read, and its checksum verified, when it is asked for."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.entries: dict[str, Entry] = {}

    def has_tensor(self, name: Any) -> bool:
        return _text(name) in self.entries

    def get_tensor(self, name: Any) -> Any:
        """The value, as a NumPy array, or a NumPy scalar or bytes for rank 0."""
        return self.read(_text(name))[0][()]

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(entry.shape) for name, entry in self.entries.items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: self._dtype(name) for name in self.entries}

    def _dtype(self, name: str) -> DType:
        try:
            return tensors.to_dtype(self.entries[name].dtype_enum).base_dtype
        except UnimplementedError as error:
            raise error.within(f"{name} in {self.prefix}") from None

    def debug_string(self) -> bytes:
        names = protos.BundleEntryProto.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number
        return b"".join(
            _bytes(f"{name} ({getattr(names.get(kind), 'name', kind)}) [{','.join(map(str, shape))}]\n")
            for name, (kind, shape, _) in self.entries.items()
        )

    def entry(self, name: str) -> Entry:
        if name not in self.entries:
            raise NotFoundError.of(f"Key {name} not found in checkpoint {self.prefix}.")
        return self.entries[name]

    def read(self, name: str, extents: Extents | None = None) -> tuple[Array, DType]:
        """A tensor or a part of it, however it was split when it was saved."""
        entry, dtype = self.entry(name), self._dtype(name)
        if not dtype.is_numpy_compatible:
            raise UnimplementedError.of(f"{name} in {self.prefix} has dtype {dtype.name}, which cannot be read.")
        garbage.note_read(abs(math.prod(entry.shape)) * dtype.numpy.itemsize)
        try:
            if not extents and not entry.parts and min(entry.shape, default=0) >= 0:
                return self._load(_bytes(name), dtype, entry.shape), dtype
            whole = [(0, -1)] * len(entry.shape)
            wanted = _bounds(extents or whole, entry.shape)
            pieces = []
            for part in entry.parts or [whole]:
                held = _bounds(part, entry.shape)
                common = [(max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(held, wanted)]
                if held == wanted or all(start < stop for start, stop in common):
                    key = _part_key(name, part) if entry.parts else _bytes(name)
                    stored = self._load(key, dtype, _sizes(held))
                    if held == wanted:
                        return stored, dtype
                    pieces.append((_window(common, wanted), stored[_window(common, held)]))
        except InvalidArgumentError as error:
            raise error.within(f"{name} in {self.prefix}") from None
        except (ValueError, KeyError) as error:
            reason = "a part of it is missing" if isinstance(error, KeyError) else error
            raise DataLossError.of(f"{name} in checkpoint {self.prefix} is damaged: {reason}.") from None
        if sum(piece.size for _, piece in pieces) != math.prod(_sizes(wanted)):
            raise invalid(f"the parts of {name} in checkpoint {self.prefix} do not cover the ranges {wanted}.")
        result = np.zeros(_sizes(wanted), dtype.numpy)
        for window, piece in pieces:
            result[window] = piece
        return result, dtype

    def _load(self, key: bytes, dtype: DType, shape: tuple[int, ...]) -> Array:
        """One stored piece, in memory of its own. Raises `ValueError` if it is damaged."""
        raise NotImplementedError


class _Bundle(CheckpointReader):
    def __init__(self, prefix: str) -> None:
        super().__init__(prefix)
        self._shards: dict[str, Any] = {}
        self._lock = Lock()
        index = f"{prefix}.index"
        table = read_table(index)
        if b"" not in table:
            raise DataLossError.of(f"{index} is damaged: it has no header.")
        self._header = protos.parse(protos.BundleHeaderProto, table.pop(b""), index)
        if self._header.endianness != protos.BundleHeaderProto.LITTLE:
            raise UnimplementedError.of(f"{index} was written on a big-endian machine, which is not supported.")
        self._places = {key: protos.parse(protos.BundleEntryProto, value, index) for key, value in table.items()}
        for key, place in self._places.items():
            if not key.startswith(b"\0"):  # Those are parts.
                self.entries[_text(key)] = Entry(place.dtype, _shape(place.shape), list(map(_extents, place.slices)))

    def _open(self, path: str) -> Any:
        """Shards stay open, so values that are read late are still this checkpoint's, if it is replaced by then."""
        if path not in self._shards:
            self._shards[path] = files.open_binary(path)
            weakref.finalize(self, self._shards[path].close)
        return self._shards[path]

    def _load(self, key: bytes, dtype: DType, shape: tuple[int, ...]) -> Array:
        place = self._places[key]
        if dtype is not dtypes.string and place.size != math.prod(shape) * dtype.size:
            raise ValueError(f"{place.size} bytes do not fit the shape {list(shape)}")
        path = shard_path(self.prefix, place.shard_id, self._header.num_shards)
        with self._lock, files.reporting(path):
            file = self._open(path)
            if not 0 <= place.offset <= place.offset + place.size <= file.seek(0, 2):
                raise ValueError(f"{path} is too short to hold it")
            file.seek(place.offset)
            if dtype is dtypes.string:
                return _bundled_strings(file.read(place.size), math.prod(shape), place.crc32c).reshape(shape)
            array = aligned_empty(shape, dtype.numpy)
            memory = array.reshape(-1).view(np.uint8)
            file.readinto(memory.data)
        _verify(place.crc32c, memory)
        return np.asarray(array.view(np.uint8) != 0) if dtype.is_bool else array


def _verify(checksum: int, *chunks: Any) -> None:
    if masked_crc(*chunks) != checksum:
        raise ValueError("its checksum does not match")


def shard_path(prefix: str, number: int, count: int) -> str:
    return f"{prefix}.data-{number:05}-of-{count:05}"


def packed_lengths(lengths: Sequence[int]) -> bytes:
    """The lengths of strings as their checksum takes them: as 32-bit numbers, where they fit."""
    return b"".join([length.to_bytes(8 if length >> 32 else 4, "little") for length in lengths])


def _bundled_strings(data: bytes, count: int, checksum: int) -> Array:
    """Their lengths come first, then four bytes of checksum for those."""
    lengths, position = tensors.read_lengths(data, count)
    strings = tensors.split_strings(data, lengths, position + 4)
    _verify(checksum, packed_lengths(lengths), data[position:])
    return strings


class _Tables(CheckpointReader):
    """The V1 format: each shard is a table of messages, and every tensor is stored as parts."""

    def __init__(self, prefix: str, shards: Sequence[str]) -> None:
        super().__init__(prefix)
        self._messages: dict[bytes, bytes] = {}
        for shard in shards:
            self._messages |= read_table(shard)
            listing = protos.parse(protos.SavedTensorSlices, self._messages.pop(b"", b""), shard)
            if not listing.HasField("meta"):
                raise DataLossError.of(f"{shard} is not a V1 checkpoint. For a V2 one, leave out the file's suffix.")
            for saved in listing.meta.tensor:
                entry = self.entries.setdefault(saved.name, Entry(saved.type, _shape(saved.shape), []))
                entry.parts.extend(map(_extents, saved.slice))

    def _load(self, key: bytes, dtype: DType, shape: tuple[int, ...]) -> Array:
        message = protos.parse(protos.SavedTensorSlices, self._messages[key], self.prefix)
        return tensors.listed_values(message.data.data, dtype).reshape(shape)


def _v1_shards(prefix: str) -> list[str]:
    """A sharded V1 checkpoint is known by a name with `?????` for the shard's number."""
    match = _V1_SHARDS.fullmatch(prefix)
    names = [f"{match[1]}-{shard:05}-of-{match[2]}" for shard in range(int(match[2]))] if match else [prefix]
    return names if names and files.exists(names[0]) and not files.isdir(names[0]) else []


def checkpoint_exists(checkpoint_prefix: Any) -> bool:
    """Whether there is a checkpoint, of either format, with this prefix."""
    prefix = files.as_path(checkpoint_prefix)
    return files.exists(f"{prefix}.index") or bool(_v1_shards(prefix))


def open_checkpoint(prefix: Any) -> CheckpointReader:
    """A reader for the checkpoint with this prefix."""
    prefix, kept = files.as_path(prefix), _readers.get({})
    if prefix not in kept:
        if not checkpoint_exists(prefix):
            raise NotFoundError.of(f"There is no checkpoint at {prefix}: expected {prefix}.index, or a V1 file.")
        kept[prefix] = _Bundle(prefix) if files.exists(f"{prefix}.index") else _Tables(prefix, _v1_shards(prefix))
    return kept[prefix]


def reusing_readers() -> AbstractContextManager[None]:
    """Opens each checkpoint only once in this block. Old graphs have one restore op for each variable."""
    return setting(_readers, {})


def _text(name: Any) -> str:
    return name if isinstance(name, str) else str(name, "utf-8", "surrogateescape")


def _bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def _shape(proto: Any) -> tuple[int, ...]:
    return tuple([dim.size for dim in proto.dim])


def _extents(proto: Any) -> Extents:
    return [(extent.start, extent.length if extent.HasField("length") else -1) for extent in proto.extent]


def _bounds(extents: Extents, shape: tuple[int, ...]) -> list[tuple[int, int]]:
    bounds = [(0, size) if length < 0 else (start, start + length) for (start, length), size in zip(extents, shape)]
    if len(extents) != len(shape) or not all(0 <= a <= b <= size for (a, b), size in zip(bounds, shape)):
        raise invalid(f"the starts and lengths {list(extents)} do not lie within the shape {list(shape)}.")
    return bounds


def _sizes(bounds: list[tuple[int, int]]) -> tuple[int, ...]:
    return tuple([stop - start for start, stop in bounds])


def _window(inner: list[tuple[int, int]], outer: list[tuple[int, int]]) -> tuple[slice, ...]:
    return tuple([slice(start - origin, stop - origin) for (start, stop), (origin, _) in zip(inner, outer)])


def _part_key(name: str, extents: Extents) -> bytes:
    """The key of a part, in a code whose bytes sort as its fields do."""
    escaped = re.sub(b"[\0\xff]", lambda match: match[0] + bytes([match[0][0] ^ 0xFF]), _bytes(name))
    rank = bytes([1, len(extents)] if extents else [0])
    return b"".join([b"\0", escaped, b"\0\1", rank, *(_sortable(number) for extent in extents for number in extent)])


def _sortable(number: int) -> bytes:
    """Two's complement in as few bytes as fit, with one leading bit flipped for each byte."""
    size = max(number, ~number).bit_length() // 7 + 1
    return (number % 256**size ^ (2**size - 1) << 7 * size).to_bytes(size, "big")
