"""What a traced `for` can go over.

An object of unknown length, such as a dataset or its iterator, joins in by defining `__rillet_for__`: see `loops`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

from rillet._src.core import dtypes
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import Operand, Tensor
from rillet._src.graph.tensor_array import TensorArray
from rillet._src.ops import arithmetic, casting, logic, shaping


class Elements(NamedTuple):
    """At most `count` elements. `fetch(index)` says whether there is one more, and gives a function that gets it."""

    count: Any
    fetch: Callable[[Tensor], tuple[Any, Callable[[], Any]]]


def can_trace(iterable: Any) -> bool:
    kind = type(iterable)
    known = isinstance(iterable, Operand) or hasattr(kind, "__rillet_for__") or hasattr(kind, "row_splits")
    return (known or (kind is Combined and iterable.started is None)) and not executing_eagerly()


class Combined:
    """`enumerate` or `zip` of what a traced loop can go over. Anywhere else, it acts as Python's does."""

    def __init__(self, builtin: Callable[..., Iterator[Any]], sources: Sequence[Any], **options: Any) -> None:
        self.builtin, self.sources, self.options = builtin, sources, options
        self.started: Iterator[Any] | None = None

    def __iter__(self) -> Combined:
        return self

    def __next__(self) -> Any:
        self.started = self.started or self.builtin(*self.sources, **self.options)
        return next(self.started)

    def elements(self) -> Elements:
        parts = [elements_of(source) for source in self.sources]
        counts = [part.count for part in parts if part.count is not None]

        def fetch(index: Tensor) -> tuple[Any, Callable[[], Any]]:
            present, getters = zip(*[part.fetch(index) for part in parts])
            tests = [each for each in present if each is not True]
            numbers = []
            if self.builtin is enumerate:  # As in `Dataset.enumerate`, a stream is counted in int64.
                start = convert_to_tensor(self.options["start"], dtype_hint=dtypes.int32 if counts else dtypes.int64)
                numbers.append(casting.cast(index, start.dtype) + start)
            return reduce(logic.logical_and, tests) if tests else True, lambda: (*numbers, *[get() for get in getters])

        return Elements(reduce(arithmetic.minimum, counts) if counts else None, fetch)


def elements_of(iterable: Any) -> Elements:
    if isinstance(iterable, Combined):
        return iterable.elements()
    if hasattr(type(iterable), "__rillet_for__"):
        next_optional = iterable.__rillet_for__()
        return Elements(None, lambda _: ((optional := next_optional()).has_value(), optional.get_value))
    if not isinstance(iterable, Operand):
        return _indexed(casting.cast(iterable.nrows(), dtypes.int32), iterable.__getitem__)
    tensor: Any = convert_to_tensor(iterable)
    if tensor.shape.rank == 0:
        raise TypeError(f"Cannot loop over {tensor!r}, which is a scalar.")
    if hasattr(tensor, "op") and tensor.op.type == "Range" and tensor.dtype.is_integer:
        start, limit, delta = tensor.op.inputs
        count = casting.cast(-((start - limit) // delta), dtypes.int32)
        return _indexed(count, lambda index: start + casting.cast(index, tensor.dtype) * delta)
    # The gradient of reading from a list is one row, where that of a slice is as large as the tensor.
    read = TensorArray(tensor.dtype, 0).unstack(tensor).read
    return _indexed(shaping.shape(tensor)[0] if tensor.shape[0] is None else tensor.shape[0], read)


def _indexed(count: Any, item: Callable[[Tensor], Any]) -> Elements:
    return Elements(count, lambda index: (True, lambda: item(index)))
