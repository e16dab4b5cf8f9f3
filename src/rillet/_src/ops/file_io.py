"""Ops that read and write files and checkpoints."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from rillet._src import files
from rillet._src.codecs.checkpoints import CheckpointReader, Extents, open_checkpoint
from rillet._src.core import dtypes as types
from rillet._src.core.attributes import DTypes, Strs
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import UNKNOWN, Array, Spec, merge
from rillet._src.core.tensor import boxed
from rillet._src.files import access
from rillet._src.files.schemes import get_filesystem


def _of_scalars(*inputs: Spec) -> tuple[()]:
    for spec in inputs:
        spec.with_rank(0, "each input")
    return ()


@kernel("ReadFile", "string -> contents: string", shape=_of_scalars, stateful=True, differentiable=False)
def read_file(filename: Array) -> Array:
    """The whole contents of a file."""
    return boxed(files.read_bytes(filename[()]))


@kernel("WriteFile", "string, string ->", shape=_of_scalars, stateful=True, differentiable=False)
def write_file(filename: Array, contents: Array) -> None:
    """Writes a file, and creates its folder if need be."""
    with access.checked_once(filename[()], writing=True):
        files.makedirs(files.split(filename[()])[0])
        files.write_bytes(filename[()], contents.item())


@kernel("MatchingFiles", "string -> filenames: string", stateful=True, differentiable=False)
def matching_files(pattern: Array) -> Array:
    """The paths that match any of these patterns, sorted."""
    return np.array(sorted(map(os.fsencode, files.glob(pattern.flat))), object)


@matching_files.shape
def _matching_files_shape(pattern: Spec) -> tuple[Any]:
    if pattern.rank > 1:
        raise invalid(f"`pattern` must be a scalar or a vector, but has shape {list(pattern.shape)}.")
    return (UNKNOWN,)


@kernel(
    "FileSystemSetConfiguration", "string, string, string ->", shape=_of_scalars, stateful=True, differentiable=False
)
def file_system_set_configuration(scheme: Array, key: Array, value: Array) -> None:
    """Sets an option of a scheme's filesystem."""
    get_filesystem(os.fsdecode(scheme.item())).set_option(os.fsdecode(key.item()), value.item())


@kernel("ShardedFilename", "string, int32, int32 -> filename: string", shape=_of_scalars, differentiable=False)
def sharded_filename(basename: Array, shard: Array, num_shards: Array) -> Array:
    return boxed(b"%s-%05d-of-%05d" % (basename[()], shard, num_shards))


@kernel("ShardedFilespec", "string, int32 -> filename: string", shape=_of_scalars, differentiable=False)
def sharded_filespec(basename: Array, num_shards: Array) -> Array:
    return boxed(b"%s-?????-of-%05d" % (basename[()], num_shards))


def parse_slice(text: bytes) -> tuple[tuple[int, ...], Extents]:
    """Reads `4 6 0,2:-`: the whole shape, then a start and a length, or `-` for everything, along each axis."""
    try:
        *sizes, ranges = text.split()
        pairs = [(0, -1) if part == b"-" else part.split(b",") for part in ranges.split(b":")]
        return tuple(map(int, sizes)), [(int(start), int(length)) for start, length in pairs]
    except ValueError:
        raise invalid(f"{text!r} is not a shape and a slice such as '4 6 0,2:-'.") from None


def _restored(reader: CheckpointReader, key: bytes, shape_and_slice: bytes, dtype: DType) -> Array:
    name = key.decode(errors="surrogateescape")
    entry = reader.entry(name)
    shape, extents = parse_slice(shape_and_slice) if shape_and_slice else (entry.shape, None)
    if shape != entry.shape:
        raise invalid(f"{name} is expected to have shape {list(shape)}, but was saved as {list(entry.shape)}.")
    array, saved = reader.read(name, extents)
    if saved is not dtype.base_dtype:
        raise invalid(f"{name} is expected to be {dtype.name}, but was saved as {saved.name}.")
    return array


@kernel("RestoreV2", "string, string, string -> tensors: *dtypes", stateful=True, differentiable=False)
def restore_v2(prefix: Array, tensor_names: Array, shape_and_slices: Array, *, dtypes: DTypes) -> list[Array]:
    """Reads tensors, or parts of them, from a checkpoint of either format."""
    with access.checked_once(prefix[()]):
        reader = open_checkpoint(prefix[()])
        return [_restored(reader, *wanted) for wanted in zip(tensor_names.flat, shape_and_slices.flat, dtypes)]


@restore_v2.shape
def _restore_v2_shape(prefix: Spec, tensor_names: Spec, shape_and_slices: Spec, *, dtypes: DTypes) -> list[None]:
    prefix.with_rank(0, "`prefix`")
    for name, spec in ("`tensor_names`", tensor_names), ("`shape_and_slices`", shape_and_slices):
        merge(spec.with_rank(1, name)[0], len(dtypes), f"the lengths of {name} and `dtypes`")
    return [None] * len(dtypes)


def _restore_shape(*inputs: Spec, dt: DType) -> None:
    _of_scalars(*inputs)


_RESTORE: dict[str, Any] = {"stateful": True, "differentiable": False, "ignores": ("preferred_shard",)}


@kernel("RestoreSlice", "string, string, string -> tensor: dt", shape=_restore_shape, **_RESTORE)
def restore_slice(file_pattern: Array, tensor_name: Array, shape_and_slice: Array, *, dt: DType) -> Array:
    return restore_v2.function(file_pattern, tensor_name, shape_and_slice, dtypes=(dt,))[0]


@kernel("Restore", "string, string -> tensor: dt", shape=_restore_shape, **_RESTORE)
def restore(file_pattern: Array, tensor_name: Array, *, dt: DType) -> Array:
    return restore_slice.function(file_pattern, tensor_name, boxed(b""), dt=dt)


@kernel("_GrantPaths", "*T ->", stateful=True, differentiable=False, T=(types.string,))
def grant_paths(fed: list[Array], *, own: Strs) -> None:
    """Starts a loaded function that touches files. It may use the paths that it is fed, and read its own folders."""
    access.grant((path for array in fed for path in array.flat), own)
