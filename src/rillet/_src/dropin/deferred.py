"""The names of a private module that are costly to load, and that few programs ask for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any


class Deferred(Mapping[str, Any]):
    """`build(*arguments)` gives the names when the first is asked for."""

    def __init__(self, build: Callable[..., dict[str, Any]], *arguments: Any) -> None:
        self._built = functools.cache(lambda: build(*arguments))

    def __getitem__(self, name: str) -> Any:
        return self._built()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._built())

    def __len__(self) -> int:
        return len(self._built())
