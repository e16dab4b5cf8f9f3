"""The nesting of elements. Unlike elsewhere, a list in an element is a tensor and not a level of nesting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rillet._src.core import nest
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import Tensor
from rillet._src.core.type_specs import CompositeTensor, TensorSpec, TypeSpec
from rillet._src.ops.sparse_tensor import SparseTensor, SparseTensorSpec

_READY = Tensor, CompositeTensor


class NoneTensorSpec(TypeSpec):
    """The spec of a `None` in an element."""

    value_type = type(None)
    _component_specs = ()

    def _serialize(self) -> tuple[Any, ...]:
        return ()

    def _to_components(self, value: Any) -> tuple[Any, ...]:
        return ()

    def _from_components(self, components: Any) -> None:
        return None


class HolderSpec(TypeSpec):
    """The spec of a dataset, an iterator or an optional: one scalar tensor, which holds elements."""

    _dtype: Any

    def __init__(self, element_spec: Any) -> None:
        self.element_spec = element_spec

    @classmethod
    def from_value(cls, value: Any) -> Any:
        return cls(value.element_spec)

    @property
    def _component_specs(self) -> TensorSpec:
        return TensorSpec((), self._dtype)

    def _serialize(self) -> tuple[Any, ...]:
        return (self.element_spec,)

    def _pair_with(self, other: Any, join_shapes: Any) -> Any:
        if type(self) is not type(other):
            return None
        if self.element_spec is None or other.element_spec is None:  # That of an optional which is always empty.
            return self if self == other else None
        common = paired(self.element_spec, other.element_spec, lambda a, b: a._pair_with(b, join_shapes))
        return None if common is None else type(self)(common)

    def _to_components(self, value: Any) -> Tensor:
        return value._handle

    def _from_components(self, components: Any) -> Any:
        return self.value_type(components, self.element_spec)

    def __hash__(self) -> int:
        return hash(tuple(nest.flatten(self.element_spec)))


class Described:
    """TensorFlow 1's views of an `element_spec`."""

    element_spec: Any
    _handle: Tensor

    def __init__(self, handle: Tensor, element_spec: Any) -> None:
        self._handle, self.element_spec = handle, element_spec

    @property
    def output_types(self) -> Any:
        return nest.map_structure(lambda spec: spec.dtype, self.element_spec)

    @property
    def output_shapes(self) -> Any:
        return nest.map_structure(lambda spec: spec.shape, self.element_spec)

    @property
    def output_classes(self) -> Any:
        return nest.map_structure(lambda spec: spec.value_type, self.element_spec)


def up_to(shallow: Any, value: Any) -> list[Any]:
    """The part of `value` at each leaf of `shallow`. A lone value stands for all of them."""
    items = nest.children(shallow)
    if items is None:
        return [value]
    parts = nest.children(value)
    if parts is not None and (len(parts) != len(items) or nest.static_part(value) != nest.static_part(shallow)):
        raise TypeError(f"{value!r} must be nested like {shallow!r}.")
    return [leaf for pair in zip(items, parts or [value] * len(items)) for leaf in up_to(*pair)]


def from_legacy(types: Any, shapes: Any, classes: Any = None) -> Any:
    leaves = zip(up_to(types, shapes), nest.flatten(types), up_to(types, classes))
    specs = [(SparseTensorSpec if kind is SparseTensor else TensorSpec)(shape, dtype) for shape, dtype, kind in leaves]
    return nest.pack_sequence_as(types, specs)


def paired(first: Any, second: Any, join: Callable[[Any, Any], Any]) -> Any:
    """`join` of each pair of specs, or `None` if they are nested differently or one pair gives `None`."""
    try:
        specs = nest.map_structure(join, first, second)
    except (TypeError, ValueError):
        return None
    return None if any(spec is None for spec in nest.flatten(specs)) else specs


def common_spec(first: Any, second: Any, what: str) -> Any:
    """The spec that covers both."""
    if type(first) is type(second) is TensorSpec and first.dtype is second.dtype:
        return TensorSpec(first.shape.most_specific_compatible_shape(second.shape), first.dtype)
    common = paired(first, second, lambda a, b: a.most_specific_common_supertype([b]))
    if common is None:
        raise TypeError(f"{what} must have the same nesting and dtypes, but are {first} and {second}.")
    return common


def normalized(value: Any, spec: Any = None) -> Any:
    """`value` with tensors for leaves. `spec`, if given, supplies their dtypes."""
    if value is None or isinstance(value, _READY):
        return value
    items = None if isinstance(spec, TypeSpec) else nest.children(value)
    if items is None or (spec is None and isinstance(value, list)):
        return convert_to_tensor(value, dtype_hint=getattr(spec, "dtype", None))
    specs = nest.children(spec) or ()
    if not specs or len(specs) != len(items) or nest.static_part(spec) != nest.static_part(value):
        return nest.rebuild(value, list(map(normalized, items)))
    return nest.rebuild(spec, list(map(normalized, items, specs)))


def spec_of(element: Any) -> Any:
    if isinstance(element, Tensor):
        return TensorSpec(element.shape, element.dtype.base_dtype)
    if (items := nest.children(element)) is not None:
        return nest.rebuild(element, list(map(spec_of, items)))
    return NoneTensorSpec() if element is None else element._type_spec


def tensors_of(element: Any) -> list[Tensor]:
    if isinstance(element, Tensor):
        return [element]
    if isinstance(element, Described):
        return [element._handle]
    return [leaf for leaf in nest.flatten(element, expand_composites=True) if leaf is not None]


def tensor_specs(spec: Any) -> list[TensorSpec]:
    return [spec] if type(spec) is TensorSpec else nest.flatten(spec, expand_composites=True)


def packed(spec: Any, tensors: Sequence[Any]) -> Any:
    """The element that these tensors make up."""
    return tensors[0] if type(spec) is TensorSpec else nest.fill(spec, iter(tensors), True)


def packer(spec: Any) -> Callable[[Sequence[Any]], Any]:
    """`packed` for one spec, made quick for the usual ones."""
    if type(spec) is TensorSpec:
        return lambda tensors: tensors[0]
    if type(spec) in (tuple, dict) and all(type(item) is TensorSpec for item in nest.children(spec) or ()):
        if type(spec) is tuple:
            return tuple
        places = [(key, nest.sorted_keys(spec).index(key)) for key in spec]
        return lambda tensors: {key: tensors[place] for key, place in places}
    return lambda tensors: packed(spec, tensors)
