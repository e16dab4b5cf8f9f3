"""The `assert_*` functions. Each fails at once on what is already known, and checks the rest when the graph runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor, is_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import invalid
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, basic, debugging, logic, reductions, shaping


def _labelled(message: Any, text: str) -> str:
    return f"{message}. {text}" if message else text


def _require(holds: Tensor, rule: str, message: Any, summarize: int | None, name: str | None, **shown: Tensor) -> Any:
    """Checks that `holds` is true everywhere. An error shows the operands, from where it first fails if known."""
    text = _labelled(message, f"Condition {rule} did not hold")
    known = basic.get_static_value(holds)
    if known is None:
        data = [f"{text} element-wise:", *(item for label, x in shown.items() for item in (f"{label} =", x))]
        return debugging.Assert(reductions.reduce_all(holds), data, summarize, name)
    if known.all():
        return None if executing_eagerly() else basic.no_op(name=name)
    places = np.argwhere(~known)[: 3 if summarize is None else None if summarize < 0 else max(summarize, 1)]
    lines = [f"{text} at {places.tolist()}." if known.ndim else f"{text}."]
    for label, x in shown.items():
        if (value := basic.get_static_value(x)) is not None:
            lines.append(f"{label} = {np.broadcast_to(np.asarray(value, x.dtype.numpy), known.shape)[tuple(places.T)]}")
    raise invalid("\n".join(lines))


def _comparison(symbol: str, op: str) -> Callable[..., Any]:
    def check(x: Any, y: Any, message: Any = None, summarize: int | None = None, name: str | None = None) -> Any:
        x, y = arithmetic.operands(x, y)
        return _require(getattr(logic, op)(x, y), f"x {symbol} y", message, summarize, name, x=x, y=y)

    check.__doc__ = f"Raises `InvalidArgumentError` unless `x {symbol} y` everywhere."
    return check


def _sign_check(symbol: str, op: str) -> Callable[..., Any]:
    def check(x: Any, message: Any = None, summarize: int | None = None, name: str | None = None) -> Any:
        x = convert_to_tensor(x)
        return _require(getattr(logic, op)(x, 0), f"x {symbol} 0", message, summarize, name, x=x)

    check.__doc__ = f"Raises `InvalidArgumentError` unless `x {symbol} 0` everywhere."
    return check


assert_equal = _comparison("==", "equal")
assert_less = _comparison("<", "less")
assert_less_equal = _comparison("<=", "less_equal")
assert_greater = _comparison(">", "greater")
assert_greater_equal = _comparison(">=", "greater_equal")
assert_negative = _sign_check("<", "less")
assert_non_positive = _sign_check("<=", "less_equal")
assert_positive = _sign_check(">", "greater")
assert_non_negative = _sign_check(">=", "greater_equal")


def assert_none_equal(
    x: Any, y: Any, summarize: int | None = None, message: Any = None, name: str | None = None
) -> Any:
    """Raises `InvalidArgumentError` unless `x != y` everywhere."""
    return _comparison("!=", "not_equal")(x, y, message, summarize, name)


def assert_near(
    x: Any,
    y: Any,
    rtol: Any = None,
    atol: Any = None,
    message: Any = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Any:
    """Checks that `abs(x - y) <= atol + rtol * abs(y)`. Each tolerance defaults to ten times the dtype's epsilon."""
    x, y = arithmetic.operands(x, y)
    if x.dtype.base_dtype not in dtypes.INEXACT:
        raise TypeError(f"assert_near takes floats or complex numbers, but `x` is {x.dtype.name}.")
    real = x.dtype.real_dtype
    usual = 10 * float(np.spacing(real.numpy.type(1)))
    rtol, atol = (convert_to_tensor(usual if tolerance is None else tolerance, real) for tolerance in (rtol, atol))
    is_near = abs(x - y) <= atol + rtol * abs(y)
    return _require(is_near, "abs(x - y) <= atol + rtol * abs(y)", message, summarize, name, x=x, y=y)


def _check_rank(x: Any, ranks: Iterable[Any], compare: Callable[..., Any], rule: str, message: Any, name: Any) -> Any:
    x = x if hasattr(x, "dense_shape") else convert_to_tensor(x)
    wanted = [convert_to_tensor(rank) for rank in ranks]
    if any(rank.dtype is not dtypes.int32 for rank in wanted):
        raise TypeError(f"A rank must be int32, but got {', '.join(rank.dtype.name for rank in wanted)}.")
    if any(rank.shape.rank for rank in wanted):
        raise ValueError(f"A rank must be a scalar, but got shapes {', '.join(str(rank.shape) for rank in wanted)}.")
    holds = reductions.reduce_any(compare(shaping.rank(x), wanted))
    text = _labelled(message, f"The tensor must have rank {rule}")
    known = basic.get_static_value(holds)
    if known is not None and not known:
        numbers = " or ".join(str(basic.get_static_value(rank)) for rank in wanted)
        raise ValueError(f"{text}{numbers}, but has shape {x.shape}.")
    return debugging.Assert(holds, [text, *wanted, "but has shape", shaping.shape(x)], -1, name)


def assert_rank(x: Any, rank: Any, message: Any = None, name: str | None = None) -> Any:
    """Checks that `x` has this rank. Raises `ValueError` if it is already known not to."""
    return _check_rank(x, [rank], logic.equal, "", message, name)


def assert_rank_at_least(x: Any, rank: Any, message: Any = None, name: str | None = None) -> Any:
    """Checks that `x` has this rank or a higher one."""
    return _check_rank(x, [rank], logic.greater_equal, "at least ", message, name)


def assert_rank_in(x: Any, ranks: Any, message: Any = None, name: str | None = None) -> Any:
    """Checks that `x` has one of these ranks."""
    return _check_rank(x, ranks, logic.equal, "", message, name)


def assert_scalar(tensor: Any, message: Any = None, name: str | None = None) -> None:
    """Raises `ValueError` unless the tensor is known to have rank 0."""
    shape = convert_to_tensor(tensor).shape
    if shape.rank != 0:
        raise ValueError(_labelled(message, f"Expected a scalar, but got shape {shape}."))


def _sizes_and_symbols(x: Any, pattern: Any, message: Any) -> list[tuple[Any, Any]]:
    """Checks the rank of `x` against a pattern, and pairs each of its sizes with the pattern's entry for it."""
    if not isinstance(pattern, Iterable):
        raise ValueError(_labelled(message, f"A shape must be a sequence of sizes and symbols, but got {pattern!r}."))
    symbols = list(pattern)
    is_open = [symbol is ... or (isinstance(symbol, str) and symbol == "*") for symbol in symbols]
    if any(is_open[1:]):
        raise ValueError(_labelled(message, f"`...` or `*` may only come first in a shape, but got {symbols}."))
    if any(is_open):
        del symbols[0]
    elif not symbols and x.shape.rank:  # A scalar and a vector of one element stand for each other.
        symbols = [1]
    if len(symbols) == 1 and x.shape.rank == 0:
        x = shaping.reshape(x, [1])
    (assert_rank_at_least if any(is_open) else assert_rank)(x, len(symbols), message)
    axes = range(-len(symbols), 0)
    return [(shaping.shape(x)[a] if x.shape[a] is None else x.shape[a], symbols[a]) for a in axes]


def assert_shapes(
    shapes: Any, data: Any = None, summarize: int | None = None, message: Any = None, name: str | None = None
) -> None:
    """Checks pairs of a tensor and a pattern such as `("N", 3)`. A symbol is one size throughout.

    `None` and `"."` match any size, and a leading `...` or `"*"` matches any number of axes.
    """
    bound: dict[Any, Any] = {}
    for x, pattern in shapes.items() if isinstance(shapes, dict) else shapes:
        if pattern is None or (isinstance(pattern, TensorShape) and pattern.rank is None):
            continue
        x = x if hasattr(x, "dense_shape") else convert_to_tensor(x)
        for size, symbol in _sizes_and_symbols(x, pattern, message):
            if symbol is None or (isinstance(symbol, str) and symbol == "."):
                continue
            if is_tensor(symbol):
                wanted = symbol
            else:
                wanted = int(symbol) if str(symbol).isdigit() else bound.setdefault(symbol, size)
            text = _labelled(message, f"A tensor of shape {x.shape} does not match {pattern}: the size {symbol}")
            if is_tensor(size) or is_tensor(wanted):
                shown = data or [text, "must be", wanted, "but is", size]
                debugging.Assert(logic.equal(size, wanted), shown, summarize, name)
            elif size != wanted:
                raise ValueError(f"{text} must be {wanted}, but is {size}.")


def _dtype_of(x: Any) -> DType:
    return (x if is_tensor(x) else convert_to_tensor(x)).dtype.base_dtype


def assert_type(tensor: Any, tf_type: Any, message: Any = None, name: str | None = None) -> None:
    """Raises `TypeError` unless the tensor has this dtype."""
    found, wanted = _dtype_of(tensor), dtypes.as_dtype(tf_type)
    if found is not wanted.base_dtype:
        raise TypeError(_labelled(message, f"Expected a tensor of {wanted.name}, but got {found.name}."))


def assert_integer(x: Any, message: Any = None, name: str | None = None) -> None:
    """Raises `TypeError` unless the tensor has an integer dtype."""
    if not (found := _dtype_of(x)).is_integer:
        raise TypeError(_labelled(message, f"Expected a tensor of integers, but got {found.name}."))


def assert_same_float_dtype(tensors: Any = None, dtype: Any = None) -> DType:
    """The float dtype that `dtype` and all the tensors share, or float32 if there are none."""
    found = {_dtype_of(x) for x in tensors or () if x is not None} | ({dtypes.as_dtype(dtype)} if dtype else set())
    if len(found) > 1 or not all(each.is_floating for each in found):
        raise ValueError(f"Expected one float dtype, but got {', '.join(sorted(each.name for each in found))}.")
    return found.pop() if found else dtypes.float32


def assert_proper_iterable(values: Any) -> None:
    """Raises `TypeError` unless `values` is a collection of items, not a tensor, an array or a string."""
    if is_tensor(values) or isinstance(values, np.ndarray | str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"Expected an iterable of items, but got a {type(values).__name__}.")


def is_numeric_tensor(tensor: Any) -> bool:
    """Whether this is a tensor of numbers."""
    return isinstance(tensor, Tensor) and tensor.dtype.is_numeric


def _neighbours(x: Any) -> tuple[Tensor, Tensor]:
    if not is_numeric_tensor(flat := shaping.reshape(x, [-1])):
        raise TypeError(f"Only numbers have an order, but `x` is {flat.dtype.name}.")
    return flat[:-1], flat[1:]


def is_non_decreasing(x: Any, name: str | None = None) -> Tensor:
    """Whether no element is below the one before it, in row-major order."""
    return reductions.reduce_all(logic.less_equal(*_neighbours(x)), name=name)


def is_strictly_increasing(x: Any, name: str | None = None) -> Tensor:
    """Whether each element is above the one before it, in row-major order."""
    return reductions.reduce_all(logic.less(*_neighbours(x)), name=name)
