"""Changes of dtype, and the parts of complex numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.context import PLAIN, current
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import COMPLEX, INEXACT, NUMBERS, QUANTIZED, DType
from rillet._src.core.elementwise import LARGE, broadcast_shape
from rillet._src.core.errors import UnimplementedError, invalid
from rillet._src.core.kernels import QUIET
from rillet._src.core.op import kernel
from rillet._src.core.overloads import overloadable
from rillet._src.core.specs import Array, Shape, Spec
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.ops import arithmetic, creation, logic

_PARTS = (dtypes.float32, dtypes.float64)
_CASTABLE = frozenset((*NUMBERS, *QUANTIZED, *dtypes.FLOAT8, dtypes.bool_))
_MANTISSA_BITS = {"float8_e5m2": 2, "float8_e4m3fn": 3, "bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}


def _truncated(x: Array, bits: int) -> Array:
    """Clears the bits of the mantissa that a narrower float lacks, so that the cast rounds toward zero."""
    if x.dtype.kind == "c":
        return _join(_truncated(x.real, bits), _truncated(x.imag, bits))
    spare = max(_MANTISSA_BITS.get(x.dtype.name, 0) - bits, 0)
    return (
        np.where(np.isnan(x), x, np.asarray(x.view(f"u{x.itemsize}") >> spare << spare).view(x.dtype)) if spare else x
    )


@kernel("Cast", "SrcT -> y: DstT")
def cast_op(x: Array, *, DstT: DType, Truncate: bool = False) -> Array:
    if x.dtype.kind == "c" and not DstT.is_complex:
        x = x.real
    if Truncate and (DstT.is_floating or DstT.is_complex):
        x = _truncated(x, _MANTISSA_BITS[DstT.real_dtype.name])
    return x.astype(DstT.numpy, copy=False)


@cast_op.shape
def _cast_shape(x: Spec, *, DstT: DType, Truncate: bool) -> Shape | None:
    if x.dtype.base_dtype is not DstT and not _CASTABLE.issuperset((x.dtype.base_dtype, DstT)):
        raise UnimplementedError.of(f"cannot cast {x.dtype.name} to {DstT.name}.")
    return x.dims


@cast_op.gradient
def _cast_gradient(grad: Tensor, output: Tensor, x: Tensor, **attrs: Any) -> Tensor | None:
    return cast(grad, x.dtype) if x.dtype.base_dtype in INEXACT and output.dtype in INEXACT else None


def cast(x: Any, dtype: Any, name: str | None = None) -> Any:
    """`x` with another dtype. Floats round toward zero to become integers, and complex numbers keep their real part."""
    dtype = dtypes.as_dtype(dtype).base_dtype
    if not isinstance(x, Tensor):
        if hasattr(x, "with_values") or hasattr(x, "dense_shape"):
            return arithmetic.with_values(x, cast(x.values, dtype, name))
        x = convert_to_tensor(x)
    if x.dtype is dtype:
        return x
    is_small = type(x) is EagerTensor and x.array.size < LARGE
    if is_small and current.get() is PLAIN and x.dtype in _CASTABLE and dtype in _CASTABLE:
        return EagerTensor(QUIET.copy().run(cast_op.function, x.array, DstT=dtype), dtype)
    return cast_op(x, DstT=dtype, name=name)


@overloadable
def saturate_cast(value: Any, dtype: Any, name: str | None = None) -> Tensor:
    """Casts, giving the nearest value of `dtype` for those out of its range."""
    value, dtype = convert_to_tensor(value), dtypes.as_dtype(dtype).base_dtype
    if value.dtype.is_complex:
        if dtype.is_complex:
            parts = [saturate_cast(part(value), dtype.real_dtype) for part in (real, imag)]
            return complex(parts[0], parts[1], name)
        value = real(value)
    source, target = value.dtype, dtype.real_dtype
    if source.is_bool or target.is_bool:
        return cast(value, dtype, name)
    low, high = int(target.min), int(target.max)
    if int(source.min) < low:
        value = arithmetic.maximum(value, _nearest_within(low, source))
    if int(source.max) > high:
        value = arithmetic.minimum(value, _nearest_within(high, source))
    return cast(value, dtype, name)


def _nearest_within(limit: int, dtype: DType) -> Array:
    """The value of `dtype` that is nearest to a limit, and no further from zero."""
    if not dtype.is_floating:
        return np.array(limit, dtype.numpy)
    spare = max(abs(limit).bit_length() - _MANTISSA_BITS[dtype.base_dtype.name] - 1, 0)
    return np.array(float(abs(limit) >> spare << spare) * (1 if limit > 0 else -1), dtype.numpy)


@kernel("Bitcast", "T -> type", T=NUMBERS + QUANTIZED, type=NUMBERS + QUANTIZED, differentiable=False)
def bitcast(input: Array, *, type: DType) -> Array:
    """Reads the same bytes as another dtype. A narrower one adds a last axis, and a wider one consumes it."""
    ratio = input.itemsize // type.size
    shape = input.shape[:-1] if ratio == 0 else input.shape + (ratio,) * (ratio > 1)
    return np.ascontiguousarray(input).reshape(-1).view(type.numpy).reshape(shape)


@bitcast.shape
def _bitcast_shape(input: Spec, *, type: DType) -> Shape:
    if input.dtype.size >= type.size:
        return input.shape + (input.dtype.size // type.size,) * (input.dtype.size > type.size)
    ratio = type.size // input.dtype.size
    if not input.shape or input.shape[-1] != ratio:
        raise invalid(f"{input} needs a last axis of size {ratio} to be read as {type.name}.")
    return input.shape[:-1]


def _join(real: Array, imag: Array) -> Array:
    # Not `real + 1j * imag`, which turns an infinite part into NaN.
    joined = np.empty(np.broadcast_shapes(real.shape, imag.shape), f"c{2 * real.itemsize}")
    joined.real, joined.imag = real, imag
    return joined


def _check_precision(part: DType, whole: DType) -> None:
    if whole.real_dtype is not part.base_dtype:
        raise invalid(f"the parts of {whole.name} are {whole.real_dtype.name}, not {part.name}.")


@kernel("Complex", "T, T -> out: Tout", T=_PARTS, Tout=COMPLEX)
def complex_op(real: Array, imag: Array, *, Tout: DType = dtypes.complex64) -> Array:
    return _join(real, imag)


@complex_op.shape
def _complex_shape(real: Spec, imag: Spec, *, Tout: DType) -> Shape:
    _check_precision(real.dtype, Tout)
    return broadcast_shape(real, imag)


@complex_op.gradient
def _complex_gradient(grad: Tensor, output: Tensor, x: Tensor, y: Tensor, *, Tout: DType) -> arithmetic.Gradients:
    return lambda: arithmetic.unbroadcast(real(grad), x, y), lambda: arithmetic.unbroadcast(imag(grad), y, x)


def complex(real: Any, imag: Any, name: str | None = None) -> Tensor:
    """Complex numbers from their parts."""
    real, imag = arithmetic.operands(real, imag)
    if real.dtype.base_dtype not in _PARTS or real.dtype.base_dtype is not imag.dtype.base_dtype:
        raise TypeError(f"The parts must both be float32 or float64, but are {real.dtype.name} and {imag.dtype.name}.")
    return complex_op(real, imag, Tout=COMPLEX[_PARTS.index(real.dtype.base_dtype)], name=name)


def _part_shape(input: Spec, *, Tout: DType) -> Shape | None:
    _check_precision(Tout, input.dtype)
    return input.dims


@kernel("Real", "T -> Tout", T=COMPLEX, Tout=_PARTS, shape=_part_shape)
def real_op(input: Array, *, Tout: DType = dtypes.float32) -> Array:
    return input.real.copy()


@kernel("Imag", "T -> Tout", T=COMPLEX, Tout=_PARTS, shape=_part_shape)
def imag_op(input: Array, *, Tout: DType = dtypes.float32) -> Array:
    return input.imag.copy()


@kernel("Angle", "T -> Tout", T=COMPLEX, Tout=_PARTS, shape=_part_shape)
def angle_op(input: Array, *, Tout: DType = dtypes.float32) -> Array:
    return np.angle(input)


@kernel("ComplexAbs", "T -> y: Tout", T=COMPLEX, Tout=_PARTS, shape=_part_shape)
def complex_abs(x: Array, *, Tout: DType = dtypes.float32) -> Array:
    return np.abs(x)


real_op.gradient(lambda grad, output, input, Tout: complex(grad, 0))
imag_op.gradient(lambda grad, output, input, Tout: complex(0, grad))
angle_op.gradient(lambda grad, output, input, Tout: arithmetic.divide_no_nan(complex(0, grad), conj(input)))
complex_abs.gradient(lambda grad, output, x, Tout: complex(grad, 0) * arithmetic.sign(x))


@overloadable
def real(input: Any, name: str | None = None) -> Tensor:
    """The real part."""
    input = convert_to_tensor(input)
    return real_op(input, Tout=input.dtype.real_dtype, name=name) if input.dtype.is_complex else input


@overloadable
def imag(input: Any, name: str | None = None) -> Tensor:
    """The imaginary part, which is zero for real numbers."""
    input = convert_to_tensor(input)
    if input.dtype.is_complex:
        return imag_op(input, Tout=input.dtype.real_dtype, name=name)
    return creation.zeros_like(input, name=name)


@overloadable
def angle(input: Any, name: str | None = None) -> Tensor:
    """The angle from the positive real axis, in radians."""
    input = convert_to_tensor(input)
    if input.dtype.is_complex:
        return angle_op(input, Tout=input.dtype.real_dtype, name=name)
    return logic.select(input < 0, convert_to_tensor(np.pi, input.dtype), 0, name=name)


@kernel("Conj", "T -> T", T=(*COMPLEX, dtypes.variant), shape=lambda input: input)
def conj_op(input: Array) -> Array:
    if input.dtype.hasobject:
        if not all(hasattr(item, "conjugate") for item in input.flat):
            raise invalid(f"of the variants, only tensor lists have a conjugate, but the input holds {input}.")
        return np.array([item.conjugate() for item in input.flat], object).reshape(input.shape)
    return np.conjugate(input)


conj_op.gradient(lambda grad, output, input: conj_op(grad))


@overloadable
def conj(x: Any, name: str | None = None) -> Tensor:
    """The complex conjugate. Real numbers are their own."""
    if not isinstance(x, Tensor):
        x = convert_to_tensor(x)
    if x.dtype.is_floating or x.dtype.is_integer:
        return x
    if not x.dtype.is_complex and x.dtype is not dtypes.variant:
        raise TypeError(f"Only numbers have a conjugate, but `x` is {x.dtype.name}.")
    return conj_op(x, name=name)
