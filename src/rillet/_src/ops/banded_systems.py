"""Banded matrices, stored as `[..., bands, size]`: the highest band first, and each element under its row's number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.errors import UnimplementedError, invalid
from rillet._src.core.extras import require
from rillet._src.core.op import composite, kernel
from rillet._src.core.specs import Array, Shape, Spec, broadcast, merge, merge_shapes
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    arithmetic,
    casting,
    creation,
    diagonals,
    factorizations,
    gathering,
    joining,
    logic,
    matrices,
    reductions,
    searching,
    shaping,
)
from rillet._src.ops.matrices import NUMERICAL, split_matrices


def _solve(bands: Array, rhs: Array, above: int, adjoint: bool = False) -> Array:
    """Solves systems with `above` bands over the diagonal. A singular one gives NaN."""
    count, size = bands.shape[-2:]
    if adjoint:  # LAPACK files elements by column, so the transpose is the same bands in the other order.
        bands, above = bands[..., ::-1, :].conj(), count - 1 - above
    else:
        bands = np.stack([np.roll(bands[..., band, :], above - band, -1) for band in range(count)], -2)
    batch = np.broadcast_shapes(bands.shape[:-2], rhs.shape[:-2])
    bands, result = np.broadcast_to(bands, (*batch, count, size)), np.broadcast_to(rhs, batch + rhs.shape[-2:]).copy()
    solve = require("scipy.linalg").solve_banded
    for place in np.ndindex(batch if result.size else (0,)):
        try:
            result[place] = solve((count - 1 - above, above), bands[place], result[place], check_finite=False)
        except np.linalg.LinAlgError:
            result[place] = np.nan
    return result


def _banded_shape(bands: Spec, rhs: Spec, **attrs: Any) -> Shape:
    (batch, count, size), (rhs_batch, rows, columns) = split_matrices(bands), split_matrices(rhs)
    if count == 0:
        raise invalid(f"there must be at least one band, but the bands have shape {list(bands.shape)}.")
    return *broadcast(batch, rhs_batch), merge(size, rows, "the length of a band and the rows of `rhs`"), columns


def _neighbours(count: Any, above: Any, size: Any) -> tuple[Tensor, Tensor]:
    """The `[count, size]` columns that the bands' elements lie in, kept within the matrix, and which do lie in it."""
    columns = creation.range(size) + above - creation.positions(count, 0, 2)
    inside = (columns >= 0) & (columns < size)
    return logic.select(inside, columns, 0), inside


def _band_gradient(left: Tensor, right: Tensor, bands: Tensor, above: Any) -> Tensor:
    """These bands of `-left @ adjoint(right)`."""
    columns, inside = _neighbours(shaping.size_along(bands, -2), above, shaping.size_along(bands, -1))
    terms = shaping.expand_dims(left, -3) * gathering.gather(casting.conj(right), columns, axis=-2)
    return arithmetic.unbroadcast(logic.select(inside, -reductions.reduce_sum(terms, -1), 0), bands)


@kernel("BandedTriangularSolve", "T, T -> T", shape=_banded_shape, **NUMERICAL)
def banded_solve(matrix: Array, rhs: Array, *, lower: bool = True, adjoint: bool = False) -> Array:
    above = 0 if lower else matrix.shape[-2] - 1
    if not matrix[..., above, :].all():
        raise invalid("the matrix is not invertible: its diagonal has a zero.")
    return _solve(matrix, rhs, above, adjoint)


@banded_solve.gradient
def _banded_solve_gradient(
    grad: Tensor, output: Tensor, matrix: Tensor, rhs: Tensor, *, lower: bool, adjoint: bool
) -> Any:
    solved = banded_solve(matrix, grad, lower=lower, adjoint=not adjoint)
    left, right = (output, solved) if adjoint else (solved, output)
    above = 0 if lower else shaping.size_along(matrix, -2) - 1
    return _band_gradient(left, right, matrix, above), arithmetic.unbroadcast(solved, rhs)


def banded_triangular_solve(
    bands: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """Solves triangular systems given by their bands. Upper bands end in padding, and lower ones start with it."""
    return banded_solve(bands, rhs, lower, adjoint, name)


@kernel("TridiagonalSolve", "T, T -> T", **NUMERICAL)
def tridiagonal_solve_op(
    diagonals: Array, rhs: Array, *, partial_pivoting: bool = True, perturb_singular: bool = False
) -> Array:
    # Always pivots: where elimination works without, the solution is the same.
    result = _solve(diagonals, rhs, 1)
    if perturb_singular and not np.isfinite(result).all():
        raise UnimplementedError.of("a system is singular, and `perturb_singular` is not supported for that.")
    return result


@tridiagonal_solve_op.shape
def _tridiagonal_solve_shape(diagonals: Spec, rhs: Spec, **attrs: Any) -> Shape:
    merge(split_matrices(diagonals)[1], 3, "the number of diagonals given and needed")
    return _banded_shape(diagonals, rhs)


@tridiagonal_solve_op.gradient
def _tridiagonal_solve_gradient(grad: Tensor, output: Tensor, bands: Tensor, rhs: Tensor, **attrs: Any) -> Any:
    above, main, below = joining.unstack(casting.conj(bands), 3, -2)
    turned = [joining.concat([below[..., 1:], below[..., :1]], -1), main]
    turned.append(joining.concat([above[..., -1:], above[..., :-1]], -1))
    solved = tridiagonal_solve_op(joining.stack(turned, -2), grad, **attrs)
    return _band_gradient(solved, output, bands, 1), arithmetic.unbroadcast(solved, rhs)


@composite("TridiagonalMatMul", "T, T, T, T -> T", T=dtypes.INEXACT, widen=True)
def tridiagonal_mat_mul(superdiag: Tensor, maindiag: Tensor, subdiag: Tensor, rhs: Tensor) -> Tensor:
    batch, rows, _ = split_matrices(rhs.spec)
    for band in superdiag, maindiag, subdiag:
        merge_shapes(band.spec.shape, (*batch, 1, rows), "the shape of a diagonal and [..., 1, rows of `rhs`]")
    above, main, below = map(matrices.matrix_transpose, (superdiag, maindiag, subdiag))
    from_next = joining.pad_along(above[..., :-1, :] * rhs[..., 1:, :], -2, 0, 1)
    return main * rhs + from_next + joining.pad_along(below[..., 1:, :] * rhs[..., :-1, :], -2, 1, 0)


def compact(given: Any, form: str) -> Tensor:
    if form == "compact":
        return convert_to_tensor(given)
    if form == "matrix":
        return diagonals.diag_part(given, k=(-1, 1), align="LEFT_RIGHT")
    if form != "sequence" or not isinstance(given, Sequence) or len(given) != 3:
        raise ValueError(
            f"`diagonals_format` must be 'compact', 'matrix' or, for a list of three, 'sequence': {form!r}."
        )
    above, main, below = map(convert_to_tensor, given)
    size = shaping.size_along(main, -1)  # The outer diagonals may leave out their padding.
    above = joining.pad_along(above, -1, 0, arithmetic.minimum(size - shaping.size_along(above, -1), 1))
    below = joining.pad_along(below, -1, arithmetic.minimum(size - shaping.size_along(below, -1), 1), 0)
    return joining.stack([above, main, below], -2)


def tridiagonal_matmul(diagonals: Any, rhs: Any, diagonals_format: str = "compact", name: str | None = None) -> Tensor:
    """The product of tridiagonal matrices and `rhs`."""
    return tridiagonal_mat_mul(*joining.split(compact(diagonals, diagonals_format), 3, -2), rhs, name=name)


def tridiagonal_solve(
    diagonals: Any,
    rhs: Any,
    diagonals_format: str = "compact",
    transpose_rhs: bool = False,
    conjugate_rhs: bool = False,
    name: str | None = None,
    partial_pivoting: bool = True,
    perturb_singular: bool = False,
) -> Tensor:
    """Solves tridiagonal systems, for matrices or vectors `rhs`."""
    if perturb_singular and not partial_pivoting:
        raise ValueError("`perturb_singular` needs `partial_pivoting`.")
    bands, rhs = arithmetic.operands(compact(diagonals, diagonals_format), rhs)
    rhs = casting.conj(rhs) if conjugate_rhs else rhs
    if bands.shape.rank is not None and rhs.shape.rank == bands.shape.rank - 1:
        return tridiagonal_solve_op(bands, matrices.as_column(rhs), partial_pivoting, perturb_singular, name)[..., 0]
    rhs = matrices.matrix_transpose(rhs) if transpose_rhs else rhs
    return tridiagonal_solve_op(bands, rhs, partial_pivoting, perturb_singular, name)


def eigh_tridiagonal(
    alpha: Any, beta: Any, eigvals_only: bool = True, select: str = "a", select_range: Any = None, tol: Any = None,
    name: str | None = None,
) -> Any:  # fmt: skip
    """The rising eigenvalues, and perhaps the vectors, of the Hermitian matrix with this diagonal and subdiagonal.

    `select` is "a" for all, "i" for the indices in `select_range`, or "v" for the values in it. They are as exact as
    rounding allows, which meets any `tol`.
    """
    if select not in ("a", "i", "v") or (select != "a" and (select_range is None or select_range[0] > select_range[1])):
        raise ValueError(f"`select` must be 'a', or 'i' or 'v' with a rising range: {select!r}, {select_range}.")
    values, vectors = factorizations.eigh(diagonals.diag(alpha) + diagonals.diag(casting.conj(beta), k=-1))
    values = casting.real(values)
    if select != "a":
        low, high = select_range
        chosen = (
            searching.where((low < values) & (values <= high))[:, 0] if select == "v" else creation.range(low, high + 1)
        )
        values, vectors = gathering.gather(values, chosen), gathering.gather(vectors, chosen, axis=1)
    return values if eigvals_only else (values, vectors)
