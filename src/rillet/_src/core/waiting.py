"""Restores that wait for an object to get more children."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, Protocol

WAITING = "_rillet_waiting"


class Wait(Protocol):
    missing: set[Any]  # Names of children, and whatever else is awaited.

    def resume(self) -> None: ...


class Waiting:
    """The restores that wait on one object, oldest first. A copy of the object has none."""

    def __init__(self) -> None:
        self.waits: list[Wait] = []
        self._is_resuming = False

    def add(self, wait: Wait) -> None:
        # A restore keeps its files open, so one that has nothing left to give is let go.
        self.waits = [old for old in self.waits if not old.missing <= wait.missing] + [wait]

    def resume(self, name: str | None = None) -> None:
        if self._is_resuming:
            return
        self._is_resuming = True
        try:
            for wait in self.waits:
                if name is None or name in wait.missing or None in wait.missing:
                    wait.resume()
        finally:
            self._is_resuming = False
            self.waits = [wait for wait in self.waits if wait.missing]

    def __reduce__(self) -> tuple[Any, ...]:
        return Waiting, ()


class StandIn:
    """Takes the place of a list or dict for as long as a restore waits for its items, since those have no hooks.

    Every use goes to the original, so other references to that stay good.
    """

    def __init__(self, original: Any, leave: Callable[[], None] | None = None) -> None:
        self.original, self.waiting, self._leave = original, Waiting(), leave
        self._mirror()

    def _mirror(self) -> None:
        """For code in C, which reads a subclass's items without asking it."""
        raise NotImplementedError

    def _use(self, method: str, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self.original, method)(*args, **kwargs)
        self.waiting.resume()
        self._mirror()
        if self._leave and not self.waiting.waits:
            self._leave()
        return self if result is self.original else result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return copy.copy, (self.original,)

    def __init_subclass__(cls) -> None:
        def forwarder(method: str) -> Callable[..., Any]:
            return lambda self, *args, **kwargs: self._use(method, *args, **kwargs)

        kept = ("__new__", "__init__", "__getattribute__", "__class_getitem__", "__sizeof__", "fromkeys")
        for method, member in vars(cls.__mro__[-2]).items():
            if callable(member) and method not in kept:
                setattr(cls, method, forwarder(method))


class ListStandIn(StandIn, list[Any]):
    def _mirror(self) -> None:
        list.__init__(self, self.original)


class DictStandIn(StandIn, dict[Any, Any]):
    def _mirror(self) -> None:
        dict.clear(self)
        dict.update(self, self.original)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["original"], name)
