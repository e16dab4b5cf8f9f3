from rillet._src.ops.basic import identity_n
from rillet._src.ops.creation import eye, fill, linspace, one_hot, ones, ones_like, range, zeros, zeros_like
from rillet._src.ops.edit_distance import edit_distance
from rillet._src.ops.gathering import (
    boolean_mask,
    gather,
    gather_nd,
    scatter_nd,
    tensor_scatter_nd_add,
    tensor_scatter_nd_max,
    tensor_scatter_nd_min,
    tensor_scatter_nd_sub,
    tensor_scatter_nd_update,
)
from rillet._src.ops.indexed_slices import IndexedSlices
from rillet._src.ops.joining import concat, pad, parallel_stack, split, stack, unstack
from rillet._src.ops.partitions import dynamic_partition, dynamic_stitch
from rillet._src.ops.rearranging import (
    batch_to_space,
    meshgrid,
    repeat,
    required_space_to_batch_paddings,
    reverse_sequence,
    roll,
    sequence_mask,
    space_to_batch_nd,
)
from rillet._src.ops.rearranging import space_to_batch_nd as space_to_batch
from rillet._src.ops.searching import argsort, searchsorted, sort, unique, unique_with_counts, unravel_index, where
from rillet._src.ops.shaping import (
    broadcast_dynamic_shape,
    broadcast_static_shape,
    broadcast_to,
    ensure_shape,
    expand_dims,
    rank,
    reshape,
    reverse,
    shape,
    shape_n,
    size,
    squeeze,
    tile,
    transpose,
)
from rillet._src.ops.slicing import slice, strided_slice
