"""Opens any kind of model file, and finds the ways to call it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rillet._src import files
from rillet._src.codecs import protos
from rillet._src.codecs.checkpoints import checkpoint_exists
from rillet._src.core import nest
from rillet._src.core.dtypes import of_numpy, resource
from rillet._src.core.errors import DataLossError
from rillet._src.core.sharing import cached_property
from rillet._src.core.specs import Array, Spec
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.graph.function import Function, trace
from rillet._src.graph.graph import Graph
from rillet._src.graph.imported import Namespace, canonical
from rillet._src.graph.importer import add_nodes
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.graph.pruning import prune
from rillet._src.runtime.session import Session
from rillet._src.saving import meta_graphs, names, saved_model
from rillet._src.saving.checkpoint_files import latest_checkpoint
from rillet._src.saving.model_files import MODEL_FILES, ModelFolder, contains_saved_model, read_message, signatures_of
from rillet._src.saving.pruned_model import components, needed_nodes, signature_tensors

GRAPH = "(graph)"  # The key of the call that is made of a graph's own tensors.

# Nodes that nothing reads, and that still are no result of a model.
_NO_RESULTS = ("Const", "Placeholder", "Assign", "Apply", "SparseApply", "Var", "Save", "Restore", "Switch", "Exit")
_GRADIENT_SCOPE = re.compile(r"(^|/)gradients(_\d+)?/")


@dataclass
class Call:
    """A signature, or some tensors of a graph: inputs and outputs by key. An output may be an operation."""

    key: str
    inputs: dict[str, SymbolicTensor]
    outputs: dict[str, Any]
    signature: Any = None

    @property
    def nodes(self) -> list[Operation]:
        return needed_nodes(list(dict.fromkeys(self.inputs.values())), list(self.outputs.values()))

    @property
    def fetches(self) -> tuple[dict[str, str], list[str]]:
        """The names of the outputs that are tensors, by key, and of those that are operations."""
        results = {key: x.name for key, x in self.outputs.items() if not isinstance(x, Operation)}
        return results, [x.name for x in self.outputs.values() if isinstance(x, Operation)]


class Model:
    """One MetaGraph of a SavedModel, a MetaGraph on its own, or a GraphDef."""

    def __init__(self, path: str, meta_graph: Any, folder: ModelFolder | None = None, checkpoint: Any = None) -> None:
        self.path, self.meta_graph, self.folder, self.checkpoint = path, meta_graph, folder, checkpoint
        self.format = "SavedModel" if folder else "MetaGraph" if meta_graph.HasField("meta_info_def") else "GraphDef"
        self.tags = sorted(meta_graph.meta_info_def.tags)
        self.signatures = signatures_of(meta_graph)

    @cached_property
    def namespace(self) -> Namespace:
        return add_nodes(Graph(), self.meta_graph.graph_def)

    def default_key(self) -> str:
        if not self.signatures:
            return GRAPH
        if names.DEFAULT_SERVING_SIGNATURE_DEF_KEY in self.signatures:
            return names.DEFAULT_SERVING_SIGNATURE_DEF_KEY
        if len(self.signatures) > 1:
            raise ValueError(
                f"Choose one of the model's signatures with --signature_def: {', '.join(self.signatures)}."
            )
        return next(iter(self.signatures))

    def signature_call(self, key: str) -> Call:
        if key not in self.signatures:
            raise ValueError(f"The model has no signature {key!r}. It has: {', '.join(self.signatures) or 'none'}.")
        signature = self.signatures[key]
        inputs, outputs = (signature_tensors(self.namespace, infos) for infos in (signature.inputs, signature.outputs))
        return Call(key, inputs, outputs, signature)

    def graph_call(self, fetches: Sequence[str], fed: Sequence[str] = ()) -> Call:
        """The call for these tensors, by default the graph's last. It takes `fed` and the placeholders it needs."""
        graph = self.namespace.graph
        outputs = {name: graph.as_graph_element(name) for name in fetches or self.last_tensors()}
        outputs = {name: x.outputs[0] if isinstance(x, Operation) and x.outputs else x for name, x in outputs.items()}
        inputs = {name: graph.get_tensor_by_name(canonical(name)) for name in fed if graph.find(name.partition(":")[0])}
        placeholders = [node for node in Call(GRAPH, inputs, outputs).nodes if node.type == "Placeholder"]
        return Call(GRAPH, inputs | {node.name: node.outputs[0] for node in placeholders}, outputs)

    def last_tensors(self) -> list[str]:
        """The nodes that nothing reads and that depend on a placeholder: but for gradients, the graph's results."""
        graph_def = self.meta_graph.graph_def
        readers: dict[str, list[str]] = {node.name: [] for node in graph_def.node}
        for node in graph_def.node:
            for reference in () if _GRADIENT_SCOPE.search(node.name) else node.input:
                readers[reference.removeprefix("^").partition(":")[0]].append(node.name)
        reached = [node.name for node in graph_def.node if node.op.startswith("Placeholder")] or list(readers)
        seen = set(reached)
        for name in reached:
            unseen = [reader for reader in readers[name] if reader not in seen]
            seen.update(unseen)
            reached += unseen
        last = [self.namespace.nodes[name] for name in readers if name in seen and not readers[name]]
        last = [node for node in last if node.outputs and node.outputs[0].dtype is not resource]
        results = [node for node in last if not node.type.startswith(_NO_RESULTS) and "Summary" not in node.type]
        return [node.name for node in results or last]

    @cached_property
    def _loaded(self) -> Any:
        return saved_model.load(self.path, self.tags)

    @cached_property
    def _session(self) -> Session:
        session = Session(graph=Graph())
        if self.folder:
            saved_model.load_into_session(session, self.tags, self.path)
            return session
        with session.graph.as_default():
            namespace = meta_graphs.add_meta_graph(self.meta_graph)
        if self.checkpoint and self.meta_graph.saver_def.restore_op_name:
            meta_graphs.restore_variables(self.checkpoint, self.meta_graph, namespace, session.resources)
        meta_graphs.run_once(
            session.graph, {}, meta_graphs.model_init_nodes(self.meta_graph, namespace), session.resources
        )
        return session

    def _is_loadable(self, call: Call) -> bool:
        return bool(self.folder and call.signature and call.key in getattr(self._loaded, "signatures", ()))

    def _call_signature(self, call: Call, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
        outputs = self._loaded.signatures[call.key](**tensors)
        return {
            key + suffix: tensor
            for key in sorted(outputs)
            for suffix, tensor in zip(components(call.signature.outputs[key]), nest.flatten(outputs[key], True))
            if tensor is not None
        }

    def runner(self, call: Call) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
        """Loads the model, and gives the function from a call's inputs to its outputs."""
        if self._is_loadable(call):

            def run_signature(arrays: Mapping[str, Array]) -> dict[str, Array]:
                tensors = {key: EagerTensor(array, of_numpy(array.dtype)) for key, array in arrays.items()}
                return {key: tensor.array for key, tensor in self._call_signature(call, tensors).items()}

            return run_signature
        session, (results, targets) = self._session, call.fetches
        return lambda arrays: session.run([results, targets], {call.inputs[k].name: v for k, v in arrays.items()})[0]

    def function(self, call: Call, keys: Sequence[str]) -> tuple[Function, list[str]]:
        """Loads the model, and gives a call as a function of these inputs, with the keys of its outputs."""
        if self._is_loadable(call):
            outputs: dict[str, Tensor] = {}

            def body(*tensors: Tensor) -> list[Tensor]:
                outputs.update(self._call_signature(call, dict(zip(keys, tensors))))
                return list(outputs.values())

            return trace(body, [Spec(call.inputs[key].dtype.base_dtype, None) for key in keys], call.key), list(outputs)
        session, (results, targets) = self._session, call.fetches
        feeds, fetches, operations = (
            list(map(session.graph.as_graph_element, names))
            for names in ([call.inputs[key].name for key in keys], results.values(), targets)
        )
        return prune(session.graph, feeds, fetches, operations, session.resources), list(results)


def open_models(path: str, tag_set: str | None, checkpoint: str | None, every: bool = False) -> list[Model]:
    """The model at `path`: one, unless `every` MetaGraph of a SavedModel is asked for."""
    if not files.exists(path) and not files.exists(f"{path}.meta"):
        raise OSError(f"{path} does not exist. Expected a SavedModel's folder, a GraphDef or a MetaGraph.")
    meta = _meta_graph_file(path)
    if meta:
        beside = [checkpoint] if checkpoint else [meta.removesuffix(".meta"), latest_checkpoint(files.split(meta)[0])]
        prefix = next((each for each in beside if each and checkpoint_exists(each)), None)
        if checkpoint and not prefix:
            raise OSError(f"There is no checkpoint with the prefix {checkpoint}.")
        return [Model(meta, meta_graphs.read_meta_graph(meta), checkpoint=prefix)]
    if checkpoint:
        raise ValueError(f"--checkpoint goes with a MetaGraph, but {path} is not a .meta file.")
    if not files.isdir(path) and files.split(path)[1] not in MODEL_FILES:
        return [_frozen(path)]
    try:
        folder = ModelFolder(path)
    except OSError:
        if files.isdir(path):
            raise
        return [_frozen(path)]  # Some tools give a frozen graph a SavedModel's name.
    tags = None if tag_set is None else [tag for tag in tag_set.split(",") if tag]
    if tags is None and [names.SERVING] in [list(each.meta_info_def.tags) for each in folder.meta_graphs]:
        tags = [names.SERVING]
    chosen = folder.meta_graphs if every and tag_set is None else [folder.meta_graph(tags)]
    return [
        Model(path, each, folder, folder.checkpoint if checkpoint_exists(folder.checkpoint) else None)
        for each in chosen
    ]


def _meta_graph_file(path: str) -> str | None:
    """The .meta file that `path` is, is the prefix of, or holds."""
    if not files.isdir(path):
        return next((each for each in (path, f"{path}.meta") if each.endswith(".meta") and files.exists(each)), None)
    if contains_saved_model(path):
        return None
    found = [files.join(path, name) for name in files.listdir(path) if name.endswith(".meta")]
    latest = f"{latest_checkpoint(path)}.meta"
    return latest if latest in found else found[0] if len(found) == 1 else None


def _frozen(path: str) -> Model:
    expected = "Expected a SavedModel, a GraphDef or a MetaGraph."
    try:
        graph_def = read_message(protos.GraphDef, path)
    except DataLossError as error:
        raise OSError(f"{error.message.rstrip('.')}. {expected}") from None
    if not graph_def.node or not all(node.name and node.op for node in graph_def.node):
        raise OSError(f"{path} is not a model: it holds no graph. {expected}")
    return Model(path, protos.MetaGraphDef(graph_def=graph_def))
