"""Attribute values to `AttrValue` messages and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rillet._src.codecs import protos, tensors
from rillet._src.core.dtypes import DType
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import EagerTensor

_FIELDS = {"int": "i", "float": "f", "bool": "b", "string": "s"}
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "type": lambda number: tensors.to_dtype(number).base_dtype,
    "shape": TensorShape,
    "tensor": lambda proto: EagerTensor(*tensors.to_array(proto)),
}
_ENCODERS: dict[str, Callable[[Any], Any]] = {
    "string": lambda text: text if isinstance(text, bytes) else text.encode("utf-8", "surrogateescape"),
    "type": lambda dtype: dtype.as_datatype_enum,
    "shape": tensors.shape_to_proto,
    "tensor": lambda tensor: tensors.to_proto(tensor.array, tensor.dtype),
}
_KINDS = {bool: "bool", int: "int", float: "float", str: "string", bytes: "string", DType: "type", TensorShape: "shape"}


def _element_kind(kind: str) -> str:
    return kind.removeprefix("list(").removesuffix(")")


def decode(proto: Any, kind: str, function: Callable[[str], Any]) -> Any:
    """The value of an attribute of this kind, such as `list(int)`. `function` finds a function by its name."""
    element = _element_kind(kind)
    field = _FIELDS.get(element, element)
    if proto.WhichOneof("value") not in (None, field if element == kind else "list"):
        raise TypeError(f"must be a {kind}, but holds `{proto.WhichOneof('value')}`")
    convert = (lambda named: function(named.name)) if element == "func" else _DECODERS.get(element)
    if element == kind:
        return convert(getattr(proto, field)) if convert else getattr(proto, field)
    values = getattr(proto.list, field)
    return tuple(map(convert, values) if convert else values)


def encode(value: Any, kind: str, name_of: Callable[[Any], str]) -> Any:
    """The message for an attribute of this kind. `name_of` gives a function's name in the file."""
    element = _element_kind(kind)
    field = _FIELDS.get(element, element)
    convert = (lambda body: {"name": name_of(body)}) if element == "func" else _ENCODERS.get(element, lambda x: x)
    if element == kind:
        return protos.AttrValue(**{field: convert(value)})
    return protos.AttrValue(list={field: [convert(item) for item in value]})


def plain_value(proto: Any) -> Any:
    """An attribute of any kind, as `Operation.get_attr` gives it: shapes, tensors and functions stay messages."""
    field = proto.WhichOneof("value")
    if field != "list":
        return [] if field is None else tensors.to_dtype(proto.type) if field == "type" else getattr(proto, field)
    for described, values in proto.list.ListFields():
        return list(map(tensors.to_dtype, values) if described.name == "type" else values)
    return []


def plain_proto(value: Any) -> Any:
    """The inverse of `plain_value`."""
    first = value[0] if isinstance(value, list) and value else value
    kind = _KINDS.get(type(first), "int" if first == [] else None)
    if kind is not None:
        return encode(value, f"list({kind})" if isinstance(value, list) else kind, str)
    field = {"TensorShapeProto": "shape", "TensorProto": "tensor", "NameAttrList": "func"}[type(first).__name__]
    return protos.AttrValue(list={field: value}) if isinstance(value, list) else protos.AttrValue(**{field: value})
