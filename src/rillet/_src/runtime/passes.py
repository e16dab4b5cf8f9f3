"""Graph passes that users register, and the making of functions from parts of graphs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

from rillet._src.core import settings
from rillet._src.core.context import current, execute, runtime, using
from rillet._src.core.errors import InternalError, NotFoundError, invalid
from rillet._src.core.sharing import Lock
from rillet._src.core.tensor import Tensor
from rillet._src.graph.function import Function, plain_spec, trace
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.graph.ordering import postorder

Pass: TypeAlias = Callable[[Function], Function | None]
Rule: TypeAlias = Callable[[Operation, list[Tensor]], Sequence[Tensor] | None]

_passes: list[Pass] = []
_running = Lock()


def register_graph_pass(graph_pass: Pass) -> Pass:
    """Has `graph_pass(function)` see each traced function once, whole, before its first call is placed.

    It returns a function with the same inputs and outputs to run instead, or `None`.
    """
    _passes.append(graph_pass)
    return graph_pass


def unregister_graph_pass(graph_pass: Pass) -> None:
    if graph_pass not in _passes:
        raise NotFoundError.of(f"{graph_pass!r} is not a registered graph pass.")
    _passes.remove(graph_pass)


def after_passes(function: Function) -> Function:
    """The function that runs in the place of this one."""
    if after_passes not in function.derived:
        with _running:
            if after_passes not in function.derived:
                result = _apply_passes(function)
                _check_devices(result)
                function.derived[after_passes] = None if result is function else result  # Makes no cycle.
    return function.derived[after_passes] or function


def _apply_passes(function: Function) -> Function:
    def types(each: Function) -> list[list[Any]]:
        parameters = each.inputs[: len(each.inputs) - len(each.captures)]
        return [[tensor.dtype for tensor in side] for side in (parameters, each.outputs)]

    for graph_pass in list(_passes):
        with using(runtime()):
            new = graph_pass(function) or function
        if not isinstance(new, Function) or types(new) != types(function):
            raise InternalError.of(f"{graph_pass!r} must keep the inputs and outputs of {function}, but gave {new!r}.")
        function = new
    return function


def _check_devices(function: Function) -> None:
    if not settings.soft_placement:
        from rillet._src.runtime.devices import find_device

        for name in {node.device for node in function.nodes}:
            find_device(name)


def copy_nodes(
    name: str, inputs: Sequence[Any], outputs: Sequence[Any], nodes: Sequence[Operation], rule: Rule | None = None
) -> Function:
    """A function that runs `nodes`, in this order, on new inputs."""

    def body(*arguments: Tensor) -> list[Tensor]:
        graph: Any = current.get().context
        values = dict(zip(inputs, arguments))
        for node in nodes:
            taken = [values[tensor] for tensor in node.inputs]
            with graph.device(node.device or None):
                made = rule(node, taken) if rule else None
                made = execute(node.definition, taken, node.attrs, node.name) if made is None else made
            if len(made) != len(node.outputs):
                raise invalid(f"{node!r} has {len(node.outputs)} outputs, but the rule gave {len(made)}.")
            for old, new in zip(node.outputs, made):
                values.setdefault(old, new)
        return [values[tensor] for tensor in outputs]

    with using(runtime()):
        return trace(body, list(map(plain_spec, inputs)), name)


def rewrite(function: Function, rule: Rule) -> Function:
    """A copy of a function, in which `rule(node, inputs)` makes each node's outputs. `None` keeps the node."""
    new = copy_nodes(function.name, function.inputs, function.outputs, function.nodes, rule)
    return Function(new.name, new.graph, new.inputs, new.outputs, new.effects, [*function.captures, *new.captures])


def function_from_graph(
    name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], body: Collection[Operation] | None = None
) -> Function:
    """The part of a graph that lies between two lists of its tensors. `body`, if given, is all the nodes it has."""
    ends: list[Any] = [*inputs, *outputs]
    if not all(isinstance(tensor, SymbolicTensor) for tensor in ends) or len({x.graph for x in ends}) > 1:
        raise invalid(f"The inputs and outputs of {name!r} must be tensors of one graph, but are {ends}.")
    given = set(inputs)
    if len(given) < len(inputs):
        raise invalid(f"The inputs of {name!r} must be distinct, but are {list(inputs)}.")

    def sources(tensors: Sequence[Any]) -> list[Operation]:
        return [tensor.op for tensor in tensors if tensor not in given]

    nodes = postorder([*(body or ()), *sources(outputs)], lambda node: [*sources(node.inputs), *node.control_inputs])
    nodes = [node for node in nodes if node.type != "Placeholder" or node.outputs[0] not in given]
    for node in nodes:
        if node.type == "Placeholder" or (body is not None and node not in body):
            raise invalid(f"{name!r} needs {node!r}, which is neither in its body nor one of its inputs.")
    needed = set(nodes)
    return copy_nodes(name, inputs, outputs, [node for node in nodes[0].graph.nodes if node in needed] if nodes else [])
