"""Input pipelines over 1,000,000 small elements, each made and then read to its end."""

import os
import tempfile

import numpy as np
from rows import Row, like_tensorflow

COUNT = int(os.environ.get("ELEMENTS", 1_000_000))


def arrays(tf):
    features = np.random.default_rng(0).random((COUNT, 8), np.float32)
    return tf.data.Dataset.from_tensor_slices((features, np.arange(COUNT)))


def examples(tf):
    folder = tempfile.TemporaryDirectory()
    examples.folder, path = folder, os.path.join(folder.name, "examples")
    with tf.io.TFRecordWriter(path) as writer:
        example = tf.train.Example()
        example.features.feature["x"].float_list.value.extend(range(8))
        for number in range(COUNT):
            example.features.feature["y"].int64_list.value[:] = [number]
            writer.write(example.SerializeToString())
    features = {"x": tf.io.FixedLenFeature([8], tf.float32), "y": tf.io.FixedLenFeature([], tf.int64)}
    return tf.data.TFRecordDataset(path), features


def parse_then_batch(tf):
    records, features = examples(tf)
    return records.map(lambda record: tf.io.parse_single_example(record, features)).batch(256)


def batch_then_parse(tf):
    records, features = examples(tf)
    return records.batch(256).map(lambda batch: tf.io.parse_example(batch, features))


PIPELINES = {
    "one by one": lambda tf: tf.data.Dataset.range(COUNT),
    "map, batch": lambda tf: tf.data.Dataset.range(COUNT).map(lambda x: x * 2 + 1).batch(256),
    "filter, batch": lambda tf: tf.data.Dataset.range(COUNT).filter(lambda x: x % 3 == 0).batch(256),
    "shuffle, batch": lambda tf: arrays(tf).shuffle(10_000, seed=1, reshuffle_each_iteration=False).batch(256),
    "map with a sum": lambda tf: arrays(tf).map(lambda x, y: (x / tf.reduce_sum(x), y)).batch(256).prefetch(2),
    "TFRecord, parse, batch": parse_then_batch,
    "TFRecord, batch, parse": batch_then_parse,
}


def reading(pipeline):
    def setup(tf):
        dataset = pipeline(tf)

        def read():
            for element in dataset:  # noqa: B007
                pass
            return [tensor.numpy() for tensor in tf.nest.flatten(element)]

        return read

    return like_tensorflow(setup)


ROWS = [Row(name, reading(pipeline), aim=2.0) for name, pipeline in PIPELINES.items()]
