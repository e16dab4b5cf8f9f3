"""The public pooling functions, and the ops that are other spellings of the core ones."""

from __future__ import annotations

from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.op import composite
from rillet._src.core.tensor import Tensor
from rillet._src.ops import basic, patches, reductions, shaping, windows
from rillet._src.ops import pooling_kernels as kernels

_V2: dict[str, Any] = {"T": dtypes.REALS, "padding": windows.PADDINGS, "data_format": windows.FORMATS_2D}


def _window(ksize: Tensor, strides: Tensor, padding: str, data_format: str) -> dict[str, Any]:
    sizes, steps = (basic.static_value(value).ravel().tolist() for value in (ksize, strides))
    return {"ksize": sizes, **windows.attributes(steps, padding, data_format)}


@composite("MaxPoolV2", "T, int32, int32 -> T", **_V2)
def max_pool_v2(input: Tensor, ksize: Tensor, strides: Tensor, *, padding: str, data_format: str = "NHWC") -> Tensor:
    return max_pool2d(input, **_window(ksize, strides, padding, data_format))


@composite("MaxPoolGradV2", "T, T, T, int32, int32 -> T", **_V2)
def max_pool_grad_v2(
    orig_input: Tensor, orig_output: Tensor, grad: Tensor, ksize: Tensor, strides: Tensor, *,
    padding: str, data_format: str = "NHWC",
) -> Tensor:  # fmt: skip
    return kernels.max_pool_grad(orig_input, orig_output, grad, **_window(ksize, strides, padding, data_format))


@composite("MaxPoolGradGradV2", "T, T, T, int32, int32 -> T", **_V2)
def max_pool_grad_grad_v2(
    orig_input: Tensor, orig_output: Tensor, grad: Tensor, ksize: Tensor, strides: Tensor, *,
    padding: str, data_format: str = "NHWC",
) -> Tensor:  # fmt: skip
    return kernels.max_pool_grad_grad(orig_input, orig_output, grad, **_window(ksize, strides, padding, data_format))


def _pool(
    kind: str, count: int | None, input: Any, ksize: Any, strides: Any, padding: Any, data_format: str | None,
    name: str | None,
) -> Tensor:  # fmt: skip
    input, first = convert_to_tensor(input), windows.starts_with_channels(data_format)
    if count is None:
        count = (input.shape.rank or len(data_format or "")) - 2
    if count not in (1, 2, 3):
        raise ValueError(f"Pooling needs an input with 1 to 3 spatial axes, but got shape {input.shape}.")
    ksize, strides = windows.per_axis(ksize, count, first, "ksize"), windows.per_axis(strides, count, first, "strides")
    if count == 1:
        if isinstance(padding, list | tuple):
            padding = windows.with_height(padding, first, (0, 0))
        ksize, strides = windows.with_height(ksize, first), windows.with_height(strides, first)
        image = shaping.expand_dims(input, 1 + first)
        return shaping.squeeze(_pool(kind, 2, image, ksize, strides, padding, data_format, name), [1 + first])
    if kind == "MAX" and count == 2 and not first and ksize[:3] == strides[:3] == (1, 1, 1) and ksize[3] > 1:
        # Pooling across channels. They trade places with the columns.
        window, steps = (1, 1, ksize[3], 1), (1, 1, strides[3], 1)
        pooled = _pool(kind, 2, shaping.transpose(input, [0, 1, 3, 2]), window, steps, padding, None, name)
        return shaping.transpose(pooled, [0, 1, 3, 2])
    if count == 2:
        op, formats = kernels.max_pool if kind == "MAX" else kernels.avg_pool, windows.FORMATS_2D
    else:
        op, formats = kernels.max_pool_3d if kind == "MAX" else kernels.avg_pool_3d, windows.FORMATS_3D
    attrs = windows.padding_attributes(padding)
    return op(input, ksize=ksize, strides=strides, data_format=formats[first], name=name, **attrs)


def max_pool(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """The maximum of each window, over as many spatial axes as the input has."""
    return _pool("MAX", None, input, ksize, strides, padding, data_format, name)


def max_pool1d(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str | None = "NWC", name: str | None = None
) -> Tensor:
    """The maximum of each window of a batch of sequences."""
    return _pool("MAX", 1, input, ksize, strides, padding, data_format, name)


def max_pool2d(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str | None = "NHWC", name: str | None = None
) -> Tensor:
    """The maximum of each window of a batch of images."""
    return _pool("MAX", 2, input, ksize, strides, padding, data_format, name)


def max_pool3d(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str | None = "NDHWC", name: str | None = None
) -> Tensor:
    """The maximum of each window of a batch of volumes."""
    return _pool("MAX", 3, input, ksize, strides, padding, data_format, name)


def avg_pool(
    input: Any, ksize: Any, strides: Any, padding: str, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """The mean of each window, padding left out, over as many spatial axes as the input has."""
    return _pool("AVG", None, input, ksize, strides, padding, data_format, name)


def avg_pool1d(
    input: Any, ksize: Any, strides: Any, padding: str, data_format: str | None = "NWC", name: str | None = None
) -> Tensor:
    """The mean of each window of a batch of sequences."""
    return _pool("AVG", 1, input, ksize, strides, padding, data_format, name)


def avg_pool2d(
    input: Any, ksize: Any, strides: Any, padding: str, data_format: str | None = "NHWC", name: str | None = None
) -> Tensor:
    """The mean of each window of a batch of images."""
    return _pool("AVG", 2, input, ksize, strides, padding, data_format, name)


def avg_pool3d(
    input: Any, ksize: Any, strides: Any, padding: str, data_format: str | None = "NDHWC", name: str | None = None
) -> Tensor:
    """The mean of each window of a batch of volumes."""
    return _pool("AVG", 3, input, ksize, strides, padding, data_format, name)


def pool(
    input: Any, window_shape: Any, pooling_type: str, strides: Any = None, padding: str = "VALID",
    data_format: str | None = None, dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """Maximum or average pooling, with a window whose taps may be `dilations` apart."""
    if pooling_type not in ("MAX", "AVG"):
        raise ValueError(f"pool: `pooling_type` must be 'MAX' or 'AVG', but is {pooling_type!r}.")
    count = len(window_shape)
    rates = windows.per_axis(dilations, count, False, "dilations")
    if set(rates) == {1}:
        return _pool(pooling_type, count, input, window_shape, strides, padding, data_format, name)
    if padding != "VALID":
        raise ValueError(f"pool: with dilations {dilations}, `padding` must be 'VALID', but is {padding!r}.")
    input, first = convert_to_tensor(input), windows.starts_with_channels(data_format)
    if first:
        input = shaping.transpose(input, [0, *range(2, count + 2), 1])
    steps = windows.per_axis(strides, count, False, "strides")
    reduce = reductions.reduce_max if pooling_type == "MAX" else reductions.reduce_mean
    output = reduce(patches.gather_windows(input, (1, *window_shape, 1), steps, rates, padding), range(-1 - count, -1))
    return shaping.transpose(output, [0, count + 1, *range(1, count + 1)]) if first else output


def max_pool_with_argmax(
    input: Any, ksize: Any, strides: Any, padding: str, data_format: str = "NHWC", output_dtype: Any = dtypes.int64,
    include_batch_in_index: bool = False, name: str | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The maximum of each window, and its position in the flattened image or batch."""
    if data_format != "NHWC":
        raise ValueError(f"max_pool_with_argmax: `data_format` must be 'NHWC', but is {data_format!r}.")
    return kernels.max_pool_with_argmax(
        input, ksize=windows.per_axis(ksize, 2, False, "ksize"), strides=windows.per_axis(strides, 2, False, "strides"),
        padding=padding, Targmax=output_dtype, include_batch_in_index=include_batch_in_index, name=name,
    )  # fmt: skip
