"""Activation functions, and adding a bias."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.context import PLAIN, current
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.elementwise import LARGE, NATIVE, same_shape
from rillet._src.core.errors import invalid
from rillet._src.core.kernels import QUIET
from rillet._src.core.op import Op, composite, kernel
from rillet._src.core.overloads import overloadable
from rillet._src.core.specs import Array, merge, merge_shapes, normalize_axis
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.ops import arithmetic, basic, casting, joining, logic, reductions, shaping, transcendental, windows

_ACTIVATION = "T -> activations: T"
_BACKPROP = "T, T -> backprops: T"
_SELU_SCALE = 1.0507009873554805
_SELU_LIMIT = 1.7580993408473768  # How far below zero it goes.


def _is_small(x: Any) -> bool:
    """Whether NumPy may be called directly, since dispatch would cost more than the op."""
    return (
        type(x) is EagerTensor
        and (x.dtype is dtypes.float32 or x.dtype is dtypes.float64)
        and x.array.ndim > 0
        and 0 < x.array.size < LARGE
        and current.get().direct
    )


def _noted(op: Op, array: Array, *inputs: Tensor) -> Tensor:
    """The result of a small op."""
    result = EagerTensor(array, inputs[0].dtype)
    return op.recorded(result, *inputs) if current.get().tapes else result


def _check_alike(gradients: Tensor, values: Tensor) -> None:
    if gradients.spec.dims is not None and values.spec.dims is not None:
        merge_shapes(gradients.spec.shape, values.spec.shape, "the shapes of the gradients and the values")


@kernel("Relu", _ACTIVATION, T=dtypes.REALS, shape=same_shape, widen=True)
def relu_op(features: Array) -> Array:
    return np.maximum(features, 0)


@relu_op.gradient
def _relu_gradient(grad: Any, output: Any, features: Tensor) -> Tensor:
    is_eager = type(grad) is type(output) is EagerTensor and current.get() is PLAIN
    if is_eager and grad.array.shape == output.array.shape:
        if "ReluGrad" in NATIVE and (result := NATIVE["ReluGrad"](grad, output)) is not None:
            return result
        if _is_small(grad):
            # Masking the bits is several times as quick as `where`, whose branches cannot be predicted.
            bits = grad.array.view(f"i{grad.array.itemsize}")
            return EagerTensor((bits * (output.array > 0)).view(grad.array.dtype), grad.dtype)
    return relu_grad(grad, output)  # From the output, so that the input need not be stored.


@composite("ReluGrad", _BACKPROP, T=dtypes.REALS)
def relu_grad(gradients: Tensor, features: Tensor) -> Tensor:
    _check_alike(gradients, features)
    return logic.select(features > 0, gradients, 0)


@overloadable
def relu(features: Any, name: str | None = None) -> Tensor:
    """`max(features, 0)`."""
    native = type(features) is EagerTensor and (scope := current.get()).direct and NATIVE.get("Relu")
    if native and (result := native(features, features)) is not None:
        return relu_op.recorded(result, features) if scope.tapes else result
    if _is_small(features):
        return _noted(relu_op, np.maximum(features.array, 0.0), features)
    return relu_op(features, name=name)


@composite("Relu6", _ACTIVATION, T=dtypes.REALS)
def relu6(features: Tensor) -> Tensor:
    """`features`, clipped to [0, 6]."""
    return arithmetic.minimum(relu(features), 6)


@relu6.gradient
def _relu6_gradient(grad: Tensor, output: Tensor, features: Tensor) -> Tensor:
    return relu6_grad(grad, output)


@composite("Relu6Grad", _BACKPROP, T=dtypes.REALS)
def relu6_grad(gradients: Tensor, features: Tensor) -> Tensor:
    _check_alike(gradients, features)
    return logic.select((features > 0) & (features < 6), gradients, 0)


@composite("LeakyRelu", _ACTIVATION, T=dtypes.FLOATS)
def leaky_relu_op(features: Tensor, *, alpha: float = 0.2) -> Tensor:
    return logic.select(features > 0, features, features * alpha)


@leaky_relu_op.gradient
def _leaky_relu_gradient(grad: Tensor, output: Tensor, features: Tensor, *, alpha: float) -> Tensor:
    return leaky_relu_grad(grad, output if alpha > 0 else features, alpha=alpha)


@composite("LeakyReluGrad", _BACKPROP, T=dtypes.FLOATS)
def leaky_relu_grad(gradients: Tensor, features: Tensor, *, alpha: float = 0.2) -> Tensor:
    _check_alike(gradients, features)
    return logic.select(features > 0, gradients, gradients * alpha)


@overloadable
def leaky_relu(features: Any, alpha: Any = 0.2, name: str | None = None) -> Tensor:
    """`features` where positive, and `alpha * features` elsewhere. Integers become float32."""
    features = convert_to_tensor(features)
    if features.dtype.is_integer:
        features = casting.cast(features, dtypes.float32)
    return leaky_relu_op(features, alpha=float(alpha), name=name)


@composite("Elu", _ACTIVATION, T=dtypes.FLOATS, widen=True)
def elu(features: Tensor) -> Tensor:
    """`features` where positive, and `exp(features) - 1` elsewhere."""
    return logic.select(features < 0, transcendental.expm1(features), features)


@elu.gradient
def _elu_gradient(grad: Tensor, output: Tensor, features: Tensor) -> Tensor:
    return elu_grad(grad, output)


@composite("EluGrad", _BACKPROP, T=dtypes.FLOATS, widen=True)
def elu_grad(gradients: Tensor, outputs: Tensor) -> Tensor:
    _check_alike(gradients, outputs)
    return logic.select(outputs < 0, gradients * (outputs + 1), gradients)


@composite("Selu", _ACTIVATION, T=dtypes.FLOATS, widen=True)
def selu(features: Tensor) -> Tensor:
    """`elu`, scaled so that activations keep zero mean and unit variance."""
    return logic.select(features < 0, _SELU_LIMIT * transcendental.expm1(features), _SELU_SCALE * features)


@selu.gradient
def _selu_gradient(grad: Tensor, output: Tensor, features: Tensor) -> Tensor:
    return selu_grad(grad, output)


@composite("SeluGrad", _BACKPROP, T=dtypes.FLOATS, widen=True)
def selu_grad(gradients: Tensor, outputs: Tensor) -> Tensor:
    _check_alike(gradients, outputs)
    return gradients * logic.select(outputs < 0, outputs + _SELU_LIMIT, _SELU_SCALE)


@composite("Softplus", _ACTIVATION, T=dtypes.FLOATS, widen=True)
def softplus(features: Tensor) -> Tensor:
    """`log(exp(features) + 1)`, without overflow."""
    return relu(features) + transcendental.log1p(transcendental.exp(-abs(features)))


@softplus.gradient
def _softplus_gradient(grad: Tensor, output: Tensor, features: Tensor) -> Tensor:
    return softplus_grad(grad, features)


@composite("SoftplusGrad", _BACKPROP, T=dtypes.FLOATS, widen=True)
def softplus_grad(gradients: Tensor, features: Tensor) -> Tensor:
    _check_alike(gradients, features)
    return gradients * transcendental.sigmoid(features)


@composite("Softsign", _ACTIVATION, T=dtypes.FLOATS, widen=True)
def softsign(features: Tensor) -> Tensor:
    """Squashes `features` smoothly into (-1, 1)."""
    return features / (1 + abs(features))


@softsign.gradient
def _softsign_gradient(grad: Tensor, output: Tensor, features: Tensor) -> Tensor:
    return softsign_grad(grad, features)


@composite("SoftsignGrad", _BACKPROP, T=dtypes.FLOATS, widen=True)
def softsign_grad(gradients: Tensor, features: Tensor) -> Tensor:
    _check_alike(gradients, features)
    return gradients / arithmetic.square(1 + abs(features))


@overloadable
def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Tensor:
    """`features` times its standard normal distribution function, or times the usual `tanh` estimate of that."""
    x = convert_to_tensor(features)
    if not x.dtype.is_floating:
        raise ValueError(f"gelu: `features` must be floating point, but is {x.dtype.name}.")
    if approximate:
        twice = 1 + transcendental.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x)))
    else:
        twice = transcendental.erfc(x * -math.sqrt(0.5))
    return arithmetic.multiply(0.5 * x, twice, name=name)


@overloadable
def silu(features: Any, beta: Any = 1.0) -> Tensor:
    """`features * sigmoid(beta * features)`, also called swish."""
    x = convert_to_tensor(features)
    if isinstance(beta, int | float):
        return x * transcendental.sigmoid(x if beta == 1 else x * beta)
    return x * transcendental.sigmoid(x * casting.cast(beta, x.dtype))


def crelu(features: Any, axis: Any = -1, name: str | None = None) -> Tensor:
    """The positive and the negative parts of `features`, side by side along `axis`."""
    x = convert_to_tensor(features)
    return relu(joining.concat([x, -x], axis), name)


def row_sum(x: Tensor) -> Tensor:
    return reductions.reduce_sum(x, -1, keepdims=True)


def row_max(logits: Tensor) -> Tensor:
    if logits.shape.rank == 0:
        raise invalid("the logits must have at least one axis, but are a scalar.")
    return reductions.reduce_max(logits, -1, keepdims=True)


@composite("Softmax", "T -> softmax: T", T=dtypes.FLOATS, widen=True)
def softmax_op(logits: Tensor) -> Tensor:
    weights = transcendental.exp(logits - row_max(logits))
    return weights / row_sum(weights)


@softmax_op.gradient
def softmax_gradient(grad: Tensor, output: Tensor, logits: Tensor) -> Tensor:
    return (grad - row_sum(grad * output)) * output


@composite("LogSoftmax", "T -> logsoftmax: T", T=dtypes.FLOATS, widen=True)
def log_softmax_op(logits: Tensor) -> Tensor:
    shifted = logits - row_max(logits)
    return shifted - transcendental.log(row_sum(transcendental.exp(shifted)))


@log_softmax_op.gradient
def _log_softmax_gradient(grad: Tensor, output: Tensor, logits: Tensor) -> Tensor:
    return grad - row_sum(grad) * transcendental.exp(output)


def _small_softmax(logits: Array) -> Array:
    weights = np.exp(logits - np.maximum.reduce(logits, -1, keepdims=True))
    weights /= np.add.reduce(weights, -1, keepdims=True)
    return weights


def _small_log_softmax(logits: Array) -> Array:
    shifted = logits - np.maximum.reduce(logits, -1, keepdims=True)
    shifted -= np.log(np.add.reduce(np.exp(shifted), -1, keepdims=True))
    return shifted


def _along(op: Op, logits: Any, axis: Any, name: str | None) -> Tensor:
    """Applies an op that works on the last axis to any axis."""
    if axis is None or (type(axis) is int and axis == -1):
        return op(logits, name=name)
    logits = convert_to_tensor(logits)
    swap = swapper(logits, axis)
    return swap(op(swap(logits), name=name))


def swapper(x: Tensor, axis: Any) -> Callable[[Tensor], Tensor]:
    """A function that exchanges `axis` with the last one."""
    order = list(range(len(x.shape)))
    axis = normalize_axis(basic.static_value(axis), len(order))
    if axis == order[-1]:
        return lambda value: value
    order[axis], order[-1] = order[-1], order[axis]
    return lambda value: shaping.transpose(value, order)


@overloadable
def softmax(logits: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """`exp(logits)`, scaled to sum to one along `axis`, by default the last."""
    if (axis is None or (type(axis) is int and axis == -1)) and _is_small(logits):
        return _noted(softmax_op, QUIET.copy().run(_small_softmax, logits.array), logits)
    return _along(softmax_op, logits, axis, name)


def log_softmax(logits: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """`log(softmax(logits, axis))`, without overflow."""
    if (axis is None or (type(axis) is int and axis == -1)) and _is_small(logits):
        return _noted(log_softmax_op, QUIET.copy().run(_small_log_softmax, logits.array), logits)
    return _along(log_softmax_op, logits, axis, name)


def channel_axis(x: Tensor, data_format: str) -> int:
    if len(x.shape) < 2:
        raise invalid(f"the input must have at least 2 axes, but has shape {x.shape}.")
    return 1 if windows.is_channels_first(data_format) else len(x.shape) - 1


def other_axes(x: Tensor, data_format: str) -> list[int]:
    """All but the channel axis."""
    channel = channel_axis(x, data_format)
    return [axis for axis in range(len(x.shape)) if axis != channel]


def per_channel(vector: Tensor, x: Tensor, axis: int, name: str) -> Tensor:
    """A vector with an entry for each index of an axis of `x`, shaped to broadcast against it."""
    merge(vector.spec.with_rank(1, f"`{name}`")[0], x.spec.shape[axis], f"the length of `{name}` and the channels")
    for _ in range(len(x.shape) - 1 - axis):
        vector = shaping.expand_dims(vector, -1)
    return vector


@composite("BiasAdd", "T, T -> T", T=dtypes.NUMBERS, data_format=windows.FORMATS_2D)
def bias_add_op(value: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    return value + per_channel(bias, value, channel_axis(value, data_format), "bias")


@bias_add_op.gradient
def _bias_add_gradient(grad: Tensor, output: Tensor, value: Tensor, bias: Tensor, *, data_format: str) -> Any:
    return grad, lambda: bias_add_grad(grad, data_format=data_format)


@composite("BiasAddV1", "T, T -> T", T=dtypes.NUMBERS)
def bias_add_v1(value: Tensor, bias: Tensor) -> Tensor:
    return bias_add_op(value, bias)


@composite("BiasAddGrad", "T -> T", T=dtypes.NUMBERS, data_format=windows.FORMATS_2D)
def bias_add_grad(out_backprop: Tensor, *, data_format: str = "NHWC") -> Tensor:
    return reductions.reduce_sum(out_backprop, other_axes(out_backprop, data_format))


def bias_add(value: Any, bias: Any, data_format: str | None = None, name: str | None = None) -> Tensor:
    """Adds a vector along the channel axis: the last, or the second if `data_format` starts with "NC"."""
    if data_format is not None and not windows.is_channels_first(data_format):
        if not (data_format.startswith("N") and data_format.endswith("C")):
            raise ValueError(f"bias_add: `data_format` must be like 'N...C' or 'NC...', but is {data_format!r}.")
        data_format = None
    if data_format is None and _is_small(value) and type(bias) is EagerTensor and bias.dtype is value.dtype:
        shape = value.array.shape
        if len(shape) > 1 and bias.array.shape == shape[-1:]:
            return _noted(bias_add_op, QUIET.copy().run(operator.add, value.array, bias.array), value, bias)
    return bias_add_op(value, bias, data_format="NCHW" if data_format else "NHWC", name=name)
