"""Runs a `Function` on arrays."""

from __future__ import annotations

from collections.abc import Sequence

from rillet._src.core.context import runtime, using
from rillet._src.core.specs import Array
from rillet._src.core.tensor import EagerTensor
from rillet._src.graph.function import Function


class Executable:
    """A function, ready to call. `bound` fixes its last inputs, such as variable handles, for every call."""

    def __init__(self, function: Function, bound: Sequence[Array] = ()) -> None:
        self.function, self.bound = function, list(bound)

    def __call__(self, arrays: Sequence[Array], borrowed: bool = False) -> list[Array]:
        """`borrowed` arrays are the user's own: they may change later, so nothing may go on referring to them."""
        if borrowed:
            arrays = [array.copy() for array in arrays]
        inputs = [EagerTensor(a, x.dtype) for a, x in zip([*arrays, *self.bound], self.function.inputs, strict=True)]
        with using(runtime()):
            return [tensor.array for tensor in self.function.replay(inputs)]  # type: ignore[attr-defined]
