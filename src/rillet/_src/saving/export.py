"""`saved_model.save`: writes objects, their functions and their state as a SavedModel."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rillet._src import files
from rillet._src.codecs import protos, tensors
from rillet._src.core import dtypes, nest
from rillet._src.core.context import runtime, using
from rillet._src.core.lifting import inside_function
from rillet._src.core.logs import get_logger
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.core.trackable import DictWrapper, ListWrapper, source_of
from rillet._src.core.type_specs import TensorSpec
from rillet._src.files import folders
from rillet._src.graph.function import Function, trace
from rillet._src.ops import basic
from rillet._src.ops.trackable_resources import Asset, TrackableResource
from rillet._src.ops.variable import Variable, variables_of
from rillet._src.runtime.concrete import ConcreteFunction
from rillet._src.runtime.function import RestoredFunction
from rillet._src.runtime.quick import QuickCallable
from rillet._src.saving import checkpoint, model_files, names, signatures, structures, views
from rillet._src.saving.objects import LoadedObject, Signatures
from rillet._src.saving.portable import PortableWriter
from rillet._src.saving.saved_model import SaveOptions
from rillet._src.saving.serving_graph import ServingGraph


def write(obj: Any, export_dir: Any, signatures: Any, options: SaveOptions) -> None:
    if inside_function():
        raise AssertionError("`saved_model.save` cannot be called in a traced function.")
    if views.as_node(obj) is None:
        raise ValueError(f"Only a trackable object, such as a `Module`, can be saved, but got {obj!r}.")
    with using(runtime()):
        export = Export(views.as_node(obj), signatures, options)

    def build(folder: str) -> None:
        checkpoint.write_tensors(files.join(folder, "variables", "variables"), export.state)
        model_files.write_model(folder, export.model, export.assets)

    folders.Folder(files.as_path(export_dir), model_files.MODEL_FILES, model_files.is_own).replace(build)


class Export:
    """The messages, the tensors and the assets of one save. Objects have the same numbers in all of them."""

    def __init__(self, root: Any, given: Any, options: SaveOptions) -> None:
        self.root, self.model = root, protos.SavedModel(saved_model_schema_version=1)
        self.meta_graph = meta_graph = self.model.meta_graphs.add()
        self.saved = meta_graph.object_graph_def
        self.writer = PortableWriter(meta_graph.graph_def.library, options.experimental_custom_gradients)
        self.assets = model_files.Assets()
        self._made: dict[int, dict[str, Any]] = {}  # The children that are made for the save, by their parents.
        self.signatures = self._signatures(given)
        self.graph = graph = self._walk()
        if any(node._is_of_graph for node in graph.nodes if isinstance(node, Variable)):
            raise ValueError("The variables of a TensorFlow 1 graph are saved by `compat.v1.saved_model.Builder`.")
        self.keys: dict[int, dict[str, str]] = {}
        self.state = checkpoint.gather(graph, keys=self.keys)
        self.numbers = {_identity(x): n for n, node in enumerate(graph.nodes) if (x := _tensor_of(node)) is not None}
        self.serving = ServingGraph(self)
        protos_of_nodes = [self.saved.nodes.add() for _ in graph.nodes]
        for number, proto in enumerate(protos_of_nodes):
            checkpoint.link(proto, graph.children[number])
            self._write_node(proto, number)
        self._write_gradients()
        self.serving.write(with_saver=not options.experimental_skip_saver)
        meta_graph.meta_info_def.tags.extend([names.SERVING, *(options.extra_tags or ())])
        for alias, aliased in (options.function_aliases or {}).items():
            for each in nest.listed(aliased):
                for concrete in [each] if isinstance(each, ConcreteFunction) else each._list_all_concrete_functions():
                    meta_graph.meta_info_def.function_aliases[self.writer.function_name(concrete.function)] = alias

    def _signatures(self, given: Any) -> Signatures:
        children = {} if isinstance(self.root, QuickCallable) else views.children_of(self.root, "savedmodel")
        loaded = children.get("signatures")
        if loaded is not None and not isinstance(loaded, Signatures):
            raise ValueError("The attribute `signatures` is reserved. Pass the functions to `save` as `signatures=`.")
        if given is None:
            functions = [child for child in children.values() if isinstance(child, QuickCallable)]
            functions = [self.root] if isinstance(self.root, QuickCallable) else functions
            given = loaded or self._default_signature() or self._obvious(functions)
        if not isinstance(given, Mapping):
            given = {names.DEFAULT_SERVING_SIGNATURE_DEF_KEY: given}
        return Signatures(given)

    def _default_signature(self) -> Any:
        """Keras offers one, which does not fit its own parameters unless the model's `call` takes one input."""
        offered: Any = getattr(self.root, "_default_save_signature", None)
        if (specs := getattr(offered, "input_signature", None)) is not None:
            try:
                inspect.signature(offered).bind(*specs)
            except TypeError:
                return None
        return offered

    @staticmethod
    def _obvious(functions: list[Any]) -> Any:
        concrete = signatures.only_concrete(functions[0]) if len(functions) == 1 else None
        try:
            return signatures.as_signature("", concrete)
        except ValueError:
            return {}

    def _walk(self) -> views.ObjectGraph:
        """Functions are traced first, since that may make variables."""
        graph = views.ObjectGraph(self.root, self._children)
        untraced = [node for node in graph.nodes if getattr(node, "input_signature", None) is not None]
        for function in untraced:
            function.get_concrete_function()
        graph = views.ObjectGraph(self.root, self._children) if untraced or self.signatures else graph
        # As slots, they would make TensorFlow ask for the optimizer's class.
        for owner, slots in graph.slots.items():
            graph.children[owner] |= {f"_slot_{name}_{i}": slot for i, (_, name, slot) in enumerate(slots)}
        return graph

    def _children(self, node: Any) -> dict[str, Any]:
        if id(node) not in self._made:
            if isinstance(node, Signatures):
                self._made[id(node)] = {key: signatures.as_signature(key, each) for key, each in node.items()}
            elif _is_resource(node):
                self._made[id(node)] = self._resource_functions(node)
        found = {} if isinstance(node, QuickCallable) else views.children_of(node, "savedmodel")
        return found | self._made.get(id(node), {}) | ({"signatures": self.signatures} if node is self.root else {})

    def _resource_functions(self, resource: Any) -> dict[str, Any]:
        # TensorFlow names a nameless resource after its node, and resources with one name are one.
        creator = trace(lambda: [resource._create_resource()], [], "create_resource")
        name, library = getattr(resource, "_known_as", (f"saved_resource_{len(self._made)}", None))
        renamed = self.writer.rewritten(creator, "", name + (self.writer.suffix(library) if library else ""))
        renamed.captures = creator.captures
        made = {"_create_resource": _restored(renamed, (), TensorSpec((), dtypes.resource))}
        if isinstance(resource, TrackableResource):
            made["_initialize"] = _procedure(resource._initialize, "initialize")
            made["_destroy_resource"] = _procedure(resource._destroy_resource, "destroy_resource")
        return made

    def _write_node(self, proto: Any, number: int) -> None:
        node = self.graph.nodes[number]
        if isinstance(node, Variable):
            saved = proto.variable
            saved.dtype, saved.trainable, saved.name = node.dtype.as_datatype_enum, node.trainable, node._shared_name
            saved.synchronization, saved.aggregation = node.synchronization.value, node.aggregation.value
            saved.shape.CopyFrom(tensors.shape_to_proto(node.shape))
        elif isinstance(node, Asset):
            proto.asset.asset_file_def_index = self.serving.add_asset(number)
        elif isinstance(node, ConcreteFunction):
            self._write_bare(proto.bare_concrete_function, node)
        elif isinstance(node, QuickCallable):
            self._write_function(proto.function, node, self.graph.paths[number])
        elif _is_resource(node):
            proto.resource.SetInParent()
            if number in self.keys:
                self._write_savers(proto.saveable_objects, number)
        else:
            kind = node._object_identifier if isinstance(node, ListWrapper | DictWrapper | Signatures) else None
            kind = "trackable_tuple_wrapper" if isinstance(source_of(node), tuple) else kind
            proto.user_object.identifier = kind or "_generic_user_object"
            proto.user_object.version.producer = proto.user_object.version.min_consumer = 1

    def _write_savers(self, saveables: Any, number: int) -> None:
        resource, keys = self.graph.nodes[number], self.keys[number]
        ordered, group, text = sorted(keys), checkpoint.group_name(keys), TensorSpec((), dtypes.string)
        specs = [TensorSpec(None, self.state[keys[name]].dtype) for name in ordered]

        def values() -> list[Any]:
            found = resource._serialize_to_tensors()
            return [found[name] for name in ordered]

        def records(key: Any) -> list[Any]:
            suffixes = [views.escaped(name.removeprefix(group)) for name in ordered]
            return [x for suffix, value in zip(suffixes, values()) for x in (key + suffix, "", value)]

        outputs = [{"name": text, "slice_spec": text, "tensor": spec} for spec in specs]
        saver = _restored(trace(records, [text.input_spec()], "serialize"), (text,), outputs)
        restorer = _procedure(
            lambda *saved: resource._restore_from_tensors(dict(zip(ordered, saved))), "restore", specs
        )
        self.serving.savers[number] = trace(values, [], "serialize"), restorer.concrete_functions[0].function
        proto = saveables[group]
        proto.save_function, proto.restore_function = len(self.saved.nodes), len(self.saved.nodes) + 1
        for node, function in zip([self.saved.nodes.add() for _ in range(2)], (saver, restorer)):
            self._write_bare(node.bare_concrete_function, function.concrete_functions[0])

    def _write_function(self, proto: Any, function: Any, path: str) -> None:
        parameters = function.__signature__ if isinstance(function, RestoredFunction) else function._signature
        if hasattr(function, "_function_spec"):
            proto.function_spec.CopyFrom(function._function_spec)
        else:
            structures.encode_parameters(proto.function_spec, parameters, getattr(function, "input_signature", None))
        for concrete in function._list_all_concrete_functions():
            try:
                proto.concrete_functions.append(self._write_concrete(concrete, parameters))
            except structures.UnsavableError as error:
                get_logger().warning("A trace of `%s` is left out of the save: %s", path, error)

    def _write_bare(self, proto: Any, concrete: ConcreteFunction) -> None:
        proto.concrete_function_name = self._write_concrete(concrete)
        proto.argument_keywords.extend(signatures.input_names(concrete))
        count = len(concrete._inputs)
        proto.allowed_positional_arguments = count if concrete._args or count == 1 else 0
        args, kwargs = concrete.structured_input_signature
        parameter, spelt = inspect.Parameter, signatures.identifiers(concrete._names[: len(args)])
        if all(name.isidentifier() for name in kwargs):
            parameters = [parameter(name, parameter.POSITIONAL_OR_KEYWORD) for name in spelt]
            parameters += [parameter(name, parameter.KEYWORD_ONLY) for name in kwargs]
            structures.encode_parameters(proto.function_spec, inspect.Signature(parameters), None)

    def _write_concrete(self, concrete: ConcreteFunction, parameters: inspect.Signature | None = None) -> str:
        def saved(name: str, value: Any) -> Any:
            parameter = parameters and parameters.parameters.get(name)
            return structures.if_savable(value) if parameter and parameter.default is value else value

        args, kwargs = concrete.structured_input_signature
        given = tuple(map(saved, concrete._names, args)), {name: saved(name, kwargs[name]) for name in kwargs}
        arguments, results = map(structures.encode, (given, concrete.structured_outputs))
        bound = [self.number_of(tensor, concrete.function.name) for tensor in concrete.function.captures]
        return self._record(self.writer.function_name(concrete.function), arguments, results, bound)

    def _record(self, name: str, arguments: Any, results: Any, bound: Sequence[int]) -> str:
        saved = self.saved.concrete_functions[name]
        saved.bound_inputs[:] = bound
        saved.canonicalized_input_signature.CopyFrom(arguments)
        saved.output_signature.CopyFrom(results)
        return name

    def _write_gradients(self) -> None:
        def inner(function: str, name: str) -> int:
            self.saved.nodes.add(captured_tensor={"name": name, "concrete_function": function})
            return len(self.saved.nodes) - 1

        for gradient in self.writer.gradients:
            bound = [inner(*x) if isinstance(x, tuple) else self.number_of(x, gradient.name) for x in gradient.captures]
            specs = tuple(TensorSpec(spec.static_shape, spec.dtype) for spec in gradient.specs)
            arguments, results = map(structures.encode, ((specs, {}), gradient.results))
            self._record(gradient.name, arguments, results, bound)

    def number_of(self, tensor: Tensor, user: str) -> int:
        """The object that a captured tensor stands for. A plain value becomes a new one."""
        if _identity(tensor) not in self.numbers:
            if not isinstance(tensor, EagerTensor):
                raise ValueError(f"Cannot save the function `{user}`: it uses {tensor!r}, of another graph.")
            if not tensor.dtype.is_numpy_compatible:
                held = tensor.array[()]
                what = [*(f"variable {each.name!r}" for each in variables_of([tensor])), type(held).__name__][0]
                raise AssertionError(
                    f"Cannot save the function `{user}`: it uses an untracked resource, the {what}. "
                    "Assign that to an attribute of the object that is saved."
                )
            number = self.numbers[_identity(tensor)] = len(self.saved.nodes)
            self.saved.nodes.add().constant.operation = self.serving.add_constant(number, tensor)
        return self.numbers[_identity(tensor)]


def _is_resource(node: Any) -> bool:
    return isinstance(node, TrackableResource) or (isinstance(node, LoadedObject) and "_create_resource" in vars(node))


def _tensor_of(node: Any) -> Tensor | None:
    """What a function captures when it uses an object."""
    if isinstance(node, Variable | Asset):
        return node.handle if isinstance(node, Variable) else node.asset_path
    return getattr(node, "resource_handle", None) if _is_resource(node) else None


def _identity(tensor: Any) -> int:
    is_handle = isinstance(tensor, EagerTensor) and tensor.dtype is dtypes.resource and tensor.on_host
    return id(tensor.array[()] if is_handle else tensor)


def _restored(function: Function, args: tuple[Any, ...], outputs: Any) -> RestoredFunction:
    parameters = inspect.Signature(
        [inspect.Parameter(f"tensor_{i}", inspect.Parameter.POSITIONAL_OR_KEYWORD) for i in range(len(args))]
    )
    return RestoredFunction(function.name, [ConcreteFunction(function, (args, {}), outputs, parameters)], parameters)


def _procedure(run: Callable[..., Any], name: str, specs: Sequence[TensorSpec] = ()) -> RestoredFunction:
    """A function that is called for its effects. It returns a number, which a session's other nodes can wait for."""

    def flat(*inputs: Tensor) -> list[Tensor]:
        run(*inputs)
        return [basic.constant(1)]

    function = trace(flat, [spec.input_spec() for spec in specs], name)
    return _restored(function, tuple(specs), TensorSpec((), dtypes.int32))
