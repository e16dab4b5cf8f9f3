"""Reductions over chosen rows that share a segment id: the core of embedding lookups."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.dtypes import FLOATS, INDICES, DType
from rillet._src.core.errors import invalid
from rillet._src.core.op import Op, composite, kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, merge
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, gathering, segments, shaping

_IDS: dict[str, Any] = {"Tidx": INDICES, "Tsegmentids": INDICES}


def _shape(data: Spec, indices: Spec, segment_ids: Spec, count: Spec | None = None, **attrs: Any) -> Shape:
    (chosen,), (ids,) = indices.with_rank(1, "`indices`"), segment_ids.with_rank(1, "`segment_ids`")
    merge(chosen, ids, "the numbers of indices and of segment ids")
    if not data.shape:
        raise invalid("the first input must have rank 1 or more, but is a scalar.")
    return (UNKNOWN if count is None else segments.segment_count(count), *data.shape[1:])


@kernel("_SortedUnique", "T -> y: T, places: int32", shape=lambda x: ((UNKNOWN,), x.dims), differentiable=False)
def _sorted_unique(x: Array) -> tuple[Array, Array]:
    return np.unique(x, return_inverse=True)


def _family(kind: str, power: float, allowed: Sequence[DType], summary: str) -> Callable[..., Tensor]:
    """Declares the four ops that divide each segment's sum by its size to this power, and gives their function."""

    def counted(
        data: Array, indices: Array, segment_ids: Array, num_segments: Any, *, sparse_gradient: bool = False
    ) -> Array:
        gathering.check_indices(indices, len(data))
        return segments.reduce_runs(np.add, data.take(indices, 0), segment_ids, num_segments, power=power)

    def plain(data: Array, indices: Array, segment_ids: Array, *, sparse_gradient: bool = False) -> Array:
        return counted(data, indices, segment_ids, None)

    def shares(grad: Tensor, segment_ids: Tensor) -> Tensor:
        """The gradient of each chosen row."""
        if power:
            sizes = segments.segment_sizes(segment_ids, shaping.shape(grad)[0], grad)
            grad = grad / (sizes if power == 1 else arithmetic.sqrt(sizes))
        return gathering.gather(grad, segment_ids)

    name, backward = f"SparseSegment{kind}", "T, Tidx, Tsegmentids, int32 -> T"

    @composite(f"{name}Grad", backward, T=FLOATS, shape=_shape, widen=True, **_IDS)
    def dense_grad(grad: Tensor, indices: Tensor, segment_ids: Tensor, output_dim0: Tensor) -> Tensor:
        _shape(grad.spec, indices.spec, segment_ids.spec)
        return segments.unsorted_segment_sum(shares(grad, segment_ids), indices, output_dim0)

    @composite(f"{name}GradV2", f"{backward}, sorted_unique_indices: Tidx", T=FLOATS, widen=True, **_IDS)
    def sparse_grad(
        grad: Tensor, indices: Tensor, segment_ids: Tensor, dense_output_dim0: Tensor
    ) -> tuple[Tensor, ...]:
        _shape(grad.spec, indices.spec, segment_ids.spec)
        rows, places = _sorted_unique(indices)
        return segments.unsorted_segment_sum(shares(grad, segment_ids), places, shaping.size(rows)), rows

    def gradient(grad: Tensor, output: Tensor, data: Tensor, *ids: Tensor, sparse_gradient: bool) -> Any:
        shape = shaping.shape(data)
        if sparse_gradient:
            values, rows = sparse_grad(grad, *ids[:2], shape[0])
            return gathering.sparse_gradient(values, rows, shape)
        return dense_grad(grad, *ids[:2], shape[0])

    options = {"shape": _shape, "widen": True, "T": allowed, **_IDS}
    plain_op = Op(name, "T, Tidx, Tsegmentids -> T", plain, **options)
    counted_op = Op(
        f"{name}WithNumSegments", "T, Tidx, Tsegmentids, Tnumsegments -> T", counted, Tnumsegments=INDICES, **options
    )
    plain_op.gradient_rule = counted_op.gradient_rule = gradient

    def public(
        data: Any,
        indices: Any,
        segment_ids: Any,
        num_segments: Any = None,
        name: str | None = None,
        sparse_gradient: bool = False,
    ) -> Tensor:
        if num_segments is None:
            return plain_op(data, indices, segment_ids, sparse_gradient=sparse_gradient, name=name)
        return counted_op(data, indices, segment_ids, num_segments, sparse_gradient=sparse_gradient, name=name)

    public.__doc__ = f"{summary} of the rows `data[indices]` that share an id. The ids are sorted."
    return public


segment_sum = _family("Sum", 0, dtypes.REALS, "The sum")
segment_mean = _family("Mean", 1, FLOATS, "The mean")
segment_sqrt_n = _family("SqrtN", 0.5, FLOATS, "The sum, divided by the root of the number,")
