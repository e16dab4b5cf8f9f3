"""`Function`: a graph with inputs and outputs, which is what gets compiled, called and saved."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.context import Context, current, execute, using
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.specs import Spec
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.graph.graph import Graph
from rillet._src.graph.nodes import Operation, SymbolicTensor


class Function:
    """Runs the nodes that its outputs and effects need, in the graph's order. It never changes.

    Each node comes after its inputs and control inputs. The last `len(captures)` inputs stand for `captures`:
    tensors from outside, which a call passes after its own arguments.
    """

    def __init__(
        self,
        name: str,
        graph: Graph,
        inputs: Sequence[SymbolicTensor],
        outputs: Sequence[SymbolicTensor],
        effects: Sequence[Operation] = (),
        captures: Sequence[Tensor] = (),
    ) -> None:
        self.name, self.graph = name, graph
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.effects, self.captures = list(effects), list(captures)
        self.derived: dict[Any, Any] = {}  # What later packages make from it, such as its executable and gradient.

    @cached_property
    def nodes(self) -> list[Operation]:
        """The nodes to run, without the placeholders for the inputs."""
        needed = {tensor.op for tensor in self.outputs}.union(self.effects)
        given = {tensor.op for tensor in self.inputs}
        nodes = []
        for node in reversed(self.graph.nodes):
            if node in needed and node not in given:
                nodes.append(node)
                needed.update([tensor.op for tensor in node.inputs], node.control_inputs)
        return nodes[::-1]

    @cached_property
    def stateful(self) -> bool:
        return any(node.definition.stateful for node in self.nodes)

    def replay(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Executes the nodes one by one in the current context. `inputs` includes the captures."""
        values = dict(zip(map(id, self.inputs), inputs, strict=True))
        for node in self.nodes:
            outputs = execute(node.definition, [values[id(tensor)] for tensor in node.inputs], node.attrs)
            values.update(zip(map(id, node.outputs), outputs))
        return [values[id(tensor)] for tensor in self.outputs]

    def __repr__(self) -> str:
        return f"<Function {self.name}>"


class FuncGraph(Graph):
    """The graph of a function being traced. It captures tensors from the contexts around it."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.outer: Context = current.get().context
        self.captured: dict[int, tuple[Tensor, SymbolicTensor]] = {}

    def own(self, tensor: Tensor) -> SymbolicTensor:
        if isinstance(tensor, SymbolicTensor) and tensor.graph is self:
            return tensor
        if id(tensor) not in self.captured:
            if isinstance(tensor, EagerTensor):
                # What can carry no gradient and no state need not be an input.
                if tensor.dtype not in (*dtypes.INEXACT, dtypes.resource, dtypes.variant):
                    return self.constant(tensor.array, tensor.dtype)
            elif not self._is_inside(getattr(tensor, "graph", None)):
                raise TypeError(f"{tensor!r} was made in another trace, which has ended. Return it from that function.")
            self.captured[id(tensor)] = tensor, self.placeholder(tensor.spec, "capture")
        return self.captured[id(tensor)][1]

    def _is_inside(self, graph: Graph | None) -> bool:
        return self.outer is graph or (isinstance(self.outer, FuncGraph) and self.outer._is_inside(graph))

    def finish(self, inputs: Sequence[SymbolicTensor], outputs: Sequence[Tensor]) -> Function:
        """The function that gives `outputs` and has every effect that was traced."""
        own_outputs = [self.own(tensor) for tensor in outputs]
        captures = list(self.captured.values())
        effects = [node for node in self.nodes if node.definition.stateful]
        all_inputs = [*inputs, *(inner for _, inner in captures)]
        return Function(self.name, self, all_inputs, own_outputs, effects, [outer for outer, _ in captures])


def trace(function: Callable[..., Sequence[Any]], specs: Sequence[Spec], name: str) -> Function:
    """Traces a function from flat tensors to a flat list of them."""
    graph = FuncGraph(name)
    inputs = [graph.placeholder(spec, "input") for spec in specs]
    with using(graph):
        outputs = [convert_to_tensor(output) for output in function(*inputs)]
    return graph.finish(inputs, outputs)
