"""Runs a SavedModel over a dataset with Ray Data. Each of its actors loads the model once."""

from pathlib import Path

import numpy as np
import ray
from spiral import spiral

import rillet as tf
from rillet import runtime

MODEL = Path(__file__).resolve().with_name("spiral_model")


class Predictor:
    def __init__(self):
        tf.config.threading.set_intra_op_parallelism_threads(1)  # Ray has given this actor one CPU.
        self.model = tf.saved_model.load(MODEL)

    def __call__(self, batch):
        probabilities = self.model.signatures["serving_default"](points=batch["points"])["probabilities"]
        return {"is_right": probabilities.numpy().argmax(1) == batch["arms"]}


if __name__ == "__main__":
    runtime.start_local_ray()  # On a cluster: ray.init("auto").
    points, arms = spiral(np.random.default_rng(1), 10_000)
    rows = ray.data.from_items([{"points": point, "arms": arm} for point, arm in zip(points, arms)])
    results = rows.map_batches(Predictor, batch_size=1000, compute=ray.data.ActorPoolStrategy(max_size=2), num_cpus=1)
    right = sum(batch["is_right"].sum() for batch in results.iter_batches())
    print(f"{right / len(points):.1%} of {len(points):,} points are on the right arm.")
