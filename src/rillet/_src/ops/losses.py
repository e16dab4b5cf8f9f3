"""Loss functions."""

from __future__ import annotations

import math
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite
from rillet._src.core.replicas import replica_count
from rillet._src.core.specs import broadcast, merge, normalize_axis
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    activations,
    arithmetic,
    basic,
    casting,
    creation,
    gathering,
    joining,
    logic,
    reductions,
    shaping,
    transcendental,
)


@composite("L2Loss", "T -> T", T=dtypes.FLOATS, widen=True)
def l2_loss(t: Tensor) -> Tensor:
    """Half the sum of the squares."""
    return reductions.reduce_sum(arithmetic.square(t)) * 0.5


@l2_loss.gradient
def _l2_loss_gradient(grad: Tensor, output: Tensor, t: Tensor) -> Tensor:
    return t * grad


def _softmax_parts(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's maximum, the log of its total weight below that maximum, and the softmax."""
    top = activations.row_max(logits)
    weights = transcendental.exp(logits - top)
    total = activations.row_sum(weights)
    return top, transcendental.log(total), weights / total


def _logits_gradient(grad: list[Any], backprop: Tensor, logits: Tensor) -> Tensor:
    """The gradient from the loss and, for second derivatives, from the op's own gradient output."""
    terms = [] if grad[0] is None else [shaping.expand_dims(grad[0], -1) * backprop]
    if grad[1] is not None:
        terms.append(activations.softmax_gradient(grad[1], activations.softmax(logits), logits))
    return sum(terms[1:], terms[0])


@composite("SoftmaxCrossEntropyWithLogits", "T, T -> loss: T, backprop: T", T=dtypes.FLOATS, widen=True)
def softmax_cross_entropy_op(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    shape = broadcast(features.spec.shape, labels.spec.shape)
    if len(shape) != 2:
        raise invalid(f"the logits {features.shape} and labels {labels.shape} must broadcast to a matrix.")
    if not (features.shape.rank and features.spec.shape[-1] == shape[-1]):
        features = features + creation.zeros_like(labels)
    top, log_total, probabilities = _softmax_parts(features)
    return reductions.reduce_sum(labels * (log_total - (features - top)), -1), probabilities - labels


@softmax_cross_entropy_op.gradient
def _softmax_cross_entropy_gradient(grad: list[Any], output: list[Tensor], features: Tensor, labels: Tensor) -> Any:
    """As in TensorFlow, this takes each row of labels to sum to one."""

    def logits() -> Tensor:
        return shaping.broadcast_to(features, shaping.shape(output[1]))

    def labels_gradient() -> Tensor:
        terms = [] if grad[0] is None else [shaping.expand_dims(grad[0], -1) * activations.log_softmax(logits())]
        terms += [] if grad[1] is None else [grad[1]]
        return arithmetic.unbroadcast(-sum(terms[1:], terms[0]), labels)

    return lambda: arithmetic.unbroadcast(_logits_gradient(grad, output[1], logits()), features), labels_gradient


@composite(
    "SparseSoftmaxCrossEntropyWithLogits",
    "T, Tlabels -> loss: T, backprop: T",
    T=dtypes.FLOATS,
    Tlabels=dtypes.INDICES,
    widen=True,
)
def sparse_softmax_cross_entropy_op(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    rows, classes = features.spec.with_rank(2, "the logits")
    merge(rows, labels.spec.with_rank(1, "the labels")[0], "the numbers of rows of logits and of labels")
    if classes == 0:
        raise invalid(f"there must be at least one class, but the logits have shape {features.shape}.")
    every_class = creation.range(shaping.sizes(features)[1])
    # Gathering refuses a label that is out of range, whichever output is used.
    labels = shaping.expand_dims(gathering.gather(every_class, labels), 1)
    top, log_total, probabilities = _softmax_parts(features)
    loss = log_total - (gathering.gather(features, labels, axis=1, batch_dims=1) - top)
    return shaping.squeeze(loss, [1]), probabilities - casting.cast(logic.equal(every_class, labels), features.dtype)


@sparse_softmax_cross_entropy_op.gradient
def _sparse_gradient(grad: list[Any], output: list[Tensor], features: Tensor, labels: Tensor) -> Tensor:
    return _logits_gradient(grad, output[1], features)


def _require(function: str, labels: Any, logits: Any) -> None:
    if labels is None or logits is None:
        raise ValueError(f"{function}: both `labels` and `logits` are needed.")


def softmax_cross_entropy_with_logits(labels: Any, logits: Any, axis: int = -1, name: str | None = None) -> Tensor:
    """The cross entropy between the distributions `labels` and `softmax(logits)` along `axis`."""
    _require("softmax_cross_entropy_with_logits", labels, logits)
    logits = convert_to_tensor(logits)
    labels = casting.cast(convert_to_tensor(labels, dtype_hint=logits.dtype), logits.dtype)
    if axis != -1:
        if logits.shape.rank is not None:
            axis = normalize_axis(axis, logits.shape.rank)
        axes = creation.range(shaping.rank(logits))
        order = joining.concat([axes[:axis], axes[axis + 1 :], axes[axis : axis + 1]], 0)
        logits, labels = shaping.transpose(logits, order), shaping.transpose(labels, order)
    if logits.shape.rank == labels.shape.rank == 2:
        return softmax_cross_entropy_op(logits, labels, name=name)[0]
    rows = [shaping.reshape(x, [-1, shaping.shape(x)[-1]]) for x in (logits, labels)]
    return shaping.reshape(softmax_cross_entropy_op(*rows, name=name)[0], shaping.shape(logits)[:-1])


def sparse_softmax_cross_entropy_with_logits(labels: Any, logits: Any, name: str | None = None) -> Tensor:
    """The negative log of the probability that `softmax(logits)` gives to each integer label."""
    _require("sparse_softmax_cross_entropy_with_logits", labels, logits)
    labels, logits = convert_to_tensor(labels), convert_to_tensor(logits)
    if logits.shape.rank == 0 or not logits.shape[:-1].is_compatible_with(labels.shape):
        raise ValueError(
            f"sparse_softmax_cross_entropy_with_logits: the labels {labels.shape} must be shaped like the "
            f"logits {logits.shape} without their last axis."
        )
    if logits.shape.rank == 2:
        return sparse_softmax_cross_entropy_op(logits, labels, name=name)[0]
    rows = shaping.reshape(logits, [-1, shaping.shape(logits)[-1]])
    loss, _ = sparse_softmax_cross_entropy_op(rows, shaping.reshape(labels, [-1]), name=name)
    return shaping.reshape(loss, shaping.shape(labels))


def _pair(function: str, labels: Any, logits: Any) -> tuple[Tensor, Tensor]:
    _require(function, labels, logits)
    logits = convert_to_tensor(logits)
    labels = convert_to_tensor(labels, dtype_hint=logits.dtype)
    if not labels.shape.is_compatible_with(logits.shape):
        raise ValueError(f"{function}: the labels {labels.shape} and logits {logits.shape} must have the same shape.")
    return labels, logits


def _softplus_less(x: Tensor, less: Tensor) -> Tensor:
    """`softplus(x) - less`. The large terms cancel first, and the slope at zero is right."""
    positive = x >= 0
    small = transcendental.log1p(transcendental.exp(logic.select(positive, -x, x)))
    return (logic.select(positive, x, 0) - less) + small


def sigmoid_cross_entropy_with_logits(labels: Any = None, logits: Any = None, name: str | None = None) -> Tensor:
    """The cross entropy between each probability in `labels` and `sigmoid(logits)`."""
    labels, logits = _pair("sigmoid_cross_entropy_with_logits", labels, logits)
    return basic.identity(_softplus_less(logits, logits * labels), name)


def weighted_cross_entropy_with_logits(labels: Any, logits: Any, pos_weight: Any, name: str | None = None) -> Tensor:
    """`sigmoid_cross_entropy_with_logits`, with the term for positive labels scaled by `pos_weight`."""
    labels, logits = _pair("weighted_cross_entropy_with_logits", labels, logits)
    weight = 1 + (convert_to_tensor(pos_weight, logits.dtype) - 1) * labels
    return arithmetic.add((1 - labels) * logits, weight * activations.softplus(-logits), name=name)


def log_poisson_loss(targets: Any, log_input: Any, compute_full_loss: bool = False, name: str | None = None) -> Tensor:
    """The negative log likelihood of counts. The full loss adds Stirling's estimate of `log(targets!)`."""
    targets, log_input = _pair("log_poisson_loss", targets, log_input)
    loss = transcendental.exp(log_input) - log_input * targets
    if not compute_full_loss:
        return loss
    negligible = (targets >= 0) & (targets <= 1)
    counts = logic.select(negligible, 1, targets)
    stirling = counts * transcendental.log(counts) - counts + 0.5 * transcendental.log(2 * math.pi * counts)
    return loss + logic.select(negligible, 0, stirling)


def compute_average_loss(per_example_loss: Any, sample_weight: Any = None, global_batch_size: Any = None) -> Tensor:
    """The weighted total of the losses, divided by the size of the batch on all replicas together."""
    losses = convert_to_tensor(per_example_loss)
    if global_batch_size is None:
        global_batch_size = shaping.shape(losses)[0] * replica_count()
    size = convert_to_tensor(global_batch_size)
    known = basic.get_static_value(size)
    if not size.dtype.is_integer or size.shape.rank not in (0, None) or (known is not None and known < 0):
        raise invalid(f"compute_average_loss: `global_batch_size` must be a count, but is {global_batch_size}.")
    if sample_weight is not None:
        weights = casting.cast(sample_weight, losses.dtype)
        extra = (weights.shape.rank or 0) - (losses.shape.rank or 0)
        if weights.shape.rank and losses.shape.rank is not None and abs(extra) == 1:
            weights = shaping.squeeze(weights, [-1]) if extra == 1 else shaping.expand_dims(weights, -1)
        losses = losses * weights
    return arithmetic.divide_no_nan(reductions.reduce_sum(losses), casting.cast(size, losses.dtype))


def scale_regularization_loss(regularization_loss: Any) -> Tensor:
    """The total of the losses, divided among the replicas."""
    total = reductions.reduce_sum(regularization_loss)
    return total if replica_count() == 1 else total / replica_count()
