"""`Variable`: a tensor that can be changed."""

from __future__ import annotations

import enum
import itertools
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import Any, Self

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.cell import Cell
from rillet._src.core.context import PLAIN, current, using
from rillet._src.core.conversion import convert_to_tensor, holds_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.elementwise import READABLE
from rillet._src.core.lifting import Trace, outermost
from rillet._src.core.names import eager_prefix
from rillet._src.core.op import Op
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import Array, Spec
from rillet._src.core.tensor import EagerTensor, Operand, Reference, Tensor, boxed
from rillet._src.core.trackable import Trackable
from rillet._src.core.type_specs import DenseSpec
from rillet._src.ops import variables
from rillet._src.ops.variable_creators import Creatable

_serials = itertools.count()
_new = object.__new__


class VariableSynchronization(enum.Enum):
    """When the replicas of a distributed variable agree."""

    AUTO, NONE, ON_WRITE, ON_READ = range(4)


class VariableAggregation(enum.Enum):
    """How the updates of a distributed variable's replicas combine."""

    NONE, SUM, MEAN, ONLY_FIRST_REPLICA = range(4)


class VariableSpec(DenseSpec):
    """Describes a variable that is a function's argument."""

    __slots__ = ("trainable",)

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, trainable: bool = True) -> None:
        super().__init__(shape, dtype)
        self.trainable = trainable

    @property
    def value_type(self) -> type:
        return Variable

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.trainable

    _comparable = _serialize

    def input_spec(self) -> Spec:
        return Spec(dtypes.resource, (), super().input_spec())


def _scatter(op: Op) -> Callable[..., Any]:
    def method(self: Variable, sparse_delta: Any, use_locking: bool = False, name: str | None = None) -> Any:
        if not (hasattr(sparse_delta, "indices") and hasattr(sparse_delta, "dense_shape")):
            raise TypeError(f"`sparse_delta` must be an IndexedSlices, but is {sparse_delta!r}.")
        return self._update(op, [sparse_delta.indices, convert_to_tensor(sparse_delta.values, self.dtype)], name)

    return method


def _scatter_nd(op: Op) -> Callable[..., Any]:
    def method(self: Variable, indices: Any, updates: Any, name: str | None = None) -> Any:
        return self._update(op, [indices, convert_to_tensor(updates, self.dtype)], name)

    return method


def _of_value(convert: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: convert(self.value(), *args)


class Variable(Operand, Trackable, metaclass=Creatable):
    """State that lasts between calls. Ops read it where they take a tensor, and tapes watch it if it is trainable."""

    initializer: Any = None  # In a graph, the node that gives it its first value.
    initial_value: Any = None
    constraint: Any = None
    synchronization = VariableSynchronization.AUTO
    aggregation = VariableAggregation.NONE
    _stands_for: Variable | None = None
    _fetched: Any = None
    _replica_device: str | None = None

    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        import_scope: str | None = None,
        constraint: Callable[..., Any] | None = None,
        synchronization: Any = VariableSynchronization.AUTO,
        aggregation: Any = VariableAggregation.NONE,
        shape: Any = None,
        experimental_enable_variable_lifting: bool = True,
        collections: Iterable[str] | None = None,
    ) -> None:
        if variable_def is not None or import_scope is not None or not experimental_enable_variable_lifting:
            raise NotImplementedError("`variable_def`, `import_scope` and unlifted variables are not supported.")
        if initial_value is None:
            raise ValueError("A variable needs an `initial_value`.")
        if constraint is not None and not callable(constraint):
            raise ValueError(f"`constraint` must be callable, but is {constraint!r}.")
        self.constraint = constraint
        self.synchronization = VariableSynchronization(synchronization or 0)
        self.aggregation = VariableAggregation(aggregation or 0)
        if trainable is None:
            trainable = self.synchronization is not VariableSynchronization.ON_READ
        context, outer = current.get().context, outermost()
        if isinstance(context, Trace) and holds_tensor(initial_value):
            initial_value = context.lift(convert_to_tensor(initial_value, dtype))
        # An initializer runs by itself, whatever the variable was made after.
        with using(outer), nullcontext() if outer.eager else outer.control_dependencies(None):  # type: ignore[attr-defined]
            value = convert_to_tensor(initial_value() if callable(initial_value) else initial_value, dtype)
            shape = TensorShape(shape) if shape is not None else value.shape if validate_shape else TensorShape(None)
            if not shape.is_compatible_with(value.shape):
                raise ValueError(f"The initial value has shape {value.shape}, which does not fit `shape` {shape}.")
            self._create(value, shape, trainable, name or "Variable", collections)
        if isinstance(context, Trace):
            context.note_created(self)

    def _create(self, value: Any, shape: TensorShape, trainable: bool, name: str, collections: Any) -> None:
        context: Any = current.get().context
        if context.eager and not context.immediate:
            self._attach(context.new_variable(value, shape, eager_prefix.get() + name), trainable)
            return
        if context.eager:
            cell = Cell(value.dtype, shape, eager_prefix.get() + name)
            cell.assign(value.array)
            self._attach(EagerTensor(boxed(cell), dtypes.resource), trainable)
            return
        with context.control_dependencies(None), context.name_scope(name) as scope:
            # Without a shared name, TensorFlow would take all of an exported graph's variables for one.
            handle = variables.var_handle(dtype=value.dtype.base_dtype, shape=shape, shared_name=scope[:-1], name=scope)
            self._attach(handle, trainable)
            self.initial_value = value = _from_first_values(context.own(value))
            self.initializer = variables.assign(handle, value, name="Assign")
            self._fetched = variables.read(handle, dtype=self._dtype, name="Read/ReadVariableOp")
        keys = ["variables"] if collections is None else collections
        for key in dict.fromkeys([*keys, *(["trainable_variables"] if trainable else [])]):
            context.add_to_collection(key, self)

    def _attach(self, handle: Any, trainable: bool) -> None:
        contents = handle.spec.contents
        self._handle, self._trainable = handle, bool(trainable)
        self._dtype, self._shape = contents.dtype, contents.static_shape
        self._cell: Any = handle.array[()] if isinstance(handle, EagerTensor) and handle.on_host else None
        self._read_attrs = variables.read.bind((dtypes.resource,), {"dtype": self._dtype})
        self._serial = next(_serials)
        handle._variable = weakref.ref(self)

    @classmethod
    def of_handle(cls, handle: Tensor, trainable: bool = True) -> Self:
        """A variable for an existing handle, such as the output of a graph's `VarHandleOp`."""
        variable = cls.__new__(cls)
        variable._attach(handle, trainable)
        return variable

    @classmethod
    def of_cell(cls, cell: Cell, trainable: bool = True) -> Self:
        """A variable on an existing cell, with the cell's name. Functions must capture its `handle`."""
        return cls.of_handle(EagerTensor(boxed(cell), dtypes.resource), trainable)

    def stand_in(self) -> Self:
        """This variable as a traced function's argument, which a trace can tell from the same variable in a closure."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _stands_for=self)
        return twin

    def note_used(self) -> None:
        context = current.get().context
        if isinstance(context, Trace):
            context.note_used(self)

    def ref(self) -> Reference:
        """A hashable stand-in, for use as a key."""
        if self._stands_for is None:
            return Reference(self)
        self._stands_for.note_used()  # The trace now depends on which variable this is.
        return self._stands_for.ref()

    @property
    def handle(self) -> Tensor:
        self.note_used()
        return self._handle

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def shape(self) -> TensorShape:
        return self._shape

    @property
    def trainable(self) -> bool:
        return self._trainable

    @property
    def name(self) -> str:
        return self._handle.name if self._cell is None else f"{self._cell.name}:0"

    @property
    def device(self) -> str:
        return self._replica_device or self._handle.device

    @property
    def _is_of_graph(self) -> bool:
        """Whether sessions hold its value, rather than a device."""
        return not isinstance(self._handle, EagerTensor)

    @property
    def op(self) -> Any:
        return self._handle.op

    @property
    def graph(self) -> Any:
        return self._handle.graph

    @property
    def _type_spec(self) -> VariableSpec:
        return VariableSpec(self._shape, self._dtype, self._trainable)

    @property
    def _unique_id(self) -> str:
        """The key under which Keras's optimizers keep their state."""
        return f"{self._shared_name}_{self._serial}"

    @property
    def _shared_name(self) -> str:
        return self.name.removesuffix(":0")

    get_shape = Tensor.get_shape

    def set_shape(self, shape: Any) -> None:
        self._shape = self._shape.merge_with(shape)

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        scope = current.get()
        if not scope.context.immediate or type(self._handle) is not EagerTensor:
            return variables.read(self._for_reading(), dtype=self._dtype)
        value = _new(EagerTensor)
        value.array, value.dtype = self._cell.read(), self._dtype
        tape: Any
        for tape in scope.tapes:
            tape.note_read(self)
            tape.record(variables.read, (self._handle,), self._read_attrs, (value,))
        return value

    def _for_reading(self) -> Tensor:
        watch_variables([self])
        return self.handle

    def value(self) -> Tensor:
        """The present value, which later writes do not change."""
        return Variable.__tf_tensor__(self)

    read_value = value

    def numpy(self) -> Any:
        context = current.get().context
        if not context.immediate or self._cell is None:
            if not (context.eager and isinstance(self._handle, EagerTensor)):
                raise NotImplementedError("A variable has a NumPy value only outside of graphs and traced functions.")
            with using(context):
                value: Any = self.value()
            return value.numpy()
        return EagerTensor(self._cell.read(), self._dtype).numpy()

    def eval(self, session: Any = None) -> Any:
        """The value in a session, for a variable of a graph."""
        return self._as_graph_element().eval(session=session)

    def _as_graph_element(self) -> Any:
        """What a session fetches or feeds for a variable of a graph."""
        if self._cell is not None:
            return self._handle
        if self._fetched is None:
            with using(self.graph), self.graph.control_dependencies(None):
                self._fetched = variables.read(self._handle, dtype=self._dtype)
        return self._fetched

    def load(self, value: Any, session: Any = None) -> None:
        """Sets the value in a session, for a variable of a graph, without adding a node."""
        self.initializer.run({self.initializer.inputs[1]: value}, session)

    def initialized_value(self) -> Tensor:
        """The value or, in a session that has not set it yet, the first value. Other variables may start from it."""
        if self._cell is not None:
            return self.value()
        from rillet._src.ops import dataflow

        is_set = self.is_initialized()
        present = variables.read(dataflow.switch(self._handle, is_set)[1], dtype=self._dtype)
        return dataflow.merge([dataflow.switch(self.initial_value, is_set)[0], present])[0]

    def is_initialized(self, name: str | None = None) -> Tensor:
        return variables.is_initialized(self.handle, name=name)

    def sparse_read(self, indices: Any, name: str | None = None) -> Tensor:
        return variables.gather(self._for_reading(), indices, dtype=self._dtype, name=name)

    def gather_nd(self, indices: Any, name: str | None = None) -> Tensor:
        return variables.gather_nd(self._for_reading(), indices, dtype=self._dtype, name=name)

    def count_up_to(self, limit: int) -> Tensor:
        return variables.count_up_to(self.handle, limit=limit, T=self._dtype)

    def _update(self, op: Op, inputs: list[Any], name: str | None, read_value: bool = True, **attrs: Any) -> Any:
        context = current.get().context
        # Most updates are a read and a write. An executor's own thread would wait for the lock for ever.
        with nullcontext() if self._cell is None or context.executor else self._cell.lock:
            node = op(self.handle, *inputs, name=name, **attrs)
        if not read_value:
            return node
        if context.eager or isinstance(context, Trace):
            return self
        after: Any = self.value()  # A plain graph has no program order.
        after.op.control_inputs.append(node)
        return after

    def _eager_array(self, value: Any) -> Array | None:
        """The array of `value`, if an update may skip dispatch."""
        if current.get().context.immediate and self._cell is not None:
            return value.array if type(value) is EagerTensor else None
        return None

    def assign(self, value: Any, use_locking: Any = False, name: str | None = None, read_value: bool = True) -> Any:
        """Gives the variable a new value, and returns the variable."""
        fits = type(value) is EagerTensor and value.dtype is self._dtype and value.array.shape == self._shape.sizes
        if fits and current.get().direct and self._cell is not None:
            self._cell.assign(value.array)
            return self if read_value else None
        value = convert_to_tensor(value, self._dtype)
        array = self._eager_array(value)
        if (array is None or array.shape != self._shape.sizes) and not self._shape.is_compatible_with(value.shape):
            raise ValueError(f"Cannot assign a value of shape {value.shape} to {self.name!r}, of shape {self._shape}.")
        if array is None:
            checked = self._shape.is_fully_defined()
            return self._update(variables.assign, [value], name, read_value, validate_shape=checked)
        self._cell.assign(array)
        return self if read_value else None

    def _accumulate(self, op: Op, combine: Callable[..., Any], delta: Any, name: str | None, read_value: bool) -> Any:
        delta = convert_to_tensor(delta, self._dtype)
        array, cell = self._eager_array(delta), self._cell
        if (
            array is None
            or array.shape != self._shape.sizes
            or current.get() is not PLAIN
            or not self._dtype.is_numeric
        ):
            return self._update(op, [delta], name, read_value)
        with cell.lock:
            cell.assign(combine(EagerTensor(cell.read(), self._dtype), delta).array)
        return self if read_value else None

    def assign_add(self, delta: Any, use_locking: Any = False, name: str | None = None, read_value: bool = True) -> Any:
        return self._accumulate(variables.assign_add, operator.add, delta, name, read_value)

    def assign_sub(self, delta: Any, use_locking: Any = False, name: str | None = None, read_value: bool = True) -> Any:
        return self._accumulate(variables.assign_sub, operator.sub, delta, name, read_value)

    scatter_update = _scatter(variables.scatter_update)
    scatter_add = _scatter(variables.scatter_add)
    scatter_sub = _scatter(variables.scatter_sub)
    scatter_mul = _scatter(variables.scatter_mul)
    scatter_div = _scatter(variables.scatter_div)
    scatter_min = _scatter(variables.scatter_min)
    scatter_max = _scatter(variables.scatter_max)
    scatter_nd_update = _scatter_nd(variables.scatter_nd_update)
    scatter_nd_add = _scatter_nd(variables.scatter_nd_add)
    scatter_nd_sub = _scatter_nd(variables.scatter_nd_sub)
    scatter_nd_min = _scatter_nd(variables.scatter_nd_min)
    scatter_nd_max = _scatter_nd(variables.scatter_nd_max)

    def batch_scatter_update(self, sparse_delta: Any, use_locking: bool = False, name: str | None = None) -> Any:
        """Like `scatter_update`, along the axis of the last index. The axes before it are batch axes."""
        from rillet._src.ops import creation, joining, shaping

        indices = convert_to_tensor(sparse_delta.indices)
        rank, sizes = len(indices.shape), shaping.shape(indices, indices.dtype)
        positions = [
            shaping.broadcast_to(shaping.reshape(creation.range(sizes[axis]), [-1] + [1] * (rank - axis - 1)), sizes)
            for axis in range(rank - 1)
        ]
        return self.scatter_nd_update(joining.stack([*positions, indices], -1), sparse_delta.values, name)

    def __getitem__(self, key: Any) -> Tensor:
        """A slice of the value. Its `assign` writes to that part of the variable."""
        from rillet._src.ops import slicing

        def assign(value: Any, name: str | None = None) -> Any:
            bounds, masks = slicing.encode_key(key)
            inputs = [*bounds, convert_to_tensor(value, self._dtype)]
            return self._update(variables.strided_slice_assign, inputs, name, True, **masks)

        part: Any = convert_to_tensor(self)[key]
        part.assign = assign
        return part

    def _serialize_to_tensors(self) -> dict[str, Tensor]:
        return {"VARIABLE_VALUE": self.value()}

    def _restore_from_tensors(self, restored_tensors: dict[str, Tensor]) -> Any:
        return self.assign(restored_tensors["VARIABLE_VALUE"], read_value=False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype or self._dtype.numpy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.value().__dlpack__(**options)  # type: ignore[attr-defined]

    __dlpack_device__ = EagerTensor.__dlpack_device__
    __bool__, __int__, __float__, __complex__ = map(_of_value, (bool, int, float, complex))
    __index__ = _of_value(operator.index)

    def __hash__(self) -> int:
        if isinstance(self._handle, EagerTensor):
            raise TypeError("A variable cannot be hashed. Use `variable.ref()` as the key.")
        return id(self)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.value())

    def __iadd__(self, other: Any) -> Any:  # type: ignore[misc]
        raise RuntimeError("`+=` and the like would replace the variable with a tensor. Use `assign_add` or `assign`.")

    __isub__ = __imul__ = __itruediv__ = __ipow__ = __iadd__

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self._is_of_graph:
            return object.__new__, (type(self),), vars(self)
        own = ("_handle", "_cell", "_read_attrs", "_serial")
        state = {key: value for key, value in vars(self).items() if key not in own}
        if self._cell is None:
            raise TypeError(f"A variable on {self.device} cannot be copied or pickled.")
        if executor := current.get().context.executor:
            executor.wait()
        return type(self).of_cell, (self._cell, self._trainable), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._handle._variable = weakref.ref(self)

    def __repr__(self) -> str:
        text = f"<tf.Variable {self.name!r} shape={self._shape} dtype={self._dtype.name}"
        if executor := current.get().context.executor:
            executor.wait()
        if self._cell is None or self._cell.array is None or not current.get().context.eager:
            return f"{text}>"
        return f"{text}, numpy={repr(EagerTensor(self._cell.array, self._dtype)).partition('numpy=')[2]}"


READABLE.add(Variable)


def _from_first_values(value: Any) -> Tensor:
    """A graph's tensor, rebuilt so that it can be computed before the variables that it reads are initialized."""
    graph, needed, unvisited = value.graph, {value.op}, [value.op]
    while unvisited:
        node = unvisited.pop()
        if node.type != "Merge":  # Such as that of `initialized_value`.
            parents = {tensor.op for tensor in node.inputs} - needed
            needed |= parents
            unvisited += parents
    if not any(node.type == "VarHandleOp" for node in needed):
        return value
    copies: dict[Tensor, Tensor] = {}
    for node in [node for node in graph.nodes if node in needed]:
        read = variables_of(node.inputs) if node.type == "ReadVariableOp" else []
        if read and read[0].initial_value is not None:
            copies[node.outputs[0]] = read[0].initialized_value()
        elif any(tensor in copies for tensor in node.inputs):
            inputs = [copies.get(tensor, tensor) for tensor in node.inputs]
            copies.update(zip(node.outputs, graph.execute(node.definition, inputs, node.attrs, None)))
    return copies.get(value, value)


def variables_of(tensors: Iterable[Tensor]) -> list[Variable]:
    """The live variables whose handles are among these tensors."""
    found = [tensor._variable() for tensor in tensors if hasattr(tensor, "_variable")]
    return [variable for variable in found if variable is not None]


def watch_variables(read: Iterable[Variable]) -> None:
    """Tells the tapes in force that these variables are about to be read."""
    tape: Any
    for tape in current.get().tapes:
        for variable in read:
            tape.note_read(variable)
