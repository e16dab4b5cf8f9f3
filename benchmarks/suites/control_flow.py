"""Python control flow on tensors: the time to convert and trace it, and to run it. And maps over rows."""

import itertools
import linecache

import numpy as np
from rows import Row, like_tensorflow

SOURCE = """
def search(x, limit):
    total = 0.0
    for i in tf.range(limit):
        if i % 2 == 0 and total < 1e6:
            continue
        for row in x:
            total += clip(tf.reduce_sum(row))
        if total < -1e6:
            break
    return total if total > 0 else -total


def clip(value):
    if value > 1:
        return 1.0
    return value
"""
DATA = np.random.default_rng(0).standard_normal((256, 32)).astype(np.float32)


def fresh(tf, numbers=itertools.count()):
    """New code each time, so that no conversion is cached."""
    number = next(numbers)
    name, source = f"<search {number}>", SOURCE.replace("1e6", str(1e6 + number))
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    namespace = {"tf": tf, "__name__": "search"}
    exec(compile(source, name, "exec"), namespace)
    return tf.function(namespace["search"])


def convert_and_trace(tf):
    def run():
        fresh(tf).get_concrete_function(tf.TensorSpec([256, 32]), tf.TensorSpec([], tf.int32))

    return run


def nested_loops(tf):
    search, x, limit = fresh(tf), tf.constant(DATA), tf.constant(10)
    return lambda: search(x, limit).numpy()


def per_example_gradients(tf):
    weights, x = tf.Variable(DATA[:32] / 8), tf.constant(DATA)

    def gradient(row):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.tanh(tf.tanh(row[None] @ weights) @ weights))
        return tape.gradient(loss, weights)

    function = tf.function(lambda x: tf.vectorized_map(gradient, x))
    return lambda: function(x).numpy()


def eager_jacobian(tf):
    weights, x = tf.constant(DATA[:32] / 8), tf.constant(DATA[:4])

    def run():
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.tanh(tf.tanh(x @ weights) @ weights)
        return tape.jacobian(y, x).numpy()

    return run


def numpy_function(tf):
    function, x = tf.function(lambda x: tf.numpy_function(np.sort, [x * 2], tf.float32) + 1), tf.constant(DATA[0])
    return lambda: function(x).numpy()


SETUPS = convert_and_trace, nested_loops, per_example_gradients, eager_jacobian, numpy_function
ROWS = [Row(setup.__name__.replace("_", " "), like_tensorflow(setup), aim=1.0) for setup in SETUPS]
