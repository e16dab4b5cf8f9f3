"""The default graph, and the `with` blocks that work both in a graph and eagerly."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any

from rillet._src.core import nest
from rillet._src.core.context import PLAIN, Scope, current, runtime
from rillet._src.core.lifting import Trace, outermost
from rillet._src.core.names import eager_prefix
from rillet._src.graph.devices import name_of
from rillet._src.graph.graph import Graph
from rillet._src.graph.nodes import Operation
from rillet._src.ops import basic

_graph_mode = Scope(Graph())  # The one scope that changes, so that all threads see the global graph being reset.
_own = ContextVar("own", default=_graph_mode)  # Another thread that resets the default graph gets one to itself.


def get_default_graph() -> Graph:
    """The graph that ops are being added to or, when running eagerly, the global one."""
    context = current.get().context
    return context if isinstance(context, Graph) else _own.get().context  # type: ignore[return-value]


def home_graph() -> Graph:
    """The graph whose collections hold variables: the default one or, within a traced body, the one around that."""
    context = current.get().context
    while isinstance(context, Trace) and getattr(context, "runs_in_order", True):
        context = context.outer
    return context if isinstance(context, Graph) else _own.get().context  # type: ignore[return-value]


def reset_default_graph() -> None:
    """Replaces the global graph with an empty one. In any thread but the main one, only for that thread."""
    if get_default_graph() is not _own.get().context:
        raise AssertionError("The default graph cannot be reset inside `with graph.as_default()`.")
    if threading.current_thread() is threading.main_thread():
        _own.get().context = Graph()
    else:
        _own.set(Scope(Graph()))
    if not current.get().context.eager:
        current.set(_own.get())


class _ThreadStart:
    """Puts each new thread in graph mode. As `threading`'s profile function, it is the first thing that they run."""

    def __init__(self) -> None:
        self.profiler = threading.getprofile()

    def __call__(self, frame: Any, event: Any, argument: Any) -> None:
        if event == "call":  # From Python 3.14, only then is the thread in its own context.
            if not threading.current_thread().name.startswith("rillet") and current.get() is PLAIN:
                current.set(_graph_mode)
            sys.setprofile(self.profiler)
            if self.profiler:
                self.profiler(frame, event, argument)


def disable_eager_execution() -> None:
    """From now on, ops are added to the global graph, in this thread and in those that start later."""
    if current.get().context.eager:
        current.set(_own.get())
    if not isinstance(threading.getprofile(), _ThreadStart):
        threading.setprofile(_ThreadStart())


def enable_eager_execution() -> None:
    """Undoes `disable_eager_execution`."""
    current.set(PLAIN)
    if isinstance(hook := threading.getprofile(), _ThreadStart):
        threading.setprofile(hook.profiler)


def executing_eagerly_outside_functions() -> bool:
    """Whether ops are computed at once outside of any function that is being traced."""
    return outermost().eager


def get_current_name_scope() -> str:
    """The prefix that new names get, without its last slash."""
    return eager_prefix.get().removesuffix("/") if current.get().context.eager else get_default_graph().get_name_scope()


def control_dependencies(control_inputs: Iterable[Any] | None) -> AbstractContextManager[None]:
    """Ops made in this block run after `control_inputs`. Eagerly they do anyway, and functions are called now."""
    if not current.get().context.eager:
        return get_default_graph().control_dependencies(control_inputs)
    for item in control_inputs or ():
        if callable(item):
            item()
    return nullcontext()


def device(device_name: Any) -> AbstractContextManager[None]:
    """Places the ops of a block. A graph records the device on its nodes."""
    if not current.get().context.eager:
        return get_default_graph().device(device_name)
    if callable(device_name):
        raise RuntimeError("A device function works only in a graph.")
    return runtime().device_scope(name_of(device_name))


def colocate_with(op: Any, ignore_existing: bool = False) -> AbstractContextManager[None]:
    """Records on the nodes made in this block that they belong on the same device as `op`."""
    return nullcontext() if current.get().context.eager else get_default_graph().colocate_with(op, ignore_existing)


def no_op(name: str | None = None) -> Operation | None:
    """An op that does nothing, to gather control dependencies."""
    return basic.no_op(name=name)


def group(*inputs: Any, name: str | None = None) -> Operation | None:
    """An op that runs all of `inputs`, which may be nested. Eagerly they have run already, and this is `None`."""
    if current.get().context.eager:
        return None
    with get_default_graph().control_dependencies(nest.flatten(inputs)):
        return no_op(name or "group_deps")
