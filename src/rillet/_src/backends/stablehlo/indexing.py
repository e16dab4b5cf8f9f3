"""Slices, gathers and scatters. StableHLO clamps or drops an index that is out of range, so each is checked first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rillet._src.backends.stablehlo import primitives
from rillet._src.backends.stablehlo.builder import Value, emit
from rillet._src.backends.stablehlo.primitives import compare, convert, filled, require, reshape, scalar, select
from rillet._src.backends.stablehlo.registry import lowers
from rillet._src.core import dtypes
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.specs import UNKNOWN, Shape, Spec
from rillet._src.ops import slicing

_OUTSIDE = "an index is out of range"


def _inside(indices: Value, limits: Any) -> Any:
    wide = convert(indices, dtypes.int64)
    return compare("GE", wide, 0) & compare("LT", wide, scalar(limits, dtypes.int64))


def checked(indices: Value, limits: Any) -> Value:
    """Each index must be below `limits`: one size, or one for each entry of the last axis."""
    known = indices.known
    if known is None or not np.all((known >= 0) & (known < limits)):
        require(_inside(indices, limits), _OUTSIDE)
    return indices if indices.dtype in dtypes.INDICES else convert(indices, dtypes.int64)


def _starts(ranges: Sequence[Any], shape: Shape, begin: Value, positions: Sequence[int], wraps: bool) -> list[Value]:
    """For each axis: 0 if its start is known, and else, in turn, the element of `begin` at one of `positions`."""
    unknown = [axis for axis, (first, _, _) in enumerate(ranges) if first is UNKNOWN]
    if len(unknown) != len(positions) or any(count is UNKNOWN for _, _, count in ranges):
        raise NotStaticError("This slice's bounds come from data.")
    starts = [scalar(0, dtypes.int64)] * len(ranges)
    for axis, position in zip(unknown, positions):
        start = convert(reshape(primitives.along(begin, 0, position, 1, 1), ()), dtypes.int64)
        start = select(compare("LT", start, 0), start + shape[axis], start) if wraps else start
        starts[axis] = checked(start, shape[axis] - ranges[axis][2] + 1)
    return starts


def _fixed(ranges: Sequence[Any]) -> list[tuple[int, int, int]]:
    """What is left to do once the axes with unknown starts have been cut."""
    return [(0 if first is UNKNOWN else first, step, count) for first, step, count in ranges]


def _cut(ranges: Sequence[Any], shape: Shape) -> list[int]:
    return [count if first is UNKNOWN else size for (first, _, count), size in zip(ranges, shape)]


def _slice(x: Value, ranges: Sequence[Any], begin: Value, positions: Sequence[int], wraps: bool) -> Value:
    starts, sizes = _starts(ranges, x.dims, begin, positions, wraps), _cut(ranges, x.dims)
    if any(size > whole for size, whole in zip(sizes, x.dims)):  # The check has failed.
        x = filled(sizes, 0, x.dtype)
    elif positions:
        x = emit("dynamic_slice", Spec(x.dtype, sizes), x, *starts, slice_sizes=sizes)
    return primitives.sliced(x, _fixed(ranges))


def _strided(shape: Shape, begin: Value, end: Value, strides: Value, masks: Any) -> tuple[Any, list[int]]:
    firsts, steps = begin.spec.sizes(), strides.spec.constant().tolist()
    single = masks["shrink_axis_mask"] & ~(masks["ellipsis_mask"] | masks["new_axis_mask"])
    positions = [at for at, first in enumerate(firsts) if single >> at & 1 and first is UNKNOWN]
    return slicing.resolve_slice(shape, firsts, end.spec.sizes(), steps, **masks)[0], positions


@lowers("StridedSlice")
def _strided_slice(out: Spec, x: Value, begin: Value, end: Value, strides: Value, **masks: int) -> Value:
    ranges, positions = _strided(x.dims, begin, end, strides, masks)
    return reshape(_slice(x, ranges, begin, positions, wraps=True), out.shape)


@lowers("Slice")
def _block(out: Spec, x: Value, begin: Value, size: Value) -> Value:
    ranges = [(first, 1, count) for first, count in zip(begin.spec.sizes(), out.shape)]
    return _slice(x, ranges, begin, [axis for axis, each in enumerate(ranges) if each[0] is UNKNOWN], wraps=False)


@lowers("StridedSliceGrad")
def _unslice(out: Spec, shape: Value, begin: Value, end: Value, strides: Value, dy: Value, **masks: int) -> Value:
    ranges, positions = _strided(out.shape, begin, end, strides, masks)
    starts, zeros = _starts(ranges, out.shape, begin, positions, wraps=True), filled(out.shape, 0, out.dtype)
    if 0 in dy.dims:
        return zeros
    part = reshape(dy, [count for _, _, count in ranges])
    part = primitives.reverse(part, [axis for axis, (_, step, _) in enumerate(ranges) if step < 0])
    placed = list(map(primitives.ascending, _fixed(ranges)))
    high = [
        size - first - step * (count - 1) - 1 for (first, step, count), size in zip(placed, _cut(ranges, out.shape))
    ]
    part = primitives.pad(part, scalar(0, out.dtype), [x[0] for x in placed], high, [x[1] - 1 for x in placed])
    return emit("dynamic_update_slice", out, zeros, part, *starts) if positions else part


def _gather(out: Spec, params: Value, indices: Value, taken: range, **numbers: Any) -> Value:
    """`taken` are the axes of `params` that are indexed."""
    if 0 in params.dims:  # The check has failed.
        return filled(out.shape, 0, out.dtype)
    single = [*taken, *numbers.get("operand_batching_dims", ())]
    attribute = primitives.dimension_numbers("gather", collapsed_slice_dims=taken, start_index_map=taken, **numbers)
    sizes = [1 if axis in single else size for axis, size in enumerate(params.dims)]
    return emit("gather", out, params, indices, dimension_numbers=attribute, slice_sizes=sizes)


@lowers("GatherV2")
def _gather_v2(out: Spec, params: Value, indices: Value, axis: Value, *, batch_dims: int) -> Value:
    at, rank = axis.spec.constant().item() % len(params.dims), len(indices.dims)
    batch = range(batch_dims + rank if batch_dims < 0 else batch_dims)
    return _gather(
        out, params, checked(indices, params.dims[at]), range(at, at + 1), index_vector_dim=rank,
        offset_dims=[*range(len(batch), at), *range(at + rank - len(batch), out.rank)],
        operand_batching_dims=batch, start_indices_batching_dims=batch,
    )  # fmt: skip


@lowers("GatherNd")
def _gather_nd(out: Spec, params: Value, indices: Value, *, bad_indices_policy: str) -> Value:
    *outer, depth = indices.dims
    if not depth:
        return primitives.broadcast(params, out.shape)
    ignores, limits = bad_indices_policy == "IGNORE", params.dims[:depth]
    chosen = convert(indices, dtypes.int64) if ignores else checked(indices, limits)
    rows = _gather(
        out, params, chosen, range(depth), offset_dims=range(len(outer), out.rank), index_vector_dim=len(outer)
    )
    if not ignores:
        return rows
    inside = primitives.reduce("and", _inside(indices, limits), [len(outer)])
    return select(reshape(inside, outer + [1] * (out.rank - len(outer))), rows, 0)


def scatter(op: str | None, base: Value, indices: Value, updates: Value) -> Value:
    """Combines `updates` into the slices of `base` that the last axis of `indices` names, where those exist."""
    *outer, depth = indices.dims
    if 0 in base.dims or 0 in outer:
        return base
    updates = primitives.broadcast(updates, (*outer, *base.dims[depth:]))
    attribute = primitives.dimension_numbers(
        "scatter", update_window_dims=range(len(outer), len(updates.dims)), inserted_window_dims=range(depth),
        scatter_dims_to_operand_dims=range(depth), index_vector_dim=len(outer),
    )  # fmt: skip
    regions = primitives.combiner(op, base.dtype)
    return emit("scatter", base, base, indices, updates, regions=regions, scatter_dimension_numbers=attribute)


def scatter_rows(op: str | None, base: Value, rows: Value, updates: Value) -> Value:
    return scatter(op, base, reshape(checked(rows, base.dims[0]), (*rows.dims, 1)), updates)


@lowers(TensorScatterUpdate=None, TensorScatterMax="maximum", TensorScatterMin="minimum")
def _scatter_nd(op: str | None, out: Spec, x: Value, indices: Value, updates: Value, *, bad_indices_policy: str) -> Any:
    indices = convert(reshape(indices, (*indices.dims, 1)) if len(indices.dims) == 1 else indices, dtypes.int64)
    *outer, depth = indices.dims
    if bad_indices_policy != "IGNORE" and depth:
        checked(indices, x.dims[:depth])
    # The added axis serves indices of length 0.
    indices = primitives.concatenate([filled((*outer, 1), 0, dtypes.int64), indices], len(outer))
    return reshape(scatter(op, reshape(x, (1, *x.dims)), indices, reshape(updates, (*outer, *x.dims[depth:]))), x.dims)


@lowers(
    UnsortedSegmentSum="add", UnsortedSegmentProd="multiply", UnsortedSegmentMax="maximum", UnsortedSegmentMin="minimum"
)
def _segments(op: str, out: Spec, data: Value, segment_ids: Value, num_segments: Value) -> Value:
    ids = convert(segment_ids, dtypes.int64)
    require(compare("LT", ids, out.shape[0]), _OUTSIDE)  # Rows with a negative id are dropped.
    start = out.dtype.min if op == "maximum" else out.dtype.max if op == "minimum" else op == "multiply"
    return scatter(op, filled(out.shape, start, out.dtype), reshape(ids, (*ids.dims, 1)), data)
