"""The masked CRC32C that TensorFlow's files carry."""

from __future__ import annotations

from typing import Any

_MASK_OFFSET = 0xA282EAD8


def masked_crc(*chunks: Any) -> int:
    """The checksum of bytes or flat `uint8` arrays, taken as one."""
    import google_crc32c

    crc = 0
    for chunk in chunks:
        crc = google_crc32c.extend(crc, chunk)
    return ((crc >> 15 | crc << 17) + _MASK_OFFSET) & 0xFFFFFFFF
