"""Saving a SavedModel, and the two ways to open one: as an object, or into a session."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rillet._src.core.context import runtime, using
from rillet._src.saving.model_files import ModelFolder, interpreting


class LoadOptions(NamedTuple):
    """Files are always read in this process, and a variable that the checkpoint lacks fails only where it is read.

    With `experimental_load_function_aliases`, the loaded object has the dict `function_aliases` that it was saved with.
    """

    allow_partial_checkpoint: bool = False
    experimental_io_device: str | None = None
    experimental_skip_checkpoint: bool = False
    experimental_variable_policy: Any = None
    experimental_load_function_aliases: bool = False


@dataclass
class SaveOptions:
    """What to add to a SavedModel, or to leave out. The options about devices and namespaces have nothing to act on."""

    namespace_whitelist: Sequence[str] | None = None
    save_debug_info: bool = False
    function_aliases: Mapping[str, Any] | None = None
    experimental_debug_stripper: bool = False
    experimental_io_device: str | None = None
    experimental_variable_policy: Any = None
    experimental_custom_gradients: bool = True
    experimental_image_format: bool = False
    experimental_skip_saver: bool = False
    experimental_sharding_callback: Any = None
    extra_tags: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for name in "experimental_debug_stripper", "experimental_image_format", "experimental_sharding_callback":
            if getattr(self, name):
                raise NotImplementedError(f"SaveOptions: `{name}` is not supported.")


def save(obj: Any, export_dir: Any, signatures: Any = None, options: SaveOptions | None = None) -> None:
    """Saves an object with its variables, tables, assets and traced functions, for rillet and TensorFlow to load.

    `signatures` is what a server offers: a function for one signature, or a dict of them. By default it is the
    signatures of a loaded model, or else the object's one function, if that has an `input_signature`.
    """
    from rillet._src.saving import export

    export.write(obj, export_dir, signatures, options or SaveOptions())


def load(export_dir: Any, tags: Any = None, options: LoadOptions | None = None) -> Any:
    """Loads a SavedModel of any version as an object with `signatures`, and all that else was saved with it.

    `tags` chooses among several MetaGraphs. A function is imported and compiled when it is first called.
    """
    options = options or LoadOptions()
    if options.experimental_skip_checkpoint:
        raise NotImplementedError("saved_model.load: `experimental_skip_checkpoint` is not supported.")
    folder = ModelFolder(export_dir)
    meta_graph = folder.meta_graph(tags)
    nodes, with_aliases = meta_graph.object_graph_def.nodes, options.experimental_load_function_aliases
    if with_aliases and nodes and any(child.local_name == "function_aliases" for child in nodes[0].children):
        raise ValueError("Cannot load the aliases of functions: the model has its own `function_aliases`.")
    with using(runtime()), interpreting(folder.main):
        if nodes:
            from rillet._src.saving.object_graph import load_objects

            model = load_objects(folder, meta_graph, with_aliases)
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
    with interpreting(folder.main):
        meta_graphs.restore_variables(folder.checkpoint, meta_graph, namespace, sess.resources)
        meta_graphs.run_once(sess.graph, {}, meta_graphs.init_nodes(meta_graph, namespace), sess.resources)
    return meta_graph
