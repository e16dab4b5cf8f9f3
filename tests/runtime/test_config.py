import copy
import logging
import subprocess
import sys
import time

import pytest

import rillet as tf
from rillet._src.core import settings


def run(script):
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result


def test_setting_threads_does_not_load_llvm():
    run("""
import sys, rillet as tf
tf.config.threading.set_intra_op_parallelism_threads(3)
tf.config.threading.set_inter_op_parallelism_threads(2)
assert not tf.config.list_physical_devices("GPU") and "llvmlite" not in sys.modules
from rillet._src.backends.cpu import entry
assert entry.threads() == 3 == tf.config.threading.get_intra_op_parallelism_threads()
tf.config.threading.set_intra_op_parallelism_threads(1)
assert entry.threads() == 1
""")
    with pytest.raises(ValueError, match="-1"):
        tf.config.threading.set_intra_op_parallelism_threads(-1)


def test_new_threads_enter_graph_mode_and_share_the_global_graph():
    run("""
import rillet as tf
from concurrent.futures import ThreadPoolExecutor
tf.compat.v1.disable_v2_behavior()
shape = tf.compat.v1.placeholder(tf.float32, [None, 3]).get_shape()
assert (shape[0].value, shape[1].value) == (None, 3) and tf.zeros([shape[1], 2 * shape[1]]).shape == [3, 6]
pool = ThreadPoolExecutor(1)
for _ in range(2):
    assert pool.submit(tf.constant, 1).result().graph is tf.compat.v1.get_default_graph()
    tf.compat.v1.reset_default_graph()
graph = tf.compat.v1.get_default_graph()
pool.submit(tf.compat.v1.reset_default_graph).result()
assert pool.submit(tf.constant, 1).result().graph is not graph is tf.compat.v1.get_default_graph()
tf.compat.v1.enable_v2_behavior()
assert tf.executing_eagerly() and ThreadPoolExecutor(1).submit(tf.executing_eagerly).result()
""")


@pytest.mark.parametrize(
    "expression",
    """s[0].value; [d.value for d in s]; s[1:][0].value; str(s); s; s[1] * s[2]; 2 * s[0]; 5 - s[1]; s[2] // 2
    s[0] == 3; s[0] != 3; s[1] < 4; bool(s[0]); s[0].merge_with(3); s[1].is_compatible_with(4); s.as_list()
    tf.TensorShape(None)[0]; tf.reshape(x, [-1, s[1] * s[2]]).shape; tf.zeros(s[1:]).shape; tf.nn.softmax(x).shape
    tf.compat.v1.placeholder(tf.float32, [s[0], s[1]]).shape; tf.tensordot(x, x, [[2], [2]]).shape
    isinstance(s[1], tf.compat.v1.Dimension); tf.split(x, s[2], 2)[0].shape; f"{s[0]} {s[1]}"; copy.deepcopy(s[1])
    """.replace("\n", ";")
    .strip("; ")
    .split(";"),
)
def test_shapes_of_tensorflow_1(tensorflow, expression):
    def value(tf):
        tf.compat.v1.disable_v2_tensorshape()
        try:
            with tf.Graph().as_default():
                x = tf.compat.v1.placeholder(tf.float32, [None, 3, 4])
                return repr(eval(expression, {"tf": tf, "copy": copy, "x": x, "s": x.shape}))
        finally:
            tf.compat.v1.enable_v2_tensorshape()

    assert value(tf) == value(tensorflow)


def test_devices_are_named_as_in_tensorflow(tensorflow):
    for name in "list_physical_devices", "list_logical_devices", "get_visible_devices":
        assert getattr(tf.config, name)("CPU") == getattr(tensorflow.config, name)("CPU")
    with pytest.raises(ValueError, match="no device"):
        tf.config.set_visible_devices([tf.config.PhysicalDevice("/physical_device:GPU:7", "GPU")])


def test_determinism_needs_seeds(monkeypatch):
    monkeypatch.setattr(settings, "determinism", False)
    tf.random.set_seed(None)
    tf.config.experimental.enable_op_determinism()
    for call in lambda: tf.random.normal([1]), tf.random.Generator.from_non_deterministic_state:
        with pytest.raises(RuntimeError, match="seed"):
            call()
    with pytest.raises(tf.errors.FailedPreconditionError):
        tf.timestamp()
    assert tf.random.normal([1], seed=1).shape == [1]


def test_timestamp_is_read_on_each_call():
    now = tf.function(lambda: tf.timestamp())
    assert float(now()) <= time.time() <= float(now())


def test_logging(caplog):
    with caplog.at_level(logging.NOTSET, "rillet"):
        tf.get_logger().setLevel("ERROR")
        tf.compat.v1.logging.info("hidden")
        tf.compat.v1.logging.set_verbosity(tf.compat.v1.logging.INFO)
        tf.compat.v1.logging.info("step %d", 3)
    assert caplog.messages == ["step 3"]


def test_small_eager_ops_load_no_compiler():
    run("""
import sys, rillet as tf
assert tf.add([1.0], [2.0]) == 3 and "llvmlite" not in sys.modules
""")
