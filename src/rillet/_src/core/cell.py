"""The storage behind a variable."""

from __future__ import annotations

import ctypes
import functools
import math
import sys
from typing import Any

import numpy as np

from rillet._src.core.dtypes import DType
from rillet._src.core.errors import FailedPreconditionError, invalid
from rillet._src.core.shapes import TensorShape
from rillet._src.core.sharing import Lock
from rillet._src.core.specs import Array, Spec, dims_of

CACHE_LINE = 64


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An array that starts on a cache line. Views of it refer to it, not to the memory under it."""
    memory = np.empty(int(math.prod(shape)) * dtype.itemsize + CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # `memory.ctypes` takes thrice as long.
    return np.ndarray(shape, dtype, memory.data, -address % CACHE_LINE)


@functools.cache
def keep_freed_memory() -> None:
    """Stops glibc from handing large results back to the system, which costs more than computing them again.

    It keeps blocks up to the largest size that it has seen freed. This one is never touched.
    """
    np.empty(30 << 20, np.uint8)


class Cell:
    """A variable's buffer, which is copied on write while anything else refers to it.

    So a read is free and its result never changes, and whoever holds `array` can tell by identity that
    the variable has not been written since. Writers hold `lock`.
    """

    __slots__ = ("__weakref__", "_private", "array", "contents", "lock", "name")

    def __init__(self, dtype: DType, shape: TensorShape, name: str) -> None:
        self.contents = Spec(dtype, dims_of(shape))
        self.name = name
        self.array: Any = None  # `None` until initialized.
        self.lock = Lock()
        self._private = False

    def read(self) -> Array:
        with self.lock:
            if self.array is None:
                raise FailedPreconditionError.of(f"the variable {self.name!r} is not initialized.")
            return self.array

    def assign(self, array: Array | None) -> None:
        if array is not None and array.dtype != self.contents.dtype.numpy:  # Native code trusts the declared one.
            raise invalid(f"the variable {self.name!r} is {self.contents.dtype.name}, but is given {array.dtype}.")
        with self.lock:
            self.array, self._private = array, False

    def writable(self) -> Array:
        """The buffer, for writing in place. Hold `lock` from this call to the end of the write."""
        if not self._private or sys.getrefcount(self.array) > 2:
            shared = self.read()
            copy = (
                np.empty(shared.shape, object) if shared.dtype == object else aligned_empty(shared.shape, shared.dtype)
            )
            copy[...] = shared
            self.array, self._private = copy, True
        return self.array

    def __reduce__(self) -> tuple[Any, ...]:
        with self.lock:
            state = None, {"array": self.array}
        return Cell, (self.contents.dtype, self.contents.static_shape, self.name), state
