"""`ExtensionType`: a user's own kind of composite tensor, declared by its fields."""

from __future__ import annotations

import contextlib
import functools
import typing
from collections.abc import Sequence
from typing import Any, ClassVar

from rillet._src.core import nest
from rillet._src.core.fields import Record, check_annotation
from rillet._src.core.tensor import Tensor
from rillet._src.core.type_specs import NAMED_SPECS, CompositeTensor, TypeSpec, name_spec, type_spec_from_value
from rillet._src.ops import logic, reductions, shaping


def _is_component(leaf: Any) -> bool:
    return isinstance(leaf, Tensor | CompositeTensor)


class ExtensionTypeSpec(Record, TypeSpec):
    """The base of each extension type's `Spec`, which has the same fields, with specs in the places of tensors."""

    _holds_specs = True
    value_type: ClassVar[Any]

    @classmethod
    def _field_kinds(cls) -> dict[str, Any]:
        return cls.value_type._field_kinds()

    @classmethod
    def from_value(cls, value: ExtensionType) -> Any:
        def described(leaf: Any) -> Any:
            return type_spec_from_value(leaf) if _is_component(leaf) else leaf

        return cls._of(nest.map_structure(described, value._field_values()))

    def _serialize(self) -> tuple[Any, ...]:
        return tuple(self._field_values().items())

    @classmethod
    def _deserialize(cls, serialization: Sequence[Any]) -> Any:
        spec = cls._of(serialization)
        spec._finish()
        return spec

    def _leaves(self, record: Record) -> list[Any]:
        return nest.flatten(list(record._field_values().values()))

    @property
    def _component_specs(self) -> Any:
        return tuple(leaf for leaf in self._leaves(self) if isinstance(leaf, TypeSpec))

    def _to_components(self, value: Any) -> Any:
        pairs = zip(self._leaves(self), self._leaves(value), strict=True)
        return tuple(leaf for spec, leaf in pairs if isinstance(spec, TypeSpec))

    def _from_components(self, components: Any) -> Any:
        remaining, fields = iter(components), self._field_values()
        leaves = [next(remaining) if isinstance(leaf, TypeSpec) else leaf for leaf in self._leaves(self)]
        value = self.value_type._of(zip(fields, nest.pack_sequence_as(list(fields.values()), leaves)))
        if not all(map(_is_component, components)):  # Then it cannot describe itself.
            vars(value)["_type_spec"] = self
        return value


class ExtensionType(Record, CompositeTensor):
    """An immutable value whose annotated fields hold tensors, and plain values that a trace is specialised to.

    A subclass may define `__init__`, `__validate__`, and a class `Spec` with more members for its spec.
    To pass through a SavedModel it needs a `__name__` in its body.
    """

    Spec: ClassVar[Any]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        own = vars(vars(cls)["Spec"]) if "Spec" in vars(cls) else {}
        members = {name: member for name, member in own.items() if name not in ("__dict__", "__weakref__")}
        members |= {"value_type": cls, "__module__": cls.__module__, "__qualname__": f"{cls.__qualname__}.Spec"}
        cls.Spec = type(f"{cls.__name__}.Spec", (ExtensionTypeSpec,), members)
        with contextlib.suppress(NameError):  # An annotation may name a class that is defined later.
            cls._field_kinds()
        if "__name__" in vars(cls):
            name_spec(f"{vars(cls)['__name__']}.Spec", cls.Spec)

    @classmethod
    def _field_kinds(cls) -> dict[str, Any]:
        if "_kinds" not in vars(cls):
            hints = typing.get_type_hints(cls, localns={cls.__name__: cls})
            kinds = {name: kind for name, kind in hints.items() if typing.get_origin(kind) is not ClassVar}
            for name, kind in kinds.items():
                check_annotation(name, kind)
            cls._kinds = kinds  # type: ignore[attr-defined]
        return vars(cls)["_kinds"]

    @functools.cached_property
    def _type_spec(self) -> TypeSpec:
        return self.Spec.from_value(self)

    def __eq__(self, other: object) -> Any:
        """`False` if the specs differ, and else a scalar tensor."""
        if not isinstance(other, ExtensionType) or not self._type_spec.is_compatible_with(other):
            return False
        same = []
        for mine, theirs in zip(nest.flatten(self, True), nest.flatten(other, True)):
            # Sizes that are unknown may differ, and must neither broadcast nor fail.
            flat = [shaping.reshape(tensor, [-1]) for tensor in (mine, theirs)]
            for a, b in flat, (shaping.shape(mine), shaping.shape(theirs)):
                same.append(reductions.reduce_all(a[: shaping.size(b)] == b[: shaping.size(a)]))
            same.append(logic.equal(shaping.rank(mine), shaping.rank(theirs)))
        return reductions.reduce_all(same) if same else True

    def __ne__(self, other: object) -> Any:
        same = self == other
        return logic.logical_not(same) if isinstance(same, Tensor) else not same

    __hash__ = None  # type: ignore[assignment]


def saved_spec(name: str, fields: Sequence[tuple[str, Any]]) -> TypeSpec:
    """The spec of a saved extension type. If this program defines none of that name, a plain one stands for it."""
    return (NAMED_SPECS.get(name) or _anonymous_spec(name, tuple(dict(fields))))._deserialize(fields)


@functools.cache
def _anonymous_spec(name: str, fields: tuple[str, ...]) -> Any:
    value_type: Any = type("AnonymousExtensionType", (ExtensionType,), {"__annotations__": dict.fromkeys(fields, Any)})
    value_type.Spec._saved_name = name
    return value_type.Spec
