"""Device names, logical CPUs, placement and custom devices."""

import logging

import pytest

import rillet as tf
from rillet import errors, runtime

TASK = "/job:localhost/replica:0/task:0"


def test_device_specs(tensorflow):
    def facts(tf):
        spec = tf.DeviceSpec.from_string("/job:ps/task:1/gpu:2")
        made = [spec, spec.replace(task=None, replica=0), tf.DeviceSpec(device_type="cpu"), tf.DeviceSpec()]
        made += [spec.make_merged_spec(tf.DeviceSpec(job="w", device_index=0)), spec.parse_from_string("/device:TPU:*")]
        with tf.Graph().as_default(), tf.device(spec):
            placed = tf.constant(1).device
        parts = [(s.to_string(), s.job, s.replica, s.task, s.device_type, s.device_index) for s in made]
        return parts, placed, len({*made, spec.replace()})

    assert facts(tf) == facts(tensorflow)


def test_tensors_report_their_device(cpus):
    assert [device.name for device in tf.config.list_logical_devices()] == [f"/device:CPU:{i}" for i in range(3)]
    double = tf.function(lambda x: x * 2)
    with tf.device("/cpu:1"):
        x, variable = tf.constant([1.0]), tf.Variable(2.0, name="v")
        made = [x, variable, x + 1, tf.zeros([1]), tf.shape(x), tf.random.normal([1]), double(x), variable.value()]
        with tf.device(tf.DeviceSpec(job="localhost")):
            made.append(tf.range(2))
        with tf.device("CPU:2"):
            assert tf.identity(x).device == cpus[2] and variable.value().device == cpus[1]
        with tf.device(None):
            assert (x + 1).device == cpus[0]
    assert {each.device for each in made} == {cpus[1]} and variable.name == "v:0"
    assert (x + 1).device == double(x).device == cpus[0] and variable.value().device == cpus[1]
    with tf.GradientTape() as tape:
        y = double(variable.assign_add(1.0) * x)
    assert y == 6 and tape.gradient(y, variable) == 2 and variable.numpy() == 3


def test_soft_placement(cpus):
    @tf.function
    def on_gpu():
        with tf.device("GPU:0"):
            return tf.constant(1) + 1

    for name in "GPU:0", "CPU:7":
        with tf.device(name):
            assert tf.constant(1).device == cpus[0]
    with pytest.raises(errors.InvalidArgumentError, match="worker"):
        tf.device("/job:worker")
    tf.config.set_soft_device_placement(False)
    for action in lambda: tf.device("GPU:0"), on_gpu:
        with pytest.raises(errors.InvalidArgumentError, match="GPU:0"):
            action()
    tf.config.set_soft_device_placement(True)
    assert on_gpu() == 2


@pytest.mark.parametrize(
    ("policy", "allowed"),
    [("silent", [1, 1.0]), ("warn", [1, 1.0]), ("explicit", []), ("silent_for_int32", [1])],
)
def test_policies(cpus, policy, allowed, caplog):
    assert tf.config.experimental.get_device_policy() == "silent"
    tf.config.experimental.set_device_policy(policy)
    for value in 1, 1.0:
        x = runtime.copy_to_device(value, "CPU:1")
        with caplog.at_level(logging.WARNING):
            if type(value) in map(type, allowed):
                assert -x == -1
            else:
                with pytest.raises(errors.InvalidArgumentError, match="CPU:1"):
                    tf.negative(x)
        assert -tf.identity(x) == -1
    assert len(caplog.records) == (2 if policy == "warn" else 0)
    with pytest.raises(ValueError):
        tf.config.experimental.set_device_policy("loud")


class Logging(runtime.Device):
    """Wraps ordinary tensors, and notes each op."""

    def __init__(self, name):
        super().__init__(name)
        self.log = []

    def copy_in(self, tensor):
        return runtime.DeviceTensor(self, tensor, tensor.dtype, tensor.shape)

    def execute(self, op, inputs, attrs):
        self.log.append(op.name)
        inner = [x.payload if x.device == self.name else x for x in inputs]
        return [self.copy_in(y) for y in runtime.find_device("CPU:0").execute(op, inner, attrs)]


@pytest.fixture
def custom():
    devices = [Logging(f"{TASK}/device:LOGGING:{index}") for index in range(2)]
    for device in devices:
        runtime.register_device(device)
    yield devices
    for device in devices:
        runtime.unregister_device(device)


def test_names_are_full_and_distinct(custom):
    with pytest.raises(errors.InvalidArgumentError):
        Logging("/device:CUSTOM:0")
    for name in custom[0].name, f"{TASK}/device:CPU:0":
        with pytest.raises(errors.AlreadyExistsError):
            runtime.register_device(Logging(name))


def test_ops_and_variables_on_a_custom_device(custom):
    device = custom[0]
    x = runtime.copy_to_device(3.0, device)
    assert x.device == device.name and device.log == [] and device.name in repr(x)
    with tf.device(device.name):
        y = x * x
        variable = tf.Variable(0.0, name="v")
    assert y.device == variable.device == device.name and y.payload == 9 and device.log[0] == "Mul"
    variable.assign(111.0)
    assert variable.value().payload == 111 and device.log[-2:] == ["AssignVariableOp", "ReadVariableOp"]
    function = tf.function(lambda x: x * variable + y)
    assert [function(tf.constant(2.0)).payload for _ in range(2)] == [231] * 2 and "PartitionedCall" in device.log[-1]
    with tf.GradientTape() as tape:
        z = tf.square(function(x))
    assert tape.gradient(z, variable).payload == 2 * 342 * 3 and variable.name == "v:0"


def test_placement_by_inputs(custom):
    first, second = (runtime.copy_to_device(1.0, device) for device in custom)
    assert (first + 1).device == custom[0].name
    with pytest.raises(errors.InvalidArgumentError, match=r"LOGGING:0.*LOGGING:1"):
        first + second
    with pytest.raises(errors.UnimplementedError, match="copied off"), tf.device("CPU:0"):
        first + 1
    custom[0].copy_out = lambda tensor: tensor.payload
    with tf.device("CPU:0"):
        assert (first + 1).device.endswith("CPU:0") and first.numpy() == 1
    assert runtime.copy_to_device(first, custom[1]).payload == 1
    custom[1].execute = lambda *_: []
    with pytest.raises(errors.InternalError, match="outputs"):
        tf.negative(second)
    del custom[1].execute
    custom[1].takes_unplaced_ops = False
    with pytest.raises(errors.InternalError, match="scope"):
        tf.negative(second)


def test_an_engine_block_keeps_the_device_scope(cpus):
    with tf.device("CPU:1"), runtime.tracing_engine("graphdef"):
        assert tf.function(lambda x: x * 2)(tf.constant(1.0)).device == cpus[1]
