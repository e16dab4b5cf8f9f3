"""What programs name when they set a strategy up for hardware that rillet does not use."""

from __future__ import annotations

from typing import Any


class CrossDeviceOps:
    """A route for sums between devices. Local replicas share memory, so every choice gives the same."""


class ReductionToOneDevice(CrossDeviceOps):
    def __init__(self, reduce_to_device: str | None = None, accumulation_fn: None = None) -> None:
        if accumulation_fn is not None:
            raise NotImplementedError("`accumulation_fn` is not supported: the replicas' values are always added.")
        self.reduce_to_device = reduce_to_device


class NcclAllReduce(CrossDeviceOps):
    def __init__(self, num_packs: int = 1) -> None:
        if num_packs < 0:
            raise ValueError(f"`num_packs` must not be negative, but is {num_packs}.")


class HierarchicalCopyAllReduce(NcclAllReduce):
    pass


class TPUClusterResolver:
    """Cannot be made. Programs take its `ValueError` as the sign that there is no TPU, and go on without one."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise ValueError("There is no TPU, since rillet does not run on them.")

    @classmethod
    def connect(cls, tpu: Any = None, zone: Any = None, project: Any = None) -> TPUClusterResolver:
        return cls(tpu, zone, project)
