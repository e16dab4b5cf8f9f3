"""Turns a stage's instructions into one Python function, since a loop over them would cost as much as they do."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rillet._src.backends.cpu import timeline
from rillet._src.compiler.segments import EXACT, Instruction, Registers
from rillet._src.core.errors import OpError
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array
from rillet._src.runtime import native_kernels
from rillet._src.runtime.large_ops import stage_runner

# A shape rule takes 15 us, and sizes may be new on every call. These kernels fail, changing nothing, on all sizes that
# their rules refuse. So a rule need only pass once for each set of ranks, if the inputs at these places are constants.
_SELF_CHECKING: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(["StridedSlice", "Squeeze", "Pack", "SelectV2", "ReadVariableOp"], ()),
    **dict.fromkeys(["TensorListGetItem", "TensorListSetItem", "TensorArrayWriteV3", "TensorArrayReadV3"], ()),
    **dict.fromkeys(["HashTableV2", "LookupTableSizeV2", "StringLower"], ()),
    **dict.fromkeys(["ExpandDims", "ConcatV2"], (-1,)),
}
_REDUCTIONS = frozenset(["Sum", "Prod", "Max", "Min", "All", "Any"])


def _reshape(x: Array, shape: Array) -> Array | None:
    sizes = shape.tolist()
    return x.reshape(sizes) if x.size and shape.ndim == 1 and min(sizes, default=0) >= -1 else None


def _range(start: Array, limit: Array, delta: Array) -> Array | None:
    first, last = start.item(), limit.item()
    return np.arange(first, last, dtype=start.dtype) if delta.item() == 1 and 0 <= last - first < 2**31 else None


# The same holds for these on integers, where NumPy has nothing to warn of.
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "AddV2": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative, "Maximum": np.maximum,
    "Minimum": np.minimum, "Equal": np.equal, "NotEqual": np.not_equal, "Less": np.less, "LessEqual": np.less_equal,
    "Greater": np.greater, "GreaterEqual": np.greater_equal, "LogicalAnd": np.logical_and, "LogicalOr": np.logical_or,
    "LogicalNot": np.logical_not, "Cast": np.asarray, "Range": _range,
}  # fmt: skip
_GUARDED: dict[str, Callable[..., Any]] = {
    "Reshape": _reshape,
    "Assert": lambda condition, *data: () if condition else None,
    "Shape": lambda x: x.shape if 0 < x.size < 2**31 else None,
    "Size": lambda x: x.size if x.size < 2**31 else None,
}


def _unchecked(op: Op, attrs: Attrs, constants: Sequence[Any]) -> Callable[..., Any] | None:
    """A function of the inputs that gives the op's one output. If it fails or gives `None`, the op runs with checks.

    `constants` has an array for each input that is one, and `None` for the others.
    """
    is_exact = EXACT.issuperset(attrs.input_dtypes + attrs.output_dtypes)
    if is_exact and op.name in _ON_INTEGERS:
        return _ON_INTEGERS[op.name]
    if op.name in _GUARDED:
        return _GUARDED[op.name]
    fixed = (1,) if is_exact and op.name in _REDUCTIONS else _SELF_CHECKING.get(op.name)
    if fixed is None or any(constants[place] is None for place in fixed):
        return None
    function = partial(op.function, **attrs.keywords)
    if op.name == "StridedSlice" and all(bound is not None and bound.ndim == 1 for bound in constants[1:]):
        with contextlib.suppress(OpError):
            key = function(np.s_, *constants[1:])
            return lambda x, begin, end, strides: x[key]
    if op.name == "Pack":
        return (lambda *values: values) if is_exact and not attrs["axis"] else lambda *values: function(values)
    return (lambda *inputs: function(inputs[:-1], inputs[-1])) if op.name == "ConcatV2" else function


def _checked(runner: Callable[..., list[Array]], passed: list[Any], ranks: Any, arrays: list[Array]) -> list[Array]:
    results, passed[0] = runner(arrays), ranks
    return results


def _lines(number: int, instruction: Instruction, constants: Mapping[int, Array], names: dict[str, Any]) -> list[str]:
    """The code for one instruction. What it refers to is added to `names`."""
    op, attrs, inputs, outputs, *_ = instruction
    arguments, results = (", ".join(f"r{register:d}" for register in group) for group in (inputs, outputs))
    runner = stage_runner(op, attrs)
    if op.name in native_kernels.CHECK_SIZES and native_kernels.covers(op, attrs):
        kernel, call = partial(native_kernels.kernel(op.name), attrs), f"kernel{number}({arguments})"
    else:
        kernel = _unchecked(op, attrs, [constants.get(register) for register in inputs])  # type: ignore[assignment]
        call = f"kernel{number}({arguments})"
        if outputs:
            call = f"(None if (found := {call}) is None else (asarray(found, dtype{number}),))"
    if kernel is None:
        names[f"run{number}"] = runner
        return [f"[{results}] = run{number}([{arguments}])"]
    passed: list[Any] = [None]
    names[f"run{number}"], names[f"passed{number}"] = partial(_checked, runner, passed), passed
    names[f"kernel{number}"], names[f"dtype{number}"] = kernel, outputs and attrs.output_dtypes[0].numpy
    ranks = ", ".join(f"r{register:d}.ndim" for register in inputs if register not in constants)
    return [
        f"try: found = {call} if ({ranks}) == passed{number}[0] else None",
        "except refusals: found = None",
        f"[{results}] = run{number}(({ranks}), [{arguments}]) if found is None else found",
    ]


def host_function(
    instructions: Sequence[Instruction], constants: Mapping[int, Array], kept: Collection[int], timed: bool = False
) -> Callable[[Registers], None]:
    """It reads its inputs from the registers, and puts there those of its results that are `kept`."""
    names: dict[str, Any] = {f"r{register:d}": array for register, array in constants.items()}
    names |= {"asarray": np.asarray, "refusals": (ValueError, IndexError, MemoryError, OpError), "timeline": timeline}
    made = [register for instruction in instructions for register in instruction.outputs]
    given = {register for instruction in instructions for register in instruction.inputs}.difference(made, constants)
    lines = [f"r{register:d} = registers[{register:d}]" for register in given]
    for number, instruction in enumerate(instructions):
        code = _lines(number, instruction, constants, names)
        if timed:
            names[f"label{number}"] = timeline.Label(f"host {instruction.op.name}", (instruction.node,))
            code = [f"with timeline.active.on_host(label{number}):", *(f" {line}" for line in code)]
        lines += code
    lines += [f"registers[{register:d}] = r{register:d}" for register in made if register in kept]
    # Only numbers of our own are in this text, and nothing that comes from a model.
    exec(compile("\n ".join(["def run(registers):", *lines, "pass"]), "<host stage>", "exec"), names)
    return names.pop("run")
