"""Recurrent loops, which threads run whole on their own rows, against the same steps on NumPy."""

import numpy as np
import pytest
from harness import floats
from reference import compiled, on_numpy

import rillet as tf
from rillet._src.backends.cpu import chains, entry

pytestmark = pytest.mark.usefixtures("guard_pages")

WIDTH = 40


def gated(x, state, w, u, bias):
    keep, new = tf.split(x @ w + state @ u + bias, 2, 1)
    return tf.sigmoid(keep) * state + tf.tanh(new)


def sliced_weights(x, state, w, u, bias):
    keep = tf.sigmoid(x @ w[:, :WIDTH] + state @ u[:, :WIDTH] + bias[:WIDTH])
    return tf.tanh(x @ w[:, WIDTH:] + (keep * state) @ u[:, WIDTH:] + bias[WIDTH:])


def rows_that_meet(x, state, w, u, bias):
    return gated(x, state - tf.reduce_mean(state, 0), w, u, bias)


def rows_that_swap(x, state, w, u, bias):
    return gated(x, state[::-1], w, u, bias)


def training(cell):
    def run(xs, *weights):
        with tf.GradientTape() as tape:
            tape.watch([xs, *weights])
            start = tf.zeros([tf.shape(xs)[1], WIDTH])
            states = tf.scan(lambda state, x: cell(x, state, *weights), xs, start)
            loss = tf.reduce_sum(states * states)
        return [states, *tape.gradient(loss, [xs, *weights])]

    return run


def arguments(steps, batch):
    return floats(steps, batch, 24), floats(24, 2 * WIDTH) * 0.1, floats(WIDTH, 2 * WIDTH) * 0.05, floats(2 * WIDTH)


@pytest.fixture
def shared_loops(monkeypatch):
    found, looped = [], chains._Chainer._looped
    monkeypatch.setattr(chains._Chainer, "_looped", lambda *args: found.append(args[1]) or looped(*args))
    return found


@pytest.mark.parametrize(
    ("cell", "batch", "known", "shared"),
    [
        (gated, 64, True, 2),
        (gated, 38, False, 2),
        (gated, 37, False, 1),
        (gated, 2, False, 1),
        (sliced_weights, 50, False, 2),
        (rows_that_meet, 64, True, 0),
        (rows_that_swap, 64, False, 0),
    ],
)
def test_training(cell, batch, known, shared, shared_loops):
    xs, *weights = arguments(7, batch)
    got = compiled(lambda xs: training(cell)(xs, *map(tf.constant, weights)), xs, known=known)
    for mine, wanted in zip(got, on_numpy(training(cell), xs, *weights), strict=True):
        np.testing.assert_allclose(mine, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())
    assert len(shared_loops) == shared


def test_the_bits_do_not_depend_on_the_threads():
    results, before = [], entry.threads()
    try:
        for threads in 1, 2, 3, 7:
            entry.set_threads(threads)
            results.append([x.tobytes() for x in compiled(training(gated), *arguments(5, 94))])
    finally:
        entry.set_threads(before)
    assert results[1:] == results[:-1]


@pytest.mark.parametrize("trips", [0, 3, 5])
def test_elements_that_a_loop_never_sets_are_zeros(trips):
    def run(x):
        def body(i, items):
            return i + 1, items.write(i, tf.tanh(x) * tf.cast(i + 1, tf.float32))

        items = tf.TensorArray(tf.float32, 5, element_shape=x.shape)
        return tf.while_loop(lambda i, _: i < trips, body, (0, items))[1].stack()

    x = floats(300, 200)
    wanted = np.tanh(x) * np.arange(1, 6)[:, None, None] * (np.arange(5) < trips)[:, None, None]
    np.testing.assert_allclose(compiled(run, x), wanted, atol=1e-5)


def test_a_bad_index_in_a_shared_loop_is_an_error(shared_loops):
    xs, *weights = arguments(4, 64)

    def run(xs):
        return tf.while_loop(
            lambda i, _: i < 6, lambda i, s: (i + 1, gated(xs[i], s, *weights)), (0, tf.zeros([64, WIDTH]))
        )[1]

    with pytest.raises(tf.errors.InvalidArgumentError, match="4"):
        compiled(run, xs)
    assert shared_loops


@pytest.mark.parametrize("batch", [1, 3])
def test_inputs_that_are_multiplied_before_the_loop(batch):
    xs, *weights = arguments(9, batch)
    for mine, wanted in zip(compiled(training(gated), xs, *weights), on_numpy(training(gated), xs, *weights)):
        np.testing.assert_allclose(mine, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())
