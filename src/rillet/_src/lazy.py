"""Loads the public names of `rillet` on first use, which keeps `import rillet` quick."""

import importlib
import importlib.util
import pkgutil
import sys
from typing import Any


def public_name(name: str) -> Any:
    package = sys.modules["rillet"]
    if not name.startswith("_"):
        if importlib.util.find_spec(f"rillet.{name}"):
            return importlib.import_module(f"rillet.{name}")
        names = vars(importlib.import_module("rillet._api.everything"))
        if name in names:
            setattr(package, name, names[name])
            return names[name]
    raise AttributeError(f"module 'rillet' has no attribute {name!r}")


def public_names() -> list[str]:
    modules = [module.name for module in pkgutil.iter_modules(sys.modules["rillet"].__path__)]
    names = modules + list(vars(importlib.import_module("rillet._api.everything")))
    return sorted(name for name in names if not name.startswith("_"))
