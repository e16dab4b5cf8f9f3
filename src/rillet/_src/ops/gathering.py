"""Ops that read elements at given indices, and those that write them there."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import INDICES
from rillet._src.core.errors import invalid
from rillet._src.core.op import Op, composite, kernel
from rillet._src.core.overloads import overloadable
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, merge_shapes, normalize_axis, product
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.ops import basic, casting, creation, indexed_slices, joining, logic, searching, segments, shaping

_INDEX_TYPES = (dtypes.int16, *INDICES)
_POLICIES = ("", "DEFAULT", "ERROR", "IGNORE")
_FEW = 32  # Up to this many indices, Python finds the extremes sooner than NumPy.


def check_indices(indices: Array, limit: int, name: str = "indices") -> None:
    """Raises unless every index is in `[0, limit)`."""
    if indices.size > _FEW:
        low, high = indices.min(), indices.max()
    elif flat := indices.ravel().tolist():
        low, high = min(flat), max(flat)
    else:
        return
    if low < 0 or high >= limit:
        place = np.argwhere((indices < 0) | (indices >= np.int64(limit)))[0].tolist()
        raise invalid(f"{name}{place or ''} = {indices[tuple(place)]} is not in [0, {limit}).")


def _gather_axes(axis: Array, batch_dims: int, params_rank: int, indices_rank: int) -> tuple[int, int]:
    """The axis and the number of batch axes, both counted from the front."""
    position = shaping.single_axis(axis, params_rank)
    batch = batch_dims + indices_rank if batch_dims < 0 else batch_dims
    if not 0 <= batch <= min(position, indices_rank):
        raise invalid(f"`batch_dims` is {batch_dims}, beyond axis {position} or the rank {indices_rank} of `indices`.")
    return position, batch


def _taken(params: Array, indices: Array, axis: int) -> Array:
    if params.flags.c_contiguous and indices.ndim:  # Otherwise `take` copies all of `params`, or gives a bare scalar.
        return params.take(indices, axis)
    return params[(slice(None),) * axis + (indices, ...)]


@kernel("GatherV2", "Tparams, Tindices, Taxis -> Tparams", Tindices=_INDEX_TYPES, Taxis=INDICES)
def gather_op(params: Array, indices: Array, axis: Array, *, batch_dims: int = 0) -> Array:
    position = axis.item() % params.ndim
    check_indices(indices, params.shape[position])
    if not batch_dims:
        return _taken(params, indices, position)
    batch = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    outer, inner = params.shape[:position], indices.shape[batch:]
    grid = [index.reshape(index.shape + (1,) * len(inner)) for index in np.indices(outer, sparse=True)]
    return params[(*grid, indices.reshape(outer[:batch] + (1,) * (position - batch) + inner), ...)]


@gather_op.shape
def _gather_shape(params: Spec, indices: Spec, axis: Spec, *, batch_dims: int) -> Shape:
    position, batch = _gather_axes(axis.constant(), batch_dims, params.rank, indices.rank)
    common = merge_shapes(params.shape[:batch], indices.shape[:batch], "the batch sizes of `params` and `indices`")
    return common + params.shape[batch:position] + indices.shape[batch:] + params.shape[position + 1 :]


@gather_op.gradient
def _gather_gradient(
    grad: Tensor, output: Tensor, params: Tensor, indices: Tensor, axis: Tensor, *, batch_dims: int
) -> Any:
    if batch_dims == 0 and basic.static_value(axis).item() == 0:
        return sparse_gradient(grad, _wide(indices), shaping.shape(params))
    axes = _gather_axes(basic.static_value(axis), batch_dims, len(params.shape), len(indices.shape))
    return add_back(grad, params, indices, *axes)


def _wide(indices: Tensor) -> Tensor:
    return indices if indices.dtype in INDICES else casting.cast(indices, dtypes.int32)


def add_back(grad: Tensor, params: Tensor, indices: Tensor, position: int, batch: int) -> Tensor:
    """The dense gradient of a gather along the axis `position`, with `batch` batch axes."""
    indices, sizes = _wide(indices), shaping.sizes(params)
    # Rows to add up must come first, so the axes between the batch and the indexed one move behind.
    front, between = list(range(batch)), list(range(batch, position))
    picked = list(range(position, position + len(indices.shape) - batch))
    behind = [axis + len(picked) for axis in range(position, len(sizes) - 1)]
    rows = shaping.transpose(grad, front + picked + between + behind)
    count = product(sizes[:batch])
    if batch:
        starts = creation.range(count, dtype=indices.dtype) * casting.cast(sizes[position], indices.dtype)
        indices = indices + shaping.reshape(starts, sizes[:batch] + [1] * len(picked))
    total = segments.unsorted_segment_sum(rows, indices, count * sizes[position])
    total = shaping.reshape(total, [*sizes[:batch], sizes[position], *sizes[batch:position], *sizes[position + 1 :]])
    return shaping.transpose(total, [*front, *(a + 1 for a in between), batch, *range(position + 1, len(sizes))])


def sparse_gradient(grad: Tensor, indices: Tensor, dense_shape: Tensor) -> indexed_slices.IndexedSlices:
    """The gradient of a tensor of `dense_shape`, given that of its rows at `indices`."""
    if indices.shape.rank != 1:
        indices = shaping.reshape(indices, [-1])
        grad = shaping.reshape(grad, joining.concat([shaping.shape(indices, dense_shape.dtype), dense_shape[1:]], 0))
    return indexed_slices.IndexedSlices(convert_to_tensor(grad), indices, dense_shape)


@composite("Gather", "Tparams, Tindices -> Tparams", Tindices=INDICES, ignores=["validate_indices"])
def gather_rows(params: Tensor, indices: Tensor) -> Tensor:
    return gather_op(params, indices, 0)


@overloadable
def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Tensor:
    """The slices of `params` at `indices` along an axis. The first `batch_dims` axes of the two correspond."""
    if not batch_dims and axis is None and shaping.is_immediate(params) and type(indices) is EagerTensor:
        try:
            if indices.dtype in INDICES:
                check_indices(indices.array, len(params.array))
                return EagerTensor(_taken(params.array, indices.array, 0), params.dtype)
        except Exception:
            pass
    return gather_op(params, indices, batch_dims if axis is None else axis, batch_dims=batch_dims, name=name)


def gather_with_dense_gradient(params: Tensor, indices: Tensor, axis: int = 0, name: str | None = None) -> Tensor:
    """For functions that gather here but not in TensorFlow, so that their callers expect no `IndexedSlices`."""
    return gather(params if axis else shaping.reshape(params, shaping.shape(params)), indices, axis=axis, name=name)


def _index_depth(shape: Shape, indices: Spec) -> int:
    """How many leading axes of `shape` each index addresses."""
    if not indices.shape:
        raise invalid("`indices` must have at least one axis, but is a scalar.")
    depth = int(indices.shape[-1])
    if depth > len(shape):
        raise invalid(f"indices of length {depth} are too long for shape {list(shape)}.")
    return depth


def _inside(indices: Array, shape: Shape, policy: str) -> Array | None:
    """Which indices are inside `shape`, or `None` if all are. Unless the policy allows it, none may be outside."""
    fits = (indices >= 0) & (indices < shape[: indices.shape[-1]])
    if fits.all():
        return None
    inside = np.asarray(fits.all(-1))
    if policy == "IGNORE":
        return inside
    place = np.argwhere(~inside)[0].tolist()
    raise invalid(f"indices{place or ''} = {indices[tuple(place)].tolist()} is not inside shape {list(shape)}.")


def _coordinates(indices: Array) -> tuple[Any, ...]:
    return (*[indices[..., axis] for axis in range(indices.shape[-1])], ...)


@kernel("GatherNd", "Tparams, Tindices -> Tparams", Tindices=_INDEX_TYPES, bad_indices_policy=_POLICIES)
def gather_nd_op(params: Array, indices: Array, *, bad_indices_policy: str = "") -> Array:
    depth = indices.shape[-1]
    if depth == 0:
        return np.broadcast_to(params, indices.shape[:-1] + params.shape)
    inside = _inside(indices, params.shape, bad_indices_policy)
    if inside is None:
        return params[_coordinates(indices)]
    result = creation.zero_array(indices.shape[:-1] + params.shape[depth:], params.dtype)
    result[inside] = params[_coordinates(indices[inside])]
    return result


@gather_nd_op.shape
def _gather_nd_shape(params: Spec, indices: Spec, *, bad_indices_policy: str) -> Shape:
    if not params.shape:
        raise invalid("`params` must have at least one axis, but is a scalar.")
    return indices.shape[:-1] + params.shape[_index_depth(params.shape, indices) :]


@gather_nd_op.gradient
def _gather_nd_gradient(grad: Tensor, output: Tensor, params: Tensor, indices: Tensor, **policy: str) -> Tensor:
    indices = _wide(indices)
    if len(indices.shape) == 1:
        indices, grad = shaping.expand_dims(indices, 0), shaping.expand_dims(grad, 0)
    return scatter_nd(indices, grad, shaping.shape(params, indices.dtype), **policy)


def gather_nd(
    params: Any, indices: Any, batch_dims: int = 0, name: str | None = None, bad_indices_policy: str = ""
) -> Tensor:
    """The slices of `params` that the vectors along the last axis of `indices` point to."""
    if batch_dims:
        params, indices = convert_to_tensor(params), convert_to_tensor(indices)
        if not 0 <= batch_dims < min(len(params.shape), len(indices.shape)):
            raise ValueError(
                f"`batch_dims` is {batch_dims}, which does not suit shapes {params.shape} and {indices.shape}."
            )
        params.shape[:batch_dims].assert_is_compatible_with(indices.shape[:batch_dims])
        sizes = shaping.sizes(indices)
        grid = [creation.positions(sizes[axis], axis, len(sizes), indices.dtype) for axis in range(batch_dims)]
        indices = joining.concat([*(shaping.broadcast_to(index, [*sizes[:-1], 1]) for index in grid), indices], -1)
    return gather_nd_op(params, indices, bad_indices_policy=bad_indices_policy, name=name)


def _check_updates(shape: Shape, indices: Spec, updates: Spec) -> Shape:
    if not shape:
        raise invalid("cannot scatter into a scalar.")
    if indices.dims is None or updates.dims is None or any(size is UNKNOWN for size in indices.shape[1:][-1:]):
        return shape
    if indices.rank == 1:  # A vector holds one index for each update.
        indices = Spec(indices.dtype, (*indices.shape, 1))
    wanted = (*indices.shape[:-1], *shape[_index_depth(shape, indices) :])
    if updates.rank != len(wanted) or any(a != b for a, b in zip(wanted, updates.shape)):
        raise invalid(
            f"`updates` must have shape {list(wanted)} for these indices, but has shape {list(updates.shape)}."
        )
    return shape


def _scatter_nd_shape(indices: Spec, updates: Spec, shape: Spec, *, bad_indices_policy: str) -> Shape:
    shape.with_rank(1, "`shape`")
    return _check_updates(shaping.valid_shape(shape.sizes()), indices, updates)


def _index_vectors(indices: Any) -> Any:
    return indices[:, None] if len(indices.shape) == 1 else indices


@composite(
    "ScatterNd",
    "Tindices, T, Tindices -> T",
    shape=_scatter_nd_shape,
    Tindices=_INDEX_TYPES,
    bad_indices_policy=_POLICIES,
)
def scatter_nd(indices: Tensor, updates: Tensor, shape: Tensor, *, bad_indices_policy: str = "") -> Tensor:
    """Zeros of `shape`, with `updates` added at `indices`."""
    _scatter_nd_shape(indices.spec, updates.spec, shape.spec, bad_indices_policy=bad_indices_policy)
    if updates.dtype.is_bool:
        return scatter_nd(indices, casting.cast(updates, dtypes.int32), shape, bad_indices_policy) > 0
    if updates.dtype is dtypes.string:
        return _scatter_strings(creation.zeros(shape, dtypes.string), indices, updates, bad_indices_policy)
    indices, sizes = _index_vectors(indices), shaping.elements(shape)
    outer = sizes[: int(indices.spec.shape[-1])]
    # Looking up each row's number checks the indices too. An ignored index gives row -1, which the sum drops.
    numbers = shaping.reshape(creation.range(1, product(outer) + 1), outer or [1])
    rows = gather_nd_op(numbers, indices, bad_indices_policy=bad_indices_policy) - 1
    rows = rows if outer else rows[..., 0]
    return shaping.reshape(segments.unsorted_segment_sum(updates, rows, product(outer)), sizes)


@scatter_nd.gradient
def _scatter_nd_gradient(
    grad: Tensor, output: Tensor, indices: Tensor, *others: Tensor, **policy: str
) -> tuple[Any, ...]:
    return None, gather_nd_op(grad, _index_vectors(indices), **policy)


def _scattered_shape(tensor: Spec, indices: Spec, updates: Spec, **policy: str) -> Shape:
    return _check_updates(tensor.shape, indices, updates)


def _scatter_into(target: Array, indices: Array, updates: Array, combine: Any = None, policy: str = "") -> Array:
    """Writes into `target`. Repeated indices go through the ufunc `combine`; without one, the last wins."""
    indices = _index_vectors(indices)
    count, depth = math.prod(indices.shape[:-1]), indices.shape[-1]
    inside = _inside(indices, target.shape, policy)
    indices, updates = indices.reshape(count, depth), updates.reshape(count, *target.shape[depth:])
    if inside is not None:
        indices, updates = indices[inside.ravel()], updates[inside.ravel()]
    key = (np.zeros(len(indices), np.intp), *indices.T)  # The added axis serves indices of length 0.
    if combine is None:
        target[None][key] = updates
    else:
        combine.at(target[None], key, updates)
    return target


def _scatter_kernel(name: str, combine: Any, doc: str, **options: Any) -> Op:
    def scatter(tensor: Array, indices: Array, updates: Array, *, bad_indices_policy: str = "") -> Array:
        return _scatter_into(tensor.copy(), indices, updates, combine, bad_indices_policy)

    scatter.__doc__ = doc
    options |= {"shape": _scattered_shape, "Tindices": (*_INDEX_TYPES, dtypes.uint16), "bad_indices_policy": _POLICIES}
    return Op(name, "T, Tindices, T -> T", scatter, **options)


tensor_scatter_nd_update = _scatter_kernel("TensorScatterUpdate", None, "`tensor`, with `updates` put at `indices`.")
tensor_scatter_nd_update.name_first = True
tensor_scatter_nd_max = _scatter_kernel(
    "TensorScatterMax", np.maximum, "`tensor`, raised to `updates` at `indices`.", T=(*dtypes.REALS, dtypes.bool_)
)
tensor_scatter_nd_min = _scatter_kernel(
    "TensorScatterMin", np.minimum, "`tensor`, lowered to `updates` at `indices`.", T=(*dtypes.REALS, dtypes.bool_)
)
_scatter_strings = _scatter_kernel("_TensorScatterJoin", np.add, "`tensor`, with strings appended at `indices`.")


@tensor_scatter_nd_update.gradient
def _scatter_update_gradient(
    grad: Tensor, output: Tensor, tensor: Tensor, indices: Tensor, updates: Tensor, **policy: str
) -> tuple[Any, ...]:
    def of_updates() -> Tensor:
        # Of several updates to one place, only the last has any effect.
        numbers = shaping.reshape(creation.range(1, shaping.size(updates) + 1), shaping.shape(updates))
        written = tensor_scatter_nd_update(creation.zeros_like(tensor, dtypes.int32), indices, numbers, **policy)
        winners, values = (gather_nd_op(x, _index_vectors(indices), **policy) for x in (written, grad))
        return logic.select(logic.equal(winners, numbers), values, creation.zero(grad.dtype))

    return lambda: tensor_scatter_nd_update(grad, indices, creation.zeros_like(updates), **policy), None, of_updates


@tensor_scatter_nd_max.gradient
@tensor_scatter_nd_min.gradient
def _scatter_extreme_gradient(
    grad: Tensor, output: Tensor, tensor: Tensor, indices: Tensor, updates: Tensor, **policy: str
) -> tuple[Any, ...]:
    # All that equal the extreme share its gradient.
    vectors = _index_vectors(indices)
    kept = casting.cast(logic.equal(tensor, output), grad.dtype)
    taken = casting.cast(logic.equal(updates, gather_nd_op(output, vectors, **policy)), grad.dtype)
    share = grad / tensor_scatter_nd_add(kept, indices, taken, **policy)
    return share * kept, None, gather_nd_op(share, vectors, **policy) * taken


_ADDING: dict[str, Any] = {"shape": _scattered_shape, "Tindices": INDICES, "bad_indices_policy": _POLICIES}


@composite("TensorScatterAdd", "T, Tindices, T -> T", **_ADDING)
def tensor_scatter_nd_add(tensor: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str = "") -> Tensor:
    """`tensor`, with `updates` added at `indices`."""
    scattered = scatter_nd(indices, updates, shaping.shape(tensor, indices.dtype), bad_indices_policy)
    return tensor | scattered if tensor.dtype.is_bool else tensor + scattered


@composite("TensorScatterSub", "T, Tindices, T -> T", **_ADDING)
def tensor_scatter_nd_sub(tensor: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str = "") -> Tensor:
    """`tensor`, with `updates` subtracted at `indices`."""
    return tensor - scatter_nd(indices, updates, shaping.shape(tensor, indices.dtype), bad_indices_policy)


@composite("ScatterNdNonAliasingAdd", "T, Tindices, T -> T", **_ADDING)
def scatter_nd_non_aliasing_add(
    input: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str = ""
) -> Tensor:
    return tensor_scatter_nd_add(input, indices, updates, bad_indices_policy)


@composite("InplaceUpdate", "T, int32, T -> y: T")
def inplace_update(x: Tensor, i: Tensor, v: Tensor) -> Tensor:
    return tensor_scatter_nd_update(x, _wrapped_rows(x, i), v)


@composite("InplaceAdd", "T, int32, T -> y: T")
def inplace_add(x: Tensor, i: Tensor, v: Tensor) -> Tensor:
    return tensor_scatter_nd_add(x, _wrapped_rows(x, i), v)


@composite("InplaceSub", "T, int32, T -> y: T")
def inplace_sub(x: Tensor, i: Tensor, v: Tensor) -> Tensor:
    return tensor_scatter_nd_sub(x, _wrapped_rows(x, i), v)


def _wrapped_rows(x: Tensor, rows: Tensor) -> Tensor:
    rows.spec.with_rank(1, "`i`")
    return rows % shaping.size_along(x, normalize_axis(0, len(x.shape)))


@composite("DeepCopy", "T -> y: T")
def deep_copy(x: Tensor) -> Tensor:
    return basic.identity(x)  # Tensors never change, so no copy is needed.


def boolean_mask(tensor: Any, mask: Any, axis: Any = None, name: str | None = "boolean_mask") -> Tensor:
    """The slices of `tensor` where `mask` is true. The mask covers the axes from `axis` on, which become one."""
    tensor, mask = convert_to_tensor(tensor), convert_to_tensor(mask)
    if not mask.shape.rank:
        raise ValueError(f"`mask` must have a known rank of at least 1, but has shape {mask.shape}.")
    first = 0 if axis is None else basic.static_value(axis).item()
    first += len(tensor.shape) if first < 0 else 0
    last = first + len(mask.shape)
    tensor.shape[first:last].assert_is_compatible_with(mask.shape)
    if last > first + 1:
        sizes = shaping.shape(tensor)
        tensor = shaping.reshape(tensor, joining.concat([sizes[:first], [shaping.size(mask)], sizes[last:]], 0))
    chosen = searching.where(shaping.reshape(mask, [-1]))
    return gather_with_dense_gradient(tensor, chosen[:, 0], first, name)
