"""Datasets of which each worker reads its own shard. One whose shard has ended gets empty batches until all have."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rillet._src.core import dtypes, nest
from rillet._src.core.context import executing_eagerly
from rillet._src.core.errors import OutOfRangeError
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array
from rillet._src.core.tensor import Tensor
from rillet._src.core.type_specs import TensorSpec
from rillet._src.data.dataset import Dataset
from rillet._src.data.stream import INFINITE, UNKNOWN
from rillet._src.distribute.inputs import DistributedDataset, DistributedIterator, Layout, Spread
from rillet._src.distribute.values import PerReplicaSpec, regroup
from rillet._src.graph import scopes
from rillet._src.ops import arithmetic, basic, collectives, creation, logic
from rillet._src.ops.ragged_tensor import RaggedTensor, RaggedTensorSpec
from rillet._src.ops.sparse_tensor import SparseTensor, SparseTensorSpec
from rillet._src.runtime.function import PolymorphicFunction


@dataclass(frozen=True)
class _Shards(Layout):
    devices: tuple[str, ...]
    steps: int  # The cardinality of the longest shard.
    element_spec: Any = field(compare=False)


def _nothing(spec: Any) -> Any:
    """A batch with no rows."""
    if spec is None:
        return None
    shape = [size or 0 for size in [0, *spec.shape[1:]]] if spec.shape.rank else []
    if isinstance(spec, RaggedTensorSpec):
        splits = [creation.zeros([1], spec.row_splits_dtype)] * spec.ragged_rank
        values = creation.zeros([0, *shape[spec.ragged_rank + 1 :]], spec.dtype)
        return RaggedTensor.from_nested_row_splits(values, splits)
    if isinstance(spec, SparseTensorSpec):
        return SparseTensor(creation.zeros([0, len(shape)], dtypes.int64), creation.zeros([0], spec.dtype), shape)
    if not isinstance(spec, TensorSpec):
        raise TypeError(f"A worker's dataset must hold dense, sparse or ragged tensors, but holds {spec}.")
    return creation.zeros(shape, spec.dtype)


def _padded(dataset: Dataset, is_endless: bool) -> Dataset:
    """Pairs of 1 and an element and then, without end, of 0 and an empty batch."""
    counted = dataset._map(lambda element: (1, element))
    if is_endless:
        return counted
    return counted.concatenate(Dataset.from_tensors((0, nest.map_structure(_nothing, dataset.element_spec))).repeat())


@kernel("_EndOfShards", "int32 ->", stateful=True, differentiable=False)
def _end_if_zero(count: Array) -> None:
    if not count:
        raise OutOfRangeError.of("End of sequence")


class _Step(Spread):
    """What `get_next_as_optional` gives: each worker's pair."""

    def has_value(self, name: str | None = None) -> Tensor:
        return logic.greater(arithmetic.add_n([count for count, _ in self._inner]), 0)

    def get_value(self, name: str | None = None) -> Any:
        return regroup([element for _, element in self._inner], always=True)

    @property
    def element_spec(self) -> Any:
        return self._layout.element_spec  # type: ignore[attr-defined]


def _read(iterator: ShardedIterator, may_end: bool) -> _Step:
    pairs, layout = [], iterator._layout
    for device, own in zip(layout.devices, iterator._inner):
        with scopes.device(device):
            pairs.append(own.get_next())
            if may_end and layout.steps != INFINITE:
                _end_if_zero(collectives.all_reduce(pairs[-1][0]))
    return _Step(tuple(pairs), layout)


_read_at_once = PolymorphicFunction(_read, None, autograph=False)


class ShardedIterator(DistributedIterator):
    """An iterator on each worker."""

    _layout: _Shards
    element_spec = _Step.element_spec

    def get_next(self, name: str | None = None) -> Any:
        if not executing_eagerly():
            return _read(self, may_end=True).get_value()
        step = self.get_next_as_optional()
        _end_if_zero(sum(int(count) for count, _ in step._inner))
        return step.get_value()

    def get_next_as_optional(self) -> Any:
        return (_read_at_once if executing_eagerly() else _read)(self, may_end=False)

    def _named_parts(self) -> dict[str, Any]:
        return {f"iterator_{rank}": own for rank, own in enumerate(self._inner)}


class ShardedDataset(DistributedDataset):
    """A dataset on each worker."""

    _layout: _Shards
    element_spec = _Step.element_spec

    @classmethod
    def of(cls, datasets: Sequence[Dataset], devices: tuple[str, ...]) -> ShardedDataset:
        counts = [int(np.asarray(dataset.cardinality())) for dataset in datasets]
        is_endless, sent = set(counts) == {INFINITE}, []
        for device, dataset in zip(devices, datasets):
            padded = _padded(dataset, is_endless)
            with scopes.device(device):  # It is sent once, so that each pass can shuffle anew.
                sent.append(Dataset(basic.identity(padded._handle), padded.element_spec))
        spec = regroup([each.element_spec[1] for each in sent], lambda specs: PerReplicaSpec(*specs), always=True)
        steps = INFINITE if INFINITE in counts else UNKNOWN if UNKNOWN in counts else max(counts)
        return cls(tuple(sent), _Shards(len(devices), True, devices, steps, spec))

    def __iter__(self) -> ShardedIterator:
        iterators = []
        for device, dataset in zip(self._layout.devices, self._inner):
            with scopes.device(device):
                iterators.append(iter(dataset))
        return ShardedIterator(tuple(iterators), self._layout)

    @property
    def cardinality(self) -> Any:
        return self._layout.steps
