"""What a loop's graph shows before it runs: how often it will, and which variables it only adds to or fills."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from rillet._src.autodiff.trips import counted_trips, counts_up, source_of
from rillet._src.compiler.slots import Slot
from rillet._src.compiler.symbols import Integer
from rillet._src.graph.function import Function
from rillet._src.graph.nodes import Operation

_MOST_TRIPS = 1 << 14  # A counted loop may run where Ctrl-C cannot reach it.


def trips_of(cond: Function, body: Function, inputs: Sequence[Slot]) -> Integer:
    """The number of iterations, if that is known and moderate."""
    count = counted_trips(cond.outputs[0], cond, body, inputs)
    trips = count.spec.value().item() if isinstance(count, Slot) and count.is_known else None  # type: ignore[union-attr]
    return trips if trips is not None and 0 < trips <= _MOST_TRIPS else None


def sole_updates(cond: Function, body: Function) -> dict[int, Operation]:
    """For each variable that nothing reads but the one node that gives its next value, that node."""
    uses = Counter(id(x) for f in (cond, body) for x in [*f.outputs, *(x for node in f.nodes for x in node.inputs)])
    found = {}
    for at, (tested, before, after) in enumerate(zip(cond.inputs, body.inputs, body.outputs)):
        while after.op.type == "Identity" and uses[id(after)] == 1:
            after = after.op.inputs[0]
        is_private = (uses[id(tested)], uses[id(before)], uses[id(after)]) == (0, 1, 1)
        if is_private and any(x is before for x in after.op.inputs):
            found[at] = after.op
    return found


def fills_in_order(update: Operation, body: Function, inputs: Sequence[Slot]) -> bool:
    """Whether iteration `i` sets element `i` of a list."""
    index = source_of(update.inputs[1]) if update.type == "TensorListSetItem" else None
    return any(
        x is index and counts_up(body, at) and inputs[at].is_known and inputs[at].known == 0
        for at, x in enumerate(body.inputs)
    )
