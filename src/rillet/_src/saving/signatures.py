"""Signatures: functions from named tensors to named tensors, and the messages that describe them to a server."""

from __future__ import annotations

import keyword
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rillet._src.codecs import protos, tensors
from rillet._src.core import dtypes, nest
from rillet._src.core.context import runtime, using
from rillet._src.core.sharing import Lock
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.core.type_specs import CompositeTensor, DenseSpec, TensorSpec, TypeSpec
from rillet._src.graph.function import trace
from rillet._src.graph.nodes import Operation
from rillet._src.graph.scopes import get_default_graph
from rillet._src.ops.sparse_tensor import SparseTensor
from rillet._src.runtime.concrete import ConcreteFunction
from rillet._src.saving import names, structures
from rillet._src.saving.objects import LoadedFunction, Parts
from rillet._src.saving.pruned_model import components


def identifiers(texts: Sequence[str]) -> list[str]:
    """A distinct Python name for each text, spelt as TensorFlow spells it."""
    found: list[str] = []
    for text in texts:
        name = re.sub(r"\W", "_", text)
        name = name if name[:1].isalpha() and not keyword.iskeyword(name) else f"arg_{name}"
        found.append(name if name not in found else f"{name}_{len(found)}")
    return found


def input_names(concrete: ConcreteFunction) -> list[str]:
    """A name for each tensor that a function takes."""
    if isinstance(concrete, LoadedFunction) and len(concrete._keywords) == len(concrete._inputs):
        return list(concrete._keywords)
    return [spec.name or tensor.op.name for (_, spec), tensor in zip(concrete._inputs, concrete.function.inputs)]


def only_concrete(function: Any) -> ConcreteFunction | None:
    """The one trace that a function stands for, if it stands for one."""
    if isinstance(function, ConcreteFunction):
        return function
    if getattr(function, "input_signature", None) is not None:
        return function.get_concrete_function()
    traces: Any = getattr(function, "concrete_functions", ())
    return traces[0] if len(traces) == 1 else None


def as_signature(key: str, function: Any) -> LoadedFunction:
    """A function that takes its tensors by name, and returns a flat dict."""
    concrete = only_concrete(function)
    if concrete is None:
        raise ValueError(
            f"The signature {key!r} must be a concrete function, or a `function` with an `input_signature`, "
            f"but is {function!r}."
        )
    keywords, specs = input_names(concrete), [spec for _, spec in concrete._inputs]
    if not all(isinstance(spec, TensorSpec) for spec in specs):
        raise ValueError(f"The signature {key!r} takes a variable, but a signature takes only tensors.")
    if len(set(keywords)) < len(keywords):
        raise ValueError(f"The inputs of the signature {key!r} need names of their own, but have {keywords}.")
    parameters = identifiers(keywords)
    order = sorted(range(len(specs)), key=parameters.__getitem__)
    outputs = _named_outputs(key, concrete.structured_outputs)
    inner = flat = concrete.function
    is_in_order = order == sorted(order) and isinstance(concrete.structured_outputs, Mapping)
    if not (is_in_order and isinstance(concrete, LoadedFunction)):  # Else each save would add a layer.

        def call(*given: Tensor) -> list[Tensor]:
            results = concrete._nested(
                inner.call([*(given[order.index(i)] for i in range(len(order))), *inner.captures])
            )
            return nest.flatten(_named_outputs(key, results), expand_composites=True)

        with using(runtime()):
            flat = trace(call, [specs[i].input_spec() for i in order], f"signature_wrapper_{inner.name}")
    arguments = {parameters[i]: TensorSpec(specs[i].shape, specs[i].dtype, keywords[i]) for i in order}
    signature = LoadedFunction(lambda: Parts(flat, ((), arguments), outputs), Lock(), [keywords[i] for i in order])
    if isinstance(concrete, LoadedFunction):
        signature._method, signature._given_defaults = concrete._method, concrete._given_defaults
    return signature


def _named_outputs(key: str, result: Any) -> dict[str, Any]:
    result = result._asdict() if hasattr(result, "_asdict") else result
    if not isinstance(result, Mapping):
        result = {f"output_{i}": x for i, x in enumerate(nest.listed(result))}
    for name, value in result.items():
        if not isinstance(name, str) or not isinstance(value, Tensor | CompositeTensor | TypeSpec | None):
            raise ValueError(
                f"The signature {key!r} must return a tensor, a flat list of them, or a flat dict of them by name, "
                f"but returns {value!r} as {name!r}."
            )
    return {name: value for name, value in result.items() if value is not None}


def build_tensor_info(tensor: Any) -> Any:
    """The `TensorInfo` of a graph's tensor, which may be sparse or ragged."""
    if isinstance(tensor, Operation):
        return protos.TensorInfo(name=tensor.name, tensor_shape={"unknown_rank": True})
    if any(isinstance(leaf, EagerTensor) for leaf in nest.flatten(tensor, expand_composites=True)):
        raise RuntimeError("Only the tensors of a graph have a TensorInfo.")
    if isinstance(tensor, CompositeTensor) and not isinstance(tensor, SparseTensor):
        parts = map(build_tensor_info, nest.flatten(tensor, expand_composites=True))
        spec = structures.encode(tensor._type_spec).type_spec_value
        return protos.TensorInfo(composite_tensor={"type_spec": spec, "components": parts})
    info = protos.TensorInfo(dtype=tensor.dtype.as_datatype_enum, tensor_shape=tensors.shape_to_proto(tensor.shape))
    if isinstance(tensor, SparseTensor):
        for part in "values", "indices", "dense_shape":
            setattr(info.coo_sparse, f"{part}_tensor_name", getattr(tensor, part).name)
    else:
        info.name = tensor.name
    return info


def get_tensor_from_tensor_info(tensor_info: Any, graph: Any = None, import_scope: str | None = None) -> Any:
    """The tensor that a `TensorInfo` names."""
    graph, prefix = graph or get_default_graph(), f"{import_scope}/" if import_scope else ""
    parts = [graph.get_tensor_by_name(prefix + name) for name in components(tensor_info).values()]
    if tensor_info.HasField("composite_tensor"):
        return nest.pack_sequence_as(structures.decode_spec(tensor_info.composite_tensor.type_spec), parts, True)
    return SparseTensor(*parts) if tensor_info.HasField("coo_sparse") else parts[0]


def build_signature_def(
    inputs: Any = None, outputs: Any = None, method_name: str | None = None, defaults: Any = None
) -> Any:
    """A `SignatureDef`, from `TensorInfo` messages by key."""
    signature = protos.SignatureDef(method_name=method_name)
    for field, infos in (signature.inputs, inputs), (signature.outputs, outputs):
        for key, info in (infos or {}).items():
            field[key].CopyFrom(protos.adopt(protos.TensorInfo, info))
    for key, value in (defaults or {}).items():
        signature.defaults[key].CopyFrom(tensors.to_proto(value.array, value.dtype))
    return signature


def signature_def(inputs: Any, outputs: Any, method_name: str, defaults: Any = None) -> Any:
    infos = [{key: build_tensor_info(x) for key, x in side.items() if x is not None} for side in (inputs, outputs)]
    return build_signature_def(infos[0], infos[1], method_name, defaults)


def predict_signature_def(inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Any:
    """A signature from any tensors to any others."""
    if not inputs or not outputs:
        raise ValueError("A prediction signature needs both inputs and outputs.")
    return signature_def(inputs, outputs, names.PREDICT_METHOD_NAME)


def regression_signature_def(examples: Any, predictions: Any) -> Any:
    """A signature from serialized examples to numbers."""
    outputs = {names.REGRESS_OUTPUTS: predictions}
    return _checked(examples, outputs, names.REGRESS_METHOD_NAME, "string examples and float32 predictions")


def classification_signature_def(examples: Any, classes: Any, scores: Any) -> Any:
    """A signature from serialized examples to classes, their scores, or both."""
    outputs = {names.CLASSIFY_OUTPUT_CLASSES: classes, names.CLASSIFY_OUTPUT_SCORES: scores}
    return _checked(
        examples, outputs, names.CLASSIFY_METHOD_NAME, "string examples, and string classes or float32 scores"
    )


def _checked(examples: Any, outputs: Any, method_name: str, needs: str) -> Any:
    signature = signature_def({"inputs": examples}, outputs, method_name)
    if not is_valid_signature(signature):
        raise ValueError(f"The method {method_name} needs {needs}, but got {examples!r} and {outputs}.")
    return signature


def is_valid_signature(signature_def: Any) -> bool:
    """Whether TensorFlow Serving can serve a `SignatureDef`."""
    if signature_def is None or not signature_def.inputs or not signature_def.outputs:
        return False
    if signature_def.method_name == names.PREDICT_METHOD_NAME:
        return True
    text, number = dtypes.string.as_datatype_enum, dtypes.float32.as_datatype_enum
    allowed = {
        names.REGRESS_METHOD_NAME: {names.REGRESS_OUTPUTS: number},
        names.CLASSIFY_METHOD_NAME: {names.CLASSIFY_OUTPUT_CLASSES: text, names.CLASSIFY_OUTPUT_SCORES: number},
    }.get(signature_def.method_name, {})
    given = [{key: side[key].dtype for key in side} for side in (signature_def.inputs, signature_def.outputs)]
    return given[0] == {"inputs": text} and given[1].items() <= allowed.items()


def with_shapes(outputs: Any, expected: Any) -> Any:
    """The results of a call, told what the function's signature knows of their shapes."""
    for tensor, known in zip(*(nest.flatten(each, expand_composites=True) for each in (outputs, expected))):
        if isinstance(known, Tensor | DenseSpec) and tensor.shape.is_compatible_with(known.shape):
            tensor.set_shape(known.shape)
    return outputs
