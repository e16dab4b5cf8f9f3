"""The Levenshtein distance between sequences held in sparse tensors."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array, Shape, Spec, larger, merge, merge_shapes
from rillet._src.core.tensor import Tensor
from rillet._src.ops import shaping


def _sequences(indices: Array, values: Array, shape: tuple[int, ...]) -> dict[tuple[int, ...], Array]:
    groups = defaultdict(list)
    for position, index in enumerate(indices[:, :-1].tolist()):
        groups[tuple(index)].append(position)
    for place in groups:
        if not all(0 <= index < size for index, size in zip(place, shape)):
            raise invalid(f"the sequence at {list(place)} is not inside shape {list(shape)}.")
    return {place: values[positions] for place, positions in groups.items()}


def _levenshtein(hypothesis: Array, truth: Array) -> int:
    steps = costs = np.arange(len(truth) + 1)
    for changed in hypothesis[:, None] != truth:
        costs = np.concatenate([costs[:1] + 1, np.minimum(costs[1:] + 1, costs[:-1] + changed)])
        costs = np.minimum.accumulate(costs - steps) + steps  # Insertions, at a cost of one each.
    return costs[-1]


@kernel("EditDistance", "int64, T, int64, int64, T, int64 -> float32", differentiable=False)
def edit_distance_op(
    hypothesis_indices: Array,
    hypothesis_values: Array,
    hypothesis_shape: Array,
    truth_indices: Array,
    truth_values: Array,
    truth_shape: Array,
    *,
    normalize: bool = True,
) -> Array:
    result = np.zeros(np.maximum(hypothesis_shape, truth_shape)[:-1], np.float32)
    hypotheses = _sequences(hypothesis_indices, hypothesis_values, result.shape)
    truths = _sequences(truth_indices, truth_values, result.shape)
    for place in hypotheses.keys() | truths.keys():
        truth = truths.get(place, truth_values[:0])
        result[place] = _levenshtein(hypotheses.get(place, truth[:0]), truth)
        if normalize:
            result[place] /= len(truth)
    return result


@edit_distance_op.shape
def _edit_distance_shape(*inputs: Spec, normalize: bool) -> Shape:
    for indices, values, shape in inputs[:3], inputs[3:]:
        wanted = values.with_rank(1, "the values") + shape.with_rank(1, "the dense shape")
        merge_shapes(indices.with_rank(2, "the indices"), wanted, "the actual and the expected shape of the indices")
    first, second = inputs[2].sizes(), inputs[5].sizes()
    if merge(len(first), len(second), "the ranks of the hypothesis and the truth") < 2:
        raise invalid(f"the sparse tensors must have at least two axes, but have {len(first)}.")
    return shaping.valid_shape(list(map(larger, first[:-1], second[:-1])))


def edit_distance(hypothesis: Any, truth: Any, normalize: bool = True, name: str | None = "edit_distance") -> Tensor:
    """The fewest edits between sequences along the last axis. `normalize` divides by the length of the truth."""
    for sparse in hypothesis, truth:
        if not hasattr(sparse, "dense_shape"):
            raise TypeError(f"`hypothesis` and `truth` must be sparse tensors, but got {sparse!r}.")
    parts = [part for sparse in (hypothesis, truth) for part in (sparse.indices, sparse.values, sparse.dense_shape)]
    return edit_distance_op(*parts, normalize=normalize, name=name)
