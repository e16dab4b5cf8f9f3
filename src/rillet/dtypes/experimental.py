"""Floats of 8 bits. They can be cast, stored and moved, but have no arithmetic."""

from rillet._src.core.dtypes import float8_e4m3fn, float8_e5m2
