"""A model, in any form, can be copied and sent to another process."""

import copy
import multiprocessing
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from served_model import INPUTS, Model, answers

import rillet as tf

v1 = tf.compat.v1
COPIERS = pytest.mark.parametrize("copier", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])


@tf.function
def doubled(x):
    return 2 * x


@COPIERS
@pytest.mark.parametrize("is_loaded", [True, False])
def test_a_copy_of_a_model_has_state_of_its_own(served, served_answers, copier, is_loaded, tmp_path):
    model = tf.saved_model.load(served) if is_loaded else Model()
    unused = copier(model)
    assert answers(model) == served_answers
    twin, method = copier(model), copier(model.dense)
    model.w.assign(tf.zeros([16, 16]))
    assert answers(twin) == answers(unused) == served_answers
    assert method(INPUTS[1]).numpy().tobytes() == served_answers["dense", 1]
    with tf.GradientTape() as tape:
        result = twin.dense(INPUTS[1])
    assert tape.gradient(result, twin.w).numpy().any()
    twin.w.assign(tf.eye(16))
    np.testing.assert_allclose(twin.dense(INPUTS[1]), np.tanh(INPUTS[1]), atol=1e-6)
    tf.saved_model.save(twin, tmp_path)
    assert answers(tf.saved_model.load(tmp_path)) == answers(twin)


@COPIERS
def test_copies_of_signatures_functions_and_tables(served, served_answers, copier):
    signature = copier(tf.saved_model.load(served).signatures["staged"])
    assert signature(x=INPUTS[2])["output_0"].numpy().tobytes() == served_answers["staged", 2]
    assert copier(doubled)(tf.constant(2)) == copier(doubled)(tf.constant(2)) == 4
    static = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["0"], [2.0]), 0.5)
    mutable = Model().table
    twins = copier([static, mutable])
    mutable.insert(["0"], [9.0])
    assert [table.lookup(tf.constant(["0", "?"])).numpy().tolist() for table in twins] == [[2, 0.5]] * 2


@COPIERS
def test_a_copy_of_a_model_of_tensorflow_1(tmp_path, copier):
    with tf.Graph().as_default(), v1.Session() as session:
        x, w = v1.placeholder(tf.float32, []), tf.Variable(3.0)
        session.run(w.initializer)
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": x * w})
    model = tf.saved_model.load(tmp_path / "model")
    model.variables[0].assign(4.0)
    twin = copier(model)
    assert twin.signatures["serving_default"](x=2.0)["y"] == 8
    twin.variables[0].assign(5.0)
    assert [each.signatures["serving_default"](x=2.0)["y"] for each in (model, twin)] == [8, 10]


@COPIERS
def test_a_copy_of_a_concrete_function_has_its_own_variables_and_the_same_gradient(copier):
    w, scale = tf.Variable([1.0, 2.0]), tf.constant([3.0, 4.0])
    marked = tf.custom_gradient(lambda x: (x + 0, lambda grad: grad * scale))

    def power(x, count, label="y"):
        for _ in tf.range(count):
            x = x * w
        return {label: marked(x)}

    def value_and_slope(function):
        with tf.GradientTape() as tape:
            y = function(tf.ones(2), tf.constant(2))["y"]
        return y.numpy().tolist(), tape.gradient(y, function.variables[0]).numpy().tolist()

    concrete = tf.function(power).get_concrete_function(tf.TensorSpec([2]), tf.TensorSpec([], tf.int32))
    assert value_and_slope(concrete) == ([1, 4], [6, 16])
    twin = copier(concrete)
    w.assign([0.0, 0.0])
    assert value_and_slope(twin) == ([1, 4], [6, 16])


@COPIERS
def test_a_copy_of_a_session_goes_on_where_the_original_was(copier):
    with tf.Graph().as_default():
        x = v1.placeholder(tf.float32, [2])
        with v1.variable_scope("layer"):
            w = v1.get_variable("w", [2])
        y = x * w + tf.random.uniform([2], seed=3)
        for _ in range(sys.getrecursionlimit()):
            y = tf.identity(y)
        step = v1.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(x * w * w))
        session = v1.Session()
        session.run(v1.global_variables_initializer())

    def train(session, x, y, step):
        session.run(step, {x: [1, 2]})
        return session.run(y, {x: [1, 2]}).tolist()

    first = train(session, x, y, step)
    twins = copier((session, x, y, step))
    assert train(session, x, y, step) == train(*twins) != first
    assert twins[0].graph.get_collection("trainable_variables")[0].graph is twins[1].graph is not x.graph
    session.close()
    with pytest.raises(RuntimeError, match="closed"):
        copier(session)


@COPIERS
def test_copies_of_a_restored_checkpoint_and_of_a_pruned_frozen_graph(tmp_path, copier):
    with tf.Graph().as_default(), v1.Session() as session:
        w = tf.Variable(3.0)
        tf.multiply(v1.placeholder(tf.float32, [], "x"), w, "y")
        session.run(w.initializer)
        prefix = v1.train.Saver().save(session, str(tmp_path / "model"))
        frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
    with tf.Graph().as_default(), v1.Session() as session:
        saver = v1.train.import_meta_graph(f"{prefix}.meta")
        saver.restore(session, prefix)
        twin, twin_saver = copier((session, saver))
    assert twin.run("y:0", {"x:0": 2}) == 6
    assert tf.train.load_variable(twin_saver.save(twin, str(tmp_path / "again")), "Variable") == 3
    whole = v1.wrap_function(lambda: v1.import_graph_def(frozen, name=""), [])
    assert copier(whole.prune("x:0", "y:0"))(2.0) == copier(whole).prune("x:0", "y:0")(2.0) == 6


@COPIERS
def test_a_graph_that_calls_python_is_not_copied(copier):
    """Its node holds only a name, which in another process would be another function's."""
    concrete = tf.function(lambda: tf.numpy_function(np.random.rand, [], tf.float64)).get_concrete_function()
    with pytest.raises(TypeError, match="calls Python"):
        copier(concrete)


def test_a_spawned_process_takes_a_signature():
    serve = tf.saved_model.load(Path(__file__).parents[2] / "examples/spiral_model").signatures["serving_default"]
    points = INPUTS[2][:, :2]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result = pool.apply_async(serve, (points,)).get(120)
    np.testing.assert_array_equal(result["probabilities"], serve(points)["probabilities"])
