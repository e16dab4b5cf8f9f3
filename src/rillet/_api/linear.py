from rillet._src.ops.contractions import einsum, tensordot
from rillet._src.ops.factorizations import eig, eigvals
from rillet._src.ops.matrix_functions import norm
from rillet._src.ops.matrix_functions import sqrtm as matrix_square_root
from rillet._src.ops.products import matmul
