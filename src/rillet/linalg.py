"""Linear algebra, on the last two axes of batches of matrices."""

from rillet._src.ops.banded_systems import (
    banded_triangular_solve,
    eigh_tridiagonal,
    tridiagonal_matmul,
    tridiagonal_solve,
)
from rillet._src.ops.block_operators import (
    LinearOperatorBlockDiag,
    LinearOperatorBlockLowerTriangular,
    LinearOperatorKronecker,
    LinearOperatorLowRankUpdate,
)
from rillet._src.ops.contractions import einsum, tensordot
from rillet._src.ops.creation import eye
from rillet._src.ops.diagonals import band_part, diag, diag_part, set_diag, tensor_diag, tensor_diag_part
from rillet._src.ops.factorizations import (
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    lu,
    lu_matrix_inverse,
    lu_reconstruct,
    lu_solve,
    qr,
    svd,
)
from rillet._src.ops.linear_operator import (
    LinearOperator,
    LinearOperatorAdjoint,
    LinearOperatorComposition,
    LinearOperatorInversion,
)
from rillet._src.ops.linear_systems import cholesky_solve, inv, lstsq, solve, triangular_solve
from rillet._src.ops.matrices import adjoint, cross, matrix_transpose, trace
from rillet._src.ops.matrix_functions import det, expm, logdet, logm, matrix_rank, norm, normalize, pinv, slogdet, sqrtm
from rillet._src.ops.norms import global_norm, l2_normalize
from rillet._src.ops.products import matmul, matvec
from rillet._src.ops.structured_operators import (
    LinearOperatorCirculant,
    LinearOperatorCirculant2D,
    LinearOperatorCirculant3D,
    LinearOperatorDiag,
    LinearOperatorFullMatrix,
    LinearOperatorHouseholder,
    LinearOperatorIdentity,
    LinearOperatorLowerTriangular,
    LinearOperatorPermutation,
    LinearOperatorScaledIdentity,
    LinearOperatorToeplitz,
    LinearOperatorTridiag,
    LinearOperatorZeros,
)
