"""Optional values, which hold what a branch saves for its gradient, and zeros for any variant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.attributes import DTypes, Shapes
from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import Array
from rillet._src.core.tensor import Tensor, boxed
from rillet._src.ops import creation


def _zeros_like(x: Array) -> Array:
    """Zeros for numbers, strings and variants. A variant with no notion of zero becomes the empty one, `None`."""
    if not x.dtype.hasobject or all(isinstance(item, bytes) for item in x.flat):
        return creation.zero_array(x.shape, x.dtype)
    return np.array([item.zeros_like() if hasattr(item, "zeros_like") else None for item in x.flat], object).reshape(
        x.shape
    )


@kernel("_ZerosLikeVariant", "variant -> variant", shape=lambda x: x, differentiable=False)
def zeros_like(x: Array) -> Array:
    return _zeros_like(x)


class OptionalValue:
    """Some arrays, or nothing."""

    def __init__(self, components: Sequence[Array] | None) -> None:
        self.components = components

    def zeros_like(self) -> OptionalValue:
        return self if self.components is None else OptionalValue(list(map(_zeros_like, self.components)))

    def __add__(self, other: OptionalValue | None) -> OptionalValue:
        if other is None or other.components is None:
            return self
        if self.components is None:
            return other
        if [x.shape for x in self.components] != [y.shape for y in other.components]:
            raise invalid("cannot add optional values of different shapes.")
        return OptionalValue([np.asarray(x + y, x.dtype) for x, y in zip(self.components, other.components)])

    __radd__ = __add__


def _components(optional: Array) -> Sequence[Array] | None:
    found = optional[()]
    if not isinstance(found, OptionalValue):
        raise invalid(f"the input must hold one optional value, but holds {found!r}.")
    return found.components


@kernel("OptionalFromValue", "*Toutput_types -> optional: variant", shape=lambda components: ())
def optional_from_value(components: list[Array]) -> Array:
    return boxed(OptionalValue(components))


@optional_from_value.gradient
def _from_value_gradient(grad: Tensor, output: Tensor, components: list[Tensor]) -> tuple[list[Tensor]]:
    types, shapes = [x.dtype for x in components], [x.shape for x in components]
    return (optional_get_value(grad, output_types=types, output_shapes=shapes),)


@kernel("OptionalNone", "-> optional: variant", shape=lambda: (), differentiable=False)
def optional_none() -> Array:
    return boxed(OptionalValue(None))


@kernel("OptionalHasValue", "variant -> has_value: bool", shape=lambda optional: (), differentiable=False)
def optional_has_value(optional: Array) -> bool:
    return _components(optional) is not None


def check_components(components: Sequence[Array], output_types: DTypes, output_shapes: Shapes) -> Sequence[Array]:
    fits = (
        x.dtype == d.numpy and s.is_compatible_with(TensorShape.of(x.shape))
        for x, d, s in zip(components, output_types, output_shapes)
    )
    if len(components) != len(output_types) or not all(fits):
        held = [f"{dtypes.of_numpy(x.dtype).name}{list(x.shape)}" for x in components]
        raise invalid(f"the value holds {held}, but types {output_types} and shapes {output_shapes} are asked for.")
    return components


@kernel(
    "OptionalGetValue", "variant -> components: *output_types", shape=lambda optional, **attrs: attrs["output_shapes"]
)
def optional_get_value(optional: Array, *, output_types: DTypes, output_shapes: Shapes) -> Sequence[Array]:
    components = _components(optional)
    if components is None:
        raise invalid("the optional has no value.")
    return check_components(components, output_types, output_shapes)


@optional_get_value.gradient
def _get_value_gradient(grad: list[Any], output: list[Tensor], optional: Tensor, **attrs: Any) -> Tensor:
    return optional_from_value([creation.zeros_like(y) if g is None else g for g, y in zip(grad, output)])
