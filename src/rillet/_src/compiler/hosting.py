"""Finds a host stage without looking at shapes, so that it serves every call.

It also takes the light ops that lie between host ops. A native stage for those would cost more to enter than they do to
run, and would be planned again for each new size.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from rillet._src.compiler import state
from rillet._src.compiler.lowering import LOWERINGS
from rillet._src.compiler.segments import EXACT, Input, Instruction, Requirements, Segment, Stage
from rillet._src.core import dtypes
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.graph.size_values import SIZE_OPS

_MOVING = frozenset(
    "Shape Size Reshape ExpandDims Squeeze StridedSlice Slice GatherV2 Pack Unpack ConcatV2 Tile Fill".split()  # noqa: SIM905
)
_COUNTING = frozenset(
    """AddV2 Sub Mul Neg FloorDiv FloorMod Maximum Minimum Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd
    LogicalOr LogicalNot SelectV2 Cast Range BroadcastTo Sum Prod Max Min All Any""".split()  # noqa: SIM905
)
_LONGEST_CHAIN = 24  # Of light ops. A longer one gains from being fused.


def is_host(op: Op, attrs: Attrs) -> bool:
    """Whether an op runs on the host whatever its inputs are."""
    if op.composite or op.holds_objects or op.name in state.RULES:
        return False
    if op.name in LOWERINGS or op.name in SIZE_OPS:
        has_text = dtypes.string in (*attrs.input_dtypes, attrs.get("element_dtype"))
        return has_text and op.name not in ("Shape", "Size", "Rank")
    return op.name not in ("Identity", "IdentityN", "NoOp", "_AddVariants", "_ZerosLikeVariant")


def is_light(op: Op, attrs: Attrs) -> bool:
    """Whether NumPy is about as quick as native code, and gives the same bits."""
    if op.name in _COUNTING:
        return EXACT.issuperset(attrs.input_dtypes + attrs.output_dtypes)
    return op.name in _MOVING or op.name in ("Assert", "ReadVariableOp")


def _ready(segment: Segment) -> list[Instruction]:
    """The host ops and light ops that may run before all the others."""
    depths, ready = dict.fromkeys([*segment.inputs, *segment.constants], 0), []
    passed_effect = False
    for instruction in segment.instructions:
        op, attrs, inputs, outputs, on_host, _ = instruction
        writes = op.stateful and op.name not in state.READERS
        hosted = on_host or is_host(op, attrs)
        depth = max([depths.get(register, _LONGEST_CHAIN + 1) for register in inputs], default=0)
        if hosted and depth <= _LONGEST_CHAIN and not (writes and passed_effect):
            ready.append(instruction)
            depths.update(dict.fromkeys(outputs, 0))
            continue
        if not hosted and depth < _LONGEST_CHAIN and is_light(op, attrs):
            ready.append(instruction)  # It may yet be left for later.
            depths.update(dict.fromkeys(outputs, depth + 1))
        elif writes and (dtypes.resource in attrs.input_dtypes or not _only_asserts(op, attrs)):
            break  # What follows may read what this writes, or fail and so lose the write.
        passed_effect |= op.stateful
    return ready


def _only_asserts(op: Op, attrs: Attrs) -> bool:
    if op.name != "If":
        return op.name == "Assert"
    nodes = [*attrs["then_branch"].nodes, *attrs["else_branch"].nodes]
    return all(node.type == "Assert" for node in nodes if node.definition.stateful)


def _feeding(instructions: Sequence[Instruction], chosen: Collection[int]) -> list[Instruction]:
    """Those whose ids are chosen, and those that they need."""
    wanted: set[int] = set()
    kept = []
    for instruction in reversed(instructions):
        if id(instruction) in chosen or not wanted.isdisjoint(instruction.outputs):
            kept.append(instruction)
            wanted.update(instruction.inputs)
    return kept[::-1]


def _read_by(instructions: Iterable[Instruction]) -> dict[int, None]:
    return dict.fromkeys(register for instruction in instructions for register in instruction.inputs)


def host_stage(segment: Segment) -> Stage | None:
    ready = _ready(segment)
    hosted = {id(each) for each in ready if each.on_host or is_host(each.op, each.attrs)}
    if not hosted:
        return None
    now = ready if len(ready) == len(segment.instructions) else _feeding(ready, hosted)
    taken = set(map(id, now))
    wanted = _read_by(each for each in segment.instructions if id(each) not in taken)
    # Native code reads a variable for itself, since it then packs the weights only once.
    reads = [each for each in now if each.op.name == "ReadVariableOp" and not each.on_host]
    taken -= {id(each) for each in reads if each.outputs[0] in wanted}
    later = [each for each in segment.instructions if id(each) not in taken]
    made = {
        register: Input(dtype)
        for each in now
        if id(each) in taken
        for register, dtype in zip(each.outputs, each.attrs.output_dtypes)
    }
    known, passed = segment.inputs | made, _read_by(later) | dict.fromkeys(segment.results)
    rest = replace(
        segment,
        inputs={register: known[register] for register in passed if register in known},
        constants={register: segment.constants[register] for register in passed if register in segment.constants},
        instructions=later,
    )
    constants = {
        register: segment.constants[register][0] for register in _read_by(now) if register in segment.constants
    }
    return Stage(Requirements(), constants, now, rest)
