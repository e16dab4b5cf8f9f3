"""Things that users store, which every later release must open. `releases/` has a folder for each release.

With a release installed, this script fills the current folder. Never write an older release's folder again.
"""

import itertools
import pickle
from pathlib import Path

import numpy as np

import rillet as tf

ROOT = Path(__file__).resolve().with_name("releases")
Dataset = tf.data.Dataset
X = np.float32([[0.5, -1.0], [2.0, 0.25]])

PIPELINES = {
    "shuffled": lambda: Dataset.range(30).shuffle(8, seed=1).map(tf.square).batch(4).repeat(2).prefetch(1),
    "fixed": lambda: Dataset.range(20).batch(3).repeat(2),
    "indices": lambda: Dataset.range(1).map(lambda _: tf.range(9)).flat_map(Dataset.from_tensor_slices).batch(2),
    "interleaved": lambda: Dataset.range(6).interleave(Dataset.range, 2).skip(1).take(11).shard(2, 1),
    "zipped": lambda: Dataset.zip(Dataset.range(5).concatenate(Dataset.range(3)), Dataset.random(2)).map(tf.add),
    "cached": lambda: Dataset.range(9).filter(lambda x: x > 1).cache().repeat(2).unique(),
    "padded": lambda: Dataset.range(9).map(tf.range).padded_batch(2).unbatch(),
    "windows": lambda: Dataset.range(9).window(3, 2).flat_map(lambda x: x.batch(3)),
    "scanned": lambda: Dataset.range(9).scan(np.int64(0), lambda total, x: (total + x, total)),
    "grouped": lambda: Dataset.range(14).group_by_window(lambda x: x % 3, lambda _, x: x.batch(2), 2),
    "sampled": lambda: Dataset.sample_from_datasets([Dataset.range(5), Dataset.range(10, 15)], seed=3),
}


class Model(tf.Module):
    def __init__(self):
        self.weight, self.generator = tf.Variable(X / 4), tf.random.Generator.from_seed(1)
        self.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)

    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def __call__(self, x):
        states = tf.TensorArray(tf.float32, 3)
        for step in tf.range(3):
            x = tf.tanh(x @ self.weight) if step > 0 else x * 2
            states = states.write(step, x)
        return tf.reduce_sum(states.stack() ** 2)

    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def slope(self, x):
        return slope(self, x)

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)])
    def find(self, word):
        return self.table.lookup(word)


def slope(model, x):
    with tf.GradientTape() as tape:
        loss = model(x)
    return tape.gradient(loss, model.weight)


def trained():
    model = Model()
    model.weight.assign_add(X / 8)
    model.table.insert(["a"], tf.constant([7], tf.int64))
    model.generator.normal([3])
    return model


def values():
    ragged, spec = tf.ragged.constant([[1], [2, 3]]), tf.TensorSpec([None, 2], tf.bfloat16, "x")
    tensors = [tf.constant(X), tf.Variable(X, name="v"), ragged, tf.sparse.from_dense(X)]
    return [*tensors, spec, spec.shape, spec.shape.dims, tf.int8]


def static_table():
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [3, 4]), -1)


def distributed(strategy):
    return iter(strategy.experimental_distribute_dataset(PIPELINES["shuffled"]()))


def resumes_distributed(strategy):
    def listed(steps):
        return [[x.numpy().tolist() for x in strategy.experimental_local_results(step)] for step in steps]

    for folder in ROOT.iterdir():
        iterator = distributed(strategy)
        tf.train.Checkpoint(data=iterator).read(folder / "distributed").assert_consumed()
        assert listed(iterator) == listed(distributed(strategy))[3:]


def export_graph():
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        weight, x = v1.get_variable("weight", initializer=2.0), v1.placeholder(tf.float32, [], "x")
        _, y = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * weight), (0, x))
        tf.stack([y, *tf.gradients(y, weight)], name="results")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, "graph", write_state=False)


def advanced(iterator):
    list(itertools.islice(iterator, 3))
    return iterator


def write():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    tf.train.Checkpoint(data=advanced(distributed(tf.distribute.MirroredStrategy()))).write("distributed")
    tf.train.Checkpoint(**{name: advanced(iter(make())) for name, make in PIPELINES.items()}).write("iterators")
    list(Dataset.range(5).batch(2).cache("cache"))
    tf.train.Checkpoint(model=trained()).write("checkpoint")
    model = trained()
    tf.saved_model.save(model, "model", model.slope)
    export_graph()
    loaded = tf.saved_model.load("model")
    loaded(X)
    pickled = {"values": values(), "module": trained(), "loaded": loaded, "table": static_table(), "op": tf.tanh}
    pickled["signature"] = loaded.signatures["serving_default"]
    Path("objects.pickle").write_bytes(pickle.dumps(pickled))


if __name__ == "__main__":
    import stored  # So that pickles name this module.

    stored.write()
