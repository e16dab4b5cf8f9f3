"""`convert_variables_to_constants_v2`, by which scripts turn a model into one `GraphDef`."""

import numpy as np
import pytest

import rillet as tf
from rillet._src.training.frozen_functions import convert_variables_to_constants_v2 as frozen


def test_tensorflow_runs_the_graph_with_the_values_of_then(tensorflow):
    table, weight, offset = tf.Variable([[1.0, 2], [3, 4]]), tf.Variable(0.5), tf.constant([1.0, -1])
    scaled = tf.function(lambda x: tf.identity(x) * weight)

    @tf.function
    def model(ids):
        x = scaled(tf.gather(table, ids)) + offset
        return {"b": tf.while_loop(lambda x: tf.reduce_max(x) > 1, lambda x: [x * weight], [x])[0], "a": x}

    ids = tf.constant([1, 0, 1])
    expected = tf.nest.flatten(model(ids))
    function = frozen(model.get_concrete_function(tf.TensorSpec([None], tf.int32)))
    weight.assign(0.1)
    np.testing.assert_allclose(function(ids=ids), expected)
    assert [x.name for x in function.inputs + function.outputs] == ["ids:0", "Identity:0", "Identity_1:0"]
    graph_def = tensorflow.compat.v1.GraphDef.FromString(function.graph.as_graph_def().SerializeToString())
    assert [node.name for node in graph_def.node if node.op == "Placeholder" or "Call" in node.op] == ["ids"]
    with tensorflow.Graph().as_default(), tensorflow.compat.v1.Session() as session:
        tensorflow.import_graph_def(graph_def, name="")
        np.testing.assert_allclose(session.run(["Identity:0", "Identity_1:0"], {"ids:0": ids.numpy()}), expected)


def test_tables_and_checks_stay():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [3]), -1)

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)])
    def model(word):
        tf.debugging.Assert(word != "", ["empty"])
        return table.lookup(word)

    function = frozen(model.get_concrete_function())
    assert function(tf.constant("a")) == [3]
    with pytest.raises(tf.errors.InvalidArgumentError, match="empty"):
        function(tf.constant(""))


def test_refusals():
    count = tf.Variable(0)
    step = tf.function(lambda: count.assign_add(1))
    with pytest.raises(TypeError, match="get_concrete_function"):
        frozen(step)
    with pytest.raises(ValueError, match="AssignAddVariableOp"):
        frozen(step.get_concrete_function())
