"""How much a graph may ask for. `docs/limits.md` gives the reasons."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rillet._src.core.errors import ResourceExhaustedError
from rillet._src.core.specs import Shape, product

MOST_ELEMENTS = 2**36
MOST_NODES = 2_000_000  # With every call replaced by its body.
MOST_OUTPUTS = 100_000
LONGEST_MESSAGE = 2**31 - 1  # In bytes. It is protobuf's.


def check_size(shape: Shape, place: str) -> None:
    """Broadcasts and fused tensors take no memory, so running out of it would not stop them."""
    if product(shape) > MOST_ELEMENTS:
        raise ResourceExhaustedError.of(f"{place}: shape {list(shape)} has more than {MOST_ELEMENTS:,} elements.")


def too_deep(place: str) -> ResourceExhaustedError:
    return ResourceExhaustedError.of(f"{place}: the graph is nested too deeply for `sys.getrecursionlimit()`.")


@contextmanager
def bounded_depth(place: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise too_deep(place) from None
