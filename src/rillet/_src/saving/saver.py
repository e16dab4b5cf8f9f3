"""TensorFlow 1's `Saver`, which restores variables by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rillet._src import files
from rillet._src.codecs import protos
from rillet._src.codecs.checkpoints import checkpoint_exists
from rillet._src.core import dtypes
from rillet._src.core.context import executing_eagerly
from rillet._src.graph import building, scopes
from rillet._src.graph.imported import canonical
from rillet._src.ops import file_io
from rillet._src.ops.variable import Variable
from rillet._src.saving import meta_graphs


class Saver:
    """Restores `var_list` (a list, or a dict by name in the checkpoint), by default all of a graph's variables.

    The arguments that only concern saving are accepted, so that scripts that restore run unchanged.
    """

    def __init__(
        self,
        var_list: Any = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int = 5,
        keep_checkpoint_every_n_hours: float = 10000.0,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: Any = None,
        *,
        allow_empty: bool = False,
        write_version: int = 2,
        save_relative_paths: bool = False,
    ) -> None:
        if reshape:
            raise NotImplementedError("Saver: `reshape` is not supported.")
        self.saver_def = saver_def
        if saver_def is not None:
            return
        if var_list is None and executing_eagerly():
            raise RuntimeError("Outside of a graph, a Saver needs a `var_list`.")
        self._stored = _stored(building.global_variables() if var_list is None else var_list)
        if not self._stored and not allow_empty:
            raise ValueError("There are no variables to restore.")
        if not executing_eagerly():
            with scopes.get_default_graph().name_scope(name or "save"):
                filename: Any = building.placeholder(dtypes.string, (), "filename")
                restore: Any = scopes.group(self._assignments(filename), name="restore_all")
            self.saver_def = protos.SaverDef(filename_tensor_name=filename.name, restore_op_name=restore.name)

    def _assignments(self, prefix: Any) -> list[Any]:
        if not self._stored:
            return []
        keys, slices, variables = zip(*self._stored)
        values = file_io.restore_v2(prefix, keys, slices, dtypes=[each.dtype.base_dtype for each in variables])
        return [
            variable.assign(value, read_value=False)
            if isinstance(variable, Variable)
            else building.assign(variable, value)
            for variable, value in zip(variables, values)
        ]

    def as_saver_def(self) -> Any:
        return self.saver_def

    def restore(self, sess: Any, save_path: Any) -> None:
        """Gives the variables the values in the checkpoint with the prefix `save_path`."""
        if save_path is None or not checkpoint_exists(save_path):
            raise ValueError(f"There is no checkpoint at {save_path}. Give its prefix, without .index, .meta or .data.")
        prefix = files.as_path(save_path)
        if self.saver_def is None:
            self._assignments(prefix)
            return
        sess._check_open()
        filename = sess.graph.get_tensor_by_name(canonical(self.saver_def.filename_tensor_name))
        restore = sess.graph.get_operation_by_name(self.saver_def.restore_op_name.partition(":")[0])
        meta_graphs.run_once(sess.graph, {filename: prefix}, [restore], sess.resources)


def _stored(var_list: Any) -> list[tuple[str, str, Any]]:
    """For each variable: its key in a checkpoint, and which slice it is of the tensor under that key."""
    named = var_list.items() if isinstance(var_list, Mapping) else [(None, variable) for variable in var_list]
    stored: dict[tuple[str, str], Any] = {}
    for given, parts in named:
        for variable in parts if isinstance(parts, list | tuple) else [parts]:
            if not isinstance(variable, Variable) and not getattr(getattr(variable, "dtype", None), "is_ref", False):
                raise TypeError(f"`var_list` must hold variables, but holds {variable!r}.")
            key, part = variable.name.partition(":")[0], ""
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
    saver_def.restore_op_name = meta_graphs.node_named(namespace, saver_def.restore_op_name).name
    return Saver(saver_def=saver_def)
