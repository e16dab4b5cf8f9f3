"""Tensor lists, in which loops collect their results. The gradient of a list is a list."""

from __future__ import annotations

from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.dtypes import INDICES, DType
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite, kernel
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, held_dims, merge, merge_shapes
from rillet._src.core.tensor import Tensor, boxed
from rillet._src.ops import creation, gathering, joining, logic, searching, segments, shaping
from rillet._src.ops.list_values import TensorList, merged_shape

_UNKNOWN_SHAPE = TensorShape(None)


def _opened(handle: Array, dtype: DType | np.dtype[Any] | None = None) -> TensorList:
    found = handle[()]
    if not isinstance(found, TensorList):
        raise invalid(f"the handle must hold one tensor list, but holds {found!r}.")
    if dtype is not None and dtype is not found.dtype and (isinstance(dtype, DType) or dtype != found.dtype.numpy):
        raise invalid(f"the list holds {found.dtype.name}, but is used for {dtype.name}.")
    return found


def _decoded(element_shape: Array) -> TensorShape:
    """In a shape given as a tensor, -1 is an unknown size, and a scalar -1 an unknown rank."""
    sizes = element_shape.tolist()
    if sizes == -1:
        return _UNKNOWN_SHAPE
    if element_shape.ndim != 1 or min(sizes, default=0) < -1:
        raise invalid(f"an element shape must be -1, or a vector of sizes and -1s, but is {sizes}.")
    return TensorShape.of(tuple([None if size < 0 else size for size in sizes]))


def element_dims(element_shape: Spec) -> Shape | None:
    """What shape rules know from a shape given as a tensor."""
    if not element_shape.dims or element_shape.dims[0] is UNKNOWN:
        return None
    return [UNKNOWN if size == -1 else size for size in element_shape.sizes()]


def _merged(a: Shape | None, b: Shape | None) -> Shape | None:
    return a if b is None else b if a is None else merge_shapes(a, b, "the shapes of the list's elements")


def _list_of(dtype: DType, dims: Shape | None) -> Spec:
    return Spec(dtypes.variant, (), Spec(dtype, dims))


def _same_list(handle: Spec, *others: Spec, **attrs: Any) -> Spec:
    return Spec(dtypes.variant, (), handle.contents)


def _new_list(element_shape: Spec, count: Spec, *, element_dtype: DType) -> Spec:
    count.with_rank(0, "the number of elements")
    return _list_of(element_dtype, element_dims(element_shape))


def _rows(tensor: Spec) -> Shape | None:
    if tensor.dims == ():
        raise invalid("a scalar has no rows to make a list of.")
    return None if tensor.dims is None else tensor.dims[1:]


def _count(number: Array, name: str) -> int:
    if number.size != 1 or number.item() < 0:
        raise invalid(f"`{name}` must be one number that is not negative, but is {number.tolist()}.")
    return number.item()


def _position(items: TensorList, index: Array) -> int:
    position = index.item()
    if not 0 <= position < items.length:
        raise invalid(f"index {position} is not in [0, {items.length}), the range of the list.")
    return position


@kernel(
    "EmptyTensorList", "shape_type, int32 -> handle: variant", shape=_new_list, shape_type=INDICES, differentiable=False
)
def empty(element_shape: Array, max_num_elements: Array, *, element_dtype: DType) -> Array:
    return boxed(TensorList(element_dtype, _decoded(element_shape), limit=max_num_elements.item()))


@kernel(
    "TensorListReserve",
    "shape_type, int32 -> handle: variant",
    shape=_new_list,
    shape_type=INDICES,
    differentiable=False,
)
def reserve(element_shape: Array, num_elements: Array, *, element_dtype: DType) -> Array:
    return boxed(TensorList(element_dtype, _decoded(element_shape), _count(num_elements, "num_elements")))


@kernel("TensorListLength", "variant -> length: int32", shape=lambda input_handle: (), differentiable=False)
def length(input_handle: Array) -> int:
    return _opened(input_handle).length


@kernel("TensorListElementShape", "variant -> element_shape: shape_type", shape_type=INDICES, differentiable=False)
def element_shape_op(input_handle: Array, *, shape_type: DType) -> Any:
    sizes = _opened(input_handle).element_shape.sizes
    return -1 if sizes is None else [-1 if size is None else size for size in sizes]


@kernel("TensorListFromTensor", "element_dtype, shape_type -> output_handle: variant", shape_type=INDICES)
def from_tensor(tensor: Array, element_shape: Array, *, element_dtype: DType) -> Array:
    return boxed(TensorList.from_stacked(tensor, element_dtype, _decoded(element_shape)))


@from_tensor.shape
def _from_tensor_shape(tensor: Spec, element_shape: Spec, *, element_dtype: DType) -> Spec:
    return _list_of(element_dtype, _merged(_rows(tensor), element_dims(element_shape)))


@from_tensor.gradient
def _from_tensor_gradient(
    grad: Tensor, output: Tensor, tensor: Tensor, element_shape: Tensor, **attrs: DType
) -> Tensor:
    sizes = shaping.shape(tensor)
    return shaping.reshape(stack(grad, sizes[1:], **attrs), sizes)


def _taken(items: TensorList, chosen: list[Array | None], element_shape: Array) -> Array:
    shape = items.full_shape(_decoded(element_shape), chosen)
    result = items.zeros([len(chosen), *shape])
    for row, item in enumerate(chosen):
        if item is not None:
            result[row, ...] = item
    return result


@kernel("TensorListStack", "variant, int32 -> tensor: element_dtype")
def stack(input_handle: Array, element_shape: Array, *, element_dtype: DType, num_elements: int = -1) -> Array:
    items = _opened(input_handle, element_dtype)
    if num_elements not in (-1, items.length):
        raise invalid(f"the list must have {num_elements} elements, but has {items.length}.")
    whole = items.stacked()
    if whole is None:
        return _taken(items, items.items(), element_shape)
    merged_shape(TensorShape.of(whole.shape[1:]), _decoded(element_shape))
    return whole


def _stacked_shape(count: Any, handle: Spec, element_shape: Spec) -> Shape | None:
    dims = _merged(held_dims(handle), element_dims(element_shape))
    return None if dims is None else (count, *dims)


@stack.shape
def _stack_shape(input_handle: Spec, element_shape: Spec, *, element_dtype: DType, num_elements: int) -> Shape | None:
    return _stacked_shape(UNKNOWN if num_elements == -1 else num_elements, input_handle, element_shape)


@stack.gradient
def _stack_gradient(grad: Tensor, output: Tensor, *inputs: Tensor, **attrs: Any) -> Tensor:
    return from_tensor(grad, shaping.shape(output)[1:], element_dtype=output.dtype)


def _item(items: TensorList, position: int, element_shape: Array) -> Array:
    item = items.item(position)
    if item is not None:
        return item
    shape = merged_shape(items.element_shape, _decoded(element_shape))
    return items.zeros(items.full_shape(shape, () if shape.is_fully_defined() else items.items()))


@kernel("TensorListGetItem", "variant, int32, Tshape -> item: element_dtype", Tshape=INDICES)
def get_item(input_handle: Array, index: Array, element_shape: Array, *, element_dtype: DType) -> Array:
    items = _opened(input_handle, element_dtype)
    return _item(items, _position(items, index), element_shape)


@get_item.shape
def _get_item_shape(input_handle: Spec, index: Spec, element_shape: Spec, *, element_dtype: DType) -> Shape | None:
    index.with_rank(0, "`index`")
    return _merged(held_dims(input_handle), element_dims(element_shape))


@get_item.gradient
def _get_item_gradient(
    grad: Tensor, output: Tensor, input_handle: Tensor, index: Tensor, *_: Tensor, **attrs: Any
) -> Tensor:
    return set_item(reserve(-1, length(input_handle), element_dtype=output.dtype), index, grad)


@kernel("TensorListSetItem", "variant, int32, element_dtype -> output_handle: variant")
def set_item(input_handle: Array, index: Array, item: Array, *, resize_if_index_out_of_bounds: bool = False) -> Array:
    items = _opened(input_handle, item.dtype)
    if resize_if_index_out_of_bounds and index >= items.length:
        items = items.resized(index.item() + 1)
    return boxed(items.with_item(_position(items, index), item))


@set_item.shape
def _set_item_shape(input_handle: Spec, index: Spec, item: Spec, **attrs: bool) -> Spec:
    index.with_rank(0, "`index`")
    _merged(held_dims(input_handle), item.dims)
    return _same_list(input_handle)


@set_item.gradient
def _set_item_gradient(
    grad: Tensor,
    output: Tensor,
    input_handle: Tensor,
    index: Tensor,
    item: Tensor,
    *,
    resize_if_index_out_of_bounds: bool,
) -> tuple[Any, ...]:
    def of_list() -> Tensor:
        rest = set_item(grad, index, creation.zeros_like(item))
        return resize(rest, length(input_handle)) if resize_if_index_out_of_bounds else rest

    of_item = get_item(grad, index, shaping.shape(item), element_dtype=item.dtype)  # First, so the write is in place.
    return of_list, None, of_item


def _pushed(items: TensorList, item: Array) -> TensorList:
    if items.length == items.limit:
        raise invalid(f"the list is full: it can hold {items.limit} elements.")
    return items.with_item(items.length, item)


@kernel("TensorListPushBack", "variant, element_dtype -> output_handle: variant", shape=_same_list)
def push_back(input_handle: Array, tensor: Array) -> Array:
    return boxed(_pushed(_opened(input_handle, tensor.dtype), tensor))


@push_back.gradient
def _push_back_gradient(grad: Tensor, output: Tensor, input_handle: Tensor, tensor: Tensor) -> tuple[Any, ...]:
    return tuple(pop_back(grad, shaping.shape(tensor), element_dtype=tensor.dtype))


@kernel("TensorListPushBackBatch", "variant, element_dtype -> output_handles: variant")
def push_back_batch(input_handles: Array, tensor: Array) -> Array:
    rows = range(len(tensor))
    return np.array([_pushed(_opened(input_handles[i, ...], tensor.dtype), tensor[i, ...]) for i in rows], object)


@push_back_batch.shape
def _push_back_batch_shape(input_handles: Spec, tensor: Spec) -> Shape:
    _rows(tensor)
    return merge_shapes(
        input_handles.with_rank(1, "`input_handles`"), tensor.shape[:1], "the numbers of lists and rows"
    )


@kernel("TensorListPopBack", "variant, int32 -> output_handle: variant, tensor: element_dtype")
def pop_back(input_handle: Array, element_shape: Array, *, element_dtype: DType) -> tuple[Array, Array]:
    items = _opened(input_handle, element_dtype)
    if not items.length:
        raise invalid("cannot pop from an empty list.")
    return boxed(items.resized(items.length - 1)), _item(items, items.length - 1, element_shape)


@pop_back.shape
def _pop_back_shape(input_handle: Spec, element_shape: Spec, *, element_dtype: DType) -> tuple[Any, ...]:
    return _same_list(input_handle), _merged(held_dims(input_handle), element_dims(element_shape))


@pop_back.gradient
def _pop_back_gradient(grad: list[Any], output: list[Tensor], *inputs: Tensor, element_dtype: DType) -> Tensor:
    return push_back(*(creation.zeros_like(y) if g is None else g for g, y in zip(grad, output)))


@kernel("TensorListResize", "variant, int32 -> output_handle: variant", shape=_same_list)
def resize(input_handle: Array, size: Array) -> Array:
    return boxed(_opened(input_handle).resized(_count(size, "size")))


@resize.gradient
def _resize_gradient(grad: Tensor, output: Tensor, input_handle: Tensor, size: Tensor) -> Tensor:
    return resize(grad, length(input_handle))


@kernel("TensorListGather", "variant, int32, int32 -> values: element_dtype")
def gather(input_handle: Array, indices: Array, element_shape: Array, *, element_dtype: DType) -> Array:
    items = _opened(input_handle, element_dtype)
    gathering.check_indices(indices, items.length)
    return _taken(items, list(map(items.item, indices.tolist())), element_shape)


@gather.shape
def _gather_shape(input_handle: Spec, indices: Spec, element_shape: Spec, *, element_dtype: DType) -> Shape | None:
    return _stacked_shape(indices.with_rank(1, "`indices`")[0], input_handle, element_shape)


@gather.gradient
def _gather_gradient(
    grad: Tensor, output: Tensor, input_handle: Tensor, indices: Tensor, *_: Tensor, **attrs: Any
) -> Tensor:
    distinct, numbers = searching.unique(indices)
    sums = segments.unsorted_segment_sum(grad, numbers, shaping.size(distinct))
    return scatter_v2(sums, distinct, -1, length(input_handle))


@kernel("TensorListScatterIntoExistingList", "variant, element_dtype, int32 -> output_handle: variant")
def scatter_into(input_handle: Array, tensor: Array, indices: Array) -> Array:
    items = _opened(input_handle, tensor.dtype)
    gathering.check_indices(indices, np.iinfo(np.int32).max)
    items = items.resized(max(items.length, int(indices.max(initial=-1)) + 1))
    for row, index in enumerate(indices.tolist()):
        items = items.with_item(index, tensor[row, ...])
    return boxed(items)


@scatter_into.shape
def _scatter_into_shape(input_handle: Spec, tensor: Spec, indices: Spec) -> Spec:
    _merged(held_dims(input_handle), _rows(tensor))
    if tensor.dims is not None:
        merge(tensor.dims[0], indices.with_rank(1, "`indices`")[0], "the numbers of rows and indices")
    return _same_list(input_handle)


@scatter_into.gradient
def _scatter_into_gradient(
    grad: Tensor, output: Tensor, input_handle: Tensor, tensor: Tensor, indices: Tensor
) -> tuple[Any, ...]:
    return (
        lambda: resize(scatter_into(grad, creation.zeros_like(tensor), indices), length(input_handle)),
        lambda: gather(grad, indices, shaping.shape(tensor)[1:], element_dtype=tensor.dtype),
    )


@composite(
    "TensorListScatterV2", "element_dtype, int32, shape_type, int32 -> output_handle: variant", shape_type=INDICES
)
def scatter_v2(tensor: Tensor, indices: Tensor, element_shape: Tensor, num_elements: Tensor) -> Tensor:
    # -1 asks for just as many elements as the indices need.
    count = logic.select(num_elements == -1, 0, num_elements)
    return scatter_into(reserve(element_shape, count, element_dtype=tensor.dtype), tensor, indices)


@composite("TensorListScatter", "element_dtype, int32, shape_type -> output_handle: variant", shape_type=INDICES)
def scatter(tensor: Tensor, indices: Tensor, element_shape: Tensor) -> Tensor:
    return scatter_v2(tensor, indices, element_shape, 0)


@kernel("TensorListConcatV2", "variant, shape_type, int64 -> tensor: element_dtype, lengths: int64", shape_type=INDICES)
def concat_v2(
    input_handle: Array, element_shape: Array, leading_dims: Array, *, element_dtype: DType
) -> tuple[Array, list[int]]:
    items = _opened(input_handle, element_dtype)
    parts, shape = items.items(), merged_shape(items.element_shape, _decoded(element_shape))
    if shape.rank == 0 or any(part is not None and not part.ndim for part in parts):
        raise invalid("scalars have no axis to be joined along.")
    heads = [part[:0] for part in parts if part is not None]
    inner = TensorList(element_dtype, _UNKNOWN_SHAPE).full_shape(TensorShape([0]) + shape[1:], heads)[1:]
    # An unset element is as long as the shape says, or else `leading_dims`, or else the elements that are set.
    common = {len(part) for part in parts if part is not None} if shape[0] is None else {shape[0]}
    filled = [items.zeros([0, *inner])]
    for index, part in enumerate(parts):
        options = {leading_dims[index]} if shape[0] is None and index < len(leading_dims) else common
        if part is None and (len(options) != 1 or min(options) < 0):
            raise invalid(f"element {index} is not set, and nothing tells its length.")
        filled.append(items.zeros([*options, *inner]) if part is None else part)
    return np.concatenate(filled), [len(part) for part in filled[1:]]


@concat_v2.shape
def _concat_shape(
    input_handle: Spec, element_shape: Spec, leading_dims: Spec, *, element_dtype: DType
) -> tuple[Any, ...]:
    leading_dims.with_rank(1, "`leading_dims`")
    dims = _merged(held_dims(input_handle), element_dims(element_shape))
    return None if dims is None else (UNKNOWN, *dims[1:]), (UNKNOWN,)


def _any_length(tensor: Tensor) -> Tensor:
    return joining.concat([[-1], shaping.shape(tensor)[1:]], 0)


@concat_v2.gradient
def _concat_gradient(grad: list[Tensor], output: list[Tensor], *inputs: Tensor, element_dtype: DType) -> Tensor:
    return split(grad[0], _any_length(output[0]), output[1], element_dtype=element_dtype)


@composite("TensorListConcat", "variant -> tensor: element_dtype, lengths: int64")
def concat(input_handle: Tensor, *, element_dtype: DType, element_shape: TensorShape = _UNKNOWN_SHAPE) -> Any:
    encoded = -1 if element_shape.rank is None else [-1 if size is None else size for size in element_shape]
    return concat_v2(input_handle, encoded, [], element_dtype=element_dtype)


def split_rows(tensor: Array, lengths: Array) -> list[Array]:
    """Cuts the first axis into parts of these lengths."""
    if not tensor.ndim or lengths.ndim != 1 or (lengths < 0).any() or sum(lengths.tolist()) != len(tensor):
        raise invalid(f"cannot split shape {list(tensor.shape)} into parts of lengths {lengths.tolist()}.")
    return np.split(tensor, lengths.cumsum())[:-1]


@kernel("TensorListSplit", "element_dtype, shape_type, int64 -> output_handle: variant", shape_type=INDICES)
def split(tensor: Array, element_shape: Array, lengths: Array, *, element_dtype: DType) -> Array:
    items = TensorList(element_dtype, _decoded(element_shape))
    for part in split_rows(tensor, lengths):
        items = _pushed(items, part)
    return boxed(items)


@split.shape
def _split_shape(tensor: Spec, element_shape: Spec, lengths: Spec, *, element_dtype: DType) -> Spec:
    inner = _rows(tensor)
    return _list_of(element_dtype, _merged(element_dims(element_shape), None if inner is None else (UNKNOWN, *inner)))


@split.gradient
def _split_gradient(
    grad: Tensor, output: Tensor, tensor: Tensor, element_shape: Tensor, lengths: Tensor, **attrs: DType
) -> Tensor:
    return concat_v2(grad, _any_length(tensor), lengths, **attrs)[0]


@kernel("TensorListConcatLists", "variant, variant -> variant")
def concat_lists(input_a: Array, input_b: Array, *, element_dtype: DType) -> Array:
    result = np.empty(input_a.shape, object)
    for place in np.ndindex(result.shape):
        first, second = (_opened(lists[(*place, ...)], element_dtype) for lists in (input_a, input_b))
        items = first.items() + second.items()
        result[place] = TensorList(element_dtype, merged_shape(first.element_shape, second.element_shape)).with_items(
            items
        )
    return result


@concat_lists.shape
def _concat_lists_shape(input_a: Spec, input_b: Spec, *, element_dtype: DType) -> Spec:
    return Spec(dtypes.variant, merge_shapes(input_a.shape, input_b.shape), input_a.contents)
