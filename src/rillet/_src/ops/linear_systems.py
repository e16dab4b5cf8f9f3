"""Inverses, and solutions of dense and triangular systems."""

from __future__ import annotations

from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array, Shape, Spec, broadcast, merge
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, casting, lapack, logic, matrices, products
from rillet._src.ops.matrices import NUMERICAL, split_matrices, square_shape, where_finite, with_old_name


def _not_invertible(matrix: Array) -> Exception:
    place = np.argwhere(lapack.slogdet(matrix)[0] == 0)[:1].ravel().tolist()
    return invalid(f"the matrix{f' at {place}' if place else ''} is not invertible.")


@kernel("MatrixInverse", "T -> T", shape=square_shape, **NUMERICAL)
def inv(input: Array, *, adjoint: bool = False) -> Array:
    """The inverse of each matrix, or of its adjoint."""
    try:
        return lapack.inv(input.mT.conj() if adjoint else input)
    except np.linalg.LinAlgError:
        raise _not_invertible(input) from None


@inv.gradient
def _inv_gradient(grad: Tensor, output: Tensor, input: Tensor, *, adjoint: bool) -> Tensor:
    inverse = output if adjoint else matrices.adjoint(output)
    return -products.matmul(products.matmul(inverse, grad, adjoint_b=adjoint), inverse)


def _solution_shape(matrix: Spec, rhs: Spec, *regularizer: Spec, **attrs: Any) -> Shape:
    (batch, rows, columns), (rhs_batch, rhs_rows, count) = split_matrices(matrix), split_matrices(rhs)
    merge(rows, rhs_rows, "the rows of `matrix` and of `rhs`")
    for scalar in regularizer:
        scalar.with_rank(0, "`l2_regularizer`")
    return *broadcast(batch, rhs_batch), columns, count


def _square_solution_shape(matrix: Spec, rhs: Spec, **attrs: Any) -> Shape:
    return _solution_shape(Spec(matrix.dtype, square_shape(matrix)), rhs)


def _system_gradients(of_rhs: Tensor, solution: Tensor, matrix: Tensor, rhs: Tensor, adjoint: bool) -> list[Tensor]:
    left, right = (solution, of_rhs) if adjoint else (of_rhs, solution)
    of_matrix = -products.matmul(left, right, adjoint_b=True)
    return [arithmetic.unbroadcast(of_matrix, matrix), arithmetic.unbroadcast(of_rhs, rhs)]


@kernel("MatrixSolve", "T, T -> T", shape=_square_solution_shape, **NUMERICAL)
def solve(matrix: Array, rhs: Array, *, adjoint: bool = False) -> Array:
    """The `x` for which `matrix @ x` is `rhs`."""
    try:
        return lapack.solve(matrix.mT.conj() if adjoint else matrix, rhs)
    except np.linalg.LinAlgError:
        raise _not_invertible(matrix) from None


@solve.gradient
def _solve_gradient(grad: Tensor, output: Tensor, matrix: Tensor, rhs: Tensor, *, adjoint: bool) -> Any:
    return tuple(_system_gradients(solve(matrix, grad, adjoint=not adjoint), output, matrix, rhs, adjoint))


@kernel("MatrixTriangularSolve", "T, T -> T", shape=_square_solution_shape, **NUMERICAL)
def triangular_solve(matrix: Array, rhs: Array, *, lower: bool = True, adjoint: bool = False) -> Array:
    """As `solve`, reading only one triangle of `matrix`."""
    if adjoint:
        matrix = matrix.mT.conj()
    return lapack.solve_triangular(matrix, rhs, lower=lower != adjoint)


@triangular_solve.gradient
def _triangular_solve_gradient(
    grad: Tensor, output: Tensor, matrix: Tensor, rhs: Tensor, *, lower: bool, adjoint: bool
) -> Any:
    solved = triangular_solve(matrix, grad, lower=lower, adjoint=not adjoint)
    of_matrix, of_rhs = _system_gradients(solved, output, matrix, rhs, adjoint)
    return matrices.triangle(of_matrix, lower), of_rhs


@kernel("MatrixSolveLs", "T, T, float64 -> T", shape=_solution_shape, **NUMERICAL)
def least_squares(matrix: Array, rhs: Array, l2_regularizer: Array, *, fast: bool = True) -> Array:
    if l2_regularizer < 0:
        raise invalid(f"`l2_regularizer` must not be negative, but is {l2_regularizer}.")
    u, s, v = where_finite(lambda a: np.linalg.svd(a, full_matrices=False), matrix)
    s, penalty = s.astype(float), l2_regularizer if fast else 0  # As in TensorFlow, the slow way has no penalty.
    negligible = (s <= s[..., :1] * np.finfo(matrix.dtype).eps * s.shape[-1]) & (penalty == 0)
    gains = np.where(negligible, 0, s / (s * s + penalty))
    return v.mT.conj() @ (gains[..., None] * (u.mT.conj() @ rhs))


@least_squares.gradient
def _least_squares_gradient(
    grad: Tensor, output: Tensor, matrix: Tensor, rhs: Tensor, l2_regularizer: Tensor, *, fast: bool
) -> Any:
    penalty = l2_regularizer if fast else l2_regularizer * 0
    flipped, strength = matrices.adjoint(matrix), casting.cast(penalty, matrix.dtype)
    of_rhs = least_squares(flipped, grad, penalty)
    normal = flipped @ matrix + strength * matrices.identity_like(matrix)
    plain = logic.equal(penalty, 0)
    pull = logic.select(plain, least_squares(matrix, of_rhs, 0.0), least_squares(normal, grad, 0.0))
    # Without a penalty, the shortest solution also turns with the null space.
    turn = products.matmul(least_squares(flipped, output, 0.0), grad - flipped @ of_rhs, adjoint_b=True)
    of_matrix = products.matmul(rhs - matrix @ output, pull, adjoint_b=True) + casting.cast(plain, turn.dtype) * turn
    of_matrix -= products.matmul(of_rhs, output, adjoint_b=True)
    return arithmetic.unbroadcast(of_matrix, matrix), arithmetic.unbroadcast(of_rhs, rhs)


def lstsq(matrix: Any, rhs: Any, l2_regularizer: Any = 0.0, fast: bool = True, name: str | None = None) -> Tensor:
    """The shortest `x` that brings `matrix @ x` closest to `rhs`. `l2_regularizer` counts only if `fast`."""
    penalty = casting.cast(convert_to_tensor(l2_regularizer, dtype_hint=dtypes.float64), dtypes.float64)
    return least_squares(matrix, rhs, penalty, fast=fast, name=name)


def cholesky_solve(chol: Any, rhs: Any, name: str | None = None) -> Tensor:
    """As `solve`, given the matrix's Cholesky factor."""
    return triangular_solve(chol, triangular_solve(chol, rhs), adjoint=True, name=name)


for _op in inv, solve, triangular_solve, least_squares:
    with_old_name(_op)
