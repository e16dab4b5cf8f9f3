"""Local paths use the standard library, and other URI schemes fsspec. A path is never read as a pattern."""

from __future__ import annotations

import errno
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rillet._src.core import errors
from rillet._src.files import access
from rillet._src.files.paths import as_path, is_local

_ERRORS: dict[int | None, type[errors.OpError]] = {
    errno.ENOENT: errors.NotFoundError,
    errno.EEXIST: errors.AlreadyExistsError,
    errno.ENAMETOOLONG: errors.InvalidArgumentError,
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], errors.PermissionDeniedError),
    **dict.fromkeys([errno.EISDIR, errno.ENOTDIR, errno.ENOTEMPTY], errors.FailedPreconditionError),
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE], errors.ResourceExhaustedError),
}
# fsspec raises these classes without a number.
_NUMBERS = {
    FileNotFoundError: errno.ENOENT,
    FileExistsError: errno.EEXIST,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
}


def _remote(path: str) -> tuple[Any, str]:
    import fsspec

    scheme, _, rest = path.partition("://")
    scheme = "memory" if scheme == "ram" else scheme
    try:
        return fsspec.filesystem(scheme), f"{scheme}://{rest}"
    except (ImportError, ValueError) as error:
        raise errors.UnimplementedError.of(f"{path}: there is no filesystem for {scheme}://: {error}") from None


@contextmanager
def reporting(path: str) -> Iterator[None]:
    """Turns the system's errors about `path` into TensorFlow's."""
    try:
        yield
    except OSError as error:
        number = _NUMBERS.get(type(error), error.errno)
        reason = os.strerror(number) if number else str(error)
        raise _ERRORS.get(number, errors.UnknownError).of(f"{path}: {reason}.") from None


def _ask(question: str, path: Any) -> bool:
    path = as_path(path)
    access.check(path)
    if is_local(path):
        return getattr(os.path, question)(path)
    filesystem, uri = _remote(path)
    with reporting(path):
        return getattr(filesystem, question)(uri)


def exists(path: Any) -> bool:
    """Whether there is a file or a folder at `path`."""
    return _ask("exists", path)


def isdir(path: Any) -> bool:
    """Whether there is a folder at `path`."""
    return _ask("isdir", path)


def listdir(path: Any) -> list[str]:
    """The names in a folder."""
    path = as_path(path)
    if not isdir(path):
        raise errors.NotFoundError.of(f"{path}: No such directory.")
    with reporting(path):
        if is_local(path):
            return os.listdir(path)
        filesystem, uri = _remote(path)
        return [posixpath.basename(name.rstrip("/")) for name in filesystem.ls(uri, detail=False)]


def makedirs(path: Any) -> None:
    """Creates a folder and its parents, unless they exist."""
    path = as_path(path)
    access.check(path, writing=True)
    with reporting(path):
        if is_local(path):
            os.makedirs(path or ".", exist_ok=True)
        else:
            filesystem, uri = _remote(path)
            filesystem.makedirs(uri, exist_ok=True)


def open_binary(path: Any, mode: str = "r") -> Any:
    """A binary file object. Use it under `reporting(path)`."""
    path = as_path(path)
    access.check(path, writing=mode != "r")
    with reporting(path):
        if is_local(path):
            return open(path, f"{mode}b")
        filesystem, uri = _remote(path)
        return filesystem.open(uri, f"{mode}b")


def read_bytes(path: Any) -> bytes:
    with reporting(as_path(path)), open_binary(path) as file:
        return file.read()


def write_bytes(path: Any, data: bytes) -> None:
    with reporting(as_path(path)), open_binary(path, "w") as file:
        file.write(data)
