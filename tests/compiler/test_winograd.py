"""Convolutions by Winograd's method: each algorithm, and the inputs on which it would lose accuracy unguarded."""

import numpy as np
import pytest
from harness import floats
from reference import compiled, on_numpy

import rillet as tf
from rillet._src.backends.cpu import winograd_tiling

pytestmark = pytest.mark.usefixtures("guard_pages")


@pytest.fixture(autouse=True)
def methods(monkeypatch):
    """Those that a test has compiled. It fails if there are none."""
    used, choose = [], winograd_tiling.choose

    def noting(*args):
        choice = choose(*args)
        used.extend([choice[0].method.strip()] if choice else [])
        return choice

    monkeypatch.setattr(winograd_tiling, "choose", noting)
    yield used
    assert used


def exactly(x, w, padding="SAME"):
    return on_numpy(lambda x: tf.nn.convolution(x, w.astype(np.float64), padding=padding), x.astype(np.float64))


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize(
    ("shape", "window", "width"),
    [
        ((1, 31, 40, 32), (3, 3), 40),
        ((5, 12, 13, 130), (3, 3), 96),
        ((3, 33, 29, 12), (3, 3), 12),
        ((2, 8, 9, 10, 32), (3, 3, 3), 40),
        ((2, 21, 23, 24), (5, 5), 35),
        ((2, 19, 22, 40), (2, 4), 48),
        ((3, 101, 70), (7,), 100),
        ((1, 203, 128), (3,), 130),
    ],
)
def test_fixed_filters(shape, window, width, known):
    x, w = floats(*shape), floats(*window, shape[-1], width)
    wanted = exactly(x, w)
    got = compiled(lambda x: tf.nn.convolution(x, w, padding="SAME"), x, known=known)
    np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-5 * wanted.std())


def test_an_image_smaller_than_a_tile():
    w = floats(3, 3, 64, 64, seed=2)
    function = tf.function(lambda x: tf.nn.conv2d(x, w, 1, "SAME"), input_signature=[tf.TensorSpec([None] * 3 + [64])])
    for x in floats(2, 2, 3, 64), floats(3, 9, 2, 64):
        np.testing.assert_allclose(function(x), exactly(x, w), atol=1e-3)


def test_training_uses_only_the_algorithm_that_spreads_no_error(methods):
    def gradients(x, w):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            y = tf.nn.conv2d(x, w, 1, "SAME")
        return [y, *tape.gradient(y, [x, w], y)]

    x, w = floats(6, 15, 14, 48), floats(3, 3, 48, 64)
    for got, wanted in zip(compiled(gradients, x, w), on_numpy(gradients, x, w)):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())
    assert methods == ["F(2,3)F(2,3)"] * 2 + ["F(3,2)F(3,2)"]


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize(
    ("shape", "width"), [((3, 15, 14, 48), 64), ((16, 8, 9, 130), 35), ((1, 41, 40, 20), 100), ((2, 5, 8, 9, 32), 32)]
)
def test_filter_gradients(shape, width, known):
    def gradient(x, y):
        w = tf.zeros([*[3] * (len(shape) - 2), shape[-1], width])
        with tf.GradientTape() as tape:
            tape.watch(w)
            result = tf.nn.convolution(x, w, padding="SAME")
        return tape.gradient(result, w, y)

    x, y = floats(*shape), floats(*shape[:-1], width)
    wanted = on_numpy(gradient, x, y)
    np.testing.assert_allclose(compiled(gradient, x, y, known=known), wanted, rtol=0, atol=2e-5 * wanted.std())
    x.flat[-3], y.flat[5] = np.inf, np.nan
    np.testing.assert_allclose(compiled(gradient, x, y, known=known), on_numpy(gradient, x, y), rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("filters", ["fixed", "one tap", "given"])
def test_an_outlier_reaches_only_its_own_windows(filters):
    x, w = floats(1, 22, 21, 48), floats(3, 3, 48, 48, low=0.5)
    w *= np.outer([1, 0, 0], [1, 0, 0])[..., None, None] if filters == "one tap" else 1
    function = tf.function(lambda x, given: tf.nn.conv2d(x, given if filters == "given" else w, 1, "SAME"))
    random, usual = np.random.default_rng(0), exactly(x, w).std()
    for value in [30, 1e3, 1e6, 1e30, np.inf, np.nan] * 4:
        odd, (row, column) = x.copy(), random.integers(21, size=2)
        odd[0, row, column, 3] = value
        outside = np.ones((22, 21), bool)
        outside[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = False
        got, wanted = function(odd, w).numpy()[0], exactly(odd, w)[0]
        np.testing.assert_allclose(got[outside], wanted[outside], rtol=0, atol=5e-5 * usual)
        slack = 5e-5 * usual + (1e-5 * value if np.isfinite(value) else 0)
        np.testing.assert_allclose(got[~outside], wanted[~outside], rtol=0, atol=slack)


@pytest.mark.parametrize("window", [(3, 3), (1, 5)])
def test_a_large_channel_hides_no_outlier_in_a_small_one(window):
    x, w = floats(1, 22, 40, 48, low=0.5), floats(*window, 48, 48, low=0.5)
    w[:, :, 0, 1:] = w[:, :, 1:, 0] = 0
    x[..., 0] *= 1e12
    function = tf.function(lambda x: tf.nn.conv2d(x, w, 1, "SAME"))
    for place in range(8):
        odd = x.copy()
        odd[0, 8 + place, 16 + place, 3] = 1e10
        np.testing.assert_allclose(function(odd).numpy(), exactly(odd, w), rtol=1e-4)


def test_windows_of_zeros_give_zeros():
    x, w = floats(1, 30, 30, 32), floats(3, 3, 32, 64)
    x[:, 7:18, 10:] = 0
    assert not compiled(lambda x: tf.nn.conv2d(x, w, 1, "SAME"), x)[:, 8:17, 11:].any()
