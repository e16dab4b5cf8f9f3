"""Sets, held along the last axis of dense or sparse tensors."""

from __future__ import annotations

import operator
from typing import Any, TypeAlias

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec
from rillet._src.ops import sparse_layout

_Sets: TypeAlias = tuple[dict[tuple[int, ...], set[Any]], list[int]]  # By their index, with the shape they lie in.

_OPERATIONS = {"a-b": operator.sub, "b-a": lambda a, b: b - a, "intersection": operator.and_, "union": operator.or_}
_MEMBERS: dict[str, Any] = {"T": (*dtypes.INTEGERS, dtypes.string), "differentiable": False}


def _group_shape(shape: Shape) -> list[int]:
    if len(shape) < 2 or min(shape) < 0:
        raise invalid(f"sets must lie in a tensor of rank 2 or more, but the shape is {list(shape)}.")
    return list(shape[:-1])


def _dense_sets(array: Array) -> _Sets:
    shape = _group_shape(array.shape)
    return {index: set(array[index].tolist()) for index in np.ndindex(*shape)}, shape


def _sparse_sets(indices: Array, values: Array, shape: Array, validate: bool) -> _Sets:
    sparse_layout.sizes_of(*(Spec(dtypes.int64, array.shape) for array in (indices, values, shape)))
    sparse_layout.check_bounds(indices, shape)
    if validate and (sparse_layout.distinct(indices)[1] != np.arange(len(indices))).any():
        raise invalid("the indices are repeated or out of order. `sparse.reorder` sorts them.")
    sets: dict[tuple[int, ...], set[Any]] = {}
    for index, value in zip(indices[:, :-1].tolist(), values.tolist()):
        sets.setdefault(tuple(index), set()).add(value)
    return sets, _group_shape(shape.tolist())


def _combine(first: _Sets, second: _Sets, operation: str) -> tuple[Any, ...]:
    (a, shape), (b, other_shape) = first, second
    if shape != other_shape:
        raise invalid(f"all sizes but the last must match, but are {shape} and {other_shape}.")
    results = {i: sorted(_OPERATIONS[operation](a.get(i, set()), b.get(i, set()))) for i in sorted(a.keys() | b.keys())}
    indices = [(*index, place) for index, members in results.items() for place in range(len(members))]
    values = [member for members in results.values() for member in members]
    return np.reshape(indices, (-1, len(shape) + 1)), values, [*shape, max(map(len, results.values()), default=0)]


def _result_shapes(first: Spec, *others: Spec, **attrs: Any) -> tuple[Shape, ...]:
    sparse = len(others) == 5
    return sparse_layout.triple_shapes(
        first.with_rank(2)[1] if sparse else UNKNOWN if first.dims is None else first.rank
    )


_RESULT = "result_indices: int64, result_values: T, result_shape: int64"
_OPTIONS: dict[str, Any] = {"set_operation": tuple(_OPERATIONS), "shape": _result_shapes, **_MEMBERS}


@kernel("DenseToDenseSetOperation", f"T, T -> {_RESULT}", **_OPTIONS)
def dense_dense(set1: Array, set2: Array, *, set_operation: str, validate_indices: bool = True) -> tuple[Any, ...]:
    return _combine(_dense_sets(set1), _dense_sets(set2), set_operation)


@kernel("DenseToSparseSetOperation", f"T, int64, T, int64 -> {_RESULT}", **_OPTIONS)
def dense_sparse(
    set1: Array,
    set2_indices: Array,
    set2_values: Array,
    set2_shape: Array,
    *,
    set_operation: str,
    validate_indices: bool = True,
) -> tuple[Any, ...]:
    second = _sparse_sets(set2_indices, set2_values, set2_shape, validate_indices)
    return _combine(_dense_sets(set1), second, set_operation)


@kernel("SparseToSparseSetOperation", f"int64, T, int64, int64, T, int64 -> {_RESULT}", **_OPTIONS)
def sparse_sparse(
    set1_indices: Array,
    set1_values: Array,
    set1_shape: Array,
    set2_indices: Array,
    set2_values: Array,
    set2_shape: Array,
    *,
    set_operation: str,
    validate_indices: bool = True,
) -> tuple[Any, ...]:
    first = _sparse_sets(set1_indices, set1_values, set1_shape, validate_indices)
    return _combine(first, _sparse_sets(set2_indices, set2_values, set2_shape, validate_indices), set_operation)


@kernel("SetSize", "int64, T, int64 -> size: int32", shape=lambda *inputs, **_: inputs[2].sizes()[:-1], **_MEMBERS)
def size_op(set_indices: Array, set_values: Array, set_shape: Array, *, validate_indices: bool = True) -> Array:
    sets, shape = _sparse_sets(set_indices, set_values, set_shape, validate_indices)
    sizes = sparse_layout.filled(shape, np.zeros((), np.int32))
    for index, members in sets.items():
        sizes[index] = len(members)
    return sizes
