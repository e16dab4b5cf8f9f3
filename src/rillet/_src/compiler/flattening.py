"""Inlines a segment's calls, merges repeats and folds small constants, with no regard to shapes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from rillet._src.compiler.hosting import is_host, is_light
from rillet._src.compiler.segments import Segment
from rillet._src.compiler.slots import Slot, When
from rillet._src.compiler.specialisation import Specialiser
from rillet._src.compiler.values import UnsupportedError
from rillet._src.core.errors import OpError
from rillet._src.core.op import Op
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import product

_LARGEST_FOLDED = 1024


def ops_in(ops: Iterable[tuple[Op, Attrs]], seen: set[int]) -> Iterator[tuple[Op, Attrs]]:
    """These ops, with those of a function in place of the first call of it."""
    for op, attrs in ops:
        if not op.name.endswith("PartitionedCall"):
            yield op, attrs
        elif id(attrs["f"]) not in seen:
            seen.add(id(attrs["f"]))
            yield from ops_in(((node.definition, node.attrs) for node in attrs["f"].nodes), seen)


def _is_small(op: Op, inputs: list[Slot], attrs: Attrs) -> bool:
    specs = op.output_specs([slot.spec for slot in inputs], attrs)
    return all(product(spec.shape) <= _LARGEST_FOLDED for spec in specs)


class Flattener(Specialiser):
    """Leaves every op for later."""

    def __init__(self, segment: Segment) -> None:
        super().__init__(segment, {}, (), {})

    def inspect(self, slot: Slot) -> None:
        return None

    def _place(self, op: Op, inputs: list[Slot], attrs: Attrs, on_host: bool) -> list[Slot]:
        if not op.stateful and all(slot.when is When.CONSTANT for slot in inputs):
            with contextlib.suppress(OpError, UnsupportedError, NotStaticError):
                if is_host(op, attrs) or (is_light(op, attrs) and _is_small(op, inputs, attrs)):
                    return self._fold(op, inputs, attrs)
        outputs: list[Any] = [self.slot(dtype, When.LATER) for dtype in attrs.output_dtypes]
        self.record(op, attrs, inputs, outputs, When.LATER, on_host)
        return outputs
