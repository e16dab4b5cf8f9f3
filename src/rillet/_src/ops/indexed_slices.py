"""`IndexedSlices`: some rows of a tensor that is otherwise zero, such as the gradient of an embedding."""

from __future__ import annotations

from typing import Any

from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import Spec
from rillet._src.core.tensor import Tensor
from rillet._src.core.type_specs import CompositeTensor
from rillet._src.ops import segments


class IndexedSlices(CompositeTensor):
    """Stands for zeros of `dense_shape` with `values[i]` added to row `indices[i]`. Indices may repeat."""

    is_tensor_like = True
    _fields = ("values", "indices", "dense_shape")

    def __init__(self, values: Any, indices: Any, dense_shape: Any = None) -> None:
        self.values, self.indices, self.dense_shape = values, indices, dense_shape

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def device(self) -> str:
        return self.values.device

    @property
    def name(self) -> str:
        return self.values.name

    @property
    def op(self) -> Any:
        return self.values.op

    @property
    def graph(self) -> Any:
        return self.values.graph

    @property
    def shape(self) -> TensorShape:
        """What is known of the dense shape."""
        if self.dense_shape is None or not (vector := convert_to_tensor(self.dense_shape)).shape.is_fully_defined():
            return TensorShape(None)
        return Spec(self.dtype, vector.spec.sizes()).static_shape

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        if self.dense_shape is None:
            raise ValueError(f"{self} has no `dense_shape`, so it cannot be converted to a tensor.")
        return segments.unsorted_segment_sum(self.values, self.indices, self.dense_shape[0], name=name)

    def __neg__(self) -> IndexedSlices:
        return IndexedSlices(-self.values, self.indices, self.dense_shape)

    def __repr__(self) -> str:
        return f"IndexedSlices(indices={self.indices}, values={self.values}, dense_shape={self.dense_shape})"
