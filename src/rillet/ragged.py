"""Tensors whose rows differ in length."""

from rillet._src.ops.ragged import constant, cross, cross_hashed, range
from rillet._src.ops.ragged_arrays import boolean_mask, stack, stack_dynamic_partitions
from rillet._src.ops.ragged_tensor import map_flat_values, row_splits_to_segment_ids, segment_ids_to_row_splits
