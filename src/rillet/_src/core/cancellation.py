"""The check that long-running work makes, to learn that its caller no longer wants it."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

from rillet._src.core.errors import CancelledError, DeadlineExceededError

_watched: ContextVar[tuple[Event, ...]] = ContextVar("cancellation", default=())
_deadline: ContextVar[float] = ContextVar("deadline", default=float("inf"))


@contextmanager
def cancelled_by(event: Event) -> Iterator[None]:
    """The work in this block ends soon after `event` is set, or the event of a block around it."""
    token = _watched.set((*_watched.get(), event))
    try:
        yield
    finally:
        _watched.reset(token)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """The loops in this block end soon after this time has passed."""
    token = _deadline.set(min(_deadline.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def check() -> None:
    """Raises an error if the work of this thread has been cancelled, or is out of time. Compiled loops call it too."""
    if time.monotonic() > _deadline.get():
        raise DeadlineExceededError.of("The operation ran out of time.")
    for event in _watched.get():
        if event.is_set():
            raise CancelledError.of("The operation was cancelled.")
