"""The native kernels that work in vectors, at sizes that leave vectors and blocks part full."""

import numpy as np
import pytest

import rillet as tf
from rillet._src.runtime import native_kernels

special = pytest.importorskip("scipy.special")
FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def native(name, *arrays, **attrs):
    """Fails if the kernel declines."""
    op = native_kernels.kernel(name)
    return op(type("Attrs", (dict,), {"output_dtypes": [attrs.pop("gives", None)]})(attrs), *arrays)


def assert_close(got, wanted, units):
    assert got.shape == wanted.shape
    assert np.abs(got - wanted).max() <= units * np.finfo(got.dtype).eps * np.abs(wanted).max()


@FLOATS
@pytest.mark.parametrize(
    "shape",
    [(9, 2), (17, 4), (33, 512), (8, 136), (20, 400), (9, 62), (3, 6, 10), (64, 32), (2, 1, 2), (2, 5, 21, 36)],
)
def test_transforms(shape, dtype):
    random, pairs = np.random.default_rng(0), np.result_type(dtype, np.complex64)
    z = (random.normal(size=shape) + 1j * random.normal(size=shape)).astype(pairs)
    for rank in range(1 + (z.size < 8 * shape[-1]), min(len(shape), 3) + 1):
        suffix, axes = {1: "", 2: "2D", 3: "3D"}[rank], range(-rank, 0)
        for kind in "fft", "ifft":
            [got] = native(kind.upper() + suffix, z, gives=tf.as_dtype(pairs))
            assert_close(got, getattr(np.fft, f"{kind}n")(z.astype(complex), axes=axes), 4)
        for last in {shape[-1], 2}:  # A shorter length cuts the input.
            lengths = np.array([*shape[-rank:-1], last])
            [got] = native("RFFT" + suffix, z.real, lengths, gives=tf.as_dtype(pairs))
            assert_close(got, np.fft.rfftn(z.real.astype(float), lengths, axes), 4)
            [got] = native("IRFFT" + suffix, z, lengths, gives=tf.as_dtype(dtype))
            assert_close(got, np.fft.irfftn(z.astype(complex), lengths, axes), 4)


@pytest.mark.parametrize(("shape", "length"), [((128, 74), 74), ((128, 75), 75), ((1, 8192), 8192), ((128, 64), 0)])
def test_other_transforms_are_left_to_numpy(shape, length):
    x = np.random.default_rng(0).normal(size=shape)
    np.testing.assert_allclose(tf.signal.rfft(x, [length]), np.fft.rfft(x, length) if length else x[:, :0], 1e-9, 1e-9)


@FLOATS
@pytest.mark.parametrize(
    ("batch", "n", "count"), [((), 1, 1), ((700,), 4, 3), ((2, 3), 17, 50), ((), 68, 40), ((2,), 128, 1)]
)
def test_systems(batch, n, count, dtype):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(*batch, n, n)).astype(dtype), random.normal(size=(*batch, n, count)).astype(dtype)
    for [x], matrix, rhs in [
        (native("MatrixSolve", a, b, adjoint=False), a, b),
        (native("MatrixSolve", a, b, adjoint=True), a.mT, b),
        (native("MatrixInverse", a, adjoint=False), a, np.eye(n)),
    ]:
        errors, bounds = np.abs(matrix.astype(float) @ x - rhs), np.abs(matrix) @ np.abs(x)
        assert (errors.max((-2, -1)) <= 8 * np.finfo(dtype).eps * bounds.max((-2, -1))).all()


@FLOATS
@pytest.mark.parametrize(("lower", "adjoint"), [(True, False), (True, True), (False, False), (False, True)])
@pytest.mark.parametrize("shape", [(50, 3, 2), (2, 70, 101)])
def test_triangular_systems(shape, lower, adjoint, dtype):
    random, n = np.random.default_rng(0), shape[1]
    a, b = (
        (random.normal(size=(shape[0], n, n)) / n + 2 * np.eye(n)).astype(dtype),
        random.normal(size=shape).astype(dtype),
    )
    read = np.tri(n, dtype=bool) if lower else np.tri(n, dtype=bool).T
    [x] = native("MatrixTriangularSolve", np.where(read, a, np.nan), b, lower=lower, adjoint=adjoint)
    assert_close(x, np.linalg.solve((a * read).mT if adjoint else a * read, b.astype(float)), 8)


@FLOATS
def test_a_singular_matrix_in_a_batch_is_named(dtype):
    a = np.random.default_rng(0).normal(size=(300, 4, 4)).astype(dtype)
    a[123, 2] = 0
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"at \[123\]"):
        tf.linalg.inv(a)


def _symmetric_matrices(n):
    random = np.random.default_rng(0)
    root, steps = random.normal(size=(n, n)), np.eye(n, k=1) + np.eye(n, k=-1)
    graded = root * np.logspace(0, -4, n)
    whole = root + root.T
    wilkinson = np.diag(np.abs(np.arange(n) - n // 2)) + steps
    low_rank = root[:, :2] @ root[:, :2].T
    return np.array(
        [whole, whole * 1e30, whole * 1e-30, np.eye(n), np.ones((n, n)), steps, wilkinson, low_rank, graded @ graded.T]
    )


@FLOATS
@pytest.mark.parametrize("n", [8, 17, 32, 68])
def test_eigenvalues(n, dtype):
    for a in _symmetric_matrices(n).astype(dtype):
        lower = np.where(np.tri(n, dtype=bool), a, np.nan)
        values, vectors = (x.numpy() for x in tf.linalg.eigh(lower))
        assert_close(values, np.linalg.eigvalsh(a.astype(float)), 24)
        assert_close(tf.linalg.eigvalsh(lower).numpy(), values, 24)
        assert_close(vectors.T @ vectors, np.eye(n), 40)
        assert np.abs((vectors * values) @ vectors.T - a).max() <= 24 * np.finfo(dtype).eps * np.abs(values).max()
    assert native("SelfAdjointEigV2", a, compute_v=False)[1].shape == (0,)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("place", [(0, 0), (5, 1), (8, 7), (8, 8)])
def test_eigenvalues_of_a_matrix_that_is_not_finite(place, value):
    a = np.eye(9, dtype=np.float32)
    a[place] = value
    assert all(np.isnan(x).all() for x in tf.linalg.eigh(a))


ODD = [0.0, -0.0, -1.0, -2.5, 1.0, 2.0, np.inf, np.nan, 1e-38, 1e38]


def test_lgamma():
    x = np.r_[ODD, np.linspace(0, 12, 9601), np.logspace(-310, 308, 999), 1 + 1e-9, 2 - 1e-9]
    got = tf.math.lgamma(x).numpy()
    np.testing.assert_allclose(got, special.gammaln(x), 3e-15, 5e-16)
    t = x[-2:] - [1, 2]  # Near its zeros, SciPy has few correct digits.
    np.testing.assert_allclose(
        got[-2:], t * ([0, 1] - np.full(2, np.euler_gamma) + t * (np.pi**2 / 12 - np.r_[0, 0.5])), 1e-15
    )


@pytest.mark.parametrize("function", [tf.math.igamma, tf.math.igammac])
def test_incomplete_gamma(function):
    values = np.r_[ODD, np.logspace(-5, 5, 151), np.linspace(9000, 9999, 9)].astype(np.float32)
    wanted = function(values[:, None].astype(float), values.astype(float))
    np.testing.assert_allclose(function(values[:, None], values), wanted, 1e-7, 2e-38)


@FLOATS
@pytest.mark.parametrize("classes", [1, 7, 100])
def test_samples_do_not_depend_on_the_batch(classes, dtype):
    logits = np.random.default_rng(0).normal(-9, 3, (5000, classes)).astype(dtype)
    logits[:3, 1:2] = [[np.nan], [np.inf], [-np.inf]]
    whole, part = (tf.random.stateless_categorical(x, 6, [1, 2]) for x in (logits, logits[:40]))
    np.testing.assert_array_equal(whole[:40], part)


@FLOATS
@pytest.mark.parametrize("size", [4096, 4099, 4109])
def test_complex_numbers_keep_their_parts(size, dtype):
    parts = np.resize(np.array(ODD, dtype), (size, 2))
    assert tf.complex(*parts.T).numpy().tobytes() == parts.tobytes()
