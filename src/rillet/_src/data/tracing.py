"""Traces the functions that users give to datasets."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from rillet._src.autograph.conversion import call_converted
from rillet._src.core import dtypes, nest
from rillet._src.core.context import one_call, runtime, using
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import Tensor
from rillet._src.core.type_specs import TensorSpec
from rillet._src.data import structure
from rillet._src.data.blocks import Element
from rillet._src.data.calls import Traced
from rillet._src.data.recording import trace_element


def users(function: Any) -> Callable[..., Any]:
    """A user's function, with its Python control flow made fit for tensors."""
    if not callable(function):
        raise TypeError(f"A function is required, but got {function!r}.")
    return partial(call_converted, function)


def spread(function: Any) -> Callable[[Any], Any]:
    """A user's function as one of a whole element. It gets the items of a plain tuple as separate arguments."""
    function = users(function)
    return lambda element: function(*element) if type(element) is tuple else function(element)


@one_call
def _flattened(result: Any) -> tuple[list[Tensor], Any]:
    """The tensors of a function's result, and its spec."""
    try:
        result = structure.normalized(tuple(result) if isinstance(result, list) else result)
    except (TypeError, ValueError) as error:
        raise TypeError(f"A dataset's function must return tensors, but returned {result!r}: {error}") from None
    return structure.tensors_of(result), structure.spec_of(result)


def traced(function: Callable[[Any], Any], spec: Any) -> tuple[Traced, Any]:
    """A function of one element, and the spec of its result."""
    found = []

    def flat(*tensors: Any) -> Any:
        outputs, result_spec = _flattened(function(structure.packed(spec, tensors)))
        found.append(result_spec)
        return outputs

    return trace_element(flat, structure.tensor_specs(spec)), found[0]


def scalar_function(function: Callable[[Any], Any], spec: Any, dtype: dtypes.DType, what: str) -> Traced:
    wanted = TensorSpec((), dtype)
    result, found = traced(lambda x: structure.normalized(function(x), wanted), spec)
    if not isinstance(found, TensorSpec) or not wanted.is_compatible_with(found):
        raise ValueError(f"`{what}` must return a scalar {dtype.name} tensor, but returns {found}.")
    return result


def stepping(step: Callable[[Any, Any], Any], initial: Any, spec: Any) -> tuple[Traced, Any, Any]:
    """Traces `state, result = step(state, element)`. Gives it, and specs that hold for every state and result."""

    def checked(pair: Any) -> Any:
        result = step(*pair)
        if not isinstance(result, list | tuple) or len(result) != 2:
            raise TypeError(f"The function must return a new state and an element, but returned {result!r}.")
        return structure.normalized(result[0], state), result[1]

    state = structure.spec_of(initial)
    while True:
        function, (after, result) = traced(checked, (state, spec))
        before, state = state, structure.common_spec(state, after, "The old and the new state")
        if state == before:
            return function, state, result


def _is_ready(value: Any, spec: Any) -> bool:
    """Whether a generator's value is an array of numbers that fits as it is."""
    return (
        type(value) is np.ndarray
        and type(spec) is TensorSpec
        and value.dtype is spec.dtype.numpy
        and not value.dtype.hasobject
        and spec.shape.is_compatible_with(TensorShape.of(value.shape))
    )


def checked_generator(generator: Callable[..., Any], spec: Any) -> Callable[..., Iterator[Element]]:
    """Makes a user's generator yield arrays that fit `spec`."""
    wanted = nest.flatten(spec)

    is_flat = type(spec) is tuple and all(type(item) is TensorSpec for item in spec)

    def element(value: Any) -> Element:
        if is_flat and type(value) is tuple and len(value) == len(spec) and all(map(_is_ready, value, spec)):
            return [array.copy() for array in value]
        if _is_ready(value, spec):
            return [value.copy()]
        with using(runtime()):
            leaves = list(map(structure.normalized, structure.up_to(spec, value), wanted))
            found = structure.spec_of(leaves)
            if (nest.is_nested(spec) and not nest.is_nested(value)) or not all(
                one.is_compatible_with(other) for one, other in zip(wanted, found)
            ):
                raise TypeError(f"it must yield {spec}, but yielded {nest.pack_sequence_as(spec, found)}.")
            return [tensor.array for tensor in structure.tensors_of(leaves)]  # type: ignore[attr-defined]

    def generate(*args: Any) -> Iterator[Element]:
        yield from map(element, generator(*args))

    return generate
