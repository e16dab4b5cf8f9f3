"""The fused ops that TensorFlow's graph optimisers write. Here they come apart again: the compiler does the fusing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.attributes import Ints, Strs
from rillet._src.core.errors import UnimplementedError, invalid
from rillet._src.core.op import composite
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    activations,
    casting,
    catalog,
    image_resizing,
    joining,
    normalization,
    products,
    transcendental,
    windows,
)
from rillet._src.ops import convolution_kernels as kernels

_MIRRORED: dict[str, Any] = {"T": dtypes.FLOATS, "mode": ["REFLECT", "SYMMETRIC"], "padding": windows.PADDINGS}
_CHAINED = [
    "Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Elu", "Exp", "Expm1", "Floor",
    "Inv", "Log", "Log1p", "Neg", "Reciprocal", "Relu", "Relu6", "Rint", "Round", "Rsqrt", "Selu", "Sigmoid", "Sin",
    "Sinh", "Sqrt", "Square", "Tan", "Tanh",
]  # fmt: skip


@composite("FusedPadConv2D", "T, int32, T -> T", **_MIRRORED)
def pad_conv2d(input: Tensor, paddings: Tensor, filter: Tensor, *, mode: str, strides: Ints, padding: str) -> Tensor:
    return kernels.PLANAR.forward(joining.mirror_pad(input, paddings, mode=mode), filter, strides, padding)


@composite("FusedResizeAndPadConv2D", "T, int32, int32, T -> T", **_MIRRORED)
def resize_pad_conv2d(
    input: Tensor, size: Tensor, paddings: Tensor, filter: Tensor, *,
    resize_align_corners: bool = False, mode: str, strides: Ints, padding: str,
) -> Tensor:  # fmt: skip
    resized = image_resizing.resize_bilinear(input, size, align_corners=resize_align_corners)
    return pad_conv2d(casting.cast(resized, input.dtype), paddings, filter, mode, strides, padding)


@composite("_UnaryOpsComposition", "T -> y: T", T=dtypes.FLOATS)
def unary_chain(x: Tensor, *, op_names: Strs) -> Tensor:
    for name in op_names:
        if name not in _CHAINED:
            raise UnimplementedError.of(f"`op_names` holds {name!r}, but may hold only {', '.join(_CHAINED)}.")
        x = catalog.require(name)(x)
    return x


def _epilogue(
    x: Tensor, args: list[Tensor], fused_ops: Strs, data_format: str, epsilon: float, leakyrelu_alpha: float
) -> Tensor:
    inference = {"epsilon": epsilon, "data_format": data_format, "is_training": False}
    # Each step, with the number of `args` that it takes.
    steps: dict[str, tuple[int, Callable[..., Tensor]]] = {
        "BiasAdd": (1, lambda x, bias: activations.bias_add(x, bias, data_format)),
        "FusedBatchNorm": (4, lambda *inputs: normalization.fused_batch_norm_v3(*inputs, **inference)[0]),
        "Add": (1, lambda x, other: x + other),
        "Relu": (0, activations.relu),
        "Relu6": (0, activations.relu6),
        "Elu": (0, activations.elu),
        "LeakyRelu": (0, lambda x: activations.leaky_relu(x, leakyrelu_alpha)),
        "Prelu": (1, lambda x, slope: activations.relu(x) - slope * activations.relu(-x)),
        "Tanh": (0, transcendental.tanh),
        "Sigmoid": (0, transcendental.sigmoid),
        "GeluExact": (0, activations.gelu),
        "GeluApproximate": (0, lambda x: activations.gelu(x, approximate=True)),
    }
    if not set(fused_ops) <= set(steps):
        raise UnimplementedError.of(f"`fused_ops` is {list(fused_ops)}, but may hold only {', '.join(steps)}.")
    if sum(steps[name][0] for name in fused_ops) != len(args):
        raise invalid(f"{len(args)} extra inputs do not suit the steps {list(fused_ops)}.")
    for count, step in map(steps.__getitem__, fused_ops):
        x, args = step(x, *args[:count]), args[count:]
    return x


@composite(
    "_FusedConv2D",
    "T, T, *TArgs, num_host_args*float32 -> T",
    T=dtypes.FLOATS,
    filter_format=["HWIO"],
    ignores=["use_cudnn_on_gpu"],
)
def fused_conv2d(
    input: Tensor, filter: Tensor, args: list[Tensor], host_args: list[Tensor], *,
    num_args: int, num_host_args: int = 0, strides: Ints, padding: str, explicit_paddings: Ints = (),
    data_format: str = "NHWC", filter_format: str = "HWIO", dilations: Ints = (1,) * 4, fused_ops: Strs = (),
    epsilon: float = 1e-4, leakyrelu_alpha: float = 0.2,
) -> Tensor:  # fmt: skip
    if host_args:
        raise UnimplementedError.of("`host_args`, the scales of a quantised convolution, must be empty.")
    output = kernels.PLANAR.forward(input, filter, strides, padding, explicit_paddings, data_format, dilations)
    return _epilogue(output, args, fused_ops, data_format, epsilon, leakyrelu_alpha)


@composite("_FusedDepthwiseConv2dNative", "T, T, num_args*T -> T", T=dtypes.FLOATS)
def fused_depthwise_conv2d(
    input: Tensor, filter: Tensor, args: list[Tensor], *,
    strides: Ints, padding: str, data_format: str = "NHWC", dilations: Ints = (1,) * 4, fused_ops: Strs = (),
    epsilon: float = 1e-4, leakyrelu_alpha: float = 0.2,
) -> Tensor:  # fmt: skip
    window = {"strides": strides, "padding": padding, "data_format": data_format, "dilations": dilations}
    output = catalog.require("DepthwiseConv2dNative")(input, filter, **window)
    return _epilogue(output, args, fused_ops, data_format, epsilon, leakyrelu_alpha)


@composite("_FusedMatMul", "T, T, num_args*T -> product: T", T=dtypes.FLOATS)
def fused_matmul(
    a: Tensor, b: Tensor, args: list[Tensor], *,
    transpose_a: bool = False, transpose_b: bool = False, fused_ops: Strs = (), epsilon: float = 1e-4,
    leakyrelu_alpha: float = 0.2,
) -> Tensor:  # fmt: skip
    return _epilogue(products.matmul(a, b, transpose_a, transpose_b), args, fused_ops, "NHWC", epsilon, leakyrelu_alpha)
