"""What records cannot state about the ops of `nn`: properties, and sequences of seeded calls."""

import itertools

import numpy as np
import pytest
from harness import assert_close, floats, ints
from hypothesis import given, settings
from hypothesis import strategies as st

import rillet

seeded = settings(derandomize=True, deadline=None, max_examples=30)
sizes = st.integers(1, 3)
pairs = st.tuples(sizes, sizes)


@seeded
@given(pairs, pairs, pairs, sizes, sizes, st.sampled_from(["SAME", "VALID"]), st.sampled_from(["NHWC", "NCHW"]))
def test_convolution_gradients_are_its_adjoints(window, strides, dilations, groups, depth, padding, data_format):
    shape = (2, 7, 8, groups * depth) if data_format == "NHWC" else (2, groups * depth, 7, 8)
    x, w = (rillet.constant(floats(*sizes, dtype="float64")) for sizes in (shape, (*window, depth, 2 * groups)))
    with rillet.GradientTape() as tape:
        tape.watch([x, w])
        y = rillet.nn.conv2d(x, w, strides, padding, data_format, dilations)
    seed = floats(*y.shape, dtype="float64")
    for source, gradient in zip([x, w], tape.gradient(y, [x, w], rillet.constant(seed))):
        assert np.vdot(source, gradient) == pytest.approx(np.vdot(y, seed))


@seeded
@given(st.integers(0, 100), st.integers(1, 4))
def test_wide_beam_agrees_with_the_ctc_loss_and_misses_no_probability(seed, steps):
    logits = floats(steps, 1, 3, dtype="float64", seed=seed)
    paths = itertools.product(range(3), repeat=steps)
    count = len({tuple(label for label, _ in itertools.groupby(path) if label != 2) for path in paths})
    _, labels, _, scores = rillet.raw_ops.CTCBeamSearchDecoder(logits, [steps], 100, count, merge_repeated=False)
    assert np.exp(scores).sum() == pytest.approx(1)
    for found, score in zip(labels, scores[0]):
        loss = rillet.nn.ctc_loss(found[None], logits, [len(found)], [steps], blank_index=2)
        assert float(loss[0]) == pytest.approx(-float(score))


def test_labels_that_cannot_fit_have_infinite_ctc_loss():
    loss = rillet.nn.ctc_loss([[1, 2, 1], [1, 1, 0]], floats(2, 2, 3), [3, 2], [2, 2])
    assert loss.numpy().tolist() == [np.inf, np.inf]


def test_labels_out_of_range_are_refused_when_only_the_gradient_is_used():
    @rillet.function
    def backprop(labels):
        return rillet.raw_ops.SparseSoftmaxCrossEntropyWithLogits(floats(2, 3), labels).backprop

    with pytest.raises(rillet.errors.InvalidArgumentError):
        backprop(rillet.constant([0, 3]))


def assert_same_when_seeded(tensorflow, run):
    results = []
    for tf in rillet, tensorflow:
        tf.random.set_seed(1)
        results.append([part for _ in range(2) for part in run(tf)])
        tf.random.set_seed(None)
    for mine, theirs in zip(*results, strict=True):
        assert_close(mine, theirs)


def test_dropout_gives_tensorflows_masks(tensorflow):
    x = floats(4, 6)
    assert_same_when_seeded(
        tensorflow, lambda tf: [tf.nn.dropout(x, 0.4, seed=2), tf.compat.v1.nn.dropout(x, 0.75, [None, 1], seed=3)]
    )


@pytest.mark.parametrize("unique", [False, True])
@pytest.mark.parametrize("name", ["uniform_candidate_sampler", "log_uniform_candidate_sampler"])
def test_samplers_give_tensorflows_candidates(tensorflow, name, unique):
    true_classes = ints(3, 2, dtype="int64")
    assert_same_when_seeded(tensorflow, lambda tf: getattr(tf.random, name)(true_classes, 2, 9, unique, 12, seed=5))


@pytest.mark.parametrize(("true_classes", "count"), [([[1]], 13), ([[12]], 3), ([[1, 2]], 3)])
def test_samplers_refuse_bad_input(true_classes, count):
    with pytest.raises(rillet.errors.InvalidArgumentError):
        rillet.random.uniform_candidate_sampler(true_classes, 1, count, True, 12)


def test_a_beam_of_absurd_width_is_refused():
    with pytest.raises(rillet.errors.InvalidArgumentError, match="beam_width"):
        rillet.nn.ctc_beam_search_decoder(rillet.zeros((50, 1, 30)), [50], beam_width=2**31 - 1)


def test_a_whole_float_serves_as_an_integer_attribute():
    x = rillet.ones([1, 4, 4, 1])
    assert rillet.nn.avg_pool2d(x, [1, np.sqrt(9), 2.0, 1], 1, "VALID").shape == [1, 2, 3, 1]
    with pytest.raises(TypeError, match="block_size"):
        rillet.nn.space_to_depth(x, 2.5)
