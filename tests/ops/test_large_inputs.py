"""Ops that take another path on large inputs."""

import numpy as np
import pytest

import rillet as tf
from rillet._src.ops import lapack

SMOOTH = "lgamma digamma erfinv ndtri bessel_i0 bessel_i0e bessel_i1e".split()  # noqa: SIM905


@pytest.mark.parametrize("op", [*(getattr(tf.math, name) for name in SMOOTH), tf.math.special.bessel_j0])
def test_tables_are_within_two_units_in_the_last_place(op):
    random = np.random.default_rng(0)
    anything, ordinary = random.integers(0, 2**32, 20000, np.uint32).view(np.float32), random.normal(0, 9, 20000)
    with np.errstate(all="ignore"):
        x = np.r_[anything, ordinary, ordinary / 20, 0, 1, 2, -1, np.inf, -np.inf].astype(np.float32)
        x = x[~(np.abs(x) > 1e6) | np.isinf(x)].reshape(-1, 1)[::-1]
        wanted = op(x.astype(np.float64)).numpy().astype(np.float32)
    np.testing.assert_allclose(op(x), wanted, 2.5e-7, 1e-44, strict=True)


def _up_to_signs(*factors):
    return [tf.abs(factor) for factor in factors]


def _symmetric(a):
    """Only the lower triangle may be read."""
    return a @ a.mT / a.shape[-1] + np.eye(a.shape[-2], dtype=a.dtype) + np.triu(a[..., : a.shape[-2]], 1)


FACTORINGS = {
    "cholesky": lambda a: [tf.linalg.cholesky(_symmetric(a)), tf.linalg.cholesky(-_symmetric(a))],
    "solve": lambda a: [tf.linalg.solve(_symmetric(a), a, adjoint) for adjoint in (False, True)],
    "inv": lambda a: [tf.linalg.inv(_symmetric(a)), *tf.linalg.slogdet(_symmetric(a)[..., ::-1, :])],
    "triangular": lambda a: [tf.linalg.triangular_solve(_symmetric(a), a, n > 1, n % 2 == 1) for n in range(4)],
    "qr": lambda a: [y for x in (a, a.mT) for full in (False, True) for y in tf.linalg.qr(x, full)],
    "svd": lambda a: [y for x in (a, a.mT) for y in _up_to_signs(*tf.linalg.svd(x))],
    "eigh": lambda a: _up_to_signs(*tf.linalg.eigh(_symmetric(a))),
}


@pytest.mark.parametrize("factor", FACTORINGS.values(), ids=FACTORINGS)
@pytest.mark.parametrize(("shape", "dtype"), [((35, 50), np.float32), ((2, 1, 34, 41), np.float64)])
def test_lapack_agrees_with_numpy(factor, shape, dtype, monkeypatch):
    a = np.random.default_rng(0).uniform(-0.5, 0.5, shape).astype(dtype)
    results = factor(a)
    monkeypatch.setattr(lapack, "_has_scipy", lambda: False)
    for got, wanted in zip(results, factor(a), strict=True):
        np.testing.assert_allclose(got, wanted, 0, 2000 * np.finfo(dtype).eps, strict=True)


def test_a_large_singular_matrix_is_named():
    matrices = np.stack([np.eye(40, dtype=np.float32), np.ones((40, 40), np.float32)])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"at \[1\] is not invertible"):
        tf.linalg.inv(matrices)
    assert [x.numpy().tolist() for x in tf.linalg.slogdet(matrices)] == [[1, 0], [0, -np.inf]]


def test_long_transforms_of_several_axes():
    x = np.random.default_rng(0).normal(size=(2, 96, 100)).astype(np.float32)
    np.testing.assert_allclose(tf.signal.rfft2d(x), np.fft.rfft2(x), 0, 1e-3, strict=True)
    np.testing.assert_allclose(tf.signal.fft2d(x + 1j * x), np.fft.fft2(x + 1j * x), 0, 1e-3, strict=True)


@pytest.mark.parametrize(("method", "size"), [("area", [70, 333]), ("lanczos3", [100, 90]), ("area", [3, 3])])
def test_filtered_resizing_of_a_batch_is_that_of_each_image(method, size):
    images = np.random.default_rng(0).integers(0, 255, (2, 160, 150, 3), np.uint8)
    singly = [tf.image.resize(image, size, method, antialias=True) for image in images]
    np.testing.assert_allclose(tf.image.resize(images, size, method, antialias=True), singly, 1e-5, 1e-4)
