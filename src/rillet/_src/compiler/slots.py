"""The tensors of a program while it is being specialised."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any

import numpy as np

from rillet._src.compiler import values
from rillet._src.compiler.kernels import Expr, position
from rillet._src.compiler.symbols import Index, flatten
from rillet._src.compiler.values import Computed, Read, Value, apply, compare, convert
from rillet._src.core.dtypes import DType
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec
from rillet._src.core.tensor import Tensor

if TYPE_CHECKING:
    from rillet._src.compiler.specialisation import Specialiser


class When(Enum):
    """When a tensor is computed, relative to the stage being specialised."""

    CONSTANT = "while compiling"
    GIVEN = "before it"
    EARLY = "on the host, from what is given"
    NATIVE = "in native code"
    LATER = "in a later stage"


@dataclass(eq=False)
class Call:
    op: Op
    attrs: Attrs
    inputs: list[Slot]
    outputs: list[Slot]
    when: When
    on_host: bool
    node: str


class Slot(Tensor):
    """Composites' bodies run on these. Looking at a given one's spec makes the stage depend on its shape."""

    __hash__ = object.__hash__

    def __init__(self, graph: Specialiser, register: int, dtype: DType, when: When, dims: Shape | None = None) -> None:
        self.graph, self.register, self.dtype, self.when = graph, register, dtype, when
        self.dims = None if dims is None else tuple(dims)
        self.known: Array | None = None  # As `Spec.value` gives it.
        self.value: Any = None
        self.source: Call | None = None
        self.was_demanded = False

    def __eq__(self, other: Any) -> Any:
        # The specialiser keeps slots in sets, while composites compare tensors with numbers.
        return self is other if isinstance(other, Slot) else Tensor.__eq__(self, other)

    @property
    def spec(self) -> Spec:
        contents = self.graph.inspect(self) if self.when is When.GIVEN else None
        return _SlotSpec(self, contents)

    @property
    def native(self) -> Any:
        if self.value is None:
            self.value = self.graph.leaf(self)
        return self.value

    @property
    def is_known(self) -> bool:
        return self.known is not None and (self.known.dtype != object or all(x is not UNKNOWN for x in self.known.flat))

    def __repr__(self) -> str:
        return f"<tf.Tensor shape={self.dims} dtype={self.dtype.name}>"


class _SlotSpec(Spec):
    __slots__ = ("slot",)

    def __init__(self, slot: Slot, contents: Spec | None) -> None:
        super().__init__(slot.dtype, slot.dims, contents)
        self.slot = slot

    def value(self) -> Array | None:
        if self.slot.graph.demanding:
            self.slot.graph.demand(self.slot)
        return self.slot.known


def of_sizes(sizes: Array, dtype: DType) -> Value:
    """The value of a small tensor of symbolic sizes."""
    items = sizes.ravel().tolist()

    def element(index: Index, read: Read) -> Expr:
        flat = flatten(index, sizes.shape)
        result = position(items[flat if type(flat) is int else 0])
        for at in range(1, 0 if type(flat) is int else len(items)):
            result = apply("SelectV2", compare("Equal", position(flat), position(at)), position(items[at]), result)
        return convert(result, dtype)

    return Computed(sizes.shape, dtype, (), element, sizes=items)


def uniform(array: Array, dtype: DType) -> Value | None:
    """A constant as one number, if all its elements have the same bits."""
    if array.size == 0:
        return values.filled(array.shape, 0, dtype)
    bits = array.reshape(-1).view(f"u{array.itemsize}") if array.flags.c_contiguous else None
    if bits is None or bits[0] != bits[-1] or not np.all(bits == bits[0]):
        return None
    number = array.flat[0]
    return values.filled(array.shape, float(number) if dtype.is_floating else int(number), dtype)
