"""`ParallelDevice`, which runs each op on several devices at once."""

from __future__ import annotations

import contextvars
import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from rillet._src.core import cancellation, nest
from rillet._src.core.context import current
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.elementwise import LARGE
from rillet._src.core.errors import CancelledError, InternalError, InvalidArgumentError, UnimplementedError, invalid
from rillet._src.core.op import Op
from rillet._src.core.shapes import TensorShape
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array
from rillet._src.core.tensor import Tensor
from rillet._src.graph.devices import name_of
from rillet._src.graph.function import Function
from rillet._src.ops import collectives
from rillet._src.ops.calls import either
from rillet._src.runtime import workers
from rillet._src.runtime.devices import LOCAL_TASK, Cpu, Device, DeviceTensor, all_devices, find_device, register_device
from rillet._src.runtime.pending import settled
from rillet._src.runtime.placement import Scoped, configured

_numbers = itertools.count()
_POLL_SECONDS = 0.05


class _CountError(InvalidArgumentError, ValueError):
    """TensorFlow's runtime raises the first of these classes, and its Python layer the second."""


class ParallelTensor(DeviceTensor):
    """Its payload is one tensor for each component."""

    home: ParallelDevice

    def __init__(self, home: ParallelDevice, parts: Sequence[Tensor]) -> None:
        if any(part.dtype is not parts[0].dtype for part in parts):
            raise InternalError.of(f"The components must have one dtype, but have {[x.dtype.name for x in parts]}.")
        specs = [part.spec for part in parts]
        is_uniform = specs[0].contents is None and all(spec.dims == specs[0].dims for spec in specs)
        spec = specs[0] if is_uniform else functools.reduce(either, specs)
        self.home, self.payload = home, tuple(parts)
        self.dtype, self._shape, self.contents = parts[0].dtype, spec.static_shape, spec.contents

    @property
    def shape(self) -> TensorShape:
        if self._shape.rank is None:
            raise UnimplementedError.of("A tensor whose components differ in rank has no shape. Unpack it first.")
        return self._shape

    def known_value(self) -> Array | None:
        first, *others = (part.spec.value() for part in self.payload)
        return first if all(np.array_equal(first, other) for other in others) else None

    def _summary(self) -> str:
        names = [component.name for component in self.home.components]
        if len({name.rpartition("/")[0] for name in names}) == 1:
            names = [name.rpartition("/device:")[2] for name in names]
        values = [part._summary() if isinstance(part, DeviceTensor) else part.numpy() for part in self.payload]
        return "{" + ", ".join(f'"{name}": {value}' for name, value in zip(names, values)) + "}"


class _Group:
    """Where the components of one op or call meet for collectives."""

    def __init__(self, size: int) -> None:
        self.size, self.failed = size, threading.Event()
        self._changed = threading.Condition()
        self._offers: dict[int, tuple[Array, str]] = {}
        self._has_shrunk = False

    def meet(self, rank: int, offer: tuple[Array, str]) -> list[tuple[Array, str]]:
        with self._changed:
            offers = self._offers
            offers[rank] = offer
            if len(offers) == self.size:
                self._offers = {}
                self._changed.notify_all()
            while len(offers) < self.size:
                cancellation.check()
                if self._has_shrunk:
                    raise InternalError.of(f"another component has ended without joining this {offer[1]}.")
                self._changed.wait(_POLL_SECONDS)
        return [offers[each] for each in range(self.size)]

    def run(self, rank: int, job: Callable[[int], Sequence[Tensor]]) -> Sequence[Tensor] | Exception:
        try:
            with cancellation.cancelled_by(self.failed), collectives.communicating(_Member(self, rank)):
                return job(rank)
        except Exception as error:
            self.failed.set()
            return error
        except BaseException:
            self.failed.set()
            raise
        finally:
            with self._changed:
                self._has_shrunk = True
                self._changed.notify_all()


class _Member(collectives.Communicator):
    def __init__(self, group: _Group, rank: int) -> None:
        self._group, self.rank, self.size = group, rank, group.size

    def exchange(self, array: Array, purpose: str) -> Sequence[Array]:
        arrays, purposes = zip(*self._group.meet(self.rank, (array, purpose)))
        if len(set(purposes)) > 1:
            raise invalid(f"the components must run the same collective, but run: {'; '.join(purposes)}.")
        return arrays


def run_together(job: Callable[[int], Sequence[Tensor]], count: int) -> list[Sequence[Tensor]]:
    """Runs `job(rank)` for each rank, the first in this thread. One that fails cancels the others."""
    group = _Group(count)
    others = [workers.start(contextvars.copy_context().run, group.run, rank, job) for rank in range(1, count)]
    try:
        results: list[Any] = [group.run(0, job), *(future.result() for future in others)]
    except BaseException:  # Such as Ctrl-C.
        group.failed.set()
        wait(others)
        raise
    errors = [result for result in results if isinstance(result, Exception)]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, CancelledError))
    return results


class ParallelDevice(Device, Scoped):
    """Inside its `with` block, each op and traced function runs on every component, on that component's values.

    Args:
        components: Devices or their names. They may repeat, or be parallel devices.
        share_inputs: An ordinary tensor, which is otherwise refused, goes to every component as it is.
    """

    takes_unplaced_ops = False

    def __init__(self, components: Sequence[Device | str], share_inputs: bool = False) -> None:
        if isinstance(components, str) or not components:
            raise ValueError(f"A parallel device needs a list of one or more components, but got {components!r}.")
        self.components = tuple(x if isinstance(x, Device) else find_device(name_of(x)) for x in components)
        self.share_inputs = share_inputs
        taken = {device.name for device in all_devices()}
        names = (f"{LOCAL_TASK}/device:CUSTOM:{number}" for number in _numbers)
        super().__init__(next(name for name in names if name not in taken))
        register_device(self, keep=False)
        self._is_local = all(isinstance(component, Cpu) for component in self.components)

    def _scope(self) -> AbstractContextManager[None]:
        return configured(request=self.name, device=self)

    @property
    def device_ids(self) -> Tensor:
        """Each component's position, as int32."""
        return self.pack([np.int32(position) for position in range(len(self.components))])

    def pack(self, tensors: Sequence[Any]) -> Any:
        """Joins one tensor, or one nest of them, for each component. Tensors stay on the device where they are."""
        _check_eager("pack")
        self._check_count(len(tensors), "pack")
        return nest.map_structure(self._pack, *tensors, expand_composites=True)

    def _pack(self, *values: Any) -> Tensor | None:
        if all(value is None for value in values):
            return None
        parts = [_tensor_on(component, value) for component, value in zip(self.components, values)]
        if any(map(self._holds, parts)):
            raise invalid(f"A tensor that is on {self.name} already cannot be packed again.")
        return ParallelTensor(self, parts)

    def unpack(self, parallel_tensor: Any, count: int | None = None) -> list[Any]:
        """A tensor or variable of this device, or a nest of them, as one for each component, of which are `count`."""
        _check_eager("unpack")
        self._check_count(len(self.components) if count is None else count, "unpack")
        leaves = [self._unpack(leaf) for leaf in nest.flatten(parallel_tensor, expand_composites=True)]
        return [
            nest.pack_sequence_as(parallel_tensor, [parts[rank] for parts in leaves], expand_composites=True)
            for rank in range(len(self.components))
        ]

    def _unpack(self, value: Any) -> Sequence[Tensor | None]:
        if value is None:
            return [None] * len(self.components)
        tensor: Any = _tensor_on(self, value) if self._holds(getattr(value, "handle", None)) else settled(value)
        if not self._holds(tensor):
            raise invalid(f"Only what is on {self.name} can be unpacked, but got {value!r}.")
        return tensor.payload

    def _check_count(self, count: int, what: str) -> None:
        if count != len(self.components):
            raise _CountError.of(f"Cannot {what} {count} values: the device has {len(self.components)} components.")

    def _holds(self, tensor: Any) -> bool:
        return type(tensor) is ParallelTensor and tensor.home is self

    def execute(self, op: Op, inputs: Sequence[Tensor], attrs: Attrs) -> Sequence[Tensor]:
        parts = self._split(op.name, inputs)

        def job(rank: int) -> Sequence[Tensor]:
            return self.components[rank].execute(op, parts[rank], attrs)

        if self._is_local and _is_brief(op, parts):
            return self._join(op.name, [job(rank) for rank in range(len(parts))])
        return self._join(op.name, run_together(job, len(parts)))

    def call(self, function: Function, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        parts = self._split(function.name, inputs)
        results = run_together(lambda rank: self.components[rank].call(function, parts[rank]), len(parts))
        return self._join(function.name, results)

    def run_each(self, job: Callable[[int], Any]) -> list[Any]:
        """Calls `job(position)` for every component, each on a thread of its own, and gives the results."""
        return run_together(job, len(self.components))

    def _split(self, what: str, inputs: Sequence[Any]) -> list[list[Tensor]]:
        for position, tensor in enumerate(inputs):
            if not (self._holds(tensor) or self.share_inputs):
                raise invalid(f"{what}: input {position} is on {tensor.device}, not on {self.name}. Use `pack` first.")
        return [[x.payload[rank] if self._holds(x) else x for x in inputs] for rank in range(len(self.components))]

    def _join(self, what: str, results: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        if len(set(map(len, results))) > 1:
            raise InternalError.of(f"{what}: the components gave {list(map(len, results))} outputs.")
        return [ParallelTensor(self, parts) for parts in zip(*results)]

    def copy_in(self, tensor: Tensor) -> Tensor:
        raise UnimplementedError.of(f"A tensor cannot be copied to the parallel device {self.name}. Use `pack`.")

    def copy_out(self, tensor: Any) -> Tensor:
        raise UnimplementedError.of(f"A tensor of the parallel device {self.name} has no single value. Use `unpack`.")


def _check_eager(what: str) -> None:
    if not current.get().context.eager:
        raise NotImplementedError(f"A parallel device cannot {what} while tracing. Do that around the function.")


def _tensor_on(device: Device, value: Any) -> Tensor:
    with configured(device=device):
        return settled(convert_to_tensor(value))


def _is_brief(op: Op, parts: Sequence[Sequence[Any]]) -> bool:
    """Whether an op ends sooner than a thread wakes, and cannot wait for another component."""
    if (op.holds_objects and op.name != "Const") or (op.stateful and "Variable" not in op.name):
        return False
    return all(x.on_host and x.array.size < LARGE // 8 for inputs in parts for x in inputs)
