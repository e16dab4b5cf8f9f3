"""Discrete Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.op import Op, composite, kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Size, Spec, normalize_axis, smaller
from rillet._src.core.tensor import Tensor
from rillet._src.ops import basic, casting, creation, joining, logic, reductions, shaping, slicing

_REALS = (dtypes.float32, dtypes.float64)
_TYPES: dict[str, Any] = {"Treal": _REALS, "Tcomplex": dtypes.COMPLEX}
_LONG = 1 << 14
_LAST_AXES = {rank: tuple(range(-rank, 0)) for rank in (1, 2, 3)}


def complex_type(dtype: DType) -> DType:
    return dtypes.complex128 if dtype.real_dtype is dtypes.float64 else dtypes.complex64


def _transform(kind: str, x: Array, lengths: list[int], axes: Sequence[int]) -> Array:
    """One of NumPy's transforms: `fft`, `ifft`, `rfft` or `irfft`."""
    if x.size == 0 or 0 in lengths:
        return np.zeros(_resized(kind, x.shape, lengths, axes))
    if kind in ("fft", "rfft") and x.size >= _LONG and x.dtype.char in "fF":
        result = getattr(np.fft, f"{kind}n")(x, lengths, axes, "forward")  # Unless it scales, NumPy works in float64.
        parts = result.view(np.float32) if result.flags.c_contiguous else result
        parts *= math.prod(lengths)
        return result
    if len(axes) == 1:  # Its general form takes several times as long on short signals.
        return getattr(np.fft, kind)(x, lengths[0], axes[0])
    if kind in ("fft", "ifft"):
        return _transform(kind, getattr(np.fft, kind)(x, lengths[-1], axes[-1]), lengths[:-1], axes[:-1])
    return getattr(np.fft, f"{kind}n")(x, lengths, axes)


def _bins(length: Size) -> Size:
    return length // 2 + smaller(length, 1)


def _resized(kind: str, shape: Shape, lengths: Shape, axes: Sequence[int]) -> list[Size]:
    result = list(shape)
    for axis, length in zip(axes, lengths):
        result[axis] = length
    if kind == "rfft":
        result[axes[-1]] = _bins(lengths[-1])
    return result


def _transformed_shape(kind: str, input: Spec, fft_length: Spec | None, axes: Sequence[int]) -> Shape:
    if not 0 < len(axes) <= input.rank or len({normalize_axis(axis, input.rank) for axis in axes}) < len(axes):
        raise invalid(f"cannot transform the axes {list(axes)} of an input of shape {list(input.shape)}.")
    if fft_length is None:
        return input.shape
    if fft_length.with_rank(1, "`fft_length`")[0] != len(axes):
        raise invalid(f"`fft_length` must have shape [{len(axes)}], but has shape {list(fft_length.shape)}.")
    lengths = [UNKNOWN] * len(axes) if fft_length.value() is None else fft_length.sizes()
    needed = _resized("rfft" if kind == "irfft" else "", input.shape, lengths, axes)
    for axis, length in zip(axes, lengths):
        if length < 0 or 0 < input.shape[axis] < needed[axis]:
            raise invalid(f"`fft_length` {lengths} does not fit an input of shape {list(input.shape)}.")
    return _resized(kind, input.shape, lengths, axes)


def fitted(x: Tensor, axis: int, size: Any) -> Tensor:
    """`x` cut, or padded with zeros, to this size along an axis."""
    missing = shaping.at_least(size - shaping.size_along(x, axis), 0)
    if isinstance(missing, Tensor) or missing:
        x = joining.pad_along(x, axis, 0, missing)
    return slicing.narrow(x, axis, 0, size)


def _bin_counts(length: Tensor, axis: int, like: Tensor) -> Tensor:
    """How many bins of the full spectrum each one of a real signal's half spectrum stands for."""
    twice = creation.range(length // 2 + 1) * 2
    counts = logic.select(logic.equal(twice, 0) | logic.equal(twice, length), 1.0, 2.0)
    return shaping.reshape(casting.cast(counts, like.dtype), [-1] + [1] * (~axis % len(like.shape)))


def _adjoint(kind: str, inverse: Callable[..., Tensor], grad: Tensor, input: Tensor, lengths: Any, axes: Any) -> Tensor:
    """The gradient of a transform: its inverse, scaled and given the input's shape."""
    total = casting.cast(reductions.reduce_prod(casting.cast(lengths, grad.dtype.real_dtype)), grad.dtype)
    if kind == "rfft":
        grad = grad / _bin_counts(lengths[-1], axes[-1], grad)
    result = inverse(grad / total if kind.startswith("i") else grad * total)
    if kind == "irfft":
        result *= _bin_counts(lengths[-1], axes[-1], result)
    for axis in axes:
        result = fitted(result, axis, shaping.size_along(input, axis))
    return result


_OPS: dict[tuple[str, int], Op] = {}


def _opposite(kind: str, rank: int) -> Op:
    return _OPS[kind[1:] if kind.startswith("i") else f"i{kind}", rank]


def _name(kind: str, rank: int) -> str:
    return kind.upper() + {0: "ND", 1: ""}.get(rank, f"{rank}D")


def _complex_op(kind: str, rank: int) -> Op:
    axes = _LAST_AXES[rank]

    @kernel(_name(kind, rank), "Tcomplex -> Tcomplex", Tcomplex=dtypes.COMPLEX)
    def transform(input: Array) -> Array:
        """The Fourier transform, or its inverse, over the last axes."""
        return _transform(kind, input, list(input.shape[-rank:]), axes)

    transform.shape(lambda input: _transformed_shape(kind, input, None, axes))

    @transform.gradient
    def gradient(grad: Tensor, output: Tensor, input: Tensor) -> Tensor:
        total = casting.cast(reductions.reduce_prod(shaping.shape(input)[-rank:]), grad.dtype)
        return _opposite(kind, rank)(grad / total if kind == "ifft" else grad * total)

    @composite(f"Batch{transform.name}", "complex64 -> complex64")
    def old_name(input: Tensor) -> Tensor:
        return transform(input)

    _OPS[kind, rank] = transform
    return transform


fft, fft2d, fft3d, ifft, ifft2d, ifft3d = (_complex_op(kind, rank) for kind in ("fft", "ifft") for rank in (1, 2, 3))


def _result_type(kind: str, dtype: DType) -> dict[str, DType]:
    """The attribute that names the output dtype of a transform of `dtype`."""
    return {"rfft": {"Tcomplex": complex_type(dtype)}, "irfft": {"Treal": dtype.real_dtype}}.get(kind, {})


def _declare_rules(op: Op, kind: str, rank: int) -> None:
    """For the ops that take lengths. With a `rank` of 0, they also take axes."""

    @op.shape
    def shape(input: Spec, fft_length: Spec, *axes: Spec, **output_type: DType) -> Shape:
        for dtype in output_type.values():
            if dtype.real_dtype is not input.dtype.real_dtype:
                raise invalid(f"cannot transform {input.dtype.name} to {dtype.name}: their precisions differ.")
        chosen = axes[0].constant().ravel().tolist() if axes else _LAST_AXES[rank]
        return _transformed_shape(kind, input, fft_length, chosen)

    @op.gradient
    def gradient(grad: Tensor, output: Tensor, input: Tensor, fft_length: Tensor, *axes: Tensor, **_: DType) -> Tensor:
        opposite = _opposite(kind, rank)

        def inverse(x: Tensor) -> Tensor:
            return opposite(x, fft_length, *axes, **dict.fromkeys(opposite.signature.keywords, input.dtype))

        chosen = basic.static_value(axes[0]).ravel().tolist() if axes else _LAST_AXES[rank]
        return _adjoint(kind, inverse, grad, input, fft_length, chosen)

    _OPS[kind, rank] = op


def _declare_real_ops(rank: int) -> None:
    axes = _LAST_AXES[rank]

    @kernel(_name("rfft", rank), "Treal, int32 -> Tcomplex", **_TYPES)
    def forward(input: Array, fft_length: Array, *, Tcomplex: DType = dtypes.complex64) -> Array:
        return _transform("rfft", input, fft_length.tolist(), axes)

    @kernel(_name("irfft", rank), "Tcomplex, int32 -> Treal", **_TYPES)
    def inverse(input: Array, fft_length: Array, *, Treal: DType = dtypes.float32) -> Array:
        return _transform("irfft", input, fft_length.tolist(), axes)

    _declare_rules(forward, "rfft", rank)
    _declare_rules(inverse, "irfft", rank)


@kernel("FFTND", "Tcomplex, int32, int32 -> Tcomplex", Tcomplex=dtypes.COMPLEX)
def fft_nd(input: Array, fft_length: Array, axes: Array) -> Array:
    return _transform("fft", input, fft_length.tolist(), axes.ravel().tolist())


@kernel("IFFTND", "Tcomplex, int32, int32 -> Tcomplex", Tcomplex=dtypes.COMPLEX)
def ifft_nd(input: Array, fft_length: Array, axes: Array) -> Array:
    return _transform("ifft", input, fft_length.tolist(), axes.ravel().tolist())


@kernel("RFFTND", "Treal, int32, int32 -> Tcomplex", **_TYPES)
def rfft_nd(input: Array, fft_length: Array, axes: Array, *, Tcomplex: DType = dtypes.complex64) -> Array:
    return _transform("rfft", input, fft_length.tolist(), axes.ravel().tolist())


@kernel("IRFFTND", "Tcomplex, int32, int32 -> Treal", **_TYPES)
def irfft_nd(input: Array, fft_length: Array, axes: Array, *, Treal: DType = dtypes.float32) -> Array:
    return _transform("irfft", input, fft_length.tolist(), axes.ravel().tolist())


for _rank in _LAST_AXES:
    _declare_real_ops(_rank)
for _kind, _op in ("fft", fft_nd), ("ifft", ifft_nd), ("rfft", rfft_nd), ("irfft", irfft_nd):
    _declare_rules(_op, _kind, 0)


def _lengths_and_padding(kind: str, sizes: list[Any], fft_length: Any) -> tuple[list[Any], list[Any]]:
    """The length of the transform along axes of these sizes, and how much longer each must first become."""
    if fft_length is None:
        return [*sizes[:-1], shaping.at_least(2 * sizes[-1] - 2, 0) if kind == "irfft" else sizes[-1]], [0] * len(sizes)
    fft_length = convert_to_tensor(fft_length, dtypes.int32)
    fft_length.shape.assert_is_compatible_with([len(sizes)])
    lengths = shaping.elements(shaping.reshape(fft_length, [len(sizes)]))
    needed = [*lengths[:-1], lengths[-1] // 2 + 1 if kind == "irfft" else lengths[-1]]
    return lengths, [shaping.at_least(wanted - size, 0) for wanted, size in zip(needed, sizes)]


def _padded_transform(kind: str, x: Any, fft_length: Any, axes: Any, rank: int, name: str | None) -> tuple[Tensor, Any]:
    """A transform of `x`, which is padded with zeros where it is too short, and the lengths used."""
    if not hasattr(x, "dtype"):
        x = convert_to_tensor(x, dtype_hint=dtypes.float32 if kind == "rfft" else dtypes.complex64)
    x = convert_to_tensor(x)
    axes = range(len(x.shape)) if axes is None else basic.static_value(axes).ravel().tolist()
    known = x.shape.rank
    if known is None:
        sizes = [shaping.shape(x)[axis] for axis in axes]
    else:
        sizes = [shaping.size_along(x, normalize_axis(axis, known)) for axis in axes]
    lengths, padding = _lengths_and_padding(kind, sizes, fft_length)
    for axis, after in zip(axes, padding):
        if isinstance(after, Tensor) or after:
            x = pad_end(x, axis, after)
    inputs = (x, lengths) if rank else (x, lengths, list(axes))
    return _OPS[kind, rank](*inputs, **_result_type(kind, x.dtype), name=name), lengths


def pad_end(x: Tensor, axis: int, count: Any, value: Any = 0) -> Tensor:
    """Lengthens one axis, whether or not the rank is known."""
    rank: Any = x.shape.rank
    if rank is None:
        rank = shaping.rank(x)
        paddings: Any = joining.pad([[0, count]], [[axis % rank, ~axis % rank], [0, 0]])
    else:
        paddings = [[0, count if other == axis % rank else 0] for other in range(rank)]
    return joining.pad(x, paddings, constant_values=value)


def _over_last_axes(kind: str, rank: int) -> Callable[..., Tensor]:
    def transform(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
        """The half spectrum of real signals over the last axes, or its inverse. Signals are cut or padded to fit."""
        return _padded_transform(kind, input_tensor, fft_length, _LAST_AXES[rank], rank, name)[0]

    transform.__name__ = _name(kind, rank).lower()
    return transform


def _over_any_axes(kind: str) -> Callable[..., Tensor]:
    def transform(
        input_tensor: Any, fft_length: Any = None, axes: Any = None, norm: str | None = None, name: str | None = None
    ) -> Tensor:
        """The Fourier transform, or its inverse, over `axes`. `norm` says which direction divides by the length."""
        powers = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}
        if norm not in powers:
            raise ValueError(f"`norm` must be 'backward', 'ortho' or 'forward', but is {norm!r}.")
        if axes is None and fft_length is not None:
            axes = range(-len(fft_length), 0)
        result, lengths = _padded_transform(kind, input_tensor, fft_length, axes, 0, name)
        if not powers[norm]:
            return result
        scale = reductions.reduce_prod(casting.cast(lengths, result.dtype.real_dtype)) ** powers[norm]
        return result * casting.cast(scale if kind.startswith("i") else 1 / scale, result.dtype)

    transform.__name__ = f"{kind}nd"
    return transform


rfft, rfft2d, rfft3d = (_over_last_axes("rfft", rank) for rank in _LAST_AXES)
irfft, irfft2d, irfft3d = (_over_last_axes("irfft", rank) for rank in _LAST_AXES)
fftnd, ifftnd, rfftnd, irfftnd = map(_over_any_axes, ("fft", "ifft", "rfft", "irfft"))
