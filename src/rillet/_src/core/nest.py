"""Nested structures: sequences, mappings and `attrs` classes. All else is a leaf. Mappings go in order of key."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, MappingView, Sequence
from functools import lru_cache
from typing import Any

from rillet._src.core.type_specs import CompositeTensor, DenseSpec, TypeSpec

_LEAF, _SEQUENCE, _MAPPING, _ATTRS, _CUSTOM, _COMPOSITE, _SPEC = range(7)


@lru_cache(maxsize=512)
def _kind_of_type(cls: type) -> int:
    if issubclass(cls, Mapping):
        return _MAPPING
    if issubclass(cls, Sequence | MappingView) and not issubclass(cls, str | bytes | bytearray | range):
        return _SEQUENCE
    if issubclass(cls, CompositeTensor):
        return _COMPOSITE
    if issubclass(cls, TypeSpec) and not issubclass(cls, DenseSpec):
        return _SPEC
    if hasattr(cls, "__attrs_attrs__"):
        return _ATTRS
    return _CUSTOM if hasattr(cls, "__tf_flatten__") else _LEAF


def _kind(value: Any, expand_composites: bool) -> int:
    kind = _kind_of_type(type(value))  # type: ignore[arg-type]
    return kind if kind < _COMPOSITE or expand_composites else _LEAF


def sorted_keys(mapping: Mapping[Any, Any]) -> list[Any]:
    try:
        return sorted(mapping)
    except TypeError:
        raise TypeError(f"The keys of a nested mapping must be sortable, but are {list(mapping)}.") from None


def children(value: Any, expand_composites: bool = False) -> Sequence[Any] | None:
    """The items one level down, or `None` for a leaf."""
    kind = _kind_of_type(type(value))  # type: ignore[arg-type]
    if kind == _LEAF or (kind >= _COMPOSITE and not expand_composites):
        return None
    if kind == _SEQUENCE:
        return list(value)
    if kind == _MAPPING:
        return [value[key] for key in sorted_keys(value)]
    if kind == _ATTRS:
        return [getattr(value, field.name) for field in value.__attrs_attrs__]
    if kind == _CUSTOM:
        return value.__tf_flatten__()[1]
    return [value._component_specs if kind == _SPEC else value._type_spec._to_components(value)]


def rebuild(like: Any, items: list[Any]) -> Any:
    """The inverse of `children`."""
    cls, kind = type(like), _kind(like, True)
    if kind == _SEQUENCE:
        return items if isinstance(like, MappingView) else cls(*items) if hasattr(cls, "_fields") else cls(items)
    if kind == _MAPPING:
        by_key = dict(zip(sorted_keys(like), items))
        ordered = {key: by_key[key] for key in like}
        return cls(like.default_factory, ordered) if isinstance(like, defaultdict) else cls(ordered)
    if kind == _ATTRS:
        return cls(*items)
    if kind == _CUSTOM:
        return cls.__tf_unflatten__(like.__tf_flatten__()[0], tuple(items))
    return (like if kind == _SPEC else like._type_spec)._from_components(items[0])


def static_part(value: Any) -> Any:
    """What, beside its type and its children, fixes a nested value."""
    kind = _kind(value, False)
    return tuple(sorted_keys(value)) if kind == _MAPPING else value.__tf_flatten__()[0] if kind == _CUSTOM else None


def listed(value: Any) -> list[Any]:
    """The items of an argument that is a list or tuple of things, or just one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def is_nested(seq: Any) -> bool:
    """Whether `seq` is a structure rather than a leaf."""
    return _kind(seq, False) != _LEAF


def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    """The leaves, depth first."""
    items = children(structure, expand_composites)
    if items is None:
        return [structure]
    leaves = []
    for item in items:
        if _kind_of_type(type(item)) == _LEAF:  # type: ignore[arg-type]
            leaves.append(item)
        else:
            leaves += flatten(item, expand_composites)
    return leaves


def fill(structure: Any, leaves: Iterator[Any], expand_composites: bool) -> Any:
    """`pack_sequence_as`, unchecked."""
    if type(structure) is tuple:
        return tuple([fill(item, leaves, expand_composites) for item in structure])
    items = children(structure, expand_composites)
    if items is None:
        return next(leaves)
    return rebuild(structure, [fill(item, leaves, expand_composites) for item in items])


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any], expand_composites: bool = False) -> Any:
    """A structure like `structure`, with these leaves."""
    if not is_nested(flat_sequence):
        raise TypeError(f"`flat_sequence` must be a sequence, but is a {type(flat_sequence).__name__}.")
    count = len(flatten(structure, expand_composites))
    if count != len(flat_sequence):
        raise ValueError(f"The structure {structure!r} has {count} leaves, but {len(flat_sequence)} were given.")
    return fill(structure, iter(flat_sequence), expand_composites)


def _family(value: Any) -> Any:
    """Values of one family pass the type check: any list, any mapping, or named tuples that look alike."""
    kind = _kind(value, True)
    if kind >= _COMPOSITE:
        return (value if kind == _SPEC else value._type_spec).value_type
    if kind == _SEQUENCE and hasattr(value, "_fields"):
        return type(value).__name__, value._fields
    return Mapping if kind == _MAPPING else list if isinstance(value, list) else type(value)


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True, expand_composites: bool = False) -> None:
    """Raises `ValueError` if the nesting differs, or `TypeError` if only the containers' types do."""

    def compare(first: Any, second: Any) -> None:
        mine, theirs = children(first, expand_composites), children(second, expand_composites)
        if mine is None and theirs is None:
            return
        if mine is not None and theirs is not None:
            if check_types and _family(first) != _family(second):
                raise TypeError(f"The structures differ in type: {nest1!r} and {nest2!r}.")
            if len(mine) == len(theirs) and (not check_types or static_part(first) == static_part(second)):
                for pair in zip(mine, theirs):
                    compare(*pair)
                return
        raise ValueError(f"The structures are not nested alike: {nest1!r} and {nest2!r}.")

    compare(nest1, nest2)


def map_structure(
    func: Callable[..., Any], *structure: Any, check_types: bool = True, expand_composites: bool = False, **kwargs: Any
) -> Any:
    """Applies `func` to corresponding leaves, and nests the results like the first structure."""
    if not callable(func):
        raise TypeError(f"`func` must be callable, but is {func!r}.")
    if not structure or kwargs:
        raise ValueError("Give at least one structure, and no keyword but `check_types` and `expand_composites`.")
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types, expand_composites)
    results = [func(*leaves) for leaves in zip(*[flatten(each, expand_composites) for each in structure])]
    return fill(structure[0], iter(results), expand_composites)
