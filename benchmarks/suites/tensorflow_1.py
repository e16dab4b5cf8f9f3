"""Training steps as TensorFlow 1 scripts make them, a generator, and ragged tensors."""

import numpy as np
from rows import Row, like_tensorflow

RANDOM = np.random.default_rng(0)


def _normal(*shape):
    return RANDOM.normal(0, 0.05, shape).astype(np.float32)


def _session_step(build):
    def setup(tf):
        v1 = tf.compat.v1
        with tf.Graph().as_default():
            loss, optimizer, feeds = build(v1)
            train, session = optimizer.minimize(loss, v1.train.create_global_step()), v1.Session()
            session.run(v1.global_variables_initializer())
        return lambda: session.run([loss, train], feeds)[0]

    return like_tensorflow(setup)


def perceptron(tf):
    x = tf.placeholder(tf.float32, [None, 784])
    logits = tf.nn.relu(x @ tf.Variable(_normal(784, 128))) @ tf.Variable(_normal(128, 10))
    loss = tf.losses.sparse_softmax_cross_entropy(np.arange(64) % 10, logits)
    return loss, tf.train.AdamOptimizer(), {x: _normal(64, 784)}


def embedding(tf):
    ids = tf.placeholder(tf.int64, [None])
    loss = tf.nn.l2_loss(tf.nn.embedding_lookup(tf.Variable(_normal(100_000, 64)), ids) - 1)
    return loss, tf.train.AdagradOptimizer(0.01), {ids: RANDOM.integers(100_000, size=256)}


def generator(tf):
    source = tf.random.Generator.from_seed(1)
    draw = tf.function(lambda: source.normal([256, 256]))
    return lambda: draw().numpy()


def ragged(tf):
    rows = tf.RaggedTensor.from_row_lengths(_normal(4500), np.arange(1000) % 10)
    return lambda: (rows - tf.reduce_max(rows, 1, keepdims=True)).values.numpy()


ROWS = [
    Row("session: Adam step, 784-128-10", _session_step(perceptron), aim=1.0),
    Row("session: sparse Adagrad step, 100,000 x 64", _session_step(embedding), aim=1.0),
    Row("generator: 256 x 256 normals", like_tensorflow(generator), aim=1.0),
    Row("ragged: subtract each row's maximum", like_tensorflow(ragged), aim=1.0),
]
