"""Variables and checks. A module treats each variable, and the status of its checks, as a value that ops replace."""

from __future__ import annotations

from typing import Any

from rillet._src.backends.stablehlo import primitives
from rillet._src.backends.stablehlo.builder import NoFormError, Value, builder
from rillet._src.backends.stablehlo.indexing import scatter_rows
from rillet._src.backends.stablehlo.registry import lowers
from rillet._src.core import dtypes
from rillet._src.core.cell import Cell
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.specs import Spec, merge_shapes
from rillet._src.ops.variables import cell_of

STATUS = None  # The key of the status: 0, or the number of the first check that has failed.


class State:
    def __init__(self) -> None:
        self.initial: dict[Cell, Value] = {}
        self.written: dict[Cell | None, Value] = {}
        self.shapes: dict[Cell, tuple[int, ...] | None] = {}  # What the module assumes. `None` is uninitialized.
        self.checks: dict[str, int] = {}

    def look(self, cell: Cell) -> tuple[int, ...] | None:
        return self.shapes.setdefault(cell, getattr(cell.array, "shape", None))

    def read(self, key: Cell | None) -> Value:
        if key in self.written:
            return self.written[key]
        if key is None:
            return primitives.scalar(0, dtypes.int32)
        if key not in self.initial:
            if self.look(key) is None:
                key.read()  # Raises.
            self.initial[key] = Value(key.contents.dtype, self.shapes[key], builder().fresh_name())
        return self.initial[key]

    def require(self, holds: Value, message: str) -> None:
        number, status = self.checks.setdefault(message, len(self.checks) + 1), self.read(STATUS)
        self.written[STATUS] = primitives.select(holds | primitives.compare("NE", status, 0), status, number)


def _cell(handle: Value, dtype: DType | None = None) -> Cell:
    if handle.known is None:
        raise NoFormError("of a variable that is chosen as it runs")
    return cell_of(handle.known, None if dtype is None else dtype.numpy)


@lowers("ReadVariableOp")
def _read(out: Spec, handle: Value, *, dtype: DType) -> Value:
    return builder().state.read(_cell(handle, dtype))


@lowers("VarIsInitializedOp")
def _is_initialized(out: Spec, handle: Value) -> Value:
    cell, state = _cell(handle), builder().state
    return primitives.scalar(cell in state.written or state.look(cell) is not None, dtypes.bool_)


@lowers("AssignVariableOp")
def _assign(out: Any, handle: Value, value: Value, *, validate_shape: bool) -> list[Value]:
    cell, state = _cell(handle, value.dtype), builder().state
    if validate_shape:
        shape = state.written[cell].dims if cell in state.written else state.look(cell)
        shape = cell.contents.dims if shape is None else shape
        if shape is not None:
            merge_shapes(shape, value.dims, f"the shapes of the variable {cell.name!r} and the value")
    state.written[cell] = value
    return []


@lowers(ResourceScatterAdd="add", ResourceScatterUpdate=None)
def _scatter(op: str | None, out: Any, handle: Value, indices: Value, updates: Value) -> list[Value]:
    cell, state = _cell(handle, updates.dtype), builder().state
    old = state.read(cell)
    if not old.dims:
        raise invalid("the variable must have rank 1 or more, but is a scalar.")
    if updates.dims:
        merge_shapes(updates.dims, indices.dims + old.dims[1:], "the shape of `updates` and that of the indexed rows")
    state.written[cell] = scatter_rows(op, old, indices, updates)
    return []


@lowers("Assert")
def _assert(out: Any, condition: Value, data: list[Value], **_: Any) -> list[Value]:
    texts = [x.known.item() for x in data if x.known is not None and x.dtype is dtypes.string and not x.dims]
    primitives.require(condition, " ".join(["assertion failed", *(text.decode(errors="replace") for text in texts)]))
    return []
