"""Works out the structure of the part of a session's graph that one run needs.

Each node becomes a step. Ops that only pass a value on disappear from the steps' inputs, each while frame becomes
one `Loop` step, and each step gets a guard: the outcomes of `Switch` ops without which it is dead.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from enum import Enum
from typing import Any, TypeAlias

from rillet._src.core.errors import UnimplementedError, invalid
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.graph.ordering import postorder
from rillet._src.ops.references import ReferenceOp

# What names a value: the tensor that first gives it, or the step that insists on it.
Source: TypeAlias = Any
Guard: TypeAlias = dict[Source, bool]

_CONTROL = {
    prefix + name: name for name in ("Switch", "Merge", "Enter", "Exit", "NextIteration") for prefix in ("", "Ref")
}
_FORWARDING = {"Identity", "RefIdentity", "PlaceholderWithDefault", "Switch", "Enter", "Exit", "LoopCond"}


class Kind(Enum):
    COMPUTE = "runs its node"
    ORDER = "computes nothing, but passes on order and deadness"
    MERGE = "gives the input that is alive"
    RESULT = "gives its input, which must be alive"
    LOOP = "runs a while frame"


class Step:
    def __init__(self, kind: Kind, node: Operation, loop: Loop | None) -> None:
        self.kind, self.node, self.loop = kind, node, loop
        self.inputs: list[Source] = []
        self.outputs: list[Source] = []
        self.needs: list[Step] = []  # Steps of the same frame. For a merge or result, first one for each input.
        self.outcome: tuple[Source, bool] | None = None  # For one output of a `Switch`.
        self.guard: Guard | None = {}  # Outer conditions first. `None` if constants make it dead.
        self.run: Callable[..., Any] | None = None  # Replaces the node's op.

    def reads(self) -> Iterable[Source]:
        guards = [step.guard for step in (self, *self.needs[: len(self.inputs) * (self.kind in _CHOOSERS)])]
        return [*self.inputs, *(predicate for guard in guards if guard for predicate in guard)]


_CHOOSERS = (Kind.MERGE, Kind.RESULT)


class Loop(Step):
    """A while frame. Its outputs are its variables, each named by its `Merge` op's output."""

    def __init__(self, node: Operation, loop: Loop | None) -> None:
        super().__init__(Kind.LOOP, node, loop)
        self.depth: int = loop.depth + 1 if loop else 1
        self.steps: list[Step] = []
        self.initial: list[Source] = []
        self.next: list[Step] = []
        self.condition: Step | None = None


def role(node: Operation) -> str:
    name = node.definition.name
    return _CONTROL.get(name, name)


def _gives_variable(node: Operation) -> bool:
    return isinstance(node.definition, ReferenceOp) and any(dtype.is_ref for dtype in node.attrs.output_dtypes)


def is_constant(source: Source) -> bool:
    return isinstance(source, SymbolicTensor) and source.op.definition.name == "Const"


class Plan:
    """The steps of one run. `done` holds nodes that an earlier part of a partial run has run."""

    def __init__(
        self,
        feeds: Sequence[SymbolicTensor],
        fetches: Sequence[SymbolicTensor],
        targets: Sequence[Operation],
        done: Collection[Operation] = (),
    ) -> None:
        self.fed, self.done = set(feeds), done
        self.top: list[Step] = []
        self.loops: dict[tuple[Loop | None, bytes], Loop] = {}  # Outer ones first.
        self.step_of: dict[Operation, Step] = {}
        self._sources: dict[SymbolicTensor, Source] = {}
        self._makers: dict[SymbolicTensor, Step] = {}
        roots = [tensor.op for tensor in fetches if tensor not in self.fed] + self._unfed(targets)
        self.nodes = self._needed(roots)
        for node in self.nodes:
            self._add(node)
        for node in self.nodes:
            if role(node) == "Merge" and self._back_edges(node):
                self._add_variable(node)
        self.results = [self._result(tensor, None) for tensor in fetches]
        for node in roots:
            if self._frame_after(node):
                raise invalid(f"{node.name!r} is inside a while loop, so it cannot be fetched.")
        self.top = self._guarded(self.top)
        for loop in self.loops.values():
            loop.steps = self._guarded(loop.steps)

    @property
    def steps(self) -> list[Step]:
        return self.top + [step for loop in self.loops.values() for step in loop.steps]

    def source(self, tensor: SymbolicTensor) -> Source:
        return self._sources.get(tensor, tensor)

    def is_reference(self, source: Source) -> bool:
        """Whether a source is a reference variable."""
        return isinstance(source, SymbolicTensor) and _gives_variable(source.op) and source not in self.fed

    def is_always_alive(self, node: Operation) -> bool:
        """Whether a needed node runs exactly once, outside of any branch or loop."""
        step = self.step_of[node]
        if role(node) == "Exit" and step.loop:
            step = step.loop
        return step.loop is None and step.guard == {} and role(node) != "Switch"

    def _unfed(self, nodes: Iterable[Operation]) -> list[Operation]:
        return [
            node
            for node in nodes
            if node not in self.done and not (role(node).startswith("Placeholder") and node.outputs[0] in self.fed)
        ]

    def _back_edges(self, node: Operation) -> list[SymbolicTensor]:
        return [tensor for tensor in node.inputs if tensor not in self.fed and role(tensor.op) == "NextIteration"]

    def _data(self, node: Operation) -> list[SymbolicTensor]:
        """The inputs that must be computed before the node."""
        inputs = node.inputs[:1] if self._is_written(node) else node.inputs
        return [tensor for tensor in inputs if tensor not in self.fed and role(tensor.op) != "NextIteration"]

    def _is_written(self, node: Operation) -> bool:
        return node in self.done and bool(node.inputs) and _gives_variable(node)

    def _needed(self, roots: list[Operation]) -> list[Operation]:
        def parents(node: Operation) -> list[Operation]:
            if role(node) == "Merge":
                roots.extend(tensor.op for tensor in self._back_edges(node))
            return [tensor.op for tensor in self._data(node)] + self._unfed(node.control_inputs)

        def refuse(node: Operation) -> None:
            raise invalid(f"the graph has a cycle through {node.name!r} that is not a while loop.")

        roots = list(roots)
        return postorder(roots, parents, refuse)

    def _frame_after(self, node: Operation) -> Loop | None:
        loop = self.step_of[node].loop
        return loop.loop if loop and role(node) == "Exit" else loop

    def _step(self, kind: Kind, node: Operation, loop: Loop | None) -> Step:
        step = Step(kind, node, loop)
        (loop.steps if loop else self.top).append(step)
        return step

    def _frame(self, node: Operation, parents: Sequence[Operation]) -> Loop | None:
        loop = None
        for frame in map(self._frame_after, parents) if self.loops else ():
            if frame and (loop is None or frame.depth > loop.depth):
                loop = frame
        if role(node) != "Enter":
            return loop
        key = loop, node.attrs["frame_name"]
        if key not in self.loops:
            self.loops[key] = Loop(node, loop)
            (loop.steps if loop else self.top).append(self.loops[key])
        return self.loops[key]

    def _add(self, node: Operation) -> None:
        name, data, controls = role(node), self._data(node), self._unfed(node.control_inputs)
        loop = self._frame(node, [tensor.op for tensor in data] + controls)
        step = self.step_of[node] = self._step(Kind.ORDER, node, loop)
        sources = [self.source(tensor) for tensor in node.inputs]
        if name == "Merge" and not self._back_edges(node):
            step.kind, step.inputs, step.outputs = Kind.MERGE, sources, node.outputs
            step.needs, data = [self._alternative(tensor, loop) for tensor in node.inputs], []
        elif name == "Switch" and loop and role(node.inputs[1].op) == "LoopCond":
            data = data[:-1]  # The loop itself tests this.
        elif name == "Switch":
            step.inputs = sources[1:]
            for outcome, tensor in zip((False, True), node.outputs):
                branch = self._makers[tensor] = self._step(Kind.ORDER, node, loop)
                branch.needs, branch.outcome = [step], (sources[1], outcome)
        elif self._computes(node, sources):
            step.kind, step.inputs = Kind.COMPUTE, sources
            step.outputs = [] if sources and _gives_variable(node) else list(node.outputs)
        for tensor in node.outputs:
            if sources and tensor not in self.fed and name != "Merge" and not step.outputs:
                self._sources[tensor] = sources[0]
        if node.definition.name == "RefMerge":
            self._pass_variable(node, step)
        for need in [*map(self._maker, data), *map(self.step_of.__getitem__, controls)]:
            self._depend(step, need)
        if name == "LoopCond" and loop:
            loop.condition = self._result(node.outputs[0], loop)

    def _pass_variable(self, merge: Operation, step: Step) -> None:
        """A merge of one variable with itself is that variable, and so is a loop variable that starts as one."""
        sources = {self.source(tensor) for tensor in merge.inputs if tensor not in set(self._back_edges(merge))}
        if len(sources) == 1 and all(map(self.is_reference, sources)) and merge.outputs[0] not in self.fed:
            self._sources[merge.outputs[0]] = sources.pop()

    def _computes(self, node: Operation, sources: Sequence[Source]) -> bool:
        name = role(node)
        if name == "Identity" and self.is_reference(sources[0]):
            # A variable's own "read" node shares its buffer in TensorFlow, so each use sees the value at that time.
            return bool(node.control_inputs) or node.inputs[0] is not sources[0]
        passive = name in _FORWARDING or name in ("NoOp", "ControlTrigger", "NextIteration", "Merge")
        return not passive and not self._is_written(node)

    def _maker(self, tensor: SymbolicTensor) -> Step:
        return self._makers.get(tensor) or self.step_of[tensor.op]

    def _depend(self, step: Step, need: Step) -> None:
        """Orders two steps, or the loops around them, in the frame that both are in."""
        while need.loop is not step.loop:
            if need.loop and need.loop.depth >= (step.loop.depth if step.loop else 0):
                need = need.loop
            elif step.loop:
                step = step.loop
        if need is not step:
            step.needs.append(need)

    def _alternative(self, tensor: SymbolicTensor, loop: Loop | None) -> Step:
        """A step of this frame that is alive exactly when `tensor` is."""
        step = self._step(Kind.ORDER, tensor.op, loop)
        if tensor not in self.fed:
            self._depend(step, self._maker(tensor))
        return step

    def _result(self, tensor: SymbolicTensor, loop: Loop | None) -> Step:
        alternative = self._alternative(tensor, loop)
        step = self._step(Kind.RESULT, tensor.op, loop)
        step.inputs, step.outputs, step.needs = [self.source(tensor)], [step], [alternative]
        return step

    def _add_variable(self, merge: Operation) -> None:
        loop, edges = self.step_of[merge].loop, self._back_edges(merge)
        initial = [tensor for tensor in merge.inputs if tensor is not edges[0]]
        if loop is None or loop.condition is None or len(initial) != 1 or self.step_of[edges[0].op].loop is not loop:
            raise UnimplementedError.of(f"{merge.name!r} is part of a cycle that is not an ordinary while loop.")
        if merge.outputs[0] in self._sources:
            if self.source(edges[0]) is not self.source(merge.outputs[0]):
                raise UnimplementedError.of(f"{merge.name!r} stands for another variable in each iteration.")
            return
        loop.outputs.append(merge.outputs[0])
        loop.initial.append(self.source(initial[0]))
        loop.next.append(self._result(edges[0], loop))

    def _guarded(self, steps: list[Step]) -> list[Step]:
        """The steps in order, each with its guard, without those that are always dead."""

        def refuse(step: Step) -> None:
            raise UnimplementedError.of(f"the while loop of {step.node.name!r} depends on its own results.")

        ordered = postorder(steps, lambda step: step.needs, refuse)
        for step in ordered:
            step.guard = self._guard(step)
        return [step for step in ordered if step.guard is not None]

    def _guard(self, step: Step) -> Guard | None:
        if step.kind in _CHOOSERS:
            alive = [need.guard for need in step.needs[: len(step.inputs)] if need.guard is not None]
            if step.kind is Kind.RESULT or not alive:
                return {} if step.kind is Kind.RESULT else None
            return {key: value for key, value in alive[0].items() if all(g.get(key) is value for g in alive)}
        guard: Guard | None = {}
        if step.node.definition.name != "ControlTrigger":
            for need in step.needs:
                guard = _both(guard, need.guard)
        if step.outcome is None:
            return guard
        predicate, outcome = step.outcome
        if is_constant(predicate) and predicate not in self.fed and predicate.op.attrs["value"].array.size == 1:
            return guard if bool(predicate.op.attrs["value"].array) is outcome else None
        return _both(guard, {predicate: outcome})


def _both(first: Guard | None, second: Guard | None) -> Guard | None:
    if first is None or second is None:
        return None
    if not first or not second or first is second:
        return first or second
    if any(first.get(predicate, outcome) is not outcome for predicate, outcome in second.items()):
        return None
    return first | second
