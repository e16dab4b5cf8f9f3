"""The steps that Winograd's kernels share: transforming a tile, multiplying, and transforming back.

The method turns infinity into NaN, and its larger tiles spread a large input's rounding error over all their outputs.
So each tile is checked, and one that would suffer is computed directly.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from rillet._src.backends.cpu.contractions import sum_each
from rillet._src.backends.cpu.emitter import Emitter
from rillet._src.backends.cpu.loops import (
    nest,
    store_result,
)
from rillet._src.backends.cpu.tiling import stride
from rillet._src.backends.cpu.toom_cook import along_each_axis, grid
from rillet._src.backends.cpu.winograd_tiling import Winograd
from rillet._src.backends.llvm import scalars
from rillet._src.backends.llvm.builder import Val, across_lanes, greater, lesser
from rillet._src.backends.llvm.functions import fma
from rillet._src.compiler.kernels import Expr, Kernel, Loop
from rillet._src.compiler.symbols import extent
from rillet._src.core.cell import CACHE_LINE
from rillet._src.core.specs import ceil_div

_LARGEST_RANGE = 32  # How much larger than usual a tile's rounding error may be, beside its smallest output.
_LARGEST_RANGE_IN_CHANNEL = 8192  # Terms may cancel by chance there, and then a direct sum is no better.


class Tiles:
    def __init__(self, e: Emitter, kernel: Kernel, tiling: Winograd) -> None:
        assert kernel.reduction and tiling.column_loop
        self.e, self.kernel, self.tiling, self.axes, self.column = e, kernel, tiling, tiling.axes, tiling.column_loop
        (self.data, *_, self.weights), self.summed = kernel.reduction.operands, kernel.reduction.loops
        self.kind, self.size = scalars.register_kind(self.data.dtype), self.data.dtype.size
        self.outputs = grid([axis.algorithm.outputs for axis in self.axes])
        self.results = e.b.stack(self.kind, len(self.outputs) * tiling.columns)

    def span_of(self, count: int) -> int:
        """An odd number of cache lines, so that the points do not compete for the same cache sets."""
        line = CACHE_LINE // self.size
        return (ceil_div(count, line) | 1) * line

    def go_to(self, tile: Any, loops: Sequence[Loop], steps: dict[Loop, int]) -> list[Any]:
        """Binds the loops to a tile's start. Returns how much of the tile exists along each loop that has a step."""
        e = self.e
        for loop in reversed(loops):
            count = e.size(extent(ceil_div(loop.extent, steps.get(loop, 1))))
            outer = 0 if loop == loops[0] else tile // count
            e.bound[loop.index], tile = (tile - outer * count) * steps.get(loop, 1), outer
        return [
            step
            if type(loop.extent) is int and loop.extent % step == 0
            else e.b.smaller(e.size(loop.extent) - e.bound[loop.index], step)
            for loop, step in steps.items()
        ]

    def shift(self, access: Expr, point: Sequence[int], limits: Sequence[Any]) -> Any:
        """Of an operand at a point of the tile. Points past the edge repeat the last one."""
        e = self.e
        return sum(
            e.b.smaller(at, limit - 1) * e.size(stride(access, axis.tap)) if at else 0
            for axis, at, limit in zip(self.axes, point, limits)
        )

    def transform_data(self, limits: Sequence[Any], target: Val, span: int) -> None:
        """One vector of channels."""
        values = along_each_axis(
            lambda point: self.e.load(self.data, {}, self.shift(self.data, point, limits)),
            [axis.algorithm.points for axis in self.axes],
            [axis.algorithm.transform_data for axis in self.axes],
        )
        self.keep(values, target, span)

    def keep(self, values: Sequence[Val], target: Val, span: int) -> None:
        for number, value in enumerate(values):
            self.e.b.store(self.e.b.address(target, self.kind, number * span), value)

    def multiply(self, left: Val, steps: tuple[int, int], right: Val, depth: Any, sums: Sequence[Val],
                 each_step: Callable[[Any], None] = lambda _: None) -> list[Val]:  # fmt: skip
        """Adds one register tile's products to `sums`. `steps` are those of `left` along its rows and the sum."""
        e, b, t, kind = self.e, self.e.b, self.tiling, self.kind
        with b.loop(0, depth, carried=sums) as k:
            each_step(k.index)
            a, w = b.address(left, kind, k.index * steps[1]), b.address(right, kind, k.index * t.columns)
            columns = [b.load(b.address(w, kind, j * t.lanes), kind, t.lanes) for j in range(t.vectors)]
            for i in range(t.rows):
                x, own = b.load(b.address(a, kind, i * steps[0]), kind), slice(i * t.vectors, (i + 1) * t.vectors)
                k.values[own] = [fma(x, y, total) for y, total in zip(columns, k.values[own])]
                if t.vectors > 1:
                    e.finish_first(k.values[own])
        return k.values

    def zeros(self) -> list[Val]:
        self.e.free_vector_registers()
        return [self.e.b.constant(0, self.kind, self.tiling.lanes)] * (self.tiling.rows * self.tiling.vectors)

    def width_from(self, column: Any) -> Any:
        whole = self.tiling.columns
        return whole if self.column.extent % whole == 0 else self.e.b.smaller(self.column.extent - column, whole)

    def go_across(self, column: Any, across: Any) -> None:
        e, t = self.e, self.tiling
        e.bound[self.column.index] = column + across
        is_full = self.column.extent % t.lanes == 0
        e.vectorise(self.column.index, t.lanes, None if is_full else self.column.extent - column - across)

    def _result(self, output: Any, across: Any) -> Val:
        return self.e.b.address(self.results, self.kind, output * self.tiling.columns + across)

    def finish(self, products: Val, span: int, column: Any, real: Sequence[Any]) -> None:
        """Turns one panel of a tile's products, which lie `span` apart, into results."""
        e, b, t, algorithms = self.e, self.e.b, self.tiling, [axis.algorithm for axis in self.axes]
        width = self.width_from(column)
        is_local = not t.spreads_error
        zero = b.constant(0, self.kind, t.lanes)
        gain = 1 if is_local else math.prod(algorithm.gain for algorithm in algorithms)
        with b.loop(0, width, t.lanes, [zero, b.constant(0)]) as across:
            self.go_across(column, across.index)
            row, read, sums = b.address(products, self.kind, across.index), list[Val](), [zero] * 4

            def element(point: tuple[int, ...]) -> Val:
                read.append(b.load(b.address(row, self.kind, len(read) * span), self.kind, t.lanes, e.mask()))
                sums[:] = _add_squares(sums, [] if is_local else read[-1:])
                return read[-1]

            results = along_each_axis(
                element, [x.points for x in algorithms], [x.transform_products for x in algorithms]
            )
            sums[:] = _add_squares(sums, results if is_local else [])
            for number, result in enumerate(results):
                b.store(self._result(number, across.index), result)
            own = (sums[0] + sums[1]) + (sums[2] + sums[3])
            across.values[0] += own
            if not is_local:
                is_uneven = b.any(self._is_uneven(results, real, own * (1 / gain)))
                across.values[1] |= is_uneven.to("zext", "i64") << across.index // t.lanes
        energy, uneven = across.values  # The second has a bit for each vector.
        suffers = b.any(~(energy < math.inf))
        if not is_local:
            least = across_lanes(energy, operator.add) * (1 / (gain * _LARGEST_RANGE**2))
            suffers |= self._has_output_below(least, width, real)
        again = suffers.select(-1, uneven)
        with b.when(again.differs(0)), b.loop(0, width, t.lanes) as across:
            is_wanted = (again >> across.index // t.lanes & 1).differs(0)
            with b.when(is_wanted):
                self.go_across(column, across.index)
                self._directly(across.index, real)
        self._store(column, width, real)

    def _is_uneven(self, results: Sequence[Val], real: Sequence[Any], usual: Val) -> Val:
        """For each channel alone, whether its error swamps its small outputs. Larger channels would hide that."""
        b = self.e.b

        def square(result: Val, point: tuple[int, ...]) -> Val:
            """Infinite past the edge."""
            missing = [count <= at for at, count in zip(point, real) if at and type(count) is not int]
            if not missing:
                return result * result
            return fma(result, result, reduce(operator.or_, missing).select(b.constant(math.inf, self.kind), 0))

        sizes = list(map(square, results, self.outputs))
        if len(self.axes) == 1:
            small = reduce(lesser, sizes)
        else:  # An outlier misses at least two outputs, and two are seldom small by chance.
            least, small = lesser(*sizes[:2]), greater(*sizes[:2])
            for size in sizes[2:]:
                least, small = lesser(least, size), lesser(small, greater(least, size))
        return small < usual * _LARGEST_RANGE_IN_CHANNEL**-2

    def _has_output_below(self, least: Val, width: Any, real: Sequence[Any]) -> Val:
        """Whether the squares of some output's channels sum to less than this."""
        b, lanes, found = self.e.b, self.tiling.lanes, []
        for start in range(0, len(self.outputs), lanes):
            some = self.outputs[start : start + lanes]
            with b.loop(0, width, lanes, [b.constant(0, self.kind, lanes)] * len(some)) as across:
                results = [b.load(self._result(start + n, across.index), self.kind, lanes) for n in range(len(some))]
                across.values = [fma(x, x, total) for x, total in zip(results, across.values)]
            is_small = sum_each(across.values) < least
            for axis, count in enumerate(real):
                positions = b.vector([some[min(lane, len(some) - 1)][axis] for lane in range(lanes)], "i32")
                is_small &= positions < (count if type(count) is int else count.to("trunc", "i32"))
            found.append(is_small & b.vector([lane < len(some) for lane in range(lanes)], "i1"))
        return b.any(reduce(operator.or_, found))

    def _directly(self, across: Any, real: Sequence[Any]) -> None:
        e, b = self.e, self.e.b

        def step(sums: list[Val]) -> list[Val]:
            weights = e.load(self.weights, {})
            return [
                fma(e.load(self.data, {}, self.shift(self.data, at, real)), weights, x)
                for at, x in zip(self.outputs, sums)
            ]

        zeros = [b.constant(0, self.kind, self.tiling.lanes)] * len(self.outputs)
        for number, total in enumerate(nest(e, self.summed, step, zeros)):
            b.store(self._result(number, across), total)

    def _store(self, column: Any, width: Any, real: Sequence[Any]) -> None:
        e, b, moving = self.e, self.e.b, [axis.output.index for axis in self.axes]
        origins = [e.bound[index] for index in moving]

        def outputs(depth: int, number: Any) -> None:
            if depth == len(moving):
                e.total = b.load(self._result(number, across.index), self.kind, self.tiling.lanes)
                return store_result(e, self.kernel, dict(memo))
            with b.loop(0, real[depth]) as at:
                e.bound[moving[depth]] = origins[depth] + at.index
                outputs(depth + 1, number * self.axes[depth].algorithm.outputs + at.index)

        with b.loop(0, width, self.tiling.lanes) as across:
            self.go_across(column, across.index)
            memo = e.hoist([store.value for store in self.kernel.stores], moving)
            outputs(0, 0)
        e.vectorise(None)


def _add_squares(sums: list[Val], values: Sequence[Val]) -> list[Val]:
    """To each of the sums in turn, so that none waits for its own last step."""
    for value in values:
        sums = [*sums[1:], fma(value, value, sums[0])]
    return sums
