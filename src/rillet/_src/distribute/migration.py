"""Turns the saved state of an iterator that read whole batches on the driver into a state for each worker.

Release 0.1.0 saves such states. The walks here follow the plans that `pipelines.own_shares` makes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rillet._src.core.errors import FailedPreconditionError
from rillet._src.core.tensor import boxed
from rillet._src.data import state
from rillet._src.data.blocks import Block
from rillet._src.data.calls import Call
from rillet._src.data.mapping import Map
from rillet._src.data.ordering import Concatenate
from rillet._src.data.stream import Plan, Stream
from rillet._src.distribute import pipelines


def _adopt(new: Stream, old: Stream, below: Callable[[Stream, Stream], None], share: Call | None = None) -> None:
    """Copies a stream's own state, with `share` applied to its elements. `below` copies a stream that it has opened."""

    def converted(value: Any) -> Any:
        if isinstance(value, Stream) and not new.opens_inputs:
            below(opened := new.reopen(value.origin), value)
            return opened
        if share and isinstance(value, list):
            return list(map(converted, value))
        return Block.of(list(map(share, value.elements()))) if share and isinstance(value, Block) else value

    old.settle()
    for name in ("ready", "error", *old.saved):
        setattr(new, name, converted(getattr(old, name)))
    new.resume()


def _copy(new: Stream, old: Stream) -> None:
    """For streams whose elements are the same on every worker."""
    old = old.actual()
    _adopt(new, old, _copy)
    is_keyed = isinstance(old, Map) and pipelines.is_unseeded(old.call)  # Its keys start afresh.
    for pair in zip(new.input.inputs[-1:] if is_keyed else new.inputs, old.inputs):
        _copy(*pair)


def _drain(batch: Stream, maps: Sequence[Any]) -> None:
    """Batches what the maps have computed ahead, since a worker's maps hold only its own rows."""
    made = [batch.ready] if batch.ready else []
    while any(each.ready or each.error or each.outcomes for each in maps):
        if batch.error:
            raise FailedPreconditionError.of(
                "The iterator was saved just ahead of an element that fails, so workers cannot take it over. "
                f"Set the dataset's `auto_shard_policy` to `OFF` to restore it. The failure: {batch.error}"
            )
        try:
            made += filter(None, [batch.produce(1)])
        except Exception as error:
            batch.error = error
    batch.ready = Block.join(made) if made else None


def _split(new: Stream, old: Stream, share: Call) -> None:
    """For a stream of one worker's shares, and one of whole batches."""
    old, below = old.actual(), partial(_split, share=share)
    if isinstance(new, Map):
        _copy(new.input, old)
    elif isinstance(new, pipelines.OwnBatch):
        rows, source, maps = new.input, old.input.actual(), []
        while isinstance(rows, Map):
            maps.append(source)
            rows, source = rows.input, source.input.actual()
        _drain(old, maps)
        _adopt(new, old, below, share)
        _copy(rows.input, source)
    else:
        _adopt(new, old, below, share)
        for pair in zip(new.inputs, old.inputs):
            below(*pair)


def worker_states(data: bytes, mapped: Sequence[Plan], padded: Sequence[Plan]) -> list[bytes]:
    """For each worker, `mapped` has the plain map from batches to its shares, and `padded` the plan that it runs.

    The dataset's later passes then follow on from the saved one.
    """
    old, count = state.load(data, mapped[0].open()).actual(), len(padded)
    pipelines.finish_pass(padded[0])
    draws, states = pipelines.draws.function(boxed(padded[0]), advance=False), []
    for rank in range(count):
        new = pipelines.with_draws.function(boxed(padded[rank]), draws).item().open()
        shares = (new.input if isinstance(new, Concatenate) else new).input
        _split(shares, old.input, mapped[rank].arguments[0])
        if old.ready:  # It has the columns of all the shares.
            width = len(old.ready.columns) // count
            shares.unread(Block(old.ready.columns[rank * width :][:width], old.ready.size))
        states.append(state.dump(new))
    return states
