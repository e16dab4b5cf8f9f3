"""Elementwise functions, reductions, scans and segment reductions."""

from rillet._src.ops.activations import log_softmax, softmax, softplus, softsign
from rillet._src.ops.arithmetic import (
    abs,
    accumulate_n,
    add,
    add_n,
    ceil,
    divide,
    divide_no_nan,
    floor,
    floordiv,
    floormod,
    maximum,
    minimum,
    multiply,
    multiply_no_nan,
    negative,
    nextafter,
    polyval,
    pow,
    reciprocal,
    reciprocal_no_nan,
    rint,
    round,
    rsqrt,
    scalar_mul,
    sign,
    sqrt,
    square,
    squared_difference,
    subtract,
    truediv,
)
from rillet._src.ops.arithmetic import floormod as mod
from rillet._src.ops.assertions import is_non_decreasing, is_strictly_increasing
from rillet._src.ops.casting import angle, conj, imag, real
from rillet._src.ops.counting import bincount, confusion_matrix
from rillet._src.ops.logic import (
    equal,
    greater,
    greater_equal,
    is_finite,
    is_inf,
    is_nan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
)
from rillet._src.ops.norms import l2_normalize
from rillet._src.ops.ranking import approx_max_k, approx_min_k
from rillet._src.ops.reductions import (
    argmax,
    argmin,
    count_nonzero,
    reduce_all,
    reduce_any,
    reduce_euclidean_norm,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_std,
    reduce_sum,
    reduce_variance,
    zero_fraction,
)
from rillet._src.ops.scans import cumprod, cumsum, cumulative_logsumexp
from rillet._src.ops.searching import in_top_k, invert_permutation, top_k
from rillet._src.ops.segments import (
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
)
from rillet._src.ops.special import (
    bessel_i0,
    bessel_i0e,
    bessel_i1,
    bessel_i1e,
    betainc,
    digamma,
    erfcinv,
    erfinv,
    igamma,
    igammac,
    lbeta,
    lgamma,
    ndtri,
    polygamma,
    sobol_sample,
    zeta,
)
from rillet._src.ops.transcendental import (
    cos,
    erf,
    erfc,
    exp,
    expm1,
    log,
    log1p,
    log_sigmoid,
    sigmoid,
    sin,
    tanh,
    xdivy,
    xlog1py,
    xlogy,
)
from rillet._src.ops.trigonometry import acos, acosh, asin, asinh, atan, atan2, atanh, cosh, sinh, tan
from rillet.math import special
