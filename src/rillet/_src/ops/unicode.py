"""Encoded text to code points and back."""

from __future__ import annotations

import codecs
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.elementwise import same_shape
from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, product
from rillet._src.ops import rows

_OPTIONS: dict[str, Any] = {"errors": ("strict", "replace", "ignore"), "differentiable": False}
_OUTPUTS = ("UTF-8", "UTF-16-BE", "UTF-32-BE")
_MALFORMED = -1


def _codec(encoding: str, data: bytes) -> tuple[str, int]:
    """Python's codec for `data`, and the length of its byte order mark. With no mark, the order is big-endian."""
    try:
        b"a".decode(encoding, "ignore")
    except (LookupError, ValueError):
        raise invalid(f"there is no text encoding named {encoding!r}.") from None
    name = codecs.lookup(encoding).name
    if name not in ("utf-16", "utf-32"):
        return name, 0
    for codec in f"{name}-le", f"{name}-be":
        if data.startswith(mark := "\ufeff".encode(codec)):
            return codec, len(mark)
    return f"{name}-be", 0


def _runs(data: bytes, codec: str, start: int) -> Iterator[tuple[int, str | None]]:
    """Where each valid stretch starts, with its text, and where each malformed sequence does."""
    while True:
        try:
            yield start, data[start:].decode(codec)
            return
        except UnicodeDecodeError as error:
            yield start, data[start : start + error.start].decode(codec)
            yield start + error.start, None
            start += error.end


def _repaired(points: Array, bad: Array, errors: str, replacement: int) -> tuple[Array, Array]:
    """The code points with the bad ones replaced, and which to keep."""
    if not 0 <= replacement <= sys.maxunicode or 0xD800 <= replacement < 0xE000:
        raise invalid(f"replacement_char must be a Unicode code point, but is {replacement}.")
    if errors == "strict" and bad.any():
        raise invalid(f"character {bad.argmax()} of the input is not valid, and `errors` is 'strict'.")
    return np.where(bad, replacement, points), ~bad | (errors != "ignore")


def _decode(
    input: Array, encoding: str, errors: str, replacement: int, replace_controls: bool, offsets: bool = False
) -> tuple[Array, ...]:
    texts, lengths, malformed, starts, count = [], [], [], [], 0
    for data in input.ravel().tolist():
        before, (codec, mark) = count, _codec(encoding, data)
        for start, text in _runs(data, codec, mark):
            if text is None:
                malformed.append(count)
            texts.append("?" if text is None else text)
            count += len(texts[-1])
            if offsets and texts[-1]:
                sizes = (len(character.encode(codec)) for character in texts[-1][:-1])
                starts += list(itertools.accumulate(sizes, initial=start))
        lengths.append(count - before)
    points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.int32).copy()
    points[malformed] = _MALFORMED
    points, kept = _repaired(points, points < (0x20 if replace_controls else 0), errors, replacement)
    splits = rows.splits_of(kept.astype(np.int64))[rows.splits_of(np.array(lengths, np.int64))]
    return (splits, points[kept], np.array(starts, np.int64)[kept]) if offsets else (splits, points[kept])


def _encode(points: Array, splits: Array, encoding: str) -> Array:
    text = points.astype("<u4").tobytes().decode("utf-32-le", "replace")
    return rows.objects(piece.encode(encoding) for piece in rows.pieces(text, np.diff(splits)))


def _decoded_shapes(input: Spec, **attrs: Any) -> list[Shape]:
    return [(UNKNOWN if input.dims is None else product(input.dims) + 1,), (UNKNOWN,)]


_DECODED = "string -> row_splits: Tsplits, char_values: int32"


@kernel("UnicodeDecode", _DECODED, Tsplits=dtypes.INDICES, shape=_decoded_shapes, **_OPTIONS)
def decode_op(
    input: Array,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
    Tsplits: DType = dtypes.int64,
) -> tuple[Array, ...]:
    return _decode(input, input_encoding, errors, replacement_char, replace_control_characters)


@kernel(
    "UnicodeDecodeWithOffsets", f"{_DECODED}, char_to_byte_starts: int64",
    Tsplits=dtypes.INDICES, shape=lambda input, **_: [*_decoded_shapes(input), (UNKNOWN,)], **_OPTIONS,
)  # fmt: skip
def decode_with_offsets_op(
    input: Array,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
    Tsplits: DType = dtypes.int64,
) -> tuple[Array, ...]:
    return _decode(input, input_encoding, errors, replacement_char, replace_control_characters, offsets=True)


@kernel("UnicodeTranscode", "string -> string", output_encoding=_OUTPUTS, shape=same_shape, **_OPTIONS)
def unicode_transcode(
    input: Array,
    *,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
) -> Array:
    """The same text in UTF-8, UTF-16-BE or UTF-32-BE."""
    splits, points = _decode(input, input_encoding, errors, replacement_char, replace_control_characters)
    return _encode(points, splits, output_encoding).reshape(input.shape)


def _encoded_shape(input_values: Spec, input_splits: Spec, **attrs: Any) -> Shape:
    input_values.with_rank(1, "input_values")
    return (input_splits.with_rank(1, "input_splits")[0] - 1,)


@kernel(
    "UnicodeEncode", "int32, Tsplits -> string",
    Tsplits=dtypes.INDICES, output_encoding=_OUTPUTS, shape=_encoded_shape, **_OPTIONS,
)  # fmt: skip
def encode_op(
    input_values: Array,
    input_splits: Array,
    *,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
) -> Array:
    rows.checked_lengths(input_splits, len(input_values), "input_splits")
    bad = (input_values.view(np.uint32) > sys.maxunicode) | (input_values >> 11 == 0xD800 >> 11)
    points, kept = _repaired(input_values, bad, errors, replacement_char)
    return _encode(points[kept], rows.splits_of(kept.astype(np.int64))[input_splits], output_encoding)
