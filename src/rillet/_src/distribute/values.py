"""What strategies pass around: values that differ by replica, and the ways to combine them."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rillet._src.core.type_specs import CompositeTensor


class ReduceOp(enum.Enum):
    """How the values of replicas become one."""

    SUM = "SUM"
    MEAN = "MEAN"

    @classmethod
    def _missing_(cls, value: object) -> ReduceOp | None:
        return cls.__members__.get(value.upper()) if isinstance(value, str) else None


class DistributedValues(CompositeTensor):
    """One value for each replica. A strategy with a single replica uses plain values instead."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = tuple(values)


class DistributedDataset:
    """A dataset whose batches are split among replicas."""


class DistributedIterator:
    """An iterator over a `DistributedDataset`."""


@dataclass(frozen=True)
class InputContext:
    """Tells a function that makes a dataset which share of the input it is to read."""

    num_input_pipelines: int = 1
    input_pipeline_id: int = 0
    num_replicas_in_sync: int = 1

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        size, rest = divmod(global_batch_size, self.num_replicas_in_sync)
        if rest:
            raise ValueError(f"{self.num_replicas_in_sync} replicas cannot share {global_batch_size} rows equally.")
        return size


@dataclass(frozen=True)
class ValueContext:
    """Tells a function that makes a replica's value which replica that is."""

    replica_id_in_sync_group: int = 0
    num_replicas_in_sync: int = 1
