"""A concrete function with the values of its variables in its graph, which can then be written as one `GraphDef`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rillet._src.codecs.tensors import make_tensor_proto
from rillet._src.core import dtypes
from rillet._src.core.context import execute
from rillet._src.core.tensor import Tensor
from rillet._src.graph.function import Function, plain_spec
from rillet._src.graph.graph import Graph
from rillet._src.graph.importer import import_graph_def
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.ops import basic, calls, variables
from rillet._src.ops.variable import variables_of
from rillet._src.runtime.concrete import ConcreteFunction
from rillet._src.runtime.wrapping import WrappedFunction, wrap_function
from rillet._src.training.freezing import freeze


def _under_its_name(node: Operation, values: dict[int, Tensor], run: Any) -> list[Tensor]:
    if node.definition in (calls.stateful_call, calls.stateless_call):
        return run()
    return execute(node.definition, [values[id(tensor)] for tensor in node.inputs], node.attrs, node.name)


def _frozen_graph(function: Function, feeds: Sequence[SymbolicTensor]) -> tuple[Any, dict[str, Tensor], list[str]]:
    """The `GraphDef`, the handles of tables and the like by their placeholders' names, and the names of the outputs."""
    values, handles = {}, {}
    outer: Any
    with Graph().as_default() as graph:
        inputs = [graph.placeholder(plain_spec(tensor), tensor.op.name) for tensor in feeds]
        # As in TensorFlow, the outputs are `Identity`, `Identity_1` and so on, so no other node may take those names.
        names = [graph.unique_name("Identity") for _ in function.outputs]
        for inner, outer in zip(function.inputs[len(feeds) :], function.captures):
            if outer.dtype is not dtypes.resource:
                inputs.append(graph.constant(outer.array, outer.dtype))
                continue
            inputs.append(graph.placeholder(plain_spec(inner), "resource"))
            if found := variables_of([outer]):
                values[inputs[-1].op.name] = make_tensor_proto(variables.cell_of(outer.array).read(), found[0].dtype)
            else:
                handles[inputs[-1].name] = outer
        outputs = function.replay(inputs, inline=True, visit=_under_its_name)
        with graph.control_dependencies(
            [node for node in graph.nodes if node.definition.stateful and not node.outputs]
        ):
            results = [basic.identity(output, f"{name}/").name for name, output in zip(names, outputs)]
    return freeze(graph.as_graph_def(), values), handles, results


def convert_variables_to_constants_v2(
    func: ConcreteFunction, lower_control_flow: bool = True, aggressive_inlining: bool = False
) -> WrappedFunction:
    """`func` with constants for its variables. It returns a flat list. Calls are inlined, and loops stay whole."""
    if not isinstance(func, ConcreteFunction):
        raise TypeError(f"`func` must be a concrete function, but is {func!r}. Use `get_concrete_function`.")
    feeds = func.function.inputs[: len(func.inputs) - len(func.captured_inputs)]
    graph_def, handles, results = _frozen_graph(func.function, feeds)
    whole = wrap_function(lambda: import_graph_def(graph_def, handles, name=""), [])
    return whole.prune([tensor.op.name + ":0" for tensor in feeds], results)
