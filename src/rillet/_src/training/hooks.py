"""Hooks, which a monitored session calls around each run."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rillet._src import files
from rillet._src.core.logs import get_logger
from rillet._src.saving.model_files import write_graph
from rillet._src.saving.saver import Saver
from rillet._src.training.schedules import get_global_step


class SessionRunArgs(NamedTuple):
    """What a hook adds to a run."""

    fetches: Any
    feed_dict: Any = None
    options: Any = None


class SessionRunValues(NamedTuple):
    """The values of the fetches that a hook added."""

    results: Any
    options: Any
    run_metadata: Any


class SessionRunContext:
    """The run that is being made, and the plain session that makes it."""

    def __init__(self, original_args: SessionRunArgs, session: Any) -> None:
        self.original_args, self.session, self.stop_requested = original_args, session, False

    def request_stop(self) -> None:
        self.stop_requested = True


class SessionRunHook:
    """A subclass overrides any of these."""

    def begin(self) -> None:
        """Runs while the graph can still be changed."""

    def after_create_session(self, session: Any, coord: Any) -> None:
        """Runs when the variables have their values."""

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        """May ask for more fetches and feeds."""

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        """Gets the values that `before_run` asked for."""

    def end(self, session: Any) -> None:
        """Runs before the session closes, unless an error ends it."""


class SecondOrStepTimer:
    """Says when enough seconds, or enough steps, have passed."""

    def __init__(self, every_secs: float | None = None, every_steps: int | None = None) -> None:
        if (every_secs is None) == (every_steps is None):
            raise ValueError("Give either a number of seconds or a number of steps.")
        self._seconds, self._steps = (math.inf if every is None else every for every in (every_secs, every_steps))
        self.reset()

    def reset(self) -> None:
        self._step: int | None = None
        self._time = 0.0

    def should_trigger_for_step(self, step: int) -> bool:
        if self._step is None:
            return True
        return step != self._step and (step >= self._step + self._steps or time.time() >= self._time + self._seconds)

    def update_last_triggered_step(self, step: int) -> tuple[float | None, int | None]:
        """Returns the seconds and steps since the last time."""
        passed = (None, None) if self._step is None else (time.time() - self._time, step - self._step)
        self._step, self._time = step, time.time()
        return passed

    def last_triggered_step(self) -> int | None:
        return self._step


class _StepHook(SessionRunHook):
    def begin(self) -> None:
        self._global_step = get_global_step()
        if self._global_step is None:
            raise RuntimeError(f"{type(self).__name__} needs a global step. Call `train.get_or_create_global_step`.")

    def _step(self, session: Any) -> int:
        return int(session.run(self._global_step))


class StopAtStepHook(_StepHook):
    """Asks to stop after `num_steps` more steps, or at `last_step`."""

    def __init__(self, num_steps: int | None = None, last_step: int | None = None) -> None:
        if (num_steps is None) == (last_step is None):
            raise ValueError("Give exactly one of `num_steps` and `last_step`.")
        self._num_steps: Any = num_steps
        self._last_step: Any = last_step

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._last_step is None:
            self._last_step = self._step(session) + self._num_steps

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._step(run_context.session) >= self._last_step:
            run_context.request_stop()


class CheckpointSaverHook(_StepHook):
    """Saves at the start, every so many seconds or steps, and at the end."""

    def __init__(
        self, checkpoint_dir: Any, save_secs: float | None = None, save_steps: int | None = None, saver: Any = None,
        checkpoint_basename: str = "model.ckpt", scaffold: Any = None, listeners: Sequence[Any] | None = None,
        save_graph_def: bool = True,
    ) -> None:  # fmt: skip
        if saver is not None and scaffold is not None:
            raise ValueError("Give at most one of `saver` and `scaffold`.")
        self._folder, self._basename = files.as_path(checkpoint_dir), checkpoint_basename
        self._saver, self._scaffold, self._writes_graph = saver, scaffold, save_graph_def
        self._timer, self._listeners = SecondOrStepTimer(save_secs, save_steps), list(listeners or ())

    def begin(self) -> None:
        super().begin()
        if self._saver is None and self._scaffold is None:
            self._saver = Saver()
        for listener in self._listeners:
            listener.begin()

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._writes_graph:
            write_graph(session.graph, self._folder, "graph.pbtxt")
        self._save(session, self._step(session))

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        step = self._step(run_context.session)
        if self._timer.should_trigger_for_step(step) and self._save(run_context.session, step):
            run_context.request_stop()

    def end(self, session: Any) -> None:
        if (step := self._step(session)) != self._timer.last_triggered_step():
            self._save(session, step)
        for listener in self._listeners:
            listener.end(session, step)

    def _save(self, session: Any, step: int) -> bool:
        """Returns whether a listener asks to stop."""
        self._timer.update_last_triggered_step(step)
        for listener in self._listeners:
            listener.before_save(session, step)
        (self._saver or self._scaffold.saver).save(session, os.path.join(self._folder, self._basename), step)
        answers = [listener.after_save(session, step) for listener in self._listeners]
        return any(answers)


class LoggingTensorHook(SessionRunHook):
    """Logs the values of some tensors, at the level INFO."""

    def __init__(
        self, tensors: Any, every_n_iter: int | None = None, every_n_secs: float | None = None, at_end: bool = False,
        formatter: Any = None,
    ) -> None:  # fmt: skip
        self._tensors = dict(tensors) if isinstance(tensors, Mapping) else {getattr(x, "name", x): x for x in tensors}
        only_at_end = at_end and every_n_iter is None and every_n_secs is None
        self._timer = None if only_at_end else SecondOrStepTimer(every_n_secs, every_n_iter)
        self._at_end, self._formatter, self._runs = at_end, formatter, 0

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        self._runs += 1
        if self._timer is None or not self._timer.should_trigger_for_step(self._runs):
            return None
        self._timer.update_last_triggered_step(self._runs)
        return SessionRunArgs(self._tensors)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if run_values.results is not None:
            self._log(run_values.results)

    def end(self, session: Any) -> None:
        if self._at_end:
            self._log(session.run(self._tensors))

    def _log(self, values: Mapping[Any, Any]) -> None:
        text = self._formatter(values) if self._formatter else ", ".join(f"{k} = {x}" for k, x in values.items())
        get_logger().info("%s", text)


class NanLossDuringTrainingError(RuntimeError):
    """The loss is not a number."""


class NanTensorHook(SessionRunHook):
    """Raises an error, or only asks to stop, when the loss is NaN."""

    def __init__(self, loss_tensor: Any, fail_on_nan_loss: bool = True) -> None:
        self._loss, self._fails = loss_tensor, fail_on_nan_loss

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(self._loss)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if np.isnan(run_values.results).any():
            if self._fails:
                raise NanLossDuringTrainingError(f"The loss is {run_values.results}.")
            run_context.request_stop()
