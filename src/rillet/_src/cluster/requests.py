"""Calls to a worker, from the driver or from another worker."""

from __future__ import annotations

from typing import Any, NamedTuple

from rillet._src.core import cancellation
from rillet._src.core.errors import InternalError, ResourceExhaustedError, UnavailableError

POLL_SECONDS = 0.05


class Peer(NamedTuple):
    """A worker: the name of its task, and its Ray actor."""

    name: str
    actor: Any

    def send(self, method: str, *args: Any) -> Any:
        return getattr(self.actor, method).remote(*args)

    def ask(self, method: str, *args: Any) -> Any:
        return self.answer(self.send(method, *args))

    def answer(self, reference: Any) -> Any:
        """Waits for the result of `send`, and raises it if it is an error."""
        import ray
        from ray import exceptions

        while True:
            try:
                result = ray.get(reference, timeout=POLL_SECONDS)
                break
            except exceptions.GetTimeoutError:
                cancellation.check()
            except (exceptions.OutOfMemoryError, exceptions.ObjectStoreFullError) as error:
                raise ResourceExhaustedError.of(f"{self.name} has run out of memory: {error}") from None
            except exceptions.RayTaskError as error:
                raise InternalError.of(f"{self.name} could not answer: {error}") from None
            except exceptions.RayError as error:
                raise UnavailableError.of(f"{self.name} has stopped, or cannot be reached. Ray says: {error}") from None
        if isinstance(result, Exception):
            raise result
        return result
