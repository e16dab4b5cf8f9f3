"""Converts lists that hold tensors, such as `[shape(x)[0], -1]`, by stacking them."""

from __future__ import annotations

from typing import Any

from rillet._src.core.conversion import convert_to_tensor, holds_tensor, register_tensor_conversion_function
from rillet._src.core.dtypes import DType


def _first_tensor(value: Any) -> Any:
    return _first_tensor(next(filter(holds_tensor, value))) if isinstance(value, list | tuple) else value


def _pack_nested(value: Any, dtype: DType | None = None, name: str | None = None, as_ref: bool = False) -> Any:
    if not holds_tensor(value):
        return NotImplemented
    from rillet._src.ops import casting, joining  # This module loads with the package, and the families only on use.

    first = _first_tensor(value)
    own = (first if isinstance(getattr(first, "dtype", None), DType) else convert_to_tensor(first)).dtype.base_dtype
    parts = [convert_to_tensor(item, None if holds_tensor(item) else dtype or own) for item in value]
    if dtype is not None and dtype is not own:
        parts = [casting.cast(part, dtype) for part in parts]
    return joining.pack(parts, name=name)


register_tensor_conversion_function((list, tuple), _pack_nested, 99)
