"""What TensorFlow keeps under `xla.experimental`."""

from rillet._src.runtime.jit import compile, jit_scope
