"""Winograd's F(2, 3) along every spatial axis: 4 products for 2 outputs, where the direct form takes 6.

It is as accurate as the direct form, and an element reaches only the outputs whose windows hold it. But it turns
infinity into NaN, so a result that is not finite fails the call, which then runs again without this.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial

from rillet._src.compiler import values
from rillet._src.compiler.kernels import Expr, literal, position
from rillet._src.compiler.symbols import Index, Integer, estimate, extent
from rillet._src.compiler.values import (
    Assembled,
    Computed,
    Contracted,
    Piece,
    Read,
    Value,
    View,
    apply,
    compare,
    convert,
)
from rillet._src.core.specs import Shape, ceil_div, product

# A list while such shortcuts are allowed, to which each use adds.
shortcuts: ContextVar[list[str] | None] = ContextVar("shortcuts", default=None)

_STAYS_IN_CACHE = 640 * 1024


def pays(output: Shape, batch: Integer, depth: int, width: int) -> bool:
    """The transforms cost about as much as 16 channels, and the larger weights need many tiles to share them."""
    tiles = estimate(batch * product([ceil_div(size, 2) for size in output]))
    is_large = all(estimate(size) >= 6 for size in output) and tiles >= 48
    return (
        shortcuts.get() is not None
        and len(output) > 1
        and is_large
        and min(depth, width) >= 16
        and depth * width >= 768
    )


def _combined(op: str, a: Value, b: Value) -> Value:
    return values.pointwise(a.shape, a.dtype, partial(apply, op), a, b)


def _transform_data(d: Sequence[Value]) -> list[Value]:
    return [_combined(op, d[a], d[b]) for op, a, b in [("Sub", 0, 2), ("AddV2", 1, 2), ("Sub", 2, 1), ("Sub", 1, 3)]]


def _transform_filter(g: Sequence[Value]) -> list[Value]:
    def halved(x: Value) -> Value:
        return values.pointwise(x.shape, x.dtype, lambda a: apply("Mul", a, literal(0.5, a.dtype)), x)

    ends = _combined("AddV2", g[0], g[2])
    return [g[0], halved(_combined("AddV2", ends, g[1])), halved(_combined("Sub", ends, g[1])), g[2]]


def _transformed(
    part: Callable[[Sequence[int]], Value], axes: int, taps: int, transform: Callable[..., list[Value]]
) -> list[Value]:
    """Applies a transform along each axis of a grid of values. Gives the 4 ** axes results in row-major order."""
    grid = {point: part(point) for point in itertools.product(range(taps), repeat=axes)}
    for axis in range(axes):
        lines = [point for point in grid if point[axis] == 0]
        grid = {
            (*line[:axis], k, *line[axis + 1 :]): value
            for line in lines
            for k, value in enumerate(transform([grid[(*line[:axis], t, *line[axis + 1 :])] for t in range(taps)]))
        }
    return [grid[point] for point in sorted(grid)]


def _stacked(parts: Sequence[Value], axis: int) -> Value:
    """With room for one more, since rows a power of two apart would compete for the same cache sets."""
    shape = parts[0].shape
    pieces = [Piece(part, lambda index, read, k=k: (*index[:axis], k, *index[axis:])) for k, part in enumerate(parts)]  # type: ignore[misc]
    return Assembled([*shape[:axis], len(parts) + (axis > 0), *shape[axis:]], parts[0].dtype, pieces)


def convolve(pad: Callable[[Shape], Value], weights: Value, output: Shape) -> Value:
    """`weights` is `[3, ..., depth, width]`. `pad(extra)` gives the padded input, with that much more at its ends."""
    shortcuts.get().append("winograd")  # type: ignore[union-attr]
    axes, (depth, width) = len(output), weights.shape[-2:]
    tiles = [extent(ceil_div(size, 2)) for size in output]
    source = pad([2 * ceil_div(size, 2) - size for size in output])
    batch, dtype = source.shape[0], source.dtype

    def data(point: Sequence[int]) -> Value:
        def reindex(index: Index) -> list[Integer]:
            return [index[0], *(2 * i + p for i, p in zip(index[1:], point)), index[-1]]

        return View(source, [batch, *tiles, depth], reindex, repeats=True)

    # Small weights stay in cache while rows of tiles go by. Large ones are each read once, for all tiles.
    at = axes + 1 if 4**axes * depth * width * dtype.size <= _STAYS_IN_CACHE else 0
    inputs = _stacked(_transformed(data, axes, 4, _transform_data), at)
    taps = _transformed(
        lambda point: View(weights, [depth, width], lambda index: (*point, *index)), axes, 3, _transform_filter
    )
    products = Contracted(
        [*inputs.shape[:at], 4**axes, *inputs.shape[at + 1 : -1], width], [depth], inputs, _stacked(taps, 0),
        lambda index, summed: ((*index[:-1], *summed), (index[at], *summed, index[-1])),
    )  # fmt: skip

    def element(index: Index, read: Read) -> Expr:
        tile, odd = [index[0], *index[1:-1:2]], index[2:-1:2]

        def along(axis: int, chosen: Integer) -> Expr:
            if axis == axes:
                return read(products, (*tile[:at], chosen, *tile[at:], index[-1]))
            first, second, third = (along(axis + 1, chosen * 4 + odd[axis] + k) for k in range(3))
            if type(odd[axis]) is int:
                return apply("Sub" if odd[axis] else "AddV2", first, apply("AddV2", second, third))
            sign = convert(position(1 - 2 * odd[axis]), dtype)
            return apply("AddV2", first, apply("Mul", sign, apply("AddV2", second, third)))

        result = along(0, 0)
        return apply("require", compare("Less", apply("Abs", result), literal(math.inf, dtype)), result)

    by_tile = Computed(
        [batch, *(n for count in tiles for n in (count, 2)), width], dtype, [products], element, fallible=True
    )
    whole = values.reshaped(by_tile, [batch, *(2 * count for count in tiles), width])
    return values.sliced(whole, [(0, 1, size) for size in (batch, *output, width)])
