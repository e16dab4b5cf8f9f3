"""MetaGraphs and SavedModels of TensorFlow 1, written by TensorFlow."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from harness import assert_close, floats

import rillet as tf

v1 = tf.compat.v1
X = floats(5, 4)


def build(tensorflow, folder, use_resource):
    """A linear model whose weight is in two parts, with a table from an asset, after one training step."""
    v1 = tensorflow.compat.v1
    (folder / "words.txt").write_text("a\nb\n")
    x, word = v1.placeholder("float32", [None, 4], "x"), v1.placeholder("string", [None], "word")
    sparse = v1.sparse_placeholder("float32", [None, 2])
    options = {"use_resource": use_resource, "initializer": v1.random_normal_initializer(seed=1)}
    weight = v1.get_variable("weight", [4, 2], partitioner=v1.fixed_size_partitioner(2), **options)
    y = v1.add(x @ tensorflow.convert_to_tensor(weight), v1.get_variable("bias", [2], **options), name="y")
    table = v1.lookup.StaticHashTable(
        v1.lookup.TextFileInitializer(str(folder / "words.txt"), "string", -2, "int64", -1), -1
    )
    v1.disable_control_flow_v2()
    try:
        doubled = v1.while_loop(lambda value: v1.reduce_max(value) < 50, lambda value: value * 2, [abs(y)])
        v1.identity(v1.cond(y[0, 0] > 0, lambda: doubled, lambda: -doubled), "looped")
        v1.identity(v1.cond(v1.size(word) > 0, lambda: table.lookup(word), lambda: v1.zeros([0], "int64")), "found")
    finally:
        v1.enable_control_flow_v2()
    v1.add_to_collection("results", y)
    v1.add_to_collection("labels", "text")
    step = v1.get_variable("step", [], "int64", v1.zeros_initializer(), trainable=False, use_resource=use_resource)
    train = v1.train.AdamOptimizer(0.1).minimize(v1.reduce_sum(y * y), step, name="train")
    define = v1.saved_model.predict_signature_def
    signatures = {
        "serving_default": define({"x": x}, {"y": y, "same": y}),
        "others": define({"word": word, "s": sparse}, {"id": table.lookup(word), "twice": sparse * 2.0}),
    }
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        session.run(train, {x: X})
        v1.train.Saver().save(session, str(folder / "model.ckpt"))
        builder = v1.saved_model.Builder(str(folder / "model"))
        assets, main_op = v1.get_collection("asset_filepaths"), v1.tables_initializer()
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, assets, main_op=main_op)
        builder.add_meta_graph(["train", "gpu"])
        builder.save()
        before = session.run(y, {x: X})
        session.run(train, {x: X})
        (folder / "words.txt").unlink()
        return folder, before, session.run(y, {x: X})


@pytest.fixture(scope="module", params=[False, True], ids=["reference", "resource"])
def saved(request, tensorflow, tmp_path_factory):
    with tensorflow.Graph().as_default():
        return build(tensorflow, tmp_path_factory.mktemp("v1"), request.param)


def test_load_as_an_object(saved):
    folder, before, _ = saved
    with pytest.raises(ValueError, match=r"\[\['serve'\], \['gpu', 'train'\]\]"):
        tf.saved_model.load(folder / "model")
    model = tf.saved_model.load(folder / "model", "serve")
    outputs = model.signatures["serving_default"](tf.constant(X))
    assert_close(outputs["y"], before)
    assert_close(outputs["same"], before)
    parts = {"s_indices": np.array([[0, 1]]), "s_values": [1.5], "s_dense_shape": np.array([1, 2])}
    others = model.signatures["others"](word=["b", "c"], **parts)
    assert (others["id"].numpy().tolist(), tf.sparse.to_dense(others["twice"]).numpy().tolist()) == ([1, -1], [[0, 3]])
    assert [v.name for v in model.variables if v.trainable] == ["weight/part_0:0", "weight/part_1:0", "bias:0"]
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(model.signatures["serving_default"](x=X)["y"])
    assert tape.gradient(total, model.variables[2]).numpy().tolist() == [5, 5]


def test_prune(saved):
    folder, before, after = saved
    model = tf.saved_model.load(folder / "model", "serve")
    predict = model.prune("x:0", {"y": model.graph.get_tensor_by_name("y:0")})
    assert_close(predict(X)["y"], before)
    assert model.prune(["x:0"], [model.graph.get_operation_by_name("train")])(X) == [None]
    assert_close(predict(X)["y"], after)


@pytest.mark.parametrize("saved", [True], indirect=True)  # TensorFlow itself loses reference variables this way.
def test_saved_again_by_tensorflow_2(saved, tensorflow, tmp_path):
    old = tensorflow.saved_model.load(str(saved[0] / "model"), ["serve"])
    old.pruned = old.prune("x:0", "looped:0")
    old.look_up = old.prune("word:0", "found:0")
    tensorflow.saved_model.save(old, tmp_path, {"predict": old.signatures["serving_default"]})
    model = tf.saved_model.load(tmp_path)
    assert_close(model.signatures["predict"](x=X)["y"], saved[1])
    assert_close(model.pruned(X), old.pruned(tensorflow.constant(X)))
    assert model.look_up(tf.constant(["b"])).numpy().tolist() == [1]


def test_load_into_a_session(saved):
    folder, before, _ = saved
    with v1.Session(graph=tf.Graph()) as session:
        meta_graph = v1.saved_model.loader.load(session, [v1.saved_model.tag_constants.SERVING], folder / "model", "in")
        assert_close(session.run("in/y:0", {"in/x:0": X}), before)
        name = meta_graph.signature_def["others"].outputs["id"].name
        assert session.run(f"in/{name}", {"in/word:0": ["b"]}).tolist() == [1]


@pytest.mark.parametrize("own_saver", [False, True])
def test_import_restore_and_train(saved, own_saver):
    folder, before, after = saved
    with v1.Session(graph=tf.Graph()) as session:
        saver = v1.train.import_meta_graph(folder / "model.ckpt.meta", clear_devices=True)
        (v1.train.Saver() if own_saver else saver).restore(session, tf.train.latest_checkpoint(folder))
        [y], bias = v1.get_collection("results"), v1.trainable_variables()[2]
        assert (bias.name, bias.shape, v1.get_collection("labels")) == ("bias:0", [2], [b"text"])
        assert_close(session.run(bias), tf.train.load_variable(folder, "bias"))
        assert_close(session.run(y, {"x:0": X}), before)
        session.run("train", {"x:0": X})
        assert_close(session.run(y, {"x:0": X}), after)
        session.run(bias.assign([1.0, 2.0]))
        assert session.run(bias * 2).tolist() == [2, 4]
        with pytest.raises(ValueError, match="no checkpoint at"):
            saver.restore(session, folder / "absent")


def test_eager_saver(saved):
    bias = tf.Variable([0.0, 0.0])
    v1.train.Saver({"bias": bias}).restore(None, saved[0] / "model.ckpt")
    assert_close(bias.numpy(), tf.train.load_variable(saved[0], "bias"))
    with pytest.raises(tf.errors.NotFoundError, match="Key absent"):
        v1.train.Saver({"absent": bias}).restore(None, saved[0] / "model.ckpt")


def test_updates_of_reference_variables(tensorflow):
    records = runpy.run_path(str(Path(__file__).parents[1] / "ops" / "records_training.py"))
    with tensorflow.Graph().as_default() as graph, tensorflow.compat.v1.Session() as session:
        results = []
        for name in records["TESTED_ELSEWHERE"]:
            call = records["call"](f"Resource{name}", (3, 2))
            state = [tensorflow.compat.v1.Variable(value, use_resource=False) for value in call.args[0]]
            keys = [arg.name for arg in getattr(tf.raw_ops, name).signature.inputs]
            results.append(getattr(tensorflow.raw_ops, name)(**dict(zip(keys, state)), **call.kwargs).name)
        session.run(tensorflow.compat.v1.global_variables_initializer())
        wanted = session.run(results)
    with v1.Session(graph=tf.Graph()) as session:
        v1.import_graph_def(graph.as_graph_def(), name="")
        session.run("init")
        assert_close(session.run(results), wanted)
