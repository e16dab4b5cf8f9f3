"""Variables with a copy for each replica."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

from rillet._src.core import replicas
from rillet._src.core.context import current
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.op import Op
from rillet._src.core.tensor import Tensor
from rillet._src.distribute.strategy import Strategy, get_replica_context
from rillet._src.distribute.values import DistributedValues, PerReplica, select
from rillet._src.graph.scopes import control_dependencies, group
from rillet._src.ops import variables
from rillet._src.ops.creation import zeros_like
from rillet._src.ops.indexed_slices import IndexedSlices
from rillet._src.ops.variable import Variable, VariableAggregation

_NONE, _SUM, _MEAN, _FIRST = VariableAggregation
Write = Callable[[Variable, Any], Any]


class DistributedVariable(DistributedValues, Variable):
    """On a replica, it is that replica's copy. Elsewhere a write goes to all copies."""

    def __init__(self, strategy: Strategy, copies: Sequence[Variable]) -> None:
        super().__init__(copies)
        vars(self).update(vars(copies[0]), _distribute_strategy=strategy)
        for rank, copy in enumerate(copies):
            # Tapes, traces and saved models find this variable by any of its handles.
            copy._handle._variable = copy._distributed_container = weakref.ref(self)  # type: ignore[attr-defined]
            copy._handle._is_spare = rank > 0

    @property
    def distribute_strategy(self) -> Strategy:
        return self._distribute_strategy  # type: ignore[attr-defined]

    def _rank(self) -> int | None:
        """The number of the copy that is meant here, unless all are."""
        here = replicas.position.get()
        if here is None:
            return 0 if self.distribute_strategy.num_replicas_in_sync == 1 else None
        if here is replicas.SAVING or here.strategy == self.distribute_strategy.extended.serial:
            return here.copy
        if here.copy is None:
            return None
        raise RuntimeError(f"The variable {self._shared_name!r} was made in the scope of another strategy.")

    @property
    def _handle(self) -> Any:
        return self.values[self._rank() or 0]._handle

    @property
    def _cell(self) -> Any:
        return self.values[self._rank() or 0]._cell

    @property
    def name(self) -> str:
        return self.values[0].name

    @property
    def device(self) -> str:
        return self.values[self._rank() or 0].device

    def stand_in(self) -> Self:
        return self  # A trace uses the other copies too, so it holds for this variable alone.

    def _write(self, write: Write, value: Any, read_value: bool, adds: bool = True) -> Any:
        """Calls `write(copy, value)` for the copies that are meant. With `adds`, it is sound to aggregate `value`."""
        self.note_used()
        if (rank := self._rank()) is None:
            effects = [write(copy, select(rank, value)) for rank, copy in enumerate(self.values)]
        else:
            effects = self._write_one(rank, write, value, adds)
        if getattr(current.get().context, "runs_in_order", True):
            return self if read_value else None
        done = group(effects)  # A plain graph has no program order.
        with control_dependencies([done]):
            return self.value() if read_value else done

    def _write_one(self, rank: int, write: Write, value: Any, adds: bool) -> Any:
        return write(self.values[rank], value)

    def assign(self, value: Any, use_locking: Any = False, name: str | None = None, read_value: bool = True) -> Any:
        value = convert_to_tensor(value, self._dtype)
        return self._write(lambda copy, x: copy.assign(x, name=name, read_value=False), value, read_value)

    def _accumulate(self, op: Op, combine: Callable[..., Any], delta: Any, name: str | None, read_value: bool) -> Any:
        delta = convert_to_tensor(delta, self._dtype)
        return self._write(lambda copy, x: copy._accumulate(op, combine, x, name, False), delta, read_value)

    def _update(self, op: Op, inputs: list[Any], name: str | None, read_value: bool = True, **attrs: Any) -> Any:
        if op in (variables.scatter_add, variables.scatter_sub):
            rows = IndexedSlices(inputs[1], convert_to_tensor(inputs[0]))
            return self._write(lambda copy, x: copy._update(op, [x.indices, x.values], name, False), rows, read_value)
        return self._write(lambda copy, x: copy._update(op, x, name, False, **attrs), inputs, read_value, adds=False)

    def _restore_from_tensors(self, restored_tensors: dict[str, Tensor]) -> Any:
        """Overridden, since a checkpoint writes straight into the one cell of a variable that does not."""
        return self.assign(restored_tensors["VARIABLE_VALUE"], read_value=False)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twins = [Variable(copy, self.trainable, name=self._shared_name, shape=self.shape) for copy in self.values]
        for twin in twins:
            twin.synchronization, twin.aggregation = self.synchronization, self.aggregation
            twin.constraint = self.constraint
        return type(self)(self.distribute_strategy, twins)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds an ordinary variable."""
        return Variable, (self.numpy(), self.trainable, True, None, self._shared_name, None, self.dtype)

    def __repr__(self) -> str:
        copies = ",\n".join(f"  {rank}: {copy!r}" for rank, copy in enumerate(self.values))
        return f"{type(self).__name__}:{{\n{copies}\n}}"


class MirroredVariable(DistributedVariable):
    """Its copies stay equal: what the replicas write is aggregated first, unless the aggregation is `NONE`."""

    def _write_one(self, rank: int, write: Write, value: Any, adds: bool) -> Any:
        replica = get_replica_context()
        if replica is None or replica.num_replicas_in_sync == 1 or self.aggregation is _NONE:
            return write(self.values[rank], value)
        if self.aggregation is not _FIRST and not adds:
            raise NotImplementedError(f"Replicas cannot aggregate this kind of update by {self.aggregation.name}.")
        if self.aggregation is _MEAN and not self.dtype.is_floating:
            raise ValueError(f"The replicas' updates of {self.name!r} have no mean, since it is {self.dtype.name}.")

        def merge(strategy: Any, parts: Any) -> Any:
            if self.aggregation is _FIRST:
                agreed = strategy.extended.first_of(parts)
            else:
                parts = parts if isinstance(parts, PerReplica) else PerReplica([parts] * len(self.values))
                agreed = strategy.extended.reduce_to(self.aggregation.name, parts, self)
            return self._write(write, agreed, False)

        return replica.merge_call(merge, [value])


class SyncOnReadVariable(DistributedVariable):
    """Each replica changes its own copy, and a read outside of the replicas aggregates them."""

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Tensor:
        if self._rank() is not None or self.aggregation is _FIRST:
            return super().__tf_tensor__()
        if self.aggregation is _NONE:
            raise ValueError(f"{self.name!r} has no `aggregation`, so only a replica can read it.")
        self.note_used()
        parts = PerReplica([copy.value() for copy in self.values])
        total = self.distribute_strategy.extended.reduce_to("SUM", parts, self)
        count = self.distribute_strategy.num_replicas_in_sync
        return total if self.aggregation is _SUM else total // count if self.dtype.is_integer else total / count

    def value(self) -> Tensor:
        return self.__tf_tensor__()

    read_value = value

    def numpy(self) -> Any:
        return self.value().numpy() if current.get().context.eager else super().numpy()  # type: ignore[attr-defined]

    def assign(self, value: Any, use_locking: Any = False, name: str | None = None, read_value: bool = True) -> Any:
        if self._rank() is not None or self.aggregation is not _SUM:
            return super().assign(value, use_locking, name, read_value)
        value = convert_to_tensor(value, self._dtype)
        first = self.values[0]  # It takes the whole sum, which so stays exact.
        return self._write(lambda copy, x: copy.assign(x if copy is first else zeros_like(x)), value, read_value)

    def _accumulate(self, op: Op, combine: Callable[..., Any], delta: Any, name: str | None, read_value: bool) -> Any:
        self._check_not_summed()
        return super()._accumulate(op, combine, delta, name, read_value)

    def _update(self, op: Op, inputs: list[Any], name: str | None, read_value: bool = True, **attrs: Any) -> Any:
        self._check_not_summed()
        return super()._update(op, inputs, name, read_value, **attrs)

    def _check_not_summed(self) -> None:
        if self._rank() is None and self.aggregation is _SUM:
            raise ValueError(f"{self.name!r} is the sum of its copies, so outside of the replicas use only `assign`.")
