"""Makes, from the plan of a dataset of global batches, one for each worker that gives that worker's shares.

Every worker runs the pipeline, so all must draw the same random numbers. The driver keeps the state of those, and hands
it out for each pass. Where the maps come just before the batching, a worker maps only its own rows.
"""

from __future__ import annotations

import enum
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.context import runtime, using
from rillet._src.core.errors import DataLossError, OpError
from rillet._src.core.op import kernel
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.specs import Array, Spec
from rillet._src.core.tensor import Tensor, boxed
from rillet._src.core.type_specs import TensorSpec
from rillet._src.data.batching import Batch
from rillet._src.data.blocks import Block
from rillet._src.data.buffering import Cache, FileCache, Prefetch
from rillet._src.data.calls import Call, Traced
from rillet._src.data.handles import Recipe
from rillet._src.data.mapping import Map, TakeWhile
from rillet._src.data.ordering import Counted, Interleave, Repeat, Skip, Take, Zip
from rillet._src.data.shuffling import Choose, Drawing, Random, Shuffle, first_seeds
from rillet._src.data.sources import Records
from rillet._src.data.stream import AUTOTUNE, CORES, Plan, Stream
from rillet._src.graph.function import Function, effects_in, plain_spec, trace
from rillet._src.graph.nodes import Operation
from rillet._src.ops import casting, joining
from rillet._src.ops.tables import StaticTable

_SAME_ANYWHERE = {"Assert", "ReadFile", "_Dataset", "LookupTableFindV2", "LookupTableSizeV2"}
_BLIND = (Prefetch, Repeat, Take, Skip, Counted, Shuffle, Cache)  # They pass elements on without looking at them.
_ENDING_EARLY = (Take, TakeWhile, Zip, Choose, Counted)  # They may leave their input half read.
_ENDLESS = 1 << 20  # The passes that are set aside for an endless `repeat`.


class NeedsDriverError(Exception):
    """Workers could not repeat this pipeline, or might not agree on its elements."""


class _Place(enum.IntEnum):
    """What follows a stream. How far it is read ahead depends on timing, which must not change later elements."""

    ONCE = 0
    REPEATED = 1
    ABANDONED = 2  # It is left half read, and then opened again.
    UNCOUNTED = 3  # Even how often it is opened depends on timing.

    def before(self, kind: type[Stream]) -> _Place:
        """The place of the inputs of a stream that is here."""
        if self is _Place.ONCE:
            return _Place.REPEATED if kind is Repeat else self
        if self is _Place.REPEATED:
            return _Place.ABANDONED if kind in _ENDING_EARLY else self
        return _Place.UNCOUNTED if kind in (Repeat, Cache) else self


def _effects(function: Function) -> Iterator[Operation]:
    """The nodes that may do something else on another worker."""
    return (node for node in effects_in(function.nodes) if node.type not in _SAME_ANYWHERE)


def _is_random(node: Operation) -> bool:
    return node.definition.composite and "seed" in node.attrs and "seed2" in node.attrs


def _lacks_seed(node: Operation) -> bool:
    return _is_random(node) and not (node.attrs["seed"] or node.attrs["seed2"])


def is_unseeded(call: Call) -> bool:
    return any(map(_lacks_seed, _effects(call.function)))


def _is_constant(item: Any) -> bool:
    """Whether something that a function holds, such as a table or an inner dataset, acts the same on each worker."""
    if isinstance(item, Plan | Recipe):
        is_tuned = item.kind is Interleave and not (type(item.arguments[1]) is int and item.arguments[1] > 0)
        if not item.kind.pure or item.kind is FileCache or issubclass(item.kind, Drawing) or is_tuned:
            return False
        return all(map(_is_constant, [*getattr(item, "inputs", ()), *item.arguments]))
    if isinstance(item, Call | Traced):
        return not any(_effects(item.function)) and all(map(_is_constant, getattr(item, "captured", ())))
    if isinstance(item, np.ndarray) and item.dtype.hasobject and item.size and type(item.flat[0]) is not bytes:
        return all(isinstance(x, Plan | Recipe | StaticTable) and _is_constant(x) for x in item.flat)
    if isinstance(item, list):
        return all(map(_is_constant, item))
    return not isinstance(item, StaticTable) or item.initialized


def _keyed(function: Function) -> Function:
    """The function with two more inputs in front, from which its unseeded ops take their random numbers."""

    def body(low: Tensor, high: Tensor, *inputs: Tensor) -> list[Tensor]:
        key, drawn = casting.cast(joining.stack([high * 2**32 + low]), dtypes.uint64), []

        def visit(node: Operation, values: dict[int, Tensor], run: Any) -> Sequence[Tensor]:
            if node.type == "_FreshKeyCounter":
                drawn.append(node)
                return key, casting.cast([0, len(drawn)], dtypes.uint64)
            if not _lacks_seed(node):
                return run()
            given = [values[id(tensor)] for tensor in node.inputs]
            expanded = trace(lambda: node.definition.expand(given, node.attrs), [], node.type)
            return expanded.replay(expanded.captures, visit=visit)

        return function.replay(inputs, inline=True, visit=visit)

    try:
        with using(runtime()):
            keyed = trace(body, [Spec(dtypes.int64, ())] * 2 + list(map(plain_spec, function.inputs)), function.name)
    except NotStaticError:
        raise NeedsDriverError from None
    if keyed.captures or any(_effects(keyed)):  # Such as a random op in a branch.
        raise NeedsDriverError
    return Function(keyed.name, keyed.graph, keyed.inputs, keyed.outputs, keyed.effects, function.captures)


def _sendable(argument: Any) -> Any:
    """A stream's argument, without what the driver has compiled for it."""
    if not isinstance(argument, Call):
        if not _is_constant(argument):
            raise NeedsDriverError
        return argument
    if not all(map(_is_random, _effects(argument.function))) or not _is_constant(list(argument.captured)):
        raise NeedsDriverError
    return Call(Traced(argument.function), argument.captured)


def _like(plan: Plan, inputs: Sequence[Plan], arguments: Sequence[Any] | None = None) -> Plan:
    new = Plan(plan.kind, inputs, plan.arguments if arguments is None else arguments)
    if issubclass(plan.kind, Drawing) or (plan.kind is Cache and plan.shared):
        new.shared = plan.shared
    return new


def _common(plan: Plan, place: _Place) -> Plan:
    """A plan that gives every worker the same elements."""
    if not plan.kind.pure or plan.kind is FileCache:
        raise NeedsDriverError
    inputs = [_common(each, place.before(plan.kind)) for each in plan.inputs]
    arguments = list(map(_sendable, plan.arguments))
    calls = [argument for argument in arguments if isinstance(argument, Call)]
    needs_keys = any(map(is_unseeded, calls))
    if (
        (place >= _Place.ABANDONED and any(call.seeded for call in calls))
        or (place is _Place.UNCOUNTED and (needs_keys or issubclass(plan.kind, Drawing)))
        or (needs_keys and plan.kind is not Map)
    ):
        raise NeedsDriverError
    if needs_keys:
        inputs = [Plan(Zip, [*(Plan(Random, [], (0, 0, True)) for _ in range(2)), *inputs], ())]
        arguments[0] = Call(Traced(_keyed(calls[0].function)), calls[0].captured)
    if plan.kind is Interleave and arguments[1] == AUTOTUNE:
        arguments[1] = CORES
    return _like(plan, inputs, arguments)


class _OwnRows(Stream):
    """One worker's rows of each global batch. `sizes` has the number of those, for the batches not yet made."""

    saved = ("sizes",)

    def start(self, size: int, drop: bool, rank: int, count: int) -> None:
        self.sizes: list[int] = []

    def produce(self, wanted: int) -> Block | None:
        size, drop, rank, count = self.plan.arguments
        try:
            block = self.input.gather(size)
            if block and block.size < size and self.input.error is not None:
                self.input.read(1)  # The error takes the unfinished batch with it.
        except Exception:
            self.sizes.append(1)
            raise
        if block is None or (drop and block.size < size):
            return None
        share = -(-block.size // count)
        own = block.part(rank * share, (rank + 1) * share)
        self.sizes.append(own.size if own else 0)
        return own or block.part(0, 1)  # That row gives the empty share its shape.


class OwnBatch(Batch):
    """Batches what some maps have made of `_OwnRows`."""

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        return arguments[3]

    def produce(self, wanted: int) -> Block | None:
        rows, parts = self.input, list[Any]()
        while not isinstance(rows, _OwnRows):
            rows = rows.input
        done = 0
        while not done or done < rows.sizes[0]:  # It reads on after an error, to stay in step with the other workers.
            try:
                part = self.input.read(rows.sizes[0] - done if rows.sizes and done else 1)
            except Exception as error:
                part = error  # type: ignore[assignment]
            if part is None:
                return None
            parts.append(part)
            done += part.size if isinstance(part, Block) else 1
        size = rows.sizes.pop(0)
        for part in parts:
            if isinstance(part, Exception):
                raise part
        return Block.of([[array[:size] for array in self.stack(Block.join(parts))]])


def _own_batches(plan: Plan, rank: int, count: int, place: _Place) -> Plan | None:
    """For a plan that batches the results of maps, one that maps only this worker's rows."""
    sizes, drop, specs = plan.arguments
    maps, source = [], plan.inputs[0]
    while source.kind is Map and not source.arguments[0].seeded:  # Seeded numbers depend on all earlier elements.
        maps.append(source)
        source = source.inputs[0]
    if not maps or np.size(sizes) != 1 or not all(type(spec) is TensorSpec for spec in specs):
        return None
    own = Plan(_OwnRows, [_common(source, place)], (int(np.ravel(sizes)[0]), drop, rank, count))
    for each in reversed(maps):
        own = Plan(Map, [own], list(map(_sendable, each.arguments)))
    return Plan(OwnBatch, [own], (sizes, drop, specs, plan.cardinality))


def own_shares(plan: Plan, share: Call, rank: int, count: int, place: _Place = _Place.ONCE) -> Plan:
    """The plan for one worker among `count`. `share` takes its rows from a batch."""
    is_steady = place < _Place.ABANDONED
    if is_steady and plan.kind in _BLIND and not (plan.kind is Cache and plan.shared):
        return _like(plan, [own_shares(plan.inputs[0], share, rank, count, place.before(plan.kind))])
    if plan.kind is Batch and (own := _own_batches(plan, rank, count, place)):
        return own
    return Plan(Map, [_common(plan, place)], (_sendable(share), 1))


def _walk(plan: Plan, times: int = 1) -> Iterator[tuple[Plan, int]]:
    """Each stream, with how often one pass opens it. What fills a cache counts as never, so as to stay the same."""
    yield plan, times
    if plan.kind is Repeat:
        times *= plan.arguments[0] if plan.arguments[0] >= 0 else _ENDLESS
    for each in plan.inputs:
        yield from _walk(each, 0 if plan.kind is Cache else min(times, _ENDLESS))


def _drawing(dataset: Plan) -> list[tuple[Plan, int]]:
    return [(plan, times) for plan, times in _walk(dataset) if issubclass(plan.kind, Drawing)]


def finish_pass(dataset: Plan) -> None:
    """Moves a dataset's random streams to the end of a pass that has begun here."""
    for plan, times in _drawing(dataset):
        passes = plan.shared.get("passes", 0)
        plan.shared["passes"] = passes + -passes % max(times, 1)


@kernel("_Draws", "variant -> string", shape=lambda dataset, **_: (), stateful=True, differentiable=False)
def draws(dataset: Array, *, advance: bool) -> Array:
    """The state of a dataset's random streams. With `advance`, it then moves on as it would in a pass."""
    states = []
    for plan, times in _drawing(dataset.item()):
        passes = plan.shared.get("passes", 0)
        states.append({"seeds": first_seeds(plan), "passes": passes})
        is_glance = times == _ENDLESS and not passes  # Keras takes one batch to build the model, and starts over.
        plan.shared["passes"] = passes + (1 if is_glance else times) * advance
    return boxed(json.dumps(states).encode())


@kernel("_SetDraws", "variant, string ->", stateful=True, differentiable=False)
def set_draws(dataset: Array, states: Array) -> None:
    try:
        for (plan, _), state in zip(_drawing(dataset.item()), json.loads(states.item()), strict=True):
            first, second = map(int, state["seeds"])
            plan.shared.update(seeds=[first, second], passes=int(state["passes"]))
    except (ValueError, LookupError, TypeError) as error:
        raise DataLossError.of(f"The state of an iterator is damaged, or from another dataset: {error!r}") from None


@kernel("_WithDraws", "variant, string -> variant", shape=lambda *_: (), stateful=True, differentiable=False)
def with_draws(dataset: Array, states: Array) -> Array:
    """A copy for one pass, which an earlier pass that still reads ahead cannot disturb."""
    remaining = iter(json.loads(states.item()))

    def copy(plan: Plan) -> Plan:
        shared = next(remaining) if issubclass(plan.kind, Drawing) else plan.shared
        new = Plan(plan.kind, list(map(copy, plan.inputs)), plan.arguments)
        new.shared = shared
        return new

    return boxed(copy(dataset.item()))


def reads_files(item: Any) -> bool:
    if isinstance(item, Call):
        return reads_files(item.traced) or any(reads_files(x[()]) for x in item.captured if not x.ndim)
    if isinstance(item, Plan | Recipe):
        return item.kind is Records or any(map(reads_files, [*getattr(item, "inputs", ()), *item.arguments]))
    return isinstance(item, Traced) and "ReadFile" in item.effects


@kernel("_FindsFiles", "variant -> bool", shape=lambda dataset: (), stateful=True, differentiable=False)
def finds_files(dataset: Array) -> bool:
    """Whether each stream that reads files can give its first element here."""
    try:
        for plan, _ in _walk(dataset.item()):
            if plan.kind is Records or any(map(reads_files, plan.arguments)):
                plan.open().read(1)
    except OpError:
        return False
    return True
