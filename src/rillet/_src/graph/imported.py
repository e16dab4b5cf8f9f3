"""Nodes read from a file. Each is decoded only when something looks at it, so importing costs little."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rillet._src.core import dtypes, limits
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import OpError, ResourceExhaustedError
from rillet._src.core.op import Op
from rillet._src.core.shapes import TensorShape
from rillet._src.core.sharing import Lock
from rillet._src.core.signature import Attrs, regroup
from rillet._src.core.specs import Spec, dims_of
from rillet._src.graph.attribute_protos import decode, plain_value
from rillet._src.graph.graph import Graph
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.graph.ordering import postorder
from rillet._src.graph.support import Unsupported
from rillet._src.ops import calls

if TYPE_CHECKING:
    from rillet._src.graph.importer import Library

_LAST_WITHOUT_SCALAR_PLACEHOLDERS = 21  # Up to this GraphDef version, an empty shape meant an unknown one.
# The attributes that, by convention, give the types and shapes of an op's outputs.
_TYPE_HINTS = ("Tout", "output_types", "component_types", "dtypes", "OUT_TYPE", "out_type", "dtype", "DstT", "T")
_SHAPE_HINTS = ("_output_shapes", "output_shapes")
_STATEFUL_TWINS = {
    calls.stateless_call: calls.stateful_call,
    calls.stateless_if: calls.stateful_if,
    calls.stateless_case: calls.stateful_case,
    calls.stateless_while: calls.stateful_while,
}

# Ops that differ from a later one only in name, or in passing as a reference a handle that never changes.
RENAMED = {
    "PlaceholderV2": "Placeholder",
    "SymbolicGradient": "StatefulPartitionedCall",  # Of the gradient of the function that it names.
    "TensorArrayPack": "_TensorArrayPack",
    "TensorArrayUnpack": "_TensorArrayUnpack",
    **{
        f"TensorArray{name}": f"TensorArray{name}V2"
        for name in ("", "Close", "Concat", "Gather", "Grad", "Read", "Scatter", "Size", "Split", "Write")
    },
}

_decoding = Lock()


class Namespace:
    """The names that the nodes of one `GraphDef` or `FunctionDef` use for each other."""

    def __init__(self, graph: Graph, library: Library, prefix: str = "") -> None:
        self.graph, self.library, self.prefix = graph, library, prefix
        self.nodes: dict[str, ImportedOperation] = {}
        self.given: dict[str, Any] = {}  # What stands for "name:index" or "^name": an argument or a mapped input.

    def add(self, proto: Any, name: str) -> None:
        if proto.name in self.nodes:
            raise ValueError(f"More than one node is named {proto.name!r}.")
        self.nodes[proto.name] = ImportedOperation(self, name, proto)

    def producer(self, reference: str) -> Operation:
        """The node behind one of a node's inputs, found without decoding it."""
        given = self.given.get(canonical(reference)) if self.given else None
        if given is not None:
            return given if isinstance(given, Operation) else given.op
        node = self.nodes.get(reference.removeprefix("^").partition(":")[0])
        if node is None:
            raise ValueError(f"There is no node for the input {reference!r}.")
        return node

    def tensor(self, reference: str) -> SymbolicTensor:
        """The tensor named "node", "node:index" or, in a function, "node:output:index"."""
        if self.given and canonical(reference) in self.given:
            return self.given[canonical(reference)]
        name, *place = reference.split(":")
        if len(place) > 2 or (place and not place[-1].isdecimal()):
            raise KeyError(f"{reference!r} is not the name of a tensor.")
        node, index = self.nodes[name], int(place[-1]) if place else 0
        return node.named_output(place[0], index) if len(place) == 2 else node.output(index)


def canonical(reference: str) -> str:
    return reference if ":" in reference or reference.startswith("^") else f"{reference}:0"


def declare(tensor: SymbolicTensor, dtype: DType, role: str) -> None:
    """Holds a tensor to the dtype that its user states. For an unknown op, the first such statement beats a guess."""
    definition = tensor.op.definition
    if isinstance(definition, Unsupported):
        tensor.dtype = definition.declared.setdefault(tensor.value_index, dtype)
    if tensor.dtype.base_dtype is not dtype:
        raise TypeError(f"{role} must be {dtype.name}, but {tensor.name!r} is {tensor.dtype.name}.")


class ImportedOperation(Operation):
    """A node that holds its `NodeDef`, and fills in each of its fields on first use."""

    def __init__(self, namespace: Namespace, name: str, proto: Any) -> None:
        self.graph, self.name, self.namespace, self.proto = namespace.graph, name, namespace, proto
        self.device = proto.device

    def __getattr__(self, name: str) -> Any:
        if name not in ("definition", "attrs", "outputs", "inputs", "control_inputs"):
            raise AttributeError(f"An Operation has no attribute {name!r}.")
        try:
            with _decoding:
                if "outputs" not in vars(self):
                    for node in postorder([self], ImportedOperation._typing_parents):
                        node._decode()
                if name not in vars(self):
                    self._link()
        except RecursionError:
            raise limits.too_deep(self.name) from None
        return vars(self)[name]

    @property
    def annotations(self) -> Mapping[str, Any]:
        if "_annotations" not in vars(self):
            attributes = self.proto.attr
            found = {
                key: plain_value(attributes[key]) for key in attributes if key[0] == "_" and key != "_output_shapes"
            }
            if "_class" in found:
                peers = [self.namespace.nodes.get(group.decode().removeprefix("loc:@")) for group in found["_class"]]
                found["_class"] = [f"loc:@{peer.name}".encode() for peer in peers if peer]
            self._annotations: Mapping[str, Any] = found
        return self._annotations

    @annotations.setter
    def annotations(self, value: Mapping[str, Any]) -> None:
        self._annotations = value

    @property
    def type(self) -> str:
        name = self.proto.op
        return self.definition.name if name in self.namespace.library else RENAMED.get(name, name)

    def _data_inputs(self) -> list[str]:
        return [reference for reference in self.proto.input if not reference.startswith("^")]

    def _typing_parents(self) -> list[ImportedOperation]:
        """The undecoded nodes whose output types this one needs, because a file may leave out default types."""
        op = self._known_op()
        if op is None or all(not arg.type_attr or arg.type_attr in self.proto.attr for arg in op.signature.inputs):
            return []
        parents = map(self.namespace.producer, self._data_inputs())
        return [node for node in parents if isinstance(node, ImportedOperation) and "outputs" not in vars(node)]

    def _known_op(self) -> Op | None:
        library = self.namespace.library
        return calls.stateful_call if self.proto.op in library else library.op(self.proto.op)

    def _decode(self) -> None:
        if "outputs" in vars(self):
            return
        op = self._known_op()
        try:
            if op is not None:
                self._define(op, self._bind(op))
                # TensorFlow counts some ops as stateless that have effects here, such as ReadFile.
                if op in _STATEFUL_TWINS and any(body.stateful for body in self.bodies):
                    self._define(_STATEFUL_TWINS[op], self._bind(_STATEFUL_TWINS[op]))
                return
            reason = None
        except ResourceExhaustedError:
            raise
        except (OpError, TypeError, ValueError, KeyError) as error:
            reason = f"cannot be used: {error.args[0]}"
        self._stand_in(reason)

    def _define(self, op: Op, attrs: Attrs) -> None:
        if op.name == "Const" and attrs["value"].dtype is not attrs["dtype"]:
            raise TypeError(f"`dtype` is {attrs['dtype'].name}, but `value` holds {attrs['value'].dtype.name}.")
        if op in _STATEFUL_TWINS or op in _STATEFUL_TWINS.values() or op.name == "BatchFunction":
            calls.check_bodies(attrs)
        self.definition, self.attrs = op, attrs
        self.outputs = [SymbolicTensor(self, index, dtype) for index, dtype in enumerate(attrs.output_dtypes)]

    def _stand_in(self, reason: str | None) -> None:
        self.definition = Unsupported(self.proto.op, self.name, reason)
        self.attrs = self.definition.bind((), {"Tin": (), "Tout": ()})
        self._output_places: dict[tuple[str, int], int] = {}
        if "outputs" not in vars(self):
            self.outputs = []
            self.output(max(len(self._type_hints()) - 1, 0))

    def _bind(self, op: Op) -> Attrs:
        library, references = self.namespace.library, self._data_inputs()
        if self.proto.op in library:
            body = library.function(self.proto.op)
            types = tuple(tensor.dtype for tensor in body.inputs)
            if len(types) != len(references):
                raise ValueError(f"the function takes {len(types)} inputs, but is given {len(references)}.")
            return op.bind(types, {"Tin": types, "Tout": tuple(tensor.dtype for tensor in body.outputs), "f": body})
        given = self._given(op)
        known = op.signature.defaults | given
        declared: list[DType | None] = []
        for arg in op.signature.inputs:
            if arg.type_list_attr:
                declared += known.get(arg.type_list_attr) or given.setdefault(arg.type_list_attr, ())
            else:
                count = known.get(arg.number_attr, 0) if arg.number_attr else 1
                declared += [arg.dtype or given.get(arg.type_attr or "")] * min(count, len(references) + 1)
        if len(declared) != len(references):
            raise ValueError(f"its attributes call for {len(declared)} inputs, but it has {len(references)}.")
        return op.bind([dtype or self._input_dtype(text) for dtype, text in zip(declared, references)], given)

    def _input_dtype(self, reference: str) -> DType:
        if "outputs" not in vars(self.namespace.producer(reference)):
            raise ValueError("its type depends on its own output.")
        return self.namespace.tensor(reference).dtype

    def _given(self, op: Op) -> dict[str, Any]:
        """The attributes in the file that the op declares."""
        kinds, attributes, library = op.signature.kinds, self.proto.attr, self.namespace.library
        function = library.gradient if self.proto.op == "SymbolicGradient" else library.function
        given = {}
        for key in attributes:
            if key in kinds:
                try:
                    given[key] = decode(attributes[key], kinds[key][0], function)
                except TypeError as error:
                    raise TypeError(f"`{key}` {error}.") from None
            elif not key.startswith("_") and key not in op.signature.ignores:
                raise TypeError(f"the attribute `{key}` is unknown.")
        if self.proto.op == "Placeholder" and given.get("shape") == ():
            if library.producer <= _LAST_WITHOUT_SCALAR_PLACEHOLDERS:
                del given["shape"]
        elif "frame_name" in given:  # Two imports of one loop are two loops.
            given["frame_name"] = self.namespace.prefix.encode() + given["frame_name"]
        return given

    def _link(self) -> None:
        namespace, inputs = self.namespace, []
        self.control_inputs = [namespace.producer(text) for text in self.proto.input if text.startswith("^")]
        try:
            inputs = [namespace.tensor(text) for text in self._data_inputs()]
            for position, (tensor, dtype) in enumerate(zip(inputs, self.attrs.input_dtypes)):
                declare(tensor, dtype, f"input {position}")
        except (KeyError, TypeError) as error:
            self._stand_in(f"cannot be used: {error.args[0]}")
        self.inputs = inputs

    def _type_hints(self) -> list[DType]:
        for key in _TYPE_HINTS:
            if key in self.proto.attr:
                try:
                    hints = plain_value(self.proto.attr[key])
                except OpError:
                    continue
                hints = [hint for hint in (hints if isinstance(hints, list) else [hints]) if isinstance(hint, DType)]
                if hints:
                    return [hint.base_dtype for hint in hints]
        return [dtypes.float32]

    def output(self, index: int) -> SymbolicTensor:
        """An unknown op has whatever outputs are asked of it, so that they can be fed."""
        if isinstance(self.definition, Unsupported) and len(self.outputs) <= index < limits.MOST_OUTPUTS:
            hints = self._type_hints()
            for position in range(len(self.outputs), index + 1):
                self.outputs.append(SymbolicTensor(self, position, hints[min(position, len(hints) - 1)]))
        return super().output(index)

    def named_output(self, name: str, index: int) -> SymbolicTensor:
        """Item `index` of the output `name`, which is how nodes in a function refer to tensors."""
        if isinstance(self.definition, Unsupported):
            return self.output(self._output_places.setdefault((name, index), len(self._output_places)))
        if self.proto.op in self.namespace.library:
            names = [arg.name for arg in self.namespace.library.definitions[self.proto.op].signature.output_arg]
            groups = [[tensor] for tensor in self.outputs]
        else:
            args = self.definition.signature.outputs
            names, groups = [arg.name for arg in args], regroup(args, self.outputs, self.attrs, always_lists=True)
        if name not in names or index >= len(groups[names.index(name)]):
            raise KeyError(f"There is no tensor '{self.name}:{name}:{index}'. The outputs are: {', '.join(names)}.")
        return groups[names.index(name)][index]

    def inferred_specs(self) -> list[Spec]:
        """The shapes that a file records may be stale, so they count only where inference finds no rank."""
        specs = super().inferred_specs()
        key = next((key for key in _SHAPE_HINTS if key in self.proto.attr), None)
        for index, shape in enumerate(self.proto.attr[key].list.shape[: len(specs)] if key else ()):
            if specs[index].dims is None and (shape.dim or self.proto.op != "Placeholder"):
                specs[index] = Spec(specs[index].dtype, dims_of(TensorShape(shape)), specs[index].contents)
        return specs
