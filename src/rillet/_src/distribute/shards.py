"""Datasets of which each worker reads its own shard. One whose shard has ended gets empty batches until all have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rillet._src.core import dtypes, nest
from rillet._src.core.context import executing_eagerly
from rillet._src.core.errors import InvalidArgumentError, OutOfRangeError
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array
from rillet._src.core.tensor import EagerTensor, Tensor, boxed
from rillet._src.core.trackable import Trackable
from rillet._src.core.type_specs import TensorSpec
from rillet._src.data.dataset import Dataset
from rillet._src.data.options import AutoShardPolicy
from rillet._src.data.stream import INFINITE, UNKNOWN, Plan
from rillet._src.data.structure import NoneTensorSpec
from rillet._src.distribute import migration, pipelines
from rillet._src.distribute.inputs import DistributedDataset, DistributedIterator, Layout, Spread, share_of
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
    in_step: bool  # Whether they are shares of the same batches, and so end together.
    element_spec: Any = field(compare=False)


def _nothing(spec: Any, keep_size: bool) -> Any:
    """A batch with no rows or, with `keep_size`, with as many as all dense batches have."""
    if spec is None or isinstance(spec, NoneTensorSpec):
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
    return creation.zeros([size or 0 for size in spec.shape] if keep_size and shape else shape, spec.dtype)


def _padded(dataset: Dataset, is_endless: bool, in_step: bool) -> Dataset:
    """Pairs of 1 and an element and then, without end, of 0 and an empty batch."""
    counted = dataset._map(lambda element: (1, element))
    if is_endless:
        return counted
    nothing = nest.map_structure(lambda spec: _nothing(spec, in_step), dataset.element_spec)
    return counted.concatenate(Dataset.from_tensors((0, nothing)).repeat())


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
                _end_if_zero(pairs[-1][0] if layout.in_step else collectives.all_reduce(pairs[-1][0]))
    return _Step(tuple(pairs), layout)


_read_at_once = PolymorphicFunction(_read, None, autograph=False)


class _Draws(Trackable):
    """For checkpoints, the driver's state of a dataset's random streams, from which later passes start."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def _serialize_to_tensors(self) -> dict[str, Tensor]:
        return {"_STATE": pipelines.draws(self._dataset._handle, advance=False)}

    def _restore_from_tensors(self, restored_tensors: Mapping[str, Any]) -> Any:
        return pipelines.set_draws(self._dataset._handle, restored_tensors["_STATE"])


class _DriversIterator(Trackable):
    """Takes the state of an iterator that ran on the driver, and passes it on to the workers' iterators."""

    def __init__(self, owner: ShardedIterator) -> None:
        self._owner, self._successors = owner, list(owner._named_parts().values())

    def _restore_from_tensors(self, restored_tensors: Mapping[str, Any]) -> None:
        states = migration.worker_states(restored_tensors["_STATE"].numpy(), *self._owner._plans)
        for iterator, state in zip(self._owner._inner, states):
            iterator._restore_from_tensors({"_STATE": basic.constant(state)})


def _plan_of(dataset: Dataset) -> Plan:
    return dataset._handle.array.item()  # type: ignore[attr-defined]


class ShardedIterator(DistributedIterator):
    """An iterator on each worker."""

    _layout: _Shards
    _draws: _Draws | None = None
    _plans: tuple[list[Plan], ...] = ()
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
        parts = {f"iterator_{rank}": own for rank, own in enumerate(self._inner)}
        return parts | {"draws": self._draws} if self._draws else parts

    def _former_parts(self) -> dict[str, Trackable]:
        return {"iterator": _DriversIterator(self)} if self._plans else {}


class ShardedDataset(DistributedDataset):
    """A dataset on each worker. If those are in step, copies follow them, which stay on the driver."""

    _layout: _Shards
    _plans: tuple[list[Plan], ...] = ()  # What `migration.worker_states` takes.
    element_spec = _Step.element_spec

    @classmethod
    def of(cls, datasets: Sequence[Dataset], devices: tuple[str, ...], in_step: bool = False) -> ShardedDataset:
        counts = [int(np.asarray(dataset.cardinality())) for dataset in datasets]
        local, sent = [_padded(dataset, set(counts) == {INFINITE}, in_step) for dataset in datasets], []
        for device, padded in zip(devices, local):
            with scopes.device(device):  # It is sent once, so that each pass can shuffle anew.
                sent.append(Dataset(basic.identity(padded._handle), padded.element_spec))
        spec = regroup([each.element_spec[1] for each in sent], lambda specs: PerReplicaSpec(*specs), always=True)
        steps = INFINITE if INFINITE in counts else UNKNOWN if UNKNOWN in counts else max(counts)
        kept = local if in_step else []
        return cls((*sent, *kept), _Shards(len(devices), True, devices, steps, in_step, spec))

    @classmethod
    def splitting(cls, dataset: Dataset, devices: tuple[str, ...]) -> ShardedDataset | None:
        """Each worker's shares of the batches of a dataset, unless only the driver can read that."""
        handle, count = dataset._handle, len(devices)
        is_wanted = dataset.options().experimental_distribute.auto_shard_policy != AutoShardPolicy.OFF
        if not (is_wanted and executing_eagerly() and isinstance(handle, EagerTensor) and handle.on_host):
            return None
        whole, mapped = _plan_of(dataset), []

        def own(rank: int) -> Dataset:
            shares = dataset._map(lambda element: share_of(element, rank, count))
            mapped.append(_plan_of(shares))
            plan = pipelines.own_shares(whole, mapped[-1].arguments[0], rank, count)
            return Dataset(EagerTensor(boxed(plan), dtypes.variant), shares.element_spec)

        try:
            with scopes.device(None):
                sharded = cls.of(list(map(own, range(count))), devices, in_step=True)
        except (pipelines.NeedsDriverError, InvalidArgumentError, TypeError):  # The others if it cannot be sent.
            return None
        for device, sent in zip(devices if pipelines.reads_files(whole) else (), sharded._inner):
            with scopes.device(device):
                if not pipelines.finds_files(sent._handle):
                    return None
        sharded._plans = mapped, list(map(_plan_of, sharded._inner[count:]))
        return sharded

    def __iter__(self) -> ShardedIterator:
        iterators, in_step, count = [], self._layout.in_step, self._layout.replicas
        with scopes.device(None):
            draws = pipelines.draws(self._inner[count]._handle, advance=True) if in_step else None
        for device, dataset in zip(self._layout.devices, self._inner):
            with scopes.device(device):
                handle = pipelines.with_draws(dataset._handle, draws) if in_step else dataset._handle
                iterators.append(iter(Dataset(handle, dataset.element_spec)))
        iterator = ShardedIterator(tuple(iterators), self._layout)
        iterator._draws = _Draws(self._inner[count]) if in_step else None
        iterator._plans = self._plans
        return iterator

    @property
    def cardinality(self) -> Any:
        return self._layout.steps
