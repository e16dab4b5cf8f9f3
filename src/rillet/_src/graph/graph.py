"""`Graph`: the context that records ops as nodes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

from rillet._src.core.context import Context, using
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import InvalidArgumentError
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array, Spec
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.core.text import as_text
from rillet._src.graph.devices import merge_devices, name_of
from rillet._src.graph.inference import infer
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.ops import basic
from rillet._src.ops.callbacks import Token

_NAME = re.compile(r"[A-Za-z0-9.][\w.\\/>-]*", re.ASCII)
BLOCKS = "_prefix", "_container", "_control_inputs", "_devices", "_colocated", "_gradient_names"


class Graph(Context):
    """Nodes, in the order of their creation."""

    seed: int | None = None
    finalized = False
    own_paths: tuple[str, ...] = ()  # The folders of the models loaded into it, which imported nodes may read.
    # What the enclosing `with` blocks ask of each new node.
    _prefix = ""
    _container = ""
    _control_inputs: tuple[Operation, ...] = ()
    _devices: tuple[str | Callable[[Operation], Any], ...] = ()
    _colocated: tuple[Operation, ...] = ()
    _gradient_names: Mapping[str, str] = MappingProxyType({})

    def __init__(self) -> None:
        self.nodes: list[Operation] = []
        self.libraries: list[Any] = []  # Of the imported nodes, for export.
        self._name_counts: dict[str, int] = {}
        self._by_name: dict[str, Operation] = {}
        self._indexed = 0
        self._collections: dict[Any, list[Any]] = {}

    @property
    def building_function(self) -> bool:
        return type(self) is not Graph

    @property
    def runs_in_order(self) -> bool:
        """Whether the nodes run as they are listed, like a function's, rather than as a session picks them."""
        return self.building_function

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        """`name` in the current scope, with a suffix if it is taken. As in TensorFlow, case does not count."""
        name = self._prefix + name
        key, counts = name.lower(), self._name_counts
        if key in counts:
            count = counts[key]
            while f"{key}_{count}" in counts:
                count += 1
            counts[key] = count
            name, key = f"{name}_{count}", f"{key}_{count}"
        if mark_as_used:
            counts[key] = 1
        return name

    def execute(self, op: Op, inputs: Sequence[Tensor], attrs: Attrs, name: str | None) -> list[Tensor]:
        own = [self.own(tensor) for tensor in inputs]
        try:
            specs = infer(op, [tensor.spec for tensor in own], attrs)
        except InvalidArgumentError as error:
            raise ValueError(error.message) from None
        return list(self.add_node(op, own, attrs, specs, name).outputs)

    def add_node(
        self,
        op: Op,
        inputs: Sequence[SymbolicTensor],
        attrs: Attrs,
        specs: Sequence[Spec] | None = None,
        name: str | None = None,
    ) -> Operation:
        """Adds a node, unchecked. Without `specs`, they are inferred when first asked for."""
        self.check_not_finalized()
        name = self._node_name(name) if name else self.unique_name(op.name.lstrip("_"))
        if self._container and attrs.get("container") == "":
            attrs = op.bind(attrs.input_dtypes, {**attrs, "container": self._container})
        node = Operation(self, name, op, inputs, attrs, specs, self._control_inputs)
        if self._devices or self._colocated:
            self.place(node)
        if op.name in self._gradient_names:
            node.annotate("_gradient_op_type", self._gradient_names[op.name].encode())
        self.nodes.append(node)
        return node

    def gradient_override_map(self, op_type_map: Mapping[str, str]) -> Any:
        """New nodes of these types get the gradient of another op, or one named with `RegisterGradient`."""
        if not isinstance(op_type_map, Mapping) or any(
            type(x) is not str for x in (*op_type_map, *op_type_map.values())
        ):
            raise TypeError(f"`op_type_map` must map strings to strings, but is {op_type_map!r}.")
        return self._setting("_gradient_names", {**self._gradient_names, **op_type_map})

    def _node_name(self, name: str) -> str:
        if name.endswith("/"):  # The value of a `name_scope`, which has reserved that name.
            return name[:-1] if self.find(name[:-1]) is None else self.unique_name(name[:-1].removeprefix(self._prefix))
        self._check_name(name)
        return self.unique_name(name)

    def _check_name(self, name: str) -> None:
        if not self.building_function and not _NAME.fullmatch(self._prefix + name):
            raise ValueError(f"{name!r} is not a valid name: it must match {_NAME.pattern}.")

    def adopt(self, nodes: Sequence[Operation]) -> None:
        """Adds nodes that were made for this graph, under the blocks in force."""
        for node in nodes if self._devices or self._colocated else ():
            self.place(node)
        self.nodes += nodes

    @contextmanager
    def inserting_before(self, node: Operation) -> Iterator[None]:
        """The nodes made in this block come just before `node`, and wait for what it waits for."""
        start = len(self.nodes)
        with self._setting("_control_inputs", tuple(node.control_inputs)):
            yield
        position = self.nodes.index(node)
        self.nodes[position:] = self.nodes[start:] + self.nodes[position:start]
        self._indexed = min(self._indexed, position)

    def place(self, node: Operation) -> None:
        """Records on a new node the device and colocation in force."""
        for device in reversed(self._devices):
            chosen = device(node) if callable(device) else merge_devices(device, node.device)
            node.device = merge_devices("", name_of(chosen) or "")
        if self._colocated:
            groups = {group for other in self._colocated for group in other.colocation_groups()}
            node.annotate("_class", sorted(groups))
            node.device = next((other.device for other in reversed(self._colocated) if other.device), node.device)

    def constant(self, array: Array, dtype: DType, name: str | None = None) -> SymbolicTensor:
        attrs = basic.const.signature.bind((), {"value": EagerTensor(array, dtype), "dtype": dtype})
        return self.add_node(basic.const, (), attrs, infer(basic.const, (), attrs), name).outputs[0]

    def placeholder(self, spec: Spec, name: str | None = None) -> SymbolicTensor:
        attrs = basic.placeholder.bind((), {"dtype": spec.dtype.base_dtype, "shape": spec.static_shape})
        node = self.add_node(basic.placeholder, (), attrs, [spec], name)
        node.control_inputs = []  # A function's inputs are there before any of its nodes run.
        return node.outputs[0]

    def note_edit(self) -> None:
        """Hears of a change other than a new node."""

    def last_effect(self) -> Operation:
        return self.nodes[-1]

    def own(self, tensor: Tensor) -> SymbolicTensor:
        """This graph's tensor for `tensor`."""
        if isinstance(tensor, SymbolicTensor) and tensor.graph is self:
            return tensor
        if isinstance(tensor, EagerTensor):
            return self.constant(tensor.array, tensor.dtype)
        raise ValueError(f"{tensor!r} belongs to another graph.")

    def finalize(self) -> None:
        """Makes the graph read-only."""
        self.finalized = True

    def check_not_finalized(self) -> None:
        if self.finalized:
            raise RuntimeError("The graph is finalized, so it cannot be changed.")

    def reserve_names(self, names: Iterable[str]) -> None:
        for name in names:
            self._name_counts.setdefault(name.lower(), 1)

    def find(self, name: str) -> Operation | None:
        count = len(self.nodes)
        if self._indexed < count:
            self._by_name.update({node.name: node for node in self.nodes[self._indexed : count]})
            self._indexed = count
        return self._by_name.get(name)

    def get_operations(self) -> list[Operation]:
        return list(self.nodes)

    def get_operation_by_name(self, name: str) -> Operation:
        return self.as_graph_element(as_text(name), allow_tensor=False)

    def get_tensor_by_name(self, name: str) -> SymbolicTensor:
        return self.as_graph_element(as_text(name), allow_operation=False)

    def as_graph_element(self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True) -> Any:
        """The tensor or node of this graph that `obj` is, names or stands for."""
        wanted = " or ".join(["a tensor"] * allow_tensor + ["an operation"] * allow_operation)
        if isinstance(obj, str | bytes):
            name = as_text(obj)
            if not (allow_tensor if ":" in name else allow_operation):
                raise ValueError(f"{name!r} does not name {wanted}. A tensor's name has the form 'operation:index'.")
            return self._named(name)
        element = _element(obj)
        if not (
            allow_tensor if isinstance(element, SymbolicTensor) else allow_operation and isinstance(element, Operation)
        ):
            raise TypeError(f"Cannot use {obj!r}, of type {type(obj).__name__}, as {wanted} of a graph.")
        if element.graph is not self:
            raise ValueError(f"{element!r} belongs to another graph.")
        return element

    def _named(self, name: str) -> Operation | SymbolicTensor:
        node_name, colon, index = name.partition(":")
        if colon and not index.isdecimal():
            raise ValueError(f"{name!r} is not a valid name. A tensor's name has the form 'operation:index'.")
        node = self.find(node_name)
        if node is None:
            import difflib

            similar = ", ".join(map(repr, difflib.get_close_matches(node_name, self._by_name)))
            hint = f" Similar names: {similar}." if similar else ""
            raise KeyError(f"The graph has no operation named {node_name!r}.{hint}")
        return node.output(int(index)) if colon else node

    def as_graph_def(self, from_version: None = None, add_shapes: bool = False) -> Any:
        """The graph as a `GraphDef` message, with the functions that it calls."""
        from rillet._src.graph.exporter import graph_def

        if from_version is not None:
            raise NotImplementedError("as_graph_def: `from_version` is not supported.")
        return graph_def(self, add_shapes)

    @property
    def version(self) -> int:
        return len(self.nodes)

    @contextmanager
    def as_default(self) -> Iterator[Graph]:
        """Within this block, ops are added to this graph."""
        with using(self):
            yield self

    @contextmanager
    def _setting(self, name: str, value: Any) -> Iterator[None]:
        self.note_edit()
        old = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, old)

    @contextmanager
    def name_scope(self, name: str | None) -> Iterator[str]:
        """Prefixes the names of new nodes. A name that ends in a slash is used as it is; `None` or "" resets."""
        if name and not name.endswith("/"):
            self._check_name(name)
            name = self.unique_name(name) + "/"
        with self._setting("_prefix", name or ""):
            yield self._prefix

    def get_name_scope(self) -> str:
        return self._prefix.removesuffix("/")

    def control_dependencies(self, control_inputs: Iterable[Any] | None) -> Any:
        """New nodes run after these, and only if these do. `None` clears the ones in force."""
        nodes = [] if control_inputs is None else list(self._control_inputs)
        for item in control_inputs or ():
            element = _element(item)
            # A function runs its effects in program order, after all that was computed outside of it.
            if not self.building_function or getattr(element, "graph", None) is self:
                nodes.append(self._node_of(element))
        return self._setting("_control_inputs", tuple(dict.fromkeys(nodes)))

    def container(self, container_name: str) -> Any:
        """New variables and tables go in this container. Their shared names count only within it."""
        return self._setting("_container", container_name)

    def _node_of(self, obj: Any) -> Operation:
        element = self.as_graph_element(obj)
        return element if isinstance(element, Operation) else element.op

    def device(self, device_name_or_function: Any) -> Any:
        """Records a device on new nodes. Inner blocks override outer ones part by part; `None` clears them."""
        device = name_of(device_name_or_function)
        if device is not None and not callable(device):
            device = merge_devices("", device)
        return self._setting("_devices", () if device is None else (*self._devices, device))

    @contextmanager
    def colocate_with(self, op: Any, ignore_existing: bool = False) -> Iterator[None]:
        """Records on new nodes that they belong on the same device as `op`."""
        if op is None and not ignore_existing:
            raise ValueError("colocate_with: `op` may be None only with `ignore_existing=True`.")
        nodes = () if ignore_existing else self._colocated
        if op is not None:
            nodes += (self._node_of(getattr(op, "handle", op)),)
        with self._setting("_colocated", nodes), self.device(None):
            yield

    @property
    def collections(self) -> list[Any]:
        return list(self._collections)

    def get_all_collection_keys(self) -> list[str]:
        return [key for key in self._collections if isinstance(key, str)]

    def get_collection_ref(self, name: Any) -> list[Any]:
        return self._collections.setdefault(name, [])

    def get_collection(self, name: Any, scope: str | None = None) -> list[Any]:
        """A copy of a collection. With `scope`, only the items whose names start with that pattern."""
        items = self._collections.get(name, [])
        return [item for item in items if scope is None or (hasattr(item, "name") and re.match(scope, item.name))]

    def add_to_collection(self, name: Any, value: Any) -> None:
        self.check_not_finalized()
        self.get_collection_ref(name).append(value)

    def add_to_collections(self, names: Any, value: Any) -> None:
        for name in [names] if isinstance(names, str) else dict.fromkeys(names):
            self.add_to_collection(name, value)

    def clear_collection(self, name: Any) -> None:
        self.check_not_finalized()
        self._collections.pop(name, None)

    def __getstate__(self) -> dict[str, Any]:
        """A copy is outside of the `with` blocks in force."""
        states = [dict(vars(node)) for node in self.nodes]
        for state in states:
            if isinstance(state.get("attrs", {}).get("token"), Token):
                raise TypeError(f"The graph cannot be copied or pickled: its node {state['name']!r} calls Python.")
        return {**{name: value for name, value in vars(self).items() if name not in BLOCKS}, "_states": states}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for node, own in zip(state["nodes"], state.pop("_states")):
            vars(node).update(own)
        vars(self).update(state)


def _element(obj: Any) -> Any:
    return obj._as_graph_element() if hasattr(obj, "_as_graph_element") else obj
