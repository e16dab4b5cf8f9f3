"""Questions about syntax trees: which names a piece of code reads and binds, and how it may jump."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

Definition = ast.FunctionDef | ast.Lambda
Loop = ast.For | ast.While
SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all below them, except the bodies of functions and classes and the targets of comprehensions."""
    pending = list(nodes)[::-1]
    while pending:
        node = pending.pop()
        yield node
        hidden = "body" if isinstance(node, SCOPES) else "target" if isinstance(node, ast.comprehension) else None
        for field in reversed(node._fields):
            value = None if field == hidden else getattr(node, field, None)
            if isinstance(value, list):
                pending += [item for item in reversed(value) if isinstance(item, ast.AST)]
            elif isinstance(value, ast.AST):
                pending.append(value)


def _bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    return node.rest if isinstance(node, ast.MatchMapping) else getattr(node, "name", None)


def bound(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that these nodes may assign or delete."""
    return {name for name in map(_bound_by, own_nodes(nodes)) if isinstance(name, str)}


def mentioned(nodes: Iterable[ast.AST]) -> set[str]:
    """Every name that appears, in nested scopes too."""
    return {node.id for root in nodes for node in ast.walk(root) if isinstance(node, ast.Name)}


def declared(nodes: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    return {name for node in own_nodes(nodes) if isinstance(node, kind) for name in node.names}


def parameters(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> list[str]:
    given = node.args
    return [x.arg for x in (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg) if x]


def statements_of(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> list[ast.stmt]:
    return node.body if isinstance(node.body, list) else [ast.copy_location(ast.Return(node.body), node.body)]


def read(nodes: Iterable[ast.AST]) -> set[str]:
    """The names whose values these nodes may use, at once or through the scopes that they make."""
    names = set()
    for node in own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
        elif isinstance(node, SCOPES):
            names |= free(node)
    return names


def free(node: ast.AST) -> set[str]:
    """The outer names that the body of a scope may use."""
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        return mentioned([node])
    body = statements_of(node)
    return read(body) - bound(body) - set(parameters(node)) | declared(body, ast.Nonlocal)


def suspends(nodes: Iterable[ast.AST]) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in own_nodes(nodes))


def blocks_of(node: ast.stmt) -> list[list[ast.stmt]]:
    """The lists of statements directly inside a statement, in the same scope."""
    if isinstance(node, SCOPES):
        return []
    clauses = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    return [block for x in clauses for field in ("body", "orelse", "finalbody") if (block := getattr(x, field, None))]


def jumps(statements: Iterable[ast.stmt], in_loop: bool = False) -> bool:
    """Whether a `return`, `break` or `continue` may leave these statements."""
    for node in statements:
        if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not in_loop):
            return True
        if any(jumps(block, in_loop or (isinstance(node, Loop) and block is node.body)) for block in blocks_of(node)):
            return True
    return False


def last_name(node: ast.AST) -> str | None:
    """`c` for `c`, `a.b.c` and `a.b.c(...)`."""
    node = node.func if isinstance(node, ast.Call) else node
    return getattr(node, "attr", None) or getattr(node, "id", None)


def mangled(name: str, class_name: str | None) -> str:
    """What Python makes of `name` inside a class."""
    prefix = (class_name or "").lstrip("_")
    return f"_{prefix}{name}" if prefix and name.startswith("__") and not name.endswith("__") else name
