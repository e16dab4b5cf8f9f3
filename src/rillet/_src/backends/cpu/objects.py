"""Machine code for one kernel. Kernels of the same form share it, so a deep network compiles each layer's only once."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from rillet._src.backends.cpu.contractions import emit_contraction
from rillet._src.backends.cpu.emitter import Emitter
from rillet._src.backends.cpu.loops import Work, emit_loops
from rillet._src.backends.cpu.target import Target, assemble
from rillet._src.backends.cpu.tiling import Tiling
from rillet._src.backends.cpu.winograd_kernels import emit_winograd
from rillet._src.backends.cpu.winograd_tiling import Winograd
from rillet._src.compiler.kernels import Buffer, Kernel, Loop
from rillet._src.compiler.symbols import Integer, atoms_in, text_of

_OBJECTS_KEPT = 4096
_recent: dict[tuple[str, Target], bytes] = {}


class Code(NamedTuple):
    name: str
    object: bytes
    work: Work
    parameters: Sequence[tuple[Any, Integer]]  # As the emitter gives them.


def _assembled(ir: str, target: Target) -> tuple[str, bytes]:
    name = "k" + hashlib.sha256(ir.encode()).hexdigest()[:24]
    code = _recent.get((name, target)) or assemble(ir.replace("@kernel(", f"@{name}(", 1), target)
    if len(_recent) >= _OBJECTS_KEPT:
        _recent.clear()
    _recent[name, target] = code
    return name, code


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
    for expr in numbers:
        if expr.op in ("load", "index") and any(atom.kind == "data" for atom in atoms_in(expr.detail)):
            return None
        buffer = expr.buffer and buffers.setdefault(expr.buffer.actual, len(buffers))
        form.append((expr.op, expr.dtype.name, text_of(expr.detail), buffer, *map(numbers.get, expr.args)))
    return tuple(form)


class Objects:
    """Those of one program."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.files: dict[str, bytes] = {}
        self._by_form: dict[Any, tuple[Code, dict[Buffer, int]]] = {}

    def code_for(self, kernel: Kernel, tiling: Tiling | None) -> Code:
        buffers: dict[Buffer, int] = {}
        form = _form(kernel, tiling, buffers)
        if form is not None and form in self._by_form:
            (code, theirs), own = self._by_form[form], list(buffers)
            return code._replace(parameters=[(buffer and own[theirs[buffer]], x) for buffer, x in code.parameters])
        e = Emitter(self.target)
        if isinstance(tiling, Winograd):
            work = emit_winograd(e, kernel, tiling)
        else:
            work = emit_contraction(e, kernel, tiling) if tiling else emit_loops(e, kernel)
        code = Code(*_assembled(e.finish(), self.target), work, e.parameters)
        self.files[code.name], self._by_form[form] = code.object, (code, buffers)
        return code
