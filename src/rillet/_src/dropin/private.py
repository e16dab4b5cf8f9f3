"""The private names of TensorFlow that its clients import, by module."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rillet._src.codecs import records
from rillet._src.core import context, monitoring, trackable
from rillet._src.core.conversion import convert_to_tensor, is_tensor
from rillet._src.core.lifting import init_scope
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.core.type_specs import CompositeTensor
from rillet._src.data.batch_sizes import compute_batch_size
from rillet._src.data.dataset import Dataset
from rillet._src.distribute import strategy
from rillet._src.distribute.inputs import DistributedDataset
from rillet._src.dropin import adapters, aliases, messages, spec_names
from rillet._src.graph import scopes
from rillet._src.graph.function import FuncGraph
from rillet._src.ops import basic, logic, random_seeds
from rillet._src.ops.ragged_tensor import RaggedTensor
from rillet._src.ops.sparse_tensor import SparseTensor
from rillet._src.ops.variable import Variable
from rillet._src.runtime import config
from rillet._src.runtime.concrete import ConcreteFunction
from rillet._src.runtime.function import PolymorphicFunction


def _nothing_is_pending() -> None:
    """Ops finish before they return."""


def _named(*objects: Callable[..., Any]) -> dict[str, Any]:
    return {item.__name__: item for item in objects}


_TRACKING = _named(trackable.Trackable, trackable.AutoTrackable, trackable.no_automatic_dependency_tracking)
_MONITORING = _named(
    monitoring.BoolGauge,
    monitoring.Counter,
    monitoring.ExponentialBuckets,
    monitoring.IntGauge,
    monitoring.Sampler,
    monitoring.StringGauge,
)

MODULES: dict[str, Mapping[str, Any]] = {
    **aliases.MODULES,
    **messages.MODULES,
    "__internal__": _named(CompositeTensor, EagerTensor, FuncGraph),
    "__internal__.distribute": {"strategy_supports_no_merge_call": strategy.supports_no_merge_call},
    "__internal__.distribute.interim": _named(strategy.maybe_merge_call),
    "__internal__.eager_context": {"eager_mode": init_scope},
    "__internal__.monitoring": _MONITORING,
    "__internal__.smart_cond": _named(adapters.smart_cond),
    "__internal__.tf2": {"enabled": lambda: True},
    "__internal__.tracking": _TRACKING | {"wrap": trackable.wrap_or_unwrap},
    "__internal__.types": {"Tensor": adapters.TensorLike},
    "compiler.tf2xla.python.xla": _named(adapters.dynamic_update_slice),
    "experimental.dtensor": {},  # Clients import this and `lite`, whether or not they use them.
    "lite": {},
    "experimental": _named(adapters.RowPartition),
    "experimental.numpy": _named(adapters.finfo, adapters.select),
    "python.client.device_lib": _named(adapters.list_local_devices),
    "python.data.experimental.ops.distribute": _named(compute_batch_size),
    "python.eager.context": {
        "context": adapters.EagerContext,
        "_reset_context": adapters.reset_context,
        "async_wait": _nothing_is_pending,
        "eager_mode": init_scope,
    }
    | _named(context.executing_eagerly, random_seeds.global_seed),
    "python.eager.monitoring": _MONITORING,
    "python.framework.composite_tensor": _named(CompositeTensor),
    "python.framework.config": _named(
        config.disable_op_determinism, config.enable_op_determinism, config.is_op_determinism_enabled
    ),
    "python.framework.ops": _named(Tensor, EagerTensor, convert_to_tensor, init_scope)
    | _named(scopes.disable_eager_execution, scopes.enable_eager_execution)
    | _named(scopes.get_default_graph, scopes.reset_default_graph),
    "python.framework.smart_cond": _named(adapters.smart_cond),
    "python.framework.tensor_util": {"is_tf_type": is_tensor, "constant_value": basic.get_static_value},
    "python.lib.io.tf_record": _named(
        records.TFRecordCompressionType, records.TFRecordOptions, records.TFRecordWriter, records.tf_record_iterator
    ),
    "python.framework.type_spec_registry": _named(spec_names.get_name, spec_names.lookup, spec_names.register),
    "python.ops.linalg.sparse.sparse_csr_matrix_ops": {
        "sparse_tensor_to_csr_sparse_matrix": SparseTensor,
        "sparse_matrix_sparse_mat_mul": adapters.sparse_product,
        "csr_sparse_matrix_to_sparse_tensor": lambda sparse_matrix, type: sparse_matrix,
    },
    "python.ops.math_ops": {"is_nan": logic.is_nan},
    "python.ops.resource_variable_ops": {"ResourceVariable": Variable, "BaseResourceVariable": Variable},
    "python.tf2": {"enabled": lambda: True},
    "python.trackable.autotrackable": _named(trackable.AutoTrackable),
    "python.trackable.base": _TRACKING,
    "python.trackable.data_structures": {"_DictWrapper": trackable.DictWrapper}
    | _named(trackable.ListWrapper, trackable.wrap_or_unwrap),
    "raw_ops": {"CudnnRNN": adapters.unused_cudnn_rnn, "CudnnRNNV3": adapters.cudnn_rnn},
    "types.experimental": {"GenericFunction": PolymorphicFunction} | _named(ConcreteFunction, PolymorphicFunction),
}

# Clients that must work without TensorFlow know its objects by the names of their classes and modules.
for _class, _module, _name in [
    (Dataset, "python.data.ops.dataset_ops", "DatasetV2"),
    (DistributedDataset, "python.distribute.input_lib", "DistributedDataset"),
    (RaggedTensor, "python.ops.ragged.ragged_tensor", "RaggedTensor"),
    (SparseTensor, "python.framework.sparse_tensor", "SparseTensor"),
    (Tensor, "python.framework.tensor", "Tensor"),
]:
    _class.__module__, _class.__name__ = f"tensorflow.{_module}", _name
    MODULES[_module] = {_name: _class, _class.__qualname__: _class}
