"""`MirroredStrategy`, with a replica on each component of a parallel device, and `OneDeviceStrategy`."""

from __future__ import annotations

import collections
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rillet._src.autograph.conversion import call_converted
from rillet._src.core import nest, replicas, settings
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.lifting import init_scope, inside_function
from rillet._src.data.dataset import Dataset
from rillet._src.distribute.inputs import DistributedDataset, Layout, share_of
from rillet._src.distribute.strategy import (
    Keywords,
    Strategy,
    StrategyExtended,
    get_replica_context,
    get_strategy,
    in_force,
)
from rillet._src.distribute.turns import Turns
from rillet._src.distribute.values import InputContext, PerReplica, ReduceOp, ValueContext, regroup, select
from rillet._src.distribute.variables import DistributedVariable, MirroredVariable, SyncOnReadVariable
from rillet._src.graph import scopes
from rillet._src.graph.devices import name_of
from rillet._src.ops import arithmetic
from rillet._src.ops.indexed_slices import IndexedSlices
from rillet._src.ops.variable import Variable, VariableSynchronization
from rillet._src.ops.variable_creators import variable_creator_scope
from rillet._src.runtime.devices import find_device
from rillet._src.runtime.function import PolymorphicFunction
from rillet._src.runtime.hardware import list_logical_devices
from rillet._src.runtime.parallel import ParallelDevice


class MirroredExtended(StrategyExtended):
    """A replica on each device."""

    def __init__(self, container_strategy: Strategy, devices: Sequence[Any]) -> None:
        super().__init__(container_strategy)
        names = [name_of(device) for device in devices]
        if not names or len(set(names)) < len(names):
            raise ValueError(f"A strategy needs one or more devices, each named once, but got {names}.")
        self._device = ParallelDevice([find_device(name, settings.soft_placement) for name in names])
        self._whole_steps: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    @property
    def worker_devices(self) -> tuple[str, ...]:
        return tuple(component.name for component in self._device.components)

    def create_variable(self, create: Callable[..., Variable], **arguments: Any) -> Variable:
        synchronization = VariableSynchronization(arguments.get("synchronization") or 0)
        if synchronization is VariableSynchronization.NONE:
            raise ValueError("A variable under a strategy needs a `synchronization` other than `NONE`.")
        with in_force(self.strategy, None), scopes.device(None):
            first = create(**arguments)
            with init_scope():
                value = first.value() if scopes.executing_eagerly_outside_functions() else first.initial_value

                def copy(rank: int) -> Variable:
                    name = (arguments.get("name") or "Variable") + (f"/replica_{rank}" if rank else "")
                    return create(**arguments | {"initial_value": value, "name": name})

                copies = self._copies(first, copy)
        for each, device in zip(copies, self.worker_devices):
            each._replica_device = device
            if synchronization is VariableSynchronization.AUTO:
                each.synchronization = VariableSynchronization.ON_WRITE
        kind = SyncOnReadVariable if synchronization is VariableSynchronization.ON_READ else MirroredVariable
        return kind(self.strategy, copies)

    def _copies(self, first: Variable, copy: Callable[[int], Variable]) -> list[Variable]:
        """Logical CPUs share memory, and a repeated call is quickest if all that it captures is on the first."""
        return [first, *map(copy, range(1, len(self.worker_devices)))]

    def call_for_each_replica(self, fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Keywords = None) -> Any:
        if isinstance(fn, PolymorphicFunction) and not settings.functions_run_eagerly and fn.input_signature is None:
            return self._whole_step(fn)(*args, **kwargs or {})
        function = functools.partial(call_converted, fn) if inside_function() else fn
        with self.strategy.scope(), variable_creator_scope(_sharing_creator()):
            return Turns(self.strategy, self._device).run(function, args, kwargs or {})

    def _whole_step(self, fn: PolymorphicFunction) -> PolymorphicFunction:
        """One traced function for all replicas, so that they can meet inside it."""
        function = fn.python_function
        if function not in self._whole_steps:
            reference = weakref.ref(function)

            def step(*args: Any, **kwargs: Any) -> Any:
                return self.call_for_each_replica(reference(), args, kwargs)  # type: ignore[arg-type]

            self._whole_steps[function] = PolymorphicFunction(step, None, fn._reduce_retracing, autograph=False)
        return self._whole_steps[function]

    def update(
        self, var: Any, fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Keywords = None, group: bool = True
    ) -> Any:
        copies = dict(enumerate(var.values if isinstance(var, DistributedVariable) else [var]))
        if (replica := get_replica_context()) is not None:  # Every replica calls this, and each copy changes once.
            if not isinstance(var, DistributedVariable):
                return replica.merge_call(
                    lambda _, *own, **named: self.update(var, fn, own, named, group), args, kwargs
                )
            copies = {rank: copy for rank, copy in copies.items() if var._rank() in (rank, None)}
        results = []
        for rank, copy in copies.items():
            own_args, own_kwargs = select(rank, (args, kwargs or {}))
            with in_force(self.strategy, None, rank), scopes.device(self.worker_devices[rank]):
                results.append(fn(copy, *own_args, **own_kwargs))
        return regroup(results) if group else nest.map_structure(lambda *parts: parts, *results)

    def reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any = None) -> Any:
        is_mean, count = ReduceOp(reduce_op) is ReduceOp.MEAN, self.strategy.num_replicas_in_sync
        parts = value.values if isinstance(value, PerReplica | DistributedVariable) else [value]
        if len(parts) < len(self.worker_devices):
            if is_mean or (isinstance(value, int | float) and not value):
                return value
            raise ValueError(f"Only a value from each replica can be summed, but got {value!r}.")
        if count == 1:
            return parts[0]
        if all(isinstance(part, IndexedSlices) for part in parts):
            values, indices = (PerReplica([getattr(part, key) for part in parts]) for key in ("values", "indices"))
            rows = self.gather_to(values, 0)
            return IndexedSlices(rows / count if is_mean else rows, self.gather_to(indices, 0), parts[0].dense_shape)
        total = arithmetic.add_n(list(map(convert_to_tensor, parts)))
        return total / count if is_mean else total

    def first_of(self, value: Any) -> Any:
        """What the first replica of all has."""
        return select(0, value)

    def variable_created_in_scope(self, v: Any) -> bool:
        return getattr(v, "_distribute_strategy", None) is self.strategy


def _sharing_creator() -> Callable[..., Variable]:
    """When each replica makes a variable of some name, they all get the one that the first has made."""
    made: dict[Any, list[Variable]] = collections.defaultdict(list)
    taken: collections.Counter[Any] = collections.Counter()

    def creator(create: Callable[..., Variable], **arguments: Any) -> Variable:
        here, name = replicas.position.get(), arguments.get("name")
        if here is None or here.replica_id is None:
            return create(**arguments)
        if taken[here.copy, name] == len(made[name]):
            if here.copy:
                raise RuntimeError(f"Replica {here.replica_id} makes a variable {name!r} that the first has not made.")
            made[name].append(create(**arguments))
        taken[here.copy, name] += 1
        return made[name][taken[here.copy, name] - 1]

    return creator


class OnDevices(Strategy):
    extended: MirroredExtended

    @contextmanager
    def scope(self) -> Iterator[Strategy]:
        if get_strategy() is self:  # On a replica, this stays the replica.
            yield self
            return
        with super().scope(), variable_creator_scope(self.extended.create_variable):
            yield self

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> DistributedDataset:
        """Splits each batch of `dataset` among the replicas."""
        count = self.num_replicas_in_sync
        if self.num_replicas_in_sync == 1:
            return DistributedDataset(checked_dataset(dataset), Layout(1, is_split=False))
        shares = checked_dataset(dataset)._map(lambda x: tuple(share_of(x, rank, count) for rank in range(count)))
        return DistributedDataset(shares, Layout(count, is_split=True))

    def distribute_datasets_from_function(
        self, dataset_fn: Callable[[InputContext], Any], options: Any = None
    ) -> DistributedDataset:
        """Gives each replica in turn a whole element of the dataset that `dataset_fn` makes."""
        extended = self.extended
        dataset = dataset_fn(InputContext(1, 0, self.num_replicas_in_sync))
        return DistributedDataset(checked_dataset(dataset), Layout(len(extended.worker_devices), is_split=False))

    def experimental_distribute_values_from_function(self, value_fn: Callable[[ValueContext], Any]) -> Any:
        ids = range(self.num_replicas_in_sync)
        return regroup([value_fn(ValueContext(each, self.num_replicas_in_sync)) for each in ids], always=len(ids) > 1)


def checked_dataset(dataset: Any) -> Dataset:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"Only a `Dataset` can be distributed, but got {dataset!r}.")
    return dataset


class MirroredStrategy(OnDevices):
    """Trains with a replica on each of `devices`, by default all. They share memory, so `cross_device_ops` is moot."""

    def __init__(self, devices: Sequence[Any] | None = None, cross_device_ops: Any = None) -> None:
        names = [x.name for x in list_logical_devices("CPU") if "/job:" not in x.name] if devices is None else devices
        super().__init__(MirroredExtended(self, names))


class _OneDeviceExtended(MirroredExtended):
    def create_variable(self, create: Callable[..., Variable], **arguments: Any) -> Variable:
        with scopes.device(self.worker_devices[0]):
            variable = create(**arguments)
        variable._distribute_strategy = self.strategy  # type: ignore[attr-defined]
        return variable


class OneDeviceStrategy(OnDevices):
    """Keeps the variables and the one replica on `device`."""

    def __init__(self, device: Any) -> None:
        super().__init__(_OneDeviceExtended(self, [device]))
