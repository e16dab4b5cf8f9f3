"""Reads and writes the LevelDB tables that hold a checkpoint's index, or all of a checkpoint in the V1 format."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence

from rillet._src import files
from rillet._src.codecs.checksums import masked_crc
from rillet._src.codecs.tensors import read_varint
from rillet._src.core.errors import DataLossError

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_SIZE = 48
_BLOCK_SIZE = 1 << 14


def read_table(path: str, first_block: bool = False) -> dict[bytes, bytes]:
    """All the keys and values of a table, with each block's checksum verified."""
    with files.reporting(path), files.open_binary(path) as file:
        length = file.seek(0, 2)

        def block(handle: bytes, position: int = 0) -> bytes:
            offset, position = read_varint(handle, position)
            size, _ = read_varint(handle, position)
            if offset + size + 5 > length:
                raise ValueError("a block lies past the end of the file")
            file.seek(offset)
            data, compression, checksum = file.read(size), file.read(1), file.read(4)
            if masked_crc(data, compression) != int.from_bytes(checksum, "little"):
                raise ValueError("a block's checksum does not match")
            return data if compression == b"\0" else decompress(data)

        file.seek(max(length - _FOOTER_SIZE, 0))
        footer = file.read()
        try:
            if not footer.endswith(_MAGIC):
                raise ValueError("it does not end with a table's signature")
            # The footer locates a block of metadata, which is empty, and then the index.
            index = block(footer, read_varint(footer, read_varint(footer, 0)[1])[1])
            handles = [handle for _, handle in _entries(index)][: 1 if first_block else None]
            return {key: value for handle in handles for key, value in _entries(block(handle))}
        except ValueError as error:
            raise DataLossError.of(f"{path} is damaged, or is not a checkpoint: {error}.") from None


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)  # The rest only helps to search.
    key, position = b"", 0
    while position < end:
        shared, position = read_varint(block, position)
        unshared, position = read_varint(block, position)
        size, position = read_varint(block, position)
        key = key[:shared] + block[position : position + unshared]
        position += unshared + size
        yield key, block[position - size : position]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def encode_table(rows: Sequence[tuple[bytes, bytes]]) -> bytes:
    """The table of these keys and values, which are in order of key."""
    table = bytearray()

    def add_block(entries: Sequence[tuple[bytes, bytes]]) -> bytes:
        """Every key is stored whole, so a search may start at each."""
        block, starts = bytearray(), []
        for key, value in entries:
            starts.append(len(block))
            block += b"".join([b"\0", varint(len(key)), varint(len(value)), key, value])
        block += struct.pack(f"<{len(starts) or 1}II", *starts or [0], len(starts) or 1)
        handle = varint(len(table)) + varint(len(block))
        table.extend(block + b"\0" + masked_crc(bytes(block), b"\0").to_bytes(4, "little"))
        return handle

    index, first, size = [], 0, 0
    for position, (key, value) in enumerate(rows, 1):
        size += len(key) + len(value)
        if size >= _BLOCK_SIZE or position == len(rows):
            index.append((key, add_block(rows[first:position])))
            first, size = position, 0
    handles = add_block([]) + add_block(index)
    return bytes(table) + handles.ljust(_FOOTER_SIZE - len(_MAGIC), b"\0") + _MAGIC


def decompress(data: bytes) -> bytes:
    """Undoes Snappy. Only old checkpoints use it, mostly for a small index, so it is not worth a dependency."""
    size, position = read_varint(data, 0)
    output = bytearray()

    def take(count: int) -> int:
        nonlocal position
        position += count
        return int.from_bytes(data[position - count : position], "little")

    while position < len(data):
        upper, kind = divmod(take(1), 4)
        if kind == 0:
            length = (upper if upper < 60 else take(upper - 59)) + 1
            output += data[position : position + length]
            position += length
            continue
        length, distance = (upper % 8 + 4, upper // 8 * 256 + take(1)) if kind == 1 else (upper + 1, take(2 * kind - 2))
        if not 0 < distance <= len(output):
            raise ValueError("a compressed block refers to data before its start")
        start = len(output) - distance
        pattern = output[start : start + length]  # A copy that overlaps its own end repeats.
        output += (pattern * -(-length // len(pattern)))[:length]
    if len(output) != size:
        raise ValueError("a compressed block has the wrong length")
    return bytes(output)
