"""Sets, held along the last axis of a tensor."""

from rillet._src.ops.sparse import set_difference as difference
from rillet._src.ops.sparse import set_intersection as intersection
from rillet._src.ops.sparse import set_size as size
from rillet._src.ops.sparse import set_union as union
