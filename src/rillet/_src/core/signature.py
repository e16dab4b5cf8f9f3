"""An op's inputs, attributes and outputs, and the binding of a call's arguments to them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rillet._src.core import dtypes, limits
from rillet._src.core.attributes import KINDS
from rillet._src.core.conversion import convert_to_tensor, holds_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.tensor import Tensor

_FIXED = {dtype.name: dtype for dtype in (*dtypes.NUMBERS, *dtypes.QUANTIZED)}
_FIXED.update(bool=dtypes.bool_, string=dtypes.string, resource=dtypes.resource, variant=dtypes.variant)


class Arg(NamedTuple):
    """An input or output: `T`, `int32`, `N*T` (a list of one type), `*Ts` (a list of any types) or `ref T`."""

    name: str
    dtype: DType | None
    type_attr: str | None
    number_attr: str | None
    type_list_attr: str | None
    is_ref: bool

    @staticmethod
    def parse(name: str, text: str) -> Arg:
        is_ref = text.startswith("ref ")
        number, star, kind = text.removeprefix("ref ").rpartition("*")
        if star and not number:
            return Arg(name, None, None, None, kind, is_ref)
        return Arg(name, _FIXED.get(kind), None if kind in _FIXED else kind, number or None, None, is_ref)

    @property
    def is_list(self) -> bool:
        return bool(self.number_attr or self.type_list_attr)

    def dtypes(self, attrs: Mapping[str, Any]) -> tuple[DType, ...]:
        if self.type_list_attr:
            return attrs[self.type_list_attr]
        return (self.dtype or attrs[self.type_attr or ""],) * (attrs[self.number_attr] if self.number_attr else 1)


class Attrs(dict[str, Any]):
    """All of a node's attributes, those implied by its inputs too. Shared between calls, so never changed."""

    __slots__ = ("input_dtypes", "keywords", "output_dtypes", "runners", "value_inputs")
    input_dtypes: tuple[DType, ...]
    output_dtypes: tuple[DType, ...]
    keywords: dict[str, Any]  # Those that the op's function takes.
    runners: dict[Any, Any]  # Eager calls that have been checked, by input shapes.
    value_inputs: tuple[int, ...]  # The inputs whose values that check reads.

    def __getstate__(self) -> Any:
        return None, {**{name: getattr(self, name) for name in self.__slots__}, "runners": {}}


class Signature:
    def __init__(
        self, function: Callable[..., Any], text: str, allowed: Mapping[str, Any], ignores: Sequence[str]
    ) -> None:
        code = function.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        inputs, outputs = ([part.strip() for part in side.split(",") if part.strip()] for side in text.split("->"))
        self.inputs = [Arg.parse(*pair) for pair in zip(names[: code.co_argcount], inputs, strict=True)]
        self.outputs = [Arg.parse(*(part.split(": ") if ": " in part else ("output", part))) for part in outputs]
        self.keywords = names[code.co_argcount :]
        self.kinds = {name: KINDS[function.__annotations__[name].removeprefix("dtypes.")] for name in self.keywords}
        self.defaults = {name: self.kinds[name][1](value) for name, value in (function.__kwdefaults__ or {}).items()}
        for arg in self.inputs:
            for name, kind in (arg.type_attr, "DType"), (arg.number_attr, "int"), (arg.type_list_attr, "DTypes"):
                if name:
                    self.kinds.setdefault(name, KINDS[kind])
        self.allowed, self.ignores = allowed, ignores
        self.has_input_lists = any(arg.is_list for arg in self.inputs)
        self.single_output = len(self.outputs) == 1 and not self.outputs[0].is_list
        self.is_simple = self.single_output and not self.has_input_lists

    def arrange(
        self, args: Sequence[Any], keywords: dict[str, Any], name_first: bool = False
    ) -> tuple[list[Any], dict[str, Any]]:
        """Sorts a call's arguments into inputs and the rest. Attributes, and then `name`, may follow by position."""
        count = len(self.inputs)
        trailing = ("name", *self.keywords) if name_first else (*self.keywords, "name")
        if len(args) > count + len(trailing):
            raise TypeError(f"takes at most {count + len(trailing)} arguments, but got {len(args)}.")
        rest = dict(zip(trailing, args[count:]), **keywords)
        missing = [arg.name for arg in self.inputs[len(args) :] if arg.name not in rest]
        if missing:
            raise TypeError(f"missing the inputs {', '.join(missing)}.")
        return [*args[:count], *(rest.pop(arg.name) for arg in self.inputs[len(args) :])], rest

    def convert(self, values: Sequence[Any]) -> tuple[list[Tensor], dict[str, Any]]:
        """Flat tensors for one value per input, and the lengths of the lists among them."""
        lengths: dict[str, Any] = {}
        flat: list[Any] = []
        args: list[Arg] = []
        for arg, value in zip(self.inputs, values):
            items = list(value) if arg.is_list else [value]
            if arg.number_attr and lengths.setdefault(arg.number_attr, len(items)) != len(items):
                raise invalid(f"`{arg.name}` must hold {lengths[arg.number_attr]} tensors, but holds {len(items)}.")
            if arg.type_list_attr:
                items = [convert_to_tensor(item) for item in items]
                lengths.setdefault(arg.type_list_attr, tuple(item.dtype.base_dtype for item in items))
            flat += items
            args += [arg] * len(items)
        # Tensors fix the type attributes, and plain values then follow them.
        bound: dict[str | None, DType] = {}
        plain = []
        for position, item in enumerate(flat):
            if isinstance(item, Tensor):
                bound.setdefault(args[position].type_attr, item.dtype)
            elif holds_tensor(item):
                wanted = args[position].dtype or bound.get(args[position].type_attr)  # Stacking a list also casts it.
                is_list, allowed = isinstance(item, list | tuple), self.allowed.get(args[position].type_attr or "")
                flat[position] = convert_to_tensor(item, wanted if is_list else None)
                if is_list and allowed and not wanted and flat[position].dtype not in allowed:
                    flat[position] = convert_to_tensor(item, self._default_type(args[position]))
                bound.setdefault(args[position].type_attr, flat[position].dtype)
            else:
                plain.append(position)
        for position in plain:
            arg, item = args[position], flat[position]
            dtype = arg.dtype or bound.get(arg.type_attr)
            if dtype is None and isinstance(item, list | tuple) and not item:
                dtype = self._default_type(arg)
            flat[position] = convert_to_tensor(item, dtype)
            bound.setdefault(arg.type_attr, flat[position].dtype)
        return flat, lengths

    def _default_type(self, arg: Arg) -> DType:
        allowed = self.allowed.get(arg.type_attr or "", (dtypes.float32,))
        return next((dtype for dtype in (dtypes.float32, dtypes.int32) if dtype in allowed), allowed[0])

    def bind(self, input_dtypes: Sequence[DType], given: Mapping[str, Any]) -> Attrs:
        """Checks attributes against flat inputs, and completes them. `given` must fix the length of each list."""
        attrs = Attrs(self.defaults)
        for name, value in given.items():
            if name not in self.kinds:
                if name not in self.ignores:
                    raise TypeError(f"has no attribute `{name}`. It has: {', '.join(self.kinds) or 'none'}.")
            elif value is not None or self.kinds[name][0] == "shape":
                try:
                    attrs[name] = self.kinds[name][1](value)
                except (TypeError, ValueError) as error:
                    raise TypeError(f"`{name}` must be a {self.kinds[name][0]}, but is {value!r}: {error}") from None
        attrs.input_dtypes = tuple(dtype.base_dtype for dtype in input_dtypes)
        self._bind_types(attrs, given)
        missing = [name for name in self.kinds if name not in attrs]
        if missing:
            raise TypeError(f"missing the attributes {', '.join(missing)}.")
        for name in self.kinds:  # One order, whatever order a file gave them in, since programs are keyed by them.
            attrs[name] = attrs.pop(name)
        for name, allowed in self.allowed.items():
            for value in attrs[name] if isinstance(attrs[name], tuple) else (attrs[name],):
                if value not in allowed:
                    raise invalid(f"`{name}` is {value!r}, but must be one of {', '.join(map(repr, allowed))}.")
        for name in (arg.number_attr for arg in self.outputs if arg.number_attr):
            if not 0 <= attrs[name] <= limits.MOST_OUTPUTS:
                raise invalid(f"`{name}` is {attrs[name]}, but must be from 0 to {limits.MOST_OUTPUTS:,}.")
        attrs.output_dtypes = tuple(d.as_ref if arg.is_ref else d for arg in self.outputs for d in arg.dtypes(attrs))
        attrs.keywords = {name: attrs[name] for name in self.keywords}
        attrs.runners, attrs.value_inputs = {}, ()
        return attrs

    def _bind_types(self, attrs: Attrs, given: Mapping[str, Any]) -> None:
        groups = regroup(self.inputs, attrs.input_dtypes, attrs, always_lists=True)
        if sum(map(len, groups)) != len(attrs.input_dtypes) or not all(
            g or a.is_list for a, g in zip(self.inputs, groups)
        ):
            names = ", ".join(arg.name for arg in self.inputs)
            raise invalid(f"takes the inputs ({names}), but got {len(attrs.input_dtypes)} tensors.")
        bound = {name for name, value in given.items() if value is not None}
        for arg, group in zip(self.inputs, groups):
            if arg.type_attr and arg.type_attr not in bound and group:
                attrs[arg.type_attr] = group[0]
                bound.add(arg.type_attr)
            elif arg.type_attr:
                attrs.setdefault(arg.type_attr, self._default_type(arg))
            wanted = arg.dtypes(attrs)
            if len(group) != len(wanted):
                raise invalid(f"`{arg.name}` must hold {len(wanted)} tensors, but holds {len(group)}.")
            for got, dtype in zip(group, wanted):
                if got is not dtype.base_dtype:
                    raise invalid(f"`{arg.name}` must be {dtype.name} here, but is {got.name}.")


def regroup(
    args: Sequence[Arg], flat: Sequence[Any], attrs: Mapping[str, Any], always_lists: bool = False
) -> list[Any]:
    """One entry per argument: a list where the argument is one."""
    groups, start = [], 0
    for arg in args:
        count = (
            len(attrs[arg.type_list_attr]) if arg.type_list_attr else attrs[arg.number_attr] if arg.number_attr else 1
        )
        groups.append(list(flat[start : start + count]) if always_lists or arg.is_list else flat[start])
        start += count
    return groups
