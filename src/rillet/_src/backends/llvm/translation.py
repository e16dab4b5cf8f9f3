"""Translates plain Python loops over flat arrays into LLVM IR, with every index checked.

Integers are 64 bits wide and wrap, and `//`, `%` and `>>` take them as unsigned. A variable keeps the type that it is
first given. An element of an object array is a string, which reads as an array of bytes, and `is` tells
whether two are one object. An index out of range, a division by zero or a false `assert` abandons the call. What holds
no runtime value, such as a test of a dtype or a call of an ordinary function, is simply evaluated while translating.
"""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rillet._src.backends.llvm.builder import Builder, Val, type_of

TYPE_OFFSET, _SIZE_OFFSET, _BYTES_OFFSET = object.__basicsize__ - 8, object.__basicsize__, bytes.__basicsize__ - 1
_BYTE = np.dtype(np.uint8)
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.LShift: operator.lshift, ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Is: lambda a, b: a.owner.equals(b.owner) & a.owner.differs(0),
}  # fmt: skip


def _kind(dtype: np.dtype[Any]) -> str:
    return {"f4": "float", "f8": "double", "O": "ptr"}.get(dtype.str[1:], f"i{8 * dtype.itemsize}")


@dataclass
class View:
    """A flat array. `owner` is the `bytes` object that it is the whole of, or null. With `lanes`, it holds vectors."""

    dtype: np.dtype[Any]
    start: Val
    length: Val
    owner: Val
    lanes: int = 0

    @property
    def builder(self) -> Any:
        return self.start.builder

    @property
    def kind(self) -> str:
        return _kind(self.dtype)

    def _at(self, index: Any) -> Val:
        f = self.builder
        f.require(f.compare("ult", index, self.length))
        return f.address(self.start, type_of(self.kind, self.lanes), index)

    def view(self, dtype: Any) -> View:
        dtype, f = np.dtype(dtype), self.builder
        assert not (dtype.hasobject or self.dtype.hasobject)
        return View(dtype, self.start, self.length * self.dtype.itemsize // dtype.itemsize, f.null)

    def __getitem__(self, index: Any) -> Any:
        f, kind = self.builder, _kind(self.dtype)
        if isinstance(index, slice):
            start, stop = f.alike(index.start or 0, self.length if index.stop is None else index.stop)
            f.require(f.compare("ule", start, stop) & f.compare("ule", stop, self.length))
            first = f.address(self.start, type_of(kind, self.lanes), start)
            return View(self.dtype, first, stop - start, f.null, self.lanes)
        value = f.emit(f"load {type_of(kind, self.lanes)}, {self._at(index)}, align 1", kind, self.lanes)
        if kind != "ptr":
            return value if value.is_float else value.to("sext" if self.dtype.kind == "i" else "zext", "i64")
        f.require(value.differs(0))
        f.require(f.member(value, TYPE_OFFSET, "ptr").equals(f.symbol("PyBytes_Type")))
        return View(_BYTE, f.address(value, "i8", _BYTES_OFFSET), f.member(value, _SIZE_OFFSET), value)

    def __setitem__(self, index: Any, value: Any) -> None:
        f, kind = self.builder, _kind(self.dtype)
        if isinstance(index, slice):
            part, is_array = self[index], isinstance(value, View) and value.dtype.hasobject == self.dtype.hasobject
            if is_array:
                f.require(part.length.equals(value.length))
            with f.loop(0, part.length, maybe_empty=True) as each:
                part[each.index] = value[each.index] if is_array else value
        elif kind != "ptr":
            f.emit(f"store {f.converted(value, kind)}, {self._at(index)}, align 1")
        else:
            place, string = self._at(index), f.stack("ptr")
            f.store(string, value.owner)
            with f.when(value.owner.differs(0)):
                f.call("Py_IncRef", "", value.owner)
            with f.when(value.owner.equals(0)):
                made = f.call("PyBytes_FromStringAndSize", "ptr", value.start, value.length)
                with f.when(made.equals(0)):
                    f.call("PyErr_Clear", "")
                f.require(made.differs(0))
                f.store(string, made)
            f.call("Py_DecRef", "", f.load(place, "ptr"))
            f.store(place, f.load(string, "ptr"))

    def equals(self, other: View) -> Val:
        f = self.builder

        def same_bytes() -> Val:
            return f.call("memcmp", "i32", self.start, other.start, self.length * self.dtype.itemsize).equals(0)

        return f.choose(self.length.equals(other.length), same_bytes, lambda: False)

    def differs(self, other: View) -> Val:
        return ~self.equals(other)


class _Cell:
    """A variable. It holds a number, an array or a tuple of them."""

    def __init__(self, f: Translator, like: Any) -> None:
        self.f, self.like = f, like
        if isinstance(like, View | tuple):
            self.parts = [_Cell(f, part) for part in self._split(like)]
        else:
            self.kind, self.lanes = f.number(like).kind, f.number(like).lanes
            self.place = f.stack(self.kind, max(self.lanes, 1))

    @staticmethod
    def _split(value: Any) -> Sequence[Any]:
        return (value.start, value.length, value.owner) if isinstance(value, View) else value

    def get(self) -> Any:
        if not isinstance(self.like, View | tuple):
            return self.f.emit(f"load {type_of(self.kind, self.lanes)}, {self.place}", self.kind, self.lanes)
        parts = [part.get() for part in self.parts]
        return (
            View(self.like.dtype, parts[0], parts[1], parts[2], self.like.lanes)
            if isinstance(self.like, View)
            else tuple(parts)
        )

    def set(self, value: Any) -> None:
        if isinstance(self.like, View | tuple):
            assert not isinstance(value, View) or (value.dtype, value.lanes) == (self.like.dtype, self.like.lanes)  # type: ignore[union-attr]
            for part, item in zip(self.parts, self._split(value), strict=True):
                part.set(item)
        else:
            assert getattr(value, "lanes", 0) == self.lanes
            self.f.emit(f"store {self.f.converted(value, self.kind)}, {self.place}")


@dataclass
class _Frame:
    outer: dict[str, Any]
    end: str
    cells: dict[str, _Cell] = field(default_factory=dict)
    loops: list[tuple[str, str]] = field(default_factory=list)  # Where `continue` and `break` go.


@functools.cache
def _definition(function: Callable[..., Any]) -> Any:
    return ast.parse(inspect.getsource(function)).body[0]


class Translator(Builder):
    """A function in which Python functions can be inlined. It must place the label `abandoned`."""

    def __init__(self, name: str, result: str, parameters: Sequence[str]) -> None:
        super().__init__(name, result, parameters)
        self.abandoned, self.null = self.label(), self.constant(0, "ptr")
        self._frames: list[_Frame] = []
        self._builtins = vars(builtins) | {
            "len": lambda array: array.length,
            "int": lambda x: self.emit(f"freeze {x.to('fptosi', 'i64')}", "i64"),
            "min": lambda a, b: self.choose(self._operate(operator.lt, b, a), lambda: b, lambda: a),
            "max": lambda a, b: self.choose(self._operate(operator.gt, b, a), lambda: b, lambda: a),
        }

    def require(self, condition: Val) -> None:
        with self.when(~condition):
            self.jump(self.abandoned)

    def member(self, base: Val, offset: int, kind: str = "i64") -> Val:
        return self.load(self.address(base, "i8", offset), kind)

    def symbol(self, name: str) -> Val:
        self.declarations.add(f"@{name} = external global i8")
        return Val(self, f"@{name}", "ptr")

    def number(self, value: Any) -> Val:
        kinds = {bool: "i1", int: "i64", float: "double"}
        return value if isinstance(value, Val) else self.constant(value, kinds[type(value)])

    def converted(self, value: Any, kind: str) -> Val:
        if not isinstance(value, Val):
            return self.constant(value, kind)
        if kind in ("float", "double"):
            how = ("fpext" if kind == "double" else "fptrunc") if value.is_float else "sitofp"
            return value.to("uitofp" if value.kind == "i1" else how, kind)
        return self._truth(value) if kind == "i1" else value.to("zext" if value.kind == "i1" else "trunc", kind)

    def _truth(self, value: Any) -> Any:
        return value.differs(0) if isinstance(value, Val) and value.kind != "i1" else value

    def choose(self, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        if not isinstance(condition, Val):
            return if_true() if condition else if_false()
        with self.when(condition):
            value = if_true()
            cell = _Cell(self, value)
            cell.set(value)
        with self.when(~condition):
            cell.set(if_false())
        return cell.get()

    def inline(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        definition = _definition(function)
        with self.forever() as end:
            frame = _Frame(self._builtins | function.__globals__, end)
            self._frames.append(frame)
            for parameter, value in zip(definition.args.args, args, strict=True):
                self._name(parameter.arg, value)
            self._run(definition.body)
            self._frames.pop()
            self.jump(end)
        return frame.cells["return"].get() if "return" in frame.cells else None

    # Statements.

    def _name(self, name: str, value: Any) -> None:
        frame = self._frames[-1]
        if not isinstance(value, Val | View | tuple | int | float):
            frame.outer[name] = value
            return
        if name not in frame.cells:
            frame.cells[name] = _Cell(self, value)
        frame.cells[name].set(value)

    def _assign(self, target: Any, value: Any) -> None:
        if isinstance(target, ast.Name):
            self._name(target.id, value)
        elif isinstance(target, ast.Tuple):
            for part, item in zip(target.elts, value, strict=True):
                self._assign(part, item)
        else:
            self._value(target.value)[self._value(target.slice)] = value

    def _run(self, statements: Sequence[Any]) -> None:
        frame = self._frames[-1]
        for statement in statements:
            match statement:
                case ast.Assign([target], value):
                    self._assign(target, self._value(value))
                case ast.AugAssign(target, op, value):
                    self._assign(target, self._value(ast.BinOp(target, op, value)))
                case ast.Expr(value):
                    self._value(value)
                case ast.Assert(test):
                    self.require(self.number(self._test(test)))
                case ast.Return(value):
                    if value:
                        self._name("return", self._value(value))
                    self.jump(frame.end)
                case ast.Break() | ast.Continue():
                    self.jump(frame.loops[-1][isinstance(statement, ast.Break)])
                case ast.If(test, body, orelse):
                    self._branch(self._test(test), body, orelse)
                case ast.While(test, body, []):
                    self._repeat(functools.partial(self._test, test), body)
                case ast.For(target, ast.Call(ast.Name("range"), args), body, []):
                    self._count_up(target, [self._value(arg) for arg in args], body)
                case _:
                    raise NotImplementedError(ast.unparse(statement))

    def _branch(self, condition: Any, body: Sequence[Any], otherwise: Sequence[Any]) -> None:
        if not isinstance(condition, Val):
            return self._run(body if condition else otherwise)
        with self.when(condition):
            self._run(body)
        with self.when(~condition):
            self._run(otherwise)

    def _repeat(self, advance: Callable[[], Any], body: Sequence[Any]) -> None:
        loops = self._frames[-1].loops
        with self.forever() as after:
            with self.when(~self.number(advance())):
                self.jump(after)
            with self.forever() as again:
                loops.append((again, after))
                self._run(body)
                self.jump(loops.pop()[0])

    def _count_up(self, target: Any, limits: list[Any], body: Sequence[Any]) -> None:
        start, stop = limits if len(limits) == 2 else (0, *limits)
        following = _Cell(self, start)
        following.set(start)

        def advance() -> Val:
            index = following.get()
            self._assign(target, index)
            following.set(index + 1)
            return index < stop

        self._repeat(advance, body)

    # Expressions.

    def _operate(self, operation: Callable[..., Any], a: Any, b: Any) -> Any:
        kinds = {x.kind for x in (a, b) if isinstance(x, Val)}
        if kinds:
            inexact = operation is operator.truediv or float in (type(a), type(b))
            kind = next((k for k in ("double", "float") if k in kinds), "double" if inexact else "i64")
            a, b = self.converted(a, kind), self.converted(b, kind)
            if operation in (operator.floordiv, operator.mod):
                self.require(b.differs(0))
        if isinstance(a, Val | View) and operation in (operator.eq, operator.ne):
            return a.equals(b) if operation is operator.eq else a.differs(b)
        return operation(a, b)

    def _test(self, node: Any) -> Any:
        return self._truth(self._value(node))

    def _value(self, node: Any) -> Any:
        frame = self._frames[-1]
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return frame.cells[name].get() if name in frame.cells else frame.outer[name]
            case ast.Attribute(value, name):
                return getattr(self._value(value), name)
            case ast.Tuple(items):
                return tuple(map(self._value, items))
            case ast.Slice(lower, upper, None):
                return slice(self._value(lower), self._value(upper))
            case ast.Subscript(value, index):
                return self._value(value)[self._value(index)]
            case ast.Call(function, args, []):
                return self._value(function)(*map(self._value, args))
            case ast.UnaryOp(ast.USub(), operand):
                return -self._value(operand)
            case ast.UnaryOp(ast.Not(), operand):
                return self.choose(self._test(operand), lambda: False, lambda: True)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._operate(_OPERATORS[type(op)], self._value(left), self._value(right))
            case ast.Compare(left, [op, *ops], [middle, *others]):
                pair = [ast.Compare(left, [op], [middle]), ast.Compare(middle, ops, others)]
                return self._value(ast.BoolOp(ast.And(), [*pair]))
            case ast.BoolOp(op, [first, *others]):
                rest = functools.partial(self._test, ast.BoolOp(op, others) if others[1:] else others[0])
                branches = (rest, lambda: False) if isinstance(op, ast.And) else (lambda: True, rest)
                return self.choose(self._test(first), *branches)
            case ast.IfExp(test, body, orelse):
                return self.choose(self._test(test), lambda: self._value(body), lambda: self._value(orelse))
        raise NotImplementedError(ast.unparse(node))
