"""What happens during a stretch of a program: when its marked blocks run, and the graphs of the functions it calls."""

from __future__ import annotations

import gzip
import json
import os
import platform
import threading
import time
from typing import Any, NamedTuple, Self

from rillet._src import files
from rillet._src.codecs import protos
from rillet._src.core.errors import AlreadyExistsError, UnavailableError
from rillet._src.core.logs import get_logger
from rillet._src.ops import basic
from rillet._src.runtime import concrete
from rillet._src.runtime.function import forget_quick_calls
from rillet._src.summaries import kinds, writers


class ProfilerOptions(NamedTuple):
    """They choose among TensorFlow's tracers. Here only `Trace` blocks are recorded, whatever they say."""

    host_tracer_level: int = 2
    python_tracer_level: int = 0
    device_tracer_level: int = 1
    delay_ms: int | None = None


class _State:
    logdir = ""
    spans: list[dict[str, Any]] | None = None  # In Chrome's trace format, while the profiler runs.
    is_tracing = traces_with_profiler = False


def start(logdir: Any, options: ProfilerOptions | None = None) -> None:
    """Starts to record `Trace` blocks, in all threads."""
    if _State.spans is not None:
        raise AlreadyExistsError.of("The profiler is running already.")
    _State.logdir, _State.spans = files.as_path(logdir), []


def stop(save: bool = True) -> None:
    """Stops the profiler, and writes a timeline under `logdir/plugins/profile`."""
    spans, _State.spans = _State.spans, None
    if spans is None:
        raise UnavailableError.of("The profiler is not running.")
    if save:
        folder = files.join(_State.logdir, "plugins", "profile", time.strftime("%Y_%m_%d_%H_%M_%S"))
        files.makedirs(folder)
        text = json.dumps({"traceEvents": spans}, default=str)
        files.write_bytes(files.join(folder, f"{platform.node()}.trace.json.gz"), gzip.compress(text.encode()))


class Profile:
    """Runs the profiler for a block."""

    def __init__(self, logdir: Any, options: ProfilerOptions | None = None) -> None:
        self._logdir = logdir

    def __enter__(self) -> None:
        start(self._logdir)

    def __exit__(self, *exception: Any) -> None:
        stop()


class Trace:
    """Marks a block, with a name and any other facts, for a profiler that is running."""

    def __init__(self, name: str, **kwargs: Any) -> None:
        self._name, self._facts, self._start = name, kwargs, time.time_ns()

    def set_metadata(self, **kwargs: Any) -> None:
        self._facts.update(kwargs)

    def __enter__(self) -> Self:
        self._start = time.time_ns()
        return self

    def __exit__(self, *exception: Any) -> None:
        if (spans := _State.spans) is not None:
            times = {"ts": self._start / 1000, "dur": (time.time_ns() - self._start) / 1000}
            place = {"pid": os.getpid(), "tid": threading.get_native_id()}
            spans.append({"ph": "X", "name": self._name, "args": self._facts, **times, **place})


def trace_on(graph: bool = True, profiler: bool = False, profiler_outdir: Any = None) -> None:
    """Starts to note the graphs of the `tf.function`s that are called, and perhaps starts the profiler."""
    if _State.is_tracing:
        get_logger().warning("`trace_on` does nothing, since tracing is on already.")
        return
    if profiler and profiler_outdir is not None:
        start(profiler_outdir)
    _State.is_tracing, _State.traces_with_profiler = True, profiler and profiler_outdir is not None
    concrete.called = {} if graph else None
    forget_quick_calls()


def trace_off() -> None:
    """Stops tracing, and drops the graphs."""
    if _State.traces_with_profiler:
        stop()
    _State.is_tracing = _State.traces_with_profiler = False
    concrete.called = None


def trace_export(name: str, step: Any = None, profiler_outdir: Any = None) -> None:
    """Stops tracing, and writes the graphs for TensorBoard with the default writer."""
    if not _State.is_tracing:
        raise ValueError("Nothing is being traced. Call `trace_on` first.")
    called = concrete.called
    trace_off()
    if called is not None:
        graphs = [{"pre_optimization_graph": function.graph.as_graph_def()} for function in called]
        data = protos.RunMetadata(function_graphs=graphs).SerializeToString()
        with writers.summary_scope(name) as (tag, _):
            writers.write(tag, basic.constant(data), step, kinds.metadata("graph_run_metadata_graph"))
