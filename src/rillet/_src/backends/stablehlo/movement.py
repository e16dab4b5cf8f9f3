"""Ops that create, rearrange and join elements without computing on them."""

from __future__ import annotations

from typing import Any

from rillet._src.backends.stablehlo.builder import Value
from rillet._src.backends.stablehlo.primitives import (
    along,
    broadcast,
    concatenate,
    convert,
    iota,
    pad,
    reshape,
    reverse,
    scalar,
    transpose,
)  # fmt: skip
from rillet._src.backends.stablehlo.registry import lowers
from rillet._src.core import dtypes
from rillet._src.core.specs import Spec


def axes_of(axes: Value, rank: int) -> list[int]:
    return [axis % rank for axis in axes.spec.constant().ravel().tolist()]


lowers("Reshape", "ExpandDims", "Squeeze")(lambda out, x, *_, **attrs: reshape(x, out.shape))
lowers("Transpose")(lambda out, x, perm: transpose(x, axes_of(perm, out.rank)))
lowers("BroadcastTo")(lambda out, x, shape: broadcast(x, out.shape))
lowers("Fill")(lambda out, dims, value: broadcast(reshape(value, ()), out.shape))
lowers("ReverseV2")(lambda out, x, axis: reverse(x, axes_of(axis, out.rank)))
lowers("ConcatV2")(lambda out, parts, axis: concatenate(parts, *axes_of(axis, out.rank)))


@lowers("Tile")
def _tile(out: Spec, x: Value, multiples: Value) -> Value:
    spread = [size for whole, part in zip(out.shape, x.dims) for size in (whole // part, part)]
    return reshape(broadcast(reshape(x, [size for part in x.dims for size in (1, part)]), spread), out.shape)


@lowers("Range")
def _range(out: Spec, start: Value, limit: Value, delta: Value) -> Any:
    return reshape(start, ()) + convert(iota(out.shape, 0, dtypes.int64), out.dtype) * reshape(delta, ())


@lowers("Pack")
def _pack(out: Spec, parts: list[Value], *, axis: int) -> Value:
    axis %= out.rank
    slab = [1 if i == axis else size for i, size in enumerate(out.shape)]
    return concatenate([reshape(part, slab) for part in parts], axis)


@lowers("Unpack")
def _unpack(out: Spec, x: Value, *, num: int, axis: int) -> list[Value]:
    return [reshape(along(x, axis % len(x.dims), i, 1, 1), out.shape) for i in range(num)]


@lowers("Pad", "PadV2")
def _pad(out: Spec, x: Value, paddings: Value, filler: Value | None = None) -> Value:
    amounts = paddings.spec.constant().ravel().tolist()
    return pad(x, scalar(0, x.dtype) if filler is None else filler, amounts[::2], amounts[1::2])


@lowers("MirrorPad")
def _mirror_pad(out: Spec, x: Value, paddings: Value, *, mode: str) -> Value:
    skipped = int(mode == "REFLECT")
    for axis, (before, after) in enumerate(paddings.spec.constant().tolist()):
        if before or after:
            head = along(x, axis, before - 1 + skipped, -1, before)
            x = concatenate([head, x, along(x, axis, x.dims[axis] - 1 - skipped, -1, after)], axis)
    return x
