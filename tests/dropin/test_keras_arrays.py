"""The batches that the stand-in gives Keras are those that Keras would have made."""

import subprocess
import sys

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import rillet as tf
from rillet._src.dropin.keras_arrays import batches_of


def contents(batches):
    return [tf.nest.map_structure(lambda x: (x.dtype, x.numpy().tolist()), batch) for batch in batches]


@given(st.integers(1, 40), st.integers(1, 12), st.integers(0, 3))
def test_batches_equal_batched_slices_and_resume(rows, size, read):
    arrays = {"b": np.arange(rows * 2.0).reshape(rows, 2), "a": (np.arange(rows).astype(str),)}
    found, expected = batches_of(arrays, size), tf.data.Dataset.from_tensor_slices(arrays).batch(size, not rows % size)
    arrays["b"] += 1
    assert (found.element_spec, len(found)) == (expected.element_spec, len(expected))
    first, second = found.as_numpy_iterator(), found.as_numpy_iterator()
    for _ in range(read):
        next(first, None)
    second.restore(first.save())
    assert contents(found) == contents(expected)
    assert contents(second._iterator) == contents(expected)[read:]


def test_keras_gets_the_batches_that_it_would_make():
    done = subprocess.run([sys.executable, "-m", "rillet", "exec", __file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def compare_with_keras():
    from keras.src.trainers.data_adapters.array_data_adapter import ArrayDataAdapter

    def compare(is_direct, *data, size=None, extra=None, **settings):
        adapter = ArrayDataAdapter(*data, batch_size=size, **settings)
        vars(adapter).update(extra or {})
        found, expected = adapter.get_tf_dataset(), ArrayDataAdapter.get_tf_dataset.__wrapped__(adapter)
        assert (not found._handle.array.item().inputs) == is_direct
        assert found.element_spec == expected.element_spec
        assert found.options().experimental_distribute == expected.options().experimental_distribute
        assert repr(list(found)) == repr(list(expected))

    x, y = np.arange(12.0).reshape(6, 2), np.arange(6) % 2
    for size in (None, 1, 3, 4, 6, np.int64(2)):
        compare(True, x, size=size)
        compare(True, {"b": x.astype(np.float32), "a": [y, y > 0]}, size=size)
        compare(
            True, [x.T.copy().T, {"b": y > 0, "a": tf.constant(x)}], y.astype(str).astype(object), x[:, 0], size=size
        )
    compare(True, x.astype(np.float16), y, class_weight={0: 2.0, 1: 3.0}, steps=4)
    compare(False, x, y, size=4, shuffle=True)
    compare(False, x, size=2, extra={"_num_data_shards": 2})
    compare(False, x, extra={"_a_later_feature": True})
    compare(False, x[:0])
    compare(False, (x, tf.ragged.range(y)), size=4)


if __name__ == "__main__":
    compare_with_keras()
