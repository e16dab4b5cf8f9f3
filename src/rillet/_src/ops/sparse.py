"""The public functions on `SparseTensor`s."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rillet._src.core import dtypes, nest
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.op import Op
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    arithmetic,
    basic,
    casting,
    creation,
    crosses,
    debugging,
    gathering,
    joining,
    logic,
    matrices,
    reductions,
    searching,
    set_ops,
    shaping,
    sparse_counts,
    sparse_layout,
    sparse_math,
)
from rillet._src.ops.sparse_tensor import SparseTensor, as_sparse

HASH_KEY = 0xDECAFCAFFE


def _long(value: Any) -> Tensor:
    return casting.cast(convert_to_tensor(value, dtype_hint=dtypes.int64), dtypes.int64)


def _shaped(parts: Sequence[Any], shape: Any) -> SparseTensor:
    """A kernel's result, with what is known of its shape: a trace cannot see through the kernel."""
    result = SparseTensor(*parts)
    result.set_shape(shape)
    return result


def _is_sparse(value: Any) -> bool:
    return hasattr(value, "dense_shape")


def to_dense(
    sp_input: Any, default_value: Any = None, validate_indices: bool = True, name: str | None = None
) -> Tensor:
    """The dense tensor, with `default_value` or zero where there is no entry."""
    x = as_sparse(sp_input)
    default = creation.zero(x.dtype) if default_value is None else default_value
    dense = sparse_layout.to_dense_op(x.indices, x.dense_shape, x.values, default, validate_indices, name=name)
    dense.set_shape(x.shape)
    return dense


def from_dense(tensor: Any, name: str | None = None) -> SparseTensor:
    """The elements that are not zero, or not empty strings."""
    tensor = convert_to_tensor(tensor)
    indices = searching.where(logic.not_equal(tensor, creation.zero(tensor.dtype)))
    return SparseTensor(indices, gathering.gather_nd(tensor, indices), shaping.shape(tensor, dtypes.int64))


def to_indicator(sp_input: Any, vocab_size: Any, name: str | None = None) -> Tensor:
    """For each row of ids, `vocab_size` booleans that say which it holds."""
    x = as_sparse(sp_input)
    indices = joining.concat([x.indices[:, :-1], _long(x.values)[:, None]], 1)
    shape = joining.concat([x.dense_shape[:-1], _long(vocab_size)[None]], 0)
    return sparse_layout.to_dense_op(indices, shape, True, False, False, name=name)


def eye(num_rows: Any, num_columns: Any = None, dtype: Any = dtypes.float32, name: str | None = None) -> SparseTensor:
    """A matrix with ones on its diagonal."""
    shape = joining.stack([_long(num_rows), _long(num_rows if num_columns is None else num_columns)])
    diagonal = creation.range(reductions.reduce_min(shape))
    return SparseTensor(joining.stack([diagonal, diagonal], 1), creation.ones_like(diagonal, dtype), shape)


def reorder(sp_input: Any, name: str | None = None) -> SparseTensor:
    """The same tensor with its entries in row-major order."""
    x = as_sparse(sp_input)
    return _shaped([*sparse_layout.reorder_op(*x.parts, name=name), x.dense_shape], x.shape)


def reshape(sp_input: Any, shape: Any, name: str | None = None) -> SparseTensor:
    """The same entries in another shape, in which one size may be -1."""
    x, shape = as_sparse(sp_input), _long(shape)
    indices, dense_shape = sparse_layout.reshape_op(x.indices, x.dense_shape, shape, name=name)
    sizes, count = basic.get_static_value(shape), x.shape.num_elements()
    if sizes is not None:
        sizes = sizes.tolist() if count is None else sparse_layout.reshaped(count, sizes.tolist())
    return _shaped([indices, x.values, dense_shape], None if sizes is None else [None if n < 0 else n for n in sizes])


def reset_shape(sp_input: Any, new_shape: Any = None) -> SparseTensor:
    """The same entries in a shape that is no smaller, or by default in the smallest that holds them."""
    x = as_sparse(sp_input)
    if new_shape is None:
        return SparseTensor(x.indices, x.values, arithmetic.maximum(reductions.reduce_max(x.indices, 0), -1) + 1)
    result = SparseTensor(x.indices, x.values, _long(new_shape))
    fits = reductions.reduce_all(result.dense_shape >= x.dense_shape)
    debugging.Assert(fits, ["new_shape cannot be smaller than the old shape:", result.dense_shape, x.dense_shape])
    return result


def expand_dims(sp_input: Any, axis: int | None = None, name: str | None = None) -> SparseTensor:
    """Adds an axis of size 1, by default the last."""
    x = as_sparse(sp_input)
    rank, axis = x.shape.rank, -1 if axis is None else axis
    if rank is not None and not -rank - 1 <= axis <= rank:
        raise ValueError(f"`axis` must be in [{-rank - 1}, {rank}], but is {axis}.")
    cut: Any = axis % ((shaping.size(x.dense_shape) if rank is None else rank) + 1)
    zeros = creation.zeros([shaping.size(x.values), 1], dtypes.int64)
    indices = joining.concat([x.indices[:, :cut], zeros, x.indices[:, cut:]], 1)
    shape = joining.concat([x.dense_shape[:cut], _long([1]), x.dense_shape[cut:]], 0)
    return _shaped([indices, x.values, shape], None if rank is None else [*x.shape[:cut], 1, *x.shape[cut:]])


def transpose(sp_input: Any, perm: Any = None, name: str | None = None) -> SparseTensor:
    """Permutes the axes, by default into reverse order."""
    x = as_sparse(sp_input)
    perm = convert_to_tensor(creation.range(shaping.size(x.dense_shape))[::-1] if perm is None else perm)
    known = basic.get_static_value(perm)
    perm = searching.invert_permutation(searching.invert_permutation(perm))  # Refuses what is no permutation.
    parts = gathering.gather(x.indices, perm, axis=1), x.values, gathering.gather(x.dense_shape, perm)
    return reorder(_shaped(parts, None if known is None else [x.shape[axis] for axis in known]), name)


def retain(sp_input: Any, to_retain: Any) -> SparseTensor:
    """The entries for which `to_retain` is true."""
    x = as_sparse(sp_input)
    kept = [gathering.boolean_mask(part, to_retain) for part in (x.indices, x.values)]
    return _shaped([*kept, x.dense_shape], x.shape)


def fill_empty_rows(sp_input: Any, default_value: Any, name: str | None = None) -> tuple[SparseTensor, Tensor]:
    """The tensor with `default_value` first in each row that had no entry, and which rows those were."""
    x = as_sparse(sp_input)
    indices, values, empty, _ = sparse_layout.fill_empty_rows_op(*x.parts, default_value, name=name)
    return _shaped([indices, values, x.dense_shape], x.shape), empty


def concat(axis: int, sp_inputs: Any, expand_nonconcat_dims: bool = False, name: str | None = None) -> SparseTensor:
    """Joins along `axis`. The other sizes must match, unless they may expand to the largest."""
    inputs = [as_sparse(x) for x in sp_inputs]
    indices, values, shapes = zip(*(x.parts for x in inputs))
    if expand_nonconcat_dims:
        largest = reductions.reduce_max(joining.stack(shapes), 0)
        own = logic.equal(creation.range(shaping.size(largest)), axis % shaping.size(largest))
        shapes = tuple(logic.select(own, shape, largest) for shape in shapes)
    result = SparseTensor(*sparse_layout.concat_op(indices, values, shapes, axis, name=name))
    if all(x.shape for x in inputs):
        columns = enumerate(zip(*(x.shape for x in inputs)))
        result.set_shape(
            [None if None in c else (sum if i == axis % len(result.shape) else max)(c) for i, c in columns]
        )
    return result


def slice(sp_input: Any, start: Any, size: Any, name: str | None = None) -> SparseTensor:
    """The block that begins at `start`."""
    return SparseTensor(*sparse_layout.slice_op(*as_sparse(sp_input).parts, _long(start), _long(size), name=name))


def split(sp_input: Any = None, num_split: Any = None, axis: Any = None, name: str | None = None) -> list[SparseTensor]:
    """Cuts along `axis` into parts, of which the first are one longer if they cannot be equal."""
    if sp_input is None or num_split is None or axis is None:
        raise ValueError("`sp_input`, `num_split` and `axis` are all required.")
    return list(
        map(SparseTensor, *sparse_layout.split_op(_long(axis), *as_sparse(sp_input).parts, num_split, name=name))
    )


def map_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> SparseTensor:
    """Calls `op` with each sparse argument replaced by its values. They must all have the same indices."""
    found = [x for x in nest.flatten([args, kwargs]) if isinstance(x, SparseTensor)]
    if not found:
        raise ValueError("No argument is a SparseTensor.")
    for other in found[1:]:
        same = reductions.reduce_all(logic.equal(other.indices, found[0].indices))
        debugging.Assert(same, ["the sparse arguments must have the same indices:", found[0].indices, other.indices])
    args, kwargs = nest.map_structure(lambda x: x.values if isinstance(x, SparseTensor) else x, (args, kwargs))
    return found[0].with_values(op(*args, **kwargs))


def add(a: Any, b: Any, threshold: Any = 0) -> Any:
    """The sum, which is sparse if both are. Then sums smaller in magnitude than `threshold` are dropped."""
    a, b = (a, b) if _is_sparse(a) else (b, a)
    a = as_sparse(a)
    if not _is_sparse(b):
        return sparse_math.dense_add(*a.parts, b)
    threshold = convert_to_tensor(threshold, a.dtype.real_dtype)
    return _shaped(sparse_math.add_op(*a.parts, *as_sparse(b).parts, threshold), a.shape)


def _extreme(op: Op, a: SparseTensor, b: SparseTensor, name: str | None) -> SparseTensor:
    return _shaped([*op(*a.parts, *b.parts, name=name), a.dense_shape], a.shape)


def maximum(sp_a: Any, sp_b: Any, name: str | None = None) -> SparseTensor:
    """The larger of two like-shaped tensors at each place."""
    return _extreme(sparse_math.maximum_op, as_sparse(sp_a), as_sparse(sp_b), name)


def minimum(sp_a: Any, sp_b: Any, name: str | None = None) -> SparseTensor:
    """The smaller of two like-shaped tensors at each place."""
    return _extreme(sparse_math.minimum_op, as_sparse(sp_a), as_sparse(sp_b), name)


def _reduction(ops: tuple[Op, Op], name: str, doc: str) -> Callable[..., Any]:
    def function(
        sp_input: Any, axis: Any = None, keepdims: Any = None, output_is_sparse: bool = False, name: str | None = None
    ) -> Any:
        x = as_sparse(sp_input)
        axis = creation.range(shaping.size(x.dense_shape)) if axis is None else axis
        result = ops[output_is_sparse](*x.parts, axis, bool(keepdims), name=name)
        return SparseTensor(*result) if output_is_sparse else result

    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


reduce_sum = _reduction(sparse_math.reduce_sum_ops, "reduce_sum", "The sum along `axis`, or of all entries.")
reduce_max = _reduction(sparse_math.reduce_max_ops, "reduce_max", "The largest entry along `axis`, or 0 if none.")


def softmax(sp_input: Any, name: str | None = None) -> SparseTensor:
    """Softmax along the last axis, over the entries alone."""
    x = as_sparse(sp_input)
    return x.with_values(sparse_math.softmax_op(*x.parts, name=name))


def sparse_dense_matmul(
    sp_a: Any, b: Any, adjoint_a: bool = False, adjoint_b: bool = False, name: str | None = None
) -> Tensor:
    """The product of two matrices, of which either one is sparse."""
    if _is_sparse(b):
        return shaping.transpose(sparse_dense_matmul(b, sp_a, not adjoint_b, not adjoint_a), conjugate=True, name=name)
    a = as_sparse(sp_a)
    product = sparse_math.dense_matmul_op(*a.parts, b, adjoint_a, adjoint_b, name=name)
    product.set_shape([a.shape[int(adjoint_a)], None])
    return product


def cross_inputs(inputs: Sequence[Any]) -> tuple[list[Tensor], ...]:
    """The indices, values and shapes of the sparse inputs, then the dense inputs, with integers as int64."""

    def feature(x: Any) -> Tensor:
        x = convert_to_tensor(x)
        return _long(x) if x.dtype.is_integer else x

    sparse = [as_sparse(x) for x in inputs if _is_sparse(x)]
    dense = [feature(x) for x in inputs if not _is_sparse(x)]
    return [x.indices for x in sparse], [feature(x.values) for x in sparse], [x.dense_shape for x in sparse], dense


def cross(inputs: Sequence[Any], name: str | None = None, separator: Any = None) -> SparseTensor:
    """For each row, every way to join one value of each input. Sparse inputs come before dense ones."""
    separator = crosses.SEPARATOR if separator is None else separator
    return SparseTensor(*crosses.sparse_cross_joined(*cross_inputs(inputs), separator, name=name))


def cross_hashed(
    inputs: Sequence[Any], num_buckets: int = 0, hash_key: int | None = None, name: str | None = None
) -> SparseTensor:
    """`cross`, with a hash of each combination. With `num_buckets`, the hash is taken modulo that."""
    attrs = True, num_buckets, hash_key or HASH_KEY, dtypes.int64, dtypes.int64
    return SparseTensor(*crosses.sparse_cross(*cross_inputs(inputs), *attrs, name=name))


def bincount(
    values: Any,
    weights: Any = None,
    axis: int | None = 0,
    minlength: int | None = None,
    maxlength: int | None = None,
    binary_output: bool = False,
    name: str | None = None,
) -> SparseTensor:
    """How often each integer occurs, or the sum of its weights. With `axis=-1`, in each row."""
    if weights is not None and binary_output:
        raise ValueError("`weights` and `binary_output` cannot be used together.")
    if axis not in (None, 0, -1):
        raise ValueError(f"`axis` must be 0 or -1, but is {axis}.")
    flat = convert_to_tensor(getattr(values, "values", values))
    weights = creation.zeros([0], flat.dtype) if weights is None else getattr(weights, "values", weights)
    attrs = binary_output, *(-1 if limit is None else limit for limit in (minlength, maxlength)), name
    if axis != -1:
        result = sparse_counts.dense(shaping.reshape(flat, [-1]), shaping.reshape(weights, [-1]), *attrs)
    elif _is_sparse(values):
        result = sparse_counts.sparse(values.indices, flat, values.dense_shape, weights, *attrs)
    elif hasattr(values, "row_splits"):
        result = sparse_counts.ragged(_long(values.row_splits), flat, weights, *attrs)
    else:
        result = sparse_counts.dense(flat, weights, *attrs)
    return SparseTensor(*result)


def serialize_sparse(sp_input: Any, out_type: Any = dtypes.string, name: str | None = None) -> Tensor:
    """The indices, values and shape as three strings or variants."""
    return sparse_layout.serialize_op(*as_sparse(sp_input).parts, out_type, name=name)


def serialize_many_sparse(sp_input: Any, out_type: Any = dtypes.string, name: str | None = None) -> Tensor:
    """`serialize_sparse` of each slice along the first axis."""
    return sparse_layout.serialize_many_op(*as_sparse(sp_input).parts, out_type, name=name)


def deserialize_many_sparse(
    serialized_sparse: Any, dtype: Any, rank: int | None = None, name: str | None = None
) -> SparseTensor:
    """Stacks serialized sparse tensors, padding each to the largest shape."""
    parts = sparse_layout.deserialize_many_op(serialized_sparse, dtype, name=name)
    return _shaped(parts, TensorShape(None if rank is None else [None] * rank))


def _set_operation(a: Any, b: Any, operation: str, validate_indices: bool) -> SparseTensor:
    if _is_sparse(a) and not _is_sparse(b):
        a, b, operation = b, a, {"a-b": "b-a", "b-a": "a-b"}.get(operation, operation)
    inputs = [part for x in (a, b) for part in (as_sparse(x).parts if _is_sparse(x) else [convert_to_tensor(x)])]
    op = {2: set_ops.dense_dense, 4: set_ops.dense_sparse, 6: set_ops.sparse_sparse}[len(inputs)]
    return SparseTensor(*op(*inputs, operation, validate_indices))


def set_difference(a: Any, b: Any, aminusb: bool = True, validate_indices: bool = True) -> SparseTensor:
    """Along the last axis, the elements of `a` that are not in `b`, or the reverse."""
    return _set_operation(a, b, "a-b" if aminusb else "b-a", validate_indices)


def set_intersection(a: Any, b: Any, validate_indices: bool = True) -> SparseTensor:
    """Along the last axis, the elements that are in both."""
    return _set_operation(a, b, "intersection", validate_indices)


def set_union(a: Any, b: Any, validate_indices: bool = True) -> SparseTensor:
    """Along the last axis, the elements that are in either."""
    return _set_operation(a, b, "union", validate_indices)


def set_size(a: Any, validate_indices: bool = True) -> Tensor:
    """The number of distinct elements along the last axis of a sparse tensor."""
    return set_ops.size_op(*as_sparse(a).parts, validate_indices)


def mask(a: Any, mask_indices: Any, name: str | None = None) -> Any:
    """The `IndexedSlices` `a` without the rows at `mask_indices`."""
    kept = reductions.reduce_all(logic.not_equal(convert_to_tensor(a.indices)[:, None], mask_indices), 1)
    return type(a)(gathering.boolean_mask(a.values, kept), gathering.boolean_mask(a.indices, kept), a.dense_shape)


def sampled_addmm(
    indices: Any, values: Any, dense_shape: Any, mat1: Any, mat2: Any, beta: Any = 1.0, alpha: Any = 1.0,
    output_type: Any = dtypes.float32,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """`beta * values + alpha * (mat1 @ mat2)`, worked out only at `indices`, which are `[..., count, 2]`."""
    indices, dense_shape = convert_to_tensor(indices), convert_to_tensor(dense_shape)
    values, mat1, mat2 = (casting.cast(x, output_type) for x in (values, mat1, mat2))
    fits = (mat1.shape[-2:-1] + mat2.shape[-1:]).is_compatible_with(basic.get_static_value(dense_shape))
    if not fits or not mat1.shape[-1:].is_compatible_with(mat2.shape[-2:-1]):
        raise ValueError(f"Matrices of shapes {mat1.shape} and {mat2.shape} do not multiply to {dense_shape}.")
    batch = len(mat1.shape) - 2
    rows = gathering.gather(mat1, indices[..., 0], batch_dims=batch, axis=batch)
    columns = gathering.gather(matrices.matrix_transpose(mat2), indices[..., 1], batch_dims=batch, axis=batch)
    return indices, beta * values + alpha * reductions.reduce_sum(rows * columns, -1), dense_shape
