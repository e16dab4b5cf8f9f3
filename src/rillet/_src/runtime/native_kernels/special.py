"""Special functions, a vector at a time."""

from __future__ import annotations

import functools

import numpy as np

from rillet._src.backends.cpu.routines import SharedRoutine
from rillet._src.backends.llvm import lanes, special
from rillet._src.core.kernels import run_kernel
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array
from rillet._src.ops import catalog

_BLOCK = 64
_DOUBLES = np.empty(0)


@SharedRoutine
def _lgamma(begin: int, end: int, scratch: Array, x: Array, y: Array) -> None:
    size = lanes.count(x)
    for n in range(begin * _BLOCK // size, (min(end * _BLOCK, len(x)) + size - 1) // size):
        lanes.write(y[n * size :], special.lgamma(lanes.read(x[n * size :])))


@SharedRoutine
def _incomplete(begin: int, end: int, scratch: Array, upper: int, a: Array, x: Array, y: Array, wide: Array) -> None:
    size = lanes.count(wide)
    for n in range(begin * _BLOCK // size, (min(end * _BLOCK, len(x)) + size - 1) // size):
        tails = special.incomplete_gammas(lanes.read(a[n * size :], wide), lanes.read(x[n * size :], wide))
        lanes.write(y[n * size :], tails[1] if upper else tails[0])


def _completed(name: str, attrs: Attrs, y: Array, *inputs: Array) -> list[Array]:
    """With the op's own kernel for the elements that are NaN."""
    missing = (y != y).ravel().nonzero()[0]
    if len(missing):
        y.put(missing, run_kernel(catalog.require(name), attrs, [x.take(missing) for x in inputs])[0])
    return [y]


def lgamma(attrs: Attrs, x: Array) -> list[Array]:
    y = np.empty(x.shape)
    _lgamma(-(-x.size // _BLOCK), 10 * x.size, 0, x, y)
    return _completed("Lgamma", attrs, y, x)


def _incomplete_gamma(name: str, attrs: Attrs, a: Array, x: Array) -> list[Array]:
    if a.shape != x.shape:
        a, x = map(np.ascontiguousarray, np.broadcast_arrays(a, x))
    y = np.empty(x.shape, np.float32)
    _incomplete(-(-x.size // _BLOCK), 30 * x.size, 0, int(name == "Igammac"), a, x, y, _DOUBLES)
    return _completed(name, attrs, y, a, x)


igamma, igammac = (functools.partial(_incomplete_gamma, name) for name in ("Igamma", "Igammac"))
