"""What TensorFlow 1 code builds graphs with: placeholders, collections, and functions on either kind of variable."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.op import Op
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import MAX_RANK
from rillet._src.core.tensor import Tensor
from rillet._src.graph.nodes import BadAttributeError, Operation
from rillet._src.graph.scopes import get_default_graph, group, home_graph
from rillet._src.ops import basic, references
from rillet._src.ops.indexed_slices import IndexedSlices
from rillet._src.ops.sparse_tensor import SparseTensor
from rillet._src.ops.variable import Variable


class GraphKeys:
    """The names of the standard collections."""

    ACTIVATIONS = "activations"
    ASSET_FILEPATHS = "asset_filepaths"
    BIASES = "biases"
    COND_CONTEXT = "cond_context"
    EVAL_STEP = "eval_step"
    GLOBAL_STEP = "global_step"
    GLOBAL_VARIABLES = VARIABLES = "variables"
    INIT_OP = "init_op"
    LOCAL_INIT_OP = "local_init_op"
    LOCAL_RESOURCES = "local_resources"
    LOCAL_VARIABLES = "local_variables"
    LOSSES = "losses"
    METRIC_VARIABLES = "metric_variables"
    MODEL_VARIABLES = "model_variables"
    MOVING_AVERAGE_VARIABLES = "moving_average_variables"
    QUEUE_RUNNERS = "queue_runners"
    READY_OP = "ready_op"
    REGULARIZATION_LOSSES = "regularization_losses"
    RESOURCES = "resources"
    SAVEABLE_OBJECTS = "saveable_objects"
    SAVERS = "savers"
    SUMMARIES = "summaries"
    SUMMARY_OP = "summary_op"
    TABLE_INITIALIZERS = "table_initializer"
    TRAINABLE_VARIABLES = "trainable_variables"
    TRAIN_OP = "train_op"
    UPDATE_OPS = "update_ops"
    WEIGHTS = "weights"
    WHILE_CONTEXT = "while_context"


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Tensor:
    """A tensor that every run that needs it must feed."""
    if executing_eagerly():
        raise RuntimeError("A placeholder needs a graph. Use `with Graph().as_default()` or `disable_eager_execution`.")
    if isinstance(shape, list | tuple) and len(shape) > MAX_RANK:
        raise BadAttributeError.of(f"A shape may have at most rank {MAX_RANK}, but this one has rank {len(shape)}.")
    return basic.placeholder(dtype=dtype, shape=shape, name=name)


def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """A tensor that is `input` unless it is fed."""
    input = convert_to_tensor(input)
    input.shape.assert_is_compatible_with(shape)
    return basic.placeholder_with_default(input, shape=shape, name=name)


def sparse_placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> SparseTensor:
    """A sparse tensor that is fed a `SparseTensorValue`, or a tuple of indices, values and shape."""
    declared = TensorShape(
        [None if size == -1 else size for size in shape] if isinstance(shape, list | tuple) else shape
    )
    indices_name, values_name, shape_name = (name and f"{name}/{part}" for part in ("indices", "values", "shape"))
    if declared.is_fully_defined():
        dense_shape = placeholder_with_default(convert_to_tensor(declared, dtypes.int64), [declared.rank], shape_name)
    else:
        dense_shape = placeholder(dtypes.int64, [declared.rank], shape_name)
    values = placeholder(dtype, [None], values_name)
    sparse = SparseTensor(placeholder(dtypes.int64, [None, declared.rank], indices_name), values, dense_shape)
    sparse.set_shape(declared)
    return sparse


def container(container_name: str) -> Any:
    """Puts the variables and tables made in this block in a named container."""
    return get_default_graph().container(container_name)


def add_to_collection(name: Any, value: Any) -> None:
    get_default_graph().add_to_collection(name, value)


def add_to_collections(names: Any, value: Any) -> None:
    get_default_graph().add_to_collections(names, value)


def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    return get_default_graph().get_collection(key, scope)


def get_collection_ref(key: Any) -> list[Any]:
    return get_default_graph().get_collection_ref(key)


def global_variables(scope: str | None = None) -> list[Any]:
    return home_graph().get_collection(GraphKeys.GLOBAL_VARIABLES, scope)


def local_variables(scope: str | None = None) -> list[Any]:
    return home_graph().get_collection(GraphKeys.LOCAL_VARIABLES, scope)


def trainable_variables(scope: str | None = None) -> list[Any]:
    return home_graph().get_collection(GraphKeys.TRAINABLE_VARIABLES, scope)


def model_variables(scope: str | None = None) -> list[Any]:
    return home_graph().get_collection(GraphKeys.MODEL_VARIABLES, scope)


def moving_average_variables(scope: str | None = None) -> list[Any]:
    return home_graph().get_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, scope)


def variables_initializer(var_list: Iterable[Any], name: str = "init") -> Operation | None:
    """An op that gives these variables their first values."""
    return group([variable.initializer for variable in var_list], name=name)


def global_variables_initializer() -> Operation | None:
    return variables_initializer(global_variables())


def local_variables_initializer() -> Operation | None:
    return variables_initializer(local_variables())


def tables_initializer(name: str = "init_all_tables") -> Operation | None:
    return group(get_collection(GraphKeys.TABLE_INITIALIZERS), name=name)


def _reference(ref: Any) -> Any:
    """The `ref` tensor of a reference variable."""
    tensor = ref._as_graph_element() if hasattr(ref, "_as_graph_element") else ref
    if not (isinstance(tensor, Tensor) and tensor.dtype.is_ref):
        raise TypeError(f"A variable is required, but got {ref!r}.")
    return tensor


def is_variable_initialized(variable: Any) -> Tensor:
    if isinstance(variable, Variable):
        return variable.is_initialized()
    return references.is_variable_initialized(_reference(variable))


def assign(ref: Any, value: Any, validate_shape: Any = None, use_locking: Any = None, name: str | None = None) -> Any:
    """Gives a variable a new value, and returns that."""
    if isinstance(ref, Variable):
        return ref.assign(value, name=name)
    return references.assign(_reference(ref), value, validate_shape=validate_shape, use_locking=use_locking, name=name)


def count_up_to(ref: Any, limit: int, name: str | None = None) -> Tensor:
    """Adds 1 to a variable, and returns its value before. At `limit`, raises `OutOfRangeError`."""
    if isinstance(ref, Variable):
        return ref.count_up_to(limit)
    return references.count_up_to(_reference(ref), limit=limit, T=ref.dtype.base_dtype, name=name)


def _accumulator(method: str) -> Callable[..., Any]:
    def accumulate(ref: Any, value: Any, use_locking: Any = None, name: str | None = None) -> Any:
        if isinstance(ref, Variable):
            return getattr(ref, method)(value, name=name)
        return getattr(references, method)(_reference(ref), value, use_locking=use_locking, name=name)

    accumulate.__name__ = method
    return accumulate


def _scatter(method: str) -> Callable[..., Any]:
    def scatter(ref: Any, indices: Any, updates: Any, use_locking: Any = None, name: str | None = None) -> Any:
        if not isinstance(ref, Variable):
            op: Op = getattr(references, method)
            return op(_reference(ref), indices, updates, use_locking=use_locking, name=name)
        if method.startswith("scatter_nd"):
            return getattr(ref, method)(indices, updates, name=name)
        return getattr(ref, method)(IndexedSlices(convert_to_tensor(updates, ref.dtype), indices), name=name)

    scatter.__name__ = method
    return scatter


assign_add, assign_sub = map(_accumulator, ["assign_add", "assign_sub"])
scatter_update, scatter_add, scatter_sub, scatter_mul, scatter_div, scatter_min, scatter_max = (
    _scatter(f"scatter_{kind}") for kind in ("update", "add", "sub", "mul", "div", "min", "max")
)
scatter_nd_update, scatter_nd_add, scatter_nd_sub = (
    _scatter(f"scatter_nd_{kind}") for kind in ("update", "add", "sub")
)
