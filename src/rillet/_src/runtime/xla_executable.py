"""Runs a `Function` as StableHLO on XLA."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from rillet._src.backends.stablehlo import xla
from rillet._src.backends.stablehlo.builder import DenseList
from rillet._src.backends.stablehlo.modules import Module, lower, stacked_items
from rillet._src.core import monitoring
from rillet._src.core.cell import Cell
from rillet._src.core.errors import InvalidArgumentError, OpError, UnimplementedError
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import Array
from rillet._src.core.tensor import boxed
from rillet._src.graph.function import Function
from rillet._src.graph.size_values import MOST_ELEMENTS
from rillet._src.ops.list_values import TensorList
from rillet._src.runtime.executable import Executable

_PROGRAMS_KEPT = 64


class _Program:
    def __init__(self, module: Module, key: Any, arrays: Sequence[Array]) -> None:
        self.module, self.key, self.compiled = module, key, xla.Compiled(module.text)
        module.text = ""  # It may hold large constants.
        self.values = {at: arrays[at].tobytes() for at in module.fixed}
        # A variable is copied on write while its array is held here, so identity tells whether the buffer is current.
        self.buffers: dict[Cell, tuple[Array, Any]] = {}

    def suits(self, key: Any, arrays: Sequence[Array]) -> bool:
        return (
            key == self.key
            and all(arrays[at].tobytes() == value for at, value in self.values.items())
            and all(getattr(cell.array, "shape", None) == shape for cell, shape in self.module.shapes.items())
        )

    def _buffer(self, cell: Cell) -> Any:
        array, kept = cell.read(), self.buffers.get(cell)
        if kept is None or kept[0] is not array:
            kept = self.buffers[cell] = array, xla.to_device([array])[0]
        return kept[1]

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        module = self.module
        given: list[Any] = [_dense(arrays[at]) for at in module.inputs]
        with ExitStack() as locks:
            for cell in sorted({*module.writes, *module.reads} if module.writes else (), key=id):
                locks.enter_context(cell.lock)
            outputs = self.compiled([*xla.to_device(given), *map(self._buffer, module.reads)])
            if module.checks and (status := int(outputs.pop())):
                raise InvalidArgumentError.of(module.checks[status - 1])
            for cell in reversed(module.writes):
                cell.assign(outputs.pop())
        remaining = iter(outputs)
        return [next(remaining) if form is None else _as_list(form, remaining) for form in module.results]


def _dense(array: Array) -> Array | None:
    return stacked_items(array.item()) if array.dtype == object else array


def _as_list(form: DenseList, outputs: Any) -> Array:
    if form.stacked is None:
        return boxed(TensorList(form.dtype, TensorShape(None), form.length))
    return boxed(TensorList.from_stacked(next(outputs), form.dtype, TensorShape(None)))


def _kind(array: Array) -> Any:
    """What a module depends on: a shape, a list's, or which resource it is."""
    held = array[()] if array.dtype == object and not array.ndim else None
    if isinstance(held, TensorList):
        return held.dtype, held.length, held.limit, getattr(stacked_items(held), "shape", None)
    return array.shape if held is None or isinstance(held, bytes) else held


class XlaExecutable:
    """Called as an `Executable` is. It compiles a module for each set of shapes and variables."""

    def __init__(self, function: Function, bound: Sequence[Array] = ()) -> None:
        self.function, self.bound = function, list(bound)
        self._programs: list[_Program] = []

    def __call__(self, arrays: Sequence[Array], borrowed: bool = False) -> list[Array]:
        everything = [*arrays, *self.bound]
        try:
            results = self._program(everything).run(everything)
        except OpError as error:
            if not isinstance(error, UnimplementedError) and not error.message.startswith("XLA failed"):
                # No variable has been written. The reference raises the exact error, after the effects before it.
                Executable(self.function, self.bound, polymorphic=True)(arrays, borrowed)
            raise
        return [array.copy() for array in results] if borrowed else results

    def _program(self, arrays: list[Array]) -> _Program:
        key = list(map(_kind, arrays))
        for program in self._programs:
            if program.suits(key, arrays):
                return program
        captured = range(len(arrays) - len(self.bound), len(arrays))
        constants = [
            at for at in captured if arrays[at].size <= MOST_ELEMENTS and _kind(arrays[at]) == arrays[at].shape
        ]
        with monitoring.compile_seconds.get_cell("mlir").timing():
            program = _Program(lower(self.function, arrays, constants), key, arrays)
        monitoring.programs.get_cell("mlir", "compiled").increase_by(1)
        self._programs = [program, *self._programs[:_PROGRAMS_KEPT]]
        return program
