"""Generators and initializers give TensorFlow's numbers."""

import numpy as np
import pytest
from harness import assert_close

import rillet


def draws(tf, generator):
    return [
        generator.normal([2, 3], 1.0, 2.0),
        generator.uniform([5], -1, 3, tf.float64),
        generator.uniform([4], 2, 100, tf.int32),
        generator.uniform([2], None, None, tf.uint32),
        generator.truncated_normal([7]),
        generator.uniform_full_int([3]),
        generator.make_seeds(2),
        generator.skip(5),
        generator.normal([]),
        generator.key,
        generator.state.read_value(),
    ]


@pytest.mark.parametrize("seed", [1, -7, 2**70 + 3, [4, 5], [2**64 - 300, 0, 9]])
def test_generator(tensorflow, seed):
    def program(tf):
        generator = tf.random.Generator.from_seed(seed)
        results = draws(tf, generator) + draws(tf, generator.split(2)[1]) + draws(tf, tf.random.Generator(generator))
        generator.reset_from_key_counter(3, [1, 2])
        return results + draws(tf, generator)

    for mine, theirs in zip(program(rillet), program(tensorflow), strict=True):
        assert_close(mine.numpy(), theirs.numpy())


def test_compiled_generator_continues_the_stream():
    eager, compiled = (rillet.random.Generator.from_state([-300, 0, 9], "philox") for _ in range(2))
    function = rillet.function(lambda: draws(rillet, compiled))
    for _ in range(2):
        for mine, expected in zip(function(), draws(rillet, eager), strict=True):
            assert_close(mine.numpy(), expected.numpy())


def test_generator_refuses_bad_states():
    for arguments in {"state": [1, 2], "alg": "philox"}, {"state": [1, 2, 3], "alg": "other"}, {}:
        with pytest.raises(ValueError, match=r"state|alg"):
            rillet.random.Generator(**arguments)


def test_global_generator():
    assert rillet.random.get_global_generator() is rillet.random.get_global_generator()
    rillet.random.set_global_generator(generator := rillet.random.Generator.from_seed(1))
    assert rillet.random.get_global_generator() is generator
    assert 400 < np.mean(generator.binomial([200], 1000.0, 0.5)) < 600


def initializers(tf):
    old = tf.compat.v1.initializers
    seeded = "glorot_normal glorot_uniform he_normal he_uniform lecun_normal lecun_uniform orthogonal random_normal "
    seeded += "random_uniform truncated_normal uniform_unit_scaling variance_scaling"
    return [
        *(tf.zeros_initializer(), tf.ones_initializer(), tf.constant_initializer(3), old.zeros(tf.int32), old.ones()),
        *(tf.random_normal_initializer(seed=1), tf.random_uniform_initializer(-1, 2, seed=2), old.constant(2.5)),
        *(getattr(old, name)(seed=3) for name in seeded.split()),
        old.variance_scaling(2.0, "fan_out", "untruncated_normal", 4, tf.float64),
    ]


@pytest.mark.parametrize("shape", [(2, 5), (3, 2, 4, 2)])
def test_initializers(tensorflow, shape):
    for mine, theirs in zip(initializers(rillet), initializers(tensorflow), strict=True):
        for tf in rillet, tensorflow:
            tf.random.set_seed(5)
        for initializer in mine, type(mine).from_config(mine.get_config()):
            assert initializer.get_config() == mine.get_config()
            assert_close(initializer(shape).numpy(), theirs(shape).numpy())
    for tf in rillet, tensorflow:
        tf.random.set_seed(None)
