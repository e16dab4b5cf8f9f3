"""Ops on resource variables. A handle is a rank-0 object array that holds a `Cell`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.cell import Cell
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import NotFoundError, OutOfRangeError, invalid
from rillet._src.core.op import Op, composite, kernel
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import Array, Shape, Spec, dims_of, held_dims, merge_shapes
from rillet._src.core.tensor import Tensor, boxed
from rillet._src.ops import catalog, resources

# The stateful ops that change nothing, so that their order among themselves is free.
READERS = frozenset(["ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp"])

_WRITER: dict[str, Any] = {"stateful": True, "differentiable": False}
_INDEXED: dict[str, Any] = {"Tindices": dtypes.INDICES}


def cell_of(resource: Array, dtype: np.dtype[Any] | None = None) -> Cell:
    cell = resource[()]
    if not isinstance(cell, Cell):
        raise invalid(f"the handle must be a variable's, but holds a {type(cell).__name__}.")
    if dtype is not None and cell.contents.dtype.numpy != dtype:
        raise invalid(f"the variable {cell.name!r} is {cell.contents.dtype.name}, but is used as {dtype}.")
    return cell


@kernel("VarHandleOp", "-> resource: resource", ignores=("debug_name", "allowed_devices"), **_WRITER)
def var_handle(*, dtype: DType, shape: TensorShape, container: str = "", shared_name: str = "") -> Array:
    name = "Variable" if shared_name in ("", resources.ANONYMOUS) else shared_name
    return boxed(resources.shared(container, shared_name, lambda: Cell(dtype, shape, name)))


@var_handle.shape
def _var_handle_shape(*, dtype: DType, shape: TensorShape, **_: Any) -> Spec:
    return Spec(dtypes.resource, (), Spec(dtype, dims_of(shape)))


@kernel("ReadVariableOp", "resource -> value: dtype", stateful=True)
def read(resource: Array, *, dtype: DType) -> Array:
    return cell_of(resource, dtype.numpy).read()


@read.shape
def _read_shape(resource: Spec, *, dtype: DType) -> Shape | None:
    return held_dims(resource)


@read.gradient
def _read_gradient(grad: Tensor, output: Tensor, resource: Tensor, *, dtype: DType) -> Tensor:
    return grad


@kernel("AssignVariableOp", "resource, dtype ->", **_WRITER)
def assign(resource: Array, value: Array, *, validate_shape: bool = False) -> None:
    cell = cell_of(resource, value.dtype)
    shape = cell.contents.dims if cell.array is None else cell.array.shape
    if validate_shape and shape is not None:
        merge_shapes(shape, value.shape, f"the shapes of the variable {cell.name!r} and the value")
    cell.assign(value)


@kernel("VarIsInitializedOp", "resource -> is_initialized: bool", shape=lambda resource: (), **_WRITER)
def is_initialized(resource: Array) -> bool:
    return cell_of(resource).array is not None


@kernel("DestroyResourceOp", "resource ->", **_WRITER)
def destroy(resource: Array, *, ignore_lookup_error: bool = True) -> None:
    cell = resource[()]
    if isinstance(cell, Cell):  # Other resources go with their last handle.
        if cell.array is None and not ignore_lookup_error:
            raise NotFoundError.of(f"the variable {cell.name!r} does not exist.")
        cell.assign(None)


@composite("DisableCopyOnRead", "resource ->", **_WRITER)
def disable_copy_on_read(resource: Tensor) -> None:
    """Reads never copy here."""


@kernel("ResourceCountUpTo", "resource -> T", shape=lambda resource, **_: (), T=dtypes.INDICES, **_WRITER)
def count_up_to(resource: Array, *, limit: int, T: DType) -> Array:
    cell = cell_of(resource, T.numpy)
    with cell.lock:
        count = cell.read()
        if count.ndim:
            raise invalid(f"the variable must be a scalar, but has shape {list(count.shape)}.")
        if count >= limit:
            raise OutOfRangeError.of(f"the count has reached its limit of {limit}.")
        cell.assign(np.asarray(count + 1))
    return count


@composite("VariableShape", "resource -> out_type", out_type=dtypes.INDICES, **_WRITER)
def variable_shape(input: Tensor, *, out_type: DType = dtypes.int32) -> Tensor:
    contents = input.spec.contents
    return (
        catalog.require("Shape")(read(input, dtype=contents.dtype), out_type=out_type)
        if contents
        else _shape_of(input, T=out_type)
    )


@kernel("_VariableShape", "resource -> T", **_WRITER)
def _shape_of(resource: Array, *, T: DType) -> tuple[int, ...]:
    """For a handle whose dtype the graph does not know."""
    return cell_of(resource).read().shape


def _accumulator(name: str, combine: str) -> Op:
    def body(resource: Tensor, value: Tensor) -> None:
        old = read(resource, dtype=value.dtype)
        merge_shapes(old.spec.shape, value.spec.shape, "the shapes of the variable and the value")
        assign(resource, catalog.require(combine)(old, value))

    return composite(name, "resource, dtype ->", **_WRITER)(body)


assign_add = _accumulator("AssignAddVariableOp", "AddV2")
assign_sub = _accumulator("AssignSubVariableOp", "Sub")


@composite("ResourceGather", "resource, Tindices -> dtype", stateful=True, ignores=("validate_indices",), **_INDEXED)
def gather(resource: Tensor, indices: Tensor, *, dtype: DType, batch_dims: int = 0) -> Tensor:
    axis = batch_dims + len(indices.shape) if batch_dims < 0 else batch_dims
    return catalog.require("GatherV2")(read(resource, dtype=dtype), indices, axis, batch_dims=axis)


@composite("ResourceGatherNd", "resource, Tindices -> dtype", stateful=True, **_INDEXED)
def gather_nd(resource: Tensor, indices: Tensor, *, dtype: DType) -> Tensor:
    return catalog.require("GatherNd")(read(resource, dtype=dtype), indices)


def _check_rows(shape: Shape, indices: Shape, updates: Shape) -> None:
    if not shape:
        raise invalid("the variable must have rank 1 or more, but is a scalar.")
    if updates:  # One scalar may update every row.
        merge_shapes(updates, (*indices, *shape[1:]), "the shape of `updates` and that of the indexed rows")


def _scatter_shape(resource: Spec, indices: Spec, updates: Spec) -> None:
    _check_rows(Spec(updates.dtype, held_dims(resource)).shape, indices.shape, updates.shape)


def check_scatter(target: Array, indices: Array, updates: Array) -> None:
    _check_rows(target.shape, indices.shape, updates.shape)
    outside = indices[(indices < 0) | (indices >= len(target))]
    if outside.size:
        raise invalid(f"index {outside[0]} is not in [0, {len(target)}).")


def _in_place(name: str, write: Callable[[Array, Array, Array], None], **allowed: Any) -> Op:
    def run(resource: Array, indices: Array, updates: Array) -> None:
        cell = cell_of(resource, updates.dtype)
        with cell.lock:
            check_scatter(cell.read(), indices, updates)
            write(cell.writable(), indices, updates if updates.ndim else updates[()])

    return kernel(name, "resource, Tindices, dtype ->", shape=_scatter_shape, **_WRITER, **_INDEXED, **allowed)(run)


scatter_update = _in_place("ResourceScatterUpdate", np.ndarray.__setitem__)
scatter_add = _in_place("ResourceScatterAdd", np.add.at, dtype=dtypes.NUMBERS)


@composite("ResourceScatterSub", "resource, Tindices, dtype ->", dtype=dtypes.NUMBERS, **_WRITER, **_INDEXED)
def scatter_sub(resource: Tensor, indices: Tensor, updates: Tensor) -> None:
    scatter_add(resource, indices, 0 - updates)


@kernel("_CombineRows", "T, Tindices, T -> T", shape=lambda target, *_, ufunc: target, differentiable=False)
def _combine_rows(target: Array, indices: Array, updates: Array, *, ufunc: str) -> Array:
    check_scatter(target, indices, updates)
    result = target.copy()
    if ufunc == "divide" and target.dtype.kind in "iu":
        if not updates.all():
            raise invalid("`updates` must not hold 0 in an integer division.")
        rows = np.broadcast_to(updates, indices.shape + target.shape[1:])
        for position, index in np.ndenumerate(indices):  # Rounds toward zero, as C does.
            result[index] = (result[index] - np.fmod(result[index], rows[position])) // rows[position]
    else:
        getattr(np, ufunc).at(result, indices, updates)
    return result


def _by_rows(name: str, ufunc: str) -> Op:
    def body(resource: Tensor, indices: Tensor, updates: Tensor) -> None:
        assign(resource, _combine_rows(read(resource, dtype=updates.dtype), indices, updates, ufunc=ufunc))

    return composite(name, "resource, Tindices, dtype ->", dtype=dtypes.NUMBERS, **_WRITER, **_INDEXED)(body)


scatter_mul = _by_rows("ResourceScatterMul", "multiply")
scatter_div = _by_rows("ResourceScatterDiv", "divide")
scatter_min = _by_rows("ResourceScatterMin", "minimum")
scatter_max = _by_rows("ResourceScatterMax", "maximum")


def _by_coordinates(kind: str) -> Op:
    def body(ref: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str = "") -> None:
        scatter = catalog.require(f"TensorScatter{kind}")
        assign(ref, scatter(read(ref, dtype=updates.dtype), indices, updates, bad_indices_policy=bad_indices_policy))

    options = {"ignores": ("use_locking",), **_WRITER, **_INDEXED}
    return composite(f"ResourceScatterNd{kind}", "resource, Tindices, T ->", **options)(body)


scatter_nd_update, scatter_nd_add, scatter_nd_sub, scatter_nd_min, scatter_nd_max = map(
    _by_coordinates, ["Update", "Add", "Sub", "Min", "Max"]
)


@composite("ResourceStridedSliceAssign", "resource, Index, Index, Index, T ->", Index=dtypes.INDICES, **_WRITER)
def strided_slice_assign(
    ref: Tensor, begin: Tensor, end: Tensor, strides: Tensor, value: Tensor, *,
    begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0,
) -> None:  # fmt: skip
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    assign(
        ref,
        catalog.require("TensorStridedSliceUpdate")(read(ref, dtype=value.dtype), begin, end, strides, value, *masks),
    )
