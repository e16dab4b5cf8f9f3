"""Runs the functions that datasets hold, such as a map's, on one element or on a block of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.context import runtime
from rillet._src.core.sharing import cached_property
from rillet._src.core.specs import UNKNOWN, Array, Spec
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.core.type_specs import TensorSpec
from rillet._src.data import columns
from rillet._src.data.blocks import SMALL, Block, Element, row_bytes, stacked
from rillet._src.graph.folds import map_fn
from rillet._src.graph.function import Function, effects_in, plain_spec, trace
from rillet._src.graph.seeded import has_seeded
from rillet._src.ops import streams
from rillet._src.ops.variables import READERS

_UNNOTICED = {"Assert", "ReadFile", "_Dataset"}  # Nobody can tell when these ran.
_REPEATABLE = {"Assert", "LookupTableFindV2", *READERS}  # Or how often these did.
# NumPy does these as quickly as compiled code, and with the same results.
_ONLY_MOVING = {"Const", "Placeholder", "Identity", "GatherV2", "Range", "Reshape", "ExpandDims", "Squeeze", "Slice"}
_LOOPS_KEPT = 4
_FEW_NODES = 24


def _hold_nothing_noticed(arrays: Sequence[Array]) -> bool:
    """Whether the datasets among these, and the recipes for them, are pure."""
    return all(getattr(array[()], "pure", True) for array in arrays if array.dtype.hasobject and not array.ndim)


class Traced:
    """A function of elements. How it runs depends on it and on their shapes, never on timing."""

    def __init__(self, function: Function, is_shared: bool = False) -> None:
        self.function, self.captures = function, function.captures
        self.is_shared = is_shared  # Equal traces give this one object. Its results depend on its arguments alone.
        self.effects = {node.type for node in effects_in(function.nodes)}
        constants = [tensor.array for tensor in self.captures if isinstance(tensor, EagerTensor)]
        self.pure = self.effects <= _UNNOTICED and _hold_nothing_noticed(constants)
        self._loops: dict[Any, Function | None] = {}

    @cached_property
    def on_columns(self) -> bool:
        """Whether it is best run node by node: each takes whole columns, or else compiled code would gain little."""
        varying = set(map(id, self.function.inputs[: len(self.function.inputs) - len(self.captures)]))
        for node in self.function.nodes:
            if not varying.isdisjoint(map(id, node.inputs)):
                varying.update(map(id, node.outputs))
                if node.type not in columns.RULES:
                    return not columns.is_numeric(self.function)
        return True

    @cached_property
    def is_interpreted(self) -> bool:
        """Whether compiling it would gain nothing: it makes datasets, or only picks and arranges values."""
        nodes = self.function.nodes
        makes_datasets = any(tensor.dtype is dtypes.variant for tensor in self.function.outputs)
        return makes_datasets or (len(nodes) <= _FEW_NODES and all(node.type in _ONLY_MOVING for node in nodes))

    @cached_property
    def interpreted(self) -> Callable[[Sequence[Array]], list[Array]]:
        return columns.interpreter(self.function)

    @cached_property
    def call(self) -> Call:
        """For a shared function."""
        return Call(self, [tensor.array for tensor in self.captures])  # type: ignore[attr-defined]

    def loop(self, arrays: Sequence[Array]) -> Function | None:
        """A loop over stacked elements like these, or `None` if the shapes of its results depend on their values."""
        key = tuple([array.shape[1:] for array in arrays])
        if key not in self._loops and len(self._loops) < _LOOPS_KEPT:
            self._loops[key] = self._trace_loop(key)
        return self._loops.get(key)

    def _trace_loop(self, shapes: Sequence[Any]) -> Function | None:
        count, inputs = len(shapes), self.function.inputs
        captured = list(map(plain_spec, inputs[count:]))
        body = trace(
            lambda *tensors: self.function.replay(tensors, inline=True),
            [Spec(x.dtype, shape) for x, shape in zip(inputs, shapes)] + captured,
            "element",
        )
        if not all(y.shape.is_fully_defined() for node in body.nodes for y in node.outputs):
            return None
        results = [TensorSpec(y.shape, y.dtype) for y in body.outputs]

        def each(*tensors: Tensor) -> Any:
            step = lambda row: body.replay([*row, *tensors[count:]])  # noqa: E731
            return map_fn(step, list(tensors[:count]), fn_output_signature=results)

        return trace(each, [Spec(x.dtype, (UNKNOWN, *shape)) for x, shape in zip(inputs, shapes)] + captured, "block")


class Call:
    """A traced function with the values that it captured."""

    def __init__(self, traced: Traced, captured: Sequence[Array]) -> None:
        self.traced, self.function, self.captured = traced, traced.function, captured
        self.pure = traced.pure and _hold_nothing_noticed(captured)
        self.repeatable = traced.effects <= _REPEATABLE
        self.seeded = has_seeded(self.function)

    def __call__(self, element: Element) -> list[Array]:
        arrays = [*element, *self.captured]
        if self.traced.is_interpreted:
            return self.traced.interpreted(arrays)
        if self.seeded:
            own = streams.in_use().setdefault(self.traced, {})
            return streams.run_with(own, runtime().call, self.function, arrays)
        return runtime().call(self.function, arrays)

    def takes_whole(self, block: Block) -> bool:
        if not self.repeatable or (block.size == 1 and self.traced.is_interpreted):
            return False
        return 0 < self.row_bytes(block) <= SMALL * 4

    def _repeated(self, block: Block) -> list[int]:
        """The columns that need no stacking, such as the whole data that Keras zips with batches of indices."""
        if not self.traced.is_interpreted:  # Else a block's size, which timing decides, could change the rounding.
            return []
        lists = [(place, column) for place, column in enumerate(block.columns) if type(column) is list]
        return [place for place, column in lists if len(set(map(id, column))) == 1] if block.size > 1 else []

    def row_bytes(self, block: Block) -> int:
        repeated = self._repeated(block)
        return sum([row_bytes(column) for place, column in enumerate(block.columns) if place not in repeated])

    def on_block(self, block: Block) -> Block:
        """The results for all the elements. An error does not tell which of them failed."""
        if (repeated := self._repeated(block)) or self.traced.on_columns:
            return columns.run_block(self.function, block, self.captured, repeated)
        arrays: list[Any] = list(map(stacked, block.columns))
        loop = None if any(array is None for array in arrays) else self.traced.loop(arrays)
        if loop is not None and loop.outputs:
            return Block(runtime().call(loop, [*arrays, *self.captured]), block.size)
        if len(self.function.nodes) <= _FEW_NODES:
            return columns.run_block(self.function, block, self.captured)
        return Block.of(list(map(self, block.elements())))
