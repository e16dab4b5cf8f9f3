"""Keeps a folder's checkpoints: the `checkpoint` file that lists them, and which of them to delete."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from rillet._src import files
from rillet._src.codecs import checkpoint_writing, protos
from rillet._src.core.errors import OpError
from rillet._src.files import access, atomic
from rillet._src.saving.checkpoint_files import get_checkpoint_state, latest_checkpoint

if TYPE_CHECKING:
    from rillet._src.saving.checkpoint import Checkpoint

_POLL_SECONDS = 1.0


def generate_checkpoint_state_proto(
    save_dir: Any,
    model_checkpoint_path: str,
    all_model_checkpoint_paths: Sequence[str] | None = None,
    all_model_checkpoint_timestamps: Sequence[float] | None = None,
    last_preserved_timestamp: float | None = None,
) -> Any:
    """A `CheckpointState`. Paths that are relative to the working directory become relative to `save_dir`."""
    paths = list(all_model_checkpoint_paths or ())
    paths += [] if paths[-1:] == [model_checkpoint_path] else [model_checkpoint_path]
    if all_model_checkpoint_timestamps and len(all_model_checkpoint_timestamps) != len(paths):
        raise ValueError(f"There are {len(paths)} checkpoints, but {len(all_model_checkpoint_timestamps)} timestamps.")
    paths = [p if os.path.isabs(p) or not files.is_local(p) else _relative(p, save_dir) for p in paths]
    return protos.CheckpointState(
        model_checkpoint_path=paths[-1],
        all_model_checkpoint_paths=paths,
        all_model_checkpoint_timestamps=all_model_checkpoint_timestamps,
        last_preserved_timestamp=last_preserved_timestamp,
    )


def _relative(path: str, folder: Any) -> str:
    return os.path.relpath(files.as_path(path), files.as_path(folder) or ".") if files.is_local(path) else path


def update_checkpoint_state(
    save_dir: Any,
    model_checkpoint_path: str,
    all_model_checkpoint_paths: Sequence[str] | None = None,
    latest_filename: str | None = None,
    all_model_checkpoint_timestamps: Sequence[float] | None = None,
    last_preserved_timestamp: float | None = None,
    *,
    save_relative_paths: bool = False,
) -> None:
    """Replaces a folder's `checkpoint` file."""
    from google.protobuf import text_format

    state = generate_checkpoint_state_proto(
        save_dir, model_checkpoint_path, all_model_checkpoint_paths, all_model_checkpoint_timestamps,
        last_preserved_timestamp,
    )  # fmt: skip
    if save_relative_paths:
        paths = [_relative(p, save_dir) if os.path.isabs(p) else p for p in state.all_model_checkpoint_paths]
        state.model_checkpoint_path, state.all_model_checkpoint_paths[:] = paths[-1], paths
    path = files.as_path(files.join(save_dir, latest_filename or "checkpoint"))
    if path == files.as_path(model_checkpoint_path):
        raise RuntimeError(f"A checkpoint cannot be named {path}, as the file that lists the checkpoints is.")
    if files.exists(path):  # The checkpoints that it lists now may be deleted next.
        checkpoint_writing.sync_checkpoint(files.as_path(model_checkpoint_path))
    atomic.write_bytes(path, text_format.MessageToString(state).encode())


def write_state(folder: Any, latest: str, kept: Sequence[str], *times: Any) -> None:
    update_checkpoint_state(folder, latest, kept, None, *times, save_relative_paths=True)


def remove_checkpoint(
    checkpoint_prefix: Any, checkpoint_format_version: int = 2, meta_graph_suffix: str = "meta"
) -> None:
    """Removes a checkpoint and its MetaGraph."""
    prefix = files.as_path(checkpoint_prefix)
    checkpoint_writing.remove_checkpoint(prefix)
    atomic.discard(f"{prefix}.{meta_graph_suffix}")


class CheckpointManager:
    """Saves numbered checkpoints in a folder, and keeps the newest `max_to_keep`.

    Of those that it would delete, it spares one for every `keep_checkpoint_every_n_hours`. With a `step_counter`,
    `save` does nothing until `checkpoint_interval` steps have passed.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: Any,
        max_to_keep: int | None,
        keep_checkpoint_every_n_hours: float | None = None,
        checkpoint_name: str = "ckpt",
        step_counter: Any = None,
        checkpoint_interval: int | None = None,
        init_fn: Callable[[], Any] | None = None,
        last_checkpoint_step: int | None = None,
    ) -> None:
        if max_to_keep is not None and max_to_keep <= 0:
            raise ValueError(f"`max_to_keep` must be positive or None, but is {max_to_keep}.")
        if checkpoint_interval is not None and step_counter is None:
            raise ValueError("`checkpoint_interval` needs a `step_counter`.")
        self.checkpoint, self.directory, self.checkpoint_interval = checkpoint, directory, checkpoint_interval
        self._max_to_keep, self._hours = max_to_keep, keep_checkpoint_every_n_hours
        self._prefix, self._init_fn = files.join(directory, checkpoint_name), init_fn
        self._step_counter, self._last_step = step_counter, last_checkpoint_step
        self._kept: dict[str, float] = {}  # When each was saved, oldest first.
        self._preserved_at = now = time.time() - 1
        self.latest_checkpoint: str | None = None
        state = get_checkpoint_state(directory)
        if state is not None:
            self.latest_checkpoint = state.model_checkpoint_path
            self._preserved_at = min(state.last_preserved_timestamp, now)
            # Checkpoints without a time were not saved by a manager, so they are not its to delete.
            for path, saved_at in zip(state.all_model_checkpoint_paths, state.all_model_checkpoint_timestamps):
                if saved_at > self._preserved_at:
                    self._kept[path] = min(saved_at, now + 1)

    @property
    def checkpoints(self) -> list[str]:
        """The prefixes that it keeps, oldest first, without those that are kept for good."""
        return list(self._kept)

    def save(self, checkpoint_number: Any = None, check_interval: bool = True, options: Any = None) -> str | None:
        """Saves, and returns the prefix, or `None` if it is not time yet. The number is `save_counter` by default."""
        from rillet._src.saving.checkpoint import call_back

        step = None if self.checkpoint_interval is None else int(self._step_counter)
        passed = None if step is None or self._last_step is None else step - self._last_step
        if passed is not None and (passed == 0 or (check_interval and passed < (self.checkpoint_interval or 0))):
            return None
        number = None if checkpoint_number is None else int(checkpoint_number)
        prefix = self.checkpoint._write_next(lambda n: f"{self._prefix}-{n if number is None else number}", options)
        kept = {path: at for path, at in self._kept.items() if access.resolve(path) != access.resolve(prefix)}
        kept[prefix], preserved_at, doomed = time.time(), self._preserved_at, []
        for path in list(kept)[: -self._max_to_keep] if self._max_to_keep else ():
            saved_at = kept.pop(path)
            if self._hours and saved_at - self._hours * 3600 >= preserved_at:
                preserved_at = saved_at
            # A copied folder may list its original's checkpoints, and those must stay.
            elif access.resolve(files.split(path)[0] or ".") == access.resolve(files.split(prefix)[0] or "."):
                doomed.append(path)
        write_state(self.directory, prefix, list(kept), list(kept.values()), preserved_at)
        self._kept, self._preserved_at, self._last_step, self.latest_checkpoint = kept, preserved_at, step, prefix
        for path in doomed:
            with suppress(OpError):
                checkpoint_writing.remove_checkpoint(files.as_path(path))
        call_back(options, prefix)
        return prefix

    def restore_or_initialize(self) -> str | None:
        """Restores the latest checkpoint and returns its prefix or, if there is none, calls `init_fn`."""
        if self.latest_checkpoint is not None:
            self.checkpoint.restore(self.latest_checkpoint)
            self._last_step = None if self.checkpoint_interval is None else int(self._step_counter)
        elif self._init_fn is not None:
            self._init_fn()
        return self.latest_checkpoint

    def sync(self) -> None:
        self.checkpoint.sync()


def checkpoints_iterator(
    checkpoint_dir: Any,
    min_interval_secs: float = 0,
    timeout: float | None = None,
    timeout_fn: Callable[[], bool] | None = None,
) -> Iterator[str]:
    """Yields a folder's latest checkpoint whenever it changes.

    It ends when none has come for `timeout` seconds, unless `timeout_fn()` is false.
    """
    last = None
    while True:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while (latest := latest_checkpoint(checkpoint_dir)) in (None, last) and time.monotonic() < deadline:
            time.sleep(max(0, min(_POLL_SECONDS, deadline - time.monotonic())))
        if latest is not None and latest != last:
            last, earliest = latest, time.monotonic() + min_interval_secs
            yield latest
            time.sleep(max(0, earliest - time.monotonic()))
        elif timeout_fn is None or timeout_fn():
            return
