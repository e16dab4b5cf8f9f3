import numpy as np
import pytest

import rillet as tf

GENERATOR = np.random.default_rng(0)
X, W, FILTER = (tf.constant(GENERATOR.normal(size=shape), tf.float32) for shape in [(5, 3, 4), (4, 4), (2, 2, 1, 2)])
I = tf.constant(GENERATOR.integers(0, 3, (5, 2)), tf.int32)  # noqa: E741


def image(x):
    return tf.nn.conv2d(x[None, :, :, None], FILTER, 1, "SAME")


VECTORISED = [
    lambda x, i: tf.tanh(x) * x[0] + W[:3] - tf.nn.softplus(x[0, 0]),
    lambda x, i: tf.where(x > 0, x, tf.cast(i[0], tf.float32)),
    lambda x, i: tf.reduce_mean(x, -1) + tf.reduce_logsumexp(x) + tf.cast(tf.argmax(x, 1), tf.float32),
    lambda x, i: tf.cumsum(tf.reverse(x, [0]), 1, exclusive=True),
    lambda x, i: tf.transpose(tf.reshape(x, [2, -1, 2]), [2, 0, 1]),
    lambda x, i: tf.squeeze(tf.tile(x[:1, None], [2, 1, 1])) + tf.fill([2, 4], x[1, 1]),
    lambda x, i: tf.concat([x, W], 0)[::-2, ..., 1:] + tf.stack(tf.unstack(x[:, 1:])[:2] + [W[0, 1:]] * 2),
    lambda x, i: tf.pad(tf.slice(x, [1, 1], [2, -1]), [[1, 0], [2, 1]], "REFLECT") + tf.split(x, 2, 1)[1][0, 0],
    lambda x, i: tf.gather(x, i, axis=1) + tf.gather(W, i, axis=1)[1:] + tf.gather(x, [3, 0], axis=-1),
    lambda x, i: x[i[0]] * W[i[1] - 3] + tf.gather_nd(x, i) + tf.gather_nd(W, i) + tf.one_hot(i[0], 4),
    lambda x, i: tf.math.unsorted_segment_sum(x[:2], i - 1, 2),
    lambda x, i: tf.matmul(x @ W, x, transpose_b=True) + (W @ tf.transpose(x))[1:] + tf.einsum("ij,kj->ik", x, x),
    lambda x, i: tf.nn.softmax(x) + tf.nn.top_k(x, 1).values + tf.matmul(x[:, :3], W[1:], transpose_a=True),
    lambda x, i: tf.linalg.solve(x[:, :3] + 4 * tf.eye(3), W[:3]),
    lambda x, i: tf.nn.max_pool2d(image(x), 2, 1, "VALID") + tf.nn.avg_pool2d(image(x), 2, 1, "VALID"),
    lambda x, i: tf.function(lambda x: x * tf.cast(tf.size(x), tf.float32))(x) + tf.zeros_like(x),
    lambda x, i: tf.matmul(x[:1], W[:1], transpose_a=True) + tf.matmul(W[:, :1], x[0, :, None], transpose_b=True),
    lambda x, i: W,
]
LOOPED = [
    lambda x, i: x if i[0] > 0 else -x,
    lambda x, i: tf.reduce_sum(tf.boolean_mask(x, x > 0)),
    lambda x, i: tf.scan(lambda a, b: a * b, x),
    lambda x, i: tf.slice(x, i % 2, [2, 2]) * 2,
    lambda x, i: tf.custom_gradient(lambda x: (x, lambda grad: 3 * grad))(x),
]


def with_gradient(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
        loss = tf.reduce_sum(y * y)
    return y, tf.convert_to_tensor(tape.gradient(loss, x, unconnected_gradients="zero"))


@pytest.mark.parametrize("function", VECTORISED + LOOPED)
def test_agrees_with_a_loop(function):
    def mapped(row_function, x):
        return tf.vectorized_map(lambda pair: row_function(*pair), (x, I), fallback_to_while_loop=function in LOOPED)

    function_of_rows = tf.autograph.to_graph(function)
    expected = with_gradient(lambda x: tf.stack(list(map(function, x, I))), X)
    outside = with_gradient(lambda x: mapped(function_of_rows, x), X)
    inside = mapped(lambda x, i: with_gradient(lambda x: function_of_rows(x, i), x), X)
    for actual in outside, inside:
        for pair in zip(actual, expected):
            np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4)


def test_traced_with_an_unknown_number_of_rows():
    weights = tf.Variable(W)

    @tf.function(input_signature=[tf.TensorSpec([None, None, 4])])
    def gradients(rows):
        def one(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(x @ weights)
            return {"gradient": tape.gradient(loss, weights)}

        return tf.vectorized_map(one, rows, fallback_to_while_loop=False)["gradient"]

    np.testing.assert_allclose(gradients(X), np.sum(X, 1)[..., None] * np.ones(4), rtol=1e-5)


def test_random_numbers_effects_and_short_inputs():
    total = tf.Variable(0.0)
    assert len(set(tf.vectorized_map(lambda _: tf.random.uniform([]), X, False).numpy())) == 5
    assert tf.vectorized_map(lambda _: total.assign_add(1.0), X).numpy().tolist() == [1, 2, 3, 4, 5]
    np.testing.assert_allclose(tf.vectorized_map(lambda pair: pair[0] + pair[1], (X[:1], X)), X[:1] + X)
    with pytest.raises(ValueError, match="Unique cannot be vectorised"):
        tf.vectorized_map(lambda i: tf.unique(i).idx, I, fallback_to_while_loop=False)
