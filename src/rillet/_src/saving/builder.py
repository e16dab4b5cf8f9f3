"""Makes a SavedModel of a session."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from rillet._src import files
from rillet._src.codecs import protos
from rillet._src.graph import building, scopes
from rillet._src.graph.nodes import Operation
from rillet._src.ops import basic
from rillet._src.saving import model_files, names, signatures
from rillet._src.saving.saver import Saver


class Builder:
    """Gathers MetaGraphs that share one set of variables. The folder holds a model only once `save` has finished."""

    def __init__(self, export_dir: Any) -> None:
        self._folder = files.as_path(export_dir)
        if files.exists(self._folder) and files.listdir(self._folder):
            raise AssertionError(f"{self._folder} already exists and is not empty. Choose another, or empty it.")
        files.makedirs(self._folder)
        self._model, self._assets = protos.SavedModel(saved_model_schema_version=1), model_files.Assets()

    def add_meta_graph_and_variables(
        self, sess: Any, tags: Iterable[str], signature_def_map: Mapping[str, Any] | None = None,
        assets_collection: Any = None, legacy_init_op: Any = None, clear_devices: bool = False, main_op: Any = None,
        strip_default_attrs: bool = False, saver: Saver | None = None,
    ) -> None:  # fmt: skip
        """Adds the session's graph, and writes its variables. This comes first, and once."""
        if self._model.meta_graphs:
            raise AssertionError("The variables are already saved. Add further graphs with `add_meta_graph`.")
        with sess.graph.as_default():
            saver = saver or Saver(allow_empty=True)
            self._add(tags, signature_def_map, assets_collection, main_op or legacy_init_op, clear_devices, saver)
        saver.save(sess, files.join(self._folder, "variables", "variables"), write_meta_graph=False, write_state=False)

    def add_meta_graph(
        self, tags: Iterable[str], signature_def_map: Mapping[str, Any] | None = None, assets_collection: Any = None,
        legacy_init_op: Any = None, clear_devices: bool = False, main_op: Any = None, strip_default_attrs: bool = False,
        saver: Saver | None = None,
    ) -> None:  # fmt: skip
        """Adds the default graph, which uses the variables that are already saved."""
        if not self._model.meta_graphs:
            raise AssertionError("No variables are saved yet. Start with `add_meta_graph_and_variables`.")
        saver = saver or Saver(allow_empty=True)
        self._add(tags, signature_def_map, assets_collection, main_op or legacy_init_op, clear_devices, saver)

    def _add(self, tags: Any, by_key: Any, assets: Any, start: Any, clear_devices: bool, saver: Saver) -> None:
        if start is not None and not isinstance(start, Operation):
            raise TypeError(f"`main_op` must be an operation, but is {start!r}.")
        graph, meta_graph = scopes.get_default_graph(), saver.export_meta_graph(clear_devices=clear_devices)
        meta_graph.meta_info_def.tags.extend([tags] if isinstance(tags, str) else tags)
        for key, signature in (by_key or {}).items():
            if key.startswith("__saved_model_"):
                raise KeyError(f"The signature key {key!r} is reserved.")
            if not all(x.WhichOneof("encoding") for x in (*signature.inputs.values(), *signature.outputs.values())):
                raise AssertionError(f"Each input and output of the signature {key!r} must name a tensor.")
            meta_graph.signature_def[key].CopyFrom(protos.adopt(protos.SignatureDef, signature))
        if start is not None:
            meta_graph.collection_def.pop("legacy_init_op", None)
            meta_graph.collection_def["saved_model_main_op"].node_list.value[:] = [start.name]
        loaded = [graph.get_tensor_by_name(each.tensor_info.name) for each in model_files.assets_of(meta_graph)]
        meta_graph.collection_def.pop(names.ASSETS_KEY, None)
        for tensor in dict.fromkeys([*(assets or ()), *loaded]):
            if getattr(getattr(tensor, "op", None), "type", None) != "Const":
                raise TypeError(f"An asset must be a constant string tensor, but is {tensor!r}.")
            filename = self._assets.add(basic.static_value(tensor)[()])
            meta_graph.asset_file_def.add(filename=filename, tensor_info={"name": tensor.name})
        self._model.meta_graphs.append(meta_graph)

    def save(self, as_text: bool = False) -> bytes:
        """Writes the model, and returns the path of its main file."""
        return model_files.write_model(self._folder, self._model, self._assets, as_text).encode()


def simple_save(
    session: Any, export_dir: Any, inputs: Mapping[str, Any], outputs: Mapping[str, Any], legacy_init_op: Any = None
) -> None:
    """Saves a session for serving, with one signature."""
    by_key = {names.DEFAULT_SERVING_SIGNATURE_DEF_KEY: signatures.predict_signature_def(inputs, outputs)}
    assets, builder = session.graph.get_collection("asset_filepaths"), Builder(export_dir)
    builder.add_meta_graph_and_variables(session, [names.SERVING], by_key, assets, legacy_init_op, clear_devices=True)
    builder.save()


def main_op() -> Any:
    """An op that initializes the variables and the tables."""
    starters = building.global_variables_initializer, building.local_variables_initializer, building.tables_initializer
    return scopes.group([starter() for starter in starters])
