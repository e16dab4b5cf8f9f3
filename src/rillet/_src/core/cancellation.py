"""The check that long-running work makes, to learn that its caller no longer wants it."""

from __future__ import annotations

import time
from contextlib import AbstractContextManager
from contextvars import ContextVar
from threading import Event

from rillet._src.core.errors import CancelledError, DeadlineExceededError
from rillet._src.core.scoped import setting

_watched: ContextVar[tuple[Event, ...]] = ContextVar("cancellation", default=())
_deadline: ContextVar[float] = ContextVar("deadline", default=float("inf"))


def cancelled_by(event: Event) -> AbstractContextManager[None]:
    """The work in this block ends soon after `event` is set, or the event of a block around it."""
    return setting(_watched, (*_watched.get(), event))


def time_limit(seconds: float) -> AbstractContextManager[None]:
    """The loops in this block end soon after this time has passed."""
    return setting(_deadline, min(_deadline.get(), time.monotonic() + seconds))


def check() -> None:
    """Raises an error if the work of this thread has been cancelled, or is out of time. Compiled loops call it too."""
    if time.monotonic() > _deadline.get():
        raise DeadlineExceededError.of("The operation ran out of time.")
    for event in _watched.get():
        if event.is_set():
            raise CancelledError.of("The operation was cancelled.")
