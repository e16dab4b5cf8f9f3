"""The generated elementary functions stay within a few units in the last place, and keep NaN and infinity."""

import numpy as np
import pytest
from harness import assert_close, extremes
from reference import compiled, on_numpy
from scipy import special

import rillet as tf

EXACT = {
    "exp": np.exp, "expm1": np.expm1, "log": np.log, "log1p": np.log1p, "tanh": np.tanh, "sin": np.sin, "cos": np.cos,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": lambda x: special.erf(x.astype(float)), "erfc": lambda x: special.erfc(x.astype(float)),
}  # fmt: skip


def samples(dtype):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    spread = np.exp(random.uniform(np.log(info.tiny) + 1, np.log(info.max) - 1, 20000)) * random.choice([-1, 1], 20000)
    edge = np.log(info.max)
    return np.concatenate([spread, random.normal(0, 3, 40000), random.uniform(-edge - 2, edge + 2, 20000)]).astype(
        dtype
    )


def ulps(got, exact):
    """Results that would be denormal, or nearly, may be flushed to zero."""
    info, rounded = np.finfo(got.dtype), exact.astype(got.dtype)
    usual = np.isfinite(rounded) & (np.abs(rounded) > 2 * info.tiny)
    np.testing.assert_allclose(got[~usual], rounded[~usual], atol=2 * info.tiny)
    return (np.abs(got - exact)[usual] / np.spacing(np.abs(rounded[usual]))).max()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", EXACT)
def test_accuracy(name, dtype):
    x = np.concatenate([samples(dtype), extremes(dtype)])
    with np.errstate(all="ignore"):
        assert ulps(compiled(getattr(tf.math, name), x), EXACT[name](x.astype(np.longdouble))) <= 6 + 600 * (
            name == "erfc" and dtype == "float64"  # SciPy's is the less exact there.
        )


@pytest.mark.parametrize(("dtype", "turns"), [("float32", 1e5), ("float64", 1e9)])
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_accuracy_near_zeros(name, dtype, turns):
    x = (np.geomspace(1, turns, 50000).round() * (np.arctan(np.longdouble(1)) * 2)).astype(dtype)
    assert ulps(compiled(getattr(tf, name), x), EXACT[name](x.astype(np.longdouble))) <= 6


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_remainders_are_exact(dtype):
    x, random = samples(dtype), np.random.default_rng(2)
    x = x[np.abs(x) > 1e-20]
    with np.errstate(all="ignore"):
        for y in random.permutation(x), (x / random.integers(1, 10**7, len(x))).astype(dtype):
            np.testing.assert_array_equal(compiled(tf.truncatemod, x, y), np.fmod(x, y))


def test_power():
    special_values = np.array([*extremes(), 0.5, -0.5, 2, 3, -2, -3], np.float32)
    x, y = special_values[:, None], special_values[None, :]
    assert_close(compiled(tf.pow, x, y), on_numpy(tf.pow, x, y))
    x, y = np.abs(samples("float32")), np.random.default_rng(1).normal(0, 2, 80000).astype(np.float32)
    with np.errstate(all="ignore"):
        assert ulps(compiled(tf.pow, x, y), x.astype(float) ** y) <= 1
