"""Tells from a dataset's plan how large its batches are."""

from __future__ import annotations

from typing import Any

import numpy as np

from rillet._src.core import dtypes, nest
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array
from rillet._src.core.tensor import Tensor
from rillet._src.data.batching import Batch
from rillet._src.data.buffering import Cache, FileCache, Prefetch
from rillet._src.data.dataset import Dataset
from rillet._src.data.mapping import Filter
from rillet._src.data.ordering import Concatenate, Repeat, Shard, Skip, Take, Zip
from rillet._src.data.shuffling import Shuffle
from rillet._src.data.stream import Plan
from rillet._src.ops import basic

_PASSING = (Cache, Concatenate, FileCache, Filter, Prefetch, Repeat, Shard, Shuffle, Skip, Take, Zip)


def _sizes(plan: Plan) -> set[int]:
    if issubclass(plan.kind, Batch):
        return set(np.ravel(plan.arguments[0]).tolist())
    return {size for each in plan.inputs for size in _sizes(each)} if plan.kind in _PASSING else {-1}


def _only(sizes: set[int]) -> int:
    return min(sizes) if len(sizes) == 1 else -1


@kernel("_DatasetBatchSize", "variant -> int64", shape=lambda dataset: (), differentiable=False)
def _planned_size(dataset: Array) -> int:
    return _only(_sizes(dataset.item()))


def compute_batch_size(dataset: Dataset) -> Tensor:
    """The size of each full batch, or -1 if that varies or is unknown, as it is after a `map`."""
    specs = nest.flatten(dataset.element_spec)
    sizes: set[Any] = {spec.shape.sizes[0] if hasattr(spec, "shape") and spec.shape.rank else None for spec in specs}
    return _planned_size(dataset._handle) if None in sizes else basic.constant(_only(sizes), dtypes.int64)
