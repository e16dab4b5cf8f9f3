"""Programs for two replicas. `python strategy_programs.py MODULE` prints what each gives on that module."""

import importlib
import json
import sys
import tempfile

import numpy as np

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def parts(strategy, value):
    return [np.asarray(part).tolist() for part in strategy.experimental_local_results(value)]


def failure(function):
    try:
        function()
    except Exception as error:
        return type(error).__name__


def numbered(tf, strategy, *values):
    return strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(values[context.replica_id_in_sync_group])
    )


@program
def values(tf, strategy, wrap):
    x = numbered(tf, strategy, [1.0, 2.0], [3.0, 5.0])
    y = wrap(lambda x: strategy.run(lambda x: x * 2, (x,)))(x)
    reduced = [strategy.reduce(op, y, axis).numpy().tolist() for op in ("SUM", "MEAN") for axis in (None, 0)]
    ids = strategy.run(wrap(lambda: tf.distribute.get_replica_context().replica_id_in_sync_group))
    return parts(strategy, y), reduced, strategy.gather(y, 0).numpy().tolist(), parts(strategy, ids)


@program
def collectives(tf, strategy, wrap):
    def step(x):
        replica = tf.distribute.get_replica_context()
        with tf.GradientTape() as tape:
            tape.watch(x)
            mean, whole = replica.all_reduce("MEAN", x * x), replica.all_gather(x, 0)
            loss = tf.reduce_sum(mean * x) + tf.reduce_sum(whole * [1.0, 2.0, 3.0, 4.0])
        total = replica.merge_call(lambda strategy, each: strategy.reduce("SUM", each, 0), (x,))
        return mean, whole, tape.gradient(loss, x), total

    return [parts(strategy, y) for y in strategy.run(wrap(step), (numbered(tf, strategy, [1.0, 2.0], [3.0, 5.0]),))]


@program
def variables(tf, strategy, wrap):
    results = []
    for synchronization in tf.VariableSynchronization.ON_WRITE, tf.VariableSynchronization.ON_READ:
        for name in "SUM", "MEAN", "ONLY_FIRST_REPLICA":
            with strategy.scope():
                v = tf.Variable(0.0, synchronization=synchronization, aggregation=tf.VariableAggregation[name])
            strategy.run(wrap(lambda x, v=v: v.assign_add(x) + 0), (numbered(tf, strategy, 1.0, 4.0),))
            results += [parts(strategy, v), float(wrap(lambda v=v: v + 0)())]
            v.assign(8.0)
            results += [float(v.numpy()), failure(lambda v=v: v.assign_add(1.0)), v.trainable]
    return results


@program
def updates_on_replicas(tf, strategy, wrap):
    with strategy.scope():
        total, source = tf.Variable(1.0), tf.Variable(2.0)

    def step():
        source.assign_add(1.0)
        strategy.extended.update(total, lambda own, other: own.assign_add(other), args=(source,))

    wrap(lambda: strategy.run(step))()
    return parts(strategy, total), total.synchronization.name


@program
def inner_functions_use_each_copy(tf, strategy, wrap):
    with strategy.scope():
        v = tf.Variable(0.0)
    add = tf.function(lambda x: v.assign_add(x) + 0)
    x = numbered(tf, strategy, 1.0, 4.0)
    return [parts(strategy, wrap(lambda: strategy.run(lambda x: add(x), (x,)))()) for _ in range(2)]


@program
def batches(tf, strategy, wrap):
    def counted(context):
        return tf.data.Dataset.range(5).batch(context.get_per_replica_batch_size(4))

    datasets = [
        *(strategy.experimental_distribute_dataset(tf.data.Dataset.range(n).batch(4)) for n in (5, 6, 7)),
        strategy.experimental_distribute_dataset(tf.data.Dataset.range(7).batch(3, drop_remainder=True)),
        strategy.distribute_datasets_from_function(counted),
    ]

    def total(dataset):
        result = tf.constant(0, tf.int64)
        for batch in dataset:
            result += strategy.reduce("SUM", batch, 0)
        return result

    first = wrap(lambda iterator: next(iterator))
    return [([parts(strategy, x) for x in d], int(wrap(total)(d)), parts(strategy, first(iter(d)))) for d in datasets]


@program
def training(tf, strategy, wrap):
    x, y = np.random.default_rng(0).normal(size=(2, 11, 3)).astype("float32")
    dataset = tf.data.Dataset.from_tensor_slices((np.arange(11) % 4, x, y)).batch(4)

    def train(strategy):
        with strategy.scope():
            weights = [tf.Variable(tf.ones([n, 3]), aggregation=tf.VariableAggregation.SUM) for n in (3, 4)]

        def step(ids, x, y):
            with tf.GradientTape() as tape:
                errors = tf.reduce_sum((x @ weights[0] + tf.gather(weights[1], ids) - y) ** 2, 1)
                loss = tf.nn.compute_average_loss(errors, global_batch_size=4)
                loss += tf.nn.scale_regularization_loss(tf.nn.l2_loss(weights[0]))
            dense, rows = tape.gradient(loss, weights)
            weights[0].assign_sub(0.1 * dense)
            weights[1].scatter_sub(tf.IndexedSlices(0.1 * rows.values, rows.indices))

        run = wrap(lambda batch: strategy.run(step, batch))
        for batch in strategy.experimental_distribute_dataset(dataset):
            run(batch)
        return np.concatenate([weight.numpy() for weight in weights])

    trained = train(strategy)
    np.testing.assert_allclose(trained, train(tf.distribute.OneDeviceStrategy("CPU:0")), atol=1e-6)
    return trained.tolist()


@program
def saving(tf, strategy, wrap):
    def make():
        model = tf.Module()
        model.weight = tf.Variable(2.0)
        model.count = tf.Variable(
            0.0, synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation.SUM
        )
        model.call = tf.function(lambda x: x * model.weight + model.count.assign_add(x))
        return model

    with strategy.scope():
        model, restored = make(), make()
    model.weight.assign(3.0)
    wrap(lambda x: strategy.run(lambda x: model.call(x), (x,)))(numbered(tf, strategy, 1.0, 4.0))
    with tempfile.TemporaryDirectory() as folder:
        tf.train.Checkpoint(model=restored).read(tf.train.Checkpoint(model=model).write(f"{folder}/checkpoint"))
        tf.saved_model.save(model, f"{folder}/model")
        loaded = tf.saved_model.load(f"{folder}/model")
    return parts(strategy, restored.weight), float(restored.count.numpy()), float(loaded.call(tf.constant(1.0)))


@program
def variables_made_on_replicas(tf, strategy, wrap):
    made = []

    def step(x):
        if not made:
            made.append(tf.Variable(tf.random.uniform([2]) + 1, name="weight"))
        return made[0] * x

    first, second = parts(strategy, strategy.run(wrap(step), (numbered(tf, strategy, 1.0, 2.0),)))
    return np.divide(second, first).tolist(), [copy.name for copy in made[0].values], made[0].values[1].device


@program
def generators(tf, strategy, wrap):
    with strategy.scope():
        generator = tf.random.Generator.from_seed(1)
    draw = wrap(lambda: generator.uniform([2]))
    return [parts(strategy, strategy.run(draw)) for _ in range(2)], draw().numpy().tolist()


@program
def mistakes(tf, strategy, wrap):
    def reduce_inside():
        return tf.function(lambda: tf.distribute.get_replica_context().all_reduce("SUM", 1.0))()

    def fail_after_meeting():
        tf.distribute.get_replica_context().merge_call(lambda strategy: None)
        raise KeyError("lost")

    def fail_in_meeting():
        tf.distribute.get_replica_context().merge_call(lambda strategy: {}[0])

    def meet_alone(x):
        if x:
            tf.distribute.get_replica_context().all_reduce("SUM", 1.0)

    flags = strategy.experimental_distribute_values_from_function(lambda context: context.replica_id_in_sync_group)
    return [
        *(failure(lambda f=f: strategy.run(f)) for f in (reduce_inside, fail_after_meeting, fail_in_meeting)),
        failure(lambda: strategy.run(meet_alone, (flags,))),
        failure(lambda: strategy.reduce("SUM", tf.constant(1.0), None)),
    ]


@program
def keras_fit(tf, strategy, wrap):
    if wrap is not tf.function:
        return None
    keras = tf.keras
    x, y = np.random.default_rng(0).normal(size=(2, 24, 3)).astype("float32")

    def fit(strategy):
        with strategy.scope():
            dense = keras.layers.Dense(3, kernel_initializer="identity")
            model = keras.Sequential([keras.Input([3]), dense, keras.layers.BatchNormalization(synchronized=True)])
            model.compile(keras.optimizers.SGD(0.1, momentum=0.5), "mse")
        model.fit(x, y, batch_size=8, shuffle=False, verbose=0)
        return np.concatenate([weight.ravel() for weight in model.get_weights()])

    trained = fit(strategy)
    np.testing.assert_allclose(trained, fit(tf.distribute.get_strategy()), atol=1e-5)
    return trained.tolist()


if __name__ == "__main__":
    tf = importlib.import_module(sys.argv[1])
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    mirrored = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    modes = {"eager": lambda function: function, "traced": tf.function}
    results = {f"{name} {mode}": run(tf, mirrored, modes[mode]) for name, run in PROGRAMS.items() for mode in modes}
    print(json.dumps(results))
