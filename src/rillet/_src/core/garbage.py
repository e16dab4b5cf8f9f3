"""Frees dropped models in time. They are full of cycles, and Python's collector counts objects, not their bytes."""

import gc

_WORTH_COLLECTING = 64 << 20  # Reading this much takes about as long as a collection.
_read = 0


def note_read(size: int) -> None:
    """Counts bytes of weights that have come from a file."""
    global _read
    _read += size


def collect_if_due() -> None:
    """For when another model is about to be loaded."""
    global _read
    if _read >= _WORTH_COLLECTING and gc.isenabled():
        _read = 0
        gc.collect()
