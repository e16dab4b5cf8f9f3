"""What lets threads share an object, and processes inherit it."""

from __future__ import annotations

import _thread
import functools
import importlib
import os
import time
import weakref
from typing import TYPE_CHECKING, Any

_PATIENCE = 10.0  # In seconds. A lock's holder may be waiting for the fork itself.
_TURN = 0.05

_locks: set[weakref.ref[Any]] = set()  # Not a `WeakSet`, which cannot be listed while another thread adds to it.
_forks: dict[int, list[Any]] = {}  # The locks that each forking thread has taken.


class Lock(_thread.RLock):  # type: ignore[misc]
    """A reentrant lock that a fork waits for, so that the child inherits no work half done. A copy is a new lock."""

    __slots__ = ()

    def __init__(self) -> None:
        hold_during_forks(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, ()


def hold_during_forks(lock: Any) -> None:
    _locks.add(weakref.ref(lock, _locks.discard))


def _living() -> list[Any]:
    return [lock for reference in list(_locks) if (lock := reference()) is not None]


def _before_fork() -> None:
    held = _forks[_thread.get_ident()] = []
    deadline = time.monotonic() + _PATIENCE
    while True:
        is_last_try = time.monotonic() > deadline
        for lock in _living():
            if lock.acquire(timeout=_TURN):
                held.append(lock)
            elif not is_last_try:
                break
        else:
            return
        # The holder of that lock may need one of these to finish.
        _release(held)
        if lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            held.append(lock)


def _release(held: list[Any]) -> None:
    while held:
        held.pop().release()


def _after_fork() -> None:
    _release(_forks.pop(_thread.get_ident(), []))


def _in_child() -> None:
    _after_fork()
    _forks.clear()
    for lock in _living():
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)

# Threads that enter a cycle of modules from different sides would each see the other's half made.
importing = Lock()


def import_module(name: str) -> Any:
    with importing:
        return importlib.import_module(name)


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Threads that race all get the first value. Python 3.11's own has one lock for all instances, which can
        deadlock, and that of later versions replaces a value that is already in use."""

        def __get__(self, instance, owner=None):
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))
