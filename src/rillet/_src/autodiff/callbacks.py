"""`py_function` and `numpy_function`: Python that runs on every call of a traced function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rillet._src.autodiff.tape import GradientTape
from rillet._src.autodiff.values import dense
from rillet._src.core import dtypes, nest
from rillet._src.core.context import current, executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.specs import Array
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.core.type_specs import CompositeTensor, TensorSpec, TypeSpec
from rillet._src.graph.function import fill_outputs
from rillet._src.ops import callbacks

Flat = Callable[[list[Tensor]], list[Tensor]]


def _inexact(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor.dtype in dtypes.INEXACT]


def _pulled_back(tape: GradientTape, inputs: list[Tensor], outputs: list[Tensor], grads: list[Tensor]) -> list[Tensor]:
    found = tape.gradient(_inexact(outputs), _inexact(inputs), grads, unconnected_gradients="zero")
    return list(map(dense, found))


class _Callback:
    """A function of flat tensors that a node runs eagerly."""

    def __init__(self, function: Flat, kinds: Sequence[DType], keeps_tape: bool) -> None:
        self.function, self.kinds, self.keeps_tape = function, kinds, keeps_tape
        self.last: tuple[GradientTape, list[Tensor], list[Tensor]] | None = None
        self.is_differentiated = False

    def add_node(self, inputs: Sequence[Tensor], name: str | None = None) -> list[Tensor]:
        taken = [tensor.dtype for tensor in inputs]
        token = callbacks.Token(lambda arrays: self._run(list(map(EagerTensor, arrays, taken))))
        token.gradient = self._gradient
        return list(callbacks.eager_call(list(inputs), token=token, Tout=self.kinds, name=name))

    def _run(self, inputs: list[Tensor]) -> list[Tensor]:
        if not (self.keeps_tape and self.is_differentiated):
            return self.function(inputs)
        self.last = last = self._record(inputs)
        return last[2]

    def _record(self, inputs: list[Tensor]) -> tuple[GradientTape, list[Tensor], list[Tensor]]:
        with GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(_inexact(inputs))
            return tape, inputs, self.function(inputs)

    def _gradient(self, inputs: Sequence[Tensor], grads: Sequence[Any]) -> list[Tensor | None]:
        count, self.is_differentiated = len(inputs), True

        def backward(tensors: list[Tensor]) -> list[Tensor]:
            # The last run is used if it fits, since the function may be random. A tape around this needs a new one.
            last = None if node.is_differentiated else self.last
            if last is None or not all(map(np.array_equal, last[1], tensors[:count])):
                last = self._record(tensors[:count])
            return _pulled_back(*last, tensors[count:])

        node = _Callback(backward, [tensor.dtype for tensor in _inexact(inputs)], keeps_tape=False)
        found = iter(
            node.add_node([*inputs, *(dense(g) for g, kind in zip(grads, self.kinds) if kind in dtypes.INEXACT)])
        )
        results = [next(found) if tensor.dtype in dtypes.INEXACT else None for tensor in inputs]
        for tensor, result in zip(inputs, results):
            if result is not None:
                result.set_shape(tensor.shape)
        return results


def _listed(result: Any, Tout: Any) -> list[Any]:
    if isinstance(Tout, list | tuple) and (not Tout or isinstance(result, list | tuple)):
        return list(result) if Tout else []
    return [] if result is None else [result]


def _decorator_or_call(call: Callable[..., Any], func: Any, inp: Any, Tout: Any) -> Any:
    if Tout is None:
        raise TypeError("`Tout` is required: it gives the dtypes of the results.")
    if func is None:
        return lambda func: _decorator_or_call(call, func, None, Tout)
    if not callable(func):
        raise ValueError(f"`func` must be callable, but is {func!r}.")
    return call(func, list(inp)) if inp is not None else functools.wraps(func)(lambda *args: call(func, list(args)))


def _like_promised(results: list[Any], Tout: Any) -> Any:
    return results if isinstance(Tout, list | tuple) else results[0]


def py_function(func: Any = None, inp: Any = None, Tout: Any = None, name: str | None = None) -> Any:
    """`func(*inp)`, run eagerly even in a traced function. Gradients pass through it to `inp`.

    `Tout` is a dtype or a spec, or a list of them. Without `func`, this is a decorator.
    """

    def call(func: Callable[..., Any], arguments: list[Any]) -> Any:
        promised = nest.listed(Tout)
        specs = [each if isinstance(each, TypeSpec) else TensorSpec(None, each) for each in promised]
        kinds = tuple(spec.dtype for spec in nest.flatten(specs, expand_composites=True))
        arguments = [x if isinstance(x, CompositeTensor) else convert_to_tensor(x) for x in arguments]

        def flat(tensors: list[Tensor]) -> list[Tensor]:
            results = _listed(func(*fill_outputs(template, tensors)), Tout)
            parts = [
                nest.flatten(x, expand_composites=True) if isinstance(x, CompositeTensor) else [x] for x in results
            ]
            return callbacks.as_results([part for each in parts for part in each], kinds)

        template = [x._type_spec if isinstance(x, CompositeTensor) else TensorSpec(None, x.dtype) for x in arguments]
        inputs = nest.flatten(arguments, expand_composites=True)
        outputs = (
            flat(inputs) if executing_eagerly() else _Callback(flat, kinds, keeps_tape=True).add_node(inputs, name)
        )
        for tensor, spec in zip(outputs, nest.flatten(specs, expand_composites=True)):
            tensor.set_shape(spec.shape)
        return _like_promised(fill_outputs(specs, outputs), Tout)

    return _decorator_or_call(call, func, inp, Tout)


def numpy_function(
    func: Any = None, inp: Any = None, Tout: Any = None, stateful: bool = True, name: str | None = None
) -> Any:
    """`func(*inp)` on NumPy arrays, run on every call of a traced function. It has no gradient.

    Unless it is `stateful`, it is skipped when its results are not used. Without `func`, this is a decorator.
    """

    def call(func: Callable[..., Any], arguments: list[Any]) -> Any:
        kinds = tuple(map(dtypes.as_dtype, nest.listed(Tout)))

        def flat(arrays: list[Array]) -> list[Any]:
            return _listed(func(*[array if array.ndim else array[()] for array in arrays]), Tout)

        op = callbacks.numpy_call if stateful else callbacks.stateless_numpy_call
        if current.get().context.immediate:
            # As in TensorFlow, errors are the function's own and the dtypes those that it gives.
            values = _listed(func(*map(np.array, arguments)), Tout)
            return _like_promised([convert_to_tensor(x, dtype_hint=kind) for x, kind in zip(values, kinds)], Tout)
        inputs = [convert_to_tensor(argument) for argument in arguments]
        return _like_promised(list(op(inputs, token=callbacks.Token(flat), Tout=kinds, name=name)), Tout)

    return _decorator_or_call(call, func, inp, Tout)


def py_func(func: Any, inp: Any, Tout: Any, stateful: bool = True, name: str | None = None) -> Any:
    """TensorFlow 1's `numpy_function`. In a graph, a function with no results gives its node, for a session to run."""
    results = numpy_function(func, inp, Tout, stateful, name)
    return current.get().context.last_effect() if isinstance(results, list) and not results else results
