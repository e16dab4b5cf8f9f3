"""Traces the body of a Python loop, finding out which values it carries from one iteration to the next."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rillet._src.autograph import jumps
from rillet._src.autograph.branches import Conditional
from rillet._src.autograph.joining import as_tensor, filler, is_same, made_in
from rillet._src.autograph.jumps import Exit, Jump
from rillet._src.autograph.liveness import carried_by
from rillet._src.autograph.state import UNSET, Place, restore
from rillet._src.core import dtypes, nest
from rillet._src.core.context import using
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.specs import Spec, dims_of
from rillet._src.core.tensor import Operand, Tensor
from rillet._src.graph.control_flow import invariant_specs, run_loop
from rillet._src.graph.function import FuncGraph, as_outputs, fill_outputs, plain_spec
from rillet._src.ops import arithmetic, casting, logic
from rillet._src.ops.variable import Variable


class LoopOptions(NamedTuple):
    """What `set_loop_options` was given."""

    maximum_iterations: Any = None
    shape_invariants: Sequence[tuple[Any, Any]] = ()


class _Retrace(Exception):
    """The body was traced on a wrong assumption, which has been corrected."""


class _Slot:
    """A place's part in a loop. With `specs`, it is carried as tensors. Without, the body sees `shown`."""

    def __init__(self, place: Place, is_read: bool, options: LoopOptions) -> None:
        self.place, self.is_read, self.initial = place, is_read, place.get()
        self.shown = self.initial
        self.specs: list[Spec] | None = None
        self.invariant = next((shape for value, shape in options.shape_invariants if value is self.initial), None)
        self.placeholders: list[Any] = []
        self.problem: Exception | None = None

    def carry(self, like: Any = None) -> None:
        start = self.initial if like is None else as_tensor(self.initial, like)
        self.template, self.inputs = as_outputs(start)
        self.specs = invariant_specs(self.template, self.invariant)

    def enter(self, graph: FuncGraph) -> None:
        if self.specs is not None:
            self.placeholders = [graph.placeholder(spec, self.place.name or "state") for spec in self.specs]
            self.shown = fill_outputs(self.template, self.placeholders)
        self.place.set(self.shown)

    def tensors_of(self, value: Any) -> list[Tensor]:
        """The tensors of the value that an iteration leaves, once they are known to fit the carried ones."""
        try:
            nest.assert_same_structure(self.template, value, check_types=False, expand_composites=True)
        except ValueError:
            raise ValueError(f"it enters as {self.initial!r} and leaves as {value!r}, nested differently") from None
        pairs = zip(*(nest.flatten(each, expand_composites=True) for each in (value, self.template)))
        tensors = []
        for new, old in pairs:
            if old is None and new is not None:
                raise ValueError(f"it enters as {self.initial!r} and leaves as {value!r}")
            tensors += [] if old is None else [as_tensor(new, old)]
        return tensors

    def widen(self, tensors: Sequence[Tensor]) -> bool:
        """Makes the specs cover these tensors too, and says whether they had to change."""
        assert self.specs is not None
        widened = False
        for position, (spec, tensor) in enumerate(zip(self.specs, tensors)):
            shape = spec.static_shape
            if tensor.dtype.base_dtype is not spec.dtype:
                raise TypeError(f"it enters as {spec.dtype.name} and leaves as {tensor.dtype.name}")
            if self.is_read and not shape.is_compatible_with(tensor.shape):
                raise ValueError(
                    f"it enters with shape {shape} and leaves with shape {tensor.shape}. To allow that, start the "
                    "body with `autograph.experimental.set_loop_options(shape_invariants=[(variable, shape)])`"
                )
            common = shape.most_specific_compatible_shape(tensor.shape)
            if common != shape:
                self.specs[position], widened = Spec(spec.dtype, dims_of(common), spec.contents), True
        return widened


class TracedLoop:
    """One `While` node. `iteration(index)` runs the body, and ends with `NEXT` if the loop goes on."""

    def __init__(self, inside: Conditional, options: LoopOptions, iteration: Callable[[Tensor], Jump | None]) -> None:
        self.inside, self.options, self.iteration = inside, options, iteration
        reads = carried_by(inside.site.node)
        self.slots = [_Slot(place, place.name is None or place.name in reads, options) for place in inside.places]
        self.live = [inside.is_needed(slot.place, frozenset([Exit.NEXT, Exit.BREAK])) for slot in self.slots]
        for slot, is_live in zip(self.slots, self.live):
            if slot.place.assigned and is_live:
                self._prepare(slot)

    def _prepare(self, slot: _Slot) -> None:
        if slot.initial is UNSET and slot.place.name is not None:
            slot.place.lose(self._explained(slot, ValueError("it has no value before the loop")))
        elif slot.initial is None and not slot.is_read:
            slot.shown = UNSET
        elif slot.initial is not None and not isinstance(slot.initial, Variable):
            with suppress(TypeError):  # Any object will do, as long as the body leaves it in place.
                slot.carry()

    def _explained(self, slot: _Slot, error: Exception) -> Exception:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        problem = str(error).rstrip(".")
        return kind(f"{slot.place.label} changes in the tensor loop at {self.inside.site}, but {problem}.")

    def run(self, count: Any, start: Jump) -> Jump:
        """Adds the node, which iterates at most `count` times unless `start` has jumped, and sets the places."""
        limit = self.options.maximum_iterations
        if limit is not None:
            limit = convert_to_tensor(limit, dtype_hint=dtypes.int32)
            limit = casting.cast(limit, dtypes.int32)
            count = limit if count is None else arithmetic.minimum(count, limit)
        while True:
            with suppress(_Retrace):
                return self._attempt(count, start)

    def _attempt(self, count: Any, start: Jump) -> Jump:
        graph = FuncGraph("while_body")
        index, code = (graph.placeholder(Spec(dtypes.int32, ()), name) for name in ("index", "exit"))
        try:
            with using(graph):
                for slot in self.slots:
                    slot.enter(graph)
                end = self.iteration(index) or jumps.NEXT
            values = [slot.place.get() for slot in self.slots]
        finally:
            restore(self.inside.places, [slot.initial for slot in self.slots])
        node = _Node(graph)
        with using(graph):
            following = index + 1, convert_to_tensor(end.code)
        node.add([convert_to_tensor(0), convert_to_tensor(start.code)], [index, code], following)
        builders = [self._leave(node, *each) for each in zip(self.slots, values, self.live)]
        if None in builders:
            raise _Retrace
        build_value = node.add_late(end.value if Exit.RETURN in end.exits else None)
        exits = start.exits | end.exits

        def goes_on(index: Tensor, code: Tensor, *_: Tensor) -> Any:
            if count is None or exits == {Exit.NEXT}:
                return logic.equal(code, 0) if count is None else index < count
            return logic.logical_and(index < count, logic.equal(code, 0))

        _, final_code, *outputs = node.run(goes_on)
        remaining = iter(outputs)
        for slot, build in zip(self.slots, builders):
            slot.place.set(build(remaining))  # type: ignore[misc]
            if slot.problem is not None:
                slot.place.lose(slot.problem)
        jump = Jump(final_code, exits - {Exit.NEXT} if count is None else exits, build_value(remaining))
        if count is None and exits == {Exit.NEXT}:
            raise ValueError(f"The tensor loop at {self.inside.site} never ends.")
        return jump.renamed({Exit.NEXT: Exit.EXHAUSTED}) or jumps.EXHAUSTED

    def _leave(self, node: _Node, slot: _Slot, value: Any, is_live: bool) -> Callable[[Iterator[Tensor]], Any] | None:
        """Adds a slot to the node, and gives the builder of its last value; or `None` to ask for another trace."""
        if is_same(value, slot.shown):
            if slot.specs is not None:
                node.add(slot.inputs, slot.placeholders, slot.placeholders)
            return lambda outputs: ([next(outputs) for _ in slot.placeholders], slot.initial)[1]
        if not is_live or slot.problem is not None:
            return lambda _: UNSET
        try:
            if slot.shown is UNSET:
                return node.add_late(value)
            if slot.initial is None or value is UNSET:
                raise ValueError(f"it enters as {slot.initial!r} and leaves as {value!r}")
            if slot.specs is None:
                slot.carry()
                return None
            with using(node.graph):
                tensors = slot.tensors_of(value)
            if isinstance(slot.initial, int | float) and tensors[0].dtype is not slot.specs[0].dtype:
                slot.carry(like=tensors[0])  # A Python number takes the dtype that the body gives it.
                slot.widen(tensors)
                return None
            if slot.widen(tensors):
                return None
        except (TypeError, ValueError) as error:
            slot.problem = self._explained(slot, error)
            if slot.is_read:
                raise slot.problem from None
            slot.shown, slot.specs, slot.placeholders = UNSET, None, []
            return None
        node.add(slot.inputs, slot.placeholders, tensors)
        # A `TensorArray` learns the shape of its elements in the body.
        template = nest.map_structure(
            lambda old, new: old if isinstance(old, Operand) else new, slot.template, value, check_types=False
        )
        return lambda outputs: fill_outputs(template, [next(outputs) for _ in tensors])


class _Node:
    """Gathers the loop variables of a `While` node."""

    def __init__(self, graph: FuncGraph) -> None:
        self.graph = graph
        self.variables: list[tuple[Tensor, Any, Tensor]] = []

    def add(self, inputs: Sequence[Tensor], placeholders: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.variables += zip(inputs, placeholders, outputs, strict=True)

    def add_late(self, value: Any) -> Callable[[Iterator[Tensor]], Any]:
        """For a value that only leaves the loop. Until an iteration has run, it holds zeros."""
        leaves = nest.flatten(value, expand_composites=True)
        inner = [leaf for leaf in leaves if made_in(self.graph, leaf)]
        fillers = [filler(leaf.spec) for leaf in inner]
        self.add(fillers, [self.graph.placeholder(plain_spec(leaf), "result") for leaf in inner], inner)

        def build(outputs: Iterator[Tensor]) -> Any:
            passed = [next(outputs) if made_in(self.graph, leaf) else leaf for leaf in leaves]
            return nest.pack_sequence_as(value, passed, expand_composites=True) if inner else value

        return build

    def run(self, goes_on: Callable[..., Any]) -> list[Tensor]:
        inputs, placeholders, outputs = zip(*self.variables)
        body = self.graph.finish(placeholders, outputs)
        return run_loop(goes_on, body, inputs, [plain_spec(each) for each in placeholders], "while")
