"""`Checkpoint`: saves the state of a graph of objects, and restores it."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rillet._src import files
from rillet._src.codecs import protos
from rillet._src.codecs.checkpoint_writing import Saved, write_bundle
from rillet._src.codecs.checkpoints import OBJECT_GRAPH_KEY, checkpoint_exists, open_checkpoint
from rillet._src.core import dtypes
from rillet._src.core.context import runtime, using
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.lifting import inside_function
from rillet._src.core.tensor import EagerTensor, Tensor, boxed
from rillet._src.core.trackable import AutoTrackable, as_trackable, source_of
from rillet._src.ops import basic, checkpoint_ops
from rillet._src.ops.variable import Variable
from rillet._src.saving import model_files, restoring, views
from rillet._src.saving.checkpoint_state import write_state
from rillet._src.saving.graph_variables import cell_in_session, current_session


@dataclass
class CheckpointOptions:
    """How to save. A save is always finished when it returns, which is also a valid way to be asynchronous."""

    experimental_io_device: str | None = None
    experimental_enable_async_checkpoint: bool = False
    experimental_write_callbacks: Sequence[Callable[..., Any]] | None = None
    enable_async: bool = False
    experimental_skip_slot_variables: bool = False
    experimental_sharding_callback: Any = None

    def __post_init__(self) -> None:
        if self.experimental_sharding_callback is not None:
            raise NotImplementedError("CheckpointOptions: `experimental_sharding_callback` is not supported.")
        for callback in self.experimental_write_callbacks or ():
            if len(inspect.signature(callback).parameters) > 1:
                raise AssertionError(f"A write callback takes the path or nothing, but {callback!r} takes more.")


def key_of(graph: views.ObjectGraph, number: int, name: str) -> str:
    return f"{graph.paths[number]}{views.ATTRIBUTES}{views.escaped(name)}"


def describe(graph: views.ObjectGraph, keys: Mapping[int, Mapping[str, str]]) -> bytes:
    """The `TrackableObjectGraph` of objects that save tensors under these keys."""
    stored = protos.TrackableObjectGraph()
    parents: list[list[int]] = [[] for _ in graph.nodes]
    for number, node in enumerate(graph.nodes):
        proto = stored.nodes.add(has_checkpoint_values={})
        link(proto, graph.children[number])
        for child in graph.children[number].values():
            parents[child].append(number)
        for original, name, slot in graph.slots.get(number, ()):
            proto.slot_variables.add(original_variable_node_id=original, slot_name=name, slot_variable_node_id=slot)
        named = keys.get(number, {})
        if named and hasattr(node, "_create_resource"):
            named = {group_name(named): key_of(graph, number, group_name(named))}
        for name, key in named.items():
            full_name = node.name.partition(":")[0] if isinstance(node, Variable) else ""
            proto.attributes.add(name=name, full_name=full_name, checkpoint_key=key)
    for number in (pending := [*keys, *graph.slots]):
        flag = stored.nodes[number].has_checkpoint_values
        if not flag.value:
            flag.value = True
            pending += parents[number]
    return stored.SerializeToString()


def group_name(names: Iterable[str]) -> str:
    """A resource's tensors are one attribute, such as `table`. TensorFlow can save only that form again."""
    return os.path.commonprefix(list(names)).removesuffix("-")  # noqa: RUF071


def link(proto: Any, children: Mapping[str, int]) -> None:
    for name, child in children.items():
        proto.children.add(node_id=child, local_name=name)


def _state(graph: views.ObjectGraph, session: Any) -> Iterator[tuple[int, Mapping[str, Any]]]:
    for number, node in enumerate(graph.nodes):
        if isinstance(node, Variable) and node._is_of_graph and not inside_function():
            array = cell_in_session(node, current_session(session)).read()
            yield number, {views.VARIABLE_VALUE: EagerTensor(array, node.dtype.base_dtype)}
        elif views.has_state(node):
            yield number, node._serialize_to_tensors()


def gather(graph: views.ObjectGraph, session: Any = None, keys: dict[int, dict[str, str]] | None = None) -> Any:
    """All the tensors of a checkpoint, by key. They share the variables' memory. `keys` gets each object's, by name."""
    graph.require_complete()
    state = dict(_state(graph, session))
    keys = {} if keys is None else keys
    keys |= {number: {name: key_of(graph, number, name) for name in named} for number, named in state.items()}
    found = {keys[n][name]: convert_to_tensor(x) for n, named in state.items() for name, x in named.items()}
    description = describe(graph, keys)
    return found | {OBJECT_GRAPH_KEY: EagerTensor(boxed(description), dtypes.string)}


def write_tensors(prefix: str, tensors: Mapping[str, Any]) -> None:
    write_bundle(prefix, [Saved(key, tensor.array, tensor.dtype) for key, tensor in tensors.items()])


class Checkpoint(AutoTrackable):
    """Saves and restores its attributes, which start as `kwargs`, and the children of `root`."""

    def __init__(self, root: Any = None, **kwargs: Any) -> None:
        if root is not None:
            _require_trackable("root", root)
        self._rillet_root = root
        own = {} if root is None else views.children_of(views.as_node(root))
        for name, value in sorted(kwargs.items()):
            _require_trackable(name, value)
            if name in own and source_of(own[name]) is not source_of(views.as_node(value)):
                raise ValueError(f"`root` already has another child named {name!r}.")
            if name == "save_counter":
                vars(self)[name] = value
            else:
                setattr(self, name, value)
        if "save_counter" in own:
            vars(self)["save_counter"] = own["save_counter"]
        if root is not None:
            self.root = root

    @property
    def save_counter(self) -> Variable:
        """How many times `save` has been called. It is saved too."""
        if "save_counter" not in vars(self):
            with using(runtime()):
                vars(self)["save_counter"] = Variable(0, trainable=False, name="save_counter", dtype=dtypes.int64)
            self._resume_restores("save_counter")
        return vars(self)["save_counter"]

    def _graph(self, with_slots: bool = True) -> views.ObjectGraph:
        root = self if self._rillet_root is None else views.as_node(self._rillet_root)
        attached = {} if root is self else views.children_of(self)

        def children(node: Any) -> dict[str, Any]:
            return views.children_of(node) | attached if node is root else views.children_of(node)

        return views.ObjectGraph(root, children, with_slots)

    def write(self, file_prefix: Any, options: CheckpointOptions | None = None, session: Any = None) -> Any:
        """Writes a checkpoint with exactly this prefix, and returns the prefix. It does not count as a `save`."""
        prefix = self._write(file_prefix, options, session)
        call_back(options, prefix)
        return prefix

    def _write(self, file_prefix: Any, options: CheckpointOptions | None, session: Any = None) -> Any:
        graph = self._graph(with_slots=not (options and options.experimental_skip_slot_variables))
        if inside_function():
            tensors = gather(graph)
            path = convert_to_tensor(file_prefix if isinstance(file_prefix, Tensor) else files.as_path(file_prefix))
            checkpoint_ops.save_v2(path, list(tensors), [""] * len(tensors), list(tensors.values()))
            return basic.identity(path)
        prefix = path_text(file_prefix)
        with using(runtime()):
            write_tensors(files.as_path(prefix), gather(graph, session))
        return prefix

    def _write_next(self, name: Callable[[int], str], options: CheckpointOptions | None, session: Any = None) -> str:
        """Counts a save, unless it fails, and writes it under the name for that count."""
        if inside_function():
            raise NotImplementedError("A traced function cannot number its checkpoints. Call `write` in it instead.")
        with using(runtime()):
            counter = self.save_counter
            count = int(counter.assign_add(1).numpy())
            try:
                return self._write(name(count), options, session)
            except BaseException:
                counter.assign(count - 1)
                raise

    def save(self, file_prefix: Any, options: CheckpointOptions | None = None, session: Any = None) -> str:
        """Writes the checkpoint `file_prefix-N`, notes it as its folder's latest, and returns that prefix."""
        if hasattr(options, "run"):  # TensorFlow 1 has the session in this place.
            options, session = None, options
        prefix = self._write_next(lambda count: f"{path_text(file_prefix)}-{count}", options, session)
        write_state(files.split(prefix)[0], prefix, [prefix])
        call_back(options, prefix)
        return prefix

    def read(self, save_path: Any, options: CheckpointOptions | None = None) -> restoring.Status:
        """Restores what `write` wrote. Objects that are attached later get their values then."""
        if save_path is None:
            return restoring.Status(None, self._graph)
        roots = [self] if self._rillet_root is None else [source_of(views.as_node(self._rillet_root)), self]
        return restoring.Status(restoring.restore(open_checkpoint(path_text(save_path)), roots), self._graph)

    def restore(self, save_path: Any, options: CheckpointOptions | None = None) -> restoring.Status:
        """Like `read`, and restores `save_counter` too. The path may also be a SavedModel's folder."""
        _ = self.save_counter
        path = None if save_path is None else path_text(save_path)
        if path is not None and not checkpoint_exists(path) and model_files.contains_saved_model(path):
            return self.read(files.join(model_files.whole_state(path), "variables", "variables")).expect_partial()
        return self.read(path, options)

    def sync(self) -> None:
        """Waits for saves in progress. There are none, since each has finished when it returns."""


def _require_trackable(name: str, value: Any) -> None:
    if as_trackable(value) is None and not isinstance(value, tuple):
        raise ValueError(
            f"`{name}` must be trackable, such as a variable, a module or a list of them, but is {value!r}."
        )


def call_back(options: CheckpointOptions | None, prefix: Any) -> None:
    for callback in (options and options.experimental_write_callbacks) or ():
        callback(*[prefix][: len(inspect.signature(callback).parameters)])


def path_text(path: Any) -> str:
    return os.fsdecode(path.numpy() if isinstance(path, Tensor) else path)  # type: ignore[attr-defined]
