"""Ops that move elements between positions and axes by a fixed pattern."""

from __future__ import annotations

from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import INDICES
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite
from rillet._src.core.specs import Size, merge, merge_shapes, normalize_axis, product
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    arithmetic,
    basic,
    casting,
    creation,
    gathering,
    joining,
    logic,
    reductions,
    scans,
    searching,
    shaping,
    slicing,
)

# The axes of each layout. `V` is the fast-moving part of the channels.
_LAYOUTS = {"NHWC": "NHWC", "NCHW": "NCHW", "NCHW_VECT_C": "NCHWV"}


@composite("ReverseSequence", "T, Tlen -> T", shape=lambda input, seq_lengths, **axes: input.dims, Tlen=INDICES)
def reverse_sequence_op(input: Tensor, seq_lengths: Tensor, *, seq_dim: int, batch_dim: int = 0) -> Tensor:
    rank = len(input.shape)
    if seq_dim == batch_dim or not (0 <= seq_dim < rank and 0 <= batch_dim < rank):
        raise invalid(
            f"`seq_dim` and `batch_dim` must be two axes of shape {input.shape}, but are {seq_dim} and {batch_dim}."
        )
    (count,) = seq_lengths.spec.with_rank(1, "`seq_lengths`")
    merge(count, input.spec.shape[batch_dim], "the length of `seq_lengths` and the batch size")
    step, lengths = creation.range(shaping.size_along(input, seq_dim), dtype=seq_lengths.dtype), seq_lengths[:, None]
    # A length that is negative or too long gives an index that `gather` refuses.
    sources = logic.select((step < lengths) | (lengths < 0), lengths - 1 - step, step)
    order = [batch_dim, seq_dim, *(axis for axis in range(rank) if axis not in (batch_dim, seq_dim))]
    result = gathering.gather(shaping.transpose(input, order), sources, batch_dims=1)
    return shaping.transpose(result, np.argsort(order).tolist())


@reverse_sequence_op.gradient
def _reverse_sequence_gradient(grad: Tensor, output: Tensor, input: Tensor, seq_lengths: Tensor, **axes: int) -> Tensor:
    return reverse_sequence_op(grad, seq_lengths, **axes)


def reverse_sequence(
    input: Any, seq_lengths: Any, seq_axis: int | None = None, batch_axis: int | None = None, name: str | None = None
) -> Tensor:
    """Reverses the first `seq_lengths[i]` steps of sequence `i`."""
    return reverse_sequence_op(input, seq_lengths, seq_dim=seq_axis, batch_dim=batch_axis, name=name)


@composite("Roll", "T, Tshift, Taxis -> T", shape=lambda input, shift, axis: input.dims, Tshift=INDICES, Taxis=INDICES)
def roll(input: Tensor, shift: Tensor, axis: Tensor) -> Tensor:
    """Shifts the elements along each axis. Those that leave at one end come back at the other."""
    shaping.vector_sizes(shift.spec, "shift")
    merge_shapes(shift.spec.shape, axis.spec.shape, "the shapes of `shift` and `axis`")
    for amount, index in zip(shaping.elements(shift), basic.static_value(axis).flat):
        position = normalize_axis(index, len(input.shape))
        size = shaping.size_along(input, position)
        if type(size) is type(amount) is int:
            cut = -amount % max(size, 1)
            parts = [slicing.narrow(input, position, cut, size - cut), slicing.narrow(input, position, 0, cut)]
            input = joining.concat(parts, position)
        else:
            input = gathering.gather(input, (creation.range(size) - amount) % size, axis=position)
    return input


@roll.gradient
def _roll_gradient(grad: Tensor, output: Tensor, input: Tensor, shift: Tensor, axis: Tensor) -> Tensor:
    return roll(grad, -shift, axis)


def _require_multiple(size: Size, block: int, what: str) -> None:
    if size % block != 0:
        raise invalid(f"{what} is {size}, which is not a multiple of {block}.")


def _blocks(input: Tensor, block_shape: Tensor, margins: Tensor, name: str) -> list[int]:
    """The size of a block along each spatial axis. `margins` holds two amounts for each."""
    block_shape.spec.with_rank(1, "`block_shape`")
    blocks = basic.static_value(block_shape).tolist()
    if len(blocks) >= len(input.shape) or any(block < 1 for block in blocks):
        raise invalid(f"`block_shape` must hold positive sizes for inner axes of shape {input.shape}, but is {blocks}.")
    merge_shapes(margins.spec.shape, (len(blocks), 2), f"the actual and the expected shape of `{name}`")
    return blocks


@composite("SpaceToBatchND", "T, Tblock_shape, Tpaddings -> T", Tblock_shape=INDICES, Tpaddings=INDICES)
def space_to_batch_nd(input: Tensor, block_shape: Tensor, paddings: Tensor) -> Tensor:
    """Pads the spatial axes, cuts them into blocks, and makes each position within a block a batch of its own."""
    blocks = _blocks(input, block_shape, paddings, "paddings")
    count, rank = len(blocks), len(input.shape)
    none = np.zeros((rank, 2), paddings.dtype.numpy)
    padded = joining.pad(input, joining.concat([none[:1], paddings, none[count + 1 :]], 0))
    for size, block in zip(padded.spec.shape[1:], blocks):
        _require_multiple(size, block, "a padded size")
    batch, *sizes = shaping.sizes(padded)
    grid, rest = [size // block for size, block in zip(sizes, blocks)], sizes[count:]
    split = shaping.reshape(padded, [batch, *(size for pair in zip(grid, blocks) for size in pair), *rest])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, rank + count)]
    return shaping.reshape(shaping.transpose(split, order), [batch * product(blocks), *grid, *rest])


@composite("BatchToSpaceND", "T, Tblock_shape, Tcrops -> T", Tblock_shape=INDICES, Tcrops=INDICES)
def batch_to_space_nd(input: Tensor, block_shape: Tensor, crops: Tensor) -> Tensor:
    blocks = _blocks(input, block_shape, crops, "crops")
    count, rank = len(blocks), len(input.shape)
    _require_multiple(input.spec.shape[0], product(blocks), "the batch size")
    total, *sizes = shaping.sizes(input)
    batch, rest = total // product(blocks), sizes[count:]
    split = shaping.reshape(input, [*blocks, batch, *sizes])
    order = [
        count,
        *(a for axis in range(count) for a in (count + 1 + axis, axis)),
        *range(2 * count + 1, rank + count),
    ]
    space = [size * block for size, block in zip(sizes, blocks)]
    whole = shaping.reshape(shaping.transpose(split, order), [batch, *space, *rest])
    cut = shaping.valid_shape(crops.spec.sizes(), "crops")
    shaping.valid_shape([n - a - b for n, a, b in zip(whole.spec.shape[1:], cut[::2], cut[1::2])], "the cropped shape")
    amounts = shaping.elements(crops)
    kept = [size - before - after for size, before, after in zip(space, amounts[::2], amounts[1::2])]
    return slicing.slice(whole, [0, *amounts[::2], *[0] * len(rest)], [-1, *kept, *[-1] * len(rest)])


def _square_block(input: Tensor, block_size: int, rank: int = 4) -> list[int]:
    input.spec.with_rank(rank)
    if block_size < 2:
        raise invalid(f"`block_size` must be at least 2, but is {block_size}.")
    return [block_size, block_size]


@composite("SpaceToBatch", "T, Tpaddings -> T", Tpaddings=INDICES)
def space_to_batch_2d(input: Tensor, paddings: Tensor, *, block_size: int) -> Tensor:
    return space_to_batch_nd(input, _square_block(input, block_size), paddings)


@composite("BatchToSpace", "T, Tidx -> T", Tidx=INDICES)
def batch_to_space_2d(input: Tensor, crops: Tensor, *, block_size: int) -> Tensor:
    return batch_to_space_nd(input, _square_block(input, block_size), crops)


def batch_to_space(input: Any, block_shape: Any, crops: Any, name: str | None = None) -> Tensor:
    """Undoes `space_to_batch`, then crops. An int stands for square blocks on two axes."""
    return batch_to_space_nd(
        input, [block_shape] * 2 if isinstance(block_shape, int) else block_shape, crops, name=name
    )


def required_space_to_batch_paddings(
    input_shape: Any, block_shape: Any, base_paddings: Any = None, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The least paddings beyond `base_paddings` that make whole blocks, and the crops that remove the extra."""
    sizes, blocks = (convert_to_tensor(vector, dtypes.int32) for vector in (input_shape, block_shape))
    sizes.shape.with_rank(1).assert_is_compatible_with(blocks.shape)
    none = creation.zeros_like(blocks)
    before, after = (
        (none, none) if base_paddings is None else joining.unstack(convert_to_tensor(base_paddings, dtypes.int32), 2, 1)
    )
    extra = -(sizes + before + after) % blocks
    return joining.stack([before, after + extra], 1), joining.stack([none, extra], 1)


def _channels_last(input: Tensor, block_size: int, data_format: str) -> Tensor:
    _square_block(input, block_size, len(_LAYOUTS[data_format]))
    if data_format != "NCHW_VECT_C":
        return shaping.arranged(input, data_format, "NHWC")
    merge(input.spec.shape[4], 4, "the last size and the vector width")
    batch, groups, height, width, _ = shaping.sizes(input)
    return shaping.reshape(shaping.arranged(input, "NCHWV", "NHWCV"), [batch, height, width, groups * 4])


def _swap_middle(x: Tensor, split: list[Any], merged: list[Any], data_format: str) -> Tensor:
    """Exchanges the inner two of the four spatial axes in `split`, and restores the layout."""
    x = shaping.reshape(shaping.transpose(shaping.reshape(x, split), [0, 1, 3, 2, 4, 5]), merged)
    if data_format != "NCHW_VECT_C":
        return shaping.arranged(x, "NHWC", data_format)
    return shaping.arranged(shaping.reshape(x, [*merged[:3], merged[3] // 4, 4]), "NHWCV", "NCHWV")


@composite("SpaceToDepth", "T -> T", data_format=tuple(_LAYOUTS))
def space_to_depth(input: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    """Moves each square block of pixels into the channels of one pixel."""
    x, block = _channels_last(input, block_size, data_format), block_size
    _require_multiple(x.spec.shape[1], block, "the height")
    _require_multiple(x.spec.shape[2], block, "the width")
    shaping.fix_channels(x.spec)
    batch, height, width, depth = shaping.sizes(x)
    rows, columns = height // block, width // block
    return _swap_middle(
        x, [batch, rows, block, columns, block, depth], [batch, rows, columns, depth * block**2], data_format
    )


@composite("DepthToSpace", "T -> T", data_format=tuple(_LAYOUTS))
def depth_to_space(input: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    """Spreads the channels of each pixel over a square block of pixels."""
    x, block = _channels_last(input, block_size, data_format), block_size
    shaping.fix_channels(x.spec)
    _require_multiple(x.spec.shape[3], block**2, "the number of channels")
    batch, height, width, channels = shaping.sizes(x)
    depth = channels // block**2
    return _swap_middle(
        x, [batch, height, width, block, block, depth], [batch, height * block, width * block, depth], data_format
    )


def repeat(input: Any, repeats: Any, axis: int | None = None, name: str | None = None) -> Tensor:
    """Repeats each slice along an axis, or each element, as often as `repeats` says: one count, or one for each."""
    input, repeats = convert_to_tensor(input), convert_to_tensor(repeats, dtype_hint=dtypes.int32)
    if not repeats.dtype.is_integer:
        raise TypeError(f"`repeats` must hold integers, but is {repeats!r}.")
    repeats.shape.with_rank_at_most(1)
    if axis is None or input.shape.rank == 0:
        input, axis = shaping.reshape(input, [-1]), axis or 0
    sizes = shaping.sizes(input)
    joining.check_axis(axis, len(sizes))
    axis %= len(sizes)
    if repeats.shape.num_elements() == 1:
        (count,), before, after = shaping.elements(repeats), sizes[:axis], sizes[axis + 1 :]
        copies = shaping.broadcast_to(shaping.expand_dims(input, axis + 1), [*before, sizes[axis], count, *after])
        return shaping.reshape(copies, [*before, sizes[axis] * count, *after], name)
    repeats = shaping.broadcast_to(casting.cast(repeats, dtypes.int32), [sizes[axis]])
    # A negative count becomes the total, which `range` refuses.
    least = reductions.reduce_min(repeats)
    slots = creation.range(logic.select(least < 0, least, reductions.reduce_sum(repeats)))
    sources = searching.searchsorted(scans.cumsum(repeats), slots, "right")
    return gathering.gather_with_dense_gradient(input, sources, axis, name)


def meshgrid(*args: Any, indexing: str = "xy", name: str | None = "meshgrid") -> list[Tensor]:
    """Broadcasts each vector along an axis of its own. With "xy" indexing, the first two axes change places."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"`indexing` must be 'xy' or 'ij', but is {indexing!r}.")
    vectors, axes = [shaping.reshape(arg, [-1]) for arg in args], list(range(len(args)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grid = [shaping.size_along(vectors[axis], 0) for axis in axes]
    return [
        shaping.broadcast_to(shaping.reshape(v, [-1] + [1] * (len(args) - 1 - a)), grid) for v, a in zip(vectors, axes)
    ]


def sequence_mask(lengths: Any, maxlen: Any = None, dtype: Any = dtypes.bool_, name: str | None = None) -> Tensor:
    """Adds an axis of size `maxlen`, along which the first `lengths` elements are true."""
    lengths = convert_to_tensor(lengths)
    maxlen = arithmetic.maximum(reductions.reduce_max(lengths), 0) if maxlen is None else convert_to_tensor(maxlen)
    if maxlen.shape.rank:
        raise ValueError(f"`maxlen` must be a scalar, but has shape {maxlen.shape}.")
    mask = creation.range(maxlen, dtype=maxlen.dtype) < casting.cast(lengths, maxlen.dtype)[..., None]
    return casting.cast(mask, dtype or dtypes.bool_, name=name)
