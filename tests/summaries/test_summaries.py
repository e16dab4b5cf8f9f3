"""Event files, as TensorFlow's own reader sees them."""

import gzip
import json

import numpy as np
import pytest

import rillet as tf


@pytest.fixture
def values(tmp_path, tensorflow):
    def read():
        (path,) = tmp_path.iterdir()
        first, *events = tensorflow.compat.v1.train.summary_iterator(str(path))
        assert first.file_version == "brain.Event:2"
        assert len(list(tf.compat.v1.train.summary_iterator(path))) == 1 + len(events)
        return [(event.step, value) for event in events for value in event.summary.value]

    return read


def test_each_kind_is_what_its_plugin_reads(tmp_path, values, tensorflow):
    data = np.random.default_rng(0).normal(size=(4, 5, 6, 3)).astype(np.float32)
    writer = tf.summary.create_file_writer(tmp_path)
    with writer.as_default(step=7), tf.name_scope("train"):
        assert tf.summary.scalar("loss (mean)", 2, step=3, description="Lower is better.")
        tf.summary.histogram("weights", data, buckets=4)
        tf.summary.histogram("alike", [2, 2], buckets=2)
        tf.summary.image("inputs", data, max_outputs=2)
        tf.summary.text("note", "héllo")
        tf.summary.audio("sound", data[..., 0].clip(-1, 1), 8000)
    assert not tf.summary.scalar("dropped", 1.0, 0)
    steps, found = zip(*values())
    assert steps == (3, 7, 7, 7, 7, 7)
    assert (found[0].tag, found[0].metadata.summary_description) == ("train/loss (mean)", "Lower is better.")
    plugins = [value.metadata.plugin_data.plugin_name for value in found]
    assert plugins == ["scalars", "histograms", "histograms", "images", "text", "audio"]
    loss, weights, alike, images, note, sound = (tensorflow.make_ndarray(value.tensor) for value in found)
    counts, edges = np.histogram(data.astype(float), 4)
    assert (loss, loss.dtype, note, sound.shape) == (2, np.float32, "héllo".encode(), (3, 2))
    np.testing.assert_allclose(weights, np.stack([edges[:-1], edges[1:], counts], 1))
    assert alike.tolist() == [[2, 2, 0], [2, 2, 2]]
    assert (len(images), *images[:2]) == (4, b"6", b"5")
    wanted = tensorflow.image.convert_image_dtype(data[1], "uint8", saturate=True)
    np.testing.assert_array_equal(tensorflow.io.decode_png(images[3]), wanted)


def test_functions_record_when_they_run(tmp_path, values):
    writer, step = tf.summary.create_file_writer(tmp_path), tf.Variable(0, dtype=tf.int64)

    @tf.function
    def train(x):
        step.assign_add(1)
        with writer.as_default(step), tf.summary.record_if(lambda: step % 2 == 0):
            return tf.summary.scalar("x", x * 2)

    assert [bool(train(tf.constant(float(x)))) for x in range(4)] == [False, True, False, True]
    assert [(at, value.tag, *value.tensor.float_val) for at, value in values()] == [(2, "x", 2), (4, "x", 6)]


def test_mistakes_are_named(tmp_path):
    writer = tf.summary.create_file_writer(tmp_path)
    with writer.as_default():
        with pytest.raises(ValueError, match="No step"):
            tf.summary.scalar("x", 1.0)
        with pytest.raises(ValueError, match=r"shape \(2,\)"):
            tf.summary.scalar("x", [1.0, 2.0], 0)
    writer.close()
    with pytest.raises(RuntimeError, match="closed"):
        writer.set_as_default()


def test_sessions_fetch_summaries(tmp_path, values):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [1, 2, 2, 1])
        with tf.name_scope("layer"):
            v1.summary.scalar("total", tf.reduce_sum(x))
            v1.summary.histogram("x", x)
            v1.summary.image("x", x)
        with v1.summary.FileWriter(tmp_path, session.graph) as writer:
            writer.add_summary(session.run(v1.summary.merge_all(), {x: np.ones((1, 2, 2, 1))}), 5)
            writer.add_summary(v1.Summary(value=[v1.Summary.Value(tag="own", simple_value=1)]), 6)
    found = [(step, value.tag, value.simple_value) for step, value in values()]
    assert found == [(5, "layer/total", 4), (5, "layer/x", 0), (5, "layer/x_1", 0), (6, "own", 1)]


def test_the_graphs_of_called_functions_are_exported(tmp_path, values, tensorflow):
    earlier, double = tf.function(tf.tanh), tf.function(lambda x: 2 * x)
    earlier(1.0), double(1.0)
    tf.summary.trace_on()
    double(1.0), double(1.0)
    with tf.summary.create_file_writer(tmp_path).as_default():
        tf.summary.trace_export("step", step=3)
    [(step, value)] = values()
    [graph] = tensorflow.compat.v1.RunMetadata.FromString(value.tensor.string_val[0]).function_graphs
    assert (step, value.metadata.plugin_data.plugin_name) == (3, "graph_run_metadata_graph")
    assert "Const" in {node.op for node in graph.pre_optimization_graph.node}
    with pytest.raises(ValueError, match="trace_on"):
        tf.summary.trace_export("step")


def test_the_profiler_records_marked_blocks(tmp_path):
    profiler = tf.profiler.experimental
    with profiler.Trace("too early"), pytest.raises(tf.errors.UnavailableError):
        profiler.stop()
    with profiler.Profile(tmp_path), profiler.Trace("step", step_num=1), pytest.raises(tf.errors.AlreadyExistsError):
        profiler.start(tmp_path)
    [path] = tmp_path.glob("plugins/profile/*/*.trace.json.gz")
    [span] = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    assert (span["name"], span["args"]) == ("step", {"step_num": 1})
