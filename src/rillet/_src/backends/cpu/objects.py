"""Machine code for one kernel. Kernels of the same form share it, so a deep network compiles each layer's only once."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from rillet._src.backends.cpu import entry
from rillet._src.backends.cpu.contractions import emit_contraction
from rillet._src.backends.cpu.emitter import Emitter
from rillet._src.backends.cpu.loops import Work, emit_loops
from rillet._src.backends.cpu.target import Target, assemble_all
from rillet._src.backends.cpu.tiling import Tiling
from rillet._src.backends.cpu.winograd_kernels import emit_winograd
from rillet._src.backends.cpu.winograd_tiling import Winograd
from rillet._src.compiler.kernels import Buffer, Kernel, Loop
from rillet._src.compiler.symbols import Integer, atoms_in, text_of

_MOST_KEPT = 4096


class Code(NamedTuple):
    name: str
    work: Work
    parameters: Sequence[tuple[Any, Integer]]  # As the emitter gives them.


# Later programs find most of their kernels here, since a retrace or an evaluation differs little from what came before.
_objects: dict[str, bytes] = {}  # By name.
_codes: dict[bytes, Code] = {}  # By form, with the buffers' numbers in their place.


def _form(kernel: Kernel, tiling: Tiling | None, buffers: dict[Buffer, int]) -> Any:
    """All that the code depends on, or `None` if an index comes from data. Numbers the buffers as it goes."""

    def loops(found: Sequence[Loop | None]) -> tuple[Any, ...]:
        return tuple(loop and (loop.index.key, text_of(loop.extent), loop.index in kernel.ordered) for loop in found)

    numbers = {expr: number for number, expr in enumerate(kernel.expressions())}
    form: list[Any] = [
        loops(kernel.loops),
        *((numbers[s.target], numbers[s.value], s.accumulate) for s in kernel.stores),
    ]
    if kernel.reduction:
        form += kernel.reduction.combine, loops(kernel.reduction.loops), *map(numbers.get, kernel.reduction.operands)
    if tiling:
        form += tiling.method, tiling.rows, tiling.columns, tiling.packed, loops([tiling.row_loop, tiling.column_loop])
    if isinstance(tiling, Winograd):
        form += [loops([axis.output, axis.tap]) for axis in tiling.axes]
    for expr in numbers:
        if expr.op in ("load", "index") and any(atom.kind == "data" for atom in atoms_in(expr.detail)):
            return None
        buffer = expr.buffer and buffers.setdefault(expr.buffer.actual, len(buffers))
        form.append((expr.op, expr.dtype.name, text_of(expr.detail), buffer, *map(numbers.get, expr.args)))
    return tuple(form)


def _digest(*parts: Any) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


class Objects:
    """Those of one program."""

    def __init__(self, target: Target) -> None:
        if max(len(_objects), len(_codes)) >= _MOST_KEPT:
            _objects.clear()
            _codes.clear()
        self.target, self._target_key = target, _digest(target)
        self._sources: dict[str, bytes | str] = {}  # An object, or the IR for one.

    def code_for(self, kernel: Kernel, tiling: Tiling | None) -> Code:
        buffers: dict[Buffer, int] = {}
        form = _form(kernel, tiling, buffers)
        key = _digest(self._target_key, form)
        code = _codes.get(key)
        if code and (source := self._sources.get(code.name) or _objects.get(code.name)):
            self._sources[code.name], own = source, [None, *buffers]
            return code._replace(parameters=[(own[number], x) for number, x in code.parameters])
        code = self._emitted(kernel, tiling)
        if form is not None:
            numbered = [(buffers[buffer] + 1 if buffer else 0, x) for buffer, x in code.parameters]
            _codes[key] = code._replace(parameters=numbered)
        return code

    def _emitted(self, kernel: Kernel, tiling: Tiling | None) -> Code:
        e = Emitter(self.target)
        if isinstance(tiling, Winograd):
            work = emit_winograd(e, kernel, tiling)
        else:
            work = emit_contraction(e, kernel, tiling) if tiling else emit_loops(e, kernel)
        ir = e.finish()
        name = "k" + hashlib.sha256(self._target_key + ir.encode()).hexdigest()[:24]
        self._sources[name] = _objects.get(name) or ir.replace("@kernel(", f"@{name}(", 1)
        return Code(name, work, e.parameters)

    def assembled(self) -> dict[str, bytes]:
        missing = {name: source for name, source in self._sources.items() if isinstance(source, str)}
        made = dict(zip(missing, assemble_all(list(missing.values()), self.target, entry.threads())))
        _objects.update(made)
        return {name: made[name] if isinstance(source, str) else source for name, source in self._sources.items()}
