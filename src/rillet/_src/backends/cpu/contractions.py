"""Code for contractions: matrix products, convolutions and their gradients.

A tile's sums stay in registers, then pass through the stack to a loop that applies the rest of the kernel.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rillet._src.backends.cpu.emitter import Emitter
from rillet._src.backends.cpu.loops import (
    Work,
    cost_of,
    hoist_results,
    narrowed,
    nest,
    round_up,
    store_result,
    typical,
    vectors,
    work_of,
)
from rillet._src.backends.cpu.tiling import Tiling, stride
from rillet._src.backends.llvm import scalars
from rillet._src.backends.llvm.builder import Val
from rillet._src.backends.llvm.functions import fma
from rillet._src.compiler.kernels import Expr, Kernel, Loop, load, parts
from rillet._src.compiler.symbols import Integer, estimate, extent
from rillet._src.compiler.values import is_number
from rillet._src.core.cell import CACHE_LINE
from rillet._src.core.specs import ceil_div, product, smaller

_LONGEST_PLAIN_SUM = 8192
_SUM_BLOCK = 512  # A longer sum is added up in blocks of this many steps, for accuracy.
_LINES_IN_BLOCK = 16
_STAYS_IN_CACHE = 256 * 1024
_BAND_BYTES, _FEWEST_BAND_ROWS = 1 << 20, 192
_FITS_IN_L1 = 6 * 1024  # Elements.
_LONGEST_DIRECT, _COSTLIEST_DIRECT = 192, 12
_LONGEST_UNROLLED, _FEW_TAPS = 7, 3
_ITEM_STEPS = 4096
_LINES_IN_BAND, _MANY_CHANNELS = 8, 192
_LONG_EPILOGUE = 20


class _Contraction:
    def __init__(self, e: Emitter, kernel: Kernel, tiling: Tiling) -> None:
        assert kernel.reduction
        self.e, self.kernel, self.tiling = e, kernel, tiling
        self.operands, self.summed = kernel.reduction.operands, kernel.reduction.loops
        self.kind = scalars.register_kind(self.operands[0].dtype)
        self.depth = product([loop.extent for loop in self.summed])
        self.tile = e.b.stack(self.kind, round_up(tiling.rows * tiling.columns, tiling.lanes) + tiling.lanes)
        self.row_count = tiling.row_loop.extent if tiling.row_loop else 1
        self.column_count = tiling.column_loop.extent if tiling.column_loop else 1

        # Results may go straight from the registers if that is little code, and storing one twice does no harm.
        results = parts(kernel.results())
        buffers = [expr.buffer.actual for expr in results if expr.op == "load"]
        self.is_direct = (
            not tiling.dot
            and type(self.depth) is int
            and self.depth <= _LONGEST_DIRECT
            and cost_of(results, tiling.column_loop, tiling.lanes) <= _COSTLIEST_DIRECT
            and all(buffers.count(store.target.buffer.actual) == 1 for store in kernel.stores)
            and tiling.column_loop is not None
        )
        self.sharing: Any = None  # If tiles prefetch the next panel: the loops that read this one, and their first row.

    def emit(self) -> Work:
        e, t = self.e, self.tiling
        outer = [loop for loop in self.kernel.loops if loop not in (t.row_loop, t.column_loop)]
        tile_steps = max(1, typical(self.depth) * t.rows * t.columns // t.lanes)
        block = t.rows * max(1, min(_ITEM_STEPS // tile_steps, 32))
        if typical(self.column_count) > t.columns and typical(self.depth) * typical(self.column_count) <= _FITS_IN_L1:
            block = t.rows  # Then each row is read and written in one go.
        blocks, panels = ceil_div(self.row_count, block), ceil_div(self.column_count, t.columns)
        second = self.operands[1]
        is_large = typical(self.depth) * typical(self.column_count) * second.dtype.size > _STAYS_IN_CACHE
        is_large = (is_large or type(self.column_count) is not int) and stride(second, t.column_loop) != 0
        # A large second operand is walked a panel at a time, while a band of the first's rows streams past it.
        within = [loop for loop in outer if is_large and stride(second, loop) == 0]
        while within and estimate(product([x.extent for x in within[1:]]) * self.row_count) >= _FEWEST_BAND_ROWS:
            within.pop(0)
        outer = [loop for loop in outer if loop not in within]
        bands: Integer = 1
        if is_large and not within:
            row_bytes = (typical(self.depth) + typical(self.column_count)) * second.dtype.size
            bands = extent(ceil_div(blocks, ceil_div(max(_BAND_BYTES // row_bytes, _FEWEST_BAND_ROWS), block)))
            blocks = extent(ceil_div(blocks, bands))
        lines = outer.pop() if outer and not is_large and self._goes_down(outer[-1]) else None
        if lines:
            block, blocks = t.rows, ceil_div(self.row_count, t.rows)
            bands = extent(ceil_div(lines.extent, _LINES_IN_BAND))
        sizes = [[loop.extent for loop in loops] for loops in (outer, within)]
        extents = [*sizes[0], bands, panels, *sizes[1], blocks] if is_large else [*sizes[0], bands, blocks, panels]
        for coordinates in e.work_items(extents):
            band, *rest = coordinates[len(outer) :]
            panel, *inner, row_block = rest if is_large else rest[::-1]
            e.bound.update(zip([loop.index for loop in outer + within], [*coordinates[: len(outer)], *inner]))
            origin = 0 if lines else band * e.size(blocks * block)
            if t.packed and is_large and t.row_loop:
                self.sharing = [*within, Loop(t.row_loop.index, blocks * block)], origin
            start, count = origin + row_block * block, e.size(self.row_count)
            with contextlib.ExitStack() as scope:
                if lines:
                    ends = (k * e.size(lines.extent) // e.size(bands) for k in (band, band + 1))
                    self._bind(lines, scope.enter_context(e.b.loop(*ends)).index)
                elif not is_number(bands, 1):
                    scope.enter_context(e.b.when(e.b.compare("slt", start, count)))
                self._panel(start, e.b.smaller(start + block, count), panel * t.columns)
        results = product([loop.extent for loop in self.kernel.loops])
        finish = work_of(parts(self.kernel.results()))
        return Work(
            product(extents),
            results * (self.depth + finish) // min(t.lanes, typical(self.depth if t.dot else self.column_count)),
        )

    def _goes_down(self, lines: Loop) -> bool:
        """Whether this is a depthwise convolution whose lines are too wide to stay in cache for the next one."""
        data = self.operands[0]
        is_wide = type(self.column_count) is int and self.column_count >= _MANY_CHANNELS
        step = stride(data, self.summed[0]) if self.summed and is_wide else 0
        return stride(data, self.tiling.column_loop) == 1 and step != 0 and stride(data, lines) in (step, 2 * step)

    def _bind(self, loop: Loop | None, index: Any) -> None:
        if loop:
            self.e.bound[loop.index] = index

    def _panel(self, start: Any, stop: Any, column: Any) -> None:
        """An unknown number of columns may turn out to be small, and then whole tiles would mostly sum nothing."""
        e, t = self.e, self.tiling
        if t.dot or t.vectors < 4 or type(self.column_count) is int:
            return self._rows(start, stop, column)
        narrow = _Contraction(e, self.kernel, replace(t, columns=t.vectors // 2 * t.lanes))
        is_narrow = e.size(self.column_count) - column <= narrow.tiling.columns
        for applies, contraction in (is_narrow, narrow), (~is_narrow, self):
            with e.b.when(applies):
                contraction._rows(start, stop, column)

    def _rows(self, start: Any, stop: Any, column: Any) -> None:
        """A last tile that is not full moves back over rows that are done, or gives way to shorter ones."""
        e, b, t = self.e, self.e.b, self.tiling
        count = e.size(self.row_count)
        is_even = type(count) is int and count % t.rows == 0
        first_column = column
        if t.dot and type(self.column_count) is int and self.column_count % t.columns:
            first_column = b.smaller(column, self.column_count - t.columns)
        with b.loop(start, stop, t.rows) as loop:
            row = loop.index
            first, following = (
                (row, row + t.rows) if is_even else (b.smaller(row, count - t.rows), b.smaller(row + t.rows, stop))
            )
            e.free_vector_registers()
            if type(count) is int or t.rows == 1:
                self._sum_tile(first, range(t.rows), first_column)
            else:
                short = max(t.rows // 3, min(2, t.rows - 1))
                is_tall = (count >= t.rows) & (stop - row > short)
                with b.when(is_tall):
                    self._sum_tile(first, range(t.rows), first_column)
                with b.when(~is_tall):
                    self._sum_tile(row, [0, *(b.smaller(i, count - 1 - row) for i in range(1, short))], first_column)
                first, following = is_tall.select(first, row), is_tall.select(following, b.smaller(row + short, stop))
                loop.following = following
            if not self.is_direct:
                e.free_vector_registers()
                self._finish(row, following, first, column, first_column)

    def _finish(self, start: Any, stop: Any, first_row: Any, column: Any, first_column: Any) -> None:
        e, b, t, kernel = self.e, self.e.b, self.tiling, self.kernel
        lanes = narrowed(t.lanes, t.columns) if t.column_loop else 0
        is_long = cost_of(parts(kernel.results()), None, 0) > _LONG_EPILOGUE
        if is_long and lanes == t.lanes and t.columns % (2 * lanes) == 0:
            lanes *= 2  # Each vector mostly waits on its own last step.
        moving = [loop.index for loop in (t.row_loop, t.column_loop) if loop]
        memo = hoist_results(e, kernel, moving)
        is_whole = type(self.column_count) is int and self.column_count % t.columns == 0
        width = t.columns if is_whole else b.smaller(e.size(self.column_count) - column, t.columns)
        with b.loop(0, width, lanes or 1) as across:
            self._bind(t.column_loop, column + across.index)
            is_full = type(self.column_count) is int and lanes and self.column_count % lanes == t.columns % lanes == 0
            if t.column_loop:
                e.vectorise(t.column_loop.index, lanes, None if is_full else width - across.index)
            memo |= e.hoist([store.value for store in kernel.stores], [t.row_loop.index] if t.row_loop else [])
            with b.loop(start, stop) as down:
                self._bind(t.row_loop, down.index)
                offset = (
                    (down.index - first_row) * t.columns
                    + across.index
                    + (0 if first_column is column else column - first_column)
                )
                e.total = b.load(b.address(self.tile, self.kind, offset), self.kind, lanes)
                store_result(e, kernel, memo)
            e.vectorise(None)

    def _sum_tile(self, row: Any, rows: Sequence[Any], column: Any) -> None:
        """`rows` count from `row`."""
        e, b, t = self.e, self.e.b, self.tiling
        self._bind(t.row_loop, row)
        self._bind(t.column_loop, column)
        stretch = (self._dot_products if t.dot else self._outer_products)(rows, column)
        zeros = [b.constant(0, self.kind, t.lanes)] * (len(rows) * (t.columns if t.dot else t.vectors))
        *outer, last = self.summed or [None]  # type: ignore[list-item]
        length, block = e.size(last.extent) if last else 1, _SUM_BLOCK * (t.lanes if t.dot else 1)
        if type(self.depth) is int and self.depth <= _LONGEST_PLAIN_SUM:
            sums = nest(e, outer, lambda sums: stretch(0, length, sums), zeros)
            return self._store(sums, row, rows, column) if self.is_direct else self._keep(sums, add=False)

        lines = outer.pop() if len(outer) > 1 else None  # An image's lines are short, so a block takes several.

        def blocks(_: list[Val]) -> list[Val]:
            size, step = (e.size(lines.extent), _LINES_IN_BLOCK) if lines else (length, block)
            with b.loop(0, size, step) as part:
                stop = b.smaller(part.index + step, size)
                if lines:
                    with b.loop(part.index, stop, carried=zeros) as line:
                        self._bind(lines, line.index)
                        line.values = stretch(0, length, line.values)
                self._keep(line.values if lines else stretch(part.index, stop, zeros), add=True)
            return []

        self._keep(zeros, add=False)
        nest(e, outer, blocks)

    def _store(self, sums: Sequence[Val], row: Any, rows: Sequence[Any], column: Any) -> None:
        e, t = self.e, self.tiling
        assert t.column_loop
        for vector in range(t.vectors):
            first = column + vector * t.lanes
            is_whole = (
                type(self.column_count) is int and (self.column_count - 1) % t.columns + 1 >= (vector + 1) * t.lanes
            )
            self._bind(t.column_loop, first)
            e.vectorise(t.column_loop.index, t.lanes, None if is_whole else e.size(self.column_count) - first)
            for number, offset in enumerate(rows):
                self._bind(t.row_loop, row + offset)
                e.total = sums[number * t.vectors + vector]
                store_result(e, self.kernel, {})
        e.vectorise(None)

    def _keep(self, sums: Sequence[Val], add: bool) -> None:
        b, lanes = self.e.b, self.tiling.lanes
        if self.tiling.dot:
            sums = [sum_each(sums[start : start + lanes]) for start in range(0, len(sums), lanes)]
        for number, vector in enumerate(sums):
            address = b.address(self.tile, self.kind, number * lanes)
            b.store(address, b.load(address, self.kind, lanes) + vector if add else vector)

    def _shift(self, access: Expr, loop: Loop | None, steps: Any, more: Integer = 0) -> Any:
        step = stride(access, loop)
        if type(steps) is int or step == 0:
            return self.e.size(more if step == 0 else steps * step + more)
        return steps * self.e.size(step) + self.e.size(more)

    def _prefetcher(self, column: Any) -> Callable[[], None]:
        """While the tiles of one panel are summed, each fetches its share of the next from memory."""
        e, t, weights = self.e, self.tiling, self.operands[1]
        if not self.sharing:
            return lambda: None
        loops, origin = self.sharing
        tile: Any = 0
        for loop in loops:
            tile = tile * e.size(loop.extent) + e.bound[loop.index]
        tile = e.b.intrinsic("smax", tile - origin, 0)
        tiles, width = ceil_div(product([loop.extent for loop in loops]), t.rows), t.columns * weights.dtype.size
        rate = e.size(smaller(ceil_div(width, tiles), CACHE_LINE))
        within = sum(stride(weights, loop) * loop.index.poly for loop in self.summed)
        panel = e.address(load(weights.buffer, weights.detail - within))
        start = e.b.address(panel, "i8", (tile // t.rows * rate + width) * e.size(self.depth))
        return lambda: e.prefetch(e.b.address(start, "i8", e.index(within // t.columns, {}) * rate))

    def _outer_products(self, rows: Sequence[Any], column: Any) -> Callable[[Any, Any, list[Val]], list[Val]]:
        e, t, last = self.e, self.tiling, self.summed[-1] if self.summed else None
        is_whole = type(self.column_count) is int and self.column_count % t.columns == 0
        steps = [stride(access, t.column_loop) for access in self.operands]
        steps[1] = 1 if t.packed else steps[1]
        # Neighbouring rows of a depthwise convolution load the same vectors for different taps.
        unrolled = last is not None and type(last.extent) is int and last.extent <= _LONGEST_UNROLLED and 0 not in steps

        prefetch, by_row = self._prefetcher(column), [stride(access, t.row_loop) != 0 for access in self.operands]

        def element(which: int, row: int, vector: int, tap: int) -> Val:
            access, is_padded = self.operands[which], is_whole or (which == 1 and t.packed)
            remaining = None if is_padded else e.size(self.column_count) - column - vector * t.lanes
            e.vectorise(t.column_loop.index if t.column_loop else None, t.lanes, remaining)
            shift = vector * t.lanes * steps[which] + tap * stride(access, last)
            return e.load(access, {}, self._shift(access, t.row_loop, rows[row], shift), steps[which])

        def products(sums: list[Val], taps: int) -> list[Val]:
            results, once = list(sums), functools.cache(element)
            groups = [[(row, vector) for vector in range(t.vectors)] for row in range(len(rows))]
            # Each row, or with many taps each vector, is finished before the next is loaded, to fit in the registers.
            for group in zip(*groups) if taps > _FEW_TAPS else groups:
                for (row, vector), tap in itertools.product(group, range(taps)):
                    a, b = (once(which, row * by_row[which], vector * (steps[which] != 0), tap) for which in (0, 1))
                    results[row * t.vectors + vector] = fma(a, b, results[row * t.vectors + vector])
                if t.vectors > 1 and not 1 < taps <= _FEW_TAPS:
                    e.finish_first([results[row * t.vectors + vector] for row, vector in group])
            e.vectorise(None)
            return results

        def stretch(start: Any, stop: Any, sums: list[Val]) -> list[Val]:
            taps = stop if unrolled else 1
            with e.b.loop(start, stop, taps, sums) as loop:
                self._bind(last, loop.index)
                prefetch()
                loop.values = products(loop.values, taps)
            return loop.values

        return stretch

    def _dot_products(self, rows: Sequence[Any], column: Any) -> Callable[[Any, Any, list[Val]], list[Val]]:
        e, t = self.e, self.tiling
        count = e.size(self.column_count)
        # Columns past the end repeat the last one.
        columns = [j if type(count) is int else e.b.smaller(j, count - 1 - column) for j in range(t.columns)]

        shifts = [
            [self._shift(x, t.row_loop, i) + self._shift(x, t.column_loop, j) for x in self.operands]
            for i in rows
            for j in columns
        ]

        def products(sums: list[Val]) -> list[Val]:
            pairs = ([e.load(access, {}, amount) for access, amount in zip(self.operands, pair)] for pair in shifts)
            return [fma(a, b, total) for (a, b), total in zip(pairs, sums)]

        return lambda start, stop, sums: vectors(e, self.summed[-1], t.lanes, start, stop, products, sums, peel=True)


def sum_each(sums: Sequence[Val]) -> Val:
    """One vector whose lane `i` is the sum of the lanes of `sums[i]`."""
    b, lanes = sums[0].builder, sums[0].lanes
    for _ in range(lanes.bit_length() - 1):
        pairs = [(sums[i], sums[min(i + 1, len(sums) - 1)]) for i in range(0, len(sums), 2)]
        sums = [b.shuffle(x, y, range(0, 2 * lanes, 2)) + b.shuffle(x, y, range(1, 2 * lanes, 2)) for x, y in pairs]
    return sums[0]


def emit_contraction(e: Emitter, kernel: Kernel, tiling: Tiling) -> Work:
    return _Contraction(e, kernel, tiling).emit()
