"""Writes `examples/spiral_model` with TensorFlow: a small network that tells which arm of a spiral a point is on."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path.insert(0, str(EXAMPLES))
from spiral import spiral  # noqa: E402


class Classifier(tf.Module):
    def __init__(self):
        shapes = [(2, 32), (32, 32), (32, 3)]
        self.kernels = [tf.Variable(tf.random.normal(shape, stddev=shape[0] ** -0.5)) for shape in shapes]
        self.biases = [tf.Variable(tf.zeros(shape[1])) for shape in shapes]

    @tf.function(input_signature=[tf.TensorSpec([None, 2], name="points")])
    def __call__(self, points):
        for kernel, bias in zip(self.kernels, self.biases):
            logits = points @ kernel + bias
            points = tf.nn.relu(logits)
        return logits


tf.random.set_seed(0)
model, optimizer = Classifier(), tf.optimizers.Adam(0.01)
points, arms = spiral(np.random.default_rng(0), 1500)
for _ in range(400):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(arms, model(points)))
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
serve = tf.function(lambda points: {"probabilities": tf.nn.softmax(model(points))}, model.__call__.input_signature)
tf.saved_model.save(model, str(EXAMPLES / "spiral_model"), serve)
