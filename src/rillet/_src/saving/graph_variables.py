"""The variables of an imported TensorFlow 1 graph."""

from __future__ import annotations

from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.cell import Cell
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.tensor import Operand, Tensor
from rillet._src.graph import building
from rillet._src.graph.imported import Namespace, canonical
from rillet._src.graph.nodes import Operation, SymbolicTensor, default_session
from rillet._src.ops.resources import Resources
from rillet._src.ops.variable import Variable


class ReferenceVariable(Operand):
    """A variable that is a `ref` tensor. It has that tensor's `name`, `dtype`, `shape`, `op`, `eval` and so on."""

    initializer: Any = None
    initial_value: Any = None

    def __init__(self, tensor: SymbolicTensor, snapshot: SymbolicTensor | None, trainable: bool) -> None:
        self._tensor, self._snapshot, self.trainable = tensor, tensor if snapshot is None else snapshot, trainable

    def __getattr__(self, name: str) -> Any:
        if name not in ("name", "dtype", "shape", "get_shape", "op", "graph", "device", "eval"):
            raise AttributeError(f"A reference variable has no attribute {name!r}.")
        return getattr(self._tensor, name)

    def _as_graph_element(self) -> SymbolicTensor:
        return self._tensor

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        return self._snapshot

    def value(self) -> Tensor:
        return self._snapshot

    read_value = value

    def assign(self, value: Any, use_locking: bool = False, name: str | None = None) -> Tensor:
        return building.assign(self, convert_to_tensor(value, self.dtype), use_locking=use_locking, name=name)

    assign_add, assign_sub = building.assign_add, building.assign_sub

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<tf.Variable {self.name!r} shape={self.shape} dtype={self.dtype.name}>"


def graph_variable(namespace: Namespace, saved: Any, trainable: bool) -> Any:
    """The variable that a `VariableDef` describes, or `None` if the graph has been stripped of it."""

    def tensor(name: str) -> Any:
        return namespace.tensor(canonical(name)) if name.partition(":")[0] in namespace.nodes else None

    held = tensor(saved.variable_name)
    if held is None or not (held.dtype.is_ref or held.op.type == "VarHandleOp"):  # Or it was frozen into a constant.
        return None
    variable: Any
    if held.dtype is dtypes.resource:
        variable = Variable.of_handle(held, trainable)
    else:
        variable = ReferenceVariable(held, tensor(saved.snapshot_name), trainable)
    variable.initializer = namespace.nodes.get(saved.initializer_name.partition(":")[0])
    variable.initial_value = tensor(saved.initial_value_name)
    if saved.HasField("save_slice_info_def"):
        variable._save_slice_info = saved.save_slice_info_def
    return variable


def current_session(session: Any) -> Any:
    session = session or default_session.get()
    if session is None:
        raise RuntimeError("The variables of a graph have values only in a session. Pass one, or make one the default.")
    return session


def cell_in_session(variable: Any, session: Any) -> Cell:
    """Where a session keeps the value of a variable of its graph."""
    return cell_of_node(variable.op, session.resources)


def cell_of_node(node: Operation, resources: Resources) -> Cell:
    attrs, name = node.attrs, node.attrs["shared_name"] or node.name
    return resources.get(attrs["container"], name, lambda: Cell(attrs["dtype"], attrs["shape"], name))
