"""Splits a specialised segment into the stage that runs now and the segment that is left."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rillet._src.compiler.flattening import Flattener, ops_in
from rillet._src.compiler.formulas import Formulas
from rillet._src.compiler.hosting import host_stage, is_host
from rillet._src.compiler.kernels import Buffer, Region
from rillet._src.compiler.scheduling import schedule
from rillet._src.compiler.segments import ENTROPY, Input, Instruction, Segment, Stage
from rillet._src.compiler.slots import Call, Slot, When
from rillet._src.compiler.specialisation import Specialiser
from rillet._src.compiler.state import READERS
from rillet._src.compiler.symbols import Index
from rillet._src.compiler.values import DenseList
from rillet._src.core.dtypes import DType
from rillet._src.core.specs import Array

_NEW_LISTS = ("TensorListReserve", "TensorListFromTensor")


class Output(NamedTuple):
    buffer: Buffer
    shape: Index
    is_list: bool


class Program(NamedTuple):
    """A native stage's kernels. The parent of `main` prepares its weights."""

    main: Region
    outputs: list[Output]


def next_stage(segment: Segment, registers: Mapping[int, Array], native_dtypes: Collection[DType]) -> Stage:
    if any(instruction.op.name.endswith("PartitionedCall") for instruction in segment.instructions):
        segment = _flattened(segment)
    return host_stage(segment) or _specialised(segment, registers, native_dtypes)


def _flattened(segment: Segment) -> Segment:
    """A segment with no calls, if it has host ops."""
    ops = list(ops_in(((each.op, each.attrs) for each in segment.instructions), set()))
    if not any(is_host(*pair) for pair in ops):
        return segment
    names = {op.name for op, _ in ops}
    walker = Flattener(segment)
    # Training needs the sparse tensors for its gradients, and would copy a whole embedding to show it to the host.
    if names & {"Where", "Unique"} and not any(name.startswith(("Assign", "Resource")) for name in names - READERS):
        from rillet._src.compiler.compaction import Compactor

        walker = Compactor(segment)
    results = walker.run()
    calls = _needed(walker.calls, results)
    used = [*results, *(slot for call in calls for slot in call.inputs)]
    constants: Any = {slot.register: (slot.known, slot.dtype) for slot in used if slot.when is When.CONSTANT}
    registers = [slot.register for slot in results]
    return Segment(segment.inputs, constants, _instructions(calls), registers, walker.next_register)


def _specialised(segment: Segment, registers: Mapping[int, Array], native_dtypes: Collection[DType]) -> Stage:
    equalities: dict[str, int | str] = {}
    while True:
        # Sizes that turn out to be fixed, as by the weights, become constants in a second walk. That one also
        # knows which matrices are written after they are read.
        specialiser = Specialiser(segment, registers, native_dtypes, equalities)
        results = specialiser.run()
        if not specialiser.assumptions.equalities:
            break
        equalities |= specialiser.assumptions.equalities
    calls = _needed(specialiser.calls, results)
    is_early = any(call.when is When.EARLY for call in calls)
    later = [call for call in calls if call.when is not When.EARLY] if is_early else _later(specialiser, calls, results)
    made_later = {slot for call in later for slot in call.outputs}
    passed = [
        slot
        for slot in dict.fromkeys([*results, *(s for call in later for s in call.inputs)])
        if slot not in made_later
    ]
    now = _needed([call for call in calls if call.when is (When.EARLY if is_early else When.NATIVE)], passed)
    if later and not now:
        _unblock(later, results)
    bound = {register for register, given in segment.inputs.items() if given.bound}
    rest = Segment(
        {slot.register: _as_input(slot, slot.register in bound) for slot in passed if slot.when is not When.CONSTANT},
        {
            slot.register: (slot.known, slot.dtype)
            for slot in passed
            if slot.when is When.CONSTANT and slot.known is not None
        },
        _instructions(later),
        [slot.register for slot in results],
        specialiser.next_register,
    )
    constants = {
        s.register: s.known for call in now for s in call.inputs if s.when is When.CONSTANT and s.known is not None
    }
    specialiser.requirements.conditions = Formulas([], specialiser.assumptions.conditions)
    stage = Stage(specialiser.requirements, constants, _instructions(now), rest)
    if now and not is_early:
        stage.program = _program(specialiser, [slot for slot in passed if slot.when is When.NATIVE])
    return stage


def _as_input(slot: Slot, bound: bool) -> Input:
    shape = None if slot.dims is None else tuple(size if type(size) is int and size > 1 else None for size in slot.dims)
    return Input(slot.dtype, bound, shape)


def _instructions(calls: Iterable[Call]) -> list[Instruction]:
    def registers(slots: Sequence[Slot]) -> tuple[int, ...]:
        return tuple(slot.register for slot in slots)

    return [Instruction(c.op, c.attrs, registers(c.inputs), registers(c.outputs), c.on_host, c.node) for c in calls]


def _needed(calls: Sequence[Call], results: Iterable[Slot]) -> list[Call]:
    wanted, kept = set(results), []
    for call in reversed(calls):
        if (call.op.stateful and call.op.name not in READERS) or not wanted.isdisjoint(call.outputs):
            kept.append(call)
            wanted.update(call.inputs)
    return kept[::-1]


def _later(specialiser: Specialiser, calls: Sequence[Call], results: Sequence[Slot]) -> list[Call]:
    """What a native stage leaves. Weights and new lists go with their users, so that those can be native too."""
    given, written = specialiser.segment.inputs, specialiser.variables.written
    movable: set[Call] = set()
    for call in calls:
        if call.when is When.NATIVE and not call.op.holds_objects:
            if call.op.name == "ReadVariableOp":
                is_fixed = specialiser.resource_of(call.inputs[0]) not in written
            else:
                is_fixed = not call.op.stateful and all(
                    slot.when is When.CONSTANT
                    or (slot.when is When.GIVEN and given[slot.register].bound)
                    or (slot.source in movable and not isinstance(slot.value, DenseList))
                    for slot in call.inputs
                )
            if is_fixed or call.op.name in _NEW_LISTS:
                movable.add(call)
    wanted = {slot for slot in results if isinstance(slot.value, DenseList)}
    later = []
    for call in reversed(calls):
        if call.when is When.LATER or (call in movable and not wanted.isdisjoint(call.outputs)):
            later.append(call)
            wanted.update(call.inputs)
    return later[::-1]


def _unblock(later: Sequence[Call], results: Sequence[Slot]) -> None:
    """When nothing can run natively, sends to the host the moved calls that the first others wait for."""
    ready = [c for c in later if c.when is When.LATER and all(slot.when is not When.LATER for slot in c.inputs)]
    wanted = {slot for call in ready for slot in call.inputs}.union(() if ready else results)
    sent = False
    for call in reversed(later):
        if call.when is When.NATIVE and not wanted.isdisjoint(call.outputs):
            call.on_host = sent = True
            wanted.update(call.inputs)
    later[0].on_host |= not sent


def _program(specialiser: Specialiser, exported: Sequence[Slot]) -> Program:
    main, variables = specialiser.main, specialiser.variables
    results, outputs = [], []
    for slot in exported:
        is_list = isinstance(slot.value, DenseList)
        value = slot.value.stacked if is_list else slot.value
        outputs.append(Output(Buffer(value.dtype, value.count, main, "output", slot.register), value.shape, is_list))
        results.append((value, outputs[-1].buffer))
    for register, value in variables.written.items():
        if register == ENTROPY:
            continue
        buffer = variables.initial[register].buffer
        buffer.kind, buffer.owner, buffer.varies_in = "state", main, main
        results.append((value, buffer))
    schedule(main, results, specialiser.checks)
    return Program(main, outputs)
