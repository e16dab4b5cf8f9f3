"""Generates a routine as a CPython fast-call function, which checks its arguments, or as a kernel for the pool."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rillet._src.backends.llvm.builder import Val, module
from rillet._src.backends.llvm.translation import TYPE_OFFSET, Translator, View
from rillet._src.core.cell import CACHE_LINE

# Offsets in NumPy's array and dtype objects.
_DATA, _RANK, _DIMS, _DTYPE, _FLAGS = (object.__basicsize__ + 8 * word for word in (0, 1, 2, 5, 6))
_BYTE_ORDER, _TYPE_NUMBER = object.__basicsize__ + 10, object.__basicsize__ + 12
_LONG_CALL = 1 << 14  # Elements, from which a call is worth releasing the GIL for.


def _argument(f: Translator, given: Val, dtype: np.dtype[Any] | None, mismatched: str) -> Any:
    def expect(condition: Val) -> None:
        with f.when(~condition):
            f.jump(mismatched)

    expect(f.member(given, TYPE_OFFSET, "ptr").equals(f.symbol("PyLong_Type") if dtype is None else f.arguments[0]))
    if dtype is None:
        return f.call("PyLong_AsUnsignedLongLongMask", "i64", given)
    described = f.member(given, _DTYPE, "ptr")
    expect(f.member(described, _TYPE_NUMBER, "i32").equals(dtype.num))
    expect(f.member(described, _BYTE_ORDER, "i8").differs(ord(">")))
    expect((f.member(given, _FLAGS, "i32") & 1).equals(1))
    rank = f.member(given, _RANK, "i32").to("sext", "i64")
    with f.loop(0, rank, carried=[f.constant(1)], maybe_empty=True) as axes:
        axes.values[0] *= f.load(f.address(f.member(given, _DIMS, "ptr"), "i64", axes.index), "i64")
    return View(dtype, f.member(given, _DATA, "ptr"), axes.values[0], f.null)


def generate(function: Callable[..., Any], dtypes: Sequence[np.dtype[Any] | None]) -> str:
    """`run(*arguments)`, whose `self` is NumPy's array type. A dtype of `None` stands for a Python int.

    It gives the routine's result, or -1 if that was abandoned, or -2 for arguments of another kind.
    """
    f = Translator("run", "ptr", ["ptr", "ptr", "i64"])
    _, given, count = f.arguments
    status, thread = f.stack("i64"), f.stack("ptr")
    f.store(status, -2)
    f.store(thread, f.null)
    with f.when(count.differs(len(dtypes))):
        f.jump(f.abandoned)
    args = [
        _argument(f, f.load(f.address(given, "ptr", n), "ptr"), dtype, f.abandoned) for n, dtype in enumerate(dtypes)
    ]
    f.store(status, -1)
    arrays = [arg for arg in args if isinstance(arg, View)]
    if not any(array.dtype.hasobject for array in arrays):
        with f.when(sum(array.length for array in arrays) > _LONG_CALL):  # type: ignore[arg-type]
            f.store(thread, f.call("PyEval_SaveThread", "ptr"))
    f.store(status, f.inline(function, args) or 0)
    f.emit(f"br label %{f.abandoned}")
    f.start(f.abandoned)
    with f.when(f.load(thread, "ptr").differs(0)):
        f.call("PyEval_RestoreThread", "", f.load(thread, "ptr"))
    return module([f.finish(f.call("PyLong_FromLongLong", "ptr", f.load(status, "i64")))], f.declarations, "")


def generate_kernel(function: Callable[..., Any], dtypes: Sequence[np.dtype[Any] | None], attributes: str) -> str:
    """`run(words, slots, begin, end)`. The words are the scratch's length, and each int or each array's length."""
    f = Translator("run", "i32", ["ptr", "ptr", "i64", "i64"])
    words, slots, begin, end = f.arguments
    length, *sizes = (f.member(words, 8 * n) for n in range(len(dtypes) + 1))
    starts = (f.member(slots, 8 * n, "ptr") for n in range(1, len(dtypes) + 1))
    args: Any = [n if dtype is None else View(dtype, next(starts), n, f.null) for dtype, n in zip(dtypes, sizes)]
    status, memory = f.stack("i32"), f.call("malloc", "ptr", length * args[-1].dtype.itemsize + CACHE_LINE)
    f.store(status, f.constant(1, "i32"))
    f.require(memory.differs(0))
    aligned = f.address(memory, "i8", -memory.to("ptrtoint", "i64") % CACHE_LINE)
    f.inline(function, [begin, end, View(args[-1].dtype, aligned, length, f.null), *args])
    f.store(status, f.constant(0, "i32"))
    f.resume(f.abandoned)
    f.call("free", "", memory)
    return module([f.finish(f.load(status, "i32"))], f.declarations, attributes)
