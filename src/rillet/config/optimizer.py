"""Settings of the compiler."""

from rillet._src.runtime.config import get_experimental_options, get_jit, set_experimental_options, set_jit
