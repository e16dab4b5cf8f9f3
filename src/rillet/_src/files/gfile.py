"""`GFile`: a file on any filesystem."""

from __future__ import annotations

import codecs
import io
import os
from collections.abc import Iterator
from typing import Any, Self

from rillet._src.core import errors
from rillet._src.files.failures import reporting, translated
from rillet._src.files.filesystem import open_binary, stat
from rillet._src.files.paths import as_path

_MODES = ("r", "w", "a", "r+", "w+", "a+")


class GFile:
    """A file that is opened on first use. Text is UTF-8, and positions count bytes.

    As in TensorFlow, reading and writing are separate: `seek` moves only the reader, writes go to the end, and the
    first write empties the file unless the mode is `a` or `a+`.
    """

    def __init__(self, name: Any, mode: str = "r") -> None:
        self.name, self.mode = os.fspath(name), mode
        self._path, self._access = as_path(name), os.fsdecode(mode).replace("b", "")
        if self._access not in _MODES:
            raise errors.invalid(f"the mode is {mode!r}, but must be one of {', '.join(_MODES)}, with or without b.")
        self._is_text = "b" not in os.fsdecode(mode)
        self._reader: Any = None
        self._writer: Any = None
        self._resume = 0  # Where reading goes on after a write.
        self.closed = False

    def _reading(self) -> Any:
        if self._reader is None:
            if self._access in ("w", "a"):
                raise errors.PermissionDeniedError.of(f"{self._path} is not open for reading.")
            self.flush()
            self._reader = open_binary(self._path)
            if self._resume:
                self._reader.seek(self._resume)
        return self._reader

    def _writing(self) -> Any:
        if self._writer is None:
            if self._access == "r":
                raise errors.PermissionDeniedError.of(f"{self._path} is not open for writing.")
            self._writer = open_binary(self._path, "a" if "a" in self._access else "w")
        return self._writer

    def read(self, n: int = -1) -> Any:
        """Up to `n` bytes, or all the rest. Text runs on to the end of its last character."""
        if n is not None and n < -1:
            raise errors.invalid(f"cannot read {n} bytes of {self._path}.")
        with reporting(self._path):
            data = self._reading().read(n)
            if not self._is_text:
                return data
            decoder = codecs.getincrementaldecoder("utf-8")()
            text = decoder.decode(data)
            while decoder.getstate()[0]:
                more = self._reader.read(1)
                text += decoder.decode(more, final=not more)
            return text

    def readline(self) -> Any:
        """The next line with its end. As in TensorFlow, a line of text loses its carriage returns."""
        try:
            line = (self._reader or self._reading()).readline()
        except OSError as error:  # A `with` block would take most of the time.
            raise translated(error, self._path) from None
        return line.decode().replace("\r", "") if self._is_text else line

    def readlines(self) -> list[Any]:
        return list(self)

    def write(self, file_content: Any) -> None:
        data = file_content.encode() if isinstance(file_content, str) else memoryview(file_content)
        try:
            if self._reader is not None:
                self._resume = self._reader.tell()
                self._reader.close()
                self._reader = None
            self._writing().write(data)
        except OSError as error:
            raise translated(error, self._path) from None

    def seek(self, offset: int | None = None, whence: int = 0, position: int | None = None) -> None:
        """Moves the reader. `position` is an old name of `offset`."""
        if (offset is None) == (position is None):
            raise TypeError("`seek` takes either `offset` or `position`.")
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise errors.invalid(f"`whence` is {whence!r}, but must be 0, 1 or 2.")
        with reporting(self._path):
            reader = self._reading()
            here, size = reader.tell(), reader.seek(0, os.SEEK_END)
            target = (0, here, size)[whence] + (offset or position or 0)
            reader.seek(target if 0 <= target <= size else here)
        if not 0 <= target <= size:
            kind = errors.InvalidArgumentError if target < 0 else errors.OutOfRangeError
            raise kind.of(f"cannot seek to {target} in {self._path}, which has {size} bytes.")

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        with reporting(self._path):
            return (self._writing() if self._access in ("w", "a") else self._reading()).tell()

    def size(self) -> int:
        self.flush()
        return stat(self._path).length

    def fileno(self) -> int:
        raise io.UnsupportedOperation("A GFile has no file descriptor.")

    def flush(self) -> None:
        """Makes all that was written so far visible to readers."""
        if self._writer is not None:
            with reporting(self._path):
                self._writer.flush()

    def close(self) -> None:
        try:
            if self._access in ("w", "a") and not self.closed:
                self._writing()  # A file that got no writes is still made.
            with reporting(self._path):
                for file in filter(None, (self._reader, self._writer)):
                    file.close()
        finally:
            self._reader, self._writer, self._resume, self.closed = None, None, 0, True

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        line = self.readline()
        if not line:
            raise StopIteration
        return line

    next = __next__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        # A block that fails before its first write leaves the old file alone.
        self.closed |= kind is not None
        self.close()
