"""Makes functions ready to call. The compiler, and with it LLVM, is loaded when the first one is."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Protocol

from rillet._src.core import settings
from rillet._src.core.specs import Array
from rillet._src.graph.function import Function
from rillet._src.graph.seeded import has_seeded, with_own_streams
from rillet._src.ops.streams import run_unless_owned


class Runnable(Protocol):
    def __call__(self, arrays: Sequence[Array], borrowed: bool = False, /) -> list[Array]: ...


def runnable(function: Function, bound: Sequence[Array] = (), polymorphic: bool = False) -> Runnable:
    """An `Executable`, together with the streams of its seeded random ops."""
    from rillet._src.runtime.executable import Executable

    written, kind = with_own_streams(function), Executable
    if (settings.logical_cpus or 1) > 1:
        from rillet._src.runtime.side_by_side import SideBySide, rounds_of

        kind = SideBySide if rounds_of(written) else kind  # type: ignore[assignment]
    executable = kind(written, bound, polymorphic)
    return partial(run_unless_owned, {}, executable) if has_seeded(function) else executable
