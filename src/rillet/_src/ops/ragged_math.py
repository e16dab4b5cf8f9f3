"""The rules that compute with ragged tensors: element by element, and along an axis."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from rillet._src.core import dtypes, elementwise
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.op import REGISTRY, Op
from rillet._src.core.overloads import overloads
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    activations,
    arithmetic,
    basic,
    casting,
    creation,
    debugging,
    dropout,
    gathering,
    logic,
    ragged,
    reductions,
    scans,
    searching,
    segments,
    shaping,
    special,
    transcendental,
)
from rillet._src.ops import trigonometry as trigonometry
from rillet._src.ops.ragged_arrays import as_ragged, checked_axis
from rillet._src.ops.ragged_tensor import RaggedTensor, gather_rows, map_flat_values, require_same_rows


def broadcast_apply(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """`function` of operands that broadcast. Along a ragged axis, only a size that is fixed at 1 does."""
    found = [x for x in operands if isinstance(x, RaggedTensor)]
    if not found:
        return function(*operands)
    ranks = [len(x.shape if isinstance(x, RaggedTensor) else convert_to_tensor(x).shape) for x in operands]
    rank, inner = max(ranks), min(len(x.flat_values.shape) for x in found)
    # The others meet only dense axes, where `function` broadcasts them.
    involved = {i: x for i, x in enumerate(operands) if ranks[i] >= inner}
    for i, x in involved.items():
        x = x if isinstance(x, RaggedTensor) else convert_to_tensor(x, dtype_hint=found[-1].dtype)
        for _ in range(rank - ranks[i]):
            x = shaping.expand_dims(x, 0)
        involved[i] = as_ragged(x, found[0].row_splits.dtype)
    if (tall := next((x for x in involved.values() if x.shape[0] != 1), None)) is not None:
        for i in [i for i, x in involved.items() if x.shape[0] == 1]:
            involved[i] = gather_rows(involved[i], creation.zeros([tall.nrows()], dtypes.int32))
    wide = [x for x in involved.values() if x.shape[1] != 1] or list(involved.values())
    require_same_rows(wide)
    values = {i: x.values for i, x in involved.items()}
    for i in [i for i, x in involved.items() if x.shape[1] == 1 != wide[0].shape[1]]:
        require_same_rows([RaggedTensor(None, creation.range(wide[0].nrows() + 1)), involved[i]])
        values[i] = gather_rows(values[i], wide[0].value_rowids())
    return wide[0].with_values(broadcast_apply(function, [values.get(i, x) for i, x in enumerate(operands)]))


def _broadcasting(function: Callable[..., Any], count: int) -> None:
    """Declares that `function` works element by element on its first `count` arguments."""

    @overloads(function)
    def rule(*args: Any, **kwargs: Any) -> Any:
        if not isinstance(function, Op):  # An op has put its inputs in order.
            bound = inspect.signature(function).bind(*args, **kwargs)
            args, kwargs = bound.args, bound.kwargs
        return broadcast_apply(lambda *flat: function(*flat, *args[count:], **kwargs), args[:count])


for _op in REGISTRY.values():
    if isinstance(_op, elementwise.Elementwise | elementwise.Formula) or _op.name in (
        "Softplus",
        "Softsign",
        "Elu",
        "Selu",
        "Relu6",
        "SelectV2",
    ):
        _broadcasting(_op, len(_op.signature.inputs))
for _function in (
    activations.gelu, activations.leaky_relu, activations.relu, activations.silu, arithmetic.reciprocal_no_nan,
    casting.angle, casting.conj, casting.imag, casting.real, debugging.check_numerics, special.erfcinv,
    casting.saturate_cast, creation.ones_like, creation.zeros_like, transcendental.log_sigmoid,
):  # fmt: skip
    _broadcasting(_function, 1)
# These three skip to NumPy for small eager calls. The rule belongs to the function behind that.
for _function, _count in (arithmetic.abs, 1), (arithmetic.add, 2), (arithmetic.truediv, 2):
    _broadcasting(vars(_function)["__wrapped__"], _count)
_broadcasting(arithmetic.divide_no_nan, 2)
_broadcasting(arithmetic.clip_by_value, 3)
overloads(arithmetic.add_n)(lambda inputs, name=None: map_flat_values(arithmetic.add_n, list(inputs), name))


@overloads(dropout.dropout)
def _dropout(x: RaggedTensor, rate: Any, noise_shape: Any = None, seed: int | None = None, name: Any = None) -> Any:
    if noise_shape is not None:
        raise ValueError("`noise_shape` cannot be given for a ragged tensor.")
    return map_flat_values(dropout.dropout, x, rate, None, seed, name)


@overloads(creation.one_hot)
def _one_hot(
    indices: RaggedTensor, depth: Any, on_value: Any = None, off_value: Any = None, axis: int | None = None,
    dtype: Any = None, name: str | None = None,
) -> RaggedTensor:  # fmt: skip
    place = checked_axis(-1 if axis is None else axis, len(indices.shape) + 1) - indices.ragged_rank
    if place < 1:
        raise ValueError(f"The new axis must come after the ragged ones, but `axis` is {axis}.")
    return map_flat_values(creation.one_hot, indices, depth, on_value, off_value, place, dtype, name)


@overloads(searching.where)
def _where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    if x is not None:
        return broadcast_apply(searching.where, [condition, x, y])
    sparse = condition.to_sparse()
    return gathering.boolean_mask(sparse.indices, casting.cast(sparse.values, dtypes.bool_))


def _combine_rows(combine: Op, data: Any, ids: Tensor, count: Tensor) -> Any:
    """An unsorted segment op, for rows that may be ragged. Each result is as long as the longest of its rows."""
    if not isinstance(data, RaggedTensor):
        return combine(data, ids, count)
    lengths = data.row_lengths()
    longest = arithmetic.maximum(segments.unsorted_segment_max(lengths, ids, count), 0)
    splits = RaggedTensor.from_row_lengths(data.values, longest, validate=False).row_splits
    starts = gathering.gather(splits, ids)
    return RaggedTensor(
        _combine_rows(combine, data.values, ragged.range(starts, starts + lengths).values, splits[-1]), splits
    )


def _reduce_axis(dense: Callable[..., Any], combine: Op, x: Any, axis: int) -> Any:
    if not isinstance(x, RaggedTensor):
        return dense(x, axis)
    if axis > 1:
        return x.with_values(_reduce_axis(dense, combine, x.values, axis - 1))
    if axis == 1:
        return _combine_rows(combine, x.values, x.value_rowids(), x.nrows())
    return _combine_rows(combine, x.values, ragged.range(x.row_lengths()).values, x.bounding_shape(1))


def _reduction(dense: Callable[..., Any], combine: Op) -> None:
    @overloads(dense)
    def rule(input_tensor: RaggedTensor, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Any:
        x: Any = input_tensor
        rank = len(x.shape)
        if axis is None:
            return shaping.reshape(dense(x.flat_values), [1] * rank * keepdims)
        known = basic.get_static_value(axis)
        listed = list(known) if getattr(known, "ndim", isinstance(known, list | tuple)) else [axis]
        axes = sorted({checked_axis(each, rank) for each in listed})
        for each in reversed(axes):
            x = _reduce_axis(dense, combine, x, each)
        for each in axes if keepdims else ():
            x = shaping.expand_dims(x, each)
        return x


_reduction(reductions.reduce_sum, segments.unsorted_segment_sum)
_reduction(reductions.reduce_prod, segments.unsorted_segment_prod)
_reduction(reductions.reduce_max, segments.unsorted_segment_max)
_reduction(reductions.reduce_min, segments.unsorted_segment_min)


@overloads(reductions.reduce_mean)
def _mean(input_tensor: RaggedTensor, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Any:
    total, count = (reductions.reduce_sum(x, axis, keepdims) for x in (input_tensor, creation.ones_like(input_tensor)))
    return total / count


@overloads(reductions.reduce_variance)
def _variance(input_tensor: RaggedTensor, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Any:
    x = casting.cast(input_tensor, dtypes.float64)  # The difference of the two means cancels.
    mean, mean_square = (_mean(each, axis, keepdims) for each in (x, x * x))
    dtype = input_tensor.dtype if input_tensor.dtype.is_floating else dtypes.float64
    return casting.cast(arithmetic.maximum(mean_square - mean * mean, 0), dtype)


@overloads(reductions.reduce_any)
def _any(input_tensor: RaggedTensor, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Any:
    return reductions.reduce_sum(casting.cast(input_tensor, dtypes.int32), axis, keepdims) > 0


@overloads(reductions.reduce_all)
def _all(input_tensor: RaggedTensor, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Any:
    return logic.logical_not(_any(~input_tensor, axis, keepdims))


@overloads(activations.softmax)
def _softmax(logits: RaggedTensor, axis: Any = None, name: str | None = None) -> RaggedTensor:
    axis = -1 if axis is None else axis
    powers = transcendental.exp(logits - reductions.reduce_max(logits, axis, keepdims=True))
    return powers / reductions.reduce_sum(powers, axis, keepdims=True)


@overloads(scans.cumsum_op)
def _cumsum(x: RaggedTensor, axis: Any, name: str | None = None, **attrs: Any) -> RaggedTensor:
    sums = gathering.gather_nd(scans.cumsum_op(x.to_tensor(), axis, **attrs), x.to_sparse().indices)
    return x.with_flat_values(shaping.reshape(sums, shaping.shape(x.flat_values)))
