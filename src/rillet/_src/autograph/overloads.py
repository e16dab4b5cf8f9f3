"""Python's builtins, as converted code calls them: on traced tensors they add ops."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable
from functools import reduce
from typing import Any

from rillet._src.autograph.branches import is_traced, nonzero, truth
from rillet._src.autograph.iterables import Combined, can_trace
from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.graph.tensor_array import TensorArray
from rillet._src.ops import arithmetic, casting, creation, joining, printing, reductions, shaping, string_numbers

OVERLOADS: dict[int, Callable[..., Any]] = {}  # By the id of the builtin.


def _overload(builtin: Any, applies: Callable[[Any], bool] = is_traced) -> Callable[[Any], Any]:
    """The decorated function takes the calls in which `applies` holds for an argument."""

    def register(traced: Callable[..., Any]) -> Callable[..., Any]:
        def dispatch(*args: Any, **kwargs: Any) -> Any:
            return (traced if any(map(applies, args)) else builtin)(*args, **kwargs)

        OVERLOADS[id(builtin)] = dispatch
        return traced

    return register


def without_temporaries(names: Any) -> Any:
    """What `locals()` or `dir()` gave, less the variables that conversion adds."""
    if isinstance(names, dict):
        return {name: value for name, value in names.items() if not str(name).startswith("<")}
    return [name for name in names if not str(name).startswith("<")] if isinstance(names, list) else names


@_overload(len, lambda value: is_traced(value) or isinstance(value, TensorArray))
def _len(value: Any) -> Any:
    if isinstance(value, TensorArray):
        return value.size()
    if value.shape.rank == 0:
        raise ValueError(f"`len` needs a tensor of rank 1 or more, but got {value!r}.")
    return shaping.shape(value)[0] if value.shape[0] is None else value.shape[0]


@_overload(range)
def _range(start: Any, limit: Any = None, delta: Any = None) -> Any:
    start, limit = (0, start) if limit is None else (start, limit)
    like = next(bound.dtype for bound in (start, limit, delta) if is_traced(bound))
    start, limit, step = (convert_to_tensor(x, dtype_hint=like) for x in (start, limit, 1 if delta is None else delta))
    # Python's range is empty where the op's is an error.
    limit = (
        arithmetic.maximum(limit, start)
        if delta is None
        else start + step * arithmetic.maximum(-((start - limit) // step), 0)
    )
    return creation.range(start, limit, step)


def _converting(dtype: dtypes.DType) -> Callable[..., Any]:
    def convert(value: Any, base: int = 10) -> Any:
        if base != 10:
            raise NotImplementedError(f"`int` of a tensor takes only base 10, not {base}.")
        return string_numbers.to_number(value, dtype) if value.dtype is dtypes.string else casting.cast(value, dtype)

    return convert


_overload(int)(_converting(dtypes.int32))
_overload(float)(_converting(dtypes.float32))


_overload(bool)(truth)


def _holds_traced(value: Any) -> bool:
    return any(map(is_traced, value)) if type(value) in (list, tuple) else is_traced(value)


def _quantifier(builtin: Any, reduction: Callable[..., Any]) -> None:
    @_overload(builtin, _holds_traced)
    def quantify(values: Any) -> Any:
        if is_traced(values):
            return reduction(nonzero(values), 0)
        return reduction(joining.stack([truth(x) if is_traced(x) else bool(x) for x in values]))


_quantifier(any, reductions.reduce_any)
_quantifier(all, reductions.reduce_all)


def _extreme(builtin: Any, of_pair: Callable[..., Any], of_rows: Callable[..., Any]) -> None:
    @_overload(builtin, _holds_traced)
    def extreme(*values: Any, **options: Any) -> Any:
        if options:
            return builtin(*values, **options)
        if len(values) == 1 and is_traced(values[0]):
            return of_rows(values[0], 0)
        return reduce(of_pair, values[0] if len(values) == 1 else values)


_extreme(min, arithmetic.minimum, reductions.reduce_min)
_extreme(max, arithmetic.maximum, reductions.reduce_max)


@_overload(enumerate, can_trace)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    return Combined(enumerate, [iterable], start=start) if can_trace(iterable) else enumerate(iterable, start)


@_overload(zip, can_trace)
def _zip(*iterables: Any, strict: bool = False) -> Any:
    return Combined(zip, iterables) if all(map(can_trace, iterables)) and not strict else zip(*iterables, strict=strict)


@_overload(builtins.print)
def _print(*values: Any, sep: str | None = None, end: str | None = None, file: Any = None, flush: bool = False) -> None:
    if file not in (None, sys.stdout, sys.stderr):
        return builtins.print(*values, sep=sep, end=end, file=file, flush=flush)
    items = [value if is_traced(value) else str(value) for value in values]
    separator, ending = " " if sep is None else sep, "\n" if end is None else end
    printing.print(*items, output_stream=file or sys.stdout, sep=separator, end=ending)
    return None
