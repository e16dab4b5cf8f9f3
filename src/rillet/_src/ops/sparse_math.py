"""Arithmetic on sparse tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.errors import invalid
from rillet._src.core.op import Op, composite, kernel
from rillet._src.core.specs import Array, Shape, Spec, merge, normalize_axis
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    arithmetic,
    casting,
    creation,
    debugging,
    gathering,
    logic,
    reductions,
    segments,
    shaping,
    sparse_layout,
)
from rillet._src.ops.sparse_layout import TRIPLE, distinct, sizes_of, triple_shapes, values_at

_PAIR = "int64, T, int64, int64, T, int64"


def _pair_shapes(*inputs: Spec) -> tuple[Shape, ...]:
    return triple_shapes(merge(sizes_of(*inputs[:3])[1], sizes_of(*inputs[3:6])[1], "the ranks of the operands"))


def _aligned(*operands: Array) -> tuple[Array, Array, Array]:
    """The indices that either of two sparse tensors has, with the values of both there and how many have one."""
    a_indices, a_values, a_shape, b_indices, b_values, b_shape = operands
    if (a_shape != b_shape).any():
        raise invalid(f"the shapes must match, but are {a_shape.tolist()} and {b_shape.tolist()}.")
    union, groups = distinct(np.concatenate([a_indices, b_indices]))
    values = np.zeros((2, len(union)), a_values.dtype)
    values[0, groups[: len(a_values)]], values[1, groups[len(a_values) :]] = a_values, b_values
    return union, values, np.bincount(groups)


@kernel(
    "SparseAdd", f"{_PAIR}, Treal -> sum_indices: int64, sum_values: T, sum_shape: int64",
    T=dtypes.NUMBERS, Treal=dtypes.REALS, shape=_pair_shapes,
)  # fmt: skip
def add_op(
    a_indices: Array, a_values: Array, a_shape: Array, b_indices: Array, b_values: Array, b_shape: Array, thresh: Array
) -> tuple[Array, ...]:
    if thresh.ndim:
        raise invalid(f"the threshold must be a scalar, but has shape {list(thresh.shape)}.")
    union, (a, b), counts = _aligned(a_indices, a_values, a_shape, b_indices, b_values, b_shape)
    kept = (counts == 1) | ~(np.abs(a + b) < thresh)  # Only true sums are dropped for being small.
    return union[kept], (a + b)[kept], a_shape


@add_op.gradient
def _add_gradient(grad: list[Tensor], output: list[Tensor], *inputs: Tensor) -> tuple[Tensor | None, ...]:
    by_a, by_b = _add_grad(grad[1], inputs[0], inputs[3], output[0])
    return None, by_a, None, None, by_b


@kernel("SparseAddGrad", "T, int64, int64, int64 -> a_val_grad: T, b_val_grad: T", T=dtypes.NUMBERS)
def _add_grad(backprop_val_grad: Array, a_indices: Array, b_indices: Array, sum_indices: Array) -> list[Array]:
    return [values_at(indices, sum_indices, backprop_val_grad) for indices in (a_indices, b_indices)]


@_add_grad.shape
def _add_grad_shapes(backprop_val_grad: Spec, *indices: Spec) -> list[Shape]:
    a, b, total = (spec.with_rank(2, "each of the indices") for spec in indices)
    merge(merge(a[1], b[1], "the ranks"), total[1], "the ranks")
    merge(total[0], backprop_val_grad.with_rank(1, "backprop_val_grad")[0], "the numbers of indices and of values")
    return [a[:1], b[:1]]


def _extreme(name: str, choose: np.ufunc) -> Op:
    def function(
        a_indices: Array, a_values: Array, a_shape: Array, b_indices: Array, b_values: Array, b_shape: Array
    ) -> tuple[Array, Array]:
        union, values, _ = _aligned(a_indices, a_values, a_shape, b_indices, b_values, b_shape)
        return union, choose(*values)

    signature = f"{_PAIR} -> output_indices: int64, output_values: T"
    return Op(name, signature, function, T=dtypes.REALS, shape=lambda *inputs: _pair_shapes(*inputs)[:2])


maximum_op, minimum_op = _extreme("SparseSparseMaximum", np.maximum), _extreme("SparseSparseMinimum", np.minimum)


def _require(condition: Tensor, message: str, *shown: Tensor) -> None:
    debugging.Assert(reductions.reduce_all(condition), [message, *shown], 8)


def _dense_add_shape(a_indices: Spec, a_values: Spec, a_shape: Spec, b: Spec) -> Shape | None:
    sizes_of(a_indices, a_values, a_shape)
    return b.dims


@composite(
    "SparseTensorDenseAdd",
    "Tindices, T, Tindices, T -> T",
    T=dtypes.NUMBERS,
    Tindices=dtypes.INDICES,
    shape=_dense_add_shape,
)
def dense_add(a_indices: Tensor, a_values: Tensor, a_shape: Tensor, b: Tensor) -> Tensor:
    merge(sizes_of(a_indices.spec, a_values.spec, a_shape.spec)[1], len(b.shape), "the ranks of the operands")
    shape = shaping.shape(b, a_shape.dtype)
    _require(logic.equal(a_shape, shape), "the sparse and dense shapes must match:", a_shape, shape)
    return gathering.tensor_scatter_nd_add(b, a_indices, a_values)


def _per_entry(*inputs: Spec) -> Shape:
    return sizes_of(*inputs[:3])[:1]


def _entrywise(name: str, combine: Callable[[Tensor, Tensor], Tensor]) -> Op:
    def body(sp_indices: Tensor, sp_values: Tensor, sp_shape: Tensor, dense: Tensor) -> Tensor:
        rank = len(dense.shape)
        if rank > sizes_of(sp_indices.spec, sp_values.spec, sp_shape.spec)[1]:
            raise invalid(f"a dense tensor of shape {dense.shape} cannot be broadcast to a sparse one of lower rank.")
        if rank:  # Without broadcasting, which could need more memory than there is.
            shape = shaping.shape(dense, dtypes.int64)
            stretched = logic.equal(shape, 1)
            fits = stretched | logic.equal(shape, sp_shape[-rank:])
            _require(fits, "the dense shape cannot be broadcast to the sparse one:", shape, sp_shape)
            dense = gathering.gather_nd(dense, sp_indices[:, -rank:] * casting.cast(~stretched, dtypes.int64))
        return combine(sp_values, dense)

    return composite(name, "int64, T, int64, T -> T", T=dtypes.NUMBERS, shape=_per_entry)(body)


add_at_entries = _entrywise("SparseDenseCwiseAdd", lambda x, y: x + y)
multiply_at_entries = _entrywise("SparseDenseCwiseMul", lambda x, y: x * y)
divide_at_entries = _entrywise(
    "SparseDenseCwiseDiv", lambda x, y: arithmetic.truncatediv(x, y) if x.dtype.is_integer else x / y
)


def _product_shape(
    a_indices: Spec, a_values: Spec, a_shape: Spec, b: Spec, *, adjoint_a: bool, adjoint_b: bool
) -> Shape:
    merge(sizes_of(a_indices, a_values, a_shape)[1], 2, "the sparse operand's rank and that of a matrix")
    height, depth = a_shape.sizes()[:: -1 if adjoint_a else 1]
    other_depth, width = b.with_rank(2, "b")[:: -1 if adjoint_b else 1]
    merge(depth, other_depth, "the inner sizes")
    return height, width


@composite(
    "SparseTensorDenseMatMul", "Tindices, T, int64, T -> product: T",
    T=dtypes.NUMBERS, Tindices=dtypes.INDICES, shape=_product_shape, widen=True,
)  # fmt: skip
def dense_matmul_op(
    a_indices: Tensor, a_values: Tensor, a_shape: Tensor, b: Tensor, *, adjoint_a: bool = False, adjoint_b: bool = False
) -> Tensor:
    _product_shape(a_indices.spec, a_values.spec, a_shape.spec, b.spec, adjoint_a=adjoint_a, adjoint_b=adjoint_b)
    outer, inner = int(adjoint_a), int(not adjoint_a)
    b = casting.conj(shaping.transpose(b)) if adjoint_b else b
    shape, targets = shaping.shape(b, dtypes.int64), a_indices[:, outer]
    _require(logic.equal(a_shape[inner], shape[0]), "the inner sizes must match:", a_shape, shape)
    _require(targets >= 0, "indices cannot be negative:", a_indices)
    rows = gathering.gather_with_dense_gradient(b, a_indices[:, inner])
    terms = (casting.conj(a_values) if adjoint_a else a_values)[:, None] * rows
    return segments.unsorted_segment_sum(terms, targets, a_shape[outer])


def _reduced(ufunc: np.ufunc, indices: Array, values: Array, shape: Array, axes: Array, keep_dims: bool) -> Any:
    sparse_layout.check_bounds(indices, shape)
    kept = np.ones(len(shape), bool)
    kept[[normalize_axis(axis, len(shape)) for axis in axes.flat]] = False
    union, groups = distinct(indices * kept if keep_dims else indices[:, kept])
    permutation = groups.argsort(kind="stable")
    totals = ufunc.reduceat(values[permutation], groups[permutation].searchsorted(np.arange(len(union))))
    return union, totals, np.where(kept, shape, 1) if keep_dims else shape[kept]


def _reduced_dense_shape(indices: Spec, values: Spec, shape: Spec, axes: Spec, *, keep_dims: bool) -> Shape:
    sizes_of(indices, values, shape)
    sizes = shape.sizes()
    reduced = {normalize_axis(axis, len(sizes)) for axis in axes.constant().flat}
    return [1 if axis in reduced else size for axis, size in enumerate(sizes) if keep_dims or axis not in reduced]


def _reduced_sparse_shapes(*inputs: Spec, keep_dims: bool) -> tuple[Shape, ...]:
    return triple_shapes(len(_reduced_dense_shape(*inputs, keep_dims=keep_dims)))


def _reductions(name: str, ufunc: np.ufunc, types: Any) -> tuple[Op, Op]:
    """The op with a dense result and the one with a sparse result. Implied zeros take no part."""

    def sparse(
        input_indices: Array, input_values: Array, input_shape: Array, reduction_axes: Array, *, keep_dims: bool = False
    ) -> Any:
        return _reduced(ufunc, input_indices, input_values, input_shape, reduction_axes, keep_dims)

    def dense(
        input_indices: Array, input_values: Array, input_shape: Array, reduction_axes: Array, *, keep_dims: bool = False
    ) -> Array:
        indices, totals, shape = _reduced(ufunc, input_indices, input_values, input_shape, reduction_axes, keep_dims)
        return sparse_layout.to_dense_op.function(indices, shape, totals, np.zeros((), totals.dtype))

    inputs = "int64, T, int64, int32"
    return (
        Op(name, f"{inputs} -> T", dense, T=types, shape=_reduced_dense_shape, widen=True),
        Op(f"{name}Sparse", f"{inputs} -> {TRIPLE}", sparse, T=types, shape=_reduced_sparse_shapes, widen=True),
    )


reduce_sum_ops = _reductions("SparseReduceSum", np.add, dtypes.NUMBERS)
reduce_max_ops = _reductions("SparseReduceMax", np.maximum, dtypes.REALS)


@reduce_sum_ops[0].gradient
def _sum_gradient(
    grad: Tensor, output: Tensor, indices: Tensor, values: Tensor, shape: Tensor, axes: Tensor, *, keep_dims: bool
) -> Any:
    if not keep_dims:
        rank = shaping.size(shape)
        reduced = logic.equal(creation.range(rank), shaping.reshape(axes, [-1, 1]) % rank)
        grad = shaping.reshape(grad, logic.select(reductions.reduce_any(reduced, 0), creation.ones_like(shape), shape))
    return None, add_at_entries(indices, creation.zeros_like(values), shape, grad)


@kernel("SparseSoftmax", "int64, T, int64 -> T", T=dtypes.FLOATS, shape=_per_entry, widen=True)
def softmax_op(sp_indices: Array, sp_values: Array, sp_shape: Array) -> Array:
    if len(sp_shape) < 2:
        raise invalid(f"the input must have rank 2 or more, but has shape {sp_shape.tolist()}.")
    union, groups = distinct(sp_indices[:, :-1])
    largest = np.full(len(union), -np.inf, sp_values.dtype)
    np.maximum.at(largest, groups, sp_values)
    powers = np.exp(sp_values - largest[groups])
    return powers / np.bincount(groups, powers)[groups]


@softmax_op.gradient
def _softmax_gradient(grad: Tensor, output: Tensor, indices: Tensor, values: Tensor, shape: Tensor) -> Any:
    totals = reduce_sum_ops[0](indices, grad * output, shape, [-1], keep_dims=True)
    return None, output * add_at_entries(indices, grad, shape, -totals)
