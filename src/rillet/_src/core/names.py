"""Name scopes, which prefix the names of nodes and of variables."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ContextDecorator, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from rillet._src.core.context import current
from rillet._src.core.scoped import setting

eager_prefix = ContextVar("prefix", default="")


class name_scope(ContextDecorator):
    """Prefixes the names made in this block, and gives that prefix. A name that ends in a slash is used as it is."""

    def __init__(self, name: str | None, default_name: str | None = None, values: Any = None) -> None:
        self.name = default_name if name is None else name
        if not isinstance(self.name, str | None):
            raise ValueError(f"The name of a scope must be a string, but is {self.name!r}.")
        self._entered: list[AbstractContextManager[str]] = []

    def _recreate_cm(self) -> name_scope:
        """Threads may call a decorated function at once, so each call has its own."""
        return name_scope(self.name)

    def __enter__(self) -> str:
        block = _prefixed(self.name)
        prefix = block.__enter__()
        self._entered.append(block)
        return prefix

    def __exit__(self, *exception: Any) -> None:
        self._entered.pop().__exit__(None, None, None)


@contextmanager
def _prefixed(name: str | None) -> Iterator[str]:
    prefix = "" if not name else name if name.endswith("/") else f"{eager_prefix.get()}{name}/"
    context: Any = current.get().context
    of_graph = context.name_scope(name) if hasattr(context, "name_scope") else nullcontext(prefix)
    with setting(eager_prefix, prefix), of_graph as given:  # The first also serves variables lifted out of a trace.
        yield given
