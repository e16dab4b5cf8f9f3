"""Decodes and encodes the nested arguments, results and Python signatures of saved functions."""

from __future__ import annotations

import functools
import importlib
import inspect
import keyword
from collections import namedtuple
from collections.abc import Mapping
from typing import Any

import numpy as np

from rillet._src.codecs import protos, tensors
from rillet._src.core import nest
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import UnimplementedError
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.core.type_specs import CompositeTensor, TensorSpec, TypeSpec, saved_name
from rillet._src.ops import extension_types

# Each `TypeSpecClass`: the module in `ops` and the class there, and how many of the saved arguments that takes.
_SPEC_CLASSES = {
    "SPARSE_TENSOR_SPEC": ("sparse_tensor", "SparseTensorSpec", 2),
    "RAGGED_TENSOR_SPEC": ("ragged_tensor", "RaggedTensorSpec", 4),
    "VARIABLE_SPEC": ("variable", "VariableSpec", 3),
}


def decode(proto: Any) -> Any:
    """The Python value of a `StructuredValue`."""
    kind = proto.WhichOneof("kind")
    value: Any = getattr(proto, kind) if kind else None
    match kind:
        case "none_value":
            return None
        case "list_value":
            return [decode(item) for item in value.values]
        case "tuple_value":
            return tuple([decode(item) for item in value.values])
        case "dict_value":
            return {key: decode(value.fields[key]) for key in sorted(value.fields)}
        case "named_tuple_value":
            fields = tuple([pair.key for pair in value.values])
            return _named_tuple(value.name, fields)(*[decode(pair.value) for pair in value.values])
        case "tensor_spec_value" | "bounded_tensor_spec_value":
            return TensorSpec(value.shape, tensors.to_dtype(value.dtype), value.name or None)
        case "tensor_shape_value":
            return TensorShape(value)
        case "tensor_dtype_value":
            return tensors.to_dtype(value)
        case "tensor_value":
            return EagerTensor(*tensors.to_array(value))
        case "numpy_value":
            return tensors.make_ndarray(value)
        case "type_spec_value":
            return decode_spec(value)
    return value


@functools.lru_cache(maxsize=256)
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return namedtuple(name if name.isidentifier() and not keyword.iskeyword(name) else "Saved", fields, rename=True)


def spec_class(kind: str) -> Any:
    module, name, _ = _SPEC_CLASSES[kind]
    return getattr(importlib.import_module(f"rillet._src.ops.{module}"), name)


def decode_spec(proto: Any) -> Any:
    """The `TypeSpec` in a `TypeSpecProto`."""
    if proto.type_spec_class == proto.EXTENSION_TYPE_SPEC:
        return extension_types.saved_spec(proto.type_spec_class_name, decode(proto.type_state))
    kind = next((kind for kind in _SPEC_CLASSES if getattr(proto, kind) == proto.type_spec_class), None)
    if kind is None:
        name = proto.type_spec_class_name or proto.type_spec_class
        raise UnimplementedError.of(f"This saved function takes or gives a value of type {name}, which rillet lacks.")
    return spec_class(kind)(*decode(proto.type_state)[: _SPEC_CLASSES[kind][2]])


def python_signature(function_spec: Any) -> inspect.Signature | None:
    """The parameters in a `FunctionSpec`, or `None` if it has none that Python can express."""
    spec, parameter = decode(function_spec.fullargspec), inspect.Parameter
    try:
        defaults = dict(zip(reversed(spec.args), reversed(spec.defaults or ()))) | (spec.kwonlydefaults or {})
        groups = {
            parameter.POSITIONAL_OR_KEYWORD: spec.args[int(function_spec.is_method) :],
            parameter.VAR_POSITIONAL: [spec.varargs],
            parameter.KEYWORD_ONLY: spec.kwonlyargs or (),
            parameter.VAR_KEYWORD: [spec.varkw],
        }
        named = [(name, kind) for kind, names in groups.items() for name in names if name]
        return inspect.Signature([parameter(*each, default=defaults.get(each[0], parameter.empty)) for each in named])
    except (AttributeError, TypeError, ValueError):
        return None


class UnsavableError(TypeError):
    """A value that a `StructuredValue` cannot hold."""


_PLAIN_FIELDS = {bool: "bool_value", int: "int64_value", float: "float64_value", str: "string_value"}


def encode(value: Any) -> Any:
    """The `StructuredValue` of a nest. A traced tensor stands for its spec."""
    proto = protos.StructuredValue()
    _encode(proto, value)
    return proto


def _encode(proto: Any, value: Any) -> None:
    value = value.item() if isinstance(value, np.generic) else value
    value = value._type_spec if isinstance(value, CompositeTensor) else value
    if value is None:
        proto.none_value.SetInParent()
    elif field := next((field for kind, field in _PLAIN_FIELDS.items() if isinstance(value, kind)), None):
        setattr(proto, field, value)
    elif isinstance(value, EagerTensor):
        proto.tensor_value.CopyFrom(tensors.to_proto(value.array, value.dtype))
    elif isinstance(value, np.ndarray):
        proto.numpy_value.CopyFrom(tensors.make_tensor_proto(value))
    elif isinstance(value, Tensor | TensorSpec):
        spec = proto.tensor_spec_value
        spec.dtype, spec.name = (
            value.dtype.base_dtype.as_datatype_enum,
            (isinstance(value, TensorSpec) and value.name) or "",
        )
        spec.shape.CopyFrom(tensors.shape_to_proto(value.shape))
    elif isinstance(value, TensorShape):
        proto.tensor_shape_value.CopyFrom(tensors.shape_to_proto(value))
    elif isinstance(value, DType):
        proto.tensor_dtype_value = value.as_datatype_enum
    elif isinstance(value, TypeSpec):
        _encode_spec(proto.type_spec_value, value)
    else:
        _encode_container(proto, value)


def _encode_container(proto: Any, value: Any) -> None:
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        proto.named_tuple_value.name = type(value).__name__
        for key, item in zip(value._fields, value):
            _encode(proto.named_tuple_value.values.add(key=key).value, item)
    elif isinstance(value, list | tuple):
        items = proto.list_value if isinstance(value, list) else proto.tuple_value
        items.SetInParent()
        for item in value:
            _encode(items.values.add(), item)
    elif isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        proto.dict_value.SetInParent()
        for key, item in value.items():
            _encode(proto.dict_value.fields[key], item)
    else:
        raise UnsavableError(f"a saved function cannot take or give {value!r}, of type {type(value).__name__}.")


def _encode_spec(proto: Any, spec: TypeSpec) -> None:
    name: str | None = type(spec).__name__
    kind = next((kind for kind, (_, known, _) in _SPEC_CLASSES.items() if known == name), None)
    if isinstance(spec, extension_types.ExtensionTypeSpec):
        kind, name = "EXTENSION_TYPE_SPEC", saved_name(type(spec))
    if kind is None or name is None:
        hint = " without a `__name__` in its class's body" * (name is None)
        raise UnsavableError(f"a saved function cannot take or give a {spec.value_type.__name__}{hint}.")
    proto.type_spec_class, proto.type_spec_class_name = kind, name
    proto.num_flat_components = len(nest.flatten(spec, expand_composites=True))
    _encode(proto.type_state, tuple(spec._serialize()))


def encode_parameters(function_spec: Any, signature: inspect.Signature, input_signature: Any) -> None:
    """Fills a `FunctionSpec`. A default that cannot be saved becomes `None`, here and in the traces that use it."""

    def named(*kinds: Any) -> list[str]:
        return [name for name, each in signature.parameters.items() if each.kind in kinds]

    def defaults(names: list[str]) -> dict[str, Any]:
        given = {name: signature.parameters[name].default for name in names}
        return {name: if_savable(default) for name, default in given.items() if default is not parameter.empty}

    parameter = inspect.Parameter
    args, keywords = named(parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD), named(parameter.KEYWORD_ONLY)
    starred = [next(iter(named(kind)), None) for kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)]
    fields: Any = args, *starred, tuple(defaults(args).values()) or None, keywords, defaults(keywords) or None, {}
    _encode(function_spec.fullargspec, inspect.FullArgSpec(*fields))
    _encode(function_spec.input_signature, if_savable(input_signature))


def if_savable(value: Any) -> Any:
    try:
        encode(value)
    except UnsavableError:
        return None
    return value
