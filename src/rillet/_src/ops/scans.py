"""Running sums and products along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.op import Op
from rillet._src.core.specs import Array, Shape, Spec, normalize_axis
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, casting, logic, reductions, transcendental

_SAFE_EXPONENT = 600  # No sum of the exponentials of smaller numbers overflows float64.


def _scan_shape(x: Spec, axis: Spec, *, exclusive: bool, reverse: bool) -> Shape:
    axis.with_rank(0, "`axis`")
    if axis.value() is not None:
        normalize_axis(axis.sizes()[0], x.rank)
    return x.shape


def _scan(name: str, ufunc: np.ufunc, allowed: Sequence[DType]) -> Op:
    def function(x: Array, axis: Array, *, exclusive: bool = False, reverse: bool = False) -> Array:
        result = np.empty(x.shape, x.dtype)
        source, target = x.swapaxes(int(axis), 0), result.swapaxes(int(axis), 0)
        if reverse:
            source, target = source[::-1], target[::-1]
        if exclusive:
            target[:1] = ufunc.identity
            source, target = source[:-1], target[1:]
        if ufunc is np.logaddexp and x.dtype == np.float32 and x.size and np.abs(x).max() < _SAFE_EXPONENT:
            target[...] = np.log(np.exp(source, dtype=np.float64).cumsum(0))  # Vector code, unlike `logaddexp`.
        elif len(source) > reductions.LONG_SUM and x.dtype in reductions.WIDER:
            target[...] = ufunc.accumulate(source, 0, reductions.WIDER[x.dtype])
        else:
            ufunc.accumulate(source, 0, x.dtype, target)
        return result

    return Op(name, "T, Tidx -> out: T", function, shape=_scan_shape, T=allowed, Tidx=dtypes.INDICES, widen=True)


cumsum_op = _scan("Cumsum", np.add, dtypes.NUMBERS)
cumprod_op = _scan("Cumprod", np.multiply, dtypes.NUMBERS)
cumulative_logsumexp_op = _scan("CumulativeLogsumexp", np.logaddexp, dtypes.FLOATS)


@cumsum_op.gradient
def _cumsum_gradient(
    grad: Tensor, output: Tensor, x: Tensor, axis: Tensor, *, exclusive: bool, reverse: bool
) -> Tensor:
    return cumsum(grad, axis, exclusive, not reverse)


@cumprod_op.gradient
def _cumprod_gradient(grad: Tensor, y: Tensor, x: Tensor, axis: Tensor, *, exclusive: bool, reverse: bool) -> Tensor:
    # Dividing a product by one factor leaves the others, unless it is zero. Then the products are taken again without
    # it. The first zero matters to the gradient, and the second to the gradient of that.
    def later_sum(products: Tensor) -> Tensor:
        return cumsum(grad * casting.conj(products), axis, exclusive, not reverse)

    is_zero = logic.equal(x, 0)
    zeros_so_far = cumsum(casting.cast(is_zero, dtypes.int32), axis, reverse=reverse)
    result = later_sum(y) / casting.conj(logic.select(is_zero, 1, x))
    for count in 1, 2:
        chosen = is_zero & logic.equal(zeros_so_far, count)
        result = logic.select(chosen, later_sum(cumprod(logic.select(chosen, 1, x), axis, exclusive, reverse)), result)
    return result


@cumulative_logsumexp_op.gradient
def _logsumexp_gradient(grad: Tensor, y: Tensor, x: Tensor, axis: Tensor, *, exclusive: bool, reverse: bool) -> Tensor:
    # The sum over later outputs of grad * exp(x - y), taken in log space, once for each sign of grad.
    def part(weights: Tensor) -> Tensor:
        counts = (weights > 0) & (y > -np.inf)
        logarithms = logic.select(counts, transcendental.log(logic.select(counts, weights, 1)) - y, -np.inf)
        return transcendental.exp(x + cumulative_logsumexp(logarithms, axis, exclusive, not reverse))

    return part(grad) - part(arithmetic.negative(grad))


def cumsum(x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None) -> Tensor:
    """Running sums. `exclusive` leaves each element out of its own sum, and `reverse` starts from the end."""
    return cumsum_op(x, axis, exclusive=exclusive, reverse=reverse, name=name)


def cumprod(x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None) -> Tensor:
    """Running products, with the options of `cumsum`."""
    return cumprod_op(x, axis, exclusive=exclusive, reverse=reverse, name=name)


def cumulative_logsumexp(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """`log(cumsum(exp(x)))`, without overflow or underflow."""
    return cumulative_logsumexp_op(x, axis, exclusive=exclusive, reverse=reverse, name=name)
