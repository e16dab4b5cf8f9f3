"""Tests on real Ray workers. `test_cluster.py` runs them where there is no network but loopback."""

import ctypes
import gc
import itertools
import os
import signal
import threading
import time
from pathlib import Path

import isolation
import numpy as np
import pytest
import stored
import strategy_programs

import rillet as tf
from rillet import runtime
from rillet._src.cluster import wire

assert isolation.is_isolated(), "Run this with tests/isolation.py."

M = np.float32([[1, 2], [3, 4]])
BIG = np.arange(400, dtype=np.float32).reshape(20, 20) / 100  # Too large to travel with a request's answer.


def task(number):
    return f"/job:worker/replica:0/task:{number}/device:CPU:0"


def on(number):
    return tf.device(f"/job:worker/task:{number}")


def variable(number, value):
    with on(number):
        return tf.Variable(value)


def spin(steps):
    return tf.while_loop(lambda i, x: i < steps, lambda i, x: (i + 1, tf.sin(x) + 1), (tf.constant(0, tf.int64), 0.0))[
        1
    ]


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with runtime.connect_to_cluster(workers=3, threads=1, timeout=300) as cluster:
        yield cluster


@pytest.fixture(params=["sync", "async"])
def either_executor(request):
    with runtime.Executor(asynchronous=request.param == "async"):
        yield


def test_a_loaded_model_stays_confined_on_a_worker(tmp_path):
    (tmp_path / "private").write_text("text")
    reader = tf.Module()
    reader.read = tf.function(lambda path, end: tf.io.read_file(path + end), [tf.TensorSpec([], tf.string)] * 2)
    tf.saved_model.save(reader, tmp_path / "model")
    read = tf.saved_model.load(tmp_path / "model").read
    with on(1):
        text = read(str(tmp_path / "private"), "")
        assert (text.device, text.numpy()) == (task(1), b"text")
        with pytest.raises(tf.errors.PermissionDeniedError):
            read(str(tmp_path), "/private").numpy()


@pytest.mark.usefixtures("either_executor")
class TestWithEitherExecutor:
    def test_copies_multiply_on_a_worker(self):
        a, b = (runtime.copy_to_device(M, task(1)) for _ in range(2))
        with on(1):
            product = tf.matmul(a, b)
        assert a.device == product.device == task(1)
        assert product.numpy().tolist() == [[7, 10], [15, 22]]
        assert (product + 1).device.startswith("/job:localhost")

    @pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["op", "function"])
    def test_inputs_come_from_other_tasks(self, wrap):
        with on(0):
            a = tf.identity(BIG) + 1
        with on(2):
            b = tf.identity(BIG) * 2
        with on(1):
            product = wrap(tf.matmul)(a, b)
        assert product.device == task(1)
        np.testing.assert_allclose(product, (BIG + 1) @ (BIG * 2), rtol=1e-5)

    def test_packed_variables_are_read_on_each_task(self):
        parts = [variable(number, number + 1.0) for number in range(3)]
        packed = runtime.pack_variables(parts)
        handle = packed.handle
        assert handle.device.endswith("COMPOSITE:0") and handle.shape == () and handle.dtype == tf.resource

        def total():
            values = []
            for number in range(3):
                with on(number):
                    values.append(packed.read_value())
            return tf.add_n(values)

        assert tf.function(total)() == total() == 6
        with on(2):
            packed.assign_add(10.0)
        assert [part.numpy() for part in parts] == [1, 2, 13]

    def test_a_function_spans_tasks_and_meets_each_pass_once(self):
        source, seen = variable(2, 2.0), []

        def graph_pass(function):
            if seen:
                raise tf.errors.InternalError(None, None, "It ran twice.")
            seen.append(function)

        @tf.function
        def double():
            value = source.read_value()
            with on(1):
                value = value * 2
            with on(0):
                return tf.identity(value)

        runtime.register_graph_pass(graph_pass)
        try:
            results = [double(), double()]
            assert [(x.numpy(), x.device) for x in results] == [(4.0, task(0))] * 2 and len(seen) == 1
        finally:
            runtime.unregister_graph_pass(graph_pass)

    @pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["ops", "function"])
    def test_tapes_work_across_tasks(self, wrap):
        def model(first, second, x):
            with on(0):
                hidden = tf.tanh(x @ first)
            with on(1):
                return tf.reduce_sum(hidden * second)

        weights, x = [variable(0, BIG / 50), variable(1, BIG)], tf.constant(BIG)
        with tf.GradientTape() as tape:
            loss = wrap(model)(*weights, x)
        hidden = np.tanh(BIG @ (BIG / 50))
        first, second = tape.gradient(loss, weights)
        assert loss.device == task(1)
        np.testing.assert_allclose(first, BIG.T @ (BIG * (1 - hidden**2)), rtol=1e-3, atol=1e-3)
        np.testing.assert_allclose(second, hidden, rtol=1e-5)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_failing_part_cancels_the_others(asynchronous):
    def fail():
        raise tf.errors.InternalError(None, None, "on purpose")

    @tf.function
    def both(steps):
        with on(1):
            endless = spin(steps)
        with on(2):
            return endless, tf.numpy_function(fail, [], tf.float32)

    with pytest.raises(tf.errors.InternalError, match=r"task:2.*on purpose"), runtime.Executor(asynchronous):
        both(tf.constant(2**62))
    with on(1):
        assert tf.constant(1) + 1 == 2


def test_a_function_that_names_tasks_runs_there_without_remote_inputs(cluster):
    @tf.function
    def process(x):
        with on(2):
            return tf.numpy_function(lambda x: np.int64(os.getpid()) + x, [x], tf.int64)

    assert [int(process(tf.constant(0, tf.int64))) for _ in range(3)] == [cluster.devices[2].status()["pid"]] * 3


def test_loops_and_branches_span_tasks():
    even, odd, local = variable(0, 0), variable(1, 0), tf.Variable(0)

    @tf.function
    def count(limit):
        for number in tf.range(limit):
            if number % 2 == 0:
                even.assign_add(number)
            else:
                odd.assign_add(even)
            local.assign_add(1)
        return even + odd + local

    assert count(tf.constant(5)) == 6 + 2 + 5


def test_values_of_each_kind_travel():
    values = [tf.constant([b"a\0", b""]), tf.cast(BIG, tf.bfloat16), tf.zeros((0, 3)), tf.constant(BIG) > 1]
    for value in values:
        with on(0):
            there = tf.identity(value)
        with on(1):
            further = tf.identity(there)
        assert further.dtype == value.dtype and np.array_equal(further.numpy(), value.numpy())
    with on(0):
        items = tf.TensorArray(tf.float32, 2).write(0, 1.0).write(1, 2.0)
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), -1)
        iterator = iter(tf.data.Dataset.range(3).map(lambda x: x * x))
    assert items.stack().numpy().tolist() == [1, 2]
    assert table.lookup(tf.constant(["a", "b"])).numpy().tolist() == [7, -1]
    assert [(int(x), x.device) for x in iterator] == [(0, task(0)), (1, task(0)), (4, task(0))]


def test_remote_variables_are_saved_and_restored(tmp_path):
    model = tf.Module()
    model.weight = variable(1, BIG)
    model.call = tf.function(lambda x: x * model.weight, input_signature=[tf.TensorSpec([])])
    path = tf.train.Checkpoint(model=model).save(tmp_path / "checkpoint")
    model.weight.assign(BIG * 0)
    tf.train.Checkpoint(model=model).restore(path).assert_consumed()
    tf.saved_model.save(model, tmp_path / "model")
    np.testing.assert_array_equal(tf.saved_model.load(tmp_path / "model").call(2.0), BIG * 2)


def test_a_first_version_save_on_one_task_is_seen_by_a_restore_on_another(tmp_path):
    @tf.function
    def through_a_file(x):
        with on(0):
            tf.raw_ops.Save(filename=str(tmp_path / "saved"), tensor_names=["x"], data=[x + 1])
        with on(1):
            return tf.raw_ops.Restore(file_pattern=str(tmp_path / "saved"), tensor_name="x", dt=tf.float32)

    assert [through_a_file(tf.constant(x)).numpy() for x in (1.0, 2.0, 3.0)] == [2, 3, 4]


def held_up(path):
    """A function that gives `BIG` once a file exists."""

    def wait():
        while not path.exists():
            time.sleep(0.01)
        return BIG

    return tf.function(lambda: tf.reshape(tf.numpy_function(wait, [], tf.float32), BIG.shape))


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["op", "function"])
def test_execution_waits_for_inputs_that_are_not_ready(wrap, tmp_path):
    multiply = wrap(tf.matmul)
    multiply(tf.constant(BIG), tf.constant(BIG))  # Tracing would wait for the inputs.
    with runtime.Executor(asynchronous=True):
        with on(0):
            a = held_up(tmp_path / "go")()
        with on(2):
            b = a * 2
        with on(1):
            product = multiply(a, b)
        (tmp_path / "go").touch()
        np.testing.assert_allclose(product, BIG @ BIG * 2, rtol=1e-5)
    assert product.device == task(1)


def test_an_async_scope_does_not_wait_for_remote_ops(tmp_path):
    def wait_for_file():
        while not (tmp_path / "go").exists():
            time.sleep(0.01)
        return np.float32(5)

    total = variable(0, 0.0)
    with tf.experimental.async_scope():
        with on(0):
            total.assign_add(tf.function(lambda: tf.reshape(tf.numpy_function(wait_for_file, [], tf.float32), []))())
        (tmp_path / "go").touch()
        assert total.numpy() == 5
    with pytest.raises(tf.errors.InvalidArgumentError, match="task:1"), tf.experimental.async_scope():
        with on(1):
            tf.gather([1.0], 5)
        reached = True
    assert reached


def test_mistakes_are_named():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"task:1.*MatMul"), on(1):
        tf.matmul(M, tf.ones((3, 2)))
    with pytest.raises(tf.errors.InvalidArgumentError, match="no device"), on(7):
        tf.constant(1)
    with on(0):
        x = tf.constant(BIG)
    with pytest.raises(tf.errors.InvalidArgumentError, match="task:0"):
        tf.experimental.dlpack.to_dlpack(x)
    tf.config.experimental.set_device_policy("explicit")
    try:
        with pytest.raises(tf.errors.InvalidArgumentError, match="task:0"), on(1):
            tf.negative(x)
    finally:
        tf.config.experimental.set_device_policy(None)
    with pytest.raises(tf.errors.InvalidArgumentError, match="different tasks"):
        runtime.pack_variables([variable(0, 1.0), variable(0, 2.0)])
    with pytest.raises(tf.errors.InvalidArgumentError, match="has parts only on"), on(2):
        runtime.pack_variables([variable(0, 1.0), variable(1, 2.0)]).read_value()
    for arguments in {"workers": 0}, {"workers": "10"}, {"job": "a/task:1"}, {"threads": 0}, {"silence": 0}:
        with pytest.raises(ValueError, match=next(iter(arguments))):
            runtime.connect_to_cluster(**arguments)


def test_dropped_tensors_are_freed(cluster):
    gc.collect()
    device = cluster.devices[1]
    before = device.status()["bytes"]
    with on(1):
        x = tf.ones((1000, 250)) + 1
    assert device.status()["bytes"] == before + 10**6
    del x
    end = time.monotonic() + 60
    while device.peer.ask("status")["bytes"] > before:  # Unlike `status`, this takes no dropped key along.
        assert time.monotonic() < end
        time.sleep(0.05)


@pytest.mark.parametrize("size", [1, 100_001])
def test_collectives_go_between_workers(cluster, size, monkeypatch):
    device = runtime.ParallelDevice([task(number) for number in range(3)])
    values = np.random.default_rng(0).normal(size=(3, size)).astype("float32")
    packed = device.pack(list(values))

    @tf.function
    def step(x):
        return runtime.all_reduce(x * 2, "mean"), runtime.all_gather(x), runtime.broadcast(x, 2), runtime.member_id()

    with monkeypatch.context() as patch, device:
        patch.setattr(type(cluster.devices[0]), "_read", None)  # The driver reads nothing.
        results, total = step(packed), runtime.all_reduce(packed)
    for rank, ((mean, whole, last, member), own) in enumerate(zip(device.unpack(results), device.unpack(total))):
        assert member == rank and mean.device == own.device == task(rank)
        np.testing.assert_allclose(mean, 2 * values.mean(0), atol=1e-6)
        np.testing.assert_array_equal(own, values[0] + values[1] + values[2])
        np.testing.assert_array_equal(whole, values.ravel())
        np.testing.assert_array_equal(last, values[2])


def test_collectives_that_cannot_meet_fail():
    device = runtime.ParallelDevice([task(0), task(1)])
    uneven, flags = device.pack([np.ones(1), np.ones(2)]), device.pack([True, False])
    with device:
        with pytest.raises(tf.errors.InvalidArgumentError, match="same collective"):
            runtime.all_reduce(uneven)
        with pytest.raises(tf.errors.InternalError, match="task:1 has ended without joining"):
            tf.function(lambda flag: tf.cond(flag, lambda: runtime.all_reduce(1.0), lambda: 0.0))(flags)
        total = runtime.all_reduce(tf.constant(1))
    assert device.unpack(total) == [2, 2]
    with runtime.ParallelDevice(["CPU:0", task(1)]), pytest.raises(tf.errors.InvalidArgumentError, match="every comp"):
        runtime.all_reduce(tf.constant(1))


# These change the cluster, so they come last.


@pytest.mark.parametrize("asynchronous", [False, True])
def test_updates_keep_what_they_can(cluster, asynchronous):
    local, kept, lost = tf.Variable(1.0), variable(0, 2.0), variable(2, 3.0)
    read = tf.function(lambda: lost + kept)
    with runtime.Executor(asynchronous):
        kept.assign_add(0.0)
        cluster.update(3)
        assert read() == 5
        with pytest.raises(tf.errors.UnavailableError, match=r"task:3.*127\.0\.0\.9"):
            cluster.update(["127.0.0.1"] * 3 + ["127.0.0.9"])
        assert read() == 5
        cluster.update(replace=[2])
    for use in lost.numpy, read:
        with (
            pytest.raises(tf.errors.UnavailableError, match="task:2 has been replaced"),
            runtime.Executor(asynchronous),
        ):
            use()
    with runtime.Executor(asynchronous):
        assert local + kept + variable(2, 4.0) == 7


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


def test_replacing_the_cluster_invalidates_names_and_closing_is_safe(tmp_path):
    local, old, errors = tf.Variable(1.0), variable(0, 2.0), []
    new = runtime.connect_to_cluster(job="other", timeout=300)
    for asynchronous in False, True:
        with pytest.raises(tf.errors.InvalidArgumentError, match="no device"), runtime.Executor(asynchronous), on(0):
            tf.constant(1)
        with pytest.raises(tf.errors.UnavailableError, match="task:0"), runtime.Executor(asynchronous):
            old.numpy()
    pid = new.devices[0].status()["pid"]

    def request():
        with tf.device("/job:other/task:0"), pytest.raises(tf.errors.UnavailableError) as caught:
            tf.function(lambda steps: (tf.io.write_file(str(tmp_path / "on"), ""), spin(steps))[1])(tf.constant(2**62))
        errors.append(caught.value)

    thread = threading.Thread(target=request, daemon=True)
    thread.start()
    while thread.is_alive() and not (tmp_path / "on").exists():
        time.sleep(0.02)
    with pytest.raises(tf.errors.UnavailableError, match="task:0"), runtime.Executor(asynchronous=True):
        with tf.device("/job:other/task:0"):
            held_up(tmp_path / "never")() + 1
        new.close()
    thread.join(60)
    assert len(errors) == 1 and local.numpy() == 1 and pid != os.getpid()
    assert not any("/job:" in device.name for device in tf.config.list_logical_devices())
