"""The engines that can run a traced function, and the choice among them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rillet._src.core.context import runtime
from rillet._src.core.errors import InvalidArgumentError
from rillet._src.core.specs import Array
from rillet._src.graph.function import Function
from rillet._src.runtime.eager import EagerContext
from rillet._src.runtime.placement import configured
from rillet._src.runtime.runnable import Runnable, runnable


def _on_xla(function: Function, bound: Sequence[Array]) -> Runnable:
    from rillet._src.runtime.xla_executable import XlaExecutable

    return XlaExecutable(function, bound)


DEFAULT_ENGINE = "graphdef"
# Each takes a function, and the arrays that its last inputs always have.
ENGINES: dict[str, Callable[[Function, Sequence[Array]], Runnable]] = {DEFAULT_ENGINE: runnable, "mlir": _on_xla}


def engine_named(name: str) -> Callable[[Function, Sequence[Array]], Runnable]:
    if name not in ENGINES:
        raise InvalidArgumentError.of(f"There is no tracing engine {name!r}. Available: {', '.join(sorted(ENGINES))}.")
    return ENGINES[name]


class _OnEngine(EagerContext):
    """An eager context that calls functions on another engine. Fast paths pass it by, since it is not the plain one."""

    def __init__(self, name: str) -> None:
        self.engine = engine_named(name)

    def call(self, body: Any, arrays: Sequence[Array]) -> list[Array]:
        if self.engine not in body.derived:
            body.derived[self.engine] = self.engine(body, ())
        return body.derived[self.engine](arrays)


@contextmanager
def tracing_engine(name: str) -> Iterator[None]:
    """Within this block, and in this thread, traced functions run on the engine `name`: `graphdef` or `mlir`.

    A function that is called while another is traced becomes part of that one, and runs on its engine.
    """
    with configured(base=runtime() if name == DEFAULT_ENGINE else _OnEngine(name)):
        yield
