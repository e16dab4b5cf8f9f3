"""The names that `compat.v1` has and `rillet` does not."""

import typing as _typing

from rillet._src.autodiff import graphs as _graphs
from rillet._src.core.shapes import Dimension
from rillet._src.graph import legacy as _legacy
from rillet._src.graph.building import (
    GraphKeys,
    add_to_collection,
    add_to_collections,
    assign,
    assign_add,
    assign_sub,
    container,
    count_up_to,
    get_collection,
    get_collection_ref,
    global_variables,
    global_variables_initializer,
    is_variable_initialized,
    local_variables,
    local_variables_initializer,
    placeholder,
    placeholder_with_default,
    scatter_add,
    scatter_div,
    scatter_max,
    scatter_min,
    scatter_mul,
    scatter_nd_add,
    scatter_nd_sub,
    scatter_nd_update,
    scatter_sub,
    scatter_update,
    sparse_placeholder,
    tables_initializer,
    trainable_variables,
    variables_initializer,
)
from rillet._src.graph.legacy import div, where
from rillet._src.graph.scopes import (
    colocate_with,
    disable_eager_execution,
    enable_eager_execution,
    get_default_graph,
    reset_default_graph,
)
from rillet._src.graph.scopes import disable_eager_execution as disable_v2_behavior
from rillet._src.ops import joining as _joining
from rillet._src.ops import shaping as _shaping
from rillet._src.runtime.feeding import SparseTensorValue
from rillet._src.runtime.session import InteractiveSession, Session, get_default_session
from rillet._src.runtime.wrapping import wrap_function
from rillet.compat.v1.math import (
    argmax,
    argmin,
    reduce_all,
    reduce_any,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
)
from rillet.math import (
    ceil,
    erf,
    erfc,
    expm1,
    is_finite,
    is_inf,
    is_nan,
    log,
    log1p,
    reciprocal,
    rsqrt,
    squared_difference,
)
from rillet.random import normal as random_normal
from rillet.random import set_seed as set_random_seed
from rillet.random import shuffle as random_shuffle
from rillet.random import truncated_normal
from rillet.random import uniform as random_uniform

_Function = _typing.Callable[..., _typing.Any]
expand_dims: _Function = _legacy.older(_shaping.expand_dims, "input axis name dim=axis")
pad: _Function = _legacy.older(_joining.pad, "tensor paddings mode name constant_values")
shape: _Function = _legacy.older(_shaping.shape, "input name out_type")
size: _Function = _legacy.older(_shaping.size, "input name out_type")
squeeze: _Function = _legacy.older(_shaping.squeeze, "input axis name squeeze_dims=axis")
gradients: _Function = _legacy.older(
    _graphs.gradients,
    "ys xs grad_ys name colocate_gradients_with_ops= gate_gradients aggregation_method stop_gradients "
    "unconnected_gradients",
)
