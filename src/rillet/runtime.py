"""The runtime layer, which TensorFlow keeps behind its C API."""

from rillet._src.files.interface import FileStatistics, Filesystem
from rillet._src.files.options import FilesystemOption, OptionType
from rillet._src.files.schemes import get_filesystem, register_filesystem
from rillet._src.runtime.engines import tracing_engine
