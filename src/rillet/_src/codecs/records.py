"""Files of records: TFRecords, lines and records of one length, each plain or compressed."""

from __future__ import annotations

import functools
import itertools
import struct
import zlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from rillet._src import files
from rillet._src.codecs.checksums import masked_crc, masked_crcs
from rillet._src.core.errors import DataLossError, FailedPreconditionError, invalid
from rillet._src.core.text import as_bytes, as_text

_CHUNK = 1 << 18
_WINDOW_BITS = {"": 0, "ZLIB": zlib.MAX_WBITS, "GZIP": zlib.MAX_WBITS + 16}
_HEADER, _FOOTER = 12, 4  # A record's length with the checksum of that, and the checksum of its data.


def _inflated(chunks: Iterator[bytes], bits: int, path: str) -> Iterator[bytes]:
    inflater = None
    try:
        for chunk in chunks:
            while chunk:
                inflater = inflater or zlib.decompressobj(bits)
                yield inflater.decompress(chunk, 4 * _CHUNK)
                # A file may be several compressed streams in a row.
                chunk, inflater = (inflater.unused_data, None) if inflater.eof else (inflater.unconsumed_tail, inflater)
        if inflater:
            yield inflater.flush()
    except zlib.error as error:
        raise DataLossError.of(f"{path}: the compressed data is damaged: {error}.") from None
    if inflater and not inflater.eof:
        raise DataLossError.of(f"{path}: the compressed data is truncated.")


def _chunks(path: str, compression: Any) -> Iterator[bytes]:
    bits = _WINDOW_BITS.get(as_text(compression))
    if bits is None:
        raise invalid(f"`compression_type` must be '', 'ZLIB' or 'GZIP', but is {compression!r}.")
    with files.reporting(path), files.open_binary(path) as file:
        chunks = iter(functools.partial(file.read, _CHUNK), b"")
        yield from _inflated(chunks, bits, path) if bits else chunks


@functools.lru_cache(maxsize=4096)
def _header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + struct.pack("<I", masked_crc(packed))


def read_records(path: Any, compression: Any = "") -> Iterator[list[bytes]]:
    """The records of a TFRecord file, in lists. Those before any damage come first."""
    path = files.as_path(path)
    pending: list[bytes] = []
    offset, missing = 0, _HEADER
    lengths: dict[bytes, int] = {}  # For the headers that have passed their check.
    for chunk in _chunks(path, compression):
        pending.append(chunk)
        missing -= len(chunk)
        if missing > 0:
            continue
        data, records, footers, position, damaged = b"".join(pending), [], [], 0, False
        size = len(data)
        while (end := position + _HEADER) <= size:
            header = data[position:end]
            length = lengths.get(header)
            if length is None:
                length = int.from_bytes(header[:8], "little")
                if damaged := header != _header(length):
                    break
                lengths[header] = length
            start, end = end, end + length + _FOOTER
            if end > size:
                break
            records.append(data[start : end - _FOOTER])
            footers.append(data[end - _FOOTER : end])
            position = end
        for wrong in np.flatnonzero(masked_crcs(records) != np.frombuffer(b"".join(footers), "<u4"))[:1]:
            records, damaged = records[:wrong], True
            position = sum(map(len, records)) + len(records) * (_HEADER + _FOOTER)
        yield records
        offset += position
        if damaged:
            raise DataLossError.of(f"{path}: the record at byte {offset} is corrupted. Is the compression type right?")
        pending, missing = [data[position:]], end - size
    if any(pending):
        raise DataLossError.of(f"{path}: the record at byte {offset} is truncated.")


def tf_record_iterator(path: Any, options: Any = None) -> Iterator[bytes]:
    """The records of a TFRecord file."""
    return itertools.chain.from_iterable(read_records(path, TFRecordOptions.get_compression_type_string(options)))


def read_lines(path: Any, compression: Any = "") -> Iterator[list[bytes]]:
    """The lines of a file, in lists. As in TensorFlow, every carriage return is dropped."""
    pending: list[bytes] = []
    for chunk in _chunks(files.as_path(path), compression):
        pending.append(chunk.replace(b"\r", b""))
        if b"\n" in chunk:
            *lines, rest = b"".join(pending).split(b"\n")
            pending = [rest]
            yield lines
    if any(pending):
        yield [b"".join(pending)]


def read_fixed(path: Any, compression: Any, size: int, header: int, footer: int) -> Iterator[list[bytes]]:
    """The records of `size` bytes between a file's header and footer, in lists."""
    if size < 1 or header < 0 or footer < 0:
        raise invalid(f"The sizes of a record, the header and the footer cannot be {size}, {header} and {footer}.")
    path, data = files.as_path(path), b""
    for chunk in _chunks(path, compression):
        data, header = data + chunk[header:], max(0, header - len(chunk))
        end = max(0, len(data) - footer) // size * size
        yield [data[start : start + size] for start in range(0, end, size)]
        data = data[end:]
    if header or len(data) != footer:
        raise invalid(f"{path}: what lies between the header and the footer is not a multiple of {size} bytes.")


class TFRecordCompressionType:
    NONE, ZLIB, GZIP = range(3)


class TFRecordOptions:
    """How a TFRecord file is compressed. The buffer sizes and the flush mode do not change what a reader gets."""

    def __init__(
        self,
        compression_type: Any = None,
        flush_mode: int | None = None,
        input_buffer_size: int | None = None,
        output_buffer_size: int | None = None,
        window_bits: int | None = None,
        compression_level: int | None = None,
        compression_method: int | None = None,
        mem_level: int | None = None,
        compression_strategy: int | None = None,
    ) -> None:
        self.get_compression_type_string(compression_type)
        self.compression_type, self.flush_mode, self.window_bits = compression_type, flush_mode, window_bits
        self.input_buffer_size, self.output_buffer_size = input_buffer_size, output_buffer_size
        self.compression_level, self.compression_method = compression_level, compression_method
        self.mem_level, self.compression_strategy = mem_level, compression_strategy

    @classmethod
    def get_compression_type_string(cls, options: Any) -> str:
        kind: Any = getattr(options, "compression_type", options) or ""
        name = dict(enumerate(_WINDOW_BITS)).get(kind, kind)
        if name not in _WINDOW_BITS:
            raise ValueError(f"The compression type must be '', 'ZLIB' or 'GZIP', but is {kind!r}.")
        return name

    def _compressor(self) -> Any:
        bits = _WINDOW_BITS[self.get_compression_type_string(self)]
        given: dict[str, Any] = {
            "level": self.compression_level, "method": self.compression_method, "wbits": self.window_bits or bits,
            "memLevel": self.mem_level, "strategy": self.compression_strategy,
        }  # fmt: skip
        return bits and zlib.compressobj(**{name: value for name, value in given.items() if value is not None})


class TFRecordWriter:
    """Writes records, each with its length and checksums."""

    _file: Any = None

    def __init__(self, path: Any, options: Any = None) -> None:
        options = options if isinstance(options, TFRecordOptions) else TFRecordOptions(options)
        self._path, self._compressor = files.as_path(path), options._compressor()
        self._records: list[bytes] = []
        self._size = 0
        self._file = files.open_binary(path, "w")

    def write(self, record: Any) -> None:
        if self._file is None:
            raise FailedPreconditionError.of(f"{self._path}: the writer is closed.")
        record = record if type(record) is bytes else as_bytes(record)
        self._records.append(record)
        self._size += len(record) + _HEADER
        if self._size >= _CHUNK:
            self._drain(zlib.Z_NO_FLUSH)

    def _drain(self, mode: int) -> None:
        records, self._records, self._size = self._records, [], 0
        footers = masked_crcs(records).astype("<u4").view("V4").tolist()
        data = b"".join([_header(len(record)) + record + footer for record, footer in zip(records, footers)])
        with files.reporting(self._path):
            self._file.write(
                self._compressor.compress(data) + self._compressor.flush(mode) if self._compressor else data
            )
            self._file.flush()

    def flush(self) -> None:
        if self._file is None:
            raise FailedPreconditionError.of(f"{self._path}: the writer is closed.")
        self._drain(zlib.Z_SYNC_FLUSH)

    def close(self) -> None:
        if self._file is not None:
            try:
                with files.reporting(self._path), self._file:
                    self._drain(zlib.Z_FINISH)
            finally:
                self._file = None

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
