"""Specialises a segment to its inputs: inlines calls, expands composites, folds sizes and constants, and lowers.

One walk does it all. What cannot be native now is marked for the host or for a later stage.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from rillet._src.compiler import control, state, values
from rillet._src.compiler.kernels import Buffer, Region
from rillet._src.compiler.lowering import LOWERINGS
from rillet._src.compiler.segments import Requirements, Segment, describe, identify
from rillet._src.compiler.slots import Call, Slot, When, of_sizes, uniform
from rillet._src.compiler.symbols import SMALLEST_SYMBOL, Assumptions, Integer, parity_of, size_symbol
from rillet._src.compiler.values import DenseList, Stored, UnsupportedError, Value, current_region
from rillet._src.core import dtypes, limits
from rillet._src.core.context import Context, using
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import OpError
from rillet._src.core.kernels import run_checked
from rillet._src.core.op import Op
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.signature import Attrs, regroup
from rillet._src.core.specs import UNKNOWN, Array, Spec, product
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.graph import size_values
from rillet._src.graph.inference import infer

_ALIASES = ("Identity", "IdentityN", "StopGradient")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_GROWING = ("BroadcastTo", "Fill", "Range", "Tile")
_LARGEST_FOLDED = 1024  # Larger results of core ops are computed natively, once, when the weights are prepared.
_DEEPEST_DEMAND = 60
_FEW_CHANNELS = 4  # A last axis this short is compiled in, since vectors must then run along another.
# Any of these sends an op to the host, which raises the error again if it is one, with the real shapes and values.
_REFUSALS = (UnsupportedError, NotStaticError, OpError, ZeroDivisionError)


class Specialiser(Context):
    def __init__(self, segment: Segment, registers: Mapping[int, Array], native_dtypes: Collection[DType],
                 equalities: Mapping[str, int | str]) -> None:  # fmt: skip
        self.segment, self.registers, self.native_dtypes, self.equalities = (
            segment,
            registers,
            native_dtypes,
            equalities,
        )
        self.assumptions, self.requirements = Assumptions(), Requirements()
        self.main = Region(Region(None))
        self.calls: list[Call] = []
        self.checks: list[Value] = []
        self.effects = state.Effects(self)
        self.variables = state.Variables(self)
        self.demanding = False  # Whether a rule that asks for a value may specialise the stage on its inputs' values.
        self.next_register = segment.registers
        self._merged: dict[Any, list[Slot]] = {}
        self._first_registers: dict[Any, int] = {}
        self._journal: list[Callable[[], Any]] = []
        self._composites = self._demands = 0

    def run(self) -> list[Slot]:
        segment = self.segment
        slots = {register: Slot(self, register, given.dtype, When.GIVEN) for register, given in segment.inputs.items()}
        slots.update({register: self.constant(*constant) for register, constant in segment.constants.items()})
        with self.assumptions.collecting(), values.within(self.main), using(self):
            for op, attrs, inputs, outputs, on_host, node in segment.instructions:
                values.current_node.set(node)
                slots.update(zip(outputs, self.apply(op, [slots[register] for register in inputs], attrs, on_host)))
        return [slots[register] for register in segment.results]

    # The context, for composites' bodies.

    def execute(self, op: Op, inputs: Sequence[Any], attrs: Attrs, name: str | None) -> list[Tensor]:
        return list(self.apply(op, [self.own(tensor) for tensor in inputs], attrs))

    def own(self, tensor: Any) -> Slot:
        return self.constant(tensor.array, tensor.dtype) if isinstance(tensor, EagerTensor) else tensor

    def constant(self, array: Array, dtype: DType, name: str | None = None) -> Slot:
        key = None
        if array.size <= 16 and (array.dtype != object or dtype is dtypes.string):
            key = dtype, array.shape, tuple(array.flat) if dtype is dtypes.string else array.tobytes()
        if key not in self._merged:
            slot = self.slot(dtype, When.CONSTANT, array.shape)
            slot.known = array
            if key is None:
                return slot
            self._merged[key] = [slot]
        return self._merged[key][0]

    def slot(self, dtype: DType, when: When, dims: Any = None) -> Slot:
        self.next_register += 1
        return Slot(self, self.next_register - 1, dtype.base_dtype, when, dims)

    def holding(self, value: Value | DenseList) -> Slot:
        if isinstance(value, DenseList):
            slot = self.slot(dtypes.variant, When.NATIVE, ())
        else:
            slot = self.slot(value.dtype, When.NATIVE, [values.unnamed(size) for size in value.shape])
        slot.value = value
        return slot

    # Taking back an attempt.

    def change(self, do: Callable[[], Any], undo: Callable[[], Any]) -> None:
        do()
        self._journal.append(undo)

    def mark(self) -> int:
        return len(self._journal)

    def rewind(self, mark: int) -> None:
        while len(self._journal) > mark:
            self._journal.pop()()

    def check(self, value: Value) -> None:
        """Has a value computed although nothing uses it, because it may fail."""
        self.change(partial(self.checks.append, value), self.checks.pop)

    # The walk.

    def inline(self, function: Any, inputs: Sequence[Slot]) -> list[Slot]:
        slots = dict(zip(map(id, function.inputs), inputs, strict=True))
        for node in function.nodes:
            values.current_node.set(node.name)
            outputs = self.apply(node.definition, [slots[id(tensor)] for tensor in node.inputs], node.attrs)
            slots.update(zip(map(id, node.outputs), outputs))
        return [slots[id(tensor)] for tensor in function.outputs]

    def apply(self, op: Op, inputs: list[Slot], attrs: Attrs, on_host: bool = False) -> list[Slot]:
        if op.name == "Const":
            return [self.constant(attrs["value"].array, attrs["dtype"])]
        if op.name in _ALIASES or op.name == "NoOp":
            return inputs
        if op.name in _CALLS:
            return self.inline(attrs["f"], inputs)
        if op.stateful or op.holds_objects:
            return self._place(op, inputs, attrs, on_host)
        key = (op, on_host, *[slot.register for slot in inputs], *attrs.items())
        return self.once(key, partial(self._place, op, inputs, attrs, on_host))

    def once(self, key: Any, compute: Callable[[], list[Slot]]) -> list[Slot]:
        """Merges repeats of a computation, within this region and those around it."""
        path = current_region.get().path
        for region in path:
            if (region, key) in self._merged:
                return self._merged[region, key]
        outputs = compute()
        entry = (path[-1], key)
        self.change(partial(self._merged.__setitem__, entry, outputs), partial(self._merged.pop, entry, None))
        return outputs

    def _place(self, op: Op, inputs: list[Slot], attrs: Attrs, on_host: bool) -> list[Slot]:
        if not on_host and all(slot.when is not When.LATER and self._is_shaped(slot) for slot in inputs):
            for demanding in (False, True):
                mark = self.mark()
                try:
                    with self._asking(demanding):
                        return self._expand(op, inputs, attrs) if op.composite else self._lower(op, inputs, attrs)
                except _REFUSALS as refusal:
                    self.rewind(mark)
                    if not isinstance(refusal, NotStaticError):
                        break
        if current_region.get() is not self.main:
            raise UnsupportedError
        early = all(slot.when in (When.CONSTANT, When.GIVEN, When.EARLY) for slot in inputs)
        # A core op that only waits for a shape from the host does better in the next native stage.
        waits = not on_host and not all(map(self._is_shaped, inputs)) and self._may_be_native(op, attrs)
        when = When.EARLY if early and not waits and self.effects.allow(op, inputs, When.EARLY) else When.LATER
        outputs = [self.slot(dtype, when) for dtype in attrs.output_dtypes]
        # A composite's body needs ranks. So does all that follows a random key, which then can be drawn up front.
        if self._composites or (when is When.EARLY and all(slot.when is When.CONSTANT for slot in inputs)):
            with self._asking(False):
                for slot, spec in zip(outputs, infer(op, [slot.spec for slot in inputs], attrs)):
                    slot.dims = spec.dims
        self.record(op, attrs, inputs, outputs, when, on_host)
        return outputs

    def _may_be_native(self, op: Op, attrs: Attrs) -> bool:
        is_numeric = all(dtype in self.native_dtypes or dtype is dtypes.resource for dtype in attrs.input_dtypes)
        return op.composite or op.holds_objects or (op.name in LOWERINGS and is_numeric) or op.name in state.RULES

    def _is_shaped(self, slot: Slot) -> bool:
        return slot.when is not When.EARLY or (slot.dims is not None and all(type(size) is int for size in slot.dims))

    def record(
        self, op: Op, attrs: Attrs, inputs: list[Slot], outputs: list[Slot], when: When, on_host: bool = False
    ) -> None:
        call = Call(op, attrs, inputs, outputs, when, on_host, values.current_node.get())
        for slot in outputs:
            slot.source = call
        self.effects.note(op, inputs, when)
        if current_region.get() is self.main:
            self.change(partial(self.calls.append, call), self.calls.pop)

    @contextmanager
    def _asking(self, demanding: bool) -> Iterator[None]:
        before, self.demanding = self.demanding, demanding
        try:
            yield
        finally:
            self.demanding = before

    def _expand(self, op: Op, inputs: list[Slot], attrs: Attrs) -> list[Slot]:
        self._composites += 1
        try:
            if op.shape_rule:
                op.output_specs([slot.spec for slot in inputs], attrs)
            return [self.own(output) for output in op.expand(inputs, attrs)]
        finally:
            self._composites -= 1

    def _lower(self, op: Op, inputs: list[Slot], attrs: Attrs) -> list[Slot]:
        if op.name in control.RULES or op.name in state.RULES:
            if not self.effects.allow(op, inputs, When.NATIVE):
                raise UnsupportedError
            return (control.RULES.get(op.name) or state.RULES[op.name])(self, op, inputs, attrs)
        if op.stateful or op.holds_objects:
            raise UnsupportedError
        is_list = op.name.startswith("TensorList") or op.name in ("_AddVariants", "_ZerosLikeVariant")
        is_constant = not is_list and all(slot.when is When.CONSTANT for slot in inputs)
        is_numeric = all(dtype in self.native_dtypes for dtype in attrs.input_dtypes + attrs.output_dtypes)
        if not ((op.name in LOWERINGS and (is_numeric or is_list)) or op.name in size_values.SHAPE_OPS):
            if is_constant:
                return self._fold(op, inputs, attrs)
            if op.name not in size_values.SIZE_OPS or not is_numeric:
                raise UnsupportedError
        if is_list:
            return self._lower_list(op, inputs, attrs)
        specs = op.output_specs([slot.spec for slot in inputs], attrs)
        if any(size is UNKNOWN for spec in specs for size in spec.shape):
            raise NotStaticError("This shape comes from data.")
        for spec in specs:
            spec.dims = tuple(map(values.classified, spec.shape))
            # Each look at a symbol costs a condition, so only ops that make size from nothing pay for one.
            if op.name in _GROWING or all(type(size) is int for size in spec.shape):
                limits.check_size(spec.shape, op.name)
        if is_constant and all(product(spec.shape) <= _LARGEST_FOLDED for spec in specs):
            return self._fold(op, inputs, attrs)
        outputs = [self.slot(spec.dtype, When.NATIVE, spec.dims) for spec in specs]
        self._evaluate(op, inputs, attrs, outputs)
        if outputs and all(slot.is_known for slot in outputs):
            known: list[Any] = [slot.known for slot in outputs]
            if all(array.dtype != object for array in known):
                return [self.constant(array, slot.dtype) for array, slot in zip(known, outputs)]
            results: Any = [of_sizes(array, slot.dtype) for array, slot in zip(known, outputs)]
        elif all(any(values.is_number(size, 0) for size in spec.shape) for spec in specs):
            results = [values.filled(spec.shape, 0, spec.dtype) for spec in specs]
        elif op.name not in LOWERINGS:
            raise NotStaticError("These sizes come from data.")
        else:
            results = LOWERINGS[op.name](specs[0], *regroup(op.signature.inputs, inputs, attrs), **attrs.keywords)
        for slot, value in zip(outputs, results if isinstance(results, list) else [results]):
            slot.value = values.restated(value, slot.spec.shape)
        self.record(op, attrs, inputs, outputs, When.NATIVE)
        return outputs

    def _lower_list(self, op: Op, inputs: list[Slot], attrs: Attrs) -> list[Slot]:
        if attrs.get("element_dtype", dtypes.int32) not in self.native_dtypes:
            raise UnsupportedError
        output = self.holding(LOWERINGS[op.name](None, *inputs, **attrs.keywords))
        if op.name == "TensorListLength":
            output.known = np.array(inputs[0].native.length, object)
        self.record(op, attrs, inputs, [output], When.NATIVE)
        return [output]

    def _fold(self, op: Op, inputs: list[Slot], attrs: Attrs) -> list[Slot]:
        arrays: list[Any] = [slot.known for slot in inputs]
        if any(dtype in (dtypes.resource, dtypes.variant) for dtype in attrs.output_dtypes):
            raise UnsupportedError
        return list(map(self.constant, run_checked(op, attrs, arrays), attrs.output_dtypes))

    def _evaluate(self, op: Op, inputs: list[Slot], attrs: Attrs, outputs: list[Slot]) -> None:
        """Works out small integer results from what is known of the inputs."""
        if all((s.dtype.is_integer or s.dtype.is_bool) and size_values.is_small(s.spec) for s in outputs):
            for slot, known in zip(outputs, size_values.evaluate(op, [slot.spec for slot in inputs], attrs) or ()):
                slot.known = known

    # What is given.

    def _pattern(self, prefix: str, numbers: Sequence[int], fixed: Sequence[Any]) -> tuple[tuple[Any, ...], list[Any]]:
        pattern: list[Any] = []
        for axis, (number, is_fixed) in enumerate(zip(numbers, fixed)):
            name: int | str = number if is_fixed or number < SMALLEST_SYMBOL else f"{prefix}_{axis}"
            while name in self.equalities:
                name = self.equalities[str(name)]
            pattern.append(name)
        return tuple(pattern), [self._symbol(p, n) if isinstance(p, str) else p for p, n in zip(pattern, numbers)]

    def _symbol(self, name: str, hint: int) -> Integer:
        size = size_symbol(name, hint)
        return size // 2 * 2 if parity_of(name) in self.equalities and size % 2 == 0 else size

    def inspect(self, slot: Slot) -> Spec | None:
        """Makes a given tensor's shape part of the stage's requirements. Returns what it holds, if it is a variable."""
        array, given = self.registers[slot.register], self.segment.inputs[slot.register]
        if slot.dims is None:
            declared = given.shape if given.shape and len(given.shape) == array.ndim else (None,) * array.ndim
            fixed = [given.bound or size is not None for size in declared]
            has_channels = array.ndim > 1 and (slot.dtype.is_floating or slot.dtype is dtypes.uint8)
            if has_channels and array.shape[-1] <= _FEW_CHANNELS:
                fixed[-1] = True
            self.requirements.shapes[slot.register], dims = self._pattern(f"s{slot.register}", array.shape, fixed)
            slot.dims = tuple(dims)
            if has_channels and not fixed[-1]:
                self.assumptions.require(dims[-1] - _FEW_CHANNELS - 1)
            if slot.dtype is dtypes.resource and not dims:
                first = self._first_registers.setdefault(identify(array[()]), slot.register)
                self.requirements.resources[slot.register] = first, describe(array[()])
        _, held = self.requirements.resources.get(slot.register, (0, None))
        return held and Spec(*held)

    def resource_of(self, slot: Slot) -> int | None:
        """The first register that holds the same resource, if that is known."""
        if slot.when is When.GIVEN:
            self.inspect(slot)
        return self.requirements.resources.get(slot.register, (None,))[0]

    def demand(self, slot: Slot) -> None:
        """Makes a small integer tensor known, in terms of the given values that it comes from."""
        if slot.is_known or slot.was_demanded or self._demands > _DEEPEST_DEMAND:
            return
        slot.was_demanded = True
        if slot.when is When.GIVEN and (slot.dtype.is_integer or slot.dtype.is_bool):
            array = self.registers[slot.register]
            if array.size <= size_values.MOST_ELEMENTS:
                slot.dims = tuple(map(int, slot.spec.shape))
                numbers = array.ravel().tolist()
                pattern, sizes = self._pattern(f"v{slot.register}", numbers, [False] * len(numbers))
                self.requirements.values[slot.register] = pattern
                symbolic = any(isinstance(entry, str) for entry in pattern)
                slot.known = np.array(sizes, object).reshape(array.shape) if symbolic else array.copy()
        elif slot.when is When.NATIVE and slot.source and slot.source.op.name in LOWERINGS:
            self._demands += 1
            try:
                self._evaluate(slot.source.op, slot.source.inputs, slot.source.attrs, slot.source.outputs)
            finally:
                self._demands -= 1

    def leaf(self, slot: Slot) -> Value:
        """The value of a tensor that native code does not compute."""
        if slot.dtype not in self.native_dtypes:
            raise UnsupportedError
        shape = slot.spec.shape
        with values.within(self.main):
            if slot.when is When.CONSTANT:
                array: Any = slot.known
                return uniform(array, slot.dtype) or self.stored(shape, slot.dtype, "constant", array)
            bound = slot.when is When.GIVEN and self.segment.inputs[slot.register].bound
            return self.stored(shape, slot.dtype, "bound" if bound else "input", slot.register)

    def stored(self, shape: Any, dtype: DType, kind: str, key: Any) -> Stored:
        region = self.main if kind in ("input", "draw") else self.main.path[0]
        with values.within(self.main):
            return Stored(shape, Buffer(dtype, product([values.extent(size) for size in shape]), region, kind, key))
