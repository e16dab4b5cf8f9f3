"""Python's operators on tensors and variables.

Each is bound on first use, so that importing this loads no family of ops.
"""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Callable
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.context import current, runtime
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.errors import InvalidArgumentError
from rillet._src.core.specs import broadcast
from rillet._src.core.tensor import EagerTensor, Operand, SpecTensor, Tensor
from rillet._src.core.type_specs import CompositeTensor

_OFTEN = 3000  # After this many uses, an operator is worth loading native code for.
# Each operator's family, the op that computes its small eager calls, and the function that takes all others.
_BINARY = {
    "add": ("arithmetic", "add_op", "add"),
    "sub": ("arithmetic", "subtract", "subtract"),
    "mul": ("arithmetic", "multiply", "multiply_or_and"),
    "truediv": ("arithmetic", "real_div", "truediv"),
    "floordiv": ("arithmetic", "floordiv", "floordiv"),
    "mod": ("arithmetic", "floormod", "floormod"),
    "pow": ("arithmetic", "pow", "pow"),
    "and": ("logic", "logical_and", "either_and"),
    "or": ("logic", "logical_or", "either_or"),
    "xor": ("logic", "bitwise_xor", "either_xor"),
    "matmul": ("products", None, "matmul"),
}
_ORDERINGS = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_OTHERS = {
    "neg": ("arithmetic", "negative"),
    "abs": ("arithmetic", "abs"),
    "invert": ("logic", "either_not"),
    "getitem": ("slicing", "getitem"),
}


def _find(family: str, name: str) -> Any:
    return getattr(importlib.import_module(f"rillet._src.ops.{family}"), name)


def _binary(family: str, quick: str | None, general: str) -> Callable[..., Any]:
    function = _find(family, general)

    def operate(x: Any, y: Any) -> Any:
        if isinstance(x, Tensor) and isinstance(y, Tensor):
            return function(x, y)
        if not isinstance(x, Operand):
            return function(convert_to_tensor(x, dtype_hint=y.dtype), convert_to_tensor(y))
        x = convert_to_tensor(x)
        try:
            y = convert_to_tensor(y, dtype_hint=x.dtype)
        except (TypeError, ValueError):
            if isinstance(y, CompositeTensor) or (hasattr(type(y), "__radd__") and not hasattr(y, "__array_ufunc__")):
                return NotImplemented  # Such as a ragged tensor, which has operators of its own.
            raise
        return function(x, y)

    def multiply_matrices(x: Any, y: Any) -> Any:
        return function(x, y) if type(x) is EagerTensor and isinstance(y, Operand) else operate(x, y)

    return multiply_matrices if quick is None else _find(family, quick).quick_or(operate)


def _reflected(family: str, quick: str | None, general: str) -> Callable[..., Any]:
    operate = _binary(family, quick, general)
    return lambda y, x: operate(x, y)


def _compares_by_identity(x: Operand) -> bool:
    """TensorFlow 1 code keeps tensors and variables in lists and dicts, and so do passes over a finished graph."""
    context = current.get().context
    if context.eager:
        return isinstance(x if isinstance(x, Tensor) else getattr(x, "_handle", None), SpecTensor)
    return not getattr(context, "building_function", True)


def _equality(name: str, when_same: bool) -> Callable[..., Any]:
    op = _find("logic", name)

    def compare(x: Any, y: Any) -> Any:
        if y is None or _compares_by_identity(x):
            return (x is y) == when_same
        x = convert_to_tensor(x)
        y = convert_to_tensor(y, None if isinstance(y, Operand) else x.dtype)
        if x.shape and y.shape:
            try:
                broadcast(x.spec.shape, y.spec.shape)
            except InvalidArgumentError:
                return convert_to_tensor(not when_same, dtypes.bool_)
        return op(x, y)

    return op.quick_or(compare)


def _plain(family: str, name: str) -> Callable[..., Any]:
    function = _find(family, name)
    return function.quick_or(function) if hasattr(function, "quick_or") else function


def _install(name: str, make: Callable[..., Callable[..., Any]], *arguments: Any) -> None:
    def first_use(*operands: Any) -> Any:
        method = make(*arguments)
        calls = itertools.count()

        def counted(*operands: Any) -> Any:
            if next(calls) == _OFTEN:
                setattr(Operand, f"__{name}__", runtime().quickened(name, method))
            return method(*operands)

        setattr(Operand, f"__{name}__", counted)
        return method(*operands)

    setattr(Operand, f"__{name}__", first_use)


for _name, _entry in _BINARY.items():
    _install(_name, _binary, *_entry)
    _install(f"r{_name}", _reflected, *_entry)
for _name, _function in _ORDERINGS.items():
    _install(_name, _binary, "logic", _function, _function)
for _name, _place in _OTHERS.items():
    _install(_name, _plain, *_place)
_install("eq", _equality, "equal", True)
_install("ne", _equality, "not_equal", False)
