"""Finds the convolutions among contractions, and decides along which axes Winograd's method pays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from rillet._src.backends.cpu import toom_cook
from rillet._src.backends.cpu.target import Target
from rillet._src.backends.cpu.tiling import STAYS_IN_CACHE, Tiling, along_columns, panels_of, stride
from rillet._src.backends.cpu.toom_cook import Algorithm
from rillet._src.compiler.kernels import Buffer, Expr, Kernel, Loop, Region, Store, literal, load
from rillet._src.compiler.symbols import Integer, estimate, extent, flatten, loop_index
from rillet._src.compiler.values import apply
from rillet._src.core.specs import ceil_div, product

GRADIENT_CHANNELS = 64  # In one work item.

_LOCAL = Algorithm(2, 3)
_MOST_POINTS = 144
_DEEPEST = 8192
_FEWEST_CYCLES = 20_000  # Less is not worth the time to compile.
_BYTES_PER_CYCLE = 6  # From memory.
_WORTH_IT = 0.88


class Axis(NamedTuple):
    """The first operand is read at the sum of an `output` and a `tap` index."""

    output: Loop
    tap: Loop
    algorithm: Algorithm


@dataclass
class Winograd(Tiling):
    """If `packed`, rows are tiles of outputs, and the operands are the data, the transformed filter and the plain one.
    Otherwise it is a filter's gradient, and rows are channels."""

    axes: tuple[Axis, ...] = ()

    @property
    def points(self) -> int:
        return math.prod(axis.algorithm.points for axis in self.axes)

    @property
    def outputs(self) -> int:
        return math.prod(axis.algorithm.outputs for axis in self.axes)

    @property
    def spreads_error(self) -> bool:
        """Whether an input's rounding error reaches outputs that do not depend on it. Every tap depends on them all."""
        return self.packed and any(axis.algorithm != _LOCAL for axis in self.axes)

    @property
    def method(self) -> str:
        return "".join(f"F({axis.algorithm.outputs},{axis.algorithm.taps})" for axis in self.axes) + " "

    def can_split(self, loop: Loop) -> bool:
        return super().can_split(loop) and loop not in [axis.output for axis in self.axes]


def tiles_along(loop: Loop, axes: Sequence[Axis]) -> Integer:
    return extent(ceil_div(loop.extent, next((axis.algorithm.outputs for axis in axes if axis.output == loop), 1)))


def likely_tiles(kernel: Kernel, axes: Sequence[Axis]) -> int:
    steps = {axis.output: axis.algorithm.outputs for axis in axes}
    return math.prod(ceil_div(estimate(loop.extent), steps.get(loop, 1)) for loop in kernel.loops[:-1])


def depth_loops(kernel: Kernel, axes: Sequence[Axis]) -> list[Loop]:
    """The summed loops that no transform covers. The last is the channels'."""
    assert kernel.reduction
    return [loop for loop in kernel.reduction.loops if loop not in [axis.tap for axis in axes]]


def _candidates(kernel: Kernel, weights_are_fixed: bool) -> list[list[Axis]]:
    """For each axis of a convolution, the algorithms that it could use."""
    assert kernel.reduction
    (data, weights), summed = kernel.reduction.operands, kernel.reduction.loops
    if len(kernel.loops) < 2 or len(summed) < 2 or any(type(x.extent) is not int for x in [*summed, kernel.loops[-1]]):
        return []
    *rows, column = kernel.loops
    if stride(data, summed[-1]) != 1 or stride(data, column) != 0 or any(stride(weights, row) != 0 for row in rows):
        return []
    # Gradients, and so training, often have a range that would send many of the larger tiles down the direct path.
    may_spread = weights_are_fixed and stride(weights, column) == 1
    found: dict[Loop, list[Axis]] = {}
    for tap in summed[:-1]:
        algorithms = [Algorithm(points - tap.extent + 1, tap.extent) for points in toom_cook.PAIRS]
        for row in rows:
            if stride(data, row) == stride(data, tap) != 0 and row not in found:
                found[row] = [Axis(row, tap, x) for x in algorithms if x == _LOCAL or (may_spread and x.outputs > 1)]
                break
    return [found[row] for row in rows if row in found]


def _cycles(kernel: Kernel, axes: Sequence[Axis], lanes: int, weights_are_fixed: bool) -> float:
    """Roughly, for a core that does two vector products a cycle. With no axes, of the direct form."""
    *segments, channels = [loop.extent for loop in depth_loops(kernel, axes)]
    tiles = likely_tiles(kernel, axes)
    points, width = math.prod(axis.algorithm.points for axis in axes), kernel.loops[-1].extent
    vectors = ceil_div(width, lanes) if axes else min(ceil_div(width, lanes), 1.35 * width / lanes)
    filter_vectors = points * math.prod(segments) * channels * vectors
    cycles = filter_vectors / 2
    if axes:
        moved = points * (math.prod(segments) * ceil_div(channels, lanes) + vectors)
        cycles += (
            moved * (1.2 + 0.5 * len(axes)) + (2 + 1.5 * vectors) * math.prod(x.algorithm.outputs for x in axes) + 30
        )
    cycles = cycles * tiles + filter_vectors * (0 if weights_are_fixed else 2 + 2 * len(axes))
    filter_bytes = filter_vectors * lanes * 4
    waiting = filter_bytes / _BYTES_PER_CYCLE if filter_bytes > 2 * STAYS_IN_CACHE else 0
    return max(cycles, waiting) + 0.2 * min(cycles, waiting)


def _is_accurate(axes: Sequence[Axis]) -> bool:
    """Each axis multiplies the rounding error, so eight points are for one axis alone."""
    points = [axis.algorithm.points for axis in axes]
    return math.prod(points) <= _MOST_POINTS and (len(axes) == 1 or max(points) <= 6)


def _for_filter_gradient(kernel: Kernel, target: Target) -> Winograd | None:
    """A sum over an image with three outputs along each of two axes."""
    assert kernel.reduction
    (data, gradient), summed = kernel.reduction.operands, kernel.reduction.loops
    if len(kernel.loops) < 4 or len(summed) < 2:
        return None
    *taps, channels, column = kernel.loops[-4:]
    axes = tuple(Axis(tap, along, Algorithm(3, 2)) for tap, along in zip(taps, summed[-2:]))
    if not all(x.output.extent == 3 and stride(data, x.output) == stride(data, x.tap) != 0 for x in axes):
        return None
    steps = [stride(operand, loop) for operand in (data, gradient) for loop in (channels, column)]
    if steps != [1, 0, 0, 1] or any(stride(gradient, tap) != 0 for tap in taps):
        return None
    sizes, pixels = [channels.extent, column.extent], estimate(product([loop.extent for loop in summed]))
    if any(type(size) is not int or size < 16 for size in sizes) or math.prod(sizes) < 768 or pixels < 256:
        return None
    if any(estimate(axis.tap.extent) < 4 for axis in axes):
        return None
    rows = Loop(channels.index, min(channels.extent, GRADIENT_CHANNELS))
    plain = along_columns(kernel, target, rows, column, [])
    return Winograd(False, plain.lanes, None, plain.rows, column, plain.columns, False, axes)


def choose(kernel: Kernel, target: Target, home: Region, is_free: bool) -> tuple[Winograd, list[Kernel]] | None:
    """The tiling and the kernels that transform the filter in `home`, which `is_free` if that is seldom run."""
    assert kernel.reduction
    lanes = target.lanes(kernel.reduction.operands[0].dtype)
    choices = itertools.product(*([None, *options] for options in _candidates(kernel, is_free)))
    plans = [axes for choice in choices if (axes := tuple(filter(None, choice))) and _is_accurate(axes)]
    if not plans:
        return (tiling, []) if (tiling := _for_filter_gradient(kernel, target)) else None
    cycles = partial(_cycles, kernel, lanes=lanes, weights_are_fixed=is_free)
    axes = min(plans, key=cycles)
    depth = depth_loops(kernel, axes)
    if not _FEWEST_CYCLES < cycles(axes) / _WORTH_IT < cycles(()) or product([x.extent for x in depth]) > _DEEPEST:
        return None
    tiles = product([tiles_along(loop, axes) for loop in kernel.loops[:-1]])
    plain = along_columns(kernel, target, Loop(loop_index("tile", tiles), tiles), kernel.loops[-1], depth)
    tiling = Winograd(False, lanes, None, plain.rows, plain.column_loop, plain.columns, True, axes)
    return tiling, _transform_filter(kernel, tiling, home)


def _combinations(matrix: Sequence[Sequence[float]], taps: list[Expr]) -> list[Expr]:
    def term(weight: float, tap: Expr) -> Expr:
        return tap if weight == 1 else apply("Mul", tap, literal(weight, tap.dtype))

    return [reduce(partial(apply, "AddV2"), [term(w, tap) for w, tap in zip(row, taps) if w]) for row in matrix]


def _transform_filter(kernel: Kernel, tiling: Winograd, region: Region) -> list[Kernel]:
    """Lays it out by panel, point, depth and column."""
    assert kernel.reduction and tiling.column_loop
    source, column, width = kernel.reduction.operands[1], tiling.column_loop, tiling.columns
    depth = depth_loops(kernel, tiling.axes)
    shape = [ceil_div(column.extent, width), tiling.points, *(loop.extent for loop in depth), width]
    buffer = Buffer(source.dtype, product(shape), region)
    kernel.reduction.operands.insert(1, load(buffer, 0))
    transforms = [partial(_combinations, axis.algorithm.filter_matrix) for axis in tiling.axes]
    steps = []
    for panels, panel, lane in panels_of(column, width):
        start = source.detail + stride(source, column) * (panel * width + lane.index.poly - column.index.poly)

        def tap(taps: tuple[int, ...], start: Integer = start) -> Expr:
            shifts = (stride(source, axis.tap) * (at - axis.tap.index.poly) for axis, at in zip(tiling.axes, taps))
            return load(source.buffer, start + sum(shifts))

        values = toom_cook.along_each_axis(tap, [axis.algorithm.taps for axis in tiling.axes], transforms)
        within = [*(loop.index.poly for loop in depth), lane.index.poly]
        stores = [Store(load(buffer, flatten((panel, n, *within), shape)), value) for n, value in enumerate(values)]
        steps.append(Kernel([*panels, *depth, lane], stores))
    return steps
