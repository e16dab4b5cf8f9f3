"""Changes how often each class occurs, by dropping elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import Tensor
from rillet._src.data.dataset import Dataset
from rillet._src.ops import arithmetic, basic, casting, creation, gathering, random, reductions, shaping

# TensorFlow's, so that a seed keeps the same elements. Each class is counted so often before any has been seen.
_PRIOR_COUNT, _BATCH = 10, 32


def _chances(initial: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The chance to take an element from the unfiltered stream, and for each class that the filtered one keeps it."""
    ratios = target / (initial + np.finfo(np.float32).tiny)
    least = reductions.reduce_min(ratios)
    return least, arithmetic.divide_no_nan(ratios - least, reductions.reduce_max(ratios) - least)


def _estimates(classes: Dataset, target: Tensor) -> Dataset:
    """For each element, the classes' shares up to the end of its batch."""

    def count(seen: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        seen += reductions.reduce_sum(creation.one_hot(labels, shaping.size(target), dtype=dtypes.int64), 0)
        shares = casting.cast(seen / reductions.reduce_sum(seen), dtypes.float32)
        return seen, shaping.tile(shares[None], [_BATCH, 1])

    return classes.batch(_BATCH).scan(creation.ones_like(target, dtypes.int64) * _PRIOR_COUNT, count).unbatch()


def resampled(dataset: Dataset, class_func: Callable[..., Any], target: Any, initial: Any, seed: Any) -> Dataset:
    """Mixes the dataset with a filtered copy, which rejects fewer elements than filtering alone would."""
    target = convert_to_tensor(target, dtypes.float32)
    labelled = dataset._keyed(class_func)
    if initial is None:
        chances = _estimates(dataset.map(class_func), target).map(lambda estimate: _chances(estimate, target))
    else:
        pair = _chances(convert_to_tensor(initial, dtypes.float32), target)
        chances, known = Dataset.from_tensors(pair).repeat(), basic.get_static_value(pair[0])
        if known is not None and known >= 1:
            return labelled

    def is_kept(chance: Any, element: Any) -> Tensor:
        return random.uniform([], seed=seed) < gathering.gather(chance[1], element[0])

    filtered = Dataset.zip(chances, labelled).filter(is_kept).map(lambda _, element: element)
    weights = chances.map(lambda least, _: convert_to_tensor([least, 1 - least]))
    return Dataset.sample_from_datasets([labelled, filtered], weights, seed, stop_on_empty_dataset=True)
