"""Constants, placeholders and the ops that pass values through."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes, nest
from rillet._src.core.context import current
from rillet._src.core.conversion import convert_to_tensor, is_tensor, to_array
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.op import Op, composite, kernel
from rillet._src.core.shapes import NotStaticError, TensorShape
from rillet._src.core.specs import Array, Spec
from rillet._src.core.tensor import EagerTensor, Operand, Tensor
from rillet._src.core.type_specs import CompositeTensor


@kernel("Const", "-> dtype", shape=lambda *, value, dtype: value.shape, differentiable=False)
def const(*, value: EagerTensor, dtype: DType) -> Array:
    return value.array


@kernel("Placeholder", "-> dtype", shape=lambda *, dtype, shape: shape, differentiable=False)
def placeholder(*, dtype: DType, shape: TensorShape = TensorShape(None)) -> Array:
    raise invalid(f"a value of dtype {dtype.name} and shape {shape} must be fed.")


@composite("PlaceholderWithDefault", "dtype -> dtype", shape=lambda input, *, shape: shape)
def placeholder_with_default(input: Tensor, *, shape: TensorShape) -> Tensor:
    return identity_op(input)


@kernel("NoOp", "->")
def no_op() -> None:
    """Does nothing. In a graph, it gathers control dependencies."""


@kernel("Identity", "T -> T", shape=lambda input: input)
def identity_op(input: Array) -> Array:
    return input


@identity_op.gradient
def _identity_gradient(grad: Tensor, output: Tensor, input: Tensor) -> Tensor:
    return grad


@kernel("IdentityN", "*T -> *T", shape=lambda input: input)
def identity_n(input: list[Array]) -> list[Array]:
    """The same values as a list of tensors."""
    return input


@identity_n.gradient
def _identity_n_gradient(grad: list[Tensor], output: list[Tensor], input: list[Tensor]) -> tuple[Sequence[Tensor]]:
    return (grad,)


@kernel("StopGradient", "T -> T", shape=lambda input: input, differentiable=False)
def stop_gradient_op(input: Array) -> Array:
    return input


def _on_each_part(op: Op, value: Any, name: str | None) -> Any:
    if isinstance(value, CompositeTensor):
        return nest.map_structure(lambda part: op(part, name=name), value, expand_composites=True)
    return op(value, name=name)


def stop_gradient(input: Any, name: str | None = None) -> Any:
    """The same value, through which no gradient flows. It may be sparse, ragged or another composite."""
    return _on_each_part(stop_gradient_op, input, name)


def identity(input: Any, name: str | None = None) -> Any:
    """The same value, as a new tensor. It may be sparse, ragged or another composite."""
    return _on_each_part(identity_op, input, name)


def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = "Const") -> Tensor:
    """A tensor with this value. With `shape`, one element is repeated, or several are reshaped."""
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    if is_tensor(value) and dtype is not None and value.dtype is not dtype:
        raise TypeError(f"A tensor of dtype {dtype.name} is required, but got one of {value.dtype.name}.")
    if isinstance(value, Tensor) and not hasattr(value, "array"):
        raise TypeError(f"{value} has no value while it is traced, so it cannot be a constant. Use it as it is.")
    if isinstance(value, Operand) and shape is None and current.get().context.eager:
        return convert_to_tensor(value)  # Tapes go on following it.
    array, dtype = to_array(value, dtype)
    if shape is not None:
        sizes = TensorShape(shape).as_list()
        if array.size not in (1, np.prod(sizes)):
            raise TypeError(f"Cannot give shape {sizes} to a value of {array.size} elements.")
        array = np.full(sizes, array.reshape(()), array.dtype) if array.size == 1 else array.reshape(sizes)
    return current.get().context.constant(array, dtype, name)


def static_value(value: Any) -> Array:
    """The value of an input such as an axis, for a composite's body or a gradient rule.

    If a trace does not know it, this ends the body, which the compiler expands again when it does.
    """
    return value.spec.constant() if isinstance(value, Tensor) else np.asarray(value)


def get_static_value(tensor: Any, partial: bool = False) -> Any:
    """The value of a tensor if it is known without running a graph, else `None`."""
    if not isinstance(tensor, Tensor):
        return None if is_tensor(tensor) else tensor
    spec: Spec = tensor.spec
    try:
        return spec.constant().copy()[()]
    except NotStaticError:
        sizes = spec.value() if partial else None
        return None if sizes is None else np.frompyfunc(lambda size: size if type(size) is int else None, 1, 1)(sizes)
