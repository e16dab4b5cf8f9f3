"""Replaces what a folder holds, so that a failure at any moment leaves the old or the new state, whole."""

from __future__ import annotations

import ctypes
import errno
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from rillet._src.core.errors import PermissionDeniedError
from rillet._src.files import access
from rillet._src.files.atomic import discard, link, sync, tidy
from rillet._src.files.failures import reporting
from rillet._src.files.filesystem import exists, isdir, listdir, makedirs
from rillet._src.files.paths import is_local, join, split

STAGING = ".rillet-staged"
_CURRENT_FOLDER, _EXCHANGE = -100, 2


def _sync_tree(folder: str) -> None:
    if is_local(folder):
        for inner, _, names in os.walk(folder, topdown=False):
            sync(*filter(os.path.isfile, (os.path.join(inner, name) for name in names)), inner)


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
