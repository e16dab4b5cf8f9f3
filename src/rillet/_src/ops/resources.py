"""Named resources, such as variables and tables, kept in containers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeVar

from rillet._src.core.scoped import setting
from rillet._src.core.sharing import Lock

Resource = TypeVar("Resource")

ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # The shared name by which TensorFlow's files say "not shared".
_DEFAULT_CONTAINER = "localhost"


class Resources:
    """The resources of one session, one loaded model, or eager execution, by container and shared name."""

    def __init__(self) -> None:
        self._containers: dict[str, dict[str, Any]] = {}
        self._lock = Lock()

    def get(self, container: str, shared_name: str, create: Callable[[], Resource]) -> Resource:
        with self._lock:
            named = self._containers.setdefault(container or _DEFAULT_CONTAINER, {})
            if shared_name not in named:
                named[shared_name] = create()
            return named[shared_name]

    def everything(self) -> list[tuple[str, Any]]:
        with self._lock:
            return [pair for named in self._containers.values() for pair in named.items()]

    def release(self, containers: Iterable[str] | None = None) -> None:
        """Forgets these containers, or all of them."""
        with self._lock:
            for container in list(self._containers) if containers is None else containers:
                self._containers.pop(container or _DEFAULT_CONTAINER, None)

    def in_use(self) -> AbstractContextManager[None]:
        """Makes these the resources that `shared` finds."""
        return setting(current_resources, self)


current_resources: ContextVar[Resources] = ContextVar("resources", default=Resources())  # noqa: B039


def shared(container: str, shared_name: str, create: Callable[[], Resource]) -> Resource:
    """The resource of this name, made on first use. With no name, a new one. The op that calls this is stateful.

    A session gives an unnamed node the node's own name before it gets here.
    """
    if shared_name in ("", ANONYMOUS):
        return create()
    return current_resources.get().get(container, shared_name, create)
