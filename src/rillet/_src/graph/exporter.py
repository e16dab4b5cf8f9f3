"""Writes graphs and functions as `GraphDef` and `FunctionDef` messages that TensorFlow runs."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from rillet._src.codecs import protos
from rillet._src.core.signature import regroup
from rillet._src.graph.attribute_protos import encode, plain_proto
from rillet._src.graph.function import Function
from rillet._src.graph.graph import Graph
from rillet._src.graph.imported import ImportedOperation, canonical
from rillet._src.graph.importer import PRODUCER, ImportedFunction, Library
from rillet._src.graph.nodes import Operation, SymbolicTensor


class Writer:
    """Writes nodes, and gathers the functions that they call into `library`, each under a name of its own."""

    def __init__(self, library: Any) -> None:
        self.library = library
        self._names: dict[Any, str] = {}
        self._taken = Graph()

    def function_name(self, function: Function) -> str:
        if isinstance(function, ImportedFunction):
            return self.imported_name(function.library, function.name)
        if function not in self._names:
            name = self._names[function] = self._taken.unique_name("__rillet_" + re.sub(r"\W", "_", function.name))
            self._write_function(function, name)
        return self._names[function]

    def imported_name(self, library: Library, name: str) -> str:
        """Copies a function from a file as it is, but for the names of functions, which files may share."""
        if name in library and (library, name) not in self._names:
            definition = self.library.function.add()
            definition.CopyFrom(library.definitions[name])
            definition.signature.name = self._names[library, name] = self._taken.unique_name(name)
            for proto in definition.node_def:
                self._rename_functions(proto, library)
            if name in library.gradients:
                gradient = self.imported_name(library, library.gradients[name])
                self.library.gradient.add(function_name=definition.signature.name, gradient_func=gradient)
        return self._names.get((library, name), name)

    def _rename_functions(self, proto: Any, library: Library) -> None:
        if library.definitions:
            proto.op = self.imported_name(library, proto.op)
            for value in proto.attr.values():
                for named in [value.func] if value.HasField("func") else value.list.func:
                    named.name = self.imported_name(library, named.name)
            kind = proto.attr["_gradient_op_type"].s.decode() if "_gradient_op_type" in proto.attr else None
            listed = (entry.registered_op_type for entry in self.library.registered_gradients)
            if kind in library.registered_gradients and kind not in listed:
                entry = self.library.registered_gradients.add(registered_op_type=kind)
                entry.gradient_func = self.imported_name(library, library.registered_gradients[kind])

    def write_node(self, proto: Any, node: Operation, name_of: Callable[[SymbolicTensor], str] | None = None) -> None:
        """`name_of` names inputs as a function's body does."""
        if isinstance(node, ImportedOperation):
            self._write_imported(proto, node)
        else:
            proto.op = node.type
            for key, (kind, _) in node.definition.signature.kinds.items():
                proto.attr[key].CopyFrom(encode(node.attrs[key], kind, self.function_name))
        if name_of or not isinstance(node, ImportedOperation):
            proto.input[:] = [*map(name_of or _reference, node.inputs), *(f"^{c.name}" for c in node.control_inputs)]
        proto.name, proto.device = node.name, node.device
        for key, value in node.annotations.items():
            if value != [] and (key == "_class" or key not in proto.attr):
                proto.attr[key].CopyFrom(plain_proto(value))

    def _write_imported(self, proto: Any, node: ImportedOperation) -> None:
        """Works on the message alone, so that unknown ops and attributes survive and no constant is decoded."""
        namespace = node.namespace
        proto.CopyFrom(node.proto)
        for position, text in enumerate(node.proto.input):
            given = namespace.given.get(canonical(text))
            if isinstance(given, SymbolicTensor):
                proto.input[position] = _reference(given)
            else:
                _, colon, place = text.partition(":")
                proto.input[position] = "^" * text.startswith("^") + namespace.producer(text).name + colon + place
        if "_class" in proto.attr:
            del proto.attr["_class"]
        if "frame_name" in proto.attr:
            proto.attr["frame_name"].s = namespace.prefix.encode() + proto.attr["frame_name"].s
        if proto.op == "Placeholder" and node.attrs.get("shape") is not None:  # Old files mean otherwise by `{}`.
            proto.attr["shape"].CopyFrom(encode(node.attrs["shape"], "shape", str))
        self._rename_functions(proto, namespace.library)

    def _write_function(self, function: Function, name: str) -> None:
        definition = protos.FunctionDef(signature={"name": name, "is_stateful": function.stateful})
        names, signature = Graph(), definition.signature
        names.reserve_names(node.name for node in function.nodes)
        arguments = {tensor.op: names.unique_name("input") for tensor in function.inputs}

        def name_of(tensor: SymbolicTensor) -> str:
            return arguments.get(tensor.op) or _reference_in_function(tensor)

        for position, tensor in enumerate(function.inputs):
            signature.input_arg.add(name=name_of(tensor), type=tensor.dtype.base_dtype.as_datatype_enum)
            definition.arg_attr[position].attr["_output_shapes"].CopyFrom(_shapes([tensor]))
        for node in function.nodes:
            proto = definition.node_def.add()
            self.write_node(proto, node, name_of)
            proto.input[len(node.inputs) :] = [f"^{arguments.get(c, c.name)}" for c in node.control_inputs]
        for tensor in function.outputs:
            arg = signature.output_arg.add(name=names.unique_name("output"), type=tensor.dtype.as_datatype_enum)
            definition.ret[arg.name] = name_of(tensor)
        for node in function.effects:
            signature.control_output.append(node.name)
            definition.control_ret[node.name] = node.name
        self.library.function.append(definition)


def _reference(tensor: SymbolicTensor) -> str:
    return tensor.name if tensor.value_index else tensor.op.name


def _reference_in_function(tensor: SymbolicTensor) -> str:
    node = tensor.op
    args = node.definition.signature.outputs
    groups = regroup(args, range(len(node.outputs)), node.attrs, always_lists=True)
    arg, group = next((arg, group) for arg, group in zip(args, groups) if tensor.value_index in group)
    return f"{node.name}:{arg.name}:{group.index(tensor.value_index)}"


def _shapes(tensors: Sequence[SymbolicTensor]) -> Any:
    return encode([tensor.shape for tensor in tensors], "list(shape)", str)


def node_def(node: Operation) -> Any:
    proto = protos.NodeDef()
    Writer(protos.FunctionDefLibrary()).write_node(proto, node)
    return proto


def graph_def(graph: Graph, add_shapes: bool = False) -> Any:
    result = protos.GraphDef(versions={"producer": PRODUCER})
    writer = Writer(result.library)
    for library in graph.libraries:
        for name in library.definitions:
            writer.imported_name(library, name)
    for node in graph.nodes:
        proto = result.node.add()
        writer.write_node(proto, node)
        if add_shapes and node.outputs:
            proto.attr["_output_shapes"].CopyFrom(_shapes(node.outputs))
    return result
