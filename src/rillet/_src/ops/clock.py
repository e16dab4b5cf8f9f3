"""The time of day."""

from __future__ import annotations

import time

from rillet._src.core import settings
from rillet._src.core.errors import FailedPreconditionError
from rillet._src.core.op import kernel


@kernel("Timestamp", "-> ts: float64", shape=lambda: (), stateful=True, differentiable=False)
def timestamp() -> float:
    """The seconds since the Unix epoch, when the op runs."""
    if settings.determinism:
        raise FailedPreconditionError.of("the time cannot be read after `enable_op_determinism`.")
    return time.time()
