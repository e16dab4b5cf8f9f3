"""Plans, which are the values of datasets, and streams, which run them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, ClassVar

from rillet._src.core.errors import invalid
from rillet._src.data.blocks import Block, Element

AUTOTUNE = INFINITE = -1
UNKNOWN = -2
CORES = os.cpu_count() or 1
MOST = 1 << 14  # Elements in a block, where nothing else bounds it.


class Plan:
    """A kind of stream with its inputs and arguments. Each pass over it is a new stream."""

    is_fixed = False  # Whether its elements depend on nothing but a few numbers.

    def __init__(self, kind: type[Stream], inputs: Sequence[Plan], arguments: Sequence[Any]) -> None:
        self.kind, self.inputs, self.arguments = kind, inputs, arguments
        counts, pure, is_plain = [], kind.pure, kind.is_plain
        for plan in inputs:
            counts.append(plan.cardinality)
            pure, is_plain = pure and plan.pure, is_plain and plan.is_plain
        for argument in arguments:
            pure = pure and getattr(argument, "pure", True)
        self.cardinality: int = kind.count(counts, *arguments)
        self.pure: bool = pure  # Whether nobody can tell if its elements are computed before they are asked for.
        self.is_plain: bool = is_plain
        self.shared: dict[str, Any] = {}  # What one pass leaves for the next.

    def open(self, origin: Any = None) -> Stream:
        return self.kind(self, origin)


class Stream:
    """One pass over a plan. A subclass gives `start`, which takes the plan's arguments, and `produce`."""

    saved: tuple[str, ...] = ()  # The attributes that change, and so go in a checkpoint.
    opens_inputs: ClassVar[bool] = True
    pure: ClassVar[bool] = True
    is_plain: ClassVar[bool] = False  # Opening it has no effect, and its inputs and arguments fix its elements.
    input: Stream
    ahead = 1

    def __init__(self, plan: Plan, origin: Any) -> None:
        self.plan = plan
        self.origin = origin  # From which its owner's `reopen` makes it again.
        self.ready: Block | None = None  # Produced, but not yet read.
        self.error: Exception | None = None  # What follows those.
        self.inputs = [each.open() for each in plan.inputs] if self.opens_inputs else []
        if self.inputs:
            self.input = self.inputs[0]
        self.start(*plan.arguments)

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        """Checks the arguments, and gives the number of elements from those of the inputs."""
        return UNKNOWN

    def start(self, *arguments: Any) -> None:
        pass

    def produce(self, wanted: int) -> Block | None:
        """Some elements, or `None` at the end and ever after. It has the effects of no more than are `wanted`.

        To fail after some elements, it sets `error` and returns them.
        """
        raise NotImplementedError

    def reopen(self, origin: Any) -> Stream:
        return self.plan.inputs[0].open()

    def actual(self) -> Stream:
        """The stream whose state is saved for this one."""
        return self

    def settle(self) -> None:
        """Brings the attributes in `saved` to rest, and up to date."""

    def resume(self) -> None:
        """Follows a change to the attributes in `saved`."""

    def read(self, limit: int) -> Block | None:
        """From 1 to `limit` elements, or `None` at the end. After an error, it goes on with the next element."""
        block, self.ready = self.ready, None
        if block is None and self.error is None:
            block = self.produce(limit)
        if block is None:
            error, self.error = self.error, None
            if error is not None:
                raise error
        elif block.size > limit:
            self.ready, block = block.part(limit), block.part(0, limit)
        return block

    def read_ahead(self, limit: int) -> Block | None:
        """`read`, for one who asks for few at a time. Where nobody can tell, ever more are computed at once."""
        if self.ready is None and self.plan.pure:
            block, self.ahead = self.read(max(limit, self.ahead)), min(2 * self.ahead, 64)
            if block is None:
                return None
            self.unread(block)
        return self.read(limit)

    def peek(self, limit: int) -> Block | None:
        """What `read` would give, which is left to be read. An error counts as the end."""
        try:
            block = self.read(limit) if limit else None
        except Exception as error:
            block, self.error = None, error
        self.unread(block)
        return block

    def unread(self, block: Block | None) -> None:
        """Puts back the end of what was last read."""
        if block is not None:
            self.ready = block if self.ready is None else Block.join([block, self.ready])

    def next(self) -> Element | None:
        block = self.read_ahead(1)
        return None if block is None else block.elements()[0]

    def gather(self, count: int) -> Block | None:
        """`count` elements, or fewer at the end or before an error, which then stays in `error`."""
        blocks: list[Block] = []
        while count:
            try:
                block = self.read(count)
            except Exception as error:
                if not blocks:
                    raise
                self.error = error
                break
            if block is None:
                break
            blocks.append(block)
            count -= block.size
        return Block.join(blocks) if blocks else None


def same_count(counts: list[int], *arguments: Any) -> int:
    return counts[0]


def check_least(least: int, **values: int) -> None:
    for name, value in values.items():
        if value < least:
            raise invalid(f"`{name}` must be at least {least}, but is {value}.")


def check_tunable(**values: int) -> None:
    check_least(1, **{name: value for name, value in values.items() if value != AUTOTUNE})
