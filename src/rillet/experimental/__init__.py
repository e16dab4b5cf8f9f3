"""What TensorFlow keeps under `experimental`."""

from rillet._src.core.dtypes import float8_e4m3fn, float8_e5m2
from rillet._src.data.iterators import Optional
from rillet._src.files.schemes import register_filesystem_plugin
from rillet._src.ops.extension_types import ExtensionType, ExtensionTypeSpec
from rillet._src.runtime.executors import async_clear_error, async_scope
from rillet.experimental import dlpack
