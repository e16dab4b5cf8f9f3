"""Text and bytes, each from either."""

from __future__ import annotations

import os
from typing import Any


def _refusal(value: Any) -> TypeError:
    return TypeError(f"Expected text or bytes, but got {value!r}.")


def as_bytes(bytes_or_text: Any, encoding: str = "utf-8") -> bytes:
    if not isinstance(bytes_or_text, str | bytes | bytearray):
        raise _refusal(bytes_or_text)
    return bytes_or_text.encode(encoding) if isinstance(bytes_or_text, str) else bytes(bytes_or_text)


def as_text(bytes_or_text: Any, encoding: str = "utf-8") -> str:
    if not isinstance(bytes_or_text, str | bytes):
        raise _refusal(bytes_or_text)
    return bytes_or_text if isinstance(bytes_or_text, str) else bytes_or_text.decode(encoding)


def as_str_any(value: Any, encoding: str = "utf-8") -> str:
    return value.decode(encoding) if isinstance(value, bytes) else str(value)


def path_to_str(path: Any) -> Any:
    return as_str_any(os.fspath(path)) if isinstance(path, os.PathLike) else path
