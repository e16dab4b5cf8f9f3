"""Settings of the compiler."""

from rillet._src.runtime.config import get_jit, set_jit
