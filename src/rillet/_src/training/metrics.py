"""TensorFlow 1's streaming metrics. Each returns its value, and a tensor that adds a batch and gives the new value.

Their sums are local variables, which `local_variables_initializer` resets.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import Tensor
from rillet._src.graph.building import GraphKeys, add_to_collections
from rillet._src.graph.scopes import control_dependencies
from rillet._src.ops import (
    arithmetic,
    assertions,
    basic,
    casting,
    catalog,
    counting,
    creation,
    logic,
    reductions,
    shaping,
    transcendental,
)
from rillet._src.ops.variable import Variable
from rillet._src.training.losses import spread_weights, squeezed
from rillet._src.training.variable_scopes import variable_scope

Metric: TypeAlias = tuple[Tensor, Tensor]
_Sums: TypeAlias = dict[str, Tensor]


def _stream(sums: _Sums, result: Callable[..., Tensor], name: str | None, default: str, *collections: Any) -> Metric:
    """Keeps a running total of each of a batch's `sums`. The metric is `result` of the totals."""
    if executing_eagerly():
        raise RuntimeError(f"`metrics.{default}` works only in a graph.")
    keys = [GraphKeys.LOCAL_VARIABLES, GraphKeys.METRIC_VARIABLES]
    with variable_scope(name, default):
        totals = [
            Variable(creation.zeros(x.shape, x.dtype), trainable=False, name=key, collections=keys)
            for key, x in sums.items()
        ]
        value = basic.identity(result(*map(convert_to_tensor, totals)), "value")
        update = basic.identity(result(*map(Variable.assign_add, totals, sums.values())), "update_op")
    for names, tensor in zip(collections, (value, update)):
        add_to_collections(names or (), tensor)
    return value, update


def _weights(weights: Any, values: Tensor) -> Tensor:
    weights = squeezed(1 if weights is None else weights, values.shape.rank)
    if weights.shape.rank and values.shape.rank == weights.shape.rank + 1:
        weights = weights[..., None]
    return spread_weights(weights, values)


def _pair(labels: Any, predictions: Any) -> tuple[Tensor, Tensor]:
    predictions = convert_to_tensor(predictions)
    labels = squeezed(labels, predictions.shape.rank)
    predictions = squeezed(predictions, labels.shape.rank)
    predictions.shape.assert_is_compatible_with(labels.shape)
    return labels, predictions


def _mean_sums(values: Any, weights: Any, axis: Any = None) -> _Sums:
    values = casting.cast(values, dtypes.float32)
    weights = _weights(weights, values)
    return {"total": reductions.reduce_sum(values * weights, axis), "count": reductions.reduce_sum(weights, axis)}


def mean(
    values: Any, weights: Any = None, metrics_collections: Any = None, updates_collections: Any = None,
    name: str | None = None,
) -> Metric:  # fmt: skip
    """The weighted mean of all values."""
    sums = _mean_sums(values, weights)
    return _stream(sums, arithmetic.divide_no_nan, name, "mean", metrics_collections, updates_collections)


def mean_tensor(
    values: Any, weights: Any = None, metrics_collections: Any = None, updates_collections: Any = None,
    name: str | None = None,
) -> Metric:  # fmt: skip
    """The weighted mean of each element, over batches of one shape."""
    sums = _mean_sums(values, weights, [])
    return _stream(sums, arithmetic.divide_no_nan, name, "mean", metrics_collections, updates_collections)


def percentage_below(
    values: Any, threshold: Any, weights: Any = None, metrics_collections: Any = None, updates_collections: Any = None,
    name: str | None = None,
) -> Metric:  # fmt: skip
    """The fraction of values below `threshold`."""
    name = name or "percentage_below_threshold"
    return mean(logic.less(values, threshold), weights, metrics_collections, updates_collections, name)


def _comparison(
    default: str, summary: str, sums: Callable[[Tensor, Tensor, Any], _Sums], result: Callable[..., Tensor]
) -> Callable[..., Metric]:
    def metric(
        labels: Any, predictions: Any, weights: Any = None, metrics_collections: Any = None,
        updates_collections: Any = None, name: str | None = None,
    ) -> Metric:  # fmt: skip
        batch = sums(*_pair(labels, predictions), weights)
        return _stream(batch, result, name, default, metrics_collections, updates_collections)

    metric.__name__, metric.__qualname__, metric.__doc__ = default, default, summary
    return metric


def _average(
    default: str, summary: str, each: Callable[[Tensor, Tensor], Tensor], finish: Callable[..., Tensor] = basic.identity
) -> Callable[..., Metric]:
    def sums(labels: Tensor, predictions: Tensor, weights: Any) -> _Sums:
        return _mean_sums(each(labels, predictions), weights)

    return _comparison(default, summary, sums, lambda total, count: finish(arithmetic.divide_no_nan(total, count)))


accuracy = _average("accuracy", "How often the two are equal.", lambda y, x: logic.equal(y, casting.cast(x, y.dtype)))
mean_absolute_error = _average("mean_absolute_error", "The mean absolute error.", lambda y, x: abs(x - y))
mean_squared_error = _average("mean_squared_error", "The mean squared error.", arithmetic.squared_difference)
root_mean_squared_error = _average(
    "root_mean_squared_error", "The root of the mean squared error.", arithmetic.squared_difference, arithmetic.sqrt
)

# Each outcome's label and prediction.
_OUTCOMES = {
    "true_positives": (True, True), "false_negatives": (True, False),
    "true_negatives": (False, False), "false_positives": (False, True),
}  # fmt: skip


def _outcomes(names: Sequence[str], labels: Tensor, predictions: Tensor, weights: Any, thresholds: Any = None) -> _Sums:
    """The weight of each outcome. With `thresholds`, the predictions are chances, and there is a weight for each."""
    weights = shaping.reshape(_weights(weights, casting.cast(predictions, dtypes.float32)), [-1])
    labels, flat = shaping.reshape(casting.cast(labels, dtypes.bool_), [-1]), shaping.reshape(predictions, [-1])
    if thresholds is None:
        chosen = casting.cast(flat, dtypes.bool_)
    else:
        in_range = assertions.assert_equal((flat >= 0) & (flat <= 1), True, "predictions must be in [0, 1]")
        with control_dependencies([in_range]):
            chosen = casting.cast(flat, dtypes.float32) > np.array(thresholds, np.float32)[:, None]
    masks = {name: logic.equal(labels, _OUTCOMES[name][0]) & logic.equal(chosen, _OUTCOMES[name][1]) for name in names}
    return {name: reductions.reduce_sum(logic.select(mask, weights, 0), -1) for name, mask in masks.items()}


def _counted(default: str, summary: str, names: Sequence[str], result: Callable[..., Tensor]) -> Any:
    """A metric of bool predictions, and its form for thresholds."""

    def at_thresholds(
        labels: Any, predictions: Any, thresholds: Sequence[float], weights: Any = None,
        metrics_collections: Any = None, updates_collections: Any = None, name: str | None = None,
    ) -> Metric:  # fmt: skip
        sums = _outcomes(names, *_pair(labels, predictions), weights, thresholds)
        return _stream(sums, result, name, default, metrics_collections, updates_collections)

    at_thresholds.__name__ = at_thresholds.__qualname__ = f"{default}_at_thresholds"
    at_thresholds.__doc__ = f"`{default}` where a prediction is positive if it exceeds a threshold, for each of those."
    return _comparison(default, summary, lambda *batch: _outcomes(names, *batch), result), at_thresholds


def _share(part: Tensor, rest: Tensor) -> Tensor:
    return arithmetic.divide_no_nan(part, part + rest)


def _count(name: str) -> Any:
    return _counted(name, f"The total weight of the {name.replace('_', ' ')}.", [name], basic.identity)


true_positives, true_positives_at_thresholds = _count("true_positives")
true_negatives, true_negatives_at_thresholds = _count("true_negatives")
false_positives, false_positives_at_thresholds = _count("false_positives")
false_negatives, false_negatives_at_thresholds = _count("false_negatives")
precision, precision_at_thresholds = _counted(
    "precision", "The share of positive predictions that are right.", ["true_positives", "false_positives"], _share
)
recall, recall_at_thresholds = _counted(
    "recall", "The share of positive labels that are found.", ["true_positives", "false_negatives"], _share
)


def auc(
    labels: Any, predictions: Any, weights: Any = None, num_thresholds: int = 200, metrics_collections: Any = None,
    updates_collections: Any = None, curve: str = "ROC", name: str | None = None,
    summation_method: str = "trapezoidal", thresholds: Sequence[float] | None = None,
) -> Metric:  # fmt: skip
    """The area under the ROC curve or the precision-recall curve, from its points at some thresholds."""
    heights: dict[str, Any] = {"minoring": arithmetic.minimum, "majoring": arithmetic.maximum}
    heights |= dict.fromkeys(["trapezoidal", "careful_interpolation"], lambda a, b: (a + b) / 2)
    if curve not in ("ROC", "PR") or summation_method not in heights:
        raise ValueError(f"Need the curve ROC or PR and one of {list(heights)}, not {curve!r}, {summation_method!r}.")
    inner = np.linspace(0, 1, num_thresholds)[1:-1] if thresholds is None else sorted(thresholds)

    def area(found: Tensor, missed: Tensor, rejected: Tensor, mistaken: Tensor) -> Tensor:
        if curve == "PR" and summation_method == "careful_interpolation":
            return _interpolated_area(found, found + mistaken, found + missed)
        # As in TensorFlow, a rate of nothing counts as 1.
        x = y = (found + 1e-6) / (found + missed + 1e-6)
        if curve == "ROC":
            x = mistaken / (mistaken + rejected + 1e-6)
        else:
            y = (found + 1e-6) / (found + mistaken + 1e-6)
        return reductions.reduce_sum((x[:-1] - x[1:]) * heights[summation_method](y[:-1], y[1:]))

    sums = _outcomes(list(_OUTCOMES), *_pair(labels, predictions), weights, [-1e-7, *inner, 1 + 1e-7])
    return _stream(sums, area, name, "auc", metrics_collections, updates_collections)


def _interpolated_area(found: Tensor, predicted: Tensor, positive: Tensor) -> Tensor:
    """Between thresholds, true positives grow in step with predicted ones (Davis and Goadrich, 2006)."""
    gain = found[:-1] - found[1:]
    slope = arithmetic.divide_no_nan(gain, predicted[:-1] - predicted[1:])
    ratio = logic.select(predicted[1:] > 0, arithmetic.divide_no_nan(predicted[:-1], predicted[1:]), 1)
    integral = slope * (gain + (found[1:] - slope * predicted[1:]) * transcendental.log(ratio))
    return reductions.reduce_sum(arithmetic.divide_no_nan(integral, positive[1:]))


def mean_iou(
    labels: Any, predictions: Any, num_classes: int, weights: Any = None, metrics_collections: Any = None,
    updates_collections: Any = None, name: str | None = None,
) -> Metric:  # fmt: skip
    """The mean, over the classes that occur, of intersection over union. The update gives the confusion matrix."""
    labels, predictions = (shaping.reshape(x, [-1]) for x in (labels, predictions))
    weights = None if weights is None else casting.cast(shaping.reshape(weights, [-1]), dtypes.float64)
    matrix = counting.confusion_matrix(labels, predictions, num_classes, weights, dtypes.float64)
    sums = {"total_confusion_matrix": shaping.ensure_shape(matrix, [num_classes] * 2)}
    total, update = _stream(sums, basic.identity, name, "mean_iou", None, updates_collections)
    total = casting.cast(total, dtypes.float32)
    both = catalog.require("DiagPart")(total)
    either = reductions.reduce_sum(total, 0) + reductions.reduce_sum(total, 1) - both
    classes = reductions.reduce_sum(casting.cast(either > 0, dtypes.float32))
    value = arithmetic.divide_no_nan(reductions.reduce_sum(arithmetic.divide_no_nan(both, either)), classes)
    add_to_collections(metrics_collections or (), value)
    return value, update
