"""The eight-bit ops that TensorFlow 1's `quantize_nodes` wrote. Each passes on levels, and the range that they span."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from rillet._src.core import dtypes
from rillet._src.core.attributes import Ints
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, casting, joining, logic, pooling, products, reductions, shaping, windows
from rillet._src.ops import convolution_kernels as kernels
from rillet._src.ops.quantization import rounded, storage

Quantized: TypeAlias = tuple[Tensor, Tensor, Tensor]

_BYTES, _WORDS = [dtypes.quint8], [dtypes.qint32]
_RANGE, _RANGES = "float32, float32", "float32, float32, float32, float32"
_BINARY: dict[str, Any] = {"T1": _BYTES, "T2": _BYTES, "Toutput": _WORDS}
_HEADROOM = 2.0**17  # A sum's range is this much wider than that of its terms.


def _declare(name: str, inputs: str, outputs: str, **allowed: Any) -> Callable[..., Any]:
    levels, low, high = outputs.split(", ")
    return composite(name, f"{inputs} -> {levels}, {low}: float32, {high}: float32", differentiable=False, **allowed)


def _levels(x: Tensor, dtype: DType = dtypes.float64) -> Tensor:
    """float64 holds every sum of products exactly."""
    return casting.cast(casting.bitcast(x, storage(x.dtype)), dtype)


def _stored(levels: Tensor, dtype: DType) -> Tensor:
    return casting.bitcast(casting.cast(arithmetic.clip_by_value(levels, dtype.min, dtype.max), storage(dtype)), dtype)


def _scalar(x: Tensor) -> Tensor:
    return shaping.reshape(x, [])


def _step(low: Tensor, high: Tensor, dtype: DType) -> Tensor:
    return casting.cast(_scalar(high) - _scalar(low), dtypes.float64) / (dtype.max - dtype.min)


def _level_of(value: Any, low: Tensor, high: Tensor, dtype: DType) -> Tensor:
    """Not clipped. Zero is always on a level."""
    scale = arithmetic.divide_no_nan(1.0, _step(low, high, dtype))
    return rounded(value * scale) - rounded(casting.cast(_scalar(low), dtypes.float64) * scale) + dtype.min


def _from_zero(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return _levels(x) - _level_of(0.0, low, high, x.dtype)


def _values(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    step = _step(low, high, x.dtype)
    return logic.select(step > 0, _from_zero(x, low, high) * step, casting.cast(_scalar(low), dtypes.float64))


def _product(multiply: Callable[[Tensor, Tensor], Tensor], a: Quantized, b: Quantized) -> Quantized:
    step = casting.cast(_step(*a[1:], a[0].dtype) * _step(*b[1:], b[0].dtype), dtypes.float32)
    return _stored(multiply(_from_zero(*a), _from_zero(*b)), dtypes.qint32), step * -(2.0**31), step * 2.0**31


def _sum(a: Quantized, b: Quantized) -> Quantized:
    high = reductions.reduce_max(abs(_stacked((*a[1:], *b[1:])))) * _HEADROOM
    return _stored(_level_of(_values(*a) + _values(*b), -high, high, dtypes.qint32), dtypes.qint32), -high, high


@_declare(
    "QuantizedConv2D", f"Tinput, Tfilter, {_RANGES}", "output: out_type, min_output, max_output",
    Tinput=_BYTES, Tfilter=_BYTES, out_type=_WORDS, padding=windows.PADDINGS,
)  # fmt: skip
def conv2d(
    input: Tensor, filter: Tensor, min_input: Tensor, max_input: Tensor, min_filter: Tensor, max_filter: Tensor, *,
    out_type: DType = dtypes.qint32, strides: Ints, padding: str, dilations: Ints = (1, 1, 1, 1),
) -> Quantized:  # fmt: skip
    def convolve(images: Tensor, weights: Tensor) -> Tensor:
        return kernels.PLANAR.forward(images, weights, strides, padding, dilations=dilations)

    return _product(convolve, (input, min_input, max_input), (filter, min_filter, max_filter))


@_declare("QuantizedMatMul", f"T1, T2, {_RANGES}", "out: Toutput, min_out, max_out", ignores=["Tactivation"], **_BINARY)
def matmul(
    a: Tensor, b: Tensor, min_a: Tensor, max_a: Tensor, min_b: Tensor, max_b: Tensor, *,
    Toutput: DType = dtypes.qint32, transpose_a: bool = False, transpose_b: bool = False,
) -> Quantized:  # fmt: skip
    def multiply(left: Tensor, right: Tensor) -> Tensor:
        left.spec.with_rank(2, "`a`"), right.spec.with_rank(2, "`b`")
        return products.matmul(left, right, transpose_a, transpose_b)

    return _product(multiply, (a, min_a, max_a), (b, min_b, max_b))


@_declare("QuantizedMul", f"T1, T2, {_RANGES}", "z: Toutput, min_z, max_z", **_BINARY)
def multiply(
    x: Tensor, y: Tensor, min_x: Tensor, max_x: Tensor, min_y: Tensor, max_y: Tensor, *, Toutput: DType = dtypes.qint32
) -> Quantized:
    return _product(arithmetic.multiply, (x, min_x, max_x), (y, min_y, max_y))


@_declare("QuantizedAdd", f"T1, T2, {_RANGES}", "z: Toutput, min_z, max_z", **_BINARY)
def add(
    x: Tensor, y: Tensor, min_x: Tensor, max_x: Tensor, min_y: Tensor, max_y: Tensor, *, Toutput: DType = dtypes.qint32
) -> Quantized:
    return _sum((x, min_x, max_x), (y, min_y, max_y))


@_declare("QuantizedBiasAdd", f"T1, T2, {_RANGES}", "output: out_type, min_out, max_out", out_type=_WORDS)
def bias_add(
    input: Tensor, bias: Tensor, min_input: Tensor, max_input: Tensor, min_bias: Tensor, max_bias: Tensor, *,
    out_type: DType,
) -> Quantized:  # fmt: skip
    if len(input.shape) < 2 or bias.spec.with_rank(1, "`bias`")[0] != input.spec.shape[-1]:
        raise invalid(f"a bias of shape {bias.shape} does not suit the last axis of an input of shape {input.shape}.")
    return _sum((input, min_input, max_input), (bias, min_bias, max_bias))


def _rectified(features: Tensor, low: Tensor, high: Tensor, ceiling: float | None, dtype: DType) -> Quantized:
    if dtype is not features.dtype:
        raise invalid(f"`out_type` is {dtype.name}, but must be that of `features`, {features.dtype.name}.")
    levels = arithmetic.maximum(_levels(features), _level_of(0.0, low, high, dtype))
    levels = levels if ceiling is None else arithmetic.minimum(levels, _level_of(ceiling, low, high, dtype))
    return _stored(levels, dtype), low, high


_ACTIVATION = f"Tinput, {_RANGE}", "activations: out_type, min_activations, max_activations"


@_declare("QuantizedRelu", *_ACTIVATION, Tinput=dtypes.QUANTIZED)
def relu(features: Tensor, min_features: Tensor, max_features: Tensor, *, out_type: DType = dtypes.quint8) -> Quantized:
    return _rectified(features, min_features, max_features, None, out_type)


@_declare("QuantizedRelu6", *_ACTIVATION, Tinput=dtypes.QUANTIZED)
def relu6(
    features: Tensor, min_features: Tensor, max_features: Tensor, *, out_type: DType = dtypes.quint8
) -> Quantized:
    return _rectified(features, min_features, max_features, 6.0, out_type)


_POOLING = f"T, {_RANGE}", "output: T, min_output, max_output"


@_declare("QuantizedMaxPool", *_POOLING, T=_BYTES, padding=windows.PADDINGS)
def max_pool(
    input: Tensor, min_input: Tensor, max_input: Tensor, *, ksize: Ints, strides: Ints, padding: str
) -> Quantized:
    pooled = pooling.max_pool2d(_levels(input, dtypes.float32), ksize, strides, padding)
    return _stored(pooled, input.dtype), min_input, max_input


@_declare("QuantizedAvgPool", *_POOLING, T=_BYTES, padding=windows.PADDINGS)
def avg_pool(
    input: Tensor, min_input: Tensor, max_input: Tensor, *, ksize: Ints, strides: Ints, padding: str
) -> Quantized:
    pooled = pooling.avg_pool2d(_levels(input), ksize, strides, padding)
    return _stored(pooled + 1e-9, input.dtype), min_input, max_input  # It rounds down, but not from a whole number.


@_declare("QuantizedReshape", f"T, Tshape, {_RANGE}", "output: T, output_min, output_max", Tshape=dtypes.INDICES)
def reshape(tensor: Tensor, shape: Tensor, input_min: Tensor, input_max: Tensor) -> Quantized:
    return shaping.reshape(tensor, shape), input_min, input_max


@_declare("QuantizedConcat", "int32, N*T, N*float32, N*float32", "output: T, output_min, output_max", T=_BYTES)
def concat(concat_dim: Tensor, values: list[Tensor], input_mins: list[Tensor], input_maxes: list[Tensor]) -> Quantized:
    low = arithmetic.minimum(reductions.reduce_min(_stacked(input_mins)), 0)
    high, dtype = reductions.reduce_max(_stacked(input_maxes)), values[0].dtype
    parts = [_level_of(_values(*part), low, high, dtype) for part in zip(values, input_mins, input_maxes)]
    return _stored(joining.concat(parts, concat_dim), dtype), low, high


def _stacked(ends: Sequence[Tensor]) -> Tensor:
    return joining.stack(list(map(_scalar, ends)))


@composite(
    "RequantizationRange", f"Tinput, {_RANGE} -> output_min: float32, output_max: float32",
    Tinput=_WORDS, differentiable=False,
)  # fmt: skip
def used_range(input: Tensor, input_min: Tensor, input_max: Tensor) -> tuple[Tensor, Tensor]:
    values = casting.cast(_values(input, input_min, input_max), dtypes.float32)
    return arithmetic.minimum(reductions.reduce_min(values), 0), reductions.reduce_max(values)


_NARROWED = "output: out_type, output_min, output_max"


@_declare("Requantize", f"Tinput, {_RANGES}", _NARROWED, Tinput=_WORDS, out_type=_BYTES)
def requantize(
    input: Tensor, input_min: Tensor, input_max: Tensor, requested_output_min: Tensor, requested_output_max: Tensor, *,
    out_type: DType,
) -> Quantized:  # fmt: skip
    """Unlike the others, this measures from the range's lower end, and not from zero's level."""
    low, high = _scalar(requested_output_min), _scalar(requested_output_max)
    above = _values(input, input_min, input_max) - casting.cast(low, dtypes.float64)
    return _stored(rounded(arithmetic.divide_no_nan(above, _step(low, high, out_type))), out_type), low, high


@_declare("QuantizeDownAndShrinkRange", f"Tinput, {_RANGE}", _NARROWED, Tinput=_WORDS, out_type=_BYTES)
def shrink(input: Tensor, input_min: Tensor, input_max: Tensor, *, out_type: DType) -> Quantized:
    return requantize(input, input_min, input_max, *used_range(input, input_min, input_max), out_type=out_type)
