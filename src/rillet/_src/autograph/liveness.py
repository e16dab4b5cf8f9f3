"""Which variables may still be read after each statement. Only those must leave a traced branch or loop."""

from __future__ import annotations

import ast
from typing import Any

from rillet._src.autograph import syntax
from rillet._src.autograph.jumps import Exit

Needs = dict[Exit, set[str]]  # The live names, for each way in which a statement may end.
_JUMPS = {ast.Return: Exit.RETURN, ast.Break: Exit.BREAK, ast.Continue: Exit.CONTINUE}


class Liveness:
    def __init__(self, body: list[ast.stmt]) -> None:
        self.after: dict[ast.stmt, Needs] = {}
        self.after_iteration: dict[ast.stmt, Needs] = {}
        self._block(body, {each: set() for each in Exit}, set())

    def _block(self, statements: list[ast.stmt], needs: Needs, handled: set[str]) -> set[str]:
        """The names that are live on entry. `handled` are those that an exception would make live."""
        live = needs[Exit.NEXT]
        for node in reversed(statements):
            self.after[node] = {**needs, Exit.NEXT: live | handled, Exit.SKIP_ELSE: live | handled}
            live = self._statement(node, self.after[node], handled) | handled
        return live

    def _statement(self, node: Any, needs: Needs, handled: set[str]) -> set[str]:
        if type(node) in _JUMPS:
            return needs[_JUMPS[type(node)]] | syntax.read([node])
        if isinstance(node, syntax.Loop):
            return self._loop(node, needs, handled)
        if isinstance(node, ast.If):
            branches = self._block(node.body, needs, handled) | self._block(node.orelse, needs, handled)
            return branches | syntax.read([node.test])
        if isinstance(node, ast.With):
            return self._block(node.body, needs, handled) | syntax.read(node.items)
        if blocks := syntax.blocks_of(node):  # `try` and `match`: any part may follow any other.
            reads = syntax.read([node])
            wider = {each: names | reads for each, names in needs.items()}
            return wider[Exit.NEXT].union(*(self._block(block, wider, handled | reads) for block in blocks))
        return needs[Exit.NEXT] - _assigned(getattr(node, "targets", [])) | syntax.read([node])

    def _loop(self, node: syntax.Loop, needs: Needs, handled: set[str]) -> set[str]:
        ending = self._block(node.orelse, needs, handled)
        head = ending | syntax.read([node.target if isinstance(node, ast.For) else node.test])
        assigned = _assigned([node.target]) if isinstance(node, ast.For) else set()
        while True:
            inner = {Exit.NEXT: head, Exit.CONTINUE: head, Exit.BREAK: needs[Exit.NEXT], Exit.EXHAUSTED: ending}
            self.after_iteration[node] = needs | inner
            wider = head | self._block(node.body, needs | inner, handled) - assigned
            if wider == head:
                return head | syntax.read([node.iter] if isinstance(node, ast.For) else [])
            head = wider


def _assigned(targets: list[ast.expr]) -> set[str]:
    """The names that an assignment to these targets is sure to bind."""
    names = {target.id for target in targets if isinstance(target, ast.Name)}
    return names.union(*(_assigned(target.elts) for target in targets if isinstance(target, ast.Tuple | ast.List)))


def carried_by(loop: syntax.Loop) -> set[str]:
    """The names that an iteration may read before it assigns them."""
    bare = type(loop)(**{**dict(ast.iter_fields(loop)), "orelse": []})
    return Liveness([bare]).after_iteration[bare][Exit.NEXT]
