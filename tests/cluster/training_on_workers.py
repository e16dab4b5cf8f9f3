"""`MultiWorkerMirroredStrategy`, its inputs and its failures, on real Ray workers."""

import ctypes
import itertools
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import stored
import strategy_programs
from workers import spin, task, three_workers, variable

import rillet as tf
from rillet._src.cluster import wire


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with three_workers() as cluster:
        yield cluster


@pytest.fixture
def strategy(cluster):
    cluster.update(2)
    return tf.distribute.MultiWorkerMirroredStrategy()


@pytest.fixture
def local_replicas():
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return tf.distribute.MirroredStrategy()


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "traced"])
@pytest.mark.parametrize("name", sorted(set(strategy_programs.PROGRAMS) - {"batches", "variables_made_on_replicas"}))
def test_workers_do_what_local_replicas_do(strategy, local_replicas, name, wrap):
    """Those are compared with TensorFlow elsewhere. The programs that train also compare with one device."""
    both = strategy, local_replicas
    mine, expected = (tf.nest.flatten(strategy_programs.PROGRAMS[name](tf, each, wrap)) for each in both)
    assert mine == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "traced"])
def test_each_worker_reads_its_own_shard(strategy, cluster, wrap):
    def shard(context):
        numbers = tf.data.Dataset.range(5).shard(context.num_input_pipelines, context.input_pipeline_id).batch(2)
        return numbers.map(lambda x: (x, tf.numpy_function(lambda x: x * 0 + os.getpid(), [x], tf.int64)))

    def total(dataset):
        result = tf.constant(0, tf.int64)
        for numbers, _ in dataset:
            result += strategy.reduce("SUM", numbers, 0)
        return result

    dataset = strategy.distribute_datasets_from_function(shard)
    first, second = (device.status()["pid"] for device in cluster.devices)
    iterator, take = iter(dataset), wrap(lambda iterator: iterator.get_next())
    steps = [[strategy_programs.parts(strategy, x) for x in take(iterator)] for _ in range(2)]
    assert steps == [[[[0, 2], [1, 3]], [[first] * 2, [second] * 2]], [[[4], []], [[first], 0]]]
    with pytest.raises(tf.errors.OutOfRangeError):
        take(iterator)
    assert wrap(total)(dataset) == 10 and dataset.cardinality == 2


def numbers(count=11):
    return tf.data.Dataset.range(count)


def noisy(x):
    return tf.cast(x, tf.float32) + tf.random.uniform(tf.shape(x))


def text_lines(folder):
    for name in "ab":
        (folder / name).write_text("".join(f"{name}{line}\n" for line in range(5)))
    return tf.data.Dataset.list_files(str(folder / "[ab]"), seed=1).interleave(tf.data.TextLineDataset).batch(4)


def looked_up(_):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(np.arange(9), np.arange(9) * 3), -1)
    return numbers().map(table.lookup).batch(4)


def scaled_by_variable(_):
    scale = tf.Variable(np.int64(3))
    return numbers().map(lambda x: x * scale).batch(4)


READ_BY_WORKERS = {
    "partial batch": lambda _: numbers(9).batch(4),
    "own rows": lambda _: numbers(9).shuffle(9, seed=1).map(lambda x: {"x": [x, -x]}).batch(4).repeat(2).prefetch(2),
    "odd batches": lambda _: numbers().map(tf.square, 2).batch(3, drop_remainder=True).shuffle(2, seed=3),
    "seeded map": lambda _: numbers().map(lambda x: tf.random.uniform([], seed=1)).batch(4).repeat(2),
    "cached": lambda _: numbers().shuffle(11, seed=2).map(tf.square).batch(4).cache().repeat().take(5),
    "ragged": lambda _: numbers(7).map(tf.range).ragged_batch(4),
    "padded": lambda _: numbers(7).map(tf.range).padded_batch(4),
    "filtered": lambda _: numbers().flat_map(numbers).filter(lambda x: x % 2 == 0).batch(8),
    "with None": lambda _: numbers().batch(4).map(lambda x: (x, None)),
    "files": text_lines,
    "table": looked_up,
}
READ_BY_DRIVER = {
    "generator": lambda _: tf.data.Dataset.from_generator(lambda: range(7), tf.int32, []).batch(4),
    "python": lambda _: numbers().batch(4).map(lambda x: tf.ensure_shape(tf.py_function(abs, [x], tf.int64), [None])),
    "variable": scaled_by_variable,
    "inner shuffle": lambda _: numbers(4).flat_map(lambda x: numbers(x).shuffle(3, seed=1)).batch(4),
    "file cache": lambda folder: numbers().cache(str(folder / "cache")).batch(4),
}


def rows(strategy, distributed):
    """Each step's shares, as lists."""

    def listed(value):
        leaves = [x for x in tf.nest.flatten(value) if x is not None]
        return [x.to_list() if hasattr(x, "to_list") else x.numpy().tolist() for x in leaves]

    return [list(map(listed, strategy.experimental_local_results(step))) for step in distributed]


def readers(strategy, distributed):
    shares = strategy.experimental_local_results(next(iter(distributed)))
    return [tf.nest.flatten(share, expand_composites=True)[0].device for share in shares]


@pytest.mark.parametrize("name", [*READ_BY_WORKERS, *READ_BY_DRIVER])
def test_workers_get_the_shares_that_local_replicas_do(strategy, local_replicas, name, tmp_path):
    results = []
    for each in local_replicas, strategy:
        dataset = (READ_BY_WORKERS | READ_BY_DRIVER)[name](tmp_path)
        first, second = (each.experimental_distribute_dataset(dataset) for _ in range(2))
        results.append([first.cardinality, first.element_spec, *(rows(each, x) for x in (first, first, second))])
    assert results[0] == results[1]
    assert (readers(strategy, first) == [task(0), task(1)]) == (name in READ_BY_WORKERS)


UNSEEDED = {
    "shuffle": lambda: numbers(40).shuffle(40).batch(8),
    "own rows": lambda: numbers(40).shuffle(40).map(noisy).batch(8).prefetch(1),
    "permutation": lambda: numbers(1).map(lambda _: tf.random.shuffle(tf.range(40))).unbatch().batch(8),
    "mixed batches": lambda: numbers(40).batch(8).map(lambda x: noisy(tf.random.shuffle(x))),
    "endless": lambda: numbers(40).shuffle(40).repeat().batch(8),
}


@pytest.mark.parametrize("name", UNSEEDED)
def test_workers_agree_on_unseeded_orders(strategy, name):
    tf.random.set_seed(None)
    distributed = strategy.experimental_distribute_dataset(UNSEEDED[name]())
    assert readers(strategy, distributed) == [task(0), task(1)]  # That pass is left half read.
    epochs = [np.ravel(rows(strategy, itertools.islice(distributed, 5))) for _ in range(2)]
    assert not np.array_equal(*epochs)
    for epoch in epochs:
        assert sorted(epoch.astype(int)) == list(range(40))
        assert epoch.dtype.kind == "i" or len(set(np.round(epoch % 1, 4))) > 30


def test_an_endless_shuffle_goes_on_after_a_glance(strategy, local_replicas):
    results = []
    for each in local_replicas, strategy:
        distributed = each.experimental_distribute_dataset(numbers(12).shuffle(12, seed=1).batch(4).repeat())
        results.append([rows(each, itertools.islice(distributed, steps)) for steps in (1, 9)])
    assert results[0] == results[1]
    assert rows(strategy, itertools.islice(distributed, 3))[0] not in results[1][1]


def test_each_worker_maps_only_its_rows(strategy):
    def checked(x):
        tf.debugging.Assert(x != 2, ["bad row"])
        return x

    iterator = iter(strategy.experimental_distribute_dataset(numbers(8).map(checked).batch(4)))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)task:1.*bad row"):
        next(iterator)
    assert rows(strategy, iterator) == [[[[4, 5]], [[6, 7]]]]


def test_the_driver_reads_what_workers_cannot_find_or_are_told_not_to(strategy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The workers stay where they were.
    Path("only here").write_text("a\nb\n")
    lines = strategy.experimental_distribute_dataset(tf.data.TextLineDataset("only here").batch(2))
    assert rows(strategy, lines) == [[[[b"a"]], [[b"b"]]]]
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    unsharded = strategy.experimental_distribute_dataset(numbers().batch(4).with_options(options))
    assert task(0) not in readers(strategy, unsharded)


def test_shares_are_read_in_functions_and_resume_from_checkpoints(strategy, tmp_path):
    def distributed():
        return strategy.experimental_distribute_dataset(numbers(10).shuffle(10).map(tf.square).batch(4))

    @tf.function
    def total(dataset):
        result = tf.constant(0, tf.int64)
        for batch in dataset:
            result += strategy.reduce("SUM", batch, 0)
        return result

    tf.random.set_seed(None)
    old, new = distributed(), distributed()
    assert total(old) == 285
    iterator, resumed, take = iter(old), iter(new), tf.function(lambda iterator: next(iterator))
    take(iterator)
    tf.train.Checkpoint(data=resumed).read(tf.train.Checkpoint(data=iterator).write(tmp_path / "c")).assert_consumed()
    assert rows(strategy, resumed) == rows(strategy, [take(iterator), take(iterator)])
    assert rows(strategy, new) == rows(strategy, old)
    with pytest.raises(tf.errors.OutOfRangeError):
        take(iterator)


@pytest.mark.parametrize("name", READ_BY_WORKERS)
def test_workers_take_over_an_iterator_saved_on_the_driver(strategy, local_replicas, name, tmp_path):
    def iterate(each):
        distributed = each.experimental_distribute_dataset(READ_BY_WORKERS[name](tmp_path))
        return distributed, iter(distributed)

    def moved(source, target):
        path = tf.train.Checkpoint(data=source).write(tmp_path / "c")
        tf.train.Checkpoint(data=target).read(path).assert_consumed()

    for steps in range(3):
        (old, saved), (_, reference) = iterate(local_replicas), iterate(local_replicas)
        (new, resumed), (_, again) = iterate(strategy), iterate(strategy)
        rows(local_replicas, itertools.islice(saved, steps))
        for target in reference, resumed:
            moved(saved, target)
        moved(resumed, again)
        expected = rows(local_replicas, reference)
        assert rows(strategy, again) == rows(strategy, resumed) == expected
        if name not in ("seeded map", "cached"):
            rows(local_replicas, saved)
            assert rows(strategy, new) == rows(local_replicas, old)


@pytest.mark.parametrize("name", UNSEEDED)
def test_workers_take_over_unseeded_orders_in_an_earlier_trace(strategy, local_replicas, name, tmp_path):
    tf.random.set_seed(None)
    saved, resumed = (iter(x.experimental_distribute_dataset(UNSEEDED[name]())) for x in (local_replicas, strategy))
    take = tf.function(lambda: next(resumed))
    take()
    before = rows(local_replicas, itertools.islice(saved, 2))
    tf.train.Checkpoint(data=resumed).read(tf.train.Checkpoint(data=saved).write(tmp_path / "c")).assert_consumed()
    assert sorted(np.ravel(before + rows(strategy, [take(), take(), take()])).astype(int)) == list(range(40))


def test_an_iterator_of_the_first_release_resumes(strategy):
    stored.resumes_distributed(strategy)


@pytest.mark.parametrize("count", [20, 17])
def test_keras_fits_arrays_that_workers_read(strategy, local_replicas, count, monkeypatch):
    """Keras averages the replicas' means, so it differs from one device where the last shares are unequal."""
    x, y = np.random.default_rng(0).normal(size=(2, count, 20)).astype("float32")
    keras, sent = tf.keras, []

    def fitted(strategy):
        keras.utils.set_random_seed(0)
        with strategy.scope():
            model = keras.Sequential([keras.Input([20]), keras.layers.Dense(20)])
            model.compile("sgd", "mse")
        with monkeypatch.context() as patch:
            patch.setattr(wire, "packed", lambda array, packed=wire.packed: sent.append(array.shape) or packed(array))
            model.fit(x, y, batch_size=8, epochs=2, verbose=0)
        return model.get_weights()[0], model.predict(x, batch_size=8, verbose=0)

    for mine, theirs in zip(fitted(strategy), fitted(local_replicas if count % 2 else tf.distribute.get_strategy())):
        np.testing.assert_allclose(mine, theirs, atol=1e-5)
    assert sent and (4, 20) not in sent


def test_keras_fits_on_shards_as_on_one_device(strategy, cluster, monkeypatch):
    x, y = np.random.default_rng(0).normal(size=(2, 32, 20)).astype("float32")
    rows, keras = tf.data.Dataset.from_tensor_slices((x, y)), tf.keras

    def fitted(strategy, dataset):
        keras.utils.set_random_seed(0)
        with strategy.scope():
            model = keras.Sequential([keras.Input([20]), keras.layers.Dense(20, "tanh"), keras.layers.Dense(20)])
            model.compile("adam", "mse")
        model.fit(dataset, epochs=2, verbose=0, shuffle=False)
        return model

    expected = fitted(tf.distribute.get_strategy(), rows.batch(8))
    shards = strategy.distribute_datasets_from_function(
        lambda context: rows.shard(2, context.input_pipeline_id).batch(4)
    )
    model, requests = fitted(strategy, shards), []
    for mine, theirs in zip(model.get_weights(), expected.get_weights()):
        np.testing.assert_allclose(mine, theirs, atol=1e-5)
    np.testing.assert_allclose(model.predict(x, verbose=0), expected.predict(x, verbose=0), atol=1e-4)
    iterator, kind = iter(shards), type(cluster.devices[0].peer)
    monkeypatch.setattr(kind, "send", lambda *args, send=kind.send: requests.append(args[1]) or send(*args))
    model.train_function(iterator)
    assert [method for method in requests if method != "drop"] == ["run"] * 4  # Each reads, and then steps.


def test_a_worker_killed_mid_step_is_named(strategy, cluster, tmp_path):
    def step(steps):
        tf.io.write_file(str(tmp_path / "on"), "")
        return tf.distribute.get_replica_context().all_reduce("SUM", spin(steps))

    def kill():
        while not (tmp_path / "on").exists():
            time.sleep(0.02)
        time.sleep(0.5)
        killed.append(time.monotonic())
        os.kill(pid, signal.SIGKILL)

    run, pid, killed = tf.function(lambda steps: strategy.run(step, [steps])), cluster.devices[1].status()["pid"], []

    def steps(*counts):
        return strategy_programs.numbered(tf, strategy, *map(np.int64, counts))

    run(steps(1, 1))
    (tmp_path / "on").unlink()
    threading.Thread(target=kill, daemon=True).start()
    with pytest.raises(tf.errors.UnavailableError, match="task:1 has stopped"):
        run(steps(1, 2**62))
    assert time.monotonic() - killed[0] < 10
    assert variable(0, 1.0).numpy() == 1


def test_a_busy_worker_is_not_silent(strategy):
    def hold_the_interpreter(seconds):
        return np.float32(ctypes.PyDLL(None).sleep(int(seconds)) + 1)

    def step(seconds):
        one = tf.reshape(tf.numpy_function(hold_the_interpreter, [seconds], tf.float32), [])
        return tf.distribute.get_replica_context().all_reduce("SUM", one)

    seconds = strategy_programs.numbered(tf, strategy, 0, 11)  # Both the driver and the first worker wait.
    assert strategy_programs.parts(strategy, strategy.run(tf.function(step), [seconds])) == [2, 2]


def test_a_frozen_worker_is_named_and_replaced(strategy, cluster):
    def total(strategy):
        step = tf.function(lambda: tf.distribute.get_replica_context().all_reduce("SUM", tf.random.uniform([]) * 0 + 1))
        return lambda: strategy_programs.parts(strategy, strategy.run(step))

    step, kept, pid = total(strategy), variable(0, 5.0), cluster.devices[1].status()["pid"]
    assert step() == [2, 2]
    os.kill(pid, signal.SIGSTOP)
    try:
        with pytest.raises(tf.errors.UnavailableError, match="task:1 has been silent for 8 s"):
            step()
        assert kept.numpy() == 5
        cluster.update()
        assert total(tf.distribute.MultiWorkerMirroredStrategy())() == [2, 2]
        end = time.monotonic() + 60
        while Path(f"/proc/{pid}/exe").exists():
            assert time.monotonic() < end
            time.sleep(0.1)
    except BaseException:
        os.kill(pid, signal.SIGKILL)
        raise


def test_training_resumes_with_nothing_lost(strategy, cluster, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    import resume_training

    monkeypatch.setattr(resume_training, "STEPS", 50)
    expected = resume_training.train(cluster, tmp_path / "calm")
    resumed = resume_training.train(cluster, tmp_path / "rough", resume_training.killing_once(cluster, at=33))
    assert "task:1 has stopped" in capsys.readouterr().out
    for mine, theirs in zip(resumed, expected):
        np.testing.assert_array_equal(mine, theirs)
