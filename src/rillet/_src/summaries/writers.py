"""Which writer summaries go to, at which step, and whether they are recorded at all."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.names import eager_prefix, name_scope
from rillet._src.core.scoped import setting
from rillet._src.core.tensor import EagerTensor, Tensor, boxed
from rillet._src.graph.control_flow import cond
from rillet._src.graph.scopes import control_dependencies, no_op
from rillet._src.ops import basic, casting, logic
from rillet._src.summaries import events

_writer: ContextVar[SummaryWriter | None] = ContextVar("writer", default=None)
_step: ContextVar[Any] = ContextVar("step", default=None)
_condition: ContextVar[Any] = ContextVar("condition", default=True)


class SummaryWriter:
    """Takes the summaries that are made while it is the default. One with no file drops them."""

    def __init__(self, file: events.EventFile | None = None) -> None:
        self._file, self._handle = file, EagerTensor(boxed(file), dtypes.resource)

    def set_as_default(self, step: Any = None) -> None:
        if self._file is not None and self._file.closed:
            raise RuntimeError("The summary writer is closed.")
        _writer.set(self)
        if step is not None:
            _step.set(step)

    @contextmanager
    def as_default(self, step: Any = None) -> Iterator[SummaryWriter]:
        """Within this block it takes the summaries, by default at `step`."""
        writer, before = _writer.get(), _step.get()
        self.set_as_default(step)
        try:
            yield self
        finally:
            _writer.set(writer)
            if step is not None:
                _step.set(before)
            self.flush()

    def init(self) -> Any:
        return no_op()

    def flush(self) -> Any:
        return no_op() if self._file is None else events.flush_writer(self._handle)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def create_file_writer(
    logdir: Any,
    max_queue: int | None = None,
    flush_millis: int | None = None,
    filename_suffix: str | None = None,
    name: str | None = None,
    experimental_trackable: bool = False,
) -> SummaryWriter:
    """A writer for a new event file in `logdir`."""
    if logdir is None:
        raise ValueError("`logdir` cannot be None.")
    if isinstance(logdir, Tensor):
        logdir = basic.static_value(logdir).item()
    queue, millis = 10 if max_queue is None else max_queue, 120_000 if flush_millis is None else flush_millis
    return SummaryWriter(events.EventFile(logdir, queue, millis / 1000, filename_suffix or ".v2"))


def create_noop_writer() -> SummaryWriter:
    return SummaryWriter()


def flush(writer: SummaryWriter | None = None, name: str | None = None) -> Any:
    """Sends what waits in `writer`, or else in the default writer, to its file."""
    return (writer or _writer.get() or SummaryWriter()).flush()


def get_step() -> Any:
    return _step.get()


def set_step(step: Any) -> None:
    """Sets the step of summaries that give none. For traced functions to see it change, use a variable."""
    _step.set(step)


def record_if(condition: Any) -> AbstractContextManager[None]:
    """Within this block, summaries are made only if `condition` holds: a bool, a tensor, or a function giving one."""
    return setting(_condition, condition)


def should_record_summaries() -> Tensor:
    writer, condition = _writer.get(), _condition.get()
    if writer is None or writer._file is None:
        return basic.constant(False)
    return logic.logical_and(True, condition() if callable(condition) else condition)


def _record(summary: Callable[[], Any], step: Any) -> Tensor:
    writer, step = _writer.get(), _step.get() if step is None else step
    if writer is None or writer._file is None:
        return basic.constant(False)

    def record() -> Tensor:
        if step is None:
            raise ValueError("No step is set. Pass `step`, or call `summary.experimental.set_step`.")
        number = convert_to_tensor(step, dtype_hint=dtypes.int64)
        if not number.dtype.is_integer:
            raise TypeError(f"The step must be an integer, but is {step!r}.")
        written = events.write_summary(writer._handle, casting.cast(number, dtypes.int64), summary())
        with control_dependencies(None if executing_eagerly() else [written]):
            return basic.identity(True)

    condition = _condition.get()
    condition = condition() if callable(condition) else condition
    if isinstance(condition, bool):
        return record() if condition else basic.constant(False)
    return cond(condition, record, lambda: basic.constant(False))


def write(tag: Any, tensor: Any, step: Any = None, metadata: Any = None, name: str | None = None) -> Tensor:
    """Writes a tensor, or what a function gives if it is to be recorded, and tells whether it did."""
    metadata = metadata.SerializeToString() if hasattr(metadata, "SerializeToString") else metadata or b""
    return _record(lambda: events.tensor_summary(tag, tensor() if callable(tensor) else tensor, metadata), step)


def write_raw_pb(tensor: Any, step: Any = None, name: str | None = None) -> Tensor:
    """Writes serialized `Summary` messages."""
    return _record(lambda: tensor, step)


@contextmanager
def summary_scope(name: str | None, default_name: str = "summary", values: Any = None) -> Iterator[tuple[str, str]]:
    """Gives the tag for `name`, which starts with the name scope, and a new scope for the summary's ops."""
    name = name or default_name
    tag = eager_prefix.get() + name
    with name_scope(re.sub(r"^[^A-Za-z0-9.]+|[^-/\w.]", "", name, flags=re.ASCII) or default_name) as scope:
        yield tag, scope
