"""Finds the stage that suits a call: in memory, on disk, or by compiling it."""

from __future__ import annotations

import hashlib
import itertools
import weakref
from collections.abc import Iterator, Mapping

from rillet._src.backends.cpu import target
from rillet._src.compiler import cache
from rillet._src.compiler.fingerprints import Fingerprint
from rillet._src.compiler.segments import Input, Instruction, Segment, Stage
from rillet._src.core import garbage, monitoring
from rillet._src.core.errors import InternalError, invalid
from rillet._src.core.sharing import Lock
from rillet._src.core.specs import Array
from rillet._src.graph.function import Function
from rillet._src.graph.support import require_supported
from rillet._src.ops import calls

_VARIANTS_KEPT = 64
_MOST_TRIES = 4

_compiling = Lock()


def _count(source: str) -> None:
    monitoring.programs.get_cell("graphdef", source).increase_by(1)


class Variants:
    """The stages that one segment has been specialised to, each with the variants of what it leaves."""

    def __init__(self, segment: Segment, key: str | None, fingerprint: Fingerprint) -> None:
        self.segment, self.key, self.fingerprint = segment, key, fingerprint
        self.stages: list[tuple[Stage, Variants]] = []
        self._files = 0  # How many on disk have been read or written.

    def find(self, registers: Mapping[int, Array]) -> tuple[Stage, Variants, dict[str, int]]:
        """A stage, what follows it, and its symbols' values."""
        for register, given in self.segment.inputs.items():  # Native code would read past a narrower array.
            if registers[register].dtype != given.dtype.numpy:
                raise invalid(f"a tensor is declared as {given.dtype.name}, but holds {registers[register].dtype}.")
        known = self.stages
        for stage, following in known:
            if (sizes := stage.requirements.match(registers)) is not None:
                _count("memory")
                return stage, following, sizes
        with _compiling:
            if self.stages is not known:  # Another thread has compiled meanwhile, likely for the same call.
                return self.find(registers)
            # Only another thread that initializes or reshapes a variable makes a new stage miss its own call.
            for stage, following in itertools.chain(self._stored(), map(self._compiled, [registers] * _MOST_TRIES)):
                self.stages = [(stage, following), *self.stages[:_VARIANTS_KEPT]]
                if (sizes := stage.requirements.match(registers)) is not None:
                    return stage, following, sizes
        raise InternalError.of("A function's compiled code does not suit the call that it was compiled for.")

    def _next_name(self) -> str | None:
        """A start reads the variants on disk in order, so their number is bounded."""
        return f"{self.key}-{self._files}" if self.key and self._files < _VARIANTS_KEPT else None

    def _stored(self) -> Iterator[tuple[Stage, Variants]]:
        while (name := self._next_name()) and (data := cache.read(name)) is not None:
            try:
                stage = self.fingerprint.load(data)
            except Exception:  # Such as an op that only its writer had. The entry is replaced.
                return
            _count("disk")
            yield self._with_variants(stage, data)

    def _compiled(self, registers: Mapping[int, Array]) -> tuple[Stage, Variants]:
        with monitoring.compile_seconds.get_cell("graphdef").timing(), garbage.paused():
            stage = _compile(self.segment, registers)
        _count("compiled")
        name = self._next_name()
        data = self.fingerprint.dump(stage) if name and cache.folder() else None
        if name and data:
            cache.write(name, data)
        return self._with_variants(stage, data)

    def _with_variants(self, stage: Stage, data: bytes | None) -> tuple[Stage, Variants]:
        self._files += 1
        key = data and hashlib.sha256(str(self.key).encode() + data).hexdigest()
        return stage, Variants(stage.rest, key or None, self.fingerprint)


def _compile(segment: Segment, registers: Mapping[int, Array]) -> Stage:
    # A start from the cache does not pay for importing these.
    from rillet._src.backends.cpu.codegen import generate
    from rillet._src.compiler.staging import next_stage

    stage = next_stage(segment, registers, target.host().dtypes)
    if stage.program:
        stage.program = generate(stage.program, target.host())
    return stage


_alive: weakref.WeakValueDictionary[str, Variants] = weakref.WeakValueDictionary()


def segment_of(function: Function, bound: int = 0, polymorphic: bool = False) -> Segment:
    """A call of the function, whose last `bound` inputs never change."""
    free = len(function.inputs) - bound
    inputs = {
        register: Input(
            x.dtype.base_dtype, register >= free, None if polymorphic or register >= free else x.shape.sizes
        )
        for register, x in enumerate(function.inputs)
    }
    results = range(len(inputs), len(inputs) + len(function.outputs))
    types = [[tensor.dtype.base_dtype for tensor in tensors] for tensors in (function.inputs, function.outputs)]
    attrs = calls.stateful_call.bind(types[0], {"Tin": types[0], "Tout": types[1], "f": function})
    call = Instruction(calls.stateful_call, attrs, tuple(inputs), tuple(results))
    return Segment(inputs, {}, [call], list(results), results.stop)


def variants_of(function: Function, bound: int, polymorphic: bool) -> Variants:
    """Shared by all functions with the same content, such as traces that differ only in their batch size."""
    require_supported(function.nodes)
    fingerprint, segment = Fingerprint(function), segment_of(function, bound, polymorphic)
    key = cache.key_of(fingerprint.key, segment.inputs, target.host())
    return _alive.setdefault(key, Variants(segment, key, fingerprint))
