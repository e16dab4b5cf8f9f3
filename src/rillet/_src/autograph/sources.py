"""Finds the syntax tree that a code object was compiled from."""

from __future__ import annotations
import __future__

import ast
import linecache
import os
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

from rillet._src.autograph.syntax import Definition
from rillet._src.core.sharing import cached_property

_FUTURE_FLAGS = __future__.annotations.compiler_flag | __future__.barry_as_FLUFL.compiler_flag


class NoSourceError(Exception):
    """Its message completes the sentence "The function was not converted, because"."""


def future_flags(code: CodeType) -> int:
    return code.co_flags & _FUTURE_FLAGS


def compile_quietly(source: Any, filename: str, flags: int) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python has warned about this code once already.
        return compile(source, filename, "exec", flags, dont_inherit=True)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)


class _File:
    def __init__(self, text: str, filename: str, flags: int) -> None:
        self.filename, self.flags = filename, flags
        self.tree = compile_quietly(text, filename, ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)

    @cached_property
    def code(self) -> set[CodeType]:
        return set(nested_code(compile_quietly(self.tree, self.filename, self.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)))

    def definitions(self, line: int) -> Iterator[tuple[Definition, str | None]]:
        """The functions that start on this line, outermost first, each with the name of the class around it."""
        pending: list[tuple[Any, str | None]] = [(self.tree, None)]
        while pending:
            node, class_name = pending.pop()
            if hasattr(node, "lineno"):
                first = min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))
                if not first <= line <= node.end_lineno:
                    continue
                if first == line and isinstance(node, Definition):
                    yield node, class_name
            inside = node.body if isinstance(node, ast.ClassDef) else ()
            pending += [(child, node.name if child in inside else class_name) for child in ast.iter_child_nodes(node)]


_parsed = lru_cache(maxsize=16)(_File)


def _covers(node: Any, code: CodeType) -> bool:
    """Whether all instructions of `code` come from within `node`."""
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    spans: Any = [span for span in code.co_positions() if None not in span and span[2:] != (0, 0)]
    return bool(spans) and all(start <= (line, left) and (last, right) <= end for line, last, left, right in spans)


def definition_of(code: CodeType, namespace: dict[str, Any]) -> tuple[Definition, str | None]:
    """The definition of a function, and the name of the class that it is in. Notebooks keep cells in `linecache`."""
    filename = code.co_filename
    linecache.checkcache(filename)
    text = "".join(linecache.getlines(filename, namespace))
    if not text:
        raise NoSourceError("its source is not available")
    try:
        file = _parsed(text, filename, future_flags(code))
        # pytest compiles other code than its files hold.
        is_current = not os.path.isfile(filename) or "@pytest_ar" in namespace or code in file.code
    except (SyntaxError, ValueError):
        is_current = False
    if not is_current:
        raise NoSourceError(f"{filename} no longer holds the code that was imported")
    found = [x for x in file.definitions(code.co_firstlineno) if getattr(x[0], "name", "<lambda>") == code.co_name]
    if len(found) > 1:
        found = [pair for pair in found if _covers(pair[0].body, code)]
    if not found:
        raise NoSourceError(f"its definition was not found in {filename}")
    return found[-1]
