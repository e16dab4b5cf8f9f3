"""Optional dependencies."""

import importlib
from typing import Any

_EXTRAS = {
    "scipy": "scipy",
    "gcsfs": "gcs",
    "aiohttp": "gcs",
    "fontTools": "unicode",
    "PIL": "image",
    "keras": "keras",
    "jax": "xla",
    "jaxlib": "xla",
    "ray": "ray",
    "prometheus_client": "prometheus",
}


def require(module: str) -> Any:
    """Imports an optional module, or says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        extra = _EXTRAS[module.partition(".")[0]]
        raise ImportError(f"This needs {module}, which comes with rillet's extra `{extra}` (or `all`).") from error
