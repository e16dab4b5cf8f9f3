"""`RemoteDevice`: the driver's end of a worker."""

from __future__ import annotations

import collections
import itertools
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from rillet._src.cluster import wire
from rillet._src.cluster.requests import Peer, Reply, answers, arrivals
from rillet._src.cluster.worker import Held, is_small
from rillet._src.core import cancellation, dtypes
from rillet._src.core.errors import CancelledError, OpError, UnavailableError, invalid
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array
from rillet._src.core.tensor import EagerTensor, Tensor, boxed
from rillet._src.graph.function import Function
from rillet._src.ops import basic, collectives
from rillet._src.runtime import spanning
from rillet._src.runtime.devices import Device, DeviceTensor, home_of

_numbers = itertools.count()


class RemoteTensor(DeviceTensor):
    """Its payload is the key under which its worker holds it or, if it is small, its value."""

    home: RemoteDevice

    def known_value(self) -> Array | None:
        return self.payload if isinstance(self.payload, np.ndarray) else None

    def _summary(self) -> str:
        with suppress(OpError):
            if self.dtype not in (dtypes.resource, dtypes.variant):
                return str(self.numpy())
        return super()._summary()

    def __del__(self) -> None:
        if type(self.payload) is tuple:  # The collector may run this anywhere, so it takes no lock and sends nothing.
            self.home.dropped.append(self.payload)


def _has_collectives(function: Function) -> bool:
    if _has_collectives not in function.derived:
        function.derived[_has_collectives] = any(
            collectives.is_collective(node.definition) or any(map(_has_collectives, node.bodies))
            for node in function.nodes
        )
    return function.derived[_has_collectives]


class _Job(NamedTuple):
    """An op or a function for one worker. Its `request` names it there, and with their positions its outputs."""

    device: RemoteDevice
    work: Any
    inputs: Sequence[Tensor]
    kinds: Sequence[Any]
    request: tuple[int, int]

    @property
    def keys(self) -> list[Any]:
        return [(self.request, position) for position in range(len(self.kinds))]


def _run_all(jobs: Sequence[_Job], group: Sequence[str]) -> list[list[Tensor]]:
    """Sends each job, and waits for all. If one fails or the caller gives up, they are cancelled on their workers."""
    replies: list[Reply] = []
    with _using([job.device for job in jobs]):
        inputs = [list(map(job.device._sent, job.inputs)) for job in jobs]
        try:
            for (device, work, _, _, request), sent in zip(jobs, inputs):
                replies.append(device.peer.send("run", request, work, sent, group, device._take_dropped()))
            results = answers(replies)
        except BaseException:
            for job, reply in zip(jobs, replies):
                job.device.peer.send("cancel", job.request)
                job.device._abandoned.append((reply, job.keys))
            raise
    return [list(map(job.device._tensor, job.keys, job.kinds, own)) for job, own in zip(jobs, results)]


@contextmanager
def _using(devices: Sequence[RemoteDevice]) -> Iterator[None]:
    """Calls to workers go in this block. It ends with an error if one of them is closed, which waits for that."""
    try:
        with ExitStack() as stack:
            for device in devices:
                device._count_user(1)
                stack.callback(device._count_user, -1)
                stack.enter_context(cancellation.cancelled_by(device._closed))
                device._await_abandoned()
            yield
    except CancelledError:
        for device in devices:
            device._check_open()
        raise


class RemoteDevice(Device):
    """The CPU of a worker. Each op or function is one request, which returns once it has run."""

    is_remote = True

    def __init__(self, peer: Peer) -> None:
        super().__init__(f"{peer.name}/device:CPU:0")
        self.peer = peer
        self.dropped: collections.deque[Any] = collections.deque()  # Keys that the worker can forget.
        self._closed = threading.Event()
        self._why_closed = ""
        self._functions: weakref.WeakKeyDictionary[Function, Held] = weakref.WeakKeyDictionary()
        self._abandoned: list[tuple[Reply, list[Any]]] = []  # Cancelled requests, with the keys of their outputs.
        self._users = 0
        self._changed = threading.Condition()

    def status(self) -> dict[str, Any]:
        """The worker's `node`, `pid` and `cores`, and how many `tensors` and `bytes` it holds for the driver."""
        self._ask("drop", self._take_dropped())
        return self._ask("status")

    def execute(self, op: Op, inputs: Sequence[Tensor], attrs: Attrs) -> Sequence[Tensor]:
        if op is basic.const and is_small(value := attrs["value"].array):
            self._check_open()
            return [RemoteTensor(self, value, attrs["dtype"], value.shape)]
        work = wire.dumps((op, attrs.input_dtypes, dict(attrs)), op.name)
        return self._run(work, inputs, attrs.output_dtypes, collectives.is_collective(op))

    def call(self, function: Function, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return spanning.call(function, inputs, self)

    def call_whole(self, function: Function, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        work, kinds = self._defined(function)
        return self._run(work, inputs, kinds, _has_collectives(function))

    @staticmethod
    def call_each(calls: Sequence[tuple[Any, Function, Sequence[Tensor]]], meet: bool) -> list[list[Tensor]]:
        """`call_whole` on several workers at once, from this thread. With `meet`, they are a group for collectives."""
        number, jobs = next(_numbers), []
        for rank, (device, function, inputs) in enumerate(calls):
            work, kinds = device._defined(function)
            jobs.append(_Job(device, work, inputs, kinds, (number, rank)))
        return _run_all(jobs, [job.device.peer.name for job in jobs] if meet else [])

    def _defined(self, function: Function) -> tuple[Held, list[Any]]:
        """What the worker holds a function as, and the dtypes of its outputs."""
        if function not in self._functions:
            held = Held(next(_numbers))
            self._ask("define", held.key, wire.dumps(function.without_captures, function.name))
            weakref.finalize(function, self.dropped.append, held.key)
            self._functions[function] = held
        return self._functions[function], [tensor.dtype.base_dtype for tensor in function.outputs]

    def copy_in(self, tensor: Tensor) -> Tensor:
        return self.execute(basic.identity_op, [tensor], basic.identity_op.bind([tensor.dtype], {}))[0]

    def copy_out(self, tensor: Any) -> Tensor:
        return EagerTensor(self._read(tensor), tensor.dtype)

    def _read(self, tensor: RemoteTensor) -> Array:
        self._check_open()
        if tensor.dtype is dtypes.resource:
            raise invalid(f"A resource cannot leave its task, {self.peer.name}.")
        known = tensor.known_value()
        return wire.unpacked(self._ask("read", tensor.payload)) if known is None else known

    def _sent(self, tensor: Any) -> Any:
        home: Any = home_of(tensor)
        if tensor.dtype is dtypes.resource and home is not self:
            raise invalid(f"A resource on {tensor.device} cannot be used on {self.name}.")
        if type(tensor) is not RemoteTensor:
            return wire.packed(tensor.array)
        home._check_open()
        is_held = type(tensor.payload) is tuple
        return Held(tensor.payload, None if home is self else home.peer.name) if is_held else tensor.payload

    def _run(self, work: Any, inputs: Sequence[Tensor], kinds: Sequence[Any], together: bool) -> list[Tensor]:
        request, group = self._join_group() if together else ((next(_numbers), 0), [])
        return _run_all([_Job(self, work, inputs, kinds, request)], group)[0]

    def _tensor(self, key: Any, dtype: Any, result: Any) -> Tensor:
        if isinstance(result, np.ndarray):
            return RemoteTensor(self, np.array(result), dtype, result.shape)
        tensor = RemoteTensor(self, key, dtype, result[0])
        tensor.contents = result[1]
        return tensor

    def _join_group(self) -> tuple[tuple[int, int], list[str]]:
        """Learns the other components of the parallel device, so that the workers can then meet by themselves."""
        member = collectives.communicator()
        purpose = "collectives among workers, for which every component must be one"
        offers = [offer[()] for offer in member.exchange(boxed((next(_numbers), self)), purpose)]
        for _, device in offers:
            device._check_open()
        return (offers[0][0], member.rank), [device.peer.name for _, device in offers]

    def _ask(self, method: str, *args: Any) -> Any:
        with _using([self]):
            return self.peer.ask(method, *args)

    def _count_user(self, change: int) -> None:
        with self._changed:
            if change > 0:
                self._check_open()
            self._users += change
            self._changed.notify_all()

    def _await_abandoned(self) -> None:
        """A cancelled request may still write to variables, which must not undo what comes after it."""
        for entry in list(self._abandoned):
            next(arrivals([entry[0]]))
            self.dropped.extend(entry[1])
            self._abandoned = [other for other in self._abandoned if other is not entry]

    def _take_dropped(self) -> list[Any]:
        keys = []
        with suppress(IndexError):
            while True:
                keys.append(self.dropped.popleft())
        return keys

    def free_dropped(self) -> None:
        """For when no request comes that would take the keys along."""
        with self._changed:
            if self.dropped and not self._closed.is_set():
                self.peer.send("drop", self._take_dropped())

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise UnavailableError.of(f"{self.peer.name} {self._why_closed}, and what it held is gone.")

    def close(self, why: str) -> None:
        """Ends the worker. The requests that wait for it fail first, so that none outlasts Ray."""
        import ray

        with self._changed:
            self._why_closed = why
            self._closed.set()
            self._changed.wait_for(lambda: not self._users)
        self._abandoned = []
        if ray.is_initialized():
            ray.kill(self.peer.actor)
