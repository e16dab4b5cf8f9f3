"""Control flow and conversions as TensorFlow 1 had them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from rillet._src.core import dtypes, settings
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.tensor import Tensor
from rillet._src.graph import building, control_flow, legacy, scopes
from rillet._src.graph.nodes import Operation
from rillet._src.graph.scopes import control_dependencies
from rillet._src.ops import basic, casting, gathering, joining, logic
from rillet._src.ops.indexed_slices import IndexedSlices


def _unpacked(result: Any) -> Any:
    return result[0] if type(result) in (list, tuple) and len(result) == 1 else result


def cond(
    pred: Any, true_fn: Any = None, false_fn: Any = None, strict: bool = False, name: str | None = None,
    fn1: Any = None, fn2: Any = None,
) -> Any:  # fmt: skip
    """`cond`. Unless `strict`, a list of one result is unpacked, eagerly or after `disable_control_flow_v2`."""
    result = control_flow.cond(pred, true_fn or fn1, false_fn or fn2, name)
    return result if strict or (settings.control_flow_v2 and not executing_eagerly()) else _unpacked(result)


def while_loop(
    cond: Any, body: Any, loop_vars: Any, shape_invariants: Any = None, parallel_iterations: int = 10,
    back_prop: bool = True, swap_memory: bool = False, name: str | None = None, maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:  # fmt: skip
    """`while_loop`. Unless `return_same_structure`, a single loop variable is returned by itself."""
    options = shape_invariants, parallel_iterations, back_prop, swap_memory, maximum_iterations, name
    result = control_flow.while_loop(cond, body, loop_vars, *options)
    return result if return_same_structure else _unpacked(result)


def together(tensors: Iterable[Any], control_inputs: Any = None, name: str | None = None) -> list[Any]:
    """The same tensors, each ready only when all of them are and `control_inputs` have run."""
    if executing_eagerly():
        return list(tensors)
    items = [x if x is None or isinstance(x, Operation) else convert_to_tensor(x) for x in tensors]
    with control_dependencies([*(x for x in items if x is not None), *(control_inputs or ())]):
        return [x if x is None else basic.no_op() if isinstance(x, Operation) else basic.identity(x) for x in items]


def _caster(name: str, dtype: DType) -> Callable[..., Any]:
    def convert(x: Any, name: str | None = f"To{name.capitalize()}") -> Any:
        return casting.cast(x, dtype, name)

    convert.__name__, convert.__doc__ = f"to_{name}", f"Casts to {dtype.name}."
    return convert


to_float, to_double = _caster("float", dtypes.float32), _caster("double", dtypes.float64)
to_int32, to_int64, to_bfloat16, to_complex64, to_complex128 = (
    _caster(dtype.name, dtype)
    for dtype in (dtypes.int32, dtypes.int64, dtypes.bfloat16, dtypes.complex64, dtypes.complex128)
)


def convert_to_tensor_or_indexed_slices(value: Any, dtype: Any = None, name: str | None = None) -> Any:
    if not isinstance(value, IndexedSlices):
        return convert_to_tensor(value, dtype, name=name)
    return IndexedSlices(convert_to_tensor(value.values, dtype), value.indices, value.dense_shape)


def batch_gather(params: Any, indices: Any, name: str | None = None) -> Tensor:
    """Gathers along the last axis of `indices`. The axes before it are batch axes."""
    indices = convert_to_tensor(indices)
    return gathering.gather(params, indices, batch_dims=len(indices.shape) - 1, name=name)


def report_uninitialized_variables(var_list: Any = None, name: str = "report_uninitialized_variables") -> Tensor:
    """The names of the variables that have no value yet, by default among all global and local ones."""
    variables = building.global_variables() + building.local_variables() if var_list is None else var_list
    names = basic.constant([variable.name.removesuffix(":0") for variable in variables], dtypes.string)
    if not variables:
        return names
    unset = logic.logical_not(joining.stack([building.is_variable_initialized(each) for each in variables]))
    return gathering.boolean_mask(names, unset, name=name)


def disable_resource_variables() -> None:
    """Changes nothing: resource variables serve programs of both versions."""


def enable_resource_variables() -> None:
    """Changes nothing: all new variables are resource variables."""


def disable_control_flow_v2() -> None:
    """Makes `compat.v1.cond` unpack a list of one result in graphs too. They still hold `If` and `While` ops."""
    settings.control_flow_v2 = False


def enable_control_flow_v2() -> None:
    settings.control_flow_v2 = True


def control_flow_v2_enabled() -> bool:
    return settings.control_flow_v2


def disable_v2_tensorshape() -> None:
    """Makes the items of a shape `Dimension`s, which have a `value`."""
    settings.tensor_shape_v2 = False


def enable_v2_tensorshape() -> None:
    settings.tensor_shape_v2 = True


def disable_v2_behavior() -> None:
    """Makes the process build graphs, as TensorFlow 1 did."""
    scopes.disable_eager_execution()
    disable_control_flow_v2()
    disable_v2_tensorshape()


def enable_v2_behavior() -> None:
    scopes.enable_eager_execution()
    enable_control_flow_v2()
    enable_v2_tensorshape()


def with_data(assertion: Callable[..., Any], operands: str) -> Callable[..., Any]:
    """An `assert_*` function with TensorFlow 1's arguments. Its error shows the operands in place of `data`."""
    summarize = "summarize=" if "rank" in operands else "summarize"
    return legacy.older(assertion, f"{operands} data= {summarize} message name")
