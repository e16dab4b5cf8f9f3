"""Random convolutional networks, large enough for chains and threads, against their NumPy kernels."""

import os

import numpy as np
import pytest
from reference import on_numpy

import rillet as tf
from rillet._src.backends.cpu import entry

pytestmark = pytest.mark.usefixtures("guard_pages")

NETWORKS = int(os.environ.get("PROGRAMS", 8))


def layer(random, pool):
    """One more tensor, from the last ones. Every layer is smooth, so that rounding cannot change a gradient much."""
    x, kind = pool[-1], random.integers(10)
    depth, width = x.shape[-1], int(random.choice([3, 16, 24, 48, 64, 200]))

    def weights(*shape):
        return (random.standard_normal(shape) / np.prod(shape[:-1]) ** 0.5).astype(np.float32)

    def window():
        return [int(random.choice([1, 3, 3, 3, 5]))] * 2 if random.integers(4) else random.integers(1, 5, 2).tolist()

    if kind < 3:
        return tf.tanh(tf.nn.conv2d(x, weights(*window(), depth, width), 1 + (kind == 0), "SAME") + weights(1, width))
    if kind < 5:
        stride = int(random.choice([1, 1, 2]))
        wide = tf.nn.depthwise_conv2d(x, weights(*window(), depth, 1) * depth**0.5, [1, stride, stride, 1], "SAME")
        return tf.nn.conv2d(tf.nn.silu(wide), weights(1, 1, depth, width), 1, "VALID")
    if kind == 5:
        return x + tf.nn.conv2d(tf.tanh(x), weights(3, 3, depth, depth), 1, "SAME")
    if kind == 6:
        return tf.concat([tf.nn.avg_pool2d(x, 3, 1, "SAME"), tf.nn.conv2d(x, weights(3, 3, depth, 16), 1, "SAME")], -1)
    if kind == 7:
        mean, variance = tf.nn.moments(x, [0, 1, 2])
        return (x - mean) * tf.math.rsqrt(variance + 0.1)
    if kind == 8:
        return x * tf.sigmoid(tf.reduce_mean(x, [1, 2], keepdims=True) @ weights(depth, depth))
    return tf.pad(x, [[0, 0], *random.integers(0, 3, (2, 2)), [0, 0]], constant_values=0.5)


def network(seed, trains):
    def run(x, w):
        random = np.random.default_rng(seed)
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            pool = [tf.nn.conv2d(x, w, 1, "SAME")]
            for _ in range(5):
                pool.append(layer(random, pool))
        return [pool[-1], pool[random.integers(6)], *(tape.gradient(pool[-1], [x, w], pool[-1]) if trains else ())]

    return run


@pytest.fixture
def threads():
    before = entry.threads()
    yield entry.set_threads
    entry.set_threads(before)


@pytest.mark.parametrize("seed", range(NETWORKS))
def test_random_network(seed, threads):
    random = np.random.default_rng([seed, 1])
    batch, depth, width = random.choice([1, 1, 2, 5, 8]), random.choice([3, 32, 40]), random.choice([16, 32, 70])
    x = random.standard_normal((batch, *random.integers(7, 60 // batch**0.5, 2), depth), np.float32)
    w = random.standard_normal((3, 3, depth, width), np.float32) / (9 * int(depth)) ** 0.5
    function, results = network(seed, trains=seed % 3 == 0), []
    signature = [tf.TensorSpec(x.shape if seed % 2 else [None, None, None, depth]), tf.TensorSpec(w.shape)]
    for count in 1, random.choice([2, 3, 5, 16]):
        threads(int(count))
        results.append([y.numpy() for y in tf.function(function, signature, autograph=False)(x, w)])
    for first, second, wanted in zip(*results, on_numpy(function, x, w), strict=True):
        assert first.tobytes() == second.tobytes()
        np.testing.assert_allclose(first, wanted, rtol=0, atol=3e-5 * np.abs(wanted).max())
