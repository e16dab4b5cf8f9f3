from rillet._src.ops.contractions import einsum, tensordot
from rillet._src.ops.products import matmul
