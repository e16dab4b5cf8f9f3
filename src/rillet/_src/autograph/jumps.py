"""How a piece of code ends, when a tensor may decide that."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any

from rillet._src.ops import logic


class Exit(enum.IntEnum):
    """The ways in which code can end."""

    NEXT = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3
    EXHAUSTED = 4  # A loop's test failed, or its elements ran out.
    SKIP_ELSE = 5  # A loop was left by `break`, which tells that from a `break` in its `else`.


class Jump:
    """`code` is an `Exit`, or a tensor that holds one of `exits`. `value` is what `RETURN` returns.

    Where a jump is expected, `None` stands for a certain `NEXT`.
    """

    def __init__(self, code: Any, exits: frozenset[Exit] | None = None, value: Any = None) -> None:
        self.exits = exits or frozenset([code])
        self.code = int(min(self.exits)) if len(self.exits) == 1 else code
        self.value = value

    def renamed(self, names: Mapping[Exit, Exit]) -> Jump | None:
        exits, code = frozenset(names.get(each, each) for each in self.exits), self.code
        if len(exits) > 1:
            for old in sorted(self.exits & names.keys()):
                code = logic.select(logic.equal(self.code, int(old)), int(names[old]), code)
        return None if exits == {Exit.NEXT} else Jump(code, exits, self.value)


NEXT, CONTINUE, BREAK, EXHAUSTED = map(Jump, (Exit.NEXT, Exit.CONTINUE, Exit.BREAK, Exit.EXHAUSTED))


def returning(value: Any) -> Jump:
    return Jump(Exit.RETURN, value=value)
