"""Turns Python and NumPy values into tensors, by TensorFlow's rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.context import current
from rillet._src.core.dtypes import DType
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import Array
from rillet._src.core.tensor import EagerTensor, Operand, Tensor

_converters: list[tuple[int, Any, Callable[..., Any]]] = []
_PLAIN = {int, float, bool, complex, str, bytes}
_INT = {int}


def register_tensor_conversion_function(
    base_type: Any, conversion_func: Callable[..., Any], priority: int = 100
) -> None:
    """Lets ops accept instances of `base_type`, through `conversion_func(value, dtype, name, as_ref)`."""
    _converters.append((priority, base_type, conversion_func))
    _converters.sort(key=lambda entry: entry[0])


def is_tensor(x: Any) -> bool:
    """Whether `x` is a tensor, a variable or another of the library's own tensor-like types."""
    return isinstance(x, Operand) or getattr(x, "is_tensor_like", False)


def convert_to_tensor(value: Any, dtype: Any = None, dtype_hint: Any = None, name: str | None = None) -> Tensor:
    """`value` as a tensor. `dtype` is required of the result; `dtype_hint` is used only if the value fits it."""
    if type(value) is EagerTensor and (dtype is None or dtype is value.dtype):
        return value
    if dtype is not None:
        dtype = dtypes.as_dtype(dtype).base_dtype
    if not isinstance(value, Tensor):
        if dtype is None and dtype_hint is not None:
            try:
                return convert_to_tensor(value, dtype_hint, name=name)
            except (TypeError, ValueError):
                pass
        value = _convert(value, dtype, name)
    if dtype is not None and value.dtype.base_dtype is not dtype:
        raise ValueError(f"A tensor of dtype {dtype.name} is required, but got {value!r}. Use `cast` to convert it.")
    return value


def _convert(value: Any, dtype: DType | None, name: str | None) -> Tensor:
    if type(value) not in _PLAIN and type(value) is not np.ndarray:
        converts_itself = hasattr(value, "__tf_tensor__")
        for _, base_type, converter in _converters:
            # One that is registered for a subclass of `Variable`, say, comes before the inherited method.
            if isinstance(value, base_type) and (not converts_itself or hasattr(base_type, "__tf_tensor__")):
                tensor = converter(value, dtype=dtype, name=name, as_ref=False)
                if tensor is not NotImplemented:
                    return tensor
        if converts_itself:
            return value.__tf_tensor__(dtype, name)
    return current.get().context.constant(*to_array(value, dtype), name)


def holds_tensor(value: Any) -> bool:
    """Whether `value` is a tensor or a variable, or nested lists with one inside."""
    if isinstance(value, list | tuple):
        return not _PLAIN.issuperset(map(type, value)) and any(map(holds_tensor, value))
    return isinstance(value, Tensor) or hasattr(value, "__tf_tensor__")


def to_array(value: Any, dtype: DType | None = None) -> tuple[Array, DType]:
    """A private copy of a Python or NumPy value, and its dtype."""
    kind = type(value)
    if kind is float and (dtype is None or dtype is dtypes.float32) and -1e38 < value < 1e38:
        return np.array(value, np.float32), dtypes.float32
    if dtype is None or dtype is dtypes.int32:  # Sizes and axes, which are most of what is converted.
        items = (value,) if kind is int else value if kind is list or kind is tuple else ()
        if items and _INT.issuperset(map(type, items)) and min(items) >= -(2**31) and max(items) < 2**31:
            return np.array(value, np.int32), dtypes.int32
    if kind is int and dtype is dtypes.int64 and -(2**63) <= value < 2**63:
        return np.array(value, np.int64), dtype
    if kind is np.ndarray and dtype is None and value.dtype.kind in "biuf":
        dtype = dtypes.of_numpy(value.dtype)
        return value.astype(dtype.numpy, order="C"), dtype
    if isinstance(value, TensorShape):
        if not value.is_fully_defined():
            raise ValueError(f"Cannot convert the partly known shape {value} to a tensor.")
        value, dtype = value.as_list(), dtype or (None if len(value) else dtypes.int32)
    if isinstance(value, EagerTensor) and dtype in (None, value.dtype):
        return value.array, value.dtype
    if value is None:
        raise ValueError("Cannot convert None to a tensor.")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"Cannot convert a non-rectangular sequence to a tensor: {error}") from None
    typed = hasattr(value, "__array__")
    if array.dtype.kind in "OSUT":
        if dtype is None or dtype is dtypes.string:
            # Read again as objects: NumPy's string types drop trailing zero bytes and swallow numbers.
            return _strings(array if typed else np.array(value, object)), dtypes.string
        if array.dtype.kind != "O" or not all(isinstance(item, int | float) for item in array.flat):
            raise TypeError(f"Cannot convert {_brief(value)} to a tensor of dtype {dtype.name}.")
        array = array.astype(float if dtype.is_floating else dtype.numpy)
    source = dtypes.of_numpy(array.dtype)
    if dtype is None:
        dtype = source if typed else _python_dtype(value, array, source)
    elif not typed and array.size and not _fits(source, dtype):
        if dtype is dtypes.uint64 and all(type(item) is int for item in np.array(value, object).flat):
            return np.array(value, np.uint64), dtype  # NumPy reads a mix of huge and small ints as floats.
        raise TypeError(f"Cannot convert {_brief(value)} to a tensor of dtype {dtype.name}.")
    elif array.size and not (dtype.is_numeric or dtype.is_bool):
        raise TypeError(f"Cannot convert an array of {array.dtype} to a tensor of dtype {dtype.name}.")
    if source is dtype or not (source.is_floating or dtype.is_floating):
        return array.astype(dtype.numpy, order="C", copy=typed or not array.flags.owndata), dtype
    with np.errstate(all="ignore"):
        return array.astype(dtype.numpy, order="C"), dtype


def _fits(source: DType, dtype: DType) -> bool:
    """Python numbers widen from bool to int to float to complex, and never narrow."""
    if dtype.is_complex or source is dtype:
        return True
    if dtype.is_floating:
        return not source.is_complex
    if dtype.is_bool:
        return source.is_integer
    return dtype.is_numeric and (source.is_integer or source.is_bool)


def _python_dtype(value: Any, array: Array, source: DType) -> DType:
    """Python floats are float32 and ints are int32 if they fit. NumPy values in a list keep their type."""
    if source is not dtypes.float64 and source is not dtypes.int64:
        return source
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if hasattr(first, "dtype"):
        own = dtypes.as_dtype(first.dtype)
        if own.is_floating == source.is_floating and not own.is_bool:
            return own
    if source is dtypes.float64:
        return dtypes.float32
    return dtypes.int32 if (array.astype(np.int32) == array).all() else dtypes.int64


def _strings(array: Array) -> Array:
    items = array.ravel().tolist()
    if set(map(type, items)) - {bytes}:
        for item in items:
            if not isinstance(item, str | bytes):
                raise ValueError(f"Cannot convert {_brief(item)}, of type {type(item).__name__}, to a tensor here.")
        items = [item.encode() if isinstance(item, str) else bytes(item) for item in items]
    return np.array(items, object).reshape(array.shape)


def _brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


TensorLike = Operand | int | float | bool | str | bytes | complex | tuple | list | np.ndarray | np.generic
