"""Trains on two workers. Midway one is killed, and training goes on from the last checkpoint with a new one."""

import os
import signal
import tempfile

import numpy as np
from spiral import spiral

import rillet as tf
from rillet import runtime

BATCH, STEPS, STEPS_PER_CHECKPOINT = 100, 200, 25


def shard(context):
    """Each worker runs this pipeline itself."""
    dataset = tf.data.Dataset.from_tensor_slices(spiral(np.random.default_rng(0), 1000))
    dataset = dataset.shard(context.num_input_pipelines, context.input_pipeline_id)
    return dataset.shuffle(500, seed=1).repeat().batch(context.get_per_replica_batch_size(BATCH))


def train_from_checkpoint(folder, before_step):
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    random = np.random.default_rng(0)
    with strategy.scope():
        shapes = (2, 64), (64,), (64, 3), (3,)
        weights = [tf.Variable(random.normal(size=shape).astype("float32")) for shape in shapes]
    done, batches = tf.Variable(0), iter(strategy.distribute_datasets_from_function(shard))
    checkpoint = tf.train.Checkpoint(weights=weights, done=done, batches=batches)
    manager = tf.train.CheckpointManager(checkpoint, folder, max_to_keep=2)
    checkpoint.restore(manager.latest_checkpoint)

    def replica_step(points, arms):
        with tf.GradientTape() as tape:
            logits = tf.tanh(points @ weights[0] + weights[1]) @ weights[2] + weights[3]
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(arms, logits)
            loss = tf.nn.compute_average_loss(losses, global_batch_size=BATCH)
        gradients = tf.distribute.get_replica_context().all_reduce("SUM", tape.gradient(loss, weights))
        for weight, gradient in zip(weights, gradients):
            weight.assign_sub(0.2 * gradient)
        return loss

    @tf.function
    def step():
        return strategy.reduce("SUM", strategy.run(replica_step, next(batches)), axis=None)

    for number in range(int(done) + 1, STEPS + 1):
        before_step(number)
        loss = step()
        if number % STEPS_PER_CHECKPOINT == 0:
            done.assign(number)
            manager.save()
            print(f"step {number}: loss {loss:.3f}")
    return [weight.numpy() for weight in weights]


def train(cluster, folder, before_step=lambda number: None):
    while True:
        try:
            return train_from_checkpoint(folder, before_step)
        except tf.errors.UnavailableError as error:
            print(error.message.partition(" Ray says")[0])
            cluster.update()


def killing_once(cluster, at):
    victims = [cluster.devices[1].status()["pid"]]

    def before_step(number):
        if number == at and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    return before_step


if __name__ == "__main__":
    with runtime.connect_to_cluster(workers=2) as cluster, tempfile.TemporaryDirectory() as folder:
        train(cluster, folder, killing_once(cluster, at=110))
