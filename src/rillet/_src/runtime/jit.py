"""TensorFlow's older ways to ask for compiled code. Every trace is compiled, so they do little."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rillet._src.core import nest
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.graph.function import as_outputs
from rillet._src.runtime.function import function


def compile(computation: Callable[..., Any], inputs: Sequence[Any] | None = None) -> Any:
    """`computation(*inputs)`, compiled. A result that is one tensor, or a flat sequence of them, comes as a list."""
    if not isinstance(inputs, Sequence | None):
        raise TypeError(f"`inputs` must be a list, but is {inputs!r}.")
    run = function(computation) if executing_eagerly() else computation
    result, tensors = as_outputs(run(*nest.map_structure(convert_to_tensor, list(inputs or ()))))
    items = result if isinstance(result, Sequence) else [result]
    return result if any(map(nest.is_nested, items)) else tensors


def jit_scope(compile_ops: Any = True, separate_compiled_gradients: bool = False) -> AbstractContextManager[None]:
    """A block within a trace, whose ops are compiled like all others."""
    if executing_eagerly():
        raise RuntimeError("`jit_scope` works only inside a traced function or a graph.")
    return nullcontext()
