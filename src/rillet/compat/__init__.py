"""TensorFlow 1's API as `v1`, and functions for code that works with both versions."""

import importlib as _importlib
import typing as _typing

from rillet._src.core.shapes import dimension_at_index, dimension_value
from rillet._src.core.text import as_bytes, as_str_any, as_text, path_to_str
from rillet._src.core.text import as_text as as_str

if _typing.TYPE_CHECKING:
    import rillet as v2
    from rillet.compat import v1
else:

    def __getattr__(name):
        if name not in ("v1", "v2"):
            _importlib.import_module("rillet._src.lazy").absent(__name__, name)
        return _importlib.import_module("rillet" if name == "v2" else "rillet.compat.v1")
