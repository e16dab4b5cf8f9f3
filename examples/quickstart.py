"""Predicts with a SavedModel that TensorFlow wrote, then trains a new model."""

import time
from pathlib import Path

import numpy as np
from spiral import spiral

import rillet as tf

random = np.random.default_rng(1)
points, arms = spiral(random, 1000)

saved = tf.saved_model.load(Path(__file__).with_name("spiral_model"))
probabilities = saved.signatures["serving_default"](points=points)["probabilities"]
accuracy = np.mean(probabilities.numpy().argmax(1) == arms)
print(f"TensorFlow's model puts {accuracy:.1%} of 1,000 new points on the right arm.")


class Dense(tf.Module):
    def __init__(self, inputs, outputs):
        self.kernel = tf.Variable(tf.random.normal([inputs, outputs], stddev=inputs**-0.5))
        self.bias = tf.Variable(tf.zeros([outputs]))

    def __call__(self, x):
        return x @ self.kernel + self.bias


class Network(tf.Module):
    def __init__(self):
        self.layers = [Dense(2, 64), Dense(64, 64), Dense(64, 3)]

    def __call__(self, x):
        for layer in self.layers[:-1]:
            x = tf.nn.relu(layer(x))
        return self.layers[-1](x)


tf.random.set_seed(0)
network = Network()


@tf.function
def train_step(points, arms):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(arms, network(points)))
    for variable, gradient in zip(network.trainable_variables, tape.gradient(loss, network.trainable_variables)):
        variable.assign_sub(0.1 * gradient)
    return loss


print("Training a new network:")
start = time.perf_counter()
for epoch in range(1, 9):
    losses = [train_step(*spiral(random, 64)) for _ in range(250)]
    print(f"  step {250 * epoch:4}  loss {np.mean(losses):.3f}")
print(f"That took {time.perf_counter() - start:.2f} s, compiling included.")
