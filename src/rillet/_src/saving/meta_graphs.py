"""MetaGraphs: a TensorFlow 1 graph with its collections, its saver and its assets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rillet._src import files
from rillet._src.codecs import protos, tensors
from rillet._src.codecs.checkpoints import checkpoint_exists, reusing_readers
from rillet._src.core import dtypes
from rillet._src.core.context import executing_eagerly, runtime, using
from rillet._src.core.conversion import convert_to_tensor, to_array
from rillet._src.core.errors import DataLossError, NotFoundError
from rillet._src.graph.graph import Graph
from rillet._src.graph.imported import Namespace, canonical
from rillet._src.graph.importer import add_nodes
from rillet._src.graph.nodes import Operation
from rillet._src.graph.pruning import prune
from rillet._src.graph.scopes import get_default_graph
from rillet._src.ops.resources import Resources
from rillet._src.saving.graph_variables import graph_variable
from rillet._src.saving.model_files import INIT_SIGNATURE, DamagedModelError, ModelFolder, assets_of, read_message

VARIABLE_COLLECTIONS = (
    "variables", "trainable_variables", "local_variables", "model_variables", "moving_average_variables",
    "metric_variables", "global_step",
)  # fmt: skip


def read_meta_graph(source: Any) -> Any:
    """A `MetaGraphDef` of one's own, from a path or a message."""
    if hasattr(source, "SerializeToString"):
        return protos.MetaGraphDef.FromString(protos.adopt(protos.MetaGraphDef, source).SerializeToString())
    path = files.as_path(source)
    try:
        meta_graph = read_message(protos.MetaGraphDef, path)
    except NotFoundError as error:
        raise OSError(error.message) from None
    except DataLossError as error:
        raise DamagedModelError.of(error.message) from None
    if not meta_graph.graph_def.node:
        raise DamagedModelError.of(f"{path} is not a MetaGraph: it holds no graph.")
    return meta_graph


def element(namespace: Namespace, name: str) -> Any:
    """The tensor or operation that a name in the file stands for."""
    try:
        return namespace.tensor(name) if ":" in name else namespace.nodes[name.removeprefix("^")]
    except KeyError:
        raise DataLossError.of(f"The model refers to {name!r}, which is not in its graph.") from None


def node_named(namespace: Namespace, name: str) -> Operation:
    return element(namespace, name.partition(":")[0])


def run_once(
    graph: Graph, feeds: Mapping[Any, Any], targets: Sequence[Operation], resources: Resources, fetches: Any = ()
) -> list[Any]:
    """Runs nodes op by op, which for restoring and initializing is quicker than compiling them."""
    with using(runtime()), resources.in_use(), reusing_readers():
        function = prune(graph, list(feeds), fetches, targets, resources)
        return function.replay([*map(convert_to_tensor, feeds.values()), *function.captures], inline=True)


def collection_names(meta_graph: Any, key: str) -> list[str]:
    return list(meta_graph.collection_def[key].node_list.value) if key in meta_graph.collection_def else []


def variable_defs(meta_graph: Any, key: str) -> list[Any]:
    """The `VariableDef` messages in a collection. The oldest files list only the variables' names."""
    if key not in meta_graph.collection_def:
        return []
    stored = meta_graph.collection_def[key].bytes_list.value
    described = [protos.parse(protos.VariableDef, item, f"An item of the collection {key!r}") for item in stored]
    return described + [protos.VariableDef(variable_name=name) for name in collection_names(meta_graph, key)]


def init_nodes(meta_graph: Any, namespace: Namespace) -> list[Operation]:
    """What is to be run after the variables are restored."""
    if INIT_SIGNATURE in meta_graph.signature_def:
        names = [info.name for info in meta_graph.signature_def[INIT_SIGNATURE].outputs.values()]
    else:
        names = collection_names(meta_graph, "saved_model_main_op") or collection_names(meta_graph, "legacy_init_op")
    return [node_named(namespace, name) for name in names]


def model_init_nodes(meta_graph: Any, namespace: Namespace) -> list[Operation]:
    """The init op or, for a model that no script will set up, the initializers of its tables."""
    tables = collection_names(meta_graph, "table_initializer")
    return init_nodes(meta_graph, namespace) or [node_named(namespace, name) for name in tables]


def locate_assets(folder: ModelFolder, meta_graph: Any, namespace: Namespace) -> None:
    """Replaces each asset's path on the author's machine with its path here, before any node is decoded."""
    for asset in assets_of(meta_graph):
        node: Any = node_named(namespace, asset.tensor_info.name)
        value = tensors.to_proto(*to_array(folder.asset_path(asset.filename)))
        attributes = {
            "dtype": protos.AttrValue(type=dtypes.string.as_datatype_enum),
            "value": protos.AttrValue(tensor=value),
        }
        node.proto = protos.NodeDef(name=node.proto.name, op="Const", attr=attributes)
    namespace.graph.own_paths += folder.own_paths


def restore_variables(prefix: str, meta_graph: Any, namespace: Namespace, resources: Resources) -> None:
    saver = meta_graph.saver_def
    if saver.restore_op_name and (checkpoint_exists(prefix) or variable_defs(meta_graph, "variables")):
        feeds = {element(namespace, canonical(saver.filename_tensor_name)): prefix}
        run_once(namespace.graph, feeds, [node_named(namespace, saver.restore_op_name)], resources)


def add_meta_graph(
    meta_graph: Any, import_scope: str | None = None, clear_devices: bool = False, input_map: Any = None,
    folder: ModelFolder | None = None,
) -> Namespace:  # fmt: skip
    """Adds a MetaGraph's nodes and collections to the default graph."""
    if executing_eagerly():
        raise RuntimeError("A MetaGraph can be imported only into a graph. Use `with Graph().as_default()`.")
    graph = get_default_graph()
    protos.allow_pickling("Any", "SaveSliceInfoDef", "SaverDef")
    mapped = {canonical(key): value for key, value in (input_map or {}).items()}
    namespace = add_nodes(graph, meta_graph.graph_def, import_scope or "", mapped)
    if folder is not None:
        locate_assets(folder, meta_graph, namespace)
    for node in namespace.nodes.values() if clear_devices else ():
        node.device = ""
    variables: dict[str, Any] = {}
    trainable = {each.variable_name for each in variable_defs(meta_graph, "trainable_variables")}
    for key in sorted(meta_graph.collection_def):
        collection = meta_graph.collection_def[key]
        kind = collection.WhichOneof("kind")
        if key in VARIABLE_COLLECTIONS and kind == "bytes_list":
            for saved in variable_defs(meta_graph, key):
                if saved.variable_name not in variables:
                    variables[saved.variable_name] = graph_variable(namespace, saved, saved.variable_name in trainable)
                if variables[saved.variable_name] is not None:
                    graph.add_to_collection(key, variables[saved.variable_name])
        elif kind == "node_list":
            names = [name for name in collection.node_list.value if name.partition(":")[0] in namespace.nodes]
            graph.get_collection_ref(key).extend(element(namespace, name) for name in names)
        elif kind is not None:
            graph.get_collection_ref(key).extend(getattr(collection, kind).value)
    return namespace
