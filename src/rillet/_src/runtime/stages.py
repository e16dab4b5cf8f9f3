"""Finds the stage that suits a call: in memory, on disk, or by compiling it."""

from __future__ import annotations

import hashlib
import itertools
import os
import threading
import weakref
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from rillet._src.backends.cpu import target
from rillet._src.compiler import cache
from rillet._src.compiler.fingerprints import Fingerprint
from rillet._src.compiler.segments import Input, Instruction, Segment, Stage
from rillet._src.core import monitoring
from rillet._src.core.specs import Array
from rillet._src.graph.function import Function
from rillet._src.ops import calls

_VARIANTS_KEPT = 64

_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_compiling._at_fork_reinit)  # type: ignore[attr-defined]


def _count(source: str) -> None:
    monitoring.programs.get_cell("graphdef", source).increase_by(1)


class Variants:
    """The stages that one segment has been specialised to, each with the variants of what it leaves."""

    def __init__(self, segment: Segment, key: str | None, fingerprint: Fingerprint) -> None:
        self.segment, self.key, self.fingerprint = segment, key, fingerprint
        self.stages: list[tuple[Stage, Variants]] = []
        self._files = itertools.count()

    @cached_property
    def exact(self) -> Variants:
        return Variants(replace(self.segment, exact=True), self.key and f"{self.key}-exact", self.fingerprint)

    def find(self, registers: Mapping[int, Array]) -> tuple[Stage, Variants, dict[str, int]]:
        """A stage, what follows it, and its symbols' values."""
        known = self.stages
        for stage, following in known:
            if (sizes := stage.requirements.match(registers)) is not None:
                _count("memory")
                return stage, following, sizes
        with _compiling:
            if self.stages is not known:  # Another thread has compiled meanwhile, likely for the same call.
                return self.find(registers)
            while True:
                stage, following = self._next(registers)
                self.stages = [(stage, following), *self.stages[:_VARIANTS_KEPT]]
                if (sizes := stage.requirements.match(registers)) is not None:
                    return stage, following, sizes

    def _next(self, registers: Mapping[int, Array]) -> tuple[Stage, Variants]:
        """The next variant on disk, or after the last of those, a new one."""
        name = self.key and f"{self.key}-{next(self._files)}"
        data = cache.read(name) if name else None
        if data is not None:
            stage = self.fingerprint.load(data)
            _count("disk")
        else:
            with monitoring.compile_seconds.get_cell("graphdef").timing():
                stage = _compile(self.segment, registers)
            _count("compiled")
            data = self.fingerprint.dump(stage) if name and cache.folder() else None
            if name and data:
                cache.write(name, data)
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
    fingerprint, segment = Fingerprint(function), segment_of(function, bound, polymorphic)
    key = cache.key_of(fingerprint.key, segment.inputs, target.host())
    return _alive.setdefault(key, Variants(segment, key, fingerprint))
