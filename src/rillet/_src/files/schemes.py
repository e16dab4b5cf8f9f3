"""Which filesystem serves which URI scheme."""

from __future__ import annotations

import os
from typing import Any

from rillet._src.core import errors
from rillet._src.files.adapter import FsspecFilesystem
from rillet._src.files.interface import Filesystem
from rillet._src.files.local import LocalFilesystem
from rillet._src.files.paths import scheme_of
from rillet._src.files.stores import MemoryFilesystem

_LOCAL = LocalFilesystem()
_registered: dict[str, Filesystem] = {"": _LOCAL, "file": _LOCAL, "ram": MemoryFilesystem()}
_found: dict[str, Filesystem] = {}


def _find(scheme: str) -> Filesystem:
    if scheme == "gs":
        from rillet._src.files.gcs import GcsFilesystem

        return GcsFilesystem()
    import fsspec

    try:
        return FsspecFilesystem(fsspec.get_filesystem_class(scheme))
    except (ImportError, ValueError) as error:
        raise errors.UnimplementedError.of(f"there is no filesystem for {scheme}://: {error}") from None


def get_filesystem(scheme: str) -> Filesystem:
    """The filesystem of a scheme, such as `gs`. That of local paths is the empty one."""
    return _registered.get(scheme) or _found.get(scheme) or _found.setdefault(scheme, _find(scheme))


def register_filesystem(scheme: str, filesystem: Any, *, replace: bool = False) -> None:
    """Serves `scheme://` by a `Filesystem` or by one of fsspec's, each as an instance or as a class."""
    if not isinstance(scheme, str) or scheme in ("", "file") or scheme_of(f"{scheme}://") != scheme:
        raise errors.invalid(f"the scheme is {scheme!r}, but must be a name such as 's3', and not that of local paths.")
    if scheme in _registered and not replace:
        raise errors.AlreadyExistsError.of(f"{scheme}:// has a filesystem already. Pass `replace=True` to change it.")
    kind = filesystem if isinstance(filesystem, type) else type(filesystem)
    if issubclass(kind, Filesystem):
        _registered[scheme] = filesystem() if filesystem is kind else filesystem
        return
    import fsspec

    if not issubclass(kind, fsspec.AbstractFileSystem):
        raise TypeError(f"Expected a rillet.runtime.Filesystem or an fsspec filesystem, but got {filesystem!r}.")
    _registered[scheme] = FsspecFilesystem(filesystem)


def get_registered_schemes() -> list[str]:
    """The schemes that are built in, registered or used so far. Any other that fsspec has installed works too."""
    return sorted({*_registered, *_found, "gs"})


def register_filesystem_plugin(plugin_location: Any) -> None:
    """Refuses: a plugin in C needs TensorFlow's C library."""
    location = os.fsdecode(plugin_location)
    if not os.path.exists(location):
        raise FileNotFoundError(f"There is no filesystem plugin at {location}.")
    raise errors.UnimplementedError.of(
        f"{location} is a plugin for TensorFlow's C API, which rillet does not load. Install the scheme's fsspec "
        "package, or pass a class to `rillet.runtime.register_filesystem`."
    )
