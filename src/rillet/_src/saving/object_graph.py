"""Loads a SavedModel of TensorFlow 2: a graph of objects, some of which are functions."""

from __future__ import annotations

import copy
import inspect
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from rillet._src.codecs import protos, tensors
from rillet._src.codecs.checkpoints import OBJECT_GRAPH_KEY, CheckpointReader, open_checkpoint
from rillet._src.core import dtypes, nest
from rillet._src.core.cell import Cell
from rillet._src.core.context import runtime, using
from rillet._src.core.errors import DataLossError, UnimplementedError
from rillet._src.core.shapes import TensorShape
from rillet._src.core.sharing import Lock, cached_property
from rillet._src.core.specs import Spec
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.core.trackable import DictWrapper, ListWrapper
from rillet._src.core.type_specs import DenseSpec, TensorSpec
from rillet._src.graph import safety
from rillet._src.graph.function import Function, plain_spec
from rillet._src.graph.importer import Library
from rillet._src.graph.nodes import Operation
from rillet._src.graph.support import Unsupported, nested_nodes, require_supported
from rillet._src.ops.resources import Resources
from rillet._src.ops.trackable_resources import Asset
from rillet._src.ops.variable import Variable, VariableAggregation, VariableSynchronization
from rillet._src.runtime.function import RestoredFunction
from rillet._src.saving import structures
from rillet._src.saving.model_files import ModelFolder, assets_of
from rillet._src.saving.objects import LoadedCallable, LoadedFunction, LoadedObject, Parts, Signatures

_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)
_CONTAINERS = {
    "trackable_list_wrapper": ListWrapper,
    "trackable_tuple_wrapper": ListWrapper,
    "trackable_dict_wrapper": DictWrapper,
    "signature_map": Signatures,
}
_SETUP = ("_create_resource", "_initialize")
_SAVERS = re.compile("_traced_(save|restore)_")
_LONGEST_LIST = 1 << 20


def load_objects(folder: ModelFolder, meta_graph: Any, with_aliases: bool = False) -> Any:
    """The root object, with its variables restored and its resources initialized."""
    loader = _Loader(folder, meta_graph)
    root = loader.load()
    if with_aliases:
        root.function_aliases = loader.aliases()
    return root


class _Loader:
    def __init__(self, folder: ModelFolder, meta_graph: Any) -> None:
        self.folder, self.meta_graph, self.own_paths = folder, meta_graph, folder.own_paths
        self.objects: list[Any] = []
        self.resources, self.lock = Resources(), Lock()
        self._open()

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: vars(self)[name] for name in ("folder", "meta_graph", "own_paths", "objects", "resources", "lock")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def _open(self) -> None:
        meta_graph = self.meta_graph
        self.nodes = list(meta_graph.object_graph_def.nodes)
        self.library = Library(meta_graph.graph_def.library, meta_graph.graph_def.versions.producer)
        self.library.resources = self.resources
        if self.library.registered_gradients:
            self.library.read_gradient = self._gradient
        self._bound: dict[str, Function] = {}

    def load(self) -> Any:
        self.objects = [self._create(node) for node in self.nodes]
        for node, parent in zip(self.nodes, self.objects):
            for child in node.children:
                _attach(parent, child.local_name, self._object(child.node_id))
            for slot in node.slot_variables if isinstance(parent, LoadedObject) else ():
                original, variable = (
                    self.objects[slot.original_variable_node_id],
                    self.objects[slot.slot_variable_node_id],
                )
                parent._rillet_slots.setdefault(slot.slot_name, {})[original.ref()] = variable
            for key, function in parent.functions.items() if isinstance(parent, Signatures) else ():
                _only_trace(function).as_signature(key, self.meta_graph.signature_def.get(key))
        reader = open_checkpoint(self.folder.checkpoint) if any(map(_has_state, self.nodes)) else None
        saved = dict(self._saved_keys(reader)) if reader else {}
        # Resources come last, since making one may read variables.
        for number in sorted(saved, key=lambda number: self.nodes[number].HasField("resource")):
            assert reader is not None
            self._restore(reader, number, saved[number])
        for number, node in enumerate(self.nodes):
            if node.HasField("resource") and hasattr(self.objects[number], "_initialize") and self._can_set_up(number):
                _only_trace(self.objects[number]._initialize).call_once()
        return self.objects[0]

    def aliases(self) -> dict[str, Any]:
        """For each alias, the function that has exactly its traces, or else a list of them."""
        names: dict[str, set[str]] = {}
        for name, alias in self.meta_graph.meta_info_def.function_aliases.items():
            names.setdefault(alias, set()).add(name)
        functions = {}
        traces: dict[str, Any] = {}
        for node, made in zip(self.nodes, self.objects):
            if node.HasField("function"):
                functions[frozenset(node.function.concrete_functions)] = made
                traces.update(zip(node.function.concrete_functions, made.concrete_functions))
            elif node.HasField("bare_concrete_function"):
                traces[node.bare_concrete_function.concrete_function_name] = made
        return {
            alias: functions.get(frozenset(own)) or [traces[name] for name in sorted(own & traces.keys())]
            for alias, own in names.items()
        }

    def _create(self, node: Any) -> Any:
        match node.WhichOneof("kind"):
            case "variable":
                return _variable(node.variable)
            case "asset":
                return Asset(
                    self.folder.asset_path(assets_of(self.meta_graph)[node.asset.asset_file_def_index].filename)
                )
            case "function":
                return self._function(node.function)
            case "bare_concrete_function":
                saved = node.bare_concrete_function
                return self._trace(saved.concrete_function_name, saved.function_spec, saved.argument_keywords)
            case "constant" | "captured_tensor":
                return None
        if node.user_object.identifier in _CONTAINERS:
            return _CONTAINERS[node.user_object.identifier]()
        return LoadedCallable() if any(child.local_name == "__call__" for child in node.children) else LoadedObject()

    def _trace(self, name: str, function_spec: Any, keywords: Sequence[str] = ()) -> LoadedFunction:
        return LoadedFunction(partial(self._parts, name, function_spec), self.lock, keywords, self.folder.main)

    def _function(self, saved: Any) -> RestoredFunction:
        traces = [self._trace(name, saved.function_spec) for name in saved.concrete_functions]
        name = saved.concrete_functions[0].removeprefix("__inference_").rpartition("_")[0] if traces else "function"
        function = RestoredFunction(name, traces, structures.python_signature(saved.function_spec) or _ANY_ARGUMENTS)
        vars(function)["_function_spec"] = saved.function_spec
        return function

    @cached_property
    def _constants(self) -> dict[str, Any]:
        return {node.name: node.attr["value"].tensor for node in self.meta_graph.graph_def.node if node.op == "Const"}

    def _object(self, number: int) -> Any:
        if self.objects[number] is None and self.nodes[number].HasField("constant"):
            name = self.nodes[number].constant.operation
            if name not in self._constants:
                raise DataLossError.of(f"{self.folder.main} is damaged: it lacks the constant {name!r}.")
            self.objects[number] = EagerTensor(*tensors.to_array(self._constants[name]))
        return self.objects[number]

    def _setup_nodes(self, number: int) -> list[Operation]:
        """What creates and initializes a resource."""
        steps = [self.nodes[child.node_id] for child in self.nodes[number].children if child.local_name in _SETUP]
        names = [name for step in steps for name in step.function.concrete_functions]
        return [node for name in names for node in self.library.function(name).unchecked_nodes]

    def _can_set_up(self, number: int) -> bool:
        """If a resource needs ops that rillet lacks, only the functions that use it fail."""
        return not any(isinstance(node.definition, Unsupported) for node in nested_nodes(self._setup_nodes(number)))

    def _capture(self, number: int, user: Function) -> Tensor:
        value = self._object(number)
        if self.nodes[number].HasField("resource") and not hasattr(value, "resource_handle"):
            if not self._can_set_up(number):
                require_supported([*self._setup_nodes(number), *user.unchecked_nodes])
            # Only now: a resource that stands for TensorFlow 1's init op has no handle that could be made.
            with using(runtime()):
                value.resource_handle = _only_trace(value._create_resource).call_once()
        for name in ("handle", "resource_handle", "asset_path"):
            value = getattr(value, name, value)
        if not isinstance(value, Tensor):
            raise UnimplementedError.of(f"The saved function {user.name!r} captures an object that cannot be loaded.")
        return value

    def _gradient(self, name: str) -> tuple[list[Any], Any]:
        """What a custom gradient captures, which may be tensors inside other functions, and its result's structure."""

        def capture(number: int) -> Any:
            if not self.nodes[number].HasField("captured_tensor"):
                return self._capture(number, self.library.function(name))
            place = self.nodes[number].captured_tensor
            return self.library.function(place.concrete_function).graph.get_tensor_by_name(place.name)

        saved = self.meta_graph.object_graph_def.concrete_functions[name]
        return list(map(capture, saved.bound_inputs)), structures.decode(saved.output_signature)

    def _parts(self, name: str, function_spec: Any) -> Parts:
        saved = self.meta_graph.object_graph_def.concrete_functions[name]
        unbound = self.library.function(name)
        flat = unbound.inputs[: len(unbound.inputs) - len(saved.bound_inputs)]  # All that a pruned function records.
        recorded = structures.decode(saved.canonicalized_input_signature)
        args, kwargs = recorded or ([TensorSpec(x.shape, x.dtype, x.op.name) for x in flat], {})
        signature = structures.python_signature(function_spec)
        if name not in self._bound:
            self._bound[name] = self._bind(unbound, (args, kwargs), saved.bound_inputs)
        # Older versions leave out the parameters that an `input_signature` does not cover.
        rest = list(signature.parameters.values())[len(args) :] if signature else []
        omitted = [p.default for p in rest if p.kind is p.POSITIONAL_OR_KEYWORD and p.name not in kwargs]
        args = (*args, *[default for default in omitted if default is not inspect.Parameter.empty])
        outputs = structures.decode(saved.output_signature)
        count = sum(isinstance(leaf, DenseSpec) for leaf in nest.flatten(outputs, expand_composites=True))
        if count > len(unbound.outputs):
            raise DataLossError.of(f"{name!r} has {len(unbound.outputs)} results, but is recorded with {count}.")
        return Parts(self._bound[name], (args, kwargs), outputs, signature)

    def _bind(self, unbound: Function, arguments: Any, captured: Any) -> Function:
        function = copy.copy(unbound)
        function.captures, function.derived = [self._capture(number, unbound) for number in captured], {}
        leaves = nest.flatten(arguments, expand_composites=True)
        specs = [leaf.input_spec() for leaf in leaves if isinstance(leaf, DenseSpec)]
        specs += map(plain_spec, function.captures)
        if [spec.dtype for spec in specs] != [tensor.dtype for tensor in function.inputs]:
            given = [tensor.spec for tensor in function.inputs]
            raise DataLossError.of(f"The saved function {function.name!r} takes {given}, but is recorded with {specs}.")
        for tensor, spec in zip(function.inputs, specs):
            if spec.dtype is not dtypes.variant:  # Older files keep the shapes only here.
                tensor._spec = Spec(spec.dtype, spec.dims, spec.contents or tensor.spec.contents)
        return safety.confine(function, self.own_paths) if self._touches_files else function

    @cached_property
    def _touches_files(self) -> bool:
        """Seldom true, and then `confine` must decode all that a function calls. Only a session uses the saver."""
        others = [each for name, each in self.library.definitions.items() if not _SAVERS.search(name)]
        return any(node.op in safety.FILE_OPS for definition in others for node in definition.node_def)

    def _saved_keys(self, reader: CheckpointReader) -> Iterator[tuple[int, dict[str, str]]]:
        """Pairs the objects with the checkpoint's by name, and gives the key of each value that is saved for one."""
        stored = protos.parse(protos.TrackableObjectGraph, reader.get_tensor(OBJECT_GRAPH_KEY), reader.prefix).nodes
        twins, order = {0: 0}, [0]
        for number in order:
            by_name = {child.local_name: child.node_id for child in stored[twins[number]].children}
            for child in self.nodes[number].children:
                if child.node_id not in twins and child.local_name in by_name:
                    twins[child.node_id] = by_name[child.local_name]
                    order.append(child.node_id)
        for number in order:
            slots = stored[twins[number]].slot_variables
            by_owner = {(slot.original_variable_node_id, slot.slot_name): slot.slot_variable_node_id for slot in slots}
            for slot in self.nodes[number].slot_variables:
                owner = twins.get(slot.original_variable_node_id), slot.slot_name
                if owner in by_owner:
                    twins[slot.slot_variable_node_id] = by_owner[owner]
        for number, twin in twins.items():
            if _has_state(self.nodes[number]):
                yield number, {value.name: value.checkpoint_key for value in stored[twin].attributes}

    def _restore(self, reader: CheckpointReader, number: int, keys: dict[str, str]) -> None:
        node, target = self.nodes[number], self.objects[number]
        if node.HasField("variable"):
            if "VARIABLE_VALUE" in keys:
                array, dtype = reader.read(keys["VARIABLE_VALUE"])
                if dtype is not target.dtype or not target.shape.is_compatible_with(array.shape):
                    raise DataLossError.of(
                        f"{reader.prefix} is not this model's checkpoint: it holds {dtype.name}{list(array.shape)} "
                        f"for the variable {target.name!r}, which is {target.dtype.name}{target.shape}."
                    )
                target.assign(EagerTensor(array, dtype))
        elif keys and self._can_set_up(number):
            savers = []  # They let the loaded object go into checkpoints again.
            for name, pair in node.saveable_objects.items():
                save, restore = (
                    _only_trace(self.objects[each]) for each in (pair.save_function, pair.restore_function)
                )
                if name in keys:  # The function that saves knows the names of the tensors under this key.
                    wanted = [part["name"].numpy().decode() for part in save.call_once(keys[name])]
                else:
                    wanted = [keys[part] for part in sorted(keys)]
                restore.call_once([EagerTensor(*reader.read(key)) for key in wanted])
                start = keys.get(name, "")
                names = [name + key.removeprefix(start) for key in wanted] if start else sorted(keys)
                savers.append(_Saver(name if start else None, names, save, restore))
            vars(target).update(
                _serialize_to_tensors=partial(_serialize, savers), _restore_from_tensors=partial(_deserialize, savers)
            )


class _Saver(NamedTuple):
    key: str | None  # Older functions take one, and give a list of records.
    names: list[str]
    save: LoadedFunction
    restore: LoadedFunction


def _serialize(savers: list[_Saver]) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}
    for key, names, save, _ in savers:
        values = nest.flatten(save.call_once()) if key is None else [part["tensor"] for part in save.call_once(key)]
        found.update(zip(names, values))
    return found


def _deserialize(savers: list[_Saver], saved: dict[str, Tensor]) -> None:
    for saver in savers:
        saver.restore.call_once([saved[name] for name in saver.names])


def _has_state(node: Any) -> bool:
    return node.HasField("variable") or bool(node.saveable_objects)


def _only_trace(function: Any) -> Any:
    return function.concrete_functions[0] if isinstance(function, RestoredFunction) else function


def _variable(saved: Any) -> Variable:
    cell = Cell(tensors.to_dtype(saved.dtype), TensorShape(saved.shape), saved.name or "Variable")
    variable = Variable.of_cell(cell, saved.trainable)
    variable.synchronization = VariableSynchronization(saved.synchronization)
    variable.aggregation = VariableAggregation(saved.aggregation)
    return variable


def _attach(parent: Any, name: str, child: Any) -> None:
    if isinstance(parent, Signatures):
        parent.functions[name] = child
    elif isinstance(parent, dict):
        parent[name] = child
    elif isinstance(parent, list) and name.isdecimal() and int(name) < _LONGEST_LIST:
        parent += [None] * (int(name) + 1 - len(parent))  # Items that hold nothing to save leave gaps.
        parent[int(name)] = child
    elif isinstance(parent, LoadedObject | list | RestoredFunction):
        vars(parent)[name] = child
