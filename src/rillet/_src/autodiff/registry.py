"""Gradients that users register by name, and the nodes that ask for one in place of their op's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.tensor import Tensor
from rillet._src.core.text import as_text
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.ops import catalog

ANNOTATION = "_gradient_op_type"
REGISTERED: dict[str, Callable[..., Any] | None] = {}


class EagerOperation(NamedTuple):
    """What a registered gradient is shown of an op that ran eagerly."""

    type: str
    inputs: Sequence[Tensor]
    attrs: Attrs
    outputs: Sequence[Tensor]

    def get_attr(self, name: str) -> Any:
        if name not in self.attrs:
            raise ValueError(f"{self.type} has no attribute {name!r}. It has: {', '.join(self.attrs)}.")
        value = self.attrs[name]
        return list(value) if type(value) is tuple else value.encode() if type(value) is str else value


class RegisterGradient:
    """Decorates `gradient(op, *output_gradients)`, for an op that has none or a name in `gradient_override_map`."""

    def __init__(self, op_type: str) -> None:
        if not isinstance(op_type, str):
            raise TypeError(f"`op_type` must be a string, but is {op_type!r}.")
        self._name = op_type

    def __call__(self, f: Any) -> Any:
        op = catalog.find(self._name)
        if self._name in REGISTERED or (op and (op.gradient_rule or op.composite or not op.differentiable)):
            raise KeyError(f"{self._name!r} already has a gradient, or is registered as having none.")
        REGISTERED[self._name] = f
        return f


def no_gradient(op_type: str) -> None:
    """Makes the gradient of an op that has none `None`, rather than an error."""
    RegisterGradient(op_type)(None)


def requested_name(node: Operation) -> str | None:
    """The name of the gradient that a node asks for in place of its op's."""
    name = node.annotations.get(ANNOTATION)
    # TensorFlow gives each call of a function a name of its own, which stands for the true gradient.
    if name is None or (as_text(name) not in REGISTERED and node.definition.holds_objects):
        return None
    return as_text(name)


def gradient_name(op: Op, outputs: Sequence[Tensor]) -> str:
    output = outputs[0] if outputs else None
    return (isinstance(output, SymbolicTensor) and requested_name(output.op)) or op.name


def filed_gradient(function: Any) -> Any:
    """The function `(*inputs, *output_gradients)` that a file names as the gradient of one of its functions."""
    library = getattr(function, "library", None)
    return (
        library.function(library.gradients[function.name]) if library and function.name in library.gradients else None
    )
