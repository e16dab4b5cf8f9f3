"""Sets, held along the last axis of a tensor."""

from rillet._src.ops.sparse import set_difference as difference, set_intersection as intersection, set_size as size, set_union as union
