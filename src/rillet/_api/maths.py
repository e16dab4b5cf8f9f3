from rillet._src.ops.arithmetic import (
    abs,
    add,
    add_n,
    clip_by_value,
    divide,
    floor,
    maximum,
    minimum,
    multiply,
    negative,
    pow,
    round,
    scalar_mul,
    sign,
    sqrt,
    square,
    subtract,
    truediv,
    truncatediv,
    truncatemod,
)
from rillet._src.ops.arithmetic import real_div as realdiv
from rillet._src.ops.assertions import assert_equal, assert_greater, assert_less, assert_rank
from rillet._src.ops.casting import bitcast, cast, complex, saturate_cast
from rillet._src.ops.counting import histogram_fixed_width, histogram_fixed_width_bins
from rillet._src.ops.debugging import Assert, guarantee_const
from rillet._src.ops.logic import (
    equal,
    greater,
    greater_equal,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    not_equal,
)
from rillet._src.ops.norms import clip_by_global_norm, clip_by_norm
from rillet._src.ops.reductions import (
    argmax,
    argmin,
    reduce_all,
    reduce_any,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
)
from rillet._src.ops.scans import cumsum
from rillet._src.ops.transcendental import cos, exp, sigmoid, sin, tanh
from rillet._src.ops.trigonometry import acos, acosh, asin, asinh, atan, atan2, atanh, cosh, sinh, tan
