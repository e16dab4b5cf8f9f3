"""Reads a batch of `tf.Example`s as columns: for each feature, how many values each example has, and all the values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rillet._src.codecs import protos
from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import DataLossError, invalid
from rillet._src.core.specs import Array

# The field of a `Feature` that holds each dtype. Their numbers are 1, 2 and 3.
KINDS = {dtypes.string: "bytes_list", dtypes.float32: "float_list", dtypes.int64: "int64_list"}


class Columns(NamedTuple):
    counts: Array  # By feature and example. An absent feature has -1.
    values: list[Array]


def parse(kind: Any, data: bytes) -> Any:
    try:
        return protos.parse(kind, data, repr(data[:60]))
    except DataLossError as error:
        raise invalid(error.message) from None


def column(features: Sequence[Any], key: bytes, dtype: DType) -> tuple[list[int], Array]:
    """The counts and values in `Feature` messages, any of which may be `None`."""
    wanted, counts, values = KINDS[dtype], [], list[Any]()
    for feature in features:
        kind = None if feature is None else feature.WhichOneof("kind")
        if kind not in (None, wanted):
            raise invalid(f"the feature {key!r} must be {dtype.name}, but holds a {kind}.")
        items = getattr(feature, wanted).value[:] if kind else ()
        counts.append(len(items) if kind else -1)
        values += items
    return counts, np.array(values, dtype.numpy)


def of_messages(maps: Sequence[Any], keys: Sequence[bytes], types: Sequence[DType]) -> Columns:
    """The columns of maps from names to `Feature`s."""
    counts, values = np.empty((len(keys), len(maps)), np.int64), []
    for position, (key, dtype) in enumerate(zip(keys, types)):
        name = key.decode(errors="replace")
        counts[position], found = column([features.get(name) for features in maps], key, dtype)
        values.append(found)
    return Columns(counts, values)


def read(examples: list[bytes], keys: tuple[bytes, ...], types: tuple[DType, ...]) -> Columns:
    return of_messages([parse(protos.Example, example).features.feature for example in examples], keys, types)
