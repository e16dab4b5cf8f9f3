"""`MultiWorkerMirroredStrategy`: the mirrored strategy on a cluster's workers.

A traced step holds every replica, and is cut into one part for each worker. What is new here keeps data off the driver:
replicas meet in collectives, and can read their own datasets.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from typing import Any

from rillet._src.cluster.connection import current_cluster
from rillet._src.core import nest
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import CPU, Tensor
from rillet._src.distribute.inputs import DistributedDataset
from rillet._src.distribute.mirrored import MirroredExtended, OnDevices, checked_dataset
from rillet._src.distribute.shards import ShardedDataset
from rillet._src.distribute.values import InputContext, PerReplica, ReduceOp
from rillet._src.distribute.variables import SyncOnReadVariable
from rillet._src.graph import scopes
from rillet._src.ops import collectives, debugging, joining, shaping
from rillet._src.ops.indexed_slices import IndexedSlices
from rillet._src.ops.variable import Variable

_NO_GRADIENT = "workers have met here. Put the tape inside `strategy.run`."


class Mirrored(PerReplica):
    """A value of which each worker has an equal copy."""

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return convert_to_tensor(self.values[0])


def _summed(tensors: Sequence[Tensor]) -> list[Tensor]:
    """All-reduces tensors, as one for each dtype where their sizes are known, since messages cost more than copies."""
    batches: dict[Any, list[int]] = {}
    for position, tensor in enumerate(tensors):
        batches.setdefault(tensor.dtype if tensor.shape.is_fully_defined() else (position,), []).append(position)
    totals: dict[int, Tensor] = {}
    for positions in batches.values():
        batch = [tensors[position] for position in positions]
        if len(batch) == 1:
            totals[positions[0]] = collectives.all_reduce(batch[0])
            continue
        whole = collectives.all_reduce(joining.concat([shaping.reshape(tensor, [-1]) for tensor in batch], 0))
        pieces = joining.split(whole, [tensor.shape.num_elements() for tensor in batch])
        totals.update(zip(positions, map(shaping.reshape, pieces, [tensor.shape for tensor in batch])))
    return [totals[position] for position in range(len(tensors))]


class _WorkersExtended(MirroredExtended):
    def _copies(self, first: Variable, copy: Callable[[int], Variable]) -> list[Variable]:
        copies = []
        for rank, device in enumerate(self.worker_devices):
            with scopes.device(device):
                copies.append(copy(rank))
        return copies

    def _on_each(self, function: Callable[[list[Any]], list[Any]], values: Sequence[Any]) -> list[Mirrored]:
        """Runs a function that has collectives on every worker, with that one's part of each value."""
        parts = [[value.values[rank] for value in values] for rank in range(len(self.worker_devices))]
        if executing_eagerly():
            packed = self._device.pack(parts)
            with self._device:
                outputs = function(packed)
            return list(map(Mirrored, zip(*self._device.unpack(outputs))))
        results = []
        for device, own in zip(self.worker_devices, parts):
            with scopes.device(device):
                results.append(nest.map_structure(_without_gradient, function(own), expand_composites=True))
        return list(map(Mirrored, zip(*results)))

    def reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any = None) -> Any:
        return self.batch_reduce_to(reduce_op, [(value, destinations)])[0]

    def batch_reduce_to(self, reduce_op: Any, value_destination_pairs: Any, options: Any = None) -> list[Any]:
        """What is for the replicas is reduced among the workers, and what is for no replica on the driver."""
        pairs, count = list(value_destination_pairs), len(self.worker_devices)
        is_mean = ReduceOp(reduce_op) is ReduceOp.MEAN
        shared = {
            position: _tensors(value)
            for position, (value, destinations) in enumerate(pairs)
            if isinstance(value, PerReplica) and not isinstance(destinations, str | SyncOnReadVariable | None)
        }

        def reduced(own: list[Any]) -> list[Any]:
            def scaled(total: Tensor) -> Tensor:
                return total / count if is_mean else total

            dense, gathered = iter(_summed([x for x in own if isinstance(x, Tensor)])), collectives.all_gather
            return [
                scaled(next(dense))
                if isinstance(x, Tensor)
                else IndexedSlices(scaled(gathered(x.values)), gathered(x.indices), x.dense_shape)
                for x in own
            ]

        results = dict(zip(shared, self._on_each(reduced, list(shared.values())))) if shared else {}
        on_driver = super().reduce_to
        return [results.get(position) or on_driver(reduce_op, *pair) for position, pair in enumerate(pairs)]

    def first_of(self, value: Any) -> Any:
        if not (isinstance(value, PerReplica) and isinstance(value.values[0], Tensor)):
            return super().first_of(value)
        return self._on_each(lambda own: [collectives.broadcast(own[0])], [value])[0]

    def gather_to_replicas(self, values: Sequence[Any], axis: int) -> list[Any]:
        return self._on_each(lambda own: [collectives.all_gather(x, axis) for x in own], values)


def _without_gradient(tensor: Any) -> Any:
    """A backward pass would run the collectives in one place, where they would meet nobody."""
    return debugging.prevent_gradient(tensor, message=_NO_GRADIENT) if isinstance(tensor, Tensor) else tensor


def _tensors(value: PerReplica) -> PerReplica:
    is_sparse = all(isinstance(part, IndexedSlices) for part in value.values)
    return value if is_sparse else PerReplica(list(map(convert_to_tensor, value.values)))


class MultiWorkerMirroredStrategy(OnDevices):
    """Trains with a replica on each worker of the cluster that `runtime.connect_to_cluster` has opened.

    One program drives all of them. With no cluster, there is one replica, in this process. There is one way to
    communicate, so `communication_options` is moot.
    """

    def __init__(self, cluster_resolver: Any = None, communication_options: Any = None) -> None:
        cluster = current_cluster()
        if cluster_resolver is not None or (cluster is None and _has_other_tasks(os.environ.get("TF_CONFIG"))):
            raise NotImplementedError(
                "rillet finds workers through Ray, not through `cluster_resolver` or TF_CONFIG. "
                "Run the program once, and call `runtime.connect_to_cluster` in it first."
            )
        names = [device.name for device in cluster.devices] if cluster else [CPU]
        super().__init__((_WorkersExtended if len(names) > 1 else MirroredExtended)(self, names))

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> DistributedDataset:
        """Each worker reads its share of each batch. If the pipeline cannot run there, the driver sends the shares."""
        extended, sharded = self.extended, None
        if isinstance(extended, _WorkersExtended):
            sharded = ShardedDataset.splitting(checked_dataset(dataset), extended.worker_devices)
        return super().experimental_distribute_dataset(dataset) if sharded is None else sharded

    def distribute_datasets_from_function(
        self, dataset_fn: Callable[[InputContext], Any], options: Any = None
    ) -> DistributedDataset:
        """Each worker reads the dataset that `dataset_fn` describes for it."""
        extended, count = self.extended, self.num_replicas_in_sync
        if not isinstance(extended, _WorkersExtended):
            return super().distribute_datasets_from_function(dataset_fn)
        datasets = [checked_dataset(dataset_fn(InputContext(count, rank, count))) for rank in range(count)]
        return ShardedDataset.of(datasets, extended.worker_devices)


class ExperimentalMultiWorkerStrategy(MultiWorkerMirroredStrategy):
    """The same strategy, with the parameters that it has under `distribute.experimental`."""

    def __init__(self, communication: Any = "AUTO", cluster_resolver: Any = None) -> None:
        super().__init__(cluster_resolver)


def _has_other_tasks(config: str | None) -> bool:
    return sum(map(len, json.loads(config or "{}").get("cluster", {}).values())) > 1
