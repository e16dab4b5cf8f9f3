"""Routines: loops that are written in Python and run as machine code. `llvm/translation.py` has their rules."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.backends.cpu import entry, target

_PYTHON_SYMBOLS = """
    Py_IncRef Py_DecRef PyBytes_FromStringAndSize PyBytes_Type PyErr_Clear PyEval_SaveThread PyEval_RestoreThread
    PyLong_Type PyLong_AsUnsignedLongLongMask PyLong_FromLongLong
""".split()  # noqa: SIM905
_ABANDONED = -1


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
        assert set(letters) <= {None, *"?bBhHiIlqfdO"}

        def generate(host: target.Target) -> str:
            from rillet._src.backends.cpu import routine_entry

            return routine_entry.generate(self.function, [np.dtype(letter) if letter else None for letter in letters])

        name = f"{self.function.__module__} {self.function.__name__} {letters}"
        try:
            library = entry.fixed_library(name, generate, _PYTHON_SYMBOLS, optimise=True)
        except OSError:  # The package was installed without its source.
            raise DeclinedError from None
        return entry.as_builtin(library, "run", np.ndarray)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Declares a function for routines to call. Its first argument must be a runtime value."""
    return functools.wraps(function)(lambda *args: args[0].builder.inline(function, args))
