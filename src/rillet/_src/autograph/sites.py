"""`Site`: a place in a converted function where a tensor may take control."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any

from rillet._src.autograph import syntax
from rillet._src.autograph.liveness import Liveness
from rillet._src.core.sharing import cached_property

Closure = Any  # A lambda that is never called. It mentions variables, and so holds their cells.


class Scope:
    """What is known of one function's definition. `origin` is its code, or that of a function around it."""

    def __init__(self, node: syntax.Definition, class_name: str | None, origin: CodeType, qualified: str) -> None:
        self.node, self.class_name, self.origin, self.qualified = node, class_name, origin, qualified
        self.name = getattr(node, "name", "<lambda>")
        self.body = syntax.statements_of(node)

    @cached_property
    def names(self) -> set[str]:
        return syntax.mentioned(self.body) | syntax.bound(self.body) | set(syntax.parameters(self.node))

    @cached_property
    def globals(self) -> set[str]:
        return syntax.declared(self.body, ast.Global)

    @cached_property
    def liveness(self) -> Liveness:
        return Liveness(self.body)

    @cached_property
    def always_live(self) -> set[str]:
        """The variables that may be read in ways that the flow of statements does not show."""
        if self.names & {"locals", "vars", "eval", "exec"}:
            return self.names
        scopes = [node for node in syntax.own_nodes(self.body) if isinstance(node, (*syntax.SCOPES, ast.GeneratorExp))]
        return self.globals.union(syntax.declared(self.body, ast.Nonlocal), *map(syntax.free, scopes))

    def mangled(self, name: str) -> str:
        return syntax.mangled(name, self.class_name)


class Site:
    """Its `parts` are expressions or lists of statements, each compiled as a function when first needed."""

    def __init__(self, scope: Scope, node: Any, parts: Sequence[Any], compile_part: Callable[..., CodeType]) -> None:
        self.scope, self.node, self.parts, self._compile_part = scope, node, parts, compile_part
        self._code: dict[int, CodeType] = {}

    def part(self, index: int, closure: Closure) -> Callable[..., Any]:
        """One part, as a function that shares its variables with the running frame. Statements give a `Jump`."""
        if not self.parts[index]:
            return lambda: None
        if index not in self._code:
            self._code[index] = self._compile_part(self.scope, self.parts[index], closure.__code__.co_freevars)
        return with_code(closure, self._code[index])

    def __str__(self) -> str:
        return f"line {self.node.lineno} of {self.scope.origin.co_filename}"


def cells_of(function: Any) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or ()))


def with_code(function: Any, code: CodeType) -> FunctionType:
    """A function that runs `code` on the globals and the cells of `function`."""
    cells = cells_of(function)
    return FunctionType(code, function.__globals__, None, None, tuple(cells[name] for name in code.co_freevars))
