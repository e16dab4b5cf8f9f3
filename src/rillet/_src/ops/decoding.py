"""Strings of raw bytes, CSV and serialized tensors, to tensors."""

from __future__ import annotations

import re
import zlib
from typing import Any

import numpy as np

from rillet._src.codecs import protos, tensors
from rillet._src.core import dtypes
from rillet._src.core.attributes import Ints
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.elementwise import same_shape
from rillet._src.core.errors import DataLossError, invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, product
from rillet._src.core.tensor import Tensor, boxed
from rillet._src.ops import rows, string_numbers

_RAW: dict[str, Any] = {"out_type": (*dtypes.NUMBERS, dtypes.bool_), "differentiable": False}


def _numbers(strings: list[bytes], size: int, shape: Shape, dtype: DType, little_endian: bool) -> Array:
    if size % dtype.size:
        raise invalid(f"{size} bytes are not a whole number of {dtype.name}s, which have {dtype.size} each.")
    flat = tensors.from_bytes(b"".join(strings), dtype)
    if not little_endian:
        flat = flat.view(f">u{dtype.real_dtype.size}").astype(f"<u{dtype.real_dtype.size}").view(flat.dtype)
    return flat.reshape(*shape, size // dtype.size)


@kernel("DecodeRaw", "string -> out_type", shape=lambda bytes, **_: (*bytes.shape, UNKNOWN), **_RAW)
def decode_raw_op(bytes: Array, *, out_type: DType, little_endian: bool = True) -> Array:
    strings = bytes.ravel().tolist()
    sizes = sorted(set(map(len, strings))) or [0]
    if len(sizes) > 1:
        raise invalid(f"the strings must all have the same length, but have lengths from {sizes[0]} to {sizes[-1]}.")
    return _numbers(strings, sizes[0], bytes.shape, out_type, little_endian)


def _padded_shape(input_bytes: Spec, fixed_length: Spec, *, out_type: DType, little_endian: bool) -> Shape:
    fixed_length.with_rank(0, "fixed_length")
    (size,) = fixed_length.sizes()
    if size < 1:
        raise invalid(f"fixed_length must be at least 1, but is {size}.")
    return *input_bytes.shape, size // out_type.size


@kernel("DecodePaddedRaw", "string, int32 -> out_type", shape=_padded_shape, **_RAW)
def _decode_padded(input_bytes: Array, fixed_length: Array, *, out_type: DType, little_endian: bool = True) -> Array:
    size = int(fixed_length)
    strings = [data[:size].ljust(size, b"\0") for data in input_bytes.flat]
    return _numbers(strings, size, input_bytes.shape, out_type, little_endian)


def decode_raw(
    input_bytes: Any, out_type: Any, little_endian: bool = True, fixed_length: Any = None, name: str | None = None
) -> Tensor:
    """The bytes of each string as a row of numbers. `fixed_length` first cuts them, or pads them with zeros."""
    if fixed_length is None:
        return decode_raw_op(input_bytes, out_type, little_endian, name=name)
    return _decode_padded(input_bytes, fixed_length, out_type, little_endian, name=name)


@kernel(
    "DecodeCompressed",
    "string -> string",
    compression_type=("", "ZLIB", "GZIP"),
    shape=same_shape,
    differentiable=False,
)
def decode_compressed(bytes: Array, *, compression_type: str = "") -> Array:
    """Each string, decompressed."""
    window = zlib.MAX_WBITS + 16 * (compression_type == "GZIP")
    try:
        return (
            rows.each(lambda data: zlib.decompress(data, window) if data else data, bytes)
            if compression_type
            else bytes
        )
    except zlib.error as error:
        raise DataLossError.of(f"a string is not valid {compression_type} data: {error}.") from None


def _csv_fields(line: bytes, delimiter: bytes, quoting: bool) -> list[bytes]:
    if not (quoting and b'"' in line) and b"\n" not in line and b"\r" not in line:
        return line.split(delimiter) if line else []
    end, quote = re.escape(delimiter), b'"' * quoting
    quoted = b'"((?:[^"]|"")*)"' if quoting else b"(?!)()"
    field = re.compile(rb"[\r\n]*(?:%s|([^%s%s\r\n]*))(%s|\Z)" % (quoted, end, quote, end))
    fields, position = [], 0
    while match := field.match(line, position):
        fields.append(match[2] if match[1] is None else match[1].replace(b'""', b'"'))
        position = match.end()
        if not match[3]:
            return fields
    raise invalid(f"field {len(fields)} of {line[:80]!r} has a stray quote or line break, or lacks its closing quote.")


def _csv_shape(records: Spec, record_defaults: list[Spec], *, field_delim: bytes, select_cols: Ints, **_: Any) -> Any:
    if len(field_delim) != 1:
        raise invalid(f"field_delim must be one byte, but is {field_delim!r}.")
    ordered = list(select_cols) == sorted({column for column in select_cols if column >= 0})
    if select_cols and (not ordered or len(select_cols) != len(record_defaults)):
        raise invalid(f"select_cols must be {len(record_defaults)} rising column numbers, but is {list(select_cols)}.")
    for default in record_defaults:
        if default.dims is not None and (default.rank > 1 or product(default.shape) > 1):
            raise invalid(f"each default must be one value, or empty if the field is required, but one is {default}.")
    return [records.dims] * len(record_defaults)


@kernel(
    "DecodeCSV", "string, *OUT_TYPE -> *OUT_TYPE", shape=_csv_shape, differentiable=False,
    OUT_TYPE=(dtypes.float32, dtypes.float64, *dtypes.INDICES, dtypes.string),
)  # fmt: skip
def decode_csv_op(
    records: Array,
    record_defaults: list[Array],
    *,
    field_delim: bytes = b",",
    use_quote_delim: bool = True,
    na_value: bytes = b"",
    select_cols: Ints = (),
) -> list[Array]:
    lines = [_csv_fields(line, field_delim, use_quote_delim) for line in records.flat]
    if select_cols:
        lines = [[fields[column] for column in select_cols if column < len(fields)] for fields in lines]
    for number, fields in enumerate(lines):
        if len(fields) != len(record_defaults):
            raise invalid(f"record {number} must have {len(record_defaults)} fields, but has {len(fields)}.")
    table, outputs = np.array(lines, object).reshape(len(lines), len(record_defaults)), []
    present = (table != boxed(b"")) & (table != boxed(na_value))
    for number, (texts, given, default) in enumerate(zip(table.T, present.T, record_defaults)):
        if not (default.size or given.all()):
            raise invalid(f"field {number} is required, but record {given.argmin()} lacks it.")
        column = np.resize(default, len(lines))
        column[given] = string_numbers.parse(texts[given].tolist(), dtypes.of_numpy(default.dtype))
        outputs.append(column.reshape(records.shape))
    return outputs


def decode_csv(
    records: Any,
    record_defaults: Any,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Any = None,
    name: str | None = None,
) -> list[Tensor]:
    """A tensor for each column. Each default gives its column's dtype; if it is empty, the column is required."""
    if select_cols is not None and not len(select_cols):
        raise ValueError("`select_cols` cannot be empty.")
    defaults = [convert_to_tensor([], item) if isinstance(item, DType) else item for item in record_defaults]
    return decode_csv_op(records, defaults, field_delim, use_quote_delim, na_value, select_cols, name=name)


def serialized(array: Array) -> bytes:
    dtype = dtypes.of_numpy(array.dtype)
    if dtype is dtypes.string:
        return tensors.to_proto(array, dtype).SerializeToString()
    shape = tensors.shape_to_proto(array.shape)
    proto = protos.TensorProto(dtype=dtype.as_datatype_enum, tensor_shape=shape, tensor_content=array.tobytes())
    return proto.SerializeToString()


def parsed(data: bytes, dtype: DType) -> Array:
    try:
        array, found = tensors.to_array(protos.parse(protos.TensorProto, data, repr(data[:60])))
    except DataLossError as error:
        raise invalid(error.message) from None
    if found is not dtype:
        raise invalid(f"the serialized tensor must be {dtype.name}, but is {found.name}.")
    return array


@kernel(
    "SerializeTensor", "T -> serialized: string",
    T=(*dtypes.NUMBERS, dtypes.bool_, dtypes.string), shape=lambda tensor: (), differentiable=False,
)  # fmt: skip
def serialize_tensor(tensor: Array) -> Array:
    """The tensor as a serialized `TensorProto`."""
    return boxed(serialized(tensor))


def _parsed_shape(serialized: Spec, *, out_type: DType) -> None:
    serialized.with_rank(0, "serialized")


@kernel("ParseTensor", "string -> out_type", shape=_parsed_shape, differentiable=False)
def parse_tensor(serialized: Array, *, out_type: DType) -> Array:
    """The tensor in a serialized `TensorProto`."""
    return parsed(serialized.item(), out_type)
