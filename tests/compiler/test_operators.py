"""The generated operators give NumPy's bits, and leave every other case to the general ones."""

import operator
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import rillet as tf
from rillet._src.core.elementwise import NATIVE
from rillet._src.ops.operators import _OFTEN

OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv]


@pytest.fixture(scope="module", autouse=True)
def used_often():
    one = tf.constant(1.0)
    for _ in range(_OFTEN + 2):
        for operate in OPERATORS:
            operate(one, 2.0), operate(2.0, one)
    assert type(tf.Tensor.__rsub__).__name__ == "method_descriptor"


@settings(max_examples=300)
@given(st.data(), arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=19, max_dims=3))
def test_the_bits_are_numpys(data, shapes):
    x, y = (data.draw(arrays.arrays("float32", shape)) for shape in shapes.input_shapes)
    wrappers = [tf.constant, tf.Variable, lambda array: tf.transpose(tf.constant(array.T))]
    a, b = data.draw(st.sampled_from(wrappers))(x), data.draw(st.sampled_from(wrappers))(y)
    operate, number = (
        data.draw(st.sampled_from(OPERATORS)),
        data.draw(st.floats(width=32) | st.integers(-(2**30), 2**30)),
    )
    with np.errstate(all="ignore"):
        pairs = [
            (operate(a, b), operate(x, y)),
            (operate(a, number), operate(x, number)),
            (operate(number, b), operate(number, y)),
        ]
    for got, wanted in pairs:
        assert got.dtype is tf.float32
        np.testing.assert_array_equal(got.numpy(), wanted, strict=True)


def test_other_cases_keep_their_meaning():
    x = tf.constant([1.0, 2.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = x * x
    assert tape.gradient(y, x).numpy().tolist() == [2, 4]
    assert (tf.constant([1, 2]) / 2).dtype is tf.float64
    assert tf.function(lambda z: z - x)(x).numpy().tolist() == [0, 0]
    for other in tf.ones(3), tf.ones(2, tf.float64):
        with pytest.raises(tf.errors.InvalidArgumentError):
            x + other


def test_no_reference_is_leaked_or_lost():
    x, v = tf.constant([1.0, 2.0]), tf.Variable([1.0, 2.0])
    watched = [x, x.array, v._cell, v._cell.array, tf.float32, tf.float32.numpy, type(x)]
    before = list(map(sys.getrefcount, watched))
    for _ in range(1000):
        1.0 - x * v
    assert list(map(sys.getrefcount, watched)) == pytest.approx(before, abs=50)


def test_kernels_keep_the_bits_of_values_and_gradients(monkeypatch):
    special = np.array([0.0, -0.0, 1.0, -2.5, np.inf, -np.inf, 1e-40, 7.0], np.float32)
    x, y = map(tf.constant, np.meshgrid(special, special))

    def results():
        with tf.GradientTape(persistent=True) as tape:
            tape.watch([x, y])
            values = [tf.nn.relu(x), tf.sqrt(x), -x, x + y[0], x - y, x * y, y[0] / x]
        found = [*values, *(tape.gradient(value, x, y) for value in values)]
        return [np.where(np.isnan(z), np.nan, z).tobytes() for z in found]

    assert NATIVE["Sqrt"](x, x) is not None
    native = results()
    for name in list(NATIVE):
        monkeypatch.delitem(NATIVE, name)
    assert native == results()
