import numpy as np
import pytest

import rillet as tf

dlpack = tf.experimental.dlpack


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "bfloat16", "float32", "complex128"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_round_trips(tensorflow, dtype, shape):
    tensor = tf.cast(np.arange(np.prod(shape, dtype=int)).reshape(shape), dtype)
    again = dlpack.from_dlpack(dlpack.to_dlpack(dlpack.from_dlpack(tensor)))
    assert np.shares_memory(again, tensor) or 0 in shape
    # TensorFlow needs memory that starts on a cache line, so only its own tensors go this way.
    theirs = dlpack.from_dlpack(tensorflow.experimental.dlpack.to_dlpack(tensorflow.constant(tensor.numpy())))
    for other in again, theirs:
        assert other.dtype is tensor.dtype and np.array_equal(other, tensor)


def test_numpy_takes_views_and_variables():
    matrix = tf.reshape(tf.range(6.0), [2, 3])
    for value in tf.transpose(matrix), tf.broadcast_to(matrix[0], [2, 3]), tf.Variable(matrix):
        assert np.array_equal(np.from_dlpack(value), value.numpy())
    assert np.shares_memory(np.asarray(matrix), matrix) and not np.shares_memory(np.array(matrix), matrix)
    assert np.sum(matrix) == 15 and isinstance(np.ones(3, np.float32) + matrix, tf.Tensor)


def test_a_shared_variable_keeps_its_value():
    variable = tf.Variable([1.0, 2.0])
    variable.scatter_add(tf.IndexedSlices([1.0], [0]))
    shared = np.from_dlpack(variable)
    variable.scatter_add(tf.IndexedSlices([1.0], [0]))
    assert shared.tolist() == [2, 2]


def test_refusals():
    capsule = dlpack.to_dlpack(tf.ones([2]))
    dlpack.from_dlpack(capsule)
    for bad, message in (capsule, "unused"), (3, "capsule"), (np.ones((2, 3)).T, "row-major"):
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            dlpack.from_dlpack(bad)
    with pytest.raises(tf.errors.InvalidArgumentError, match="string"):
        dlpack.to_dlpack(tf.constant("a"))
