"""Emits one kernel's expressions and memory accesses, for a scalar or for a vector along one loop."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rillet._src.backends.cpu.target import Target
from rillet._src.backends.llvm import scalars
from rillet._src.backends.llvm.builder import Builder, Val, module
from rillet._src.compiler.kernels import TOTAL, Buffer, Expr
from rillet._src.compiler.symbols import Atom, Integer, atoms_in, by_varying_part, coefficient, is_nonnegative, text_of
from rillet._src.core import dtypes
from rillet._src.core.cell import CACHE_LINE

# Up to this stride, loading the whole span and picking from it beats a gather.
LARGEST_SHUFFLED_STRIDE = 4


class Emitter:
    """Builds `i32 kernel(arguments, slots, begin, end)`, which does the work items in that range.

    It returns 0, or 1 if a check failed. `parameters` says what its arguments are: a number takes one word, and a
    buffer with an offset takes two, its slot and a byte offset. So kernels that differ only in those share their code.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.b = Builder("kernel", "i32", ["ptr", "ptr", "i64", "i64"])
        self.parameters: list[tuple[Buffer | None, Integer]] = []
        self.bound: dict[Atom, Any] = {}  # The loops' indices. One that a merge has removed is 0.
        self.substitutes: dict[Expr, Val] = {}
        self.total: Val | None = None
        self.vector: Atom | None = None  # The loop whose next `lanes` points are computed at once.
        self.lanes = 0
        self.remaining: Any = None  # If set, only this many lanes are real.
        self._passed: dict[Any, Val] = {}
        self._words = 0
        self._failed: Val | None = None

    def finish(self) -> str:
        b = self.b
        status = b.load(self._failed, "i32") if self._failed else b.constant(0, "i32")
        return module([b.finish(status)], b.declarations, self.target.attributes)

    def _word(self) -> Val:
        self._words += 1
        return self.b.load(self.b.address(self.b.arguments[0], "i64", self._words - 1), "i64")

    def size(self, size: Integer) -> Any:
        if type(size) is int:
            return size
        if size.text not in self._passed:
            self.parameters.append((None, size))
            with self.b.at_entry():
                self._passed[size.text] = self._word()
        return self._passed[size.text]

    def _base(self, buffer: Buffer, offset: Integer) -> Val:
        key, b = (buffer.actual, text_of(offset)), self.b
        if key not in self._passed:
            self.parameters.append((buffer.actual, offset))
            with b.at_entry():
                slot = b.load(b.address(b.arguments[1], "ptr", self._word()), "ptr")
                self._passed[key] = b.address(slot, "i8", self._word())
        return self._passed[key]

    def vectorise(self, loop: Atom | None, lanes: int = 0, remaining: Any = None) -> None:
        is_full = type(remaining) is int and remaining >= lanes
        self.vector, self.lanes, self.remaining = loop, lanes, None if is_full else remaining

    def mask(self, positions: Sequence[int | None] | None = None) -> Val | None:
        """Which lanes are real. `positions` gives the point that each lane of a wider vector stands for, if any."""
        if self.remaining is None and (positions is None or None not in positions):
            return None
        points = [2**30 if p is None else p for p in positions or range(self.lanes)]
        count = self.lanes if self.remaining is None else self.remaining
        if type(count) is int:
            return self.b.vector([point < count for point in points], "i1")
        return self.b.vector(points, "i32") < self.b.smaller(count, self.lanes).to("trunc", "i32")

    # Indices.

    def index(self, index: Integer, memo: dict[Any, Any], by_lane: bool = True) -> Any:
        """An int or a register. Unless `by_lane`, only that of the first lane."""
        total: Any = 0
        for atoms, factor in sorted(by_varying_part(index).items(), key=lambda term: self._depth(term[0])):
            if all(atom.kind != "loop" or atom in self.bound for atom in atoms):
                term = self.size(factor)
                for atom in atoms:
                    term = self._atom(atom, memo, by_lane) * term
                total = total + term
        return total

    def _depth(self, atoms: Sequence[Atom]) -> int:
        order = list(self.bound)
        return max((order.index(loop) for atom in atoms for loop in atom.loops if loop in self.bound), default=-1)

    def _atom(self, atom: Atom, memo: dict[Any, Any], by_lane: bool) -> Any:
        b = self.b
        if atom.kind == "loop":
            is_vector = by_lane and atom == self.vector
            return b.vector(range(self.lanes), "i64") + self.bound[atom] if is_vector else self.bound[atom]
        if atom not in memo:
            if atom.kind == "data":
                memo[atom] = self.value(atom.args[0], memo)
            else:
                args = b.alike(*[self.index(arg, memo) for arg in atom.args])
                if atom.kind == "max":
                    memo[atom] = b.intrinsic("smax", args[0], 0)
                else:
                    dtype = dtypes.uint64 if is_nonnegative(atom.args[0]) else dtypes.int64
                    memo[atom] = scalars.operate("FloorDiv", dtype, dtype, *args)
        return memo[atom]

    # Memory.

    def _locate(self, access: Expr, memo: dict[Any, Any], stride: Integer, shift: Any) -> Val:
        """The address of the first lane, or of each lane if the stride has no pattern."""
        offset = by_varying_part(access.detail).get((), 0)
        kind = scalars.memory_kind(access.dtype)
        index = self.index(access.detail - offset, memo, by_lane=not is_shuffled(stride))
        return self.b.address(self.b.address(self._base(access.buffer, offset), kind, index), kind, shift)

    def address(self, access: Expr) -> Val:
        return self._locate(access, {}, 0, 0)

    @contextmanager
    def scratch(self, size: int) -> Iterator[Val]:
        """Bytes for this thread alone. `malloc` gives it the same ones each time, so they stay in its cache."""
        b = self.b
        memory = b.call("malloc", "ptr", b.constant(size + CACHE_LINE))
        address = memory.to("ptrtoint", "i64")
        with b.when(address.equals(0)):
            b.leave(b.constant(1, "i32"))
        yield b.address(memory, "i8", -address & CACHE_LINE - 1)
        b.call("free", "", memory)

    def prefetch(self, address: Val) -> None:
        read, into_l2, data = (self.b.constant(number, "i32") for number in (0, 2, 1))
        self.b.call("llvm.prefetch.p0", "", address, read, into_l2, data)

    def free_vector_registers(self) -> None:
        """Without this, LLVM keeps the constants of one loop in registers through the next, and spills its sums."""
        prefix = {512: "zmm", 256: "ymm", 128: "xmm"}[self.target.vector_bits] if self.target.is_x86 else "v"
        clobbers = ",".join(f"~{{{prefix}{number}}}" for number in range(self.target.registers))
        self.b.emit(f'call void asm sideeffect "", "{clobbers}"()')

    def finish_first(self, vectors: Sequence[Val]) -> None:
        """Keeps LLVM from starting later loads before these are computed, which would spill a tile's sums."""
        constraints = ",".join("v" if self.target.is_x86 else "w" for _ in vectors)
        self.b.emit(f'call void asm sideeffect "", "{constraints}"({", ".join(map(str, vectors))})')

    def _span(self, stride: int) -> list[int | None]:
        """The point that each element stands for, in the memory that a strided vector covers."""
        span = [None if k % stride else k // abs(stride) for k in range(self.lanes * abs(stride))]
        # LLVM takes a masked access apart, lane by lane, unless its length is a power of two.
        return (span if stride > 0 else span[::-1]) + [None] * (self.lanes if abs(stride) == 3 else 0)

    def load(
        self, access: Expr, memo: dict[Any, Any], shift: Any = 0, stride: Integer = None, pure: bool = True
    ) -> Val:
        b, kind = self.b, scalars.memory_kind(access.dtype)
        if stride is None:
            stride = coefficient(access.detail, self.vector) if self.vector else 0
        pointer = self._locate(access, memo, stride, shift)
        if not is_shuffled(stride):
            raw = b.load(pointer, kind, pointer.lanes, self.mask() if pointer.lanes else None, pure)
        elif stride in (0, 1):
            raw = b.load(pointer, kind, self.lanes * stride, self.mask() if stride else None, pure)
        else:
            span = self._span(stride)
            wide = b.load(b.address(pointer, kind, -span.index(0)), kind, len(span), self.mask(span), pure)
            raw = b.shuffle(wide, wide, [span.index(lane) for lane in range(self.lanes)])
        return scalars.from_memory(raw, access.dtype)

    def store(self, access: Expr, value: Val, memo: dict[Any, Any]) -> None:
        b = self.b
        stride = coefficient(access.detail, self.vector) if self.vector else 1
        pointer = self._locate(access, memo, stride, 0)
        raw = b.splat(scalars.to_memory(value, access.dtype), self.lanes)
        if is_shuffled(stride) and stride != 1:
            span = self._span(stride)
            wide = b.shuffle(raw, raw, [point or 0 for point in span])
            b.store(b.address(pointer, raw.kind, -span.index(0)), wide, self.mask(span))
        else:
            b.store(pointer, raw, self.mask())

    # Expressions.

    def value(self, expr: Expr, memo: dict[Any, Any]) -> Val:
        if expr not in memo:
            memo[expr] = self.substitutes.get(expr) or self._evaluate(expr, memo)
        return memo[expr]

    def _literal(self, constant: Expr) -> Val:
        return self.b.constant(constant.detail, scalars.register_kind(constant.dtype))

    def _number(self, constant: Expr) -> Val:
        """As an argument, so that the steps of an unrolled Python loop share their code."""
        key = struct.unpack("q", struct.pack("d", constant.detail))[0], scalars.register_kind(constant.dtype)
        if key not in self._passed:
            self.parameters.append((None, key[0]))
            with self.b.at_entry():
                self._passed[key] = self._word().to("bitcast", "double").to("fptrunc", key[1])
        return self._passed[key]

    def _evaluate(self, expr: Expr, memo: dict[Any, Any]) -> Val:
        b = self.b
        if expr.op == "constant":
            is_ordinary = expr.dtype.is_floating and abs(expr.detail) > 1e-37  # Narrowing would flush a denormal.
            return self._number(expr) if is_ordinary else self._literal(expr)
        if expr.op == "index":
            return b.alike(self.index(expr.detail, memo))[0]
        if expr.op == "load":
            return self.load(expr, memo)
        if expr.op == "total":
            assert self.total
            return self.total
        is_limit = expr.op in ("Maximum", "Minimum")  # These are quicker if they can see that a limit is not NaN.
        args = [self._literal(x) if is_limit and x.op == "constant" else self.value(x, memo) for x in expr.args]
        if expr.op == "after":
            return args[1]
        if expr.op != "require":
            return scalars.operate(expr.op, expr.dtype, expr.args[-1].dtype, *args)
        if self._failed is None:
            self._failed = b.stack("i32")
            with b.at_entry():
                b.store(self._failed, b.constant(0, "i32"))
        mask = self.mask() if args[0].lanes else None
        broken = b.any(~args[0] & mask if mask else ~args[0]).to("zext", "i32")
        b.store(self._failed, b.load(self._failed, "i32") | broken)
        return args[1]

    def hoist(self, roots: Sequence[Expr], loops: Collection[Atom]) -> dict[Any, Any]:
        """Evaluates now what does not depend on `loops`. Returns a memo to copy inside them."""
        memo: dict[Any, Any] = {}
        pending, seen = list(roots), set()
        while pending:
            expr = pending.pop()
            if expr in seen:
                continue
            seen.add(expr)
            if expr.loops.isdisjoint(loops) and TOTAL not in expr.loops:
                self.value(expr, memo)
            elif expr.op in ("load", "index"):
                self.hoist_index(expr.detail, loops, memo)
            else:
                pending += expr.args
        return memo

    def hoist_index(self, index: Integer, loops: Collection[Atom], memo: dict[Any, Any]) -> None:
        for atom in atoms_in(index):
            if atom.kind != "loop" and atom.loops.isdisjoint(loops) and TOTAL not in atom.loops:
                self._atom(atom, memo, True)

    def work_items(self, extents: Sequence[Integer]) -> Iterator[list[Any]]:
        """Loops over this call's items, which count through `extents` in row-major order. Gives their coordinates."""
        b = self.b
        begin, end = b.arguments[2:]
        moving = [axis for axis, size in enumerate(extents) if text_of(size) != "1"]
        coordinates: list[Any] = [0] * len(extents)
        if len(moving) <= 1:
            with b.loop(*((begin, end) if moving else (0, 1))) as only:
                yield [only.index if axis in moving else 0 for axis in range(len(extents))]
            return
        # One division serves a whole run along the last axis.
        with b.loop(begin, end) as run:
            rest = run.index
            for axis in reversed(moving[1:]):
                size = self.size(extents[axis])
                quotient = rest // size
                coordinates[axis], rest = rest - quotient * size, quotient
            coordinates[moving[0]], first = rest, coordinates[moving[-1]]
            stop = b.smaller(end - run.index + first, self.size(extents[moving[-1]]))
            with b.loop(first, stop) as last:
                coordinates[moving[-1]] = last.index
                yield coordinates
            run.following = run.index + (stop - first)


def is_shuffled(stride: Integer) -> bool:
    return type(stride) is int and abs(stride) <= LARGEST_SHUFFLED_STRIDE
