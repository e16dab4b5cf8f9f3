"""Code for kernels without a contraction: maps, scatters and reductions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from rillet._src.backends.cpu.emitter import Emitter, is_shuffled
from rillet._src.backends.llvm import scalars
from rillet._src.backends.llvm.builder import Val, across_lanes
from rillet._src.compiler.kernels import Expr, Kernel, Loop, Reduction, identity_of, parts
from rillet._src.compiler.symbols import Atom, Integer, coefficient, size_symbol
from rillet._src.core.specs import ceil_div, product

THREADS_SIZE = size_symbol("threads", 2, smallest=1)  # Every layout defines it.

_CHUNK = 1024  # Elements of the vector loop in one work item.
_SUM_BLOCK = 128  # Terms that are added in order before their sum joins the others, in float64.
_TYPICAL_SIZE = 256
_MEMORY_COST = 4
_LARGEST_UNROLLED = 64
_COSTLY = {
    **dict.fromkeys(["Exp", "Expm1", "Log", "Log1p", "Tanh", "Sigmoid"], 16),
    **dict.fromkeys(["RealDiv", "Sqrt"], 6),
    **dict.fromkeys(["Erf", "Erfc", "Sin", "Cos"], 32),
    **dict.fromkeys(["Pow", "FloorDiv", "FloorMod", "TruncateDiv", "TruncateMod"], 100),
    **dict.fromkeys(["constant", "after"], 0),
}


class Work(NamedTuple):
    items: Integer
    cost: Integer  # Roughly, in instructions.


def typical(size: Integer) -> int:
    """What choices go by. They never look at a symbol's value, so the bits do not depend on which call came first."""
    return size if type(size) is int else _TYPICAL_SIZE


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def narrowed(lanes: int, extent: Integer) -> int:
    """The fewest lanes that cover a short loop."""
    return min(lanes, max(4, 1 << (typical(extent) - 1).bit_length()))


def cost_of(expressions: Sequence[Expr], vector: Loop | None, lanes: int) -> int:
    """The instructions for one vector."""

    def cost(expr: Expr) -> int:
        if expr.op != "load" or vector is None:
            return _COSTLY.get(expr.op, 1)
        stride = coefficient(expr.detail, vector.index)
        return max(1, 3 * abs(stride) - 2) if is_shuffled(stride) else 3 * min(lanes, typical(vector.extent))

    return sum(map(cost, expressions))


def work_of(expressions: Sequence[Expr], vector: Loop | None = None, lanes: int = 0) -> int:
    """`cost_of`, with the wait for memory that is not in the nearest cache."""
    return cost_of(expressions, vector, lanes) + _MEMORY_COST * sum(
        x.op == "load" and bool(x.loops) for x in expressions
    )


def vectors(e: Emitter, loop: Loop, lanes: int, start: Any, stop: Any, body: Callable[[list[Val]], list[Val]],
            carried: Sequence[Val] = (), peel: bool = False) -> list[Val]:  # fmt: skip
    """Runs `body` on each vector from `start`, a multiple of `lanes`, to `stop`. It maps the carried values.

    If `peel`, or where masks cost much, the last, partial vector has code of its own.
    """
    b, is_fixed = e.b, type(start) is type(stop) is int

    def run(first: Any, last: Any, masked: bool, values: Sequence[Val], maybe_empty: bool = False) -> list[Val]:
        with b.loop(first, last, lanes, values, maybe_empty) as step:
            e.bound[loop.index] = step.index
            e.vectorise(loop.index, lanes, stop - step.index if masked else None)
            step.values = body(step.values)
        e.vectorise(None)
        return step.values

    is_whole = type(loop.extent) is int and loop.extent % lanes == 0
    if is_whole or (e.target.masks_are_free and not peel) or (is_fixed and stop - start < lanes):
        return run(start, stop, not is_whole, carried)
    full = stop & -lanes
    return run(full, stop, True, run(start, full, False, carried, not is_fixed), not is_fixed)


def store_result(e: Emitter, kernel: Kernel, memo: dict[Any, Any]) -> None:
    for (target, _, accumulate), value in zip(kernel.stores, [e.value(store.value, memo) for store in kernel.stores]):
        if accumulate:
            value = scalars.operate("AddV2", target.dtype, target.dtype, e.load(target, memo, pure=False), value)
        e.store(target, value, memo)


def hoist_results(e: Emitter, kernel: Kernel, loops: Sequence[Atom]) -> dict[Any, Any]:
    memo = e.hoist([store.value for store in kernel.stores], loops)
    for store in kernel.stores:
        e.hoist_index(store.target.detail, loops, memo)
    return memo


def nest(
    e: Emitter, loops: Sequence[Loop], body: Callable[[list[Val]], list[Val]], carried: Sequence[Val] = ()
) -> list[Val]:
    """Scalar loops around `body`, which maps the carried values."""
    if not loops:
        return body(list(carried))
    with e.b.loop(0, e.size(loops[0].extent), carried=carried) as loop:
        e.bound[loops[0].index] = loop.index
        loop.values = nest(e, loops[1:], body, loop.values)
    return loop.values


def interleave(a: Val, b: Val, high: bool) -> Val:
    first = high * a.lanes // 2
    return a.builder.shuffle(a, b, [first + k // 2 + k % 2 * a.lanes for k in range(a.lanes)])


class _LoopNest:
    def __init__(self, e: Emitter, kernel: Kernel) -> None:
        self.e, self.kernel = e, kernel
        self.reduced = kernel.reduction.loops if kernel.reduction else []
        self.operand = parts(kernel.reduction.operands) if kernel.reduction else []
        self.outer = parts(kernel.results())
        self.width = e.target.vector_bits // 32
        candidates = [loop for loop in [*kernel.loops, *self.reduced] if loop.index not in kernel.ordered]
        self.vector = min([*reversed(candidates), None], key=self._cost_per_point)
        self.lanes = narrowed(self.width, self.vector.extent) if self.vector else 0
        if self.vector and self.reduced and self._cost(self.operand) < 12:
            # A reduction waits on its own last step, so several vectors at once cost no more than one.
            self.lanes *= next(n for n in (4, 2, 1) if n == 1 or self._fills(self.lanes * n))

    def _fills(self, lanes: int) -> bool:
        assert self.vector
        extent = self.vector.extent
        return extent % lanes == 0 or extent > 8 * lanes if type(extent) is int else lanes <= 2 * self.width

    def _cost(self, expressions: Sequence[Expr]) -> int:
        return cost_of(expressions, self.vector, self.lanes)

    def _cost_per_point(self, vector: Loop | None) -> float:
        steps, lanes = product([typical(loop.extent) for loop in self.reduced]), self.width
        share = 1.0 if vector is None else ceil_div(typical(vector.extent), lanes) / typical(vector.extent)
        inner = steps * (1 + cost_of(self.operand, vector, lanes)) * bool(self.reduced)
        if vector in self.reduced:
            return inner * share + 8 + cost_of(self.outer, None, 0)
        is_tiled = vector and self._transposed(vector)[1]
        return (inner + 2 + cost_of(self.outer, None if is_tiled else vector, lanes) + 5 * bool(is_tiled)) * share

    def _transposed(self, vector: Loop) -> tuple[Loop | None, list[Expr]]:
        """Loads that would be gathers, and the loop along which they are contiguous, if square tiles can serve."""
        kernel = self.kernel
        if not (kernel.reduction or kernel.ordered or typical(vector.extent) < 8) and all(
            coefficient(store.target.detail, vector.index) == 1 for store in kernel.stores
        ):
            loads = [x for x in self.outer if x.op == "load" and not is_shuffled(coefficient(x.detail, vector.index))]
            for loop in reversed(kernel.loops):
                is_linear = all(coefficient(x.detail, vector.index) is not None for x in loads)
                if (
                    loads
                    and is_linear
                    and typical(loop.extent) >= 8
                    and all(coefficient(x.detail, loop.index) == 1 for x in loads)
                ):
                    return loop, loads
        return None, []

    def emit(self) -> Work:
        e, kernel, vector = self.e, self.kernel, self.vector
        once, per_step = (work_of(exprs, vector, self.lanes) for exprs in (self.outer, self.operand))
        cost = product([x.extent for x in kernel.loops]) * (once + product([x.extent for x in self.reduced]) * per_step)
        cost //= min(self.lanes, self.width) or 1
        if vector is None or vector in self.reduced:
            shared = [loop for loop in kernel.loops if loop.index not in kernel.ordered]
            for _ in self._items(shared, []):
                nest(e, [loop for loop in kernel.loops if loop not in shared], lambda _: self._point({}))
            return Work(product([loop.extent for loop in shared]), cost)
        across, loads = self._transposed(vector)
        # Short loops after the vector one stay inside it, so that memory is walked in order.
        inner = kernel.loops[kernel.loops.index(vector) + 1 :]
        if across or kernel.ordered or product([typical(loop.extent) for loop in inner]) > 16:
            inner = []
        ordered = [loop for loop in kernel.loops if loop.index in kernel.ordered]
        shared = [loop for loop in kernel.loops if loop not in (vector, across, *inner, *ordered)]
        chunk = self.lanes if product([typical(loop.extent) for loop in self.reduced]) >= 64 else _CHUNK
        blocks = [ceil_div(across.extent, self.lanes) if across else 1, ceil_div(vector.extent, chunk)]
        for block, part in self._items(shared, blocks):
            start = part * chunk
            stop = e.b.smaller(start + chunk, e.size(vector.extent))
            if across:
                self._tiles(across, loads, block * self.lanes, start, stop)
            else:
                nest(e, ordered, lambda _, start=start, stop=stop: self._row(inner, start, stop))  # type: ignore[misc]
        return Work(product([loop.extent for loop in shared] + blocks), cost)

    def _items(self, loops: Sequence[Loop], more: Sequence[Integer]) -> Iterator[list[Any]]:
        for coordinates in self.e.work_items([loop.extent for loop in loops] + list(more)):
            self.e.bound.update(zip([loop.index for loop in loops], coordinates))
            yield coordinates[len(loops) :]

    def _hoist(self, loops: Sequence[Loop]) -> dict[Any, Any]:
        kernel, indices = self.kernel, [loop.index for loop in loops]
        self.e.hoist(kernel.reduction.operands if kernel.reduction else [], indices)
        return hoist_results(self.e, kernel, indices)

    def _row(self, inner: Sequence[Loop], start: Any, stop: Any) -> list[Val]:
        assert self.vector
        memo = self._hoist([self.vector, *inner, *self.reduced])
        return vectors(
            self.e, self.vector, self.lanes, start, stop, lambda _: nest(self.e, inner, lambda _: self._point(memo))
        )

    def _point(self, hoisted: dict[Any, Any]) -> list[Val]:
        if self.kernel.reduction:
            self.e.total = self._reduce(self.kernel.reduction)
        store_result(self.e, self.kernel, dict(hoisted))
        return []

    def _tiles(self, across: Loop, loads: Sequence[Expr], first: Any, start: Any, stop: Any) -> None:
        """Transposes square tiles of each load in registers, then computes the tile's rows."""
        e, b, lanes, vector = self.e, self.e.b, self.lanes, self.vector
        assert vector
        memo = self._hoist([vector, across])
        rows = (
            lanes
            if type(across.extent) is int and across.extent % lanes == 0
            else b.smaller(e.size(across.extent) - first, lanes)
        )

        def tile(_: list[Val]) -> list[Val]:
            saved, tiles = e.remaining, []
            e.bound[across.index] = first
            e.vectorise(across.index, lanes, rows)
            for access in loads:
                stride = e.size(coefficient(access.detail, vector.index))
                shifts = [stride * (lane if saved is None else b.smaller(lane, saved - 1)) for lane in range(lanes)]
                block = [e.load(access, dict(memo), shift) for shift in shifts]
                for _round in range(lanes.bit_length() - 1):
                    block = [interleave(block[k // 2], block[k // 2 + lanes // 2], bool(k % 2)) for k in range(lanes)]
                block = [scalars.to_memory(row, access.dtype) for row in block]
                tiles.append(b.stack(block[0].kind, lanes * lanes))
                for number, row in enumerate(block):
                    b.store(b.address(tiles[-1], row.kind, number * lanes), row)
            e.vectorise(vector.index, lanes, saved)
            with b.loop(0, rows) as line:
                e.bound[across.index] = first + line.index
                for access, memory in zip(loads, tiles):
                    kind = scalars.memory_kind(access.dtype)
                    raw = b.load(b.address(memory, kind, line.index * lanes), kind, lanes)
                    e.substitutes[access] = scalars.from_memory(raw, access.dtype)
                self._point(memo)
            e.substitutes.clear()
            return []

        vectors(e, vector, lanes, start, stop, tile)

    def _reduce(self, reduction: Reduction) -> Val:
        e, b, [operand] = self.e, self.e.b, reduction.operands
        dtype, along = operand.dtype, self.vector in self.reduced
        *outer, last = sorted(self.reduced, key=lambda loop: loop == self.vector)
        memo = e.hoist([operand], [loop.index for loop in self.reduced])
        start = b.constant(identity_of(reduction.combine, dtype), scalars.register_kind(dtype), self.lanes)

        def combine(a: Val, c: Val) -> Val:
            return scalars.operate(reduction.combine, dtype, dtype, a, c)

        def step(values: list[Val]) -> list[Val]:
            combined, mask = combine(values[0], e.value(operand, dict(memo))), e.mask() if along else None
            return [mask.select(combined, values[0]) if mask else combined]

        def stretch(first: Any, stop: Any, values: list[Val]) -> list[Val]:
            if along:
                return vectors(e, last, self.lanes, first, stop, step, values)
            with b.loop(first, stop, carried=values) as loop:
                e.bound[last.index] = loop.index
                loop.values = step(loop.values)
            return loop.values

        block, extent = _SUM_BLOCK * (self.lanes if along else 1), e.size(last.extent)
        count = product([loop.extent for loop in self.reduced])
        if type(count) is int and not along and count * self._cost(self.operand) <= _LARGEST_UNROLLED:
            terms = []
            for point in itertools.product(*(range(loop.extent) for loop in self.reduced)):
                e.bound.update(zip([loop.index for loop in self.reduced], point))
                terms.append(e.value(operand, dict(memo)))
            while len(terms) > 1:  # In pairs, so that few steps wait on each other.
                terms = [*map(combine, terms[::2], terms[1::2]), *terms[len(terms) & -2 :]]
            [total] = terms
        elif reduction.combine != "AddV2" or not dtype.is_floating or (type(count) is int and count <= 2 * block):
            [total] = nest(e, outer, lambda values: stretch(0, extent, values), [start])
        else:

            def blocks(values: list[Val]) -> list[Val]:
                with b.loop(0, extent, block, values) as loop:
                    [part] = stretch(loop.index, b.smaller(loop.index + block, extent), [start])
                    loop.values = [loop.values[0] + part.to("fpext", "double")]
                return loop.values

            [total] = nest(e, outer, blocks, [b.constant(0, "double", self.lanes)])
            total = total.to("fptrunc", start.kind)
        return across_lanes(total, combine) if along else total


def emit_loops(e: Emitter, kernel: Kernel) -> Work:
    return _LoopNest(e, kernel).emit()
