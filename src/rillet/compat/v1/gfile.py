"""Files on any filesystem, under TensorFlow 1's names."""

from rillet._src.files.gfile import GFile
from rillet._src.files.gfile import GFile as FastGFile
from rillet._src.files.gfile import GFile as Open
from rillet._src.files.old_names import (
    Copy,
    DeleteRecursively,
    Exists,
    Glob,
    IsDirectory,
    ListDirectory,
    MakeDirs,
    MkDir,
    Remove,
    Rename,
    Stat,
    Walk,
)
