"""Collectives among workers, whose messages go straight from one to another."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from rillet._src.cluster import wire
from rillet._src.cluster.requests import POLL_SECONDS, Peer
from rillet._src.core import cancellation
from rillet._src.core.errors import InternalError, invalid
from rillet._src.core.specs import Array
from rillet._src.ops import collectives

_PATIENCE_SECONDS = 1.0  # After which a member asks whether the one that it waits for is still running.
_WORTH_SPLITTING = 1 << 18  # Bytes. Below this, a second round costs more than it saves.


class Inbox:
    """What other processes tell one request."""

    def __init__(self) -> None:
        self.cancelled = threading.Event()
        self.rounds = 0
        self._messages: dict[Any, Any] = {}
        self._changed = threading.Condition()

    def put(self, label: Any, message: Any) -> None:
        with self._changed:
            self._messages[label] = message
            self._changed.notify()

    def take(self, label: Any, seconds: float) -> Any:
        """The message, or `None` if it has not come in time."""
        end = time.monotonic() + seconds
        with self._changed:
            while label not in self._messages and time.monotonic() < end:
                cancellation.check()
                self._changed.wait(POLL_SECONDS)
            return self._messages.pop(label, None)


class Link(collectives.Communicator):
    """One member's view of its group. A request is named by its group's number and its rank."""

    def __init__(self, request: tuple[int, int], inbox: Inbox, members: Sequence[Peer]) -> None:
        self._number, self.rank = request
        self._inbox, self._members, self.size = inbox, members, len(members)

    def exchange(self, array: Array, purpose: str) -> Sequence[Array]:
        return [x if x is array else np.array(x) for x in self._trade([array] * self.size, purpose)]

    def all_reduce(self, array: Array, reduction: str) -> Array:
        """Each member reduces one slice of a large array, so that what it sends does not grow with the group."""
        purpose = f"all_reduce by {reduction} of {array.dtype}{list(array.shape)}"
        if self.size <= 2 or array.nbytes < _WORTH_SPLITTING:
            return collectives.combined(self._trade([array] * self.size, purpose), reduction)
        own = collectives.combined(self._trade(np.array_split(array.ravel(), self.size), purpose), reduction)
        slices = self._trade([own.astype(array.dtype, copy=False)] * self.size, purpose)
        return np.concatenate(slices).reshape(array.shape)

    def _trade(self, offers: Sequence[Array], purpose: str) -> list[Array]:
        """Gives each member its offer, and returns what each has offered to this one, perhaps in Ray's memory."""
        self._inbox.rounds += 1
        for step in range(1, self.size):  # Each starts with its neighbour, so that they do not all crowd the first.
            rank = (self.rank + step) % self.size
            message = purpose, wire.packed(offers[rank])
            self._members[rank].send("deliver", (self._number, rank), (self._inbox.rounds, self.rank), message)
        return [offers[rank] if rank == self.rank else self._receive(rank, purpose) for rank in range(self.size)]

    def _receive(self, rank: int, purpose: str) -> Array:
        member, wanted = self._members[rank], self._inbox.rounds
        while (message := self._inbox.take((wanted, rank), _PATIENCE_SECONDS)) is None:
            rounds = member.ask("rounds_if_ended", (self._number, rank))
            if rounds is not None and rounds < wanted:
                raise InternalError.of(f"{member.name} has ended without joining this {purpose}.")
        theirs, sent = message
        if theirs != purpose:
            raise invalid(f"the components must run the same collective, but run: {purpose}; {theirs}.")
        return wire.content(sent)
