"""Determinants, norms, ranks, and the exponential, logarithm and root of a matrix."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.extras import require
from rillet._src.core.op import Op, kernel
from rillet._src.core.specs import Array, normalize_axis
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    arithmetic,
    casting,
    creation,
    factorizations,
    joining,
    lapack,
    linear_systems,
    logic,
    matrices,
    products,
    reductions,
    scans,
    shaping,
    slicing,
)
from rillet._src.ops.matrices import NUMERICAL, as_column, as_row, square_shape, with_old_name


def _per_matrix(x: Tensor) -> Tensor:
    return as_column(as_column(x))


@kernel("MatrixDeterminant", "T -> T", shape=lambda input: square_shape(input)[:-2], **NUMERICAL)
def det(input: Array) -> Array:
    """The determinant of each matrix."""
    return np.linalg.det(input)


@det.gradient
def _det_gradient(grad: Tensor, output: Tensor, input: Tensor) -> Tensor:
    # The cofactors. They are the determinant times the inverse, even if that is huge, but not where there is none.
    singular, identity = _per_matrix(logic.equal(output, 0)), matrices.identity_like(input)
    inverse = linear_systems.inv(logic.select(singular, identity, input), adjoint=True)
    s, u, v = factorizations.svd_op(logic.select(singular, input, identity))
    others = scans.cumprod(s, -1, exclusive=True) * scans.cumprod(s, -1, exclusive=True, reverse=True)
    turn = casting.conj(det(u)) * det(v)
    cofactors = products.matmul(u * as_row(others * as_column(turn)), v, adjoint_b=True)
    return _per_matrix(grad) * logic.select(singular, cofactors, _per_matrix(casting.conj(output)) * inverse)


with_old_name(det)


@kernel(
    "LogMatrixDeterminant",
    "T -> sign: T, log_abs_determinant: T",
    shape=lambda input: [square_shape(input)[:-2]] * 2,
    **NUMERICAL,
)
def slogdet(input: Array) -> tuple[Array, Array]:
    """The sign of each determinant, and the logarithm of its magnitude."""
    return lapack.slogdet(input)


@slogdet.gradient
def _slogdet_gradient(grad: list[Tensor], output: list[Tensor], input: Tensor) -> Tensor:
    turn = grad[0] * casting.conj(output[0])  # A complex sign moves with the logarithm's imaginary part.
    total = matrices.real_part(grad[1]) + (turn - matrices.real_part(turn))
    return _per_matrix(total) * linear_systems.inv(input, adjoint=True)


def logdet(matrix: Any, name: str | None = None) -> Tensor:
    """The logarithm of the absolute value of the determinant."""
    return slogdet(matrix, name=name)[1]


def _analytic(name: str, routine: str, allowed: Sequence[DType]) -> Op:
    def compute(input: Array) -> Array:
        function, result = getattr(require("scipy.linalg"), routine), np.empty_like(input)
        with warnings.catch_warnings(action="ignore"):  # SciPy's doubts about its accuracy.
            for place in np.ndindex(input.shape[:-2] if input.size else (0,)):
                value = function(input[place].astype(np.result_type(input, float)))
                leaves_reals = input.dtype.kind == "f" and np.abs(value.imag).max() > 1e-7 * np.abs(value).max()
                result[place] = np.nan if leaves_reals else value.real if input.dtype.kind == "f" else value
        return result

    @kernel(name, "T -> T", shape=square_shape, T=allowed, widen=True)
    def op(input: Array) -> Array:
        """The principal value of this function of each square matrix."""
        return matrices.where_finite(compute, input)[0]

    @op.gradient
    def gradient(grad: Tensor, output: Tensor, input: Tensor) -> Tensor:
        # The function of [[a, e], [0, a]] has its derivative at `a`, in the direction `e`, in the top right.
        a, size = matrices.adjoint(input), shaping.size_along(input, -1)
        blocks = [joining.concat([a, grad], -1), joining.concat([creation.zeros_like(a), a], -1)]
        return slicing.narrow(slicing.narrow(op(joining.concat(blocks, -2)), -2, 0, size), -1, size, size)

    op.__name__ = routine
    return op


expm = _analytic("MatrixExponential", "expm", dtypes.INEXACT)
logm = _analytic("MatrixLogarithm", "logm", dtypes.COMPLEX)
sqrtm = _analytic("MatrixSquareRoot", "sqrtm", dtypes.INEXACT)


def _rounding_level(a: Tensor) -> Tensor:
    """The share of the largest singular value below which another may be mere rounding."""
    if not a.dtype.is_floating:
        raise TypeError(f"The matrices must have a floating dtype, but have {a.dtype.name}.")
    longer = shaping.at_least(shaping.size_along(a, -2), shaping.size_along(a, -1))
    return casting.cast(longer, a.dtype) * float(np.spacing(a.dtype.numpy.type(1)))


def matrix_rank(a: Any, tol: Any = None, validate_args: bool = False, name: str | None = None) -> Tensor:
    """The number of singular values above `tol`."""
    a = convert_to_tensor(a, dtype_hint=None if hasattr(a, "dtype") else dtypes.float32)
    level, s = _rounding_level(a), factorizations.svd(a, compute_uv=False)
    tol = level * reductions.reduce_max(s, -1, keepdims=True) if tol is None else tol
    return reductions.reduce_sum(casting.cast(s > tol, dtypes.int32), -1, name=name)


def pinv(a: Any, rcond: Any = None, validate_args: bool = False, name: str | None = None) -> Tensor:
    """The pseudo-inverse. Singular values up to `rcond` times the largest count as zero."""
    a = convert_to_tensor(a)
    level, (s, u, v) = _rounding_level(a), factorizations.svd(a)
    cutoff = (10 * level if rcond is None else rcond) * reductions.reduce_max(s, -1)
    return products.matmul(v / as_row(logic.select(s > as_column(cutoff), s, math.inf)), u, adjoint_b=True, name=name)


def _matrix_norm(x: Tensor, ord: Any, axes: list[int]) -> Tensor:
    """The norm that `ord` induces. It keeps its axes."""
    if ord == 2:
        rank = len(x.shape)
        axes = [normalize_axis(axis, rank) for axis in axes]
        x = shaping.transpose(x, [axis for axis in range(rank) if axis not in axes] + axes)
        largest = reductions.reduce_max(factorizations.svd(x, compute_uv=False), -1)
        return shaping.expand_dims(shaping.expand_dims(largest, min(axes)), max(axes))
    summed, compared = axes if ord == 1 else axes[::-1]
    return reductions.reduce_max(reductions.reduce_sum(abs(x), summed, keepdims=True), compared, keepdims=True)


def _vector_norm(x: Tensor, ord: Any, axes: list[int] | None, keepdims: bool) -> Tensor:
    if ord in ("euclidean", "fro", 2):
        return arithmetic.sqrt(reductions.reduce_sum(casting.real(x * casting.conj(x)), axes, keepdims))
    if ord == math.inf:
        return reductions.reduce_max(abs(x), axes, keepdims)
    if ord == 1:
        return reductions.reduce_sum(abs(x), axes, keepdims)
    return reductions.reduce_sum(abs(x) ** ord, axes, keepdims) ** (1 / ord)


def norm(tensor: Any, ord: Any = "euclidean", axis: Any = None, keepdims: Any = None, name: str | None = None) -> Any:
    """The norm of all elements, of vectors along one axis, or of matrices over two. It has the input's dtype."""
    x, axes = convert_to_tensor(tensor), None if axis is None else np.ravel(axis).tolist()
    if axes is not None and not 0 < len(set(axes)) == len(axes) <= 2:
        raise ValueError(f"norm: `axis` must be None, one axis or two different ones, but is {axis}.")
    of_matrices = axes is not None and len(axes) == 2
    known = ord in ("fro", 1, 2, math.inf) if of_matrices else not isinstance(ord, str) and ord > 0
    if not known and ord != "euclidean":
        choices = "'fro', 1, 2 or infinity for matrices" if of_matrices else "positive for vectors"
        raise ValueError(f"norm: `ord` must be 'euclidean', or {choices}, but is {ord!r}.")
    if axes and of_matrices and not isinstance(ord, str):
        result = _matrix_norm(x, ord, axes)
        return casting.cast(result if keepdims else shaping.squeeze(result, axes), x.dtype)
    return casting.cast(_vector_norm(x, ord, axes, bool(keepdims)), x.dtype)


def normalize(tensor: Any, ord: Any = "euclidean", axis: Any = None, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The tensor divided by its `norm`, and that norm, which keeps its axes."""
    tensor = convert_to_tensor(tensor)
    length = norm(tensor, ord, axis, keepdims=True)
    return tensor / length, length
