"""Google Cloud Storage. gcsfs signs, sends and retries the requests.

Its own files and listings go unused: they cache what others may change, drop a name's last slash, cannot append or
flush, and take a short answer for the end of an object.
"""

from __future__ import annotations

import base64
import datetime
import errno
import functools
import io
import json
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, Any, TypeVar

import google_crc32c

from rillet._src.core import errors
from rillet._src.core.extras import require
from rillet._src.core.sharing import cached_property
from rillet._src.files.failures import failure, translated
from rillet._src.files.interface import CHUNK, FileStatistics, spool
from rillet._src.files.options import FilesystemOption
from rillet._src.files.stores import ObjectStore, as_prefix
from rillet._src.files.streams import RangeReader, Upload

T = TypeVar("T")
_OBJECT = "b/{}/o/{}"
_ATTEMPTS = 3
_STATUSES: dict[int, type[errors.OpError]] = {
    400: errors.InvalidArgumentError,
    401: errors.UnauthenticatedError,
    404: errors.NotFoundError,
    409: errors.AbortedError,
    416: errors.OutOfRangeError,
    **dict.fromkeys([408, 410, 429, *range(500, 600)], errors.UnavailableError),
}


def split_object(path: str, needs_object: bool = True) -> tuple[str, str]:
    """The bucket and the object of `gs://bucket/object`."""
    _, scheme, rest = path.partition("://")
    bucket, slash, name = rest.partition("/")
    if not (scheme and bucket and slash) or (needs_object and not name):
        raise errors.invalid(f"{path!r} is not of the form gs://bucket/{'object' if needs_object else ''}.")
    return bucket, name


def _translated(error: Exception, path: str) -> errors.OpError:
    kind: type[errors.OpError] | None = None
    library = type(error).__module__.partition(".")[0]
    if library == "gcsfs":
        kind = _STATUSES.get(int(getattr(error, "code", None) or 0))
    elif library in ("aiohttp", "requests"):
        kind = errors.UnavailableError
    elif library == "google":
        kind = errors.UnauthenticatedError
    elif isinstance(error, FileExistsError):  # This is how gcsfs reports a precondition.
        return errors.AbortedError.of(f"{path} was changed by another writer.")
    elif isinstance(error, json.JSONDecodeError):
        kind = errors.DataLossError
    elif isinstance(error, ValueError):
        kind = errors.InvalidArgumentError
    elif str(error).startswith("Forbidden"):
        kind = errors.PermissionDeniedError
    return kind.of(f"{path}: {type(error).__name__}: {error}") if kind else translated(error, path)


def _repeated(attempt: Callable[[], T], *kinds: type[Exception]) -> T:
    """For the failures that gcsfs does not see, such as an answer that is well formed but short."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(errors.DataLossError, *kinds):
            return attempt()
    return attempt()


def _checksum(contents: IO[bytes]) -> str:
    value = 0
    while chunk := contents.read(CHUNK):
        value = google_crc32c.extend(value, chunk)
    return base64.b64encode(value.to_bytes(4)).decode()


class GcsFilesystem(ObjectStore):
    writes_whole = marks_directories = True
    options: Sequence[FilesystemOption] = (
        FilesystemOption("token", "Credentials as gcsfs takes them: anon, a key file, or empty to search.", ""),
        FilesystemOption("endpoint_url", "The server, if it is not Google's or STORAGE_EMULATOR_HOST.", ""),
        FilesystemOption("billing_project", "The project that pays for requester-pays buckets.", ""),
        FilesystemOption("timeout", "Seconds after which a silent connection counts as dropped.", 60.0),
        FilesystemOption("block_size", "Bytes that a small read fetches and keeps. 0 keeps none.", CHUNK, True),
        FilesystemOption("compose", "Whether a flush sends only new bytes, for the server to append.", 0, True),
    )

    def set_option(self, name: str, values: Any) -> None:
        changed = self.option(name).with_values(values).values
        if len(changed) != 1 or (not isinstance(changed[0], bytes) and not changed[0] >= 0):
            raise errors.invalid(f"the option {name!r} takes one value, which is not negative, but got {values!r}.")
        super().set_option(name, values)

    def open(self, path: str, mode: str) -> Any:
        split_object(path)
        if mode == "r":
            download = _Download(self, path, self._setting("block_size"))
            return io.BufferedReader(RangeReader(download.size, download.fetch))
        self._check_writable(path)
        old, contents = self._metadata(path) if mode == "a" else None, spool()
        if self._setting("compose"):
            return Upload(contents, _Composer(self, path, old), int(old["size"]) if old else 0)
        if old:
            with self.open(path, "r") as file:
                shutil.copyfileobj(file, contents, CHUNK)
        return Upload(contents, functools.partial(self._put, path), contents.tell())

    def is_directory(self, path: str) -> bool:
        try:
            return bool(self._list(as_prefix(path), 1)) or self._is_root(path)
        except errors.NotFoundError:
            return False

    def receive(self, path: str, source: IO[bytes]) -> None:
        self._check_writable(path)
        with spool() as contents:
            shutil.copyfileobj(source, contents, CHUNK)
            self._put(path, contents)

    def _setting(self, name: str) -> Any:
        value = self.option(name).values[0]
        return os.fsdecode(value) if isinstance(value, bytes) else value

    def _client(self) -> Any:
        """fsspec keeps one for each process and choice of arguments, and adds those of its own configuration."""
        # The class in `gcsfs` itself also opens gRPC channels, whatever the endpoint.
        core, seconds = require("gcsfs.core"), self._setting("timeout") or None
        given = {
            "token": self._setting("token"),
            "endpoint_url": self._setting("endpoint_url"),
            "requester_pays": self._setting("billing_project"),
        }
        timeout = require("aiohttp").ClientTimeout(sock_connect=seconds, sock_read=seconds)
        return core.GCSFileSystem(requests_timeout=timeout, **{name: value for name, value in given.items() if value})

    def _call(self, path: str, method: str, url: str, *parts: str, **request: Any) -> Any:
        def attempt() -> Any:
            try:
                client = self._client()
                return client.call(
                    method, url.replace("{host}", client.base.removesuffix("/storage/v1/")), *parts, **request
                )
            except ImportError as error:
                raise errors.UnimplementedError.of(f"{path}: {error}") from None
            except Exception as error:
                raise _translated(error, path) from None

        return _repeated(attempt)

    def _metadata(self, path: str) -> dict[str, Any] | None:
        try:
            return self._call(path, "GET", _OBJECT, *split_object(path), json_out=True)
        except errors.NotFoundError:
            return None

    def _is_root(self, path: str) -> bool:
        return not split_object(path, needs_object=False)[1]

    def _head(self, path: str) -> FileStatistics | None:
        found = self._metadata(path)
        if found is None:
            return None
        changed = datetime.datetime.fromisoformat(found["updated"]).timestamp()
        return FileStatistics(int(found["size"]), round(changed * 1e6) * 1000)

    def _list(self, prefix: str, limit: int | None = None) -> list[str]:
        bucket, start = split_object(prefix, needs_object=False)
        query: dict[str, Any] = {"prefix": start or None, "delimiter": "/", "maxResults": limit, "json_out": True}
        names: set[str] = set()
        while True:
            page = self._call(prefix, "GET", "b/{}/o", bucket, **query)
            names.update(page.get("prefixes", ()), (item["name"] for item in page.get("items", ())))
            query["pageToken"] = page.get("nextPageToken")
            if not query["pageToken"] or (limit and names):
                return sorted(name[len(start) :] for name in names)

    def _put(self, path: str, contents: IO[bytes]) -> None:
        self._upload(path, contents)

    def _upload(self, path: str, contents: IO[bytes]) -> dict[str, Any]:
        """The server gets the checksum first, so it makes the object only from all the right bytes."""
        bucket, name = split_object(path)
        contents.seek(0)
        described = {"name": name, "crc32c": _checksum(contents)}
        size = contents.tell()

        def attempt() -> dict[str, Any]:
            start = "{host}/upload/storage/v1/b/{}/o"
            session = self._call(path, "POST", start, bucket, uploadType="resumable", json=described)[0]["Location"]
            offset = 0
            while True:
                contents.seek(offset)
                chunk = contents.read(CHUNK)
                span = f"{offset}-{offset + len(chunk) - 1}" if chunk else "*"
                headers = {"Content-Range": f"bytes {span}/{size}", "Content-Type": "application/octet-stream"}
                answer, body = self._call(path, "PUT", session, headers=headers, data=chunk)
                with suppress(ValueError, KeyError):
                    if (made := json.loads(body))["crc32c"] == described["crc32c"] and int(made["size"]) == size:
                        return made
                taken = int(answer.get("Range", "--1").partition("-")[2]) + 1
                if taken <= offset:
                    raise errors.DataLossError.of(f"{path}: the server did not confirm the {size} bytes it was sent.")
                offset = taken

        # A session that broke is not found, or ends in a checksum that the server refuses.
        return _repeated(attempt, errors.NotFoundError, errors.AbortedError, errors.InvalidArgumentError)

    def _delete(self, path: str) -> None:
        with suppress(errors.NotFoundError):  # The answer to an earlier try may have been lost.
            self._call(path, "DELETE", _OBJECT, *split_object(path))

    def _copy(self, path: str, target: str) -> None:
        names, url, answer = (*split_object(path), *split_object(target)), f"{_OBJECT}/rewriteTo/{_OBJECT}", {"done": 0}
        while not answer["done"]:
            token = answer.get("rewriteToken")
            answer = self._call(f"{path} to {target}", "POST", url, *names, rewriteToken=token, json={}, json_out=True)


class _Download:
    """One version of an object: the one that is there when it is first read."""

    def __init__(self, store: GcsFilesystem, path: str, block_size: int) -> None:
        self._store, self._path, self._block_size = store, path, block_size
        self._blocks: dict[int, bytes] = {}

    @cached_property
    def _version(self) -> dict[str, Any]:
        found = self._store._metadata(self._path) or self._store._no_file(self._path)
        if found.get("contentEncoding") == "gzip":
            raise errors.UnimplementedError.of(f"{self._path} has Content-Encoding gzip, which hides its size.")
        return found

    def size(self) -> int:
        return int(self._version["size"])

    def fetch(self, start: int, stop: int) -> Any:
        step = self._block_size
        if stop - start >= step:
            return self._range(start, stop)
        return b"".join(
            memoryview(self._block(first))[max(start - first, 0) : stop - first]
            for first in range(start - start % step, stop, step)
        )

    def _block(self, first: int) -> bytes:
        block = self._blocks.pop(first, None) or self._range(first, min(first + self._block_size, self.size()))
        self._blocks = {**dict(list(self._blocks.items())[-3:]), first: block}
        return block

    def _range(self, start: int, stop: int) -> bytes:
        path, version = self._path, self._version
        request = {
            "alt": "media",
            "generation": version["generation"],
            "headers": {"Range": f"bytes={start}-{stop - 1}"},
        }
        changed = errors.AbortedError.of(f"{path} was replaced or removed while it was being read.")

        def attempt() -> bytes:
            try:
                url = "{host}/download/storage/v1/" + _OBJECT
                headers, data = self._store._call(path, "GET", url, *split_object(path), **request)
            except errors.NotFoundError:
                raise changed from None
            if headers.get("Content-Range", "").rpartition("/")[2] not in ("", "*", str(self.size())):
                raise changed
            if len(data) != stop - start:
                raise errors.DataLossError.of(f"{path}: got {len(data)} of the {stop - start} bytes at {start}.")
            if len(data) == self.size() and "crc32c" in version and _checksum(io.BytesIO(data)) != version["crc32c"]:
                raise errors.DataLossError.of(f"{path}: the bytes received do not match the object's checksum.")
            return data

        return _repeated(attempt)


class _Composer:
    """Publishes by having the server append the new bytes to the version that was published last."""

    def __init__(self, store: GcsFilesystem, path: str, version: dict[str, Any] | None) -> None:
        self._store, self._path, self._version = store, path, version

    def __call__(self, contents: IO[bytes]) -> None:
        self._version = (
            self._append(self._version, contents) if self._version else self._store._upload(self._path, contents)
        )
        contents.truncate(0)

    def _append(self, old: dict[str, Any], contents: IO[bytes]) -> dict[str, Any]:
        store, path = self._store, self._path
        (bucket, name), part = split_object(path), f"{path}.part-{os.urandom(8).hex()}"
        added = store._upload(part, contents)
        size = int(old["size"]) + int(added["size"])
        body = {"sourceObjects": [{"name": name}, {"name": added["name"]}], "destination": {"name": name}}
        try:
            # The condition keeps a retry from appending twice. The size then tells whether the first try worked.
            with suppress(errors.AbortedError):
                store._call(
                    path, "POST", f"{_OBJECT}/compose", bucket, name, json=body, ifGenerationMatch=old["generation"]
                )
            made = store._metadata(path)
        finally:
            with suppress(errors.OpError):
                store._delete(part)
        if made is None:
            raise failure(errno.ENOENT, path)
        if int(made["size"]) != size:
            raise errors.AbortedError.of(f"{path} has {made['size']} bytes after an append, and not {size}.")
        return made
