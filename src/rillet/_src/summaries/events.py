"""Event files, and the ops that write to them."""

from __future__ import annotations

import itertools
import os
import platform
import time
import weakref
from collections.abc import Iterator
from typing import Any

from rillet._src import files
from rillet._src.codecs import protos, records, tensors
from rillet._src.core import dtypes
from rillet._src.core.errors import FailedPreconditionError, invalid
from rillet._src.core.op import kernel
from rillet._src.core.sharing import Lock
from rillet._src.core.specs import Array
from rillet._src.core.tensor import boxed

_numbers = itertools.count()


class EventFile:
    """A new file in `logdir`. Events reach it once more than `max_queue` wait, or `seconds` have passed."""

    def __init__(self, logdir: Any, max_queue: int, seconds: float, suffix: str) -> None:
        logdir = files.as_path(logdir)
        files.makedirs(logdir)
        name = f"events.out.tfevents.{int(time.time())}.{platform.node()}.{os.getpid()}.{next(_numbers)}{suffix}"
        self._writer = records.TFRecordWriter(files.join(logdir, name))
        self._close = weakref.finalize(self, self._writer.close)  # Also when Python exits.
        self._max_queue, self._seconds, self._lock = max_queue, seconds, Lock()
        self._waiting, self._flushed = 0, time.monotonic()
        self.add(protos.Event(file_version="brain.Event:2"))
        self.flush()

    @property
    def closed(self) -> bool:
        return not self._close.alive

    def add(self, event: Any) -> None:
        event.wall_time = event.wall_time or time.time()
        with self._lock:
            if self.closed:
                raise FailedPreconditionError.of("The summary writer is closed.")
            self._writer.write(event.SerializeToString())
            self._waiting += 1
            if self._waiting > self._max_queue or time.monotonic() - self._flushed > self._seconds:
                self.flush()

    def flush(self) -> None:
        with self._lock:
            if not self.closed:
                self._writer.flush()
            self._waiting, self._flushed = 0, time.monotonic()

    def close(self) -> None:
        with self._lock:
            self._close()


def parsed(summary: bytes) -> Any:
    return protos.parse(protos.Summary, summary, repr(summary[:60]))


@kernel("_TensorSummary", "string, T, string -> summary: string", shape=lambda *_: (), differentiable=False)
def tensor_summary(tag: Array, tensor: Array, metadata: Array) -> Array:
    summary = protos.Summary()
    value = summary.value.add(tag=tag.item(), tensor=tensors.to_proto(tensor, dtypes.of_numpy(tensor.dtype)))
    value.metadata.MergeFromString(metadata.item())
    return boxed(summary.SerializeToString())


@kernel("_WriteSummary", "resource, int64, string ->", stateful=True, differentiable=False)
def write_summary(writer: Array, step: Array, summary: Array) -> None:
    if step.ndim:
        raise invalid(f"the step must be a scalar, but has shape {list(step.shape)}.")
    writer.item().add(protos.Event(step=int(step), summary=parsed(b"".join(summary.flat))))


@kernel("_FlushSummaryWriter", "resource ->", stateful=True, differentiable=False)
def flush_writer(writer: Array) -> None:
    writer.item().flush()


def summary_iterator(path: Any) -> Iterator[Any]:
    """The `Event` messages in a file."""
    for record in records.tf_record_iterator(path):
        yield protos.parse(protos.Event, record, f"A record of {files.as_path(path)}")
