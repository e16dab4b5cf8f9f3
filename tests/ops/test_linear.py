"""Properties of products, boxes, signals and files, which single records cannot state."""

import contextlib

import numpy as np
import pytest
from harness import assert_close, floats, ints
from hypothesis import given
from hypothesis import strategies as st

import rillet as tf

SIZES = {"a": 2, "b": 3, "c": 1, "d": 4, "e": 0}


@given(st.lists(st.text("abcdabcde", max_size=4), min_size=1, max_size=4), st.data())
def test_einsum_agrees_with_numpy(terms, data):
    labels = data.draw(st.permutations(sorted(set("".join(terms)))))
    equation = f"{','.join(terms)}->{''.join(labels[: data.draw(st.integers(0, len(labels)))])}"
    operands = [floats(*map(SIZES.get, term), dtype="float64", seed=i) for i, term in enumerate(terms)]
    assert_close(tf.einsum(equation, *map(tf.constant, operands)), np.einsum(equation, *operands))


@pytest.mark.parametrize(
    ("a", "b", "wanted"),
    [([3, 2], [2, 4], [3, 4]), ([3, 2], None, [3, None]), ([None, 2], [2, 4], [None, 4]), (None, None, [None, None])],
)
def test_product_shape_is_inferred(a, b, wanted):
    with tf.Graph().as_default():
        a, b = (tf.compat.v1.placeholder(tf.float32, shape) for shape in (a, b))
        assert tf.raw_ops.MatMul(a=a, b=b).shape.as_list() == wanted


def test_determinant_of_a_singular_matrix_has_its_cofactors_as_gradient():
    matrix = tf.Variable([[4.0, 6.0], [2.0, 3.0]])
    with tf.GradientTape() as tape:
        determinant = tf.linalg.det(matrix)
    assert_close(tape.gradient(determinant, matrix), np.array([[3, -2], [-6, 4]], "float32"))


@given(st.integers(0, 300), st.sampled_from([0.05, 0.3, 0.7]))
def test_boxes_are_dropped_only_for_a_better_chosen_one(count, threshold):
    corners = floats(count, 2, low=0, high=4)
    boxes, scores = np.hstack([corners, corners + 1]), floats(count)
    chosen = tf.image.non_max_suppression(boxes, scores, count, threshold).numpy()
    shared = np.maximum(1 - np.abs(corners[:, None] - corners[chosen]), 0).prod(-1)
    beaten = ((shared / (2 - shared) > threshold) & (scores[:, None] < scores[chosen])).any(1)
    assert sorted(chosen) == np.flatnonzero(~beaten).tolist()


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 5))
def test_overlap_and_add_is_the_adjoint_of_frame(length, step, count):
    frames, signal = floats(count, length, dtype="float64"), floats((count - 1) * step + length, dtype="float64")
    added, framed = tf.signal.overlap_and_add(frames, step), tf.signal.frame(signal, length, step)
    assert_close(np.vdot(added, signal), np.vdot(frames, framed))


PIXELS = ints(9, 7, 3, dtype="uint8", high=256)
FILES = {
    "wav": (lambda: tf.audio.encode_wav(floats(9, 2), 8000), lambda data: tf.audio.decode_wav(data)),
    "png": (lambda: tf.image.encode_png(PIXELS), lambda data: tf.image.decode_png(data)),
    "jpeg": (lambda: tf.image.encode_jpeg(PIXELS), lambda data: tf.image.decode_jpeg(data)),
}


@pytest.mark.parametrize("kind", FILES)
@given(st.integers(0, 1000), st.integers(0, 255), st.integers(0, 2000))
def test_damaged_files_decode_or_are_refused(kind, place, byte, length):
    encode, decode = FILES[kind]
    data = bytearray(encode().numpy())
    data[place % len(data)] = byte
    with contextlib.suppress(tf.errors.InvalidArgumentError):
        assert decode(bytes(data[:length])) is not None


def test_glimpses_beyond_the_edge_hold_noise_in_the_range_of_the_image():
    image = floats(1, 3, 3, 2, low=5, high=6)
    for noise in "uniform", "gaussian":
        glimpse = tf.image.extract_glimpse(image, [6, 6], [[0.0, 0.0]], False, False, noise).numpy()
        assert_close(glimpse[:, :3, :3], image)
        assert image.min() <= glimpse[:, 3:].min() < glimpse[:, 3:].max() <= image.max()


def test_random_flips_are_decided_for_each_image():
    images = np.broadcast_to(np.arange(2, dtype="float32")[:, None], (64, 1, 2, 1))
    assert 16 < tf.image.random_flip_left_right(images, seed=1).numpy()[:, 0, 0].sum() < 48


@pytest.mark.parametrize(
    ("function", "given", "wanted"),
    [
        (lambda x: tf.signal.stft(x, 10, 4), [None, 37], [None, 7, 9]),
        (lambda x: tf.signal.stft(x, 10, 4, pad_end=True), [2, None], [2, None, 9]),
        (tf.signal.mfccs_from_log_mel_spectrograms, [None, 5, 8], [None, 5, 8]),
        (lambda x: tf.image.resize_with_pad(x, 6, 8), [None, None, 3], [6, 8, 3]),
        (lambda x: tf.einsum("...ij,...kj->...ik", x, x), [None, 2, 3], [None, 2, 2]),
    ],
)
def test_known_sizes_survive_tracing(function, given, wanted):
    """Layers are built from them."""
    with tf.Graph().as_default():
        assert function(tf.compat.v1.placeholder(tf.float32, given)).shape.as_list() == wanted
