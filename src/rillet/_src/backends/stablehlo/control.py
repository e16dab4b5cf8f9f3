"""Branches and loops. Each carries, beside its own values, the variables that it writes and the status."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from rillet._src.backends.stablehlo import primitives
from rillet._src.backends.stablehlo.builder import Block, Obstacle, Value, emit_many
from rillet._src.backends.stablehlo.primitives import filled, scalar
from rillet._src.backends.stablehlo.state import STATUS
from rillet._src.core import dtypes
from rillet._src.core.errors import OpError
from rillet._src.core.signature import Attrs

if TYPE_CHECKING:
    from rillet._src.backends.stablehlo.walk import Walk

_MOST_UNROLLED = 512


def _truth(condition: Value) -> Value:
    """A scalar is true unless zero or empty, and any other tensor is true unless it has no elements."""
    if condition.obstacles or condition.dims == ():
        return condition if condition.known is None else scalar(bool(condition.known), dtypes.bool_)
    return scalar(0 not in condition.dims, dtypes.bool_)


def _as_bool(truth: Value) -> Value:
    return truth if truth.dtype.is_bool else primitives.compare("NE", truth, 0)


def _tensor(value: Value) -> Value | None:
    """What a region passes for a value."""
    return value if value.dense is None else value.dense.stacked


def _like(value: Value, tensor: Value | None) -> Any:
    return tensor if value.dense is None else Value.listing(value.dense._replace(stacked=tensor))


def _passed(value: Value | None, like: Value) -> Value:
    tensor = None if value is None else _tensor(value)
    return filled(like.dims, 0, like.dtype) if tensor is None else tensor


def _joined(options: Sequence[Value], name: str, cured_by: frozenset[int] | None = None) -> Value:
    """One of these values that can stand for any: the most complete, or one with the obstacles to that."""
    obstacles = {obstacle for option in options for obstacle in option.obstacles}
    first, tensors = options[0], [tensor for tensor in map(_tensor, options) if tensor is not None]
    if not obstacles:
        if first.dtype.numpy.hasobject and any(option.dense is None for option in options):
            obstacles.add(Obstacle(f"{name} that changes a {first.dtype.name}", cured_by or frozenset()))
        elif len({x.dims for x in tensors}) > 1 or len({x.dense and x.dense.length for x in options}) > 1:
            obstacles.add(Obstacle(f"{name} that changes a shape", cured_by or frozenset()))
    if obstacles:
        return Value.blocked(Value(first.dtype, None).spec, obstacles)
    return _like(first, tensors[0] if tensors else None)


def _attempt(walk: Walk, function: Any, inputs: Sequence[Value]) -> list[Value] | None:
    """Code that is sure to fail is an error only if it is reached."""
    try:
        return walk.inline(function, inputs)
    except OpError as error:
        walk.state.require(scalar(False, dtypes.bool_), error.message)
        return None


def _branch(walk: Walk, name: str, index: Value, branches: Sequence[Any], inputs: list[Value]) -> list[Value]:
    if index.known is not None:
        return walk.inline(branches[int(index.known) if 0 <= index.known < len(branches) else -1], inputs)
    state, blocks = walk.state, [Block() for _ in branches]
    before, results, states = state.written, [], []
    for block, branch in zip(blocks, branches):
        state.written = dict(before)
        with walk.inside(block):
            results.append(_attempt(walk, branch, inputs))
        states.append(state.written)
    state.written = before
    if all(result is None for result in results):
        walk.inline(branches[0], inputs)  # Raises.
    rows: dict[Any, list[Any]] = {
        at: [None if result is None else result[at] for result in results] for at in range(len(branches[0].outputs))
    }
    for key in {key: None for written in states for key, value in written.items() if before.get(key) is not value}:
        rows[key] = [written[key] if key in written else state.read(key) for written in states]
    finals, carried = {}, {}
    for key, row in rows.items():
        options = [option for option in row if option is not None]
        if type(key) is int and any(all(option is x for option in options) for x in inputs):
            finals[key] = options[0]
        elif index.obstacles:
            finals[key] = _joined([*options, index], name)
        else:
            finals[key] = _joined(options, name, index.sources)
            if not finals[key].obstacles and (tensor := _tensor(finals[key])) is not None:
                carried[key] = tensor
    if carried:
        regions = []
        for at, block in enumerate(blocks):
            with walk.inside(block):
                regions.append(block.text([_passed(rows[key][at], like) for key, like in carried.items()]))
        outputs = emit_many("case", list(carried.values()), [index], regions)
        finals |= {key: _like(finals[key], output) for key, output in zip(carried, outputs)}
    return _settle(walk, finals)


def _settle(walk: Walk, finals: dict[Any, Value]) -> list[Value]:
    """Stores the values that are state, and returns those that have a position."""
    for key, value in finals.items():
        if type(key) is not int:
            walk.obstacles |= value.obstacles
            if not value.obstacles:
                walk.state.written[key] = value
    return [value for key, value in finals.items() if type(key) is int]


def _if(walk: Walk, inputs: list[Value], attrs: Attrs) -> list[Value]:
    index = _truth(inputs[0])
    if index.known is None and not index.obstacles:
        index = primitives.convert(_as_bool(index), dtypes.int32)
        index.sources = inputs[0].sources
    return _branch(walk, "If", index, [attrs["else_branch"], attrs["then_branch"]], inputs[1:])


def _case(walk: Walk, inputs: list[Value], attrs: Attrs) -> list[Value]:
    inputs[0].spec.with_rank(0, "branch_index")
    return _branch(walk, "Case", inputs[0], attrs["branches"], inputs[1:])


def _while(walk: Walk, inputs: list[Value], attrs: Attrs) -> list[Value]:
    cured_by = None
    for _ in range(_MOST_UNROLLED if walk.unrolls else 0):
        before = dict(walk.state.written)
        truth = _truth(walk.inline(attrs["cond"], inputs)[0])
        if truth.known is None:
            walk.state.written, cured_by = before, truth.sources
            break
        if not truth.known:
            return inputs
        inputs = walk.inline(attrs["body"], inputs)
    return _loop(walk, inputs, attrs["cond"], attrs["body"], cured_by)


def _loop(walk: Walk, inputs: list[Value], cond: Any, body: Any, cured_by: frozenset[int] | None) -> list[Value]:
    """Walks the body again whenever it shows more: a value that changes, a list's shape, or an obstacle."""
    state = walk.state
    before, starts = state.written, dict[Any, Value]()  # Those values that are known to change.

    def enter(block: Block) -> list[Value]:
        current = {key: value for key, value in starts.items() if value.obstacles or _tensor(value) is None}
        for key, tensor in _carried(starts).items():
            current[key] = _like(starts[key], block.argument(tensor.dims, tensor.dtype))
        state.written = before | {k: v for k, v in current.items() if type(k) is not int and not v.obstacles}
        return [current.get(at, value) for at, value in enumerate(inputs)]

    while True:
        outer_obstacles = set(walk.obstacles)
        with walk.inside(Block()) as step:
            arguments, entered = enter(step), dict(state.written)
            # The condition's effects happen at the start of each step, and once more at the end.
            truth = _truth(walk.inline(cond, arguments)[0])
            has_effects = any(entered.get(key) is not value for key, value in state.written.items())
            results = _attempt(walk, body, arguments) or arguments
        ends: dict[Any, Value] = dict(enumerate(results)) | state.written
        begun: dict[Any, Value] = dict(enumerate(arguments)) | entered
        changed = [key for key, end in ends.items() if end is not begun.get(key)]
        state.written, is_settled = before, True
        for key in changed:
            start = starts[key] if key in starts else inputs[key] if type(key) is int else state.read(key)
            if key in starts and start.obstacles:
                starts[key] = _joined([start, ends[key]], "While")
                continue
            joined = _joined([start, ends[key], *([truth] if truth.obstacles else [])], "While", cured_by)
            like = _tensor(joined)
            if joined.obstacles:
                walk.could_unroll = True
            elif like is not None:
                joined = _like(start, _passed(start, like))
            is_settled &= key in starts and not joined.obstacles and (_tensor(start) is None) == (like is None)
            starts[key] = joined
        if is_settled:
            break
        walk.obstacles = outer_obstacles
    carried, finals = _carried(starts), dict[Any, Value](enumerate(inputs)) | starts
    if carried:
        with walk.inside(step):
            step_text = step.text([_passed(ends[key], like) for key, like in carried.items()])
        with walk.inside(Block()) as test:
            arguments = enter(test)
            is_sound = primitives.compare("EQ", state.read(STATUS), 0)
            test_text = test.text(
                [primitives.pointwise("and", is_sound, _as_bool(_truth(walk.inline(cond, arguments)[0])))]
            )
        state.written, operands = before, list(carried.values())
        outputs = emit_many("while", operands, operands, [test_text, step_text])
        finals |= {key: _like(starts[key], output) for key, output in zip(carried, outputs)}
    results = _settle(walk, finals)
    if has_effects:
        walk.inline(cond, results)
    return results


def _carried(values: dict[Any, Value]) -> dict[Any, Value]:
    return {key: x for key, value in values.items() if not value.obstacles and (x := _tensor(value)) is not None}


RULES: dict[str, Callable[[Walk, list[Value], Attrs], list[Value]]] = {
    **dict.fromkeys(["If", "StatelessIf"], _if),
    **dict.fromkeys(["Case", "StatelessCase"], _case),
    **dict.fromkeys(["While", "StatelessWhile"], _while),
    **dict.fromkeys(["PartitionedCall", "StatefulPartitionedCall"], lambda walk, x, attrs: walk.inline(attrs["f"], x)),
    **dict.fromkeys(["Identity", "IdentityN", "StopGradient", "NoOp"], lambda walk, inputs, attrs: inputs),
    "Const": lambda walk, inputs, attrs: [walk.constant(attrs["value"].array, attrs["dtype"])],
}
