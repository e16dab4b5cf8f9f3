"""Executors and cancellation."""

import copy
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rillet as tf
from rillet import errors, runtime

M = [[1.0, 2.0], [3.0, 4.0]]
SQUARE = [[7, 10], [15, 22]]


@pytest.fixture
def asynchronous():
    tf.config.experimental.set_synchronous_execution(False)
    yield runtime.current_executor()
    tf.experimental.async_clear_error()
    tf.config.experimental.set_synchronous_execution(True)


def after(event):
    """An op that holds up its executor."""
    return tf.numpy_function(lambda: np.bool_(event.wait(10)), [], tf.bool)


def bad_product():
    return tf.raw_ops.MatMul(a=M, b=tf.ones([3, 2]))


def test_ops_return_before_they_run(asynchronous):
    release, variable, square = threading.Event(), tf.Variable(M), tf.function(lambda x: x @ x)
    waited = after(release)
    first = tf.nn.softmax(tf.reduce_sum(tf.matmul(variable, variable), 0))
    second = square(variable)
    variable.assign(second)
    variable.assign_add(tf.ones([2, 2]))
    assert first.shape == [2] and first.dtype is tf.float32
    release.set()
    assert waited and second.numpy().tolist() == SQUARE and variable.numpy().tolist() == [[8, 11], [16, 23]]
    assert "22." in repr(second) and second.device == tf.constant(1).device


def test_each_thread_has_its_own(asynchronous):
    assert not tf.config.experimental.get_synchronous_execution()
    pending = tf.matmul(M, M)
    with ThreadPoolExecutor() as pool:
        assert pool.submit(tf.config.experimental.get_synchronous_execution).result()
        assert pool.submit(lambda: (pending + 0).numpy().tolist()).result() == SQUARE


def test_the_limit_blocks():
    release, submitted = threading.Event(), []

    def submit():
        with runtime.Executor(asynchronous=True, in_flight_limit=2):
            after(release)
            for _ in range(3):
                submitted.append(tf.negative(1.0))

    thread = threading.Thread(target=submit)
    thread.start()
    while not submitted:
        time.sleep(0.01)
    time.sleep(0.05)
    assert len(submitted) == 1
    release.set()
    thread.join()
    assert submitted == [-1] * 3


def test_an_error_poisons_until_it_is_cleared(asynchronous):
    release, variable, refused = threading.Event(), tf.Variable(1), pytest.raises(errors.InvalidArgumentError)
    with refused:
        tf.add(tf.constant(1), tf.constant(1.0))
    earlier = tf.matmul(M, M)
    after(release)
    failed, dropped = bad_product(), tf.negative(1.0)
    variable.assign(2)
    release.set()
    for action in failed.numpy, asynchronous.wait, asynchronous.wait, dropped.numpy, lambda: tf.negative(1.0):
        with pytest.raises(errors.InvalidArgumentError, match="MatMul"):
            action()
    tf.experimental.async_clear_error()
    assert tf.negative(1.0) == -1 and earlier.numpy().tolist() == SQUARE and variable == 1
    with refused:
        failed.numpy()


def test_training_gives_the_same_result(cpus):
    def train():
        weights, x = tf.Variable(M), tf.constant(M)
        for step in range(6):
            with tf.device(cpus[step % 2]), tf.GradientTape() as tape:
                loss = tf.reduce_mean(activate(x @ weights)[0] ** 2)
            weights.assign_sub(0.1 * tape.gradient(loss, weights))
        return weights

    activate = tf.function(tf.nn.softplus)
    with runtime.Executor(asynchronous=True, in_flight_limit=1):
        weights = train()
    np.testing.assert_allclose(weights, train(), rtol=1e-6)


def test_async_scope():
    with tf.experimental.async_scope(), pytest.raises(errors.InvalidArgumentError):
        bad_product()
    release = threading.Event()
    with runtime.Executor(asynchronous=True):
        with pytest.raises(KeyError), tf.experimental.async_scope():
            waited = after(release)
            raise KeyError
        release.set()
        with pytest.raises(errors.InvalidArgumentError), tf.experimental.async_scope():
            bad_product()
        tf.experimental.async_clear_error()
    assert waited


def test_cancellation_is_for_good():
    manager, function, x = runtime.CancellationManager(), tf.function(lambda x: x + 1), tf.constant(1)
    cancelable = manager.get_cancelable_function(function)
    assert function(x) == cancelable(x) == 2 and not manager.is_cancelled
    manager.start_cancel()
    for _ in range(2):
        with pytest.raises(errors.CancelledError):
            cancelable(x)
    assert manager.is_cancelled and function(x) == 2


def with_a_host_op(x):
    return tf.while_loop(lambda y: y >= 0, lambda y: (tf.strings.to_number(tf.as_string(y)),), (x,))


@pytest.mark.parametrize("kind", ["compiled", "driven", "eager"])
def test_cancellation_ends_loops(endless, kind):
    loop = {"compiled": endless, "driven": tf.function(with_a_host_op), "eager": with_a_host_op}[kind]
    loop(tf.constant(-1.0))
    manager = runtime.CancellationManager()
    threading.Timer(0.2, manager.start_cancel).start()
    with pytest.raises(errors.CancelledError), manager:
        loop(tf.constant(1.0))
    assert endless(tf.constant(-2.0)) == -2


@pytest.mark.parametrize("where", ["here", "executor", "parallel"])
def test_ctrl_c_ends_a_compiled_loop(endless, where):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals go to the main thread")
    executor = runtime.Executor(asynchronous=where == "executor")
    scope = runtime.ParallelDevice(["CPU:0"] * 2) if where == "parallel" else executor
    old = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    try:
        with pytest.raises(KeyboardInterrupt), scope:
            endless(tf.constant(1.0))
    finally:
        signal.signal(signal.SIGINT, old)
    executor.clear_error()
    with executor:
        assert tf.negative(1.0) == -1


def test_what_bypasses_the_executor_waits_for_it(asynchronous, tmp_path):
    variable = tf.Variable(0)

    def late_increment():
        tf.numpy_function(lambda: time.sleep(0.03), [], [])
        variable.assign_add(1)

    late_increment()
    path = tf.train.Checkpoint(v=variable).write(tmp_path / "ckpt")
    assert tf.train.load_variable(path, "v/.ATTRIBUTES/VARIABLE_VALUE") == 1
    late_increment()
    assert copy.deepcopy(variable).numpy() == 2
    late_increment()
    assert "numpy=3" in repr(variable)
