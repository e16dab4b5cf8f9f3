import pytest
from served_model import KINDS, Model, answers

import rillet as tf


@pytest.fixture
def cpus():
    """Three logical CPUs."""
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
    yield [f"/job:localhost/replica:0/task:0/device:CPU:{index}" for index in range(3)]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()])
    tf.config.experimental.set_device_policy(None)
    tf.config.set_soft_device_placement(True)


@pytest.fixture(scope="session")
def endless():
    """A compiled loop that ends only for a negative `x`."""

    @tf.function
    def loop(x):
        return tf.while_loop(lambda y: y >= 0, lambda y: (tf.sqrt(y + 1),), (x,))[0]

    loop(tf.constant(-1.0))
    return loop


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The folder of a SavedModel."""
    path, model = tmp_path_factory.mktemp("model"), Model()
    tf.saved_model.save(model, path, {kind: getattr(model, kind) for kind in KINDS})
    return path


@pytest.fixture(scope="module")
def served_answers(served):
    return answers(tf.saved_model.load(served))
