"""Times collections. Dropped models are full of cycles, and Python's collector counts objects, not their bytes."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_WORTH_COLLECTING = 64 << 20  # Reading this much takes about as long as a collection.
_read = 0


def note_read(size: int) -> None:
    """Counts bytes of weights that have come from a file."""
    global _read
    _read += size


@contextmanager
def paused() -> Iterator[None]:
    """For work that makes many objects and keeps most. Walking them again and again would take half of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def collect_if_due() -> None:
    """For when another model is about to be loaded."""
    global _read
    if _read >= _WORTH_COLLECTING and gc.isenabled():
        _read = 0
        gc.collect()
