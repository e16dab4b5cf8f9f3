"""The private names of TensorFlow that its clients import, by module."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from rillet._src.core import context, dtypes, monitoring, trackable
from rillet._src.core.conversion import convert_to_tensor, is_tensor
from rillet._src.core.lifting import init_scope
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.core.type_specs import CompositeTensor
from rillet._src.data.dataset import Dataset
from rillet._src.distribute import strategy
from rillet._src.distribute.values import DistributedDataset
from rillet._src.graph.control_flow import cond
from rillet._src.graph.function import FuncGraph
from rillet._src.ops import arithmetic, basic, casting, creation, joining, logic, shaping
from rillet._src.ops.ragged_tensor import RaggedTensor
from rillet._src.ops.sparse_tensor import SparseTensor
from rillet._src.ops.variable import Variable


class TensorLike:
    """A client's class derives from this so that `is_tensor` holds for its objects."""

    is_tensor_like = True


def smart_cond(pred: Any, true_fn: Any = None, false_fn: Any = None, name: str | None = None) -> Any:
    """Like `cond`, but it traces only one branch if `pred` is known."""
    known = basic.get_static_value(pred) if isinstance(pred, Tensor) else None if is_tensor(pred) else pred
    if known is None:
        return cond(pred, true_fn, false_fn, name)
    return true_fn() if known else false_fn()


def dynamic_update_slice(input: Any, update: Any, indices: Any, name: str | None = None) -> Tensor:
    """`input` with `update` in the place that starts at `indices`, or else at the nearest place where it fits."""
    input = convert_to_tensor(input)
    update = convert_to_tensor(update, input.dtype)
    room = shaping.shape(input) - shaping.shape(update)
    starts = (
        joining.stack([casting.cast(index, dtypes.int32) for index in indices])
        if type(indices) in (list, tuple)
        else indices
    )
    before = arithmetic.minimum(arithmetic.maximum(casting.cast(starts, dtypes.int32), 0), room)
    paddings = joining.stack([before, room - before], 1)
    covered = joining.pad(creation.ones_like(update, dtypes.bool_), paddings)
    result = logic.select(covered, joining.pad(update, paddings), input)
    result.set_shape(input.shape)
    return result


def _nothing_is_pending() -> None:
    """Ops finish before they return, and eager kernels keep no state."""


def _named(*objects: Callable[..., Any]) -> dict[str, Any]:
    return {item.__name__: item for item in objects}


_CONTEXT = SimpleNamespace(clear_kernel_cache=_nothing_is_pending, executing_eagerly=context.executing_eagerly)
_TRACKING = _named(trackable.Trackable, trackable.AutoTrackable, trackable.no_automatic_dependency_tracking)
_MONITORING = _named(
    monitoring.BoolGauge,
    monitoring.Counter,
    monitoring.ExponentialBuckets,
    monitoring.IntGauge,
    monitoring.Sampler,
    monitoring.StringGauge,
)

MODULES: dict[str, dict[str, Any]] = {
    "__internal__": _named(CompositeTensor, EagerTensor, FuncGraph),
    "__internal__.distribute": {"strategy_supports_no_merge_call": strategy.supports_no_merge_call},
    "__internal__.distribute.interim": _named(strategy.maybe_merge_call),
    "__internal__.eager_context": {"eager_mode": init_scope},
    "__internal__.monitoring": _MONITORING,
    "__internal__.smart_cond": _named(smart_cond),
    "__internal__.tf2": {"enabled": lambda: True},
    "__internal__.tracking": _TRACKING | {"wrap": trackable.wrap_or_unwrap},
    "__internal__.types": {"Tensor": TensorLike},
    "compiler.tf2xla.python.xla": _named(dynamic_update_slice),
    "experimental.dtensor": {},  # Clients import this and `lite`, whether or not they use them.
    "lite": {},
    "python.eager.context": {"context": lambda: _CONTEXT, "async_wait": _nothing_is_pending, "eager_mode": init_scope}
    | _named(context.executing_eagerly),
    "python.eager.monitoring": _MONITORING,
    "python.framework.composite_tensor": _named(CompositeTensor),
    "python.framework.config": {"is_op_determinism_enabled": lambda: False},
    "python.framework.ops": _named(Tensor, EagerTensor, convert_to_tensor, init_scope),
    "python.framework.smart_cond": _named(smart_cond),
    "python.framework.tensor_util": {"is_tf_type": is_tensor, "constant_value": basic.get_static_value},
    "python.ops.linalg.sparse.sparse_csr_matrix_ops": {},
    "python.ops.math_ops": {"is_nan": logic.is_nan},
    "python.ops.resource_variable_ops": {"ResourceVariable": Variable, "BaseResourceVariable": Variable},
    "python.tf2": {"enabled": lambda: True},
    "python.trackable.autotrackable": _named(trackable.AutoTrackable),
    "python.trackable.base": _TRACKING,
    "python.trackable.data_structures": {"_DictWrapper": trackable.DictWrapper}
    | _named(trackable.ListWrapper, trackable.wrap_or_unwrap),
}

# Clients that must work without TensorFlow know its objects by the names of their classes and of those classes' modules.
for _class, _module, _name in [
    (Dataset, "python.data.ops.dataset_ops", "DatasetV2"),
    (DistributedDataset, "python.distribute.input_lib", "DistributedDataset"),
    (RaggedTensor, "python.ops.ragged.ragged_tensor", "RaggedTensor"),
    (SparseTensor, "python.framework.sparse_tensor", "SparseTensor"),
    (Tensor, "python.framework.tensor", "Tensor"),
]:
    _class.__module__, _class.__name__ = f"tensorflow.{_module}", _name
    MODULES[_module] = {_name: _class, _class.__qualname__: _class}
