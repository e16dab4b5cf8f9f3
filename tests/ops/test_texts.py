"""Printing, composite tensors in functions, and the two ways to read Examples."""

import sys

import numpy as np
import pytest

import rillet


def test_print_writes_what_tensorflow_does(tensorflow, tmp_path):
    def printed(tf):
        stream = {"output_stream": f"file://{tmp_path / tf.__name__}"}

        @tf.function
        def show(x):
            tf.print("x:", x, {"k": [x[0], 1.5, "s"]}, None, tf.constant("text"), **stream)

        show(tf.range(10))
        show(tf.range(10) + 1)
        tf.print(tf.Variable([[0.25, 1e9]]), tf.range(8), sep="|", end="!", summarize=-1, **stream)
        tf.print(tf.constant(["a"]), tf.sparse.eye(1), **stream)
        return (tmp_path / tf.__name__).read_text()

    assert printed(rillet) == printed(tensorflow)


def test_print_goes_to_pythons_streams(capsys):
    rillet.print(rillet.constant([1, 2]))
    rillet.print("out", output_stream=sys.stdout)
    for _ in range(3):
        assert rillet.raw_ops.Print(7, [[1, 2, 3], 0.5], message="seen ", first_n=2, summarize=2) == 7
    assert capsys.readouterr() == ("out\n", "[1 2]\n" + "seen [1 2...][0.5]\n" * 2)


def test_sparse_and_ragged_tensors_pass_through_functions():
    tf = rillet
    signature = [tf.SparseTensorSpec([None, 2]), tf.RaggedTensorSpec([None, None], tf.string)]

    @tf.function(input_signature=signature)
    def both(sparse, ragged):
        assert (sparse.shape, ragged.shape) == ([None, 2], [None, None])
        return sparse * 3.0, tf.strings.upper(ragged), tf.sparse.to_dense(sparse)

    sparse, ragged, dense = both(tf.sparse.eye(3, 2), tf.ragged.constant([["a", "b"], []]))
    assert (sparse.shape, sparse.values.numpy().tolist(), dense.shape) == ([3, 2], [3, 3], [3, 2])
    assert repr(ragged) == "<tf.RaggedTensor [[b'A', b'B'], []]>"
    assert [row.numpy().tolist() for row in ragged] == [row.tolist() for row in ragged.numpy()] == ragged.to_list()


def test_functions_of_the_values_of_a_sparse_tensor(tensorflow):
    names = "abs asin asinh atan atanh bessel_i0e bessel_i1e erf negative sign sin sqrt square tan tanh"

    def results(tf):
        x = tf.sparse.from_dense([[0, 0.5], [0.25, 0]])
        found = [getattr(tf.math, name)(x) for name in names.split()]
        found += [tf.identity(x), tf.stop_gradient(x), tf.constant([2.0, 3]) * x, tf.function(tf.abs)(x * -1.0)]
        return list(map(tf.sparse.to_dense, found))

    np.testing.assert_allclose(results(rillet), results(tensorflow), rtol=1e-6)
    with pytest.raises(ValueError, match="to_dense"):
        rillet.exp(rillet.sparse.eye(2))


def test_identity_and_stop_gradient_keep_indexed_slices():
    values = rillet.ones([1, 2])
    with rillet.GradientTape(persistent=True) as tape:
        tape.watch(values)
        slices = rillet.IndexedSlices(values, rillet.constant([3]))
        same, stopped = rillet.identity(slices), rillet.stop_gradient(slices)
    assert same.indices == stopped.indices == 3
    assert tape.gradient(same.values, values) is not None
    assert tape.gradient(stopped.values, values) is None


def test_patterns_know_scripts_and_survive_nested_repetition():
    assert rillet.strings.regex_replace("a漢字b", r"\p{Han}+", "_").numpy() == b"a_b"
    assert not rillet.strings.regex_full_match("a" * 500, "(a+)+b")
