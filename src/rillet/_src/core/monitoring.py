"""Metrics: named counters, gauges and histograms, each with one cell for each tuple of labels."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
import re
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

from rillet._src.core.extras import require
from rillet._src.core.sharing import Lock
from rillet._src.core.text import as_text

_MOST_LABELS = 2
_LARGEST = sys.float_info.max

_serials = itertools.count()
_alive: dict[int, weakref.ref[Metric[Any]]] = {}


class CounterCell:
    def __init__(self) -> None:
        self._total, self._lock = 0, Lock()

    def increase_by(self, value: int) -> None:
        step = operator.index(value)
        if step < 0:
            raise ValueError(f"A counter only grows, so it cannot be increased by {value}. Use a gauge.")
        with self._lock:
            self._total += step

    def value(self) -> int:
        return self._total


class GaugeCell:
    def __init__(self, initial: Any, check: Callable[[Any], Any]) -> None:
        self._value, self._check = initial, check

    def set(self, value: Any) -> None:
        self._value = self._check(value)

    def value(self) -> Any:
        return self._value


class Histogram(NamedTuple):
    """`bucket[i]` counts the values below `bucket_limit[i]` that no earlier bucket holds."""

    min: float
    max: float
    num: int
    sum: float
    sum_squares: float
    bucket_limit: list[float]
    bucket: list[int]


class ExponentialBuckets:
    """The limits `scale * growth_factor**i` for `i` below `bucket_count`, and then the largest double."""

    def __init__(self, scale: float, growth_factor: float, bucket_count: int) -> None:
        if not (scale > 0 and growth_factor > 1 and bucket_count > 0):
            raise ValueError(
                "Buckets need `scale` > 0, `growth_factor` > 1 and `bucket_count` > 0, "
                f"but got {scale}, {growth_factor} and {bucket_count}."
            )
        limits = itertools.accumulate([growth_factor] * (bucket_count - 1), operator.mul, initial=float(scale))
        self.limits = (*(limit for limit in limits if limit < _LARGEST), _LARGEST)


class SamplerCell:
    def __init__(self, limits: tuple[float, ...]) -> None:
        self._limits, self._counts, self._lock = limits, [0] * len(limits), Lock()
        self._min, self._max, self._sum, self._sum_squares = _LARGEST, -_LARGEST, 0.0, 0.0

    def add(self, value: float) -> None:
        value = math.fsum([value])  # Unlike `float`, it refuses text.
        with self._lock:
            self._counts[bisect.bisect_right(self._limits, value, hi=len(self._limits) - 1)] += 1
            self._min, self._max = min(self._min, value), max(self._max, value)
            self._sum += value
            self._sum_squares += value * value

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Adds the seconds that its block takes, unless that fails."""
        start = time.perf_counter()
        yield
        self.add(time.perf_counter() - start)

    def value(self) -> Histogram:
        with self._lock:
            counts = list(self._counts)
            return Histogram(self._min, self._max, sum(counts), self._sum, self._sum_squares, [*self._limits], counts)


Cell = TypeVar("Cell")


class Metric(Generic[Cell]):
    """It is collected for as long as something refers to it. Its cells outlive it."""

    def __init__(self, name: str, description: str, *labels: str) -> None:
        if len(labels) > _MOST_LABELS:
            raise ValueError(f"A metric has at most {_MOST_LABELS} labels, but {name!r} has {list(labels)}.")
        self.name, self.description, self.labels = as_text(name), as_text(description), tuple(map(as_text, labels))
        self._cells: dict[tuple[str, ...], Cell] = {}
        serial, forget = next(_serials), _alive.pop
        _alive[serial] = weakref.ref(self, lambda _: forget(serial))

    def _new_cell(self) -> Cell:
        raise NotImplementedError

    def get_cell(self, *labels: str) -> Cell:
        """The cell for these values of the labels."""
        if len(labels) != len(self.labels):
            raise ValueError(f"{self.name!r} needs a value for each of {list(self.labels)}, but got {list(labels)}.")
        key = tuple(map(as_text, labels))
        return self._cells.get(key) or self._cells.setdefault(key, self._new_cell())

    def values(self) -> dict[tuple[str, ...], Any]:
        """The value of each cell, by its labels."""
        cells: dict[tuple[str, ...], Any] = self._cells.copy()
        return {labels: cell.value() for labels, cell in cells.items()}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


def _truth(value: Any) -> bool:
    if value not in (False, True):
        raise TypeError(f"Expected True or False, but got {value!r}.")
    return bool(value)


class Counter(Metric[CounterCell]):
    """An integer that starts at 0 and only grows."""

    def _new_cell(self) -> CounterCell:
        return CounterCell()


class IntGauge(Metric[GaugeCell]):
    """The last integer that was set, at first 0."""

    def _new_cell(self) -> GaugeCell:
        return GaugeCell(0, operator.index)


class StringGauge(Metric[GaugeCell]):
    """The last string that was set, at first empty."""

    def _new_cell(self) -> GaugeCell:
        return GaugeCell("", as_text)


class BoolGauge(Metric[GaugeCell]):
    """The last truth value that was set, at first false."""

    def _new_cell(self) -> GaugeCell:
        return GaugeCell(False, _truth)


class Sampler(Metric[SamplerCell]):
    """A histogram of the numbers that were added."""

    def __init__(self, name: str, buckets: ExponentialBuckets, description: str, *labels: str) -> None:
        self._limits = buckets.limits
        super().__init__(name, description, *labels)

    def _new_cell(self) -> SamplerCell:
        return SamplerCell(self._limits)


def collect() -> dict[str, Metric[Any]]:
    """The metrics that exist, by name. Of several with one name, it has the oldest."""
    metrics = [reference() for reference in _alive.copy().values()]
    return {metric.name: metric for metric in reversed(metrics) if metric is not None}


def _exposed(name: str) -> str:
    return re.sub(r"^(?=\d|$)", "_", re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_"))


class PrometheusCollector:
    """Shows every metric to a registry of prometheus_client, with `/a/b` named `a_b`."""

    def __init__(self) -> None:
        self._families = require("prometheus_client.core")

    def collect(self) -> list[Any]:
        by_name = {_exposed(name): metric for name, metric in collect().items()}
        return [self._family(name, by_name[name]) for name in sorted(by_name)]

    def _family(self, name: str, metric: Metric[Any]) -> Any:
        kinds = {Counter: "Counter", Sampler: "Histogram", StringGauge: "Info", Metric: "Gauge"}
        kind = next(kind for base, kind in kinds.items() if isinstance(metric, base))
        family = getattr(self._families, f"{kind}MetricFamily")(
            name, metric.description, labels=list(map(_exposed, metric.labels))
        )
        for labels, value in metric.values().items():
            if isinstance(value, Histogram):
                limits = [*map(repr, value.bucket_limit[:-1]), "+Inf"]
                family.add_metric(labels, list(zip(limits, itertools.accumulate(value.bucket))), value.sum)
            else:
                family.add_metric(labels, {"value": value} if isinstance(value, str) else float(value))
        return family


# What the runtime reports.
traces = Counter("/rillet/traces", "Traces of Python functions.")
programs = Counter("/rillet/programs", "Programs that calls with new shapes needed.", "engine", "source")
compile_seconds = Sampler(
    "/rillet/compile_seconds", ExponentialBuckets(0.001, 2, 18), "The time to compile a program.", "engine"
)
