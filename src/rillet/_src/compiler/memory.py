"""Removes needless copies, and lays the temporary buffers out in one arena."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rillet._src.compiler.kernels import Buffer, Control, Kernel, Region, Step, kernels_in, parts
from rillet._src.compiler.symbols import Integer, hint_of


def buffers_of(steps: Sequence[Step]) -> Iterator[Buffer]:
    """The buffers that steps use, in order, with repeats."""
    for kernel in kernels_in(steps):
        yield from (expr.buffer.actual for expr in kernel.expressions() if expr.op == "load")


def can_fail(steps: Sequence[Step]) -> bool:
    return any(expr.op == "require" for kernel in kernels_in(steps) for expr in kernel.expressions())


def remove_copies(region: Region) -> None:
    """Has a copy's source be computed in its target, wherever nothing could tell.

    This is what makes results, variable updates, loop variables and list updates work in place. A variable is
    written only after the last step that can fail, so a failed call changes nothing.
    """
    uses: dict[Buffer, list[int]] = defaultdict(list)
    writes: dict[Buffer, list[int]] = defaultdict(list)
    last_fallible = -1
    for at, step in enumerate(region.steps):
        for inner in step.regions if isinstance(step, Control) else ():
            remove_copies(inner)
        for buffer in {*buffers_of([step]), *([step.flag.actual] if isinstance(step, Control) else ())}:
            uses[buffer].append(at)
        for buffer in {store.target.buffer.actual for kernel in kernels_in([step]) for store in kernel.stores}:
            writes[buffer].append(at)
        if can_fail([step]):
            last_fallible = at
    for at, step in enumerate(region.steps):
        if not (ends := copied(step)):
            continue
        source, target = ends
        if source is target or source.kind != "temporary" or source.owner is not region or not writes[source]:
            continue
        first = writes[source][0]
        between = uses[target][bisect_left(uses[target], first) : bisect_left(uses[target], at)]
        overwritten = writes[target][bisect_right(writes[target], at) :]
        if (
            (not between or (between == [first] and _reads_in_place(region.steps[first], source, target)))
            and writes[source][-1] < at
            and (not overwritten or uses[source][-1] < overwritten[0])
            and (target.kind != "state" or first > last_fallible)
        ):
            source.merged_into = target
            uses[target] = sorted({*uses[target], *uses[source]})
            writes[target] = sorted({*writes[target], *writes[source]} - {at})
    region.steps = [step for step in region.steps if len(set(copied(step))) != 1]


def copied(step: Step) -> tuple[Buffer, ...]:
    """The source and the target, if the step is a copy."""
    is_copy = isinstance(step, Kernel) and step.is_copy
    return tuple(expr.buffer.actual for expr in reversed(step.results())) if is_copy else ()  # type: ignore[union-attr]


def _reads_in_place(step: Step, source: Buffer, target: Buffer) -> bool:
    """Whether a step reads from `target` only where it is about to write to `source`."""
    if not isinstance(step, Kernel) or step.ordered:
        return False
    reduced = parts(step.reduction.operands) if step.reduction else []
    own = [expr for expr in step.expressions() if expr.op == "load" and expr.buffer.actual is target]
    written = [store.target.detail for store in step.stores if store.target.buffer.actual is source]
    is_written = any(store.target.buffer.actual is target for store in step.stores)
    return not is_written and all([expr.detail] == written and expr not in reduced for expr in own)


def _lifetimes(steps: Sequence[Step]) -> dict[Buffer, list[int]]:
    spans: dict[Buffer, list[int]] = {}
    clock = 0

    def visit(steps: Sequence[Step]) -> None:
        nonlocal clock
        for step in steps:
            start = clock = clock + 1
            for region in step.regions if isinstance(step, Control) else ():
                visit(region.steps)
            for buffer in [*buffers_of([step]), *([step.flag.actual] if isinstance(step, Control) else ())]:
                span = spans.setdefault(buffer, [start, start])
                # What a loop takes from outside must outlive every iteration.
                if not isinstance(step, Control) or buffer.owner in step.regions[0].path[:-1]:
                    span[:] = min(span[0], start), clock

    visit(steps)
    return spans


def share_arena(steps: Sequence[Step]) -> tuple[dict[Buffer, int], list[list[Integer]]]:
    """Gives each temporary a bin, which those that are never alive at once share.

    Returns each buffer's bin, and for each bin the byte sizes of its buffers. A call lays the bins end to end, each as
    long as its largest buffer, so new sizes need no new plan.
    """
    spans = {buffer: span for buffer, span in _lifetimes(steps).items() if buffer.kind == "temporary"}
    events = sorted(((span[end], end, n, b) for n, (b, span) in enumerate(spans.items()) for end in (0, 1)))
    bins: dict[Buffer, int] = {}
    sizes: list[list[Integer]] = []
    room: list[int] = []
    free: list[int] = []
    for _, is_end, _, buffer in events:
        if is_end:
            free.append(bins[buffer])
            continue
        size = buffer.count * buffer.dtype.size
        wanted = hint_of(size)
        # The latest freed is likeliest to be in cache. A far larger bin is left for a larger buffer.
        fitting = [n for n in reversed(free[-32:]) if room[n] <= max(8 * wanted, 4096)]
        chosen = next((n for n in fitting if room[n] >= wanted), max(fitting, key=room.__getitem__, default=len(room)))
        if fitting:
            free.remove(chosen)
        else:
            room.append(0)
            sizes.append([])
        bins[buffer], room[chosen] = chosen, max(room[chosen], wanted)
        sizes[chosen].append(size)
    return bins, sizes
