"""Matrix products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.context import current
from rillet._src.core.dtypes import DType
from rillet._src.core.elementwise import READABLE
from rillet._src.core.errors import invalid
from rillet._src.core.kernels import QUIET
from rillet._src.core.op import composite, kernel
from rillet._src.core.specs import Array, Shape, Spec, broadcast, product
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.ops import arithmetic, casting, shaping

# Above this many multiply-adds, an eager product is worth compiling.
LARGE = 1 << 21

_QUICK_DTYPES = {dtypes.float32, dtypes.float64}
_new, _dot, _scope, _quiet = object.__new__, np.ndarray.dot, current.get, QUIET.copy


def _multiply(a: Array, b: Array) -> Array:
    if a.dtype.kind in "iu" and a.size * b.shape[-1] > 1 << 14:
        # NumPy has no fast integer product. float64 has one, and is exact below 2**53.
        wide_a, wide_b = a.astype(float), b.astype(float)
        if np.abs(wide_a).max() * np.abs(wide_b).max(initial=0) * a.shape[-1] < 2**52:
            return _multiply(wide_a, wide_b).astype(np.int64)
    if b.ndim == 2 and a.ndim > 2:  # One tall product is faster than many short ones.
        return (a.reshape(product(a.shape[:-1]), a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[-1])
    return a @ b


def _product_shape(a: Shape, b: Shape, flip_a: bool, flip_b: bool) -> Shape:
    rows, inner_a = a[:-3:-1] if flip_a else a[-2:]
    inner_b, columns = b[:-3:-1] if flip_b else b[-2:]
    if inner_a != inner_b:
        left, right = (f"{list(shape)}{' transposed' * flip}" for shape, flip in ((a, flip_a), (b, flip_b)))
        raise invalid(f"cannot multiply {left} by {right}: inner dimensions {inner_a} and {inner_b} must match.")
    return (*broadcast(a[:-2], b[:-2]), rows, columns)


def _factor_gradients(
    multiply: Callable[..., Tensor], grad: Tensor, a: Tensor, b: Tensor, flip_a: bool, flip_b: bool
) -> tuple[Callable[[], Tensor], Callable[[], Tensor]]:
    return (
        lambda: multiply(b, grad, flip_b, True) if flip_a else multiply(grad, b, False, not flip_b),
        lambda: multiply(grad, a, True, flip_a) if flip_b else multiply(a, grad, not flip_a, False),
    )


@kernel("MatMul", "T, T -> product: T", T=dtypes.NUMBERS, widen=True, ignores=["grad_a", "grad_b"])
def mat_mul(a: Array, b: Array, *, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    return _multiply(a.T if transpose_a else a, b.T if transpose_b else b)


@mat_mul.shape
def _mat_mul_shape(a: Spec, b: Spec, *, transpose_a: bool, transpose_b: bool) -> Shape:
    return _product_shape(a.with_rank(2, "`a`"), b.with_rank(2, "`b`"), transpose_a, transpose_b)


@mat_mul.gradient
def _mat_mul_gradient(
    grad: Tensor, output: Tensor, a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool
) -> Any:
    def multiply(x: Tensor, y: Tensor, flip_x: bool, flip_y: bool) -> Tensor:
        return mat_mul(x, y, transpose_a=flip_x, transpose_b=flip_y)

    if type(grad) is EagerTensor and grad.dtype in _QUICK_DTYPES:
        return _factor_gradients(matmul, grad, a, b, transpose_a, transpose_b)
    return _factor_gradients(multiply, grad, casting.conj(a), casting.conj(b), transpose_a, transpose_b)


@kernel("BatchMatMulV2", "T, T -> T", T=dtypes.NUMBERS, widen=True, ignores=["grad_x", "grad_y"])
def batch_mat_mul(x: Array, y: Array, *, adj_x: bool = False, adj_y: bool = False) -> Array:
    return _multiply(x.mT.conj() if adj_x else x, y.mT.conj() if adj_y else y)


@batch_mat_mul.shape
def _batch_mat_mul_shape(x: Spec, y: Spec, *, adj_x: bool, adj_y: bool) -> Shape:
    if x.rank < 2 or y.rank < 2:
        raise invalid(f"both factors must have rank 2 or more, but have shapes {list(x.shape)} and {list(y.shape)}.")
    return _product_shape(x.shape, y.shape, adj_x, adj_y)


@batch_mat_mul.gradient
def _batch_mat_mul_gradient(grad: Tensor, output: Tensor, x: Tensor, y: Tensor, *, adj_x: bool, adj_y: bool) -> Any:
    def multiply(a: Tensor, b: Tensor, flip_a: bool, flip_b: bool) -> Tensor:
        return batch_mat_mul(a, b, adj_x=flip_a, adj_y=flip_b)

    def shared_gradient() -> Tensor:
        # With the batch folded into the rows, no gradient per batch element is ever held.
        rows, grad_rows = _as_rows(x), _as_rows(grad)
        return multiply(grad_rows, rows, True, False) if adj_y else multiply(rows, grad_rows, True, False)

    of_x, of_y = _factor_gradients(multiply, grad, x, y, adj_x, adj_y)
    return (
        lambda: arithmetic.unbroadcast(of_x(), x),
        lambda: shared_gradient() if len(y.shape) == 2 and not adj_x else arithmetic.unbroadcast(of_y(), y),
    )


def _as_rows(x: Tensor) -> Tensor:
    width = x.shape[-1]
    if width:
        return shaping.reshape(x, [-1, width])
    *leading, width = shaping.sizes(x)
    return shaping.reshape(x, [product(leading), width])


@composite("BatchMatMul", "T, T -> T", T=dtypes.NUMBERS, ignores=["grad_x", "grad_y"])
def batch_mat_mul_v1(x: Tensor, y: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return batch_mat_mul(x, y, adj_x=adj_x, adj_y=adj_y)


@composite("BatchMatMulV3", "Ta, Tb -> Tout", Tout=dtypes.NUMBERS, ignores=["grad_x", "grad_y"])
def batch_mat_mul_v3(x: Tensor, y: Tensor, *, Tout: DType, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return batch_mat_mul(casting.cast(x, Tout), casting.cast(y, Tout), adj_x=adj_x, adj_y=adj_y)


@composite("SparseMatMul", "Ta, Tb -> product: float32", ignores=["a_is_sparse", "b_is_sparse"])
def sparse_mat_mul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    a, b = casting.cast(a, dtypes.float32), casting.cast(b, dtypes.float32)
    return mat_mul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: str | None = None,
) -> Tensor:
    """The matrix product over the last two axes. The other axes broadcast."""
    if type(a) is not EagerTensor or type(b) is not EagerTensor:
        a, b = (a, b.__tf_tensor__()) if type(a) is EagerTensor and type(b) in READABLE else arithmetic.operands(a, b)
    if type(a) is type(b) is EagerTensor and (scope := _scope()).direct and not (adjoint_a or adjoint_b or output_type):
        dtype = a.dtype
        x = a.array.T if transpose_a else a.array
        y = b.array.T if transpose_b else b.array
        if dtype is b.dtype and dtype in _QUICK_DTYPES and x.ndim == y.ndim == 2:
            inner, columns = y.shape
            # With an inner size of 1, `dot` may skip a zero factor and so lose a NaN.
            if x.shape[1] == inner > 1 and x.size * columns <= LARGE:
                result = _new(EagerTensor)
                result.array = _quiet().run(_dot, x, y)
                result.dtype = dtype
                if scope.tapes and (transpose_a or transpose_b):
                    mat_mul.recorded(result, a, b, transpose_a=bool(transpose_a), transpose_b=bool(transpose_b))
                elif scope.tapes:
                    mat_mul.recorded(result, a, b)
                return result
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("matmul: a factor may be transposed or adjoint, but not both.")
    flip_a, flip_b = bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b)
    casts = output_type is not None and not a.dtype == b.dtype == output_type
    if a.shape.rank == b.shape.rank == 2 and not casts:
        a, b = casting.conj(a) if adjoint_a else a, casting.conj(b) if adjoint_b else b
        return mat_mul(a, b, transpose_a=flip_a, transpose_b=flip_b, name=name)
    a, b = casting.conj(a) if transpose_a else a, casting.conj(b) if transpose_b else b
    if casts:
        return batch_mat_mul_v3(a, b, Tout=output_type, adj_x=flip_a, adj_y=flip_b, name=name)
    return batch_mat_mul(a, b, adj_x=flip_a, adj_y=flip_b, name=name or "MatMul")


def matvec(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """The product of matrices `a` and vectors `b`."""
    a, b = arithmetic.operands(a, b)
    column = matmul(a, shaping.expand_dims(b, -1), transpose_a=transpose_a, adjoint_a=adjoint_a)
    return shaping.squeeze(column, [-1], name=name)
