"""Turns the part of a session's graph that some fetches need into an ordinary `Function`.

Resources become captures, reference variables become resource variables, and `Switch`, `Merge` and while frames
become `If` and `While`. The graph itself does not change.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.context import execute, runtime, using
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import InvalidArgumentError, UnimplementedError, invalid
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Spec
from rillet._src.core.tensor import Tensor, boxed
from rillet._src.graph.array_lists import use_lists
from rillet._src.graph.control_flow import branch_op, loop_op, sharing_captures
from rillet._src.graph.function import FuncGraph, Function, plain_spec
from rillet._src.graph.graph import Graph
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.graph.ordering import postorder
from rillet._src.graph.safety import confine
from rillet._src.graph.steps import Guard, Kind, Loop, Plan, Source, Step, is_constant
from rillet._src.graph.support import require_supported
from rillet._src.ops import catalog, variables
from rillet._src.ops.references import ReferenceOp
from rillet._src.ops.resources import ANONYMOUS, Resources

# A graph leaves the order of most steps open. Writes come late, so that all that can see the old values does;
# merges wait for each other, so that one conditional gives one `If`; and a fetched variable shows the run's writes.
_EARLY, _JOIN, _WRITE, _LAST = range(4)


def prune(
    graph: Graph,
    feeds: Sequence[SymbolicTensor],
    fetches: Sequence[SymbolicTensor],
    targets: Sequence[Operation],
    resources: Resources,
    done: Collection[Operation] = (),
) -> Function:
    """The function from `feeds` to `fetches` that also runs `targets`. Its captures are handles from `resources`."""
    return confine(convert(graph, feeds, fetches, targets, resources, done), graph.own_paths)


def convert(
    graph: Graph,
    feeds: Sequence[SymbolicTensor],
    fetches: Sequence[SymbolicTensor],
    targets: Sequence[Operation],
    resources: Resources,
    done: Collection[Operation] = (),
) -> Function:
    """Like `prune`, for feeds that do not come from the user, and so allow no paths."""
    plan = Plan(feeds, fetches, targets, done)
    require_supported(dict.fromkeys(step.node for step in plan.steps if step.kind is Kind.COMPUTE))
    outer = {inner: tensor for tensor, inner in getattr(graph, "captured", {}).values()}
    _require_fed(plan, outer)
    use_lists(plan)
    for loop in reversed(plan.loops.values()):
        inner = {source for step in loop.steps for source in step.outputs}.union(loop.outputs)
        read = [source for step in loop.steps for source in step.reads() if source not in inner]
        loop.inputs = list(dict.fromkeys([*loop.initial, *read]))
    scope = _Scope(_Run(plan, graph, resources), None, "pruned")
    inputs = [scope.graph.placeholder(plain_spec(tensor), tensor.op.name) for tensor in feeds]
    scope.values = outer | dict(zip(feeds, inputs))
    with using(scope.graph):
        scope.run(plan.top, plan.results)
    return scope.graph.finish(inputs, [scope.values[result] for result in plan.results])


def _require_fed(plan: Plan, outer: Collection[SymbolicTensor]) -> None:
    nodes = [step.node for step in plan.steps if step.kind is Kind.COMPUTE and step.node.type == "Placeholder"]
    unfed = [node.outputs[0] for node in nodes if node.outputs[0] not in outer]
    if unfed:
        listed = ", ".join(f"{x.name!r} (dtype {x.dtype.name}, shape {x.shape})" for x in unfed)
        raise invalid(f"You must feed a value for the placeholder{'s' * (len(unfed) > 1)} {listed}.")


def _makes_resource(node: Operation) -> bool:
    """Whether a node gives the same handle on every run, so that it can be run ahead."""
    if "shared_name" not in node.attrs or not all(map(is_constant, node.inputs)):
        return False
    return not node.inputs or node.outputs[0].dtype is dtypes.resource


def _named(node: Operation) -> Attrs:
    """A node's attributes. In a session, a resource with no shared name goes by its node's name."""
    if node.attrs.get("shared_name") not in ("", ANONYMOUS):
        return node.attrs
    return node.definition.bind(node.attrs.input_dtypes, {**node.attrs, "shared_name": node.name})


def _on_resources(op: Op, attrs: Attrs, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Runs an op. The oldest ops on tables name them by strings; their `V2` forms, with handles, stand in for them."""
    if any(arg.is_ref for arg in (*op.signature.inputs, *op.signature.outputs)):
        op = catalog.find(f"{op.name}V2") or op
    return execute(op, inputs, op.bind([tensor.dtype for tensor in inputs], attrs))


def _writes(step: Step) -> bool:
    if isinstance(step, Loop):
        return any(map(_writes, step.steps))
    node = step.node
    if step.kind is not Kind.COMPUTE or step.run or not node.definition.stateful:
        return False
    if node.definition.name in variables.READERS or node.definition.name == "IsVariableInitialized":
        return False
    return dtypes.resource in node.attrs.input_dtypes or any(arg.is_ref for arg in node.definition.signature.inputs)


class _Run:
    """What all the scopes of one pruning share."""

    def __init__(self, plan: Plan, graph: Graph, resources: Resources) -> None:
        self.plan, self.resources = plan, resources
        self.positions = {node: position for position, node in enumerate(graph.nodes)}
        self._handles: dict[int, Tensor] = {}

    def handle(self, tensor: SymbolicTensor) -> Tensor:
        """The eager handle for a node that makes a resource. Nodes that share a name share it."""
        node = tensor.op
        op, attrs, inputs = node.definition, _named(node), [x.op.attrs["value"] for x in node.inputs]
        if op.name == "Const":
            handle = attrs["value"]
        else:
            with using(runtime()), self.resources.in_use():
                made = op.lower((), attrs) if isinstance(op, ReferenceOp) else _on_resources(op, attrs, inputs)
            handle = made[tensor.value_index]
        return self._handles.setdefault(id(handle.array[()]), handle)


class _LazyGraph(FuncGraph):
    """Infers shapes only on demand. The compiler does its own inference, and reports what is wrong."""

    def execute(self, op: Op, inputs: Sequence[Tensor], attrs: Attrs, name: str | None) -> list[Tensor]:
        return list(self.add_node(op, [self.own(tensor) for tensor in inputs], attrs, None, name).outputs)


class _Scope:
    """Writes steps into one function: the result itself, a branch, or a loop's condition or body."""

    def __init__(self, shared: _Run, parent: _Scope | None, name: str, assumed: Guard | None = None) -> None:
        self.shared, self.parent, self.assumed = shared, parent, assumed or {}
        self.graph = _LazyGraph(name)
        self.values: dict[Source, Any] = {}
        self._reads: dict[Source, Tensor] = {}  # Variables' values since the last write.

    def lookup(self, source: Source) -> Tensor:
        """The value of a source or, for a reference variable, its handle."""
        scope: _Scope | None = self
        constant = is_constant(source) and source not in self.shared.plan.fed
        while scope and source not in scope.values and not constant:  # Each function has its own constants.
            scope = scope.parent
        if scope and source in scope.values:
            return scope.values[source]
        value: Tensor
        if constant and source.dtype is not dtypes.resource:
            value = self.graph.add_node(source.op.definition, (), source.op.attrs, None, source.op.name).outputs[0]
        elif constant or (isinstance(source, SymbolicTensor) and _makes_resource(source.op)):
            value = self.shared.handle(source)
        else:
            raise UnimplementedError.of(f"{source.name!r} is used outside of the branch or loop that computes it.")
        self.values[source] = value
        return value

    def value(self, source: Source) -> Tensor:
        if not self.shared.plan.is_reference(source):
            return self.lookup(source)
        if source not in self._reads:
            self._reads[source] = variables.read(self.lookup(source), dtype=source.dtype.base_dtype)
        return self._reads[source]

    def _is_dead(self, step: Step) -> bool:
        return step.guard is None or any(self.assumed.get(key, value) is not value for key, value in step.guard.items())

    def _undecided(self, step: Step) -> Source | None:
        """The outermost predicate on which it still depends whether the step is alive."""
        return next((predicate for predicate in step.guard or () if predicate not in self.assumed), None)

    def _choice(self, step: Step) -> tuple[int | None, Source | None]:
        """For a merge or result: the input that is alive, or else the predicate to test next, or else neither."""
        alive = [
            (i, self._undecided(need))
            for i, need in enumerate(step.needs[: len(step.inputs)])
            if not self._is_dead(need)
        ]
        position = next((i for i, predicate in alive if predicate is None), None)
        return position, alive[0][1] if alive and position is None else None

    def _priority(self, step: Step) -> int:
        if self._undecided(step) is not None:
            return _EARLY
        if step.kind is Kind.RESULT and self.shared.plan.is_reference(step.inputs[0]):
            return _LAST
        if step.kind is Kind.MERGE or step.kind is Kind.RESULT:
            return _EARLY if self._choice(step)[1] is None else _JOIN
        return _WRITE if _writes(step) else _EARLY

    def run(self, steps: Sequence[Step], wanted: Iterable[Source]) -> None:
        """Writes the steps that are alive. One that may be dead waits until something needs its branch."""
        steps = [step for step in steps if not self._is_dead(step)]
        self._uses = Counter(wanted)
        if any(step.guard for step in steps):
            self._uses.update(source for step in steps for source in step.reads())
        self._pending: dict[Step, None] = {}
        followers: dict[Step, list[Step]] = {step: [] for step in steps}
        waiting = dict.fromkeys(steps, 0)
        for step in steps:
            for need in step.needs:
                if need in followers:
                    followers[need].append(step)
                    waiting[step] += 1
        ranks = {step: (self.shared.positions.get(step.node, 0), rank) for rank, step in enumerate(steps)}
        ready = [(self._priority(step), ranks[step], step) for step in steps if not waiting[step]]
        heapq.heapify(ready)
        while ready:
            for step in self._take(ready):
                for follower in followers[step]:
                    waiting[follower] -= 1
                    if not waiting[follower]:
                        heapq.heappush(ready, (self._priority(follower), ranks[follower], follower))
        self._settle(list(self._pending))

    def _take(self, ready: list[Any]) -> list[Step]:
        """Handles the most urgent step, with the other merges of its conditional, and returns them."""
        step = heapq.heappop(ready)[-1]
        if self._undecided(step) is not None:
            self._pending[step] = None
            return [step]
        predicate = self._choice(step)[1] if step.kind in (Kind.MERGE, Kind.RESULT) else None
        if predicate is None:
            if self._pending:
                self._settle(self._pending_before([step]))
            self._write(step)
            return [step]
        joined = [entry for entry in sorted(ready) if entry[0] == _JOIN and self._choice(entry[2])[1] is predicate]
        batch = [step, *(entry[2] for entry in joined)]
        ready[:] = sorted(entry for entry in ready if entry[2] not in batch)
        self._branch(predicate, self._pending_before(batch) + batch)
        return batch

    def _pending_before(self, steps: Sequence[Step]) -> list[Step]:
        reached = postorder(steps, lambda step: [need for need in step.needs if need in self._pending])
        return [step for step in reached if step in self._pending]

    def _settle(self, steps: list[Step]) -> None:
        """Writes waiting steps, which are in order and include all the waiting steps that they need."""
        while steps:
            predicate = self._undecided(steps[0])
            self._branch(predicate, self._pending_before([s for s in steps if self._undecided(s) is predicate]))
            steps = [step for step in steps if step in self._pending]

    def _write(self, step: Step) -> None:
        if isinstance(step, Loop):
            self._loop(step)
        elif step.kind is Kind.COMPUTE:
            self._compute(step)
        elif step.kind is not Kind.ORDER:
            self._choose(step)

    def _compute(self, step: Step) -> None:
        node, op = step.node, step.node.definition
        if op.name in ("Const", "Placeholder") or _makes_resource(node):
            return  # `lookup` makes these where they are used.
        if step.run:
            outputs = step.run(*map(self.value, step.inputs))
        elif isinstance(op, ReferenceOp):
            outputs = self._lower(op, step)
        else:
            outputs = self._copy(node, [self.graph.own(self.value(source)) for source in step.inputs])
        if self._reads and _writes(step):
            self._reads = {}
        for source, output in zip(step.outputs, outputs):
            if source not in self.shared.plan.fed:
                self.values[source] = output

    def _copy(self, node: Operation, inputs: Sequence[SymbolicTensor]) -> Sequence[Tensor]:
        op = node.definition
        if inputs and inputs[0].dtype is dtypes.resource and node.attrs.input_dtypes[0] is dtypes.string:
            return _on_resources(op, node.attrs, inputs)
        copy = self.graph.add_node(op, inputs, _named(node), None, node.name)
        if op.holds_objects or op.name == "IdentityN":
            copy.annotate("_gradient_op_type", node.annotations.get("_gradient_op_type"))
        return copy.outputs

    def _lower(self, op: ReferenceOp, step: Step) -> Sequence[Tensor]:
        inputs = []
        by_reference = [arg.is_ref for arg in op.signature.inputs]
        for position, source in enumerate(step.inputs):
            is_ref = position < len(by_reference) and by_reference[position]
            if is_ref and not self.shared.plan.is_reference(source):
                raise invalid(f"input {position} of {step.node.name!r} must be a variable, but is a plain value.")
            inputs.append(self.lookup(source) if is_ref else self.value(source))
        try:
            return op.lower(inputs, step.node.attrs)
        except (TypeError, InvalidArgumentError) as error:
            raise invalid(f"{op.name} (node {step.node.name!r}): {error}") from None

    def _choose(self, step: Step) -> None:
        position, _ = self._choice(step)
        if position is not None:
            values = [
                self.value(step.inputs[position]),
                self.graph.constant(np.array(position, np.int32), dtypes.int32),
            ]
            self.values |= {key: x for key, x in zip(step.outputs, values) if key not in self.shared.plan.fed}
            return
        message = f"{step.node.name!r} has no value, because it is in a branch that was not taken."
        if not self.assumed:
            raise invalid(message)
        catalog.require("Assert")(False, [message])

    def _branch(self, predicate: Source, steps: Sequence[Step]) -> None:
        """Writes these steps as one `If`, which returns whatever later steps use."""
        for step in steps:
            self._pending.pop(step, None)
        inside = Counter(source for step in steps for source in step.reads())
        self._uses.subtract(inside)
        escaping = [source for step in steps for source in step.outputs if self._uses[source] > 0]
        escaping = [source for source in escaping if not _is_rebuilt(source)]
        condition = self.value(predicate)
        scopes = [_Scope(self.shared, self, "branch", self.assumed | {predicate: taken}) for taken in (True, False)]
        for scope in scopes:
            with using(scope.graph):
                scope.run(steps, escaping)
        found = {source: [scope.values.get(source) for scope in scopes] for source in escaping}
        found = {source: pair for source, pair in found.items() if any(x is not None for x in pair)}
        functions = [
            scope.graph.finish([], [_given_or_filler(scope.graph, pair[i], pair[1 - i]) for pair in found.values()])
            for i, scope in enumerate(scopes)
        ]
        if found or any(function.stateful for function in functions):
            branches, captures = sharing_captures(functions)
            op, attrs = branch_op(branches, [condition, *captures], is_case=False)
            self.values |= zip(found, execute(op, [condition, *captures], attrs))
            self._reads = {}

    def _loop(self, loop: Loop) -> None:
        if loop.condition is None:
            raise UnimplementedError.of(f"the frame that {loop.node.name!r} enters has no LoopCond op.")
        testing = postorder([loop.condition], lambda step: step.needs)
        tested = set(testing)
        body = postorder([step for step in loop.steps if step not in tested], lambda step: step.needs)
        for step in tested.intersection(body):
            if step.kind is Kind.COMPUTE and step.node.definition.stateful and not step.run:
                raise UnimplementedError.of(f"a loop's condition and its body both use {step.node.name!r}.")
        initial = [self.graph.own(self.value(source)) for source in loop.initial]
        # Loop variables may change their shapes, so a body has to accept any.
        specs = [Spec(x.dtype, () if x.dtype is dtypes.resource else None) for x in initial]
        functions = []
        for name, steps, ends in ("condition", testing, [loop.condition]), ("body", body, loop.next):
            scope = _Scope(self.shared, self, name)
            arguments = [scope.graph.placeholder(spec, "input") for spec in specs]
            scope.values = dict(zip(loop.outputs, arguments))
            with using(scope.graph):
                scope.run(steps, ends)
            functions.append(scope.graph.finish(arguments, [scope.values[end] for end in ends]))
        (test, step_function), invariants = sharing_captures(functions)
        step_function.outputs += step_function.inputs[len(initial) :]
        op, attrs = loop_op(test, step_function)
        self.values |= zip(loop.outputs, execute(op, [*initial, *invariants], attrs))
        self._reads = {}


def _is_rebuilt(source: Source) -> bool:
    """Whether each function makes this value for itself."""
    return isinstance(source, SymbolicTensor) and (is_constant(source) or _makes_resource(source.op))


def _given_or_filler(graph: Graph, given: Tensor | None, other: Any) -> Tensor:
    """A branch must return something for a value that only the other computes. Nothing reads it."""
    if given is not None:
        return given
    dtype: DType = other.dtype
    if dtype.numpy.kind == "O":
        return graph.constant(boxed(b"" if dtype is dtypes.string else None), dtype)
    return graph.constant(np.zeros([size or 0 for size in other.shape.sizes or ()], dtype.numpy), dtype)
