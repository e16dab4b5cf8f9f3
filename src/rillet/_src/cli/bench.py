"""`rillet bench`: times a model, and shows where the time goes."""

from __future__ import annotations

import argparse
import json
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rillet._src import files
from rillet._src.backends.cpu import entry, timeline
from rillet._src.backends.cpu.timeline import Event, Label
from rillet._src.cli import arrays
from rillet._src.cli.models import Call, open_models
from rillet._src.cli.run import checked_feeds, chosen_calls, listed_inputs
from rillet._src.compiler import cache
from rillet._src.core.specs import Array
from rillet._src.files.access import allow_paths
from rillet._src.graph.support import require_supported


def bench(options: argparse.Namespace) -> None:
    # The cache may hold the same graph under other node names.
    with allow_paths(options.allow_read, options.allow_write), cache.turned_off(), timeline.recording() as recorded:
        [model] = open_models(options.model, options.tag_set, options.checkpoint)
        inputs = arrays.Inputs(listed_inputs(options))
        [call] = chosen_calls(model, inputs, options)
        require_supported(call.nodes)
        feeds = checked_feeds(call, inputs.values or _made_up(call, options.batch_size))
        run = model.runner(call)
        first = _seconds(lambda: run(feeds))
        times: list[float] = []
        profile, deadline = Counter[Label](), time.perf_counter() + options.seconds
        while not times or time.perf_counter() < deadline:
            recorded.take()
            times.append(_seconds(lambda: run(feeds)))
            events = recorded.take()
            profile.update(own_times(events))
    print(f"First call, with compiling: {first:.3f} s")
    print(f"Later calls: {statistics.median(times) * 1e3:.4g} ms, median of {len(times)}, on {entry.threads()} threads")
    by_node = Counter[str]()
    for label, spent in profile.items():
        by_node.update({node: spent // len(label.nodes) for node in label.nodes})
    total, calls = sum(profile.values()), len(times)
    rows = [(f"{label.what}  {_some(label.nodes)}", spent) for label, spent in profile.most_common(options.top)]
    for title, listed in (
        ("kernel", rows),
        ("node, sharing each kernel's time equally", by_node.most_common(options.top)),
    ):
        print(f"\n{'us':>10} {'share':>6}  {title}")
        for text, spent in listed:
            print(f"{spent / calls / 1e3:10.1f} {spent / max(total, 1):6.1%}  {text}")
    if options.trace:
        files.write_bytes(
            options.trace, json.dumps({"traceEvents": [_as_trace(e, events[0].start) for e in events]}).encode()
        )


def _seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _made_up(call: Call, rows: int) -> dict[str, Array]:
    """Random floats and zero integers, for inputs whose shapes lack only the number of rows."""
    made = {}
    for key, tensor in call.inputs.items():
        dtype, sizes = tensor.dtype.base_dtype, tensor.shape.sizes
        if sizes is None or None in sizes[1:] or not (dtype.is_numeric or dtype.is_bool):
            raise ValueError(
                f"The input {key!r} is {dtype.name} of shape {tensor.shape}, so it needs an example: give {key}=FILE."
            )
        shape = [rows if size is None else size for size in sizes]
        made[key] = (np.random.default_rng(0).random(shape) * dtype.is_floating).astype(dtype.numpy)
    return made


def own_times(events: Sequence[Event]) -> Counter[Label]:
    """Nanoseconds by label. A loop that runs on the host is not charged for what runs inside it."""
    spent, enclosing = Counter[Label](), list[Event]()
    for event in events:
        while enclosing and enclosing[-1].end <= event.start:
            enclosing.pop()
        spent[event.label] += event.end - event.start
        if enclosing:
            spent[enclosing[-1].label] -= event.end - event.start
        enclosing.append(event)
    return spent


def _some(nodes: Sequence[str]) -> str:
    # Names come from the file, and must not steer the terminal.
    names = [name if name.isprintable() else ascii(name) for name in nodes]
    return ", ".join(names if len(names) <= 3 else [names[0], f"{len(names) - 2} more", names[-1]])


def _as_trace(event: Event, origin: int) -> dict[str, Any]:
    times = {"ts": (event.start - origin) / 1e3, "dur": (event.end - event.start) / 1e3}
    return {"name": event.label.what, "ph": "X", "pid": 0, "tid": 0, **times, "args": {"nodes": event.label.nodes}}
