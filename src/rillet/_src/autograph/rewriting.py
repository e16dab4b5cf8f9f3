"""Rewrites a function so that tensors can take over its control flow.

Every statement stays as it is, and runs in the function's own frame, for as long as its conditions are Python values:

    if hold(test):  <jump> = if_statement(site, <closure>)
    elif take():    body
    else:           orelse

Only when a tensor turns up are the parts of that site compiled, by the same rules, as functions which share the
frame's cells. In those, a `return`, `break` or `continue` that leaves the part returns a `Jump`. While `<jump>` is
set, the rest of each enclosing block is handed over too, to run under the condition that no jump was taken.
"""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Sequence
from types import CodeType
from typing import Any

from rillet._src.autograph import branches, jumps, loops, sources, syntax
from rillet._src.autograph.sites import Scope, Site

# No program can spell these names.
_JUMP, _CLOSURE, _ITEM, _FUNCTION = "<jump>", "<closure>", "<item>", "<function>"
_MARK = object()  # The last constant of converted code.
_NUMBERS = itertools.count()
_PLACE = "lineno", "col_offset", "end_lineno", "end_col_offset"


def is_converted(code: CodeType) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is _MARK


def _load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _arguments(names: Sequence[str] = ()) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _define(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.stmt:
    return ast.FunctionDef(name=name, args=arguments, body=body, decorator_list=[])


def _closure(names: set[str]) -> ast.expr:
    return ast.Lambda(_arguments(), ast.Tuple([_load(name) for name in sorted(names)], ast.Load()))


def _changed(node: Any, **fields: Any) -> Any:
    twin = copy.copy(node)
    vars(twin).update(fields)
    return twin


def _at(origin: ast.AST, node: Any) -> Any:
    """`node`, with the position of `origin` on every part of it that has none."""
    if not hasattr(origin, "lineno"):
        return node
    place, pending = {key: getattr(origin, key) for key in _PLACE}, [node]
    if place["end_lineno"] != place["lineno"]:
        # Python reports a method call on the last line of the method's name.
        place.update(end_lineno=place["lineno"], end_col_offset=place["col_offset"])
    while pending:
        top = pending.pop()
        if not hasattr(top, "lineno"):
            vars(top).update(place if top._attributes else {})
            pending += ast.iter_child_nodes(top)
    return node


class _Rewriter:
    """Makes the new body of one function, or of one part of a site. It leaves the old tree as it is."""

    def __init__(self, scope: Scope, objects: dict[str, Any], is_part: bool) -> None:
        self.scope, self.objects, self.is_part = scope, objects, is_part
        self.depth = 0  # Of loops.
        self.has_sites = self.in_iterable = False

    def embed(self, value: Any) -> ast.expr:
        """A constant that stands for `value` until the code is compiled."""
        key = f"<object {id(value)}>"
        self.objects[key] = value
        return ast.Constant(key)

    def call(self, function: Any, *arguments: ast.expr) -> ast.expr:
        return ast.Call(ast.Attribute(self.embed(function), "__call__", ast.Load()), list(arguments), [])

    def site(self, node: ast.AST, *parts: Any) -> ast.expr:
        return self.embed(Site(self.scope, node, parts, compile_part))

    def hand_over(self, function: Any, site: ast.expr, *arguments: ast.expr) -> ast.stmt:
        self.has_sites = True
        return _assign(_JUMP, self.call(function, site, _load(_CLOSURE), *arguments))

    def temporary(self) -> str:
        return f"<temporary {next(_NUMBERS)}>"

    def function_body(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        body, node = self.block(statements), self.scope.node
        if self.has_sites:
            first = statements[0]
            start = int(isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant))  # A docstring.
            setup = _assign(_CLOSURE, _closure(self.scope.names)), _assign(_JUMP, ast.Constant(None))
            body[start:start] = [_at(first, each) for each in setup]
            result = _load(_JUMP) if self.is_part else self.call(branches.result_of, self.site(node), _load(_JUMP))
            body.append(_at(statements[-1], ast.If(_load(_JUMP), [ast.Return(result)], [])))
        return body

    def block(self, statements: list[ast.stmt], may_have_jumped: bool = False) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        target = result
        for position, node in enumerate(statements):
            if may_have_jumped:
                # The guards follow one another, rather than nest, and only the first that finds a jump acts on it.
                rest = self.hand_over(branches.rest_of_block, self.site(node, statements[position:]), _load(_JUMP))
                target.append(_at(node, ast.If(_load(_JUMP), [rest], [])))
                guard = _at(node, ast.If(ast.UnaryOp(ast.Not(), _load(_JUMP)), [], []))
                result.append(guard)
                target = guard.body
            new = getattr(self, f"statement_{type(node).__name__}", self.statement)(node)
            target += [_at(node, each) for each in (new if isinstance(new, list) else [new])]
            may_have_jumped = self.has_sites and bool(syntax.blocks_of(node)) and syntax.jumps([node])
        return result

    def statement(self, node: Any) -> Any:
        """Rewrites the blocks and the expressions directly inside any node."""
        fields: dict[str, Any] = {}
        for field, value in ast.iter_fields(node):
            if field in ("pattern", "annotation"):
                continue
            if isinstance(value, list) and value:
                is_block = isinstance(value[0], ast.stmt)
                fields[field] = self.block(value) if is_block else [self.expression(item) for item in value]
            elif isinstance(value, ast.AST):
                fields[field] = self.expression(value)
        return _changed(node, **fields) if fields else node

    def statement_If(self, node: ast.If) -> ast.stmt:
        traced = self.hand_over(branches.if_statement, self.site(node, node.body, node.orelse))
        plain = ast.If(self.call(branches.take), self.block(node.body), self.block(node.orelse))
        return ast.If(self.call(branches.hold, self.expression(node.test, as_test=True)), [traced], [plain])

    def loop_parts(self, node: syntax.Loop, resume: Any, site: ast.expr, *arguments: ast.expr) -> list[list[ast.stmt]]:
        """The body and the `else` of the loop as Python runs it."""
        self.depth += 1
        body = self.block(node.body)
        self.depth -= 1
        if syntax.jumps(node.body):
            rest = [self.hand_over(resume, site, _load(_JUMP), *arguments), ast.Break()]
            remains = ast.NamedExpr(ast.Name(_JUMP, ast.Store()), self.call(loops.next_iteration, _load(_JUMP)))
            body.append(ast.If(ast.BoolOp(ast.And(), [_load(_JUMP), remains]), rest, []))
        return [body, self.block(node.orelse)]

    def statement_While(self, node: ast.While) -> ast.stmt:
        site = self.site(node, node.body, node.orelse, _options(node), _as_test(node.test))
        body, orelse = self.loop_parts(node, loops.resume_while, site)
        name = self.temporary()
        is_traced = ast.Compare(_load(name), [ast.IsNot()], [ast.Constant(None)])
        traced = self.hand_over(loops.while_statement, site, _load(name))
        test = self.call(branches.keeps_going, self.expression(node.test, as_test=True))
        return ast.While(test, body, [_assign(name, self.call(branches.take)), ast.If(is_traced, [traced], orelse)])

    def statement_For(self, node: ast.For) -> Any:
        first = _at(node.target, ast.Assign([node.target], _load(_ITEM)))
        site, name = self.site(node, [first, *node.body], node.orelse, _options(node)), self.temporary()
        iterable, target = self.expression(node.iter), self.expression(node.target)
        body, orelse = self.loop_parts(node, loops.resume_for, site, _load(name))
        plain: ast.stmt = ast.For(target, self.call(branches.take), body, orelse)
        if syntax.jumps(node.body):
            start = _assign(name, self.call(loops.iterator_of, self.call(branches.take)))
            # A generator is closed as soon as its loop lets go of it.
            plain = ast.Try([start, _changed(plain, iter=_load(name))], [], [], [_assign(name, ast.Constant(None))])
        if syntax.suspends(node.body):  # A generator goes through a tensor's rows as Python does.
            return [ast.Expr(self.call(branches.hold, iterable)), plain]
        return ast.If(self.call(loops.hold_iterable, iterable), [self.hand_over(loops.for_statement, site)], [plain])

    def statement_Try(self, node: ast.Try) -> ast.stmt:
        body, handlers = self.block(node.body), [self.statement(handler) for handler in node.handlers]
        orelse = self.block(node.orelse, may_have_jumped=self.has_sites and syntax.jumps(node.body))
        final = self.block(node.finalbody)
        if final and self.has_sites and any(map(syntax.blocks_of, node.finalbody)):
            name = self.temporary()
            resumed = self.call(branches.after_finally, self.site(node), _load(name), _load(_JUMP))
            final = [_assign(name, _load(_JUMP)), _assign(_JUMP, ast.Constant(None)), *final, _assign(_JUMP, resumed)]
            final = [_at(node, each) for each in final]
        return _changed(node, body=body, handlers=handlers, orelse=orelse, finalbody=final)

    statement_TryStar = statement_Try

    def statement_Expr(self, node: ast.Expr) -> ast.stmt:
        return _changed(node, value=self.expression(_changed(node.value, is_discarded=True)))

    def statement_Return(self, node: ast.Return) -> ast.stmt:
        value = self.expression(node.value)
        return ast.Return(self.call(jumps.returning, value or ast.Constant(None)) if self.is_part else value)

    def statement_Break(self, node: ast.Break | ast.Continue) -> ast.stmt:
        jump = jumps.BREAK if isinstance(node, ast.Break) else jumps.CONTINUE
        return node if self.depth else ast.Return(self.embed(jump))

    statement_Continue = statement_Break

    def statement_Global(self, node: ast.Global | ast.Nonlocal) -> ast.stmt:
        return ast.Pass() if self.is_part else node

    statement_Nonlocal = statement_Global

    def statement_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        # A part's variables are nonlocal, and those cannot have simple annotations.
        return _changed(self.statement(node), simple=0 if self.is_part else node.simple)

    def statement_Assert(self, node: ast.Assert) -> ast.stmt:
        traced = ast.Expr(self.deferring(branches.assertion, node, [node.msg or _at(node, ast.Constant(None))]))
        plain = ast.Assert(self.call(branches.take), self.expression(node.msg))
        test = self.call(branches.hold, self.expression(node.test, as_test=True))
        return ast.If(_load("__debug__"), [ast.If(test, [traced], [plain])], [])

    def inner(self, node: syntax.Definition) -> _Rewriter:
        outer = self.scope
        qualified = f"{outer.qualified}.<locals>.{getattr(node, 'name', '<lambda>')}"
        return _Rewriter(Scope(node, outer.class_name, outer.origin, qualified), self.objects, is_part=False)

    def statement_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        if any(syntax.last_name(decorator) == "do_not_convert" for decorator in node.decorator_list):
            return node
        return _changed(node, body=self.inner(node).function_body(node.body))

    def statement_ClassDef(self, node: ast.stmt) -> ast.stmt:
        return node  # Its methods are converted when they are called.

    statement_AsyncFunctionDef = statement_TypeAlias = statement_ClassDef

    def expression(self, node: Any, as_test: bool = False) -> Any:
        """With `as_test`, only the truth of the value will be used."""
        if not isinstance(node, ast.AST) or isinstance(node, ast.Name | ast.Constant | ast.expr_context):
            return node
        method = getattr(self, f"expression_{type(node).__name__}", None)
        return self.statement(node) if method is None else _at(node, method(node, as_test))

    def deferring(self, function: Any, node: ast.AST, parts: Sequence[ast.expr], *flags: bool) -> ast.expr:
        names = syntax.mentioned(parts)
        names |= set(syntax.parameters(self.scope.node)[:1] if "super" in names else ())
        site = self.site(node, *map(_as_test, parts) if flags and flags[0] else parts)
        return self.call(function, site, _closure(names), *map(ast.Constant, flags))

    def expression_IfExp(self, node: ast.IfExp, as_test: bool) -> ast.expr:
        traced = self.deferring(branches.if_expression, node, [node.body, node.orelse], as_test)
        plain = ast.IfExp(self.call(branches.take), *(self.expression(x, as_test) for x in (node.body, node.orelse)))
        return ast.IfExp(self.call(branches.hold, self.expression(node.test, as_test=True)), traced, plain)

    def expression_BoolOp(self, node: ast.BoolOp, as_test: bool) -> ast.expr:
        left, *others = node.values
        rest, is_and = others[0] if len(others) == 1 else _changed(node, values=others), isinstance(node.op, ast.And)
        traced = self.deferring(branches.short_circuit, node, [rest], as_test, is_and)
        choices = [self.expression(rest, as_test), ast.Constant(not is_and)][:: 1 if is_and else -1]
        # Within a test, Python asks each operand for its truth only once.
        held = self.call(branches.take)
        plain = ast.IfExp(held, *choices) if as_test else ast.BoolOp(node.op, [held, choices[not is_and]])
        return ast.IfExp(self.call(branches.hold, self.expression(left, as_test)), traced, plain)

    def expression_UnaryOp(self, node: ast.UnaryOp, as_test: bool) -> ast.expr:
        if not isinstance(node.op, ast.Not):
            return self.statement(node)
        return self.call(branches.negation, self.expression(node.operand, as_test))

    def expression_Compare(self, node: ast.Compare, as_test: bool) -> ast.expr:
        middle, *later = node.comparators
        is_simple = isinstance(middle, ast.Name | ast.Constant)
        if not later or (self.in_iterable and not is_simple):  # Python allows no `:=` there.
            return self.statement(node)
        kept = again = middle
        if not is_simple:
            name = self.temporary()
            kept, again = _at(middle, ast.NamedExpr(ast.Name(name, ast.Store()), middle)), _at(middle, _load(name))
        first = _changed(node, ops=node.ops[:1], comparators=[kept])
        rest = _changed(node, left=again, ops=node.ops[1:], comparators=later)
        return self.expression(_at(node, ast.BoolOp(ast.And(), [first, rest])), as_test)

    def expression_comprehension(self, node: ast.comprehension, as_test: bool) -> ast.comprehension:
        outer, self.in_iterable = self.in_iterable, True
        iterable = self.expression(node.iter)
        self.in_iterable = outer
        return _changed(node, iter=iterable, ifs=[self.expression(test, as_test=True) for test in node.ifs])

    def expression_Lambda(self, node: ast.Lambda, as_test: bool) -> ast.expr:
        inner = self.inner(node)
        inner.in_iterable = self.in_iterable
        return _changed(node, body=inner.expression(node.body))

    def expression_Call(self, node: ast.Call, as_test: bool) -> ast.expr:
        from rillet._src.autograph import conversion, overloads

        bare = node.func.id if isinstance(node.func, ast.Name) and not node.args and not node.keywords else None
        if bare in ("locals", "vars", "dir"):
            return self.call(overloads.without_temporaries, node)
        if bare == "super" and self.is_part and self.scope.class_name:
            return _changed(
                node, args=[_at(node, _load(x)) for x in ("__class__", *syntax.parameters(self.scope.node)[:1])]
            )
        new = self.statement(node)
        return _changed(new, func=_at(node.func, self.call(conversion.callee, new.func)))


def _as_test(node: ast.expr) -> ast.expr:
    return _changed(node, is_test=True)


def _options(loop: syntax.Loop) -> ast.expr | None:
    first = loop.body[0]
    return first.value if isinstance(first, ast.Expr) and syntax.last_name(first.value) == "set_loop_options" else None


def compile_function(scope: Scope) -> CodeType:
    rewriter = _Rewriter(scope, {}, is_part=False)
    given = scope.node.args
    arguments = _changed(given, defaults=[], kw_defaults=[None] * len(given.kwonlyargs))
    return _compile(rewriter, arguments, rewriter.function_body(scope.body), scope.origin.co_freevars, scope.node)


def compile_part(scope: Scope, part: Any, free: Sequence[str]) -> CodeType:
    """An expression or some statements, as a function whose variables `free` are in cells."""
    nodes = part if isinstance(part, list) else [part]
    if syntax.suspends(nodes):
        raise NotImplementedError(
            f"Line {nodes[0].lineno} of {scope.origin.co_filename}: a tensor condition cannot decide what is yielded."
        )
    rewriter = _Rewriter(scope, {}, is_part=True)
    if isinstance(part, list):
        body = rewriter.function_body(part)
    else:
        body = [ast.Return(rewriter.expression(part, hasattr(part, "is_test")))]
    in_module = sorted(name for name in scope.globals if scope.mangled(name) not in free)
    body[:0] = [kind(list(names)) for kind, names in ((ast.Nonlocal, free), (ast.Global, in_module)) if names]
    takes_item = isinstance(part, list) and _ITEM in syntax.mentioned(part[:1])
    return _compile(rewriter, _arguments([_ITEM] * takes_item), body, free, nodes[0])


def _compile(rewriter: _Rewriter, arguments: Any, body: list[ast.stmt], free: Sequence[str], place: Any) -> CodeType:
    scope = rewriter.scope
    tree = _define("<cells>", _arguments(free), [_define(_FUNCTION, arguments, body)])
    if scope.class_name:  # For the mangling of private names.
        tree = ast.ClassDef(name=scope.class_name, bases=[], keywords=[], body=[tree], decorator_list=[])
    module = ast.Module([_at(place, tree)], [])
    compiled = sources.compile_quietly(module, scope.origin.co_filename, sources.future_flags(scope.origin))
    function = next(code for code in sources.nested_code(compiled) if code.co_name == _FUNCTION)

    def finish(value: Any) -> Any:
        if isinstance(value, str):
            is_qualified = value.startswith(function.co_qualname)
            return (
                scope.qualified + value[len(function.co_qualname) :]
                if is_qualified
                else rewriter.objects.get(value, value)
            )
        if not isinstance(value, CodeType):
            return value
        constants = tuple(map(finish, value.co_consts))
        # Code without a site or a call, such as a method of a nested class, has been left as it was.
        changed = value is function or any(isinstance(x, str) and x in rewriter.objects for x in value.co_consts)
        return value.replace(co_consts=constants + (_MARK,) * changed, co_qualname=finish(value.co_qualname))

    return finish(function).replace(co_name=scope.name)
