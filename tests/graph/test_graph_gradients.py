import pytest
from harness import assert_close, floats

import rillet as tf


def differentiate(pair, y, xs, feeds):
    """Adds the gradients to the imported graph, and compares them with TensorFlow's."""
    find, feeds = pair.graph.as_graph_element, {key.name: value for key, value in feeds.items()}
    with pair.graph.as_default():
        mine = [tf.convert_to_tensor(grad) for grad in tf.gradients(find(y.name), [find(x.name) for x in xs])]
    theirs = [pair.v1.convert_to_tensor(grad) for grad in pair.v1.gradients(y, xs)]
    for got, wanted in zip(pair.mine.run(mine, feeds), pair.theirs.run(theirs, feeds)):
        assert_close(got, wanted)


def test_an_imported_model_with_reference_variables_and_branches(v1, both):
    ids, training = v1.placeholder(v1.int32, [None]), v1.placeholder_with_default(False, [])
    table, weights, unused = v1.Variable(floats(5, 3)), v1.Variable(floats(3, 2)), v1.Variable(1.0)
    hidden = v1.tanh(v1.matmul(v1.gather(table, ids), weights))

    def when_training():
        return v1.cond(v1.size(ids) > 2, lambda: v1.exp(hidden) * hidden * unused, lambda: hidden * 3)

    loss = v1.reduce_mean(v1.square(v1.cond(training, when_training, lambda: hidden)))
    start, pair = v1.global_variables_initializer(), both()
    pair.run(start)
    for feeds in {ids: [0, 4, 0]}, {ids: [0, 4, 0], training: True}, {ids: [1], training: True}:
        differentiate(pair, loss, [table, weights, unused], feeds)


def options(tf):
    x, variable, apart = tf.constant([1.0, 2.0]), tf.Variable(3.0), tf.constant(1.0)
    middle = x * variable
    y = middle * middle + x
    found = tf.gradients([y, middle], [x, variable], grad_ys=[tf.constant([1.0, 2.0]), None])
    found += tf.gradients(y, [middle, x], stop_gradients=[middle]) + tf.gradients(found[0], variable)
    found += tf.compat.v1.gradients(y, apart, None, "named", True, unconnected_gradients="zero")
    assert tf.gradients(y, [apart]) == [None]
    with tf.compat.v1.Session() as session:
        session.run(variable.initializer)
        return [value.tolist() for value in session.run(found)]


def test_options(tensorflow):
    with tf.Graph().as_default():
        got = options(tf)
    with tensorflow.Graph().as_default():
        assert got == options(tensorflow)


def test_in_a_traced_function_but_not_eagerly():
    variable = tf.Variable(3.0)

    def slopes(x):
        return tf.gradients(x * x * variable, [x, variable])

    assert [float(grad) for grad in tf.function(slopes)(tf.constant(2.0))] == [12, 4]
    with pytest.raises(RuntimeError, match="GradientTape"):
        slopes(tf.constant(2.0))


@pytest.mark.parametrize("has_own_gradient", [False, True])
def test_a_files_symbolic_gradient(v1, both, has_own_gradient):
    from tensorflow.python.framework.function import Defun

    @Defun("float32", "float32", "int32", "float32")
    def own(x, y, n, grad):
        return grad * 7, grad * x, n * 0

    @Defun("float32", "float32", "int32", grad_func=own if has_own_gradient else None)
    def function(x, y, n):
        return v1.tanh(x * y) * v1.cast(n, "float32") + x

    x, y = v1.placeholder("float32", [None]), v1.placeholder("float32", [None])
    grads = v1.gradients(function(x, y, 3), [x, y])
    assert grads[0].op.type == "SymbolicGradient"
    both().run(grads, {x: [0.5, -1], y: [2, 0.25]})
