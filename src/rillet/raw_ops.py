"""Every op under its graph name, such as `raw_ops.MatMul(a=..., b=...)`."""

from rillet._src.core.op import Op as _Op
from rillet._src.ops import catalog as _catalog


def __getattr__(name: str) -> _Op:
    op = None if name.startswith("_") else _catalog.find(name)
    if op is None:
        raise AttributeError(f"rillet has no op named {name!r}")
    return op


def __dir__() -> list[str]:
    return sorted(name for name in _catalog.everything() if not name.startswith("_"))
