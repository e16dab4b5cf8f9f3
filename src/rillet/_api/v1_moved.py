"""The names that TensorFlow 1 had at its top level, and that have since moved or been renamed."""

from rillet._api.arrays import batch_to_space as batch_to_space_nd
from rillet._api.arrays import linspace as lin_space
from rillet._api.arrays import reverse as reverse_v2
from rillet._api.arrays import tensor_scatter_nd_add as tensor_scatter_add
from rillet._api.arrays import tensor_scatter_nd_sub as tensor_scatter_sub
from rillet._api.arrays import tensor_scatter_nd_update as tensor_scatter_update
from rillet._api.arrays import where as where_v2
from rillet.debugging import (
    assert_integer,
    assert_proper_iterable,
    assert_same_float_dtype,
    assert_type,
    check_numerics,
    is_numeric_tensor,
)
from rillet.errors import OpError
from rillet.image import random_crop
from rillet.io import matching_files, read_file, write_file
from rillet.linalg import band_part as matrix_band_part
from rillet.linalg import cholesky, cholesky_solve, cross, global_norm, matrix_transpose, qr, svd, trace
from rillet.linalg import det as matrix_determinant
from rillet.linalg import diag as matrix_diag
from rillet.linalg import diag_part as matrix_diag_part
from rillet.linalg import eigh as self_adjoint_eig
from rillet.linalg import eigvalsh as self_adjoint_eigvals
from rillet.linalg import inv as matrix_inverse
from rillet.linalg import lstsq as matrix_solve_ls
from rillet.linalg import set_diag as matrix_set_diag
from rillet.linalg import solve as matrix_solve
from rillet.linalg import tensor_diag as diag
from rillet.linalg import tensor_diag_part as diag_part
from rillet.linalg import triangular_solve as matrix_triangular_solve
from rillet.math import (
    accumulate_n,
    angle,
    betainc,
    conj,
    cumprod,
    digamma,
    floordiv,
    floormod,
    igamma,
    igammac,
    imag,
    invert_permutation,
    is_non_decreasing,
    is_strictly_increasing,
    lbeta,
    lgamma,
    log_sigmoid,
    logical_xor,
    polygamma,
    real,
    rint,
    segment_max,
    segment_mean,
    segment_min,
    segment_prod,
    segment_sum,
    unsorted_segment_max,
    unsorted_segment_mean,
    unsorted_segment_min,
    unsorted_segment_prod,
    unsorted_segment_sqrt_n,
    unsorted_segment_sum,
    zeta,
)
from rillet.math import divide_no_nan as div_no_nan
from rillet.math import floordiv as floor_div
from rillet.math import floormod as mod
from rillet.quantization import (
    dequantize,
    fake_quant_with_min_max_args,
    fake_quant_with_min_max_vars,
    fake_quant_with_min_max_vars_per_channel,
    quantize,
)
from rillet.random import gamma as random_gamma
from rillet.signal import fft, fft2d, fft3d, ifft, ifft2d, ifft3d
from rillet.version import GIT_VERSION, GRAPH_DEF_VERSION, VERSION
