"""`RaggedTensor` and its spec."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes, nest
from rillet._src.core.conversion import convert_to_tensor, holds_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.overloads import NotDenseError
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.core.type_specs import CompositeTensor, TensorSpec, TypeSpec
from rillet._src.ops import (
    arithmetic,
    casting,
    creation,
    debugging,
    gathering,
    joining,
    logic,
    ragged_ops,
    rearranging,
    reductions,
    rows,
    scans,
    searching,
    shaping,
)
from rillet._src.ops.sparse_tensor import SparseTensor


def as_values(values: Any) -> Any:
    return values if isinstance(values, RaggedTensor) else convert_to_tensor(values)


def _partition(value: Any, name: str) -> Tensor:
    dtype = None if hasattr(value, "dtype") else dtypes.int64
    partition = convert_to_tensor(value, dtype)
    if partition.dtype not in dtypes.INDICES or partition.shape.rank not in (1, None):
        raise ValueError(f"`{name}` must be a vector of int32 or int64, but is {partition!r}.")
    return partition


def row_count(values: Any, dtype: DType) -> Tensor:
    return values.nrows(dtype) if isinstance(values, RaggedTensor) else shaping.shape(values, dtype)[0]


def require(condition: Any, message: str, *shown: Any) -> None:
    debugging.Assert(reductions.reduce_all(condition), [message, *shown], 10)


def require_same_rows(tensors: Sequence[RaggedTensor]) -> None:
    first = tensors[0].row_splits
    for other in (each.row_splits for each in tensors if each.row_splits is not first):
        same = logic.equal(first, casting.cast(other, first.dtype), incompatible_shape_error=False)
        require(same, "the ragged arguments must have the same rows, but their row splits are", first, other)


def row_splits_to_segment_ids(splits: Any, name: str | None = None, out_type: Any = None) -> Tensor:
    """The row of each value."""
    splits = _partition(splits, "splits")
    lengths = splits[1:] - splits[:-1]
    return rearranging.repeat(creation.range(shaping.size(lengths, out_type or splits.dtype)), lengths, 0, name)


def segment_ids_to_row_splits(
    segment_ids: Any, num_segments: Any = None, out_type: Any = None, name: str | None = None
) -> Tensor:
    """Where each row starts in sorted `segment_ids`, and where the last ends."""
    ids = _partition(segment_ids, "segment_ids")
    count = arithmetic.maximum(reductions.reduce_max(ids), -1) + 1 if num_segments is None else num_segments
    starts = creation.range(casting.cast(count, ids.dtype) + 1)
    return searching.searchsorted(ids, starts, out_type=out_type or ids.dtype, name=name)


class RaggedTensor(CompositeTensor):
    """Rows of differing lengths: row `i` is `values[row_splits[i]:row_splits[i + 1]]`. `values` may be ragged too.

    Make one with a `from_` method or `ragged.constant`.
    """

    is_tensor_like = True
    __array_priority__ = 101

    def __init__(self, values: Any, row_splits: Any, row_length: int | None = None) -> None:
        """`row_length` is the length of every row, if that is fixed."""
        self.values, self.row_splits, self._row_length = values, row_splits, row_length

    @classmethod
    def from_row_splits(
        cls, values: Any, row_splits: Any, name: str | None = None, validate: bool = True
    ) -> RaggedTensor:
        values, splits = as_values(values), _partition(row_splits, "row_splits")
        if values.shape.rank == 0 or splits.shape[0] == 0:
            raise ValueError(f"`values` cannot be a scalar nor `row_splits` empty, but they are {values} and {splits}.")
        if isinstance(values, RaggedTensor):
            splits = casting.cast(splits, values.row_splits.dtype)
        if validate:
            count = row_count(values, splits.dtype)
            ends = logic.equal(splits[0], 0) & logic.equal(splits[-1], count)
            valid = ends & reductions.reduce_all(splits[:-1] <= splits[1:])
            require(valid, "the row splits must rise from 0 to the number of values:", splits, count)
        return cls(values, splits)

    @classmethod
    def from_row_limits(
        cls, values: Any, row_limits: Any, name: str | None = None, validate: bool = True
    ) -> RaggedTensor:
        return cls.from_row_splits(values, joining.pad(_partition(row_limits, "row_limits"), [[1, 0]]), name, validate)

    @classmethod
    def from_row_lengths(
        cls, values: Any, row_lengths: Any, name: str | None = None, validate: bool = True
    ) -> RaggedTensor:
        return cls.from_row_limits(values, scans.cumsum(_partition(row_lengths, "row_lengths")), name, validate)

    @classmethod
    def from_row_starts(
        cls, values: Any, row_starts: Any, name: str | None = None, validate: bool = True
    ) -> RaggedTensor:
        values, starts = as_values(values), _partition(row_starts, "row_starts")
        return cls.from_row_splits(
            values, joining.concat([starts, row_count(values, starts.dtype)[None]], 0), name, validate
        )

    @classmethod
    def from_value_rowids(
        cls, values: Any, value_rowids: Any, nrows: Any = None, name: str | None = None, validate: bool = True
    ) -> RaggedTensor:
        ids = _partition(value_rowids, "value_rowids")
        if validate:
            require(ids[:-1] <= ids[1:], "value_rowids must be sorted:", ids)
        return cls.from_row_splits(values, segment_ids_to_row_splits(ids, nrows), name, validate)

    @classmethod
    def from_uniform_row_length(
        cls, values: Any, uniform_row_length: Any, nrows: Any = None, validate: bool = True, name: str | None = None
    ) -> RaggedTensor:
        values, length = as_values(values), convert_to_tensor(uniform_row_length, dtype_hint=dtypes.int64)
        count = row_count(values, length.dtype) // arithmetic.maximum(length, 1) if nrows is None else nrows
        result = cls.from_row_splits(
            values, creation.range(casting.cast(count, length.dtype) + 1) * length, name, validate
        )
        (known,) = length.spec.sizes()
        return cls(values, result.row_splits, known if type(known) is int else None)

    @classmethod
    def from_nested_row_splits(
        cls, flat_values: Any, nested_row_splits: Sequence[Any], name: str | None = None, validate: bool = True
    ) -> Any:
        for splits in reversed(nested_row_splits):
            flat_values = cls.from_row_splits(flat_values, splits, name, validate)
        return as_values(flat_values)

    @classmethod
    def from_nested_row_lengths(
        cls, flat_values: Any, nested_row_lengths: Sequence[Any], name: str | None = None, validate: bool = True
    ) -> Any:
        for lengths in reversed(nested_row_lengths):
            flat_values = cls.from_row_lengths(flat_values, lengths, name, validate)
        return as_values(flat_values)

    @classmethod
    def from_nested_value_rowids(
        cls, flat_values: Any, nested_value_rowids: Sequence[Any], nested_nrows: Sequence[Any] | None = None,
        name: str | None = None, validate: bool = True,
    ) -> Any:  # fmt: skip
        counts = [None] * len(nested_value_rowids) if nested_nrows is None else nested_nrows
        for ids, count in zip(nested_value_rowids[::-1], counts[::-1], strict=True):
            flat_values = cls.from_value_rowids(flat_values, ids, count, name, validate)
        return as_values(flat_values)

    @classmethod
    def from_tensor(
        cls,
        tensor: Any,
        lengths: Any = None,
        padding: Any = None,
        ragged_rank: int = 1,
        name: str | None = None,
        row_splits_dtype: Any = dtypes.int64,
    ) -> RaggedTensor:
        """The rows of a dense tensor: whole, cut to `lengths`, or without the `padding` at their ends."""
        tensor = convert_to_tensor(tensor)
        if len(tensor.shape) <= ragged_rank or ragged_rank < 1 or (lengths is not None and padding is not None):
            raise ValueError(
                f"Need a rank above ragged_rank, {ragged_rank}, and at most one of `lengths` and `padding`."
            )
        shape = shaping.shape(tensor, row_splits_dtype)
        values = shaping.reshape(tensor, joining.concat([(shape[0] * shape[1])[None], shape[2:]], 0))
        if ragged_rank > 1:
            inner = cls.from_tensor(values, lengths, padding, ragged_rank - 1, name, row_splits_dtype)
            return cls.from_uniform_row_length(inner, shape[1], shape[0], lengths is not None)
        if padding is not None:
            filled = reductions.reduce_any(logic.not_equal(tensor, padding), list(range(2, len(tensor.shape))))
            lengths = reductions.reduce_max(casting.cast(filled, shape.dtype) * creation.range(1, shape[1] + 1), 1)
        if lengths is None:
            return cls.from_uniform_row_length(values, shape[1], shape[0], False)
        lengths = arithmetic.clip_by_value(casting.cast(_partition(lengths, "lengths"), shape.dtype), 0, shape[1])
        kept = gathering.boolean_mask(tensor, rearranging.sequence_mask(lengths, shape[1]))
        return cls.from_row_lengths(kept, lengths, validate=False)

    @classmethod
    def from_sparse(cls, st_input: Any, name: str | None = None, row_splits_dtype: Any = dtypes.int64) -> RaggedTensor:
        """The rows of a sparse matrix whose entries fill the start of each row."""
        st_input.shape.assert_has_rank(2)
        ids = casting.cast(st_input.indices[:, 0], row_splits_dtype)
        result = cls.from_value_rowids(st_input.values, ids, st_input.dense_shape[0])
        columns = ragged_ops.range_op(0, casting.cast(result.row_lengths(), dtypes.int64), 1)[1]
        require(logic.equal(st_input.indices[:, 1], columns), "the sparse tensor has gaps in its rows")
        return result

    @property
    def _levels(self) -> list[RaggedTensor]:
        return [self, *getattr(self.values, "_levels", ())]

    @property
    def flat_values(self) -> Tensor:
        return self._levels[-1].values

    @property
    def nested_row_splits(self) -> tuple[Tensor, ...]:
        return tuple(level.row_splits for level in self._levels)

    @property
    def ragged_rank(self) -> int:
        return len(self._levels)

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def shape(self) -> TensorShape:
        count = self.row_splits.shape[0]
        return TensorShape([None if count is None else count - 1, self._row_length]) + self.values.shape[1:]

    @property
    def uniform_row_length(self) -> Tensor | None:
        return None if self._row_length is None else convert_to_tensor(self._row_length, self.row_splits.dtype)

    get_shape = Tensor.get_shape

    def nrows(self, out_type: Any = None, name: str | None = None) -> Tensor:
        return shaping.size(self.row_splits, out_type or self.row_splits.dtype) - 1

    def row_starts(self, name: str | None = None) -> Tensor:
        return self.row_splits[:-1]

    def row_limits(self, name: str | None = None) -> Tensor:
        return self.row_splits[1:]

    def row_lengths(self, axis: int = 1, name: str | None = None) -> Any:
        """The lengths along `axis`, shaped like the axes before it."""
        axis += len(self.shape) if axis < 0 else 0
        if axis < 2:
            return self.row_limits() - self.row_starts() if axis else self.nrows()
        if isinstance(self.values, RaggedTensor):
            return self.with_values(self.values.row_lengths(axis - 1))
        shape = shaping.shape(self.values, self.row_splits.dtype)
        return self.with_values(creation.fill(shape[: axis - 1], shape[axis - 1]))

    def nested_row_lengths(self, name: str | None = None) -> tuple[Tensor, ...]:
        return tuple(level.row_lengths() for level in self._levels)

    def value_rowids(self, name: str | None = None) -> Tensor:
        return row_splits_to_segment_ids(self.row_splits, name)

    def nested_value_rowids(self, name: str | None = None) -> tuple[Tensor, ...]:
        return tuple(level.value_rowids() for level in self._levels)

    def _dynamic_shape(self, out_type: DType) -> RaggedShape:
        return RaggedShape(self, out_type)

    def bounding_shape(self, axis: Any = None, name: str | None = None, out_type: Any = None) -> Tensor:
        """The shape of the smallest dense tensor that holds this one."""
        longest = [arithmetic.maximum(reductions.reduce_max(lengths), 0) for lengths in self.nested_row_lengths()]
        inner = shaping.shape(self.flat_values, self.row_splits.dtype)[1:]
        shape = casting.cast(
            joining.concat([joining.stack([self.nrows(), *longest]), inner], 0), out_type or inner.dtype
        )
        return shape if axis is None else gathering.gather(shape, axis)

    def with_values(self, new_values: Any) -> RaggedTensor:
        return RaggedTensor(as_values(new_values), self.row_splits, self._row_length)

    def with_flat_values(self, new_values: Any) -> RaggedTensor:
        nested = isinstance(self.values, RaggedTensor)
        return self.with_values(self.values.with_flat_values(new_values) if nested else new_values)

    def with_row_splits_dtype(self, dtype: Any) -> RaggedTensor:
        values = self.values.with_row_splits_dtype(dtype) if isinstance(self.values, RaggedTensor) else self.values
        return RaggedTensor(values, casting.cast(self.row_splits, dtype), self._row_length)

    def merge_dims(self, outer_axis: int, inner_axis: int) -> Any:
        """Flattens the axes from `outer_axis` to `inner_axis` into one."""
        rank = len(self.shape)
        first, last = outer_axis + rank * (outer_axis < 0), inner_axis + rank * (inner_axis < 0)
        if not 0 <= first <= last < rank:
            raise ValueError(f"Cannot merge axes {outer_axis} to {inner_axis} of a tensor of rank {rank}.")
        if first == last:
            return self
        if first == 0 and last == 1:
            return self.values
        values = self.values if isinstance(self.values, RaggedTensor) else self.from_tensor(self.values)
        if first == 0:
            return values.merge_dims(0, last - 1)
        if first > 1:
            return self.with_values(values.merge_dims(first - 1, last - 1))
        return RaggedTensor(values.values, gathering.gather(values.row_splits, self.row_splits)).merge_dims(1, last - 1)

    def to_tensor(self, default_value: Any = None, name: str | None = None, shape: Any = None) -> Tensor:
        """Pads the rows with `default_value` or zero. `shape` may cut or pad further; `None` in it means as needed."""
        if shape is None or isinstance(shape, TensorShape | list | tuple):
            wanted = self.shape if shape is None else shape
            sizes = [-1 if size is None else size for size in wanted] if wanted else -1
            shape = convert_to_tensor(sizes, dtype_hint=dtypes.int64)
        default = creation.zero(self.dtype) if default_value is None else default_value
        kinds = ["ROW_SPLITS"] * self.ragged_rank
        return ragged_ops.to_tensor(shape, self.flat_values, default, self.nested_row_splits, kinds, name=name)

    def to_sparse(self, name: str | None = None) -> SparseTensor:
        return SparseTensor(*ragged_ops.to_sparse(self.nested_row_splits, self.flat_values, name=name))

    def _eager_rows(self, values_of: Callable[[Any], Any]) -> list[Any]:
        if not isinstance(self.row_splits, EagerTensor):
            raise ValueError("A ragged tensor has no value while it is traced.")
        return rows.pieces(values_of(self.values), np.diff(self.row_splits.array))

    def to_list(self) -> list[Any]:
        return self._eager_rows(lambda x: x.to_list() if isinstance(x, RaggedTensor) else x.numpy().tolist())

    def numpy(self) -> Any:
        """An array of the rows, of dtype object unless they have one length."""
        pieces = self._eager_rows(lambda x: x.numpy())
        return np.stack(pieces) if len(set(map(len, pieces))) == 1 else rows.objects(pieces)

    def __getitem__(self, key: Any) -> Any:
        return _select(self, list(key) if isinstance(key, tuple) else [key])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self.row_splits) - 1))

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        _rules()
        raise NotDenseError(f"A dense tensor is required, but got a ragged one of shape {self.shape}. Use `to_tensor`.")

    def __bool__(self) -> bool:
        raise TypeError("A ragged tensor cannot be used as a bool.")

    def __neg__(self) -> RaggedTensor:
        return self.with_values(-self.values)

    def __abs__(self) -> RaggedTensor:
        return self.with_values(abs(self.values))

    def __invert__(self) -> RaggedTensor:
        return self.with_values(~self.values)

    @property
    def _type_spec(self) -> RaggedTensorSpec:
        return RaggedTensorSpec(self.shape, self.dtype, self.ragged_rank, self.row_splits.dtype)

    def __repr__(self) -> str:
        if isinstance(self.row_splits, EagerTensor) and isinstance(self.flat_values, EagerTensor):
            return f"<tf.RaggedTensor {self.to_list()}>"
        return f"tf.RaggedTensor(values={self.values}, row_splits={self.row_splits})"


def gather_rows(values: Any, indices: Tensor) -> Any:
    if not isinstance(values, RaggedTensor):
        return gathering.gather(values, indices)
    splits, flat = ragged_ops.gather(values.nested_row_splits, values.flat_values, indices, values.ragged_rank)
    for level, own in zip(values._levels[::-1], splits[::-1]):
        flat = RaggedTensor(flat, own, level._row_length)
    return flat


def _select(x: Any, keys: list[Any]) -> Any:
    """Indexing. An axis whose rows differ in length takes only slices."""
    if not keys or not isinstance(x, RaggedTensor):
        return x[tuple(keys)] if keys else x
    spare = len(x.shape) - sum(key is not None and key is not ... for key in keys)
    if spare < 0:
        raise IndexError(f"There are too many indices for a ragged tensor of shape {x.shape}.")
    key, *rest = (each for key in keys for each in ([slice(None)] * spare if key is ... else [key]))
    if key is None:
        return shaping.expand_dims(_select(x, rest), 0)
    if not isinstance(key, slice):
        if isinstance(key, int) and x.shape[0] is not None and not -x.shape[0] <= key < x.shape[0]:
            raise IndexError(f"Row {key} is out of range for {x.shape[0]} rows.")
        return _select(x.values[x.row_starts()[key] : x.row_limits()[key]], rest)
    if not _is_everything(key):
        x = gather_rows(x, creation.range(x.nrows())[key])
    if not rest:
        return x
    key, *rest = rest
    if key is None:
        return shaping.expand_dims(_select(x, [slice(None), *rest]), 1)
    if not isinstance(key, slice):
        if x.shape[1] is None:
            raise ValueError(f"A ragged axis can only be sliced, but is indexed with {key}.")
        return _select(gather_rows(x.values, x.row_starts() + range(x.shape[1])[key]), [slice(None), *rest])
    if not _is_everything(key):
        x = _slice_rows(x, key)
    return x.with_values(_select(x.values, [slice(None), *rest])) if rest else x


def _slice_rows(x: RaggedTensor, key: slice) -> RaggedTensor:
    lengths = x.row_lengths()
    step = casting.cast(1 if key.step is None else key.step, lengths.dtype)
    back = casting.cast(step < 0, lengths.dtype)

    def bound(offset: Any, forward: Any, backward: Any) -> Tensor:
        if offset is None:
            return logic.select(step < 0, backward, forward)
        offset = casting.cast(offset, lengths.dtype)
        return arithmetic.clip_by_value(logic.select(offset < 0, offset + lengths, offset), -back, lengths - back)

    starts, limits = bound(key.start, 0, lengths - 1), bound(key.stop, lengths, -1)
    splits, indices = ragged_ops.range_op(x.row_starts() + starts, x.row_starts() + limits, step, lengths.dtype)
    fixed = x.shape[1] is not None and not holds_tensor([key.start, key.stop, key.step])
    return RaggedTensor(gather_rows(x.values, indices), splits, len(range(x.shape[1])[key]) if fixed else None)


def _is_everything(key: slice) -> bool:
    return key.start is None and key.stop is None and key.step is None


def map_flat_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls `op` with each ragged argument replaced by its flat values. They must all have the same rows."""
    found = [x for x in nest.flatten([args, kwargs]) if isinstance(x, RaggedTensor)]
    if not found:
        return op(*args, **kwargs)
    for other in found[1:]:
        if other.ragged_rank != found[0].ragged_rank:
            raise ValueError(f"The ragged ranks must match, but are {found[0].ragged_rank} and {other.ragged_rank}.")
        for levels in zip(found[0]._levels, other._levels):
            require_same_rows(levels)
    args, kwargs = nest.map_structure(lambda x: x.flat_values if isinstance(x, RaggedTensor) else x, (args, kwargs))
    return found[0].with_flat_values(op(*args, **kwargs))


def _rules() -> Any:
    """Loads the rules by which ops take ragged tensors."""
    return importlib.import_module(f"{__package__}.ragged_math")


def _operator(function: Callable[[Any, Any], Any], reflected: bool) -> Callable[[RaggedTensor, Any], Any]:
    def apply(self: RaggedTensor, other: Any) -> Any:
        if other is None:
            return NotImplemented
        return _rules().broadcast_apply(function, (other, self) if reflected else (self, other))

    return apply


for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]:
    setattr(RaggedTensor, f"__{_name}__", _operator(getattr(operator, f"__{_name}__"), reflected=False))
    setattr(RaggedTensor, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), reflected=True))
for _name in ["lt", "le", "gt", "ge", "eq", "ne"]:
    setattr(RaggedTensor, f"__{_name}__", _operator(getattr(operator, _name), reflected=False))


class RaggedShape:
    """What `shape` gives for a ragged tensor. It can be indexed by an axis that is not ragged."""

    def __init__(self, tensor: RaggedTensor, dtype: DType) -> None:
        self._tensor, self.dtype = tensor, dtype

    def __getitem__(self, axis: int) -> Tensor:
        tensor = self._tensor
        axis = range(len(tensor.shape))[axis]
        if 0 < axis <= tensor.ragged_rank and tensor.shape[axis] is None:
            raise ValueError(f"Axis {axis} of a tensor of shape {tensor.shape} is ragged, so it has no one size.")
        return tensor.bounding_shape(out_type=self.dtype)[axis] if axis else tensor.nrows(self.dtype)


class RaggedTensorSpec(TypeSpec):
    """A ragged tensor's dtype and ragged rank, and its shape as far as that is fixed."""

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = dtypes.float32,
        ragged_rank: int | None = None,
        row_splits_dtype: Any = dtypes.int64,
    ) -> None:
        self.shape, self.dtype = TensorShape(shape), dtypes.as_dtype(dtype)
        self.ragged_rank = len(self.shape) - 1 if ragged_rank is None else ragged_rank
        self.row_splits_dtype = dtypes.as_dtype(row_splits_dtype)
        self.shape.with_rank_at_least(self.ragged_rank + 1)

    @classmethod
    def from_value(cls, value: RaggedTensor) -> RaggedTensorSpec:
        return value._type_spec

    @property
    def value_type(self) -> type:
        return RaggedTensor if self.ragged_rank else Tensor

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.ragged_rank, self.row_splits_dtype

    @property
    def _component_specs(self) -> list[TensorSpec]:
        count, rank = self.shape[0], self.ragged_rank
        sizes = [None if level or count is None else count + 1 for level in range(rank)]
        values = TensorSpec([None] + self.shape[rank + 1 :] if rank else self.shape, self.dtype)
        return [values, *(TensorSpec([size], self.row_splits_dtype) for size in sizes)]

    def _to_components(self, value: Any) -> list[Tensor]:
        return [value.flat_values, *value.nested_row_splits] if self.ragged_rank else [value]

    def _from_components(self, components: Any) -> Any:
        values, *nested = components
        for level in reversed(range(len(nested))):
            values = RaggedTensor(values, nested[level], self.shape[level + 1])
        return values
