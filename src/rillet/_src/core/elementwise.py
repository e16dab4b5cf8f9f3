"""Elementwise kernels. Small eager calls of these skip general dispatch, which would cost more than the op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.context import PLAIN, current
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import OpError
from rillet._src.core.kernels import QUIET
from rillet._src.core.op import Op
from rillet._src.core.sharing import cached_property
from rillet._src.core.specs import Shape, Spec, broadcast
from rillet._src.core.tensor import EagerTensor

# From this many elements on, an eager op is worth compiling.
LARGE = 1 << 17
_NUMBERS_KEPT = 256
_ONLY_NAME = {"name"}
# Types that fast paths read with `__tf_tensor__`.
READABLE: set[type] = set()
# Quicker kernels by op name, once a program has earned their loading. Each takes two tensors, and may give `None`.
NATIVE: dict[str, Callable[[Any, Any], Any]] = {}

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


class Elementwise(Op):
    """An elementwise kernel of one or two inputs."""

    def __init__(
        self,
        name: str,
        signature: str,
        function: Callable[..., Any],
        compute: Callable[..., Any],
        large: int = LARGE,
        **options: Any,
    ) -> None:
        """An eager call is compiled from `large` elements on."""
        self.large = large
        super().__init__(name, signature, function, **{"shape": broadcast_shape, "widen": True, **options})
        self.__name__, self.__doc__ = name, None if isinstance(compute, np.ufunc) else compute.__doc__
        self._compute, self._arity = compute, function.__code__.co_argcount
        predicate = signature.endswith("bool")
        allowed = options.get("T", (dtypes.bool_,))
        self._results = {dtype: dtypes.bool_ if predicate else dtype for dtype in allowed if dtype not in dtypes.HALVES}
        self._quick = self.quick_or(super().__call__)

    def quick_or(self, general: Callable[..., Any]) -> Callable[..., Any]:
        """A plain function that computes small eager calls at once, and passes all others to `general`."""
        return (_quick_unary if self._arity == 1 else _quick_binary)(self, self._compute, self._results, general)

    def __call__(self, *args: Any, name: str | None = None, **keywords: Any) -> Any:
        if keywords or len(args) != self._arity:
            return Op.__call__(self, *args, **keywords, **({"name": name} if name else {}))
        return self._quick(*args) if name is None else self._quick(*args, name)


def _quick_unary(
    op: Elementwise, compute: Callable[..., Any], results: dict[DType, DType], general: Callable[..., Any]
) -> Callable[..., Any]:
    large, op_name = op.large, op.name

    def call(x: Any, name: str | None = None) -> Any:
        scope = _scope()
        if scope.direct:
            if type(x) is not EagerTensor and type(x) in READABLE:
                x = x.__tf_tensor__()
            if type(x) is EagerTensor and (dtype := results.get(x.dtype)) is not None and x.array.size < large:
                if op_name not in NATIVE or (result := NATIVE[op_name](x, x)) is None:
                    array = _quiet().run(compute, x.array)
                    result = _new(EagerTensor)
                    result.array = array if type(array) is _ndarray else np.asarray(array, dtype.numpy)
                    result.dtype = dtype
                return op.recorded(result, x) if scope.tapes else result
        return general(x) if name is None else general(x, name=name)

    return call


def _quick_binary(
    op: Elementwise, compute: Callable[..., Any], results: dict[DType, DType], general: Callable[..., Any]
) -> Callable[..., Any]:
    large = op.large

    def call(x: Any, y: Any, name: str | None = None) -> Any:
        scope = _scope()
        if scope.direct:
            a, b = x, y
            try:
                if type(x) is not EagerTensor and type(x) in READABLE:
                    a = x = x.__tf_tensor__()
                if type(y) is not EagerTensor:
                    if type(y) in READABLE:
                        b = y = y.__tf_tensor__()
                    elif type(x) is EagerTensor and (b := _numbers[x.dtype][type(y)].get(y)) is None:
                        b = _number(y, x.dtype)
                if type(b) is EagerTensor:
                    kernel = scope.tapes and type(a) is EagerTensor and NATIVE.get(op.name)
                    if kernel and (result := kernel(a, b)) is not None:
                        return op.recorded(result, a, b)
                    source = b.dtype
                    if type(x) is not EagerTensor and (a := _numbers[source][type(x)].get(x)) is None:
                        a = _number(x, source)
                    left, right = a.array, b.array
                    if a.dtype is source and left.size < large and right.size < large:
                        result = _new(EagerTensor)
                        dtype = result.dtype = results[source]
                        array = _quiet().run(compute, left, right)
                        result.array = array if type(array) is _ndarray else np.asarray(array, dtype.numpy)
                        return op.recorded(result, a, b) if scope.tapes else result
            except (KeyError, ValueError, OverflowError, MemoryError, OpError):
                pass  # General dispatch takes what this cannot, or explains what is wrong.
        return general(x, y) if name is None else general(x, y, name=name)

    return call


# Tensors for the Python numbers last used beside each dtype. Making one costs as much as the op.
_numbers: dict[DType, dict[type, dict[Any, EagerTensor]]] = {dtype: {int: {}} for dtype in dtypes.INTEGERS}
_numbers |= {dtype: {int: {}, float: {}} for dtype in dtypes.INEXACT if dtype not in dtypes.HALVES}


def _number(value: float, dtype: DType) -> EagerTensor:
    tensor = EagerTensor(_quiet().run(np.array, value, dtype.numpy), dtype)
    if value or type(value) is int:  # 0.0 and -0.0 would share a key.
        kept = _numbers[dtype][type(value)]
        if len(kept) >= _NUMBERS_KEPT:
            kept.clear()
        kept[value] = tensor
    return tensor


def _types(allowed: Sequence[DType]) -> tuple[str, dict[str, Any]]:
    return ("bool", {}) if tuple(allowed) == (dtypes.bool_,) else ("T", {"T": allowed})


def unary(
    name: str, compute: Callable[..., Any], allowed: Sequence[DType], *, predicate: bool = False, **options: Any
) -> Elementwise:
    """Declares `y = compute(x)`. `compute` must keep the dtype, or give bool if it is a predicate."""
    kind, constraint = _types(allowed)
    signature = f"{kind} -> y: {'bool' if predicate else kind}"
    return Elementwise(name, signature, lambda x: compute(x), compute, **constraint, **options)


def binary(
    name: str, compute: Callable[..., Any], allowed: Sequence[DType], *, predicate: bool = False, **options: Any
) -> Elementwise:
    """Declares `z = compute(x, y)`, with broadcasting."""
    kind, constraint = _types(allowed)
    signature = f"{kind}, {kind} -> z: {'bool' if predicate else kind}"
    return Elementwise(name, signature, lambda x, y: compute(x, y), compute, **constraint, **options)


class Formula(Op):
    """An elementwise composite."""

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if _scope() is PLAIN and keywords.keys() <= _ONLY_NAME and len(args) == len(self.signature.inputs):
            dtype = getattr(args[0], "dtype", None)
            for x in args:
                if type(x) is not EagerTensor or x.dtype is not dtype or x.array.size >= LARGE:
                    break
            else:
                if dtype in self._quick_dtypes:
                    try:
                        return self.function(*args)
                    except OpError as error:
                        raise error.within(self.name) from None
        return Op.__call__(self, *args, **keywords)

    @cached_property
    def _quick_dtypes(self) -> frozenset[DType]:
        return frozenset(self.signature.allowed["T"]).difference(dtypes.HALVES)


def formula(name: str, signature: str, **options: Any) -> Callable[[Callable[..., Any]], Op]:
    """Declares an elementwise composite whose inputs all have the type `T` and broadcast."""
    options = {"widen": True, **options}
    return lambda function: Formula(name, signature, function, composite=True, **options)
