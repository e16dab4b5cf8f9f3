"""Array arithmetic on rows of differing lengths, which string, sparse and ragged kernels share."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from rillet._src.core.errors import invalid
from rillet._src.core.specs import Array, Shape


def objects(items: Iterable[Any], shape: Shape | None = None) -> Array:
    """An object array of strings or variants, which NumPy does not look into."""
    array = np.fromiter(items, object)
    return array if shape is None else array.reshape(shape)


def each(function: Callable[[Any], Any], strings: Array) -> Array:
    return objects(map(function, strings.ravel().tolist()), strings.shape)


def lengths_of(items: Sequence[Any]) -> Array:
    return np.fromiter(map(len, items), np.int64, len(items))


def splits_of(lengths: Array) -> Array:
    """Where each row starts, and where the last ends."""
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=splits[1:])
    return splits


def spans(starts: Array | int, lengths: Array) -> Array:
    """`range(start, start + length)` for each row, joined."""
    splits = splits_of(lengths)
    return np.arange(splits[-1]) + (starts - splits[:-1]).repeat(lengths)


def row_ids(lengths: Array) -> Array:
    return np.arange(len(lengths)).repeat(lengths)


def coordinates(lengths: Array) -> Array:
    """The row and column of each element, as a sparse matrix's indices."""
    rows = row_ids(lengths)
    indices = np.empty((len(rows), 2), np.int64)
    indices[:, 0], indices[:, 1] = rows, spans(0, lengths)
    return indices


def checked_lengths(splits: Array, count: int, name: str = "row splits") -> Array:
    """The row lengths for `splits`, which must divide `count` values."""
    if splits.ndim == 1 and len(splits) and splits[0] == 0 and splits[-1] == count:
        lengths = splits[1:] - splits[:-1]
        if lengths.min(initial=0) >= 0:
            return lengths
    raise invalid(f"{name} must rise from 0 to {count}, the number of values, but are {splits}.")


def pieces(values: Any, lengths: Array) -> list[Any]:
    return [values[start:end] for start, end in itertools.pairwise(splits_of(lengths).tolist())]


def blank(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Zeros, or empty strings."""
    return np.full(shape, b"", object) if dtype.kind == "O" else np.zeros(shape, dtype)


def as_sparse(lengths: Array, values: Array) -> tuple[Any, ...]:
    """The indices, values and shape of a sparse matrix with rows of these lengths."""
    return coordinates(lengths), values, [len(lengths), lengths.max(initial=0)]
