"""Gives Keras the batches of unshuffled arrays directly.

For each `predict` or `evaluate`, Keras builds a dozen datasets and traces three functions, only to cut the arrays into
batches. On a few rows that takes several times as long as all the rest. This is the one method of a client that the
stand-in wraps.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from rillet._src.core import nest
from rillet._src.core.tensor import EagerTensor
from rillet._src.data.dataset import Dataset, batches_of
from rillet._src.data.options import AutoShardPolicy, Options

# An adapter with any other attribute is from a Keras that may make other batches.
_KNOWN = {"_inputs", "_num_samples", "_size", "_batch_size", "_partial_batch_size", "_shuffle", "_epoch"}
_KNOWN |= {"_num_data_shards", "_data_shard_id"}
_DENSE = {np.ndarray, EagerTensor}
_BY_DATA = Options()
_BY_DATA.experimental_distribute.auto_shard_policy = AutoShardPolicy.DATA


def _is_in_order(adapter: Any) -> bool:
    state = vars(adapter)
    return _KNOWN.issuperset(state) and not state.get("_shuffle", True) and state.get("_num_data_shards", 1) == 1


def shorten(module: ModuleType) -> None:
    """`module` is Keras's `array_data_adapter`, just imported."""
    try:
        kind, convert, as_tuples = (
            module.ArrayDataAdapter,
            module.array_slicing.convert_to_sliceable,
            module.tree.lists_to_tuples,
        )
        own: Callable[[Any], Dataset] = kind.get_tf_dataset
    except AttributeError:
        return

    @functools.wraps(own)
    def get_tf_dataset(adapter: Any) -> Dataset:
        if _is_in_order(adapter) and adapter._size > 0:
            arrays = convert(adapter._inputs, target_backend="tensorflow")
            if _DENSE.issuperset(map(type, nest.flatten(arrays))):
                return batches_of(as_tuples(arrays), adapter._batch_size, _BY_DATA)
        return own(adapter)

    kind.get_tf_dataset = get_tf_dataset
