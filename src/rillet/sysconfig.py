"""How the package was built."""

from rillet._src.runtime.hardware import get_build_info
