"""Loads a SavedModel, trains it further on new data, and saves it for serving.

    python examples/fine_tune.py OUTPUT

It first makes the model that it starts from: a small network that has learnt a sine wave. The new data is that
wave, shifted. A run that is interrupted goes on from its last checkpoint.
"""

import os
import sys

import numpy as np

import rillet as tf

X = np.linspace(-3, 3, 256, dtype=np.float32)[:, None]


class Network(tf.Module):
    def __init__(self):
        random = np.random.default_rng(0)
        self.weights = [
            tf.Variable(random.normal(0, 0.5, shape), dtype=tf.float32) for shape in ([1, 32], [32], [32, 1])
        ]

    @tf.function(input_signature=[tf.TensorSpec([None, 1])])
    def __call__(self, x):
        first, bias, last = self.weights
        return tf.tanh(x @ first + bias) @ last


def train(model, y, folder, steps=600):
    """Returns the loss before and after."""
    optimizer, step = tf.compat.v1.train.AdamOptimizer(0.02), tf.Variable(0)
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(model=model, optimizer=optimizer, step=step), folder, 2)

    def loss():
        return tf.reduce_mean(tf.square(model(X) - y))

    update = tf.function(lambda: optimizer.minimize(loss, step, model.weights))
    before = float(loss())
    manager.restore_or_initialize()
    for done in range(int(step) + 1, steps + 1):
        update()
        if done % 250 == 0:
            manager.save()
    return before, float(loss())


def main(output):
    original, tuned = os.path.join(output, "original"), os.path.join(output, "tuned")
    if not tf.saved_model.contains_saved_model(original):
        network = Network()
        train(network, np.sin(X), os.path.join(output, "training"))
        tf.saved_model.save(network, original)

    model = tf.saved_model.load(original)
    before, after = train(model, np.sin(X + 1), os.path.join(output, "tuning"))
    print(f"loss on the new data: {before:.4f} before, {after:.4f} after")
    tf.saved_model.save(model, tuned)

    serve = tf.saved_model.load(tuned).signatures["serving_default"]
    print(f"{tuned} predicts {serve(x=tf.zeros([1, 1]))['output_0'][0, 0]:.2f} at 0, and sin(1) is {np.sin(1):.2f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
