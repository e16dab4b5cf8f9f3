"""Decorators that change how a function is differentiated."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from rillet._src.autodiff.backward import Recording
from rillet._src.autodiff.custom import custom_gradient
from rillet._src.autodiff.tape import GradientTape
from rillet._src.autodiff.values import dense
from rillet._src.core import nest
from rillet._src.core.context import current, using
from rillet._src.core.tensor import Tensor
from rillet._src.graph.function import as_outputs
from rillet._src.ops import basic
from rillet._src.ops.variable import Variable, watch_variables


class _Reads(Recording):
    """Notes which variables are read, and keeps no tensor."""

    def watch_variable(self, variable: Any) -> None:
        self.variables.setdefault(id(variable._handle), variable)


def _unrecorded(f: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls `f`. The tapes in force learn only which variables it reads."""
    reads = _Reads(watch_variables=True)
    with using(current.get().context, (reads,)):
        result = as_outputs(f(*args, **kwargs))[0]
    watch_variables(list(reads.variables.values()))
    return result


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a tape keep only the arguments of `f`, and call `f` again when it needs the gradient."""

    @custom_gradient
    def forgetful(args: Any, kwargs: dict[str, Any]) -> Any:
        def gradient(*grads: Tensor, variables: Any = ()) -> Any:
            # A tensor that is passed twice needs a gradient for each place.
            copies = nest.map_structure(lambda x: basic.identity(x) if isinstance(x, Tensor) else x, (args, kwargs))
            leaves = nest.flatten(copies)
            sources = {id(x): x for x in (*leaves, *variables) if isinstance(x, Tensor | Variable)}
            with GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(list(sources.values()))
                outputs = as_outputs(f(*copies[0], **copies[1]))[1]
            totals = tape.gradient(outputs, list(sources.values()), grads)
            found = {key: None if total is None else dense(total) for key, total in zip(sources, totals)}
            of_leaves = [found.pop(id(leaf), None) for leaf in leaves]
            return (of_leaves, [found[id(variable)] for variable in variables]) if variables else of_leaves

        return _unrecorded(f, args, kwargs), gradient

    return functools.wraps(f, updated=())(lambda *args, **kwargs: forgetful(args, kwargs))


def grad_pass_through(f: Callable[..., Any]) -> Callable[..., Any]:
    """Gives `f` the gradient of the identity. The variables that it reads get none."""

    @custom_gradient
    def passing(*args: Any, **kwargs: Any) -> Any:
        def gradient(*grads: Tensor, variables: Any = ()) -> Any:
            return (grads, [None] * len(variables)) if variables else grads

        return _unrecorded(f, args, kwargs), gradient

    return functools.wraps(f, updated=())(lambda *args, **kwargs: passing(*args, **kwargs))
