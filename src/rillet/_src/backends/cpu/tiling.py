"""Chooses how a contraction is tiled into registers, and repacks its second operand to suit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from rillet._src.backends.cpu.emitter import is_shuffled
from rillet._src.backends.cpu.loops import round_up, typical
from rillet._src.backends.cpu.target import Target
from rillet._src.compiler.kernels import Buffer, Expr, Kernel, Loop, Region, Store, load, merge_loops
from rillet._src.compiler.symbols import Integer, coefficient, extent, flatten, is_constant, loop_index
from rillet._src.core.specs import ceil_div, product

_FITS_IN_CACHE = 32 * 1024
STAYS_IN_CACHE = 512 * 1024  # Bytes of weights.
_SHALLOW = 256  # The panels of longer sums come from the second cache, so wide ones cost more.


@dataclass
class Tiling:
    """A tile is `rows` by `columns` of the result.

    Its vectors run along the columns, or, for `dot`, along the innermost sum, which suits results with few columns.
    """

    dot: bool
    lanes: int
    row_loop: Loop | None
    rows: int
    column_loop: Loop | None
    columns: int
    packed: bool = False  # The second operand lies in panels that are `columns` wide, and may be read to their ends.

    @property
    def vectors(self) -> int:
        return self.columns // self.lanes

    @property
    def outputs(self) -> int:
        """In each row of a tile."""
        return 1

    @property
    def method(self) -> str:
        return "dot " * self.dot

    def can_split(self, loop: Loop) -> bool:
        """Whether the kernel gives the same bits if it is run on any part of this loop."""
        return loop != self.column_loop or (self.dot and not self.packed)

    def with_loop(self, old: Loop, new: Loop | None) -> Tiling:
        """For the same kernel with one loop shortened, or gone."""
        most = 1 if new is None else new.extent if type(new.extent) is int else max(self.rows, self.columns)
        if old == self.row_loop:
            return replace(self, row_loop=new, rows=min(self.rows, most))
        return replace(self, column_loop=new, columns=min(self.columns, most)) if old == self.column_loop else self


def stride(access: Expr, loop: Loop | None) -> Integer:
    return coefficient(access.detail, loop.index) if loop else 0


def _filled(size: Integer, multiple: int) -> float:
    return typical(size) / round_up(typical(size), multiple)


def _prefers_dot(kernel: Kernel, lanes: int, can_pack: bool) -> bool:
    assert kernel.reduction
    (a, b), column = kernel.reduction.operands, kernel.loops[-1] if kernel.loops else None
    summed = merge_loops(kernel.reduction.loops, [a.detail])
    if not summed or stride(a, summed[-1]) != 1:
        return False
    steps = product([typical(loop.extent) for loop in summed]) / lanes / _filled(summed[-1].extent, lanes)
    dot = 0.75 * _filled(summed[-1].extent, lanes) * steps / (steps + 3)
    if column is None or not is_shuffled(stride(a, column)):
        return True
    outer = _filled(column.extent, lanes) / max(1, abs(stride(a, column))) ** 2
    # Repacking on every call does not pay for a few rows.
    return dot > outer or (not can_pack and stride(b, summed[-1]) == 1 and stride(b, column) not in (0, 1))


def _best_rows(rows: Integer, most: int) -> int:
    """Short tiles are slower, and a last tile that overlaps repeats work."""
    if type(rows) is not int:
        return most
    return max(range(min(most, rows), 0, -1), key=lambda size: _filled(rows, size) * size / (size + 1))


def home_of_packing(kernel: Kernel, region: Region) -> Region:
    """The outermost region in which the second operand can be repacked."""
    assert kernel.reduction
    b = kernel.reduction.operands[1]
    home = b.buffer.varies_in if b.buffer.varies_in in region.path else region
    if len(home.path) == 1 and not (is_constant(b.detail) and all(type(x.extent) is int for x in _used(kernel, b))):
        return region.path[min(1, len(region.path) - 1)]
    return home


def choose(kernel: Kernel, target: Target, home: Region, is_free: bool) -> tuple[Tiling, list[Kernel]]:
    """The tiling, and the kernels that repack the second operand in `home`, which `is_free` if that is seldom run."""
    assert kernel.reduction
    a, b = kernel.reduction.operands
    kernel.merge_loops()
    lanes = target.lanes(a.dtype)
    reuse = product([typical(loop.extent) for loop in kernel.loops if loop not in _used(kernel, b)])
    dot = _prefers_dot(kernel, lanes, is_free or (reuse >= 4 and not b.buffer.is_little_used))
    column = kernel.loops[-1] if kernel.loops else None
    # Rows share the second operand, or at least do not move both.
    row = next((x for x in reversed(kernel.loops[:-1]) if stride(b, x) == 0 or stride(a, x) == 0), None)
    accumulators = target.registers * 3 // 4
    if dot:
        if column and stride(b, column) == 0:
            row, columns = None, _best_rows(column.extent, accumulators * 2 // 3 if type(column.extent) is int else 8)
        else:
            columns = _best_rows(column.extent, 8 if target.registers > 16 and row is None else 4) if column else 1
        rows = _best_rows(row.extent, min(accumulators // columns, 6)) if row else 1
        tiling = Tiling(True, lanes, row, rows, column, columns)
        last = kernel.reduction.loops[-1]
        needs_packing = is_free or stride(b, last) != 1
    else:
        tiling = along_columns(kernel, target, row, column, kernel.reduction.loops)
        size = product([typical(loop.extent) for loop in _used(kernel, b)]) * b.dtype.size
        is_wide = column is not None and typical(column.extent) > tiling.columns
        # A variable in training is in the second cache already, if the part that a sum reads fits there.
        depth = product([typical(loop.extent) for loop in kernel.reduction.loops])
        span = depth * typical(column.extent if column else 1) * b.dtype.size
        is_near = size <= _FITS_IN_CACHE or (b.buffer.is_little_used and span <= STAYS_IN_CACHE)
        needs_packing = stride(b, column) != 0 and (
            is_free or stride(b, column) != 1 or (is_wide and not is_near and reuse >= 4 * tiling.rows)
        )
    packing = _pack(kernel, tiling, home) if needs_packing else []
    kernel.reduction.loops = merge_loops(kernel.reduction.loops, [x.detail for x in kernel.reduction.operands])
    return tiling, packing


def along_columns(kernel: Kernel, target: Target, row: Loop | None, column: Loop | None, summed: list[Loop]) -> Tiling:
    assert kernel.reduction
    lanes = target.lanes(kernel.reduction.operands[0].dtype)
    accumulators = target.registers * 3 // 4
    both_vary = all(stride(access, column) != 0 for access in kernel.reduction.operands)
    wanted = ceil_div(typical(column.extent), lanes) if column else 1
    options, depth = [], product([typical(loop.extent) for loop in summed])
    for count in range(1, min(wanted, 8 if row is None else accumulators // (12 if both_vary else 4)) + 1):
        most = (
            min(accumulators * 2 // 3 // count, 8)
            if both_vary
            else min((accumulators * 4 // 3 - 1) // count - 1, 14 if row and type(row.extent) is int else 12)
        )
        rows = _best_rows(row.extent, most) if row else 1
        if rows * count + count + 1 <= accumulators * 4 // 3 or count == 1:
            # Each load feeds `rows` or `count` products, and it takes eight sums at once to hide their latency.
            loads = 0.25 * rows + (0.25 if depth <= _SHALLOW else 0.6) * count
            speed = min(1.0, rows * count / 8) * rows * count / (rows * count + loads)
            speed *= _filled(wanted, count) * (_filled(row.extent, rows) if row and type(row.extent) is int else 1)
            speed *= 0.85 if count == 1 and not both_vary else 1  # With a load for each product, loads are the limit.
            options.append((speed, count, rows))
    _, count, rows = max(options)
    return Tiling(False, lanes, row, rows, column, count * lanes)


def _used(kernel: Kernel, access: Expr) -> list[Loop]:
    assert kernel.reduction
    return [loop for loop in [*kernel.loops, *kernel.reduction.loops] if stride(access, loop) != 0]


def position(loops: list[Loop]) -> Integer:
    """Of these loops' point, in row-major order."""
    return flatten(tuple(loop.index.poly for loop in loops), [loop.extent for loop in loops])


def _pack(kernel: Kernel, tiling: Tiling, region: Region) -> list[Kernel]:
    """Copies the second operand into the order in which tiles read it."""
    assert kernel.reduction
    source, column, width = kernel.reduction.operands[1], tiling.column_loop, tiling.columns
    used = _used(kernel, source)
    if tiling.dot or column is None:
        buffer = Buffer(source.dtype, product([loop.extent for loop in used]), region)
        kernel.reduction.operands[1] = load(buffer, position(used))
        return [Kernel(used, [Store(load(buffer, position(used)), source)])]
    batch = [loop for loop in used if loop in kernel.loops and loop != column]
    summed = [loop for loop in used if loop not in kernel.loops]
    depth = product([loop.extent for loop in summed])
    size = extent(ceil_div(column.extent, width)) * width * depth
    buffer = Buffer(source.dtype, product([loop.extent for loop in batch]) * size, region)
    within = position(batch) * size + position(summed) * width
    # This index is right at the start of each panel.
    kernel.reduction.operands[1] = load(buffer, within + column.index.poly * depth)
    tiling.packed, steps = True, []
    for panels, panel, lane in panels_of(column, width):
        index = source.detail + stride(source, column) * (panel * width + lane.index.poly - column.index.poly)
        target = load(buffer, within + panel * depth * width + lane.index.poly)
        steps.append(Kernel([*batch, *panels, *summed, lane], [Store(target, load(source.buffer, index))]))
    return steps


def panels_of(column: Loop, width: int) -> Iterator[tuple[list[Loop], Integer, Loop]]:
    """For the whole panels, then the rest: any loop over them, the panel's number, and a loop over its columns."""
    whole = column.extent // width
    for first, panels, lanes in (0, extent(whole), width), (whole, 1, extent(column.extent % width)):
        loops = [] if panels == 1 else [Loop(loop_index("panel", panels), panels)]
        if panels != 0 and lanes != 0:
            yield loops, first + sum(loop.index.poly for loop in loops), Loop(loop_index("lane", lanes), lanes)
