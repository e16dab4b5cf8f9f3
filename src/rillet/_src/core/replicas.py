"""Where code runs under a distribution strategy, for the packages that come before `distribute`."""

from __future__ import annotations

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import NamedTuple

from rillet._src.core.scoped import setting


class Position(NamedTuple):
    """A traced function has separate traces for each position, since a variable has a copy for each replica."""

    strategy: int  # Its serial number.
    replicas: int
    copy: int | None  # Which copy of each variable is meant, if not all.
    replica_id: int | None  # `None` outside of the replicas.


SAVING = Position(-1, 1, 0, None)  # A saved model has one copy of each variable.
position: ContextVar[Position | None] = ContextVar("position", default=None)


def at(here: Position | None) -> AbstractContextManager[None]:
    return setting(position, here)


def replica_count() -> int:
    """How many replicas the strategy in force has."""
    here = position.get()
    return here.replicas if here else 1
