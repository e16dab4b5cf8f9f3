"""A small builder of LLVM IR, with Python's operators on scalars and vectors.

It writes text directly, which is several times quicker than `llvmlite.ir`, and reuses each pure instruction that it
has already emitted. So evaluating something before a loop is all it takes to hoist it.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "half": 16, "float": 32, "double": 64, "ptr": 64}
_FLOATS = ("half", "float", "double")
_SUFFIXES = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}


def type_of(kind: str, lanes: int) -> str:
    return f"<{lanes} x {kind}>" if lanes else kind


def _arithmetic(integer: str, floating: str = "", reflected: bool = False) -> Callable[[Val, Any], Val]:
    def method(self: Val, other: Any) -> Val:
        return self.builder.binary(
            floating if self.is_float else integer, *((other, self) if reflected else (self, other))
        )

    return method


def _comparison(integer: str, floating: str) -> Callable[[Val, Any], Val]:
    return lambda self, other: self.builder.compare(floating if self.is_float else integer, self, other)


class Val:
    """A register or a constant. `lanes` is 0 for a scalar. Integers compare as signed, and `>>` shifts zeros in."""

    __slots__ = ("builder", "kind", "lanes", "text")

    def __init__(self, builder: Builder, text: str, kind: str, lanes: int = 0) -> None:
        self.builder, self.text, self.kind, self.lanes = builder, text, kind, lanes

    @property
    def type(self) -> str:
        return type_of(self.kind, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.kind in _FLOATS

    @property
    def suffix(self) -> str:
        return (f"v{self.lanes}" if self.lanes else "") + _SUFFIXES.get(self.kind, self.kind)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    __add__, __radd__ = _arithmetic("add", "fadd"), _arithmetic("add", "fadd", reflected=True)
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", reflected=True)
    __mul__, __rmul__ = _arithmetic("mul", "fmul"), _arithmetic("mul", "fmul", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", reflected=True)
    __floordiv__, __rfloordiv__ = _arithmetic("udiv"), _arithmetic("udiv", reflected=True)  # Of sizes, never negative.
    __mod__ = _arithmetic("urem")
    __and__, __or__, __xor__ = _arithmetic("and"), _arithmetic("or"), _arithmetic("xor")
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("lshr")
    __lt__, __le__ = _comparison("slt", "olt"), _comparison("sle", "ole")
    __gt__, __ge__ = _comparison("sgt", "ogt"), _comparison("sge", "oge")
    equals, differs = _comparison("eq", "oeq"), _comparison("ne", "une")

    def __neg__(self) -> Val:
        return self.builder.pure(f"fneg {self}", self.kind, self.lanes) if self.is_float else 0 - self

    def __invert__(self) -> Val:
        return self ^ -1

    def to(self, how: str, kind: str) -> Val:
        """Converts with an instruction such as `sext` or `bitcast`."""
        return (
            self
            if kind == self.kind
            else self.builder.pure(f"{how} {self} to {type_of(kind, self.lanes)}", kind, self.lanes)
        )

    def select(self, if_true: Any, if_false: Any) -> Val:
        a, b = self.builder.alike(if_true, if_false, lanes=self.lanes)
        return self.builder.pure(f"select {self}, {a}, {b}", a.kind, a.lanes)

    def lane(self, number: int) -> Val:
        return self.builder.pure(f"extractelement {self}, i32 {number}", self.kind)


class Builder:
    """One function. `declarations` may be shared by the functions of a module."""

    def __init__(self, name: str, result: str, parameters: Sequence[str], declarations: set[str] | None = None) -> None:
        self.arguments = [Val(self, f"%a{number}", kind) for number, kind in enumerate(parameters)]
        self.declarations = set() if declarations is None else declarations
        self._header = f"define {result} @{name}({', '.join(map(str, self.arguments))}) #0 {{"
        self._entry: list[str] = []
        self._lines = ["br label %start", "start:"]
        self._block, self._count = "start", 0
        self._reusable: list[dict[str, Val]] = [{}, {}]

    def text(self) -> str:
        return "\n".join([self._header, "entry:", *self._entry, *self._lines, "}"])

    # Instructions.

    def emit(self, text: str, kind: str = "", lanes: int = 0) -> Val:
        self._count += 1
        self._lines.append(f"%v{self._count} = {text}" if kind else text)
        return Val(self, f"%v{self._count}", kind, lanes)

    def pure(self, text: str, kind: str, lanes: int = 0) -> Val:
        for scope in self._reusable:
            if text in scope:
                return scope[text]
        value = self._reusable[-1][text] = self.emit(text, kind, lanes)
        return value

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emits at the start of the function, where the results serve all of it."""
        saved = self._lines, self._reusable
        self._lines, self._reusable = self._entry, self._reusable[:1]
        try:
            yield
        finally:
            self._lines, self._reusable = saved

    def constant(self, number: Any, kind: str = "i64", lanes: int = 0) -> Val:
        text = _literal(number, kind)
        return Val(self, f"splat ({kind} {text})" if lanes else text, kind, lanes)

    def vector(self, numbers: Sequence[Any], kind: str) -> Val:
        return Val(self, f"<{', '.join(f'{kind} {_literal(n, kind)}' for n in numbers)}>", kind, len(numbers))

    def splat(self, value: Val, lanes: int) -> Val:
        if value.lanes == lanes:
            return value
        if value.text[0] not in "%@":
            return Val(self, f"splat ({value})", value.kind, lanes)
        first = self.pure(f"insertelement {type_of(value.kind, lanes)} poison, {value}, i32 0", value.kind, lanes)
        return self.shuffle(first, first, [0] * lanes)

    def alike(self, *values: Any, lanes: int = 0) -> list[Val]:
        """Numbers, scalars and vectors, brought to one type."""
        given = [value for value in values if isinstance(value, Val)]
        kind, lanes = given[0].kind if given else "i64", max([lanes, *(value.lanes for value in given)])
        return [self.splat(v, lanes) if isinstance(v, Val) else self.constant(v, kind, lanes) for v in values]

    def binary(self, name: str, a: Any, b: Any) -> Val:
        for number, other in (b, a), (a, b):
            if type(number) is int and (name, number) in (("add", 0), ("mul", 1)):
                return other
        a, b = self.alike(a, b)
        return self.pure(f"{name} {a}, {b.text}", a.kind, a.lanes)

    def compare(self, predicate: str, a: Any, b: Any) -> Val:
        a, b = self.alike(a, b)
        return self.pure(f"{'fcmp' if a.is_float else 'icmp'} {predicate} {a}, {b.text}", "i1", a.lanes)

    def smaller(self, a: Any, b: Any) -> Any:
        return min(a, b) if type(a) is type(b) is int else self.intrinsic("smin", a, b)

    def shuffle(self, a: Val, b: Val, lanes: Sequence[int]) -> Val:
        return self.pure(f"shufflevector {a}, {b}, {self.vector(lanes, 'i32')}", a.kind, len(lanes))

    def call(
        self, function: str | Val, kind: str, *args: Val, lanes: int = 0, pure: bool = False, external: bool = True
    ) -> Val:
        result = type_of(kind, lanes) if kind else "void"
        if isinstance(function, str) and external:
            self.declarations.add(f"declare {result} @{function}({', '.join(arg.type for arg in args)})")
        callee = function.text if isinstance(function, Val) else f"@{function}"
        text = f"call {result} {callee}({', '.join(map(str, args))})"
        return self.pure(text, kind, lanes) if pure else self.emit(text, kind, lanes)

    def intrinsic(self, name: str, *args: Any) -> Val:
        values = self.alike(*args)
        return self.call(f"llvm.{name}.{values[0].suffix}", values[0].kind, *values, lanes=values[0].lanes, pure=True)

    def any(self, flags: Val) -> Val:
        return self.call(f"llvm.vector.reduce.or.{flags.suffix}", "i1", flags, pure=True) if flags.lanes else flags

    # Memory.

    def stack(self, kind: str, count: Any = 1) -> Val:
        if isinstance(count, Val):
            return self.emit(f"alloca {kind}, {count}, align 64", "ptr")
        with self.at_entry():
            return self.emit(f"alloca {kind}, i64 {count}, align {64 if count > 1 else 8}", "ptr")

    def address(self, base: Val, kind: str, index: Any) -> Val:
        if type(index) is int and index == 0:
            return base
        [offset] = self.alike(index)
        return self.pure(f"getelementptr {kind}, {base}, {offset}", "ptr", offset.lanes or base.lanes)

    def load(self, pointer: Val, kind: str, lanes: int = 0, mask: Val | None = None, pure: bool = False) -> Val:
        """Lanes that `mask` leaves out are zero, and their memory is not touched. A vector of pointers gathers."""
        if mask is None and not pointer.lanes:
            text = f"load {type_of(kind, lanes)}, {pointer}, align {BITS[kind] // 8}"
            return self.pure(text, kind, lanes) if pure else self.emit(text, kind, lanes)
        zeros = self.constant(0, kind, lanes)
        name = f"llvm.masked.{'gather' if pointer.lanes else 'load'}.{zeros.suffix}.{pointer.suffix}"
        alignment = self.constant(BITS[kind] // 8, "i32")
        return self.call(
            name, kind, pointer, alignment, mask or self.constant(1, "i1", lanes), zeros, lanes=lanes, pure=pure
        )

    def store(self, pointer: Val, value: Any, mask: Val | None = None) -> None:
        [value] = self.alike(value)
        if mask is None and not pointer.lanes:
            self.emit(f"store {value}, {pointer}, align {BITS[value.kind] // 8}")
        else:
            name = f"llvm.masked.{'scatter' if pointer.lanes else 'store'}.{value.suffix}.{pointer.suffix}"
            alignment = self.constant(BITS[value.kind] // 8, "i32")
            self.call(name, "", value, pointer, alignment, mask or self.constant(1, "i1", value.lanes))

    # Control flow.

    def label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label

    def jump(self, label: str) -> None:
        """Goes to a label. What is emitted next is unreachable."""
        self.emit(f"br label %{label}")
        self.start(self.label())

    def resume(self, label: str) -> None:
        """Goes on at a label that is jumped to from anywhere, so nothing emitted so far may be reused."""
        self._enter(label)
        self._reusable[1:] = [{}]

    def leave(self, value: Val | None = None) -> None:
        self.emit(f"ret {value or 'void'}")
        self.start(self.label())

    def finish(self, value: Val | None = None) -> str:
        self.emit(f"ret {value or 'void'}")
        return self.text()

    def _enter(self, label: str) -> None:
        self.emit(f"br label %{label}")
        self.start(label)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._reusable.append({})
        yield
        self._reusable.pop()

    @contextmanager
    def when(self, condition: Val) -> Iterator[None]:
        then, after = self.label(), self.label()
        self.emit(f"br {condition}, label %{then}, label %{after}")
        self.start(then)
        with self._scope():
            yield
        self._enter(after)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """An endless loop. Gives the label that leaves it."""
        head, after = self.label(), self.label()
        self._enter(head)
        with self._scope():
            yield after
        self.emit(f"br label %{head}")
        self.start(after)

    @contextmanager
    def loop(
        self, start: Any, stop: Any, step: Any = 1, carried: Sequence[Val] = (), maybe_empty: bool = False
    ) -> Iterator[Loop]:
        """Counts from `start` while below `stop`. Unless `maybe_empty`, it runs at least once."""
        if type(start) is type(stop) is type(step) is int and start < stop <= start + step:
            loop = Loop(start, list(carried))
            yield loop
            return
        first, last = self.alike(start, stop)
        head, after, before = self.label(), self.label(), self._block
        self.emit(f"br {first < last}, label %{head}, label %{after}" if maybe_empty else f"br label %{head}")
        self.start(head)
        at = len(self._lines)
        initial = [first, *carried]
        index, *current = [self.emit("", value.kind, value.lanes) for value in initial]
        loop = Loop(index, list(current))
        with self._scope():
            yield loop
            following = loop.following or index + step
            self.emit(f"br {following < last}, label %{head}, label %{after}")
        edges = [
            f"phi {a.type} [{a.text}, %{before}], [{b.text}, %{self._block}]"
            for a, b in zip(initial, [following, *loop.values])
        ]
        for offset, edge in enumerate(edges):
            self._lines[at + offset] += edge
        self.start(after)
        if maybe_empty:
            loop.values = [self.emit(edge, value.kind, value.lanes) for edge, value in zip(edges[1:], carried)]


class Loop:
    """A loop's body replaces `values` with those for the next round, which afterwards are the results."""

    def __init__(self, index: Any, values: list[Val]) -> None:
        self.index, self.values = index, values
        self.following: Val | None = None  # The next index, if that is not one step on.


def across_lanes(vector: Val, combine: Callable[[Val, Val], Val]) -> Val:
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = combine(*(vector.builder.shuffle(vector, vector, range(at, at + half)) for at in (0, half)))
    return vector.lane(0)


def lesser(a: Val, b: Val) -> Val:
    """`b` if either is NaN, which makes this one instruction on x86."""
    return (a < b).select(a, b)


def greater(a: Val, b: Val) -> Val:
    return (a > b).select(a, b)


def _literal(number: Any, kind: str) -> str:
    if kind == "ptr":
        return "null"
    if kind not in _FLOATS:
        half = 1 << (BITS[kind] - 1)
        return ("true" if number else "false") if kind == "i1" else str((int(number) + half) % (2 * half) - half)
    if kind == "half":
        return f"0xH{int(np.float16(number).view(np.uint16)):04X}"
    exact = float(np.float32(number)) if kind == "float" else float(number)
    return "0x" + struct.pack(">d", exact).hex()


def module(functions: Sequence[str], declarations: set[str], attributes: str) -> str:
    return "\n".join([*functions, *sorted(declarations), f"attributes #0 = {{ nounwind {attributes} }}"])
