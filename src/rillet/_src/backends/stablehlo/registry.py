"""The table of rules."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from rillet._src.core.op import Rule

RULES: dict[str, Callable[..., Any]] = {}


def lowers(*names: str, **variants: Any) -> Callable[[Rule], Rule]:
    """Declares `rule(out, *inputs, **attributes)`, where `out` is the spec of the op's first output.

    For an op that is named by a keyword, that keyword's value goes before `out`. The op's shape rule has passed.
    Where the op computes half precision in float32, `out` and the inputs are float32.
    """

    def declare(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        RULES.update({name: partial(rule, variant) for name, variant in variants.items()})
        return rule

    return declare
