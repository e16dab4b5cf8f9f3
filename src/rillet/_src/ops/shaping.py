"""Ops that read a tensor's shape, or give its elements another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.attributes import Ints
from rillet._src.core.context import PLAIN, current
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import INDICES, DType
from rillet._src.core.elementwise import LARGE
from rillet._src.core.errors import invalid
from rillet._src.core.op import Op, composite, kernel
from rillet._src.core.overloads import overloadable
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import (
    UNKNOWN,
    Array,
    Shape,
    Size,
    Spec,
    broadcast,
    dims_of,
    merge_shapes,
    normalize_axis,
    product,
)
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.ops import arithmetic, basic, casting, creation, joining, reductions, slicing

_LARGEST_RANK = 64  # NumPy's limit.
_MOST_ELEMENTS = 2**58


def is_immediate(x: Any) -> bool:
    """Whether an op on `x` may go straight to NumPy. If NumPy objects, dispatch is left to explain why."""
    return type(x) is EagerTensor and current.get() is PLAIN


def vector_sizes(vector: Spec, name: str) -> list[Size]:
    """The elements of an input that holds one size or index for each axis."""
    if vector.dims is not None and len(vector.dims) > 1:
        raise invalid(f"`{name}` must be a vector, but has shape {list(vector.dims)}.")
    return vector.sizes()


def valid_shape(sizes: Shape, name: str = "shape") -> Shape:
    """`sizes`, if a tensor can have that shape."""
    if any(size < 0 for size in sizes):
        raise invalid(f"`{name}` must not be negative, but is {list(sizes)}.")
    if len(sizes) > _LARGEST_RANK or product([size or 1 for size in sizes if type(size) is int]) > _MOST_ELEMENTS:
        raise invalid(f"a tensor of shape {list(sizes)} is too large.")
    return sizes


def single_axis(axis: Array, rank: int) -> int:
    """The axis that an input of one element names, counted from the front."""
    if axis.size != 1:
        raise invalid(f"`axis` must be one number, but is {axis.tolist()}.")
    return normalize_axis(axis.item(), rank)


def _fitted(sizes: Any, out_type: DType) -> Array:
    try:
        return np.array(sizes, out_type.numpy)
    except OverflowError:
        raise invalid(f"{sizes} does not fit in {out_type.name}. Use `out_type=int64`.") from None


@kernel("Shape", "T -> out_type", out_type=INDICES, differentiable=False)
def shape_op(input: Array, *, out_type: DType = dtypes.int32) -> Array:
    return _fitted(input.shape, out_type)


@shape_op.shape
def _shape_shape(input: Spec, *, out_type: DType) -> Shape:
    return [UNKNOWN if input.dims is None else input.rank]


def shape(input: Any, out_type: Any = None, name: str | None = None) -> Tensor:
    """The size of each axis, as a vector."""
    out_type = dtypes.int32 if out_type is None else dtypes.as_dtype(out_type)
    if type(input) is EagerTensor and out_type in INDICES and current.get().context.immediate:
        return EagerTensor(_fitted(input.array.shape, out_type), out_type)
    if getattr(input, "dense_shape", None) is not None:
        return casting.cast(input.dense_shape, out_type)
    if hasattr(input, "_dynamic_shape"):
        return input._dynamic_shape(out_type)
    return shape_op(input, out_type=out_type, name=name)


@composite("ShapeN", "N*T -> N*out_type", out_type=INDICES, differentiable=False)
def shape_n(input: list[Tensor], *, out_type: DType = dtypes.int32) -> list[Tensor]:
    """The shape of each of several tensors."""
    return [shape(x, out_type) for x in input]


@kernel("Size", "T -> out_type", shape=lambda input, *, out_type: (), out_type=INDICES, differentiable=False)
def size_op(input: Array, *, out_type: DType = dtypes.int32) -> Array:
    return _fitted(input.size, out_type)


@overloadable
def size(input: Any, out_type: Any = None, name: str | None = None) -> Tensor:
    """The number of elements."""
    if getattr(input, "dense_shape", None) is not None:
        return reductions.reduce_prod(shape(input, out_type), name=name)
    return size_op(getattr(input, "flat_values", input), out_type=out_type, name=name)


@kernel("Rank", "T -> int32", shape=lambda input: (), differentiable=False)
def rank_op(input: Array) -> int:
    return input.ndim


@overloadable
def rank(input: Any, name: str | None = None) -> Tensor:
    """The number of axes."""
    if getattr(input, "dense_shape", None) is not None:
        return size_op(input.dense_shape, name=name)
    return rank_op(input, name=name)


def sizes(x: Tensor) -> list[Any]:
    """The size of each axis: an int if it is known, else a scalar int32 tensor."""
    known = x.shape.as_list()
    if None not in known:
        return known
    return [part if size is None else size for size, part in zip(known, joining.unstack(shape(x), len(known)))]


def size_along(x: Tensor, axis: int) -> Any:
    """The size of one axis: an int if it is known, else a scalar int32 tensor."""
    known = x.shape[axis]
    return slicing.getitem(shape(x), axis) if known is None else known


def at_least(size: Any, bound: int) -> Any:
    """`max` for a size that is an int or a tensor."""
    return arithmetic.maximum(size, bound) if isinstance(size, Tensor) else max(size, bound)


def elements(integers: Tensor) -> list[Any]:
    """The elements of a small tensor, flattened, in the form that `sizes` gives."""
    known = integers.spec.sizes()
    if all(type(item) is int for item in known):
        return known
    parts = joining.unstack(reshape(casting.cast(integers, dtypes.int32), [len(known)]), len(known))
    return [item if type(item) is int else part for item, part in zip(known, parts)]


def _ensured_shape(input: Spec, *, shape: TensorShape) -> Spec:
    wanted = dims_of(shape)
    if wanted is None or input.dims is None:
        return Spec(input.dtype, input.dims if wanted is None else wanted, input.contents)
    return Spec(input.dtype, merge_shapes(input.dims, wanted, "the actual and the expected shape"), input.contents)


@composite("EnsureShape", "T -> T", shape=_ensured_shape)
def ensure_shape_op(input: Tensor, *, shape: TensorShape) -> Tensor:
    _ensured_shape(input.spec, shape=shape)
    return basic.identity(input)


def ensure_shape(x: Any, shape: Any, name: str | None = None) -> Tensor:
    """`x`, once it is checked to have this shape. Inference then knows the shape too."""
    return ensure_shape_op(x, shape=TensorShape(shape), name=name)


@composite("BroadcastArgs", "T, T -> r0: T", T=INDICES, differentiable=False)
def broadcast_args(s0: Tensor, s1: Tensor) -> Tensor:
    # Only the shape is used, so no element is ever computed.
    x, y = (broadcast_to(False, valid) for valid in (s0, s1))
    broadcast(x.spec.shape, y.spec.shape)
    return shape(x & y, s0.dtype)


def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> Tensor:
    """The shape to which two shapes, given as tensors, broadcast."""
    return broadcast_args(shape_x, shape_y)


def broadcast_static_shape(shape_x: Any, shape_y: Any) -> TensorShape:
    """The shape to which two `TensorShape`s broadcast."""
    x, y = dims_of(TensorShape(shape_x)), dims_of(TensorShape(shape_y))
    if x is None or y is None:
        return TensorShape(None)
    if any(a != b and a != 1 and b != 1 for a, b in zip(x[::-1], y[::-1])):
        raise ValueError(f"Shapes {list(x)} and {list(y)} cannot be broadcast together.")
    return Spec(dtypes.bool_, broadcast(x, y)).static_shape


def _reshaped(old: Shape | None, new: Shape) -> Shape:
    free = [axis for axis, size in enumerate(new) if size == -1]
    if len(free) > 1:
        raise invalid(f"only one size can be -1, but `shape` is {list(new)}.")
    valid_shape([size for axis, size in enumerate(new) if axis not in free])
    result = [UNKNOWN if axis in free else size for axis, size in enumerate(new)]
    if old is None:
        return result
    gaps = [axis for axis, size in enumerate(result) if size is UNKNOWN]
    if len(gaps) == 1:
        rest = [size for size in result if size is not UNKNOWN]
        if not any(size == 0 for size in rest):
            result[gaps[0]] = product(old) // product(rest)
        elif free:  # Zeros on both sides cancel, so that an empty batch keeps its other sizes.
            result[gaps[0]] = product([size for size in old if not size == 0]) // product([s for s in rest if s != 0])  # noqa: SIM201
    if product(result) != product(old):
        raise invalid(f"cannot give shape {list(new)} to the {product(old)} elements of shape {list(old)}.")
    return result


@kernel("Reshape", "T, Tshape -> T", Tshape=INDICES)
def reshape_op(tensor: Array, shape: Array) -> Array:
    wanted = shape.ravel().tolist()
    return tensor.reshape(wanted if tensor.size else _reshaped(tensor.shape, wanted))


@reshape_op.shape
def _reshape_shape(tensor: Spec, shape: Spec) -> Shape:
    return _reshaped(tensor.dims, vector_sizes(shape, "shape"))


@reshape_op.gradient
def _reshape_gradient(grad: Tensor, output: Tensor, input: Tensor, *others: Tensor, **attrs: Any) -> Tensor:
    return reshape(grad, shape(input))


def reshape(tensor: Any, shape: Any, name: str | None = None) -> Tensor:
    """The same elements in another shape. One size may be -1, which stands for whatever fits."""
    if is_immediate(tensor):
        try:
            wanted = shape.array.tolist() if type(shape) is EagerTensor else shape
            if min(wanted) >= -1:
                return EagerTensor(tensor.array.reshape(wanted), tensor.dtype)
        except Exception:
            pass
    return reshape_op(tensor, shape, name=name)


@kernel("ExpandDims", "T, Tdim -> T", Tdim=INDICES)
def expand_dims_op(input: Array, axis: Array) -> Array:
    return input[(slice(None),) * (axis.item() % (input.ndim + 1)) + (None,)]


@expand_dims_op.shape
def _expand_dims_shape(input: Spec, axis: Spec) -> Shape:
    position = single_axis(axis.constant(), input.rank + 1)
    return (*input.shape[:position], 1, *input.shape[position:])


expand_dims_op.gradient(_reshape_gradient)


@overloadable
def expand_dims(input: Any, axis: Any, name: str | None = None) -> Tensor:
    """Inserts an axis of size 1."""
    if type(axis) is int and is_immediate(input) and -1 <= axis <= input.array.ndim:
        return EagerTensor(input.array[(..., None) if axis < 0 else (slice(None),) * axis + (None,)], input.dtype)
    return expand_dims_op(input, axis, name=name)


class _Squeeze(Op):
    def __call__(self, *args: Any, **keywords: Any) -> Any:
        # Files call this attribute `squeeze_dims`, and Python calls it `axis`.
        return super().__call__(*args, **{"squeeze_dims" if key == "axis" else key: v for key, v in keywords.items()})


def _squeeze(input: Array, *, squeeze_dims: Ints = ()) -> Array:
    return input.squeeze(tuple({axis % input.ndim for axis in squeeze_dims}) or None)


squeeze_op = _Squeeze("Squeeze", "T -> T", _squeeze)
squeeze_op.gradient(_reshape_gradient)


@squeeze_op.shape
def _squeeze_shape(input: Spec, *, squeeze_dims: Ints) -> Shape | None:
    axes = {normalize_axis(axis, input.rank) for axis in squeeze_dims}
    if not axes:
        return None if any(size is UNKNOWN for size in input.shape) else [size for size in input.shape if size != 1]
    for axis in axes:
        if input.shape[axis] != 1:
            raise invalid(f"cannot remove axis {axis} of shape {list(input.shape)}, since its size is not 1.")
    return [size for axis, size in enumerate(input.shape) if axis not in axes]


def squeeze(input: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """Removes the given axes of size 1, or all of them."""
    return squeeze_op(input, squeeze_dims=axis if axis is None or np.ndim(axis) else (axis,), name=name)


@kernel("Transpose", "T, Tperm -> y: T", Tperm=INDICES)
def transpose_op(x: Array, perm: Array) -> Array:
    return x.transpose(perm.tolist())


@transpose_op.shape
def _transpose_shape(x: Spec, perm: Spec) -> Shape:
    (count,) = perm.with_rank(1, "`perm`")
    dims = x.with_rank(int(count)) if x.dims is None else x.dims
    if count != len(dims):
        raise invalid(f"`perm` must have one element for each axis of shape {list(dims)}, but has {count}.")
    if perm.value() is None and all(size is UNKNOWN for size in perm.sizes()):
        return [UNKNOWN] * len(dims)
    order = [normalize_axis(axis, len(dims)) for axis in perm.constant().tolist()]
    if len(set(order)) != len(order):
        raise invalid(f"`perm` must name each axis once, but is {order}.")
    return [dims[axis] for axis in order]


@transpose_op.gradient
def _transpose_gradient(grad: Tensor, output: Tensor, x: Tensor, perm: Tensor) -> Tensor:
    order = basic.static_value(perm).tolist()
    return transpose(grad, sorted(range(len(order)), key=lambda axis: order[axis] % len(order)))


@composite("ConjugateTranspose", "T, Tperm -> y: T", Tperm=INDICES)
def conjugate_transpose(x: Tensor, perm: Tensor) -> Tensor:
    return transpose_op(casting.conj(x) if x.dtype.is_complex else x, perm)


def transpose(a: Any, perm: Any = None, conjugate: bool = False, name: str | None = "transpose") -> Tensor:
    """Reorders the axes: axis `i` of the result is axis `perm[i]`. By default, reverses their order."""
    if is_immediate(a) and a.array.size < LARGE and not conjugate and (perm is None or type(perm) in (list, tuple)):
        try:
            return EagerTensor(a.array.transpose(perm), a.dtype)
        except Exception:
            pass
    a = convert_to_tensor(a)
    if perm is None:
        known = a.shape.rank
        perm = creation.range(rank(a) - 1, -1, -1) if known is None else list(range(known))[::-1]
    return (conjugate_transpose if conjugate and a.dtype.is_complex else transpose_op)(a, perm, name=name)


@kernel("BroadcastTo", "T, Tidx -> T", Tidx=INDICES)
def broadcast_to(input: Array, shape: Array) -> Array:
    """Repeats `input` along new leading axes and axes of size 1, to give it this shape."""
    return np.broadcast_to(input, shape.ravel().tolist())


@broadcast_to.shape
def _broadcast_to_shape(input: Spec, shape: Spec) -> Shape:
    wanted = list(valid_shape(vector_sizes(shape, "shape")))
    given = input.dims or ()
    if len(given) > len(wanted) or any(a != b and a != 1 for a, b in zip(given[::-1], wanted[::-1])):
        raise invalid(f"cannot broadcast shape {list(given)} to {wanted}.")
    for axis, size in enumerate(given, len(wanted) - len(given)):
        if wanted[axis] is UNKNOWN and size != 1:
            wanted[axis] = size
    return wanted


@broadcast_to.gradient
def _broadcast_to_gradient(grad: Tensor, output: Tensor, input: Tensor, shape: Tensor) -> Tensor:
    return arithmetic.unbroadcast(grad, input)


@kernel("Tile", "T, Tmultiples -> T", Tmultiples=INDICES)
def tile(input: Array, multiples: Array) -> Array:
    """Lays copies of `input` side by side, `multiples[i]` of them along axis `i`."""
    for axis, count in enumerate(multiples.tolist()):
        if count != 1:
            head, tail = input.shape[:axis], input.shape[axis:]
            input = input.reshape(*head, 1, *tail).repeat(count, axis).reshape(*head, count * tail[0], *tail[1:])
    return input


@tile.shape
def _tile_shape(input: Spec, multiples: Spec) -> Shape:
    (count,) = multiples.with_rank(1, "`multiples`")
    counts = [UNKNOWN] * input.rank if count is UNKNOWN else valid_shape(multiples.sizes(), "multiples")
    dims = input.with_rank(len(counts), f"with {len(counts)} multiples, the input")
    return valid_shape([size * count for size, count in zip(dims, counts)])


def _sum_of_tiles(tiled: Tensor, multiples: Any, tile_shape: Any) -> Tensor:
    split = reshape(tiled, reshape(joining.stack([multiples, tile_shape], 1), [-1]))
    return reductions.reduce_sum(split, list(range(0, 2 * len(tiled.shape), 2)))


@tile.gradient
def _tile_gradient(grad: Tensor, output: Tensor, input: Tensor, multiples: Tensor) -> Tensor:
    return _sum_of_tiles(convert_to_tensor(grad), multiples, shape(input, multiples.dtype))


@composite("TileGrad", "T, int32 -> T")
def tile_grad(input: Tensor, multiples: Tensor) -> Tensor:
    return _sum_of_tiles(input, multiples, shape(input) // multiples)


@kernel("ReverseV2", "T, Tidx -> T", Tidx=INDICES)
def reverse(tensor: Array, axis: Array) -> Array:
    """Reverses the order of the elements along each of the axes in `axis`."""
    axes = {index % tensor.ndim for index in axis.tolist()}
    return slicing.view(tensor, [slice(None, None, -1 if index in axes else 1) for index in range(tensor.ndim)])


@reverse.shape
def _reverse_shape(tensor: Spec, axis: Spec) -> Shape:
    axis.with_rank(1, "`axis`")
    if axis.value() is not None:
        axes = [normalize_axis(index, tensor.rank) for index in axis.constant().tolist()]
        if len(set(axes)) != len(axes):
            raise invalid(f"`axis` must not name an axis twice, but is {axes}.")
    return tensor.shape


@reverse.gradient
def _reverse_gradient(grad: Tensor, output: Tensor, tensor: Tensor, axis: Tensor) -> Tensor:
    return reverse(grad, axis)


@composite("Reverse", "T, bool -> T", shape=lambda tensor, dims: tensor.dims)
def reverse_by_flags(tensor: Tensor, dims: Tensor) -> Tensor:
    flags = basic.static_value(dims)
    if flags.shape != (len(tensor.shape),):
        raise invalid(f"`dims` must have one flag for each axis of shape {tensor.shape}, but is {flags.tolist()}.")
    return reverse(tensor, np.flatnonzero(flags))


def arranged(x: Tensor, labels: Sequence[Any], wanted: Sequence[Any]) -> Tensor:
    """`x`, whose axes have these labels, with them in the wanted order."""
    return x if labels == wanted else transpose(x, [labels.index(label) for label in wanted])


def fix_channels(x: Spec) -> None:
    """Has the last size compiled in. Code for any size would spend a whole vector on a pixel's few channels."""
    if x.shape[-1] is not UNKNOWN:
        int(x.shape[-1])
