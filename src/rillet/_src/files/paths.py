"""Paths and URIs as text."""

from __future__ import annotations

import os
import posixpath
import re
from typing import Any

from rillet._src.core import errors

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")


def as_path(path: Any) -> str:
    """A `str`, `bytes` or `pathlib` path as text. A `file://` URI becomes a plain path."""
    text = os.fsdecode(path)
    if "\0" in text:
        raise errors.invalid(f"the path {text!r} holds a zero byte.")
    return text.removeprefix("file://")


def is_local(path: Any) -> bool:
    return _SCHEME.match(as_path(path)) is None


def join(path: Any, *paths: Any) -> str:
    """Joins the parts of a path or a URI."""
    return (os.path if is_local(path) else posixpath).join(os.fsdecode(path), *map(os.fsdecode, paths))


def split(path: Any) -> tuple[str, str]:
    """The folder and the last part."""
    return (os.path if is_local(path) else posixpath).split(as_path(path))
