"""`numpy.linalg`, with SciPy's LAPACK for all but small matrices if that is installed.

NumPy works in float64 whatever it is given, and copies each matrix a column at a time. LAPACK sees a row-major matrix
as its transpose, so these functions pose the transposed problem where there is one.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core.extras import require
from rillet._src.core.sharing import Lock
from rillet._src.core.specs import Array

_SMALL = 32
_HALVED = 48  # Triangular systems above this size are solved by halves.
_WORTH_THREADS = 1 << 22  # Elements.

_limiting = Lock()


@functools.cache
def _routine(name: str, letter: str) -> Any:
    return getattr(
        require("scipy.linalg.blas" if name == "trsm" else "scipy.linalg.lapack"), "sd"[letter == "d"] + name
    )


@functools.cache
def _has_scipy() -> bool:
    return importlib.util.find_spec("scipy") is not None


@functools.cache
def _thread_controls() -> tuple[Any, Any] | None:
    """If SciPy has an OpenBLAS of its own, as its wheels do, the functions that get and set its number of threads."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        library = ctypes.PyDLL(importlib.import_module("scipy.linalg.cython_blas").__file__)
        return library.scipy_openblas_get_num_threads, library.scipy_openblas_set_num_threads
    return None


def _alone(single: Callable[..., Any], *arrays: Array, **options: Any) -> Any:
    """Runs on one thread, unless there is much to do. Others would wait for cores on which NumPy's threads spin."""
    controls = _thread_controls()
    if controls is None or max(array.size for array in arrays) >= _WORTH_THREADS:
        return single(*arrays, **options)
    get, put = controls
    with _limiting:
        count = get()
        try:
            put(1)
            return single(*arrays, **options)
        finally:
            put(count)


def _call(name: str, a: Array, *args: Any, **options: Any) -> list[Any]:
    *results, info = _routine(name, a.dtype.char)(a, *args, **options)
    if info:
        raise np.linalg.LinAlgError(f"{name} failed at step {info}")
    return results


def _instead_of(general: Callable[..., Any], least: int = _SMALL) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Declares a function of single real matrices. `general` takes those with a side shorter than `least`."""

    def declare(single: Callable[..., Any]) -> Callable[..., Any]:
        def function(*arrays: Array, **options: Any) -> Any:
            a, b = arrays[0], arrays[-1]
            if min(a.shape[-2:]) < (_SMALL if a.ndim > 2 else least) or a.dtype.kind != "f" or not _has_scipy():
                return general(*arrays, **options)
            if not (a.size and b.size) or a.shape[:-2] != b.shape[:-2]:
                return general(*arrays, **options)
            if a.ndim == 2:
                return _alone(single, *arrays, **options)
            results = [function(*matrices, **options) for matrices in zip(*arrays)]
            return tuple(map(np.stack, zip(*results))) if type(results[0]) is tuple else np.stack(results)

        return function

    return declare


@_instead_of(np.linalg.cholesky)
def cholesky(a: Array) -> Array:
    return _call("potrf", a.T)[0].T


@_instead_of(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    return _call("gesv", a, b)[2]


@_instead_of(np.linalg.inv)
def inv(a: Array) -> Array:
    return _call("gesv", a.T, np.eye(len(a), dtype=a.dtype).T, overwrite_b=True)[2].T


@_instead_of(np.linalg.slogdet)
def slogdet(a: Array) -> tuple[Any, Any]:
    factors, pivots, _ = _routine("getrf", a.dtype.char)(a.T)
    diagonal, swaps = factors.diagonal(), np.count_nonzero(pivots != np.arange(len(a)))
    return np.sign(diagonal).prod() * (-1) ** swaps, np.log(np.abs(diagonal), dtype=np.float64).sum()


@_instead_of(np.linalg.qr)
def qr(a: Array, mode: str) -> tuple[Array, Array]:
    inner = len(a) if mode == "complete" else min(a.shape)
    factors, blocks, _ = _routine("geqrt", a.dtype.char)(_SMALL, a)
    identity = np.eye(len(a), inner, dtype=a.dtype, order="F")
    [q] = _call("gemqrt", factors[:, : min(a.shape)], blocks, identity, overwrite_c=True)
    return q, np.triu(factors[:inner])


@_instead_of(np.linalg.svd)
def svd(a: Array, full_matrices: bool) -> tuple[Array, ...]:
    return tuple(_call("gesdd", a, full_matrices=full_matrices))


@_instead_of(np.linalg.eigh)
def eigh(a: Array) -> tuple[Array, ...]:
    return tuple(_call("syevd", a, lower=True))


def _substitute(matrix: Array, rhs: Array, lower: bool) -> Array:
    """Solves by halves, so that most of the work is matrix products."""
    if lower:
        return _substitute(np.ascontiguousarray(matrix[..., ::-1, ::-1]), rhs[..., ::-1, :], False)[..., ::-1, :]
    size = matrix.shape[-1]
    if size == 1:
        return rhs / matrix
    if size <= _HALVED and matrix.diagonal(0, -2, -1).all():
        return np.linalg.solve(np.triu(matrix), rhs)  # With zeros below the diagonal, it swaps no rows.
    half = size // 2
    bottom = _substitute(matrix[..., half:, half:], rhs[..., half:, :], False)
    top = _substitute(matrix[..., :half, :half], rhs[..., :half, :] - matrix[..., :half, half:] @ bottom, False)
    return np.concatenate([top, bottom], -2)


@_instead_of(_substitute, least=2)
def solve_triangular(a: Array, b: Array, lower: bool) -> Array:
    return _routine("trsm", a.dtype.char)(1.0, a.T, b.T, side=1, lower=not lower).T
