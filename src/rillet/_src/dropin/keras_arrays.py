"""Gives Keras the batches of unshuffled arrays directly.

For each `predict` or `evaluate`, Keras builds a dozen datasets and traces three functions, only to cut the arrays into
batches. On a few rows that takes several times as long as all the rest. This is the one method of a client that the
stand-in wraps.
"""

from __future__ import annotations

import functools
import sys
from types import ModuleType
from typing import Any

import numpy as np

from rillet._src.core import nest
from rillet._src.core.tensor import EagerTensor
from rillet._src.core.type_specs import TensorSpec
from rillet._src.data import structure
from rillet._src.data.dataset import Dataset, build
from rillet._src.data.handles import Tensors
from rillet._src.data.options import AutoShardPolicy, Options
from rillet._src.data.sources import Batches

# An adapter with any other attribute is from a Keras that may make other batches.
_KNOWN = {"_inputs", "_num_samples", "_size", "_batch_size", "_partial_batch_size", "_shuffle", "_epoch"}
_KNOWN |= {"_num_data_shards", "_data_shard_id"}
_DENSE = {np.ndarray, EagerTensor}
_BY_DATA = Options()
_BY_DATA.experimental_distribute.auto_shard_policy = AutoShardPolicy.DATA


def batches_of(arrays: Any, size: int) -> Dataset:
    """Like `from_tensor_slices(arrays).batch(size)`, for dense arrays of one known length. It never visits a row."""
    whole = structure.normalized(arrays)
    tensors = Tensors(structure.tensors_of(whole))
    shapes = [tensor.shape.as_list() for tensor in tensors]
    specs = [TensorSpec([None if rows % size else size, *rest], x.dtype) for x, (rows, *rest) in zip(tensors, shapes)]
    dataset = build(Batches, nest.fill(whole, iter(specs), False), [], tensors, size)
    dataset._options = (_BY_DATA,)
    return dataset


def _is_in_order(adapter: Any) -> bool:
    state = vars(adapter)
    return _KNOWN.issuperset(state) and not state.get("_shuffle", True) and state.get("_num_data_shards", 1) == 1


def _is_ready(leaf: Any, floatx: str) -> bool:
    """Whether Keras's conversion would leave it as it is."""
    return type(leaf) is np.ndarray and (leaf.dtype.kind in "biu" or leaf.dtype == floatx)


def shorten(module: ModuleType) -> None:
    """`module` is Keras's `array_data_adapter`, just imported."""
    try:
        convert, as_tuples = module.array_slicing.convert_to_sliceable, module.tree.lists_to_tuples
        floatx, own = sys.modules["keras.src.backend.config"].floatx, module.ArrayDataAdapter.get_tf_dataset
    except (AttributeError, KeyError):
        return

    @functools.wraps(own)
    def get_tf_dataset(adapter: Any) -> Dataset:
        if not (_is_in_order(adapter) and adapter._size > 0):
            return own(adapter)
        arrays = adapter._inputs
        if not all(_is_ready(leaf, floatx()) for leaf in nest.flatten(arrays)):
            arrays = convert(arrays, target_backend="tensorflow")
            if not _DENSE.issuperset(map(type, nest.flatten(arrays))):
                return own(adapter)
        return batches_of(as_tuples(arrays), adapter._batch_size)

    module.ArrayDataAdapter.get_tf_dataset = get_tf_dataset
