"""`GFile`: a file on any filesystem."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, Self

from rillet._src.core import errors
from rillet._src.files.filesystem import open_binary, reporting
from rillet._src.files.paths import as_path

_MODES = ("r", "w", "a", "r+", "w+", "a+")


class GFile:
    """A file that is opened on first use. Text is UTF-8 with its line ends kept, and positions count bytes."""

    def __init__(self, name: Any, mode: str = "r") -> None:
        self.name, self.mode = os.fspath(name), mode
        self._path, self._access = as_path(name), mode.replace("b", "")
        if self._access not in _MODES:
            raise errors.invalid(f"the mode is {mode!r}, but must be one of {', '.join(_MODES)}, with or without b.")
        self._file: Any = None

    def _call(self, method: str, *args: Any) -> Any:
        if self._file is None:
            self._file = open_binary(self._path, self._access)
        with reporting(self._path):
            return getattr(self._file, method)(*args)

    def _read(self, method: str, *args: Any) -> Any:
        if self._access in ("w", "a"):
            raise errors.PermissionDeniedError.of(f"{self._path} is not open for reading.")
        data = self._call(method, *args)
        return data if "b" in self.mode else data.decode()

    def read(self, n: int = -1) -> Any:
        return self._read("read", n)

    def readline(self) -> Any:
        return self._read("readline")

    def readlines(self) -> list[Any]:
        return list(self)

    def write(self, file_content: Any) -> None:
        if self._access == "r":
            raise errors.PermissionDeniedError.of(f"{self._path} is not open for writing.")
        self._call("write", file_content.encode() if isinstance(file_content, str) else file_content)

    def seek(self, offset: int, whence: int = 0) -> None:
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise errors.invalid(f"`whence` is {whence!r}, but must be 0, 1 or 2.")
        self._call("seek", offset, whence)

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._call("tell")

    def size(self) -> int:
        position = self.tell()
        size = self._call("seek", 0, os.SEEK_END)
        self.seek(position)
        return size

    def flush(self) -> None:
        if self._file is not None:
            self._call("flush")

    def close(self) -> None:
        if self._file is not None:
            try:
                self._call("close")
            finally:
                self._file = None

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        line = self.readline()
        if not line:
            raise StopIteration
        return line

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
