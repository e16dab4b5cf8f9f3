"""The Python threads on which executors, the components of parallel devices and shared kernels run."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any


@cache
def _pool() -> ThreadPoolExecutor:
    # Jobs wait for each other, so none may wait for a thread. A new one starts only if none is idle.
    return ThreadPoolExecutor(sys.maxsize, "rillet")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def start(job: Callable[..., Any], *args: Any) -> Future[Any]:
    """Runs `job(*args)` at once, on another thread."""
    return _pool().submit(job, *args)
