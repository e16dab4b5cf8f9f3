"""Traced steps whose replicas run at once."""

import threading

import numpy as np
import pytest

import rillet as tf
from rillet._src.core import settings
from rillet._src.runtime import side_by_side

X = np.random.default_rng(0).normal(size=(8, 6)).astype("float32")


@pytest.fixture
def strategy(monkeypatch):
    monkeypatch.setattr(settings, "logical_cpus", 2)
    monkeypatch.setattr(side_by_side, "_WORTH_A_THREAD", 1)
    old = tf.config.threading.get_intra_op_parallelism_threads()
    tf.config.threading.set_intra_op_parallelism_threads(1)
    yield tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    tf.config.threading.set_intra_op_parallelism_threads(old)


@pytest.fixture
def meetings(monkeypatch):
    """Has an item for each round whose parts were all running at one time."""
    found, run_together = [], side_by_side.run_together

    def watched(job, count):
        barrier = threading.Barrier(count, lambda: found.append(count))
        return run_together(lambda rank: (barrier.wait(60), job(rank))[1], count)

    monkeypatch.setattr(side_by_side, "run_together", watched)
    return found


def shares(strategy):
    return next(iter(strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors(X))))


def trained(strategy, form):
    tf.random.set_seed(1)
    with strategy.scope():
        weight = tf.Variable(np.eye(6, dtype="float32"), aggregation=tf.VariableAggregation.SUM)

    def replica(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.tanh(tf.nn.dropout(x, 0.3) @ weight) ** 2)
        weight.assign_sub(0.01 * tape.gradient(loss, weight))
        return loss

    def step(x):
        return strategy.reduce("SUM", strategy.run(replica, [x]), None)

    def loop(x):
        for _ in tf.range(3):
            step(x)
        return step(x)

    inner = tf.function(step)
    forms = {"step": step, "loop": loop, "call": lambda x: inner(x) + inner(x)}
    forms["branch"] = lambda x: tf.cond(weight[0, 0] < 9, lambda: step(x), lambda: 0.0)
    run = tf.function(forms[form])
    return np.concatenate([[run(shares(strategy)) for _ in range(2)], *(x.numpy().ravel() for x in weight.values)])


@pytest.mark.parametrize("form", ["step", "loop", "call", "branch"])
def test_replicas_run_at_once_with_the_same_results(strategy, meetings, form, monkeypatch):
    at_once, count = trained(strategy, form), len(meetings)
    assert count >= 2
    tf.config.threading.set_intra_op_parallelism_threads(3)
    np.testing.assert_array_equal(trained(strategy, form), at_once)
    tf.config.threading.set_intra_op_parallelism_threads(1)
    monkeypatch.setattr(side_by_side, "_WORTH_A_THREAD", 2**60)
    np.testing.assert_allclose(trained(strategy, form), at_once, rtol=1e-5, atol=1e-6)
    assert len(meetings) == count


def test_devices_take_turns_on_one_variable(strategy, meetings):
    @tf.function
    def both(first, second):
        for name, variable in ("CPU:0", first), ("CPU:1", second):
            with tf.device(name):
                variable.assign(variable * 2 + 1)

    def through(first, second):
        both.get_concrete_function(a, b)(first, second)

    a, b = tf.Variable(1.0), tf.Variable(2.0)
    through(a, b)
    assert (a.numpy(), b.numpy(), len(meetings)) == (3, 5, 1)
    through(a, a)
    assert (a.numpy(), len(meetings)) == (15, 1)


def test_replicas_with_other_effects_keep_their_order(strategy, meetings):
    seen = []
    tf.function(lambda x: strategy.run(lambda x: tf.numpy_function(seen.append, [x * 2], []), [x]))(shares(strategy))
    np.testing.assert_array_equal(np.concatenate(seen), X * 2)
    assert not meetings


def test_a_replica_that_fails_stops_the_step(strategy, meetings):
    total = tf.Variable(0.0)

    @tf.function
    def step(rows):
        picked = strategy.run(lambda row: tf.gather(X, row)[0] * 2, [rows])
        total.assign_add(strategy.reduce("SUM", picked, None))

    rows = strategy.experimental_distribute_values_from_function(
        lambda at: tf.constant(at.replica_id_in_sync_group * 9)
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="9"):
        step(rows)
    assert meetings and total.numpy() == 0


def test_results_do_not_alias_numpy_arguments(strategy, meetings):
    step, x = tf.function(lambda x: (x, strategy.run(lambda: x * 2).values)), X.copy()
    results = [step(x) for _ in range(2)]
    x[...] = 0
    np.testing.assert_array_equal(tf.nest.flatten(results), [X, 2 * X, 2 * X] * 2)
    assert len(meetings) == 2
