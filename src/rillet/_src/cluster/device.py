"""`RemoteDevice`: the driver's end of a worker."""

from __future__ import annotations

import collections
import itertools
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from rillet._src.cluster import wire
from rillet._src.cluster.requests import Peer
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
        self._abandoned: list[tuple[Any, list[Any]]] = []  # Cancelled requests, with the keys of their outputs.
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
        if function not in self._functions:
            held = Held(next(_numbers))
            self._ask("define", held.key, wire.dumps(function.without_captures, function.name))
            weakref.finalize(function, self.dropped.append, held.key)
            self._functions[function] = held
        kinds = [tensor.dtype.base_dtype for tensor in function.outputs]
        return self._run(self._functions[function], inputs, kinds, _has_collectives(function))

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
        return Held(tensor.payload, None if home is self else home.peer) if is_held else tensor.payload

    def _run(self, work: Any, inputs: Sequence[Tensor], kinds: Sequence[Any], together: bool) -> list[Tensor]:
        request, group = self._join_group() if together else ((next(_numbers), 0), [])
        sent, keys = list(map(self._sent, inputs)), [(request, position) for position in range(len(kinds))]
        results = self._ask("run", request, work, sent, group, self._take_dropped(), leaves=keys)
        outputs: list[Tensor] = []
        for key, dtype, result in zip(keys, kinds, results):
            if isinstance(result, np.ndarray):
                outputs.append(RemoteTensor(self, np.array(result), dtype, result.shape))
            else:
                outputs.append(tensor := RemoteTensor(self, key, dtype, result[0]))
                tensor.contents = result[1]
        return outputs

    def _join_group(self) -> tuple[tuple[int, int], list[str]]:
        """Learns the other components of the parallel device, so that the workers can then meet by themselves."""
        member = collectives.communicator()
        purpose = "collectives among workers, for which every component must be one"
        offers = [offer[()] for offer in member.exchange(boxed((next(_numbers), self)), purpose)]
        for _, device in offers:
            device._check_open()
        return (offers[0][0], member.rank), [device.peer.name for _, device in offers]

    def _ask(self, method: str, *args: Any, leaves: list[Any] | None = None) -> Any:
        """Calls the worker. A request, whose outputs are `leaves`, is cancelled there if its caller gives up."""
        with self._changed:
            self._check_open()
            self._users += 1
        try:
            with cancellation.cancelled_by(self._closed):
                self._await_abandoned()
                reference = self.peer.send(method, *args)
                try:
                    return self.peer.answer(reference)
                except (CancelledError, KeyboardInterrupt):
                    if leaves is not None:
                        self.peer.send("cancel", args[0])
                        self._abandoned.append((reference, leaves))
                    raise
        except CancelledError:
            self._check_open()
            raise
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify_all()

    def _await_abandoned(self) -> None:
        """A cancelled request may still write to variables, which must not undo what comes after it."""
        for entry in list(self._abandoned):
            with suppress(Exception):
                self.peer.answer(entry[0])
            cancellation.check()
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
