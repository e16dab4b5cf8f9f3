"""`SparseTensor` and its spec."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor, register_tensor_conversion_function
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import InvalidArgumentError
from rillet._src.core.overloads import NotDenseError
from rillet._src.core.shapes import NotStaticError, TensorShape
from rillet._src.core.specs import Spec
from rillet._src.core.tensor import Tensor
from rillet._src.core.type_specs import CompositeTensor, TensorSpec, TypeSpec
from rillet._src.ops import casting, sparse_layout, sparse_math


class SparseTensor(CompositeTensor):
    """A tensor of `dense_shape` that is zero but for `values[i]` at each `indices[i]`.

    Most ops expect the indices in row-major order, which `sparse.reorder` gives.
    """

    is_tensor_like = True
    __array_priority__ = 101

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        self.indices, self.values = convert_to_tensor(indices, dtypes.int64), convert_to_tensor(values)
        self.dense_shape = convert_to_tensor(dense_shape, dtypes.int64)
        self._declared = TensorShape(None)
        try:
            sparse_layout.sizes_of(self.indices.spec, self.values.spec, self.dense_shape.spec)
        except InvalidArgumentError as error:
            raise ValueError(f"SparseTensor: {error.message}") from None

    @classmethod
    def from_value(cls, sparse_tensor_value: Any) -> SparseTensor:
        if not hasattr(sparse_tensor_value, "dense_shape"):
            raise TypeError(f"A SparseTensor or SparseTensorValue is required, but got {sparse_tensor_value!r}.")
        return cls(sparse_tensor_value.indices, sparse_tensor_value.values, sparse_tensor_value.dense_shape)

    @property
    def parts(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.indices, self.values, self.dense_shape

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def shape(self) -> TensorShape:
        """What is known of `dense_shape` without running a graph."""
        try:
            return Spec(self.dtype, self.dense_shape.spec.sizes()).static_shape.merge_with(self._declared)
        except NotStaticError:
            return self._declared

    @property
    def op(self) -> Any:
        return self.values.op  # type: ignore[attr-defined]

    @property
    def graph(self) -> Any:
        return self.values.graph  # type: ignore[attr-defined]

    get_shape = Tensor.get_shape

    def set_shape(self, shape: Any) -> None:
        self._declared = self.shape.merge_with(shape)

    def with_values(self, new_values: Any) -> SparseTensor:
        """The same indices and shape with other values."""
        result = SparseTensor(self.indices, new_values, self.dense_shape)
        result._declared = self._declared
        return result

    @property
    def _type_spec(self) -> SparseTensorSpec:
        return SparseTensorSpec(self.shape, self.dtype)

    def __mul__(self, dense: Any) -> SparseTensor:
        return self.with_values(sparse_math.multiply_at_entries(*self.parts, dense))

    __rmul__ = __mul__

    def __truediv__(self, dense: Any) -> SparseTensor:
        dtype = self.dtype if not self.dtype.is_integer else dtypes.float64 if self.dtype.size > 2 else dtypes.float32
        values, dense = (casting.cast(convert_to_tensor(x, self.dtype), dtype) for x in (self.values, dense))
        return self.with_values(sparse_math.divide_at_entries(self.indices, values, self.dense_shape, dense))

    def __repr__(self) -> str:
        return f"SparseTensor(indices={self.indices!s}, values={self.values!s}, dense_shape={self.dense_shape!s})"


class _SparseError(NotDenseError):
    """The functions that take a sparse tensor are TensorFlow's. Each applies to the stored values alone."""

    _FUNCTIONS = (
        "abs", "Asin", "Asinh", "Atan", "Atanh", "BesselI0e", "BesselI1e", "Erf", "Neg", "Sign", "Sin", "Sqrt",
        "Square", "Tan", "Tanh",
    )  # fmt: skip

    def rule_for(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if getattr(function, "name", function.__name__) not in self._FUNCTIONS:
            raise self from None
        return lambda x, name=None: x.with_values(function(x.values, name=name))


def _refuse(value: SparseTensor, **unused: Any) -> NoReturn:
    raise _SparseError(f"A dense tensor is required, but got a sparse one of shape {value.shape}. Use `to_dense`.")


# Not `__tf_tensor__`, since clients take an object that has it for a dense tensor.
register_tensor_conversion_function(SparseTensor, _refuse, priority=1000)


class SparseTensorSpec(TypeSpec):
    """A sparse tensor's dtype, and its dense shape as far as that is fixed."""

    def __init__(self, shape: Any = None, dtype: Any = dtypes.float32) -> None:
        self.shape, self.dtype = TensorShape(shape), dtypes.as_dtype(dtype)

    @classmethod
    def from_value(cls, value: Any) -> SparseTensorSpec:
        return as_sparse(value)._type_spec

    @property
    def value_type(self) -> type:
        return SparseTensor

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype

    @property
    def _component_specs(self) -> list[TensorSpec]:
        rank = self.shape.rank
        return [
            TensorSpec([None, rank], dtypes.int64),
            TensorSpec([None], self.dtype),
            TensorSpec([rank], dtypes.int64),
        ]

    def _to_components(self, value: Any) -> list[Tensor]:
        return list(as_sparse(value).parts)

    def _from_components(self, components: Any) -> SparseTensor:
        # Not through the constructor: `nest` also packs things that are not tensors.
        sparse = object.__new__(SparseTensor)
        (sparse.indices, sparse.values, sparse.dense_shape), sparse._declared = components, self.shape
        return sparse


def as_sparse(value: Any) -> SparseTensor:
    return value if isinstance(value, SparseTensor) else SparseTensor.from_value(value)
