"""Counters, gauges and histograms: the runtime's, and your own."""

from rillet._src.core.monitoring import (
    BoolGauge,
    Counter,
    ExponentialBuckets,
    Histogram,
    IntGauge,
    PrometheusCollector,
    Sampler,
    StringGauge,
    collect,
)
