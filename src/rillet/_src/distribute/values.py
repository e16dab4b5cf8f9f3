"""What strategies pass around: values that differ by replica, and the ways to combine them."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rillet._src.core import nest
from rillet._src.core.type_specs import CompositeTensor, TypeSpec, type_spec_from_value


class ReduceOp(enum.Enum):
    """How the values of replicas become one."""

    SUM = "SUM"
    MEAN = "MEAN"

    @classmethod
    def _missing_(cls, value: object) -> ReduceOp | None:
        return cls.__members__.get(value.upper()) if isinstance(value, str) else None


class DistributedValues:
    """One value for each replica. A strategy with a single replica uses plain values instead."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = self._values = tuple(values)


class PerReplica(DistributedValues, CompositeTensor):
    """Values that may differ among the replicas."""

    _is_per_replica = True  # A repeated call of a traced function looks inside it.

    @property
    def _type_spec(self) -> PerReplicaSpec:
        return PerReplicaSpec(*map(type_spec_from_value, self.values))

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        raise ValueError(
            f"{self} is not one tensor. Pass it to `strategy.run`, `strategy.reduce` or `strategy.gather`."
        )

    def __repr__(self) -> str:
        return "PerReplica:{\n" + ",\n".join(f"  {rank}: {value}" for rank, value in enumerate(self.values)) + "\n}"


class PerReplicaSpec(TypeSpec):
    """The spec of each replica's value."""

    value_type = PerReplica

    def __init__(self, *value_specs: TypeSpec) -> None:
        self._value_specs = value_specs

    @property
    def _component_specs(self) -> Any:
        return self._value_specs

    def _serialize(self) -> tuple[Any, ...]:
        return self._value_specs

    def _to_components(self, value: PerReplica) -> Any:
        return value.values

    def _from_components(self, components: Any) -> PerReplica:
        return PerReplica(components)


def select(rank: int, structure: Any) -> Any:
    """One replica's part of a nest. A nest with nothing distributed stays the same object."""
    if not any(isinstance(leaf, DistributedValues) for leaf in nest.flatten(structure)):
        return structure
    items = nest.children(structure)
    if items is not None:
        return nest.rebuild(structure, [select(rank, item) for item in items])
    return structure.values[rank] if isinstance(structure, PerReplica) else structure


def regroup(parts: Sequence[Any], wrap: Any = PerReplica, always: bool = False) -> Any:
    """The replicas' nests as one. Unless `always`, a leaf that is the same object for all stays as it is."""
    first = parts[0]
    if not always and all(part is first for part in parts):
        return first
    if nest.is_nested(first):
        for part in parts[1:]:
            nest.assert_same_structure(first, part)
        groups = zip(*(nest.children(part) or () for part in parts))
        return nest.rebuild(first, [regroup(group, wrap, always) for group in groups])
    whole = getattr(first, "_distributed_container", lambda: None)()
    is_whole = whole is not None and all(part is copy for part, copy in zip(parts, whole.values))
    return whole if is_whole else None if all(part is None for part in parts) else wrap(parts)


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
