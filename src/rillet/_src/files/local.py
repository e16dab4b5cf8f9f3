"""Local files, on the standard library."""

from __future__ import annotations

import errno
import mmap
import os
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from rillet._src.core.errors import PermissionDeniedError
from rillet._src.files.failures import failure, reporting
from rillet._src.files.interface import CHUNK, FileStatistics, Filesystem


def _is_same(path: str, other: str) -> bool:
    return os.path.exists(path) and os.path.exists(other) and os.path.samefile(path, other)


class LocalFilesystem(Filesystem):
    def open(self, path: str, mode: str) -> Any:
        return open(path, f"{mode}b")

    def stat(self, path: str) -> FileStatistics:
        status = os.stat(path)
        return FileStatistics(status.st_size, status.st_mtime_ns, stat.S_ISDIR(status.st_mode))

    def children(self, path: str) -> list[str]:
        return os.listdir(path)

    def create_dir(self, path: str) -> None:
        os.mkdir(path)

    def delete_file(self, path: str) -> None:
        if os.path.isdir(path) and not os.path.islink(path):
            raise failure(errno.EISDIR, path)
        os.unlink(path)

    def delete_dir(self, path: str) -> None:
        os.rmdir(path)

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def is_directory(self, path: str) -> bool:
        return os.path.isdir(path)

    def create_dirs(self, path: str) -> None:
        try:
            os.makedirs(path or ".", exist_ok=True)
        except FileExistsError:
            raise failure(errno.ENOTDIR, path) from None

    def names_in(self, path: str) -> list[str]:
        with suppress(PermissionDeniedError):  # As in a shell, a pattern passes over folders that are closed to it.
            return super().names_in(path)
        return []

    def receive(self, path: str, source: IO[bytes]) -> None:
        def write(name: str) -> None:
            with open(name, "wb") as file:
                shutil.copyfileobj(source, file, CHUNK)

        self._replace(path, write)

    def copy(self, path: str, target: str) -> None:
        if not os.path.isfile(path):
            super().copy(path, target)
        elif not _is_same(path, target):
            self.open(path, "r").close()  # So that an error names the right file.
            if os.path.exists(target) and not os.path.isfile(target):
                super().copy(path, target)
            else:
                self._replace(target, lambda name: shutil.copy(path, name))

    def rename(self, path: str, target: str) -> None:
        os.lstat(path)
        if os.path.islink(path) and _is_same(path, target):
            return  # The link would take the place of what it leads to.
        with reporting(target):
            try:
                os.replace(path, target)
            except OSError as error:
                if error.errno != errno.EXDEV or not os.path.isfile(path):
                    raise
                if not _is_same(path, target):  # One folder may be mounted twice.
                    self.copy(path, target)
                    self.delete_file(path)

    def _replace(self, path: str, write: Callable[[str], object]) -> None:
        """Writes beside the file that `path` leads to, and then takes its place and its permissions."""
        with reporting(path):
            if not path or (os.path.exists(path) and not os.path.isfile(path)):
                write(path)  # A device or a pipe, or else an error.
                return
            real = os.path.realpath(path)
            if os.path.exists(real) and not os.access(real, os.W_OK):
                raise failure(errno.EACCES, path)
            temporary = os.path.join(os.path.dirname(real), f".rillet-{os.urandom(8).hex()}.tmp")
            try:
                write(temporary)
                with suppress(FileNotFoundError):
                    shutil.copymode(real, temporary)
                os.replace(temporary, real)
            except BaseException:
                with suppress(OSError):
                    os.unlink(temporary)
                raise

    def _map(self, path: str) -> memoryview:
        with reporting(path), open(path, "rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
