"""Paths and URIs as text."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from rillet._src.core import errors

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_FILE = re.compile(r"^(file://(localhost(?=/))?)+")
_QUERY = re.compile(r"([^?#]*)(.*)", re.DOTALL)


def as_path(path: Any) -> str:
    """A `str`, `bytes` or `pathlib` path as text. A `file://` URI becomes a plain path."""
    text = os.fsdecode(path)
    if "\0" in text:
        raise errors.invalid(f"the path {text!r} holds a zero byte.")
    return _FILE.sub("", text) if text.startswith("file://") else text


def scheme_of(path: str) -> str:
    """The scheme of a URI. A local path has the empty one."""
    match = _SCHEME.match(path)
    return match[1] if match else ""


def is_local(path: Any) -> bool:
    return not scheme_of(as_path(path))


def normalize(path: Any) -> str:
    """The path without `.`, `..`, doubled slashes or a last slash. As in TensorFlow, links play no part in this."""
    path = as_path(path)
    scheme = scheme_of(path)
    if not scheme:
        return path and os.path.normpath(path)
    rest, query = path[len(scheme) + 3 :], ""
    if scheme in ("http", "https"):
        rest, query = _QUERY.findall(rest)[0]
    host, _, rest = ("", "", rest) if scheme == "ram" else rest.partition("/")
    rest = posixpath.normpath("/" + rest.lstrip("/"))
    return f"ram://{rest[1:]}" if scheme == "ram" else f"{scheme}://{host}{rest}{query}"


def join(path: Any, *paths: Any) -> str:
    """Joins the parts of a path or a URI."""
    return (os.path if is_local(path) else posixpath).join(os.fsdecode(path), *map(os.fsdecode, paths))


def split(path: Any) -> tuple[str, str]:
    """The folder and the last part. The folder of a root is that root."""
    path = as_path(path)
    scheme = scheme_of(path)
    if not scheme:
        return os.path.split(path)
    rest = path[len(scheme) + 3 :]
    if scheme != "ram" and "/" not in rest:
        return path, ""
    folder, last = posixpath.split(rest)
    return f"{scheme}://{folder}", last


def parents(path: str) -> Iterator[str]:
    """The folders that hold a normalized path, from the nearest to the root."""
    while (parent := normalize(split(path)[0])) not in ("", path):
        yield parent
        path = parent
