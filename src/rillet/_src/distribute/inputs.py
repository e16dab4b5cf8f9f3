"""Datasets whose elements are spread over replicas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from rillet._src.core import dtypes, nest
from rillet._src.core.context import executing_eagerly
from rillet._src.core.errors import OutOfRangeError
from rillet._src.core.tensor import Tensor
from rillet._src.core.trackable import Trackable
from rillet._src.core.type_specs import CompositeTensor, TensorSpec, TypeSpec, type_spec_from_value
from rillet._src.distribute.values import PerReplicaSpec, regroup
from rillet._src.graph.control_flow import cond
from rillet._src.ops import arithmetic, casting, creation, joining, shaping, sparse
from rillet._src.ops.ragged_tensor import RaggedTensor
from rillet._src.ops.sparse_tensor import SparseTensor


def _rows(batch: Any, start: Any, stop: Any) -> Any:
    if not isinstance(batch, SparseTensor):
        return batch[start:stop]
    start, stop, inner = casting.cast(start, dtypes.int64), casting.cast(stop, dtypes.int64), batch.dense_shape[1:]
    return sparse.slice(batch, joining.concat([[start], 0 * inner], 0), joining.concat([[stop - start], inner], 0))


def _row_count(batch: Any) -> Any:
    if batch.shape.rank == 0:
        raise ValueError("A dataset must be batched before it is distributed, but its elements hold a scalar.")
    if batch.shape.rank and batch.shape[0] is not None:
        return batch.shape[0]
    return batch.nrows() if isinstance(batch, RaggedTensor) else shaping.shape(batch)[0]


def _each(function: Callable[[Any], Any], element: Any) -> Any:
    return nest.map_structure(lambda leaf: None if leaf is None else function(leaf), element)


def share_of(element: Any, replica: int, count: int) -> Any:
    """One replica's rows of a batch. The last replicas' shares may be shorter, or empty."""

    def share(batch: Any) -> Any:
        rows = _row_count(batch)
        size, smaller = (rows + count - 1) // count, min if isinstance(rows, int) else arithmetic.minimum
        return _rows(batch, smaller(replica * size, rows), smaller((replica + 1) * size, rows))

    return _each(share, element)


@dataclass(frozen=True)
class Layout:
    """How a step's input comes from a dataset: as one element with all shares, or as one element for each replica."""

    replicas: int
    is_split: bool

    def spec(self, inner: Any) -> Any:
        if self.is_split:
            return regroup(inner, lambda specs: PerReplicaSpec(*specs), self.replicas > 1)
        if self.replicas == 1:
            return inner
        return _each(lambda spec: PerReplicaSpec(*[_any_rows(spec)] * self.replicas), inner)

    def value(self, first: Any, optionals: Sequence[Any]) -> Any:
        if self.is_split:
            return regroup(first, always=self.replicas > 1)
        others = [cond(each.has_value(), each.get_value, lambda: _each(_empty, first)) for each in optionals]
        return regroup([first, *others], always=self.replicas > 1)


def _any_rows(spec: Any) -> Any:
    is_batch = isinstance(spec, TensorSpec) and spec.shape.rank
    return TensorSpec([None, *spec.shape[1:]], spec.dtype) if is_batch else spec


def _empty(like: Any) -> Any:
    """What a replica gets when the dataset ends before its turn."""
    return creation.zeros_like(like) if like.shape.rank == 0 else _rows(like, 0, 0)


def _spec_of(part: Any) -> Any:
    return None if part is None else type_spec_from_value(part)


class Spread(CompositeTensor):
    """A dataset, an iterator or optionals, seen through a layout."""

    def __init__(self, inner: Any, layout: Layout) -> None:
        self._inner, self._layout = inner, layout

    @property
    def element_spec(self) -> Any:
        return self._layout.spec(nest.flatten(self._inner)[0].element_spec)

    @property
    def _type_spec(self) -> _SpreadSpec:
        return _SpreadSpec(type(self), nest.map_structure(_spec_of, self._inner), self._layout)


class _SpreadSpec(TypeSpec):
    def __init__(self, kind: type, inner: Any, layout: Layout) -> None:
        self._kind, self._inner, self._layout = kind, inner, layout

    @property
    def value_type(self) -> type:
        return self._kind

    @property
    def _component_specs(self) -> Any:
        return self._inner

    def _serialize(self) -> tuple[Any, ...]:
        return self._kind, self._inner, self._layout

    def _to_components(self, value: Spread) -> Any:
        return value._inner

    def _from_components(self, components: Any) -> Any:
        return self._kind(components, self._layout)


class _DistributedOptional(Spread):
    def has_value(self, name: str | None = None) -> Tensor:
        return self._inner[0].has_value(name)

    def get_value(self, name: str | None = None) -> Any:
        return self._layout.value(self._inner[0].get_value(), self._inner[1:])


class DistributedIterator(Spread, Trackable):
    """An iterator over a `DistributedDataset`."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            return self.get_next()
        except OutOfRangeError:
            raise StopIteration from None

    def get_next(self, name: str | None = None) -> Any:
        """The input of the next step. After the last, this raises `OutOfRangeError`."""
        return self._layout.value(self._inner.get_next(name), self._others())

    def get_next_as_optional(self) -> _DistributedOptional:
        return _DistributedOptional((self._inner.get_next_as_optional(), *self._others()), self._layout)

    def _others(self) -> list[Any]:
        count = 0 if self._layout.is_split else self._layout.replicas - 1
        return [self._inner.get_next_as_optional() for _ in range(count)]

    def __rillet_for__(self) -> Any:
        return self.get_next_as_optional

    def _named_parts(self) -> dict[str, Any]:
        return {"iterator": self._inner}


class DistributedDataset(Spread):
    """A dataset whose elements have a part for each replica."""

    def __iter__(self) -> DistributedIterator:
        return DistributedIterator(iter(self._inner), self._layout)

    def __rillet_for__(self) -> Any:
        return iter(self).get_next_as_optional

    @property
    def cardinality(self) -> Any:
        """The number of steps, or a negative number if that is infinite or unknown."""
        count = self._inner.cardinality()
        if not self._layout.is_split:
            count = arithmetic.minimum(count, -(-count // self._layout.replicas))
        return count.numpy() if executing_eagerly() else count
