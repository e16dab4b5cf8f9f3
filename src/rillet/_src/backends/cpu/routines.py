"""Routines: loops that are written in Python and run as machine code. `llvm/translation.py` has their rules."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.backends.cpu import entry, machine, target

_PYTHON_SYMBOLS = """
    Py_IncRef Py_DecRef PyBytes_FromStringAndSize PyBytes_Type PyErr_Clear PyEval_SaveThread PyEval_RestoreThread
    PyLong_Type PyLong_AsUnsignedLongLongMask PyLong_FromLongLong
""".split()  # noqa: SIM905
_ABANDONED = -1
_NOTHING = np.empty(0, np.int64)


class DeclinedError(ValueError):
    """The inputs are wrong or unusual, so they are left to the reference kernel."""


def expect(condition: Any) -> None:
    if not condition:
        raise DeclinedError


class Routine:
    """Takes ints and arrays, which it sees flat, and gives an int that is not negative.

    It is compiled for each set of dtypes. The arrays that it writes to must be contiguous.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._variants: dict[Any, Callable[..., int]] = {}
        self._latest: Callable[..., int] = lambda *args: _ABANDONED - 1

    def __call__(self, *args: Any) -> int:
        result = self._latest(*args)
        if result < _ABANDONED:
            key = tuple([None if type(arg) is int else arg.dtype.char for arg in args])
            variant = self._latest = self._variants.get(key) or self._variants.setdefault(key, self._compile(key))
            if (result := variant(*args)) < _ABANDONED:
                result = variant(*[arg if type(arg) is int else np.asarray(arg, order="C") for arg in args])
        if result < 0:
            raise DeclinedError
        return result

    def _compile(self, letters: tuple[str | None, ...]) -> Callable[..., int]:
        return entry.as_builtin(_library(self.function, letters, is_shared=False), "run", np.ndarray)


class SharedRoutine:
    """A routine on numbers whose items the pool's threads share. It flushes denormals, as all kernels do.

    It is written as `(begin, end, scratch, *args)`, and called with the number of items, their cost in cycles and the
    scratch's length in place of the first three. Each thread has its own scratch, of the last argument's dtype.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self._addresses: dict[Any, int] = {}

    def __call__(self, items: int, cost: int, scratch: int, *args: Any) -> None:
        key = tuple([None if type(arg) is int else arg.dtype.char for arg in args])
        if key not in self._addresses:
            self._addresses[key] = _library(self.function, key, is_shared=True).address("run")
        words = [0] * machine.HEADER
        words[machine.RELEASES] = cost > machine.PARALLEL_COST
        words += self._addresses[key], len(args) + 5, items, cost, scratch
        table = np.array([*words, *[arg if type(arg) is int else arg.size for arg in args], machine.END], np.int64)
        arrays = [arg for arg in args if type(arg) is not int]
        status = entry.entry()(table, _NOTHING, _NOTHING, *arrays)
        if status == machine.NOT_CONTIGUOUS:
            status = entry.entry()(
                table, _NOTHING, _NOTHING, *[np.require(array, None, ["C", "A"]) for array in arrays]
            )
        if status:
            raise DeclinedError


def _library(function: Callable[..., Any], letters: tuple[str | None, ...], is_shared: bool) -> target.Library:
    assert set(letters) <= {None, *"?bBhHiIlqfd", None if is_shared else "O"}

    def generate(host: target.Target) -> str:
        from rillet._src.backends.cpu import routine_entry

        dtypes = [np.dtype(letter) if letter else None for letter in letters]
        if is_shared:
            return routine_entry.generate_kernel(function, dtypes, host.attributes)
        return routine_entry.generate(function, dtypes)

    name = f"{function.__module__} {function.__name__} {letters}"
    try:
        return entry.fixed_library(name, generate, _PYTHON_SYMBOLS, optimise=True)
    except OSError:  # The package was installed without its source.
        raise DeclinedError from None


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Declares a function for routines to call. Its first argument must be a runtime value."""
    return functools.wraps(function)(lambda *args: args[0].builder.inline(function, args))
