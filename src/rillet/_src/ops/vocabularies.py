"""Reads vocabulary files as editors save them. One that TensorFlow reads as it was meant gives the same entries."""

from __future__ import annotations

import codecs
from contextlib import suppress

import numpy as np

from rillet._src import files
from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.logs import get_logger
from rillet._src.core.specs import Array
from rillet._src.ops import string_numbers

WHOLE_LINE, LINE_NUMBER = -2, -1
_WIDE = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),  # First, since UTF-16's mark is the start of its own.
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def _as_utf8(data: bytes) -> bytes:
    for encoding, marks in _WIDE.items():
        if data.startswith(marks) and b"\0" in data:
            with suppress(UnicodeDecodeError):
                return data.decode(encoding).encode()
    return data


def _lines(data: bytes) -> list[bytes]:
    """A carriage return ends lines only where nothing else does. Otherwise it may be part of a word."""
    ends = data.count(b"\n")
    if ends and data.count(b"\r\r\n") == ends:  # Windows makes this of "\r\n" in a file that is open as text.
        data = data.replace(b"\r\r\n", b"\n")
    if b"\n" not in data.rstrip(b"\r\n"):
        return data.rstrip(b"\r\n").splitlines()
    lines = [line.removesuffix(b"\r") for line in data.split(b"\n")] if b"\r" in data else data.split(b"\n")
    while not lines[-1]:
        lines.pop()
    return lines


def _drop_mark(lines: list[bytes], delimiter: bytes) -> None:
    """A byte-order mark is meant if it is a word of its own, or all that tells two words apart."""
    if lines and lines[0].startswith(codecs.BOM_UTF8):
        bare = lines[0].removeprefix(codecs.BOM_UTF8)
        word, *others = (line.partition(delimiter or b"\n")[0] for line in [bare, *lines[1:]])
        if word and (word not in others or word.isdigit()):
            lines[0] = bare


class VocabularyFile:
    """The first `size` lines of a file, or all if that is negative. They are numbered from `offset`."""

    def __init__(self, path: str, size: int, delimiter: bytes, offset: int) -> None:
        lines = _lines(_as_utf8(files.read_bytes(path)))[: size if size >= 0 else None]
        _drop_mark(lines, delimiter)
        if len(lines) < max(size, 1):
            raise invalid(f"{path} has {len(lines)} lines, but must have at least {max(size, 1)}.")
        if b"" in lines:
            raise invalid(f"line {lines.index(b'') + 1} of {path} is empty.")
        self.path, self.lines, self.delimiter, self.offset = path, lines, delimiter, offset

    def column(self, index: int, dtype: DType) -> Array:
        lines, delimiter = self.lines, self.delimiter
        if index == LINE_NUMBER and dtype.is_integer:
            return np.arange(self.offset, self.offset + len(lines)).astype(dtype.numpy)
        if index == WHOLE_LINE and dtype in (dtypes.string, *dtypes.INDICES):
            fields = lines
        elif index < 0 or len(delimiter) != 1:
            raise invalid(f"cannot read {dtype.name} from column {index} with the delimiter {delimiter!r}.")
        else:
            split = [line.split(delimiter) for line in lines]
            for number, parts in enumerate(split):
                if len(parts) <= index:
                    raise invalid(f"line {number + 1} has no column {index}: {lines[number]!r}.")
            fields = [parts[index] for parts in split]
        if dtype is dtypes.string:
            self._warn_of_padding(fields)
        return string_numbers.parse(fields, dtype)

    def _warn_of_padding(self, words: list[bytes]) -> None:
        """Such words stay, since they may be meant. They surely are in a file that has one both with and without."""
        padded = [number for number, word in enumerate(words) if word.endswith((b" ", b"\t")) and word.strip()]
        if padded and {words[number].rstrip() for number in padded}.isdisjoint(words):
            get_logger().warning(
                "White space ends %d of the words in %s, first %r on line %d. It counts as part of the word, "
                "so a lookup without that white space misses.",
                *(len(padded), self.path, words[padded[0]], padded[0] + 1),
            )
