"""The modules named `tensorflow...`. Each shows the names of a public module, and any private ones that clients use."""

from __future__ import annotations

import contextlib
import importlib
import importlib.abc
import inspect
import os
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

import rillet
from rillet._src.core.extras import require
from rillet._src.lazy import KERAS_NAMES
from rillet._src.version import TENSORFLOW_VERSION

SITE = os.path.join(os.path.dirname(__file__), "site")
_ORIGIN = os.path.join(SITE, "tensorflow.py")
_KERAS_ARRAYS = "keras.src.trainers.data_adapters.array_data_adapter"
_VERSIONS = {"": "__version__", "version": "VERSION", "compat.v1": "__version__", "compat.v1.version": "VERSION"}


def _path(name: str) -> str:
    """The part of a module's name after `tensorflow`. `compat.v2` is the top once more."""
    return f"{name}.".replace(".compat.v2.", ".").removeprefix("tensorflow.").rstrip(".")


def _public(path: str) -> ModuleType | None:
    """The module of rillet or Keras that has this path."""
    words = path.split(".") if path else []
    if path.startswith("compat.v1.keras"):
        words = words[2:]
    found: Any = rillet
    if words and words[0] in KERAS_NAMES:
        found, words = require("keras._tf_keras.keras"), words[words[0] == "keras" :]
    for word in words:
        found = getattr(found, word, None)
    return found if isinstance(found, ModuleType) else None


def _private(path: str) -> Mapping[str, Any] | None:
    from rillet._src.dropin.private import MODULES

    if path in MODULES or any(name.startswith(f"{path}.") for name in MODULES):
        return MODULES.get(path, {})
    return None


def _exists(name: str) -> bool:
    return _public(_path(name)) is not None or _private(_path(name)) is not None


def _lacks(name: str) -> str:
    return f"rillet stands in for TensorFlow here, and it has no `{name}`."


class View(ModuleType):
    """Looks each name up on first use. What a client sets on it does not reach rillet."""

    def __getattr__(self, name: str) -> Any:
        path, full_name = _path(self.__name__), f"{self.__name__}.{name}"
        if name == "__all__":
            return [name for name in dir(self) if not name.startswith("_")]
        if name.startswith("__") and name != "__internal__":
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        if _exists(full_name):
            return importlib.import_module(full_name)
        for find in (lambda: getattr(_public(path), name), lambda: (_private(path) or {})[name]):
            with contextlib.suppress(AttributeError, KeyError):
                return vars(self).setdefault(name, find())
        raise AttributeError(_lacks(full_name))

    def __dir__(self) -> list[str]:
        path = _path(self.__name__)
        return sorted({*vars(self), *dir(_public(path)), *(_private(path) or ())})


def _shortened(spec: ModuleSpec | None) -> ModuleSpec | None:
    """The spec of Keras's adapter for arrays, which `keras_arrays` then wraps."""
    if spec is None or type(spec.loader) is not SourceFileLoader:
        return None

    class Loader(SourceFileLoader):
        def exec_module(self, module: ModuleType) -> None:
            from rillet._src.dropin.keras_arrays import shorten

            super().exec_module(module)
            shorten(module)

    spec.loader = Loader(spec.name, spec.loader.path)
    return spec


class Finder(importlib.abc.Loader):
    """Finds and makes the views."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == _KERAS_ARRAYS:
            return _shortened(PathFinder.find_spec(name, path))
        if name.partition(".")[0] != "tensorflow":
            return None
        if _exists(name):
            return ModuleSpec(name, self, origin=_ORIGIN, is_package=True)
        # An import should say why it fails, but `importlib.util.find_spec` must not fail at all.
        if inspect.getframeinfo(sys._getframe(2), 0).function != "find_spec":
            raise ModuleNotFoundError(_lacks(name))
        return None

    def create_module(self, spec: ModuleSpec) -> View:
        return View(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        module.__file__ = _ORIGIN
        _private("")  # Importing that module gives rillet's classes the names that clients know them by.
        if version_name := _VERSIONS.get(_path(module.__name__)):
            setattr(module, version_name, TENSORFLOW_VERSION)
        elif hasattr(public := _public(_path(module.__name__)), "__version__"):
            vars(module)["__version__"] = getattr(public, "__version__")  # noqa: B009
