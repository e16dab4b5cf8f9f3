"""Decodes the nested arguments, results and Python signatures of saved functions."""

from __future__ import annotations

import functools
import importlib
import inspect
import keyword
from collections import namedtuple
from typing import Any

from rillet._src.codecs import tensors
from rillet._src.core.errors import UnimplementedError
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import EagerTensor
from rillet._src.core.type_specs import TensorSpec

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
