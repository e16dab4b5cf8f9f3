"""Remote devices, on real Ray workers."""

import gc
import os
import threading
import time

import numpy as np
import pytest
from workers import BIG, M, on, spin, task, three_workers, variable

import rillet as tf
from rillet import runtime


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with three_workers() as cluster:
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
