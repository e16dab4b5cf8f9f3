"""Reads `GraphDef` and `FunctionDef` messages."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rillet._src.codecs import protos
from rillet._src.codecs.tensors import to_dtype
from rillet._src.core import dtypes, limits
from rillet._src.core.context import current, runtime, using
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.errors import NotFoundError, UnimplementedError, invalid
from rillet._src.core.op import Op
from rillet._src.core.shapes import TensorShape
from rillet._src.core.sharing import cached_property
from rillet._src.core.specs import Spec, dims_of
from rillet._src.core.tensor import Tensor
from rillet._src.core.text import as_text
from rillet._src.graph import safety
from rillet._src.graph.function import Function, trace
from rillet._src.graph.graph import Graph
from rillet._src.graph.imported import RENAMED, Namespace, canonical, declare
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.graph.ordering import postorder
from rillet._src.graph.pruning import convert, prune
from rillet._src.graph.scopes import get_default_graph
from rillet._src.graph.support import require_supported
from rillet._src.ops import basic, catalog
from rillet._src.ops.resources import Resources, current_resources

PRODUCER = 2000  # The GraphDef version that rillet writes, and assumes for a library on its own.


class ImportedFunction(Function):
    """A function from a file. Asking for its nodes raises one error if it, or what it calls, needs missing ops."""

    library: Library

    @cached_property
    def nodes(self) -> list[Operation]:
        with limits.bounded_depth(self.name):
            require_supported(self.unchecked_nodes)
        return self.unchecked_nodes


class Library:
    """The functions in a `FunctionDefLibrary`, each read when first asked for.

    `gradients` maps a function's name, and `registered_gradients` a node's `_gradient_op_type` annotation,
    to the name of the function that gives its gradient.
    """

    def __init__(self, function_def_library: Any, producer: int = PRODUCER) -> None:
        self.proto, self.producer = protos.adopt(protos.FunctionDefLibrary, function_def_library), producer
        self.definitions = {definition.signature.name: definition for definition in self.proto.function}
        self.gradients = {entry.function_name: entry.gradient_func for entry in self.proto.gradient}
        self.registered_gradients = {e.registered_op_type: e.gradient_func for e in self.proto.registered_gradients}
        # From a loader: the captures and the result's structure, for the name of a gradient's function.
        self.read_gradient: Callable[[str], tuple[list[Any], Any]] | None = None
        self.resources: Resources | None = None  # A loaded model's own. A session puts its own in use as it runs.
        self._ops: dict[str, Op | None] = {}
        self._functions: dict[str, ImportedFunction] = {}
        self._reading: set[tuple[int, str]] = set()

    def __getstate__(self) -> dict[str, Any]:
        protos.allow_pickling("FunctionDef", "NodeDef")
        return {**vars(self), "_reading": set()}

    def __contains__(self, name: str) -> bool:
        return name in self.definitions

    def op(self, name: str) -> Op | None:
        """The op that this file's nodes of this type run."""
        if name not in self._ops:
            self._ops[name] = safety.admit(RENAMED.get(name, name), self.resources)
        return self._ops[name]

    def function(self, name: str) -> ImportedFunction:
        """The function of this name. Its inputs include what it captured, so it has no `captures` of its own."""
        if name not in self._functions:
            if name not in self.definitions:
                raise NotFoundError.of(f"the function {name!r} is not in the file's library.")
            key = threading.get_ident(), name
            if key in self._reading:
                raise invalid(f"the function {name!r} calls itself, and recursion is not supported.")
            self._reading.add(key)
            try:
                self._functions.setdefault(name, self._read(self.definitions[name]))
            except (KeyError, TypeError, ValueError) as error:
                raise invalid(f"the function {name!r} is damaged: {error.args[0]}") from None
            finally:
                self._reading.remove(key)
        return self._functions[name]

    def gradient(self, name: str) -> Function:
        """The function from this one's inputs, and its outputs' gradients, to its inputs' gradients."""
        if name in self.gradients:
            return self.function(self.gradients[name])
        function, rule = self.function(name), catalog.require("_SymbolicGradient").function
        specs = [Spec(x.dtype, None, x.spec.contents) for x in (*function.inputs, *function.outputs)]
        try:
            with using(runtime()):
                return trace(lambda *tensors: rule(tensors, Tout=(), f=function), specs, f"{name}_gradient")
        except LookupError as error:
            raise invalid(f"the function {name!r} cannot be differentiated: {error}") from None

    def _read(self, definition: Any) -> ImportedFunction:
        signature, graph = definition.signature, Graph()
        namespace = Namespace(graph, self)
        graph.libraries.append(self)
        for position, arg in enumerate(signature.input_arg):
            namespace.given[canonical(arg.name)] = tensor = graph.placeholder(_argument_spec(definition, position))
            tensor.op.name = arg.name
        inputs = list(namespace.given.values())
        if len(inputs) != len(signature.input_arg):
            raise ValueError("Two of its arguments have one name.")
        namespace.given |= {f"^{tensor.op.name}": tensor.op for tensor in inputs}
        for proto in definition.node_def:
            namespace.add(proto, proto.name)
        nodes = [*graph.nodes, *namespace.nodes.values()]
        # A model of TensorFlow 1 that was loaded and saved again has that version's control flow in its functions.
        is_dataflow = any(proto.op == "Switch" for proto in definition.node_def)
        graph.nodes = nodes if is_dataflow else _in_order(nodes, namespace)
        outputs = [namespace.tensor(definition.ret[arg.name]) for arg in signature.output_arg]
        for tensor, arg in zip(outputs, signature.output_arg):
            if arg.type:
                declare(tensor, to_dtype(arg.type).base_dtype, f"the result {arg.name!r}")
        required = {namespace.producer(name) for name in definition.control_ret.values()}
        function = ImportedFunction(signature.name, graph, inputs, outputs, [n for n in graph.nodes if n in required])
        function = self._converted(function) if is_dataflow else function
        function.library = self
        return function

    def _converted(self, dataflow: Function) -> ImportedFunction:
        resources = self.resources or current_resources.get()
        with using(runtime()):
            inner = convert(dataflow.graph, dataflow.inputs, dataflow.outputs, dataflow.effects, resources)

            def body(*inputs: Tensor) -> list[Tensor]:
                graph = current.get().context
                return inner.call([*inputs, *(graph.constant(np.asarray(x), x.dtype) for x in inner.captures)])

            outer = trace(body, [tensor.spec for tensor in dataflow.inputs], dataflow.name)
        return ImportedFunction(outer.name, outer.graph, outer.inputs, outer.outputs, outer.effects)


def _argument_spec(definition: Any, position: int) -> Spec:
    arg = definition.signature.input_arg[position]
    if not arg.type:
        raise UnimplementedError.of(f"the function {definition.signature.name!r} has types that its callers choose.")
    dtype = to_dtype(arg.type).base_dtype
    if dtype is dtypes.resource or dtype is dtypes.variant:
        held = arg.handle_data[0] if len(arg.handle_data) == 1 and arg.handle_data[0].dtype else None
        contents = Spec(to_dtype(held.dtype), dims_of(TensorShape(held.shape))) if held else None
        return Spec(dtype, () if dtype is dtypes.resource or held else None, contents)
    shapes: Sequence[Any] = ()
    if position in definition.arg_attr and "_output_shapes" in definition.arg_attr[position].attr:
        shapes = definition.arg_attr[position].attr["_output_shapes"].list.shape
    elif "_input_shapes" in definition.attr:
        shapes = definition.attr["_input_shapes"].list.shape[position:]
    return Spec(dtype, dims_of(TensorShape(shapes[0])) if shapes else None)


def _in_order(nodes: Iterable[Operation], namespace: Namespace) -> list[Operation]:
    """The nodes in the file's order, but each after its inputs."""
    listed = dict.fromkeys(nodes)

    def parents(node: Any) -> list[Operation]:
        references = node.proto.input if hasattr(node, "proto") else ()
        return [parent for parent in map(namespace.producer, references) if parent in listed]

    def refuse(node: Operation) -> None:
        raise ValueError(f"The node {node.name!r} is part of a cycle, which only a session can run.")

    return postorder(listed, parents, refuse)


def import_graph_def(
    graph_def: Any,
    input_map: Mapping[Any, Any] | None = None,
    return_elements: Iterable[Any] | None = None,
    name: str | None = None,
    op_dict: None = None,
    producer_op_list: Any = None,
) -> list[Any] | None:
    """Adds the nodes of a `GraphDef` to the default graph, under the prefix `name` ("import" by default).

    `input_map` replaces tensors of the file with ones of the graph. `return_elements` names the tensors and
    operations to return. An op that rillet lacks fails only a run that needs it.
    """
    if input_map is not None and not isinstance(input_map, Mapping):
        raise TypeError(f"`input_map` must be a dictionary, but is a {type(input_map).__name__}.")
    if isinstance(return_elements, str | bytes):
        raise TypeError(f"`return_elements` must be a list of names, but is {return_elements!r}.")
    # Always a copy, since nodes are decoded later, and the caller may change the message by then.
    graph_def = (
        copy.deepcopy(graph_def) if type(graph_def) is protos.GraphDef else protos.adopt(protos.GraphDef, graph_def)
    )
    if producer_op_list is not None:
        _strip_defaults(graph_def, producer_op_list)
    mapped = {canonical(as_text(key)): value for key, value in (input_map or {}).items()}
    wanted = None if return_elements is None else [as_text(element) for element in return_elements]
    graph = get_default_graph()
    if wanted and graph.runs_in_order:
        return _call(graph_def, mapped, wanted)
    with graph.as_default():
        namespace = add_nodes(graph, graph_def, "import" if name is None else name, mapped, wanted or ())
    return None if wanted is None else [_element(namespace, text, "return_elements") for text in wanted]


def add_nodes(
    graph: Graph, graph_def: Any, name: str = "", mapped: Mapping[str, Any] | None = None, wanted: Sequence[str] = ()
) -> Namespace:
    """Imports one of rillet's own messages, which must not change afterwards, without copying it."""
    graph.check_not_finalized()
    with graph.name_scope(name or (graph.get_name_scope() and graph.get_name_scope() + "/")) as prefix:
        namespace = Namespace(graph, Library(graph_def.library, graph_def.versions.producer), prefix)
        graph.reserve_names([prefix + proto.name for proto in graph_def.node])
        for proto in graph_def.node:
            taken = graph.find(prefix + proto.name) is not None
            namespace.add(proto, graph.unique_name(proto.name) if taken else prefix + proto.name)
    if not prefix and graph.nodes:
        namespace.prefix = f"import_{len(graph.nodes)}/"
    for proto in graph_def.node:
        for reference in proto.input:
            if reference.removeprefix("^").partition(":")[0] not in namespace.nodes:
                raise ValueError(f"The node {proto.name!r} has the input {reference!r}, but there is no such node.")
    for text in wanted:
        _element(namespace, text, "return_elements")
    namespace.given = {key: _replacement(namespace, key, value) for key, value in (mapped or {}).items()}
    nodes: list[Operation] = list(namespace.nodes.values())
    if graph.runs_in_order and any(proto.op in safety.FILE_OPS for proto in graph_def.node):
        safety.grant([value for value in namespace.given.values() if isinstance(value, SymbolicTensor)])
    graph.adopt(_in_order(nodes, namespace) if graph.runs_in_order else nodes)
    graph.libraries.append(namespace.library)
    return namespace


def _element(namespace: Namespace, name: str, argument: str) -> Any:
    try:
        return namespace.tensor(name) if ":" in name else namespace.nodes[name.removeprefix("^")]
    except KeyError:
        raise ValueError(f"`{argument}` names {name!r}, which is not in the GraphDef.") from None


def _replacement(namespace: Namespace, key: str, value: Any) -> SymbolicTensor | Operation:
    replaced, graph = _element(namespace, key, "input_map"), namespace.graph
    if isinstance(replaced, Operation):
        return value if isinstance(value, Operation) else graph.own(convert_to_tensor(value)).op
    return graph.own(_converted(value, replaced))


def _converted(value: Any, replaced: SymbolicTensor) -> Any:
    if replaced.dtype is dtypes.resource:
        value = getattr(value, "handle", value)
    tensor = convert_to_tensor(value, dtype_hint=replaced.dtype)
    if tensor.dtype.base_dtype is not replaced.dtype.base_dtype and replaced.op.attrs.output_dtypes:
        raise ValueError(f"`input_map` gives {tensor!r} for {replaced.name!r}, which is {replaced.dtype.name}.")
    return tensor


def _call(graph_def: Any, mapped: Mapping[str, Any], wanted: Sequence[str]) -> list[Any]:
    """Adds just what `wanted` needs to the function being traced, with control flow converted."""
    namespace = add_nodes(Graph(), graph_def)
    feeds = {_element(namespace, key, "input_map"): value for key, value in mapped.items() if key[0] != "^"}
    elements = [_element(namespace, text, "return_elements") for text in wanted]
    fetches = [element for element in elements if isinstance(element, SymbolicTensor)]
    targets = [element for element in elements if isinstance(element, Operation)]
    function = prune(namespace.graph, list(feeds), fetches, targets, Resources())
    outputs = iter(function.replay([*(_converted(value, x) for x, value in feeds.items()), *function.captures]))
    return [next(outputs) if isinstance(element, SymbolicTensor) else basic.no_op() for element in elements]


def _strip_defaults(graph_def: Any, op_list: Any) -> None:
    """Drops the attributes that have their writer's default value and that rillet does not know."""
    defaults = {
        op.name: {attr.name: attr.default_value for attr in op.attr if attr.HasField("default_value")}
        for op in protos.adopt(protos.OpList, op_list).op
    }
    for proto in graph_def.node:
        for key, default in defaults.get(proto.op, {}).items():
            op = catalog.find(proto.op)
            if op and key not in op.signature.kinds and key in proto.attr and proto.attr[key] == default:
                del proto.attr[key]
