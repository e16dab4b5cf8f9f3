"""The functions of `nn` whose arguments have other names, or another order, in TensorFlow 1."""

from __future__ import annotations

from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    activations,
    basic,
    losses,
    normalization,
    patches,
    pooling,
    products,
    rearranging,
    searching,
)
from rillet._src.ops import convolution as convolving
from rillet._src.ops import dropout as dropping


def _either(**spellings: Any) -> Any:
    """The value of an argument that has an old and a new name."""
    given = [value for value in spellings.values() if value is not None]
    if len(given) > 1:
        raise ValueError(f"`{'` and `'.join(spellings)}` are names for one argument: give only one of them.")
    return given[0] if given else None


def avg_pool(
    value: Any = None, ksize: Any = None, strides: Any = None, padding: Any = None, data_format: str | None = "NHWC",
    name: str | None = None, input: Any = None,
) -> Tensor:  # fmt: skip
    return pooling.avg_pool2d(_either(value=value, input=input), ksize, strides, padding, data_format, name)


def max_pool(
    value: Any = None, ksize: Any = None, strides: Any = None, padding: Any = None, data_format: str | None = "NHWC",
    name: str | None = None, input: Any = None,
) -> Tensor:  # fmt: skip
    return pooling.max_pool2d(_either(value=value, input=input), ksize, strides, padding, data_format, name)


def max_pool_with_argmax(
    input: Any, ksize: Any, strides: Any, padding: str, data_format: str = "NHWC", Targmax: Any = None,
    name: str | None = None, output_dtype: Any = None, include_batch_in_index: bool = False,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    dtype = _either(Targmax=Targmax, output_dtype=output_dtype) or dtypes.int64
    return pooling.max_pool_with_argmax(
        input, ksize, strides, padding, data_format, dtype, include_batch_in_index, name
    )


def pool(
    input: Any, window_shape: Any, pooling_type: str, padding: str, dilation_rate: Any = None, strides: Any = None,
    name: str | None = None, data_format: str | None = None, dilations: Any = None,
) -> Tensor:  # fmt: skip
    rates = _either(dilation_rate=dilation_rate, dilations=dilations)
    return pooling.pool(input, window_shape, pooling_type, strides, padding, data_format, rates, name)


def conv1d(
    value: Any = None, filters: Any = None, stride: Any = None, padding: Any = None, use_cudnn_on_gpu: Any = None,
    data_format: str | None = None, name: str | None = None, input: Any = None, dilations: Any = None,
) -> Tensor:  # fmt: skip
    return convolving.conv1d(_either(value=value, input=input), filters, stride, padding, data_format, dilations, name)


def conv2d(
    input: Any, filter: Any = None, strides: Any = None, padding: Any = None, use_cudnn_on_gpu: bool = True,
    data_format: str | None = "NHWC", dilations: Any = None, name: str | None = None, filters: Any = None,
) -> Tensor:  # fmt: skip
    filters = _either(filter=filter, filters=filters)
    return convolving.conv2d(input, filters, strides, padding, data_format, dilations, name)


def conv3d(
    input: Any, filter: Any = None, strides: Any = None, padding: Any = None, data_format: str | None = "NDHWC",
    dilations: Any = None, name: str | None = None, filters: Any = None,
) -> Tensor:  # fmt: skip
    filters = _either(filter=filter, filters=filters)
    return convolving.conv3d(input, filters, strides, padding, data_format, dilations, name)


def convolution(
    input: Any, filter: Any = None, padding: Any = None, strides: Any = None, dilation_rate: Any = None,
    name: str | None = None, data_format: str | None = None, filters: Any = None, dilations: Any = None,
) -> Tensor:  # fmt: skip
    filters, rates = _either(filter=filter, filters=filters), _either(dilation_rate=dilation_rate, dilations=dilations)
    return convolving.convolution(input, filters, strides, padding, data_format, rates, name)


def conv2d_backprop_input(
    input_sizes: Any, filter: Any = None, out_backprop: Any = None, strides: Any = None, padding: Any = None,
    use_cudnn_on_gpu: bool = True, data_format: str = "NHWC", dilations: Any = None, name: str | None = None,
    filters: Any = None,
) -> Tensor:  # fmt: skip
    filters = _either(filter=filter, filters=filters)
    return convolving.conv2d_transpose(
        out_backprop, filters, input_sizes, strides, padding, data_format, dilations, name
    )


def conv2d_transpose(
    value: Any = None, filter: Any = None, output_shape: Any = None, strides: Any = None, padding: Any = "SAME",
    data_format: str = "NHWC", name: str | None = None, input: Any = None, filters: Any = None, dilations: Any = None,
) -> Tensor:  # fmt: skip
    inputs = _either(value=value, input=input), _either(filter=filter, filters=filters)
    return convolving.conv2d_transpose(*inputs, output_shape, strides, padding, data_format, dilations, name)


def conv3d_transpose(
    value: Any = None, filter: Any = None, output_shape: Any = None, strides: Any = None, padding: Any = "SAME",
    data_format: str = "NDHWC", name: str | None = None, input: Any = None, filters: Any = None, dilations: Any = None,
) -> Tensor:  # fmt: skip
    inputs = _either(value=value, input=input), _either(filter=filter, filters=filters)
    return convolving.conv3d_transpose(*inputs, output_shape, strides, padding, data_format, dilations, name)


def depthwise_conv2d(
    input: Any, filter: Any, strides: Any, padding: Any, rate: Any = None, name: str | None = None,
    data_format: str | None = None, dilations: Any = None,
) -> Tensor:  # fmt: skip
    rates = _either(rate=rate, dilations=dilations)
    return convolving.depthwise_conv2d(input, filter, strides, padding, data_format, rates, name)


def separable_conv2d(
    input: Any, depthwise_filter: Any, pointwise_filter: Any, strides: Any, padding: Any, rate: Any = None,
    name: str | None = None, data_format: str | None = None, dilations: Any = None,
) -> Tensor:  # fmt: skip
    filters, rates = (depthwise_filter, pointwise_filter), _either(rate=rate, dilations=dilations)
    return convolving.separable_conv2d(input, *filters, strides, padding, data_format, rates, name)


def dilation2d(
    input: Any, filter: Any = None, strides: Any = None, rates: Any = None, padding: Any = None,
    name: str | None = None, filters: Any = None, dilations: Any = None,
) -> Tensor:  # fmt: skip
    filters, rates = _either(filter=filter, filters=filters), _either(rates=rates, dilations=dilations)
    return patches.dilation2d(input, filters, strides, padding, "NHWC", rates, name)


def erosion2d(value: Any, kernel: Any, strides: Any, rates: Any, padding: str, name: str | None = None) -> Tensor:
    return patches.erosion2d(value, kernel, strides, padding, "NHWC", rates, name)


def crelu(features: Any, name: str | None = None, axis: Any = -1) -> Tensor:
    return activations.crelu(features, axis, name)


def softmax(logits: Any, axis: Any = None, name: str | None = None, dim: Any = None) -> Tensor:
    return activations.softmax(logits, _either(axis=axis, dim=dim), name)


def log_softmax(logits: Any, axis: Any = None, name: str | None = None, dim: Any = None) -> Tensor:
    return activations.log_softmax(logits, _either(axis=axis, dim=dim), name)


def xw_plus_b(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    """`matmul(x, weights) + biases`."""
    return activations.bias_add(products.matmul(x, weights), biases, name=name)


def relu_layer(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    """`relu(matmul(x, weights) + biases)`."""
    return activations.relu(xw_plus_b(x, weights, biases), name)


def dropout(
    x: Any, keep_prob: Any = None, noise_shape: Any = None, seed: int | None = None, name: str | None = None,
    rate: Any = None,
) -> Tensor:  # fmt: skip
    chance = _either(keep_prob=keep_prob, rate=rate)
    return dropping.dropout(x, chance if keep_prob is None else 1 - chance, noise_shape, seed, name)


def moments(
    x: Any, axes: Any, shift: Any = None, name: str | None = None, keep_dims: Any = None, keepdims: Any = None
) -> tuple[Tensor, Tensor]:
    return normalization.moments(x, axes, shift, bool(_either(keep_dims=keep_dims, keepdims=keepdims)), name)


def weighted_moments(
    x: Any, axes: Any, frequency_weights: Any, name: str | None = None, keep_dims: Any = None, keepdims: Any = None
) -> tuple[Tensor, Tensor]:
    keep = bool(_either(keep_dims=keep_dims, keepdims=keepdims))
    return normalization.weighted_moments(x, axes, frequency_weights, keep, name)


def sufficient_statistics(
    x: Any, axes: Any, shift: Any = None, keep_dims: Any = None, name: str | None = None, keepdims: Any = None
) -> tuple[Any, ...]:
    keep = bool(_either(keep_dims=keep_dims, keepdims=keepdims))
    return normalization.sufficient_statistics(x, axes, shift, keep, name)


def batch_norm_with_global_normalization(
    t: Any = None, m: Any = None, v: Any = None, beta: Any = None, gamma: Any = None, variance_epsilon: Any = None,
    scale_after_normalization: Any = None, name: str | None = None, input: Any = None, mean: Any = None,
    variance: Any = None,
) -> Tensor:  # fmt: skip
    inputs = _either(t=t, input=input), _either(m=m, mean=mean), _either(v=v, variance=variance), beta, gamma
    return normalization.batch_norm_with_global_normalization(
        *inputs, variance_epsilon, scale_after_normalization, name
    )


def softmax_cross_entropy_with_logits_v2(
    labels: Any, logits: Any, axis: Any = None, name: str | None = None, dim: Any = None
) -> Tensor:
    axis = _either(axis=axis, dim=dim)
    return losses.softmax_cross_entropy_with_logits(labels, logits, -1 if axis is None else axis, name)


def softmax_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, dim: int = -1, name: str | None = None, axis: Any = None
) -> Tensor:
    """The cross entropy, with no gradient for the labels."""
    labels = None if labels is None else basic.stop_gradient(labels)
    return softmax_cross_entropy_with_logits_v2(labels, logits, axis, name, None if dim == -1 else dim)


def weighted_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, pos_weight: Any = None, name: str | None = None, targets: Any = None
) -> Tensor:
    return losses.weighted_cross_entropy_with_logits(_either(labels=labels, targets=targets), logits, pos_weight, name)


def in_top_k(predictions: Any, targets: Any, k: Any, name: str | None = None) -> Tensor:
    return searching.in_top_k(targets, predictions, k, name)


def depth_to_space(input: Any, block_size: int, name: str | None = None, data_format: str = "NHWC") -> Tensor:
    return rearranging.depth_to_space(input, block_size, data_format, name)


def space_to_depth(input: Any, block_size: int, name: str | None = None, data_format: str = "NHWC") -> Tensor:
    return rearranging.space_to_depth(input, block_size, data_format, name)


def space_to_batch(
    input: Any, paddings: Any, block_size: Any = None, name: str | None = None, block_shape: Any = None
) -> Tensor:
    return rearranging.space_to_batch_2d(input, paddings, _either(block_size=block_size, block_shape=block_shape), name)
