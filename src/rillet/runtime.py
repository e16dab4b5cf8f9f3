"""The runtime layer, which TensorFlow keeps behind its C API."""

from rillet._src.runtime.engines import tracing_engine
