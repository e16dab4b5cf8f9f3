"""The modules under `tensorflow.python` from which scripts commonly import what is defined there."""

from __future__ import annotations

import pkgutil
from typing import Any

from rillet._src.dropin.deferred import Deferred

# Each module's names, and where rillet has them.
_SOURCES = {
    "client.session": ("compat.v1", "InteractiveSession Session"),
    "framework.constant_op": ("", "constant"),
    "framework.convert_to_constants": ("_src.training.frozen_functions", "convert_variables_to_constants_v2"),
    "framework.dtypes": (
        "dtypes",
        "DType as_dtype bfloat16 bool complex128 complex64 float16 float32 float64 int16 int32 int64 int8 resource "
        "string uint16 uint32 uint64 uint8 variant",
    ),
    "framework.graph_io": ("io", "write_graph"),
    "framework.graph_util": ("compat.v1.graph_util", "extract_sub_graph remove_training_nodes"),
    "framework.importer": ("", "import_graph_def"),
    "framework.tensor_shape": ("compat.v1", "Dimension TensorShape"),
    "platform.gfile": (
        "compat.v1.gfile",
        "Copy DeleteRecursively Exists FastGFile GFile Glob IsDirectory ListDirectory MakeDirs MkDir Open Remove "
        "Rename Stat Walk",
    ),
    "platform.tf_logging": (
        "compat.v1.logging",
        "DEBUG ERROR FATAL INFO WARN debug error get_verbosity info set_verbosity warn warning",
    ),
    "saved_model.signature_constants": ("saved_model", "DEFAULT_SERVING_SIGNATURE_DEF_KEY PREDICT_METHOD_NAME"),
    "saved_model.tag_constants": ("saved_model", "GPU SERVING TRAINING"),
    "summary.summary_iterator": ("compat.v1.train", "summary_iterator"),
    "util.compat": ("compat", "as_bytes as_str as_str_any as_text"),
    "util.nest": ("nest", "assert_same_structure flatten is_nested map_structure pack_sequence_as"),
}


def _names(source: str, names: str) -> dict[str, Any]:
    module = pkgutil.resolve_name(f"rillet.{source}".rstrip("."))
    return {name: getattr(module, name) for name in names.split()}


MODULES = {f"python.{path}": Deferred(_names, *source) for path, source in _SOURCES.items()}
