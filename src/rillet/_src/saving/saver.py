"""TensorFlow 1's `Saver`, which saves and restores variables by name."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from rillet._src import files
from rillet._src.codecs import protos
from rillet._src.codecs.checkpoints import checkpoint_exists
from rillet._src.core import nest
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.errors import OpError
from rillet._src.core.tensor import Operand
from rillet._src.files import access
from rillet._src.graph import building, scopes
from rillet._src.graph.imported import canonical
from rillet._src.ops import basic, checkpoint_ops, file_io, shaping
from rillet._src.ops.variable import Variable
from rillet._src.saving import checkpoint_state, meta_graphs
from rillet._src.saving.restoring import MismatchError


class Saver:
    """Saves and restores `var_list` (a list, or a dict by name in the checkpoint), by default all of a graph's state.

    There is one device, so `sharded` and `restore_sequentially` change nothing.
    """

    def __init__(
        self,
        var_list: Any = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000.0,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: Any = None,
        builder: None = None,
        defer_build: bool = False,
        allow_empty: bool = False,
        write_version: int = 2,
        pad_step_number: bool = False,
        save_relative_paths: bool = False,
        filename: str | None = None,
    ) -> None:
        if builder is not None:
            raise NotImplementedError("Saver: `builder` is not supported.")
        if defer_build and var_list:
            raise ValueError("With `var_list`, there is no reason to defer the build.")
        if var_list is None and saver_def is None and executing_eagerly():
            raise RuntimeError("Outside of a graph, a Saver needs a `var_list`.")
        self._var_list, self._reshape, self._allow_empty, self._name = var_list, reshape, allow_empty, name or "save"
        self._pad, self._relative, self._filename = pad_step_number, save_relative_paths, filename or "model"
        self._is_built = saver_def is not None
        self.saver_def = saver_def or protos.SaverDef(
            max_to_keep=max_to_keep, keep_checkpoint_every_n_hours=keep_checkpoint_every_n_hours, version=write_version
        )
        self._kept: list[tuple[str, float]] = []  # With the time of each save, oldest first.
        self._spare_after = time.time() + self.saver_def.keep_checkpoint_every_n_hours * 3600
        if not defer_build:
            self.build()

    def build(self) -> None:
        """Adds the nodes that save and restore to the default graph."""
        if self._is_built:
            return
        listed = self._var_list
        if listed is None:
            listed = building.global_variables() + building.get_collection("saveable_objects")
        self._stored = _stored(listed)
        if not self._stored and not self._allow_empty:
            raise ValueError("There are no variables to save or restore.")
        if not executing_eagerly():
            graph, saver_def = scopes.get_default_graph(), self.saver_def
            with graph.control_dependencies(None), graph.name_scope(self._name):
                filename: Any = building.placeholder_with_default(self._filename, (), "Const")
                with graph.control_dependencies([self._write(filename)]):
                    saver_def.save_tensor_name = basic.identity_op(filename, name="control_dependency").name
                restore: Any = scopes.group(self._assignments(filename), name="restore_all")
            saver_def.filename_tensor_name, saver_def.restore_op_name = filename.name, restore.name
        self._is_built = True

    def _write(self, prefix: Any) -> Any:
        if not self._stored:
            return scopes.no_op()
        keys, slices, values = list[str](), list[str](), list[Any]()
        for key, part, held in self._stored:
            keys += _keys(key, held)
            values += held._serialize_to_tensors().values() if _is_table(held) else [convert_to_tensor(held)]
            slices += [part] * (len(keys) - len(slices))
        is_old = self.saver_def.version == protos.SaverDef.V1
        return (checkpoint_ops.save_slices if is_old else checkpoint_ops.save_v2)(prefix, keys, slices, values)

    def _assignments(self, prefix: Any) -> list[Any]:
        wanted = [
            (name, part, spec.dtype.base_dtype)
            for key, part, held in self._stored
            for name, spec in zip(_keys(key, held), held._saved_specs().values() if _is_table(held) else [held])
        ]
        if not wanted:
            return []
        keys, slices, kinds = zip(*wanted)
        values = iter(file_io.restore_v2(prefix, keys, slices, dtypes=kinds))
        pairs = [(held, [next(values) for _ in _keys(key, held)]) for key, _, held in self._stored]
        for variable, saved in pairs:
            if self._reshape and not _is_table(variable):
                saved[0] = shaping.reshape(saved[0], variable.shape.as_list())
            elif not _is_table(variable) and not variable.shape.is_compatible_with(saved[0].shape):
                raise MismatchError.of(
                    f"{variable.name!r} has shape {variable.shape}, but was saved as {saved[0].shape}."
                )
        return [_assignment(held, saved) for held, saved in pairs]

    def as_saver_def(self) -> Any:
        return self.saver_def

    to_proto = as_saver_def

    @staticmethod
    def from_proto(saver_def: Any) -> Saver:
        return Saver(saver_def=saver_def)

    @property
    def last_checkpoints(self) -> list[str]:
        """The prefixes of the checkpoints that it has not deleted yet, oldest first."""
        return [prefix for prefix, _ in self._kept]

    def set_last_checkpoints_with_time(self, last_checkpoints_with_time: Iterable[tuple[str, float]]) -> None:
        self._kept = list(last_checkpoints_with_time)

    def recover_last_checkpoints(self, checkpoint_paths: Iterable[str]) -> None:
        """Takes over the checkpoints of an earlier run, so that they too are deleted in time."""
        self._kept = [(prefix, time.time()) for prefix in checkpoint_paths if checkpoint_exists(prefix)]

    set_last_checkpoints = recover_last_checkpoints

    def save(
        self,
        sess: Any,
        save_path: Any,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> str | None:
        """Writes a checkpoint with the prefix `save_path`, or `save_path-global_step`, and returns that prefix."""
        if not self._is_built:
            raise RuntimeError("This Saver has `defer_build=True`, so call `build` first.")
        if latest_filename and files.split(latest_filename)[0]:
            raise ValueError(f"`latest_filename` must be a bare name, but is {latest_filename!r}.")
        in_graph, prefix = bool(self.saver_def.restore_op_name), os.fsdecode(save_path)
        if in_graph and not hasattr(sess, "resources"):
            raise TypeError(f"`sess` must be a Session, but is {sess!r}.")
        if global_step is not None:
            step = int(sess.run(global_step) if in_graph and isinstance(global_step, Operand) else global_step)
            prefix += f"-{step:08}" if self._pad else f"-{step}"
        folder, name = files.split(prefix)
        if name == (latest_filename or "checkpoint"):
            raise ValueError(f"A checkpoint cannot be named {prefix}, as the file that lists the checkpoints is.")
        if in_graph:
            sess._check_open()
            feeds = {sess.graph.get_tensor_by_name(canonical(self.saver_def.filename_tensor_name)): prefix}
            written = sess.graph.get_tensor_by_name(canonical(self.saver_def.save_tensor_name))
            with access.allow_paths(write=folder or "."):  # An imported saver goes through temporary files.
                prefix = os.fsdecode(meta_graphs.run_once(sess.graph, feeds, [], sess.resources, [written])[0].numpy())
        else:
            self._write(prefix)
        if not checkpoint_exists(prefix):
            return None
        if in_graph and write_meta_graph:
            with sess.graph.as_default():
                self.export_meta_graph(f"{prefix}.{meta_graph_suffix}")
        if write_state:
            self._record(prefix, latest_filename, meta_graph_suffix)
        return prefix

    def _record(self, prefix: str, latest_filename: str | None, meta_graph_suffix: str) -> None:
        kept = [*(each for each in self._kept if each[0] != prefix), (prefix, time.time())]
        excess = kept[: -self.saver_def.max_to_keep] if self.saver_def.max_to_keep else []
        self._kept = kept[len(excess) :]
        checkpoint_state.update_checkpoint_state(
            files.split(prefix)[0], prefix, self.last_checkpoints, latest_filename, save_relative_paths=self._relative
        )
        for old, saved_at in excess:
            if self.saver_def.keep_checkpoint_every_n_hours and saved_at > self._spare_after:
                self._spare_after += self.saver_def.keep_checkpoint_every_n_hours * 3600
            else:
                with suppress(OpError):
                    checkpoint_state.remove_checkpoint(old, meta_graph_suffix=meta_graph_suffix)

    def export_meta_graph(
        self, filename: Any = None, collection_list: Any = None, as_text: bool = False, export_scope: Any = None,
        clear_devices: bool = False, **options: Any,
    ) -> Any:  # fmt: skip
        """The default graph as a `MetaGraphDef` with this saver. With `filename`, it is also written there."""
        from rillet._src.saving.graph_export import export_meta_graph

        return export_meta_graph(
            filename, None, None, self.saver_def, collection_list, as_text, None, export_scope, clear_devices, **options
        )

    def restore(self, sess: Any, save_path: Any) -> None:
        """Gives the variables the values in the checkpoint with the prefix `save_path`."""
        if save_path is None or not checkpoint_exists(save_path):
            raise ValueError(f"There is no checkpoint at {save_path}. Give its prefix, without .index, .meta or .data.")
        prefix = files.as_path(save_path)
        if not self.saver_def.restore_op_name:
            self._assignments(prefix)
            return
        sess._check_open()
        filename = sess.graph.get_tensor_by_name(canonical(self.saver_def.filename_tensor_name))
        restore = sess.graph.get_operation_by_name(self.saver_def.restore_op_name.partition(":")[0])
        meta_graphs.run_once(sess.graph, {filename: prefix}, [restore], sess.resources)


def _is_table(held: Any) -> bool:
    return hasattr(type(held), "_saved_specs")


def _keys(key: str, held: Any) -> list[str]:
    return [key + name.removeprefix("table") for name in held._saved_specs()] if _is_table(held) else [key]


def _assignment(held: Any, saved: list[Any]) -> Any:
    if _is_table(held):
        return held._restore_from_tensors(dict(zip(held._saved_specs(), saved)))
    return held.assign(saved[0], read_value=False) if isinstance(held, Variable) else building.assign(held, saved[0])


def _stored(var_list: Any) -> list[tuple[str, str, Any]]:
    """For each variable: its key in a checkpoint, and which slice it is of the tensor under that key."""
    named = var_list.items() if isinstance(var_list, Mapping) else [(None, variable) for variable in var_list]
    stored: dict[tuple[str, str], Any] = {}
    for given, parts in named:
        for variable in nest.listed(parts):
            is_reference = getattr(getattr(variable, "dtype", None), "is_ref", False)
            if not (isinstance(variable, Variable) or is_reference or _is_table(variable)):
                raise TypeError(f"`var_list` must hold variables, but holds {variable!r}.")
            key, part = variable.name.partition(":")[0], ""
            if _is_table(variable) and hasattr(variable.resource_handle, "consumers"):
                key = variable.resource_handle.op.name
            if info := getattr(variable, "_save_slice_info", None):
                ranges = ":".join(f"{start},{size}" for start, size in zip(info.var_offset, info.var_shape))
                key, part = info.full_name, " ".join([*map(str, info.full_shape), ranges])
            if stored.setdefault((given or key, part), variable) is not variable:
                raise ValueError(f"Two variables have the name {given or key!r}. Pass a dict to name them apart.")
    return [(key, part, variable) for (key, part), variable in stored.items()]


def import_meta_graph(
    meta_graph_or_file: Any, clear_devices: bool = False, import_scope: str | None = None, input_map: Any = None
) -> Saver | None:
    """Adds a `MetaGraphDef` to the default graph, and returns its `Saver`, or `None` if it has no variables."""
    meta_graph = meta_graphs.read_meta_graph(meta_graph_or_file)
    namespace = meta_graphs.add_meta_graph(meta_graph, import_scope, clear_devices, input_map)
    saver_def = meta_graph.saver_def
    if not saver_def.restore_op_name:
        return Saver() if building.global_variables() else None
    saver_def.filename_tensor_name = meta_graphs.element(namespace, canonical(saver_def.filename_tensor_name)).name
    if saver_def.save_tensor_name.partition(":")[0] in namespace.nodes:
        saver_def.save_tensor_name = meta_graphs.element(namespace, canonical(saver_def.save_tensor_name)).name
    saver_def.restore_op_name = meta_graphs.node_named(namespace, saver_def.restore_op_name).name
    return Saver(saver_def=saver_def)
