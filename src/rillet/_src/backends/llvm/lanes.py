"""What routines call to work on a vector of floats at a time. Vectors take the operators that numbers do."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rillet._src.backends.cpu import target
from rillet._src.backends.llvm.builder import Val, across_lanes, greater
from rillet._src.backends.llvm.translation import View


def count(array: Any) -> int:
    """How many of an array's elements fill a vector."""
    return target.host().vector_bits // (8 * array.dtype.itemsize)


def vectors(array: Any) -> Any:
    """The array with vectors for its elements, less any rest."""
    return replace(array, length=array.length // count(array), lanes=count(array))


def zeros(like: Any) -> Any:
    return like.builder.constant(0, like.kind, count(like))


def _present(array: View, lanes: int) -> Val:
    return array.builder.vector(range(lanes), "i32") < array.builder.smaller(array.length, lanes).to("trunc", "i32")


def ones(array: Any, like: Any = None) -> Any:
    """What `read` would give if the array held ones."""
    return _present(array, count(like or array)).select(1, zeros(like or array))


def _start_of(array: View, lanes: int, access: Callable[[Val | None], Any]) -> Any:
    f, mask = array.builder, _present(array, lanes)
    if target.host().masks_are_free:
        return access(mask)
    return f.choose(array.length >= lanes, lambda: access(None), lambda: access(mask))


def read(array: Any, like: Any = None) -> Any:
    """The first elements, and zeros if there are too few. They are converted to the dtype of the array `like`."""
    f, like = array.builder, like or array
    return f.converted(
        _start_of(array, count(like), lambda mask: f.load(array.start, array.kind, count(like), mask)), like.kind
    )


def write(array: Any, vector: Any) -> None:
    """Sets the first elements, as far as there are any."""
    f = array.builder
    _start_of(array, vector.lanes, lambda mask: f.store(array.start, f.converted(vector, array.kind), mask) or 0)


def zipped(a: Any, b: Any) -> tuple[Any, Any]:
    """The elements of two vectors in turn."""
    order = np.arange(2 * a.lanes).reshape(2, -1).T.ravel()
    return a.builder.shuffle(a, b, order[: a.lanes]), a.builder.shuffle(a, b, order[a.lanes :])


def unzipped(a: Any, b: Any) -> tuple[Any, Any]:
    return a.builder.shuffle(a, b, range(0, 2 * a.lanes, 2)), a.builder.shuffle(a, b, range(1, 2 * a.lanes, 2))


def transpose(square: Any) -> None:
    """In place, of as many vectors as each has lanes."""
    size = square.lanes
    rows = [square[number] for number in range(size)]
    for _ in range(size.bit_length() - 1):
        rows = [row for pair in zip(rows, rows[size // 2 :]) for row in zipped(*pair)]
    for number, row in enumerate(rows):
        square[number] = row


def total(vector: Any) -> Any:
    return across_lanes(vector, lambda a, b: a + b)


def largest(vector: Any) -> Any:
    return across_lanes(vector, greater)


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    return condition.select(if_true, if_false)


def power_of_two(x: Any) -> Any:
    """The greatest that is not above `x`."""
    integer, exponent = ("i32", 0xFF << 23) if x.kind == "float" else ("i64", 0x7FF << 52)
    return (x.to("bitcast", integer) & exponent).to("bitcast", x.kind)


def root(x: Any) -> Any:
    return x.builder.intrinsic("sqrt", x)
