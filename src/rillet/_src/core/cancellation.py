"""The check that long-running work makes, to learn that its caller no longer wants it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

from rillet._src.core.errors import CancelledError

_watched: ContextVar[tuple[Event, ...]] = ContextVar("cancellation", default=())


@contextmanager
def cancelled_by(event: Event) -> Iterator[None]:
    """The work in this block ends soon after `event` is set, or the event of a block around it."""
    token = _watched.set((*_watched.get(), event))
    try:
        yield
    finally:
        _watched.reset(token)


def check() -> None:
    """Raises `CancelledError` if the work of this thread has been cancelled. Compiled loops call it too."""
    for event in _watched.get():
        if event.is_set():
            raise CancelledError.of("The operation was cancelled.")
