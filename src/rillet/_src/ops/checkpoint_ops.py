"""Ops that write checkpoints."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from rillet._src import files
from rillet._src.codecs.checkpoint_writing import Saved, merge_bundles, write_bundle, write_table
from rillet._src.core.attributes import DTypes
from rillet._src.core.errors import OpError, invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array, Spec, merge
from rillet._src.files import access, atomic
from rillet._src.ops import file_io

_WRITER: dict[str, Any] = {"stateful": True, "differentiable": False}


def _saving_shape(path: Spec, *rest: Any, **_: Any) -> None:
    path.with_rank(0, "the path")
    for spec in rest[:-1]:
        merge(spec.with_rank(1, "the names and the slices")[0], len(rest[-1]), "the numbers of names and of tensors")


def _items(names: Array, slices: Any, arrays: list[Array], dtypes: DTypes) -> list[Saved]:
    return [
        Saved(name.decode(errors="surrogateescape"), array, dtype, *(file_io.parse_slice(part) if part else ()))
        for name, part, array, dtype in zip(names, slices, arrays, dtypes)
    ]


@kernel("SaveV2", "string, string, string, *dtypes ->", shape=_saving_shape, **_WRITER)
def save_v2(
    prefix: Array, tensor_names: Array, shape_and_slices: Array, tensors: list[Array], *, dtypes: DTypes
) -> None:
    """Writes tensors, or parts of larger ones, as a checkpoint."""
    with access.checked_once(prefix[()], writing=True):
        write_bundle(files.as_path(prefix[()]), _items(tensor_names, shape_and_slices, tensors, dtypes))


@kernel("SaveSlices", "string, string, string, *T ->", shape=_saving_shape, **_WRITER)
def save_slices(
    filename: Array, tensor_names: Array, shapes_and_slices: Array, data: list[Array], *, T: DTypes
) -> None:
    with access.checked_once(filename[()], writing=True):
        write_table(files.as_path(filename[()]), _items(tensor_names, shapes_and_slices, data, T))


@kernel("Save", "string, string, *T ->", shape=_saving_shape, **_WRITER)
def save(filename: Array, tensor_names: Array, data: list[Array], *, T: DTypes) -> None:
    save_slices.function(filename, tensor_names, [b""] * len(data), data, T=T)


def _merging_shape(checkpoint_prefixes: Spec, destination_prefix: Spec, **_: Any) -> None:
    checkpoint_prefixes.with_rank(1, "`checkpoint_prefixes`")
    destination_prefix.with_rank(0, "`destination_prefix`")


@kernel("MergeV2Checkpoints", "string, string ->", shape=_merging_shape, **_WRITER)
def merge_v2(
    checkpoint_prefixes: Array,
    destination_prefix: Array,
    *,
    delete_old_dirs: bool = True,
    allow_missing_files: bool = False,
) -> None:
    """Makes one checkpoint of several."""
    parts, prefix = list(map(files.as_path, checkpoint_prefixes)), files.as_path(destination_prefix[()])
    for part in parts:
        access.check(part, writing=True)
    with access.checked_once(prefix, writing=True):
        present = [part for part in parts if not allow_missing_files or files.exists(f"{part}.index")]
        if not present:
            raise invalid(f"none of the checkpoints {parts} exists.")
        merge_bundles(present, prefix)
        for folder in {files.split(part)[0] for part in present} if delete_old_dirs else ():
            with suppress(OpError):
                if not files.listdir(folder):
                    atomic.discard(folder)
