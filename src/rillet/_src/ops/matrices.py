"""What the linear algebra ops share: checks on batches of matrices, and the plainest functions of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.errors import invalid
from rillet._src.core.op import Op, composite
from rillet._src.core.specs import Array, Shape, Size, Spec, merge, merge_shapes
from rillet._src.core.tensor import Tensor
from rillet._src.ops import casting, creation, diagonals, joining, reductions, shaping

NUMERICAL: dict[str, Any] = {"T": dtypes.INEXACT, "widen": True}


def split_matrices(matrices: Spec) -> tuple[Shape, Size, Size]:
    """The batch shape, rows and columns."""
    if matrices.rank < 2:
        raise invalid(f"matrices must have rank 2 or more, but have shape {list(matrices.shape)}.")
    return matrices.shape[:-2], matrices.shape[-2], matrices.shape[-1]


def square_shape(input: Spec, **attrs: Any) -> Shape:
    batch, rows, columns = split_matrices(input)
    size = merge(rows, columns, "the rows and columns of a square matrix")
    return *batch, size, size


def with_old_name(op: Op) -> None:
    """Also declares `Batch<name>`, as graphs from before TensorFlow 1.0 call this op."""
    signature, allowed, ignores = op._declaration
    options: dict[str, Any] = {"widen": op.widen, "ignores": ignores, "shape": op.shape_rule, **allowed}
    old = Op(f"Batch{op.name}", signature, op.function, **options)
    old.gradient_rule = op.gradient_rule


def where_finite(compute: Callable[[Array], Any], matrices: Array) -> list[Array]:
    """The results of a LAPACK routine, with NaN for each matrix that is not finite, which it might refuse."""
    broken: Any = None if np.isfinite(matrices).all() else ~np.isfinite(matrices).all((-2, -1))
    try:
        results = compute(matrices if broken is None else np.where(broken[..., None, None], 0, matrices))
    except np.linalg.LinAlgError as error:
        raise invalid(f"cannot factor matrices of shape {list(matrices.shape)}: {error}.") from None
    results = list(results) if isinstance(results, tuple) else [results]
    for result in () if broken is None else results:
        result[broken] = np.nan
    return results


def matrix_transpose(a: Any, name: str | None = "matrix_transpose", conjugate: bool = False) -> Tensor:
    """Swaps the last two axes."""
    a = convert_to_tensor(a)
    rank = a.shape.with_rank_at_least(2).rank
    if rank is None:
        axes = creation.range(shaping.rank(a))
        return shaping.transpose(a, joining.concat([axes[:-2], axes[:-3:-1]], 0), conjugate, name)
    return shaping.transpose(a, [*range(rank - 2), rank - 1, rank - 2], conjugate, name)


def adjoint(matrix: Any, name: str | None = None) -> Tensor:
    """The conjugate transpose of each matrix."""
    return matrix_transpose(matrix, name, conjugate=True)


def trace(x: Any, name: str | None = None) -> Tensor:
    """The sum of each matrix's diagonal."""
    return reductions.reduce_sum(diagonals.diag_part(x), -1, name=name)


def identity_like(matrices: Tensor) -> Tensor:
    """One identity matrix with as many columns as `matrices`."""
    return creation.eye(shaping.size_along(matrices, -1), dtype=matrices.dtype)


def triangle(x: Tensor, lower: bool = True) -> Tensor:
    return diagonals.band_part(x, -1, 0) if lower else diagonals.band_part(x, 0, -1)


def lower_half(x: Tensor) -> Tensor:
    """The lower triangle with half the diagonal. Added to its adjoint, it gives a Hermitian `x` back."""
    return triangle(x) - 0.5 * identity_like(x) * x


def as_row(vectors: Tensor) -> Tensor:
    return shaping.expand_dims(vectors, -2)


def as_column(vectors: Tensor) -> Tensor:
    return shaping.expand_dims(vectors, -1)


def real_part(x: Tensor) -> Tensor:
    """The real part, in the dtype of `x`."""
    return casting.cast(casting.real(x), x.dtype)


def _cross_shape(a: Spec, b: Spec) -> Shape:
    shape = merge_shapes(a.shape, b.shape)
    if not shape or shape[-1] != 3:
        raise invalid(f"the last axis must have size 3, but the inputs have shape {list(shape)}.")
    return *shape[:-1], 3


@composite("Cross", "T, T -> product: T", T=dtypes.REALS, shape=_cross_shape, widen=True)
def cross(a: Tensor, b: Tensor) -> Tensor:
    """The cross product of vectors along the last axis."""
    _cross_shape(a.spec, b.spec)
    x, y = joining.unstack(a, 3, -1), joining.unstack(b, 3, -1)
    return joining.stack([x[i - 2] * y[i - 1] - x[i - 1] * y[i - 2] for i in range(3)], -1)
