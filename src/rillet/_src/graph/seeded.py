"""Gives each seeded random node of a function a stream of its own, named by the path that leads to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rillet._src.core.context import using
from rillet._src.core.scoped import setting
from rillet._src.core.shapes import NotStaticError
from rillet._src.graph.function import FuncGraph, Function
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.ops import streams


def _is_seeded(node: Operation) -> bool:
    return node.definition.stateful and bool(node.attrs.get("seed") or node.attrs.get("seed2"))


def _holds_seeded(node: Operation) -> bool:
    return node.definition.stateful and (_is_seeded(node) or any(map(has_seeded, node.bodies)))


def has_seeded(function: Function) -> bool:
    if has_seeded not in function.derived:
        function.derived[has_seeded] = any(map(_holds_seeded, function.nodes))
    return function.derived[has_seeded]


def with_own_streams(function: Function, path: str = "") -> Function:
    """A copy in which the seeded ops are written out, or the function itself if it has none."""
    if not has_seeded(function):
        return function
    graph = FuncGraph(function.name)
    inputs = [graph.placeholder(tensor.spec, "input") for tensor in function.inputs]
    copies = dict(zip(map(id, function.inputs), inputs))
    with using(graph):
        for node in function.nodes:
            with graph.device(node.device or None):
                outputs = _copy(graph, node, [copies[id(tensor)] for tensor in node.inputs], f"{path}/{node.name}")
            copies.update(zip(map(id, node.outputs), outputs))
    outputs = [copies[id(tensor)] for tensor in function.outputs]
    return Function(function.name, graph, inputs, outputs, graph.nodes, function.captures)


def _copy(graph: FuncGraph, node: Operation, inputs: list[SymbolicTensor], path: str) -> Sequence[SymbolicTensor]:
    def separate(value: Any, key: Any) -> Any:
        if type(value) is tuple:
            return tuple(separate(item, f"{key}{index}") for index, item in enumerate(value))
        return with_own_streams(value, f"{path}/{key}") if isinstance(value, Function) else value

    op, attrs = node.definition, node.attrs
    if _is_seeded(node) and op.composite:  # A kernel shares a stream with its like in this function.
        count = len(graph.nodes)
        try:
            with setting(streams.current_node, path):
                return [graph.own(tensor) for tensor in op.expand(inputs, attrs)]
        except NotStaticError:  # It is written out when its ranks are known, and shares a stream with its like.
            del graph.nodes[count:]
    elif _holds_seeded(node):
        attrs = op.bind(attrs.input_dtypes, {key: separate(value, key) for key, value in attrs.items()})
    return graph.add_node(op, inputs, attrs, [tensor.spec for tensor in node.outputs], node.name).outputs
