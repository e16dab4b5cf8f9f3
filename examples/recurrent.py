"""Trains a recurrent network to continue waves. Run it again with the same folder, and it goes on where it stopped.

Usage: python examples/recurrent.py FOLDER [STEPS]
"""

import sys

import rillet as tf

LENGTH, BATCH, WIDTH = 20, 32, 16


class Recurrent(tf.Module):
    def __init__(self):
        super().__init__()
        self.kernel = tf.Variable(tf.random.stateless_normal([1 + WIDTH, 2 * WIDTH], [0, 1], stddev=0.3))
        self.bias = tf.Variable(tf.zeros([2 * WIDTH]))
        self.readout = tf.Variable(tf.zeros([WIDTH, 1]))

    def __call__(self, inputs):
        """For inputs of shape [time, batch, 1], a guess at each one's successor."""
        state = tf.zeros([tf.shape(inputs)[1], WIDTH])
        states = tf.TensorArray(tf.float32, len(inputs))
        for time in tf.range(len(inputs)):
            gate, new = tf.split(tf.concat([inputs[time], state], 1) @ self.kernel + self.bias, 2, 1)
            state += tf.sigmoid(gate) * (tf.tanh(new) - state)
            states = states.write(time, state)
        return states.stack() @ self.readout


def waves(step):
    """A batch that depends only on the step, so that a resumed run sees the same data."""
    phase, speed = tf.unstack(tf.random.stateless_uniform([2, BATCH, 1], [step, 0]))
    return tf.sin(6.28 * phase + (0.3 + 0.4 * speed) * tf.range(LENGTH + 1.0)[:, None, None])


def main(folder, steps=600):
    model, step = Recurrent(), tf.Variable(0)
    weights = model.trainable_variables
    velocities = [tf.Variable(tf.zeros_like(weight)) for weight in weights]
    checkpoint = tf.train.Checkpoint(model=model, velocities=velocities, step=step)
    manager = tf.train.CheckpointManager(checkpoint, folder, max_to_keep=2)
    if manager.restore_or_initialize():
        print(f"resuming at step {int(step)}")

    @tf.function
    def train(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(batch[:-1]) - batch[1:]) ** 2)
        for weight, velocity, gradient in zip(weights, velocities, tape.gradient(loss, weights)):
            weight.assign_sub(0.1 * velocity.assign(0.9 * velocity + gradient))
        step.assign_add(1)
        return loss

    losses = []
    while step < steps:
        losses.append(float(train(waves(int(step)))))
        if step % 200 == 0 or step == steps:
            print(f"step {int(step)}: loss {losses[-1]:.4f}, saved as {manager.save()}")
    return losses


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
