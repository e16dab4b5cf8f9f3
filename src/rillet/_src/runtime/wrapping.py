"""`wrap_function`: a TensorFlow 1 graph, such as an imported one, as a function that can be called eagerly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rillet._src.core import dtypes, nest
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.tensor import Tensor
from rillet._src.core.type_specs import TensorSpec
from rillet._src.graph.function import FuncGraph, as_outputs
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.graph.pruning import prune
from rillet._src.ops.resources import Resources
from rillet._src.runtime.concrete import ConcreteFunction


class _WrappedGraph(FuncGraph):
    """Like a session's graph, it runs only what is asked for. The uses of one resource keep their order."""

    runs_in_order = False

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.resources = Resources()
        self.variables: list[Any] = []  # A function does not keep its variables alive, so this does.
        self._last_uses: dict[SymbolicTensor, Operation] = {}

    def note_created(self, variable: Any) -> None:
        self.variables.append(variable)
        self.add_to_collections(["variables", "trainable_variables"][: 1 + variable.trainable], variable)

    def execute(self, op: Op, inputs: Sequence[Tensor], attrs: Attrs, name: str | None) -> list[Tensor]:
        outputs = super().execute(op, inputs, attrs, name)
        node = self.nodes[-1]
        for handle in {tensor: None for tensor in node.inputs if tensor.dtype is dtypes.resource and op.stateful}:
            if handle in self._last_uses:
                node.control_inputs.append(self._last_uses[handle])
            self._last_uses[handle] = node
        return outputs


class WrappedFunction(ConcreteFunction):
    """A part of a graph. `prune` gives other parts, which share its variables and tables."""

    def __init__(self, graph: _WrappedGraph, feeds: Sequence[SymbolicTensor], signature: Any, fetches: Any) -> None:
        self._graph, self._feeds = graph, list(feeds)
        leaves = nest.flatten(fetches, expand_composites=True)
        targets = [leaf for leaf in leaves if isinstance(leaf, Operation)]
        outputs, tensors = as_outputs(fetches)
        self._fetches = [graph.own(tensor) for tensor in tensors]
        super().__init__(prune(graph, feeds, self._fetches, targets, graph.resources), signature, outputs)

    @property
    def graph(self) -> _WrappedGraph:
        return self._graph

    @property
    def inputs(self) -> list[Tensor]:
        return list(self._feeds)

    @property
    def outputs(self) -> list[Tensor]:
        return list(self._fetches)

    def prune(self, feeds: Any, fetches: Any, name: str | None = None, input_signature: Any = None) -> WrappedFunction:
        """The function from `feeds` to `fetches`: tensors or their names, in any nest. Operations may be fetched."""
        graph = self._graph
        fed = [graph.as_graph_element(feed, allow_operation=False) for feed in nest.flatten(feeds, True)]
        specs = [TensorSpec(tensor.shape, tensor.dtype.base_dtype, tensor.op.name) for tensor in fed]
        fetches = nest.map_structure(graph.as_graph_element, fetches, expand_composites=True)
        pruned = WrappedFunction(graph, fed, input_signature or (specs, {}), fetches)
        pruned.function.name = pruned.__name__ = name or "pruned"
        return pruned


def wrap_function(fn: Callable[..., Any], signature: Sequence[Any], name: str | None = None) -> WrappedFunction:
    """Traces `fn` once, with a placeholder for each `TensorSpec` in `signature`. Only what it returns is run."""
    graph = _WrappedGraph(name or "wrapped_function")
    feeds: list[SymbolicTensor] = []

    def argument(leaf: Any) -> Any:
        if not isinstance(leaf, TensorSpec):
            return leaf
        feeds.append(graph.placeholder(leaf.input_spec(), leaf.name or f"args_{len(feeds)}"))
        return feeds[-1]

    with graph.as_default():
        result = fn(*nest.map_structure(argument, tuple(signature), expand_composites=True))
        converted, _ = as_outputs(result)
    kept = nest.flatten(result, expand_composites=True), nest.flatten(converted, expand_composites=True)
    leaves = [leaf if isinstance(leaf, Operation) else tensor for leaf, tensor in zip(*kept)]
    fetches = nest.pack_sequence_as(result, leaves, expand_composites=True)
    return WrappedFunction(graph, feeds, (tuple(signature), {}), fetches)
