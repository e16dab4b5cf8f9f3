"""Walks a graph of trackable objects, or the copy of one that a checkpoint stores."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rillet._src.codecs import protos
from rillet._src.codecs.checkpoints import OBJECT_GRAPH_KEY, CheckpointReader, open_checkpoint
from rillet._src.core import nest
from rillet._src.core.trackable import DictWrapper, Trackable, as_trackable, source_of
from rillet._src.ops.variable import Variable, variables_of

ATTRIBUTES = "/.ATTRIBUTES/"
VARIABLE_VALUE = "VARIABLE_VALUE"


def escaped(name: str) -> str:
    return name.replace(".", "..").replace("/", ".S")


def as_node(value: Any) -> Any:
    """What a value is in the graph. An object that passes for a variable, as Keras's do, is that variable."""
    if isinstance(value, Variable):
        return value if value._stands_for is None else value._stands_for
    if hasattr(type(value), "_write_object_proto") and hasattr(type(value), "handle"):
        return [*variables_of([value.handle]), value][0]
    return as_trackable(value)


def children_of(node: Any, save_type: str = "checkpoint") -> dict[str, Any]:
    if type(node) is Variable and "_self_tracked" not in vars(node):
        return {}
    found = {name: as_node(child) for name, child in node._trackable_children(save_type, cache={}).items()}
    return {name: child for name, child in found.items() if child is not None}


def has_state(node: Any) -> bool:
    return getattr(node, "_serialize_to_tensors", None) is not None or hasattr(node, "_successors")


def is_optimizer(node: Any) -> bool:
    return callable(getattr(node, "get_slot_names", None))


def slot_of(optimizer: Any, variable: Any, name: str) -> Any:
    try:
        return as_node(optimizer.get_slot(variable, name))
    except (AttributeError, KeyError):
        return None


class ObjectGraph:
    """The objects that a root leads to, numbered breadth first, each with its shortest path.

    `slots` has, for each optimizer's number, the numbers of a variable and of its slot, with the slot's name between.
    """

    def __init__(
        self, root: Any, children: Callable[[Any], Mapping[str, Any]] = children_of, with_slots: bool = True
    ) -> None:
        self.nodes: list[Any] = []
        self.paths: list[str] = []
        self.children: list[dict[str, int]] = []
        self.slots: dict[int, list[tuple[int, str, int]]] = {}
        self._numbers: dict[int, int] = {}
        self.add(root, "")
        for number, node in enumerate(self.nodes):
            above = f"{self.paths[number]}/" if number else ""
            for name, child in children(node).items():
                self.children[number][name] = self.add(child, above + escaped(name))
        if with_slots:
            self._add_slots()

    def add(self, node: Any, path: str) -> int:
        number = self._numbers.setdefault(id(source_of(node)), len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(node)
            self.paths.append(path)
            self.children.append({})
        return number

    def _add_slots(self) -> None:
        variables = [(number, node) for number, node in enumerate(self.nodes) if isinstance(node, Variable)]
        others = [(number, node) for number, node in enumerate(self.nodes) if not isinstance(node, Variable)]
        for owner, optimizer in others:
            for name in optimizer.get_slot_names() if is_optimizer(optimizer) else ():
                for number, variable in variables:
                    slot = slot_of(optimizer, variable, name)
                    if slot is not None:
                        path = f"{self.paths[number]}/.OPTIMIZER_SLOT/{self.paths[owner]}/{escaped(name)}"
                        self.slots.setdefault(owner, []).append((number, name, self.add(slot, path)))

    def require_complete(self) -> None:
        """Refuses to lose state that only a key which is not a string leads to."""
        for node, path in zip(self.nodes, self.paths):
            for key, item in node.items() if isinstance(node, DictWrapper) else ():
                if not isinstance(key, str) and any(id(each) not in self._numbers for each in _stateful_in(item)):
                    raise ValueError(f"Cannot save the dict at {path!r}: its key {key!r} is not a string.")


def _stateful_in(value: Any) -> Iterator[Any]:
    for leaf in nest.flatten(list(value.values()) if isinstance(value, dict) else value):
        if isinstance(leaf, Trackable):
            yield from filter(has_state, ObjectGraph(as_node(leaf)).nodes)


def stored_nodes(reader: CheckpointReader) -> Any:
    """The `TrackableObject` messages of a checkpoint."""
    return protos.parse(protos.TrackableObjectGraph, reader.get_tensor(OBJECT_GRAPH_KEY), reader.prefix).nodes


class TrackableView:
    """The objects that are saved with `root`."""

    def __init__(self, root: Any) -> None:
        self.root = root

    @classmethod
    def children(cls, obj: Any, save_type: Any = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        """The children of any object, by name."""
        found = obj._trackable_children(save_type, **kwargs)
        return {name: node for name, child in found.items() if (node := as_trackable(child)) is not None}

    def descendants(self) -> list[Any]:
        """The root and all that it leads to, breadth first."""
        return ObjectGraph(self.root, self.children, with_slots=False).nodes


class CheckpointView:
    """The objects in a checkpoint, each known by its number."""

    def __init__(self, save_path: Any) -> None:
        reader = open_checkpoint(save_path)
        if OBJECT_GRAPH_KEY not in reader.entries:
            raise ValueError(f"{reader.prefix} holds no objects: it names its variables as TensorFlow 1 does.")
        self._nodes = stored_nodes(reader)

    def children(self, node_id: int) -> dict[str, int]:
        return {child.local_name: child.node_id for child in self._nodes[node_id].children}

    def descendants(self) -> list[int]:
        """The numbers of the root and of all that it leads to, breadth first."""
        seen = {0}
        for number in (pending := [0]):
            new = [child for child in dict.fromkeys(self.children(number).values()) if child not in seen]
            seen.update(new)
            pending += new
        return pending

    def match(self, obj: Any) -> dict[int, Any]:
        """For each number, the object that has the same place under `obj`."""
        if not isinstance(obj, Trackable):
            raise ValueError(f"`obj` must be trackable, but is a {type(obj).__name__}.")
        matched = {0: obj}
        for number in (pending := [0]):
            own = TrackableView.children(matched[number])
            for name, child in self.children(number).items():
                if name in own and child not in matched:
                    matched[child] = own[name]
                    pending.append(child)
        return matched

    def diff(self, obj: Any) -> tuple[dict[int, Any], list[int], list[Any]]:
        """What matches, the numbers that only the checkpoint has, and the objects that only `obj` has."""
        matched = self.match(obj)
        found = {id(source_of(node)) for node in matched.values()}
        only_own = [node for node in TrackableView(obj).descendants() if id(source_of(node)) not in found]
        return matched, [number for number in self.descendants() if number not in matched], only_own
