"""The string and sparse functions that only TensorFlow 1 has."""

from __future__ import annotations

from typing import Any

from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import Tensor
from rillet._src.ops import creation, sparse_layout, strings
from rillet._src.ops.ragged_tensor import RaggedTensor
from rillet._src.ops.sparse_tensor import SparseTensor, as_sparse


def string_split(
    source: Any,
    sep: Any = None,
    skip_empty: bool = True,
    delimiter: Any = None,
    result_type: str = "SparseTensor",
    name: str | None = None,
) -> Any:
    """Splits a vector of strings at each byte of `sep`, by default a space. An empty `sep` gives single bytes."""
    if result_type not in ("SparseTensor", "RaggedTensor") or not (sep is None or delimiter is None):
        raise ValueError("`result_type` must be 'SparseTensor' or 'RaggedTensor', and `delimiter` excludes `sep`.")
    sep = next(given for given in (sep, delimiter, " ") if given is not None)
    tokens = SparseTensor(*strings.split_on_any(source, sep, skip_empty, name=name))
    return tokens if result_type == "SparseTensor" else RaggedTensor.from_sparse(tokens)


def sparse_to_dense(
    sparse_indices: Any,
    output_shape: Any,
    sparse_values: Any,
    default_value: Any = None,
    validate_indices: bool = True,
    name: str | None = None,
) -> Tensor:
    """A tensor with `sparse_values`, or one such value, at the indices, and `default_value` or zero elsewhere."""
    values = convert_to_tensor(sparse_values)
    default = creation.zero(values.dtype) if default_value is None else default_value
    return sparse_layout.to_dense_op(sparse_indices, output_shape, values, default, validate_indices, name=name)


def convert_to_tensor_or_sparse_tensor(value: Any, dtype: Any = None, name: str | None = None) -> Any:
    """`convert_to_tensor`, but what is sparse stays so."""
    if not isinstance(value, SparseTensor) and type(value).__name__ != "SparseTensorValue":
        return convert_to_tensor(value, dtype, name=name)
    sparse = as_sparse(value)
    if dtype is not None and sparse.dtype != dtype:
        raise RuntimeError(f"A sparse tensor of dtype {dtype!r} is required, but got one of {sparse.dtype!r}.")
    return sparse
