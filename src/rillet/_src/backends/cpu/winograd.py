"""Code for Winograd's convolutions. A block of tiles is transformed, multiplied and transformed back while in cache.

The method turns infinity into NaN, and its larger tiles spread a large input's rounding error over all their outputs.
So each tile is checked, and one that would suffer is computed directly.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from rillet._src.backends.cpu.contractions import sum_each
from rillet._src.backends.cpu.emitter import Emitter
from rillet._src.backends.cpu.loops import (
    THREADS_SIZE,
    Work,
    across_lanes,
    nest,
    round_up,
    store_result,
    vectors,
    work_of,
)
from rillet._src.backends.cpu.tiling import stride
from rillet._src.backends.cpu.toom_cook import along_each_axis, grid
from rillet._src.backends.cpu.winograd_tiling import STAYS_IN_CACHE, Winograd, depth_loops, likely_tiles, tiles_along
from rillet._src.backends.llvm import scalars
from rillet._src.backends.llvm.builder import Val
from rillet._src.backends.llvm.functions import fma
from rillet._src.compiler.kernels import Kernel, parts
from rillet._src.compiler.symbols import Integer, flatten, opaque
from rillet._src.core.cell import CACHE_LINE
from rillet._src.core.specs import ceil_div, larger, product, smaller

_BLOCK_BYTES = 256 * 1024
_TILES_FOR_LARGE_FILTERS = 56  # Such a filter is read from afar once for each block.
_LARGEST_RANGE = 32  # How much larger than usual a tile's rounding error may be, beside its smallest output.


class _Convolution:
    def __init__(self, e: Emitter, kernel: Kernel, tiling: Winograd) -> None:
        assert kernel.reduction and tiling.column_loop
        self.e, self.kernel, self.tiling, self.axes, self.column = e, kernel, tiling, tiling.axes, tiling.column_loop
        (self.data, self.packed, self.weights), self.summed = kernel.reduction.operands, kernel.reduction.loops
        self.kind, size = scalars.register_kind(self.data.dtype), self.data.dtype.size
        *self.segments, self.channels = depth_loops(kernel, self.axes)
        self.depth = product([loop.extent for loop in self.segments]) * self.channels.extent
        self.counts = [tiles_along(loop, self.axes) for loop in kernel.loops[:-1]]
        self.outputs = grid([axis.algorithm.outputs for axis in self.axes])
        self.results = e.b.stack(self.kind, len(self.outputs) * tiling.columns)
        self.is_large = tiling.points * self.depth * self.column.extent * size > STAYS_IN_CACHE

        # Transformed data and products each lie by point, then tile. The last vector of a row may overhang.
        self.pitch = round_up(self.depth + -self.channels.extent % tiling.lanes, tiling.lanes)
        fitting = _BLOCK_BYTES // (tiling.points * (self.pitch + tiling.columns) * size)
        self.most = round_up(max(min(fitting, 48), self.is_large * _TILES_FOR_LARGE_FILTERS, 1), tiling.rows)
        # An odd number of cache lines, so that the points do not compete for the same cache sets.
        line = CACHE_LINE // size
        self.spans = [(ceil_div(self.most * row, line) | 1) * line for row in (self.pitch, tiling.columns)]

    def emit(self) -> Work:
        e, b, t = self.e, self.e.b, self.tiling
        count, panels = product(self.counts), ceil_div(self.column.extent, t.columns)
        # With too few blocks, threads split a large filter between them, and each transforms the same data.
        fewest = opaque(ceil_div(count, self.most))
        groups: Integer = opaque(smaller(larger(THREADS_SIZE // fewest, 1), panels)) if self.is_large else 1
        teams = opaque(ceil_div(THREADS_SIZE, groups))
        size = opaque(ceil_div(count, opaque(ceil_div(fewest, teams)) * teams * t.rows)) * t.rows
        blocks = ceil_div(count, size)
        with e.scratch(t.points * sum(self.spans) * self.data.dtype.size) as self.inputs:
            self.products = b.address(self.inputs, self.kind, t.points * self.spans[0])
            for block, group in e.work_items([blocks, groups]):
                first = block * e.size(size)
                length = b.smaller(e.size(count) - first, e.size(size))
                is_new = b.compare("eq", group, 0) | b.compare("eq", block * e.size(groups) + group, b.arguments[2])
                with b.when(is_new), b.loop(0, length) as tile:
                    self._transform_data(first, tile.index)
                with b.loop(group * panels // e.size(groups), (group + 1) * panels // e.size(groups)) as panel:
                    self._multiply(panel.index, length)
                    with b.loop(0, length) as tile:
                        self._finish(first, tile.index, panel.index * t.columns)
        finish = work_of(parts(self.kernel.results())) * t.outputs
        return Work(blocks * groups, count * ceil_div(self.column.extent, t.lanes) * (t.points * self.depth + finish))

    def _go_to(self, tile: Val) -> list[Any]:
        """Binds the loops to a tile's first output. Returns how many of its outputs exist along each axis."""
        e, steps = self.e, {axis.output: axis.algorithm.outputs for axis in self.axes}
        for loop, count in reversed(list(zip(self.kernel.loops, self.counts))):
            outer = 0 if loop == self.kernel.loops[0] else tile // e.size(count)
            e.bound[loop.index], tile = (tile - outer * e.size(count)) * steps.get(loop, 1), outer  # type: ignore[assignment]
        return [
            step
            if type(loop.extent) is int and loop.extent % step == 0
            else e.b.smaller(e.size(loop.extent) - e.bound[loop.index], step)
            for loop, step in steps.items()
        ]

    def _shift(self, point: Sequence[int], limits: Sequence[Any]) -> Any:
        """Of the data at a point of the tile. Points past the edge repeat the last one."""
        e = self.e
        return sum(
            e.b.smaller(at, limit - 1) * e.size(stride(self.data, axis.tap)) if at else 0
            for axis, at, limit in zip(self.axes, point, limits)
        )

    def _transform_data(self, first: Val, tile: Val) -> None:
        e, b, lanes, algorithms = self.e, self.e.b, self.tiling.lanes, [axis.algorithm for axis in self.axes]
        limits = [real + algorithm.taps - 1 for real, algorithm in zip(self._go_to(first + tile), algorithms)]

        def transform(_: list[Val]) -> list[Val]:
            loops = [*self.segments, self.channels]
            within = e.index(flatten(tuple(x.index.poly for x in loops), [x.extent for x in loops]), {}, by_lane=False)
            row = b.address(self.inputs, self.kind, tile * self.pitch + within)
            values = along_each_axis(
                lambda point: e.load(self.data, {}, self._shift(point, limits)),
                [algorithm.points for algorithm in algorithms],
                [algorithm.transform_data for algorithm in algorithms],
            )
            for point, value in enumerate(values):
                b.store(b.address(row, self.kind, point * self.spans[0]), value)
            return []

        nest(e, self.segments, lambda _: vectors(e, self.channels, lanes, 0, self.channels.extent, transform))

    def _multiply(self, panel: Any, length: Val) -> None:
        """Rows past `length` multiply whatever is there, and are never read."""
        e, b, t, kind = self.e, self.e.b, self.tiling, self.kind
        with b.loop(0, t.points) as point, b.loop(0, length, t.rows) as row:
            e.free_vector_registers()
            left = b.address(self.inputs, kind, point.index * self.spans[0] + row.index * self.pitch)
            right = b.address(e.address(self.packed), kind, (panel * t.points + point.index) * self.depth * t.columns)
            with b.loop(0, self.depth, carried=[b.constant(0, kind, t.lanes)] * (t.rows * t.vectors)) as k:
                self._prefetch(right, row.index, k.index, length)
                a, w = b.address(left, kind, k.index), b.address(right, kind, k.index * t.columns)
                columns = [b.load(b.address(w, kind, j * t.lanes), kind, t.lanes) for j in range(t.vectors)]
                for i in range(t.rows):
                    x, own = b.load(b.address(a, kind, i * self.pitch), kind), slice(i * t.vectors, (i + 1) * t.vectors)
                    k.values[own] = [fma(x, y, total) for y, total in zip(columns, k.values[own])]
                    if t.vectors > 1:
                        e.finish_first(k.values[own])
            target = b.address(self.products, kind, point.index * self.spans[1] + row.index * t.columns)
            for number, total in enumerate(k.values):
                b.store(b.address(target, kind, number * t.lanes), total)
        e.free_vector_registers()

    def _prefetch(self, weights: Val, row: Val, step: Any, length: Val) -> None:
        """Each pass over one point's weights fetches its share of the next point's."""
        if self.is_large:
            b, t = self.e.b, self.tiling
            width = t.columns * self.data.dtype.size
            lines = ceil_div(width, CACHE_LINE * ceil_div(min(likely_tiles(self.kernel, self.axes), self.most), t.rows))
            rate = b.smaller(width * t.rows // length + 1, lines * CACHE_LINE)
            start = b.address(weights, "i8", (row // t.rows * rate + width) * self.depth)
            for line in range(lines):
                self.e.prefetch(b.address(start, "i8", step * rate + line * CACHE_LINE))

    def _columns(self, column: Any, across: Any) -> None:
        e, t = self.e, self.tiling
        e.bound[self.column.index] = column + across
        is_full = self.column.extent % t.lanes == 0
        e.vectorise(self.column.index, t.lanes, None if is_full else self.column.extent - column - across)

    def _result(self, output: Any, across: Any) -> Val:
        return self.e.b.address(self.results, self.kind, output * self.tiling.columns + across)

    def _finish(self, first: Val, tile: Val, column: Any) -> None:
        e, b, t, algorithms = self.e, self.e.b, self.tiling, [axis.algorithm for axis in self.axes]
        real = self._go_to(first + tile)
        width = t.columns if self.column.extent % t.columns == 0 else b.smaller(self.column.extent - column, t.columns)
        is_local = all(algorithm.is_local for algorithm in algorithms)
        zero = b.constant(0, self.kind, t.lanes)
        with b.loop(0, width, t.lanes, [zero] * 4) as across:
            self._columns(column, across.index)
            row, read = b.address(self.products, self.kind, tile * t.columns + across.index), list[Val]()

            def element(point: tuple[int, ...]) -> Val:
                read.append(b.load(b.address(row, self.kind, len(read) * self.spans[1]), self.kind, t.lanes, e.mask()))
                if not is_local:
                    across.values = _add_squares(across.values, read[-1:])
                return read[-1]

            results = along_each_axis(
                element, [x.points for x in algorithms], [x.transform_products for x in algorithms]
            )
            across.values = _add_squares(across.values, results if is_local else [])
            for number, result in enumerate(results):
                b.store(self._result(number, across.index), result)
        energy = (across.values[0] + across.values[1]) + (across.values[2] + across.values[3])
        suffers = b.any(~(energy < math.inf))
        if not is_local:
            limit = math.prod(algorithm.gain for algorithm in algorithms) * _LARGEST_RANGE**2
            suffers |= self._has_output_below(across_lanes(energy, operator.add) * (1 / limit), width, real)
        with b.when(suffers), b.loop(0, width, t.lanes) as across:
            self._columns(column, across.index)
            self._directly(across.index, real)
        self._store(column, width, real)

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
            return [fma(e.load(self.data, {}, self._shift(at, real)), weights, x) for at, x in zip(self.outputs, sums)]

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
            self._columns(column, across.index)
            memo = e.hoist([store.value for store in self.kernel.stores], moving)
            outputs(0, 0)
        e.vectorise(None)


def _add_squares(sums: list[Val], values: Sequence[Val]) -> list[Val]:
    """To each of the sums in turn, so that none waits for its own last step."""
    for value in values:
        sums = [*sums[1:], fma(value, value, sums[0])]
    return sums


def emit_winograd(e: Emitter, kernel: Kernel, tiling: Winograd) -> Work:
    return _Convolution(e, kernel, tiling).emit()
