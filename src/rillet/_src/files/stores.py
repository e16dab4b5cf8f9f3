"""Directories on top of a flat store of named objects, and the store in memory."""

from __future__ import annotations

import bisect
import errno
import io
import itertools
import shutil
import threading
import time
from collections.abc import Iterator
from typing import IO, Any, NoReturn

from rillet._src.files.failures import failure
from rillet._src.files.interface import CHUNK, FileStatistics, Filesystem
from rillet._src.files.paths import parents
from rillet._src.files.streams import RangeReader, Writer


def as_prefix(path: str) -> str:
    return path if path.endswith("/") else f"{path}/"


class ObjectStore(Filesystem):
    """A directory exists through its contents, or through a marker: an empty object whose name ends in a slash."""

    def _head(self, path: str) -> FileStatistics | None:
        raise NotImplementedError

    def _list(self, prefix: str, limit: int | None = None) -> list[str]:
        """What follows `prefix` in the objects' names, up to and with the next slash. The marker gives ""."""
        raise NotImplementedError

    def _put(self, path: str, contents: IO[bytes]) -> None:
        raise NotImplementedError

    def _delete(self, path: str) -> None:
        raise NotImplementedError

    def _copy(self, path: str, target: str) -> None:
        raise NotImplementedError

    def _is_root(self, path: str) -> bool:
        return next(parents(path), None) is None

    def _find(self, path: str) -> FileStatistics | None:
        found = None if self._is_root(path) else self._head(path)
        return found or (FileStatistics(is_directory=True) if self.is_directory(path) else None)

    def _no_file(self, path: str) -> NoReturn:
        """Says why there is no object at `path`."""
        self._check_writable(path)
        raise failure(errno.ENOENT, path)

    def is_directory(self, path: str) -> bool:
        return bool(self._list(as_prefix(path), 1))

    def stat(self, path: str) -> FileStatistics:
        return self._find(path) or self._no_file(path)

    def children(self, path: str) -> list[str]:
        names = self._list(as_prefix(path))
        if not names and not self.stat(path).is_directory:
            raise failure(errno.ENOTDIR, path)
        return [name for name in names if name.strip("/")]

    def create_dir(self, path: str) -> None:
        if self.exists(path):
            raise failure(errno.EEXIST, path)
        self._check_parents(path)
        self._put(as_prefix(path), io.BytesIO())

    def delete_file(self, path: str) -> None:
        if self._is_root(path) or self._head(path) is None:
            self._no_file(path)
        self._delete(path)

    def delete_dir(self, path: str) -> None:
        if self.children(path):
            raise failure(errno.ENOTEMPTY, path)
        if not self._is_root(path):
            self._delete(as_prefix(path))

    def copy(self, path: str, target: str) -> None:
        self.size(path)
        if path != target:
            self._check_writable(target)
            self._copy(path, target)

    def _check_parents(self, path: str) -> None:
        parent = next(parents(path), None)
        if parent and not self.is_directory(parent):  # The usual case takes one request.
            super()._check_parents(path)

    def _unlink(self, path: str) -> bool:
        is_file = not self._is_root(path) and self._head(path) is not None
        if is_file:
            self._delete(path)
        elif not self.is_directory(path):
            raise failure(errno.ENOENT, path)
        return is_file

    def _move_file(self, path: str, target: str) -> None:
        self._copy(path, target)
        self._delete(path)


class _Blob:
    def __init__(self, data: Any = b"") -> None:
        self.data, self.changed = bytearray(data), time.time_ns()

    def extend(self, data: memoryview) -> None:
        self.data += data
        self.changed = time.time_ns()


class MemoryFilesystem(ObjectStore):
    """Files in this process's memory. A reader sees what is appended, and keeps its file if that is replaced."""

    def __init__(self) -> None:
        self._blobs: dict[str, _Blob] = {}
        self._names: list[str] = []  # Sorted, so that a directory is a range.
        self._lock = threading.RLock()

    def open(self, path: str, mode: str) -> Any:
        if mode == "r":
            data = (self._blobs.get(path) or self._no_file(path)).data
            return io.BufferedReader(RangeReader(data.__len__, lambda start, stop: data[start:stop]))
        with self._lock:
            self._check_writable(path)
            blob = self._blobs[path] if mode == "a" and path in self._blobs else self._set(path, _Blob())
        return Writer(blob.extend, len(blob.data))

    def is_directory(self, path: str) -> bool:
        return self._is_root(path) or super().is_directory(path)

    def children(self, path: str) -> list[str]:
        return [name.rstrip("/") for name in super().children(path)]

    def receive(self, path: str, source: IO[bytes]) -> None:
        self._check_writable(path)
        self._put(path, source)

    def rename(self, path: str, target: str) -> None:
        with self._lock:
            if self._check_rename(path, target):
                for name in [path] if path in self._blobs else list(self._under(as_prefix(path))):
                    self._set(target + name[len(path) :], self._blobs[name])
                    self._delete(name)

    def _under(self, prefix: str) -> Iterator[str]:
        places = range(bisect.bisect_left(self._names, prefix), len(self._names))
        return itertools.takewhile(lambda name: name.startswith(prefix), map(self._names.__getitem__, places))

    def _set(self, path: str, blob: _Blob) -> _Blob:
        with self._lock:
            if path not in self._blobs:
                bisect.insort(self._names, path)
            self._blobs[path] = blob
        return blob

    def _head(self, path: str) -> FileStatistics | None:
        blob = self._blobs.get(path)
        return FileStatistics(len(blob.data), blob.changed) if blob else None

    def _list(self, prefix: str, limit: int | None = None) -> list[str]:
        with self._lock:
            names = itertools.islice(self._under(prefix), limit)
            return list(dict.fromkeys("".join(name[len(prefix) :].partition("/")[:2]) for name in names))

    def _put(self, path: str, contents: IO[bytes]) -> None:
        blob = _Blob()
        shutil.copyfileobj(contents, Writer(blob.extend), CHUNK)
        self._set(path, blob)

    def _delete(self, path: str) -> None:
        with self._lock:
            if self._blobs.pop(path, None):
                del self._names[bisect.bisect_left(self._names, path)]

    def _copy(self, path: str, target: str) -> None:
        self._set(target, _Blob((self._blobs.get(path) or self._no_file(path)).data))
