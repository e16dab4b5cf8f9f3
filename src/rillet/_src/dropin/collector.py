"""Spares a program the garbage collections that only walk over what its libraries are made of.

Keras loads a quarter of a million objects. Python walks them all several times while importing, and thrice at exit.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import sys
from types import FrameType, GeneratorType
from typing import Any

_FILES = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.BufferedReader, io.FileIO


def _in_library_import(frame: FrameType | None) -> bool:
    while frame is not None:
        code = frame.f_code
        if code.co_name == "<module>" and "-packages" in code.co_filename:  # As in `site-packages`.
            return frame.f_globals.get("__name__") != "__main__"
        frame = frame.f_back
    return False


def _promote_survivors(phase: str, info: dict[str, int]) -> None:
    """New objects are collected as ever. The rest become old at once, which also puts off the larger collections."""
    if phase == "start":
        return
    if _in_library_import(sys._getframe()) and not gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()
    else:
        gc.callbacks.remove(_promote_survivors)


class _ImportWatcher:
    """Finds no module. Through it, collections run a callback only while there are imports."""

    @staticmethod
    def find_spec(*arguments: Any) -> None:
        if _promote_survivors not in gc.callbacks:
            gc.callbacks.append(_promote_survivors)


def _has_work_left(item: Any) -> bool:
    """Whether the finalizer of this object may do something that can be noticed."""
    kind = type(item)
    if kind is GeneratorType:
        return item.gi_suspended and bool(item.gi_code.co_exceptiontable)
    if kind in _FILES:
        with contextlib.suppress(ValueError):  # It is closed or detached.
            return item.writable() and item.fileno() > 2  # Python flushes the standard streams itself.
        return False
    return not str(kind.__module__).startswith("llvmlite.")  # Those only free memory.


class _Thaw:
    __del__ = staticmethod(gc.unfreeze)


def _collect_once() -> None:
    """Hides all objects from Python's first two collections at exit. The third, after `sys` is cleared, frees them.

    The first two exist so that finalizers run while modules still work. So they stay if any finalizer needs that.
    """
    objects = gc.get_objects()
    try:
        kinds = {kind for kind in set(map(type, objects)) if any("__del__" in vars(base) for base in kind.__mro__)}
    except TypeError:  # A class cannot be hashed.
        return
    if not gc.get_freeze_count() and not any(_has_work_left(item) for item in objects if type(item) in kinds):
        vars(sys)["_rillet_thaw"] = _Thaw()
        gc.freeze()


def spare_collections() -> None:
    sys.meta_path.insert(0, _ImportWatcher)
    atexit.register(_collect_once)
