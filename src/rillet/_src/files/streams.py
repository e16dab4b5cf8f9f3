"""Python's file objects on top of less."""

from __future__ import annotations

import atexit
import functools
import io
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO, Any

from rillet._src.core import errors
from rillet._src.files.failures import reporting


class _Raw(io.RawIOBase):
    def _take(self, count: int) -> Any:
        raise NotImplementedError

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class RangeReader(_Raw):
    """Reads through `fetch(start, stop)`, which gets only ranges within `size()` and returns all of them."""

    def __init__(self, size: Callable[[], int], fetch: Callable[[int, int], Any]) -> None:
        self._size, self._fetch, self._position = size, fetch, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (self._size() if whence == os.SEEK_END else self._position if whence else 0)
        if position < 0:
            raise errors.invalid(f"cannot seek to the position {position}.")
        self._position = position
        return position

    def _take(self, count: int) -> Any:
        stop = min(self._position + count, self._size())
        data = self._fetch(self._position, stop) if stop > self._position else b""
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return bytes(self._take(sys.maxsize))


class Writer(io.BufferedIOBase):
    """Passes on each write at once."""

    def __init__(self, write: Callable[[memoryview], object], position: int = 0) -> None:
        self._write, self._position = write, position

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        if self.closed:
            raise errors.FailedPreconditionError.of("the file is closed.")
        view = memoryview(data)
        if view.nbytes:
            self._write(view.cast("B"))
            self._position += view.nbytes
        return view.nbytes


@functools.cache
def _open_uploads() -> weakref.WeakSet[Upload]:
    """They are closed at exit, while the threads of their clients still run."""
    uploads: weakref.WeakSet[Upload] = weakref.WeakSet()

    @atexit.register
    def close_all() -> None:
        with ExitStack() as stack:
            for upload in list(uploads):
                stack.callback(upload.close)

    return uploads


class Upload(Writer):
    """Collects writes, and calls `publish(contents)` on each flush, but not at the end of a block that fails."""

    def __init__(self, contents: IO[bytes], publish: Callable[[IO[bytes]], None], position: int = 0) -> None:
        super().__init__(self._collect, position)
        self._contents, self._publish = contents, publish
        self._is_pending = not position
        _open_uploads().add(self)

    def _collect(self, data: memoryview) -> None:
        self._contents.write(data)
        self._is_pending = True

    def flush(self) -> None:
        if self._is_pending and not self.closed and not sys.is_finalizing():
            try:
                self._contents.seek(0)
                self._publish(self._contents)
            finally:
                self._contents.seek(0, os.SEEK_END)
            self._is_pending = False

    def close(self) -> None:
        with self._contents if not self.closed else io.BytesIO():
            super().close()

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._is_pending &= kind is None
        self.close()


class _Foreign(_Raw):
    """A file that another library made, which may lack methods, fail in its own ways or stop short."""

    def __init__(self, file: Any, path: str, mode: str) -> None:
        self._file, self._path, self._mode = file, path, mode

    def _call(self, method: str, *args: Any) -> Any:
        if not hasattr(self._file, method):
            raise errors.UnimplementedError.of(f"{self._path}: {type(self._file).__name__} has no `{method}`.")
        with reporting(self._path, Exception):
            return getattr(self._file, method)(*args)

    def readable(self) -> bool:
        return self._mode == "r"

    def writable(self) -> bool:
        return self._mode != "r"

    def seekable(self) -> bool:
        return self.readable()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = self._call("seek", offset, whence)
        return self.tell() if position is None else position

    def tell(self) -> int:
        return self._call("tell") if hasattr(self._file, "tell") or self.writable() else self._call("seek", 0, 1)

    def _take(self, count: int) -> bytes:
        data, size = self._call("read", count), getattr(self._file, "size", None)
        if count and not data and isinstance(size, int) and self.tell() < size:
            raise errors.DataLossError.of(f"{self._path} ended after {self.tell()} of its {size} bytes.")
        return data

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._take(1 << 24), b""))

    def write(self, data: Any) -> int:
        data = memoryview(data).tobytes()
        count = self._call("write", data)
        if count is not None and count < len(data):
            raise errors.ResourceExhaustedError.of(f"{self._path} took only {count} of {len(data)} bytes.")
        return len(data)

    def flush(self) -> None:
        if self.writable() and hasattr(self._file, "flush"):
            self._call("flush")

    def close(self) -> None:
        if not self.closed:
            try:
                super().close()
            finally:
                if hasattr(self._file, "close"):
                    self._call("close")


def as_stream(file: Any, path: str, mode: str) -> Any:
    if isinstance(file, io.BufferedReader | io.BufferedWriter | Writer):
        return file
    return io.BufferedReader(_Foreign(file, path, mode), 1 << 16) if mode == "r" else _Foreign(file, path, mode)
