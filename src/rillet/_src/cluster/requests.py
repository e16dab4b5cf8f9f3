"""Calls to a worker, from the driver or from another worker."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rillet._src.cluster import wire
from rillet._src.core import cancellation
from rillet._src.core.errors import InternalError, ResourceExhaustedError, UnavailableError

POLL_SECONDS = 0.05
_PROBE_SECONDS = 1.0  # How often a worker that is waited for must show that it is there, and how long that may take.


class Peer(NamedTuple):
    """A worker: the name of its task, its Ray actor, an object that it owns, and the seconds that it may be silent."""

    name: str
    actor: Any
    beacon: Any = None
    silence: float = math.inf

    def send(self, method: str, *args: Any) -> Reply:
        return Reply(self, self.actor.serve.remote(*wire.message((method, args))))

    def ask(self, method: str, *args: Any) -> Any:
        return answers([self.send(method, *args)])[0]

    def check_heard(self) -> None:
        """Ray takes minutes to give up on a process that is frozen or cut off.

        It answers a question about an object in its owner's process, but not in Python. So a step may take any time,
        and even hold Python's lock, without seeming silent. Tries are counted, since this process may be stopped too.
        """
        import ray
        from ray.experimental import get_object_locations

        if self.silence == math.inf:
            return
        for _ in range(math.ceil(self.silence / _PROBE_SECONDS)):
            with suppress(ray.exceptions.GetTimeoutError):
                get_object_locations([self.beacon], int(1000 * _PROBE_SECONDS))
                return
            cancellation.check()
        raise UnavailableError.of(f"{self.name} has been silent for {self.silence:g} s: it is frozen or cut off.")


class Reply(NamedTuple):
    """What a worker will answer."""

    peer: Peer
    reference: Any

    def within(self, seconds: float) -> Any:
        """The answer, which may be an error, or this reply itself if that has not come in time."""
        import ray
        from ray import exceptions

        name = self.peer.name
        try:
            return wire.content(ray.get(self.reference, timeout=seconds))
        except exceptions.GetTimeoutError:
            return self
        except (exceptions.OutOfMemoryError, exceptions.ObjectStoreFullError) as error:
            return ResourceExhaustedError.of(f"{name} has run out of memory: {error}")
        except exceptions.RayTaskError as error:
            return InternalError.of(f"{name} could not answer: {error}")
        except exceptions.RayError as error:
            return UnavailableError.of(f"{name} has stopped, or cannot be reached. Ray says: {error}")


def arrivals(replies: Sequence[Reply]) -> Iterator[tuple[int, Any]]:
    """The position and the answer of each reply, about as they come."""
    pending, probed = dict(enumerate(replies)), time.monotonic()
    while pending:
        seconds = POLL_SECONDS
        for position, reply in list(pending.items()):
            if (answer := reply.within(seconds)) is reply:
                seconds = 0
                cancellation.check()
            else:
                del pending[position]
                yield position, answer
        if time.monotonic() > probed + _PROBE_SECONDS:
            for reply in pending.values():
                reply.peer.check_heard()
            probed = time.monotonic()


def answers(replies: Sequence[Reply]) -> list[Any]:
    """Waits for all, but raises the first error that comes."""
    results = [None] * len(replies)
    for position, answer in arrivals(replies):
        if isinstance(answer, Exception):
            raise answer
        results[position] = answer
    return results
