"""Descriptions of the values that functions take, and values that are made of several tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import Spec, dims_of
from rillet._src.core.tensor import Tensor

NAMED_SPECS: dict[str, Any] = {}  # Classes of specs, by the names that files know them by.


class TypeSpec:
    """The static part of a value: all but its tensors' elements.

    A subclass gives `_serialize`, a tuple of its constructor's arguments, from which comparisons follow.
    """

    __slots__ = ()

    @property
    def value_type(self) -> type:
        raise NotImplementedError

    @property
    def _component_specs(self) -> Any:
        raise NotImplementedError

    def _serialize(self) -> tuple[Any, ...]:
        raise NotImplementedError

    @classmethod
    def _deserialize(cls, serialization: Sequence[Any]) -> Any:
        return cls(*serialization)

    def _to_components(self, value: Any) -> Any:
        raise NotImplementedError

    def _from_components(self, components: Any) -> Any:
        raise NotImplementedError

    def _pair_with(self, other: Any, join_shapes: Any) -> Any:
        """The spec whose shapes are `join_shapes` of both specs' shapes, or `None` if anything else differs."""

        def join(mine: Any, theirs: Any) -> Any:
            if type(mine) is not type(theirs):
                raise ValueError
            if isinstance(mine, TensorShape):
                return join_shapes(mine, theirs)
            if isinstance(mine, TypeSpec):
                return mine._deserialize(join(mine._comparable(), theirs._comparable()))
            if isinstance(mine, tuple):
                return tuple(join(a, b) for a, b in zip(mine, theirs, strict=True))
            if isinstance(mine, Mapping) and mine.keys() == theirs.keys():
                return type(theirs)({key: join(mine[key], theirs[key]) for key in mine})
            if mine != theirs:
                raise ValueError
            return mine

        try:
            return join(self, other)
        except ValueError:
            return None

    def _comparable(self) -> tuple[Any, ...]:
        return self._serialize()

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        return self._pair_with(_as_spec(spec_or_value), TensorShape.merge_with) is not None

    def most_specific_common_supertype(self, others: Sequence[Any]) -> Any:
        common: Any = self
        for other in others:
            common = common and common._pair_with(other, TensorShape.most_specific_compatible_shape)
        return common

    def most_specific_compatible_type(self, other: Any) -> Any:
        common = self.most_specific_common_supertype([other])
        if common is None:
            raise ValueError(f"No type is compatible with both {self} and {other}.")
        return common

    def is_subtype_of(self, other: Any) -> bool:
        common = self.most_specific_common_supertype([other])
        return common is not None and common._comparable() == other._comparable()

    def __eq__(self, other: Any) -> bool:
        return type(self) is type(other) and self._serialize() == other._serialize()

    def __hash__(self) -> int:
        return hash(self._serialize())

    def __reduce__(self) -> tuple[Any, ...]:
        return self._deserialize, (self._serialize(),)

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self._serialize()}"


class DenseSpec(TypeSpec):
    """What the specs of tensors and of variables share. Each stands for one input of a graph."""

    __slots__ = ("dtype", "name", "shape")

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> None:
        self.shape = shape if type(shape) is TensorShape else TensorShape(shape)
        self.dtype, self.name = dtype if type(dtype) is dtypes.DType else dtypes.as_dtype(dtype), name

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.name

    def _comparable(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, None

    def input_spec(self) -> Spec:
        return Spec(self.dtype, dims_of(self.shape))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype!r}, name={self.name!r})"


class TensorSpec(DenseSpec):
    """A tensor's dtype, and its shape as far as that is fixed."""

    __slots__ = ()

    @property
    def value_type(self) -> type:
        return Tensor

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> TensorSpec:
        if not isinstance(tensor, Tensor):
            raise ValueError(f"`tensor` must be a tensor, but is a {type(tensor).__name__}.")
        return cls(tensor.shape, tensor.dtype, name)

    @classmethod
    def from_spec(cls, spec: Any, name: str | None = None) -> TensorSpec:
        return cls(spec.shape, spec.dtype, name or spec.name)

    def is_subtype_of(self, other: Any) -> bool:
        return isinstance(other, TensorSpec) and self.dtype is other.dtype and self.shape.is_subtype_of(other.shape)

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        return self.dtype.is_compatible_with(spec_or_tensor.dtype) and self.shape.is_compatible_with(
            spec_or_tensor.shape
        )


class CompositeTensor:
    """A value made of tensors, which passes through functions and control flow as those tensors.

    A subclass either overrides `_type_spec`, or names in `_fields` the attributes that its constructor takes.
    """

    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]] = ()

    @property
    def _type_spec(self) -> TypeSpec:
        parts = [getattr(self, field) for field in self._fields]
        return FieldsSpec(type(self), tuple(None if part is None else type_spec_from_value(part) for part in parts))


class FieldsSpec(TypeSpec):
    """The spec of a composite tensor that is no more than its fields. Those that are `None` are no components."""

    def __init__(self, value_type: Any, fields: tuple[TypeSpec | None, ...]) -> None:
        self._value_type, self._specs = value_type, fields

    @property
    def value_type(self) -> type:
        return self._value_type

    @property
    def _component_specs(self) -> Any:
        return tuple(spec for spec in self._specs if spec is not None)

    def _serialize(self) -> tuple[Any, ...]:
        return self._value_type, self._specs

    def _to_components(self, value: Any) -> Any:
        return tuple(getattr(value, field) for field, spec in zip(value._fields, self._specs) if spec is not None)

    def _from_components(self, components: Any) -> Any:
        remaining = iter(components)
        return self._value_type(*[None if spec is None else next(remaining) for spec in self._specs])


def type_spec_from_value(value: Any) -> TypeSpec:
    """The spec that describes `value` most exactly."""
    spec = getattr(value, "_type_spec", None)
    if isinstance(spec, TypeSpec):
        return spec
    try:
        return TensorSpec.from_tensor(convert_to_tensor(value))
    except (TypeError, ValueError) as error:
        raise TypeError(f"A {type(value).__name__} has no TypeSpec: {error}") from None


def saved_name(cls: type) -> str | None:
    """The name that files know a class of specs by, if it has one."""
    return vars(cls).get("_saved_name")


def name_spec(name: str, cls: Any) -> Any:
    """Gives a class of specs its name in files. A later class takes the name over, as when a cell is run again."""
    NAMED_SPECS[name], cls._saved_name = cls, name
    return cls


def _as_spec(spec_or_value: Any) -> TypeSpec:
    return spec_or_value if isinstance(spec_or_value, TypeSpec) else type_spec_from_value(spec_or_value)
