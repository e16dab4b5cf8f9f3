"""Sessions that initialize or restore their variables, and call hooks. They run in one process."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

from rillet._src.core.errors import OutOfRangeError
from rillet._src.graph import building
from rillet._src.graph.building import GraphKeys
from rillet._src.graph.legacy import report_uninitialized_variables
from rillet._src.graph.scopes import get_default_graph, group
from rillet._src.runtime.session import Session
from rillet._src.saving.checkpoint_files import latest_checkpoint
from rillet._src.saving.saver import Saver
from rillet._src.training.hooks import (
    CheckpointSaverHook,
    SessionRunArgs,
    SessionRunContext,
    SessionRunHook,
    SessionRunValues,
)


@dataclasses.dataclass
class Scaffold:
    """What gets a session ready. `finalize` makes the usual ones for those that are not given."""

    init_op: Any = None
    init_feed_dict: Any = None
    init_fn: Any = None
    ready_op: Any = None
    _: dataclasses.KW_ONLY
    local_init_op: Any = None
    saver: Any = None
    local_init_feed_dict: Any = None

    def finalize(self) -> Self:
        if self.init_op is None:
            self.init_op = building.global_variables_initializer()
        if self.ready_op is None:
            self.ready_op = report_uninitialized_variables()
        if self.local_init_op is None:
            self.local_init_op = group(building.local_variables_initializer(), building.tables_initializer())
        if self.saver is None:
            self.saver = next(iter(building.get_collection(GraphKeys.SAVERS)), None) or Saver(allow_empty=True)
        get_default_graph().finalize()
        return self


@dataclasses.dataclass
class ChiefSessionCreator:
    """Makes a session whose variables come from a checkpoint if there is one, and otherwise from their initializers."""

    scaffold: Any = None
    master: str = ""
    config: Any = None
    checkpoint_dir: Any = None
    checkpoint_filename_with_path: Any = None

    def create_session(self) -> Session:
        scaffold, session = (self.scaffold or Scaffold()).finalize(), Session(self.master, config=self.config)
        if path := self.checkpoint_filename_with_path or (
            self.checkpoint_dir and latest_checkpoint(self.checkpoint_dir)
        ):
            scaffold.saver.restore(session, path)
        else:
            session.run(scaffold.init_op, scaffold.init_feed_dict)
            if scaffold.init_fn is not None:
                scaffold.init_fn(scaffold, session)
        session.run(scaffold.local_init_op, scaffold.local_init_feed_dict)
        if len(unset := session.run(scaffold.ready_op)):
            raise RuntimeError(f"These variables were not initialized: {b', '.join(unset).decode()}.")
        return session


class MonitoredSession:
    """Calls `hooks` around each run. As a `with` block, it ends quietly when an input runs out."""

    def __init__(
        self,
        session_creator: Any = None,
        hooks: Sequence[SessionRunHook] | None = None,
        stop_grace_period_secs: int = 120,
    ) -> None:
        self._hooks, self._stopped, self.graph = list(hooks or ()), False, get_default_graph()
        self._was_finalized = self.graph.finalized
        for hook in self._hooks:
            hook.begin()
        self._session: Any = (session_creator or ChiefSessionCreator()).create_session()
        for hook in self._hooks:
            hook.after_create_session(self._session, None)

    def run(self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None) -> Any:
        if self.should_stop():
            raise RuntimeError("The session has been asked to stop, so it cannot run.")
        context = SessionRunContext(SessionRunArgs(fetches, feed_dict), self._session)
        requests = {place: args for place, hook in enumerate(self._hooks) if (args := hook.before_run(context))}
        feeds = dict(feed_dict or {})
        for added in (request.feed_dict or {} for request in requests.values()):
            if twice := feeds.keys() & added.keys():
                raise RuntimeError(f"A hook feeds what is already fed: {twice}.")
            feeds |= added
        extra = {place: request.fetches for place, request in requests.items() if request.fetches is not None}
        results, values = self._session.run([fetches, extra], feeds, options, run_metadata)
        for place, hook in enumerate(self._hooks):
            hook.after_run(context, SessionRunValues(values.get(place), options, run_metadata))
        self._stopped = context.stop_requested
        return results

    def should_stop(self) -> bool:
        return self._stopped or self._session is None

    def close(self) -> None:
        self.__exit__(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, *_: object) -> bool:
        if self._session is None:
            raise RuntimeError("The session is already closed.")
        is_normal = kind in (None, OutOfRangeError, StopIteration)
        try:
            for hook in self._hooks if is_normal else ():
                hook.end(self._session)
        finally:
            self._session.close()
            self._session, self.graph.finalized = None, self._was_finalized
        return is_normal


_USUAL: Any = object()


def MonitoredTrainingSession(
    master: str = "", is_chief: bool = True, checkpoint_dir: Any = None, scaffold: Scaffold | None = None,
    hooks: Sequence[SessionRunHook] | None = None, chief_only_hooks: Sequence[SessionRunHook] | None = None,
    save_checkpoint_secs: Any = _USUAL, save_summaries_steps: int | None = None,
    save_summaries_secs: float | None = None, config: Any = None, stop_grace_period_secs: int = 120,
    log_step_count_steps: int | None = 100, max_wait_secs: int = 7200, save_checkpoint_steps: Any = _USUAL,
    summary_dir: Any = None, save_graph_def: bool = True,
) -> MonitoredSession:  # fmt: skip
    """A `MonitoredSession` that resumes from `checkpoint_dir` and saves there, by default every 10 minutes."""
    if not is_chief or save_summaries_steps or save_summaries_secs or summary_dir:
        raise NotImplementedError("`is_chief=False`, `summary_dir` and `save_summaries_*` are not supported.")
    seconds, steps = (
        None if every is _USUAL else every or None for every in (save_checkpoint_secs, save_checkpoint_steps)
    )
    if save_checkpoint_secs is save_checkpoint_steps is _USUAL:
        seconds = 600
    scaffold, every_hook = scaffold or Scaffold(), [*(chief_only_hooks or ())]
    if checkpoint_dir and (seconds or steps):
        every_hook.append(
            CheckpointSaverHook(checkpoint_dir, seconds, steps, scaffold=scaffold, save_graph_def=save_graph_def)
        )
    return MonitoredSession(
        ChiefSessionCreator(scaffold, master, config, checkpoint_dir), [*every_hook, *(hooks or ())]
    )
