"""Tapes, custom gradients and the checker. Each case runs both eagerly and traced."""

import numpy as np
import pytest
from harness import assert_close, floats

import rillet as tf

M = [[1.0, 2.0], [3.0, 4.0]]


@pytest.fixture(params=["eager", "traced"])
def run(request):
    """Calls a function on tensors, and gives its results as Python values."""

    def run(function, *values):
        result = (tf.function(function) if request.param == "traced" else function)(*map(tf.constant, values))
        return tf.nest.map_structure(lambda x: x if x is None else np.asarray(tf.convert_to_tensor(x)).tolist(), result)

    return run


@pytest.fixture(params=["eager", "tape inside", "tape outside"])
def slopes(request):
    """The gradients of a function by its arguments."""

    def differentiate(function, *inputs, **options):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = function(*inputs)
        return tape.gradient(result, list(inputs), **options)

    def slopes(function, *values, **options):
        outer = tf.function(differentiate) if request.param == "tape inside" else differentiate
        inner = tf.function(function) if request.param == "tape outside" else function
        return [x if x is None else np.asarray(x).tolist() for x in outer(inner, *map(tf.constant, values), **options)]

    return slopes


def test_contributions_are_summed(slopes):
    assert slopes(lambda x: [x * x, x, 3 * x], 2.0) == [8]
    assert slopes(lambda x: x, M) == [[[1, 1], [1, 1]]]
    assert slopes(lambda x: [x * x, x], 2.0, output_gradients=[10.0, None]) == [41]


def test_none_is_not_zero(slopes):
    assert slopes(lambda x, y, n: x * 0 + tf.stop_gradient(y) + tf.cast(n, x.dtype), 1.0, 1.0, 1) == [0, None, None]
    assert slopes(lambda x, y: x, 1.0, [1.0, 2.0], unconnected_gradients="zero") == [1, [0, 0]]
    assert slopes(lambda x: tf.cast(tf.cast(x, tf.int32), tf.float32), 1.0) == [None]


def test_unused_outputs_get_zeros(slopes):
    assert slopes(lambda x, y: tf.raw_ops.IdentityN(input=[x, y])[1], 1.0, 1.0) == [0, 1]


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (tf.add, (2.0, 2.0), [1, 1]),
        (tf.subtract, (2.0, 2.0), [1, -1]),
        (tf.negative, (2.0,), [-1]),
        (tf.multiply, (2.0, [2.0, 3.0]), [5, [2, 2]]),
        (tf.multiply, (1 + 2j, 3 + 1j), [3 - 1j, 1 - 2j]),
        (tf.exp, (2.0,), [np.exp(2)]),
        (tf.sqrt, (2.0,), [0.5 / np.sqrt(2)]),
        (tf.math.log1p, (2.0,), [1 / 3]),
        (tf.math.divide_no_nan, (2.0, 0.0), [0, 0]),
        (tf.nn.relu, ([[1.0, 2, 3], [-5, -4, -3], [2, 0, -1]],), [[[1, 1, 1], [0, 0, 0], [1, 0, 0]]]),
        (tf.nn.bias_add, (M, [2.0, 3.0]), [[[1, 1], [1, 1]], [2, 2]]),
    ],
)
def test_rules(slopes, function, values, expected):
    for got, wanted in zip(slopes(function, *values), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6)


def test_cross_entropy(slopes):
    logits = np.array([[1, 2, 3], [-5, -4, -3], [2, 0, -1]], "float32")
    of_labels, of_logits = slopes(tf.nn.sparse_softmax_cross_entropy_with_logits, [1, 0, 1], logits)
    assert of_labels is None
    softmax = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    np.testing.assert_allclose(of_logits, softmax - np.eye(3)[[1, 0, 1]], atol=1e-6)


def test_an_op_without_a_gradient_is_named_only_if_it_is_reached(slopes):
    def both(x):
        return 2 * x, tf.raw_ops.IgammaGradA(a=x, x=x)

    with pytest.raises(LookupError, match="IgammaGradA has no gradient"):
        slopes(both, 1.0)
    x = tf.Variable(1.0)
    with tf.GradientTape() as tape:
        y, _ = tf.function(both)(x)
    assert tape.gradient(y, x) == 2


def test_what_is_watched(run):
    trained, frozen, counter = tf.Variable(2.0), tf.Variable(3.0, trainable=False), tf.Variable(1)

    def gradients(x):
        with tf.GradientTape() as automatic, tf.GradientTape(watch_accessed_variables=False) as manual:
            manual.watch([frozen, x, x])
            y = trained * frozen * x * tf.cast(counter, tf.float32)
        sources = {"trained": trained, "others": (frozen, x, counter)}
        assert [id(v) for v in automatic.watched_variables()] == [id(trained), id(counter)]
        return automatic.gradient(y, sources), manual.gradient(y, sources)

    assert run(gradients, 5.0) == ({"trained": 15, "others": (None,) * 3}, {"trained": None, "others": (10, 6, None)})


def test_stopping_and_resetting(run):
    def gradients(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            forgotten = x * x
            tape.reset()
            tape.watch(x)
            with tape.stop_recording():
                unseen = x * x
            middle = unseen * x
            y = middle * middle
        return tape.gradient(forgotten, x), tape.gradient(y, [x, middle])

    assert run(gradients, 2.0) == (None, [64, 16])


def test_misuse(run):
    def misuse(x):
        with tf.GradientTape() as tape:
            with pytest.raises(ValueError, match="tensors and variables"):
                tape.watch(1.0)
            with pytest.raises(ValueError, match="already recording"), tape:
                pass
        with pytest.raises(ValueError, match="1 targets, but 2"):
            tape.gradient(x, x, [x, x])
        own = tape.gradient(x, x)
        with pytest.raises(RuntimeError, match="persistent"):
            tape.gradient(x, x)
        return own

    assert run(misuse, 2.0) == 1


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["plain", "called"])
def test_higher_orders(run, wrap):
    fifth_power = wrap(lambda x: x * tf.square(x * x))

    def derivatives(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            found = [fifth_power(x)]
            for _ in range(3):
                found.append(tape.gradient(found[-1], x))
        return found

    assert run(derivatives, 2.0) == [32, 80, 160, 240]


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["plain", "called"])
def test_embeddings_get_slices(run, wrap):
    table = tf.Variable(M)

    def gradient(ids):
        with tf.GradientTape() as tape:
            y = wrap(lambda ids: tf.gather(table, ids) * table.sparse_read([0]))(ids)
        grad = tape.gradient(y, table)
        assert isinstance(grad, tf.IndexedSlices)
        return grad

    assert run(gradient, [1, 1]) == [[6, 8], [2, 4]]


@pytest.mark.parametrize(
    "rows",
    [
        lambda tf, x: tf.gather(tf.cast(-x, tf.float64), [1, 1]),
        lambda tf, x: tf.raw_ops.Gather(params=x, indices=[1, 1]),
        lambda tf, x: tf.sparse.sparse_dense_matmul(tf.sparse.from_dense([[0.0, 1], [0, 2]]), x),
        lambda tf, x: tf.nn.embedding_lookup_sparse(x, tf.sparse.from_dense([[1, 1]]), None),
        lambda tf, x: tf.repeat(x, [0, 2], 0),
        lambda tf, x: tf.boolean_mask(x, [False, True]),
        lambda tf, x: tf.recompute_grad(lambda y: tf.gather(x, [1, 1]) * y)(tf.constant(2.0)),
    ],
)
def test_gradients_are_slices_where_tensorflows_are(rows, tensorflow):
    def gradient(tf):
        table = tf.Variable(M)
        with tf.GradientTape() as tape:
            y = rows(tf, table)
        return [np.array(part).tolist() for part in tf.nest.flatten(tape.gradient(y, table), expand_composites=True)]

    assert gradient(tf) == gradient(tensorflow)


def test_a_gradient_uses_the_value_that_was_read(run):
    v = tf.Variable(3.0)

    def gradient():
        with tf.GradientTape() as tape:
            y = tf.function(lambda: v * v)()
        v.assign(100.0)
        return tape.gradient(y, v)

    assert run(gradient) == 6


@pytest.mark.parametrize("in_branch", [False, True])
def test_a_gradient_of_only_some_outputs_of_a_function(in_branch):
    bias = tf.Variable([1.0, 2.0])

    def halves(x):
        first, second = tf.split(x + bias, 2, 1)
        return 2 * first, 3 * second

    body = (lambda x: tf.cond(x[0, 0] > 0, lambda: halves(x), lambda: (x, x))) if in_branch else halves
    with tf.GradientTape(persistent=True) as tape:
        outputs = tf.function(body, [tf.TensorSpec([None, 2])])(tf.ones([5, 2]))
    assert [tape.gradient(y, bias).numpy().tolist() for y in outputs] == [[10, 0], [0, 15]]


def test_foreign_variables(run):
    class Wrapper:
        value = tf.Variable(3.0)

        def __tf_tensor__(self, dtype=None, name=None):
            return tf.convert_to_tensor(self.value, dtype)

    def gradient(wrapper=Wrapper()):
        with tf.GradientTape() as tape:
            y = tf.square(wrapper)
        return tape.gradient(y, wrapper)

    assert run(gradient) == 6


def test_unknown_ranks_and_axes_are_left_to_the_compiler():
    def derivatives(x, axis):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            first = tape.gradient(tf.square(tf.reduce_mean(tf.nn.softmax(x) * x, axis)), x)
        return first, tape.gradient(first, x)

    x, axis = tf.constant(floats(2, 3)), tf.constant(1)
    traced = tf.function(derivatives, [tf.TensorSpec(None), tf.TensorSpec([], tf.int32)])
    for got, wanted in zip(traced(x, axis), derivatives(x, axis)):
        assert_close(got, wanted)


def test_a_traced_custom_gradient_takes_a_wrapped_variable_as_an_argument():
    weight = tf.Variable(2.0)

    class Wrapper:
        def __tf_tensor__(self, dtype=None, name=None):
            return weight.value()

    scaled = tf.custom_gradient(lambda x, by: (x * by, lambda grad: (grad, grad * 7)))

    @tf.function
    def slope():
        with tf.GradientTape() as tape:
            y = scaled(tf.constant(3.0), Wrapper())
        return tape.gradient(y, weight)

    assert slope() == 7


def test_custom_gradient(slopes):
    @tf.custom_gradient
    def passing(x):
        return tf.exp(x), lambda grad: grad

    @tf.custom_gradient
    def pair(x, scale, y):
        product = x * y
        return {"a": product, "b": x}, lambda a, b: (a * product + b, None, 7.0)

    assert slopes(passing, 1.0) == [1]
    assert slopes(lambda x, y: pair(x, 2, y)["a"], 2.0, 3.0) == [6, 7]
    assert slopes(lambda x: pair(x, 2, x)["b"], 2.0) == [8]
    with pytest.raises(ValueError, match="2 gradients for 1 arguments"):
        slopes(tf.custom_gradient(lambda x: (x, lambda grad: (grad, grad))), 1.0)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["plain", "called"])
def test_custom_gradient_of_variables_and_of_itself(run, wrap):
    class Layer:
        w = tf.Variable(2.0)

        @tf.custom_gradient
        def scale(self, x):
            return x * self.w, lambda grad, variables: (grad * 10, [grad * variables[0] * 100])

    @tf.custom_gradient
    def own_slope(x):
        return x + 1, lambda grad: grad * own_slope(x)

    def gradients(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y, slope = wrap(Layer().scale)(x), tape.gradient(wrap(own_slope)(x), x)
        return tape.gradient(y, [x, Layer.w]), slope, tape.gradient(slope, x)

    assert run(gradients, 3.0) == ([10, 200], 4, 4)
    with pytest.raises(TypeError, match="variables="):
        run(tf.custom_gradient(lambda x: (x * Layer.w, lambda grad: grad)), 1.0)


@pytest.mark.parametrize("width", [2, 130])
def test_jacobians(run, width):
    w, unused = tf.Variable(floats(3, width)), tf.Variable([1.0])

    def jacobians(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = x @ w
        return tape.jacobian(y, [x, unused]), tape.batch_jacobian(y, x), tape.jacobian(y, unused, "zero")

    (of_x, none), batched, zeros = run(jacobians, floats(2, 3))
    np.testing.assert_allclose(of_x, np.einsum("ab,ij->ajbi", np.eye(2), w))
    np.testing.assert_allclose(batched, [w.numpy().T] * 2)
    assert (none, zeros) == (None, np.zeros((2, width, 1)).tolist())


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "traced"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_compute_gradient(wrap, dtype, tensorflow):
    inputs = [floats(2, 2, dtype=dtype), floats(2, 3, dtype=dtype)]
    theoretical, numerical = tf.test.compute_gradient(wrap(tf.matmul), inputs)
    for exact, estimate, wanted in zip(
        theoretical, numerical, tensorflow.test.compute_gradient(tensorflow.matmul, inputs)[0]
    ):
        assert_close(exact, wanted)
        np.testing.assert_allclose(estimate, wanted, atol=1e-3)
