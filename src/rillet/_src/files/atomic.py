"""Replaces files so that a failure at any moment leaves the old or the new state, whole.

That covers a power cut too: new state reaches the disk before it takes the place of old. A first save does not wait.
"""

from __future__ import annotations

import errno
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from rillet._src.core.errors import NotFoundError, OpError
from rillet._src.files import filesystem
from rillet._src.files.failures import reporting
from rillet._src.files.filesystem import open_binary, rename, rmtree
from rillet._src.files.paths import is_local, join, split

_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EPERM, errno.EXDEV, errno.EMLINK)


def replace(source: str, target: str) -> None:
    """Renames a file, over `target` if that exists."""
    rename(source, target, overwrite=True)


def sync(*paths: str) -> None:
    """Waits until these local files, or the names in these folders, are on the disk."""
    for path in filter(is_local, paths):
        if os.path.islink(path) and not os.path.isdir(path):
            continue
        with reporting(path):
            try:
                descriptor = os.open(path or ".", os.O_RDONLY if os.name == "posix" else os.O_RDWR)
            except PermissionError:  # As for any folder on Windows.
                continue
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
            finally:
                os.close(descriptor)


def start_sync(file: Any, count: int) -> None:
    """Sends the last `count` bytes written on their way to the disk, so that a later `sync` has less to wait for."""
    if hasattr(os, "posix_fadvise") and isinstance(file, io.BufferedWriter):
        with suppress(OSError):  # It is only advice.
            os.posix_fadvise(file.fileno(), file.tell() - count, count, os.POSIX_FADV_DONTNEED)


def discard(path: str) -> None:
    """Removes a file or a whole folder, if there is one."""
    with suppress(NotFoundError):
        rmtree(path)


def tidy(*paths: str) -> None:
    """Removes what no state needs any more. A failure to do so is no failure of the save."""
    for path in paths:
        with suppress(OpError):
            discard(path)


@contextmanager
def _temporary(path: str) -> Iterator[str]:
    """A name that becomes `path` if the block succeeds. It is always the same, so leftovers do not pile up."""
    folder, name = split(path)
    temporary = join(folder, f".{name}.tmp")
    discard(temporary)  # It may be a hard link to a file in use.
    try:
        yield temporary
        replaces = is_local(path) and os.path.lexists(path)
        if replaces:
            sync(temporary)
        replace(temporary, path)
        if replaces:
            sync(folder)  # The caller may now delete what the old file referred to.
    except BaseException:
        tidy(temporary)
        raise


@contextmanager
def writing(path: str) -> Iterator[Any]:
    """A binary file that appears at `path` only when it is complete."""
    place = nullcontext(path) if filesystem.writes_whole(path) else _temporary(path)
    with place as name, reporting(path), open_binary(name, "w") as file:
        yield file


def write_bytes(path: str, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


def copy(source: str, target: str) -> None:
    if filesystem.writes_whole(target):
        filesystem.copy(source, target, overwrite=True)
        return
    with reporting(source), open_binary(source) as original, writing(target) as file:
        shutil.copyfileobj(original, file, 1 << 22)


def link(source: str, target: str) -> None:
    """Gives `target` the contents of `source`, without a copy where the filesystem has hard links."""
    if not is_local(source):
        copy(source, target)
        return
    with _temporary(target) as temporary, reporting(target):
        try:
            os.link(source, temporary, follow_symlinks=False)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
            shutil.copy2(source, temporary, follow_symlinks=False)
    tidy(temporary)  # A rename does nothing if both names are links to one file.
