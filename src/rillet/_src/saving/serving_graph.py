"""The graph through which a session, and so TensorFlow Serving, uses a saved graph of objects."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rillet._src.codecs import protos
from rillet._src.codecs.checkpoints import OBJECT_GRAPH_KEY
from rillet._src.core import dtypes
from rillet._src.core.context import using
from rillet._src.core.specs import Spec
from rillet._src.graph import scopes
from rillet._src.graph.function import Function
from rillet._src.graph.graph import Graph
from rillet._src.ops import basic, checkpoint_ops, file_io, variables
from rillet._src.ops.variable import Variable
from rillet._src.saving import graph_export, names, signatures
from rillet._src.saving.model_files import INIT_SIGNATURE

if TYPE_CHECKING:
    from rillet._src.saving.export import Export


def _node_name(text: str) -> str:
    return re.sub(r"^(?![A-Za-z0-9])|[^\w./-]|/$", "n", text, flags=re.ASCII)


class ServingGraph:
    """Has a tensor for each object that functions capture, a call of each signature, a saver and an init op."""

    def __init__(self, export: Export) -> None:
        self.export, self.graph = export, Graph()
        self.savers: dict[int, tuple[Function, Function]] = {}  # For the resources with state.
        self._tensors: dict[int, Any] = {}
        self._fed_paths: dict[int, Any] = {}
        self._starters: list[Any] = []
        self._constants: list[Any] = []  # They are known by identity, so they must stay alive.

    def add_constant(self, number: int, tensor: Any) -> str:
        self._constants.append(tensor)
        self._tensors[number] = self.graph.constant(tensor.array, tensor.dtype)
        return self._tensors[number].op.name

    def add_asset(self, number: int) -> int:
        """A loader feeds an asset's path only to the init op, which therefore keeps it in a variable."""
        filename = self.export.assets.add(self.export.graph.nodes[number].asset_path.numpy())
        with using(self.graph):
            path = self._fed_paths[number] = self.graph.placeholder(Spec(dtypes.string, ()), "asset_path_initializer")
            handle = self._handle("asset_path", dtypes.string, path.shape)
            self._starters.append(variables.assign(handle, path))
            self._tensors[number] = variables.read(handle, dtype=dtypes.string)
        self.export.meta_graph.asset_file_def.add(filename=filename, tensor_info={"name": path.name})
        return len(self.export.meta_graph.asset_file_def) - 1

    def _handle(self, name: str, dtype: Any, shape: Any) -> Any:
        name = self.graph.unique_name(_node_name(name))
        return variables.var_handle(dtype=dtype, shape=shape, shared_name=name, name=f"{name}/")

    def _tensor(self, number: int) -> Any:
        if number not in self._tensors:
            node = self.export.graph.nodes[number]
            if isinstance(node, Variable):
                self._tensors[number] = self._handle(node._shared_name, node.dtype, node.shape)
            else:
                creator = self._child(number, "_create_resource")
                self._tensors[number] = creator.replay(self._captures(creator, is_starting=True))[0]
        return self._tensors[number]

    def _child(self, number: int, name: str) -> Function:
        objects = self.export.graph
        return objects.nodes[objects.children[number][name]].concrete_functions[0].function

    def _captures(self, function: Function, is_starting: bool = False) -> list[Any]:
        numbers = [self.export.number_of(tensor, function.name) for tensor in function.captures]
        return [self._fed_paths[n] if is_starting and n in self._fed_paths else self._tensor(n) for n in numbers]

    def _call(self, function: Function, inputs: Sequence[Any] = (), is_starting: bool = False) -> list[Any]:
        everything = [*inputs, *self._captures(function, is_starting)]
        op, attrs = function.call_op()
        return self.graph.add_node(op, everything, op.bind(attrs.input_dtypes, {**attrs, "f": function}), [
            Spec(dtype, None) for dtype in attrs.output_dtypes
        ]).outputs  # fmt: skip

    def write(self, with_saver: bool) -> None:
        export, meta_graph = self.export, self.export.meta_graph
        objects = export.graph
        with using(self.graph):
            for key, number in objects.children[objects.children[0]["signatures"]].items():
                meta_graph.signature_def[key].CopyFrom(self._signature(key, objects.nodes[number]))
            for number, children in enumerate(objects.children):
                if "_initialize" in children and "_create_resource" in children:
                    self._call(self._child(number, "_initialize"), is_starting=True)
                    self._starters.append(self.graph.nodes[-1])
            start: Any = scopes.group(self._starters, name="init")
            if with_saver:
                meta_graph.saver_def.CopyFrom(self._saver())
        self.graph.add_to_collection("saved_model_main_op", start)
        meta_graph.signature_def[INIT_SIGNATURE].outputs[INIT_SIGNATURE].CopyFrom(signatures.build_tensor_info(start))
        graph_export.fill_meta_graph(meta_graph, self.graph, export.writer)

    def _signature(self, key: str, signature: Any) -> Any:
        inputs = {
            name: self.graph.placeholder(spec.input_spec(), _node_name(f"{key}_{name}"))
            for name, (_, spec) in zip(signatures.input_names(signature), signature._inputs)
        }
        results = self._call(signature.function, list(inputs.values()))
        outputs = signature._nested(signatures.with_shapes(results, signature.structured_outputs))
        return signatures.signature_def(
            inputs, outputs, signature._method or names.PREDICT_METHOD_NAME, signature._given_defaults
        )

    def _saver(self) -> Any:
        export, nodes = self.export, self.export.graph.nodes
        prefix = self.graph.placeholder(Spec(dtypes.string, ()), "saver_filename")
        kept = {n: keys for n, keys in export.keys.items() if isinstance(nodes[n], Variable) or n in self.savers}
        keys = [named[name] for named in kept.values() for name in sorted(named)]
        kinds = [export.state[key].dtype for key in keys]
        restored = iter(file_io.restore_v2(prefix, keys, [""] * len(keys), dtypes=kinds) if keys else ())
        values, assignments = [], []
        for number, named in kept.items():
            saved = [next(restored) for _ in named]
            if number in self.savers:
                values += self._call(self.savers[number][0])
                assignments += self._call(self.savers[number][1], saved)
            else:
                values.append(self._add_variable(number, saved[0]))
                assignments.append(self.graph.nodes[-1])
        values.append(export.state[OBJECT_GRAPH_KEY])
        writing = checkpoint_ops.save_v2(prefix, [*keys, OBJECT_GRAPH_KEY], [""] * len(values), values)
        with self.graph.control_dependencies([writing]):
            written = basic.identity_op(prefix, name="save")
        restoring: Any = scopes.group(assignments, name="restore")
        return protos.SaverDef(
            filename_tensor_name=prefix.name,
            save_tensor_name=written.name,
            restore_op_name=restoring.name,
            version="V2",
        )

    def _add_variable(self, number: int, saved: Any) -> Any:
        """Lists a variable in the collections, and returns its value. The last node restores it."""
        variable = Variable.of_handle(self._tensor(number), self.export.graph.nodes[number].trainable)
        value = variable._as_graph_element()
        variable.initializer = variables.assign(variable.handle, saved)
        self.graph.add_to_collections(["variables", *["trainable_variables"] * variable.trainable], variable)
        return value
