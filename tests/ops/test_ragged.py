"""Ordinary functions of ragged tensors give what TensorFlow's do, eagerly and traced."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rillet

# Each is an expression of a matrix `a`, a tensor `b` with two ragged axes, and `c`, whose last axis is dense.
PROGRAMS = """
a + 1, 2 ** a, a > 2, a * [[1.0], [2], [3], [4]], c - [1.0, 2], c / tf.ones([4, 1, 2]), b + tf.ones([3, 1, 1])
tf.add(a, a), tf.divide(1.0, y=a), tf.maximum(a, 3), tf.abs(-a), tf.sqrt(x=b), tf.math.rsqrt(c), tf.cast(b, tf.int32)
tf.nn.relu(a - 3), tf.nn.softplus(a), tf.nn.gelu(a), tf.clip_by_value(a, 2, 4), tf.add_n([a, a]), tf.zeros_like(b)
tf.math.logical_xor(a > 1, a > 4), tf.identity(b), tf.one_hot(tf.cast(a, tf.int32), 3), tf.nn.softmax(a)
tf.math.real(a), tf.math.imag(a), tf.math.angle(-a), tf.math.conj(a), tf.math.erfcinv(a / 9), tf.stop_gradient(b)
tf.math.reciprocal_no_nan(a - 1), tf.math.scalar_mul(2.0, b), tf.debugging.check_numerics(c, "")
a[:, :, None] * c, tf.where(a > 2, a, 0.0), tf.where(b > 2), tf.cumsum(a, 1), tf.cumsum(c, 1, reverse=True)
[tf.reduce_sum(b, axis) for axis in (None, 0, 1, 2, [0, 2], -1)], tf.reduce_sum(c, 2), tf.reduce_max(a, 1)
tf.reduce_mean(b, 1), tf.reduce_mean(a), tf.reduce_min(c, 0), tf.reduce_prod(a, 1, keepdims=True)
tf.reduce_any(a > 4, 1), tf.reduce_all(b > 1, 2), tf.math.reduce_std(a, 0), a - tf.reduce_mean(a, 1, keepdims=True)
[tf.concat([b, b * 2], axis) for axis in (0, 1, 2)], tf.concat([[[0.0]] * 4, a, tf.ones([4, 2])], 1)
[tf.stack([a, a * 2], axis) for axis in (0, 1, 2)], tf.ragged.stack([tf.ones([2, 1]), tf.ones([1, 3])])
tf.ragged.stack([a[0], a[2]]), tf.tile(a, [2, 3]), tf.tile(b, [1, 2, 2]), tf.reverse(b, [0, 2]), tf.size(c), tf.rank(b)
[tf.expand_dims(a, axis) for axis in (0, 1, 2)], tf.squeeze(a[None, :, None], [0, 2])
tf.gather(b, [2, 0]), tf.gather(a, 2), tf.gather(a, [[0, 1], [2, 2]]), tf.gather(tf.range(9), tf.cast(b, tf.int32))
tf.gather(a, tf.ragged.constant([[2, 0], [], [0], [1]]), batch_dims=1), tf.gather(a[2:], [0, 0], axis=1)
tf.ragged.boolean_mask(a, a > 2), tf.ragged.boolean_mask(b, [True, False, True]), tf.ragged.boolean_mask(b, b > 2)
tf.ragged.boolean_mask(tf.eye(2), tf.eye(2) > 0), tf.ragged.stack_dynamic_partitions(a, [2, 0, 2, 0], 4)
a[:, ::-1], b[..., -1:], c[:, :, 0], c[..., None, 1], b[1:, :1, 1::-1], b[0, 1], b.merge_dims(1, 2)
tf.map_fn(tf.reduce_sum, a, fn_output_signature=tf.float32), tf.map_fn(tf.square, b)
tf.map_fn(tf.range, tf.constant([2, 0, 3]), fn_output_signature=tf.RaggedTensorSpec([None], tf.int32))
"""


def inputs(tf):
    a = tf.ragged.constant([[1.0, 2, 3], [], [4], [5, 6]])
    b = tf.ragged.constant([[[1.0, 2], [3]], [], [[], [4, 5, 6]]])
    return a, b, a.with_values(tf.reshape(tf.range(1.0, 13), [6, 2]))


def parts(tf, result):
    for x in tf.nest.flatten(result):
        yield x.dtype.name
        if isinstance(x, tf.RaggedTensor):
            yield from (x.to_sparse().indices, x.to_sparse().values, x.bounding_shape(out_type=tf.int64))
        else:
            yield x


@pytest.mark.parametrize("program", PROGRAMS.strip().splitlines())
def test_like_tensorflow(tensorflow, program):
    def function(tf):
        return eval(f"lambda a, b, c: ({program},)", {"tf": tf})

    expected = list(parts(tensorflow, function(tensorflow)(*inputs(tensorflow))))
    for run in function(rillet), rillet.function(function(rillet), autograph=False):
        for mine, theirs in zip(parts(rillet, run(*inputs(rillet))), expected, strict=True):
            if isinstance(theirs, str):
                assert mine == theirs
            else:
                np.testing.assert_allclose(mine.numpy(), theirs.numpy(), rtol=1e-5, strict=True)


def test_gathered_rows_have_no_known_length():
    assert rillet.gather(rillet.RaggedTensor.from_tensor(rillet.eye(3)), [2, 0]).shape.as_list() == [2, None]


def test_one_trace_takes_any_rows_and_is_differentiable():
    @rillet.function(input_signature=[rillet.RaggedTensorSpec([None, None])])
    def centered(x):
        return rillet.reduce_sum(rillet.square(x - rillet.reduce_mean(x, 1, keepdims=True)))

    for rows, expected in ([[1.0, 3], [5]], [-2, 2, 0]), ([[0.0, 3, 6]], [-6, 0, 6]):
        x = rillet.ragged.constant(rows)
        with rillet.GradientTape() as tape:
            tape.watch(x.values)
            loss = centered(x)
        np.testing.assert_allclose(rillet.convert_to_tensor(tape.gradient(loss, x.values)), expected, atol=1e-6)


BOUND = st.none() | st.integers(-4, 4)


@given(st.lists(st.lists(st.integers(0, 9), max_size=4), min_size=1, max_size=3), BOUND, BOUND, BOUND)
def test_rows_are_sliced_like_lists(rows, start, stop, step):
    key = slice(start, stop, step or None)
    assert rillet.ragged.constant(rows, rillet.int32)[:, key].to_list() == [row[key] for row in rows]


def test_refusals():
    a, b, _ = inputs(rillet)
    for call in lambda: a + a[::-1], lambda: a + rillet.ones([3, 1]), lambda: rillet.gather(a, [0], axis=1):
        with pytest.raises(rillet.errors.InvalidArgumentError, match="row"):
            call()
    for call, message in (lambda: rillet.transpose(a), "to_tensor"), (lambda: rillet.concat([a, b], 0), "rank"):
        with pytest.raises(ValueError, match=message):
            call()
