"""A graph's nodes and their outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Spec, dims_of
from rillet._src.core.tensor import SpecTensor

if TYPE_CHECKING:
    from rillet._src.graph.graph import Graph


class SymbolicTensor(SpecTensor):
    """One output of a node."""

    __slots__ = ("op", "value_index")
    __hash__ = object.__hash__

    def __init__(self, op: Operation, value_index: int, spec: Spec) -> None:
        super().__init__(spec)
        self.op, self.value_index = op, value_index

    @property
    def graph(self) -> Graph:
        return self.op.graph

    @property
    def name(self) -> str:
        return f"{self.op.name}:{self.value_index}"

    def set_shape(self, shape: Any) -> None:
        merged = self.shape.merge_with(shape)
        if merged != self.shape:
            self._spec = Spec(self.dtype, dims_of(merged), self._spec.contents)

    def __repr__(self) -> str:
        return f"<tf.Tensor {self.name!r} shape={self.shape} dtype={self.dtype.name}>"


class Operation:
    """A node: an op applied to tensors of the same graph."""

    def __init__(
        self,
        graph: Graph,
        name: str,
        definition: Op,
        inputs: Sequence[SymbolicTensor],
        attrs: Attrs,
        specs: Sequence[Spec],
        control_inputs: Sequence[Operation] = (),
    ) -> None:
        self.graph, self.name, self.definition, self.attrs = graph, name, definition, attrs
        self.inputs = list(inputs)
        self.control_inputs = list(control_inputs)
        self.outputs = [SymbolicTensor(self, index, spec) for index, spec in enumerate(specs)]

    @property
    def type(self) -> str:
        return self.definition.name

    def __repr__(self) -> str:
        return f"<tf.Operation {self.name!r} type={self.type}>"
