"""Finds checkpoints in folders, and reads them."""

from __future__ import annotations

from typing import Any

from rillet._src import files
from rillet._src.codecs import protos
from rillet._src.codecs.checkpoints import CheckpointReader, checkpoint_exists, open_checkpoint
from rillet._src.core.errors import OpError


def get_checkpoint_state(checkpoint_dir: Any, latest_filename: str | None = None) -> Any:
    """The folder's `checkpoint` file as a `CheckpointState`, or `None` if there is no valid one."""
    path = files.join(checkpoint_dir, latest_filename or "checkpoint")
    try:
        state = protos.parse_text(protos.CheckpointState, files.read_bytes(path), path)
    except OpError:
        return None
    if not state.model_checkpoint_path:
        raise ValueError(f"{path} does not name a checkpoint.")

    def located(prefix: str) -> str:
        written = files.join(checkpoint_dir, prefix) if files.is_local(prefix) else prefix
        # The file often holds a path on its author's machine, while the checkpoint lies right beside it.
        beside = files.join(checkpoint_dir, prefix.replace("\\", "/").rpartition("/")[2])
        is_remote = not files.is_local(prefix)
        return beside if checkpoint_exists(beside) and (is_remote or not checkpoint_exists(written)) else written

    state.model_checkpoint_path = located(state.model_checkpoint_path)
    state.all_model_checkpoint_paths[:] = [located(prefix) for prefix in state.all_model_checkpoint_paths]
    return state


def latest_checkpoint(checkpoint_dir: Any, latest_filename: str | None = None) -> str | None:
    """The prefix of the newest checkpoint in a folder, or `None`."""
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    return state.model_checkpoint_path if state and checkpoint_exists(state.model_checkpoint_path) else None


def load_checkpoint(ckpt_dir_or_file: Any) -> CheckpointReader:
    """A reader for the checkpoint with this prefix, or for the newest one in this folder."""
    path = files.as_path(ckpt_dir_or_file)
    if not files.isdir(path) or checkpoint_exists(path):
        return open_checkpoint(path)
    prefix = latest_checkpoint(path)
    if prefix is None:
        raise ValueError(f"The folder {path} has no `checkpoint` file that names an existing checkpoint.")
    return open_checkpoint(prefix)


def list_variables(ckpt_dir_or_file: Any) -> list[tuple[str, list[int]]]:
    """The name and shape of each tensor in a checkpoint, sorted by name."""
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: Any, name: str) -> Any:
    """The value of one tensor in a checkpoint."""
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))
