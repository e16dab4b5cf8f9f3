"""The ops that parse `tf.Example` and `tf.SequenceExample` messages."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rillet._src.codecs import protos
from rillet._src.core.attributes import ByteStrings, DTypes, Shapes
from rillet._src.core.dtypes import DType, of_numpy
from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, dims_of
from rillet._src.ops import example_columns, rows


class _Wanted(NamedTuple):
    """The features to read, in the order sparse, dense, ragged."""

    keys: tuple[bytes, ...]
    types: DTypes
    sparse_count: int
    dense_shapes: Shapes

    @staticmethod
    def of(keys: Sequence[Any], types: Sequence[DTypes], dense_shapes: Shapes) -> _Wanted:
        flat = [np.ravel(group).tolist() if type(group) is np.ndarray else list(map(_key, group)) for group in keys]
        if list(map(len, flat)) != list(map(len, types)) or len(dense_shapes) != len(types[1]):
            raise invalid(
                f"the keys {flat}, dtypes {list(types)} and dense shapes {list(dense_shapes)} do not pair up."
            )
        all_types = tuple([dtype for group in types for dtype in group])
        if not example_columns.KINDS.keys() >= set(all_types):
            raise invalid(f"features must be string, float32 or int64, but are {list(all_types)}.")
        return _Wanted(tuple([key for group in flat for key in group]), all_types, len(types[0]), dense_shapes)

    @property
    def dense(self) -> range:
        return range(self.sparse_count, self.sparse_count + len(self.dense_shapes))

    @property
    def ragged(self) -> range:
        return range(self.dense.stop, len(self.keys))


def _key(key: Any) -> bytes:
    return key if isinstance(key, bytes) else key.ravel()[0] if key.size == 1 else b""


def _types_of(arrays: Sequence[Array]) -> DTypes:
    return tuple([of_numpy(array.dtype) for array in arrays])


def dense_feature(key: bytes, counts: Array, values: Array, shape: TensorShape, default: Array) -> Array:
    sizes = shape.sizes
    if sizes is None or None in sizes[1:]:
        raise invalid(f"only the first size of the feature {key!r} may be unknown, but its shape is {shape}.")
    if sizes and sizes[0] is None:
        step, counts = math.prod(sizes[1:]), np.maximum(counts, 0)
        if default.size != 1 or (counts % max(step, 1)).any():
            raise invalid(f"the feature {key!r} needs one value to pad with and lengths that fit the shape {shape}.")
        longest = int(counts.max(initial=0))
        padded = np.full((len(counts), longest), default.reshape(()), values.dtype)
        padded[np.arange(longest) < counts[:, None]] = values
        return padded.reshape(len(counts), longest // max(step, 1), *sizes[1:])
    size = math.prod(sizes)
    if default.size and default.shape != sizes:
        raise invalid(f"the default of the feature {key!r} must have shape {shape}, but has {default.shape}.")
    whole = counts == size
    if np.count_nonzero(whole) == len(counts):
        return values.reshape(len(counts), *sizes)
    for example in np.flatnonzero(~whole & ((counts >= 0) | (default.size < size)))[:1]:
        found = "none and no default" if counts[example] < 0 else counts[example]
        raise invalid(f"the feature {key!r} of shape {shape} needs {size} values, but example {example} has {found}.")
    dense = np.tile(default.ravel(), (len(counts), 1))
    dense[whole] = values.reshape(np.count_nonzero(whole), size)
    return dense.reshape(len(counts), *sizes)


def _outputs(columns: example_columns.Columns, wanted: _Wanted, defaults: list[Array], batched: bool) -> list[Any]:
    """Sparse indices, values and shapes, dense values, and ragged values and splits, each as a list."""
    (counts, values), count = columns, wanted.sparse_count
    lengths, first = np.maximum(counts, 0), 0 if batched else 1
    # The indices of all sparse features at once: a call of NumPy costs more than a feature's elements.
    indices = rows.coordinates(lengths[:count].ravel())
    totals = lengths[:count].sum(1)
    indices[:, 0] -= (np.arange(count) * counts.shape[1]).repeat(totals)
    shapes = np.empty((count, 2), np.int64)
    shapes[:, 0], shapes[:, 1] = counts.shape[1], lengths[:count].max(1, initial=0)
    dense = [
        dense_feature(wanted.keys[i], counts[i], values[i], shape, default)
        for i, shape, default in zip(wanted.dense, wanted.dense_shapes, defaults)
    ]
    return [
        rows.pieces(indices[:, first:], totals),
        values[:count],
        list(shapes[:, first:]),
        dense if batched else [array[0, ...] for array in dense],
        values[wanted.dense.stop :],
        [rows.splits_of(lengths[i]) if batched else () for i in wanted.ragged],
    ]


def _examples(serialized: Array, wanted: _Wanted, defaults: list[Array]) -> list[Any]:
    columns = example_columns.read(serialized.ravel().tolist(), wanted.keys, wanted.types)
    return _outputs(columns, wanted, defaults, serialized.ndim > 0)


def _batch_shape(serialized: Spec) -> Shape:
    if serialized.rank > 1:
        raise invalid(f"serialized must be a scalar or a vector, but has shape {list(serialized.shape)}.")
    return serialized.shape


def _shapes(batch: Shape, sparse: DTypes, dense: Shapes, ragged: DTypes = (), steps: Shape = ()) -> list[Any]:
    rank = len(batch) + len(steps) + 1
    return [
        [(UNKNOWN, rank)] * len(sparse),
        [(UNKNOWN,)] * len(sparse),
        [(rank,)] * len(sparse),
        [None if dims is None else (*batch, *steps, *dims) for dims in map(dims_of, dense)],
        [(UNKNOWN,)] * len(ragged),
        [(batch[0] + 1 if batch else 0,)] * len(ragged),
    ]


_PARSED = "sparse_indices: {0}*int64, sparse_values: *sparse_types, sparse_shapes: {0}*int64, dense_values: *Tdense"


@kernel(
    "ParseExampleV2",
    f"string, string, string, string, string, *Tdense -> {_PARSED.format('num_sparse')}, "
    "ragged_values: *ragged_value_types, ragged_row_splits: *ragged_split_types",
    differentiable=False,
)
def parse_examples(
    serialized: Array,
    names: Array,
    sparse_keys: Array,
    dense_keys: Array,
    ragged_keys: Array,
    dense_defaults: list[Array],
    *,
    num_sparse: int,
    sparse_types: DTypes,
    ragged_value_types: DTypes,
    ragged_split_types: DTypes,
    dense_shapes: Shapes,
) -> list[Any]:
    types = sparse_types, _types_of(dense_defaults), ragged_value_types
    return _examples(
        serialized, _Wanted.of([sparse_keys, dense_keys, ragged_keys], types, dense_shapes), dense_defaults
    )


@parse_examples.shape
def _parse_examples_shape(serialized: Spec, *_: Any, **attrs: Any) -> list[Any]:
    if serialized.dims is None:
        counts = [attrs["num_sparse"]] * 3 + [len(attrs["dense_shapes"])] + [len(attrs["ragged_value_types"])] * 2
        return [[None] * count for count in counts]
    return _shapes(_batch_shape(serialized), attrs["sparse_types"], attrs["dense_shapes"], attrs["ragged_value_types"])


@kernel(
    "ParseExample", f"string, string, Nsparse*string, Ndense*string, *Tdense -> {_PARSED.format('Nsparse')}",
    differentiable=False,
)  # fmt: skip
def _parse_example(
    serialized: Array,
    names: Array,
    sparse_keys: list[Array],
    dense_keys: list[Array],
    dense_defaults: list[Array],
    *,
    sparse_types: DTypes,
    dense_shapes: Shapes,
) -> list[Any]:
    wanted = _Wanted.of([sparse_keys, dense_keys], [sparse_types, _types_of(dense_defaults)], dense_shapes)
    return _examples(serialized, wanted, dense_defaults)[:4]


@_parse_example.shape
def _parse_example_shape(serialized: Spec, *_: Any, sparse_types: DTypes, dense_shapes: Shapes) -> list[Any]:
    return _shapes(serialized.with_rank(1, "serialized"), sparse_types, dense_shapes)[:4]


@kernel("ParseSingleExample", f"string, *Tdense -> {_PARSED.format('num_sparse')}", differentiable=False)
def _parse_single_example(
    serialized: Array,
    dense_defaults: list[Array],
    *,
    num_sparse: int,
    sparse_keys: ByteStrings,
    dense_keys: ByteStrings,
    sparse_types: DTypes,
    dense_shapes: Shapes,
) -> list[Any]:
    wanted = _Wanted.of([sparse_keys, dense_keys], [sparse_types, _types_of(dense_defaults)], dense_shapes)
    return _examples(serialized, wanted, dense_defaults)[:4]


@_parse_single_example.shape
def _parse_single_shape(serialized: Spec, *_: Any, sparse_types: DTypes, dense_shapes: Shapes, **__: Any) -> list[Any]:
    return _shapes(serialized.with_rank(0, "serialized"), sparse_types, dense_shapes)[:4]


def _feature_lists(messages: list[Any], wanted: _Wanted, optional: set[bytes], batched: bool) -> list[Any]:
    """Sparse indices, values and shapes, dense values and lengths, and ragged values and both their splits."""
    outputs: list[list[Array]] = [[] for _ in range(8)]
    first = 0 if batched else 1
    for position, (key, dtype) in enumerate(zip(wanted.keys, wanted.types)):
        found = [message.feature_lists.feature_list.get(key.decode(errors="replace")) for message in messages]
        lists = [[] if steps is None else list(steps.feature) for steps in found]
        listed, values = example_columns.column([step for steps in lists for step in steps], key, dtype)
        steps, counts = rows.lengths_of(lists), np.maximum(np.array(listed, np.int64), 0)
        if position in wanted.dense:
            if key not in optional and any(entry is None for entry in found):
                raise invalid(f"an example lacks the feature list {key!r}, which is not allowed to be missing.")
            dense = _padded_steps(
                key, steps, counts, values, wanted.dense_shapes[position - wanted.sparse_count], dtype
            )
            start, parts = 3, [dense, steps] if batched else [dense[0], steps[0]]
        elif position in wanted.ragged:
            start, parts = 5, [values, rows.splits_of(steps), rows.splits_of(counts)]
        else:
            indices = np.column_stack([rows.coordinates(steps).repeat(counts, 0), rows.spans(0, counts)])
            shape = np.array([len(steps), steps.max(initial=0), counts.max(initial=0)])
            start, parts = 0, [indices[:, first:], values, shape[first:]]
        for output, part in zip(outputs[start:], parts):
            output.append(part)
    return outputs


def _padded_steps(key: bytes, steps: Array, counts: Array, values: Array, shape: TensorShape, dtype: DType) -> Array:
    if not shape.is_fully_defined() or (counts != shape.num_elements()).any():
        raise invalid(f"each step of {key!r} must fill the shape {shape}, but they have {counts} values.")
    dense = rows.blank((len(steps), steps.max(initial=0), *shape), dtype.numpy)
    dense[np.arange(dense.shape[1]) < steps[:, None]] = values.reshape(len(counts), *shape)
    return dense


def _sequences(serialized: Array, keys: list[Any], optional: Any, defaults: list[Array], attrs: Any) -> list[Any]:
    """`keys` holds the sparse, dense and ragged keys of the context, then those of the feature lists."""
    types = attrs["context_sparse_types"], _types_of(defaults), attrs.get("context_ragged_value_types", ())
    context = _Wanted.of(keys[:3], types, attrs["context_dense_shapes"])
    list_types = [attrs.get(f"feature_list_{kind}_types", ()) for kind in ("sparse", "dense", "ragged_value")]
    lists = _Wanted.of(keys[3:], list_types, attrs["feature_list_dense_shapes"])
    messages = [example_columns.parse(protos.SequenceExample, data) for data in serialized.ravel().tolist()]
    columns = example_columns.of_messages(
        [message.context.feature for message in messages], context.keys, context.types
    )
    batched = serialized.ndim > 0
    return _outputs(columns, context, defaults, batched) + _feature_lists(messages, lists, set(optional), batched)


def _sequence_shapes(batch: Shape, attrs: dict[str, Any]) -> list[Any]:
    def kinds(prefix: str) -> tuple[Any, Any, Any]:
        return (
            attrs[f"{prefix}_sparse_types"],
            attrs[f"{prefix}_dense_shapes"],
            attrs.get(f"{prefix}_ragged_value_types", ()),
        )

    *padded, values, _ = _shapes(batch, *kinds("feature_list"), steps=[UNKNOWN])
    return [*_shapes(batch, *kinds("context")), *padded, [batch] * len(padded[3]), values, values, values]


_CONTEXT = (
    "context_sparse_indices: Ncontext_sparse*int64, context_sparse_values: *context_sparse_types, "
    "context_sparse_shapes: Ncontext_sparse*int64, context_dense_values: *Tcontext_dense"
)
_LISTS = (
    "feature_list_sparse_indices: Nfeature_list_sparse*int64, feature_list_sparse_values: *feature_list_sparse_types, "
    "feature_list_sparse_shapes: Nfeature_list_sparse*int64, feature_list_dense_values: *feature_list_dense_types"
)
_LENGTHS = "feature_list_dense_lengths: Nfeature_list_dense*int64"


@kernel(
    "ParseSequenceExampleV2",
    f"{'string, ' * 8} bool, *Tcontext_dense -> {_CONTEXT}, context_ragged_values: *context_ragged_value_types, "
    f"context_ragged_row_splits: *context_ragged_split_types, {_LISTS}, {_LENGTHS}, "
    "feature_list_ragged_values: *feature_list_ragged_value_types, "
    "feature_list_ragged_outer_splits: *feature_list_ragged_split_types, "
    "feature_list_ragged_inner_splits: *feature_list_ragged_split_types",
    shape=lambda serialized, *_, **attrs: _sequence_shapes(_batch_shape(serialized), attrs),
    differentiable=False,
)
def parse_sequences(
    serialized: Array,
    debug_name: Array,
    context_sparse_keys: Array,
    context_dense_keys: Array,
    context_ragged_keys: Array,
    feature_list_sparse_keys: Array,
    feature_list_dense_keys: Array,
    feature_list_ragged_keys: Array,
    feature_list_dense_missing_assumed_empty: Array,
    context_dense_defaults: list[Array],
    *,
    Ncontext_sparse: int = 0,
    context_sparse_types: DTypes = (),
    context_ragged_value_types: DTypes = (),
    context_ragged_split_types: DTypes = (),
    context_dense_shapes: Shapes = (),
    Nfeature_list_sparse: int = 0,
    Nfeature_list_dense: int = 0,
    feature_list_dense_types: DTypes = (),
    feature_list_sparse_types: DTypes = (),
    feature_list_ragged_value_types: DTypes = (),
    feature_list_ragged_split_types: DTypes = (),
    feature_list_dense_shapes: Shapes = (),
) -> list[Any]:
    attrs = locals()
    keys = [context_sparse_keys, context_dense_keys, context_ragged_keys]
    keys += [feature_list_sparse_keys, feature_list_dense_keys, feature_list_ragged_keys]
    flags = zip(feature_list_dense_keys.flat, feature_list_dense_missing_assumed_empty.flat)
    return _sequences(serialized, keys, [key for key, flag in flags if flag], context_dense_defaults, attrs)


def _without_ragged(outputs: list[Any], lengths: bool) -> list[Any]:
    return outputs[:4] + outputs[6 : 10 + lengths]


@kernel(
    "ParseSequenceExample", f"string, string, *Tcontext_dense -> {_CONTEXT}, {_LISTS}, {_LENGTHS}",
    differentiable=False,
    shape=lambda serialized, *_, **attrs: _without_ragged(_sequence_shapes(serialized.with_rank(1), attrs), True),
)  # fmt: skip
def _parse_sequence_example(
    serialized: Array,
    debug_name: Array,
    context_dense_defaults: list[Array],
    *,
    feature_list_dense_missing_assumed_empty: ByteStrings,
    context_sparse_keys: ByteStrings,
    context_dense_keys: ByteStrings,
    feature_list_sparse_keys: ByteStrings,
    feature_list_dense_keys: ByteStrings,
    Ncontext_sparse: int = 0,
    Ncontext_dense: int = 0,
    Nfeature_list_sparse: int = 0,
    Nfeature_list_dense: int = 0,
    context_sparse_types: DTypes = (),
    feature_list_dense_types: DTypes = (),
    context_dense_shapes: Shapes = (),
    feature_list_sparse_types: DTypes = (),
    feature_list_dense_shapes: Shapes = (),
) -> list[Any]:
    keys = [context_sparse_keys, context_dense_keys, (), feature_list_sparse_keys, feature_list_dense_keys, ()]
    optional = feature_list_dense_missing_assumed_empty
    return _without_ragged(_sequences(serialized, keys, optional, context_dense_defaults, locals()), True)


@kernel(
    "ParseSingleSequenceExample",
    "string, string, Ncontext_sparse*string, Ncontext_dense*string, Nfeature_list_sparse*string, "
    f"Nfeature_list_dense*string, *Tcontext_dense, string -> {_CONTEXT}, {_LISTS}",
    shape=lambda serialized, *_, **attrs: _without_ragged(_sequence_shapes(serialized.with_rank(0), attrs), False),
    differentiable=False,
)
def _parse_single_sequence_example(
    serialized: Array,
    feature_list_dense_missing_assumed_empty: Array,
    context_sparse_keys: list[Array],
    context_dense_keys: list[Array],
    feature_list_sparse_keys: list[Array],
    feature_list_dense_keys: list[Array],
    context_dense_defaults: list[Array],
    debug_name: Array,
    *,
    context_sparse_types: DTypes = (),
    feature_list_dense_types: DTypes = (),
    context_dense_shapes: Shapes = (),
    feature_list_sparse_types: DTypes = (),
    feature_list_dense_shapes: Shapes = (),
) -> list[Any]:
    keys = [context_sparse_keys, context_dense_keys, [], feature_list_sparse_keys, feature_list_dense_keys, []]
    optional = feature_list_dense_missing_assumed_empty.flat
    return _without_ragged(_sequences(serialized, keys, optional, context_dense_defaults, locals()), False)
