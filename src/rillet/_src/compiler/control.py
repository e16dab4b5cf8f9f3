"""Branches and loops, during specialisation. They are native if their bodies are, and no shape changes across them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from rillet._src.autodiff.trips import unchanged_by
from rillet._src.compiler import counted_loops, partial_sums, values
from rillet._src.compiler.kernels import Buffer, Control, Region
from rillet._src.compiler.slots import Slot, When
from rillet._src.compiler.symbols import is_even, unnamed
from rillet._src.compiler.values import (
    Contracted,
    DenseList,
    Flow,
    Reduced,
    Stored,
    UnsupportedError,
    Value,
    current_region,
)
from rillet._src.core import dtypes
from rillet._src.core.op import Op
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.signature import Attrs

if TYPE_CHECKING:
    from rillet._src.compiler.specialisation import Specialiser

_LARGEST_HALVED = 1 << 17  # For a larger weight, threads do better to share each step.


def _truth(condition: Slot) -> Value:
    if condition.spec.shape:
        raise UnsupportedError
    return values.converted(condition.native, dtypes.bool_)


def _dense(value: Value | DenseList) -> Value | None:
    return value.stacked if isinstance(value, DenseList) else value


def _zeros_like(value: Value) -> Value:
    return values.filled(value.shape, 0, value.dtype)


class _Carry:
    """A buffer that takes a value into or out of regions."""

    def __init__(self, like: Value, owner: Region, varies_in: Region) -> None:
        self.shape, self.buffer = like.shape, Buffer(like.dtype, like.count, owner)
        self.buffer.varies_in = varies_in
        self.feeds: list[tuple[Region | None, Value]] = []
        self.readers: list[Stored] = []

    def feed(self, region: Region | None, value: Value) -> None:
        if not values.same_shape(value.shape, self.shape) or value.dtype is not self.buffer.dtype:
            raise UnsupportedError
        self.feeds.append((region, value))

    def read(self, like: Any = None) -> Any:
        """Its value in the current region, as a list if `like` is one."""
        self.readers.append(Stored(self.shape, self.buffer))
        return like._replace(stacked=self.readers[-1]) if isinstance(like, DenseList) else self.readers[-1]

    def attach(self, flow: Flow) -> None:
        for reader in self.readers:
            reader.control, reader.feeds = flow, self.feeds


def _flow(specialiser: Specialiser, is_loop: bool, regions: list[Region], condition: Value, checks: int) -> Flow:
    flow = Flow(Control(is_loop, Buffer(dtypes.bool_, 1, current_region.get()), regions), condition)
    if len(specialiser.checks) > checks:
        specialiser.check(flow)
    return flow


def _chosen(specialiser: Specialiser, selector: Slot) -> int | None:
    """The value of a branch's selector, if the stage is specialised to it."""
    if selector.when is When.GIVEN or specialiser.demanding:
        specialiser.demand(selector)
    return int(selector.spec.constant()) if selector.is_known and not selector.spec.shape else None


def _case(specialiser: Specialiser, op: Op, inputs: list[Slot], attrs: Attrs) -> list[Slot]:
    index, branches = _chosen(specialiser, inputs[0]), attrs["branches"]
    if index is None:
        raise NotStaticError("The branch depends on data.")
    return specialiser.inline(branches[index if 0 <= index < len(branches) else -1], inputs[1:])


def _if(specialiser: Specialiser, op: Op, inputs: list[Slot], attrs: Attrs) -> list[Slot]:
    branches = [attrs["then_branch"], attrs["else_branch"]]
    taken = _chosen(specialiser, inputs[0])
    if taken is not None:
        return specialiser.inline(branches[not taken], inputs[1:])
    if specialiser.demanding:
        raise UnsupportedError
    try:
        return _native_if(specialiser, op, inputs, attrs, branches)
    except UnsupportedError:
        raise NotStaticError("Only a known condition could make this branch native.") from None


def _native_if(
    specialiser: Specialiser, op: Op, inputs: list[Slot], attrs: Attrs, branches: Sequence[Any]
) -> list[Slot]:
    parent, variables, checks = current_region.get(), specialiser.variables, len(specialiser.checks)
    condition, before = _truth(inputs[0]), dict(variables.written)
    regions = [Region(parent, conditional=True) for _ in branches]
    results, states = [], []
    for region, branch in zip(regions, branches):
        with values.within(region):
            results.append(specialiser.inline(branch, inputs[1:]))
        states.append({key: value for key, value in variables.written.items() if before.get(key) is not value})
        for key in states[-1]:
            variables.write(key, before.get(key) or variables.initial[key])
    flow = _flow(specialiser, False, regions, condition, checks)

    def either(options: Sequence[Any]) -> Any:
        dense = [_dense(option) for option in options]
        like = dense[0] or dense[1]
        if like is None:
            raise UnsupportedError
        carry = _Carry(like, parent, parent)
        for region, value in zip(regions, dense):
            carry.feed(region, value or _zeros_like(like))
        result = carry.read(options[0])
        carry.attach(flow)
        return result

    for key in states[0] | states[1]:
        variables.write(key, either([state.get(key) or variables.read(key) for state in states]))
    outer = [a if a is b and (a.when is When.CONSTANT or a in inputs) else None for a, b in zip(*results)]
    outputs = [
        specialiser.slot(a.dtype, When.NATIVE)
        if same is not None
        else specialiser.holding(either([a.native, b.native]))
        for same, a, b in zip(outer, *results)
    ]
    specialiser.record(op, attrs, inputs, outputs, When.NATIVE)
    return [output if same is None else same for same, output in zip(outer, outputs)]


def _partial_sums(start: Value, end: Value, regions: list[Region]) -> tuple[list[_Carry], Callable[[], Value]] | None:
    """For a variable that gains sums over a batch, as a weight's gradient does: carries for each half of the batch, and
    a function that gives its final value. The halves then never meet inside the loop."""
    sums: list[Contracted | Reduced] = []
    gains = [x for x in partial_sums.addends(end) if not isinstance(x, Stored)]
    form = len(gains) == 1 and partial_sums.linear_form(gains[0], sums)
    if not (form and sums and start.dtype in (dtypes.float32, dtypes.float64)):
        return None
    if any(type(x.count) is not int or x.count > _LARGEST_HALVED for x in sums):
        return None
    if not all(x.extents[0] >= 4 and is_even(x.extents[0]) for x in sums):
        return None
    carries = {}
    for total in sums:
        with values.within(regions[1]):
            halves = partial_sums.in_parts(total, 2)
            carry = carries[total] = _Carry(halves, regions[1].path[-2], regions[1])
            carry.feed(regions[1], values.added(carry.read(), halves))
        carry.feed(None, _zeros_like(halves))

    def final() -> Value:
        return values.added(start, form({x: partial_sums.sum_of_parts(c.read()) for x, c in carries.items()}))

    return list(carries.values()), final


def _while(specialiser: Specialiser, op: Op, inputs: list[Slot], attrs: Attrs) -> list[Slot]:
    """Walks the body again whenever it shows more state: a written variable, or the shape of a list's elements."""
    parent, variables, checks = current_region.get(), specialiser.variables, len(specialiser.checks)
    if specialiser.demanding:
        raise UnsupportedError
    cond, body = attrs["cond"], attrs["body"]
    starts = {at: inputs[at].native for at, same in enumerate(unchanged_by(body)) if not same}
    written: list[int] = []
    while True:
        mark, regions = specialiser.mark(), [Region(parent), Region(parent)]
        initial = {
            **{("input", at): _dense(v) for at, v in starts.items()},
            **{("variable", k): variables.read(k) for k in written},
        }
        carries = {key: _Carry(value, parent, regions[1]) for key, value in initial.items() if value}

        def current(carries: Any = carries, written: Any = written) -> list[Slot]:
            for key in written:
                variables.write(key, carries["variable", key].read())
            moving = {at: carries["input", at].read(v) if _dense(v) else v for at, v in starts.items()}
            return [specialiser.holding(moving[at]) if at in moving else slot for at, slot in enumerate(inputs)]

        with values.within(regions[0]):
            arguments, before = current(), dict(variables.written)
            condition = _truth(specialiser.inline(cond, arguments)[0])
        if variables.written != before:
            raise UnsupportedError
        with values.within(regions[1]):
            arguments, before = current(), dict(variables.written)
            results = specialiser.inline(body, arguments)
        new = [key for key, value in variables.written.items() if before.get(key) is not value and key not in written]
        shaped = {at: like for at in starts if not _dense(starts[at]) and (like := _dense(results[at].native))}
        if not (new or shaped):
            break
        specialiser.rewind(mark)
        written += new
        starts.update({at: starts[at]._replace(stacked=_zeros_like(like)) for at, like in shaped.items()})
    trips = counted_loops.trips_of(cond, body, inputs)
    updates = {} if trips is None else counted_loops.sole_updates(cond, body)
    halved = {}
    for (kind, key), carry in carries.items():
        start, end = initial[kind, key], variables.read(key) if kind == "variable" else _dense(results[key].native)
        assert start is not None
        update = updates.get(key) if kind == "input" else None
        if not (update and counted_loops.fills_in_order(update, body, inputs) and trips == unnamed(start.shape[0])):
            carry.feed(None, start)
        carry.feed(regions[1], end or _zeros_like(start))
        if update and update.type == "AddV2" and end and (found := _partial_sums(start, end, regions)):
            halved[key] = found
    flow = _flow(specialiser, True, regions, condition, checks)
    flow.step.trips = trips
    finals = current()
    for at, (_, final) in halved.items():
        finals[at] = specialiser.holding(final())
    for carry in [*carries.values(), *(carry for halves, _ in halved.values() for carry in halves)]:
        carry.attach(flow)
    outputs = [slot if at in starts else specialiser.slot(slot.dtype, When.NATIVE) for at, slot in enumerate(finals)]
    specialiser.record(op, attrs, inputs, outputs, When.NATIVE)
    return finals


RULES: dict[str, Callable[[Specialiser, Op, list[Slot], Attrs], list[Slot]]] = {
    **dict.fromkeys(["If", "StatelessIf"], _if),
    **dict.fromkeys(["Case", "StatelessCase"], _case),
    **dict.fromkeys(["While", "StatelessWhile"], _while),
}
