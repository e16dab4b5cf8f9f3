"""Quantisation, real and simulated. The order of operations is TensorFlow's, since it decides how values round."""

from __future__ import annotations

from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite
from rillet._src.core.specs import merge_shapes, normalize_axis, product
from rillet._src.core.tensor import Tensor
from rillet._src.ops import activations, arithmetic, basic, casting, creation, debugging, logic, reductions, shaping

_MODES = ("MIN_COMBINED", "MIN_FIRST", "SCALED")


def rounded(x: Tensor, mode: str = "HALF_AWAY_FROM_ZERO") -> Tensor:
    if mode == "HALF_TO_EVEN":
        return arithmetic.round(x)
    if mode == "HALF_UP":
        return arithmetic.floor(x + 0.5)
    whole = arithmetic.floor(abs(x))
    return arithmetic.sign(x) * logic.select(abs(x) - whole >= 0.5, whole + 1, whole)


def _clip(x: Tensor, low: Any, high: Any) -> Tensor:
    return arithmetic.maximum(arithmetic.minimum(x, high), low)


def _ranges(x: Tensor, low: Tensor, high: Tensor, axis: int) -> list[Tensor]:
    """The ends of a range, shaped to broadcast: one for all of `x` if `axis` is -1, else one for each index."""
    if axis != -1:
        if axis < 0:
            raise invalid(f"`axis` must be -1 or an axis counted from the front, but is {axis}.")
        return [activations.per_channel(end, x, normalize_axis(axis, len(x.shape)), "range") for end in (low, high)]
    if any(end.spec.dims is not None and product(end.spec.shape) != 1 for end in (low, high)):
        raise invalid(f"the ends of the range must be scalars, but have shapes {low.shape} and {high.shape}.")
    return [end if end.shape.rank == 0 else shaping.reshape(end, []) for end in (low, high)]


def _others(x: Tensor, axis: int) -> list[int] | None:
    return None if axis == -1 else [other for other in range(len(x.shape)) if other != axis]


def _beyond(gradients: Tensor, x: Tensor, low: Tensor, high: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of clipping: for `x` inside the range, and for each end from what lies beyond it."""
    if gradients.spec.dims is not None:
        merge_shapes(gradients.spec.shape, x.spec.shape, "the shapes of the gradients and the inputs")
    ends = [reductions.reduce_sum(logic.select(out, gradients, 0), _others(x, axis)) for out in (x < low, x > high)]
    return logic.select((x >= low) & (x <= high), gradients, 0), ends[0], ends[1]


class _Grid:
    """The levels of fake quantisation: a range, moved so that zero is one of them."""

    def __init__(self, x: Tensor, low: Tensor, high: Tensor, axis: int, num_bits: int, narrow_range: bool) -> None:
        if not 2 <= num_bits <= 16:
            raise invalid(f"`num_bits` must be from 2 to 16, but is {num_bits}.")
        low, high = _ranges(x, low, high, axis)
        first, last = float(narrow_range), 2.0**num_bits - 1
        self.x, self.axis, self.is_unset = x, axis, logic.equal(low, 0) & logic.equal(high, 0)
        self.step, self.inverse = (high - low) / (last - first), (last - first) / (high - low)
        zero = rounded(_clip(first - low / self.step, first, last))
        self.low, self.high = (first - zero) * self.step, (last - zero) * self.step

    def snapped(self) -> Tensor:
        zero = arithmetic.floor(-self.low * self.inverse + 0.5)
        level = arithmetic.floor((_clip(self.x, self.low, self.high) - self.low) * self.inverse - zero + 0.5)
        return logic.select(self.is_unset, 0, level * self.step)

    def backprops(self, gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        low, high = (
            logic.select(self.is_unset, -float("inf"), self.low),
            logic.select(self.is_unset, float("inf"), self.high),
        )
        return _beyond(gradients, self.x, low, high, self.axis)


def _fixed_grid(x: Tensor, low: float, high: float, num_bits: int, narrow_range: bool) -> _Grid:
    if not low < high:
        raise invalid(f"`min` must be less than `max`, but they are {low} and {high}.")
    return _Grid(x, basic.constant(low), basic.constant(high), -1, num_bits, narrow_range)


def _last_axis(x: Tensor) -> int:
    return normalize_axis(-1, len(x.shape))


@composite("FakeQuantWithMinMaxArgs", "float32 -> outputs: float32")
def fake_quant_with_min_max_args(
    inputs: Tensor, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    """Rounds to the levels that `num_bits` bits give between `min` and `max`."""
    return _fixed_grid(inputs, min, max, num_bits, narrow_range).snapped()


@composite("FakeQuantWithMinMaxArgsGradient", "float32, float32 -> backprops: float32")
def fake_quant_with_min_max_args_gradient(
    gradients: Tensor, inputs: Tensor, *,
    min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False,
) -> Tensor:  # fmt: skip
    """Passes gradients straight through the rounding, for inputs inside the range."""
    return _fixed_grid(inputs, min, max, num_bits, narrow_range).backprops(gradients)[0]


_WITH_RANGE = "float32, float32, float32 -> outputs: float32"
_WITH_RANGE_GRADIENT = (
    "float32, float32, float32, float32 -> "
    "backprops_wrt_input: float32, backprop_wrt_min: float32, backprop_wrt_max: float32"
)


@composite("FakeQuantWithMinMaxVars", _WITH_RANGE)
def fake_quant_with_min_max_vars(
    inputs: Tensor, min: Tensor, max: Tensor, *, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    """Rounds to the levels that `num_bits` bits give in a range that can be learnt."""
    return _Grid(inputs, min, max, -1, num_bits, narrow_range).snapped()


@composite("FakeQuantWithMinMaxVarsGradient", _WITH_RANGE_GRADIENT)
def fake_quant_with_min_max_vars_gradient(
    gradients: Tensor, inputs: Tensor, min: Tensor, max: Tensor, *, num_bits: int = 8, narrow_range: bool = False
) -> tuple[Tensor, ...]:
    """The gradients for the inputs and for the ends of the range."""
    return _Grid(inputs, min, max, -1, num_bits, narrow_range).backprops(gradients)


@composite("FakeQuantWithMinMaxVarsPerChannel", _WITH_RANGE)
def fake_quant_with_min_max_vars_per_channel(
    inputs: Tensor, min: Tensor, max: Tensor, *, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    """`fake_quant_with_min_max_vars`, with a range for each index of the last axis."""
    return _Grid(inputs, min, max, _last_axis(inputs), num_bits, narrow_range).snapped()


@composite("FakeQuantWithMinMaxVarsPerChannelGradient", _WITH_RANGE_GRADIENT)
def fake_quant_with_min_max_vars_per_channel_gradient(
    gradients: Tensor, inputs: Tensor, min: Tensor, max: Tensor, *, num_bits: int = 8, narrow_range: bool = False
) -> tuple[Tensor, ...]:
    """The gradients for the inputs and for the ends of each channel's range."""
    return _Grid(inputs, min, max, _last_axis(inputs), num_bits, narrow_range).backprops(gradients)


fake_quant_with_min_max_args.gradient(
    lambda grad, output, *inputs, **attrs: fake_quant_with_min_max_args_gradient(grad, *inputs, **attrs)
)
fake_quant_with_min_max_vars.gradient(
    lambda grad, output, *inputs, **attrs: tuple(fake_quant_with_min_max_vars_gradient(grad, *inputs, **attrs))
)
fake_quant_with_min_max_vars_per_channel.gradient(
    lambda grad, output, *inputs, **attrs: tuple(
        fake_quant_with_min_max_vars_per_channel_gradient(grad, *inputs, **attrs)
    )
)


def storage(dtype: DType) -> DType:
    return dtypes.as_dtype(dtype.numpy)


def _limits(dtype: DType) -> tuple[float, float]:
    return float(dtype.min), float(dtype.max)


def _over(numerator: Any, denominator: Any) -> Tensor:
    """A float32 ratio whose terms are exact, which those of 32-bit levels are only in float64."""
    terms = [casting.cast(x, dtypes.float64) if isinstance(x, Tensor) else x for x in (numerator, denominator)]
    return casting.cast(terms[0] / terms[1], dtypes.float32)


@composite(
    "Dequantize",
    "T, float32, float32 -> dtype",
    T=dtypes.QUANTIZED,
    mode=_MODES,
    dtype=[dtypes.float32, dtypes.bfloat16],
    differentiable=False,
)
def dequantize_op(
    input: Tensor, min_range: Tensor, max_range: Tensor, *,
    mode: str = "MIN_COMBINED", narrow_range: bool = False, axis: int = -1, dtype: DType = dtypes.float32,
) -> Tensor:  # fmt: skip
    low, high = _ranges(input, min_range, max_range, axis)
    first, last = _limits(input.dtype)
    levels = casting.cast(casting.bitcast(input, storage(input.dtype)), dtypes.float32)
    step = _over(high - low, last - first)
    if mode == "SCALED":
        values = levels * (arithmetic.maximum(low / (first + narrow_range), high / last) if first else high / last)
    elif mode == "MIN_FIRST":
        low = logic.select(logic.equal(low, high), low, rounded(low / step) * step)
        values = (low - first * step) + levels * step
    else:
        values = (levels - first) * step + low
    return casting.cast(values, dtype)


def _largest_scale(low: Tensor, high: Tensor, first: Any, last: Any) -> tuple[Tensor, Tensor]:
    """For each end of a range, the factor that takes it to the outermost level on its side of zero."""
    scales = [logic.select(level * end > 0, level / end, end.dtype.max) for level, end in [(first, low), (last, high)]]
    return scales[0], scales[1]


@composite(
    "QuantizeV2",
    "float32, float32, float32 -> output: T, output_min: float32, output_max: float32",
    T=dtypes.QUANTIZED,
    mode=_MODES,
    round_mode=["HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN"],
    differentiable=False,
)
def quantize_op(
    input: Tensor, min_range: Tensor, max_range: Tensor, *,
    T: DType, mode: str = "MIN_COMBINED", round_mode: str = "HALF_AWAY_FROM_ZERO", narrow_range: bool = False,
    axis: int = -1, ensure_minimum_range: float = 0.01,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    if round_mode == "HALF_TO_EVEN" and mode != "SCALED":
        raise invalid(f"`round_mode` HALF_TO_EVEN needs `mode` SCALED, but that is {mode}.")
    given_low, given_high = _ordered(*_ranges(input, min_range, max_range, axis))
    least = arithmetic.maximum(arithmetic.maximum(abs(given_low), abs(given_high)), 1) * ensure_minimum_range
    low = arithmetic.minimum(given_low, 0)
    high = arithmetic.maximum(arithmetic.maximum(given_high, low + least), 0)
    first, last = _limits(T)
    scale = _over(last - first, high - low)
    if mode == "SCALED":
        scale = arithmetic.minimum(*_largest_scale(low, high, first + narrow_range, last))
        low, high = (first + narrow_range) / scale, last / scale
        levels = rounded(_clip(input, low, high) * scale, round_mode)
    elif mode == "MIN_FIRST":
        levels = rounded(input * scale) - (rounded(low * scale) - first)
    else:
        levels = rounded((_clip(input, low, high) - low) * scale + first)
    shape = [] if axis == -1 else [-1]
    output = casting.bitcast(casting.saturate_cast(levels, storage(T)), T)
    return output, shaping.reshape(low, shape), shaping.reshape(high, shape)


def _ordered(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """The ends of a range, refused if the wrong way round."""
    debugging.Assert(reductions.reduce_all(~(high < low)), ["The range's minimum exceeds its maximum:", low, high])
    return low, high


def _channel(input: Tensor, axis: int | None) -> int:
    """The ops' `axis`, in which -1 stands for none."""
    return -1 if axis is None else axis if axis >= 0 else normalize_axis(axis, len(input.shape))


def dequantize(
    input: Any, min_range: Any, max_range: Any, mode: str = "MIN_COMBINED", name: str | None = None,
    axis: int | None = None, narrow_range: bool = False, dtype: Any = dtypes.float32,
) -> Tensor:  # fmt: skip
    """The numbers that quantised levels stand for."""
    input = convert_to_tensor(input)
    return dequantize_op(input, min_range, max_range, mode, narrow_range, _channel(input, axis), dtype, name)


def quantize(
    input: Any, min_range: Any, max_range: Any, T: Any, mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO", name: str | None = None, narrow_range: bool = False,
    axis: int | None = None, ensure_minimum_range: float = 0.01,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """The nearest levels of the quantised type `T`, and the range that they span."""
    input = convert_to_tensor(input, dtypes.float32)
    attrs = T, mode, round_mode, narrow_range, _channel(input, axis), ensure_minimum_range
    return quantize_op(input, min_range, max_range, *attrs, name)


def _round_trip(
    input: Tensor, input_min: Tensor, input_max: Tensor, *,
    signed_input: bool = True, num_bits: int = 8, range_given: bool = False, round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False, axis: int = -1,
) -> Tensor:  # fmt: skip
    if not 0 < num_bits < 63 - signed_input:
        raise invalid(f"`num_bits` must be from 1 to {62 - signed_input}, but is {num_bits}.")
    if range_given:
        low, high = _ordered(*_ranges(input, input_min, input_max, axis))
    else:
        others = _others(input, axis if axis == -1 else normalize_axis(axis, len(input.shape)))
        low, high = (end(input, others, keepdims=True) for end in (reductions.reduce_min, reductions.reduce_max))
    last = 2.0 ** (num_bits - signed_input) - 1
    first = narrow_range - 1 - last if signed_input else 0.0
    by_low, by_high = _largest_scale(low, high, first, last)
    low_binds = by_low < by_high
    step = logic.select(low_binds, low / first, high / last)
    if range_given:
        input = _clip(input, logic.select(low_binds, low, first * step), logic.select(low_binds, last * step, high))
    return rounded(input * arithmetic.minimum(by_low, by_high), round_mode) * step


_ROUND_TRIP: dict[str, Any] = {"T": dtypes.FLOATS, "round_mode": ["HALF_TO_EVEN", "HALF_UP"], "widen": True}
round_trip_v2 = composite("QuantizeAndDequantizeV2", "T, T, T -> T", **_ROUND_TRIP)(_round_trip)
round_trip_v4 = composite("QuantizeAndDequantizeV4", "T, T, T -> T", **_ROUND_TRIP)(_round_trip)


@composite("QuantizeAndDequantize", "T -> T", T=dtypes.FLOATS, widen=True)
def round_trip_v1(
    input: Tensor, *,
    signed_input: bool = True, num_bits: int = 8, range_given: bool = False,
    input_min: float = 0.0, input_max: float = 0.0,
) -> Tensor:  # fmt: skip
    return round_trip_v2(input, input_min, input_max, signed_input, num_bits, range_given)


@composite("QuantizeAndDequantizeV3", "T, T, T, int32 -> T", T=dtypes.FLOATS, widen=True)
def round_trip_v3(
    input: Tensor, input_min: Tensor, input_max: Tensor, num_bits: Tensor, *,
    signed_input: bool = True, range_given: bool = True, narrow_range: bool = False, axis: int = -1,
) -> Tensor:  # fmt: skip
    num_bits.spec.with_rank(0, "`num_bits`")
    bits = int(basic.static_value(num_bits))
    return round_trip_v2(
        input, input_min, input_max, signed_input, bits, range_given, "HALF_TO_EVEN", narrow_range, axis
    )


@round_trip_v1.gradient
@round_trip_v2.gradient
@round_trip_v3.gradient
def _straight_through(grad: Tensor, output: Tensor, *inputs: Tensor, **attrs: Any) -> Tensor:
    return grad


@round_trip_v4.gradient
def _round_trip_gradient(grad: Tensor, output: Tensor, *inputs: Tensor, axis: int, **attrs: Any) -> tuple[Tensor, ...]:
    return tuple(round_trip_grad(grad, *inputs, axis=axis))


@composite(
    "QuantizeAndDequantizeV4Grad",
    "T, T, T, T -> input_backprop: T, input_min_backprop: T, input_max_backprop: T",
    T=dtypes.FLOATS,
)
def round_trip_grad(
    gradients: Tensor, input: Tensor, input_min: Tensor, input_max: Tensor, *, axis: int = -1
) -> tuple[Tensor, ...]:
    """As in TensorFlow, the ends of the range get no gradient."""
    low, high = _ranges(input, input_min, input_max, axis)
    inside, low, high = _beyond(gradients, input, low, high, axis)
    return inside, creation.zeros_like(low), creation.zeros_like(high)


def quantize_and_dequantize(
    input: Any, input_min: Any, input_max: Any, signed_input: bool = True, num_bits: int = 8, range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN", name: str | None = None, narrow_range: bool = False, axis: int | None = None,
) -> Tensor:  # fmt: skip
    """Rounds to levels that are evenly spaced from zero. Every gradient passes straight through."""
    attrs = signed_input, num_bits, range_given, round_mode, narrow_range, _channel(convert_to_tensor(input), axis)
    return round_trip_v2(input, input_min, input_max, *attrs, name)


def quantize_and_dequantize_v2(
    input: Any, input_min: Any, input_max: Any, signed_input: bool = True, num_bits: int = 8, range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN", name: str | None = None, narrow_range: bool = False, axis: int | None = None,
) -> Tensor:  # fmt: skip
    """`quantize_and_dequantize`, with no gradient for inputs outside the range."""
    attrs = signed_input, num_bits, range_given, round_mode, narrow_range, _channel(convert_to_tensor(input), axis)
    return round_trip_v4(input, input_min, input_max, *attrs, name)
