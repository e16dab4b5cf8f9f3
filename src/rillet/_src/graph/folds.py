"""Loops along the first axis of tensors: `map_fn`, `scan`, `foldl` and `foldr`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rillet._src.core import dtypes, nest
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import Tensor
from rillet._src.core.type_specs import TensorSpec, TypeSpec
from rillet._src.graph.control_flow import stop_gradients, while_loop
from rillet._src.graph.tensor_array import TensorArray
from rillet._src.ops import casting, creation, joining, lists, logic, rearranging, reductions, shaping, sparse
from rillet._src.ops.ragged_tensor import RaggedTensor, RaggedTensorSpec
from rillet._src.ops.sparse_tensor import SparseTensor, SparseTensorSpec

_STACKABLE = TensorSpec, RaggedTensorSpec, SparseTensorSpec


def _tensors(values: Any) -> Any:
    return nest.map_structure(
        lambda x: x if isinstance(x, RaggedTensor | SparseTensor) else convert_to_tensor(x), values
    )


def _elements(fn: Any, elems: Any) -> tuple[Any, int | None]:
    """`elems` as tensors, and their common length if it is known."""
    if not callable(fn):
        raise TypeError(f"`fn` must be callable, but is {fn!r}.")
    elems = _tensors(elems)
    shapes = [tensor.shape for tensor in nest.flatten(elems)]
    lengths = {shape[0] for shape in shapes if shape.rank != 0} - {None}
    if not shapes or len(lengths) > 1 or any(shape.rank == 0 for shape in shapes):
        raise ValueError(f"`elems` must be tensors with equally long first axes, but has the shapes {shapes}.")
    return elems, next(iter(lengths), None)


class _Piece(TensorSpec):
    """Describes results of any length, which are joined along their first axis rather than stacked."""


def _sparse_row(rows: SparseTensor, position: Any) -> SparseTensor:
    chosen = sparse.retain(rows, logic.equal(rows.indices[:, 0], casting.cast(position, dtypes.int64)))
    return SparseTensor(chosen.indices[:, 1:], chosen.values, rows.dense_shape[1:])


def _reader(rows: Any) -> Callable[[Tensor], Any]:
    if isinstance(rows, SparseTensor):
        return lambda position: _sparse_row(rows, position)
    return rows.__getitem__ if isinstance(rows, RaggedTensor) else TensorArray(rows.dtype, 0).unstack(rows).read


def _sweep(
    step: Callable[[Any, Any], tuple[Any, list[Tensor]]],
    state: Any,
    elems: Any,
    length: int | None,
    specs: list[TensorSpec],
    reverse: bool,
    like: Sequence[Tensor] = (),
) -> tuple[Any, list[Tensor]]:
    """Runs `state, rows = step(state, element)` over the elements. Gives the last state, and the rows stacked.

    The rows are shaped `like` these, if given, which tells the result's shape when there are no elements.
    """
    leaves = nest.flatten(elems)
    if executing_eagerly() and length and not any(isinstance(x, SparseTensor) for x in leaves):
        elements, rows = list(zip(*(x if isinstance(x, RaggedTensor) else joining.unstack(x) for x in leaves))), []
        for element in elements[:: -1 if reverse else 1]:
            state, row = step(state, nest.pack_sequence_as(elems, element))
            rows.append(row)
        columns = zip(specs, zip(*rows[:: -1 if reverse else 1]))
        return state, [joining.concat(x, 0) if isinstance(spec, _Piece) else joining.stack(x) for spec, x in columns]
    first = leaves[0].row_starts() if isinstance(leaves[0], RaggedTensor) else leaves[0]
    sizes = first.dense_shape if isinstance(first, SparseTensor) else shaping.shape(first)
    count = casting.cast(sizes[0], dtypes.int32) if length is None else length
    readers = list(map(_reader, leaves))

    def body(done: Tensor, state: Any, arrays: list[TensorArray]) -> Any:
        position = count - 1 - done if reverse else done
        state, row = step(state, nest.pack_sequence_as(elems, [read(position) for read in readers]))
        return done + 1, state, [array.write(position, item) for array, item in zip(arrays, row)]

    arrays = [TensorArray(x.dtype, count, element_shape=x.shape, infer_shape=not isinstance(x, _Piece)) for x in specs]
    _, state, arrays = while_loop(lambda done, *_: done < count, body, (0, state, arrays))
    if like:
        return state, [lists.stack(a.flow, shaping.shape(x), element_dtype=x.dtype) for a, x in zip(arrays, like)]
    results = [array.concat() if isinstance(spec, _Piece) else array.stack() for spec, array in zip(specs, arrays)]
    for spec, result in zip(specs, results):
        result.set_shape(spec.shape if isinstance(spec, _Piece) else TensorShape([length]) + result.shape[1:])
    return state, results


def _output_spec(description: Any) -> Any:
    if isinstance(description, RaggedTensor):  # Of its rows.
        rank = description.ragged_rank - 1
        return RaggedTensorSpec(description.shape[1:], description.dtype, rank, description.row_splits.dtype)
    if isinstance(description, SparseTensor):
        return SparseTensorSpec(description.shape[1:], description.dtype)
    if isinstance(description, TypeSpec) and not isinstance(description, _STACKABLE):
        raise NotImplementedError(f"map_fn: `fn_output_signature` must describe tensors, but has {description}.")
    kind = description.dtype if isinstance(description, Tensor) else description
    return description if isinstance(description, TypeSpec) else TensorSpec(None, dtypes.as_dtype(kind))


def _part_specs(spec: Any) -> list[TensorSpec]:
    """A ragged row is kept as its flat values, its length, and the lengths at each of its levels."""
    if isinstance(spec, TensorSpec):
        return [spec]
    if isinstance(spec, SparseTensorSpec):  # Its indices, values, number of values and shape.
        whole = [TensorSpec([], dtypes.int32), TensorSpec([spec.shape.rank], dtypes.int64)]
        return [_Piece([None, spec.shape.rank], dtypes.int64), _Piece([None], spec.dtype), *whole]
    values = _Piece([None] + spec.shape[spec.ragged_rank + 1 :], spec.dtype)
    return [values, *[_Piece([None], spec.row_splits_dtype)] * (spec.ragged_rank + 1)]


def _parts(row: Any, spec: Any) -> list[Tensor]:
    if isinstance(row, SparseTensor) and spec.is_compatible_with(row):
        return [row.indices, row.values, shaping.size(row.values), row.dense_shape]
    row = row if isinstance(row, RaggedTensor) else convert_to_tensor(row, dtype_hint=spec.dtype)
    if getattr(row, "ragged_rank", 0) == getattr(spec, "ragged_rank", 0):
        parts = [getattr(row, "flat_values", row)]
        if isinstance(spec, RaggedTensorSpec):
            lengths = row.nested_row_lengths() if spec.ragged_rank else ()
            lengths = shaping.shape((*lengths, row)[0])[:1], *lengths
            parts += [casting.cast(each, spec.row_splits_dtype) for each in lengths]
        if _part_specs(spec)[0].is_compatible_with(parts[0]):
            return parts
    raise ValueError(f"map_fn: `fn` gives {row!r}, which does not fit {spec}. Set `fn_output_signature`.")


def _assembled(spec: Any, parts: Iterator[Tensor]) -> Any:
    if isinstance(spec, SparseTensorSpec):
        indices, values, counts, shapes = (next(parts) for _ in range(4))
        length = shaping.shape(counts, dtypes.int64)
        rows = rearranging.repeat(creation.range(length[0]), counts)
        shape = joining.concat([length, reductions.reduce_max(shapes, 0)], 0)
        return SparseTensor(joining.concat([rows[:, None], indices], 1), values, shape)
    values, *lengths = (next(parts) for _ in _part_specs(spec))
    return RaggedTensor.from_nested_row_lengths(values, lengths, validate=False) if lengths else values


def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """Stacks `fn` of each element. `fn_output_signature` gives its dtypes or specs, if they differ from theirs."""
    signature = dtype if fn_output_signature is None else fn_output_signature
    elems, length = _elements(fn, elems)
    signature = elems if signature is None else signature
    specs = list(map(_output_spec, nest.flatten(signature)))

    def step(state: Any, element: Any) -> tuple[Any, list[Tensor]]:
        result = fn(element)
        nest.assert_same_structure(signature, result)
        return state, [part for pair in zip(nest.flatten(result), specs) for part in _parts(*pair)]

    parts = iter(_sweep(step, (), elems, length, [part for spec in specs for part in _part_specs(spec)], False)[1])
    result = nest.pack_sequence_as(signature, [_assembled(spec, parts) for spec in specs])
    return result if back_prop else stop_gradients(result)


def _fold(fn: Any, elems: Any, initializer: Any, reverse: bool, back_prop: bool, keep_all: bool) -> Any:
    elems, length = _elements(fn, elems)
    if initializer is None:  # The first element is the first state.
        state = nest.map_structure(lambda x: x[-1 if reverse else 0], elems)
        elems, length = nest.map_structure(lambda x: x[:-1] if reverse else x[1:], elems), length and length - 1
    else:
        state = _tensors(initializer)
    first = nest.flatten(state)

    def step(before: Any, element: Any) -> tuple[Any, list[Tensor]]:
        after = fn(before, element)
        nest.assert_same_structure(before, after, check_types=False)
        leaves = [convert_to_tensor(new, old.dtype) for new, old in zip(nest.flatten(after), first)]
        return nest.pack_sequence_as(before, leaves), leaves if keep_all else []

    specs = [TensorSpec.from_tensor(leaf) for leaf in first] if keep_all else []
    result, stacks = _sweep(step, state, elems, length, specs, reverse, first if keep_all else ())
    if keep_all:
        if initializer is None:
            stacks = [
                joining.concat([rest, x[None]] if reverse else [x[None], rest], 0) for x, rest in zip(first, stacks)
            ]
        result = nest.pack_sequence_as(state, stacks)
    return result if back_prop else stop_gradients(result)


def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Stacks each state of `state = fn(state, element)`, which starts as `initializer` or else the first element."""
    return _fold(fn, elems, initializer, reverse, back_prop, keep_all=True)


def _folding(reverse: bool) -> Callable[..., Any]:
    def fold(
        fn: Callable[[Any, Any], Any],
        elems: Any,
        initializer: Any = None,
        parallel_iterations: int = 10,
        back_prop: bool = True,
        swap_memory: bool = False,
        name: str | None = None,
    ) -> Any:
        """The last state of `state = fn(state, element)`. `foldl` starts at the first element, `foldr` at the last."""
        return _fold(fn, elems, initializer, reverse, back_prop, keep_all=False)

    return fold


foldl, foldr = _folding(reverse=False), _folding(reverse=True)
