"""Smooth functions of float32, read from a table. Computing them takes ten times as long.

The upper 16 bits of a number choose a cubic, and the lower 16 say where to evaluate it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from rillet._src.core.kernels import on_arrays
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array

_WORTH_A_TABLE = 512
_TOLERANCE = 2.0**-24
_PLACES = np.array([2494, 20228, 45308, 63042, 0, 32768, 65535], np.uint32)  # Chebyshev's four, then some to check.


@kernel("_Cubics", "int32, float32 -> float32", differentiable=False)
def _evaluate(bits: Array, table: Array) -> Array:
    """It is an op so that it can be native."""
    a, b, c, d = np.moveaxis(table.reshape(1 << 16, 4)[bits >> 16 & 0xFFFF], -1, 0)
    t = (bits & 0xFFFF).astype(np.float32) * np.float32(2.0**-16)
    return a + t * (b + t * (c + t * d))


@functools.cache
def _table(function: Callable[[Array], Array]) -> Array:
    """Each cubic's coefficients. They are NaN where it does not fit, as near a zero or a pole."""
    points = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | _PLACES).view(np.float32)
    usable = (np.abs(points[:, 0]) > 2.0**-20) & (np.abs(points[:, 0]) < 2.0**20)
    values, powers = function(points[usable].astype(np.float64)), (_PLACES[:, None] * 2.0**-16) ** np.arange(4)
    fitted = np.einsum("ij,kj->ik", values[:, :4], np.linalg.inv(powers[:4]))
    errors = np.abs(np.einsum("ij,kj->ik", fitted, powers) - values).max(1)
    least, most = np.abs(values).min(1), np.abs(values).max(1)
    fits = (errors <= _TOLERANCE * least) & (most < 2 * least) & (least > 1e-30) & (most < 1e30)
    table = np.full((1 << 16, 4), np.nan, np.float32)
    table[usable] = np.where(fits[:, None], fitted, np.nan)
    return table


def tabulated(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)`, within two units in the last place."""
    if x.size < _WORTH_A_TABLE or x.dtype != np.float32:
        return function(x)
    y = on_arrays(_evaluate, np.ascontiguousarray(x).view(np.int32), _table(function))
    missing = np.flatnonzero(y != y)
    y.put(missing, function(x.take(missing)))
    return y
