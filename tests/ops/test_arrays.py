"""Properties of the array ops that one call against TensorFlow cannot show."""

import numpy as np
import pytest
from harness import floats
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import rillet as tf
from rillet._src.ops import slicing
from rillet._src.ops.list_values import TensorList


@settings(max_examples=300)
@given(st.data())
def test_resolved_ranges_pick_what_numpy_picks(data):
    shape = data.draw(arrays.array_shapes(min_side=0, max_side=4, max_dims=3))
    bound = st.none() | st.integers(-6, 6)
    loose = st.builds(slice, bound, bound, st.sampled_from([None, 1, 2, 3, -1, -2]))
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True) | st.tuples(*[loose] * len(shape)))
    x = np.arange(np.prod(shape)).reshape(shape)
    bounds, masks = slicing.encode_key(key)
    ranges, output_shape = slicing.resolve_slice(shape, *(vector.numpy().tolist() for vector in bounds), **masks)
    picked = x[np.ix_(*(start + step * np.arange(count) for start, step, count in ranges))]
    for result in picked.reshape(output_shape), tf.raw_ops.StridedSlice(x, *bounds, **masks), tf.constant(x)[key]:
        np.testing.assert_array_equal(result, x[key], strict=True)


@given(st.lists(st.tuples(st.integers(0, 99), st.sampled_from(["set", "push", "resize"]), st.integers(0, 1100))))
def test_every_version_of_a_list_keeps_its_value(steps):
    versions = [(TensorList.from_stacked(np.arange(3), tf.int64, tf.TensorShape([])), [0, 1, 2])]
    for choice, action, number in steps:
        items, model = versions[-1 - choice % len(versions)]
        if action == "resize":
            versions.append((items.resized(number), (model + [None] * number)[:number]))
        else:
            index = number % len(model) if action == "set" and model else len(model)
            versions.append((items.with_item(index, np.array(number)), [*model[:index], number, *model[index + 1 :]]))
    for items, model in versions:
        assert items.items() == model
        assert items.stacked() is None if None in model else not model or items.stacked().tolist() == model


def test_a_stacked_list_shares_its_array():
    array = floats(4, 2)
    assert np.shares_memory(TensorList.from_stacked(array, tf.float32, tf.TensorShape(None)).stacked(), array)


@given(arrays.arrays(np.int16, st.tuples(st.integers(1, 2), st.sampled_from([5, 300]))), st.integers(0, 5))
def test_top_k_is_the_head_of_a_stable_sort(x, k):
    wanted = np.argsort(-x.astype(int), kind="stable")[:, :k]
    np.testing.assert_array_equal(tf.math.top_k(x, k).indices, wanted)


def stitched_shape(x):
    """How TensorFlow 1's gradient graphs work out the shape of a reduction with its axes kept."""
    return tf.zeros(tf.dynamic_stitch([tf.range(tf.rank(x)), [1]], [tf.shape(x), [1]]))


@pytest.mark.parametrize(
    ("function", "given_shape", "inferred"),
    [
        (lambda x: tf.reshape(x, [1, 6]), None, [1, 6]),
        (lambda x: tf.reshape(x, [-1, 6]), [2, 9], [3, 6]),
        (lambda x: tf.reshape(x, [tf.shape(x)[0], tf.shape(x)[1] * 2, 2]), [None, 3, 4], [None, 6, 2]),
        (lambda x: tf.fill([1, tf.shape(x)[0], 6], 0), None, [1, None, 6]),
        (lambda x: tf.zeros(tf.concat([tf.shape(x)[:-1], [7]], 0)), [None, 3, 4], [None, 3, 7]),
        (lambda x: tf.shape(x), None, [None]),
        (lambda x: tf.transpose(x, [1, 0]), None, [None, None]),
        (lambda x: x[:, 1:, None, ::2], [None, 3, 5], [None, 2, 1, 3]),
        (lambda x: x[tf.shape(x)[0] - 1], [None, 3], [3]),
        (lambda x: tf.slice(x, [0, 1], [-1, 2]), None, [None, 2]),
        (lambda x: tf.concat([x, tf.zeros([2, 3])], 1), [None, 4], [2, 7]),
        (lambda x: tf.concat([x, tf.zeros([2, 3])], 1), None, [2, None]),
        (lambda x: tf.split(x, [2, -1], 1)[0], [5, None], [5, 2]),
        (lambda x: tf.pad(x, [[1, 1], [0, 2]]), [None, 4], [None, 6]),
        (lambda x: tf.tile(x, [tf.shape(x)[0], 2]), [None, 4], [None, 8]),
        (lambda x: tf.range(tf.shape(x)[1]), [None, 4], [4]),
        (lambda x: tf.one_hot(tf.cast(x, tf.int32), 5), [None], [None, 5]),
        (lambda x: tf.boolean_mask(x, x[:, 0] > 0), [None, 4], [None, 4]),
        (lambda x: tf.math.top_k(x, 2).values, [3, None], [3, 2]),
        (lambda x: tf.space_to_batch(x, [2], [[0, 1]]), [None, 5, 3], [None, 3, 3]),
        (lambda x: tf.raw_ops.DepthToSpace(x, block_size=2), [1, None, 3, 8], [1, None, 6, 2]),
        (lambda x: tf.repeat(x, 2, 1), [None, 3], [None, 6]),
        (lambda x: tf.ensure_shape(x, [None, 2]), [3, None], [3, 2]),
        (stitched_shape, [None, 3, 4], [None, 1, 4]),
    ],
)
def test_inference_keeps_what_is_known(function, given_shape, inferred):
    traced = tf.function(function).get_concrete_function(tf.TensorSpec(given_shape))
    assert traced.outputs[0].shape.as_list() == inferred


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tf.gather(tf.ones(3), tf.constant([[0, -1]])), r"indices\[0, 1\] = -1 is not in \[0, 3\)"),
        (lambda: tf.gather_nd(tf.ones([2, 3]), [[1, 3]]), r"\[1, 3\] is not inside shape \[2, 3\]"),
        (lambda: tf.scatter_nd([[0, 3]], [1.0], [2, 3]), r"\[0, 3\] is not inside shape \[2, 3\]"),
        (lambda: tf.ones(3)[-4], "index -4 is out of bounds for axis 0, of size 3"),
        (lambda: tf.reshape(tf.ones(3), [2, -1]), r"shape \[2, -1\] to the 3 elements"),
    ],
)
def test_errors_show_the_values(call, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        call()


def test_gathering_rows_has_a_sparse_gradient():
    table = tf.Variable(tf.zeros([4, 2]))
    with tf.GradientTape() as tape:
        rows = tf.gather(table, [[3, 1], [3, 0]])
    gradient = tape.gradient(rows, table)
    assert isinstance(gradient, tf.IndexedSlices)
    assert (gradient.indices.numpy().tolist(), gradient.shape) == ([3, 1, 3, 0], [4, 2])
    assert tf.convert_to_tensor(gradient).numpy().tolist() == [[1, 1], [1, 1], [0, 0], [2, 2]]


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x[::-1, 1:],
        lambda x: tf.gather(x, [2, 2, 0], axis=1),
        lambda x: tf.gather(x, [1, 1]),
        lambda x: tf.gather_nd(x, [[0, 1], [0, 1]]),
        lambda x: tf.pad(tf.tile(x, [2, 1]), [[1, 1], [2, 0]], "REFLECT"),
        lambda x: tf.concat(tf.split(x, [1, 2], 1)[::-1], 1),
    ],
)
def test_gradients_differentiate_again(move):
    x = tf.constant(floats(2, 3))
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            cubes = move(x) ** 3
        slope = tf.convert_to_tensor(inner.gradient(cubes, x))
    uses = np.bincount(move(tf.reshape(tf.range(6), [2, 3])).numpy().ravel(), minlength=6).reshape(2, 3)
    np.testing.assert_allclose(tf.convert_to_tensor(outer.gradient(slope, x)), 6 * x.numpy() * uses, rtol=1e-5)
