"""`variable_creator_scope`, by which libraries step in when a variable is made."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from rillet._src.core.scoped import setting

_creators: ContextVar[tuple[Callable[..., Any], ...]] = ContextVar("creators", default=())


def variable_creator_scope(variable_creator: Callable[..., Any]) -> Any:
    """In this block, `Variable(...)` returns `variable_creator(next_creator, **arguments)`. Inner blocks come first."""
    return setting(_creators, (*_creators.get(), variable_creator))


class Creatable(type):
    """The type of `Variable`. Calling that class, but not a subclass, goes through the creators in force."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        creators = _creators.get()
        if not creators or isinstance(cls.__base__, Creatable):
            return super().__call__(*args, **kwargs)
        construct = super().__call__
        arguments = inspect.signature(functools.partial(cls.__init__, None)).bind(*args, **kwargs)  # type: ignore[misc]
        arguments.apply_defaults()

        def create(count: int, **given: Any) -> Any:
            """With the first `count` creators. One that calls `Variable` itself does not come back to itself."""
            if not count:
                return construct(**given)
            with setting(_creators, creators[: count - 1]):
                return creators[count - 1](functools.partial(create, count - 1), **given)

        return create(len(creators), **arguments.arguments)
