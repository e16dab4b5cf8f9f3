"""The functions that get and set `core.settings`."""

from __future__ import annotations

import operator
import sys
from collections.abc import Mapping
from typing import Any

from rillet._src.core import settings


def _thread_count(num_threads: int) -> int:
    if operator.index(num_threads) < 0:
        raise ValueError(f"`num_threads` must be positive, or 0 for the default, but is {num_threads}.")
    return int(num_threads)


def set_intra_op_parallelism_threads(num_threads: int) -> None:
    """Sets how many threads compiled code uses. 0 means one for each available core. It may change at any time."""
    settings.intra_op_threads = _thread_count(num_threads)
    # Importing the pool loads LLVM. If that has not happened yet, the pool reads the setting when it does.
    if pool := sys.modules.get("rillet._src.backends.cpu.entry"):
        pool.set_threads(settings.intra_op_threads)


def get_intra_op_parallelism_threads() -> int:
    return settings.intra_op_threads


def set_inter_op_parallelism_threads(num_threads: int) -> None:
    """Is only noted. The ops on one device run one at a time, and several logical CPUs may run side by side."""
    settings.inter_op_threads = _thread_count(num_threads)


def get_inter_op_parallelism_threads() -> int:
    return settings.inter_op_threads


def run_functions_eagerly(run_eagerly: bool) -> None:
    """Makes traced functions run their Python op by op, for debugging."""
    from rillet._src.runtime.function import forget_quick_calls

    settings.functions_run_eagerly = bool(run_eagerly)
    forget_quick_calls()


def functions_run_eagerly() -> bool:
    return settings.functions_run_eagerly


def enable_op_determinism() -> None:
    """Makes a random op that has no seed an error."""
    settings.determinism = True


def disable_op_determinism() -> None:
    settings.determinism = False


def is_op_determinism_enabled() -> bool:
    return settings.determinism


def enable_tensor_float_32_execution(enabled: bool) -> None:
    """Allows a GPU to multiply float32 with fewer bits. A CPU never does."""
    settings.tensor_float_32 = bool(enabled)


def tensor_float_32_execution_enabled() -> bool:
    return settings.tensor_float_32


def set_soft_device_placement(enabled: bool) -> None:
    """Allows an op to run on another device than the one that it asks for."""
    settings.soft_placement = bool(enabled)


def get_soft_device_placement() -> bool:
    return settings.soft_placement


def set_jit(enabled: Any) -> None:
    """Asks for graphs to be compiled, which they always are."""
    settings.jit = "autoclustering" if enabled in (True, "autoclustering") else ""


def get_jit() -> str:
    return settings.jit


def set_experimental_options(options: Mapping[str, Any]) -> None:
    """Is only noted. They choose among TensorFlow's graph passes, and rillet's compiler has its own."""
    settings.optimizer_options = settings.optimizer_options | dict(options)


def get_experimental_options() -> dict[str, Any]:
    return dict(settings.optimizer_options)


def set_log_device_placement(enabled: bool) -> None:
    """Is only noted. A tensor's `device` tells where it is."""
    settings.log_placement = bool(enabled)


def get_log_device_placement() -> bool:
    return settings.log_placement


def enable_traceback_filtering() -> None:
    """Is only noted: rillet's tracebacks are always whole."""
    settings.filter_tracebacks = True


def disable_traceback_filtering() -> None:
    settings.filter_tracebacks = False


def is_traceback_filtering_enabled() -> bool:
    return settings.filter_tracebacks
