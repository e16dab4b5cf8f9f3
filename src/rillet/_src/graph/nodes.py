"""A graph's nodes and their outputs."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from rillet._src.core.dtypes import DType
from rillet._src.core.errors import InvalidArgumentError, OpError
from rillet._src.core.op import Op
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Spec, dims_of
from rillet._src.core.tensor import SpecTensor
from rillet._src.graph.inference import infer
from rillet._src.graph.ordering import postorder

if TYPE_CHECKING:
    from rillet._src.graph.graph import Graph

default_session: ContextVar[Any] = ContextVar("session", default=None)


class BadAttributeError(InvalidArgumentError, ValueError):
    """TensorFlow's runtime raises the first of these classes, and its Python layer the second."""


def _run(element: SymbolicTensor | Operation, feed_dict: Any, session: Any) -> Any:
    session = session or default_session.get()
    if session is None:
        raise ValueError(f"Cannot run {element!r}: pass `session`, or use `with session.as_default()`.")
    return session.run(element, feed_dict)


class SymbolicTensor(SpecTensor):
    """One output of a node. If it is made without a spec, that is inferred when first asked for."""

    __slots__ = ("op", "value_index")
    __hash__ = object.__hash__
    _spec: Any

    def __init__(self, op: Operation, value_index: int, dtype: DType, spec: Spec | None = None) -> None:
        self.op, self.value_index, self.dtype, self._spec = op, value_index, dtype, spec

    @property
    def spec(self) -> Spec:
        if self._spec is None:
            for node in postorder([self.op], Operation.uninferred_parents):
                for tensor, spec in zip(node.outputs, node.inferred_specs()):
                    tensor._spec = tensor._spec or spec
        return self._spec

    @property
    def graph(self) -> Graph:
        return self.op.graph

    @property
    def name(self) -> str:
        return f"{self.op.name}:{self.value_index}"

    @property
    def device(self) -> str:
        return self.op.device

    def set_shape(self, shape: Any) -> None:
        merged = self.shape.merge_with(shape)
        if merged != self.shape:
            self.graph.note_edit()
            self._spec = Spec(self._spec.dtype, dims_of(merged), self._spec.contents)

    def __index__(self) -> int:
        """Clients call `int` on an integer for which `get_static_value` has an answer."""
        if self.dtype.is_integer and self.shape.rank == 0:
            with contextlib.suppress(NotStaticError):
                return int(self.spec.constant())
        raise self._no_value("a Python int")

    def consumers(self) -> list[Operation]:
        return [node for node in self.graph.nodes for tensor in node.inputs if tensor is self]

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        """The value, computed in `session` or the default one."""
        return _run(self, feed_dict, session)

    def __getstate__(self) -> Any:
        own = {name: value for name, value in vars(self).items() if name != "_variable"}
        return own, {name: getattr(self, name) for name in ("op", "value_index", "dtype", "_spec")}

    def __repr__(self) -> str:
        return f"<tf.Tensor {self.name!r} shape={self.shape} dtype={self.dtype.name}>"


class Operation:
    """A node: an op applied to tensors of the same graph."""

    device = ""
    # Attributes that no op declares, such as `_class` and `_gradient_op_type`, as plain Python values.
    annotations: Mapping[str, Any] = MappingProxyType({})

    def __init__(
        self,
        graph: Graph,
        name: str,
        definition: Op,
        inputs: Sequence[SymbolicTensor],
        attrs: Attrs,
        specs: Sequence[Spec] | None,
        control_inputs: Sequence[Operation] = (),
    ) -> None:
        self.graph, self.name, self.definition, self.attrs = graph, name, definition, attrs
        self.inputs = list(inputs)
        self.control_inputs = list(control_inputs)
        self.outputs = [
            SymbolicTensor(self, index, dtype, specs[index] if specs else None)
            for index, dtype in enumerate(attrs.output_dtypes)
        ]

    @property
    def bodies(self) -> list[Any]:
        """The functions among its attributes."""
        values = self.attrs.values() if self.definition.holds_objects else ()
        held = [item for value in values for item in (value if isinstance(value, tuple) else [value])]
        return [item for item in held if hasattr(item, "captures")]

    @property
    def type(self) -> str:
        return self.definition.name

    def output(self, index: int) -> SymbolicTensor:
        if not 0 <= index < len(self.outputs):
            raise KeyError(f"There is no tensor '{self.name}:{index}': the node has {len(self.outputs)} outputs.")
        return self.outputs[index]

    def values(self) -> tuple[SymbolicTensor, ...]:
        return tuple(self.outputs)

    def uninferred_parents(self) -> list[Operation]:
        return [tensor.op for tensor in self.inputs if tensor._spec is None]

    def inferred_specs(self) -> list[Spec]:
        """What the inputs' specs say of the outputs. Bad inputs are reported when the node runs, not here."""
        inputs = [tensor._spec or Spec(tensor.dtype.base_dtype, None) for tensor in self.inputs]
        try:
            specs = infer(self.definition, inputs, self.attrs)
        except (OpError, ValueError, TypeError):
            specs = []
        return specs + [Spec(tensor.dtype.base_dtype, None) for tensor in self.outputs[len(specs) :]]

    def annotate(self, name: str, value: Any) -> None:
        """Sets an attribute that no op declares. `None` or an empty list removes it."""
        self.graph.note_edit()
        others = {key: old for key, old in self.annotations.items() if key != name}
        self.annotations = others if value is None or value == [] else {**others, name: value}

    def colocation_groups(self) -> list[bytes]:
        return list(self.annotations.get("_class") or [f"loc:@{self.name}".encode()])

    @property
    def node_def(self) -> Any:
        from rillet._src.graph.exporter import node_def

        return node_def(self)

    def get_attr(self, name: str) -> Any:
        from rillet._src.graph.attribute_protos import plain_value

        attributes = self.node_def.attr
        if name not in attributes:
            raise BadAttributeError.of(f"{self.name!r} has no attribute {name!r}. It has: {', '.join(attributes)}.")
        return plain_value(attributes[name])

    def run(self, feed_dict: Any = None, session: Any = None) -> None:
        """Runs this node in `session` or the default one."""
        _run(self, feed_dict, session)

    def __getstate__(self) -> dict[str, Any]:
        """The graph's copy fills in the rest, since following the edges of a long graph would overflow the stack."""
        return {"graph": self.graph}

    def __copy__(self) -> Operation:
        return self

    def __repr__(self) -> str:
        return f"<tf.Operation {self.name!r} type={self.type}>"


def is_symbolic_tensor(tensor: Any) -> bool:
    """Whether this is a node's output rather than a value."""
    return isinstance(tensor, SymbolicTensor)
