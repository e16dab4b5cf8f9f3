"""Reductions, scans, sorting and Fourier transforms."""

from __future__ import annotations

from typing import Any

from rillet._src.backends.stablehlo import primitives
from rillet._src.backends.stablehlo.builder import Value, emit, emit_many
from rillet._src.backends.stablehlo.movement import axes_of
from rillet._src.backends.stablehlo.primitives import along, compare, convert, iota, reduce, reshape, select
from rillet._src.backends.stablehlo.registry import lowers
from rillet._src.core import dtypes
from rillet._src.core.specs import Spec


@lowers(Sum="add", Prod="multiply", Max="maximum", Min="minimum", All="and", Any="or")
def _reduce(op: str, out: Spec, x: Value, axis: Value, *, keep_dims: bool) -> Value:
    return reshape(reduce(op, x, sorted(set(axes_of(axis, len(x.dims))))), out.shape)


@lowers(ArgMax="maximum", ArgMin="minimum")
def _first_extreme(op: str, out: Spec, x: Value, axis: Value, **_: Any) -> Value:
    [at] = axes_of(axis, len(x.dims))
    if x.dtype.is_floating:  # TensorFlow passes over NaN.
        x = select(compare("EQ", x, x), x, primitives.identity_of(op, x.dtype))
    best = reshape(reduce(op, x, [at]), [1 if i == at else size for i, size in enumerate(x.dims)])
    positions = select(compare("EQ", x, best), iota(x.dims, at, dtypes.int64), x.dims[at])
    return convert(reduce("minimum", positions, [at]), out.dtype)


@lowers(Cumsum="add", Cumprod="multiply")
def _scan(op: str, out: Spec, x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
    [at], rank = axes_of(axis, out.rank), out.rank
    size, none = x.dims[at], [0] * rank

    def padded(amount: int) -> tuple[list[int], list[int]]:
        amounts = [amount if i == at else 0 for i in range(rank)]
        return (none, amounts) if reverse else (amounts, none)

    if exclusive:
        x = primitives.pad(along(x, at, int(reverse), 1, size - 1), primitives.identity_of(op, x.dtype), *padded(1))
    window = [size if i == at else 1 for i in range(rank)]
    return primitives.reduce_window(op, x, window, [1] * rank, *padded(size - 1))


def _goes_first(a: Value, b: Value, *positions: Value) -> Any:
    """NaN comes last."""
    return compare("GT", a, b) | (compare("EQ", a, a) & compare("NE", b, b))


@lowers("TopKV2")
def _top_k(out: Spec, x: Value, k: Value, *, sorted: bool, index_type: dtypes.DType) -> list[Value]:
    last = out.rank - 1
    operands = [x, convert(iota(x.dims, last, dtypes.int64), index_type)]
    order = primitives.region(_goes_first, x.dtype, x.dtype, index_type, index_type)
    results = emit_many("sort", operands, operands, [order], dimension=last, is_stable="true")
    return [along(result, last, 0, 1, out.shape[-1]) for result in results]


@lowers(**{
    f"{kind}{suffix}": (kind, rank)
    for kind in ("FFT", "IFFT", "RFFT", "IRFFT") for rank, suffix in enumerate(["", "2D", "3D"], 1)
})  # fmt: skip
def _transform(variant: tuple[str, int], out: Spec, x: Value, fft_length: Value | None = None, **_: Any) -> Value:
    kind, rank = variant
    if 0 in x.dims:
        return primitives.filled(out.shape, 0, out.dtype)
    lengths = x.dims[-rank:] if fft_length is None else fft_length.spec.constant().tolist()
    needed = [*x.dims[:-rank], *lengths[:-1], lengths[-1] // 2 + 1 if kind == "IRFFT" else lengths[-1]]
    x = primitives.sliced(x, [(0, 1, size) for size in needed])
    return emit("fft", out, x, fft_type=f"#stablehlo<fft_type {kind}>", fft_length=lengths)
