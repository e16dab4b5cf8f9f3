"""Ops that call Python functions of the running program."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rillet._src.core import errors
from rillet._src.core.attributes import DTypes
from rillet._src.core.context import runtime, using
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.op import Op
from rillet._src.core.specs import Array
from rillet._src.core.tensor import Tensor

_NUMBERS = itertools.count()
_TOKENS: weakref.WeakValueDictionary[str, Token] = weakref.WeakValueDictionary()
_ERRORS: list[tuple[Any, type[errors.OpError]]] = [
    (ValueError | TypeError, errors.InvalidArgumentError),
    (StopIteration, errors.OutOfRangeError),
    (MemoryError, errors.ResourceExhaustedError),
    (NotImplementedError, errors.UnimplementedError),
    (Exception, errors.UnknownError),
]


class Token(str):
    """Names a function from arrays to a list of values. The function lives for as long as a node holds its token."""

    function: Callable[[list[Array]], Sequence[Any]]
    gradient: Callable[[Sequence[Tensor], Sequence[Tensor]], list[Tensor | None]]  # Of the inputs and the gradients.

    def __new__(cls, function: Callable[[list[Array]], Sequence[Any]]) -> Token:
        token = super().__new__(cls, f"pyfunc_{next(_NUMBERS)}")
        token.function = function
        _TOKENS[token[:]] = token
        return token

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self[:],)


def _find(token: str) -> Token:
    found = _TOKENS.get(token)
    if found is None:
        raise errors.invalid(f"the Python function {token!r} does not exist in this process.")
    return found


def as_results(values: Sequence[Any], kinds: DTypes) -> list[Tensor]:
    """What a Python function gave, as tensors of the promised dtypes."""
    if len(values) != len(kinds):
        raise errors.invalid(f"the function gave {len(values)} values, but `Tout` has {len(kinds)}.")
    tensors = [convert_to_tensor(value, dtype_hint=kind) for value, kind in zip(values, kinds)]
    for position, (tensor, kind) in enumerate(zip(tensors, kinds)):
        if tensor.dtype is not kind:
            raise errors.invalid(f"result {position} is {tensor.dtype.name}, but `Tout` says {kind.name}.")
    return tensors


def _call(input: list[Array], *, token: str, Tout: DTypes) -> list[Array]:
    function = _find(token).function
    try:
        with using(runtime()):
            # Compiled code reuses its buffers, and the function may keep or change what it gets and gives.
            results = as_results(function([array.copy() for array in input]), Tout)
        return [np.array(result) for result in results]
    except errors.OpError:
        raise
    except Exception as error:
        kind = next(kind for cause, kind in _ERRORS if isinstance(error, cause))
        raise kind.of(f"{type(error).__name__}: {error}") from error


numpy_call = Op("PyFunc", "*Tin -> *Tout", _call, stateful=True, differentiable=False)
stateless_numpy_call = Op("PyFuncStateless", "*Tin -> *Tout", _call, differentiable=False)
eager_call = Op("EagerPyFunc", "*Tin -> *Tout", _call, stateful=True, ignores=("is_async",))


@eager_call.gradient
def _eager_call_gradient(grad: Any, output: Any, input: list[Tensor], *, token: str, Tout: DTypes) -> Any:
    return (_find(token).gradient(input, grad),)
