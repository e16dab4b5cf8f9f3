"""Name scopes, which prefix the names of nodes and of variables."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from rillet._src.core.context import current

eager_prefix = ContextVar("prefix", default="")


@contextmanager
def name_scope(name: str | None, default_name: str | None = None, values: Any = None) -> Iterator[str]:
    """Prefixes the names made in this block, and gives that prefix. A name that ends in a slash is used as it is."""
    name = default_name if name is None else name
    if not isinstance(name, str | None):
        raise ValueError(f"The name of a scope must be a string, but is {name!r}.")
    prefix = "" if not name else name if name.endswith("/") else f"{eager_prefix.get()}{name}/"
    token = eager_prefix.set(prefix)  # Also while tracing, for the variables that are lifted out.
    try:
        context: Any = current.get().context
        if hasattr(context, "name_scope"):
            with context.name_scope(name) as prefix:
                yield prefix
        else:
            yield prefix
    finally:
        eager_prefix.reset(token)
