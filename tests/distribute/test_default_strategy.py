import numpy as np
import pytest

import rillet


def observe(tf):
    distribute = tf.distribute
    strategy, x, variable = distribute.get_strategy(), tf.constant([[1.0, 2.0], [3.0, 5.0]]), tf.Variable(1.0)

    def step(x):
        context = distribute.get_replica_context()
        outside = context.merge_call(lambda _: distribute.in_cross_replica_context())
        return [context.all_reduce("mean", x), context.replica_id_in_sync_group, outside, distribute.has_strategy()]

    with strategy.scope():
        in_scope = [distribute.has_strategy(), distribute.in_cross_replica_context()]
    strategy.extended.update(variable, lambda variable, delta: variable.assign_add(delta), args=(2.0,))
    batches = strategy.distribute_datasets_from_function(
        lambda context: tf.data.Dataset.range(3).batch(context.get_per_replica_batch_size(2))
    )
    found = [
        [strategy.num_replicas_in_sync, in_scope, variable, list(batches)],
        [strategy.run(step, args=(x,)), tf.function(lambda x: strategy.run(step, kwargs={"x": x}))(x)],
        [strategy.reduce(op, x, axis) for op in ("SUM", distribute.ReduceOp.MEAN) for axis in (None, 0, 1)],
        [strategy.gather(x, 0), strategy.experimental_local_results({"x": x})[0]["x"]],
    ]
    return [np.asarray(value).tolist() for value in tf.nest.flatten(found)]


def test_it_behaves_as_in_tensorflow(tensorflow):
    assert observe(rillet) == observe(tensorflow)


def test_strategies_for_several_machines_are_refused():
    with pytest.raises(NotImplementedError, match="TPUStrategy"):
        rillet.distribute.TPUStrategy()
