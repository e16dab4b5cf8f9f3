"""Cutting a `GraphDef` down to some outputs, and replacing its variables with their values."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rillet._src.codecs import protos
from rillet._src.codecs.tensors import make_tensor_proto
from rillet._src.core import dtypes
from rillet._src.graph.ordering import postorder
from rillet._src.ops import variables

_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
# For the ops that pass their inputs to functions: the attributes with the types of those inputs and of the outputs,
# and how many inputs come before them.
_CALLS = dict.fromkeys(["PartitionedCall", "StatefulPartitionedCall"], ("Tin", "Tout", 0))
_CALLS |= dict.fromkeys(["If", "StatelessIf", "Case", "StatelessCase"], ("Tin", "Tout", 1))
_CALLS |= dict.fromkeys(["While", "StatelessWhile"], ("T", "T", 0))


def _node_name(input: str) -> str:
    return input.removeprefix("^").partition(":")[0]


def _parents(node: Any) -> list[str]:
    groups = node.attr["_class"].list.s if "_class" in node.attr else ()
    return [*map(_node_name, node.input), *(group.decode().removeprefix("loc:@") for group in groups)]


def extract_sub_graph(graph_def: Any, dest_nodes: Sequence[str]) -> Any:
    """A copy of `graph_def` with only the nodes that `dest_nodes` need."""
    if isinstance(dest_nodes, str):
        raise TypeError(f"`dest_nodes` must be a list of names, but is {dest_nodes!r}.")
    nodes = {node.name: node for node in graph_def.node}
    if missing := [name for name in dest_nodes if name not in nodes]:
        raise AssertionError(f"The graph has no node named {missing[0]!r}.")
    needed = set(postorder(dest_nodes, lambda name: [parent for parent in _parents(nodes[name]) if parent in nodes]))
    result = type(graph_def)(node=[node for node in graph_def.node if node.name in needed])
    result.library.CopyFrom(graph_def.library)
    result.versions.CopyFrom(graph_def.versions)
    return result


def convert_variables_to_constants(
    sess: Any, input_graph_def: Any, output_node_names: Sequence[str],
    variable_names_whitelist: Collection[str] | None = None, variable_names_blacklist: Collection[str] | None = None,
) -> Any:  # fmt: skip
    """The part of a graph that these outputs need, with the values that its variables have in `sess` as constants."""
    graph_def = protos.GraphDef.FromString(extract_sub_graph(input_graph_def, output_node_names).SerializeToString())
    chosen = [
        node
        for node in graph_def.node
        if node.op in _VARIABLES
        and (variable_names_whitelist is None or node.name in variable_names_whitelist)
        and node.name not in (variable_names_blacklist or ())
    ]
    values = {}
    for node, held in zip(chosen, sess.run([f"{node.name}:0" for node in chosen]) if chosen else ()):
        value = variables.cell_of(np.asarray(held)).read() if node.op == "VarHandleOp" else held
        values[node.name] = make_tensor_proto(value, dtypes.as_dtype(node.attr["dtype"].type))
    return freeze(graph_def, values)


def freeze(graph_def: Any, values: Mapping[str, Any]) -> Any:
    """Makes constants, in place, of the nodes that `values` has a `TensorProto` for: variables or their handles."""
    handles = {}
    for node in graph_def.node:
        if (value := values.get(node.name)) is not None:
            if node.op in ("VarHandleOp", "Placeholder"):
                handles[f"{node.name}:0"] = value.dtype
            _become(node, "Const", dtype=value.dtype)
            node.attr["value"].tensor.CopyFrom(value)
    _Freezer(graph_def).rewrite(graph_def.node, handles)
    return graph_def


def _become(node: Any, op: str, **types: int) -> None:
    node.op = op
    node.ClearField("attr")
    for name, number in types.items():
        node.attr[name].type = number


def _tensor_key(input: str) -> str:
    """Names a tensor of a graph or of a function alike. The outputs that matter here are all their node's first."""
    name, *rest = input.split(":")
    return f"{name}:{rest[-1] if rest else 0}"


class _Freezer:
    """Makes the nodes that take a variable's handle take its value, in the functions that they call too."""

    def __init__(self, graph_def: Any) -> None:
        self.library = graph_def.library

    def rewrite(self, nodes: Any, frozen: dict[str, int], in_function: bool = False) -> None:
        """`frozen` has the dtype of each tensor that was a handle, and gains those that pass one on."""
        named = {node.name: node for node in nodes}
        for name in postorder(named, lambda name: [p for p in map(_node_name, named[name].input) if p in named]):
            node = named[name]
            taken = {i: frozen[key] for i, key in enumerate(map(_tensor_key, node.input)) if key in frozen}
            if node.op in _CALLS and taken:
                frozen |= {f"{name}:{position}": dtype for position, dtype in self._call(node, taken).items()}
            elif node.op == "Identity" and taken:
                _become(node, "Identity", T=frozen.setdefault(f"{name}:0", taken[0]))
            elif taken:
                self._read(node, taken, nodes, in_function)

    def _read(self, node: Any, taken: dict[int, int], nodes: Any, in_function: bool) -> None:
        if node.op == "ReadVariableOp":
            _become(node, "Identity", T=taken[0])
        elif node.op == "ResourceGatherNd":
            _become(node, "GatherNd", Tparams=taken[0], Tindices=node.attr["Tindices"].type)
        elif node.op == "ResourceGather":
            batch_dims, int32 = node.attr["batch_dims"].i, dtypes.int32.as_datatype_enum
            axis = nodes.add(name=f"{node.name}/frozen_axis")
            _become(axis, "Const", dtype=int32)
            axis.attr["value"].tensor.CopyFrom(make_tensor_proto(batch_dims))
            node.input.insert(2, axis.name + ":output:0" * in_function)
            _become(node, "GatherV2", Tparams=taken[0], Tindices=node.attr["Tindices"].type, Taxis=int32)
            node.attr["batch_dims"].i = batch_dims
        else:
            raise ValueError(
                f"Cannot freeze the variable that {node.name!r}, of type {node.op}, uses. "
                "Leave that node out, or name the variable in `variable_names_blacklist`."
            )

    def _call(self, node: Any, taken: dict[int, int]) -> dict[int, int]:
        inputs, outputs, skipped = _CALLS[node.op]
        taken = {position - skipped: dtype for position, dtype in taken.items()}
        given: dict[int, int] = {}
        for attribute in node.attr.values():
            for reference in [attribute.func] if attribute.HasField("func") else attribute.list.func:
                reference.name, returned = self._specialised(reference.name, taken)
                given |= returned
        for key, changed in (inputs, taken), (outputs, given):
            for position, dtype in changed.items():
                node.attr[key].list.type[position] = dtype
        for key in "_read_only_resource_inputs", "_output_shapes":
            node.attr.pop(key, None)
        for position in given if node.attr.get("output_shapes") and node.attr["output_shapes"].list.shape else ():
            node.attr["output_shapes"].list.shape[position].unknown_rank = True
        return given

    def _specialised(self, name: str, taken: dict[int, int]) -> tuple[str, dict[int, int]]:
        """A copy of a function that takes values at these positions, and the positions at which it gives them back."""
        function = copy.deepcopy(next(each for each in self.library.function if each.signature.name == name))
        signature = function.signature
        function.attr.pop("_input_shapes", None)
        frozen = {f"{signature.input_arg[position].name}:0": dtype for position, dtype in taken.items()}
        self.rewrite(function.node_def, frozen, in_function=True)
        _rename_outputs(function)
        results = (_tensor_key(function.ret[argument.name]) for argument in signature.output_arg)
        given = {position: frozen[key] for position, key in enumerate(results) if key in frozen}
        for arguments, changed in (signature.input_arg, taken), (signature.output_arg, given):
            for position, dtype in changed.items():
                arguments[position].CopyFrom(type(arguments[position])(name=arguments[position].name, type=dtype))
        for position in taken:
            function.arg_attr.pop(position, None)
        signature.name = f"{name}_frozen_{len(self.library.function)}"
        self.library.function.append(function)
        return signature.name, given


def _rename_outputs(function: Any) -> None:
    """Within a function, a tensor's name holds that of its op's output, which was `value` for a read."""
    reads = {f"{node.name}:value:0": f"{node.name}:output:0" for node in function.node_def if node.op == "Identity"}
    for node in function.node_def:
        node.input[:] = [reads.get(input, input) for input in node.input]
    function.ret.update({key: reads[input] for key, input in function.ret.items() if input in reads})


def remove_training_nodes(input_graph: Any, protected_nodes: Iterable[str] | None = None) -> Any:
    """A copy without the `Identity` and `CheckNumerics` nodes that only pass a value on."""
    result = copy.deepcopy(input_graph)
    nodes = {node.name: node for node in result.node}
    kept = set(protected_nodes or ())
    for node in result.node:
        kept.update(_node_name(input) for input in node.input if input.startswith("^"))
        kept.update(_parents(node)[len(node.input) :])
    passed = {
        name: node.input[0]
        for name, node in nodes.items()
        if node.op in ("Identity", "CheckNumerics") and len(node.input) == 1 and name not in kept
    }
    for node in result.node:
        for position in range(len(node.input)):
            while _node_name(node.input[position]) in passed:
                node.input[position] = passed[_node_name(node.input[position])]
    return extract_sub_graph(result, [name for name in nodes if name not in passed])
