"""A training step on two batches: side by side on two logical CPUs, or one after the other on one thread."""

import numpy as np
from cluster_programs import trainer
from rows import THREADS, Row, Unavailable

WIDTH, DEPTH, BATCH = 256, 4, 2048


def on_two_cpus():
    import rillet as tf

    if THREADS < 2:
        raise Unavailable("needs two cores")
    tf.config.threading.set_intra_op_parallelism_threads(1)
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return tf


def training(parallel):
    def setup():
        tf = on_two_cpus()
        random = np.random.default_rng(0)
        batches = [tf.constant(batch) for batch in random.standard_normal((2, BATCH, WIDTH), np.float32)]
        device = tf.runtime.ParallelDevice(["CPU:0", "CPU:1"])
        with tf.device(device.name if parallel else "CPU:0"):
            weights = [tf.Variable(w / 16) for w in random.standard_normal((DEPTH, WIDTH, WIDTH), np.float32)]

        @tf.function
        def gradients(x):
            with tf.GradientTape() as tape:
                for weight in weights:
                    x = tf.tanh(x @ weight)
                loss = tf.reduce_sum(x * x)
            return tape.gradient(loss, weights)

        if not parallel:
            both = tf.function(lambda a, b: [x + y for x, y in zip(gradients(a), gradients(b))])
            return lambda: both(*batches)
        packed, step = device.pack(batches), tf.function(lambda x: list(map(tf.runtime.all_reduce, gradients(x))))

        def run():
            with device:
                return device.unpack(step(packed))[0]

        return run

    return setup


def mirrored(replicas):
    def setup():
        tf = on_two_cpus()
        return trainer(tf, tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"][:replicas]), "heavy")

    return setup


ROWS = [
    Row("two logical CPUs", {"rillet": training(True), "one_thread": training(False)}, aim=1.7),
    Row("two mirrored replicas", {"rillet": mirrored(2), "one_thread": mirrored(1)}, aim=1.7),
]
