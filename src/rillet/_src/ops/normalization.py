"""Batch and local response normalisation, and the moments that they rest on."""

from __future__ import annotations

from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite
from rillet._src.core.specs import merge_shapes, product
from rillet._src.core.tensor import Tensor
from rillet._src.ops import activations, arithmetic, basic, casting, creation, joining, reductions, shaping, windows

_ANY_FORMAT = (*windows.FORMATS_2D, *windows.FORMATS_3D)
_NARROW = (*dtypes.HALVES, dtypes.float32)
_STATISTICS = "y: T, batch_mean: U, batch_variance: U, reserve_space_1: U, reserve_space_2: U"
_BACKPROPS = "x_backprop: T, scale_backprop: U, offset_backprop: U"


class _Channels:
    """Moves between a batch and vectors that have an entry for each of its channels."""

    def __init__(self, x: Tensor, data_format: str) -> None:
        if len(x.shape) not in (4, 5):
            raise invalid(f"the input must have rank 4 or 5, but has shape {x.shape}.")
        self.x, self.axes = x, activations.other_axes(x, data_format)
        self.axis = activations.channel_axis(x, data_format)

    def spread(self, vector: Tensor, name: str) -> Tensor:
        return activations.per_channel(vector, self.x, self.axis, name)

    def count(self) -> Tensor:
        sizes = shaping.sizes(self.x)
        return casting.cast(product([sizes[axis] for axis in self.axes]), self.x.dtype)

    def moments(self) -> tuple[Tensor, Tensor]:
        mean = reductions.reduce_mean(self.x, self.axes)
        return mean, reductions.reduce_mean(arithmetic.square(self.x - self.spread(mean, "mean")), self.axes)

    def normalized(self, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor, epsilon: float) -> Tensor:
        # The large tensor meets one factor, which is worked out on the vectors.
        factor = self.spread(scale, "scale") * arithmetic.rsqrt(self.spread(variance, "variance") + epsilon)
        return (self.x - self.spread(mean, "mean")) * factor + self.spread(offset, "offset")


def _batch_norm(
    x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor, *,
    epsilon: float = 1e-4, exponential_avg_factor: float = 1.0, data_format: str = "NHWC", is_training: bool = True,
) -> tuple[Tensor, ...]:  # fmt: skip
    channels = _Channels(x, data_format)
    if not is_training:
        return channels.normalized(scale, offset, mean, variance, epsilon), mean, variance, mean, variance
    batch_mean, batch_variance = channels.moments()
    count = channels.count()
    running = [batch_mean, batch_variance * (count / arithmetic.maximum(count - 1, 1))]
    if exponential_avg_factor != 1:  # Otherwise the old statistics may be empty.
        for position, old in enumerate([mean, variance]):
            merge_shapes(old.spec.shape, batch_mean.spec.shape, "the shapes of the old and new statistics")
            running[position] = (1 - exponential_avg_factor) * old + exponential_avg_factor * running[position]
    return channels.normalized(scale, offset, batch_mean, batch_variance, epsilon), *running, batch_mean, batch_variance


fused_batch_norm_v1 = composite(
    "FusedBatchNorm",
    f"T, T, T, T, T -> {_STATISTICS.replace('U', 'T')}",
    T=[dtypes.float32],
    data_format=windows.FORMATS_2D,
)(_batch_norm)
fused_batch_norm_v2 = composite(
    "FusedBatchNormV2",
    f"T, U, U, U, U -> {_STATISTICS}",
    T=_NARROW,
    U=[dtypes.float32],
    data_format=windows.FORMATS_2D,
    widen=True,
)(_batch_norm)


@composite(
    "FusedBatchNormV3",
    f"T, U, U, U, U -> {_STATISTICS}, reserve_space_3: U",
    T=_NARROW,
    U=[dtypes.bfloat16, dtypes.float32],
    data_format=_ANY_FORMAT,
    widen=True,
)
def fused_batch_norm_v3(
    x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor, *,
    epsilon: float = 1e-4, exponential_avg_factor: float = 1.0, data_format: str = "NHWC", is_training: bool = True,
) -> tuple[Tensor, ...]:  # fmt: skip
    attrs: dict[str, Any] = {"epsilon": epsilon, "data_format": data_format, "is_training": is_training}
    outputs = _batch_norm(x, scale, offset, mean, variance, exponential_avg_factor=exponential_avg_factor, **attrs)
    return *outputs, basic.constant(0.0)


@fused_batch_norm_v1.gradient
@fused_batch_norm_v2.gradient
@fused_batch_norm_v3.gradient
def _batch_norm_gradient(
    grad: list[Tensor], output: list[Tensor], x: Tensor, scale: Tensor, offset: Tensor, *statistics: Tensor,
    exponential_avg_factor: float, **attrs: Any,
) -> tuple[Tensor, ...]:  # fmt: skip
    """As in TensorFlow, gradients flow only from `y`, and not to the running statistics."""
    if attrs["is_training"]:
        # Not the saved outputs: second derivatives need these as functions of `x`. Compiled code finds them once.
        statistics = _Channels(casting.cast(x, dtypes.float32), attrs["data_format"]).moments()
    vectors = [casting.cast(vector, dtypes.float32) for vector in (scale, *statistics)]
    x_grad, scale_grad, offset_grad, _, _ = fused_batch_norm_grad_v3(grad[0], x, *vectors, 0.0, **attrs)
    return x_grad, casting.cast(scale_grad, scale.dtype), casting.cast(offset_grad, scale.dtype)


def _batch_norm_grad(
    y_backprop: Tensor, x: Tensor, scale: Tensor, reserve_space_1: Tensor, reserve_space_2: Tensor, *,
    epsilon: float = 1e-4, data_format: str = "NHWC", is_training: bool = True,
) -> tuple[Tensor, ...]:  # fmt: skip
    merge_shapes(y_backprop.spec.shape, x.spec.shape, "the shapes of `y_backprop` and `x`")
    channels = _Channels(x, data_format)
    centred = x - channels.spread(reserve_space_1, "reserve_space_1")
    inverse = arithmetic.rsqrt(reserve_space_2 + epsilon)
    factor = channels.spread(scale, "scale") * channels.spread(inverse, "reserve_space_2")
    offset_backprop = reductions.reduce_sum(y_backprop, channels.axes)
    scale_backprop = reductions.reduce_sum(y_backprop * centred, channels.axes) * inverse
    if is_training:
        count = channels.count()
        slope = channels.spread(scale_backprop * inverse / count, "scale")
        y_backprop = y_backprop - channels.spread(offset_backprop / count, "offset") - centred * slope
    nothing = creation.zeros([0])
    return y_backprop * factor, scale_backprop, offset_backprop, nothing, nothing


fused_batch_norm_grad = composite(
    "FusedBatchNormGrad",
    f"T, T, T, T, T -> {_BACKPROPS.replace('U', 'T')}, reserve_space_3: T, reserve_space_4: T",
    T=[dtypes.float32],
    data_format=windows.FORMATS_2D,
)(_batch_norm_grad)
fused_batch_norm_grad_v2 = composite(
    "FusedBatchNormGradV2",
    f"T, T, float32, U, U -> {_BACKPROPS}, reserve_space_3: U, reserve_space_4: U",
    T=_NARROW,
    U=[dtypes.float32],
    data_format=windows.FORMATS_2D,
    widen=True,
)(_batch_norm_grad)


@composite(
    "FusedBatchNormGradV3",
    f"T, T, float32, U, U, U -> {_BACKPROPS}, reserve_space_4: U, reserve_space_5: U",
    T=_NARROW,
    U=[dtypes.float32],
    data_format=_ANY_FORMAT,
    widen=True,
)
def fused_batch_norm_grad_v3(
    y_backprop: Tensor, x: Tensor, scale: Tensor, reserve_space_1: Tensor, reserve_space_2: Tensor,
    reserve_space_3: Tensor, *, epsilon: float = 1e-4, data_format: str = "NHWC", is_training: bool = True,
) -> tuple[Tensor, ...]:  # fmt: skip
    inputs = y_backprop, x, scale, reserve_space_1, reserve_space_2
    return _batch_norm_grad(*inputs, epsilon=epsilon, data_format=data_format, is_training=is_training)


def fused_batch_norm(
    x: Any, scale: Any, offset: Any, mean: Any = None, variance: Any = None, epsilon: float = 0.001,
    data_format: str = "NHWC", is_training: bool = True, name: str | None = None, exponential_avg_factor: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """The normalised batch, and the new running mean and variance."""
    if (not is_training or exponential_avg_factor != 1) and (mean is None or variance is None):
        raise ValueError("fused_batch_norm: `mean` and `variance` are needed for inference and for a moving average.")
    statistics: list[Any] = [[] if vector is None else vector for vector in (mean, variance)]
    return fused_batch_norm_v3(
        x, scale, offset, *statistics, epsilon=epsilon, exponential_avg_factor=exponential_avg_factor,
        data_format=data_format, is_training=is_training, name=name,
    )[:3]  # fmt: skip


@composite("BatchNormWithGlobalNormalization", "T, T, T, T, T -> result: T", T=dtypes.FLOATS, widen=True)
def global_batch_norm(
    t: Tensor, m: Tensor, v: Tensor, beta: Tensor, gamma: Tensor, *,
    variance_epsilon: float, scale_after_normalization: bool,
) -> Tensor:  # fmt: skip
    scale = gamma if scale_after_normalization else creation.ones_like(gamma)
    return _Channels(t, "NHWC").normalized(scale, beta, m, v, variance_epsilon)


@composite(
    "BatchNormWithGlobalNormalizationGrad",
    "T, T, T, T, T -> dx: T, dm: T, dv: T, db: T, dg: T",
    T=dtypes.FLOATS,
    widen=True,
)
def global_batch_norm_grad(
    t: Tensor, m: Tensor, v: Tensor, gamma: Tensor, backprop: Tensor, *,
    variance_epsilon: float, scale_after_normalization: bool,
) -> tuple[Tensor, ...]:  # fmt: skip
    scale = gamma if scale_after_normalization else creation.ones_like(gamma)
    dx, dg, db, _, _ = _batch_norm_grad(backprop, t, scale, m, v, epsilon=variance_epsilon, is_training=False)
    dm = -db * scale * arithmetic.rsqrt(v + variance_epsilon)
    dv = -0.5 * dg * scale / (v + variance_epsilon)
    return dx, dm, dv, db, dg if scale_after_normalization else creation.zeros_like(dg)


def batch_normalization(
    x: Any, mean: Any, variance: Any, offset: Any, scale: Any, variance_epsilon: Any, name: str | None = None
) -> Tensor:
    """`(x - mean) / sqrt(variance + variance_epsilon) * scale + offset`. `scale` and `offset` may be `None`."""
    x = convert_to_tensor(x)
    factor = arithmetic.rsqrt(arithmetic.add(variance, variance_epsilon))
    if scale is not None:
        factor = factor * scale
    shift = -factor * mean if offset is None else arithmetic.subtract(offset, factor * mean)
    return arithmetic.add(x * casting.cast(factor, x.dtype), casting.cast(shift, x.dtype), name=name)


def batch_norm_with_global_normalization(
    input: Any, mean: Any, variance: Any, beta: Any, gamma: Any, variance_epsilon: Any,
    scale_after_normalization: bool, name: str | None = None,
) -> Tensor:  # fmt: skip
    """`batch_normalization`, with `gamma` used only if `scale_after_normalization` is set."""
    scale = gamma if scale_after_normalization else None
    return batch_normalization(input, mean, variance, beta, scale, variance_epsilon, name)


def _widened(x: Tensor) -> Tensor:
    return casting.cast(x, dtypes.float32) if x.dtype in dtypes.HALVES else x


def moments(
    x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and variance along `axes`. `shift` changes nothing, since the variance is taken about the mean."""
    x = convert_to_tensor(x)
    wide = _widened(x)
    mean = reductions.reduce_mean(wide, axes, keepdims=True)
    # TensorFlow stops the gradient at the mean, which leaves the first derivative right but not the second.
    variance = reductions.reduce_mean(arithmetic.square(wide - mean), axes, keepdims=keepdims)
    if not keepdims:
        mean = shaping.reshape(mean, shaping.shape(variance))
    return casting.cast(mean, x.dtype), casting.cast(variance, x.dtype)


def weighted_moments(
    x: Any, axes: Any, frequency_weights: Any, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and variance along `axes`, with each element counted `frequency_weights` times."""
    x = convert_to_tensor(x)
    wide = _widened(x)
    weights = casting.cast(frequency_weights, wide.dtype) + creation.zeros_like(wide)

    def average(values: Tensor, keepdims: bool) -> Tensor:
        total, count = (reductions.reduce_sum(v, axes, keepdims=keepdims) for v in (weights * values, weights))
        return arithmetic.divide_no_nan(total, count)

    variance = average(arithmetic.square(wide - average(wide, True)), keepdims)
    return casting.cast(average(wide, keepdims), x.dtype), casting.cast(variance, x.dtype)


def sufficient_statistics(
    x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """The count, sum and sum of squares of `x - shift` along `axes`, and `shift`."""
    x, axes = convert_to_tensor(x), list(set(axes))
    sizes = shaping.sizes(x)
    count = casting.cast(product([sizes[axis] for axis in axes]), x.dtype)
    if shift is not None:
        shift = convert_to_tensor(shift, x.dtype)
        x = x - shift
    total, squares = (reductions.reduce_sum(values, axes, keepdims=keepdims) for values in (x, arithmetic.square(x)))
    return count, total, squares, shift


def normalize_moments(
    counts: Any, mean_ss: Any, variance_ss: Any, shift: Any, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and variance, from what `sufficient_statistics` gives."""
    shifted_mean = arithmetic.divide(mean_ss, counts)
    variance = arithmetic.divide(variance_ss, counts) - arithmetic.square(shifted_mean)
    return shifted_mean if shift is None else shifted_mean + shift, variance


def _neighbourhood_sum(x: Tensor, radius: int) -> Tensor:
    """The sum over the channels within `radius` of each."""
    depth = x.spec.with_rank(4)[3]
    if radius < 0:
        raise invalid(f"`depth_radius` cannot be negative, but is {radius}.")
    if type(depth) is int:
        radius = min(radius, depth)
    padded = joining.pad(x, [[0, 0], [0, 0], [0, 0], [radius, radius]])
    return arithmetic.add_n([padded[..., start : start - 2 * radius or None] for start in range(2 * radius + 1)])


def _inverse_power(base: Tensor, beta: float) -> Tensor:
    if beta not in (0.5, 0.75):
        return base**-beta
    root = arithmetic.rsqrt(base)  # The usual exponents, at a fraction of the cost of a power.
    return root if beta == 0.5 else root * arithmetic.sqrt(root)


@composite("LRN", "T -> T", T=dtypes.FLOATS, widen=True)
def local_response_normalization(
    input: Tensor, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Tensor:
    """Divides by `(bias + alpha * s) ** beta`, where `s` sums the squares of the channels within `depth_radius`."""
    return input * _inverse_power(bias + alpha * _neighbourhood_sum(arithmetic.square(input), depth_radius), beta)


@local_response_normalization.gradient
def _lrn_gradient(grad: Tensor, output: Tensor, input: Tensor, **attrs: Any) -> Tensor:
    return lrn_grad(grad, input, output, **attrs)


@composite("LRNGrad", "T, T, T -> T", T=dtypes.FLOATS, widen=True)
def lrn_grad(
    input_grads: Tensor, input_image: Tensor, output_image: Tensor, *,
    depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5,
) -> Tensor:  # fmt: skip
    for other in input_grads, output_image:
        merge_shapes(other.spec.shape, input_image.spec.shape, "the shapes of the images and the gradients")
    base = bias + alpha * _neighbourhood_sum(arithmetic.square(input_image), depth_radius)
    through_others = _neighbourhood_sum(input_grads * output_image / base, depth_radius)
    return input_grads * _inverse_power(base, beta) - 2 * alpha * beta * input_image * through_others
