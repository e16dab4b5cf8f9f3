"""Writes functions as TensorFlow expects them, so that it can also differentiate them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rillet._src.autodiff.registry import ANNOTATION
from rillet._src.autodiff.values import dense
from rillet._src.codecs import tensors
from rillet._src.core import dtypes
from rillet._src.core.context import runtime, using
from rillet._src.core.errors import UnimplementedError
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.specs import Spec
from rillet._src.graph.exporter import Writer
from rillet._src.graph.function import FuncGraph, Function, as_outputs, fill_outputs, plain_spec, trace
from rillet._src.graph.imported import ImportedOperation
from rillet._src.graph.importer import ImportedFunction, Library
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.graph.safety import PYTHON_OPS
from rillet._src.ops import basic, catalog, variables
from rillet._src.ops.resources import ANONYMOUS
from rillet._src.saving import loops

# Older versions of TensorFlow lack these attributes, and read a node that leaves them at their defaults.
_RECENT_ATTRIBUTES = ("grad_a", "grad_b", "grad_x", "grad_y", "validate_shape", "bad_indices_policy")


class Gradient(NamedTuple):
    """A custom gradient: it takes a gradient for each output of its node, and then `captures`."""

    name: str
    specs: list[Spec]
    results: list[Any]
    captures: list[Any]  # Eager tensors, or the names of a function and of a tensor in it.


class PortableWriter(Writer):
    """Leaves no op that only rillet has. `gradients` gathers the custom gradients of what it has written."""

    def __init__(self, library: Any, custom_gradients: bool = True) -> None:
        super().__init__(library)
        self.gradients: list[Gradient] = []
        self._models: dict[Any, int] = {}
        self._custom_gradients, self._kinds = custom_gradients, dict[Any, str]()

    def function_name(self, function: Function) -> str:
        if isinstance(function, ImportedFunction):
            return super().function_name(function)
        key = function.graph, *map(id, function.outputs), None, *map(id, function.inputs)
        if key not in self._names:
            stem = re.sub(r"\W", "_", function.name, flags=re.ASCII)
            name = self._names[key] = self._taken.unique_name(f"__inference_{stem}_{len(self._names)}")
            is_ready = not any(map(_needs_change, function.nodes))
            self._write_function(function if is_ready else self.rewritten(function, name), name)
        return self._names[key]

    def rewritten(self, function: Function, name: str, shared_name: str | None = None) -> Function:
        """A portable copy. With `shared_name`, calls are inlined, and nameless resources are named so."""
        graph = _graph(function.name)
        inputs = [graph.placeholder(plain_spec(tensor), tensor.op.name) for tensor in function.inputs]
        with using(graph):
            outputs = _Copier(self, graph, name, shared_name).copy(function, inputs)
        return graph.finish(inputs, outputs)

    def _write_function(self, function: Function, name: str) -> None:
        super()._write_function(function, name)
        for arg, tensor in zip(self.library.function[-1].signature.input_arg, function.inputs):
            held = tensor.spec.contents
            if tensor.dtype is dtypes.resource and held is not None and tensor not in loops.table_handles(function):
                arg.handle_data.add(dtype=held.dtype.as_datatype_enum, shape=tensors.shape_to_proto(held.static_shape))

    def write_node(self, proto: Any, node: Operation, name_of: Callable[[SymbolicTensor], str] | None = None) -> None:
        if isinstance(node, ImportedOperation):
            super().write_node(proto, node, name_of)
            return
        if name_of is None and _is_private(node):  # In a session's graph, it becomes a call of its expansion.
            op, attrs = _alone(node).call_op()
            node = Operation(node.graph, node.name, op, node.inputs, attrs, None, node.control_inputs)
        super().write_node(proto, node, name_of)
        for key in _RECENT_ATTRIBUTES:
            if key in node.attrs and node.attrs[key] == node.definition.signature.defaults.get(key):
                del proto.attr[key]

    def suffix(self, library: Library) -> str:
        """What keeps the named resources of one loaded model apart from another's."""
        number = self._models.setdefault(library.resources, len(self._models)) if library.resources else 0
        return f"_model_{number}" if number else ""

    def _rename_functions(self, proto: Any, library: Library) -> None:
        if "shared_name" in proto.attr and proto.attr["shared_name"].s.decode() not in ("", ANONYMOUS):
            proto.attr["shared_name"].s += self.suffix(library).encode()
        kind = proto.attr[ANNOTATION].s.decode() if ANNOTATION in proto.attr else None
        if kind not in library.registered_gradients or library.read_gradient is None:
            super()._rename_functions(proto, library)
            return
        del proto.attr[ANNOTATION]
        super()._rename_functions(proto, library)
        if (library, kind) not in self._kinds:
            self._copy_gradient(library, library.registered_gradients[kind], self._new_kind((library, kind)))
        proto.attr[ANNOTATION].s = self._kinds[library, kind].encode()

    def _copy_gradient(self, library: Any, name: str, kind: str) -> None:
        def place(tensor: SymbolicTensor) -> tuple[str, str]:
            owner = next(key for key, function in library._functions.items() if function.graph is tensor.graph)
            return self.imported_name(library, owner), tensor.name

        if self._custom_gradients:
            (captures, results), inputs = library.read_gradient(name), library.function(name).inputs
            specs = [plain_spec(tensor) for tensor in inputs[: len(inputs) - len(captures)]]
            places = [place(x) if isinstance(x, SymbolicTensor) else x for x in captures]
            self._register(kind, Gradient(self.imported_name(library, name), specs, results, places))

    def _new_kind(self, key: Any) -> str:
        return self._kinds.setdefault(key, f"CustomGradient-rillet-{len(self._kinds)}")

    def _register(self, kind: str, gradient: Gradient) -> None:
        self.library.registered_gradients.add(gradient_func=gradient.name, registered_op_type=kind)
        self.gradients.append(gradient)

    def add_gradient(self, node: Operation, marked: Sequence[Any], captures: list[Any]) -> str:
        """Writes the gradient of a `_CustomGradient` node, and returns the kind under which it is registered."""
        kind, backward = self._new_kind(len(self._kinds)), node.attrs["backward"]
        template, count = backward.derived["gradients"], len(node.outputs)
        if isinstance(template, Exception) or not self._custom_gradients:
            return kind  # With nothing registered, asking for the gradient is an error, not a wrong answer.
        specs, results = [plain_spec(tensor) for tensor in marked], list[Any]([None] * count)

        def gradient(*given: Any) -> list[Any]:
            found = fill_outputs(template, backward.replay([*given[:count], *given[len(specs) :]]))
            structure, flat = as_outputs([each if each is None else basic.identity_op(dense(each)) for each in found])
            results.extend(structure)
            return flat

        with using(runtime()):
            function = trace(gradient, specs + [plain_spec(x) for x in backward.inputs[count:]], "custom_gradient")
        for position, tensor in backward.derived.get("held", {}).items():
            captures.insert(position, tensor)
        self._register(kind, Gradient(self.function_name(function), specs, results, captures))
        return kind


class _Copier:
    """Copies nodes into the graph of the function `name`."""

    def __init__(self, writer: PortableWriter, graph: FuncGraph, name: str, shared_name: str | None = None) -> None:
        self.writer, self.graph, self.name, self.shared_name = writer, graph, name, shared_name

    def copy(self, function: Function, inputs: Sequence[Any]) -> list[Any]:
        values = dict(zip(function.inputs, inputs, strict=True))
        for node in function.nodes:
            values.update(zip(node.outputs, self._node(node, [values[tensor] for tensor in node.inputs])))
        return [values[tensor] for tensor in function.outputs]

    def _node(self, node: Operation, inputs: list[Any]) -> Sequence[Any]:
        op, attrs = node.definition, node.attrs
        if node.type == "_GrantPaths":  # Whoever loads the result confines it anew.
            return []
        if node.type == "_CustomGradient":
            return self._custom_gradient(node, inputs)
        if _is_private(node):
            expansion = _expansion(node, inputs)
            return self.copy(expansion, [*inputs, *map(self.graph.own, expansion.captures)])
        if op in loops.LOOPS:
            return loops.counted_loop(node, inputs)
        if _is_filler(node):
            return [catalog.require("EmptyTensorList")(-1, -1, element_dtype=dtypes.float32)]
        if self.shared_name and op in loops.CALLS:
            return self.copy(attrs["f"], inputs)
        if self.shared_name and "shared_name" in attrs:
            name = attrs["shared_name"]
            if name in ("", ANONYMOUS):
                name, self.shared_name = self.shared_name, f"{self.shared_name}_next"
            elif isinstance(node, ImportedOperation):
                name += self.writer.suffix(node.namespace.library)
            # Without the flag, which a name makes idle, TensorFlow's loader gives each node a name of its own.
            flags = {"use_node_name_sharing": True} if "use_node_name_sharing" in attrs else {}
            attrs = op.bind(attrs.input_dtypes, {**attrs, **flags, "shared_name": name})
        if "output_shapes" in attrs and op.holds_objects and not attrs["output_shapes"]:
            attrs = op.bind(attrs.input_dtypes, {**attrs, "output_shapes": [tensor.shape for tensor in node.outputs]})
        return loops.copy_node(self.graph, node, inputs, attrs)

    def _custom_gradient(self, node: Operation, inputs: list[Any]) -> Sequence[Any]:
        """TensorFlow's form: an `IdentityN` of the results and the arguments, whose gradient is overridden."""
        count = len(node.outputs) + len(node.attrs["Tin"])
        marked = [
            variables.read(x, dtype=x.spec.contents.dtype) if x.dtype is dtypes.resource else x for x in inputs[:count]
        ]
        captures = [basic.identity_op(tensor) for tensor in inputs[count:]]
        outputs = basic.identity_n(marked)
        outputs[0].op.control_inputs += [tensor.op for tensor in captures]
        kind = self.writer.add_gradient(node, marked, [(self.name, tensor.name) for tensor in captures])
        outputs[0].op.annotate(ANNOTATION, kind)
        return outputs[: len(node.outputs)]


def _graph(name: str) -> FuncGraph:
    with using(runtime()):
        return FuncGraph(name)


def _alone(node: Operation) -> Function:
    """The function that holds just this node."""
    graph = _graph(node.type)
    inputs = [graph.placeholder(tensor.spec) for tensor in node.inputs]
    return graph.finish(inputs, graph.add_node(node.definition, inputs, node.attrs).outputs)


def _expansion(node: Operation, inputs: Sequence[Any]) -> Function:
    op = node.definition
    if op.name in PYTHON_OPS:
        raise UnimplementedError.of(f"Cannot save the node {node.name!r}: {op.name} runs Python, which no file holds.")
    if not op.composite:
        raise UnimplementedError.of(f"Cannot save the node {node.name!r}: TensorFlow has nothing like {op.name}.")
    try:
        with using(runtime()):
            return trace(lambda *own: op.expand(own, node.attrs), [tensor.spec for tensor in inputs], op.name)
    except NotStaticError:
        what = f"the gradient of {node.attrs['f'].name}" if op.name == "_Gradient" else op.name
        raise UnimplementedError.of(
            f"Cannot save {what} (node {node.name!r}) for inputs of unknown rank or axis: "
            f"{', '.join(str(tensor.shape) for tensor in inputs)}. Give the function's signature their ranks."
        ) from None


def _is_private(node: Operation) -> bool:
    return node.type.startswith("_") or node.type in PYTHON_OPS


def _is_filler(node: Operation) -> bool:
    """Whether it is the empty variant that a branch gives for a value that only the other branch computes."""
    return node.type == "Const" and node.attrs["dtype"] is dtypes.variant and node.attrs["value"].array[()] is None


def _needs_change(node: Operation) -> bool:
    has_bodies = node.definition.holds_objects and node.type != "Const" and node.definition not in loops.CALLS
    return has_bodies or _is_private(node) or _is_filler(node)
