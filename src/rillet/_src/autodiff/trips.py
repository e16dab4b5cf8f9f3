"""Finds how often a loop will run. Lists whose length is known up front stay in native code."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import Tensor
from rillet._src.graph.control_flow import loop
from rillet._src.graph.function import Function, plain_spec, recompute
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.graph.ordering import postorder
from rillet._src.ops import arithmetic, basic, variables


def source_of(tensor: SymbolicTensor) -> SymbolicTensor:
    while tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    return tensor


def unchanged_by(body: Function) -> list[bool]:
    """Which loop variables the body only passes on."""
    return [source_of(after) is before for before, after in zip(body.inputs, body.outputs)]


def writes(function: Function) -> bool:
    for node in function.nodes:
        if node.definition.stateful and node.type not in variables.READERS:
            bodies = node.bodies
            if any(map(writes, bodies)) if bodies else any(x.dtype is dtypes.resource for x in node.inputs):
                return True
    return False


def trip_count(cond: Function, body: Function, inputs: Sequence[Tensor]) -> Tensor | None:
    """The number of iterations, or `None` if only running the loop with its effects would tell."""
    if any(node.definition.stateful and node.type not in variables.READERS for node in cond.nodes):
        return None
    count = counted_trips(cond.outputs[0], cond, body, inputs)
    return _rehearsed(cond, body, inputs) if count is None else count


def _ancestors(tensor: SymbolicTensor) -> set[Operation]:
    return set(postorder([tensor.op], lambda node: [x.op for x in node.inputs]))


def counts_up(body: Function, place: int) -> bool:
    """Whether each iteration adds 1 to this loop variable."""
    step = source_of(body.outputs[place]).op
    if step.type not in ("AddV2", "Add") or source_of(step.inputs[0]) is not body.inputs[place]:
        return False
    return step.inputs[1].shape.rank == 0 and basic.get_static_value(step.inputs[1]) == 1


def counted_trips(test: SymbolicTensor, cond: Function, body: Function, inputs: Sequence[Tensor]) -> Tensor | None:
    """For tests of the form `counter < limit`, joined by `and`."""
    node = source_of(test).op
    if node.type == "LogicalAnd":
        counts: list[Any] = [counted_trips(part, cond, body, inputs) for part in node.inputs]
        return None if any(count is None for count in counts) else functools.reduce(arithmetic.minimum, counts)
    if node.type != "Less" or node.inputs[0].dtype is not dtypes.int32 or test.shape.rank != 0:
        return None
    counter, limit = map(source_of, node.inputs)
    place, used = next((i for i, x in enumerate(cond.inputs) if x is counter), None), _ancestors(limit)
    varies = any(x.op in used and not same for x, same in zip(cond.inputs, unchanged_by(body)))
    if place is None or varies or any(each.definition.stateful for each in used) or not counts_up(body, place):
        return None
    end = recompute(limit, lambda _: None, {x.op: [value] for x, value in zip(cond.inputs, inputs)})
    return arithmetic.maximum(end, inputs[place]) - inputs[place]


def _rehearsed(cond: Function, body: Function, inputs: Sequence[Tensor]) -> Tensor | None:
    """Runs just the part of the loop that its condition depends on."""
    needed: list[int] = []
    pending, may_read = [(cond, cond.outputs[0])], () if writes(body) else variables.READERS
    while pending:
        function, output = pending.pop()
        nodes = _ancestors(output)
        if any(node.definition.stateful and node.type not in may_read for node in nodes):
            return None
        found = [i for i, x in enumerate(function.inputs) if x.op in nodes and i not in needed]
        needed += found
        pending += [(body, body.outputs[i]) for i in found]

    def part(function: Function, outputs: list[SymbolicTensor], values: Sequence[Tensor]) -> list[Tensor]:
        copies = {function.inputs[i].op: [value] for i, value in zip(needed, values)}
        return [recompute(output, lambda _: None, copies) for output in outputs]

    start = [convert_to_tensor(0), *(inputs[i] for i in needed)]
    return loop(
        lambda _, *values: part(cond, cond.outputs, values)[0],
        lambda count, *values: [count + 1, *part(body, [body.outputs[i] for i in needed], values)],
        start,
        [plain_spec(start[0]), *(plain_spec(body.inputs[i]) for i in needed)],
        "trip_count",
    )[0]
