"""Immutable records, whose fields are declared by annotations and converted to suit them."""

from __future__ import annotations

import abc
import contextlib
import inspect
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import Tensor
from rillet._src.core.type_specs import CompositeTensor, TensorSpec, TypeSpec

_PLAIN = (int, float, bool, str, bytes, type(None))
_UNIONS = (typing.Union, types.UnionType)
_UNFINISHED = "_unfinished"


class ImmutableDict(Mapping[Any, Any]):
    """A mapping that can be hashed, as a spec's parts must be."""

    def __init__(self, items: Any) -> None:
        self._items = dict(items)

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return f"ImmutableDict({self._items})"


def _is_composite(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, CompositeTensor)


def check_annotation(name: str, kind: Any) -> None:
    if typing.get_origin(kind) in (*_UNIONS, tuple, Mapping):
        for part in typing.get_args(kind):
            check_annotation(name, part)
    elif kind not in (*_PLAIN, Tensor, DType, TensorShape, Any, ...) and not _is_composite(kind):
        raise TypeError(
            f"The field `{name}` cannot be a {kind}. It may be a tensor of any kind, a dtype, a shape, a number, "
            "a string or None, or a `tuple[...]`, `Mapping[...]` or union of those."
        )


def _converted(value: Any, kind: Any, as_spec: bool) -> Any:
    """`value` in the form that `kind` names. With `as_spec`, specs stand in the places of tensors."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        origin = Mapping if isinstance(value, Mapping) else tuple if isinstance(value, list | tuple) else None
        parts = (Any, Any if origin is Mapping else ...)
    if origin in _UNIONS:
        for part in parts:
            with contextlib.suppress(TypeError, ValueError):
                return _converted(value, part, as_spec)
    elif origin is tuple and isinstance(value, list | tuple):
        kinds = parts[:1] * len(value) if parts[1:] == (...,) else parts
        return tuple(_converted(item, part, as_spec) for item, part in zip(value, kinds, strict=True))
    elif origin is Mapping and isinstance(value, Mapping):
        return ImmutableDict(
            {_converted(k, parts[0], False): _converted(v, parts[1], as_spec) for k, v in value.items()}
        )
    elif as_spec and (kind is Tensor or _is_composite(kind)):
        if isinstance(value, TensorSpec if kind is Tensor else TypeSpec) and issubclass(value.value_type, kind):
            return value
    elif kind in (Tensor, DType, TensorShape):
        return (convert_to_tensor if kind is Tensor else kind)(value)
    elif kind is Any or (origin is None and isinstance(value, kind)):
        return value
    raise TypeError(f"it is {value!r}.")


class _Finishing(abc.ABCMeta):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        record: Any = object.__new__(cls)  # type: ignore[arg-type]
        vars(record)[_UNFINISHED] = True
        record.__init__(*args, **kwargs)
        del vars(record)[_UNFINISHED]
        record._finish()
        return record


class Record(metaclass=_Finishing):
    """Only its constructor may set its fields. They are then converted, and `__validate__` is called."""

    _holds_specs: ClassVar[bool] = False

    @classmethod
    def _field_kinds(cls) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _of(cls, fields: Any) -> Any:
        """A record with these fields as they are. No constructor sees them, since `nest` packs anything."""
        record = object.__new__(cls)
        vars(record).update(fields)
        return record

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        parameter, names = inspect.Parameter, self._field_kinds()
        defaults = {name: getattr(type(self), name) for name in names if hasattr(type(self), name)}
        signature = inspect.Signature([parameter(name, parameter.POSITIONAL_OR_KEYWORD) for name in names])
        vars(self).update(defaults | signature.bind_partial(*args, **kwargs).arguments)

    def _finish(self) -> None:
        for name, kind in self._field_kinds().items():
            if not hasattr(self, name):
                raise TypeError(f"{type(self).__name__} needs a value for its field `{name}`.")
            try:
                vars(self)[name] = _converted(getattr(self, name), kind, self._holds_specs)
            except (TypeError, ValueError) as error:
                wanted = f"{'the spec of ' * self._holds_specs}a {kind.__name__ if type(kind) is type else kind}"
                raise TypeError(f"The field `{name}` of {type(self).__name__} must be {wanted}: {error}") from None
        self.__validate__()

    def __validate__(self) -> None:
        """A subclass checks its fields here."""

    def _field_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._field_kinds()}

    def _check_settable(self, name: str) -> None:
        if _UNFINISHED not in vars(self) or name not in self._field_kinds():
            raise AttributeError(
                f"Cannot change `{name}`: only the constructor of {type(self).__name__} sets its fields."
            )

    def __setattr__(self, name: str, value: Any) -> None:
        self._check_settable(name)
        vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        self._check_settable(name)
        del vars(self)[name]

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._field_values().items())
        return f"{type(self).__name__}({fields})"
