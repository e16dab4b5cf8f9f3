"""Variables and the order of effects, during specialisation.

Native code treats a variable as a value: reads see the latest assignment, and the last one is stored at the end.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from rillet._src.compiler import values
from rillet._src.compiler.lowering.indexing import checked_rows, scattered
from rillet._src.compiler.segments import ENTROPY
from rillet._src.compiler.slots import Slot, When
from rillet._src.compiler.values import LARGEST_TRAINED, SMALLEST_TRAINED, Stored, UnsupportedError, Value
from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.ops import streams
from rillet._src.ops import variables as variable_ops

if TYPE_CHECKING:
    from rillet._src.compiler.specialisation import Specialiser

# Stateful ops that change nothing that the program can see.
READERS = variable_ops.READERS | {"LookupTableFindV2", "_LookupTableFindSome", "LookupTableSizeV2"}
READERS |= {"_FreshKeyCounter", "_NextKeyCounter"}
_WORLD, _SOME_RESOURCE, _EACH_RESOURCE = "world", "some resource", "each resource"


class Effects:
    """Lets an effect run ahead of an earlier one only if the two share nothing."""

    def __init__(self, specialiser: Specialiser) -> None:
        self.specialiser = specialiser
        self.seen: set[tuple[Any, When, bool]] = set()  # What was touched, when, and whether it was written.

    def _touched(self, op: Op, inputs: list[Slot]) -> list[Any]:
        found = [self.specialiser.resource_of(slot) for slot in inputs if slot.dtype is dtypes.resource]
        resources = [_SOME_RESOURCE if register is None else register for register in found]
        return resources if resources and not op.holds_objects else [*resources, _WORLD]

    def note(self, op: Op, inputs: list[Slot], when: When) -> None:
        if op.stateful:
            touched = self._touched(op, inputs)
            for key in touched + ([] if touched == [_WORLD] else [_EACH_RESOURCE]):
                entry = key, when, op.name not in READERS
                if entry not in self.seen:
                    self.specialiser.change(partial(self.seen.add, entry), partial(self.seen.remove, entry))

    def allow(self, op: Op, inputs: list[Slot], when: When) -> bool:
        # An op that its inputs can make fail must not overtake a write, which the failure would then lose.
        may_fail = when is When.EARLY and not all(slot.when is When.CONSTANT for slot in inputs)
        if may_fail and self.specialiser.variables.any_written:
            return False
        if not op.stateful:
            return True
        writes = op.name not in READERS
        resources = [key for key in self._touched(op, inputs) if key is not _WORLD]
        rivals = resources + ([_EACH_RESOURCE if _SOME_RESOURCE in resources else _SOME_RESOURCE] if resources else [])
        other = When.NATIVE if when is When.EARLY else When.EARLY
        for time in When.LATER, other:
            if any((key, time, True) in self.seen or (writes and (key, time, False) in self.seen) for key in rivals):
                return False
        # A write waits for earlier assertions. Early ops come before all native code anyway.
        return not writes or not any((_WORLD, time, True) in self.seen for time in {When.LATER, other} - {When.EARLY})


def _written(register: int) -> str:
    return f"{register} is written"


class Variables:
    """By the first register that holds each."""

    def __init__(self, specialiser: Specialiser) -> None:
        self.specialiser = specialiser
        self.initial: dict[int, Stored] = {}
        self.written: dict[int, Value] = {}

    def find(self, handle: Slot, dtype: DType) -> int:
        specialiser = self.specialiser
        register, contents = specialiser.resource_of(handle), handle.spec.contents
        if (
            register is None
            or contents is None
            or contents.dtype is not dtype
            or dtype not in specialiser.native_dtypes
        ):
            raise UnsupportedError
        if register not in self.initial:
            self.initial[register] = specialiser.stored(contents.shape, dtype, "weight", register)
            self.initial[register].is_trained = _written(register) in specialiser.equalities
        return register

    @property
    def any_written(self) -> bool:
        return bool(self.written.keys() - {ENTROPY})

    def read(self, register: int) -> Value:
        return self.written.get(register) or self.initial[register]

    def write(self, register: int, value: Value) -> None:
        before, initial = self.written.get(register), self.initial[register]
        is_matrix = len(initial.shape) == 2 and type(initial.count) is int
        if is_matrix and SMALLEST_TRAINED <= initial.count <= LARGEST_TRAINED and not initial.is_trained:
            self.specialiser.assumptions.equalities[_written(register)] = 1  # For the next walk.
        undo = partial(self.written.__setitem__, register, before) if before else partial(self.written.pop, register)
        self.specialiser.change(partial(self.written.__setitem__, register, value), undo)


def _read(specialiser: Specialiser, op: Op, inputs: list[Slot], attrs: Attrs) -> list[Slot]:
    variables = specialiser.variables
    value = variables.read(variables.find(inputs[0], attrs["dtype"]))

    def read() -> list[Slot]:
        outputs = [specialiser.holding(value)]
        specialiser.record(op, attrs, inputs, outputs, When.NATIVE)
        return outputs

    return specialiser.once((inputs[0].register, value), read)


def _write(specialiser: Specialiser, op: Op, inputs: list[Slot], attrs: Attrs) -> list[Slot]:
    variables = specialiser.variables
    op.output_specs([slot.spec for slot in inputs], attrs)
    register = variables.find(inputs[0], inputs[-1].dtype)
    old, new = variables.read(register), inputs[-1].native
    if op.name != "AssignVariableOp":
        indices = inputs[1].native
        if not old.shape or (new.shape and not values.same_shape(new.shape, indices.shape + old.shape[1:])):
            raise UnsupportedError
        # One check serves a variable and its slots. A second would come after the first write, which then needs a copy.
        [checked] = specialiser.once(
            ("rows", indices, old.shape[0]), lambda: [specialiser.holding(checked_rows(indices, old.shape[0]))]
        )
        new = scattered(old, indices, new, op.name == "ResourceScatterAdd", checked=checked.native)
    elif not values.same_shape(old.shape, new.shape):
        raise UnsupportedError
    variables.write(register, new)
    specialiser.record(op, attrs, inputs, [], When.NATIVE)
    return []


def _assert(specialiser: Specialiser, op: Op, inputs: list[Slot], attrs: Attrs) -> list[Slot]:
    op.output_specs([slot.spec for slot in inputs], attrs)
    condition = inputs[0]
    if condition.when is not When.CONSTANT or not condition.known:
        require = lambda holds: values.apply("require", holds, holds)  # noqa: E731
        specialiser.check(
            values.pointwise(condition.native.shape, dtypes.bool_, require, condition.native, fallible=True)
        )
        specialiser.record(op, attrs, inputs, [], When.NATIVE)
    return []


def _fresh_key(specialiser: Specialiser, op: Op, inputs: list[Slot], attrs: Attrs) -> list[Slot]:
    """Each draw takes the call's random key and the next counter, which loops carry as they do a variable."""
    variables = specialiser.variables
    if ENTROPY not in variables.initial:
        variables.initial[ENTROPY] = specialiser.stored((2,), dtypes.uint64, "input", ENTROPY)
    words, second = variables.read(ENTROPY), values.of_index((2,), lambda index: index[0], dtypes.uint64)
    variables.write(ENTROPY, values.pointwise((2,), dtypes.uint64, partial(values.apply, "AddV2"), words, second))
    counter = values.pointwise((2,), dtypes.uint64, partial(values.apply, "Mul"), words, second)
    outputs = [specialiser.holding(value) for value in (values.sliced(words, [(0, 1, 1)]), counter)]
    specialiser.record(op, attrs, inputs, outputs, When.NATIVE)
    return outputs


def _next_key(specialiser: Specialiser, op: Op, inputs: list[Slot], attrs: Attrs) -> list[Slot]:
    """A seeded draw whose length follows from sizes gets its place in the stream just before the call."""
    count: Any = inputs[0]
    if values.current_region.get() is not specialiser.main or not count.is_known:
        raise UnsupportedError
    seed, seed2 = attrs["seed"], attrs["seed2"]
    draw = streams.name_of(attrs["user"], seed, seed2), count.known.item() * attrs["stride"]
    key, high = (values.filled((1,), number % 2**64, dtypes.uint64) for number in (seed, seed2))
    counter = values.concatenated([specialiser.stored((1,), dtypes.uint64, "draw", draw), high], 0, (2,))
    outputs = [specialiser.holding(value) for value in (key, counter)]
    specialiser.record(op, attrs, inputs, outputs, When.NATIVE)
    return outputs


RULES: dict[str, Callable[[Specialiser, Op, list[Slot], Attrs], list[Slot]]] = {
    "ReadVariableOp": _read,
    "AssignVariableOp": _write,
    "ResourceScatterAdd": _write,
    "ResourceScatterUpdate": _write,
    "Assert": _assert,
    "_FreshKeyCounter": _fresh_key,
    "_NextKeyCounter": _next_key,
}
