"""TensorFlow 1's losses: weighted, reduced, and in a graph added to a collection."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import Tensor
from rillet._src.graph.building import GraphKeys, add_to_collection, get_collection
from rillet._src.ops import activations, arithmetic, basic, casting, logic, losses, reductions, shaping, transcendental


class Reduction:
    """How the weighted losses of a batch become one."""

    NONE = "none"
    SUM = "weighted_sum"
    MEAN = "weighted_mean"
    SUM_OVER_BATCH_SIZE = "weighted_sum_over_batch_size"
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"

    @classmethod
    def all(cls) -> tuple[str, ...]:
        return (
            cls.NONE,
            cls.SUM,
            cls.MEAN,
            cls.SUM_OVER_BATCH_SIZE,
            cls.SUM_OVER_NONZERO_WEIGHTS,
            cls.SUM_BY_NONZERO_WEIGHTS,
        )

    @classmethod
    def validate(cls, key: str) -> None:
        if key not in cls.all():
            raise ValueError(f"`reduction` must be one of {cls.all()}, but is {key!r}.")


_LOSSES, _USUAL = GraphKeys.LOSSES, Reduction.SUM_BY_NONZERO_WEIGHTS


def add_loss(loss: Any, loss_collection: str | None = _LOSSES) -> None:
    if loss_collection and not executing_eagerly():
        add_to_collection(loss_collection, loss)


def get_losses(scope: str | None = None, loss_collection: str = _LOSSES) -> list[Any]:
    return get_collection(loss_collection, scope)


def get_regularization_losses(scope: str | None = None) -> list[Any]:
    return get_collection(GraphKeys.REGULARIZATION_LOSSES, scope)


def get_regularization_loss(scope: str | None = None, name: str = "total_regularization_loss") -> Tensor:
    return arithmetic.add_n(get_regularization_losses(scope) or [basic.constant(0.0)], name=name)


def get_total_loss(
    add_regularization_losses: bool = True, name: str = "total_loss", scope: str | None = None
) -> Tensor:
    penalties = get_regularization_losses(scope) if add_regularization_losses else []
    return arithmetic.add_n(get_losses(scope) + penalties, name=name)


def spread_weights(weights: Any, values: Tensor) -> Tensor:
    """A weight for each value. Unlike in broadcasting, `weights` is a scalar or has the rank of `values`."""
    weights = casting.cast(convert_to_tensor(weights, dtype_hint=values.dtype), values.dtype)
    if weights.shape.rank and values.shape.rank is not None:
        sizes = [None if size == 1 else size for size in weights.shape]
        if not values.shape.is_compatible_with(sizes):
            raise ValueError(f"Weights of shape {weights.shape} cannot be broadcast to shape {values.shape}.")
    return shaping.broadcast_to(weights, shaping.shape(values))


def squeezed(tensor: Any, rank: int | None) -> Tensor:
    """`tensor` without its last axis, if that has size 1 and is one more than `rank`."""
    tensor = convert_to_tensor(tensor)
    is_extra = rank is not None and tensor.shape.rank == rank + 1 and tensor.shape[-1] in (1, None)
    return shaping.squeeze(tensor, [-1]) if is_extra else tensor


def compute_weighted_loss(
    losses: Any, weights: Any = 1.0, scope: str | None = None, loss_collection: Any = _LOSSES, reduction: str = _USUAL
) -> Tensor:
    """Weighs and reduces `losses`. By default the sum is divided by the number of weights that are not zero."""
    Reduction.validate(reduction)
    losses = convert_to_tensor(losses)
    values = casting.cast(losses, dtypes.float64 if losses.dtype is dtypes.float64 else dtypes.float32)
    weights = spread_weights(weights, values)
    loss = values * weights
    if reduction != Reduction.NONE:
        loss = reductions.reduce_sum(loss)
    if reduction == Reduction.SUM_OVER_BATCH_SIZE:
        loss = arithmetic.divide_no_nan(loss, casting.cast(shaping.size(values), loss.dtype))
    elif reduction in (Reduction.MEAN, _USUAL):
        counted = weights if reduction == Reduction.MEAN else casting.cast(logic.not_equal(weights, 0), loss.dtype)
        loss = arithmetic.divide_no_nan(loss, reductions.reduce_sum(counted))
    loss = casting.cast(loss, losses.dtype)
    if not executing_eagerly():
        loss = basic.identity(loss, f"{scope or 'weighted_loss'}/value")
    add_loss(loss, loss_collection)
    return loss


def _pair(labels: Any, predictions: Any, dtype: Any = dtypes.float32) -> tuple[Tensor, Tensor]:
    """Both in `dtype` or, if that is `None`, in the dtype of the predictions."""
    if labels is None or predictions is None:
        raise ValueError("A loss needs both labels and predictions, but one is None.")
    predictions = convert_to_tensor(predictions)
    labels, predictions = (casting.cast(x, dtype or predictions.dtype) for x in (labels, predictions))
    predictions.shape.assert_is_compatible_with(labels.shape)
    return labels, predictions


def _of_errors(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function, assigned=("__name__", "__qualname__", "__doc__"))
    def loss(
        labels: Any, predictions: Any, weights: Any = 1.0, scope: str | None = None, loss_collection: Any = _LOSSES,
        reduction: str = _USUAL,
    ) -> Tensor:  # fmt: skip
        labels, predictions = _pair(labels, predictions)
        errors = function(predictions - labels)
        return compute_weighted_loss(errors, weights, scope or function.__name__, loss_collection, reduction)

    del loss.__wrapped__
    return loss


@_of_errors
def absolute_difference(error: Tensor) -> Tensor:
    """The absolute errors."""
    return abs(error)


@_of_errors
def mean_squared_error(error: Tensor) -> Tensor:
    """The squared errors."""
    return arithmetic.square(error)


def huber_loss(
    labels: Any, predictions: Any, weights: Any = 1.0, delta: Any = 1.0, scope: str | None = None,
    loss_collection: Any = _LOSSES, reduction: str = _USUAL,
) -> Tensor:  # fmt: skip
    """Quadratic in errors up to `delta`, and linear beyond."""
    labels, predictions = _pair(labels, predictions)
    error = abs(predictions - labels)
    inner = arithmetic.minimum(error, delta)
    values = 0.5 * inner * inner + delta * (error - inner)
    return compute_weighted_loss(values, weights, scope or "huber_loss", loss_collection, reduction)


def log_loss(
    labels: Any, predictions: Any, weights: Any = 1.0, epsilon: float = 1e-7, scope: str | None = None,
    loss_collection: Any = _LOSSES, reduction: str = _USUAL,
) -> Tensor:  # fmt: skip
    """The cross entropy of probabilities."""
    labels, chances = _pair(labels, predictions)
    values = -labels * transcendental.log(chances + epsilon) - (1 - labels) * transcendental.log(1 - chances + epsilon)
    return compute_weighted_loss(values, weights, scope or "log_loss", loss_collection, reduction)


def hinge_loss(
    labels: Any, logits: Any, weights: Any = 1.0, scope: str | None = None, loss_collection: Any = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:  # fmt: skip
    """How far the logits fall short of a margin of 1. The labels are 0 or 1."""
    labels, logits = _pair(labels, logits)
    values = activations.relu(1 - (2 * labels - 1) * logits)
    return compute_weighted_loss(values, weights, scope or "hinge_loss", loss_collection, reduction)


def cosine_distance(
    labels: Any, predictions: Any, axis: Any = None, weights: Any = 1.0, scope: str | None = None,
    loss_collection: Any = _LOSSES, reduction: str = _USUAL, dim: Any = None,
) -> Tensor:  # fmt: skip
    """1 less the product of unit vectors along `axis`."""
    if (axis is None) == (dim is None):
        raise ValueError("Give exactly one of `axis` and `dim`.")
    labels, predictions = _pair(labels, predictions)
    values = 1 - reductions.reduce_sum(labels * predictions, dim if axis is None else axis, keepdims=True)
    return compute_weighted_loss(values, weights, scope or "cosine_distance_loss", loss_collection, reduction)


def sigmoid_cross_entropy(
    multi_class_labels: Any, logits: Any, weights: Any = 1.0, label_smoothing: float = 0, scope: str | None = None,
    loss_collection: Any = _LOSSES, reduction: str = _USUAL,
) -> Tensor:  # fmt: skip
    """The cross entropy of independent classes. `label_smoothing` moves the labels toward a half."""
    labels, logits = _pair(multi_class_labels, logits, None)
    values = losses.sigmoid_cross_entropy_with_logits(labels * (1 - label_smoothing) + 0.5 * label_smoothing, logits)
    return compute_weighted_loss(values, weights, scope or "sigmoid_cross_entropy_loss", loss_collection, reduction)


def softmax_cross_entropy(
    onehot_labels: Any, logits: Any, weights: Any = 1.0, label_smoothing: float = 0, scope: str | None = None,
    loss_collection: Any = _LOSSES, reduction: str = _USUAL,
) -> Tensor:  # fmt: skip
    """The cross entropy of exclusive classes. No gradient reaches the labels."""
    labels, logits = _pair(onehot_labels, logits, None)
    if label_smoothing > 0:
        labels = labels * (1 - label_smoothing) + label_smoothing / casting.cast(
            shaping.shape(labels)[-1], labels.dtype
        )
    values = losses.softmax_cross_entropy_with_logits(basic.stop_gradient(labels), logits)
    return compute_weighted_loss(values, weights, scope or "softmax_cross_entropy_loss", loss_collection, reduction)


def sparse_softmax_cross_entropy(
    labels: Any, logits: Any, weights: Any = 1.0, scope: str | None = None, loss_collection: Any = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:  # fmt: skip
    """`softmax_cross_entropy` for the numbers of classes."""
    logits = convert_to_tensor(logits)
    rank = logits.shape.rank and logits.shape.rank - 1
    values = losses.sparse_softmax_cross_entropy_with_logits(squeezed(labels, rank), logits)
    scope = scope or "sparse_softmax_cross_entropy_loss"
    return compute_weighted_loss(values, squeezed(weights, rank), scope, loss_collection, reduction)
