"""Who owns the stream of a seeded random op.

As in TensorFlow, eager ops share one stream for each pair of seeds. In a graph each node has its own, which lasts as
long as the traced function, the session or the dataset's iterator that runs it.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

from rillet._src.core.sharing import Lock

Streams: TypeAlias = dict[Any, Any]  # Positions by the names of streams, and inner `Streams` by their owners.
Result = TypeVar("Result")

current: ContextVar[Streams | None] = ContextVar("streams", default=None)
current_node = ContextVar("node", default="")  # The path of the node whose body is being written out.
_eager: Streams = {}
_lock = Lock()
_restarts = 0


def restart() -> None:
    """Takes every stream back to its start."""
    global _restarts
    _restarts += 1


def in_use() -> Streams:
    streams = current.get()
    return _eager if streams is None else streams


def name_of(user: str, seed: int, seed2: int) -> str:
    return f"{user} {seed} {seed2}"


def reserve(name: str, blocks: int) -> int:
    """Moves a stream on, and gives where it was."""
    streams = in_use()
    with _lock:
        restarts, position = streams.get(name, (None, 0))
        start = position if restarts == _restarts else 0
        streams[name] = _restarts, start + blocks
    return start


def run_with(streams: Streams, function: Callable[..., Result], *args: Any) -> Result:
    token = current.set(streams)
    try:
        return function(*args)
    finally:
        current.reset(token)


def run_unless_owned(streams: Streams, function: Callable[..., Result], *args: Any) -> Result:
    """`run_with`, except that the streams of a caller, such as an iterator, stay in use."""
    return run_with(streams, function, *args) if current.get() is None else function(*args)
