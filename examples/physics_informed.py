"""Solves u'' = -pi^2 sin(pi x), with u(0) = u(1) = 0, by training a network on the equation rather than on data."""

import itertools
import math

import rillet as tf


class Network(tf.Module):
    def __init__(self, widths):
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.kernels = [tf.Variable(tf.random.normal([a, b], stddev=a**-0.5)) for a, b in pairs]
        self.biases = [tf.Variable(tf.zeros([b])) for _, b in pairs]

    def __call__(self, x):
        y = 2 * x - 1
        for kernel, bias in zip(self.kernels[:-1], self.biases):
            y = tf.tanh(y @ kernel + bias)
        return x * (1 - x) * (y @ self.kernels[-1] + self.biases[-1])  # Zero at both ends, whatever the weights.


def residual(u, x):
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            height = u(x)
        slope = inner.gradient(height, x)
    return outer.gradient(slope, x) + math.pi**2 * tf.sin(math.pi * x)


def main():
    tf.random.set_seed(0)
    network = Network([1, 16, 16, 1])
    weights = network.trainable_variables
    velocities = [tf.Variable(tf.zeros_like(weight)) for weight in weights]

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(residual(network, x) ** 2)
        gradients, _ = tf.clip_by_global_norm(tape.gradient(loss, weights), 1.0)
        for weight, velocity, gradient in zip(weights, velocities, gradients):
            weight.assign_sub(1e-3 * velocity.assign(0.9 * velocity + gradient))
        return loss

    points = tf.linspace(0.0, 1.0, 64)[:, None]
    for count in range(3001):
        loss = step(points)
        if count % 1000 == 0:
            print(f"step {count}: loss {loss:.5f}")
    error = float(tf.reduce_max(tf.abs(network(points) - tf.sin(math.pi * points))))
    print(f"largest error against sin(pi x): {error:.4f}")
    return error


if __name__ == "__main__":
    main()
