"""Puts all that generated code touches next to pages that cannot be touched, so that a stray access ends the process.

Any tests run that way with `pytest -o usefixtures=guard_pages`.
"""

import ctypes
import mmap

import numpy as np

from rillet._src.backends.cpu import calls
from rillet._src.core.cell import CACHE_LINE

PAGE = mmap.PAGESIZE


def guarded(shape, dtype, at_end=True, alignment=1):
    size = int(np.prod(shape)) * dtype.itemsize
    inner = -(-size // PAGE) * PAGE
    try:
        memory = np.frombuffer(mmap.mmap(-1, inner + 2 * PAGE, mmap.MAP_PRIVATE), np.uint8)
    except OSError as error:
        raise MemoryError from error
    for start in 0, PAGE + inner:
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(PAGE), 0)
    return np.ndarray(shape, dtype, memory.data, PAGE + at_end * (inner - size) // alignment * alignment)


def guarded_copy(array, at_end=True):
    copy = guarded(array.shape, array.dtype, at_end)
    copy[...] = array
    return copy


def install(patch):
    enter = calls.entry()

    def enter_twice(table, addresses, arena, *arrays):
        """Once with a guard just before each array, and once with one just after."""
        for at_end in False, True:
            copies = [guarded_copy(array, at_end) for array in arrays]
            status = enter(table, addresses, guarded(arena.shape, arena.dtype, at_end), *copies)
        for array, copy in zip(arrays, copies):
            if array.tobytes() != copy.tobytes():
                array[...] = copy
        return status

    class NeverKept(list):
        """So that each call's arena has just the size that it asks for."""

        def append(self, arena):
            pass

    patch.setattr(calls, "entry", lambda: enter_twice)
    patch.setattr(calls, "_arenas", NeverKept())
    patch.setattr(calls, "_plain", guarded_copy)
    patch.setattr(calls, "aligned_empty", lambda shape, dtype: guarded(shape, dtype, alignment=CACHE_LINE))
