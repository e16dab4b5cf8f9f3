"""Products and convolutions of every tiling, with and without constant sizes, against their NumPy kernels."""

import os

import numpy as np
import pytest
from harness import floats
from reference import compiled, on_numpy

import rillet as tf

pytestmark = pytest.mark.usefixtures("guard_pages")

CASES = int(os.environ.get("PROGRAMS", 16))
SIZES = [1, 2, 3, 5, 7, 12, 16, 17, 31, 48, 64, 65, 100, 130, 300]


def assert_agree(function, *arrays, known):
    got, wanted = compiled(function, *arrays, known=known), on_numpy(function, *arrays)
    for mine, theirs in zip(got, wanted, strict=True):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        limit = 100 * np.finfo(theirs.dtype).eps * np.abs(theirs).max(initial=1)
        np.testing.assert_allclose(mine, theirs, rtol=0, atol=limit)


def with_gradients(function):
    def run(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y = function(*inputs)
        return [y, *tape.gradient(y, inputs, y + 1)]

    return run


@pytest.mark.parametrize("seed", range(CASES))
def test_matrix_product(seed):
    random = np.random.default_rng(seed)
    (rows, depth, columns), (flip_a, flip_b) = random.choice(SIZES, 3), random.integers(2, size=2).astype(bool)
    batches = [((), ()), ((3,), ()), ((2, 1), (3,)), ((5,), (5,))][random.integers(4)]
    dtype = ["float32", "float64"][seed % 4 == 3]
    a = floats(*batches[0], *(rows, depth)[:: -1 if flip_a else 1], dtype=dtype)
    b = floats(*batches[1], *(depth, columns)[:: -1 if flip_b else 1], dtype=dtype, seed=1)
    assert_agree(with_gradients(lambda a, b: tf.matmul(a, b, flip_a, flip_b) * 0.5), a, b, known=seed % 2)
    assert_agree(lambda a: [tf.tanh(tf.matmul(a, b, flip_a, flip_b) * 0.1)], a, known=not seed % 2)


def test_one_product_serves_narrow_panels_and_long_batches():
    function = tf.function(lambda a, b: [tf.tanh(a @ b), tf.matmul(a, a @ b, transpose_a=True)])
    for rows, columns in [(13, n) for n in (5, 16, 31, 32, 33, 64, 70, 96, 97)] + [(4096, 6), (4098, 40), (4099, 7)]:
        a, b = floats(rows, 9), floats(9, columns, seed=1)
        product = a.astype(float) @ b
        for found, expected in zip(function(a, b), [np.tanh(product), a.T @ product]):
            np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * abs(expected).max())


@pytest.mark.parametrize(("depth", "width"), [(256, 256), (516, 530), (333, 200)])
def test_a_matrix_in_training_serves_small_and_large_batches(depth, width):
    expected = floats(depth, width).astype(float) / depth
    weights = tf.Variable(expected, dtype=tf.float32)

    @tf.function(input_signature=[tf.TensorSpec([None, depth])])
    def step(x):
        y = tf.tanh(x @ weights)
        back = tf.matmul(y, weights, transpose_b=True)
        weights.assign_sub(1e-4 * tf.matmul(x, y, transpose_a=True))
        return back

    for rows in 5, 128, 129, 1, 32:
        x = floats(rows, depth, seed=rows)
        y = np.tanh(x @ expected)
        np.testing.assert_allclose(step(x), y @ expected.T, atol=1e-5)
        expected -= 1e-4 * x.T @ y
    np.testing.assert_allclose(weights, expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(CASES))
def test_convolution(seed):
    random = np.random.default_rng(seed)
    axes = 2 + (seed % 5 == 4)
    window, sizes = random.choice([1, 2, 3, 3, 5], axes), random.integers(9, 30 if axes == 2 else 12, axes)
    strides = [int(size) for size in random.choice([1, 1, 2, 3], axes)]
    dilations = [int(random.integers(1, 3)) if stride == 1 else 1 for stride in strides]
    depth, width = random.choice([1, 3, 4, 8, 20, 32, 70], 2)
    groups, padding = random.choice([1, 1, 1, 2, 17]) if depth < 5 else 1, ["SAME", "VALID"][random.integers(2)]
    x, w = floats(random.integers(1, 6), *sizes, depth * groups), floats(*window, depth, width * groups)
    convolve = tf.nn.conv2d if axes == 2 else tf.nn.conv3d
    function = with_gradients(lambda x, w: convolve(x, w, strides, padding, dilations=dilations))
    assert_agree(function, x, w, known=seed % 2)


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("batch", [3, 37])
def test_layers_that_run_a_block_of_rows_at_a_time(batch, known):
    expand, depthwise, project = floats(1, 1, 8, 48), floats(3, 3, 48, 1), floats(1, 1, 48, 10)

    def function(x):
        wide = tf.nn.relu6(tf.nn.conv2d(x, expand, 1, "SAME"))
        narrow = tf.nn.conv2d(tf.nn.depthwise_conv2d(wide, depthwise, [1] * 4, "SAME"), project, 1, "SAME") * 0.01
        return [narrow, tf.nn.softmax(narrow), tf.reduce_mean(wide, [1, 2])]

    assert_agree(function, floats(batch, 70 if batch == 3 else 13, 66, 8), known=known)


def test_long_sums_keep_their_accuracy():
    x = np.full((2_000_000, 3), 0.1, np.float32)
    sums = compiled(lambda x: [tf.reduce_sum(x, 0), tf.reduce_sum(x) / 3, tf.matmul(x, x, True)[0] * 10], x)
    for total in sums:
        np.testing.assert_allclose(total, 200_000, rtol=1e-4)
