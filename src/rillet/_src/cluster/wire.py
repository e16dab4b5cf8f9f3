"""Turns ops, functions and values into what can be sent between the processes of a cluster."""

from __future__ import annotations

import importlib
import io
import pickle
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from rillet._src.core import extras
from rillet._src.core.cell import Cell
from rillet._src.core.errors import NotFoundError, invalid
from rillet._src.core.op import Op
from rillet._src.core.specs import Array, Spec
from rillet._src.graph import safety
from rillet._src.graph.function import FuncGraph, Function
from rillet._src.graph.nodes import Operation
from rillet._src.ops import catalog
from rillet._src.ops.callbacks import Token

_SHARED_BYTES = 1 << 16  # A buffer of this size is worth handing to Ray as it is.


def bare(spec: Spec | None) -> Spec | None:
    """A spec that refers to no value."""
    return spec and Spec(spec.dtype, spec.dims, bare(spec.contents))


def _op(module: str, name: str) -> Op:
    if module != "__main__":
        importlib.import_module(module)
    op = catalog.find(name)
    if op is None:
        raise NotFoundError.of(f"There is no op {name!r} here. Declare it in a module that the workers can import.")
    return op


def _rows(function: Function) -> tuple[Any, ...]:
    """A function as flat lists, since following the edges of a long graph would overflow the stack."""
    nodes = list(dict.fromkeys([*(tensor.op for tensor in function.inputs), *function.nodes]))
    numbers = {node: number for number, node in enumerate(nodes)}

    def edges(tensors: Sequence[Any]) -> list[tuple[int, int]]:
        return [(numbers[tensor.op], tensor.value_index) for tensor in tensors]

    rows = [
        (
            (node.name, node.definition, node.attrs.input_dtypes, dict(node.attrs)),
            (edges(node.inputs), [numbers[other] for other in node.control_inputs if other in numbers]),
            [bare(tensor._spec) for tensor in node.outputs],
        )
        for node in nodes
    ]
    effects = [numbers[node] for node in function.effects]
    return function.name, rows, edges(function.inputs), edges(function.outputs), effects, function.captures


def _function(name: str, rows: Any, inputs: Any, outputs: Any, effects: Any, captures: Any) -> Function:
    graph = FuncGraph(name)
    nodes = graph.nodes

    def tensors(edges: Any) -> list[Any]:
        return [nodes[number].outputs[index] for number, index in edges]

    for (node_name, op, input_dtypes, attrs), (edges, controls), specs in rows:
        attrs, controls = op.bind(input_dtypes, attrs), [nodes[number] for number in controls]
        nodes.append(Operation(graph, node_name, op, tensors(edges), attrs, specs, controls))
    return Function(name, graph, tensors(inputs), tensors(outputs), [nodes[number] for number in effects], captures)


@cache
def _pickler() -> Any:
    base: Any = extras.require("ray.cloudpickle").CloudPickler

    class Pickler(base):
        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, safety.Scoped):  # It stays confined, but finds the resources of the other task.
                return safety.admit, (item.name, None)
            if isinstance(item, Op):
                return _op, (item.function.__module__, item.name)
            if isinstance(item, Function):
                return _function, _rows(item)
            if isinstance(item, Token):
                return Token, (item.function,)
            if isinstance(item, Cell):
                raise TypeError(f"it holds the variable {item.name!r}, of which a copy would not see later changes")
            return super().reducer_override(item)

    return Pickler


def dumps(item: Any, what: str) -> bytes:
    file = io.BytesIO()
    try:
        _pickler()(file, pickle.HIGHEST_PROTOCOL).dump(item)
    except (TypeError, pickle.PicklingError) as error:
        raise invalid(f"{what} cannot be sent to another task: {error}.") from None
    return file.getvalue()


loads = pickle.loads


def message(item: Any) -> list[Any]:
    """Plain values and arrays as a pickle, and the large buffers in it. Ray's own pickling costs many times more."""
    buffers: list[Array] = []

    def is_inline(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes >= _SHARED_BYTES:
            buffers.append(np.frombuffer(raw, np.uint8))
        return raw.nbytes < _SHARED_BYTES

    return [pickle.dumps(item, pickle.HIGHEST_PROTOCOL, buffer_callback=is_inline), *buffers]


def content(sent: Any) -> Any:
    """What a message holds. One without buffers may be just its pickle, and anything else stands for itself."""
    if type(sent) is list:
        return loads(sent[0], buffers=sent[1:])
    return loads(sent) if type(sent) is bytes else sent


def packed(array: Array) -> Array | bytes:
    """Numbers go as they are, which lets Ray put large arrays in shared memory."""
    if array.dtype.hasobject:
        return dumps(array, "A value")
    return array if array.flags.c_contiguous else array.copy()


def unpacked(sent: Array | bytes) -> Array:
    """Copies, since an array in Ray's memory would hold that for as long as it lives."""
    return loads(sent) if isinstance(sent, bytes) else np.array(sent)
