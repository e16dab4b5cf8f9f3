"""Settings of the runtime."""

from rillet._src.runtime.function import functions_run_eagerly, run_functions_eagerly
