"""Functions that are traced before the rank of their input is known give what they give eagerly."""

import numpy as np
import pytest

import rillet as tf

X = np.linspace(0, 1, 12, dtype=np.float32).reshape(2, 3, 2)
FUNCTIONS = {
    "tensordot": lambda x: tf.tensordot(x, x, [[0, -2], [2, 1]]),
    "tensordot by a count": lambda x: tf.tensordot(X, x, 1),
    "outer product": lambda x: tf.tensordot(x, x, 0),
    "cross entropy": lambda x: tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(x), x, axis=0),
    "cross entropy from the end": lambda x: tf.nn.softmax_cross_entropy_with_logits(x, x, axis=-2),
    "clipped rows": lambda x: tf.nn.embedding_lookup(x, tf.cast(x > 0.5, tf.int32), max_norm=1.0),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients(name):
    def run(function):
        with tf.GradientTape() as tape:
            y = function(x)
        return y, tf.convert_to_tensor(tape.gradient(y, x))

    x, traced = tf.Variable(X), tf.function(FUNCTIONS[name], [tf.TensorSpec(None)])
    for found, expected in zip(run(traced), run(FUNCTIONS[name])):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_known_shape_is_inferred(name):
    assert tf.function(FUNCTIONS[name]).get_concrete_function(X).output_shapes == FUNCTIONS[name](X).shape
