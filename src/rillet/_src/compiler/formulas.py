"""Evaluates polynomials for given sizes, as generated Python, so that a new shape costs microseconds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from rillet._src.compiler.symbols import Integer, Poly, terms_of, text_of
from rillet._src.core.sharing import cached_property


class Formulas:
    _DEFINITIONS = {"div": "({}) // (({}) or 1)", "max": "max({}, 0)", "name": "{}"}

    def __init__(self, values: Iterable[Integer], conditions: Mapping[tuple[str, str], Poly] = {}) -> None:
        self._lines: dict[str, str] = {}
        for (relation, text), value in conditions.items():
            self._lines[relation + text] = f"if not {self._define(value)} {relation} 0: return None"
        results = ", ".join([self._define(value) for value in values])
        self.source = "\n ".join(["def evaluate(sizes):", *self._lines.values(), f"return [{results}]"])

    def _define(self, value: Integer) -> str:
        for atom in (atom for monomial in terms_of(value) for atom in monomial if atom.key not in self._lines):
            args = [self._define(arg) for arg in atom.args]
            definition = self._DEFINITIONS[atom.kind].format(*args) if args else f"sizes[{atom.key!r}]"
            self._lines[atom.key] = f"{atom.key} = {definition}"
        return text_of(value)

    @cached_property
    def evaluate(self) -> Any:
        """From the symbols' values by name to the list of results, or to `None` if a condition fails."""
        namespace: dict[str, Any] = {}
        exec(self.source, namespace)
        return namespace["evaluate"]

    def __getstate__(self) -> dict[str, str]:
        return {"source": self.source}
