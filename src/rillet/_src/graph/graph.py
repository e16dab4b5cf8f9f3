"""`Graph`: the context that records ops as nodes."""

from __future__ import annotations

from collections.abc import Sequence

from rillet._src.core.context import Context
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import InvalidArgumentError
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array, Spec
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.graph.inference import infer
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.ops import basic


class Graph(Context):
    """Nodes, in the order of their creation."""

    def __init__(self) -> None:
        self.nodes: list[Operation] = []
        self._name_counts: dict[str, int] = {}

    def unique_name(self, name: str) -> str:
        unique = name
        while unique in self._name_counts:
            self._name_counts[name] += 1
            unique = f"{name}_{self._name_counts[name]}"
        self._name_counts[unique] = 0
        return unique

    def execute(self, op: Op, inputs: Sequence[Tensor], attrs: Attrs, name: str | None) -> list[Tensor]:
        own = [self.own(tensor) for tensor in inputs]
        try:
            specs = infer(op, [tensor.spec for tensor in own], attrs)
        except InvalidArgumentError as error:
            raise ValueError(error.message) from None
        return list(self.add_node(op, own, attrs, specs, name).outputs)

    def add_node(
        self, op: Op, inputs: Sequence[SymbolicTensor], attrs: Attrs, specs: Sequence[Spec], name: str | None = None
    ) -> Operation:
        node = Operation(self, self.unique_name(name or op.name), op, inputs, attrs, specs)
        self.nodes.append(node)
        return node

    def constant(self, array: Array, dtype: DType, name: str | None = None) -> SymbolicTensor:
        attrs = basic.const.signature.bind((), {"value": EagerTensor(array, dtype), "dtype": dtype})
        return self.add_node(basic.const, (), attrs, infer(basic.const, (), attrs), name).outputs[0]

    def placeholder(self, spec: Spec, name: str | None = None) -> SymbolicTensor:
        attrs = basic.placeholder.bind((), {"dtype": spec.dtype, "shape": spec.static_shape})
        return self.add_node(basic.placeholder, (), attrs, [spec], name).outputs[0]

    def last_effect(self) -> Operation:
        return self.nodes[-1]

    def own(self, tensor: Tensor) -> SymbolicTensor:
        """This graph's tensor for `tensor`."""
        if isinstance(tensor, SymbolicTensor) and tensor.graph is self:
            return tensor
        if isinstance(tensor, EagerTensor):
            return self.constant(tensor.array, tensor.dtype)
        raise ValueError(f"{tensor!r} belongs to another graph.")
