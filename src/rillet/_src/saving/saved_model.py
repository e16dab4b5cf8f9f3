"""The two ways to open a SavedModel: as an object, or into a session."""

from __future__ import annotations

from typing import Any, NamedTuple

from rillet._src.core.context import runtime, using
from rillet._src.saving.model_files import ModelFolder


class LoadOptions(NamedTuple):
    """Files are always read in this process, and a variable that the checkpoint lacks fails only where it is read."""

    allow_partial_checkpoint: bool = False
    experimental_io_device: str | None = None
    experimental_skip_checkpoint: bool = False


def load(export_dir: Any, tags: Any = None, options: LoadOptions | None = None) -> Any:
    """Loads a SavedModel of any version as an object with `signatures`, and all that else was saved with it.

    `tags` chooses among several MetaGraphs. A function is imported and compiled when it is first called.
    """
    if options is not None and options.experimental_skip_checkpoint:
        raise NotImplementedError("saved_model.load: `experimental_skip_checkpoint` is not supported.")
    folder = ModelFolder(export_dir)
    meta_graph = folder.meta_graph(tags)
    with using(runtime()):
        if meta_graph.object_graph_def.nodes:
            from rillet._src.saving.object_graph import load_objects

            model = load_objects(folder, meta_graph)
        else:
            from rillet._src.saving.pruned_model import PrunedModel

            model = PrunedModel(folder, meta_graph)
    model.tensorflow_version = meta_graph.meta_info_def.tensorflow_version
    model.tensorflow_git_version = meta_graph.meta_info_def.tensorflow_git_version
    return model


def load_into_session(
    sess: Any, tags: Any, export_dir: Any, import_scope: str | None = None, clear_devices: bool = False,
    input_map: Any = None,
) -> Any:  # fmt: skip
    """Imports a SavedModel into a session's graph, restores it there, and returns its `MetaGraphDef`."""
    from rillet._src.saving import meta_graphs

    folder = ModelFolder(export_dir)
    meta_graph = folder.meta_graph(tags)
    with sess.graph.as_default():
        namespace = meta_graphs.add_meta_graph(meta_graph, import_scope, clear_devices, input_map, folder)
    meta_graphs.restore_variables(folder.checkpoint, meta_graph, namespace, sess.resources)
    meta_graphs.run_once(sess.graph, {}, meta_graphs.init_nodes(meta_graph, namespace), sess.resources)
    return meta_graph
