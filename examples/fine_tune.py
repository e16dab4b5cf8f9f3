"""Loads a SavedModel that TensorFlow wrote, trains it further on new data, and saves it for serving.

    python examples/fine_tune.py OUTPUT

The model tells which arm of a spiral a point is on. The new data is a spiral that twists more. A run that is
interrupted goes on from its last checkpoint.
"""

import sys
from pathlib import Path

import numpy as np
from spiral import spiral

import rillet as tf

POINTS, ARMS = spiral(np.random.default_rng(0), 512, twist=6.0)


def train(model, folder, steps=600):
    optimizer, step = tf.compat.v1.train.AdamOptimizer(0.01), tf.Variable(0)
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(model=model, optimizer=optimizer, step=step), folder, 2)

    def loss():
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(ARMS, model(POINTS)))

    update = tf.function(lambda: optimizer.minimize(loss, step, [*model.kernels, *model.biases]))
    manager.restore_or_initialize()
    for done in range(int(step) + 1, steps + 1):
        update()
        if done % 250 == 0:
            manager.save()


def accuracy(model):
    probabilities = model.signatures["serving_default"](points=POINTS)["probabilities"]
    return np.mean(probabilities.numpy().argmax(1) == ARMS)


def main(output):
    model, tuned = tf.saved_model.load(Path(__file__).with_name("spiral_model")), Path(output, "tuned")
    print(f"The original model is right about {accuracy(model):.0%} of the new points.")
    train(model, Path(output, "checkpoints"))
    tf.saved_model.save(model, tuned)
    print(f"{tuned} is right about {accuracy(tf.saved_model.load(tuned)):.0%}.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
