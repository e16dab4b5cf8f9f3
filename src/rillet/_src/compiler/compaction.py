"""Rewrites sparse ops so that no size depends on which entries are present.

Feature columns make a dense tensor sparse, filter it, fill its empty rows and find its distinct ids, all to sum rows of
an embedding. Each step's size comes from data. Here a tensor that stands for `dense[mask]` is followed through those
steps, and their last op is replaced with one on the dense tensor and the mask. The steps go if nothing else needs them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rillet._src.compiler.flattening import Flattener
from rillet._src.compiler.segments import Segment
from rillet._src.compiler.slots import Call, Slot, When
from rillet._src.core import dtypes
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.ops import bags, creation, gathering, logic, shaping, tables

# Elementwise ops that cannot fail, so that they may also run on the entries that are absent.
_TOTAL = frozenset(
    """Add AddV2 Sub Mul Maximum Minimum Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr
    LogicalNot Select SelectV2 Cast ZerosLike StringToHashBucketFast AsString""".split()  # noqa: SIM905
)
_COMBINERS = {"SparseSegmentSum": "sum", "SparseSegmentMean": "mean", "SparseSegmentSqrtN": "sqrtn"}
_FIRST_COLUMN = {"begin_mask": 1, "end_mask": 1, "ellipsis_mask": 0, "new_axis_mask": 0, "shrink_axis_mask": 2}


class Masked(NamedTuple):
    """`dense[mask]`, where the two have one shape."""

    dense: Slot
    mask: Slot


class Coordinates(NamedTuple):
    """`where(reshape(mask, shape))`. A `shape` of `None` is the mask's own."""

    mask: Slot
    shape: Slot | None


def _made_by(slot: Slot, *names: str, output: int = 0) -> Call | None:
    call = slot.source
    return call if call and call.op.name in names and call.outputs[output] is slot else None


def _holds(slot: Slot, value: Any) -> bool:
    return slot.when is When.CONSTANT and np.array_equal(slot.known, value)  # type: ignore[arg-type]


def _is_scalar(slot: Slot) -> bool:
    return slot.dims == () or bool(_made_by(slot, "LookupTableSizeV2"))


def _uncast(slot: Slot) -> Slot:
    """Sizes and row numbers, before any change of their width."""
    while (call := _made_by(slot, "Cast")) and call.inputs[0].dtype in dtypes.INDICES:
        slot = call.inputs[0]
    return slot


def _gathered(slot: Slot) -> Sequence[Slot]:
    """The source and the indices, if this is a gather of rows."""
    call = _made_by(slot, "GatherV2")
    return call.inputs[:2] if call and _holds(call.inputs[2], 0) and not call.attrs["batch_dims"] else ()


def _chooser(positions: Slot) -> Slot | None:
    """The flags, if this is `reshape(where(flags), [-1])`."""
    reshape = _made_by(positions, "Reshape")
    where = reshape and _holds(reshape.inputs[1], [-1]) and _made_by(reshape.inputs[0], "Where")
    return where.inputs[0] if where and where.inputs[0].dtype.is_bool else None


def _repeated(rows: Slot, numbers: Slot) -> Sequence[Slot]:
    """The source and the ids, if `rows[numbers]` is `source[ids]` by way of the distinct ids."""
    gathered, unique = _gathered(rows), _made_by(numbers, "Unique", output=1)
    is_so = gathered and unique and gathered[1] is unique.outputs[0] and gathered[1].dtype in dtypes.INDICES
    return (gathered[0], unique.inputs[0]) if is_so and unique else ()


class Compactor(Flattener):
    def __init__(self, segment: Segment) -> None:
        super().__init__(segment)
        self.masked: dict[Slot, Masked] = {}
        self.coordinates: dict[Slot, Coordinates] = {}
        self.like: dict[Slot, Slot] = {}  # The first tensor that is known to have the same shape.
        self.replaced: dict[Slot, Slot] = {}

    def _place(self, op: Op, inputs: list[Slot], attrs: Attrs, on_host: bool) -> list[Slot]:
        inputs = [self.replaced.get(slot, slot) for slot in inputs]
        if op.name in ("Gather", "ResourceGather") and not attrs.get("batch_dims"):
            return list(map(self.own, op.expand(inputs, attrs)))
        outputs = super()._place(op, inputs, attrs, on_host)
        rule = _elementwise if op.name in _TOTAL else _RULES.get(op.name)
        return (rule and outputs[0].source and rule(self, outputs[0].source)) or outputs

    def same_shape(self, *slots: Slot) -> bool:
        return len({self.like.get(slot, slot) for slot in slots}) == 1

    def note_shape(self, slot: Slot, other: Slot) -> Slot:
        self.like[slot] = self.like.get(other, other)
        return slot

    def entries(self, indices: Slot, shape: Slot) -> Slot | None:
        """The mask, if these are the indices and the shape of a sparse tensor that one describes."""
        mask, own = self.coordinates.get(indices, (None, None))
        if mask is None or own is not None:
            return mask if own is shape else None
        measured = _made_by(_uncast(shape), "Shape")
        return mask if measured and self.same_shape(measured.inputs[0], mask) else None

    def dense(self, values: Slot, mask: Slot | None) -> Slot | None:
        masked = self.masked.get(values)
        return masked.dense if masked and masked.mask is mask else None


# Each rule notes what it learns of a call's outputs, and may give others in their place.


def _elementwise(c: Compactor, call: Call) -> None:
    varying = [slot for slot in call.inputs if not _is_scalar(slot)]
    if c.same_shape(*varying):
        c.note_shape(call.outputs[0], varying[0])
    if varying and varying[0] in c.masked:
        mask = c.masked[varying[0]].mask
        inputs: list[Any] = [slot if _is_scalar(slot) else c.dense(slot, mask) for slot in call.inputs]
        if all(slot is not None for slot in inputs):
            c.masked[call.outputs[0]] = Masked(c.apply(call.op, inputs, call.attrs)[0], mask)


def _fill(c: Compactor, call: Call) -> None:
    measured = _made_by(call.inputs[0], "Shape")
    if measured and _is_scalar(call.inputs[1]):
        c.note_shape(call.outputs[0], measured.inputs[0])
        if masked := c.masked.get(measured.inputs[0]):
            filled = creation.fill_op(shaping.shape_op(masked.mask), call.inputs[1])
            c.masked[call.outputs[0]] = Masked(filled, masked.mask)


def _find(c: Compactor, call: Call) -> None:
    table, keys, default = call.inputs
    if _is_scalar(default) and (masked := c.masked.get(keys)):
        found = tables.find_some(table, masked.dense, default, masked.mask)
        c.masked[call.outputs[0]] = Masked(c.note_shape(found, masked.mask), masked.mask)


def _where(c: Compactor, call: Call) -> None:
    if call.inputs[0].dtype.is_bool:
        c.coordinates[call.outputs[0]] = Coordinates(call.inputs[0], None)


def _gather_nd(c: Compactor, call: Call) -> None:
    mask, shape = c.coordinates.get(call.inputs[1], (None, None))
    if mask is not None and shape is None and c.same_shape(call.inputs[0], mask):
        c.masked[call.outputs[0]] = Masked(call.inputs[0], mask)


def _gather(c: Compactor, call: Call) -> list[Slot] | None:
    if not _gathered(call.outputs[0]):
        return None
    source, positions, axis = call.inputs
    if repeated := _repeated(source, positions):
        return [gathering.gather_op(*repeated, axis)]
    flags = _chooser(positions)
    if flags is not None and (kept := c.masked.get(flags)):
        mask = logic.logical_and(kept.mask, kept.dense)
        if (dense := c.dense(source, kept.mask)) is not None:
            c.masked[call.outputs[0]] = Masked(dense, mask)
        elif source in c.coordinates and c.coordinates[source].mask is kept.mask:
            c.coordinates[call.outputs[0]] = Coordinates(mask, c.coordinates[source].shape)
    return None


def _reshape(c: Compactor, call: Call) -> list[Slot] | None:
    indices, shape, new_shape = call.inputs
    if (mask := c.entries(indices, shape)) is None:
        return None
    new_shape = shaping.shape_op(shaping.reshape_op(mask, new_shape), out_type=dtypes.int64)
    c.coordinates[call.outputs[0]] = Coordinates(mask, new_shape)
    return [call.outputs[0], new_shape]


def _to_dense(c: Compactor, call: Call) -> list[Slot] | None:
    indices, shape, values, default = call.inputs
    mask = c.entries(indices, shape)
    if (dense := c.dense(values, mask)) is None or not _is_scalar(default):
        return None
    return [shaping.reshape_op(logic.select(mask, dense, default), shape)]


def _segments(c: Compactor, call: Call) -> list[Slot] | None:
    if not (repeated := _repeated(*call.inputs[:2])):
        return None
    params, ids = repeated
    fill, column = _made_by(ids, "SparseFillEmptyRows", output=1), _made_by(_uncast(call.inputs[2]), "StridedSlice")
    if not (fill and column and _is_first_column(column, fill.outputs[0]) and params.dtype in bags.DTYPES):
        return [call.op(params, ids, call.inputs[2])]
    (indices, ids, shape, default), combiner = fill.inputs, _COMBINERS[call.op.name]
    mask = c.entries(indices, shape)
    if (dense := c.dense(ids, mask)) is not None:
        grids = [shaping.reshape_op(slot, shape) for slot in (dense, mask)]
        totals, empty = bags.dense_bags(params, *grids, default, combiner=combiner)
    else:
        totals, empty = bags.sparse_bags(params, *_unfiltered(c, ids, indices), shape, default, combiner=combiner)
    c.replaced[fill.outputs[2]] = empty
    return [totals]


def _is_first_column(call: Call, matrix: Slot) -> bool:
    source, begin, _, strides = call.inputs
    is_column = call.attrs.keywords == _FIRST_COLUMN and _holds(begin, [0, 0]) and _holds(strides, [1, 1])
    return source is matrix and is_column


def _unfiltered(c: Compactor, ids: Slot, indices: Slot) -> tuple[Slot, Slot, Slot]:
    """The ids, flags that say which count, and the indices."""
    of_ids, of_indices = _gathered(ids), _gathered(indices)
    flags = _chooser(of_ids[1]) if of_ids and of_indices and of_ids[1] is of_indices[1] else None
    if flags is not None and c.same_shape(flags, of_ids[0]):
        return of_ids[0], flags, of_indices[0]
    return ids, logic.equal(ids, ids), indices


_RULES: dict[str, Callable[[Compactor, Call], list[Slot] | None]] = {
    "Fill": _fill,
    "LookupTableFindV2": _find,
    "Where": _where,
    "GatherNd": _gather_nd,
    "GatherV2": _gather,
    "SparseReshape": _reshape,
    "SparseToDense": _to_dense,
    **dict.fromkeys(_COMBINERS, _segments),
}
