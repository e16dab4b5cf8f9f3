"""Metrics, and what the runtime reports through them."""

import sys
from concurrent.futures import ThreadPoolExecutor

import prometheus_client
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rillet as tf
from rillet import monitoring

LARGEST = sys.float_info.max
KINDS = [
    monitoring.Counter,
    monitoring.IntGauge,
    monitoring.StringGauge,
    monitoring.BoolGauge,
    lambda name, *rest: monitoring.Sampler(name, monitoring.ExponentialBuckets(1, 2, 3), *rest),
]


@pytest.mark.parametrize("kind", KINDS)
def test_there_is_one_cell_for_each_tuple_of_up_to_two_labels(kind):
    for labels in [], ["a"], ["a", "b"]:
        metric = kind("/test/labels", "", *labels)
        assert metric.get_cell(*labels) is metric.get_cell(*labels)
        with pytest.raises(ValueError, match="needs a value for each"):
            metric.get_cell(*labels, "more")
    assert metric.get_cell("a", "b") is not metric.get_cell("b", "a")
    with pytest.raises(ValueError, match="at most 2"):
        kind("/test/labels", "", "a", "b", "c")


def test_counters_only_grow():
    cell = monitoring.Counter("/test/counter", "").get_cell()
    assert cell.value() == 0
    cell.increase_by(1)
    cell.increase_by(5)
    with pytest.raises(ValueError, match="-1"):
        cell.increase_by(-1)
    assert cell.value() == 6


@pytest.mark.parametrize(
    ("kind", "first", "last", "wrong"), [(KINDS[1], 0, -5, 0.5), (KINDS[2], "", "é", 1), (KINDS[3], False, True, "no")]
)
def test_gauges_keep_the_last_value(kind, first, last, wrong):
    cell = kind("/test/gauge", "").get_cell()
    assert cell.value() == first
    cell.set(last)
    with pytest.raises(TypeError):
        cell.set(wrong)
    assert cell.value() == last


def test_a_dropped_metric_leaves_the_collection_but_its_cells_work():
    first, second = monitoring.Counter("/test/dropped", ""), monitoring.Counter("/test/dropped", "")
    cell = first.get_cell()
    assert monitoring.collect()["/test/dropped"] is first
    del first
    assert monitoring.collect()["/test/dropped"] is second
    del second
    assert "/test/dropped" not in monitoring.collect()
    cell.increase_by(2)
    assert cell.value() == 2


def test_a_value_on_a_limit_goes_in_the_next_bucket():
    cell = KINDS[4]("/test/sampler", "").get_cell()
    assert cell.value() == (LARGEST, -LARGEST, 0, 0, 0, [1, 2, 4, LARGEST], [0, 0, 0, 0])
    for value in -1, 0.5, 1, 2, 3.9, 4, 100:
        cell.add(value)
    assert cell.value().bucket == [2, 1, 2, 2]
    cell.add(float("inf"))
    assert cell.value().bucket == [2, 1, 2, 3]


@given(values=st.lists(st.floats(-1e3, 1e3, width=32), min_size=1))
def test_histograms_are_tensorflows(tensorflow, values):
    from tensorflow.python.eager import monitoring as theirs

    metrics = [m.Sampler("/test/both", m.ExponentialBuckets(0.3, 1.7, 9), "") for m in (monitoring, theirs)]
    for metric in metrics:
        for value in values:
            metric.get_cell().add(value)
    mine, wanted = (metric.get_cell().value() for metric in metrics)
    for field, value in mine._asdict().items():
        assert value == pytest.approx(getattr(wanted, field) if field[0] != "b" else list(getattr(wanted, field)))


@pytest.mark.parametrize("arguments", [(0, 2, 3), (1, 1, 3), (1, 2, 0)])
def test_buckets_must_grow(arguments):
    with pytest.raises(ValueError, match="Buckets need"):
        monitoring.ExponentialBuckets(*arguments)


def test_threads_lose_no_update():
    counter, sampler = KINDS[0]("/test/threads", "", "row"), KINDS[4]("/test/samples", "")

    def work(_):
        for row in range(2000):
            counter.get_cell(str(row)).increase_by(1)
            sampler.get_cell().add(1)
            monitoring.collect()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert list(counter.values().values()) == [4] * 2000
    assert sampler.get_cell().value().sum == 8000


def test_prometheus_sees_every_kind():
    metrics = [kind(f"/test/kind-{index}", "Help.", "model") for index, kind in enumerate(KINDS)]
    counter, *gauges, sampler = (metric.get_cell("a") for metric in metrics)
    counter.increase_by(3)
    for gauge, value in zip(gauges, [7, "v1", True]):
        gauge.set(value)
    sampler.add(1.5)
    sampler.add(9)
    registry = prometheus_client.CollectorRegistry()
    registry.register(monitoring.PrometheusCollector())
    assert set(prometheus_client.generate_latest(registry).decode().splitlines()) >= {
        'test_kind_0_total{model="a"} 3.0',
        'test_kind_1{model="a"} 7.0',
        'test_kind_2_info{model="a",value="v1"} 1.0',
        'test_kind_3{model="a"} 1.0',
        'test_kind_4_bucket{le="2.0",model="a"} 1.0',
        'test_kind_4_bucket{le="+Inf",model="a"} 2.0',
        'test_kind_4_sum{model="a"} 10.5',
    }


def test_the_runtime_reports_traces_compilations_and_cache_hits():
    def reading():
        metrics = monitoring.collect()
        return [
            metrics["/rillet/traces"].get_cell().value(),
            metrics["/rillet/programs"].get_cell("graphdef", "compiled").value(),
            metrics["/rillet/programs"].get_cell("graphdef", "memory").value(),
            metrics["/rillet/compile_seconds"].get_cell("graphdef").value().num,
        ]

    function, inputs = tf.function(lambda x: x * 0.8123 - 4), [tf.ones([size]) for size in (30, 30, 40)]
    before = reading()
    for x in inputs:
        function(x)
    assert [now - then for now, then in zip(reading(), before)] == [2, 1, 1, 1]
