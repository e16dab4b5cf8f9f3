"""Random programs of the ops that the compiler fuses and rearranges give the same results compiled as op by op."""

import os

import numpy as np
import pytest
from harness import assert_close

import rillet as tf

pytestmark = pytest.mark.usefixtures("guard_pages")

PROGRAMS = int(os.environ.get("PROGRAMS", 24))
SIZES = [1, 2, 3, 4, 5, 8, 16, 17, 33]


def step(random, pool, variable):
    """One more tensor, from those in the pool. Its choices depend on ranks, and on sizes only through `tf.shape`."""
    x = pool[-1 - min(int(random.exponential(2)), len(pool) - 1)]
    rank, kind = len(x.shape), random.integers(20)
    axis = int(random.integers(rank)) if rank else None

    def along(key):
        return x[(slice(None),) * axis + (key,)]

    if kind < 3 or not rank:
        return [tf.tanh, tf.nn.relu, lambda x: x * 0.5 + 1, lambda x: tf.where(x > 0.123, x, x * x)][
            random.integers(4)
        ](x)
    if kind == 3:
        return x + tf.reduce_max(x, axis, keepdims=True) * tf.reverse(x, [axis])
    if kind == 4:
        return [tf.reduce_mean, tf.reduce_max][random.integers(2)](x, axis) if rank > 1 else tf.nn.softmax(x)
    if kind == 5:
        return tf.transpose(x, random.permutation(rank))
    if kind == 6:
        return tf.reshape(x, [-1, tf.shape(x)[-1]] if random.integers(2) else [tf.shape(x)[0], -1])
    if kind == 7:
        return along([slice(None, None, 2), slice(None, None, -1), slice(-2, None), slice(None, 3)][random.integers(4)])
    if kind == 8:
        return tf.concat([x, tf.sigmoid(x), along(slice(None, 1))], axis)
    if kind == 9:
        return tf.pad(x, random.integers(0, 3, (rank, 2)), constant_values=float(random.integers(2)))
    if kind == 10 and rank < 4:
        return tf.stack([x, x * 2], axis) if random.integers(2) else tf.tile(x, random.integers(1, 3, rank))
    if kind == 11 and rank > 1:
        flip = bool(random.integers(2))
        return tf.matmul(tf.tanh(x), x, transpose_a=flip, transpose_b=not flip) * 0.1
    if kind == 12:
        return tf.gather(x, [0, 0, tf.shape(x)[axis] - 1], axis=axis)
    if kind == 13:
        return tf.while_loop(lambda i, *_: i < 3, lambda i, a, b: (i + 1, b, tf.tanh(a + x)), (0, x, x * x))[1]
    if kind == 14:
        return tf.cond(tf.reduce_max(x) > 0.987, lambda: x, lambda: tf.reverse(x, [axis]) + variable[0])
    if kind == 15:
        before = variable + 0
        variable.assign(tf.reverse(variable, [0]) * 0.5 + tf.reduce_mean(x))
        return x * before[1] + variable[2]
    if kind == 16:
        return tf.scan(lambda total, row: total * 0.5 + row, x)
    if kind == 17:
        first, second = tf.unstack(tf.stack([x + 1, x - 1], -1), axis=-1)
        return first * second
    return tf.nn.softmax(x, axis) - tf.reduce_mean(x, axis, keepdims=True)


def program(seed, variable):
    def run(x):
        random, pool = np.random.default_rng(seed), [x]
        for _ in range(9):
            pool.append(step(random, pool, variable))
        return [pool[-1], pool[random.integers(len(pool))]]

    return run


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_program(seed):
    random = np.random.default_rng(seed)
    shapes = random.choice(SIZES, (3, random.integers(1, 4)))
    variables = [tf.Variable([1.0, 2.0, 3.0]) for _ in range(2)]
    signature = [tf.TensorSpec([None] * shapes.shape[1] if seed % 2 else shapes[0])]
    compiled = tf.function(program(seed, variables[0]), signature, autograph=False)
    for shape in shapes if seed % 2 else shapes[:1]:
        x = tf.constant(random.standard_normal(shape), tf.float32)
        for got, wanted in zip([*compiled(x), variables[0]], [*program(seed, variables[1])(x), variables[1]]):
            assert_close(got.numpy(), wanted.numpy(), tolerance=max(1.0, np.abs(wanted).max()))


def test_a_long_series_of_reshapes_and_transposes():
    def shuffle(x):
        for _ in range(60):
            x = tf.reshape(tf.transpose(x), [6, 10]) + 1
        return x

    x = tf.reshape(tf.range(60.0), [6, 10])
    assert_close(tf.function(shuffle)(x), shuffle(x))
