"""Splitting, joining and cutting strings of bytes."""

from __future__ import annotations

import binascii
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.attributes import Ints
from rillet._src.core.elementwise import same_shape
from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, broadcast, distinct_axes, merge_shapes
from rillet._src.ops import rows

_ELEMENTWISE: dict[str, Any] = {"shape": same_shape, "differentiable": False}
_UNITS = ("BYTE", "UTF8_CHAR")
_BYTES = rows.objects(bytes([byte]) for byte in range(256))
_CONTINUATIONS = bytes(range(0x80, 0xC0))


def _split_shape(input: Spec, separator: Spec, **attrs: Any) -> tuple[Shape, ...]:
    input.with_rank(1, "input")
    separator.with_rank(0, "the separator")
    return (UNKNOWN, 2), (UNKNOWN,), (2,)


def _sparse_lists(lists: list[list[bytes]]) -> tuple[Any, ...]:
    return rows.as_sparse(rows.lengths_of(lists), rows.objects(itertools.chain.from_iterable(lists)))


_SPLIT = "string, string -> indices: int64, values: string, shape: int64"


@kernel("StringSplit", _SPLIT, shape=_split_shape, differentiable=False)
def split_on_any(input: Array, delimiter: Array, *, skip_empty: bool = True) -> tuple[Any, ...]:
    texts, delimiters = input.tolist(), delimiter.item()
    if not delimiters:
        return rows.as_sparse(rows.lengths_of(texts), _BYTES.take(np.frombuffer(b"".join(texts), np.uint8)))
    first = delimiters[:1]
    table = bytes.maketrans(delimiters, first * len(delimiters))
    lists: list[list[bytes]] = [text.translate(table).split(first) if text else [] for text in texts]
    return _sparse_lists([list(filter(None, tokens)) for tokens in lists] if skip_empty else lists)


@kernel("StringSplitV2", _SPLIT, shape=_split_shape, differentiable=False)
def split_op(input: Array, sep: Array, *, maxsplit: int = -1) -> tuple[Any, ...]:
    separator = sep.item() or None
    lists = [text.split(separator, maxsplit) if maxsplit else [text] for text in input.tolist()]
    if separator is None and maxsplit > 0:  # TensorFlow keeps the rest after the last split even if it is empty.
        lists = [[*tokens, b""] if len(tokens) == maxsplit else tokens for tokens in lists]
    return _sparse_lists(lists)


def _windows(tokens: list[bytes], width: int, separator: bytes) -> Array:
    """Each run of `width` tokens, joined."""
    if len(tokens) > 64 and len(tokens[0]) == 1 and all(tokens):
        text, step = separator.join(tokens), 1 + len(separator)
        if len(text) == len(tokens) * step - len(separator):  # All are single bytes, so the runs are evenly spaced.
            kind = f"V{width * step - len(separator)}"
            return np.ndarray((len(tokens) - width + 1,), kind, text, strides=(step,)).astype(object)
    return rows.objects(map(separator.join, zip(*(tokens[start:] for start in range(width)))))


def _ngrams_shape(data: Spec, data_splits: Spec, *, ngram_widths: Ints, **attrs: Any) -> tuple[Shape, Shape]:
    data.with_rank(1, "data")
    if min(ngram_widths, default=1) < 1:
        raise invalid(f"each width must be at least 1, but they are {list(ngram_widths)}.")
    return (UNKNOWN,), data_splits.with_rank(1, "data_splits")


@kernel(
    "StringNGrams", "string, Tsplits -> ngrams: string, ngrams_splits: Tsplits",
    Tsplits=dtypes.INDICES, shape=_ngrams_shape, differentiable=False,
)  # fmt: skip
def ngrams_op(
    data: Array,
    data_splits: Array,
    *,
    separator: bytes,
    ngram_widths: Ints,
    left_pad: bytes,
    right_pad: bytes,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Array, Array]:
    if not len(data):
        return data, np.zeros_like(data_splits)
    parts, lengths = [data[:0]], []
    for tokens in rows.pieces(data.tolist(), rows.checked_lengths(data_splits, len(data), "data_splits")):
        grams = []
        for width in ngram_widths:
            padding = width - 1 if pad_width < 0 else min(pad_width, width - 1)
            padded = [left_pad] * padding + tokens + [right_pad] * padding
            if width <= len(padded):
                grams.append(_windows(padded, width, separator))
        if preserve_short_sequences and tokens and not grams:
            grams.append(rows.objects([separator.join([left_pad] * pad_width + tokens + [right_pad] * pad_width)]))
        parts += grams
        lengths.append(sum(map(len, grams)))
    return np.concatenate(parts), rows.splits_of(np.array(lengths))


def _join_shape(inputs: list[Spec], *, separator: bytes) -> Shape:
    shapes = [spec.shape for spec in inputs if spec.rank] or [()]
    for shape in shapes[1:]:
        shapes[0] = merge_shapes(shapes[0], shape, "the shapes of inputs that are not scalars")
    return shapes[0]


@kernel("StringJoin", "N*string -> string", shape=_join_shape, differentiable=False)
def join(inputs: list[Array], *, separator: bytes = b"") -> Any:
    """Joins like-shaped tensors element by element. Scalars are repeated."""
    if not inputs:
        return b""
    arrays = np.broadcast_arrays(*inputs)
    return rows.objects(map(separator.join, zip(*(array.ravel().tolist() for array in arrays))), arrays[0].shape)


def _reduce_join_shape(inputs: Spec, reduction_indices: Spec, *, keep_dims: bool, separator: bytes = b"") -> Shape:
    axes = distinct_axes(reduction_indices.constant(), inputs.rank)
    return [1 if axis in axes else size for axis, size in enumerate(inputs.shape) if keep_dims or axis not in axes]


@kernel("ReduceJoin", "string, int32 -> string", shape=_reduce_join_shape, differentiable=False)
def reduce_join_op(
    inputs: Array, reduction_indices: Array, *, keep_dims: bool = False, separator: bytes = b""
) -> Array:
    axes = distinct_axes(reduction_indices, inputs.ndim)
    kept = [axis for axis in range(inputs.ndim) if axis not in axes]
    shape = [1 if axis in axes else size for axis, size in enumerate(inputs.shape) if keep_dims or axis in kept]
    # The axis that is named first is joined first, so it varies fastest.
    lists = inputs.transpose(kept + axes[::-1]).reshape(math.prod(shape), math.prod(inputs.shape[a] for a in axes))
    return rows.objects(map(separator.join, lists.tolist()), shape)


def _segment_join_shape(inputs: Spec, segment_ids: Spec, num_segments: Spec, *, separator: bytes) -> Shape:
    num_segments.with_rank(0, "num_segments")
    merge_shapes(inputs.shape[: segment_ids.rank], segment_ids.shape, "the leading sizes of inputs and segment_ids")
    (count,) = num_segments.sizes()
    if count < 0:
        raise invalid(f"num_segments cannot be negative, but is {count}.")
    return count, *inputs.shape[segment_ids.rank :]


@kernel(
    "UnsortedSegmentJoin", "string, Tindices, Tnumsegments -> string",
    Tindices=dtypes.INDICES, Tnumsegments=dtypes.INDICES, shape=_segment_join_shape, differentiable=False,
)  # fmt: skip
def unsorted_segment_join(inputs: Array, segment_ids: Array, num_segments: Array, *, separator: bytes = b"") -> Array:
    """Joins the rows of `inputs` that have the same segment id, in order."""
    ids, count, inner = segment_ids.ravel(), int(num_segments), inputs.shape[segment_ids.ndim :]
    if ((ids < 0) | (ids >= count)).any():
        raise invalid(f"segment ids must be in [0, {count}), but are {ids}.")
    ordered = inputs.reshape(len(ids), math.prod(inner))[ids.argsort(kind="stable")]
    segments = rows.pieces(ordered, np.bincount(ids, minlength=count))
    return rows.objects(
        (separator.join(parts) for segment in segments for parts in segment.T.tolist()), (count, *inner)
    )


@kernel("StringLength", "string -> int32", unit=_UNITS, **_ELEMENTWISE)
def length(input: Array, *, unit: str = "BYTE") -> Array:
    """The length of each string, in bytes or in UTF-8 characters."""
    return rows.each(len if unit == "BYTE" else lambda text: len(text.translate(None, _CONTINUATIONS)), input)


def _recased(input: Array, method: str, encoding: str) -> Array:
    change: Callable[[Any], Any] = getattr(str if encoding else bytes, method)
    return rows.each((lambda text: change(text.decode(errors="replace")).encode()) if encoding else change, input)


@kernel("StringLower", "string -> string", encoding=("", "utf-8"), **_ELEMENTWISE)
def lower(input: Array, *, encoding: str = "") -> Array:
    """Lower case: of ASCII letters only, unless `encoding` is "utf-8"."""
    return _recased(input, "lower", encoding)


@kernel("StringUpper", "string -> string", encoding=("", "utf-8"), **_ELEMENTWISE)
def upper(input: Array, *, encoding: str = "") -> Array:
    """Upper case: of ASCII letters only, unless `encoding` is "utf-8"."""
    return _recased(input, "upper", encoding)


@kernel("StringStrip", "string -> string", **_ELEMENTWISE)
def strip(input: Array) -> Array:
    """Each string without the ASCII white space at its ends."""
    return rows.each(bytes.strip, input)


def _substring(text: bytes, position: int, count: int, unit: str) -> bytes:
    starts: Any = range(len(text) + 1)
    if unit != "BYTE" and not text.isascii():
        starts = [index for index, byte in enumerate(text) if byte >> 6 != 2 or index == 0] + [len(text)]
    size = len(starts) - 1
    if abs(position) > size:
        raise invalid(f"pos {position} is out of range for the string {text!r}.")
    first = position + size * (position < 0)
    return text[starts[first] : starts[size if count < 0 else min(first + count, size)]]


def _substr_shape(input: Spec, pos: Spec, len: Spec, *, unit: str) -> Shape:
    return broadcast(input.shape, merge_shapes(pos.shape, len.shape, "the shapes of pos and len"))


@kernel("Substr", "string, T, T -> string", T=dtypes.INDICES, unit=_UNITS, shape=_substr_shape, differentiable=False)
def substr(input: Array, pos: Array, len: Array, *, unit: str = "BYTE") -> Array:
    """At most `len` units of each string from `pos` on. A negative `pos` counts from the end."""
    arrays = np.broadcast_arrays(input, pos, len)
    columns: list[Iterable[Any]] = [array.ravel().tolist() for array in arrays]
    return rows.objects(map(_substring, *columns, itertools.repeat(unit)), arrays[0].shape)


_TO_WEB_SAFE, _FROM_WEB_SAFE = bytes.maketrans(b"+/", b"-_"), bytes.maketrans(b"-_+/", b"+/!!")


@kernel("EncodeBase64", "string -> string", **_ELEMENTWISE)
def encode_base64(input: Array, *, pad: bool = False) -> Array:
    """Web-safe base64, which has `-` and `_` for `+` and `/`."""
    dropped = b"\n" if pad else b"=\n"
    return rows.each(lambda data: binascii.b2a_base64(data).translate(_TO_WEB_SAFE, dropped), input)


def _from_base64(text: bytes) -> bytes:
    try:
        return binascii.a2b_base64(text.translate(_FROM_WEB_SAFE) + b"=" * (-len(text) % 4), strict_mode=True)
    except binascii.Error as error:
        raise invalid(f"{text[:60]!r} is not web-safe base64: {error}.") from None


@kernel("DecodeBase64", "string -> string", **_ELEMENTWISE)
def decode_base64(input: Array) -> Array:
    """The bytes that web-safe base64 stands for, with or without its padding."""
    return rows.each(_from_base64, input)
