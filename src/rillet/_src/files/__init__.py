"""Filesystems by URI scheme. All file I/O goes through this package, and fails with `tf.errors`."""

from rillet._src.files.filesystem import (
    exists,
    isdir,
    listdir,
    makedirs,
    open_binary,
    read_bytes,
    reporting,
    write_bytes,
)
from rillet._src.files.paths import as_path, is_local, join, split

__all__ = [
    "as_path",
    "exists",
    "is_local",
    "isdir",
    "join",
    "listdir",
    "makedirs",
    "open_binary",
    "read_bytes",
    "reporting",
    "split",
    "write_bytes",
]
