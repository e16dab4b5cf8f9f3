"""Each program runs on TensorFlow eagerly, and here in every way, with its first two derivatives."""

import numpy as np
import pytest
from harness import assert_close, floats

import rillet as tf

X, W = floats(4, 3, dtype="float64", low=-1.0, high=1.0), floats(3, 3, dtype="float64", low=-1.0, high=1.0, seed=1)
PROGRAMS = []
program = PROGRAMS.append


@program
def taken_branch(tf, x, w):
    return tf.cond(x[0, 0] < 9, lambda: tf.tanh(x @ w), lambda: x * x)


@program
def branch_without_the_variable(tf, x, w):
    y = tf.cond(x[0, 0] > 9, lambda: {"y": tf.tanh(x @ w), "none": None}, lambda: {"y": x * x, "none": None})["y"]
    return y * w[0]


@program
def cases(tf, x, w):
    options = [lambda: x, lambda: tf.sin(x @ w), lambda: x * w[0]]
    first, default = (tf.switch_case(tf.cast(x[0, 0] * 0, tf.int32) + i, options) for i in (1, 7))
    return first * default + tf.case([(x[0, 0] > 9, options[0]), (x[0, 0] < 9, options[1])], options[2])


@program
def counted_loop(tf, x, w):
    return tf.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, tf.tanh(h @ w) + x), (0, x))[1]


@program
def loop_on_a_value(tf, x, w):
    return tf.while_loop(lambda h: tf.reduce_sum(h * h) < 30, lambda h: [h * (1.5 + w[0] ** 2)], [x])[0]


@program
def loop_that_never_runs(tf, x, w):
    return tf.while_loop(lambda h: h[0, 0] > 9, lambda h: h @ w, [x * x * w[1]], maximum_iterations=5)[0]


@program
def delayed_dependence(tf, x, w):
    zeros = tf.zeros_like(x)
    return tf.while_loop(lambda *_: True, lambda a, b, c: (x @ w, a * a, b + c), (zeros,) * 3, maximum_iterations=4)[2]


@program
def growing_loop(tf, x, w):
    def body(i, h):
        return i + 1, tf.concat([h, tf.sin(h[:1] @ w)], 0)

    return tf.while_loop(lambda i, h: i < 2, body, (0, x), (tf.TensorShape([]), tf.TensorShape([None, 3])))[1]


@program
def nested(tf, x, w):
    def inner(j, h):
        return j + 1, tf.cond(j % 2 == 0, lambda: tf.tanh(h @ w), lambda: h * x)

    def outer(i, h):
        return i + 1, tf.while_loop(lambda j, _: j <= i, inner, (tf.constant(0), h))[1]

    return tf.while_loop(lambda i, _: i < 2, outer, (tf.constant(0), x))[1]


@program
def recurrent(tf, x, w):
    inputs = tf.TensorArray(x.dtype, 4).unstack(x)

    def body(i, h, outputs):
        h = tf.tanh(tf.linalg.matvec(w, h) + inputs.read(i))
        return i + 1, h, outputs.write(i, h)

    start = 0, x[0], tf.TensorArray(x.dtype, 0, dynamic_size=True)
    return tf.while_loop(lambda i, *_: i < 4, body, start)[2].stack()


@program
def mapped(tf, x, w):
    both = tf.map_fn(lambda row: (row[0] * row[1] * w[0], 1), (x, tf.sin(x)), fn_output_signature=(x.dtype, tf.int32))
    return both[0] * tf.cast(both[1][:, None], x.dtype)


@program
def scanned(tf, x, w):
    def step(state, row):
        return tf.tanh(state * w[0] + row)

    return tf.scan(step, x) + tf.scan(step, x, w[1] * 1, reverse=True) * tf.foldl(step, x) + tf.foldr(step, x, x[0])


def derivatives(tf, function, x, w):
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = function(x)
        first = inner.gradient(y, [x, w], unconnected_gradients="zero")
        size = sum(tf.reduce_sum(tf.convert_to_tensor(grad) ** 2) for grad in first)
    return [y, *first, *outer.gradient(size, [x, w], unconnected_gradients="zero")]


@pytest.mark.parametrize("way", ["eager", "tape inside", "tape outside"])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_programs(program, way, tensorflow):
    theirs, w = tensorflow.Variable(W), tf.Variable(W)
    wanted = derivatives(tensorflow, lambda x: program(tensorflow, x, theirs), tensorflow.constant(X), theirs)
    signature = [tf.TensorSpec([None, 3], tf.float64)]

    def function(x):
        return program(tf, x, w)

    if way == "tape inside":
        got = tf.function(lambda x: derivatives(tf, function, x, w), signature)(X)
    else:
        got = derivatives(tf, function if way == "eager" else tf.function(function, signature), tf.constant(X), w)
    for mine, expected in zip(got, wanted, strict=True):
        assert_close(tf.convert_to_tensor(mine), tensorflow.convert_to_tensor(expected), 100)


def test_gradients_use_the_values_that_each_iteration_saw():
    scale = tf.Variable(2.0)

    def body(y):
        y = y * scale
        scale.assign_add(1.0)
        return [y]

    @tf.function
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            [y] = tf.while_loop(lambda _: scale < 5, body, [x])
            y = tf.cond(y > 0, lambda: y * scale, lambda: y)
        scale.assign(0.0)
        return tape.gradient(y, x)

    assert slope(tf.constant(1.0)) == 2 * 3 * 4 * 5


def test_gradients_reuse_the_random_numbers_of_the_forward_pass():
    @tf.function
    def product_and_slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.foldl(lambda y, _: y * tf.random.uniform([], 1, 2), tf.range(3), x)
        return y, tape.gradient(y, x)

    assert_close(*product_and_slope(tf.constant(1.0)))


def test_a_tape_outside_may_use_only_some_outputs():
    w = tf.Variable(3.0)
    function = tf.function(
        lambda x: tf.while_loop(lambda i, *_: i < 2, lambda i, a, b: (i + 1, a * w, b + a), (0, x, x))
    )
    with tf.GradientTape(persistent=True) as tape:
        _, a, b = function(tf.constant(1.0))
    assert [tape.gradient(a, w), tape.gradient(b, w)] == [6, 1]


def test_gradients_of_a_loaded_loop(tensorflow, tmp_path):
    class Model(tensorflow.Module):
        def __init__(self):
            self.w, self.table = tensorflow.Variable(W), tensorflow.Variable(X)

        @tensorflow.function(input_signature=[tensorflow.TensorSpec([None, None], "int32")], autograph=False)
        def __call__(self, ids):
            x = tensorflow.gather(self.table, ids)
            states = tensorflow.scan(lambda h, row: tensorflow.tanh(h @ self.w + row), x)
            return tensorflow.cond(ids[0, 0] > 0, lambda: states * self.w[0], lambda: states)

    def gradients(tf, model):
        with tf.GradientTape() as tape:
            y = model(tf.constant([[1, 2], [0, 0], [3, 1]]))
        return map(tf.convert_to_tensor, tape.gradient(y, [model.w, model.table]))

    original = Model()  # TensorFlow fails to differentiate its own loaded copy.
    tensorflow.saved_model.save(original, str(tmp_path))
    for mine, theirs in zip(gradients(tf, tf.saved_model.load(str(tmp_path))), gradients(tensorflow, original)):
        assert_close(mine, theirs)


def test_gradients_of_nodes_that_exist_already():
    w = tf.Variable(2.0)
    times_w = tf.function(lambda x: x * w)

    @tf.function
    def derivatives(x):
        y = tf.while_loop(lambda y: y < 9, lambda y: tf.cond(y > 1, lambda: times_w(y), lambda: y + w), [x])[0]
        first = tf.gradients(times_w(y), [x, w])  # Of (x + w) * w**3.
        return first, tf.gradients(first[1], [x, w])

    assert derivatives(tf.constant(1.0)) == ([8, 44], [12, 60])


def test_control_flow_in_a_graph():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x, total = tf.compat.v1.placeholder(tf.int32, []), tf.Variable(0)
        steps = tf.while_loop(lambda n, _: n > 1, lambda n, k: (n // 2, k + 1), (x, 0))[1]
        added = tf.cond(x > 4, lambda: total.assign_add(steps), lambda: -1)
        session.run(total.initializer)
        assert [session.run(added, {x: value}) for value in (8, 2, 16)] == [3, -1, 7]
        assert session.run(total.assign_sub(2)) == 5 == session.run(total)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "traced"])
def test_tensor_array(wrap, tensorflow):
    def uses(tf):
        array = tf.TensorArray(tf.float64, 5, clear_after_read=False).scatter([3, 0, 1, 2], X).write(4, X[0] * 2)
        parts = tf.TensorArray(tf.float64, 2, infer_shape=False).split(X, [1, 3])
        return array.size(), array.read(3), array.gather([4, 0]), array.stack(), array.concat(), parts.concat()

    for mine, theirs in zip(wrap(lambda: uses(tf))(), uses(tensorflow)):
        assert_close(mine, theirs)


def test_static_shapes_survive_a_map():
    function = tf.function(lambda x: tf.map_fn(lambda row: tf.stack([row, row]), x))
    assert function.get_concrete_function(tf.TensorSpec([5, 3])).output_shapes == [5, 2, 3]
    assert function(np.zeros((0, 3), "float32")).shape == [0, 2, 3]


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda x: tf.cond(x[0] > 0, lambda: x, lambda: 1), TypeError, "same dtypes"),
        (lambda x: tf.cond(x[0] > 0, lambda: x, lambda: (x, x)), ValueError, "nested alike"),
        (lambda x: tf.while_loop(lambda x: True, lambda x: tf.concat([x, x], 0), [x]), ValueError, "shape_invariants"),
        (lambda x: tf.while_loop(lambda x: True, lambda x: x > 0, [x]), TypeError, "enters as float32"),
        (lambda x: tf.switch_case(0, {1: lambda: x}), ValueError, "without gaps"),
        (lambda x: tf.case([(x[0] > 0, lambda: x)] * 2, exclusive=True), tf.errors.InvalidArgumentError, "at most one"),
        (lambda x: tf.map_fn(lambda y: y > 0, x), ValueError, "fn_output_signature"),
        (lambda x: tf.TensorArray(tf.float32, 1).write(1, x).stack(), tf.errors.InvalidArgumentError, "index"),
        (lambda x: tf.TensorArray(tf.float32, 2).write(0, x).write(1, x[0]), ValueError, "have shape"),
    ],
)
def test_refusals(body, error, message):
    with pytest.raises(error, match=message):
        tf.function(body)(tf.ones([2]))


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_map_fn_takes_and_gives_ragged_tensors(wrap):
    @wrap
    def mapped(rows, nested, counts):
        with tf.GradientTape() as tape:
            tape.watch(rows.values)
            squares = tf.map_fn(tf.square, rows)
            total = tf.reduce_sum(squares.values)
        sums = tf.map_fn(tf.reduce_sum, rows, fn_output_signature=tf.float32)
        ranges = tf.map_fn(tf.range, counts, fn_output_signature=tf.RaggedTensorSpec([None], tf.int32))
        return squares, tf.map_fn(lambda x: x + 1, nested), ranges, sums, tape.gradient(total, rows.values)

    rows, nested = tf.ragged.constant([[1.0, 2.0], [], [3.0]]), tf.ragged.constant([[[1], []], [[2, 3]]])
    results = mapped(rows, nested, tf.constant([2, 0, 1]))
    assert [x.to_list() for x in results[:3]] == [[[1, 4], [], [9]], [[[2], []], [[3, 4]]], [[0, 1], [], [0]]]
    assert [x.numpy().tolist() for x in results[3:]] == [[3, 0, 3], [2, 4, 6]]
