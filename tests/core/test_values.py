"""What one caller does to its own data or scopes does not reach another."""

import array
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rillet as tf


@pytest.mark.parametrize("view", [lambda buffer: buffer, memoryview])
def test_a_tensor_copies_a_buffer(view):
    buffer = array.array("f", [1, 2])
    tensor = tf.convert_to_tensor(view(buffer))
    buffer[0] = 9
    assert tensor.numpy().tolist() == [1, 2]


def test_threads_share_a_function_in_a_name_scope():
    entered, released = threading.Event(), threading.Event()

    @tf.name_scope("shared")
    def within(wait):
        wait()
        return tf.get_current_name_scope()

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(within, lambda: (entered.set(), released.wait()))
        entered.wait()
        assert within(lambda: (released.set(), first.exception())) == first.result() == "shared"


@pytest.mark.parametrize("dtype", [tf.experimental.float8_e4m3fn, tf.dtypes.experimental.float8_e5m2])
def test_floats_of_8_bits_are_stored_and_moved(tensorflow, tmp_path, dtype):
    stored = tf.Variable(tf.cast([0.3, -2.0], dtype))
    for values in stored.numpy(), stored.numpy()[:1]:
        assert (
            tf.make_tensor_proto(values).SerializeToString() == tensorflow.make_tensor_proto(values).SerializeToString()
        )
        assert tf.make_ndarray(tf.make_tensor_proto(values)).tolist() == values.tolist()
    path = tf.train.Checkpoint(stored=stored).write(str(tmp_path / "checkpoint"))
    stored.assign(tf.zeros([2], dtype))
    tf.train.Checkpoint(stored=stored).read(path)
    widened = tf.function(lambda x: tf.cast(tf.concat([stored[::-1], tf.saturate_cast(x, dtype)], 0), tf.float32))
    assert widened(tf.constant([1e6])).numpy().tolist() == [-2, 0.3125, dtype.max]
    with pytest.raises(tf.errors.InvalidArgumentError, match=dtype.name):
        stored + stored
