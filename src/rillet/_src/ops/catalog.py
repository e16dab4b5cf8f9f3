"""Finds ops by name, loading their families only as needed."""

import importlib
import pkgutil

from rillet._src import ops
from rillet._src.core.op import OTHER_FAMILIES, REGISTRY, Op
from rillet._src.core.sharing import importing

# Most models need only these.
_COMMON = ["basic", "calls", "variables", "activations", "convolution", "pooling", "normalization"]


def _families() -> list[str]:
    names = [module.name for module in pkgutil.iter_modules(ops.__path__)]
    return [f"{ops.__name__}.{name}" for name in sorted(names, key=lambda name: name not in _COMMON)] + OTHER_FAMILIES


def find(name: str) -> Op | None:
    with importing:  # An op is registered before it has its rules.
        for family in () if name in REGISTRY else _families():
            importlib.import_module(family)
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
