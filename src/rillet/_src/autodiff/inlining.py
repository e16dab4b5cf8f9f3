"""Inlines a function so that it can be differentiated, with the custom gradients that its nodes ask for."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from rillet._src.autodiff.custom import mark_traced
from rillet._src.autodiff.registry import filed_gradient, requested_name
from rillet._src.core import nest, settings
from rillet._src.core.context import current
from rillet._src.core.dtypes import resource
from rillet._src.core.tensor import Tensor
from rillet._src.graph.function import Function, fill_outputs, recompute
from rillet._src.graph.nodes import Operation, SymbolicTensor


def inlined(function: Function, inputs: Sequence[Tensor]) -> list[Tensor]:
    return function.replay(inputs, inline=True, visit=_visit)


def _visit(node: Operation, values: dict[int, Tensor], run: Any) -> list[Tensor]:
    graph: Any = current.get().context
    with graph.device(node.device) if node.device and settings.has_workers and not graph.eager else nullcontext():
        return _with_gradient(node, values, run)


def _with_gradient(node: Operation, values: dict[int, Tensor], run: Any) -> list[Tensor]:
    inputs = [values[id(tensor)] for tensor in node.inputs]
    gradient = filed_gradient(node.attrs.get("f")) if node.type.endswith("PartitionedCall") else None
    if gradient is not None:
        return mark_traced(run(), inputs, lambda *grads: gradient.replay([*inputs, *grads]))
    name = requested_name(node)
    if name is None:
        return run()
    library = node.namespace.library if hasattr(node, "namespace") else None
    if library and library.read_gradient and name in library.registered_gradients:
        return mark_traced(
            run(), inputs, partial(_stored, library, library.registered_gradients[name], values), closed=True
        )
    graph: Any = current.get().context
    with graph.gradient_override_map({node.type: name}):
        return run()


def _stored(library: Any, name: str, values: dict[int, Tensor], *grads: Tensor) -> list[Any]:
    """Calls the gradient that a SavedModel holds. It may use tensors of the function that it was traced in."""

    def known(tensor: SymbolicTensor) -> Tensor | None:
        if id(tensor) not in values and (tensor.op.type == "Placeholder" or tensor.op.definition.stateful):
            raise LookupError(f"The saved gradient {name!r} uses {tensor.name!r}, which is out of its reach.")
        return values.get(id(tensor))

    def inside(capture: Any) -> Tensor:
        if isinstance(capture, SymbolicTensor):
            return recompute(capture, known, {})
        return capture if capture.dtype is resource else current.get().context.constant(capture.array, capture.dtype)

    captures, template = library.read_gradient(name)
    return nest.flatten(fill_outputs(template, library.function(name).replay([*grads, *map(inside, captures)])))
