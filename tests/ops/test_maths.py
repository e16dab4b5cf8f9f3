"""What the records cannot say: accuracy, gradients at special points, and the operators' rules."""

import math
import subprocess
import sys

import numpy as np
import pytest
from harness import extremes, floats
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import rillet as tf
from rillet._src.ops import arithmetic


def derivative(function):
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    return slope


def with_unknown_sizes(function, *inputs):
    signature = [tf.TensorSpec([None] * np.ndim(x), x.dtype) for x in inputs]
    return tf.function(function, input_signature=signature)(*inputs)


@pytest.mark.parametrize(
    ("x", "wanted"), [([1.5, 0, 4, -2], [1, -4.5, 0, 0]), ([0, 2, 0, 3], [3, 0, 0, 0]), ([2, 3, 0], [4, 2, 6])]
)
def test_cumprod_gradient_at_zeros(x, wanted):
    assert derivative(tf.math.cumprod)(tf.constant(x, tf.float32)).numpy().tolist() == wanted


def test_every_derivative_of_a_polynomial_at_zero():
    function = derivative(lambda x: tf.reduce_sum([7.0, 2.0, 5.0, -1.0] * x ** [0.0, 1.0, 2.0, 3.0]))
    for wanted in 2, 10, -6, 0:
        assert function(tf.constant(0.0)) == wanted
        function = derivative(function)


@pytest.mark.parametrize(
    "name", ["tanh", "sigmoid", "sqrt", "rsqrt", "erf", "asin", "atan", "asinh", "lgamma", "cumprod", "reduce_prod"]
)
def test_second_derivatives(name):
    x, slope = tf.constant([0.3, 0.6, 0.8], tf.float64), derivative(getattr(tf.math, name))
    np.testing.assert_allclose(derivative(slope)(x), (slope(x + 1e-6) - slope(x - 1e-6)) / 2e-6, rtol=1e-6)


def test_gradients_stay_finite_where_the_value_is_masked():
    zeros = tf.zeros([2])
    for function in (
        lambda x: tf.math.divide_no_nan(2.0, x),
        lambda x: tf.math.divide_no_nan(x, 0.0),
        lambda x: tf.math.xlogy(x, x),
        lambda x: tf.math.xdivy(0.0, x),
    ):
        assert derivative(function)(zeros).numpy().tolist() == [0, 0]
    assert derivative(lambda x: tf.clip_by_norm(x, 1.0))(zeros).numpy().tolist() == [1, 1]
    assert derivative(tf.math.log_sigmoid)(zeros).numpy().tolist() == [0.5, 0.5]


def test_ties_share_the_gradient():
    assert derivative(tf.reduce_max)(tf.constant([3.0, 1.0, 3.0])).numpy().tolist() == [0.5, 0, 0.5]


def test_gradients_that_are_refused():
    with pytest.raises(LookupError, match="on purpose"):
        derivative(lambda x: tf.raw_ops.PreventGradient(input=x, message="on purpose"))(tf.ones([]))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"gradient.*Inf"):
        derivative(lambda x: tf.sqrt(tf.debugging.check_numerics(x, "root")))(tf.zeros([]))


@given(arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=3, max_dims=3))
def test_unbroadcast_is_the_adjoint_of_broadcasting(shapes):
    x, other, grad = (floats(*shape, dtype="float64") for shape in (*shapes.input_shapes, shapes.result_shape))
    tensors = [tf.constant(array) for array in (grad, x, other)]
    for summed in (
        arithmetic.unbroadcast(*tensors),
        arithmetic.unbroadcast(*tensors[:2]),
        with_unknown_sizes(lambda grad, x, other: arithmetic.unbroadcast(grad, x, other), *tensors),
    ):
        assert summed.shape == x.shape
        assert np.vdot(summed, x) == pytest.approx((grad * x).sum())


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("rows", [40_000, 2**21])
def test_long_means_keep_their_digits(dtype, rows):
    colour = tf.constant([201.0, 117.0, 43.0], dtype)
    mean = tf.reduce_mean(tf.tile([colour], [rows, 1]), 0)
    np.testing.assert_allclose(tf.cast(mean, tf.float32), [201, 117, 43], rtol=1e-6)


def test_long_running_and_segment_sums_keep_their_digits():
    x = tf.fill([100_000], 0.1)
    for total in tf.cumsum(x)[-1], tf.math.unsorted_segment_sum(x, tf.zeros_like(x, tf.int32), 1)[0]:
        assert float(total) == pytest.approx(10_000, rel=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "atan2"])
def test_formulas_for_graphs_are_within_a_few_ulp(name, dtype):
    sizes = np.concatenate([np.geomspace(1e-15, 1e30, 300), np.linspace(0, 2, 101), 1 + np.geomspace(1e-7, 1, 30)])
    x = np.concatenate([sizes, -sizes, 2 - sizes[-30:], extremes(), [89.0, 710.0]]).astype(dtype)
    inputs = [x[::-7, None], x[::3]] if name == "atan2" else [x[~(abs(x) > 100)] if name == "tan" else x]
    op, tensors = getattr(tf, name), [tf.constant(array) for array in inputs]
    expanded = tf.function(lambda *inputs: op.function(*inputs))
    np.testing.assert_allclose(expanded(*tensors), op(*tensors), rtol=8 * np.finfo(dtype).eps, atol=1e-37)


@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_functions_of_many_elements_are_within_a_few_ulp(name):
    x = np.concatenate([floats(4000, low=-9, high=9), np.geomspace(1e-20, 1, 500, dtype="float32")])
    wanted = list(map(getattr(math, name), x.tolist()))
    np.testing.assert_allclose(getattr(tf.math, name)(x), wanted, rtol=3 * np.finfo("float32").eps)


def test_the_angle_on_axes_and_at_infinity():
    y, x = tf.constant(extremes()[:, None]), tf.constant(extremes())
    np.testing.assert_allclose(tf.function(lambda y, x: tf.atan2.function(y, x))(y, x), tf.atan2(y, x), rtol=1e-6)


@given(st.sampled_from(["int8", "uint8", "int32", "int64"]), st.data())
def test_quotient_and_remainder_rebuild_an_integer(dtype, data):
    x = tf.constant(data.draw(arrays.arrays(dtype, 8)))
    y = tf.constant(data.draw(arrays.arrays(dtype, 8, elements=arrays.from_dtype(np.dtype(dtype)).filter(bool))))
    assert tf.reduce_all((x // y) * y + x % y == x)
    assert tf.reduce_all(tf.truncatediv(x, y) * y + tf.truncatemod(x, y) == x)


def test_the_sign_of_a_python_zero_is_kept():
    one = tf.ones([])
    assert [float(one / zero) for zero in (0.0, -0.0, 0.0, 0)] == [np.inf, -np.inf, np.inf, np.inf]


def test_arrays_and_variables_are_operands():
    x, variable = tf.constant([1.0, 2.0]), tf.Variable([3.0, 2.0])
    for result in np.array([3.0, 2.0]) * x, variable * x, x * variable, np.float64(1) * variable * [1, 2]:
        assert (result.dtype, result.numpy().tolist()) == (tf.float32, [3, 4])
    assert (variable == x).numpy().tolist() == [False, True]
    assert (-variable < -2).numpy().tolist() == [True, False]


def test_an_unknown_operand_gets_its_turn():
    class Other:
        def __radd__(self, tensor):
            return "mine"

    assert tf.ones([]) + Other() == "mine"
    with pytest.raises(ValueError, match="non-rectangular"):  # A list would repeat itself.
        tf.constant(2) * [[1], [2, 3]]


def test_mixed_dtypes_raise_as_in_tensorflow():
    with pytest.raises(tf.errors.InvalidArgumentError, match="int32"):
        tf.constant(1) + 0.5
    with pytest.raises(TypeError, match="int32"):
        tf.function(lambda x: x + 0.5)(tf.constant(1))


def test_equality():
    x = tf.constant([1, 2])
    assert (x == None) is False  # noqa: E711
    assert not x == tf.constant([1, 2, 3])  # noqa: SIM201
    assert tf.function(lambda x: x != 2)(x).numpy().tolist() == [True, False]
    with tf.Graph().as_default() as graph:
        first, second = tf.constant(1), tf.constant(1)
        assert [first, second].index(second) == 1
    assert first not in [second] and {first: 1, second: 2}[second] == 2
    assert len(graph.get_operations()) == 2


def test_a_failed_check_shows_where_and_what():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)sizes.*x < y.*\[\[1\]\].*x = \[7\].*y = \[5\]"):
        tf.debugging.assert_less([1, 7], 5, "sizes")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\[got\] \[1 2\.\.\.\]"):
        tf.Assert(False, ["got", [1, 2, 3]], summarize=2)


def test_checks_of_dtypes_and_containers():
    assert tf.debugging.assert_same_float_dtype([tf.ones([], tf.float64), None]) is tf.float64
    with pytest.raises(ValueError, match="float32, float64"):
        tf.debugging.assert_same_float_dtype([tf.ones([])], tf.float64)
    with pytest.raises(TypeError, match="str"):
        tf.debugging.assert_proper_iterable("text")


def test_variants_add_only_to_their_own_kind():
    items = tf.raw_ops.TensorListFromTensor(tensor=[1.0, 2.0], element_shape=tf.zeros([0], tf.int32))
    total = tf.raw_ops.TensorListStack(
        input_handle=tf.add_n([items, items]), element_shape=-1, element_dtype=tf.float32
    )
    assert total.numpy().tolist() == [2, 4]
    with pytest.raises(tf.errors.InvalidArgumentError, match="cannot add a TensorList"):
        tf.add_n([items, tf.raw_ops.OptionalNone()])


def test_indexed_slices_keep_their_places():
    slices = tf.IndexedSlices(tf.constant([[3.0, 4.0]]), tf.constant([1]), tf.constant([2, 2]))
    for result, row in [
        (tf.clip_by_norm(slices, 2.5), [1.5, 2]),
        (tf.clip_by_global_norm([slices], 2.5)[0][0], [1.5, 2]),
        (tf.clip_by_value(slices, 0, 3.5), [3, 3.5]),
        (tf.scalar_mul(2, slices), [6, 8]),
        (tf.cast(slices, tf.int32), [3, 4]),
    ]:
        assert isinstance(result, tf.IndexedSlices)
        assert tf.convert_to_tensor(result).numpy().tolist() == [[0, 0], row]


def test_float32_maths_loads_no_heavy_library():
    script = (
        "import sys, rillet as tf; x = tf.constant([0.5]); tf.math.erf(tf.cast(x > 0, tf.float32) * tf.reduce_mean(x));"
        "assert not {'scipy', 'ml_dtypes'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", f"import sys; sys.path = {sys.path!r}; {script}"], check=True)
