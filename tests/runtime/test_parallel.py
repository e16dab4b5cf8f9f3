"""The parallel device and collectives."""

import threading

import numpy as np
import pytest
from harness import floats

import rillet as tf
from rillet import errors, runtime


@pytest.fixture
def device(cpus):
    return runtime.ParallelDevice(cpus[:2])


@pytest.fixture(params=["eager", "traced"])
def wrap(request):
    return tf.function if request.param == "traced" else lambda function: function


def values(device, tensor):
    return [part.numpy().tolist() for part in device.unpack(tensor)]


def test_packing(device, cpus):
    one, two = tf.constant(1), runtime.copy_to_device(2, cpus[2])
    packed = device.pack([{"a": one, "b": [1.0, None]}, {"a": two, "b": [2.0, None]}])
    first, second = device.unpack(packed)
    assert first["a"] is one and second["a"] is two and second["b"] == [2, None] and second["b"][0].device == cpus[1]
    assert packed["a"].device == device.name and "CUSTOM:" in device.name
    assert '{"CPU:0": 1, "CPU:1": 2}' in str(packed["a"]) and '{"CPU:0": 1, "CPU:1": 2}' in repr(packed["a"])
    assert device.device_ids.dtype is tf.int32 and values(device, device.device_ids) == [0, 1]
    for error, action in [
        (ValueError, lambda: runtime.ParallelDevice([])),
        (errors.InvalidArgumentError, lambda: runtime.ParallelDevice(["GPU:0"])),
        (ValueError, lambda: device.pack([one])),
        (errors.InvalidArgumentError, lambda: device.pack([one])),
        (errors.InternalError, lambda: device.pack([1, 1.0])),
        (errors.InvalidArgumentError, lambda: device.pack([packed["a"], one])),
        (errors.InvalidArgumentError, lambda: device.unpack(one)),
        (errors.InvalidArgumentError, lambda: device.unpack(packed, count=3)),
        (NotImplementedError, tf.function(lambda: device.pack([one, one]))),
        (NotImplementedError, tf.function(lambda: device.unpack(packed))),
        (errors.UnimplementedError, packed["a"].numpy),
        (errors.UnimplementedError, lambda: runtime.copy_to_device(one, device)),
        (errors.UnimplementedError, lambda: runtime.copy_to_device(packed["a"], "CPU:0")),
        (errors.InvalidArgumentError, lambda: tf.experimental.dlpack.to_dlpack(packed["a"])),
        (errors.InternalError, lambda: packed["a"] + 1),
    ]:
        with pytest.raises(error):
            action()
    with pytest.raises(errors.InvalidArgumentError, match="pack"), device:
        packed["a"] + one
    with runtime.ParallelDevice(cpus[:2], share_inputs=True) as sharing:
        assert values(sharing, sharing.device_ids + one) == [1, 2]


def test_other_tasks_print_in_full():
    class Elsewhere(runtime.Device):
        pass

    device = runtime.ParallelDevice(["CPU:0", Elsewhere("/job:w/replica:0/task:1/device:CPU:0")])
    assert '"/job:w/replica:0/task:1/device:CPU:0": 2}' in str(device.pack([tf.constant(1), tf.constant(2)]))


def test_shapes_may_differ(device, wrap):
    sizes, ranks = device.pack([tf.range(1.0, 3), tf.range(1.0, 4)]), device.pack([1.0, tf.constant([2.0])])
    ids = device.device_ids
    assert sizes.shape.as_list() == [None]
    with device:
        assert values(device, wrap(lambda x: tf.reduce_sum(x[1:]) + tf.zeros([]))(sizes)) == [2, 5]
        assert values(device, ranks * 2) == [2, [4]]
        assert values(device, wrap(lambda x: x[ids])(sizes)) == [1, 2]
    with pytest.raises(errors.UnimplementedError):
        ranks.shape  # noqa: B018


def test_variables(device, cpus, wrap):
    with device:
        variable = tf.Variable(20.0)
        wrap(lambda delta: variable.assign_add(delta))(device.pack([3.0, -2.0]))
    assert values(device, variable) == [23, 18] and [x.device for x in device.unpack(variable)] == cpus[:2]
    assert variable.device == device.name and variable.shape == []


def test_a_function_is_traced_once_and_makes_parallel_variables(device):
    made = []

    @tf.function
    def count(x):
        if not made:
            made.append(tf.Variable(0))
        return made[0].assign_add(x)

    with device:
        results = [count(device.device_ids) for _ in range(3)]
    assert values(device, results[-1]) == [0, 3] and count.experimental_get_tracing_count() == 2


def test_collectives(device, wrap):
    def run(x):
        reduced = [runtime.all_reduce(x, how) for how in ("sum", "mean", "product", "max", "min")]
        others = runtime.all_gather(tf.fill([runtime.member_id() + 1], x)), runtime.broadcast(x, 1)
        return [*reduced, *others, runtime.group_size()]

    with device:
        results = wrap(run)(device.pack([7.0, 9.0]))
    assert [values(device, x) for x in results] == [[x, x] for x in (16, 8, 63, 9, 7, [7, 9, 9], 9, 2)]
    assert wrap(runtime.all_reduce)(tf.constant(3)) == 3


@pytest.mark.parametrize(
    ("collective", "expected"),
    [
        (runtime.all_reduce, [3, 3]),
        (lambda x: runtime.all_reduce(x, "mean"), [1.5, 1.5]),
        (lambda x: runtime.all_reduce(x, "product"), [27, 0]),
        (lambda x: runtime.all_reduce(x, "max"), [0, 3]),
        (lambda x: runtime.all_gather(x[None]) * [1.0, 10.0], [3, 30]),
        (runtime.broadcast, [3, 0]),
    ],
)
def test_gradients_of_collectives(device, wrap, collective, expected):
    x, weight = device.pack([0.0, 9.0]), device.pack([1.0, 2.0])
    with device:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = wrap(collective)(x) * weight
        assert values(device, tape.gradient(y, x)) == expected


def test_data_parallel_training_matches_one_device(device, wrap):
    def train(x, labels):
        def step():
            with tf.GradientTape() as tape:
                logits = tf.nn.gelu(x @ weights)
                loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
            weights.assign_sub(runtime.all_reduce(tape.gradient(loss, weights), "mean"))

        weights, step = tf.Variable(floats(3, 4)), wrap(step)
        for _ in range(3):
            step()
        return weights

    x, labels = floats(4, 3), np.arange(4)
    with device:
        first, second = values(device, train(device.pack([x[:2], x[2:]]), device.pack([labels[:2], labels[2:]])))
    assert first == second
    np.testing.assert_allclose(first, train(tf.constant(x), labels), atol=1e-5)


def test_nesting(device, cpus, wrap):
    outer = runtime.ParallelDevice([device, cpus[2]])
    x = outer.pack([device.pack([1.0, 2.0]), 3.0])
    with outer:
        inner, last = outer.unpack(wrap(lambda x: x * 3)(x))
    assert values(device, inner) == [3, 6] and last == 9 and last.device == cpus[2]


def test_components_run_at_once():
    barrier, device = threading.Barrier(3, timeout=20), runtime.ParallelDevice(["CPU:0"] * 3)
    with device:
        arrivals = tf.numpy_function(lambda: np.int32(barrier.wait()), [], tf.int32)
    assert sorted(values(device, arrivals)) == [0, 1, 2]


@pytest.mark.parametrize("culprit", [0, 1])
@pytest.mark.parametrize("others", ["loop", "wait"])
def test_a_failure_cancels_the_others(device, endless, culprit, others):
    @tf.function
    def run(x):
        tf.debugging.Assert(runtime.member_id() != culprit, ["culprit"])
        return runtime.all_reduce(x) if others == "wait" else endless(x + tf.cast(runtime.member_id(), tf.float32))

    with device:
        with pytest.raises(errors.InvalidArgumentError, match="culprit"):
            run(tf.constant(1.0))
        assert values(device, runtime.all_reduce(device.pack([1, 2]))) == [3, 3]


def test_components_must_agree(device):
    class Silent(runtime.Device):
        def execute(self, op, inputs, attrs):
            return []

    with pytest.raises(errors.InvalidArgumentError, match="same collective"), device:
        runtime.all_reduce(tf.range(device.device_ids + 1))
    with pytest.raises(errors.InternalError, match="without joining"), device:
        tf.function(lambda x: tf.cond(x > 0, lambda: runtime.all_reduce(x), lambda: x))(device.device_ids)
    uneven = runtime.ParallelDevice(["CPU:0", Silent("/job:w/replica:0/task:0/device:SILENT:0")])
    with pytest.raises(errors.InternalError, match="outputs"), uneven:
        tf.constant(1)


def test_under_an_executor(device):
    with runtime.Executor(asynchronous=True), device:
        variable = tf.Variable(1)
        variable.assign_add(runtime.all_reduce(device.device_ids + 1))
        assert values(device, variable) == [4, 4]
