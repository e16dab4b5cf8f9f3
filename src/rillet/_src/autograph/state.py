"""The places that a branch or a loop may change: variables, attributes and items."""

from __future__ import annotations

import ast
from collections.abc import Iterator, MutableMapping, MutableSequence, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from rillet._src.autograph import syntax
from rillet._src.autograph.sites import Closure, Site, cells_of
from rillet._src.core import nest
from rillet._src.core.tensor import Tensor

UNSET: Any = type("Unset", (), {"__repr__": lambda _: "no value"})()
# Why variables have lost their values in the trace under way. Reading one is a `NameError`, which this explains.
lost: ContextVar[dict[str, Exception] | None] = ContextVar("lost", default=None)


class Place:
    """An attribute of `holder`. `name` is set if it is a variable. One that is not `assigned` is only watched."""

    _get, _set, _delete = map(staticmethod, (getattr, setattr, delattr))  # type: ignore[var-annotated, arg-type]

    def __init__(self, holder: Any, key: Any, label: str, assigned: bool, name: str | None = None) -> None:
        self.holder, self.key, self.label, self.assigned, self.name = holder, key, f"`{label}`", assigned, name

    def get(self) -> Any:
        try:
            return self._get(self.holder, self.key)
        except (AttributeError, LookupError, ValueError):  # The last is an empty cell's.
            return UNSET

    def set(self, value: Any) -> None:
        if value is self.get():
            return
        if value is UNSET:
            self._delete(self.holder, self.key)
        else:
            self._set(self.holder, self.key, value)

    def lose(self, reason: Exception) -> None:
        """Gives up on the value. For a variable, that is an error only if it is read."""
        if self.name is None:
            raise reason from None
        self.set(UNSET)
        if (reasons := lost.get()) is not None:
            reasons[self.name] = reason


class _Item(Place):
    def _get(self, holder: Any, key: Any) -> Any:
        # Not `holder[key]` alone, which would add the key to a `defaultdict`.
        return holder[key] if isinstance(holder, MutableSequence) or key in holder else UNSET

    def _set(self, holder: Any, key: Any, value: Any) -> None:
        holder[key] = value

    def _delete(self, holder: Any, key: Any) -> None:
        del holder[key]


class _Finder:
    def __init__(self, site: Site, closure: Closure, nodes: Sequence[ast.AST]) -> None:
        self.scope, self.nodes, self.assigned = site.scope, nodes, syntax.bound(nodes)
        self.cells, self.globals = cells_of(closure), closure.__globals__

    def variable(self, name: str) -> Place:
        key = self.scope.mangled(name)
        if key in self.cells:
            return Place(self.cells[key], "cell_contents", name, name in self.assigned, name)
        return _Item(self.globals, key, name, name in self.assigned, name)

    def value(self, node: ast.expr) -> Any:
        """The present value of a path such as `a.b["c"]`, if the code does not assign any of its names."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return UNSET if node.id in self.assigned else self.variable(node.id).get()
        places = self.members(node) if isinstance(node, ast.Attribute | ast.Subscript) else []
        return places[0].get() if len(places) == 1 else UNSET

    def members(self, node: ast.Attribute | ast.Subscript) -> list[Place]:
        holder, label = self.value(node.value), ast.unparse(node.value)
        if isinstance(node, ast.Attribute):
            key = self.scope.mangled(node.attr)
            return [] if holder is UNSET else [Place(holder, key, f"{label}.{node.attr}", True)]
        if not isinstance(holder, MutableMapping | MutableSequence):
            return []
        index = self.value(node.slice)
        if isinstance(index, int if isinstance(holder, MutableSequence) else (int, str, bytes, tuple)):
            return [_Item(holder, index, f"{label}[{index!r}]", True)]
        keys = holder if isinstance(holder, MutableMapping) else range(len(holder))
        return [_Item(holder, key, f"{label}[{key!r}]", _holds_tensors(holder[key])) for key in keys]

    def places(self) -> Iterator[Place]:
        names = self.scope.names | self.assigned
        yield from (
            self.variable(x) for x in sorted(names) if x in self.assigned or self.scope.mangled(x) in self.cells
        )
        receivers: list[Any] = []
        for node in syntax.own_nodes(self.nodes):
            if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
                yield from self.members(node)
            elif isinstance(node, ast.Call) and isinstance(getattr(node.func, "value", node.func), ast.Name):
                receivers.append(getattr(node.func, "value", node.func))
        for node in receivers:  # A method may replace the tensors that its object holds.
            holder = self.value(node)
            for key, value in [] if isinstance(holder, type | type(ast)) else getattr(holder, "__dict__", {}).items():
                if isinstance(value, Tensor):
                    yield Place(holder, key, f"{node.id}.{key}", False)


def _holds_tensors(value: Any) -> bool:
    with suppress(TypeError):
        return any(isinstance(leaf, Tensor) for leaf in nest.flatten(value, expand_composites=True))
    return False


def places_of(site: Site, closure: Closure, parts: Sequence[Any]) -> list[Place]:
    """What these parts of a site may change."""
    nodes = [node for part in parts for node in (part if isinstance(part, list) else [part]) if node]
    places: dict[Any, Place] = {}
    for place in _Finder(site, closure, nodes).places():
        places.setdefault((id(place.holder), place.key), place).assigned |= place.assigned
    return list(places.values())


def restore(places: Sequence[Place], values: Sequence[Any]) -> None:
    for place, value in zip(places, values):
        place.set(value)
