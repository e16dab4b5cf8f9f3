"""Prepares elements of varying shape for batches: what to pad them to, or how to make them ragged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rillet._src.core import dtypes, nest
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import Tensor
from rillet._src.core.type_specs import TensorSpec
from rillet._src.data.handles import Tensors, scalar
from rillet._src.data.structure import up_to
from rillet._src.ops import basic, casting, creation, debugging, joining
from rillet._src.ops.ragged_tensor import RaggedTensor


def _sizes(shape: Any, spec: TensorSpec) -> list[Any]:
    """Ints, `None`s and scalar tensors."""
    if isinstance(shape, Tensor):
        known = basic.get_static_value(shape)
        shape = joining.unstack(shape) if known is None else known.tolist()
    shape = spec.shape if shape is None else [shape] if isinstance(shape, int) else shape
    if isinstance(shape, TensorShape) and shape.rank is None:
        raise ValueError(f"`padded_shapes` is required for an element of unknown rank, as in {spec}.")
    return [size if isinstance(size, Tensor) or (size is not None and size >= 0) else None for size in shape]


def plan(element_spec: Any, padded_shapes: Any, padding_values: Any) -> tuple[Any, Tensors, Tensors]:
    """The spec of padded elements, and for each of their tensors its padded shape and what fills that."""
    specs, shapes, values = [], Tensors(), Tensors()
    given = up_to(element_spec, padded_shapes), up_to(element_spec, padding_values)
    for spec, shape, value in zip(nest.flatten(element_spec), *given):
        if not isinstance(spec, TensorSpec):
            raise TypeError(f"Only dense tensors can be padded, but an element has {spec}.")
        sizes = _sizes(shape, spec)
        static = TensorShape([None if isinstance(size, Tensor) else size for size in sizes])
        if spec.shape.rank is not None and (
            len(sizes) != spec.shape.rank or any(b is not None and (a or 0) > b for a, b in zip(spec.shape, static))
        ):
            raise ValueError(f"An element of shape {spec.shape} cannot be padded to {static}.")
        specs.append(TensorSpec(static, spec.dtype))
        wide = [casting.cast(-1 if size is None else size, dtypes.int64) for size in sizes]
        shapes.append(joining.stack(wide) if wide else creation.zeros([0], dtypes.int64))
        value = creation.zeros([], spec.dtype) if value is None else convert_to_tensor(value, dtype_hint=spec.dtype)
        if value.dtype is not spec.dtype:
            raise TypeError(f"A {spec.dtype.name} element cannot be padded with a {value.dtype.name} value.")
        values.append(scalar(value, "padding_values", spec.dtype))
    return nest.pack_sequence_as(element_spec, specs), shapes, values


def to_boundary(element_spec: Any, padded_shapes: Any, boundaries: Sequence[int], bucket: Tensor) -> Any:
    """The shapes whose unknown sizes are the longest that the bucket takes."""
    debugging.Assert(bucket < len(boundaries), ["To pad to a boundary, every length must be below the last one."])
    longest = basic.constant(boundaries, dtypes.int64)[bucket] - 1
    shapes = map(_sizes, up_to(element_spec, padded_shapes), nest.flatten(element_spec))
    return nest.pack_sequence_as(element_spec, [[longest if x is None else x for x in shape] for shape in shapes])


def raggedly(leaf: Any, row_splits_dtype: Any) -> Any:
    """A tensor as a ragged one, as far as its last axis of unknown size."""
    if isinstance(leaf, RaggedTensor):
        return leaf.with_row_splits_dtype(row_splits_dtype)
    sizes = leaf.shape.sizes if isinstance(leaf, Tensor) else None
    rank = max([axis for axis, size in enumerate(sizes or ()) if size is None], default=0)
    return RaggedTensor.from_tensor(leaf, ragged_rank=rank, row_splits_dtype=row_splits_dtype) if rank else leaf
