"""The default strategy, with one replica, and the scopes that say which strategy and replica are in force.

`Strategy`, `StrategyExtended` and `ReplicaContext` are whole for one replica. `mirrored` extends them to more.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

from rillet._src.core import nest, replicas
from rillet._src.core.context import current
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.scoped import setting
from rillet._src.core.tensor import CPU, Tensor
from rillet._src.distribute.values import DistributedValues, InputContext, PerReplica, ReduceOp, ValueContext
from rillet._src.ops import basic, creation, gathering, joining, reductions, shaping
from rillet._src.ops.indexed_slices import IndexedSlices

Keywords = Mapping[str, Any] | None
_serials = itertools.count()


def _parts(value: Any) -> Sequence[Any]:
    return value.values if isinstance(value, DistributedValues) else (value,)


class StrategyExtended:
    """The part of a strategy that optimizers and other libraries use."""

    def __init__(self, container_strategy: Strategy) -> None:
        self.strategy, self.serial = container_strategy, next(_serials)

    @property
    def worker_devices(self) -> tuple[str, ...]:
        """The device of each replica."""
        return (CPU,)

    @property
    def parameter_devices(self) -> tuple[str, ...]:
        return self.worker_devices

    def call_for_each_replica(self, fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Keywords = None) -> Any:
        with in_force(self.strategy, ReplicaContext(self.strategy, 0)):
            return fn(*args, **kwargs or {})

    def update(
        self, var: Any, fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Keywords = None, group: bool = True
    ) -> Any:
        """Calls `fn` on each copy of a variable. Without `group`, each result is a tuple with an item for each copy."""
        result = fn(var, *args, **kwargs or {})
        return result if group else nest.map_structure(_parts, result)

    def reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any = None) -> Any:
        ReduceOp(reduce_op)
        return _parts(value)[0]

    def batch_reduce_to(self, reduce_op: Any, value_destination_pairs: Any, options: Any = None) -> list[Any]:
        return [self.reduce_to(reduce_op, *pair) for pair in value_destination_pairs]

    def gather_to(self, value: Any, axis: int) -> Tensor:
        return joining.concat(list(_parts(value)), axis)

    def gather_to_replicas(self, values: Sequence[Any], axis: int) -> list[Any]:
        return [self.gather_to(value, axis) for value in values]

    def colocate_vars_with(self, colocate_with_variable: Any) -> AbstractContextManager[None]:
        return nullcontext()

    def read_var(self, v: Any) -> Tensor:
        return basic.identity(v)

    def value_container(self, value: Any) -> Any:
        return value._distributed_container() if hasattr(value, "_distributed_container") else value

    def variable_created_in_scope(self, v: Any) -> bool:
        return getattr(v, "_distribute_strategy", None) in (None, self.strategy)

    def _in_multi_worker_mode(self) -> bool:
        return False  # One program drives all replicas, so it sees every value.


class Strategy:
    """Decides where variables live and computations run."""

    cluster_resolver = None

    def __init__(self, extended: StrategyExtended | None = None) -> None:
        self.extended = extended or StrategyExtended(self)

    @property
    def num_replicas_in_sync(self) -> int:
        return len(self.extended.worker_devices)

    def scope(self) -> AbstractContextManager[Any]:
        """Makes this the strategy in force, outside of any replica."""
        if has_strategy() and get_strategy() is not self:
            raise RuntimeError(f"The scope of {self} cannot be entered inside that of {get_strategy()}.")
        return nullcontext(self) if self is _DEFAULT.strategy else in_force(self, None)

    def run(
        self, fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Keywords = None, options: Any = None
    ) -> Any:
        """Calls `fn` on each replica, with that replica's part of any distributed argument."""
        if not isinstance(args, list | tuple):
            raise ValueError(f"`args` must be a list or a tuple, but is {args!r}.")
        if has_strategy() and get_replica_context() is not None:
            raise RuntimeError("`strategy.run` cannot be called on a replica. Use `merge_call` to step out of it.")
        return self.extended.call_for_each_replica(fn, args, kwargs)

    def reduce(self, reduce_op: Any, value: Any, axis: Any) -> Any:
        """Combines the replicas' values and, unless it is `None`, their items along `axis`."""
        if axis is None:
            return nest.map_structure(lambda leaf: self.extended.reduce_to(reduce_op, leaf, None), value)
        combine = reductions.reduce_sum if ReduceOp(reduce_op) is ReduceOp.SUM else reductions.reduce_mean
        first = nest.flatten(axis)[0]
        return nest.map_structure(lambda whole: combine(whole, axis), self.gather(value, first))

    def gather(self, value: Any, axis: int) -> Any:
        """Joins the replicas' values along `axis`."""
        return nest.map_structure(lambda leaf: self.extended.gather_to(leaf, axis), value)

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """The value on each replica."""
        leaves = [_parts(leaf) for leaf in nest.flatten(value)]
        return tuple(
            nest.pack_sequence_as(value, [parts[replica % len(parts)] for parts in leaves])
            for replica in range(max(map(len, leaves), default=1))
        )

    unwrap = experimental_local_results

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        return dataset

    def distribute_datasets_from_function(self, dataset_fn: Callable[[InputContext], Any], options: Any = None) -> Any:
        return dataset_fn(InputContext())

    def experimental_distribute_values_from_function(self, value_fn: Callable[[ValueContext], Any]) -> Any:
        return value_fn(ValueContext())


class TPUStrategy(Strategy):
    """Cannot be made. It exists because libraries ask whether a strategy is one."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("rillet does not run on TPUs, so it has no TPUStrategy.")


class ReplicaContext:
    """What a function that runs on a replica knows of the others."""

    def __init__(self, strategy: Strategy, replica_id_in_sync_group: Any) -> None:
        self.strategy, self._replica = strategy, replica_id_in_sync_group

    @property
    def num_replicas_in_sync(self) -> int:
        return self.strategy.num_replicas_in_sync

    @property
    def replica_id_in_sync_group(self) -> Tensor:
        return basic.identity(self._replica)

    def merge_call(self, merge_fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Keywords = None) -> Any:
        """Calls `merge_fn(strategy, ...)` once, outside of the replicas."""
        with in_force(self.strategy, None):
            return merge_fn(self.strategy, *args, **kwargs or {})

    def all_reduce(self, reduce_op: Any, value: Any, options: Any = None) -> Any:
        """The sum or mean of the replicas' values, for every replica."""
        return self._combined(
            value,
            lambda values: self.strategy.extended.batch_reduce_to(reduce_op, zip(values, values)),
            lambda own, grad: self.all_reduce(reduce_op, grad),
        )

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        """The replicas' values joined along `axis`, for every replica."""

        def gradient(own: Tensor, grad: Tensor) -> Tensor:
            size = shaping.shape(own)[axis]
            start = reductions.reduce_sum(self.all_gather(size[None], 0)[: self._replica])
            return gathering.gather(self.all_reduce("SUM", grad), creation.range(start, start + size), axis=axis)

        return self._combined(value, lambda values: self.strategy.extended.gather_to_replicas(values, axis), gradient)

    def _combined(self, value: Any, combine: Callable[[Any], Any], gradient: Callable[[Any, Any], Any]) -> Any:
        leaves = [x if isinstance(x, IndexedSlices) else convert_to_tensor(x) for x in nest.flatten(value)]
        count = len(self.strategy.extended.worker_devices)
        if self.num_replicas_in_sync == 1:
            return nest.pack_sequence_as(value, combine(leaves))

        def merge(strategy: Strategy, *values: Any) -> list[Any]:
            return combine([x if isinstance(x, PerReplica) else PerReplica([x] * count) for x in values])

        results = nest.map_structure(basic.identity, self.merge_call(merge, leaves), expand_composites=True)
        tape: Any
        for tape in current.get().tapes:  # They have not seen the merge.
            for own, result in zip(leaves, results):
                if isinstance(own, Tensor) and isinstance(result, Tensor):
                    tape.record(
                        lambda grads, own=own: [gradient(own, convert_to_tensor(grads[0]))], [own], None, [result]
                    )
        return nest.pack_sequence_as(value, results)


class _Mode(NamedTuple):
    strategy: Strategy
    replica: ReplicaContext | None


_DEFAULT = _Mode(_strategy := Strategy(), ReplicaContext(_strategy, 0))
_mode: ContextVar[_Mode] = ContextVar("strategy", default=_DEFAULT)


@contextmanager
def in_force(strategy: Strategy, replica: ReplicaContext | None, copy: int | None = None) -> Iterator[Strategy]:
    """In this block, a distributed variable stands for its copy number `copy`, or else for all."""
    count, replica_id = strategy.num_replicas_in_sync, replica._replica if replica else None
    here = replicas.Position(strategy.extended.serial, count, copy, replica_id) if count > 1 else None
    with setting(_mode, _Mode(strategy, replica)), replicas.at(here):
        yield strategy


def get_strategy() -> Strategy:
    """The strategy in force."""
    return _mode.get().strategy


def has_strategy() -> bool:
    """Whether a strategy other than the default one is in force."""
    return get_strategy() is not _DEFAULT.strategy


def get_replica_context() -> ReplicaContext | None:
    """The replica that this code runs on, or `None` outside of the replicas."""
    return _mode.get().replica


def in_cross_replica_context() -> bool:
    """Whether this code runs once for all replicas."""
    return _mode.get().replica is None


def supports_no_merge_call() -> bool:
    """Whether a replica may update variables by itself."""
    return get_strategy().num_replicas_in_sync == 1


def maybe_merge_call(fn: Callable[..., Any], strategy: Strategy, *args: Any, **kwargs: Any) -> Any:
    """Calls `fn(strategy, ...)`, outside of the replicas if there are several."""
    replica = get_replica_context()
    if replica is None or supports_no_merge_call():
        return fn(strategy, *args, **kwargs)
    return replica.merge_call(fn, args, kwargs)
