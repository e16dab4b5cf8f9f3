"""`gradients`: adds the backward pass to a graph that has been built or imported."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from rillet._src.autodiff import frames
from rillet._src.autodiff.backward import Gradients, Step, backward
from rillet._src.autodiff.jacobians import jacobians
from rillet._src.autodiff.tape import UnconnectedGradients, tensor_of
from rillet._src.autodiff.values import dense, zeros_like
from rillet._src.core import nest
from rillet._src.core.context import current, using
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.sharing import cached_property
from rillet._src.core.tensor import Tensor
from rillet._src.graph.graph import Graph
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.graph.ordering import postorder
from rillet._src.graph.steps import Plan, role
from rillet._src.graph.support import require_supported
from rillet._src.ops import basic, dataflow
from rillet._src.ops.indexed_slices import IndexedSlices


class AggregationMethod:
    """Ways to add up gradients, which all give the same sums here."""

    ADD_N, EXPERIMENTAL_TREE, EXPERIMENTAL_ACCUMULATE_N = range(3)
    DEFAULT = ADD_N


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: Any = UnconnectedGradients.NONE,
) -> list[Any]:
    """The gradient of the sum of `ys` by each of `xs`, which are tensors or variables.

    `gate_gradients` and `aggregation_method` change nothing: a session computes all it can before it writes a variable.
    """
    zero = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
    graph = _graph_of(_listed(ys))
    with using(graph, current.get().tapes), graph.name_scope(name):
        targets = [graph.own(convert_to_tensor(y)) for y in _listed(ys)]
        sources, stops = ([_own(graph, item) for item in _listed(items)] for items in (xs, stop_gradients))
        seeds = _seeds(targets, grad_ys)
        path = _Path(targets, {tensor.op for tensor in stops}, sources)
        found = backward(path.steps, list(map(path.value, targets)), seeds, list(map(path.value, sources)))
        return [zeros_like(path.value(x)) if grad is None and zero else grad for x, grad in zip(sources, found)]


def hessians(
    ys: Any, xs: Any, gate_gradients: bool = False, aggregation_method: Any = None, name: str = "hessians"
) -> list[Any]:
    """For each of `xs`, the second derivatives of the sum of `ys` by it, with shape `x.shape + x.shape`."""
    graph, results = _graph_of(_listed(ys)), []
    with using(graph, current.get().tapes), graph.name_scope(name):
        for x in _listed(xs):
            slope, source = dense(gradients(ys, x, unconnected_gradients="zero")[0]), _own(graph, x)
            path = _Path([graph.own(slope)], set(), [source])
            sources = [path.value(source)]

            def pull_back(seed: Tensor, path: _Path = path, slope: Tensor = slope, sources: Any = sources) -> Gradients:
                [found] = backward(path.steps, [slope], [seed], sources)
                return [zeros_like(seed) if found is None else found]

            results += jacobians(pull_back, slope, sources, batched=False, may_trace=True)
    return results


def _listed(items: Any) -> list[Any]:
    return [] if items is None else nest.listed(items)


def _graph_of(ys: Sequence[Any]) -> Graph:
    context = current.get().context
    graph = getattr(ys[0], "graph", None) if ys and context.eager else context
    if not isinstance(graph, Graph) or (context.eager and graph.building_function):
        raise RuntimeError("`gradients` works on graphs and in traced functions. Eagerly, use `GradientTape`.")
    return graph


def _own(graph: Graph, item: Any) -> SymbolicTensor:
    element = item._as_graph_element() if hasattr(item, "_as_graph_element") and not hasattr(item, "handle") else item
    return graph.own(tensor_of(element))


def _seeds(targets: Sequence[Tensor], grad_ys: Any) -> list[Any]:
    seeds = [None] * len(targets) if grad_ys is None else _listed(grad_ys)
    if len(seeds) != len(targets):
        raise ValueError(f"There are {len(targets)} `ys`, but {len(seeds)} `grad_ys`.")
    for target, seed in zip(targets, seeds):
        if seed is None and target.dtype.is_complex:
            raise TypeError(f"The gradient of the complex {target!r} needs `grad_ys`.")
    return [
        seed if seed is None or isinstance(seed, IndexedSlices) else convert_to_tensor(seed, target.dtype)
        for target, seed in zip(targets, seeds)
    ]


class _Path:
    """The steps between some sources and targets."""

    def __init__(self, targets: list[SymbolicTensor], stops: set[Operation], sources: list[SymbolicTensor]) -> None:
        self._targets = targets
        self._values: dict[SymbolicTensor, Tensor] = {}
        nodes = postorder([y.op for y in targets], lambda node: [] if node in stops else [x.op for x in node.inputs])
        between = self._between(nodes, stops, sources)
        self.steps: list[Step] = []
        if any(map(frames.is_framed, between)):
            region, call, results = frames.as_one_call(
                [node for node in nodes if node not in stops], sources, self.value
            )
            later = self._between([node for node in nodes if node not in region], stops, list(results))
            self._values |= results
            between = self._between([node for node in nodes if node not in region], stops, [*sources, *results])
            earlier = set(between).difference(later)
            self.steps, between = [*(self._step(node) for node in between if node in earlier), call], later
        self.steps += map(self._step, between)

    @staticmethod
    def _between(nodes: Sequence[Operation], stops: set[Operation], sources: list[SymbolicTensor]) -> list[Operation]:
        live, between = set(sources), []
        for node in nodes:
            if node not in stops and not live.isdisjoint(node.inputs):
                live.update(node.outputs)
                between.append(node)
        require_supported(between)
        return between

    def value(self, tensor: SymbolicTensor) -> Tensor:
        """The tensor itself or, for a reference variable, a stand-in that gradient rules can compute with."""
        if tensor.dtype.is_ref and tensor not in self._values:
            self._values[tensor] = basic.identity_op(tensor)
        return self._values.get(tensor, tensor)

    def _step(self, node: Operation) -> Step:
        inputs, outputs = ([self.value(tensor) for tensor in side] for side in (node.inputs, node.outputs))
        if role(node) == "Switch":
            return functools.partial(_switch_gradient, inputs[0], inputs[1]), inputs[:1], None, outputs
        if role(node) == "Merge":
            return functools.partial(self._merge_gradient, node), inputs, None, outputs
        return node.definition, inputs, node.attrs, outputs

    @cached_property
    def _plan(self) -> Plan:
        """Tells which branch each tensor is in. A placeholder's default must not decide that."""
        graph = self._targets[0].graph
        return Plan(
            [node.outputs[0] for node in graph.nodes if node.type == "PlaceholderWithDefault"], self._targets, ()
        )

    def _merge_gradient(self, node: Operation, grads: Gradients) -> Gradients:
        """The gradient goes to whichever input was alive."""
        step, results = self._plan.step_of.get(node), []
        for need in step.needs[: len(node.inputs)] if step and step.guard is not None else ():
            grad = None if need.guard is None else dense(grads[0])
            for predicate, outcome in (need.guard or {}).items():
                if step and predicate not in (step.guard or ()):
                    grad = dataflow.switch(grad, predicate)[outcome]
            results.append(grad)
        return results


def _switch_gradient(data: Tensor, predicate: Tensor, grads: Gradients) -> Gradients:
    """The gradient of the branch that was taken, or zeros if that has none."""
    zeros = dataflow.switch(zeros_like(data), predicate) if any(grad is None for grad in grads) else (None, None)
    return [dataflow.merge([zero if grad is None else dense(grad) for zero, grad in zip(zeros, grads)])[0]]
