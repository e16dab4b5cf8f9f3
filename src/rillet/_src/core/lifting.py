"""Stepping out of a trace, to make state that outlives it."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

from rillet._src.core.context import Context, current, using
from rillet._src.core.tensor import Tensor


class Trace(Context):
    """The context in which a function is traced, as the packages below `graph` see it."""

    outer: Context

    def lift(self, tensor: Tensor) -> Tensor:
        """Computes a tensor of this trace in the outermost context."""
        raise NotImplementedError

    def note_created(self, variable: Any) -> None:
        """Hears of a variable that is made while tracing."""
        if isinstance(self.outer, Trace):
            self.outer.note_created(variable)

    def note_used(self, variable: Any) -> None:
        """Hears of a variable that is used while tracing."""
        if isinstance(self.outer, Trace):
            self.outer.note_used(variable)


def outermost() -> Context:
    """The eager context, or the graph that is not a function's, around all traces."""
    context = current.get().context
    while isinstance(context, Trace):
        context = context.outer
    return context


def inside_function() -> bool:
    """Whether a function is being traced."""
    return isinstance(current.get().context, Trace)


def init_scope() -> AbstractContextManager[None]:
    """Runs ops outside of any function that is being traced, and unseen by tapes."""
    return using(outermost())
