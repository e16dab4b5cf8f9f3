"""Lets gradients through TensorFlow 1's loops and tensor arrays, by copying them into a function of the usual kind."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from rillet._src.autodiff.backward import Step
from rillet._src.autodiff.trips import writes
from rillet._src.core import dtypes
from rillet._src.core.tensor import Tensor
from rillet._src.graph.function import Function, plain_spec, trace
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.graph.ordering import postorder
from rillet._src.graph.pruning import prune
from rillet._src.graph.steps import role
from rillet._src.graph.support import nested_nodes
from rillet._src.ops.resources import Resources
from rillet._src.ops.variables import READERS


def is_framed(node: Operation) -> bool:
    return role(node) in ("Enter", "Exit") or node.type.startswith("TensorArray")


def as_one_call(
    nodes: Sequence[Operation], sources: Sequence[SymbolicTensor], value: Callable[[SymbolicTensor], Tensor]
) -> tuple[Collection[Operation], Step, dict[SymbolicTensor, Tensor]]:
    """The loops among `nodes` that depend on `sources`, with all between them; a step that computes the same; and
    the output of that step for each of their results."""
    followers = defaultdict(list)
    for node in nodes:
        for parent in (*(tensor.op for tensor in node.inputs), *node.control_inputs):
            followers[parent].append(node)
    given = set(sources)
    live = set(postorder([node for node in nodes if not given.isdisjoint(node.inputs)], followers.__getitem__))
    framed = [node for node in nodes if node in live and is_framed(node)]
    region = set(postorder(framed, lambda node: [x.op for x in node.inputs if x.op in live]))
    region.intersection_update(postorder(framed, followers.__getitem__))
    entries = [node for node in nodes if role(node) == "Enter"]
    inside = set(postorder(entries, lambda node: [] if role(node) == "Exit" else followers[node]))
    for source in sources:
        if source.op in region or (source.op in inside and role(source.op) != "Exit"):
            raise NotImplementedError(f"Cannot differentiate by {source!r}, inside or between TensorFlow 1 loops.")

    def is_copied(tensor: SymbolicTensor) -> bool:
        """Sizes are computed again, since they show which tensor arrays can be plain lists."""
        node = tensor.op
        is_size = tensor.dtype is dtypes.int32 and not (node.definition.stateful or "Placeholder" in node.type)
        is_own = node in region or node in inside or is_framed(node) or node.type == "Const" or is_size
        return is_own and tensor not in given

    ends = [node for node in nodes if node in region and (node not in inside or role(node) == "Exit")]
    fetches = [y for node in ends for y in node.outputs if y.dtype in dtypes.INEXACT and _leaves(y, region, followers)]
    copied = postorder(
        [tensor.op for tensor in fetches],
        lambda node: [*(x.op for x in node.inputs if is_copied(x)), *inside.intersection(node.control_inputs)],
    )
    feeds = list(dict.fromkeys(x for node in copied for x in node.inputs if not is_copied(x)))
    function = prune(nodes[0].graph, feeds, fetches, (), Resources())
    _require_repeatable(function)
    inputs = [*map(value, feeds), *function.captures]
    function = trace(lambda *tensors: function.replay(tensors), list(map(plain_spec, inputs)), "loops")
    outputs = function.call(inputs)
    for old, new in zip(fetches, outputs):
        new.set_shape(old.shape)
    op, attrs = function.call_op()
    return region, (op, inputs, attrs, outputs), dict(zip(fetches, outputs))


def _leaves(tensor: SymbolicTensor, region: Collection[Operation], followers: dict[Operation, list[Operation]]) -> bool:
    """Whether a tensor is a result of the region. Nothing that was walked uses a target."""
    users = [node for node in followers[tensor.op] if any(x is tensor for x in node.inputs)]
    return not followers[tensor.op] or any(node not in region for node in users)


def _require_repeatable(function: Function) -> None:
    stateful = [node for node in nested_nodes(function.nodes) if node.definition.stateful]
    drawn = [node.type for node in stateful if "seed2" in node.attrs and node.type not in READERS]
    if drawn or writes(function):
        effect = f"draws with {drawn[0]}" if drawn else "writes to a variable or a shared tensor array"
        raise NotImplementedError(f"Cannot differentiate through a TensorFlow 1 loop that {effect}.")
