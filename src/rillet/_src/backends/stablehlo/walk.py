"""Walks a function whose shapes are known: inlines calls, expands composites, folds constants and applies rules.

What cannot be lowered gives values with obstacles. Those spread to whatever uses them, and matter only if they reach
a result or an effect. So one walk finds them all, and unused code may hold anything.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from rillet._src.backends.stablehlo import contractions, control, lists, primitives, reductions  # noqa: F401
from rillet._src.backends.stablehlo.builder import Builder, NoFormError, Obstacle, Value, is_numeric
from rillet._src.backends.stablehlo.registry import RULES
from rillet._src.backends.stablehlo.state import State
from rillet._src.core import dtypes
from rillet._src.core.context import runtime, using
from rillet._src.core.errors import OpError
from rillet._src.core.kernels import run_checked
from rillet._src.core.op import Op
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.signature import Attrs, regroup
from rillet._src.core.specs import UNKNOWN, Spec, product
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.graph import size_values
from rillet._src.graph.inference import infer
from rillet._src.graph.support import Unsupported
from rillet._src.ops.variables import READERS

_MOST_FOLDED = 4096  # A constant that would grow past this is left for XLA to compute.
_HANDLES = (dtypes.resource, dtypes.variant)


class Walk(Builder):
    """With `unrolls`, a loop is unrolled for as long as its condition is known."""

    def __init__(self, unrolls: bool) -> None:
        super().__init__()
        self.state, self.unrolls, self.could_unroll = State(), unrolls, False
        self.obstacles: set[Obstacle] = set()  # Those of effects.
        self._ops: list[str] = []  # The op that the graph names, and those that it is made of.

    def execute(self, op: Op, inputs: Sequence[Any], attrs: Attrs, name: str | None) -> list[Tensor]:
        return list(self.apply(op, list(map(self._own, inputs)), attrs))

    def _own(self, tensor: Any) -> Value:
        return self.constant(tensor.array, tensor.dtype) if isinstance(tensor, EagerTensor) else tensor

    def require(self, holds: Value, message: str) -> None:
        self.state.require(holds, f"{self._ops[0]}: {message}")

    def inline(self, function: Any, inputs: Sequence[Value]) -> list[Value]:
        values = dict(zip(map(id, function.inputs), inputs, strict=True))
        for node in function.nodes:
            outputs = self.apply(node.definition, [values[id(tensor)] for tensor in node.inputs], node.attrs)
            values.update(zip(map(id, node.outputs), outputs))
        return [values[id(tensor)] for tensor in function.outputs]

    def apply(self, op: Op, inputs: list[Value], attrs: Attrs) -> list[Value]:
        known = [x.sources for x in inputs if x.sources is not None]
        sources = frozenset[int]().union(*known) if len(known) == len(inputs) and not op.stateful else None
        if op.name == "StatelessWhile" and sources == frozenset() and all(map(_is_counter, inputs)):
            return self._fold(op, inputs, attrs)  # This is how the gradient of a loop counts its steps.
        if op.name in control.RULES:
            outputs = control.RULES[op.name](self, inputs, attrs)
        else:
            outputs = self._lower(op, inputs, attrs)
        for output in outputs:
            if output.sources is None and not output.obstacles and not any(output is x for x in inputs):
                output.sources = sources
        return outputs

    def _lower(self, op: Op, inputs: list[Value], attrs: Attrs) -> list[Value]:
        # An assertion's message is no part of the module.
        needed = inputs[:1] if op.name == "Assert" else inputs
        obstacles = {obstacle for x in needed for obstacle in x.obstacles}
        self._ops.append(op.name)
        try:
            if op.composite:
                if op.shape_rule:
                    op.output_specs([x.spec for x in inputs], attrs)
                return list(map(self._own, op.expand(inputs, attrs)))
            if not obstacles:
                return self._kernel(op, inputs, attrs)
            if op.name not in size_values.SHAPE_OPS:
                _require_rule(op, attrs)
        except NoFormError as error:
            through = f"through {op.name.lstrip('_')}" if len(self._ops) > 1 else ""
            details = " ".join(filter(None, [through, str(error)]))
            obstacles.add(Obstacle(f"{self._ops[0]} ({details})" if details else op.name))
        except NotStaticError:
            if not obstacles:
                small = [x.sources for x in inputs if x.sources and (x.dtype.is_integer or op.name == "Range")]
                description = f"{self._ops[0]} (with a shape or an axis that comes from data)"
                obstacles.add(Obstacle(description, frozenset[int]().union(*small)))
        finally:
            self._ops.pop()
        if op.stateful and op.name not in READERS:
            self.obstacles |= obstacles
        return [Value.blocked(spec, obstacles) for spec in _inferred(op, inputs, attrs)]

    def _kernel(self, op: Op, inputs: list[Value], attrs: Attrs) -> list[Value]:
        given = [x.spec for x in inputs]
        if op.stateful or any(dtype in _HANDLES for dtype in attrs.input_dtypes + attrs.output_dtypes):
            _require_rule(op, attrs)
            if any(x.dtype is dtypes.variant and x.dense is None for x in inputs):
                raise NoFormError("of a variant that is no list")
            if op.name != "TensorListSetItem":  # Its rule would take the shape of other elements as binding.
                with suppress(NotStaticError):
                    op.output_specs(given, attrs)
            return _listed(RULES[op.name](None, *regroup(op.signature.inputs, inputs, attrs), **attrs.keywords))
        if op.name in size_values.SHAPE_OPS:
            return list(map(self.constant, size_values.evaluate(op, given, attrs) or (), attrs.output_dtypes))
        is_constant = all(x.known is not None for x in inputs)
        try:
            _require_rule(op, attrs)
        except NoFormError:
            if is_constant:
                return self._fold(op, inputs, attrs)
            raise
        specs = op.output_specs(given, attrs)
        if any(size is UNKNOWN for spec in specs for size in spec.shape):
            raise NotStaticError("This shape comes from data.")
        count = sum(product(spec.shape) for spec in specs)
        if is_constant and count <= max([_MOST_FOLDED, *(product(x.dims) for x in inputs)]):
            return self._fold(op, inputs, attrs)
        if not count:
            return [self.constant(np.zeros(spec.shape, spec.dtype.numpy), spec.dtype) for spec in specs]
        sizes = None
        if all(spec.dtype in dtypes.INDICES and size_values.is_small(spec) for spec in specs):
            sizes = size_values.evaluate(op, given, attrs)
            if sizes and all(array.dtype != object for array in sizes):
                return list(map(self.constant, sizes, attrs.output_dtypes))
        wide = {dtype: dtypes.float32 for dtype in dtypes.HALVES if op.widen}
        operands = [primitives.convert(x, wide.get(x.dtype, x.dtype)) for x in inputs]
        out = Spec(wide.get(specs[0].dtype, specs[0].dtype), specs[0].shape)
        results = _listed(RULES[op.name](out, *regroup(op.signature.inputs, operands, attrs), **attrs.keywords))
        outputs = [primitives.convert(result, spec.dtype).twin() for result, spec in zip(results, specs, strict=True)]
        for output, array in zip(outputs, sizes or ()):
            output.partly_known = array
        return outputs

    def _fold(self, op: Op, inputs: list[Value], attrs: Attrs) -> list[Value]:
        arrays: list[Any] = [x.known for x in inputs]
        with using(runtime()):
            return list(map(self.constant, run_checked(op, attrs, arrays), attrs.output_dtypes))


def _is_counter(value: Value) -> bool:
    return value.known is not None and value.dtype.is_integer and not value.dims


def _listed(results: Any) -> list[Value]:
    return results if isinstance(results, list) else [results]


def _require_rule(op: Op, attrs: Attrs) -> None:
    if op.name not in RULES or isinstance(op, Unsupported):
        raise NoFormError
    for dtype in () if op.name == "Assert" else attrs.input_dtypes + attrs.output_dtypes:
        if not is_numeric(dtype) and not (
            dtype in _HANDLES and (op.stateful or "List" in op.name or "Variant" in op.name)
        ):
            raise NoFormError(f"of {dtype.name}")


def _inferred(op: Op, inputs: list[Value], attrs: Attrs) -> list[Spec]:
    try:
        return infer(op, [x.spec for x in inputs], attrs)
    except OpError:
        return [Spec(dtype, None) for dtype in attrs.output_dtypes]
