"""The table of lowering rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from rillet._src.core.dtypes import DType
from rillet._src.core.op import Rule
from rillet._src.core.specs import Spec


class Operand(Protocol):
    dtype: DType

    @property
    def spec(self) -> Spec: ...

    @property
    def native(self) -> Any:
        """Its `Value`, or its `DenseList`."""


LOWERINGS: dict[str, Callable[..., Any]] = {}


def lowers(*names: str) -> Callable[[Rule], Rule]:
    """Declares `rule(out, *operands, **attributes)`, where `out` is the spec of the op's first output.

    The op's shape rule has passed, and that output is not empty. The rule may raise `UnsupportedError`.
    """

    def declare(rule: Rule) -> Rule:
        LOWERINGS.update(dict.fromkeys(names, rule))
        return rule

    return declare
