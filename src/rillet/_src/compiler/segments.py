"""Programs as lists of instructions over numbered registers, before and after specialisation.

A function runs as a chain of stages. Each is either native or on the host, and leaves a smaller segment for the next,
which is specialised only once the shapes that it starts from are known.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from rillet._src.compiler.formulas import Formulas
from rillet._src.compiler.symbols import SMALLEST_SYMBOL
from rillet._src.core.cell import Cell
from rillet._src.core.dtypes import INDICES, DType, bool_
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import UNKNOWN, Array

Registers: TypeAlias = dict[int, Array]
ENTROPY = -1  # A register that holds two new random words on each call.
EXACT = frozenset([*INDICES, bool_])  # On these, NumPy and native code give the same bits.
Pattern: TypeAlias = tuple[int | str, ...]  # Numbers, or the names of symbols.


class Instruction(NamedTuple):
    op: Op
    attrs: Attrs
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    on_host: bool = False  # It must not be made native.
    node: str = ""


class Input(NamedTuple):
    dtype: DType
    bound: bool = False  # It is the same on every call.
    shape: tuple[int | None, ...] | None = None  # Sizes to compile in as constants.


@dataclass
class Segment:
    inputs: dict[int, Input]
    constants: dict[int, tuple[Array, DType]]
    instructions: list[Instruction]
    results: list[int]
    registers: int  # All below this number are taken.


@dataclass
class Requirements:
    """What a stage assumes of the registers."""

    shapes: dict[int, Pattern] = field(default_factory=dict)
    values: dict[int, Pattern] = field(default_factory=dict)
    resources: dict[int, tuple[int, Any]] = field(default_factory=dict)  # The first register with it, and `describe`.
    conditions: Formulas = field(default_factory=lambda: Formulas([]))

    def match(self, registers: Mapping[int, Array]) -> dict[str, int] | None:
        """The symbols' values, if the registers meet every assumption."""
        sizes: dict[str, int] = {}
        for register, pattern in self.shapes.items():
            if not _bind(pattern, registers[register].shape, sizes):
                return None
        for register, pattern in self.values.items():
            if not _bind(pattern, registers[register].ravel().tolist(), sizes):
                return None
        firsts: dict[Any, int] = {}
        for register, wanted in self.resources.items():
            resource = registers[register][()]
            if (firsts.setdefault(identify(resource), register), describe(resource)) != wanted:
                return None
        return None if self.conditions.evaluate(sizes) is None else sizes


def describe(resource: Any) -> tuple[DType, tuple[int, ...]] | None:
    """The dtype and shape of a variable that native code can hold: an initialized one, whose shape is fixed."""
    if not isinstance(resource, Cell) or resource.array is None or resource.contents.dims is None:
        return None
    return (
        None
        if any(size is UNKNOWN for size in resource.contents.dims)
        else (resource.contents.dtype, resource.array.shape)
    )


def identify(resource: Any) -> Any:
    """Variables are told apart. Other resources of one kind count as one, so a new iterator needs no new plan."""
    return id(resource) if type(resource) is Cell else type(resource)


def _bind(pattern: Pattern, numbers: Any, sizes: dict[str, int]) -> bool:
    if len(pattern) != len(numbers):
        return False
    for wanted, number in zip(pattern, numbers):
        if isinstance(wanted, str):
            if number < SMALLEST_SYMBOL or sizes.setdefault(wanted, number) != number:
                return False
        elif wanted != number:
            return False
    return True


@dataclass
class Stage:
    requirements: Requirements
    constants: Registers
    instructions: list[Instruction]  # A native stage runs these only to explain a failure.
    rest: Segment
    program: Any = None  # For a native stage, its `Program`, until a back end replaces that with machine code.
