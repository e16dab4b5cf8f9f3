"""Ops that create, rearrange and join elements without computing on them."""

from __future__ import annotations

from typing import Any

from rillet._src.compiler import values
from rillet._src.compiler.kernels import Expr, position
from rillet._src.compiler.lowering.registry import Operand, lowers
from rillet._src.compiler.symbols import Index
from rillet._src.compiler.values import Computed, Read, UnsupportedError, Value, View, apply, convert
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.specs import UNKNOWN, Size, Spec


def known_sizes(operand: Operand) -> list[Size]:
    sizes = operand.spec.sizes()
    if any(size is UNKNOWN for size in sizes):
        raise NotStaticError("These sizes come from data.")
    return sizes


def _pairs(paddings: Operand) -> list[tuple[Size, Size]]:
    amounts = known_sizes(paddings)
    return list(zip(amounts[::2], amounts[1::2]))


def along(source: Value, axis: int, start: Size, step: int, count: Size) -> Value:
    """A slice of one axis."""
    return values.sliced(source, [(start, step, count) if i == axis else (0, 1, n) for i, n in enumerate(source.shape)])


@lowers("Reshape", "ExpandDims", "Squeeze")
def _reshape(out: Spec, x: Operand, *_: Operand, **attrs: Any) -> Value:
    return values.reshaped(x.native, out.shape)


@lowers("Transpose")
def _transpose(out: Spec, x: Operand, perm: Operand) -> Value:
    return values.transposed(x.native, [axis % out.rank for axis in perm.spec.constant().tolist()])


@lowers("BroadcastTo")
def _broadcast_to(out: Spec, x: Operand, shape: Operand) -> Value:
    return values.broadcast(x.native, out.shape)


@lowers("Fill")
def _fill(out: Spec, dims: Operand, value: Operand) -> Value:
    return values.broadcast(values.reshaped(value.native, ()), out.shape)


@lowers("Tile")
def _tile(out: Spec, x: Operand, multiples: Operand) -> Value:
    source = x.native
    spread = [size for pair in zip(known_sizes(multiples), source.shape) for size in pair]
    return values.reshaped(View(source, spread, lambda index: index[1::2], repeats=True), out.shape)


@lowers("ReverseV2")
def _reverse(out: Spec, x: Operand, axis: Operand) -> Value:
    axes = {index % out.rank for index in axis.spec.constant().tolist()}
    return values.sliced(x.native, [(n - 1, -1, n) if i in axes else (0, 1, n) for i, n in enumerate(x.native.shape)])


@lowers("Range")
def _range(out: Spec, start: Operand, limit: Operand, delta: Operand) -> Value:
    first, step = (values.reshaped(operand.native, ()) for operand in (start, delta))

    def element(index: Index, read: Read) -> Expr:
        return apply("AddV2", read(first, ()), apply("Mul", convert(position(index[0]), out.dtype), read(step, ())))

    return Computed(out.shape, out.dtype, [first, step], element)


@lowers("ConcatV2")
def _concat(out: Spec, parts: list[Operand], axis: Operand) -> Value:
    return values.concatenated([part.native for part in parts], axis.spec.constant().item() % out.rank, out.shape)


@lowers("Pack")
def _pack(out: Spec, parts: list[Operand], *, axis: int) -> Value:
    axis %= out.rank
    slab = [1 if i == axis else size for i, size in enumerate(out.shape)]
    return values.concatenated([values.reshaped(part.native, slab) for part in parts], axis, out.shape)


@lowers("Unpack")
def _unpack(out: Spec, x: Operand, *, num: int, axis: int) -> list[Value]:
    return [values.reshaped(along(x.native, axis % x.spec.rank, i, 1, 1), out.shape) for i in range(num)]


@lowers("Pad", "PadV2")
def _pad(out: Spec, x: Operand, paddings: Operand, filler: Operand | None = None) -> Value:
    return values.padded(
        x.native, _pairs(paddings), filler.native if filler is not None else values.filled((), 0, x.dtype)
    )


@lowers("MirrorPad")
def _mirror_pad(out: Spec, x: Operand, paddings: Operand, *, mode: str) -> Value:
    result, skipped = x.native, mode == "REFLECT"
    for axis, (before, after) in enumerate(_pairs(paddings)):
        size = result.shape[axis]
        head = along(result, axis, before - 1 + skipped, -1, before)
        tail = along(result, axis, size - 1 - skipped, -1, after)
        result = values.concatenated([head, result, tail], axis, [*out.shape[: axis + 1], *result.shape[axis + 1 :]])
    return result


def require_elements(value: Value) -> None:
    """Any index into an empty value is an error, which the host explains."""
    if value.is_empty:
        raise UnsupportedError
