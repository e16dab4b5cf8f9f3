"""Saving and restoring: many small variables, a few large ones, and a model that was loaded."""

import atexit
import shutil
import tempfile

import numpy as np
from rows import Row, like_tensorflow

SIZES = {"2,000 small variables": (2000, 64), "4 variables of 32 MB": (4, 8_000_000)}


def scratch():
    folder = tempfile.mkdtemp(prefix="rillet-saving-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def checkpoint_of(tf, count, size):
    values = np.random.default_rng(0).standard_normal(size, np.float32)
    return tf.train.Checkpoint(weights=[tf.Variable(values + index) for index in range(count)])


def saving(count, size):
    def setup(tf):
        manager = tf.train.CheckpointManager(checkpoint_of(tf, count, size), scratch(), max_to_keep=1)
        return lambda: manager.save() and None

    return setup


def overwriting(count, size):
    def setup(tf):
        checkpoint, prefix = checkpoint_of(tf, count, size), f"{scratch()}/ckpt"
        return lambda: checkpoint.write(prefix) and None

    return setup


def restoring(count, size):
    def setup(tf):
        checkpoint = checkpoint_of(tf, count, size)
        prefix = checkpoint.write(f"{scratch()}/ckpt")
        checkpoint.weights[-1].assign(np.zeros(size, np.float32))
        return lambda: checkpoint.read(prefix) and checkpoint.weights[-1][:8].numpy()

    return setup


def network(tf, depth=40):
    def layer(weights):
        return tf.function(lambda x: tf.nn.relu(x @ weights + x), [tf.TensorSpec([None, 64])], autograph=False)

    def predict(x):
        for each in model.layers:
            x = each(x)
        return x

    model = tf.Module()
    model.weights = [tf.Variable(np.full((64, 64), 1e-3, np.float32)) for _ in range(depth)]
    model.layers = [layer(weights) for weights in model.weights]
    model.predict = tf.function(predict, [tf.TensorSpec([None, 64])], autograph=False)
    return model


def exporting(tf):
    model, folder = network(tf), scratch()
    return lambda: tf.saved_model.save(model, folder, model.predict)


def exporting_loaded(tf):
    model, folder = network(tf), scratch()
    tf.saved_model.save(model, f"{folder}/first", model.predict)
    loaded = tf.saved_model.load(f"{folder}/first")
    return lambda: tf.saved_model.save(loaded, f"{folder}/second", loaded.signatures)


JOBS = {"save": saving, "overwrite": overwriting, "restore": restoring}
ROWS = [
    *(Row(f"{verb} {name}", like_tensorflow(job(*size))) for verb, job in JOBS.items() for name, size in SIZES.items()),
    Row("export a model of 40 functions", like_tensorflow(exporting)),
    Row("export that model after loading it", like_tensorflow(exporting_loaded)),
]
