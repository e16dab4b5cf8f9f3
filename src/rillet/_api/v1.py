"""The names that `compat.v1` has and `rillet` does not."""

from rillet._src.core.shapes import Dimension
from rillet._src.graph.building import (
    GraphKeys,
    add_to_collection,
    add_to_collections,
    assign,
    assign_add,
    assign_sub,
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
    tables_initializer,
    trainable_variables,
    variables_initializer,
)
from rillet._src.graph.scopes import (
    colocate_with,
    disable_eager_execution,
    enable_eager_execution,
    get_default_graph,
    reset_default_graph,
)
from rillet._src.graph.scopes import disable_eager_execution as disable_v2_behavior
from rillet._src.runtime.feeding import SparseTensorValue
from rillet._src.runtime.session import InteractiveSession, Session, get_default_session
from rillet._src.runtime.wrapping import wrap_function
