"""Elementwise kernels. Small eager calls of these skip general dispatch, which would cost more than the op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.context import PLAIN, current
from rillet._src.core.dtypes import DType
from rillet._src.core.kernels import QUIET
from rillet._src.core.op import Op
from rillet._src.core.specs import Shape, Spec, broadcast
from rillet._src.core.tensor import EagerTensor

# From this many elements on, an eager op is worth compiling.
LARGE = 1 << 17

_new, _ndarray, _scope, _quiet = object.__new__, np.ndarray, current.get, QUIET.copy


def same_shape(x: Spec, *others: Any, **attrs: Any) -> Shape | None:
    """The shape rule of an op whose output is shaped like its first input."""
    return x.dims


def broadcast_shape(*inputs: Spec, **attrs: Any) -> Shape:
    """The shape rule of an op that broadcasts all its inputs."""
    shape = inputs[0].shape
    for other in inputs[1:]:
        shape = broadcast(shape, other.shape)
    return shape


class _Elementwise(Op):
    def __init__(
        self, name: str, signature: str, function: Callable[..., Any], compute: Callable[..., Any], **options: Any
    ) -> None:
        super().__init__(name, signature, function, shape=broadcast_shape, widen=True, **options)
        self.__name__, self.__doc__ = compute.__name__, None if isinstance(compute, np.ufunc) else compute.__doc__
        self._compute = compute
        predicate = signature.endswith("bool")
        quick = [dtype for dtype in options.get("T", (dtypes.bool_,)) if dtype not in dtypes.HALVES]
        self._result_dtypes = {dtype: dtypes.bool_ if predicate else dtype for dtype in quick}


class _Unary(_Elementwise):
    def __call__(self, x: Any = None, *args: Any, **keywords: Any) -> Any:
        if type(x) is EagerTensor and _scope() is PLAIN and not (args or keywords):
            dtype = self._result_dtypes.get(x.dtype)
            if dtype is not None and x.array.size < LARGE:
                array = _quiet().run(self._compute, x.array)
                result = _new(EagerTensor)
                result.array = array if type(array) is _ndarray else np.asarray(array, dtype.numpy)
                result.dtype = dtype
                return result
        return Op.__call__(self, *args, **keywords) if x is None else Op.__call__(self, x, *args, **keywords)


class _Binary(_Elementwise):
    def __call__(self, x: Any = None, y: Any = None, *args: Any, **keywords: Any) -> Any:
        if _scope() is PLAIN and not (args or keywords):
            result = self.quickly(x, y)
            if result is not None:
                return result
        if x is None or y is None:
            return Op.__call__(self, *args, **keywords, **{k: v for k, v in (("x", x), ("y", y)) if v is not None})
        return Op.__call__(self, x, y, *args, **keywords)

    def quickly(self, x: Any, y: Any) -> EagerTensor | None:
        """The result for small tensors or a Python float, or `None` if the call needs general dispatch."""
        try:
            if type(x) is EagerTensor:
                source, a = x.dtype, x.array
                if type(y) is EagerTensor and y.dtype is source:
                    b = y.array
                elif type(y) in (float, int) and source.is_floating and -6e4 < y < 6e4:
                    b = np.array(y, a.dtype)
                else:
                    return None
            elif type(x) in (float, int) and type(y) is EagerTensor and y.dtype.is_floating and -6e4 < x < 6e4:
                source, b = y.dtype, y.array
                a = np.array(x, b.dtype)
            else:
                return None
            dtype = self._result_dtypes[source]
            if a.size >= LARGE or b.size >= LARGE:
                return None
            array = _quiet().run(self._compute, a, b)
        except Exception:
            return None  # General dispatch explains what is wrong.
        result = _new(EagerTensor)
        result.array = array if type(array) is _ndarray else np.asarray(array, dtype.numpy)
        result.dtype = dtype
        return result


def _types(allowed: Sequence[DType]) -> tuple[str, dict[str, Any]]:
    return ("bool", {}) if tuple(allowed) == (dtypes.bool_,) else ("T", {"T": allowed})


def unary(
    name: str, compute: Callable[..., Any], allowed: Sequence[DType], *, predicate: bool = False, **options: Any
) -> Op:
    """Declares `y = compute(x)`. `compute` must keep the dtype, or give bool if it is a predicate."""
    kind, constraint = _types(allowed)
    signature = f"{kind} -> y: {'bool' if predicate else kind}"
    return _Unary(name, signature, lambda x: compute(x), compute, **constraint, **options)


def binary(
    name: str, compute: Callable[..., Any], allowed: Sequence[DType], *, predicate: bool = False, **options: Any
) -> Op:
    """Declares `z = compute(x, y)`, with broadcasting."""
    kind, constraint = _types(allowed)
    signature = f"{kind}, {kind} -> z: {'bool' if predicate else kind}"
    return _Binary(name, signature, lambda x, y: compute(x, y), compute, **constraint, **options)
