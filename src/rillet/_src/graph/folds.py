"""Loops along the first axis of tensors: `map_fn`, `scan`, `foldl` and `foldr`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rillet._src.core import dtypes, nest
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import Tensor
from rillet._src.core.type_specs import TensorSpec, TypeSpec
from rillet._src.graph.control_flow import stop_gradients, while_loop
from rillet._src.graph.tensor_array import TensorArray
from rillet._src.ops import joining, shaping


def _tensors(values: Any) -> Any:
    return nest.map_structure(convert_to_tensor, values)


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


def _sweep(
    step: Callable[[Any, Any], tuple[Any, list[Tensor]]],
    state: Any,
    elems: Any,
    length: int | None,
    specs: list[TensorSpec],
    reverse: bool,
) -> tuple[Any, list[Tensor]]:
    """Runs `state, rows = step(state, element)` over the elements. Gives the last state, and the rows stacked."""
    leaves = nest.flatten(elems)
    if executing_eagerly() and length:
        elements, rows = list(zip(*map(joining.unstack, leaves))), []
        for element in elements[:: -1 if reverse else 1]:
            state, row = step(state, nest.pack_sequence_as(elems, element))
            rows.append(row)
        return state, [joining.stack(column) for column in zip(*rows[:: -1 if reverse else 1])]
    count = shaping.shape(leaves[0])[0] if length is None else length
    sources = [TensorArray(leaf.dtype, 0).unstack(leaf) for leaf in leaves]

    def body(done: Tensor, state: Any, arrays: list[TensorArray]) -> Any:
        position = count - 1 - done if reverse else done
        state, row = step(state, nest.pack_sequence_as(elems, [source.read(position) for source in sources]))
        return done + 1, state, [array.write(position, item) for array, item in zip(arrays, row)]

    arrays = [TensorArray(spec.dtype, count, element_shape=spec.shape) for spec in specs]
    _, state, arrays = while_loop(lambda done, *_: done < count, body, (0, state, arrays))
    results = [array.stack() for array in arrays]
    for result in results:
        result.set_shape(TensorShape([length]) + result.shape[1:])
    return state, results


def _output_spec(description: Any) -> TensorSpec:
    if isinstance(description, TypeSpec) and not isinstance(description, TensorSpec):
        raise NotImplementedError(f"map_fn: `fn_output_signature` can describe only tensors, but has {description}.")
    return description if isinstance(description, TensorSpec) else TensorSpec(None, dtypes.as_dtype(description))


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
    elems, length = _elements(fn, elems)
    signature = dtype if fn_output_signature is None else fn_output_signature
    signature = nest.map_structure(lambda tensor: tensor.dtype, elems) if signature is None else signature
    specs = list(map(_output_spec, nest.flatten(signature)))

    def step(state: Any, element: Any) -> tuple[Any, list[Tensor]]:
        result = fn(element)
        nest.assert_same_structure(signature, result)
        row = [convert_to_tensor(leaf, dtype_hint=spec.dtype) for leaf, spec in zip(nest.flatten(result), specs)]
        if not all(map(TensorSpec.is_compatible_with, specs, row)):
            raise ValueError(f"map_fn: `fn` gives {row}, which does not fit {specs}. Set `fn_output_signature`.")
        return state, row

    result = nest.pack_sequence_as(signature, _sweep(step, (), elems, length, specs, False)[1])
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
    result, stacks = _sweep(step, state, elems, length, specs, reverse)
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
