"""Host stages and the rewrites of sparse ops give what eager ops give, with few stages and few compilations."""

import numpy as np
import pytest

import rillet as tf
from rillet._src.backends.cpu import timeline
from rillet._src.runtime import stages

WORDS = [b"", b"a", b"b", b"c", b"unknown"]
PARAMS = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
raw = tf.raw_ops


def texts(seed, *shape):
    return tf.constant(np.random.default_rng(seed).choice(np.array(WORDS, object), shape), tf.string)


def static_table():
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(WORDS[1:4], np.arange(3)), -1)


def dense_table():
    """It refuses the key that stands for an absent entry."""
    table = tf.lookup.experimental.DenseHashTable(tf.string, tf.int64, -1, empty_key="", deleted_key="gone")
    table.insert(WORDS[1:4], np.arange(3))
    return table


def present(x):
    indices = tf.where(tf.not_equal(x, ""))
    return indices, tf.gather_nd(x, indices), tf.shape(x, tf.int64)


def embedded(params, indices, ids, shape, combine):
    """The ops of TensorFlow's feature columns."""
    indices, shape = raw.SparseReshape(input_indices=indices, input_shape=shape, new_shape=[shape[0], -1])
    kept = tf.reshape(tf.where(ids >= 0), [-1])
    indices, ids, empty, _ = raw.SparseFillEmptyRows(
        indices=tf.gather(indices, kept), values=tf.gather(ids, kept), dense_shape=shape, default_value=0
    )
    distinct, numbers = tf.unique(ids)
    totals = combine(tf.gather(params, distinct), numbers, tf.cast(indices[:, 0], tf.int32))
    return tf.where(empty[:, None], 1 + totals, totals)


def host_ops(function, *inputs):
    with timeline.recording() as recording:
        function(*inputs)
        return [event.label.what[5:] for event in recording.take() if event.label.what.startswith("host ")]


def column(table, combine=tf.sparse.segment_mean, params=PARAMS):
    def run(x):
        indices, words, shape = present(x)
        return embedded(params, indices, table.lookup(words), shape, combine)

    return run, tf.function(run, input_signature=[tf.TensorSpec(None, tf.string)])


@pytest.mark.parametrize("combine", [tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n])
@pytest.mark.parametrize("table", [static_table, dense_table])
def test_a_dense_column_is_never_made_sparse(table, combine):
    eager, traced = column(table(), combine, tf.Variable(PARAMS))
    for seed, shape in enumerate([(9, 1), (1, 1), (7,), (6, 3), (2, 40), (5, 2, 3)]):
        x = texts(seed, *shape)
        np.testing.assert_allclose(traced(x), eager(x), 1e-5, 1e-5, strict=True)
        assert not {"Where", "Unique", "SparseFillEmptyRows"} & set(host_ops(traced, x))


def test_which_entries_are_present_causes_no_compilation(monkeypatch):
    _, traced = column(static_table())
    traced(texts(0, 2, 1))
    monkeypatch.setattr(stages, "_compile", None)
    assert {traced(texts(seed, 2 + seed % 3, 1)).shape[1] for seed in range(30)} == {5}


def test_an_id_beyond_the_embedding_is_an_error():
    _, traced = column(static_table(), params=PARAMS[:2])
    for x in [["c"]], [["a", "c"]]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"2 is not in \[0, 2\)"):
            traced(x)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_a_sparse_column_is_one_op(order):
    def run(indices, ids, shape):
        return embedded(PARAMS, indices, ids, shape, tf.sparse.segment_mean)

    indices = np.argwhere(np.random.default_rng(0).random((9, 4)) < 0.4)[order]
    inputs, traced = (indices, np.arange(len(indices)) % 4 - 1, np.array([9, 4])), tf.function(run)
    np.testing.assert_allclose(traced(*inputs), run(*inputs), 1e-5, 1e-5)
    assert "_SparseBags" in host_ops(traced, *inputs)


def test_sparse_tensors_that_are_results_stay():
    def run(x):
        indices, words, shape = present(x)
        ids = tf.strings.to_hash_bucket_fast(words, 3)
        dense = raw.SparseToDense(sparse_indices=indices, output_shape=shape, sparse_values=ids, default_value=-1)
        return indices, ids, dense, embedded(PARAMS, indices, ids, shape, tf.sparse.segment_sum)

    for got, wanted in zip(tf.function(run)(texts(0, 6, 3)), run(texts(0, 6, 3))):
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-5, strict=True)


def test_size_arithmetic_between_host_ops_stays_on_the_host(monkeypatch):
    def run(x):
        return tf.strings.to_hash_bucket_fast(tf.strings.ngrams(tf.strings.split(x), 2), 99)[:, :3].to_tensor()

    traced, lines = tf.function(run, input_signature=[tf.TensorSpec([None], tf.string)]), ["a b c d e", "", "f g", "h"]
    traced(lines)
    monkeypatch.setattr(stages, "_compile", None)
    for end in 1, 2, 3, 4:
        np.testing.assert_array_equal(traced(lines[:end]), run(tf.constant(lines[:end])), strict=True)


@pytest.mark.parametrize(
    ("op", "good", "bad"),
    [
        (lambda x, n: tf.reshape(x, [n]), -1, -2),
        (lambda x, n: x[n], 1, 2),
        (lambda x, n: tf.gather(x, n), 1, -1),
        (lambda x, n: tf.expand_dims(x, n), 1, 2),
        (lambda x, n: tf.concat([x, x], n), 0, 1),
        (lambda x, n: tf.cumsum(x, n), 0, 1),
        (lambda x, n: tf.range(0, n), 1, -1),
        (lambda x, n: x + tf.range(n), 2, 3),
        (lambda x, n: tf.stack([x, tf.range(n)]), 2, 1),
        (lambda x, n: x // n, 1, 0),
    ],
)
def test_a_call_that_passed_does_not_excuse_a_bad_one(op, good, bad):
    @tf.function(input_signature=[tf.TensorSpec([], tf.int32)])
    def run(n):
        return tf.as_string(op(tf.unique(tf.stack([n, 7]))[1], n))

    for _ in range(2):
        np.testing.assert_array_equal(run(good), run.python_function(tf.constant(good)))
    with pytest.raises(tf.errors.InvalidArgumentError):
        run(bad)


def test_host_ops_keep_their_order_with_writes():
    variable, table = tf.Variable([1, 2]), tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, -1)

    @tf.function
    def run(key):
        before = tf.as_string(variable), variable + 0, table.lookup(key)
        variable.assign_add([1, 1])
        table.insert(key, variable[0])
        return *before, tf.as_string(variable), table.lookup(key)

    assert [x.numpy().tolist() for x in run(tf.constant("k"))[1:3]] == [[1, 2], -1]
    assert [np.asarray(x).tolist() for x in run(tf.constant("k"))] == [[b"2", b"3"], [2, 3], 2, [b"3", b"4"], 3]
