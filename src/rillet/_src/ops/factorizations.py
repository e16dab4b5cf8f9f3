"""Cholesky, LU, QR, singular value and eigenvalue decompositions."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.extras import require
from rillet._src.core.op import composite, kernel
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, merge_shapes, smaller
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    arithmetic,
    casting,
    creation,
    diagonals,
    fourier,
    joining,
    lapack,
    linear_systems,
    matrices,
    products,
    shaping,
    slicing,
)
from rillet._src.ops.matrices import (
    NUMERICAL,
    adjoint,
    as_column,
    as_row,
    split_matrices,
    square_shape,
    where_finite,
    with_old_name,
)

_NOTHING = np.zeros(0)  # Stands for vectors that were not asked for.


def _inner(a: Tensor, b: Tensor) -> Tensor:
    return products.matmul(a, b, adjoint_a=True)


def _outer(a: Tensor, b: Tensor) -> Tensor:
    return products.matmul(a, b, adjoint_b=True)


def _over_adjoint(x: Tensor, triangular: Tensor, lower: bool) -> Tensor:
    """`x @ inv(adjoint(triangular))`."""
    return adjoint(linear_systems.triangular_solve(triangular, adjoint(x), lower=lower))


@kernel("Cholesky", "T -> T", shape=square_shape, **NUMERICAL)
def cholesky(input: Array) -> Array:
    """The lower triangular `l` for which `l @ adjoint(l)` is the input. NaN if that is not positive definite."""
    with suppress(np.linalg.LinAlgError):
        return lapack.cholesky(input)
    result = np.tril(np.full_like(input, np.nan))
    for place in np.ndindex(input.shape[:-2]):
        with suppress(np.linalg.LinAlgError):
            result[place] = lapack.cholesky(input[place])
    return result


@cholesky.gradient
def _cholesky_gradient(grad: Tensor, output: Tensor, input: Tensor) -> Tensor:
    middle = matrices.lower_half(_inner(output, grad))
    left = linear_systems.triangular_solve(output, middle, adjoint=True)
    whole = linear_systems.triangular_solve(output, adjoint(left), adjoint=True)
    return 0.5 * (whole + adjoint(whole))


def _cholesky_grad_shape(factor: Spec, grad: Spec) -> Shape:
    return merge_shapes(square_shape(factor), square_shape(grad))


def _cholesky_grad(l: Tensor, grad: Tensor) -> Tensor:  # noqa: E741
    _cholesky_grad_shape(l.spec, grad.spec)
    return _cholesky_gradient(matrices.triangle(grad), matrices.triangle(l), l)


for _name in "CholeskyGrad", "BatchCholeskyGrad":
    composite(_name, "T, T -> T", shape=_cholesky_grad_shape, **NUMERICAL)(_cholesky_grad)


@kernel("Lu", "T -> lu: T, p: output_idx_type", output_idx_type=dtypes.INDICES, **NUMERICAL)
def lu(input: Array, *, output_idx_type: DType = dtypes.int32) -> tuple[Array, Array]:
    """Both triangular factors in one matrix, without the lower one's unit diagonal, and the order of the rows."""
    if not input.size:
        return input, np.zeros(input.shape[:-1])
    rows, lower, upper = require("scipy.linalg").lu(input, p_indices=True, check_finite=False)
    if not upper.diagonal(0, -2, -1).all():
        raise invalid("the matrix is not invertible.")
    return np.tril(lower, -1) + upper, rows.argsort()


@lu.shape
def _lu_shape(input: Spec, *, output_idx_type: DType) -> tuple[Shape, Shape]:
    return square_shape(input), square_shape(input)[:-1]


def _lu_factors(lower_upper: Any, perm: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The matrices for which `permutation @ matrix` is `lower @ upper`."""
    both = convert_to_tensor(lower_upper, dtype_hint=dtypes.float32)
    upper = matrices.triangle(both, lower=False)
    permutation = creation.one_hot(perm, shaping.size_along(both, -1), dtype=both.dtype)
    return permutation, both - upper + matrices.identity_like(both), upper


def lu_solve(lower_upper: Any, perm: Any, rhs: Any, validate_args: bool = False, name: str | None = None) -> Tensor:
    """Solves systems, given the results of `lu`."""
    permutation, lower, upper = _lu_factors(lower_upper, perm)
    halfway = linear_systems.triangular_solve(lower, products.matmul(permutation, rhs))
    return linear_systems.triangular_solve(upper, halfway, lower=False, name=name)


def lu_matrix_inverse(lower_upper: Any, perm: Any, validate_args: bool = False, name: str | None = None) -> Tensor:
    """Inverts matrices, given the results of `lu`."""
    both = convert_to_tensor(lower_upper, dtype_hint=dtypes.float32)
    return lu_solve(both, perm, matrices.identity_like(both), name=name)


def lu_reconstruct(lower_upper: Any, perm: Any, validate_args: bool = False, name: str | None = None) -> Tensor:
    """Undoes `lu`."""
    permutation, lower, upper = _lu_factors(lower_upper, perm)
    return _inner(permutation, lower @ upper)


@kernel("Qr", "T -> q: T, r: T", **NUMERICAL)
def qr(input: Array, *, full_matrices: bool = False) -> tuple[Array, Array]:
    """`q` with orthonormal columns and upper triangular `r`, whose product is the input."""
    return lapack.qr(input, mode="complete" if full_matrices else "reduced")


@qr.shape
def _qr_shape(input: Spec, *, full_matrices: bool) -> tuple[Shape, Shape]:
    batch, rows, columns = split_matrices(input)
    inner = rows if full_matrices else smaller(rows, columns)
    return (*batch, rows, inner), (*batch, inner, columns)


def _shorter_side(x: Tensor) -> Any:
    rows, columns = shaping.sizes(x)[-2:]
    return -shaping.at_least(-rows, -columns)


@qr.gradient
def _qr_gradient(grad: list[Tensor], output: list[Tensor], input: Tensor, *, full_matrices: bool) -> Tensor:
    (of_q, of_r), (q, r) = grad, output
    rows, columns = input.spec.shape[-2:]
    if full_matrices and (rows is UNKNOWN or columns is UNKNOWN):
        raise NotStaticError("Whether the matrices are tall is known only when the graph runs.")
    if full_matrices and rows > columns:
        raise NotImplementedError(f"Qr has no gradient with `full_matrices` for tall matrices, such as {input.shape}.")
    # The leading columns fix `q`. In a wide matrix, the others only pass through it.
    size = _shorter_side(input)
    extra = shaping.size_along(input, -1) - size
    of_rest = slicing.narrow(of_r, -1, size, extra)
    of_q += _outer(slicing.narrow(input, -1, size, extra), of_rest)
    r, of_r = slicing.narrow(r, -1, 0, size), slicing.narrow(of_r, -1, 0, size)
    half = matrices.lower_half(_outer(r, of_r) - _inner(of_q, q))
    of_leading = _over_adjoint(of_q + q @ (half + adjoint(half)), r, lower=False)
    return joining.concat([of_leading, q @ of_rest], -1)


@kernel("Svd", "T -> s: T, u: T, v: T", **NUMERICAL)
def svd_op(input: Array, *, compute_uv: bool = True, full_matrices: bool = False) -> tuple[Array, ...]:
    s, *vectors = where_finite(lambda a: _singular(a, compute_uv, full_matrices), input)
    return s, *(vectors or (_NOTHING, _NOTHING))


def _singular(input: Array, compute_uv: bool, full_matrices: bool) -> tuple[Array, ...]:
    if not compute_uv:
        return (np.linalg.svdvals(input),)
    u, s, v = lapack.svd(input, full_matrices=full_matrices)
    return s, u, v.mT.conj()


@svd_op.shape
def _svd_shape(input: Spec, *, compute_uv: bool, full_matrices: bool) -> tuple[Shape, ...]:
    batch, rows, columns = split_matrices(input)
    count = smaller(rows, columns)
    vectors = [(*batch, size, size if full_matrices else count) if compute_uv else (0,) for size in (rows, columns)]
    return (*batch, count), *vectors


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """`x[i, j] / (values[j] - values[i])`, and zero where the two are equal."""
    return arithmetic.divide_no_nan(x, as_row(values) - as_column(values))


@svd_op.gradient
def _svd_gradient(
    grad: list[Tensor], output: list[Tensor], input: Tensor, *, compute_uv: bool, full_matrices: bool
) -> Tensor:
    of_s = matrices.real_part(grad[0])
    if not compute_uv:
        _, u, v = svd_op(input)
        return _outer(u * as_row(of_s), v)
    s, count = output[0], _shorter_side(input)

    def side(vectors: Tensor, of_vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The vectors that have values, and the gradients of turning them within and out of their span."""
        own, of_own = slicing.narrow(vectors, -1, 0, count), slicing.narrow(of_vectors, -1, 0, count)
        within = _inner(own, of_own)
        outward = of_own - own @ within
        if full_matrices:
            extra = shaping.size_along(vectors, -1) - count
            outward -= slicing.narrow(vectors, -1, count, extra) @ _inner(
                slicing.narrow(of_vectors, -1, count, extra), own
            )
        return own, within - adjoint(within), arithmetic.divide_no_nan(outward, as_row(s))

    (u, turn_u, outward_u), (v, turn_v, outward_v) = map(side, output[1:], grad[1:])
    phase = arithmetic.divide_no_nan(diagonals.diag_part(turn_u), 2 * s)
    middle = _over_gaps(turn_u * as_row(s) + as_column(s) * turn_v, s * s) + diagonals.diag(of_s + phase)
    return _outer(u @ middle + outward_u, v) + _outer(u, outward_v)


def svd(tensor: Any, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None) -> Any:
    """Falling singular values `s` and, if asked, `u` and `v`: the input is `u @ diag(s) @ adjoint(v)`."""
    s, u, v = svd_op(tensor, compute_uv=compute_uv, full_matrices=full_matrices, name=name)
    return (casting.real(s), u, v) if compute_uv else casting.real(s)


def _eigen_shape(input: Spec, *, compute_v: bool, **output_type: DType) -> tuple[Shape, Shape]:
    shape = square_shape(input)
    return shape[:-1], shape if compute_v else (0,)


@kernel("SelfAdjointEigV2", "T -> e: T, v: T", shape=_eigen_shape, **NUMERICAL)
def self_adjoint_eig(input: Array, *, compute_v: bool = True) -> list[Array]:
    lower = input if np.isfinite(input).all() else np.tril(input)  # The other triangle is not read.
    return where_finite(lapack.eigh, lower) if compute_v else [*where_finite(np.linalg.eigvalsh, lower), _NOTHING]


@self_adjoint_eig.gradient
def _self_adjoint_eig_gradient(grad: list[Tensor], output: list[Tensor], input: Tensor, *, compute_v: bool) -> Tensor:
    values, vectors = output if compute_v else self_adjoint_eig(input)
    middle = diagonals.diag(grad[0])
    if compute_v:
        middle += _over_gaps(_inner(vectors, grad[1]), values)
    whole = _outer(vectors @ middle, vectors)
    return matrices.lower_half(whole + adjoint(whole))  # Only the lower triangle is read.


def _values_over_vectors(input: Tensor) -> Tensor:
    values, vectors = self_adjoint_eig(input)
    return joining.concat([as_row(values), matrices.matrix_transpose(vectors)], -2)


for _name in "SelfAdjointEig", "BatchSelfAdjointEig":
    composite(_name, "T -> T", T=dtypes.FLOATS)(_values_over_vectors)


def eigh(tensor: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The rising eigenvalues of Hermitian matrices, read from their lower triangles, and eigenvectors as columns."""
    return self_adjoint_eig(tensor, name=name)[:]


def eigvalsh(tensor: Any, name: str | None = None) -> Tensor:
    """The rising eigenvalues of Hermitian matrices."""
    return self_adjoint_eig(tensor, compute_v=False, name=name)[0]


@kernel("Eig", "T -> e: Tout, v: Tout", shape=_eigen_shape, Tout=dtypes.COMPLEX, **NUMERICAL)
def eig_op(input: Array, *, Tout: DType, compute_v: bool = True) -> tuple[Array, Array]:
    values, vectors = where_finite(np.linalg.eig, input)
    # TensorFlow sorts them by magnitude, but only for complex matrices.
    order = np.argsort(np.abs(values) if input.dtype.kind == "c" else np.zeros(values.shape), kind="stable")
    vectors = np.take_along_axis(vectors, order[..., None, :], -1) if compute_v else _NOTHING
    return np.take_along_axis(values, order, -1), vectors


@eig_op.gradient
def _eig_gradient(grad: list[Tensor], output: list[Tensor], input: Tensor, *, Tout: DType, compute_v: bool) -> Tensor:
    values, vectors = output if compute_v else eig_op(input, Tout=Tout)
    middle = diagonals.diag(grad[0])
    if compute_v:
        within = _inner(vectors, grad[1])
        stretch = _inner(vectors, vectors) * as_row(matrices.real_part(diagonals.diag_part(within)))
        middle += _over_gaps(within - stretch, casting.conj(values))  # The vectors keep their unit length.
    return casting.cast(linear_systems.solve(vectors, _outer(middle, vectors), adjoint=True), input.dtype)


def eig(tensor: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The complex eigenvalues, and eigenvectors of unit length as columns."""
    tensor = convert_to_tensor(tensor)
    return eig_op(tensor, Tout=fourier.complex_type(tensor.dtype), name=name)[:]


def eigvals(tensor: Any, name: str | None = None) -> Tensor:
    """The complex eigenvalues."""
    tensor = convert_to_tensor(tensor)
    return eig_op(tensor, Tout=fourier.complex_type(tensor.dtype), compute_v=False, name=name)[0]


for _op in cholesky, svd_op, self_adjoint_eig:
    with_old_name(_op)
