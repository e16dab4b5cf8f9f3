"""A small model with a native stage, host ops and a loop, as a server would hold it."""

import numpy as np

import rillet as tf

ROWS = [tf.TensorSpec([None, 16], name="x")]
INPUTS = [np.random.default_rng(rows).normal(size=(rows, 16)).astype("float32") for rows in (1, 2, 7, 64, 300)]
KINDS = "dense", "staged", "looped"


class Model(tf.Module):
    def __init__(self):
        self.w = tf.Variable(np.random.default_rng(0).normal(size=(16, 16)).astype("float32"))
        self.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.5)
        self.table.insert(["0", "1"], [2.0, 3.0])

    @tf.function(input_signature=ROWS)
    def dense(self, x):
        return tf.tanh(x @ self.w)

    @tf.function(input_signature=ROWS)
    def staged(self, x):
        kept = tf.boolean_mask(self.dense(x), x[:, 0] > -1)
        return kept * self.table.lookup(tf.strings.as_string(tf.argmax(kept, 1)))[:, None]

    @tf.function(input_signature=ROWS)
    def looped(self, x):
        return tf.while_loop(lambda i, _: i < 5, lambda i, x: (i + 1, self.dense(x)), (0, x))[1]


def answers(model, shift=0):
    order = [(kind, number) for kind in KINDS for number in range(len(INPUTS))]
    order = order[shift:] + order[:shift]
    return {(kind, number): getattr(model, kind)(INPUTS[number]).numpy().tobytes() for kind, number in order}
