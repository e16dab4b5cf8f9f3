"""Ops that translate axes and sizes between data formats."""

from __future__ import annotations

import operator

from rillet._src.core import dtypes
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite
from rillet._src.core.tensor import Tensor
from rillet._src.ops import basic, gathering, joining


def _check_formats(source: str, target: str) -> None:
    if len(source) not in (4, 5) or len(set(source)) != len(source) or sorted(source) != sorted(target):
        raise invalid(f"the formats must be orders of the same 4 or 5 letters, but are {source!r} and {target!r}.")


@composite("DataFormatDimMap", "T -> y: T", T=dtypes.INDICES, differentiable=False)
def map_axes(x: Tensor, *, src_format: str = "NHWC", dst_format: str = "NCHW") -> Tensor:
    _check_formats(src_format, dst_format)
    return gathering.gather(
        basic.constant([dst_format.index(axis) for axis in src_format], x.dtype), x % len(src_format)
    )


@composite("DataFormatVecPermute", "T -> y: T", T=dtypes.INDICES, differentiable=False)
def permute_sizes(x: Tensor, *, src_format: str = "NHWC", dst_format: str = "NCHW") -> Tensor:
    _check_formats(src_format, dst_format)
    if len(x.shape) not in (1, 2) or any(size != 2 for size in x.spec.shape[1:]):
        raise invalid(f"the input must have one size or one pair for each axis, but has shape {x.shape}.")
    count = operator.index(x.spec.shape[0])
    if count == len(src_format) - 2:  # Only the spatial axes.
        src_format, dst_format = (letters.replace("N", "").replace("C", "") for letters in (src_format, dst_format))
    if count != len(src_format):
        raise invalid(f"the input must have an entry for each axis of {src_format}, but has shape {x.shape}.")
    return joining.stack([x[src_format.index(axis)] for axis in dst_format])
