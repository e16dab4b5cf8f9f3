import gc

import numpy as np
import pytest

import rillet as tf


def test_numpy_function_runs_on_every_call():
    seen = []

    def work(x, text):
        seen.append(x)
        x += 1
        return x, text.upper()

    function = tf.function(lambda x: [*tf.numpy_function(work, [x * 2, "ab"], [tf.float32, tf.string]), x * 2])
    function(tf.constant([1.0]))
    gc.collect()
    assert [x.numpy() for x in function(tf.constant([2.0]))] == [[5.0], b"AB", [4.0]]
    assert seen == [[3.0], [5.0]]


def test_only_stateful_functions_run_for_their_effects():
    seen = []

    @tf.function
    def function():
        for i in tf.range(2):
            tf.py_function(lambda i: seen.append(int(i)), [i], [])
        tf.numpy_function(lambda: seen.append("unused"), [], tf.int32, stateful=False)

    function()
    assert seen == [0, 1]


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_py_function_has_gradients_of_any_order(wrap):
    @tf.py_function(Tout=[tf.float32, tf.int32])
    def power(x, n):
        return x ** float(n.numpy()), n

    @wrap
    def derivatives(x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y, _ = power(x, 3)
            first = inner.gradient(y, x)
        return y, first, outer.gradient(first, x)

    assert [float(x) for x in derivatives(tf.constant(2.0))] == [8.0, 12.0, 12.0]


def test_the_gradient_is_that_of_the_run_that_gave_the_result():
    x = tf.Variable(1.0)
    function = tf.function(lambda: tf.py_function(lambda x: x * np.random.rand(), [x], tf.float32))
    with tf.GradientTape() as tape:
        y = function()
    assert float(tape.gradient(y, x)) == float(y)


def test_composite_tensors_pass_through():
    spec = tf.RaggedTensorSpec([None, None], tf.int32)
    function = tf.function(lambda rows: tf.py_function(lambda rows: rows * 2, [rows], spec))
    assert function(tf.ragged.constant([[1], [2, 3]])).to_list() == [[2], [4, 6]]


@pytest.mark.parametrize(
    ("work", "kind", "message"),
    [
        (lambda: int("x"), tf.errors.InvalidArgumentError, "ValueError: invalid literal"),
        (lambda: {}["key"], tf.errors.UnknownError, "KeyError"),
        (lambda: next(iter(())), tf.errors.OutOfRangeError, "StopIteration"),
        (lambda: "text", tf.errors.InvalidArgumentError, "is string, but `Tout` says int32"),
    ],
)
def test_errors(work, kind, message):
    for call in tf.numpy_function, tf.py_function:
        with pytest.raises(kind, match=message):
            tf.function(call)(work, [], tf.int32)


@pytest.mark.parametrize("call", [tf.py_function, tf.numpy_function, lambda *args: tf.numpy_function(*args, False)])
def test_an_imported_graph_never_calls_python(call):
    seen = []
    with tf.Graph().as_default() as graph:
        name = call(lambda x: seen.append(x) or x, [1], tf.int32).name
    with tf.Graph().as_default(), pytest.raises(tf.errors.OpError, match="PyFunc"):
        tf.compat.v1.Session().run(tf.import_graph_def(graph.as_graph_def(), return_elements=[name]))
    assert not seen
    assert tf.compat.v1.Session(graph=graph).run(name) == 1
