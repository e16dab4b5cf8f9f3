"""Operations on any path. Each checks the access, and asks the scheme's filesystem. Only `glob` reads patterns."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from rillet._src.core import errors
from rillet._src.files import access, patterns
from rillet._src.files.failures import reporting
from rillet._src.files.interface import MISSING, FileStatistics, Filesystem
from rillet._src.files.paths import as_path, join, normalize, scheme_of
from rillet._src.files.schemes import get_filesystem


def _locate(path: Any, writing: bool = False) -> tuple[Filesystem, str]:
    path = as_path(path)
    access.check(path, writing)
    return get_filesystem(scheme_of(path)), normalize(path)


def exists(path: Any) -> bool:
    """Whether there is a file or a folder at `path`."""
    filesystem, path = _locate(path)
    return filesystem.exists(path)


def isdir(path: Any) -> bool:
    """Whether there is a folder at `path`."""
    try:
        filesystem, path = _locate(path)
    except errors.UnimplementedError:  # Unlike `exists`, TensorFlow's takes an unknown scheme calmly.
        return False
    return filesystem.is_directory(path)


def stat(path: Any) -> FileStatistics:
    """The `length`, `mtime_nsec` and `is_directory` of a file or a folder."""
    filesystem, path = _locate(path)
    return filesystem.stat(path)


def children(path: Any) -> list[str]:
    """The names in a folder. In object storage, those of folders end in a slash."""
    filesystem, path = _locate(path)
    try:
        return filesystem.children(path)
    except MISSING:
        raise errors.NotFoundError.of(f"{path}: No such directory.") from None


def listdir(path: Any) -> list[str]:
    """The names in a folder, without slashes."""
    return [name.rstrip("/") for name in children(path)]


def walk(
    top: Any, topdown: bool = True, onerror: Callable[[errors.OpError], object] | None = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yields each folder under `top` with the names of its folders and of its files, as `os.walk` does."""
    top = os.fsdecode(top)
    try:
        names = children(top)
    except errors.NotFoundError as error:
        if onerror:
            onerror(error)
        return
    folders: list[str] = []
    files: list[str] = []
    is_marked = _locate(top)[0].marks_directories
    for name in names:
        (folders if name.endswith("/") or (not is_marked and isdir(join(top, name))) else files).append(name)
    if topdown:
        yield top, folders, files
    for name in folders:
        yield from walk(join(top, name), topdown, onerror)
    if not topdown:
        yield top, folders, files


def glob(pattern: Any) -> list[str]:
    """The paths that match a pattern, sorted. For several patterns, those of each in turn."""
    if not isinstance(pattern, str | bytes | os.PathLike):
        return [path for each in pattern for path in glob(each)]

    def names_in(folder: str) -> list[str]:
        return _locate(folder)[0].names_in(folder)

    path = as_path(pattern)
    with access.checked_pattern(path):
        found = patterns.matches(path, exists, names_in) if access.is_confined() else _locate(path)[0].glob(path)
    start = os.fsdecode(pattern).removesuffix(path)
    return [start + each for each in found]


def mkdir(path: Any) -> None:
    """Creates a folder, unless something is there."""
    filesystem, path = _locate(path, writing=True)
    with suppress(errors.AlreadyExistsError):
        filesystem.create_dir(path)


def makedirs(path: Any) -> None:
    """Creates a folder and its parents, unless they exist."""
    filesystem, path = _locate(path, writing=True)
    filesystem.create_dirs(path)


def remove(path: Any) -> None:
    """Removes a file."""
    filesystem, path = _locate(path, writing=True)
    filesystem.delete_file(path)


def rmtree(path: Any) -> None:
    """Removes a file, or a folder with all in it. A link goes, and what it leads to stays."""
    filesystem, path = _locate(path, writing=True)
    filesystem.delete_recursively(path)


def _destination(path: Any, overwrite: bool) -> tuple[Filesystem, str]:
    filesystem, path = _locate(path, writing=True)
    if not overwrite and filesystem.exists(path):
        raise errors.AlreadyExistsError.of(f"{path} exists. Pass `overwrite=True` to replace it.")
    return filesystem, path


def copy(src: Any, dst: Any, overwrite: bool = False) -> None:
    """Copies a file, to any filesystem. A failure leaves `dst` as it was."""
    (origin, src), (filesystem, dst) = _locate(src), _destination(dst, overwrite)
    if origin is filesystem:
        filesystem.copy(src, dst)
        return
    with reporting(src), origin.stream(src, "r") as source:
        filesystem.receive(dst, source)


def rename(src: Any, dst: Any, overwrite: bool = False) -> None:
    """Moves a file or a folder within one filesystem."""
    (origin, src), (filesystem, dst) = _locate(src, writing=True), _destination(dst, overwrite)
    if origin is not filesystem:
        raise errors.UnimplementedError.of(f"{src} and {dst} are on different filesystems. Copy, and then remove.")
    filesystem.rename(src, dst)


def writes_whole(path: Any) -> bool:
    """Whether nobody can see a file there half written."""
    return _locate(path, writing=True)[0].writes_whole


def open_binary(path: Any, mode: str = "r") -> Any:
    """A binary file object, in mode `r`, `w` or `a`. Use it under `reporting(path)`."""
    filesystem, path = _locate(path, writing=mode != "r")
    return filesystem.stream(path, mode)


def read_bytes(path: Any, longest: int | None = None) -> bytes:
    """All of a file. One of more than `longest` bytes is refused unread."""

    def read() -> bytes:
        with reporting(as_path(path)), open_binary(path) as file:
            if longest is not None and file.seekable():
                if (length := file.seek(0, 2)) > longest:
                    raise errors.DataLossError.of(f"{path} has {length:,} bytes, but its format holds {longest:,}.")
                file.seek(0)
            return file.read()

    try:
        return read()
    except errors.AbortedError:  # It was replaced just then, as a file that is polled may be.
        return read()


def write_bytes(path: Any, data: bytes) -> None:
    with reporting(as_path(path)), open_binary(path, "w") as file:
        file.write(data)
