"""The arithmetic of gradients, which are tensors, `IndexedSlices` or tensor lists."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.specs import Spec
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.ops import arithmetic, casting, creation, joining, variables
from rillet._src.ops.indexed_slices import IndexedSlices

Gradient: TypeAlias = Tensor | IndexedSlices


def dense(grad: Any) -> Tensor:
    return convert_to_tensor(grad)


def add(first: Gradient, second: Gradient) -> Gradient:
    if isinstance(first, IndexedSlices) and isinstance(second, IndexedSlices):
        dtype = first.indices.dtype if first.indices.dtype is second.indices.dtype else dtypes.int64
        indices = joining.concat([casting.cast(first.indices, dtype), casting.cast(second.indices, dtype)], 0)
        return IndexedSlices(joining.concat([first.values, second.values], 0), indices, first.dense_shape)
    if first.dtype is dtypes.variant:
        return arithmetic.add_n([first, second])
    return dense(first) + dense(second)


def gradient_spec(spec: Spec) -> Spec:
    """What is known of the gradient of a tensor. That of a handle is like its variable."""
    if spec.dtype is dtypes.resource:
        if spec.contents is None:
            raise LookupError("Cannot differentiate by a resource that is not known to be a variable.")
        spec = spec.contents
    return Spec(spec.dtype.base_dtype, spec.dims, spec.contents)


def value_of(tensor: Tensor) -> Tensor:
    """The tensor itself, or the value of the variable whose handle it is."""
    is_handle = tensor.dtype is dtypes.resource
    return variables.read(tensor, dtype=gradient_spec(tensor.spec).dtype) if is_handle else tensor


def zeros_like(tensor: Tensor) -> Tensor:
    return creation.zeros_like(value_of(tensor))


def ones_like(tensor: Tensor) -> Tensor:
    if type(tensor) is EagerTensor and not tensor.array.ndim and tensor.dtype.is_floating:
        return EagerTensor(np.array(1, tensor.array.dtype), tensor.dtype)  # The usual seed, without dispatch.
    return creation.ones_like(value_of(tensor))
