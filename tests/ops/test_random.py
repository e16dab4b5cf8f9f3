"""Random streams over several calls, and the distributions that agree with TensorFlow only in law."""

import os

import harness
import numpy as np
import pytest

import rillet
from rillet._src.backends.cpu import timeline

SEED, KEY, COUNTER = [1, 2], np.array([3], np.uint64), np.array([4, 5], np.uint64)
MANY = 20_000


def assert_same(program, tensorflow):
    for mine, theirs in zip(program(rillet), program(tensorflow), strict=True):
        harness.assert_close(mine, theirs)


def test_global_seed_gives_tensorflows_numbers(tensorflow):
    def program(tf):
        results = []
        for seed in 1234, 1234, 0:
            tf.random.set_seed(seed)
            step = tf.function(lambda: [tf.random.uniform([3]), tf.random.normal([2], 1.0)])
            results += [tf.random.normal([2, 3]), tf.random.uniform([], 1, 3), tf.random.truncated_normal([9])]
            results += [tf.random.uniform([4], 0, 9, tf.int32), tf.random.shuffle(tf.range(6)), *step(), *step()]
        return results

    assert_same(program, tensorflow)


def test_generator_variables_move_on_as_in_tensorflow(tensorflow):
    def program(tf):
        state = tf.Variable(np.array([-300, 4, 77], np.int64))
        draw, raw = {"resource": state.handle, "algorithm": 1}, tf.raw_ops
        names = "StatefulUniform", "StatefulStandardNormalV2", "StatefulTruncatedNormal", "StatefulUniformFullInt"
        results = [getattr(raw, name)(**draw, shape=[2, 3]) for name in names]
        results.append(raw.StatefulUniformInt(**draw, shape=[5], minval=np.int64(3), maxval=np.int64(9)))
        raw.RngSkip(**draw, delta=3)
        return [*results, raw.RngReadAndSkip(resource=state.handle, alg=1, delta=2), state.read_value()]

    assert_same(program, tensorflow)


@pytest.mark.parametrize(
    "draw",
    [
        lambda tf: tf.random.gamma([MANY], [0.3, 5.0], [[1.0], [2.0]], seed=1),
        lambda tf: tf.random.stateless_gamma([MANY, 2], SEED, [0.3, 5.0], 2.0),
        lambda tf: tf.raw_ops.StatelessRandomGammaV3(shape=[MANY], key=KEY, counter=COUNTER, alg=1, alpha=2.0),
        lambda tf: tf.random.poisson([MANY], [0.0, 0.5, 40.0], seed=1),
        lambda tf: tf.random.stateless_poisson([MANY, 2], SEED, [0.5, 40.0]),
        lambda tf: tf.random.stateless_binomial([MANY, 3], SEED, [5.0, 9.0, 200.0], [1.0, 0.2, 0.7]),
        lambda tf: tf.random.stateless_parameterized_truncated_normal([MANY, 2], SEED, 1.0, 2.0, [0.0, 9.0], 11.0),
        lambda tf: tf.transpose(
            tf.raw_ops.ParameterizedTruncatedNormal(
                shape=[2, MANY], means=[0.0, 5.0], stdevs=[1.0, 2.0], minvals=0.5, maxvals=6.0, seed=1
            )
        ),
    ],
)
def test_distribution(draw, tensorflow):
    from scipy.stats import ks_2samp

    mine, theirs = draw(rillet).numpy(), draw(tensorflow).numpy()
    assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape)
    assert ks_2samp(mine, theirs, method="asymp").statistic.max() < 0.025


def test_old_poisson_has_the_rates_dtype_and_mean():
    samples = rillet.raw_ops.RandomPoisson(shape=[MANY], rate=np.float64(3), seed=1).numpy()
    assert samples.dtype == np.float64
    assert abs(samples.mean() - 3) < 0.05


def test_gradients_of_samples_are_those_of_their_means():
    alpha, mean = rillet.constant([0.5, 4.0]), rillet.constant(0.0)
    with rillet.GradientTape() as tape:
        tape.watch([alpha, mean])
        gammas = rillet.random.stateless_gamma([MANY, 2], SEED, alpha)
        normals = rillet.random.stateless_parameterized_truncated_normal([MANY], SEED, mean)
        averages = [gammas / MANY, normals / MANY]
    by_alpha, by_mean = tape.gradient(averages, [alpha, mean])
    np.testing.assert_allclose(by_alpha, 1, atol=0.03)
    np.testing.assert_allclose(by_mean, 0.7737, atol=0.01)  # The variance of a normal cut off at 2.


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_its_own_stream():
    reader, writer = os.pipe()
    rillet.random.uniform([4])
    child = os.fork()
    numbers = rillet.random.uniform([4]).numpy().tobytes()
    if child == 0:
        os.write(writer, numbers)
        os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        theirs = pipe.read()
    os.waitpid(child, 0)
    assert len(theirs) == len(numbers)
    assert theirs != numbers


def test_unseeded_draws_in_a_function_never_repeat():
    draw = rillet.function(lambda: [rillet.random.uniform([4]), rillet.random.uniform([4])])
    assert len({numbers.numpy().tobytes() for numbers in [*draw(), *draw()]}) == 4


def test_each_session_starts_a_seeded_op_afresh(tensorflow):
    def program(tf):
        results = []
        with tf.Graph().as_default():
            numbers = tf.random.normal([3], seed=4)
            for _ in range(2):
                with tf.compat.v1.Session() as session:
                    results += [session.run(numbers), session.run(numbers)]
        return results

    assert_same(program, tensorflow)


def test_seeded_crops_are_tensorflows(tensorflow):
    def crops(tf):
        tf.random.set_seed(3)
        found = [tf.image.sample_distorted_bounding_box([40, 70, 3], [[[0, 0, 0.5, 0.5]]], 5) for _ in range(4)]
        tf.random.set_seed(None)
        return [[part.numpy().tolist() for part in crop] for crop in found]

    assert crops(rillet) == crops(tensorflow)


def test_each_seeded_node_has_its_own_stream(tensorflow):
    def program(tf):
        tf.random.set_seed(5)
        inner = tf.function(lambda: tf.random.uniform([2], seed=1))
        either = tf.function(lambda flag: tf.cond(flag, inner, lambda: tf.random.normal([2])))
        twice = tf.function(lambda: [tf.random.uniform([2], seed=1), tf.random.uniform([2], seed=1), inner(), inner()])
        results = [twice(), twice(), inner(), tf.random.uniform([2], seed=1)]
        results += [either(tf.constant(flag)) for flag in (True, False, True)]
        tf.random.set_seed(5)
        return tf.nest.flatten([results, twice()])

    assert_same(program, tensorflow)


def test_seeded_draws_after_writes_need_no_host_and_follow_the_batch(tensorflow):
    def program(tf):
        tf.random.set_seed(5)
        total = tf.Variable(0.0)

        @tf.function(input_signature=[tf.TensorSpec([None, 3])])
        def step(x):
            total.assign_add(tf.reduce_sum(tf.random.normal(tf.shape(x))))
            return tf.nn.dropout(tf.concat([x, x], 0) + total, 0.5)

        return [step(tf.ones([rows, 3])) for rows in (2, 5, 1, 0, 5)]

    with timeline.recording() as recording:
        assert_same(program, tensorflow)
        assert not [event for event in recording.take() if event.label.what.startswith("host ")]


def test_a_seeded_sampler_starts_anew_in_each_function(tensorflow):
    def program(tf):
        tf.random.set_seed(5)
        sample = tf.random.log_uniform_candidate_sampler
        first, second = (tf.function(lambda: sample(tf.ones([1, 1], tf.int64), 1, 3, True, 99, 2)[0]) for _ in "12")
        return [first(), first(), second()]

    assert_same(program, tensorflow)


@pytest.mark.parametrize("seed", [1, None])
def test_each_iterator_starts_its_streams_anew(seed, tensorflow):
    def program(tf):
        tf.random.set_seed(5)
        first, second = (tf.data.Dataset.range(3).map(lambda _: tf.random.uniform([], seed=seed)) for _ in range(2))
        passes = [first, first, first.repeat(2).prefetch(1), tf.data.Dataset.zip(first, second)]
        return [tf.stack(tf.nest.flatten(list(each))) for each in passes]

    assert_same(program, tensorflow)
