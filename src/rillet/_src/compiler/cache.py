"""The disk cache of compiled stages. It only saves time: whatever goes wrong with it, the caller compiles."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np

_LARGEST = 1 << 30
_DIGEST = hashlib.sha256().digest_size
_TRIM_EVERY = 32 << 20
_is_off = ContextVar("is_off", default=False)
_written = _TRIM_EVERY  # So that the first write of a process trims.


@contextlib.contextmanager
def turned_off() -> Iterator[None]:
    token = _is_off.set(True)
    try:
        yield
    finally:
        _is_off.reset(token)


def folder() -> Path | None:
    return None if _is_off.get() else _folder()


@functools.cache
def _folder() -> Path | None:
    """`RILLET_CACHE`, where an empty value turns the cache off, or else the user's cache folder."""
    chosen = os.environ.get("RILLET_CACHE")
    if chosen == "":
        return None
    try:
        path = Path(chosen) if chosen else Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rillet")
        path = path / "compiled"
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError):
        return None
    # What is here gets executed, so nobody else may be able to write it.
    is_private = not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
    return path if is_private else None


@functools.cache
def _versions() -> str:
    """Ops' definitions are compiled in too, so any change to the package's source is a new compiler."""
    root, stamps = Path(__file__).parents[1], []
    for directory, subdirectories, names in os.walk(root):
        subdirectories[:] = sorted(name for name in subdirectories if name != "__pycache__")
        for name in sorted(names):
            status = os.stat(os.path.join(directory, name))
            stamps.append((name, status.st_size, status.st_mtime_ns))
    return repr([sys.version, llvmlite.__version__, np.__version__, stamps])


def key_of(*parts: Any) -> str:
    return hashlib.sha256(repr([_versions(), parts]).encode()).hexdigest()


def _checksum(key: str, data: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(data)
    return digest.digest()


def read(key: str) -> bytes | None:
    root = folder()
    if root is None:
        return None
    try:
        stored = (root / key).read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(root / key)  # Trimming spares what was used lately.
    return stored[_DIGEST:] if stored[:_DIGEST] == _checksum(key, memoryview(stored)[_DIGEST:]) else None


def write(key: str, data: bytes) -> None:
    global _written
    root = folder()
    if root is None or len(data) > _LARGEST // 4:
        return
    partial = root / f"{key}.{os.getpid()}.{threading.get_ident()}"
    try:
        partial.write_bytes(_checksum(key, data) + data)
        partial.replace(root / key)
        _written += len(data)
        if _written >= _TRIM_EVERY:
            _written = 0
            _trim(root)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()


def _trim(root: Path) -> None:
    entries = sorted(((entry.stat(), entry.path) for entry in os.scandir(root)), key=lambda pair: -pair[0].st_mtime)
    total = 0
    for status, path in entries:
        total += max(status.st_size, 1 << 16)  # Bounds the number of files as well.
        if total > _LARGEST:
            os.unlink(path)
