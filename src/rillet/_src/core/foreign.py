"""Tensors on memory that something else owns."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.errors import invalid
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import product
from rillet._src.core.tensor import EagerTensor


def wrap_memory(address: int, size: int, dtype: Any, shape: Any, release: Callable[[], Any]) -> EagerTensor:
    """A tensor on the `size` bytes at `address`, which must not change until `release` is called.

    That happens once: when no tensor uses the memory any more, or at once if it is refused.
    """
    try:
        dtype, sizes = dtypes.as_dtype(dtype), TensorShape(shape)
        if not (dtype.is_numeric or dtype.is_bool) or not sizes.is_fully_defined():
            raise invalid(f"Memory can hold numbers or bools of a known shape, but not {dtype.name} of shape {sizes}.")
        needed = product(sizes.as_list()) * dtype.numpy.itemsize
        if size < needed or (needed and not address):
            raise invalid(f"{dtype.name}{sizes.as_list()} needs {needed} bytes, but there are {size} at {address:#x}.")
        memory = (ctypes.c_char * needed).from_address(address)
    except Exception:
        release()
        raise
    weakref.finalize(memory, release)
    return EagerTensor(np.frombuffer(memory, dtype.numpy).reshape(sizes.as_list()), dtype)
