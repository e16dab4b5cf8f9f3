"""Nodes that cannot run. A file may hold any, and only a call that needs one fails."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rillet._src.core import limits
from rillet._src.core.attributes import DTypes
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import NotFoundError, OpError, ResourceExhaustedError, invalid
from rillet._src.core.op import Op
from rillet._src.graph.function import Function
from rillet._src.graph.nodes import Operation
from rillet._src.graph.ordering import postorder

_MOST_REASONS = 10


class Unsupported(Op):
    """Stands for an op that is unknown or, given a `reason`, for a node that breaks a known op's rules."""

    def __init__(self, name: str, node_name: str, reason: str | None = None) -> None:
        def refuse(inputs: list[Any], *, Tout: DTypes) -> None:
            raise _error([self])

        # Not `super().__init__`, which would register it.
        self.type, self.node_name, self.reason, self.function = name, node_name, reason, refuse
        self.name = f"{name} (malformed)" if reason else name  # No rule for the real op may take it for one.
        self.composite = self.stateful = self.widen = False
        self.differentiable = True
        self.shape_rule = self.gradient_rule = None
        self._declaration = "*Tin -> *Tout", {}, ()
        self._bindings = {}
        self.declared: dict[int, DType] = {}  # The outputs' dtypes, as their users state them.

    def __reduce__(self) -> tuple[Any, ...]:
        return Unsupported, (self.type, self.node_name, self.reason), {"declared": self.declared}


def _error(stand_ins: list[Unsupported]) -> OpError:
    missing = {op.name: op.node_name for op in reversed(stand_ins) if op.reason is None}
    faulty = {f"{op.type} {op.reason}": op.node_name for op in reversed(stand_ins) if op.reason}
    lines = [f"In the node {node!r}, {reason}" for reason, node in sorted(faulty.items())[:_MOST_REASONS]]
    if not missing:
        return invalid("\n".join(lines))
    listed = ", ".join(f"{name} (node {node!r})" for name, node in sorted(missing.items()))
    return NotFoundError.of("\n".join([f"The graph needs ops that rillet does not have: {listed}.", *lines]))


def nested_nodes(nodes: Iterable[Operation]) -> list[Operation]:
    """These nodes, and those that the functions that they call need, at any depth."""
    found = list(nodes)
    called: dict[Function, list[Function]] = {}

    def callees(function: Function) -> list[Function]:
        inner = function.unchecked_nodes
        found.extend(inner)
        return called.setdefault(function, [body for node in inner for body in node.bodies])

    def refuse(function: Function) -> None:
        raise invalid(f"The function {function.name!r} calls itself, and recursion is not supported.")

    sizes: dict[Function, int] = {}
    with limits.bounded_depth("a function"):
        for function in postorder([body for node in found for body in node.bodies], callees, refuse):
            sizes[function] = len(function.unchecked_nodes) + sum(sizes[body] for body in called[function])
            if sizes[function] > limits.MOST_NODES:
                reason = f"has more than {limits.MOST_NODES:,} nodes, counting those of each call"
                raise ResourceExhaustedError.of(f"The function {function.name!r} {reason}.")
    return found


def require_supported(nodes: Iterable[Operation]) -> None:
    """Raises one error that names every op that these nodes, or the functions that they call, need in vain."""
    stand_ins = [node.definition for node in nested_nodes(nodes) if isinstance(node.definition, Unsupported)]
    if stand_ins:
        raise _error(stand_ins)
