"""Gives loops the form in which TensorFlow can differentiate them after loading."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.context import execute, runtime, using
from rillet._src.core.specs import Spec
from rillet._src.graph.control_flow import branch_op, loop_op
from rillet._src.graph.function import Function, plain_spec, trace
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.graph.support import nested_nodes
from rillet._src.ops import basic, calls, catalog, variables

LOOPS = (calls.stateful_while, calls.stateless_while)
CALLS = (calls.stateful_call, calls.stateless_call)
_READS = ("ReadVariableOp", "ResourceGather", "VariableShape", "Identity")


def counted_loop(node: Operation, inputs: list[Any]) -> list[Any]:
    """TensorFlow takes a loop's first variable for its count of turns, and the second for their limit."""
    cond, body = node.attrs["cond"], node.attrs["body"]
    given = _with_variables_read(node, inputs)
    specs = [Spec(dtypes.int32, ())] * 2 + _specs(body, given)

    def step(count: Any, limit: Any, *values: Any) -> list[Any]:
        results = _spliced(body, values)
        # It knows an invariant by its coming out as it went in, and wants a node of its own for each of the others.
        return [count + 1, limit, *(new if new is old else basic.identity_op(new) for new, old in zip(results, values))]

    with using(runtime()):
        test = trace(lambda count, limit, *values: _spliced(cond, values), specs, cond.name)
        op, attrs = loop_op(test, trace(step, specs, body.name))
    count: Any = basic.constant(0)
    loop = count.graph.add_node(op, [count, basic.constant(-1), *given], attrs, specs, node.name)
    loop.annotate("_lower_using_switch_merge", True)
    return [new if new.dtype is old.dtype else old for new, old in zip(loop.outputs[2:], inputs)]


def _with_variables_read(loop: Operation, inputs: list[Any]) -> list[Any]:
    """The values in place of the handles, for a loop that writes no variable and holds more control flow.

    Once loaded, TensorFlow forgets what a handle holds that deep, and then fails or gives zeros as its gradient.
    """
    users = [node for node in nested_nodes([loop]) if dtypes.resource in node.attrs.input_dtypes]
    if not any(map(_passes_on, users[1:])) or not all(map(_only_reads, users)):
        return inputs
    return [
        variables.read(outer, dtype=outer.spec.contents.dtype)
        if outer.dtype is dtypes.resource and outer.spec.contents and inner not in table_handles(loop.attrs["body"])
        else outer
        for outer, inner in zip(inputs, loop.attrs["body"].inputs)
    ]


def _only_reads(node: Operation) -> bool:
    if node.definition in LOOPS:
        body = node.attrs["body"]
        return all(new is old for new, old in zip(body.outputs, body.inputs) if old.dtype is dtypes.resource)
    if _passes_on(node):
        return dtypes.resource not in node.attrs.output_dtypes
    return node.type in (*_READS, "LookupTableFindV2", "LookupTableSizeV2")


def _passes_on(node: Operation) -> bool:
    return node.definition.function.__module__ == calls.__name__


def _specs(function: Function, given: Sequence[Any]) -> list[Spec]:
    """What a function's inputs are like, where some that were handles may now be values."""
    return [
        Spec(old.dtype, old.spec.dims, old.spec.contents or new.spec.contents)
        if old.dtype is new.dtype
        else plain_spec(new)
        for old, new in zip(function.inputs, given, strict=True)
    ]


def _spliced(function: Function, inputs: Sequence[Any]) -> list[Any]:
    """Adds a function's nodes to the graph of its new inputs. That graph is rewritten in its turn."""
    values = dict(zip(function.inputs, inputs, strict=True))
    for node in function.nodes:
        own = [values[tensor] for tensor in node.inputs]
        if any(old.dtype is dtypes.resource and new.dtype is not old.dtype for old, new in zip(node.inputs, own)):
            values.update(zip(node.outputs, _on_values(node, own)))
        else:
            values.update(zip(node.outputs, copy_node(inputs[0].graph, node, own, node.attrs)))
    return [values[tensor] for tensor in function.outputs]


def copy_node(graph: Any, node: Operation, inputs: Sequence[Any], attrs: Any) -> list[Any]:
    specs = [tensor._spec for tensor in node.outputs]
    copy = graph.add_node(node.definition, inputs, attrs, None if None in specs else specs, node.name)
    copy.annotations = {} if hasattr(node, "proto") else node.annotations
    return copy.outputs


def _on_values(node: Operation, inputs: list[Any]) -> Sequence[Any]:
    """Does to the values of variables what a node did to their handles."""
    if node.type == "ResourceGather":
        batch_dims = node.attrs["batch_dims"]
        return [catalog.require("GatherV2")(*inputs, batch_dims, batch_dims=batch_dims)]
    if node.type == "VariableShape":
        return [catalog.require("Shape")(inputs[0], out_type=node.attrs["out_type"])]
    if node.type in _READS:
        return inputs
    if node.definition in CALLS:
        return _spliced(node.attrs["f"], inputs)

    def retraced(body: Function) -> Function:
        with using(runtime()):
            return trace(lambda *own: _spliced(body, own), _specs(body, inputs[-len(body.inputs) :]), body.name)

    bodies = list(map(retraced, node.bodies))
    op, attrs = loop_op(*bodies) if node.definition in LOOPS else branch_op(bodies, inputs, "Case" in node.type)
    return execute(op, inputs, attrs)


def table_handles(function: Function) -> set[SymbolicTensor]:
    """The handles that reach an op on tables. Their specs do not tell them from a variable's."""
    if table_handles not in function.derived:
        found = set[SymbolicTensor]()
        for node in reversed(function.unchecked_nodes):
            is_user = "Table" in node.type or (node.type == "Identity" and node.outputs[0] in found)
            bodies = node.bodies if _passes_on(node) else []
            for place, tensor in enumerate(node.inputs, -len(node.inputs)):
                if tensor.dtype is dtypes.resource and (
                    is_user or any(f.inputs[place] in table_handles(f) for f in bodies)
                ):
                    found.add(tensor)
        function.derived[table_handles] = found
    return function.derived[table_handles]
