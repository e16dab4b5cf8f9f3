"""The names that `compat.v1` has and `rillet` does not."""

import typing as _typing

from rillet._api import everything as _current
from rillet._api.v1_moved import *
from rillet._src.autodiff import graphs as _graphs
from rillet._src.autodiff.callbacks import py_func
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
    model_variables,
    moving_average_variables,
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
from rillet._src.graph.building import global_variables as all_variables
from rillet._src.graph.building import global_variables_initializer as initialize_all_variables
from rillet._src.graph.building import local_variables_initializer as initialize_local_variables
from rillet._src.graph.building import tables_initializer as initialize_all_tables
from rillet._src.graph.building import variables_initializer as initialize_variables
from rillet._src.graph.legacy import (
    batch_gather,
    convert_to_tensor_or_indexed_slices,
    div,
    report_uninitialized_variables,
    to_bfloat16,
    to_complex64,
    to_complex128,
    to_double,
    to_float,
    to_int32,
    to_int64,
    where,
)
from rillet._src.graph.legacy_flow import cond, while_loop
from rillet._src.graph.legacy_modes import (
    control_flow_v2_enabled,
    disable_control_flow_v2,
    disable_resource_variables,
    disable_v2_behavior,
    disable_v2_tensorshape,
    enable_control_flow_v2,
    enable_resource_variables,
    enable_v2_behavior,
    enable_v2_tensorshape,
)
from rillet._src.graph.scopes import (
    colocate_with,
    disable_eager_execution,
    enable_eager_execution,
    executing_eagerly_outside_functions,
    get_default_graph,
    reset_default_graph,
)
from rillet._src.ops import assertions as _assertions
from rillet._src.ops import decoding as _decoding
from rillet._src.ops import features as _features
from rillet._src.ops import joining as _joining
from rillet._src.ops import printing as _printing
from rillet._src.ops import ragged_strings as _strings
from rillet._src.ops import random_sampling as _sampling
from rillet._src.ops import shaping as _shaping
from rillet._src.ops import sparse as _sparse
from rillet._src.ops.decoding import decode_compressed, parse_tensor, serialize_tensor
from rillet._src.ops.features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    SparseFeature,
    VarLenFeature,
    parse_single_sequence_example,
)
from rillet._src.ops.initializers import ConstantV1 as constant_initializer
from rillet._src.ops.initializers import GlorotNormal as glorot_normal_initializer
from rillet._src.ops.initializers import GlorotUniform as glorot_uniform_initializer
from rillet._src.ops.initializers import OnesV1 as ones_initializer
from rillet._src.ops.initializers import Orthogonal as orthogonal_initializer
from rillet._src.ops.initializers import RandomNormalV1 as random_normal_initializer
from rillet._src.ops.initializers import RandomUniformV1 as random_uniform_initializer
from rillet._src.ops.initializers import TruncatedNormal as truncated_normal_initializer
from rillet._src.ops.initializers import UniformUnitScaling as uniform_unit_scaling_initializer
from rillet._src.ops.initializers import VarianceScaling as variance_scaling_initializer
from rillet._src.ops.initializers import ZerosV1 as zeros_initializer
from rillet._src.ops.initializers import constant_v1 as constant
from rillet._src.ops.networks_v1 import depth_to_space, space_to_batch, space_to_depth
from rillet._src.ops.ragged_strings import join as string_join
from rillet._src.ops.ragged_strings import regex_replace
from rillet._src.ops.ragged_strings import strip as string_strip
from rillet._src.ops.ragged_strings import to_hash_bucket_fast as string_to_hash_bucket_fast
from rillet._src.ops.ragged_strings import to_hash_bucket_strong as string_to_hash_bucket_strong
from rillet._src.ops.random_seeds import get_seed
from rillet._src.ops.sparse import fill_empty_rows as sparse_fill_empty_rows
from rillet._src.ops.sparse import reorder as sparse_reorder
from rillet._src.ops.sparse import reshape as sparse_reshape
from rillet._src.ops.sparse import retain as sparse_retain
from rillet._src.ops.sparse import sparse_dense_matmul as sparse_tensor_dense_matmul
from rillet._src.ops.sparse import to_dense as sparse_tensor_to_dense
from rillet._src.ops.sparse import to_indicator as sparse_to_indicator
from rillet._src.ops.sparse import transpose as sparse_transpose
from rillet._src.ops.strings import decode_base64, encode_base64
from rillet._src.ops.texts_v1 import convert_to_tensor_or_sparse_tensor, sparse_to_dense, string_split
from rillet._src.runtime.feeding import SparseTensorValue
from rillet._src.runtime.session import InteractiveSession, Session, get_default_session
from rillet._src.runtime.wrapping import wrap_function
from rillet._src.training.variable_scopes import (
    AUTO_REUSE,
    VariableScope,
    get_local_variable,
    get_variable,
    get_variable_scope,
    make_template,
    no_regularizer,
    variable_scope,
)
from rillet._src.training.variable_scopes import VariableV1 as Variable
from rillet.compat.v1.math import (
    argmax,
    argmin,
    bincount,
    confusion_matrix,
    count_nonzero,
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
Print: _Function = _legacy.older(_printing.print_through, "input_=input data message first_n summarize name")
decode_csv: _Function = _legacy.older(
    _decoding.decode_csv, "records record_defaults field_delim use_quote_delim name na_value select_cols"
)
decode_raw: _Function = _legacy.older(_decoding.decode_raw, "input_bytes out_type little_endian name bytes=input_bytes")
multinomial: _Function = _legacy.older(_sampling.categorical, "logits num_samples seed name output_dtype=dtype")
parse_example: _Function = _legacy.older(_features.parse_example, "serialized features name example_names")
parse_single_example: _Function = _legacy.older(
    _features.parse_single_example, "serialized features name example_names"
)
reduce_join: _Function = _legacy.older(
    _strings.reduce_join, "inputs axis keep_dims=keepdims separator name reduction_indices=axis keepdims"
)
sparse_concat: _Function = _legacy.older(
    _sparse.concat,
    "axis sp_inputs name expand_nonconcat_dim=expand_nonconcat_dims concat_dim=axis expand_nonconcat_dims",
)
string_to_number: _Function = _legacy.older(_strings.to_number, "string_tensor=input out_type name input")
substr: _Function = _legacy.older(_strings.substr, "input pos len name unit")
boolean_mask: _Function = _legacy.older(_current.boolean_mask, "tensor mask name axis")
convert_to_tensor: _Function = _legacy.older(
    _current.convert_to_tensor, "value dtype name preferred_dtype=dtype_hint dtype_hint"
)
gather: _Function = _legacy.older(_current.gather, "params indices validate_indices name axis batch_dims")
gather_nd: _Function = _legacy.older(_current.gather_nd, "params indices name batch_dims bad_indices_policy")
norm: _Function = _legacy.older(_current.norm, "tensor ord axis keepdims name keep_dims=keepdims")
ones_like: _Function = _legacy.older(_current.ones_like, "tensor=input dtype name optimize=")
zeros_like: _Function = _legacy.older(_current.zeros_like, "tensor=input dtype name optimize=")
reverse_sequence: _Function = _legacy.older(
    _current.reverse_sequence, "input seq_lengths seq_axis batch_axis name seq_dim=seq_axis batch_dim=batch_axis"
)
transpose: _Function = _legacy.older(_current.transpose, "a perm name conjugate")
tuple: _Function = _legacy.older(_current.tuple, "tensors name control_inputs")
device: _Function = _legacy.older(_current.device, "device_name_or_function=device_name")
arg_max: _Function = _legacy.older(_current.argmax, "input dimension=axis output_type name")
arg_min: _Function = _legacy.older(_current.argmin, "input dimension=axis output_type name")
random_poisson: _Function = _legacy.older(_sampling.poisson, "lam shape dtype seed name")
assert_equal: _Function = _legacy.with_data(_assertions.assert_equal, "x y")
assert_greater: _Function = _legacy.with_data(_assertions.assert_greater, "x y")
assert_greater_equal: _Function = _legacy.with_data(_assertions.assert_greater_equal, "x y")
assert_less: _Function = _legacy.with_data(_assertions.assert_less, "x y")
assert_less_equal: _Function = _legacy.with_data(_assertions.assert_less_equal, "x y")
assert_none_equal: _Function = _legacy.with_data(_assertions.assert_none_equal, "x y")
assert_near: _Function = _legacy.with_data(_assertions.assert_near, "x y rtol atol")
assert_negative: _Function = _legacy.with_data(_assertions.assert_negative, "x")
assert_non_negative: _Function = _legacy.with_data(_assertions.assert_non_negative, "x")
assert_non_positive: _Function = _legacy.with_data(_assertions.assert_non_positive, "x")
assert_positive: _Function = _legacy.with_data(_assertions.assert_positive, "x")
assert_rank: _Function = _legacy.with_data(_assertions.assert_rank, "x rank")
assert_rank_at_least: _Function = _legacy.with_data(_assertions.assert_rank_at_least, "x rank")
assert_rank_in: _Function = _legacy.with_data(_assertions.assert_rank_in, "x ranks")
