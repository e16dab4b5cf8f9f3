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
