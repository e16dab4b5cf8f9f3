from rillet._src.ops.products import matmul, matvec
