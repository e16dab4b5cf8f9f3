"""Operations on sparse tensors."""

from rillet._src.ops.sparse import (
    add,
    bincount,
    concat,
    cross,
    cross_hashed,
    expand_dims,
    eye,
    fill_empty_rows,
    from_dense,
    map_values,
    mask,
    maximum,
    minimum,
    reduce_max,
    reduce_sum,
    reorder,
    reset_shape,
    reshape,
    retain,
    sampled_addmm,
    slice,
    softmax,
    sparse_dense_matmul,
    split,
    to_dense,
    to_indicator,
    transpose,
)
from rillet._src.ops.sparse_segments import segment_mean, segment_sqrt_n, segment_sum
from rillet._src.ops.sparse_tensor import SparseTensor
