"""Ops that find, rank and sort elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import INDICES, REALS, DType
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite, kernel
from rillet._src.core.overloads import overloadable
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, merge, product
from rillet._src.core.tensor import Tensor
from rillet._src.ops import basic, casting, gathering, logic, reductions, shaping

_SHORT = 256  # Up to this length, hashing in Python or sorting everything beats anything cleverer.
_TOP_K_TYPES = (dtypes.int16, *INDICES)


@kernel("Where", "T -> index: int64", T=(*dtypes.NUMBERS, dtypes.bool_), differentiable=False)
def where_op(condition: Array) -> Array:
    return condition.nonzero()[0][:, None] if condition.ndim == 1 else np.ascontiguousarray(np.argwhere(condition))


@where_op.shape
def _where_shape(condition: Spec) -> Shape:
    return UNKNOWN, UNKNOWN if condition.dims is None else condition.rank


@overloadable
def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """`x` where `condition` is true and `y` elsewhere. Without them, the indices of the true elements."""
    if (x is None) != (y is None):
        raise ValueError("Give both `x` and `y`, or neither.")
    return where_op(condition, name=name) if x is None else logic.select(condition, x, y, name=name)


def _numbered(items: list[Any]) -> tuple[list[Any], list[int]]:
    """The distinct items in order of appearance, and the number of each item among them."""
    seen: dict[Any, int] = {}
    numbers = [seen.setdefault(item, len(seen)) for item in items]
    return list(seen), numbers


def _distinct(x: Array) -> tuple[Any, Any]:
    if len(x) <= _SHORT or x.dtype.kind not in "iuf":
        return _numbered(x.tolist())
    _, firsts, numbers = np.unique(x, return_index=True, return_inverse=True, equal_nan=False)
    order = firsts.argsort()
    return x[firsts[order]], _inverse(order)[numbers]


def _inverse(permutation: Array) -> Array:
    result = np.full_like(permutation, -1)
    result[permutation] = np.arange(len(permutation))
    return result


def _distinct_along(x: Array, axis: Array) -> tuple[Any, Any]:
    if x.ndim == 1:
        return _distinct(x)
    rows = np.moveaxis(x, axis.item(), 0)
    _, numbers = _numbered([tuple(row.ravel().tolist()) for row in rows])
    return x.take(np.unique(numbers, return_index=True)[1], axis.item()), numbers


def _with_counts(values: Any, numbers: Any) -> tuple[Any, ...]:
    return values, numbers, np.bincount(np.asarray(numbers, np.intp))


def _unique_shapes(x: Spec, axis: Spec | None = None, *, out_idx: DType) -> tuple[Shape, Shape]:
    if axis is None or axis.with_rank(1, "`axis`")[0] == 0:
        return (UNKNOWN,), x.with_rank(1, "`x`")
    position = shaping.single_axis(axis.constant(), x.rank)
    return (*x.shape[:position], UNKNOWN, *x.shape[position + 1 :]), (x.shape[position],)


def _counted_shapes(*inputs: Spec, out_idx: DType) -> tuple[Shape, ...]:
    return *_unique_shapes(*inputs, out_idx=out_idx), (UNKNOWN,)


_UNIQUE: dict[str, Any] = {"out_idx": INDICES, "differentiable": False}


@kernel("Unique", "T -> y: T, idx: out_idx", shape=_unique_shapes, **_UNIQUE)
def unique(x: Array, *, out_idx: DType = dtypes.int32) -> tuple[Any, ...]:
    """The distinct elements of a vector in order of appearance, and where each element is among them."""
    return _distinct(x)


@kernel("UniqueWithCounts", "T -> y: T, idx: out_idx, count: out_idx", shape=_counted_shapes, **_UNIQUE)
def unique_with_counts(x: Array, *, out_idx: DType = dtypes.int32) -> tuple[Any, ...]:
    """Like `unique`, and how often each distinct element occurs."""
    return _with_counts(*_distinct(x))


@kernel("UniqueV2", "T, Taxis -> y: T, idx: out_idx", shape=_unique_shapes, Taxis=INDICES, **_UNIQUE)
def unique_v2(x: Array, axis: Array, *, out_idx: DType = dtypes.int32) -> tuple[Any, ...]:
    return _distinct_along(x, axis)


@kernel(
    "UniqueWithCountsV2",
    "T, Taxis -> y: T, idx: out_idx, count: out_idx",
    shape=_counted_shapes,
    Taxis=INDICES,
    **_UNIQUE,
)
def unique_with_counts_v2(x: Array, axis: Array, *, out_idx: DType = dtypes.int32) -> tuple[Any, ...]:
    return _with_counts(*_distinct_along(x, axis))


@kernel("ListDiff", "T, T -> out: T, idx: out_idx", out_idx=INDICES, differentiable=False)
def list_diff(x: Array, y: Array, *, out_idx: DType = dtypes.int32) -> tuple[Any, ...]:
    """The elements of `x` that are not in `y`, and their positions."""
    removed = set(y.tolist())
    kept = [position for position, item in enumerate(x.tolist()) if item not in removed]
    return x[kept], kept


@list_diff.shape
def _list_diff_shape(x: Spec, y: Spec, *, out_idx: DType) -> tuple[Shape, Shape]:
    x.with_rank(1, "`x`")
    y.with_rank(1, "`y`")
    return (UNKNOWN,), (UNKNOWN,)


@kernel("InvertPermutation", "T -> y: T", shape=lambda x: x.with_rank(1, "`x`"), T=INDICES, differentiable=False)
def invert_permutation(x: Array) -> Array:
    """The permutation `y` for which `y[x[i]] == i`."""
    gathering.check_indices(x, len(x), "x")
    result = _inverse(x)
    if (result < 0).any():
        raise invalid(f"`x` is not a permutation: it repeats {np.bincount(x).argmax()}.")
    return result


def _top_indices(input: Array, k: int) -> Array:
    """Equal values keep their order, and NaN comes last."""
    keys = -input if input.dtype.kind == "f" else ~input
    length = keys.shape[-1]
    if length > _SHORT and 0 < k < length // 2:
        chosen = keys <= np.partition(keys, k - 1)[..., k - 1 : k]
        if (np.count_nonzero(chosen, -1) == k).all():  # No tie for the last place.
            indices = (np.flatnonzero(chosen) % length).reshape(*keys.shape[:-1], k)
            return np.take_along_axis(indices, keys[chosen].reshape(indices.shape).argsort(kind="stable"), -1)
    return (_stable_order(keys) if keys.size > _SHORT * 16 else keys.argsort(kind="stable"))[..., :k]


def _stable_order(keys: Array) -> Array:
    """NumPy's unstable sorts use vector code, so two of them are quicker than its stable one."""
    order, ordered = keys.argsort(), np.sort(keys)
    differs = (ordered[..., 1:] != ordered[..., :-1]) & (ordered[..., :-1] == ordered[..., :-1])
    if differs.all():
        return order
    bits = keys.shape[-1].bit_length()
    order[..., 1:] += differs.cumsum(-1) << bits
    order.sort()
    return order & (1 << bits) - 1


@kernel(
    "TopKV2", "T, Tk -> values: T, indices: index_type", T=REALS, Tk=_TOP_K_TYPES, index_type=_TOP_K_TYPES, widen=True
)
def top_k_op(input: Array, k: Array, *, sorted: bool = True, index_type: DType = dtypes.int32) -> tuple[Array, Array]:
    indices = _top_indices(input, k.item())
    return input[indices] if input.ndim == 1 else np.take_along_axis(input, indices, -1), indices


def _last_axis_shape(input: Spec, count: Spec, name: str, spare: int) -> Shape:
    """The shape with `count` along the last axis, which must be at least `spare` longer than that."""
    count.with_rank(0, f"`{name}`")
    number = UNKNOWN if count.dims is None else count.sizes()[0]
    if not input.shape or number < 0 or number + spare > input.shape[-1]:
        raise invalid(f"`{name}` is {number}, which is out of range for the last axis of shape {list(input.shape)}.")
    return (*input.shape[:-1], number)


@top_k_op.shape
def _top_k_shape(input: Spec, k: Spec, **attrs: Any) -> list[Shape]:
    return [_last_axis_shape(input, k, "k", 0)] * 2


@top_k_op.gradient
def _top_k_gradient(grad: list[Tensor], output: list[Tensor], input: Tensor, k: Tensor, **attrs: Any) -> Tensor:
    return gathering.add_back(grad[0], input, output[1], len(input.shape) - 1, len(input.shape) - 1)


def top_k(input: Any, k: Any = 1, sorted: bool = True, index_type: Any = dtypes.int32, name: str | None = None) -> Any:
    """The `k` largest `values` along the last axis, largest first, and their `indices`."""
    return top_k_op(input, k, sorted=sorted, index_type=index_type, name=name)


@composite("TopK", "T -> values: T, indices: int32")
def top_k_fixed(input: Tensor, *, k: int, sorted: bool = True) -> Any:
    return top_k(input, k)


@kernel("NthElement", "T, int32 -> values: T", T=REALS, widen=True)
def nth_element(input: Array, n: Array, *, reverse: bool = False) -> Array:
    position = -1 - n.item() if reverse else n.item()
    return np.partition(input, position)[..., position]


@nth_element.shape
def _nth_element_shape(input: Spec, n: Spec, *, reverse: bool) -> Shape:
    return _last_axis_shape(input, n, "n", 1)[:-1]


@nth_element.gradient
def _nth_element_gradient(grad: Tensor, output: Tensor, input: Tensor, n: Tensor, *, reverse: bool) -> Tensor:
    chosen = casting.cast(logic.equal(input, output[..., None]), grad.dtype)
    return chosen * (grad / reductions.reduce_sum(chosen, -1))[..., None]


@composite("InTopKV2", "float32, T, T -> precision: bool", T=INDICES, differentiable=False)
def in_top_k_op(predictions: Tensor, targets: Tensor, k: Tensor) -> Tensor:
    batch = predictions.spec.with_rank(2, "`predictions`")[0]
    merge(batch, targets.spec.with_rank(1, "`targets`")[0], "the lengths of `predictions` and `targets`")
    k.spec.with_rank(0, "`k`")
    if predictions.spec.shape[1] == 0:
        return shaping.broadcast_to(False, shaping.shape(targets))
    is_class = (targets >= 0) & (targets < casting.cast(shaping.size_along(predictions, 1), targets.dtype))
    scores = gathering.gather(predictions, logic.select(is_class, targets, 0), batch_dims=1)
    better = reductions.reduce_sum(casting.cast(predictions > scores[:, None], k.dtype), 1)
    return (better < k) & is_class & reductions.reduce_all(logic.is_finite(predictions), 1)


@composite("InTopK", "float32, T -> precision: bool", T=INDICES, differentiable=False)
def in_top_k_fixed(predictions: Tensor, targets: Tensor, *, k: int) -> Tensor:
    return in_top_k_op(predictions, targets, k)


def in_top_k(targets: Any, predictions: Any, k: Any, name: str | None = None) -> Tensor:
    """Whether fewer than `k` classes score higher than each target. False if a score is not finite."""
    return in_top_k_op(predictions, targets, k, name=name)


def _sorted(values: Any, axis: Any, direction: str, output: int) -> Tensor:
    """The values (output 0) or indices (output 1) of a stable sort."""
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"`direction` must be ASCENDING or DESCENDING, but is {direction!r}.")
    values, given = convert_to_tensor(values), basic.get_static_value(axis)
    if given is None or np.ndim(given):
        raise ValueError(f"`axis` must be one constant number, but is {axis!r}.")
    if given != -1:
        order = list(range(len(values.shape)))
        position = shaping.single_axis(np.asarray(given), len(order))
        order[position], order[-1] = order[-1], order[position]
        return shaping.transpose(_sorted(shaping.transpose(values, order), -1, direction, output), order)
    if values.shape.rank == 0:
        raise ValueError("A scalar cannot be sorted.")

    def flipped(x: Tensor) -> Tensor:
        return x if direction == "DESCENDING" else ~x if x.dtype.is_integer else -x

    result = top_k(flipped(values), shaping.size_along(values, -1))[output]
    return result if output else flipped(result)


def sort(values: Any, axis: Any = -1, direction: str = "ASCENDING", name: str | None = None) -> Tensor:
    """`values`, sorted along an axis."""
    return _sorted(values, axis, direction, 0)


def argsort(
    values: Any, axis: Any = -1, direction: str = "ASCENDING", stable: bool = False, name: str | None = None
) -> Tensor:
    """The indices that sort `values` along an axis. The sort is always stable."""
    return _sorted(values, axis, direction, 1)


def _bound_shape(sorted_inputs: Spec, values: Spec, *, out_type: DType) -> Shape:
    (batch, _), (rows, count) = sorted_inputs.with_rank(2, "`sorted_inputs`"), values.with_rank(2, "`values`")
    return merge(batch, rows, "the lengths of `sorted_inputs` and `values`"), count


def _bounds(sorted_inputs: Array, values: Array, side: Any) -> Array:
    return np.reshape([row.searchsorted(wanted, side) for row, wanted in zip(sorted_inputs, values)], values.shape)


_BOUND: dict[str, Any] = {
    "shape": _bound_shape,
    "T": REALS,
    "out_type": INDICES,
    "widen": True,
    "differentiable": False,
}


@kernel("LowerBound", "T, T -> out_type", **_BOUND)
def lower_bound(sorted_inputs: Array, values: Array, *, out_type: DType = dtypes.int32) -> Array:
    return _bounds(sorted_inputs, values, "left")


@kernel("UpperBound", "T, T -> out_type", **_BOUND)
def upper_bound(sorted_inputs: Array, values: Array, *, out_type: DType = dtypes.int32) -> Array:
    return _bounds(sorted_inputs, values, "right")


def searchsorted(
    sorted_sequence: Any, values: Any, side: str = "left", out_type: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    """Where each of `values` belongs in the last axis of `sorted_sequence`: left or right of its equals."""
    if side not in ("left", "right"):
        raise ValueError(f"`side` must be 'left' or 'right', but is {side!r}.")
    sequence = convert_to_tensor(sorted_sequence)
    values = convert_to_tensor(values, dtype_hint=sequence.dtype)
    if 0 in (sequence.shape.rank, values.shape.rank):
        raise ValueError(f"Both inputs need an axis, but their shapes are {sequence.shape} and {values.shape}.")
    rows = [shaping.reshape(x, [product(shaping.sizes(x)[:-1]), shaping.size_along(x, -1)]) for x in (sequence, values)]
    found = (lower_bound if side == "left" else upper_bound)(*rows, out_type=out_type, name=name)
    return shaping.reshape(found, shaping.shape(values))


@kernel("UnravelIndex", "Tidx, Tidx -> Tidx", Tidx=INDICES, differentiable=False)
def unravel_index(indices: Array, dims: Array) -> Any:
    """The coordinates, in a tensor of shape `dims`, of positions in its flattened form."""
    sizes = shaping.valid_shape(dims.tolist(), "dims")
    if not sizes or 0 in sizes:
        raise invalid(f"`dims` must hold positive sizes, but is {sizes}.")
    gathering.check_indices(indices, product(sizes))
    return np.unravel_index(indices, sizes)


@unravel_index.shape
def _unravel_index_shape(indices: Spec, dims: Spec) -> Shape:
    if indices.rank > 1:
        raise invalid(f"`indices` must be a scalar or a vector, but has shape {list(indices.shape)}.")
    return dims.with_rank(1, "`dims`") + indices.shape
