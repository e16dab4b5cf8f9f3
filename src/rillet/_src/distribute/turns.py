"""Runs a Python function for each replica, on the components of a parallel device.

The replicas take turns: each runs until it ends or asks for a merge. So they need no locks, the first one builds the
layers, and in a trace they all add to one graph, which compiles to one program with the merges inside it.
"""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rillet._src.core.context import current, using
from rillet._src.distribute.strategy import Keywords, ReplicaContext, Strategy, in_force
from rillet._src.distribute.values import regroup, select
from rillet._src.graph.graph import BLOCKS
from rillet._src.graph.scopes import device
from rillet._src.runtime.parallel import ParallelDevice


class _Merge(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Sequence[Any], Mapping[str, Any]]


class _Abandoned(BaseException):
    """Unwinds a replica, past its own `except` clauses, once another has failed."""


class _Replica(ReplicaContext):
    def __init__(self, turns: Turns, rank: int) -> None:
        super().__init__(turns.strategy, rank)
        self._turns, self._rank = turns, rank

    def merge_call(self, merge_fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Keywords = None) -> Any:
        if current.get().context is not self._turns.context and not current.get().context.eager:
            raise RuntimeError(
                "Replicas cannot meet (to reduce, to apply gradients or to update a mirrored variable) inside a "
                "`tf.function`, `cond` or loop that is within `strategy.run`. Put that around `strategy.run` instead."
            )
        return self._turns.pause(self._rank, _Merge(merge_fn, (args, kwargs or {})))


class Turns:
    """One call of `Strategy.run`."""

    def __init__(self, strategy: Strategy, components: ParallelDevice) -> None:
        self.strategy, self.context, self._components = strategy, current.get().context, components
        self._count = len(components.components)
        self._outside = contextvars.copy_context()
        self._blocks = self._open_blocks()
        self._turn = [threading.Semaphore(int(not rank)) for rank in range(self._count)]
        self._offers: list[Any] = []
        self._merged: Any = None
        self._error: BaseException | None = None

    def run(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        def replica(rank: int) -> None:
            own_args, own_kwargs = select(rank, (args, kwargs))
            self._wait(rank)
            name = self._components.components[rank].name
            with using(self.context), device(name), in_force(self.strategy, _Replica(self, rank), rank):
                result = function(*own_args, **own_kwargs)
            self._pass_on(rank, result)
            self._wait(rank)  # The turn may have to go round again, to unwind the others.

        def job(rank: int) -> None:
            try:
                self._outside.copy().run(replica, rank)
            except BaseException as error:
                self._error = self._error or error
            self._turn[(rank + 1) % self._count].release()

        self._components.run_each(job)
        self._reopen(self._blocks)
        if self._error is not None:
            raise self._error
        return self._merged

    def pause(self, rank: int, merge: _Merge) -> Any:
        blocks = self._open_blocks()
        try:
            self._pass_on(rank, merge)
        except BaseException as error:  # It is not this replica's alone to catch.
            self._error = error
            raise _Abandoned from None
        self._wait(rank)
        self._reopen(blocks)
        return select(rank, self._merged)

    def _wait(self, rank: int) -> None:
        self._turn[rank].acquire()
        if self._error is not None:
            raise _Abandoned

    def _pass_on(self, rank: int, offer: Any) -> None:
        self._reopen(self._blocks)
        self._offers.append(offer)
        if len(self._offers) == self._count:
            offers, self._offers = self._offers, []
            self._merged = self._outside.copy().run(self._merge, offers)
        self._turn[(rank + 1) % self._count].release()

    def _merge(self, offers: list[Any]) -> Any:
        asking = [rank for rank, offer in enumerate(offers) if isinstance(offer, _Merge)]
        if not asking:
            return regroup(offers)
        if len(asking) < self._count:
            raise RuntimeError(f"Every replica must call `merge_call` equally often, but only {asking} called it now.")
        args, kwargs = regroup([offer.arguments for offer in offers])
        with using(self.context), in_force(self.strategy, None):
            return offers[0].function(self.strategy, *args, **kwargs)

    def _open_blocks(self) -> dict[str, Any]:
        """A graph keeps its name scope and the like on itself, but each replica needs its own."""
        return {} if self.context.eager else {name: getattr(self.context, name) for name in BLOCKS}

    def _reopen(self, blocks: dict[str, Any]) -> None:
        for name, value in blocks.items():
            setattr(self.context, name, value)
