"""WAV files of 16-bit samples."""

from __future__ import annotations

import struct
from collections.abc import Iterator

import numpy as np

from rillet._src.core.errors import invalid
from rillet._src.core.specs import Array

_CHUNK = struct.Struct("<4sI")
_FORMAT = struct.Struct("<HHIIHH")  # Encoding, channels, frames a second, bytes a second, bytes a frame, sample bits.
_PCM, _EXTENSIBLE = 1, 0xFFFE


def _chunks(contents: bytes) -> Iterator[tuple[bytes, memoryview]]:
    start = 12
    while start + _CHUNK.size <= len(contents):
        name, size = _CHUNK.unpack_from(contents, start)
        start += _CHUNK.size
        if start + size > len(contents):
            raise invalid(f"the WAV chunk {name!r} claims {size} bytes, but only {len(contents) - start} remain.")
        yield name, memoryview(contents)[start : start + size]
        start += size + size % 2


def _channels_and_rate(chunk: memoryview) -> tuple[int, int]:
    if len(chunk) < _FORMAT.size:
        raise invalid(f"the WAV format chunk has {len(chunk)} bytes, but needs {_FORMAT.size}.")
    encoding, channels, rate, _, frame_size, bits = _FORMAT.unpack_from(chunk)
    if encoding == _EXTENSIBLE:
        encoding = int.from_bytes(chunk[24:26], "little")
    if encoding != _PCM or bits != 16:
        raise invalid(f"only 16-bit PCM (encoding 1) is read, but this WAV file has encoding {encoding}, {bits} bits.")
    if channels == 0 or frame_size != 2 * channels or rate >= 2**31:
        raise invalid(f"the WAV header is damaged: {channels} channels, {frame_size} bytes a frame, rate {rate}.")
    return channels, rate


def decode(contents: bytes) -> tuple[Array, int]:
    """The int16 `[samples, channels]` of a file, and its sample rate."""
    if contents[:4] != b"RIFF" or contents[8:12] != b"WAVE":
        raise invalid(f"a WAV file starts with 'RIFF', a size and 'WAVE', but this starts with {contents[:12]!r}.")
    channels = rate = 0
    for name, chunk in _chunks(contents):
        if name == b"fmt ":
            channels, rate = _channels_and_rate(chunk)
        elif name == b"data" and channels:
            return np.frombuffer(chunk, "<i2", len(chunk) // (2 * channels) * channels).reshape(-1, channels), rate
    raise invalid("the WAV file has no format chunk followed by a data chunk.")


def encode(samples: Array, rate: int) -> bytes:
    channels, size = samples.shape[1], 2 * samples.size
    if not (0 < channels < 2**15 and 0 < rate * channels < 2**31 and size < 2**32 - 44):
        raise invalid(f"a WAV file cannot hold {len(samples)} samples of {channels} channels at rate {rate}.")
    header = _CHUNK.pack(b"RIFF", 36 + size) + b"WAVE" + _CHUNK.pack(b"fmt ", _FORMAT.size)
    header += _FORMAT.pack(_PCM, channels, rate, 2 * channels * rate, 2 * channels, 16) + _CHUNK.pack(b"data", size)
    return header + samples.astype("<i2").tobytes()
