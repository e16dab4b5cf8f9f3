"""Filesystems by URI scheme. All file I/O goes through this package, and fails with `tf.errors`."""

from rillet._src.files.failures import reporting
from rillet._src.files.filesystem import (
    copy,
    exists,
    glob,
    isdir,
    listdir,
    makedirs,
    open_binary,
    read_bytes,
    remove,
    rename,
    rmtree,
    stat,
    write_bytes,
)
from rillet._src.files.paths import as_path, is_local, join, split

__all__ = [
    "as_path",
    "copy",
    "exists",
    "glob",
    "is_local",
    "isdir",
    "join",
    "listdir",
    "makedirs",
    "open_binary",
    "read_bytes",
    "remove",
    "rename",
    "reporting",
    "rmtree",
    "split",
    "stat",
    "write_bytes",
]
