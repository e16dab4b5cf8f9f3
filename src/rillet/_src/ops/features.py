"""Descriptions of the features in `tf.Example`s, and the public functions that parse by them."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Mapping
from typing import Any, NamedTuple

from rillet._src.core import dtypes, nest
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    arithmetic,
    casting,
    creation,
    gathering,
    joining,
    parsing,
    reductions,
    scans,
    segments,
    shaping,
    sparse,
)
from rillet._src.ops.ragged_tensor import RaggedTensor
from rillet._src.ops.sparse_tensor import SparseTensor


class FixedLenFeature(NamedTuple):
    """A feature that fills `shape`. Without a `default_value` it is required."""

    shape: Any
    dtype: Any
    default_value: Any = None


class FixedLenSequenceFeature(NamedTuple):
    """Any number of items that each fill `shape`. A batch is padded with `default_value`."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """Any number of values, parsed as a `SparseTensor`."""

    dtype: Any


class SparseFeature(NamedTuple):
    """A `SparseTensor` of shape `size`, whose indices along each axis and whose values are separate features."""

    index_key: Any
    value_key: str
    dtype: Any
    size: Any
    already_sorted: bool = False


class _RaggedFeature(NamedTuple):
    dtype: Any
    value_key: str | None = None
    partitions: Any = ()
    row_splits_dtype: Any = dtypes.int32
    validate: bool = False


class RaggedFeature(_RaggedFeature):
    """Any number of values, parsed as a `RaggedTensor`. Each of `partitions`, outermost first, adds an axis."""

    RowSplits = namedtuple("RowSplits", "key")
    RowLengths = namedtuple("RowLengths", "key")
    RowStarts = namedtuple("RowStarts", "key")
    RowLimits = namedtuple("RowLimits", "key")
    ValueRowIds = namedtuple("ValueRowIds", "key")
    UniformRowLength = namedtuple("UniformRowLength", "length")


def _partitioned(values: Any, partition: Any, batch: RaggedTensor, dtype: Any) -> Any:
    """Groups the `values` of each example, given as a batch of rows, by that example's row of `batch`."""
    kind, numbers = type(partition).__name__, casting.cast(batch.values, dtype)
    shifted = numbers + gathering.gather(values.row_starts(), batch.value_rowids())
    counts = casting.cast(batch.row_lengths(), dtype)
    if kind == "RowLengths":
        inner = RaggedTensor.from_row_lengths(values.values, numbers)
    elif kind == "RowLimits":
        inner = RaggedTensor.from_row_limits(values.values, shifted)
    elif kind == "ValueRowIds":
        counts = arithmetic.maximum(segments.unsorted_segment_max(numbers + 1, batch.value_rowids(), batch.nrows()), 0)
        ids = numbers + gathering.gather(scans.cumsum(counts, exclusive=True), batch.value_rowids())
        inner = RaggedTensor.from_value_rowids(values.values, ids, reductions.reduce_sum(counts))
    else:
        if kind == "RowSplits":  # Without the last of each example, they are starts.
            ends = gathering.gather(batch.row_limits(), batch.value_rowids())
            shifted = gathering.boolean_mask(shifted, creation.range(shaping.size(ends, ends.dtype)) < ends - 1)
            counts = arithmetic.maximum(counts - 1, 0)
        inner = RaggedTensor.from_row_starts(values.values, shifted)
    return RaggedTensor.from_row_lengths(inner, counts)


def _one_row(values: Any, dtype: Any) -> RaggedTensor:
    return RaggedTensor.from_row_lengths(values, shaping.shape(values, dtype)[:1], validate=False)


def _ragged(feature: RaggedFeature, values: RaggedTensor, rows: dict[str, RaggedTensor]) -> RaggedTensor:
    for partition in reversed(feature.partitions):
        if isinstance(partition, RaggedFeature.UniformRowLength):
            inner: Any = values.values
            if isinstance(inner, RaggedTensor):
                inner = RaggedTensor.from_uniform_row_length(inner, partition.length)
            else:
                inner = shaping.reshape(inner, [-1, partition.length, *inner.shape[1:]])
            values = RaggedTensor.from_row_splits(inner, values.row_splits // partition.length)
        else:
            values = _partitioned(values, partition, rows[partition.key], feature.row_splits_dtype)
    return values


class _Request:
    """The inputs and attributes that ask a parsing op for some features, and the way back from its outputs."""

    def __init__(self, features: Mapping[str, Any], is_sequence: bool = False) -> None:
        self.features = dict(sorted(features.items()))
        self.sparse: dict[str, Any] = {}
        self.dense: dict[str, Any] = {}
        self.ragged: dict[str, Any] = {}
        for key, feature in self.features.items():
            if isinstance(feature, VarLenFeature):
                self._add(self.sparse, key, feature)
            elif isinstance(feature, RaggedFeature):
                if feature.partitions and is_sequence:
                    raise NotImplementedError(f"The feature list {key!r} has `partitions`, which are not supported.")
                self._add(self.ragged, feature.value_key or key, feature)
                for partition in feature.partitions:
                    if hasattr(partition, "key"):
                        self._add(self.ragged, partition.key, feature._replace(dtype=dtypes.int64))
            elif isinstance(feature, SparseFeature) and not is_sequence:
                for index_key in nest.listed(feature.index_key):
                    self._add(self.sparse, index_key, VarLenFeature(dtypes.int64))
                self._add(self.sparse, feature.value_key, feature)
            elif isinstance(
                feature, FixedLenSequenceFeature if is_sequence else FixedLenFeature | FixedLenSequenceFeature
            ):
                if not TensorShape(feature.shape).is_fully_defined():
                    raise ValueError(f"The shape of the feature {key!r} must be fully known, but is {feature.shape}.")
                if not is_sequence and not getattr(feature, "allow_missing", True):
                    raise ValueError(f"In an Example, the sequence {key!r} needs `allow_missing=True`.")
                if is_sequence and feature.default_value is not None:
                    raise ValueError(f"The feature list {key!r} cannot have a `default_value`.")
                self._add(self.dense, key, feature)
            else:
                raise ValueError(f"{feature!r}, given for {key!r}, is not a kind of feature that can be parsed here.")

    @staticmethod
    def _add(group: dict[str, Any], key: str, feature: Any) -> None:
        if dtypes.as_dtype(group.setdefault(key, feature).dtype) != feature.dtype:
            raise ValueError(f"The feature {key!r} is asked for as both {group[key].dtype!r} and {feature.dtype!r}.")

    def keys(self) -> list[list[str]]:
        return [list(self.sparse), list(self.dense), list(self.ragged)]

    def types(self, prefix: str = "") -> dict[str, Any]:
        return {
            f"{prefix}sparse_types": [feature.dtype for feature in self.sparse.values()],
            f"{prefix}ragged_value_types": [feature.dtype for feature in self.ragged.values()],
            f"{prefix}ragged_split_types": [feature.row_splits_dtype for feature in self.ragged.values()],
        }

    def shapes(self) -> list[TensorShape]:
        return [[None] * isinstance(f, FixedLenSequenceFeature) + TensorShape(f.shape) for f in self.dense.values()]

    def defaults(self) -> list[Tensor]:
        return [_default(feature) for feature in self.dense.values()]

    def results(self, triples: Any, dense: list[Tensor], ragged: list[Any], batched: bool) -> dict[str, Any]:
        """The value of each feature. A ragged one comes as a batch, of one row if there is no batch."""
        entries, rows = dict(zip(self.sparse, map(SparseTensor, *triples))), dict(zip(self.ragged, ragged))
        if not batched and any(getattr(feature, "partitions", ()) for feature in self.features.values()):
            rows = {key: _one_row(row.values, row.row_splits.dtype) for key, row in rows.items()}
        results: dict[str, Any] = dict(zip(self.dense, dense))
        for key, feature in self.features.items():
            if isinstance(feature, VarLenFeature):
                results[key] = entries[key]
            elif isinstance(feature, RaggedFeature):
                batch = _ragged(feature, rows[feature.value_key or key], rows)
                results[key] = batch if batched else batch.values
            elif isinstance(feature, SparseFeature):
                results[key] = _assembled(feature, entries)
        return results


def _default(feature: FixedLenFeature | FixedLenSequenceFeature) -> Tensor:
    dtype, is_fixed = dtypes.as_dtype(feature.dtype), isinstance(feature, FixedLenFeature)
    if feature.default_value is None:
        return convert_to_tensor([], dtype) if is_fixed else creation.zero(dtype)
    default = convert_to_tensor(feature.default_value, dtype)
    return shaping.reshape(default, TensorShape(feature.shape).as_list()) if is_fixed else default


def _assembled(feature: SparseFeature, entries: dict[str, SparseTensor]) -> SparseTensor:
    values = entries[feature.value_key]
    columns = [entries[key].values[:, None] for key in nest.listed(feature.index_key)]
    shape = joining.concat([values.dense_shape[:-1], casting.cast(nest.listed(feature.size), dtypes.int64)], 0)
    result = SparseTensor(joining.concat([values.indices[:, :-1], *columns], 1), values.values, shape)
    return result if feature.already_sorted else sparse.reorder(result)


def parse_example(
    serialized: Any, features: Mapping[str, Any], example_names: Any = None, name: str | None = None
) -> dict[str, Any]:
    """The `features` of a vector of serialized `Example`s, or of one."""
    if not features:
        raise ValueError("`features` cannot be empty.")
    serialized, request = convert_to_tensor(serialized, dtypes.string), _Request(features)
    if request.ragged and serialized.shape.rank is None:
        raise ValueError("To parse a ragged feature, the rank of `serialized` must be known.")
    *triples, dense, values, splits = parsing.parse_examples(
        serialized,
        [] if example_names is None else example_names,
        *request.keys(),
        request.defaults(),
        num_sparse=len(request.sparse),
        dense_shapes=request.shapes(),
        **request.types(),
        name=name,
    )
    return request.results(triples, dense, list(map(RaggedTensor, values, splits)), serialized.shape.rank != 0)


def _scalar(serialized: Any) -> Tensor:
    return shaping.ensure_shape(convert_to_tensor(serialized, dtypes.string), [])


def parse_single_example(
    serialized: Any, features: Mapping[str, Any], example_names: Any = None, name: str | None = None
) -> dict[str, Any]:
    """The `features` of one serialized `Example`."""
    return parse_example(_scalar(serialized), features, example_names, name)


def parse_sequence_example(
    serialized: Any,
    context_features: Mapping[str, Any] | None = None,
    sequence_features: Mapping[str, Any] | None = None,
    example_names: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Tensor]]:
    """The context and the feature lists of serialized `SequenceExample`s, and the lengths of the dense lists."""
    if not (context_features or sequence_features):
        raise ValueError("`context_features` and `sequence_features` cannot both be empty.")
    serialized = convert_to_tensor(serialized, dtypes.string)
    context, lists = _Request(context_features or {}), _Request(sequence_features or {}, is_sequence=True)
    outputs = parsing.parse_sequences(
        serialized,
        [] if example_names is None else example_names,
        *context.keys(),
        *lists.keys(),
        [feature.allow_missing for feature in lists.dense.values()],
        context.defaults(),
        Ncontext_sparse=len(context.sparse),
        context_dense_shapes=context.shapes(),
        Nfeature_list_sparse=len(lists.sparse),
        Nfeature_list_dense=len(lists.dense),
        feature_list_dense_types=[feature.dtype for feature in lists.dense.values()],
        feature_list_dense_shapes=[feature.shape for feature in lists.dense.values()],
        **context.types("context_"),
        **lists.types("feature_list_"),
        name=name,
    )
    *triples, dense, lengths, values, outer, inner = outputs[6:]
    batched = len(serialized.shape) > 0
    return (
        context.results(outputs[:3], outputs[3], list(map(RaggedTensor, *outputs[4:6])), batched),
        lists.results(triples, dense, list(map(RaggedTensor, map(RaggedTensor, values, inner), outer)), batched),
        dict(zip(lists.dense, lengths)),
    )


def parse_single_sequence_example(
    serialized: Any,
    context_features: Mapping[str, Any] | None = None,
    sequence_features: Mapping[str, Any] | None = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], ...]:
    """The context and the feature lists of one serialized `SequenceExample`."""
    return parse_sequence_example(_scalar(serialized), context_features, sequence_features, example_name, name)[:2]
