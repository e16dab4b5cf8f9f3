"""`Worker`: the Ray actor behind a remote device. It holds tensors and functions by key, and runs requests on them."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rillet._src.cluster import wire
from rillet._src.cluster.collectives import Inbox, Link
from rillet._src.cluster.requests import Peer
from rillet._src.core import cancellation
from rillet._src.core.context import runtime
from rillet._src.core.errors import NotFoundError, OpError
from rillet._src.core.specs import Array
from rillet._src.core.tensor import EagerTensor
from rillet._src.ops import collectives
from rillet._src.runtime import config

_ENDED_KEPT = 4096
_SMALL_BYTES = 256


def is_small(array: Array) -> bool:
    """Whether a value costs no more to send than its key would. Those are sizes, axes and losses, mostly."""
    return array.nbytes <= _SMALL_BYTES and not array.dtype.hasobject


class Held(NamedTuple):
    """A value that a worker holds: the one named `task` or, without that, the one that is asked."""

    key: Any
    task: str | None = None


class Worker:
    """Ray runs each call of a method on a thread of its own, so a request that waits holds up no other."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._held: dict[Any, Any] = {}
        self._peers: dict[str, Peer] = {}
        self._inboxes: dict[Any, Inbox] = {}
        self._ended: dict[Any, int] = {}  # How many rounds of collectives each of the latest requests took part in.
        self._lock = threading.Lock()

    def serve(self, *message: Any) -> Any:
        """Calls the method that a message names."""
        method, args = wire.content(list(message))
        result = getattr(self, method)(*args)
        if isinstance(result, Exception):  # Its class may be one that only Ray can pickle.
            return result
        answer = wire.message(result)
        return answer if len(answer) > 1 else answer[0]

    def introduce(self) -> tuple[dict[str, Any], Any]:
        """Its status, and an object to ask Ray about."""
        import ray

        return self.status(), ray.put(None)

    def status(self) -> dict[str, Any]:
        import ray

        arrays = [value for value in list(self._held.values()) if isinstance(value, np.ndarray)]
        return {
            "node": ray.util.get_node_ip_address(),
            "pid": os.getpid(),
            "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
            "tensors": len(arrays),
            "bytes": sum(array.nbytes for array in arrays),
        }

    def configure(self, threads: int, peers: Sequence[Peer]) -> None:
        config.set_intra_op_parallelism_threads(threads)
        self._peers = {peer.name: peer for peer in peers}

    def drop(self, keys: Sequence[Any]) -> None:
        for key in keys:
            self._held.pop(key, None)

    def read(self, key: Any) -> Any:
        try:
            return wire.packed(self._find(key))
        except OpError as error:
            return error

    def define(self, key: Any, function: bytes) -> Any:
        try:
            self._held[key] = wire.loads(function)
        except Exception as error:
            return self._named(error)
        return None

    def run(self, request: Any, work: Any, inputs: Sequence[Any], group: Any, dropped: Sequence[Any]) -> Any:
        """Runs an op, or the function that is held as `work`. Gives an error, or a description of each output."""
        self.drop(dropped)
        inbox = self._inbox(request)
        link = Link(request, inbox, [self._peers[name] for name in group]) if group else collectives.Communicator()
        try:
            with cancellation.cancelled_by(inbox.cancelled), collectives.communicating(link):
                cancellation.check()
                outputs = self._compute(work, list(map(self._input, inputs)))
            return [self._output((request, position), array) for position, array in enumerate(outputs)]
        except Exception as error:
            return self._named(error)
        finally:
            with self._lock:
                del self._inboxes[request]
                self._ended[request] = inbox.rounds
                if len(self._ended) > _ENDED_KEPT:
                    del self._ended[next(iter(self._ended))]

    def _compute(self, work: Any, arrays: list[Array]) -> list[Array]:
        if isinstance(work, Held):
            return runtime().call(self._find(work.key), arrays)
        op, input_dtypes, attrs = wire.loads(work)
        inputs = list(map(EagerTensor, arrays, input_dtypes))
        outputs: Any = runtime().execute(op, inputs, op.bind(input_dtypes, attrs), None)
        return [tensor.array for tensor in outputs]

    def _input(self, sent: Any) -> Array:
        if not isinstance(sent, Held):
            return wire.unpacked(sent)
        if sent.task is None:
            return self._find(sent.key)
        return wire.unpacked(self._peers[sent.task].ask("read", sent.key))

    def _output(self, key: Any, array: Array) -> Any:
        if is_small(array):
            return array
        self._held[key] = array
        held = array[()] if array.dtype.hasobject and not array.ndim else None
        return array.shape, wire.bare(getattr(held, "contents", None))

    def _find(self, key: Any) -> Any:
        if key not in self._held:
            raise NotFoundError.of(f"{self._name} no longer holds this value.")
        return self._held[key]

    def _named(self, error: Exception) -> Exception:
        """Errors go back as results, since Ray would wrap them in a class of its own."""
        error.add_note(f"It was raised on {self._name}.")
        return error.within(self._name) if isinstance(error, OpError) else error

    def _inbox(self, request: Any) -> Inbox:
        """A message may come before its request does, or after that has ended."""
        with self._lock:
            return Inbox() if request in self._ended else self._inboxes.setdefault(request, Inbox())

    def deliver(self, request: Any, label: Any, message: Any) -> None:
        self._inbox(request).put(label, message)

    def cancel(self, request: Any) -> None:
        self._inbox(request).cancelled.set()

    def rounds_if_ended(self, request: Any) -> int | None:
        return self._ended.get(request)
