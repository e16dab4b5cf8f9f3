"""Reads a run's inputs from files, and writes its outputs."""

from __future__ import annotations

import io
import re
import sys
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rillet._src import files
from rillet._src.cli.serving_json import Request
from rillet._src.core import dtypes
from rillet._src.core.specs import Array

_SOURCE = re.compile(r"(?:(?P<name>[^=]+)=)?(?P<path>.+?)(?:\[(?P<key>[^\[\]]+)\])?", re.DOTALL)


class Inputs:
    """The values that the user gave, as arrays or JSON lists by name. The key `None` is one with no name."""

    def __init__(self, sources: Iterable[str]) -> None:
        self.values: dict[str | None, Any] = {}
        self.request: Request | None = None
        for source in sources:
            for name, value in self._read(source).items():
                if name in self.values:
                    raise ValueError(f"The input {name!r} is given twice." if name else "Name each input: NAME=FILE.")
                self.values[name] = value

    def _read(self, source: str) -> dict[Any, Any]:
        match = _SOURCE.fullmatch(source)
        name, path, key = (None, source, None) if not match or files.exists(source) else match.groups()
        if key and files.exists(f"{path}[{key}]"):
            path, key = f"{path}[{key}]", None
        data = sys.stdin.buffer.read() if path == "-" else files.read_bytes(path)
        if data.startswith((b"\x93NUMPY", b"PK")):
            found = _arrays(data, path)
        else:
            self.request = Request(data, "The standard input" if path == "-" else path)
            found = self.request.columns
        if name is None and key is None:
            return found
        if key is None and len(found) == 1:
            return {name: next(iter(found.values()))}
        if (key or name) not in found:
            held = ", ".join(filter(None, found)) or "one array with no name"
            raise ValueError(f"{path} has no array {key or name!r}. It has: {held}.")
        return {name or key: found[key or name]}


def _arrays(data: bytes, path: str) -> dict[Any, Array]:
    try:
        loaded = np.load(io.BytesIO(data))  # Without pickles, which could run code.
        found: dict[Any, Array] = {None: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        hint = " Save strings with dtype `bytes` or `str`." if "pickle" in str(error) else ""
        raise ValueError(f"Cannot read {path} as NumPy arrays: {str(error).rstrip('.')}.{hint}") from None
    return {None: found["arr_0"]} if list(found) == ["arr_0"] else found


def npy_bytes(array: Array) -> bytes:
    """Strings become NumPy's `bytes` dtype and the floats that it lacks float32, so that `np.load` reads the file."""
    dtype = dtypes.of_numpy(array.dtype)
    stored = np.float32 if dtype in dtypes.BEYOND_NUMPY else bytes if array.dtype.hasobject else array.dtype
    buffer = io.BytesIO()
    np.save(buffer, array.astype(stored, copy=False))
    return buffer.getvalue()


def npz_bytes(arrays: Mapping[str, Array]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:  # Not `np.savez`, for which some names are its own arguments.
        for name, array in arrays.items():
            archive.writestr(f"{name}.npy", npy_bytes(array))
    return buffer.getvalue()


def file_names(keys: Iterable[str]) -> dict[str, str]:
    """A distinct .npy name for each output, with no folder in it."""
    names: dict[str, str] = {}
    for key in keys:
        stem = re.sub(r"[^\w.-]", "_", key)
        while f"{stem}.npy".lower() in map(str.lower, names.values()):
            stem += "_"
        names[key] = f"{stem}.npy"
    return names
