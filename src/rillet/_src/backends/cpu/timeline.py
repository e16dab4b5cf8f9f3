"""Records when each kernel and host op runs."""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from rillet._src.backends.cpu import entry, machine
from rillet._src.core.specs import Array

_MOST_STEPS = 1 << 21


class Label(NamedTuple):
    what: str
    nodes: tuple[str, ...]


class Event(NamedTuple):
    label: Label
    start: int  # In nanoseconds.
    end: int


class Timeline:
    def __init__(self) -> None:
        self._labels: dict[int, Label] = {}  # By the address of the step.
        self._tables: list[Array] = []
        self._host: list[Event] = []
        self._native = np.zeros(machine.LOG_HEADER + machine.LOG_ENTRY * _MOST_STEPS, np.int64)
        read_clock = ctypes.CDLL("ucrtbase")._timespec64_get if os.name == "nt" else ctypes.CDLL(None).timespec_get
        clock = ctypes.cast(read_clock, ctypes.c_void_p).value
        self._native[1 : machine.LOG_HEADER] = _MOST_STEPS, clock or 0

    def add_table(self, table: Array, labels: Mapping[int, Label]) -> None:
        self._tables.append(table)
        self._labels.update({table.ctypes.data + table.itemsize * at: label for at, label in labels.items()})

    @contextmanager
    def on_host(self, label: Label) -> Iterator[None]:
        start = time.time_ns()
        yield
        self._host.append(Event(label, start, time.time_ns()))

    def take(self) -> list[Event]:
        """The events so far, in order, which are then forgotten."""
        rows = self._native[machine.LOG_HEADER :].reshape(-1, machine.LOG_ENTRY)[: self._native[0]].tolist()
        native = [
            Event(self._labels[at], a * 10**9 + b, c * 10**9 + d) for at, a, b, c, d in rows if at in self._labels
        ]
        events, self._host, self._native[0] = self._host + native, [], 0
        return sorted(events, key=lambda event: (event.start, -event.end))


active: Any = None


@contextmanager
def recording() -> Iterator[Timeline]:
    """Times one thread's calls of the functions that are first called inside."""
    global active
    timeline = active = Timeline()
    entry.set_log(timeline._native.ctypes.data)
    try:
        yield timeline
    finally:
        entry.set_log(0)
        active = None
