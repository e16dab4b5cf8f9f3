"""Gives objects the values in a checkpoint, now or when they appear."""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from rillet._src.codecs import tensors
from rillet._src.codecs.checkpoints import OBJECT_GRAPH_KEY, CheckpointReader
from rillet._src.core import dtypes
from rillet._src.core.context import runtime, using
from rillet._src.core.errors import InvalidArgumentError
from rillet._src.core.logs import get_logger
from rillet._src.core.tensor import EagerTensor
from rillet._src.core.trackable import source_of
from rillet._src.core.waiting import WAITING, DictStandIn, ListStandIn, StandIn, Waiting
from rillet._src.ops.variable import Variable
from rillet._src.saving import views
from rillet._src.saving.graph_variables import cell_in_session, current_session


class MismatchError(ValueError, InvalidArgumentError):
    """A saved value does not fit its object. TensorFlow raises either base class, depending on the route."""

    __init__ = InvalidArgumentError.__init__


class _Place(NamedTuple):
    """An object or a container, its number in the checkpoint, and what holds it under which name."""

    value: Any
    number: int
    holder: Any = None
    name: str = ""


class _Wait:
    def __init__(self, restoration: Restoration, place: _Place) -> None:
        self.restoration, self.place, self.missing = restoration, place, restoration.missing(place)

    def resume(self) -> None:
        self.restoration.extend([self.place], are_new=False)
        self.missing = self.restoration.missing(self.place)


class Restoration:
    """One checkpoint, and the objects that have been matched with its nodes so far."""

    def __init__(self, reader: CheckpointReader) -> None:
        self.is_quiet = True
        self.reader = reader
        self.unused = dict.fromkeys(name for name in reader.entries if name != OBJECT_GRAPH_KEY)
        self.restored: dict[int, Any] = {}  # The objects that got values, by identity.
        self.for_sessions: list[tuple[Variable, Any]] = []
        self.waits: weakref.WeakSet[_Wait] = weakref.WeakSet()

    def extend(self, places: list[_Place], are_new: bool = True) -> None:
        """Restores all that can be matched from these places. If a value does not fit, nothing changes."""
        with using(runtime()):
            reached = self._match(places)
            new = reached if are_new else reached[len(places) :]
            keyed = [(place.value, self._keys(place)) for place in new if views.has_state(place.value)]
            self._assign([(target, keys) for target, keys in keyed if keys])
        self._commit(new)
        for place in new:
            if not isinstance(place.value, Variable) and self.missing(place):
                wait = _Wait(self, place)
                self.waits.add(wait)
                _waiting_on(place).add(wait)

    def _assign(self, keyed: Sequence[tuple[Any, dict[str, str]]]) -> None:
        for target, keys in keyed:
            self._check(target, keys)
        values = [{name: self.reader.read(key) for name, key in keys.items()} for _, keys in keyed]
        # Only other objects' own methods can still fail, so they go first.
        for (target, keys), found in sorted(zip(keyed, values), key=lambda pair: _is_plain(pair[0][0])):
            if not _is_plain(target):
                target._restore_from_tensors({name: EagerTensor(*pair) for name, pair in found.items()})
            elif target._is_of_graph:
                self.for_sessions.append((target, found[views.VARIABLE_VALUE][0]))
            elif target._cell is None:  # It is on a worker.
                target.assign(EagerTensor(*found[views.VARIABLE_VALUE]), read_value=False)
            else:
                target._cell.assign(found[views.VARIABLE_VALUE][0])
            self.restored.update((id(each), each) for each in (target, *getattr(target, "_successors", ())))
            for key in keys.values():
                self.unused.pop(key, None)

    def _check(self, target: Any, keys: dict[str, str]) -> None:
        if _is_plain(target):
            specs = {views.VARIABLE_VALUE: target}
        else:
            specs = target._saved_specs() if hasattr(target, "_saved_specs") else {}
        for name, spec in specs.items():
            if name not in keys:
                held = ", ".join(keys.values())
                raise MismatchError.of(
                    f"{self.reader.prefix} holds {held}, not the state of a {type(target).__name__}."
                )
            entry = self.reader.entry(keys[name])
            dtype = tensors.to_dtype(entry.dtype_enum)
            fits = entry.shape == spec.shape.sizes or spec.shape.is_compatible_with(entry.shape)
            if dtype is not dtypes.as_dtype(spec.dtype).base_dtype or not fits:
                raise MismatchError.of(
                    f"Cannot restore {keys[name]} from {self.reader.prefix}: it was saved as "
                    f"{dtype.name}{entry.shape}, which is incompatible with {spec.dtype.name}{spec.shape} "
                    f"of {getattr(target, 'name', type(target).__name__)!r}."
                )

    def _match(self, places: list[_Place]) -> list[_Place]:
        """These places, and then the new ones that they lead to."""
        raise NotImplementedError

    def _keys(self, place: _Place) -> dict[str, str]:
        """The key of each tensor that is saved for an object."""
        raise NotImplementedError

    def _commit(self, places: list[_Place]) -> None:
        raise NotImplementedError

    def missing(self, place: _Place) -> set[Any]:
        """What an object still lacks. `None` among it stands for any child."""
        raise NotImplementedError

    def __del__(self) -> None:
        if self.unused and not self.is_quiet:
            get_logger().warning(
                "Values in %s were never restored: %s. Call `expect_partial()` on the status if that is intended.",
                self.reader.prefix,
                _listed(list(self.unused)),
            )


class ByStructure(Restoration):
    """Matches objects by the names of the edges that lead to them."""

    def __init__(self, reader: CheckpointReader) -> None:
        super().__init__(reader)
        self.nodes = list(views.stored_nodes(reader))
        self.matched: dict[int, Any] = {}
        self._optimizers = [number for number, node in enumerate(self.nodes) if node.slot_variables]

    def _match(self, places: list[_Place]) -> list[_Place]:
        reached, matched = list(places), self.matched | {place.number: place.value for place in reversed(places)}
        for place in reached:
            wanted = [edge for edge in self.nodes[place.number].children if edge.node_id not in matched]
            if not wanted:
                continue
            node = views.as_node(place.value)
            own = {**node._former_parts(), **views.children_of(node)}
            for edge in wanted:
                if edge.local_name in own and edge.node_id not in matched:
                    matched[edge.node_id] = child = source_of(own[edge.local_name])
                    reached.append(_Place(child, edge.node_id, place.value, edge.local_name))
        for number in self._optimizers:
            for slot in self.nodes[number].slot_variables if views.is_optimizer(matched.get(number)) else ():
                if slot.slot_variable_node_id not in matched and slot.original_variable_node_id in matched:
                    found = views.slot_of(matched[number], matched[slot.original_variable_node_id], slot.slot_name)
                    if found is not None:
                        matched[slot.slot_variable_node_id] = found
                        reached.append(_Place(found, slot.slot_variable_node_id))
        return reached

    def _keys(self, place: _Place) -> dict[str, str]:
        keys = {}
        for attribute in self.nodes[place.number].attributes:
            key = attribute.checkpoint_key
            if key in self.reader.entries:
                keys[attribute.name] = key
            else:  # One attribute may stand for several tensors, whose keys start with its own.
                for each in self.reader.entries:
                    if each.startswith(key):
                        keys[attribute.name + _unescaped(each.removeprefix(key))] = each
        return keys

    def _commit(self, places: list[_Place]) -> None:
        for place in places:
            self.matched.setdefault(place.number, place.value)
            for attribute in self.nodes[place.number].attributes:
                if attribute.name == "OBJECT_CONFIG_JSON":  # Old versions of Keras saved it, and nothing reads it.
                    self.unused.pop(attribute.checkpoint_key, None)

    def missing(self, place: _Place) -> set[Any]:
        node = self.nodes[place.number]
        slots = [slot.slot_variable_node_id for slot in node.slot_variables]
        lacking = [edge for edge in node.children if edge.node_id not in self.matched]
        return {edge.local_name for edge in lacking if self._leads_to_values(edge.node_id)} | (
            set(slots) - self.matched.keys()
        )

    def _leads_to_values(self, number: int) -> bool:
        node = self.nodes[number]
        return node.has_checkpoint_values.value or not node.HasField("has_checkpoint_values")


class ByName(Restoration):
    """Matches variables by their names, for the checkpoints of TensorFlow 1."""

    def __init__(self, reader: CheckpointReader) -> None:
        super().__init__(reader)
        self._seen: dict[int, Any] = {}

    def _match(self, places: list[_Place]) -> list[_Place]:
        reached, seen = list(places), {*self._seen, *(id(place.value) for place in places)}
        for place in reached:
            for name, child in views.children_of(views.as_node(place.value)).items():
                if id(source_of(child)) not in seen:
                    seen.add(id(source_of(child)))
                    reached.append(_Place(source_of(child), 0, place.value, name))
        graph = views.ObjectGraph(views.as_node(places[0].value))
        slots = [graph.nodes[slot] for listed in graph.slots.values() for _, _, slot in listed]
        return reached + [_Place(slot, 0) for slot in slots if id(slot) not in seen]

    def _keys(self, place: _Place) -> dict[str, str]:
        name = place.value.name.partition(":")[0] if isinstance(place.value, Variable) else None
        return {views.VARIABLE_VALUE: name} if name in self.reader.entries else {}

    def _commit(self, places: list[_Place]) -> None:
        self._seen |= {id(place.value): place.value for place in places}

    def missing(self, place: _Place) -> set[Any]:
        return {None} if self.unused else set()


def _is_plain(target: Any) -> bool:
    return getattr(type(target), "_restore_from_tensors", None) is Variable._restore_from_tensors


def _unescaped(text: str) -> str:
    return re.sub(r"\.([.S])", lambda match: "/" if match[1] == "S" else ".", text)


def _waiting_on(place: _Place) -> Waiting:
    """Where to wait for an object's children. A list or a dict gets a stand-in in whatever holds it."""
    value, holder = place.value, place.holder
    if not isinstance(value, list | dict | tuple):
        return vars(value).setdefault(WAITING, Waiting())
    if isinstance(value, tuple) or isinstance(holder, tuple) or holder is None:
        return Waiting()
    items: Any = holder if isinstance(holder, list | dict) else vars(holder)
    key = int(place.name) if isinstance(holder, list) else place.name

    def held() -> Any:
        return (items[key] if key < len(items) else None) if isinstance(key, int) else items.get(key)

    def leave() -> None:
        if held() is stand_in:
            items[key] = value

    if held() is not value:
        return held().waiting if isinstance(held(), StandIn) else Waiting()
    items[key] = stand_in = (ListStandIn if isinstance(value, list) else DictStandIn)(value, leave)
    return stand_in.waiting


def _listed(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def restore(reader: CheckpointReader, roots: Sequence[Any]) -> Restoration:
    restoration = (ByStructure if OBJECT_GRAPH_KEY in reader.entries else ByName)(reader)
    restoration.extend([_Place(root, 0) for root in roots])
    restoration.is_quiet = isinstance(restoration, ByName)
    return restoration


class Status:
    """What a restore has matched. It stays current as more objects are attached."""

    def __init__(self, restoration: Restoration | None, walk: Callable[[], views.ObjectGraph]) -> None:
        self._restoration, self._walk = restoration, walk

    def _current(self) -> Restoration:
        if self._restoration is None:
            raise AssertionError("Nothing was restored, because `save_path` is None.")
        for wait in list(self._restoration.waits):
            wait.resume()
        return self._restoration

    def _stateful(self) -> list[tuple[Any, str]]:
        graph = self._walk()
        return [
            pair for pair in zip(graph.nodes, graph.paths) if views.has_state(pair[0]) and pair[1] != "save_counter"
        ]

    def assert_consumed(self) -> Self:
        """Asserts that every object has been restored, and that every saved value has been used."""
        restoration = self.assert_existing_objects_matched()._current()
        if restoration.unused and isinstance(restoration, ByStructure):
            raise AssertionError(f"No object took these saved values: {_listed(list(restoration.unused))}.")
        return self

    def assert_existing_objects_matched(self) -> Self:
        """Asserts that every object with state has been restored. The checkpoint may hold more."""
        restoration = self._current()
        lacking = [path for node, path in self._stateful() if id(node) not in restoration.restored]
        if lacking:
            raise AssertionError(f"{restoration.reader.prefix} has no values for these objects: {_listed(lacking)}.")
        return self

    def assert_nontrivial_match(self) -> Self:
        """Asserts that something other than the root was matched."""
        restoration = self._current()
        matched = restoration.matched if isinstance(restoration, ByStructure) else restoration.restored
        graph = self._walk()
        own = {id(source_of(node)) for node, path in zip(graph.nodes, graph.paths) if path not in ("", "save_counter")}
        if own.isdisjoint(map(id, matched.values())) and id(graph.nodes[0]) not in restoration.restored:
            raise AssertionError(f"Nothing in {restoration.reader.prefix} matches the objects to restore.")
        return self

    def expect_partial(self) -> Self:
        """Silences the warning about saved values that are never used."""
        if self._restoration is not None:
            self._restoration.is_quiet = True
        return self

    def run_restore_ops(self, session: Any = None) -> None:
        """For the variables of a TensorFlow 1 graph: gives them their values in a session."""
        for variable, array in self._current().for_sessions:
            cell_in_session(variable, current_session(session)).assign(array)

    def initialize_or_restore(self, session: Any = None) -> None:
        """Like `run_restore_ops`, and initializes the graph's variables that were not restored."""
        restored = {}
        if self._restoration is not None:
            self.run_restore_ops(session)
            restored = self._restoration.restored
        for node in self._walk().nodes:
            if isinstance(node, Variable) and node._is_of_graph and id(node) not in restored:
                current_session(session).run(node.initializer)
