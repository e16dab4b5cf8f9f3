"""Finds ops by name, loading their families only as needed."""

import importlib
import pkgutil

from rillet._src import ops
from rillet._src.core.op import REGISTRY, Op

# Most models need only these.
_COMMON = ["basic", "calls", "variables", "activations", "convolution", "pooling", "normalization"]


def _families() -> list[str]:
    names = [module.name for module in pkgutil.iter_modules(ops.__path__)]
    return sorted(names, key=lambda name: name not in _COMMON)


def find(name: str) -> Op | None:
    if name not in REGISTRY:
        for family in _families():
            importlib.import_module(f"{ops.__name__}.{family}")
            if name in REGISTRY:
                break
    return REGISTRY.get(name)


def require(name: str) -> Op:
    """An op that is known to exist, without importing its family before it is needed."""
    op = find(name)
    assert op is not None, name
    return op


def everything() -> dict[str, Op]:
    find("")
    return REGISTRY
