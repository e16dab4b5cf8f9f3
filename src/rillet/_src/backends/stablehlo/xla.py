"""Compiles and runs modules on XLA's CPU back end, through jaxlib."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from rillet._src.core.errors import InternalError, ResourceExhaustedError
from rillet._src.core.extras import require
from rillet._src.core.specs import Array

_starting = threading.Lock()


def _client() -> Any:
    with _starting:  # The arrays of one client are of no use to another.
        return _new_client()


@cache
def _new_client() -> Any:
    """One of its own, since asking JAX for one would start every accelerator too."""
    require("jax")  # It gives jaxlib's arrays their methods.
    return require("jaxlib.xla_client").make_cpu_client(asynchronous=False)


def to_device(arrays: Sequence[Array]) -> list[Any]:
    jax, device = require("jax"), _client().devices()[0]
    with jax.enable_x64(True):
        return jax.device_put(list(arrays), device)


class Compiled:
    """The `main` of a module. Its results are read-only."""

    def __init__(self, text: str) -> None:
        client, library = _client(), require("jaxlib.xla_client")
        options, self._failure = library.CompileOptions(), library.XlaRuntimeError
        options.env_option_overrides = [("xla_allow_excess_precision", False)]  # Half precision rounds after each op.
        try:
            self._executable = client.compile_and_load(text, library.DeviceList((client.devices()[0],)), options)
        except self._failure as error:
            raise _translated(error) from None

    def __call__(self, buffers: Sequence[Any]) -> list[Array]:
        try:
            results = self._executable.execute_sharded(buffers).disassemble_into_single_device_arrays()
            return [np.asarray(result) for [result] in results]
        except self._failure as error:
            raise _translated(error) from None


def _translated(error: Exception) -> Exception:
    is_memory = "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
    return (ResourceExhaustedError if is_memory else InternalError).of(f"XLA failed: {str(error)[:2000]}")
