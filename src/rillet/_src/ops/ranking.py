"""The functions of `nn` that order values: the best few along any axis, and the nearest monotone sequence."""

from __future__ import annotations

from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite, kernel
from rillet._src.core.specs import Array, Shape, Spec
from rillet._src.core.tensor import Tensor
from rillet._src.ops import activations, casting, creation, gathering, searching, segments, shaping


@composite(
    "ApproxTopK",
    "T -> values: T, indices: int32",
    T=dtypes.FLOATS,
    ignores=["recall_target", "reduction_input_size_override", "aggregate_to_topk"],
)
def approx_top_k(
    input: Tensor, *, k: int, reduction_dimension: int = -1, is_max_k: bool = True
) -> tuple[Tensor, Tensor]:
    """The answer is exact, which meets every target for recall."""
    swap = activations.swapper(input, reduction_dimension)
    values, indices = searching.top_k(swap(input if is_max_k else -input), k)
    return swap(values if is_max_k else -values), swap(indices)


def approx_max_k(
    operand: Any, k: int, reduction_dimension: int = -1, recall_target: float = 0.95,
    reduction_input_size_override: int = -1, aggregate_to_topk: bool = True, name: str | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Exactly the `k` largest values along an axis, and their indices."""
    return approx_top_k(operand, k, reduction_dimension, True, name)


def approx_min_k(
    operand: Any, k: int, reduction_dimension: int = -1, recall_target: float = 0.95,
    reduction_input_size_override: int = -1, aggregate_to_topk: bool = True, name: str | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Exactly the `k` smallest values along an axis, and their indices."""
    return approx_top_k(operand, k, reduction_dimension, False, name)


def _pooled_runs(row: list[float]) -> tuple[list[float], list[int]]:
    """The total and length of each run, after merging neighbours until their means never rise."""
    totals: list[float] = []
    lengths: list[int] = []
    for total in row:
        length = 1
        while totals and totals[-1] / lengths[-1] < total / length:
            total, length = total + totals.pop(), length + lengths.pop()
        totals.append(total)
        lengths.append(length)
    return totals, lengths


@kernel("IsotonicRegression", "T -> output: output_dtype, segments: int32", T=dtypes.REALS, output_dtype=dtypes.FLOATS)
def isotonic_op(input: Array, *, output_dtype: DType = dtypes.float32) -> tuple[Array, Array]:
    output, runs = np.empty(input.shape), np.empty(input.shape, np.int32)
    for row in np.ndindex(input.shape[:-1]):
        totals, lengths = _pooled_runs(input[row].astype(float).tolist())
        runs[row] = np.repeat(np.arange(len(lengths)), lengths)
        output[row] = np.divide(totals, lengths)[runs[row]]
    return output, runs


@isotonic_op.shape
def _isotonic_shape(input: Spec, *, output_dtype: DType) -> tuple[Shape, Shape]:
    if not input.shape:
        raise invalid("the input must have at least one axis, but is a scalar.")
    return input.shape, input.shape


@isotonic_op.gradient
def _isotonic_gradient(grad: list[Tensor], output: list[Tensor], input: Tensor, *, output_dtype: DType) -> Tensor:
    count = shaping.size(input)
    row_starts = shaping.reshape(creation.range(count), shaping.shape(input))[..., :1]
    runs = row_starts + output[1]
    totals, lengths = (segments.unsorted_segment_sum(x, runs, count) for x in (grad[0], creation.ones_like(grad[0])))
    return casting.cast(gathering.gather(totals, runs) / gathering.gather(lengths, runs), input.dtype)


def isotonic_regression(inputs: Any, decreasing: bool = True, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The monotone sequence along `axis` that is nearest in squared error, and the number of each flat run."""
    inputs = convert_to_tensor(inputs)
    if not inputs.dtype.is_floating:
        inputs = casting.cast(inputs, dtypes.float32 if inputs.dtype.size < 4 else dtypes.float64)
    swap = activations.swapper(inputs, axis)
    output, runs = isotonic_op(swap(inputs if decreasing else -inputs), inputs.dtype)
    return swap(output if decreasing else -output), swap(runs)
