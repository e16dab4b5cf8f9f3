"""What the tests on real Ray workers share. `test_cluster.py` runs them where there is no network but loopback."""

import isolation
import numpy as np

import rillet as tf
from rillet import runtime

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


def three_workers():
    return runtime.connect_to_cluster(workers=3, threads=1, timeout=300)
