"""Finds, decodes and writes the files of a SavedModel, a MetaGraph or a GraphDef."""

from __future__ import annotations

import itertools
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rillet._src import files
from rillet._src.codecs import protos
from rillet._src.core import garbage, limits
from rillet._src.core.errors import DataLossError, NotFoundError, OpError, PermissionDeniedError
from rillet._src.files import access, atomic, folders

MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
INIT_SIGNATURE = "__saved_model_init_op"

# How files that are often mistaken for models begin, as an offset and the bytes there.
_LOOKALIKES = {
    (0, b"version https://git-lfs"): "a Git LFS pointer; fetch the real file with `git lfs pull`",
    (0, b"\x89HDF"): "an HDF5 file; for a Keras model, write a SavedModel with `model.export(folder)`",
    (0, b"PK\3\4"): "a zip archive; unpack it or, for a Keras model, write a SavedModel with `model.export(folder)`",
    (0, b"\x1f\x8b"): "a gzip archive; unpack it first",
    (4, b"TFL3"): "a TensorFlow Lite model, which rillet does not run",
}


class DamagedModelError(DataLossError, OSError):
    """TensorFlow raises the second of these classes for a model's main file, and the first for its checkpoint."""


def read_message(kind: Any, path: str) -> Any:
    """The message in a file of either binary or text format."""
    data = files.read_bytes(path, limits.LONGEST_MESSAGE)
    garbage.note_read(len(data))
    for (offset, start), description in _LOOKALIKES.items():
        if data.startswith(start, offset):
            raise DataLossError.of(f"{path} is {description}.")
    try:
        if not path.endswith("txt"):
            return protos.parse(kind, data, path)
    except DataLossError:
        if b"\0" in data or b"\x12" in data:  # These are in every binary graph, and in no text.
            raise
    return protos.parse_text(kind, data, path)


@contextmanager
def interpreting(path: str) -> Iterator[None]:
    """Names the file in errors. Its parts refer to each other in too many ways to check each one before it is used."""
    try:
        with limits.bounded_depth(path):
            yield
    except OpError as error:
        raise error if path in error.message else error.within(path) from error.__cause__
    except (AttributeError, LookupError, TypeError, ValueError, StopIteration) as error:
        raise DamagedModelError.of(f"{path} is damaged: its parts do not fit together ({error!r}).") from error


def contains_saved_model(export_dir: Any) -> bool:
    """Whether a folder holds a SavedModel's main file."""
    folder = whole_state(files.as_path(export_dir))
    return any(files.exists(files.join(folder, name)) for name in MODEL_FILES)


def whole_state(folder: str) -> str:
    """The folder itself or, if a save into it was cut short where folders cannot be swapped, the new state in it."""
    return files.join(folder, folders.STAGING) if folders.is_staged(folder, MODEL_FILES) else folder


class ModelFolder:
    """A SavedModel on disk, given by its folder or by its main file."""

    def __init__(self, export_dir: Any) -> None:
        garbage.collect_if_due()
        path = files.as_path(export_dir)
        folder, last = files.split(path)
        self.path = whole_state(folder if last in MODEL_FILES else path)
        mains = [files.join(self.path, name) for name in ([last] if last in MODEL_FILES else MODEL_FILES)]
        self.main = next(filter(files.exists, mains), "")
        if not self.main:
            raise OSError(f"There is no SavedModel at {path}: {_what_is_at(path)}")
        try:
            self.meta_graphs = read_message(protos.SavedModel, self.main).meta_graphs
        except DataLossError as error:
            raise DamagedModelError.of(error.message) from None
        if not self.meta_graphs or not all(each.HasField("graph_def") for each in self.meta_graphs):
            raise DamagedModelError.of(f"{self.main} is not a SavedModel: it holds no graph.")
        protos.allow_pickling("MetaGraphDef", "FunctionSpec")
        self._root = access.resolve(self.path or ".")
        self.checkpoint = files.join(self._root, "variables", "variables")

    def __getstate__(self) -> dict[str, Any]:
        """A loaded model keeps the one MetaGraph that it needs."""
        return {**vars(self), "meta_graphs": []}

    @property
    def own_paths(self) -> tuple[str, ...]:
        """What the model's ops may read. Links count only where the main file is one too, as in a download cache."""
        inner = [files.join(self._root, name) for name in ("assets", "variables")]
        home = files.split(access.resolve(self.main))[0]
        return (*inner, home) if home != self._root else tuple(inner)

    def meta_graph(self, tags: str | Iterable[str] | None) -> Any:
        """The MetaGraph with exactly these tags or, given `None`, the only one."""
        available = [sorted(each.meta_info_def.tags) for each in self.meta_graphs]
        if tags is None:
            if len(available) > 1:
                raise ValueError(f"{self.main} holds several MetaGraphs. Choose one by its tags: {available}.")
            return self.meta_graphs[0]
        wanted = sorted({tags} if isinstance(tags, str) else set(tags))
        if wanted not in available:
            raise RuntimeError(f"{self.main} has no MetaGraph with the tags {wanted}. It has: {available}.")
        return self.meta_graphs[available.index(wanted)]

    def asset_path(self, filename: str) -> str:
        """The absolute path of an asset, so that it outlasts a change of the working directory."""
        name = posixpath.normpath(filename.replace("\\", "/"))
        if name.startswith("/") or name.partition("/")[0] == ".." or name[1:2] == ":":
            raise PermissionDeniedError.of(f"{self.main} names the asset {filename!r}, which is outside of its folder.")
        return files.join(self._root, "assets", name)


def _what_is_at(path: str) -> str:
    if not files.exists(path):
        return "the path does not exist."
    if not files.isdir(path):
        return f"it is a file, but a folder with {MODEL_FILES[0]} is expected."
    names = sorted(files.listdir(path))
    inner = [name for name in names if contains_saved_model(files.join(path, name))]
    found = f"These folders in it are SavedModels: {inner}" if inner else f"It holds: {names[:10]}"
    return f"the folder has neither {' nor '.join(MODEL_FILES)}. {found}."


def assets_of(meta_graph: Any) -> list[Any]:
    """The `AssetFileDef` messages, which older files keep in a collection."""
    if meta_graph.asset_file_def or "saved_model_assets" not in meta_graph.collection_def:
        return list(meta_graph.asset_file_def)
    packed = meta_graph.collection_def["saved_model_assets"].any_list.value
    return [protos.parse(protos.AssetFileDef, item.value, "An asset's entry") for item in packed]


def signatures_of(meta_graph: Any) -> dict[str, Any]:
    """The `SignatureDef` messages that are meant to be called, sorted by key."""
    return {
        key: meta_graph.signature_def[key]
        for key in sorted(meta_graph.signature_def)
        if not key.startswith("__saved_model_")
    }


def encode(message: Any, as_text: bool = False) -> bytes:
    from google.protobuf import text_format
    from google.protobuf.message import EncodeError

    try:
        return (
            text_format.MessageToString(message).encode() if as_text else message.SerializeToString(deterministic=True)
        )
    except EncodeError:
        raise ValueError("A graph must stay under 2 GB. Keep large tensors in variables, not in constants.") from None


def is_own(relative_path: str) -> bool:
    """Whether a file in a SavedModel's folder describes that one model, and would mislead beside another."""
    described = (*MODEL_FILES, "fingerprint.pb", "keras_metadata.pb", "debug/saved_model_debug_info.pb")
    return relative_path in described or relative_path.startswith(
        ("variables/variables.index", "variables/variables.data-")
    )


class Assets(dict[str, str]):
    """The files to copy into a SavedModel, by their names there."""

    def add(self, path: Any) -> str:
        path = access.resolve(given := files.as_path(path))
        if not files.exists(path) or files.isdir(path):
            raise NotFoundError.of(f"The asset {given} cannot be saved: there is no such file.")
        name = files.split(given)[1]
        names = (f"{name}_{count}" if count else name for count in itertools.count())
        return next(name for name in names if self.setdefault(name, path) == path)


def write_model(folder: str, model: Any, assets: Assets, as_text: bool = False) -> str:
    """Writes the assets, and then the main file, by which a reader knows that the model is complete."""
    files.makedirs(files.join(folder, "assets"))
    for name, path in assets.items():
        atomic.copy(path, files.join(folder, "assets", name))
    main = files.join(folder, MODEL_FILES[as_text])
    atomic.write_bytes(main, encode(model, as_text))
    return main


def write_graph(graph_or_graph_def: Any, logdir: Any, name: str, as_text: bool = True) -> str:
    """Writes a graph or any message as the file `name` in `logdir`, and returns its path."""
    message = graph_or_graph_def
    if hasattr(message, "as_graph_def"):
        from rillet._src.saving.graph_export import export_meta_graph

        message = export_meta_graph(graph=message, collection_list=()).graph_def
    path = files.join(logdir, name)
    files.makedirs(files.split(path)[0])
    atomic.write_bytes(files.as_path(path), encode(message, as_text))
    return path
