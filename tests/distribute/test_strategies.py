"""Logical devices are fixed once a process has run an op, so the programs run in processes of their own."""

import json
import os
import subprocess
import sys

import pytest
import strategy_programs

import rillet as tf


@pytest.fixture(scope="module")
def runs():
    environment = os.environ | {"KERAS_BACKEND": "tensorflow"}
    processes = [
        subprocess.Popen([sys.executable, strategy_programs.__file__, name], env=environment, stdout=subprocess.PIPE)
        for name in ("rillet", "tensorflow")
    ]
    return [json.loads(process.communicate()[0]) for process in processes]


@pytest.mark.parametrize("mode", ["eager", "traced"])
@pytest.mark.parametrize("name", strategy_programs.PROGRAMS)
def test_results_follow_tensorflow(runs, name, mode):
    found, expected = [results[f"{name} {mode}"] for results in runs]
    tf.nest.assert_same_structure(found, expected)
    assert tf.nest.flatten(found) == pytest.approx(tf.nest.flatten(expected), abs=1e-5)


def test_a_device_is_named_once():
    with pytest.raises(ValueError, match="each named once"):
        tf.distribute.MirroredStrategy(["CPU:0", "CPU:0"])


def test_a_dataset_must_be_batched():
    with pytest.raises(ValueError, match="must be batched"):
        tf.distribute.MirroredStrategy(["GPU:0", "GPU:1"]).experimental_distribute_dataset(tf.data.Dataset.range(4))


def test_sparse_and_ragged_batches_are_split():
    strategy = tf.distribute.MirroredStrategy(["GPU:0", "GPU:1"])
    rows = tf.ragged.constant([[1, 2], [], [3]])
    dataset = tf.data.Dataset.from_tensors({"ragged": rows, "sparse": rows.to_sparse()})
    [batch] = strategy.experimental_distribute_dataset(dataset)
    assert [part.to_list() for part in batch["ragged"].values] == [[[1, 2], []], [[3]]]
    assert [tf.sparse.to_dense(part).numpy().tolist() for part in batch["sparse"].values] == [
        [[1, 2], [0, 0]],
        [[3, 0]],
    ]


def test_a_trace_is_not_shared_by_distributed_arguments():
    strategy = tf.distribute.MirroredStrategy(["GPU:0", "GPU:1"])
    with strategy.scope():
        variables = [tf.Variable(1.0), tf.Variable(5.0)]
    increase = tf.function(lambda variable: variable.assign_add(1.0))
    for variable in variables:
        increase(variable)
    assert [[float(copy) for copy in variable.values] for variable in variables] == [[2, 2], [6, 6]]


def test_replicas_that_wait_end_when_the_first_never_comes():
    strategy = tf.distribute.MirroredStrategy(["GPU:0", "GPU:1", "GPU:2"])

    def step():
        replica = tf.distribute.get_replica_context()
        return replica.all_reduce("SUM", 1.0) if replica.replica_id_in_sync_group else None

    with pytest.raises(RuntimeError, match=r"only \[1, 2\]"):
        strategy.run(step)


def test_an_element_spec_is_an_input_signature():
    strategy = tf.distribute.MirroredStrategy(["GPU:0", "GPU:1"])
    rows = tf.data.Dataset.range(5).batch(4)
    for dataset in (
        strategy.experimental_distribute_dataset(rows),
        strategy.distribute_datasets_from_function(lambda context: rows),
    ):
        total = tf.function(lambda batch: strategy.reduce("SUM", batch, 0), input_signature=[dataset.element_spec])
        assert sum(map(total, dataset)) == 10


def test_a_session_runs_an_aggregated_update():
    strategy = tf.distribute.MirroredStrategy(["GPU:0", "GPU:1"])
    with tf.Graph().as_default(), tf.compat.v1.Session() as session, strategy.scope():
        variable = tf.Variable(1.0, aggregation=tf.VariableAggregation.SUM)
        updated = strategy.run(lambda: variable.assign_add(2.0))
        session.run(tf.compat.v1.global_variables_initializer())
        assert session.run(updated.values) == (5, 5)


def test_a_block_that_is_open_at_a_merge_stays_with_its_replica():
    strategy, marked = tf.distribute.MirroredStrategy(["GPU:0", "GPU:1"]), []

    def step(x):
        marked.append("_gradient_op_type" in tf.square(x).op.node_def.attr)
        with x.graph.gradient_override_map({"Square": "Identity"}):
            return tf.distribute.get_replica_context().all_reduce("SUM", x)

    tf.function(lambda x: strategy.run(step, [x])).get_concrete_function(tf.TensorSpec([]))
    assert marked == [False, False]
