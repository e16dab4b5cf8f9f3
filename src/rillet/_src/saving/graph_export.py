"""Writes a TensorFlow 1 graph and its collections as a MetaGraph."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import Any

from rillet._src import files, version
from rillet._src.codecs import protos
from rillet._src.core.context import executing_eagerly
from rillet._src.core.logs import get_logger
from rillet._src.graph.graph import Graph
from rillet._src.graph.importer import PRODUCER
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.graph.scopes import get_default_graph
from rillet._src.ops.variable import Variable
from rillet._src.saving.graph_variables import ReferenceVariable
from rillet._src.saving.model_files import write_graph
from rillet._src.saving.portable import PortableWriter


def fill_meta_graph(meta_graph: Any, graph: Graph, writer: PortableWriter, keys: Iterable[str] | None = None) -> None:
    """Adds a graph and its collections, or only those with these keys."""
    meta_graph.meta_info_def.tensorflow_version = version.__version__
    meta_graph.meta_info_def.tensorflow_git_version = "rillet"
    for key in graph.get_all_collection_keys() if keys is None else keys:
        for item in graph.get_collection(key):
            if (found := _collected(item)) is not None:
                getattr(meta_graph.collection_def[key], found[0]).value.append(found[1])
            elif key != "saveable_objects":
                get_logger().warning("The collection %r is saved without %r.", key, item)
    meta_graph.graph_def.versions.producer = PRODUCER
    for node in graph.nodes:
        writer.write_node(meta_graph.graph_def.node.add(), node)


def _collected(item: Any) -> tuple[str, Any] | None:
    """Which kind of list holds an item of a collection, and as what."""
    if isinstance(item, Variable | ReferenceVariable):
        return "bytes_list", variable_def(item).SerializeToString()
    if isinstance(item, Operation | SymbolicTensor):
        return "node_list", item.name
    if isinstance(item, str | bytes):
        return "bytes_list", item.encode() if isinstance(item, str) else item
    if isinstance(item, numbers.Real):
        return ("int64_list", int(item)) if isinstance(item, numbers.Integral) else ("float_list", float(item))
    if hasattr(item, "as_saver_def"):
        return "bytes_list", item.as_saver_def().SerializeToString()
    return ("any_list", item) if hasattr(item, "type_url") else None


def variable_def(variable: Any) -> Any:
    is_resource = isinstance(variable, Variable)
    saved = protos.VariableDef(
        variable_name=variable.name,
        snapshot_name=(variable._as_graph_element() if is_resource else variable.value()).name,
        initializer_name=getattr(variable.initializer, "name", None),
        initial_value_name=getattr(variable.initial_value, "name", None),
        is_resource=is_resource,
        trainable=variable.trainable,
    )
    if part := getattr(variable, "_save_slice_info", None):
        fields = "full_name", "full_shape", "var_offset", "var_shape"
        saved.save_slice_info_def.CopyFrom(protos.SaveSliceInfoDef(**{name: getattr(part, name) for name in fields}))
    return saved


def export_meta_graph(
    filename: Any = None,
    meta_info_def: Any = None,
    graph_def: Any = None,
    saver_def: Any = None,
    collection_list: Iterable[str] | None = None,
    as_text: bool = False,
    graph: Graph | None = None,
    export_scope: str | None = None,
    clear_devices: bool = False,
    clear_extraneous_savers: bool = False,
    strip_default_attrs: bool = False,
    save_debug_info: bool = False,
) -> Any:
    """The `MetaGraphDef` of a graph, by default the current one. With `filename`, it is also written there."""
    if export_scope:
        raise NotImplementedError("export_meta_graph: `export_scope` is not supported.")
    if graph is None and executing_eagerly():
        raise RuntimeError("There is no graph to export. Pass one, or use `with Graph().as_default()`.")
    graph, meta_graph = graph or get_default_graph(), protos.MetaGraphDef()
    keys = graph.get_all_collection_keys() if collection_list is None else collection_list
    keys = [key for key in keys if key != "savers" or not clear_extraneous_savers]
    fill_meta_graph(meta_graph, graph, PortableWriter(meta_graph.graph_def.library), keys)
    if graph_def is not None:
        meta_graph.graph_def.CopyFrom(protos.adopt(protos.GraphDef, graph_def))
    if meta_info_def is not None:
        meta_graph.meta_info_def.MergeFrom(protos.adopt(protos.MetaGraphDef.MetaInfoDef, meta_info_def))
    if saver_def is not None:
        meta_graph.saver_def.CopyFrom(protos.adopt(protos.SaverDef, saver_def))
    for node in meta_graph.graph_def.node if clear_devices else ():
        node.device = ""
    if filename:
        write_graph(meta_graph, *files.split(filename), as_text=as_text)
    return meta_graph
