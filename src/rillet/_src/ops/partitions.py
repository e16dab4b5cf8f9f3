"""Ops that deal slices out to several tensors, and put them together again."""

from __future__ import annotations

from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite, kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, merge_shapes
from rillet._src.core.tensor import Tensor
from rillet._src.ops import creation, gathering, joining, reductions, shaping


def _slice_shape(data: Spec, index: Spec, name: str) -> Shape:
    """The shape of the part of `data` that each element of `index` stands for."""
    merge_shapes(data.shape[: index.rank], index.shape, f"the leading sizes of `data` and the shape of `{name}`")
    return data.shape[index.rank :]


@kernel("DynamicPartition", "T, int32 -> outputs: num_partitions*T")
def dynamic_partition(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    """Sends each slice of `data` to the output that `partitions` names."""
    gathering.check_indices(partitions, num_partitions, "partitions")
    rows = data.reshape(partitions.size, *data.shape[partitions.ndim :])
    return [rows.take(np.flatnonzero(partitions == number), 0) for number in range(num_partitions)]


@dynamic_partition.shape
def _dynamic_partition_shape(data: Spec, partitions: Spec, *, num_partitions: int) -> list[Shape]:
    if num_partitions < 1:
        raise invalid(f"`num_partitions` must be positive, but is {num_partitions}.")
    return [(UNKNOWN, *_slice_shape(data, partitions, "partitions"))] * num_partitions


@dynamic_partition.gradient
def _dynamic_partition_gradient(
    grad: list[Tensor], output: Any, data: Tensor, partitions: Tensor, **attrs: int
) -> Tensor:
    places = shaping.reshape(creation.range(shaping.size(partitions)), shaping.shape(partitions))
    return shaping.reshape(dynamic_stitch(dynamic_partition(places, partitions, **attrs), grad), shaping.shape(data))


@composite("DynamicStitch", "N*int32, N*T -> merged: T")
def dynamic_stitch(indices: list[Tensor], data: list[Tensor]) -> Tensor:
    """Puts the slices of each tensor in `data` at the rows that `indices` names. Later ones win."""
    if not data:
        raise invalid("there must be at least one tensor in `data`.")
    shapes = [_slice_shape(x.spec, index.spec, "indices") for index, x in zip(indices, data)]
    for shape in shapes[1:]:
        merge_shapes(shapes[0], shape, "the shapes of all slices")
    inner = shaping.sizes(data[0])[len(indices[0].shape) :]
    rows = [shaping.reshape(x, [shaping.size(index), *inner]) for index, x in zip(indices, data)]
    targets = joining.concat([shaping.reshape(index, [-1]) for index in indices], 0)
    # A gather moves the data, since old gradient graphs stitch shapes, and sizes survive a gather. Row 0 fills gaps.
    gaps = creation.zeros([reductions.reduce_max(joining.pad(targets + 1, [[1, 0]]))], dtypes.int32)
    sources = gathering.tensor_scatter_nd_update(gaps, targets, creation.range(1, shaping.size(targets) + 1))
    padded = joining.concat([creation.zeros([1, *inner], data[0].dtype), *rows], 0)
    return gathering.gather(padded, sources, axis=-1 - len(inner))


@composite("ParallelDynamicStitch", "N*int32, N*T -> merged: T")
def parallel_dynamic_stitch(indices: list[Tensor], data: list[Tensor]) -> Tensor:
    return dynamic_stitch(indices, data)
