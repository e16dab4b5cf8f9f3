"""Feature crosses: for each row, every way to take one value from each column, joined or hashed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import ResourceExhaustedError, invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, merge
from rillet._src.ops import hashing, rows, sparse_layout

_Column: TypeAlias = tuple[Array, Array]  # The length of each row, and the values.

SEPARATOR = b"_X_"
_VALUES = (dtypes.int64, dtypes.string)
_OPTIONS: dict[str, Any] = {"dense_types": _VALUES, "differentiable": False}


def _sparse_columns(indices: list[Array], values: list[Array], shapes: list[Array]) -> Iterator[_Column]:
    for own_indices, own_values, shape in zip(indices, values, shapes):
        sparse_layout.check_bounds(own_indices[:, :1], shape[:1])
        ids = own_indices[:, 0]
        yield np.bincount(ids, minlength=shape[0]), own_values[ids.argsort(kind="stable")]


def _dense_columns(arrays: list[Array]) -> Iterator[_Column]:
    return ((np.full(len(array), array.shape[1]), array.ravel()) for array in arrays)


def _cross(columns: Sequence[_Column], encode: Callable[[Array], Array]) -> tuple[Array, list[Array]]:
    """The length of each row of the cross, and each column's encoded value in each of its elements."""
    if len({len(lengths) for lengths, _ in columns}) != 1:
        raise invalid(f"the inputs must have one batch size, but have {[len(lengths) for lengths, _ in columns]}.")
    table = np.array([lengths for lengths, _ in columns])
    if table.prod(0, float).sum() > 2**40:
        raise ResourceExhaustedError.of("the cross has too many elements.")
    totals = table.prod(0)
    (ids, numbers), chosen = rows.coordinates(totals).T, []
    for lengths, values in reversed(columns):  # The last column varies fastest.
        numbers, digits = np.divmod(numbers, lengths[ids])
        chosen.append(encode(values)[rows.splits_of(lengths)[ids] + digits])
    return totals, chosen[::-1]


def _joined(columns: Sequence[_Column], separator: bytes) -> _Column:
    totals, chosen = _cross(columns, lambda x: x if x.dtype == object else rows.each(b"%d".__mod__, x))
    return totals, rows.objects(map(separator.join, zip(*chosen)))


def _fingerprints(values: Array) -> Array:
    return hashing.fingerprints(values) if values.dtype == object else values.astype(np.uint64)


def _bucketed(chosen: list[Array], count: int) -> Array:
    if count < 0:
        raise invalid(f"num_buckets cannot be negative, but is {count}.")
    return functools.reduce(hashing.combine, chosen) % (count or 2**63 - 1)


def _crossed(columns: Sequence[_Column], hashed: bool, num_buckets: int, hash_key: int, dtype: DType) -> _Column:
    if dtype is not _VALUES[not hashed]:
        raise invalid(f"a cross gives int64 if it is hashed and else string, but {dtype.name} is asked for.")
    if not hashed:
        return _joined(columns, SEPARATOR)
    totals, chosen = _cross(columns, _fingerprints)
    return totals, _bucketed([np.array([hash_key & hashing.LONG], np.uint64), *chosen], num_buckets)


def _cross_shapes(
    indices: list[Spec], values: list[Spec], shapes: list[Spec], dense: list[Spec], *_: Any, **__: Any
) -> tuple[Shape, ...]:
    merge(len(indices), len(values), "the numbers of sparse indices and values")
    for triple in zip(indices, values, shapes):
        merge(sparse_layout.sizes_of(*triple)[1], 2, "a sparse input's rank and that of a matrix")
    for spec in dense:
        spec.with_rank(2, "a dense input")
    return sparse_layout.triple_shapes(2)


_INPUTS = "N*int64, *sparse_types, N*int64, *dense_types"
_OUTPUTS = "output_indices: int64, output_values: {}, output_shape: int64"
_SPARSE: dict[str, Any] = {"shape": _cross_shapes, "sparse_types": _VALUES, **_OPTIONS}


@kernel("SparseCross", f"{_INPUTS} -> {_OUTPUTS.format('out_type')}", **_SPARSE)
def sparse_cross(
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense_inputs: list[Array],
    *,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_type: DType,
    internal_type: DType,
) -> tuple[Any, ...]:
    columns = [*_sparse_columns(indices, values, shapes), *_dense_columns(dense_inputs)]
    return rows.as_sparse(*_crossed(columns, hashed_output, num_buckets, hash_key, out_type))


@kernel("SparseCrossV2", f"{_INPUTS}, string -> {_OUTPUTS.format('string')}", **_SPARSE)
def sparse_cross_joined(
    indices: list[Array], values: list[Array], shapes: list[Array], dense_inputs: list[Array], sep: Array
) -> tuple[Any, ...]:
    if sep.ndim:
        raise invalid(f"sep must be a scalar, but has shape {list(sep.shape)}.")
    return rows.as_sparse(
        *_joined([*_sparse_columns(indices, values, shapes), *_dense_columns(dense_inputs)], sep.item())
    )


@kernel("SparseCrossHashed", f"{_INPUTS}, int64, bool, int64 -> {_OUTPUTS.format('int64')}", **_SPARSE)
def _sparse_cross_hashed(
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense_inputs: list[Array],
    num_buckets: Array,
    strong_hash: Array,
    salt: Array,
) -> tuple[Any, ...]:
    if num_buckets.ndim or strong_hash.ndim or salt.shape != (2,):
        raise invalid(
            f"need scalars and a pair for num_buckets, strong_hash and salt: {num_buckets}, {strong_hash}, {salt}."
        )

    def as_bytes(column: _Column) -> _Column:  # TensorFlow hashes only the low four bytes of an integer.
        lengths, items = column
        return column if items.dtype == object else (lengths, items.astype("<u4").view("V4").astype(object))

    sparse, dense = map(as_bytes, _sparse_columns(indices, values, shapes)), _dense_columns(dense_inputs)
    keyed = functools.partial(hashing.keyed_hashes, key=tuple(salt.tolist()))
    totals, chosen = _cross(
        [*sparse, *(map(as_bytes, dense) if strong_hash else dense)], keyed if strong_hash else _fingerprints
    )
    return rows.as_sparse(totals, _bucketed(chosen, int(num_buckets)))


def _ragged_cross_shapes(
    ragged_values: list[Spec], ragged_row_splits: list[Spec], *others: Any, input_order: str, **_: Any
) -> Any:
    _cross_shapes(*others)
    counts = [len(ragged_values), len(others[0]), len(others[3])]
    if sorted(input_order) != sorted("R" * len(ragged_row_splits) + "S" * counts[1] + "D" * counts[2]) or counts[
        0
    ] != len(ragged_row_splits):
        raise invalid(f"input_order {input_order!r} does not fit {counts} ragged, sparse and dense inputs.")
    for spec in ragged_values:
        spec.with_rank(1, "the values of a ragged input")
    return (UNKNOWN,), (UNKNOWN,)


@kernel(
    "RaggedCross",
    "*ragged_values_types, *ragged_splits_types, Nsparse*int64, *sparse_values_types, Nsparse*int64, *dense_types"
    " -> output_values: out_values_type, output_row_splits: out_row_splits_type",
    shape=_ragged_cross_shapes, ragged_values_types=_VALUES, sparse_values_types=_VALUES, **_OPTIONS,
)  # fmt: skip
def ragged_cross(
    ragged_values: list[Array],
    ragged_row_splits: list[Array],
    sparse_indices: list[Array],
    sparse_values: list[Array],
    sparse_shape: list[Array],
    dense_inputs: list[Array],
    *,
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_values_type: DType,
    out_row_splits_type: DType,
) -> tuple[Array, Array]:
    sources = {
        "R": ((rows.checked_lengths(splits, len(x)), x) for x, splits in zip(ragged_values, ragged_row_splits)),
        "S": _sparse_columns(sparse_indices, sparse_values, sparse_shape),
        "D": _dense_columns(dense_inputs),
    }
    columns = [next(sources[kind]) for kind in input_order]
    totals, values = _crossed(columns, hashed_output, num_buckets, hash_key, out_values_type)
    return values, rows.splits_of(totals)
