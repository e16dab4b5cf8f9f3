"""Replaces files and folders so that a failure at any moment leaves the old or the new state, whole.

That covers a power cut too: new state reaches the disk before it takes the place of old. A first save does not wait.
"""

from __future__ import annotations

import ctypes
import errno
import io
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from rillet._src.core.errors import NotFoundError, OpError, PermissionDeniedError
from rillet._src.files import access, filesystem
from rillet._src.files.failures import reporting
from rillet._src.files.filesystem import exists, isdir, listdir, makedirs, open_binary, rename, rmtree
from rillet._src.files.paths import is_local, join, split

STAGING = ".rillet-staged"
_CURRENT_FOLDER, _EXCHANGE = -100, 2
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


def _sync_tree(folder: str) -> None:
    if is_local(folder):
        for inner, _, names in os.walk(folder, topdown=False):
            sync(*filter(os.path.isfile, (os.path.join(inner, name) for name in names)), inner)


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


def exchange(first: str, second: str) -> None:
    """Swaps two local folders in one step. Raises `OSError` where the system cannot."""
    library: Any = ctypes.CDLL(None, use_errno=True) if os.name == "posix" else None
    one, other = os.fsencode(first), os.fsencode(second)
    if hasattr(library, "renameat2"):
        failed = library.renameat2(_CURRENT_FOLDER, one, _CURRENT_FOLDER, other, _EXCHANGE)
    elif hasattr(library, "renamex_np"):
        failed = library.renamex_np(one, other, _EXCHANGE)
    else:
        raise OSError(errno.ENOSYS, "Folders cannot be exchanged")
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Folder:
    """A folder with one state, which a reader knows by a main file, and perhaps with other people's files too.

    Args:
        mains: The names that the main file may have, in the order in which a reader tries them.
        is_own: Whether a path in the folder is part of the state, and so goes with it.
    """

    def __init__(self, path: str, mains: tuple[str, ...], is_own: Callable[[str], bool]) -> None:
        self.path, self.mains, self.is_own = access.resolve(path), mains, is_own

    def replace(self, build: Callable[[str], None]) -> None:
        """`build(folder)` writes the new state into an empty folder, its main file last and atomically."""
        staged = join(self.path, STAGING)
        if is_staged(self.path, self.mains):
            self._install(staged, replaces=True)
        discard(staged)
        sibling = self._sibling()
        try:
            makedirs(sibling or staged)
            build(sibling or staged)
            if sibling:
                self._swap(sibling)
            else:
                self._install(staged, self._has_state())
        finally:
            if sibling or not is_staged(self.path, self.mains):
                tidy(sibling or staged)

    def _sibling(self) -> str | None:
        """A free name beside the folder, if what is built there can take the folder's place in one step."""
        if not is_local(self.path) or os.path.ismount(self.path):
            return None
        parent, name = split(self.path)
        sibling = join(parent, f".{name}{STAGING}")
        with suppress(FileNotFoundError):
            if (os.getcwd() + os.sep).startswith(self.path + os.sep):  # The process would be left in the old one.
                return None
        try:
            discard(sibling)
            if exists(self.path):
                trials = join(sibling, "0"), join(sibling, "1")
                for trial in trials:
                    makedirs(trial)
                exchange(*trials)
                discard(sibling)
        except (OSError, PermissionDeniedError):
            tidy(sibling)
            return None
        return sibling

    def _swap(self, sibling: str) -> None:
        with reporting(self.path):
            if not os.path.exists(self.path):
                os.rename(sibling, self.path)
                return
            self._carry_over(sibling, "")
            replaces = self._has_state()
            if replaces:
                _sync_tree(sibling)
            exchange(sibling, self.path)
            if replaces:
                sync(split(self.path)[0])

    def _has_state(self) -> bool:
        return any(exists(join(self.path, name)) for name in self.mains)

    def _carry_over(self, sibling: str, inner: str) -> None:
        """Links the files that are not part of the old state into the new folder."""
        for name in listdir(join(self.path, inner)):
            relative = f"{inner}{name}"
            source, target = join(self.path, relative), join(sibling, relative)
            if os.path.isdir(source) and (os.path.isdir(target) or not os.path.islink(source)):
                makedirs(target)
                self._carry_over(sibling, f"{relative}/")
            elif not self.is_own(relative) and not os.path.lexists(target):
                link(source, target)
        shutil.copymode(join(self.path, inner), join(sibling, inner))

    def _install(self, staged: str, replaces: bool) -> None:
        """While the folder has no main file, rillet reads the staged state, and other readers find none."""
        new = list(_files_in(staged))
        folders = {"", *(split(name)[0] for name in new)}
        wait: Callable[..., None] = sync if replaces else lambda *paths: None
        if replaces:
            _sync_tree(staged)
        wait(self.path)
        for name in reversed(self.mains):
            discard(join(self.path, name))
        wait(self.path)
        for inner in folders:
            makedirs(join(self.path, inner))
            for name in listdir(join(self.path, inner)):
                if self.is_own(join(inner, name)):
                    discard(join(self.path, inner, name))
        for name in sorted(new, key=lambda name: name in self.mains):
            if name in self.mains:
                wait(*(join(self.path, inner) for inner in folders))
            link(join(staged, name), join(self.path, name))
            wait(join(self.path, name))  # It is a copy where there are no hard links.
        wait(self.path)


def is_staged(folder: str, mains: tuple[str, ...]) -> bool:
    """Whether a save was cut short while moving in, so that the whole state is the one in `STAGING`."""
    return not any(exists(join(folder, name)) for name in mains) and any(
        exists(join(folder, STAGING, name)) for name in mains
    )


def _files_in(folder: str) -> Iterator[str]:
    for name in listdir(folder):
        inner = join(folder, name)
        yield from (f"{name}/{each}" for each in _files_in(inner)) if isdir(inner) else [name]
