"""Winograd's kernels. Each takes a block of tiles through the transforms and the products while it is in cache."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from rillet._src.backends.cpu.emitter import Emitter
from rillet._src.backends.cpu.loops import (
    THREADS_SIZE,
    Work,
    nest,
    round_up,
    vectors,
    work_of,
)
from rillet._src.backends.cpu.tiling import STAYS_IN_CACHE, position
from rillet._src.backends.cpu.toom_cook import along_each_axis
from rillet._src.backends.cpu.winograd import Tiles
from rillet._src.backends.cpu.winograd_tiling import (
    GRADIENT_CHANNELS,
    Winograd,
    depth_loops,
    likely_tiles,
    tiles_along,
)
from rillet._src.backends.llvm.builder import Val
from rillet._src.compiler.kernels import Kernel, parts
from rillet._src.compiler.symbols import Integer, extent, opaque
from rillet._src.core.cell import CACHE_LINE
from rillet._src.core.specs import ceil_div, larger, product, smaller

_BLOCK_BYTES = 256 * 1024
_TILES_FOR_LARGE_FILTERS = 56  # Such a filter is read from afar once for each block.
_TILES_IN_SUM = 56


class _Convolution(Tiles):
    def __init__(self, e: Emitter, kernel: Kernel, tiling: Winograd) -> None:
        super().__init__(e, kernel, tiling)
        *self.segments, self.channels = depth_loops(kernel, self.axes)
        self.depth = product([loop.extent for loop in self.segments]) * self.channels.extent
        self.is_large = tiling.points * self.depth * self.column.extent * self.size > STAYS_IN_CACHE

        # Transformed data and products each lie by point, then tile. The last vector of a row may overhang.
        self.pitch = round_up(self.depth + -self.channels.extent % tiling.lanes, tiling.lanes)
        fitting = _BLOCK_BYTES // (tiling.points * (self.pitch + tiling.columns) * self.size)
        self.most = round_up(max(min(fitting, 48), self.is_large * _TILES_FOR_LARGE_FILTERS, 1), tiling.rows)
        self.spans = [self.span_of(self.most * row) for row in (self.pitch, tiling.columns)]

    def emit(self) -> Work:
        e, b, t = self.e, self.e.b, self.tiling
        count, panels = (
            product([tiles_along(loop, self.axes) for loop in self.kernel.loops[:-1]]),
            ceil_div(self.column.extent, t.columns),
        )
        # With too few blocks, threads split a large filter between them, and each transforms the same data.
        fewest = opaque(ceil_div(count, self.most))
        groups: Integer = opaque(smaller(larger(THREADS_SIZE // fewest, 1), panels)) if self.is_large else 1
        teams = opaque(ceil_div(THREADS_SIZE, groups))
        size = opaque(ceil_div(count, opaque(ceil_div(fewest, teams)) * teams * t.rows)) * t.rows
        blocks = ceil_div(count, size)
        with e.scratch(t.points * sum(self.spans) * self.size) as self.inputs:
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
                        row = b.address(self.products, self.kind, tile.index * t.columns)
                        self.finish(row, self.spans[1], panel.index * t.columns, self._go_to(first + tile.index))
        finish = work_of(parts(self.kernel.results())) * t.outputs
        return Work(blocks * groups, count * ceil_div(self.column.extent, t.lanes) * (t.points * self.depth + finish))

    def _go_to(self, tile: Val) -> list[Any]:
        return self.go_to(tile, self.kernel.loops[:-1], {axis.output: axis.algorithm.outputs for axis in self.axes})

    def _transform_data(self, first: Val, tile: Val) -> None:
        e, loops = self.e, [*self.segments, self.channels]
        limits = [real + axis.algorithm.taps - 1 for real, axis in zip(self._go_to(first + tile), self.axes)]

        def transform(_: list[Val]) -> list[Val]:
            within = e.index(position(loops), {}, by_lane=False)
            self.transform_data(limits, e.b.address(self.inputs, self.kind, tile * self.pitch + within), self.spans[0])
            return []

        nest(
            e, self.segments, lambda _: vectors(e, self.channels, self.tiling.lanes, 0, self.channels.extent, transform)
        )

    def _multiply(self, panel: Any, length: Val) -> None:
        """Rows past `length` multiply whatever is there, and are never read."""
        assert self.kernel.reduction
        e, b, t, kind = self.e, self.e.b, self.tiling, self.kind
        weights = e.address(self.kernel.reduction.operands[1])
        with b.loop(0, t.points) as point, b.loop(0, length, t.rows) as row:
            left = b.address(self.inputs, kind, point.index * self.spans[0] + row.index * self.pitch)
            right = b.address(weights, kind, (panel * t.points + point.index) * self.depth * t.columns)
            prefetch = partial(self._prefetch, right, row.index, length)
            sums = self.multiply(left, (self.pitch, 1), right, self.depth, self.zeros(), prefetch)
            self.keep(
                sums, b.address(self.products, kind, point.index * self.spans[1] + row.index * t.columns), t.lanes
            )
        e.free_vector_registers()

    def _prefetch(self, weights: Val, row: Val, length: Val, step: Any) -> None:
        """Each pass over one point's weights fetches its share of the next point's."""
        if self.is_large:
            b, t = self.e.b, self.tiling
            width = t.columns * self.size
            lines = ceil_div(width, CACHE_LINE * ceil_div(min(likely_tiles(self.kernel, self.axes), self.most), t.rows))
            rate = b.smaller(width * t.rows // length + 1, lines * CACHE_LINE)
            start = b.address(weights, "i8", (row // t.rows * rate + width) * self.depth)
            for line in range(lines):
                self.e.prefetch(b.address(start, "i8", step * rate + line * CACHE_LINE))


class _FilterGradient(Tiles):
    """The outputs are a filter's taps. Each work item sums every tile, for some channels and one panel."""

    def emit(self) -> Work:
        e, b, t, kind = self.e, self.e.b, self.tiling, self.kind
        *leading, channels, _ = self.kernel.loops
        outer = [loop for loop in leading if loop not in [axis.output for axis in self.axes]]
        self.steps = {axis.tap: axis.algorithm.taps for axis in self.axes}
        count = product([extent(ceil_div(loop.extent, self.steps.get(loop, 1))) for loop in self.summed])
        most = min(channels.extent, GRADIENT_CHANNELS)
        self.pitch = round_up(round_up(most, t.rows), t.lanes)
        spans = [
            self.span_of(n) for n in (_TILES_IN_SUM * self.pitch, _TILES_IN_SUM * t.columns, self.pitch * t.columns)
        ]
        items = [*(x.extent for x in outer), ceil_div(channels.extent, most), ceil_div(self.column.extent, t.columns)]
        with e.scratch(t.points * sum(spans) * self.size) as inputs:
            gradients, sums = (b.address(inputs, kind, t.points * sum(spans[:n])) for n in (1, 2))
            for *coordinates, block, panel in e.work_items(items):
                e.bound.update(zip([loop.index for loop in outer], coordinates))
                start, column = block * most, panel * t.columns
                stop = b.smaller(start + most, channels.extent)
                with b.loop(0, t.points * spans[2], t.lanes) as at:
                    b.store(b.address(sums, kind, at.index), b.constant(0, kind, t.lanes))
                with b.loop(0, e.size(count), _TILES_IN_SUM) as first:
                    length = b.smaller(e.size(count) - first.index, _TILES_IN_SUM)
                    with b.loop(0, length) as tile:
                        real = self.go_to(first.index + tile.index, self.summed, self.steps)
                        self._transform_data(
                            real, start, stop, b.address(inputs, kind, tile.index * self.pitch), spans[0]
                        )
                        self._transform_gradient(
                            real, column, b.address(gradients, kind, tile.index * t.columns), spans[1]
                        )
                    with b.loop(0, t.points) as point, b.loop(0, stop - start, t.rows) as row:
                        left, right, total = (
                            b.address(base, kind, point.index * span + row.index * step)
                            for base, span, step in zip((inputs, gradients, sums), spans, (1, 0, t.columns))
                        )
                        added = self.multiply(left, (1, self.pitch), right, length, self.zeros())
                        before = [b.load(b.address(total, kind, n * t.lanes), kind, t.lanes) for n in range(len(added))]
                        self.keep([x + y for x, y in zip(before, added)], total, t.lanes)
                    e.free_vector_registers()
                with b.loop(start, stop) as channel:
                    e.bound |= {channels.index: channel.index} | {axis.output.index: 0 for axis in self.axes}
                    products = b.address(sums, kind, (channel.index - start) * t.columns)
                    self.finish(products, spans[2], column, [axis.algorithm.outputs for axis in self.axes])
        return Work(product(items), product(items) * count * t.points * most * t.vectors)

    def _transform_data(self, real: Sequence[Any], start: Any, stop: Any, target: Val, span: int) -> None:
        e, limits = self.e, [count + axis.algorithm.outputs - 1 for count, axis in zip(real, self.axes)]
        channels = self.kernel.loops[-2]

        def transform(_: list[Val]) -> list[Val]:
            self.transform_data(limits, e.b.address(target, self.kind, e.bound[channels.index] - start), span)
            return []

        vectors(e, channels, self.tiling.lanes, start, stop, transform)

    def _transform_gradient(self, real: Sequence[Any], column: Any, target: Val, span: int) -> None:
        e, b = self.e, self.e.b

        def element(point: tuple[int, ...]) -> Val:
            value = e.load(self.weights, {}, self.shift(self.weights, point, real))
            for at, count in zip(point, real):
                value = (count > at).select(value, 0.0) if at and type(count) is not int else value
            return value

        with b.loop(0, self.width_from(column), self.tiling.lanes) as across:
            self.go_across(column, across.index)
            algorithms = [axis.algorithm for axis in self.axes]
            values = along_each_axis(element, [x.taps for x in algorithms], [x.transform_taps for x in algorithms])
            self.keep(values, b.address(target, self.kind, across.index), span)
        e.vectorise(None)


def emit_winograd(e: Emitter, kernel: Kernel, tiling: Winograd) -> Work:
    return (_Convolution if tiling.packed else _FilterGradient)(e, kernel, tiling).emit()
