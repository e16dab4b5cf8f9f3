"""Pooling that shrinks images by any ratio, through a random mix of two window sizes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.attributes import Floats
from rillet._src.core.errors import invalid
from rillet._src.core.op import Op, kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Size, Spec, merge_shapes
from rillet._src.core.tensor import Tensor
from rillet._src.ops import philox, random_seeds, shaping, windows

_DTYPES = (dtypes.float32, dtypes.float64, *dtypes.INDICES)


def _pooled_size(size: Size, ratio: float) -> Size:
    if type(size) is not int:
        return UNKNOWN
    if not 1 <= ratio <= size:
        raise invalid(f"a pooling ratio must be from 1 to the input's size, {size}, but is {ratio}.")
    return int(np.float32(size) / np.float32(ratio))


def _pool_shape(value: Spec, *, pooling_ratio: Floats, **attrs: Any) -> list[Shape]:
    if not attrs["deterministic"] and (attrs["seed"] or attrs["seed2"]):
        raise invalid(f"the seeds {attrs['seed']} and {attrs['seed2']} need `deterministic` to be set.")
    batch, *image, channels = value.with_rank(4)
    rows, columns = map(_pooled_size, image, windows.spatial(pooling_ratio, "NHWC", "pooling_ratio", 4))
    return [[batch, rows, columns, channels], [rows + 1], [columns + 1]]


def _edges(size: int, count: int, pseudo_random: bool, draw: Callable[[int], philox.Draw]) -> Array:
    """Where each of `count` windows starts, and where the last ends. The draws are TensorFlow's."""
    ratio, least = size / count, size // count
    if pseudo_random:
        room = min((least + 2) / ratio - 1, (size + 1 - least) / ratio - (count - 1))
        inner = np.ceil(ratio * (np.arange(1, count) + room * draw(2).uniform(dtypes.float64)[0])) - 1
        return np.array([0, *inner, size], np.int64)
    lengths = least + (np.arange(count) < size % count)
    for position, word in enumerate(draw(count).full_integers(dtypes.uint32).tolist()):
        other = position + word % (count - position)
        lengths[position], lengths[other] = lengths[other], lengths[position]
    return np.array([0, *lengths.cumsum()], np.int64)


def _members(edges: Array, size: int, overlapping: bool) -> tuple[Array, Array]:
    """For each window, the positions that it covers with its last repeated to fill up, and which are not repeats."""
    lasts = np.minimum(edges[1:] - 1 + overlapping, size - 1)[:, None]
    if (edges[:-1, None] > lasts).any() or (edges < 0).any():
        raise invalid(f"a pooling sequence must rise from 0 to at most {size}, but is {edges}.")
    positions = edges[:-1, None] + np.arange((lasts + 1 - edges[:-1, None]).max(initial=1))
    return np.minimum(positions, lasts), positions <= lasts


def _cells(shape: Shape, rows: Array, columns: Array, overlapping: bool) -> tuple[Any, Array]:
    """An index that gives the windows as `[batch, rows, columns, taps, channels]`, and which taps count."""
    (down, is_row), (across, is_column) = (
        _members(rows, shape[1], overlapping),
        _members(columns, shape[2], overlapping),
    )
    down, across = np.broadcast_arrays(down[:, None, :, None], across[None, :, None, :])
    merged = (*down.shape[:2], down.shape[2] * down.shape[3])
    counted = is_row[:, None, :, None] & is_column[None, :, None, :]
    return (slice(None), down.reshape(merged), across.reshape(merged)), counted.reshape(*merged, 1)


def _declare_pool(name: str, reduce: Callable[[Array, Array], Array]) -> Op:
    outputs = "output: T, row_pooling_sequence: int64, col_pooling_sequence: int64"

    @kernel(name, f"T -> {outputs}", T=_DTYPES, shape=_pool_shape, stateful=True)
    def pool(
        value: Array, *,
        pooling_ratio: Floats, pseudo_random: bool = False, overlapping: bool = False, deterministic: bool = False,
        seed: int = 0, seed2: int = 0,
    ) -> tuple[Array, ...]:  # fmt: skip
        key, high = (seed % 2**64, seed2 % 2**64) if deterministic else random_seeds.fresh_start()
        blocks_used = 0

        def draw(words: int) -> philox.Draw:
            nonlocal blocks_used
            start, blocks_used = blocks_used, blocks_used + (words + 3) // 4
            return philox.Draw(key, start, high, words)

        axes = zip(value.shape[1:3], pooling_ratio[1:3])
        rows, columns = (_edges(size, _pooled_size(size, ratio), pseudo_random, draw) for size, ratio in axes)
        index, counted = _cells(value.shape, rows, columns, overlapping)
        return reduce(value[index], counted), rows, columns

    return pool


fractional_max_pool_op = _declare_pool("FractionalMaxPool", lambda cells, counted: cells.max(3))
fractional_avg_pool_op = _declare_pool(
    "FractionalAvgPool", lambda cells, counted: cells.sum(3, where=counted) / counted.sum(2, cells.dtype)
)


def _grad_shape(shape: Shape, out_backprop: Spec, *sequences: Spec) -> Shape:
    if len(shape) != 4 or any(size < 0 for size in shape):
        raise invalid(f"the input must have 4 sizes, but has {list(shape)}.")
    counts = [edges.with_rank(1, "a pooling sequence")[0] - 1 for edges in sequences]
    merge_shapes(out_backprop.with_rank(4), [shape[0], *counts, shape[3]], "the shapes of the gradient and the output")
    return shape


def _spread(shape: Shape, index: Any, shares: Array) -> Array:
    total = np.zeros(shape, shares.dtype)
    np.add.at(total, index, shares)
    return total


@kernel(
    "FractionalMaxPoolGrad",
    "T, T, T, int64, int64 -> T",
    T=_DTYPES,
    shape=lambda input, output, *others, overlapping: _grad_shape(input.with_rank(4), *others),
)
def fractional_max_pool_grad(
    orig_input: Array, orig_output: Array, out_backprop: Array, row_pooling_sequence: Array,
    col_pooling_sequence: Array, *, overlapping: bool = False,
) -> Array:  # fmt: skip
    index, counted = _cells(orig_input.shape, row_pooling_sequence, col_pooling_sequence, overlapping)
    chosen = orig_input[index].argmax(3, keepdims=True) == np.arange(counted.shape[2])[:, None]
    return _spread(orig_input.shape, index, np.where(chosen, out_backprop[:, :, :, None], 0))


@kernel(
    "FractionalAvgPoolGrad",
    "int64, T, int64, int64 -> T",
    T=_DTYPES,
    shape=lambda sizes, *others, overlapping: _grad_shape(windows.shape_from(sizes, 4, "the input's shape"), *others),
)
def fractional_avg_pool_grad(
    orig_input_tensor_shape: Array, out_backprop: Array, row_pooling_sequence: Array, col_pooling_sequence: Array, *,
    overlapping: bool = False,
) -> Array:  # fmt: skip
    shape = orig_input_tensor_shape.tolist()
    index, counted = _cells(shape, row_pooling_sequence, col_pooling_sequence, overlapping)
    return _spread(shape, index, out_backprop[:, :, :, None] * (counted / counted.sum(2, keepdims=True)))


@fractional_max_pool_op.gradient
def _max_gradient(grad: list[Tensor], output: list[Tensor], value: Tensor, overlapping: bool, **attrs: Any) -> Tensor:
    return fractional_max_pool_grad(value, output[0], grad[0], *output[1:], overlapping)


@fractional_avg_pool_op.gradient
def _avg_gradient(grad: list[Tensor], output: list[Tensor], value: Tensor, overlapping: bool, **attrs: Any) -> Tensor:
    return fractional_avg_pool_grad(shaping.shape(value, dtypes.int64), grad[0], *output[1:], overlapping)


def _attributes(pooling_ratio: Any, pseudo_random: bool, overlapping: bool, seed: int) -> tuple[Any, ...]:
    seeds = random_seeds.get_seed(seed) if seed else (0, 0)
    return windows.per_axis(pooling_ratio, 2, False, "pooling_ratio"), pseudo_random, overlapping, bool(seed), *seeds


def fractional_max_pool(
    value: Any, pooling_ratio: Any, pseudo_random: bool = False, overlapping: bool = False, seed: int = 0,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """The maximum of each window, and the rows and columns at which the windows meet. A seed fixes those."""
    return fractional_max_pool_op(value, *_attributes(pooling_ratio, pseudo_random, overlapping, seed), name)


def fractional_avg_pool(
    value: Any, pooling_ratio: Any, pseudo_random: bool = False, overlapping: bool = False, seed: int = 0,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """The mean of each window, and the rows and columns at which the windows meet. A seed fixes those."""
    return fractional_avg_pool_op(value, *_attributes(pooling_ratio, pseudo_random, overlapping, seed), name)
