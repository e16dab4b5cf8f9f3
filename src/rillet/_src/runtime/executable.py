"""Runs a `Function` on arrays, stage by stage."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rillet._src.backends.cpu import timeline
from rillet._src.backends.cpu.calls import Binding, FailedError, StaleError, prepared_call
from rillet._src.compiler.segments import Registers, Stage, identify
from rillet._src.core import dtypes, limits
from rillet._src.core.cell import Cell
from rillet._src.core.errors import ResourceExhaustedError
from rillet._src.core.shapes import TensorShape
from rillet._src.core.sharing import Lock, cached_property
from rillet._src.core.specs import Array
from rillet._src.core.tensor import boxed
from rillet._src.graph.function import Function
from rillet._src.runtime.host_code import host_function
from rillet._src.runtime.stages import Variants, variants_of

_PLANS_KEPT = 256
_BINDINGS_KEPT = 16  # Besides one for each variant.

_planning = Lock()


class _Step:
    """A stage, with particular variables."""

    def __init__(self, stage: Stage, following: Variants, registers: Registers) -> None:
        self.stage, self.rest = stage, stage.rest
        self.next = _Runner(following) if stage.rest.instructions else None
        shapes = {register: held[1] for register, (_, held) in stage.requirements.resources.items() if held}
        self.binding = stage.program and Binding(stage.program, registers, shapes)
        resources = [registers[register][()] for register in stage.requirements.resources]
        self.cells = [resource for resource in resources if type(resource) is Cell]  # So that their ids stay theirs.
        made = [result.register for result in stage.program.results] if stage.program else []
        self.finished = [register for register in {*registers, *made} if register not in stage.rest.inputs]
        self.constants = {} if self.next else {register: array for register, (array, _) in stage.rest.constants.items()}

    @cached_property
    def on_host(self) -> Callable[[Registers], None]:
        return host_function(self.stage.instructions, self.stage.constants, self.rest.inputs)

    @cached_property
    def on_host_timed(self) -> Callable[[Registers], None]:
        return host_function(self.stage.instructions, self.stage.constants, self.rest.inputs, timed=True)

    def run(self, registers: Registers, call: Any) -> None:
        stage = self.stage
        if call:
            try:
                outputs = call(*[registers[register] for register in self.binding.inputs])
            except FailedError:
                # The reference kernels raise the exact error, after the effects that come before it.
                call = None
            else:
                for result, array in zip(stage.program.results, outputs):
                    registers[result.register] = _as_list(array, result.dtype) if result.is_list else array
        if not call:
            (self.on_host_timed if timeline.active else self.on_host)(registers)
        for register in self.finished:
            registers.pop(register, None)
        registers.update(self.constants)


def _as_list(stacked: Array, dtype: dtypes.DType) -> Array:
    from rillet._src.ops.list_values import TensorList

    return boxed(TensorList.from_stacked(stacked, dtype, TensorShape(None)))


class _Runner:
    """Runs the first stage of a segment. It remembers a plan for each set of shapes, values and variables."""

    def __init__(self, variants: Variants) -> None:
        self.variants = variants
        self.plans: dict[Any, tuple[_Step, Any]] = {}
        self.steps: dict[Any, _Step] = {}
        self.watched: tuple[list[int], ...] = [], [], [], []  # The registers that those depend on.

    def key(self, registers: Registers) -> tuple[Any, ...]:
        """It tells resources apart as `identify` does, but with no call of that for each of a loop's variables."""
        shapes, values, variables, others = self.watched
        key = tuple([registers[register].shape for register in shapes])
        if values or others:
            key += (*[registers[r].tobytes() for r in values], *[type(registers[r][()]) for r in others])
        return (*key, *[id(registers[r][()]) for r in variables]) if variables else key

    def plan(self, registers: Registers) -> tuple[_Step, Any]:
        found = self.plans.get(self.key(registers))
        if found:
            return found
        stage, following, sizes = self.variants.find(registers)
        with _planning:
            return self._add_plan(stage, following, sizes, registers)

    def _add_plan(self, stage: Stage, following: Variants, sizes: Any, registers: Registers) -> tuple[_Step, Any]:
        """Keys grow longer with `watched`, so one that another thread made from the old registers finds nothing."""
        given, wanted = self.variants.segment.inputs, stage.requirements
        variables = {register for register in wanted.resources if type(registers[register][()]) is Cell}
        shapes = wanted.shapes.keys() - variables  # Their handles are scalars.
        groups: Any = shapes, wanted.values, variables, wanted.resources.keys() - variables
        watched: Any = tuple(
            sorted({*old, *(r for r in new if not given[r].bound)}) for old, new in zip(self.watched, groups)
        )
        if watched != self.watched or len(self.plans) >= _PLANS_KEPT:
            self.plans, self.watched = {}, watched
        identity = id(stage), *[identify(registers[register][()]) for register in wanted.resources]
        if identity not in self.steps:
            if len(self.steps) >= _BINDINGS_KEPT + len(self.variants.stages):
                self.plans, self.steps = {}, {}
            self.steps[identity] = _Step(stage, following, registers)
        step = self.steps[identity]
        found = self.plans[self.key(registers)] = step, step.binding and prepared_call(step.binding, sizes)
        return found

    def run(self, registers: Registers, plan: tuple[_Step, Any] | None = None) -> _Step:
        while True:
            step, call = plan or self.plan(registers)
            try:
                step.run(registers, call)
                return step
            except StaleError:
                self.plans, plan = {}, None


class Executable:
    """A function, ready to call. `bound` fixes its last inputs, such as variable handles, for every call.

    Sizes that the function's inputs declare are compiled in, unless it is `polymorphic`: then one program serves every
    trace that differs only in those.
    """

    def __init__(self, function: Function, bound: Sequence[Array] = (), polymorphic: bool = False) -> None:
        self.function, self.polymorphic = function, polymorphic
        self.count = len(function.inputs) - len(bound)
        self.bound = dict(enumerate(bound, self.count))
        self._direct: dict[Any, Callable[..., list[Array]]] = {}  # By shapes, where one native call does it all.

    @cached_property
    def _runner(self) -> _Runner:
        return _Runner(variants_of(self.function, len(self.bound), self.polymorphic))

    def __call__(self, arrays: Sequence[Array], borrowed: bool = False) -> list[Array]:
        """`borrowed` arrays are the user's own: they may change later, and so may the results, which are then new."""
        shapes = arrays[0].shape if len(arrays) == 1 else tuple([array.shape for array in arrays])
        direct = self._direct.get(shapes)
        try:
            if direct:
                try:
                    return direct(*arrays)
                except (FailedError, StaleError):
                    self._direct = {}
            return self._run_stages(arrays, borrowed, shapes)
        except (MemoryError, OverflowError) as error:
            raise ResourceExhaustedError.of(f"{self.function.name}: out of memory: {error}") from None
        except RecursionError:
            raise limits.too_deep(self.function.name) from None

    def _run_stages(self, arrays: Sequence[Array], borrowed: bool, shapes: Any) -> list[Array]:
        assert len(arrays) == self.count
        registers = dict(enumerate(arrays)) | self.bound
        plan = self._runner.plan(registers)
        if self._add_direct(*plan, shapes):
            borrowed = False
        elif borrowed:
            registers.update((register, array.copy()) for register, array in enumerate(arrays))
        step = self._runner.run(registers, plan)
        while step.next:
            step = step.next.run(registers)
        results = [registers[register] for register in step.rest.results]
        return [array.copy() for array in results] if borrowed else results

    def _add_direct(self, step: _Step, call: Any, shapes: Any) -> bool:
        if not call or step.next or any(self._runner.watched[1:]):
            return False
        made, wanted = (
            [result.register for result in step.stage.program.results if not result.is_list],
            step.rest.results,
        )
        if made != wanted:
            return False
        inputs = step.binding.inputs
        if len(self._direct) >= _PLANS_KEPT:
            self._direct = {}
        if inputs == list(range(self.count)):
            self._direct[shapes] = call
        else:
            self._direct[shapes] = lambda *arrays: call(*[arrays[register] for register in inputs])
        return True

    def __getstate__(self) -> dict[str, Any]:
        return {**{key: value for key, value in vars(self).items() if key != "_runner"}, "_direct": {}}
