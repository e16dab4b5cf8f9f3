"""Scaling and clipping by Euclidean norms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, casting, logic, reductions


def _values(t: Any) -> Tensor:
    return convert_to_tensor(t.values if hasattr(t, "dense_shape") else t)


def _like(t: Any, values: Tensor) -> Any:
    return arithmetic.with_values(t, values) if hasattr(t, "dense_shape") else values


def _sum_of_squares(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """In float32 for half precision, whose range holds many a norm but not its square."""
    if x.dtype in dtypes.HALVES:
        x = casting.cast(x, dtypes.float32)
    return reductions.reduce_sum(casting.real(x * casting.conj(x)), axis, keepdims)


def l2_normalize(x: Any, axis: Any = None, epsilon: Any = 1e-12, name: str | None = None, dim: Any = None) -> Tensor:
    """`x / sqrt(max(sum(x ** 2), epsilon))` along `axis`."""
    if axis is not None and dim is not None:
        raise ValueError("`dim` is an old name for `axis`: give only one of them.")
    x = convert_to_tensor(x)
    squares = _sum_of_squares(x, axis if dim is None else dim, keepdims=True)
    scale = arithmetic.rsqrt(arithmetic.maximum(squares, epsilon))
    wide = x.dtype if x.dtype.is_complex else scale.dtype
    return casting.cast(arithmetic.multiply(casting.cast(x, wide), casting.cast(scale, wide), name=name), x.dtype)


def _shrinkage(norm: Tensor, limit: Tensor) -> Tensor:
    """`min(limit / norm, 1)`, with a finite gradient for a zero norm and an infinite limit."""
    fits = norm <= limit
    return logic.select(fits, 1, limit) / logic.select(fits, 1, norm)


def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Any:
    """`t`, scaled down where its norm along `axes` exceeds `clip_norm`."""
    values = _values(t)
    squares = _sum_of_squares(values, axes, keepdims=True)
    is_positive = squares > 0  # The root has no slope at zero, and that NaN would reach the gradient.
    norm = logic.select(is_positive, arithmetic.sqrt(logic.select(is_positive, squares, 1)), squares)
    limit = arithmetic.maximum(casting.cast(convert_to_tensor(clip_norm, dtype_hint=norm.dtype), norm.dtype), 0)
    clipped = arithmetic.multiply(values, casting.cast(_shrinkage(norm, limit), values.dtype), name=name)
    values.shape.assert_is_compatible_with(clipped.shape)
    return _like(t, clipped)


def _check_sequence(t_list: Any) -> None:
    if not isinstance(t_list, Sequence) or isinstance(t_list, str):
        raise TypeError(f"`t_list` must be a list or tuple of tensors, but is a {type(t_list).__name__}.")


def global_norm(t_list: Any, name: str | None = None) -> Tensor:
    """The norm of all the tensors' elements together. `None` entries are skipped."""
    _check_sequence(t_list)
    tensors = [_values(t) for t in t_list if t is not None] or [convert_to_tensor(0.0)]
    norm = arithmetic.sqrt(arithmetic.add_n([_sum_of_squares(x) for x in tensors]), name=name)
    return casting.cast(norm, tensors[0].dtype.real_dtype)


def clip_by_global_norm(
    t_list: Any, clip_norm: Any, use_norm: Any = None, name: str | None = None
) -> tuple[list[Any], Tensor]:
    """The tensors, all scaled down alike if their global norm exceeds `clip_norm`, and that norm."""
    _check_sequence(t_list)
    use_norm = global_norm(t_list, name) if use_norm is None else use_norm
    norm, limit = arithmetic.operands(use_norm, clip_norm)
    # `norm - norm` makes everything NaN if the norm is infinite, so that such a step is noticed.
    scale = _shrinkage(norm, limit) + (norm - norm)

    def clipped(t: Any) -> Any:
        values = _values(t)
        return _like(t, values * casting.cast(scale, values.dtype))

    return [None if t is None else clipped(t) for t in t_list], use_norm
