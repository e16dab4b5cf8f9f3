"""Loads the public names of `rillet` on first use, which keeps `import rillet` quick."""

import functools
import importlib.util
import pkgutil
import sys
from typing import Any, NoReturn

from rillet._src.core.sharing import import_module

KERAS_NAMES = ("keras", "initializers", "losses", "metrics", "optimizers")
_V1_MESSAGES = (
    "AttrValue", "ConfigProto", "GPUOptions", "GraphDef", "GraphOptions", "MetaGraphDef", "NameAttrList", "NodeDef",
    "OptimizerOptions", "RunMetadata", "RunOptions", "TensorInfo", "Event", "HistogramProto", "Summary",
    "SummaryMetadata",
)  # fmt: skip


def absent(module: str, name: str) -> NoReturn:
    message = f"module {module!r} has no attribute {name!r}"
    if not name.startswith("_"):
        message += f". If TensorFlow has `tf{module.removeprefix('rillet')}.{name}`, rillet lacks it: see docs/api.md"
    raise AttributeError(message, name=name, obj=sys.modules[module])


def _public_module(path: str) -> Any:
    """Imports it, and lets all the public modules loaded so far explain the names that they lack."""
    result = import_module(path)
    for name, module in list(sys.modules.items()):
        if name.startswith("rillet.") and "._" not in name:
            vars(module).setdefault("__getattr__", functools.partial(absent, name))
    return result


def public_name(name: str) -> Any:
    package = sys.modules["rillet"]
    if name in KERAS_NAMES or name == "install_as_tensorflow":
        switch = import_module("rillet._src.dropin.switch")
        return vars(package).setdefault(name, switch.keras_module(name) if name in KERAS_NAMES else vars(switch)[name])
    if not name.startswith("_"):
        if importlib.util.find_spec(f"rillet.{name}"):
            return _public_module(f"rillet.{name}")
        for area in "basics", "everything":  # A program that only feeds a loaded model needs just the first.
            names = vars(import_module(f"rillet._api.{area}"))
            if name in names:
                return vars(package).setdefault(name, names[name])
    absent("rillet", name)


def public_names() -> list[str]:
    modules = [module.name for module in pkgutil.iter_modules(sys.modules["rillet"].__path__)]
    names = modules + list(vars(import_module("rillet._api.everything")))
    return sorted(name for name in names if not name.startswith("_"))


def v1_name(name: str) -> Any:
    """A name of `compat.v1`: its own module, function or message class, or else the one in `rillet`."""
    if name == "__version__" or not name.startswith("_"):
        if importlib.util.find_spec(f"rillet.compat.v1.{name}"):
            return _public_module(f"rillet.compat.v1.{name}")
        for module in ["rillet._src.codecs.protos"] if name in _V1_MESSAGES else ["rillet._api.v1", "rillet"]:
            if hasattr(_public_module(module), name):
                return vars(sys.modules["rillet.compat.v1"]).setdefault(name, getattr(sys.modules[module], name))
    absent("rillet.compat.v1", name)


def v1_names() -> list[str]:
    modules = [module.name for module in pkgutil.iter_modules(sys.modules["rillet.compat.v1"].__path__)]
    own = [name for name in vars(import_module("rillet._api.v1")) if not name.startswith("_")]
    return sorted({*public_names(), *modules, *own, *_V1_MESSAGES})
