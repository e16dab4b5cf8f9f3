"""Makes it cheap to trace again a small function of elements, as Keras does thrice for each `fit`.

The Python function always runs, so whatever it reads is read anew. Only the work behind its ops is saved: while it
calls the ops of an earlier trace, in that order and with those arguments, it gets that trace's tensors back.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any

from rillet._src.core.context import PLAIN, Scope, current
from rillet._src.core.dtypes import DType
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array
from rillet._src.core.tensor import Tensor
from rillet._src.core.type_specs import TensorSpec
from rillet._src.data.calls import Traced
from rillet._src.data.structure import Described
from rillet._src.graph.function import FuncGraph, Function, trace
from rillet._src.graph.nodes import Operation, SymbolicTensor

_BY_VALUE = frozenset([int, str, type(None), DType, type])
_LARGEST_CONSTANT = 256  # Bytes.
_MOST_NODES = 48  # In one trace.
_NODES_KEPT = 512  # In all the traces for one kind of element.
_RECORDINGS_KEPT = 128


class NoKeyError(Exception):
    """A value can change, or is too large to compare."""


def key_of(values: Iterable[Any]) -> tuple[Any, ...]:
    """Equal only for values that no op can tell apart."""
    key = []
    for value in values:
        kind = type(value)
        if kind in _BY_VALUE:
            key.append(value)
        elif kind is SymbolicTensor:
            key.append((value.op, value.value_index))
        elif kind is TensorSpec:
            key.append((kind, value.dtype, value.shape.sizes))
        elif isinstance(value, (list, tuple)) and len(value) <= _MOST_NODES:
            key.append((kind, *value) if _BY_VALUE.issuperset(map(type, value)) else (kind, *key_of(value)))
        elif kind is bool or kind is float:
            key.append((kind, repr(value)))
        elif kind is Traced and value.is_shared:
            key.append(value)
        elif isinstance(value, Described) and len(vars(value)) == 2:  # A dataset with no options.
            key.append((kind, *key_of(vars(value).values())))
        else:
            raise NoKeyError
    return tuple(key)


def _is_plain(op: Op) -> bool:
    return not (op.stateful or op.holds_objects or "PyFunc" in op.name)


@functools.cache
def _is_one_step(op: Any) -> bool:
    return type(op) is FunctionType or (op.signature.single_output and _is_plain(op))


class Recording(FuncGraph):
    """The graph for all the traces on one kind of element, which form a tree of steps.

    Its nodes are those of the trace under way. One that does anything but take steps keeps the graph for itself.
    """

    def __init__(self, specs: Sequence[TensorSpec]) -> None:
        super().__init__("element")
        self.specs = [spec.input_spec() for spec in specs]
        self.parameters = [self.placeholder(spec, "input") for spec in self.specs]
        self.scope, self.first_nodes, self.count = Scope(self), self.nodes, 0
        self.scope.caller = self.call
        self.first_steps: dict[Any, Any] = {}
        self.next_steps: dict[Any, Any] | None = None
        self.is_edited = False
        self.recorded: set[Operation] = set()
        self.attribute_count = len(vars(self)) + 1

    def step(self, key: Any, take: Callable[..., Any], *args: Any) -> Any:
        """What `take(*args)` gives, which `key` fixes."""
        steps, nodes = self.next_steps, self.nodes
        known = steps.get(key) if steps is not None and len(nodes) == self.count else None
        if known is not None:
            self.next_steps, result, added, self.count = known
            nodes += added
            return result
        self.next_steps, start = None, len(nodes)
        result = take(*args)
        if steps is not None and start == self.count and len(nodes) <= _MOST_NODES and not self.is_edited:
            self.next_steps, self.count = {}, len(nodes)
            steps[key] = self.next_steps, result, nodes[start:], self.count
            self.recorded.update(nodes[start:])
        return result

    def call(self, op: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """`op` is an op, or a function that is marked `one_call`."""
        try:
            if self.next_steps is not None and _is_one_step(op):
                key = op, key_of((*args, *keywords.values())), *keywords
                result = self.step(key, self._call_anew, op, args, keywords)
                # A program may change a dataset's attributes, so it gets its own.
                return type(result)(result._handle, result.element_spec) if isinstance(result, Described) else result
        except NoKeyError:
            pass
        return self._call_anew(op, args, keywords)  # Its conversions and its node may still be steps.

    def _call_anew(self, op: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        token = current.set(Scope(self))
        try:
            return op(*args, **keywords) if type(op) is FunctionType else Op.__call__(op, *args, **keywords)
        finally:
            current.reset(token)

    def execute(self, op: Op, inputs: Sequence[Tensor], attrs: Attrs, name: str | None) -> list[Tensor]:
        if self.next_steps is None or not _is_plain(op):
            return super().execute(op, inputs, attrs, name)
        key = id(attrs), name, key_of([self.own(tensor) for tensor in inputs])  # The node keeps `attrs` alive.
        return list(self.step(key, super().execute, op, inputs, attrs, name))

    def constant(self, array: Array, dtype: DType, name: str | None = None) -> SymbolicTensor:
        if array.nbytes > _LARGEST_CONSTANT or array.dtype.hasobject:
            return super().constant(array, dtype, name)
        return self.step((dtype, array.shape, array.tobytes(), name), FuncGraph.constant, self, array, dtype, name)

    def own(self, tensor: Tensor) -> SymbolicTensor:
        node = tensor.op if type(tensor) is SymbolicTensor else None
        if node in self.recorded and node not in self.nodes[:_MOST_NODES]:
            raise self.ended(tensor)
        return super().own(tensor)

    def note_edit(self) -> None:
        self.next_steps, self.is_edited = None, True

    def run(self, function: Callable[..., Sequence[Tensor]]) -> tuple[Traced, bool]:
        """The trace, and whether this graph can serve another."""
        self.nodes, self.next_steps, self.count = self.first_nodes.copy(), self.first_steps, len(self.first_nodes)
        token = current.set(self.scope)
        try:
            outputs = [self.own(tensor) for tensor in function(*self.parameters)]
        finally:
            current.reset(token)
        steps, self.next_steps = self.next_steps, None
        if steps is None or len(self.nodes) != self.count or self._has_state():
            return Traced(self.finish(self.parameters, outputs)), False
        key = None, key_of(outputs)
        if key not in steps:
            steps[key] = self._shared(outputs), [vars(tensor) for node in self.nodes for tensor in node.outputs]
        traced, attributes = steps[key]
        return traced, not any(attributes) and len(self.recorded) < _NODES_KEPT

    def _has_state(self) -> bool:
        """Such as a seed, a collection or an index of names."""
        return len(vars(self)) != self.attribute_count or bool(self._collections or self._indexed or self._lifted)

    def _shared(self, outputs: Sequence[SymbolicTensor]) -> Traced:
        """It has a graph of its own, which no later trace can change."""
        effects = [node for node in self.nodes if node.definition.stateful]
        recipes = [
            pair for pair in self.captured.values() if pair[1].op in self.nodes
        ]  # Of the datasets that it makes.
        function = Function(self.name, self, [*self.parameters, *(inner for _, inner in recipes)], outputs, effects)
        copy = trace(lambda *inputs: function.replay([*inputs, *(x for x, _ in recipes)]), self.specs, self.name)
        return Traced(copy, is_shared=True)


@functools.lru_cache(maxsize=_RECORDINGS_KEPT)
def _idle(*specs: Any) -> list[Recording | None]:
    """The recording for a kind of element, unless a thread is using it. Its first trace is not worth recording."""
    return [None]


def trace_element(function: Callable[..., Sequence[Tensor]], specs: Sequence[TensorSpec]) -> Traced:
    """Traces a function from flat tensors to a list of them."""
    idle = _idle(*[(spec.dtype, spec.shape.sizes) for spec in specs])
    try:
        graph = idle.pop() if current.get() is PLAIN else None
    except IndexError:
        graph = Recording(specs)
    if graph is None:
        return Traced(trace(function, [spec.input_spec() for spec in specs], "element"))
    graph = Recording(specs) if graph.is_edited else graph
    traced, is_reusable = graph.run(function)
    if is_reusable:
        idle[:] = [graph]
    return traced
