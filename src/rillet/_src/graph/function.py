"""`Function`: a graph with inputs and outputs, which is what gets compiled, called and saved."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from rillet._src.core import dtypes, nest
from rillet._src.core.context import current, execute, runtime, using
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.lifting import Trace, init_scope
from rillet._src.core.op import Op
from rillet._src.core.sharing import cached_property
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Spec
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.core.type_specs import DenseSpec
from rillet._src.graph.graph import Graph
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.ops import basic, calls
from rillet._src.ops.variables import READERS

_LARGEST_KNOWN_CAPTURE = 64
_WAYS_OUT = "Return it from that function. In a tensor loop, collect values in a `TensorArray`, not in a list."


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
        return self.unchecked_nodes

    @cached_property
    def unchecked_nodes(self) -> list[Operation]:
        """The same, even for a file's function that has some which cannot run."""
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
        return any(node.definition.stateful for node in self.unchecked_nodes)

    @cached_property
    def devices(self) -> frozenset[str]:
        """The devices that its nodes name, and those of the functions that they run."""
        inner = [body.devices for node in self.nodes for body in node.bodies]
        return frozenset(node.device for node in self.nodes if node.device).union(*inner)

    @cached_property
    def without_captures(self) -> Function:
        """The same function with only ordinary inputs. Holding it keeps neither the captures nor `derived` alive."""
        return Function(self.name, self.graph, self.inputs, self.outputs, self.effects)

    def replay(self, inputs: Sequence[Tensor], inline: bool = False, visit: Any = None) -> list[Tensor]:
        """Executes the nodes one by one in the current context, and with `inline` those of the functions it calls.

        `inputs` includes the captures. `visit(node, values, run)` gives a node's outputs in place of `run()`, where
        `values` holds the copy of each tensor so far by its id.
        """
        return self._replay(inputs, inline, visit, {})

    def _replay(self, inputs: Sequence[Tensor], inline: bool, visit: Any, values: dict[int, Tensor]) -> list[Tensor]:
        values.update(zip(map(id, self.inputs), inputs, strict=True))
        for node in self.nodes:
            arguments = [values[id(tensor)] for tensor in node.inputs]
            if inline and node.definition in (calls.stateful_call, calls.stateless_call):
                run = partial(node.attrs["f"]._replay, arguments, inline, visit, values)
            else:
                run = partial(execute, node.definition, arguments, node.attrs)
            for old, new in zip(node.outputs, visit(node, values, run) if visit else run()):
                values[id(old)] = new
                if inline and isinstance(new, SymbolicTensor) and new.shape.is_compatible_with(old.shape):
                    new.set_shape(old.shape)  # It may have been told more than inference finds.
        return [values[id(tensor)] for tensor in self.outputs]

    def call_op(self) -> tuple[Op, Attrs]:
        """The op that calls this function on all its inputs."""
        op = calls.stateful_call if self.stateful else calls.stateless_call
        taken, given = (tuple(tensor.dtype.base_dtype for tensor in side) for side in (self.inputs, self.outputs))
        return op, op.bind(taken, {"Tin": taken, "Tout": given, "f": self.without_captures if self.captures else self})

    def call(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        op, attrs = self.call_op()
        return execute(op, inputs, attrs)

    def __getstate__(self) -> dict[str, Any]:
        """All that is derived can be made again, except for what a custom gradient's function has noted there."""
        kept = {key: self.derived[key] for key in ("gradients", "held") if key in self.derived}
        return {**vars(self), "derived": kept}

    def __repr__(self) -> str:
        return f"<Function {self.name}>"


class FuncGraph(Graph, Trace):
    """The graph of a function being traced. It captures tensors from the contexts around it."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.outer = current.get().context
        self.captured: dict[int, tuple[Tensor, SymbolicTensor]] = {}
        self.outer_values: dict[Operation, Any] = {}  # What placeholders stand for, where that is known.
        self._lifted: dict[Operation, list[Tensor]] = {}

    def own(self, tensor: Tensor) -> SymbolicTensor:
        if isinstance(tensor, SymbolicTensor) and tensor.graph is self:
            return tensor
        if id(tensor) not in self.captured:
            spec = tensor.spec
            if isinstance(tensor, EagerTensor) and not tensor.on_host:
                spec = plain_spec(tensor)
            elif isinstance(tensor, EagerTensor):
                # What can carry no gradient and no state need not be an input.
                if tensor.dtype not in dtypes.DIFFERENTIABLE and not hasattr(tensor, "_is_asset"):
                    return self.constant(tensor.array, tensor.dtype)
                if tensor.dtype not in dtypes.INEXACT or tensor.array.size > _LARGEST_KNOWN_CAPTURE:
                    spec = plain_spec(tensor)  # A graph is full of cycles, so what it holds is freed late.
            elif not self.is_inside(getattr(tensor, "graph", None)):
                raise self.ended(tensor)
            inner = self.placeholder(spec if spec.dtype is spec.dtype.base_dtype else plain_spec(tensor), "capture")
            self.captured[id(tensor)] = tensor, inner
            self.outer_values[inner.op] = tensor
        return self.captured[id(tensor)][1]

    @staticmethod
    def ended(tensor: Tensor) -> TypeError:
        return TypeError(f"{tensor!r} was made in another trace, which has ended. {_WAYS_OUT}")

    def is_inside(self, graph: Graph | None) -> bool:
        return self.outer is graph or (isinstance(self.outer, FuncGraph) and self.outer.is_inside(graph))

    def lift(self, tensor: Tensor) -> Tensor:
        graph = getattr(tensor, "graph", None)
        if not isinstance(graph, FuncGraph):
            return tensor
        with init_scope():
            return recompute(tensor, graph._outer_value, graph._lifted)

    def _outer_value(self, tensor: SymbolicTensor) -> Tensor | None:
        value = basic.get_static_value(tensor)
        if tensor.op.type in ("ZerosLike", "OnesLike") and tensor.shape.is_fully_defined() and tensor.dtype.is_numeric:
            return basic.constant(int(tensor.op.type == "OnesLike"), tensor.dtype, tensor.shape)
        if tensor.op in self.outer_values:
            return self.lift(convert_to_tensor(self.outer_values[tensor.op]))
        if value is not None:
            return basic.constant(value, tensor.dtype)
        if tensor.op.type == "Placeholder":
            raise ValueError(f"A variable's initial value depends on {tensor!r}, which has no value yet.")
        return None

    def finish(self, inputs: Sequence[SymbolicTensor], outputs: Sequence[Tensor]) -> Function:
        """The function that gives `outputs` and has every effect that was traced."""
        own_outputs = [self.own(tensor) for tensor in outputs]
        effects = order_effects(self.nodes)
        nodes = Function(self.name, self, inputs, own_outputs, effects).nodes
        used = set(nodes)  # Among them the placeholders of the captures that matter.
        captures = [(outer, inner) for outer, inner in self.captured.values() if inner.op in used]
        self.captured, self.outer_values, self._lifted = {}, {}, {}
        self.inputs, self.outputs = [*inputs, *(inner for _, inner in captures)], own_outputs
        return Function(self.name, self, self.inputs, own_outputs, effects, [outer for outer, _ in captures])

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "outer": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.outer, self.captured = runtime(), {id(pair[0]): pair for pair in self.captured.values()}


def order_effects(nodes: Sequence[Operation]) -> list[Operation]:
    """The nodes with effects, after joining them by control edges so that a saved graph keeps program order.

    Two handles may be one variable, so all effects form one chain. Only the reads between two writes are free.
    """
    effects: list[Operation] = []
    reads: list[Operation] = []
    last: list[Operation] = []
    for node in nodes:
        if node.definition.stateful:
            effects.append(node)
            earlier = last if node.type in READERS else reads or last
            node.control_inputs = list(dict.fromkeys([*node.control_inputs, *earlier]))
            if node.type in READERS:
                reads.append(node)
            else:
                reads, last = [], [node]
    return effects


def effects_in(nodes: Iterable[Operation]) -> Iterator[Operation]:
    """The stateful nodes among these. One that runs functions stands for those in them."""
    for node in nodes:
        if node.definition.stateful:
            yield from effects_in(inner for body in node.bodies for inner in body.nodes) if node.bodies else [node]


def plain_spec(tensor: Tensor) -> Spec:
    """A tensor's spec without its value."""
    spec = tensor.spec
    return Spec(spec.dtype.base_dtype, spec.dims, spec.contents)


def as_outputs(result: Any, for_nodes: Any = None) -> tuple[Any, list[Tensor]]:
    """What a traced Python function returned, with tensors or `None` for leaves, and those tensors.

    `for_nodes` takes the place of each node among them.
    """

    def convert(leaf: Any) -> Tensor | None:
        leaf = for_nodes if isinstance(leaf, Operation) else leaf
        if leaf is None:
            return None
        try:
            return convert_to_tensor(leaf)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"A traced function must return tensors or `None`, but returned {leaf!r}: {error}"
            ) from None

    result = nest.map_structure(convert, result, expand_composites=True)
    return result, [leaf for leaf in nest.flatten(result, expand_composites=True) if leaf is not None]


def fill_outputs(template: Any, tensors: Sequence[Tensor]) -> Any:
    """A result like `template`, with these tensors in the place of its tensors or specs."""
    remaining = iter(tensors)
    return nest.map_structure(
        lambda leaf: next(remaining) if isinstance(leaf, Tensor | DenseSpec) else leaf, template, expand_composites=True
    )


def recompute(
    tensor: Any, given: Callable[[SymbolicTensor], Tensor | None], copies: dict[Operation, list[Tensor]]
) -> Tensor:
    """Executes again, in the current context, the nodes that lead to `tensor` from the tensors that are `given`."""
    pending, values = [tensor], dict[int, Tensor]()
    while pending:
        top = pending[-1]
        if id(top) not in values:
            node = top.op
            value = copies[node][top.value_index] if node in copies else given(top)
            if value is None:
                missing = [x for x in node.inputs if id(x) not in values]
                if missing:
                    pending += missing
                    continue
                copies[node] = execute(node.definition, [values[id(x)] for x in node.inputs], node.attrs)
                value = copies[node][top.value_index]
            values[id(top)] = value
        pending.pop()
    return values[id(tensor)]


def trace(function: Callable[..., Sequence[Any]], specs: Sequence[Spec], name: str) -> Function:
    """Traces a function from flat tensors to a flat list of them."""
    graph = FuncGraph(name)
    inputs = [graph.placeholder(spec, "input") for spec in specs]
    with using(graph):
        outputs = [convert_to_tensor(output) for output in function(*inputs)]
    return graph.finish(inputs, outputs)
