"""Any of fsspec's filesystems. Only its methods on single files are used, since the others expand patterns."""

from __future__ import annotations

import datetime
import errno
import functools
import posixpath
import shutil
from contextlib import suppress
from typing import IO, Any

from rillet._src.core import errors
from rillet._src.files.failures import failure, reporting
from rillet._src.files.interface import CHUNK, FileStatistics, Filesystem, spool
from rillet._src.files.streams import Upload


def _nanoseconds(info: dict[str, Any]) -> int:
    for key in ("mtime", "LastModified", "last_modified", "created"):
        moment = info.get(key)
        if isinstance(moment, datetime.datetime):
            moment = moment.timestamp()
        if isinstance(moment, int | float):
            return round(moment * 1e6) * 1000
    return 0


class FsspecFilesystem(Filesystem):
    """Holds an fsspec instance, or a class that is instantiated with what each URI says, such as its host."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend

    def _locate(self, path: str) -> tuple[Any, str]:
        backend, (scheme, _, rest) = self._backend, path.partition("://")
        protocols = [backend.protocol] if isinstance(backend.protocol, str) else backend.protocol
        uri = f"{scheme if scheme in protocols else protocols[0]}://{rest}"
        if isinstance(backend, type):
            backend = backend(**self._backend._get_kwargs_from_urls(uri))
        return backend, backend._strip_protocol(uri)

    def _call(self, method: str, path: str, *args: Any, **kwargs: Any) -> Any:
        with reporting(path, Exception):
            backend, name = self._locate(path)
            backend.invalidate_cache()
            return getattr(backend, method)(name, *args, **kwargs)

    def open(self, path: str, mode: str) -> Any:
        if mode == "r":
            self.size(path)
            return self._call("open", path, "rb")
        self._check_writable(path)
        # Some backends overwrite when asked to append, and few publish anything on a flush.
        contents = spool()
        if mode == "a" and self.exists(path):
            with self.stream(path, "r") as file:
                shutil.copyfileobj(file, contents, CHUNK)
        return Upload(contents, functools.partial(self._put, path), contents.tell())

    def _put(self, path: str, contents: IO[bytes]) -> None:
        with reporting(path, Exception), self._call("open", path, "wb") as file:
            shutil.copyfileobj(contents, file, CHUNK)

    def _find(self, path: str) -> FileStatistics | None:
        with suppress(errors.NotFoundError, errors.FailedPreconditionError):
            info = self._call("info", path)
            return FileStatistics(info.get("size") or 0, _nanoseconds(info), info["type"] == "directory")
        return None

    def stat(self, path: str) -> FileStatistics:
        if (found := self._find(path)) is None:
            self._check_writable(path)
            raise failure(errno.ENOENT, path)
        return found

    def children(self, path: str) -> list[str]:
        if not self.stat(path).is_directory:
            raise failure(errno.ENOTDIR, path)
        own = self._locate(path)[1].strip("/")
        names = [name.rstrip("/") for name in self._call("ls", path, detail=False) if name.strip("/") != own]
        return list(dict.fromkeys(map(posixpath.basename, names)))

    def create_dir(self, path: str) -> None:
        if self.exists(path):
            raise failure(errno.EEXIST, path)
        self._check_parents(path)
        self._call("mkdir", path, create_parents=False)

    def delete_file(self, path: str) -> None:
        if self.stat(path).is_directory and not self._call("info", path).get("islink"):
            raise failure(errno.EISDIR, path)
        self._call("rm_file", path)

    def delete_dir(self, path: str) -> None:
        if self.children(path):
            raise failure(errno.ENOTEMPTY, path)
        self._call("rmdir", path)
