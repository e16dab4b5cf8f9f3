"""Arrays to `TensorProto` messages and back."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rillet._src.codecs import protos
from rillet._src.core import conversion, dtypes, limits
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import InvalidArgumentError, ResourceExhaustedError, UnimplementedError, invalid
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import Array

# The repeated field that holds each type, and that field's own type. Small integers are in `int_val`.
_FIELDS: dict[DType, tuple[str, Any]] = {
    dtypes.float16: ("half_val", np.int32),
    dtypes.bfloat16: ("half_val", np.int32),
    dtypes.float32: ("float_val", np.float32),
    dtypes.float64: ("double_val", np.float64),
    dtypes.complex64: ("scomplex_val", np.float32),
    dtypes.complex128: ("dcomplex_val", np.float64),
    dtypes.int64: ("int64_val", np.int64),
    dtypes.uint32: ("uint32_val", np.uint32),
    dtypes.uint64: ("uint64_val", np.uint64),
    dtypes.bool_: ("bool_val", np.bool_),
    dtypes.string: ("string_val", object),
}
_SMALL_INTEGERS = ("int_val", np.int32)


def to_dtype(number: int) -> DType:
    """The dtype that a message's `DataType` field names."""
    try:
        return dtypes.as_dtype(number)
    except TypeError:
        known = protos.TensorProto.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number
        name = known[number].name if number in known else number
        raise UnimplementedError.of(f"the element type {name} is not supported.") from None


def shape_to_proto(shape: Any) -> Any:
    sizes = TensorShape(shape).sizes
    if sizes is None:
        return protos.TensorShapeProto(unknown_rank=True)
    return protos.TensorShapeProto(dim=[{"size": -1 if size is None else size} for size in sizes])


def to_array(proto: Any) -> tuple[Array, DType]:
    """The value in a `TensorProto`, which may be read-only, and its dtype."""
    dtype = to_dtype(proto.dtype).base_dtype
    shape = tuple([dim.size for dim in proto.tensor_shape.dim])
    if not dtype.is_numpy_compatible:
        raise UnimplementedError.of(f"a stored tensor of dtype {dtype.name} cannot be read.")
    if min(shape, default=0) < 0:
        raise invalid(f"a stored tensor has the shape {list(shape)}, but all its sizes must be known.")
    limits.check_size(shape, "a stored tensor")
    count, content = math.prod(shape), proto.tensor_content
    try:
        if content:
            flat = _decode_strings(content, count) if dtype is dtypes.string else from_bytes(content, dtype)
        else:
            flat = _filled(listed_values(proto, dtype), count)
        return flat.reshape(shape), dtype
    except MemoryError:
        raise ResourceExhaustedError.of(f"a stored tensor of shape {list(shape)} does not fit in memory.") from None
    except (ValueError, OverflowError):
        raise invalid(f"the data of a stored {dtype.name} tensor does not fit its shape {list(shape)}.") from None


def from_bytes(data: Any, dtype: DType) -> Array:
    """A flat view of raw numbers. Booleans are copied, since generated code relies on their being 0 or 1."""
    return np.frombuffer(data, np.uint8) != 0 if dtype.is_bool else np.frombuffer(data, dtype.numpy)


def listed_values(proto: Any, dtype: DType) -> Array:
    """The elements in the repeated field for `dtype`."""
    if dtype in dtypes.FLOAT8:
        return from_bytes(proto.float8_val, dtype)
    name, stored = _FIELDS.get(dtype, _SMALL_INTEGERS)
    field = getattr(proto, name)
    values = np.fromiter(field, stored, len(field))
    if dtype in dtypes.HALVES:
        return values.astype(np.uint16).view(dtype.numpy)
    return values.view(dtype.numpy) if dtype.is_complex else values.astype(dtype.numpy, copy=False)


def _filled(values: Array, count: int) -> Array:
    """A message leaves out the repeats of its last value, and all values if they are zero."""
    if values.size >= count:
        return values[:count]
    if not values.size:
        return np.full(count, b"", object) if values.dtype == object else np.zeros(count, values.dtype)
    flat = np.empty(count, values.dtype)
    flat[: values.size], flat[values.size :] = values, values[-1:]
    return flat


def read_varint(data: Any, position: int) -> tuple[int, int]:
    """The base-128 number at `position`, and where it ends. Raises `ValueError` if it does not end."""
    number = 0
    for count, byte in enumerate(data[position : position + 10]):
        number |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return number, position + count + 1
    raise ValueError("a number is cut short")


def read_lengths(data: Any, count: int) -> tuple[list[int], int]:
    """The `count` lengths that stored strings start with, and where they end."""
    lengths, position = [], 0
    for _ in range(count):
        length, position = read_varint(data, position)
        lengths.append(length)
    return lengths, position


def split_strings(data: bytes, lengths: list[int], position: int) -> Array:
    """The strings of these lengths that fill `data` from `position` on."""
    if position + sum(lengths) != len(data):
        raise ValueError("the lengths of the strings do not add up")
    strings = np.empty(len(lengths), object)
    for index, length in enumerate(lengths):
        strings[index] = data[position : position + length]
        position += length
    return strings


def _decode_strings(content: bytes, count: int) -> Array:
    return split_strings(content, *read_lengths(content, count))


def to_proto(array: Array, dtype: DType) -> Any:
    """A `TensorProto` for the array. As in TensorFlow, a single value goes in the repeated field."""
    dtype = dtype.base_dtype
    if not dtype.is_numpy_compatible:
        raise UnimplementedError.of(f"a tensor of dtype {dtype.name} cannot be stored.")
    proto = protos.TensorProto(dtype=dtype.as_datatype_enum, tensor_shape=shape_to_proto(array.shape))
    if array.size > 1 and dtype is not dtypes.string:
        proto.tensor_content = array.tobytes()
    else:
        _list_values(proto, array.ravel(), dtype)
    return proto


def _list_values(proto: Any, flat: Array, dtype: DType) -> None:
    if dtype in dtypes.FLOAT8:
        proto.float8_val = flat.tobytes()
        return
    name, stored = _FIELDS.get(dtype, _SMALL_INTEGERS)
    if dtype in dtypes.HALVES or dtype.is_complex:
        flat = flat.view(stored if dtype.is_complex else np.uint16)
    getattr(proto, name).extend(flat.tolist())


def make_ndarray(tensor: Any) -> Array:
    """The value in a `TensorProto`, as a NumPy array."""
    try:
        array, _ = to_array(tensor)
    except UnimplementedError as error:
        raise TypeError(error.message) from None
    except InvalidArgumentError as error:
        raise ValueError(error.message) from None
    return array if array.flags.writeable else array.copy()


def make_tensor_proto(
    values: Any, dtype: Any = None, shape: Any = None, verify_shape: bool = False, allow_broadcast: bool = False
) -> Any:
    """A `TensorProto` for Python or NumPy values. If `shape` has room for more, the last value repeats."""
    if hasattr(values, "tensor_content"):
        return values
    if verify_shape and allow_broadcast:
        raise ValueError("Only one of `verify_shape` and `allow_broadcast` may be set.")
    array, dtype = conversion.to_array(values, None if dtype is None else dtypes.as_dtype(dtype).base_dtype)
    sizes = array.shape if shape is None else tuple(TensorShape(shape).as_list())
    count = math.prod(sizes)
    if (verify_shape and sizes != array.shape) or (allow_broadcast and array.size not in (1, count)):
        raise TypeError(f"Expected values of shape {sizes}, but got shape {array.shape}.")
    if array.size == count:
        return to_proto(array.reshape(sizes), dtype)
    if array.size > count and not allow_broadcast:
        raise ValueError(f"Shape {sizes} holds {count} elements, but got {array.size}.")
    proto = protos.TensorProto(dtype=dtype.as_datatype_enum, tensor_shape=shape_to_proto(sizes))
    _list_values(proto, array.ravel(), dtype)
    return proto
