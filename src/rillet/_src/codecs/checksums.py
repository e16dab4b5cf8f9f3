"""The masked CRC32C that TensorFlow's files carry."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

_MASK_OFFSET = 0xA282EAD8


def masked_crc(*chunks: Any) -> int:
    """The checksum of bytes or flat `uint8` arrays, taken as one."""
    return mask(functools.reduce(extend_crc, chunks, 0))


def masked_crcs(items: Sequence[bytes]) -> Any:
    """The checksum of each item, in an array."""
    import google_crc32c

    return mask(np.fromiter(map(google_crc32c.value, items), np.int64, len(items)))


def extend_crc(crc: int, chunk: Any) -> int:
    import google_crc32c

    return google_crc32c.extend(crc, chunk)


def mask(crc: Any) -> Any:
    return ((crc >> 15 | crc << 17) + _MASK_OFFSET) & 0xFFFFFFFF
