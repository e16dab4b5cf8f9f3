"""Runs a traced function on many rows at once. `vectorized_map` is built on it, and so can be any map over rows.

Composites are expanded, and each core op has a rule in `batching_rules` or else runs in a loop of its own. A function
with effects, or with intermediate shapes that may differ between rows, runs in one loop as a whole.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rillet._src.autodiff.batching_rules import SAMPLERS, NoRuleError, Rows, rule_for, spread
from rillet._src.autodiff.functions import call
from rillet._src.core import dtypes, nest
from rillet._src.core.context import Context, current, execute, executing_eagerly, using
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.op import Op
from rillet._src.core.shapes import NotStaticError, TensorShape
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Spec
from rillet._src.core.tensor import Tensor
from rillet._src.core.type_specs import TensorSpec
from rillet._src.graph.folds import map_fn
from rillet._src.graph.function import Function, as_outputs, fill_outputs, plain_spec, trace
from rillet._src.graph.inference import infer
from rillet._src.ops import basic, calls, creation, shaping
from rillet._src.ops.variable import variables_of, watch_variables
from rillet._src.ops.variables import READERS

# Composites whose gradient is not that of their parts.
_OPAQUE = "_CustomGradient", "PreventGradient", "FakeQuant", "QuantizeAndDequantize"
_HARMLESS = READERS | SAMPLERS | {"Assert", "CheckNumerics", "CheckNumericsV2"}


class _IrregularError(Exception):
    """The rows of a result cannot be stacked."""


def _loop(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], count: Any, specs: Sequence[Spec]
) -> Any:
    def row(elements: list[Tensor]) -> list[Tensor]:
        remaining = iter(elements)
        return list(function([next(remaining) if isinstance(x, Rows) else x for x in inputs]))

    stacks = [x.stacked for x in inputs if isinstance(x, Rows)] or [creation.range(count)]
    return map_fn(row, stacks, fn_output_signature=[TensorSpec(spec.static_shape, spec.dtype) for spec in specs])


class _Batching(Context):
    """Gives ops on `Rows` their meaning, by ops of the context around it."""

    def __init__(self, count: Any, may_loop: bool) -> None:
        self.count, self.may_loop, self.outer = count, may_loop, current.get()

    def execute(self, op: Op, inputs: Sequence[Tensor], attrs: Attrs, name: str | None) -> list[Tensor]:
        rule = rule_for(op)
        if rule is None and op.composite and not op.name.startswith(_OPAQUE) and _varies(op, inputs):
            try:
                outputs = op.expand(inputs, attrs)
                return outputs if op.differentiable else list(map(basic.stop_gradient, outputs))
            except NotStaticError:
                pass
        with using(self.outer.context, self.outer.tapes):
            if not _varies(op, inputs):
                return execute(op, inputs, attrs)
            specs = infer(op, [tensor.spec for tensor in inputs], attrs)
            try:
                if rule is None:
                    raise NoRuleError
                results = rule(op, self.count, *inputs, **attrs.keywords)
            except (NoRuleError, NotStaticError):
                results = self._loop(op, inputs, attrs, specs)
        results = [] if not specs else nest.listed(results)
        return list(results) if op.name in ("Shape", "Size", "Rank") else list(map(Rows, results, specs))

    def _loop(self, op: Op, inputs: Sequence[Tensor], attrs: Attrs, specs: Sequence[Spec]) -> list[Tensor]:
        if not self.may_loop:
            raise ValueError(
                f"{op.name} cannot be vectorised here. Pass `fallback_to_while_loop=True` to loop over it."
            )
        if any(
            spec.dtype in (dtypes.variant, dtypes.resource) or not spec.static_shape.is_fully_defined()
            for spec in specs
        ):
            raise _IrregularError
        return _loop(lambda row: execute(op, row, attrs), inputs, self.count, specs)


def _varies(op: Op, inputs: Sequence[Tensor]) -> bool:
    return op.name in SAMPLERS or any(isinstance(tensor, Rows) for tensor in inputs)


def _has_effects(function: Function) -> bool:
    return any(
        _has_effects(node.attrs["f"]) if node.definition is calls.stateful_call else node.type not in _HARMLESS
        for node in function.nodes
        if node.definition.stateful
    )


def _holds_bodies(function: Function) -> bool:
    return any(
        _holds_bodies(node.attrs["f"]) if node.definition in (calls.stateful_call, calls.stateless_call) else True
        for node in function.nodes
        if node.definition.holds_objects and node.type != "Const"
    )


def map_rows(
    function: Function, stacks: Sequence[Tensor], count: Any, may_loop: bool = True, vectorize: bool = True
) -> list[Tensor]:
    """The outputs of `function`, stacked, for each of the `count` rows of `stacks`. Its captures are shared."""
    watch_variables(variables_of(function.captures))
    # The gradients of branches and loops exist only within a function.
    if executing_eagerly() and (_holds_bodies(function) or not vectorize):
        whole = trace(lambda: map_rows(function, stacks, count, may_loop, vectorize), [], function.name)
        return call(whole, whole.captures)
    inputs = [*map(Rows, stacks, map(plain_spec, function.inputs)), *function.captures]
    if vectorize and not _has_effects(function):
        try:
            with using(_Batching(count, may_loop)):
                outputs = function.replay(inputs, inline=True)
            return [spread(output, count) for output in outputs]
        except _IrregularError:
            pass
    elif not may_loop:
        raise ValueError("A function with effects cannot be vectorised. Pass `fallback_to_while_loop=True` to loop.")
    return _loop(function.replay, inputs, count, list(map(plain_spec, function.outputs)))


def vectorized_map(fn: Callable[[Any], Any], elems: Any, fallback_to_while_loop: bool = True, warn: bool = True) -> Any:
    """Stacks `fn` of each element, like `map_fn`, but computes all at once. A first axis of size 1 is repeated."""
    elems = nest.map_structure(convert_to_tensor, elems)
    leaves, results = nest.flatten(elems), []
    lengths = {leaf.shape[0] for leaf in leaves if leaf.shape.rank != 0}
    if not leaves or len(lengths - {None, 1}) > 1 or any(leaf.shape.rank == 0 for leaf in leaves):
        shapes = [leaf.shape for leaf in leaves]
        raise ValueError(f"`elems` must be tensors with equally long first axes, but has the shapes {shapes}.")
    longest = min(leaves, key=lambda leaf: (leaf.shape[0] == 1, leaf.shape[0] is None))
    count = shaping.size_along(longest, 0)

    def body(*rows: Tensor) -> list[Tensor]:
        result, outputs = as_outputs(fn(nest.pack_sequence_as(elems, rows)))
        results.append(result)
        return outputs

    function = trace(body, [Spec(x.dtype, None if x.spec.dims is None else x.spec.dims[1:]) for x in leaves], "row")
    stacks = [spread(x[0], count) if x.shape[0] == 1 and x is not longest else x for x in leaves]
    outputs = map_rows(function, stacks, count, fallback_to_while_loop)
    for output, row in zip(outputs, function.outputs):
        output.set_shape(TensorShape([longest.shape[0]]) + row.shape)
    return fill_outputs(results[0], outputs)
