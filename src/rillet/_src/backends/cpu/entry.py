"""Loads the fixed native code, and gives Python its one way in."""

from __future__ import annotations

import ctypes
import functools
import math
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from rillet._src.backends.cpu import machine, target
from rillet._src.compiler import cache
from rillet._src.core import cancellation, settings
from rillet._src.core.cell import aligned_empty, keep_freed_memory

MOST_THREADS = 256
_FAST_CALL = 0x80

_pool = aligned_empty((machine.pool_words(MOST_THREADS),), np.dtype(np.int64))


def available_cores() -> int:
    """By this process's affinity and its cgroup's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        try:
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names).split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            cores = min(cores, math.ceil(quota / period))
    return cores


def threads() -> int:
    return int(_pool[machine.THREADS])


def set_threads(count: int) -> None:
    """0 means `RILLET_THREADS`, or else one for each available core."""
    _pool[machine.THREADS] = max(
        1, min(count or int(os.environ.get("RILLET_THREADS") or available_cores()), MOST_THREADS)
    )


def set_log(address: int) -> None:
    _pool[machine.LOG] = address


def _forget_workers() -> None:
    _pool[machine.THREADS + 1 :] = 0


_pool[:] = 0
_pool[machine.POLL] = id(cancellation.check)
set_threads(settings.intra_op_threads)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


class MethodDefinition(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p)]


def keep_for_ever(*objects: Any) -> None:
    """Workers and methods outlive this module, so nothing that they use is ever freed."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))


def fixed_library(
    name: str, generate: Callable[[target.Target], str], python_functions: Iterable[str], optimise: bool = False
) -> target.Library:
    """Code that is the same for every program."""
    host, key = target.host(), cache.key_of(name, target.host())
    code = cache.read(key)
    if code is None:
        code = target.assemble(generate(host), host, optimise)
        cache.write(key, code)
    for function in python_functions:
        target.provide(function)
    library = target.Library([code])
    keep_for_ever(library)
    return library


def as_builtin(library: target.Library, name: str, owner: Any) -> Any:
    """A fast-call function of `library`, whose `self` is `owner`."""
    definition = MethodDefinition(name.encode(), library.address(name), _FAST_CALL, None)
    keep_for_ever(definition, owner)
    create = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return create(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), owner, None)


@functools.cache
def entry() -> Any:
    """`enter(table, addresses, arena, *arrays)`. As a builtin it costs 50 ns to call, and through ctypes 3,000."""
    keep_freed_memory()
    keep_for_ever(cancellation.check)
    return as_builtin(fixed_library("machine", machine.generate, machine.PYTHON_FUNCTIONS), "enter", _pool)
