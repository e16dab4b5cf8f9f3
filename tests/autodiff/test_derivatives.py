"""Forward mode, registered and stored gradients, and the gradients of loops from files."""

import weakref

import numpy as np
import pytest
from harness import assert_close, floats

import rillet as tf
from rillet._src.runtime import host_code


@pytest.fixture(params=["eager", "traced"])
def run(request):
    """Calls a function of no arguments."""
    return lambda f: f() if request.param == "eager" else tf.function(f)()


def slope(tf, f, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.gradient(y, x)


def tangent(f, x, direction):
    with tf.autodiff.ForwardAccumulator(x, direction) as accumulator:
        y = f(x)
    return accumulator.jvp(y)


def test_tangents_count_unwatched_inputs_as_constant(run):
    def program():
        x, z = tf.constant(3.0), tf.constant(5.0)
        with tf.autodiff.ForwardAccumulator(x, tf.constant(2.0)) as accumulator:
            y = x**2 + z
        assert accumulator.jvp(z) is None
        with pytest.raises(ValueError, match="twice"):
            tf.autodiff.ForwardAccumulator([x, x], [z, z])
        return accumulator.jvp([y, z], "zero")

    assert list(map(float, run(program))) == [12, 0]


FUNCTIONS = {
    "network": lambda x: tf.nn.softmax(tf.nn.relu(x @ tf.transpose(x)) + tf.reduce_mean(x)),
    "parts": lambda x: tf.concat(tf.split(tf.gather(x, [2, 0, 0]), 3)[::-1], 1) ** 2,
    "complex": lambda x: tf.abs(tf.signal.fft(tf.complex(x, x * x))),
    "call": tf.function(lambda x: tf.sin(x) * x),
    "branch": lambda x: tf.cond(x[0, 0] < 9, lambda: tf.exp(x), lambda: x),
    "loop": lambda x: tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y) * x), (0, x))[1],
    "scan": lambda x: tf.scan(lambda total, row: tf.sin(total) * row, x),
    "recomputed": lambda x: tf.recompute_grad(lambda u, v: tf.sin(u) * v)(x, x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_tangents_match_differences(run, name):
    f, x, direction = FUNCTIONS[name], *(floats(3, 2, dtype="float64", seed=seed) for seed in (0, 1))
    wanted = (f(tf.constant(x + 1e-6 * direction)) - f(tf.constant(x - 1e-6 * direction))) / 2e-6
    np.testing.assert_allclose(run(lambda: tangent(f, tf.constant(x), tf.constant(direction))), wanted, atol=1e-6)


def test_accumulators_nest_with_each_other_and_with_tapes(run):
    variable = tf.Variable(2.0)

    def program():
        x, one = tf.constant(2.0), tf.constant(1.0)

        def forward(x):
            return tangent(lambda x: x**4, x, one)

        with tf.autodiff.ForwardAccumulator(variable, one) as accumulator, tf.GradientTape(persistent=True) as tape:
            y = variable**4
            first = tape.gradient(y, variable)
        by_tape = tape.gradient(accumulator.jvp(y), variable)
        return tangent(forward, x, one), slope(tf, forward, x), accumulator.jvp(first), by_tape

    assert list(map(float, run(program))) == [48] * 4


def test_an_accumulator_keeps_no_result_alive():
    x = tf.constant(1.0)
    with tf.autodiff.ForwardAccumulator(x, 1.0) as accumulator:
        y = tf.sin(x)
    kept = weakref.ref(accumulator.jvp(y))
    del y
    assert kept() is None


def test_recompute_grad_keeps_nothing_and_reaches_variables(run):
    weight, inner = tf.Variable(3.0), []

    @tf.recompute_grad
    def block(u, v, power=1, scale=None):
        square = u * u
        inner.append(weakref.ref(square))
        return square * v * weight**power * scale

    def program():
        x, scale = tf.constant(2.0), tf.constant(0.5)
        with tf.GradientTape() as tape:
            tape.watch([x, scale])
            y = block(x, x, 2, scale=scale)
        assert not tf.executing_eagerly() or inner[0]() is None
        return tape.gradient(y, [x, weight, scale])

    assert list(map(float, run(program))) == [54, 24, 72]


def test_grad_pass_through(run):
    state = tf.Variable(1.0)
    assert float(run(lambda: slope(tf, lambda x: tf.grad_pass_through(state.assign)(x * x), tf.constant(3.0)))) == 6
    assert float(state) == 9


def test_hessians():
    x = floats(2, 2, dtype="float64")
    [got] = tf.function(lambda x: tf.hessians(tf.reduce_sum(x**3) + x[0, 0] * x[1, 1], x))(x)
    wanted = np.diag(6 * x.ravel()) + np.fliplr(np.diag([1, 0, 0, 1]))
    assert_close(got, wanted.reshape(2, 2, 2, 2))


def test_registered_gradients_replace_those_of_nodes():
    tf.RegisterGradient("TimesInput")(lambda op, grad: grad * op.inputs[0])
    tf.no_gradient("Blocked")
    for name in "TimesInput", "Mul":
        with pytest.raises(KeyError, match=name):
            tf.RegisterGradient(name)(lambda op, grad: grad)

    def overridden(x):
        names = {"Floor": "Identity", "Exp": "TimesInput", "Sin": "Blocked"}
        with tf.compat.v1.get_default_graph().gradient_override_map(names):
            return tf.floor(x) + tf.exp(x) + tf.sin(x)

    x = tf.constant(2.5)
    assert float(slope(tf, tf.function(overridden), x)) == 3.5
    assert float(tf.function(lambda x: slope(tf, overridden, x))(x)) == 3.5
    assert float(tf.function(lambda x: tf.gradients(overridden(x), x)[0])(x)) == 3.5


def test_an_op_without_a_gradient_can_be_given_one(run, monkeypatch):
    from rillet._src.autodiff.registry import REGISTERED

    monkeypatch.setattr(tf.raw_ops.Cumprod, "gradient_rule", None)
    with pytest.raises(LookupError, match="Cumprod"):
        run(lambda: slope(tf, tf.math.cumprod, tf.ones(2)))
    try:
        tf.RegisterGradient("Cumprod")(lambda op, grad: (grad * (2 + op.get_attr("reverse")), None))
        assert run(lambda: slope(tf, tf.math.cumprod, tf.ones(2))).numpy().tolist() == [2, 2]
    finally:
        del REGISTERED["Cumprod"]


def test_a_saved_model_keeps_its_custom_gradients(tensorflow, tmp_path):
    module = tensorflow.Module()
    module.weight = tensorflow.Variable([1.5, -2.0])

    @tensorflow.custom_gradient
    def odd(x):
        y = tensorflow.sin(x * module.weight)
        unused = tensorflow.exp(x)
        return y, lambda grad, variables: (grad * unused * module.weight, [grad * y * 7])

    inner = tensorflow.function(lambda x: tensorflow.nn.silu(odd(x * 2)))
    module.f = tensorflow.function(lambda x: inner(x) * inner(x + 1), input_signature=[tensorflow.TensorSpec([2])])
    tensorflow.saved_model.save(module, str(tmp_path / "kept"))

    def gradients(tf, model):
        x = tf.constant([0.3, 0.7])
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = model.f(x)
        return tape.gradient(y, [x, model.weight])

    loaded = tf.saved_model.load(tmp_path / "kept")
    for got in gradients(tf, loaded), tf.function(lambda: gradients(tf, loaded))():
        assert_close(got, gradients(tensorflow, module))
    options = tensorflow.saved_model.SaveOptions(experimental_custom_gradients=False)
    tensorflow.saved_model.save(module, str(tmp_path / "lost"), options=options)
    with pytest.raises(LookupError, match="neither saved nor registered"):
        gradients(tf, tf.saved_model.load(tmp_path / "lost"))


def imported_gradients(graph_def, sources, feeds):
    with tf.Graph().as_default():
        y, *xs = tf.import_graph_def(graph_def, return_elements=["y:0", *sources], name="")
        return tf.compat.v1.Session().run(list(map(tf.convert_to_tensor, tf.gradients(y, xs))), feeds)


def test_a_library_names_the_gradient_of_a_function(tensorflow):
    from tensorflow.python.framework.function import Defun

    with tensorflow.Graph().as_default() as graph:
        backward = Defun(tensorflow.float32, tensorflow.float32, func_name="backward")(lambda x, grad: x * grad * 10)
        forward = Defun(tensorflow.float32, grad_func=backward, func_name="forward")(lambda x: x * x)
        tensorflow.identity(forward(tensorflow.compat.v1.placeholder("float32", [], "x")), "y")
    assert imported_gradients(graph.as_graph_def(), ["x:0"], {"x:0": 3.0}) == [30]


def test_gradients_pass_through_the_loops_of_tensorflow_1(tensorflow):
    v1, feeds = tensorflow.compat.v1, {"x:0": floats(4, 2, 3), "w:0": floats(3, 3)}
    v1.disable_control_flow_v2()
    try:
        with tensorflow.Graph().as_default() as graph:
            x, w = v1.placeholder("float32", [None, 2, 3], "x"), v1.placeholder("float32", [3, 3], "w")
            states = v1.scan(lambda state, row: v1.tanh(state @ w + row), x * 2, v1.zeros([2, 3]))
            rows = v1.map_fn(lambda row: v1.sin(row) * w[0], states + x)
            power = v1.while_loop(lambda i, _: i < 2, lambda i, m: (i + 1, m @ w), (0, rows[-1]))[1]
            y = v1.identity(v1.reduce_sum(power * states) + v1.reduce_sum(rows) * w[1, 1], "y")
            graph_def = graph.as_graph_def()
            wanted = v1.Session().run(v1.gradients(y, [x, w]), feeds)
    finally:
        v1.enable_control_flow_v2()
    for got, expected in zip(imported_gradients(graph_def, list(feeds), feeds), wanted):
        assert_close(got, expected, 10)  # Sums over three loops.


def recurrence(tf, weight, x, by_data):
    """A recurrent layer in the style of Keras, with a limit that its state may or may not set."""
    steps = tf.shape(x)[0]
    inputs = tf.TensorArray(tf.float32, steps).unstack(x)

    def body(i, state, outputs):
        state = tf.tanh(inputs.read(i) + state @ weight)
        return i + 1, state, outputs.write(i, state)

    def proceeds(i, state, _):
        return tf.logical_and(i < steps, tf.reduce_max(state) < 2) if by_data else i < steps

    _, state, outputs = tf.while_loop(proceeds, body, (0, tf.zeros_like(x[0]), tf.TensorArray(tf.float32, steps)))
    return tf.reduce_sum(outputs.stack() ** 2) + tf.reduce_sum(state)


@pytest.mark.parametrize("by_data", [False, True])
@pytest.mark.parametrize("kind", ["inside", "around", "loaded"])
def test_loops_are_differentiated_in_native_code(tensorflow, tmp_path, monkeypatch, kind, by_data):
    x, weight = tf.constant(floats(5, 2, 4)), tf.Variable(floats(4, 4))

    def gradients(f, weight):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        return tape.gradient(y, [x, weight])

    def f(x):
        return recurrence(tf, weight, x, by_data)

    wanted, traced, own = gradients(f, weight), tf.function(f), weight
    if kind == "loaded":
        module = tensorflow.Module()
        module.weight = tensorflow.Variable(weight.numpy())
        module.f = tensorflow.function(lambda x: recurrence(tensorflow, module.weight, x, by_data))
        module.f.get_concrete_function(tensorflow.TensorSpec([None, None, 4]))
        tensorflow.saved_model.save(module, str(tmp_path))
        loaded = tf.saved_model.load(tmp_path)
        traced, own = loaded.f, loaded.weight
    on_host, stage_runner = [], host_code.stage_runner

    def noting(op, attrs):
        on_host.append(op.name)
        return stage_runner(op, attrs)

    monkeypatch.setattr(host_code, "stage_runner", noting)
    got = tf.function(lambda: gradients(f, weight))() if kind == "inside" else gradients(traced, own)
    for pair in zip(got, wanted):
        assert_close(*pair)
    assert not [name for name in on_host if "While" in name], on_host


def test_a_scan_of_one_row_of_unknown_size():
    scan = tf.function(lambda x: tf.scan(tf.multiply, x), [tf.TensorSpec([None, None])])
    assert slope(tf, scan, tf.ones([1, 2])).numpy().tolist() == [[1, 1]]


def test_second_derivatives_that_shortcuts_lose(run):
    def hessian(f, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            first = slope(tf, f, x)
        return tape.jacobian(first, x)

    products = run(lambda: hessian(tf.math.cumprod, tf.constant([0.0, 2, 0])))
    assert products.numpy().tolist() == [[0, 1, 2], [1, 0, 0], [2, 0, 0]]
    variance = run(lambda: hessian(lambda x: tf.nn.moments(x, [0])[1], tf.constant([1.0, 4])))
    assert variance.numpy().tolist() == [[0.5, -0.5], [-0.5, 0.5]]


@pytest.mark.parametrize("full", [False, True])
def test_the_gradient_of_qr_with_unknown_sizes(full):
    def gradient(x):
        return slope(tf, lambda x: [tf.sin(part) for part in tf.linalg.qr(x, full)], x)

    x = tf.constant(floats(2, 3))
    assert_close(tf.function(gradient, [tf.TensorSpec([None, None])])(x), gradient(x))


def test_lists_that_are_read_twice_add_their_gradients():
    def f(x):
        rows = tf.TensorArray(tf.float32, 3).unstack(x)
        return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * rows.read(i) + rows.read(0)), (0, x[1]))[1]

    x = tf.constant(floats(3, 2))
    assert_close(tf.function(lambda x: slope(tf, f, x))(x), slope(tf, f, x))


@pytest.mark.parametrize("kind", ["loop", "branch", "branch in a loop"])
def test_tangents_of_control_flow_that_reads_a_variable(run, kind):
    weight = tf.Variable(2.0)

    def times(y):
        return y * weight if kind == "loop" else tf.cond(y > 0, lambda: y * weight, lambda: y)

    @tf.function
    def cube(x):
        if kind == "branch":
            return times(times(times(x)))
        return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, times(y)), (0, x))[1]

    def first():
        with tf.GradientTape() as tape:
            y = cube(tf.constant(1.0))
        return tape.gradient(y, weight)

    assert float(run(lambda: tangent(lambda _: cube(tf.constant(1.0)), weight, 0.5))) == 6
    assert float(run(lambda: tangent(lambda _: first(), weight, 1.0))) == 12


def test_a_traced_tape_differentiates_the_tangent_of_a_loop():
    weight = tf.Variable(2.0)

    def cube(_):
        return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * weight), (0, 1.0))[1]

    assert float(tf.function(lambda: slope(tf, lambda _: tangent(cube, weight, 1.0), weight))()) == 12


def test_the_low_level_accumulator_sums_the_tangents_of_one_primal():
    x = tf.constant(3.0)
    with tf.runtime.Accumulator() as accumulator:
        accumulator.watch(x, 2.0)
        accumulator.watch(x, 0.5)
        y = x * x
    assert accumulator.jvp(y) == 15
