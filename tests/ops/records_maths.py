import operator

import ml_dtypes
import numpy as np
from harness import Call, Record, bools, extremes, floats, ints, strings

HALVES = ["float16", "bfloat16"]
INTEGERS = ["int8", "uint8", "int32", "int64", "uint64"]
SIGNED = ["int8", "int32", "int64"]


def array(values, dtype="float32"):
    return np.array(values, dtype)


def crossed(dtype="float32"):
    """Every pair of extreme values."""
    return Call(extremes(dtype)[:, None], extremes(dtype))


def unary(name, *more, low=-2.0, high=2.0, complex=True, integers=(), edges=True, **options):
    calls = [Call(floats(*shape, low=low, high=high)) for shape in [(2, 3), (), (0, 2)]]
    dtypes = ["float64", *HALVES] + ["complex64"] * complex
    calls += [Call(floats(5, dtype=dtype, low=low, high=high)) for dtype in dtypes]
    calls += [Call(extremes())] * edges + [Call(extremes(dtype)) for dtype in integers]
    return Record(name, calls + list(more), bad=[Call(bools(2))], **options)


def binary(name, *more, low=-2.0, dtypes=("float64", *HALVES, "complex64"), integers=INTEGERS, edges=True, bad=()):
    def pair(first, second, dtype="float32"):
        return Call(floats(*first, dtype=dtype, low=low), floats(*second, dtype=dtype, low=low, seed=1))

    calls = [pair((2, 1, 3), (4, 1)), pair((2, 3), (2, 3)), pair((), (3,)), pair((0, 2), (2,))]
    calls += [pair((5,), (5,), dtype) for dtype in dtypes] + [crossed()] * edges + [crossed(d) for d in integers]
    bad = [Call(floats(2), floats(3)), Call(floats(2), floats(2, dtype="float64")), *bad]
    return Record(name, calls + list(more), bad=bad)


def division(name, dtypes, integers, edges=True):
    def divisors(dtype):
        return array([-7, -2, -1, 1, 3, 100] if dtype in SIGNED else [1, 2, 7, 255], dtype)

    calls = [Call(np.append(extremes(d), divisors(d))[:, None], divisors(d)) for d in integers]
    return binary(name, *calls, dtypes=dtypes, integers=(), edges=edges, bad=[Call(ints(3), array([1, 0, 2], "int32"))])


def backward(name, low=-2.0):
    dtypes = ["float32", "float64", "float16", "complex64"]
    return Record(name, [Call(floats(2, 3, dtype=d, low=low), floats(2, 3, dtype=d, seed=1)) for d in dtypes])


def bitwise(name):
    calls = [crossed(dtype) for dtype in INTEGERS] + [Call(ints(2, 3, low=-99, high=99), ints(3, low=-2, high=40))]
    return Record(name, [*calls, Call(ints(), ints(0))], bad=[Call(floats(2), floats(2)), Call(ints(2), ints(3))])


def equality(name):
    loose = {"incompatible_shape_error": False}
    return binary(
        name,
        Call(strings(["a", "b"]), strings("a")),
        Call(bools(4), bools(4, seed=1)),
        Call(ints(2, 3), ints(3), **loose),
        Call(ints(2), ints(3), **loose),
    )


def operation(name, *calls, bad=()):
    return Record(f"operator.{name}", list(calls), list(bad), run=lambda tf, *args: getattr(operator, name)(*args))


def mixed(name, *more):
    x = floats(2, 3, low=0.5)
    return operation(name, Call(x, floats(3, low=1)), Call(x, 2), Call(2.5, x), Call(x, [1, 2, 3]), *more)


REAL = ("float64", *HALVES)
WIDE = ("float64",)
TRUTH = Call(array([[0], [1]], "bool"), array([0, 1], "bool"))
ON_INTEGERS = Call(ints(4, low=-9), 3)
CASTABLE = ["bool", "int8", "uint8", "int32", "uint32", "int64", "float16", "bfloat16", "float32", "float64"]
NOT_INTEGERS = array([np.nan, np.inf, -np.inf, 1e20, -1e20, 3e9, -3e9, 300.7, -1.5])
WAVE, WIDE_WAVE = floats(2, 3, dtype="complex64"), floats(3, dtype="complex128")
HALFWAY = Call(array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.49999997, 8388609.0]))

ARITHMETIC = [
    binary("AddV2"),
    binary("Add", Call(strings([["a"], [""]]), strings(["b", "c\0"])), integers=SIGNED),
    binary("Sub"),
    binary("Mul"),
    binary("RealDiv", integers=()),
    division("Div", ("float64", "complex64"), ["uint8"]),
    division("FloorDiv", WIDE, INTEGERS),
    division("FloorMod", REAL, INTEGERS),
    division("TruncateDiv", WIDE, INTEGERS),
    division("TruncateMod", WIDE, ["int32", "int64"]),
    division("Mod", WIDE, ["int32", "int64"]),
    binary("Maximum", dtypes=REAL),
    binary("Minimum", dtypes=REAL),
    binary(
        "Pow",
        Call(ints(6, 1, low=-4, high=5), array([0, 1, 2, 7, 40], "int32")),
        Call(array([3, -3, 127], "int8"), array(5, "int8")),
        Call(floats(3, 1), [0.0, 1.0, 2.0, 3.0, -1.0, -2.0]),
        Call(extremes(), 2.0),
        low=0.2,
        integers=(),
        bad=[Call(ints(2), array([1, -1], "int32"))],
    ),
    binary("DivNoNan", integers=()),
    binary("MulNoNan", integers=()),
    binary("SquaredDifference", integers=["int32"]),
    binary("Xlogy", low=0.2, integers=()),
    binary("Xlog1py", low=-0.5, integers=()),
    binary("Xdivy", integers=()),
    binary("Atan2", dtypes=REAL, integers=()),
    binary("NextAfter", dtypes=WIDE, integers=()),
    unary("Neg", integers=SIGNED),
    unary("Abs", complex=False, integers=SIGNED),
    unary("Sign", integers=SIGNED),
    unary("Square", integers=INTEGERS),
    unary("Sqrt", low=0.1),
    unary("Rsqrt", low=0.1),
    unary("Reciprocal"),
    unary("Inv"),
    *(unary(name, HALFWAY, complex=False) for name in ["Floor", "Ceil"]),
    Record("Rint", [HALFWAY, Call(extremes()), Call(floats(2, 3, dtype="float64")), Call(floats()), Call(floats(0))]),
    unary("Round", HALFWAY, complex=False, integers=["int32"]),
    *(backward(name) for name in ["TanhGrad", "SigmoidGrad", "RsqrtGrad", "ReciprocalGrad", "InvGrad"]),
    backward("SqrtGrad", low=0.5),
    Record(
        "AddN",
        [Call([floats(2, 3, seed=i) for i in range(3)]), Call([floats()]), Call([extremes("int8")] * 2)],
        bad=[Call([floats(2), floats(1)]), Call([])],
    ),
    Record(
        "AccumulateNV2",
        [Call([array([1, 2]), array([3, 5])], shape=[2]).gives(array([4, 7]))],
        bad=[Call([floats(2)], shape=[3])],
    ),
    Record(
        "ClipByValue",
        [Call(floats(2, 3), array(-1), floats(2, 3, low=0)), Call(extremes(), 3.0, 2.0), Call(ints(9), 2, 5)],
        bad=[Call(floats(2, 3), floats(3), floats())],
    ),
    Record(
        "BroadcastGradientArgs",
        [
            Call(array(first, dtype), array(second, dtype))
            for first, second in [([2, 1, 3], [4, 1]), ([], [2]), ([1, 3], [1, 3]), ([1, 1], [1, 0]), ([1], [1, 1])]
            for dtype in ["int32", "int64"]
        ],
        bad=[Call([2], [3])],
    ),
    Record("add", [Call(strings(["a"]), "b"), Call(floats(2), 1), Call(1, 2)], bad=[Call(ints(2), 0.5)]),
    Record("add_n", [Call([floats(2), [1.0, 2.0]])], bad=[Call([]), Call(floats(2))]),
    Record("math.accumulate_n", [Call([floats(2)] * 2, [2], "float32")], bad=[Call([floats(2)], None, "int32")]),
    Record("divide", [Call(ints(3, dtype=dtype), 4) for dtype in INTEGERS], bad=[Call(ints(3), floats(3))]),
    Record("abs", [Call(WAVE), Call(WIDE_WAVE), Call([-1, 2])]),
    Record("math.divide_no_nan", [Call(ints(2), [0, 4]), Call(floats(2), [1e-45, 0])]),
    Record("math.reciprocal_no_nan", [Call(extremes())]),
    Record("scalar_mul", [Call(2, floats(3)), Call(floats(), floats(3))], bad=[Call(floats(3), floats(3))]),
    Record("clip_by_value", [Call(floats(2, 3), -1, floats(3, low=0))], bad=[Call([1.0], [0.0, 0.5], 2.0)]),
    Record(
        "math.polyval",
        [Call([1.0, floats(3), 2.0], floats(2, 3)), Call([], ints(2)), Call([floats()], floats(2))],
        bad=[Call(floats(2), 1.0)],
    ),
    Record("math.l2_normalize", [Call(floats(2, 3), 1), Call(WAVE), Call([0.0, 0.0]), Call(floats(2, 3), dim=0)]),
    Record(
        "clip_by_norm",
        [
            Call(floats(4, 3), 2.0, [1]),
            Call(floats(4), 9.0),
            Call(array([0, 0]), 1.0),
            Call(floats(3), np.inf),
            Call(floats(3), floats(low=0.1, high=0.5)),
        ],
    ),
    Record(
        "clip_by_global_norm",
        [Call([floats(4), None, floats(2, 2)], limit) for limit in (1.0, 99.0)]
        + [Call([array([np.inf, 1])], 1.0), Call([floats(2)], 1.0, array(4))],
        bad=[Call(floats(2), 1.0)],
    ),
]

FUNCTIONS = [
    unary("Exp", Call(array([-200, -80, 88.5, 89, 1e30]))),
    *(unary(name) for name in ["Expm1", "Tanh", "Sigmoid", "Atan", "Asinh"]),
    *(unary(name, Call(array([np.nan, 1e3, 1e6, -3e9]))) for name in ["Sin", "Cos"]),
    *(unary(name, Call(array([np.nan, 89.0, -89.0, 90.0]))) for name in ["Sinh", "Cosh"]),
    *(unary(name, low=-0.9, high=0.9) for name in ["Tan", "Asin", "Acos", "Atanh", "Log1p"]),
    unary("Log", low=0.1),
    unary("Acosh", low=1.1),
    *(unary(name, Call(np.resize(extremes(), 600)), complex=False) for name in ["Erf", "Erfc", "math.log_sigmoid"]),
]

LOGIC = [
    equality("Equal"),
    equality("NotEqual"),
    *(binary(name, dtypes=REAL) for name in ["Less", "LessEqual", "Greater", "GreaterEqual"]),
    *(unary(name, complex=False) for name in ["IsNan", "IsInf", "IsFinite"]),
    Record(
        "ApproximateEqual",
        [Call(floats(9), floats(9, seed=1), tolerance=1.0), Call(extremes(), extremes())],
        bad=[Call(floats(2), floats(1))],
    ),
    *(
        Record(name, [TRUTH, Call(bools(), bools(0))], bad=[Call(floats(2), floats(2))])
        for name in ["LogicalAnd", "LogicalOr", "math.logical_xor"]
    ),
    Record("LogicalNot", [Call(bools(2, 3)), Call(bools())], bad=[Call(ints(2))]),
    *(bitwise(name) for name in ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"]),
    *(
        Record(name, [Call(extremes(dtype)) for dtype in INTEGERS] + [Call(ints(high=9999))], bad=[Call(floats(2))])
        for name in ["Invert", "PopulationCount"]
    ),
    Record(
        "SelectV2",
        [
            Call(bools(4, 1), floats(3), floats(2, 1, 1)),
            Call(bools(), floats(2), floats()),
            Call(bools(10), extremes(), extremes()[::-1]),
            Call(bools(3), strings(["a", "b", "c"]), strings("")),
            Call(bools(0), ints(0), ints(1)),
        ],
        bad=[Call(bools(2), floats(3), floats(3)), Call(ints(2), floats(2), floats(2))],
    ),
    Record(
        "Select",
        [Call(bools(*shape), floats(3, 3), floats(3, 3, seed=1)) for shape in [(3, 3), (3,), ()]]
        + [Call(bools(3), strings(["a", "b", "c"]), strings(["", "e", "f"])), Call(bools(0), ints(0, 2), ints(0, 2))],
        bad=[Call(bools(3), floats(2, 3), floats(2, 3)), Call(bools(2), floats(2), floats())],
    ),
]

FLOAT8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
NEAR_FLOAT8_LIMITS = array([0.3, -1.0625, 1.1875, 3e-3, 1e-5, 464, 465, 6e4, 7e4, -np.inf, np.nan])
CASTS = [
    Record(
        "Cast",
        [
            Call(floats(6, low=0, high=100).astype(source), DstT=target)
            for source in ["float32", "int32", "bool"]
            for target in CASTABLE
        ]
        + [
            Call(extremes(source), DstT=target)
            for source in ["int8", "int64", "uint64"]
            for target in ["uint8", "int32", "float32", "bool"]
        ]
        + [
            Call(extremes(source), DstT=target)
            for source in ["float64", *HALVES]
            for target in ["float32", "float16", "bfloat16", "bool"]
        ]
        + [Call(NOT_INTEGERS, DstT="int32"), Call(NOT_INTEGERS, DstT="int64"), Call(floats(9, low=-99), DstT="int8")]
        + [Call(WAVE, DstT="float32"), Call(floats(2), DstT="complex128"), Call(floats(), DstT="int32")]
        + [Call(array([np.nan, 1.999, -1.999, 7e4]), DstT=target, Truncate=True) for target in HALVES]
        + [Call(NEAR_FLOAT8_LIMITS, DstT=target, Truncate=cut) for target in FLOAT8 for cut in (False, True)]
        + [Call(np.arange(256, dtype="uint8").view(source), DstT="float32") for source in FLOAT8],
        bad=[Call(strings(["1"]), DstT="float32")],
        gradient=False,  # Finite differences cannot see through rounding. The record of `cast` checks it.
    ),
    Record(
        "cast", [Call(floats(3), "float64"), Call(WAVE, "float64"), Call(floats(2), "complex128"), Call(0.1, "float64")]
    ),
    Record(
        "saturate_cast",
        [Call(floats(9, low=-400, high=400), "uint8"), Call(extremes("int64"), "int8"), Call(extremes("uint8"), "int8")]
        + [Call(array([1e9, -1e9, np.inf]), "float16"), Call(array([3e9, -3e9]), "int32"), Call(ints(3), "float32")],
        gradient=False,
    ),
    Record(
        "Bitcast",
        [Call(floats(2, 3), type=dtype) for dtype in ["int32", "uint8", "float32"]]
        + [Call(ints(3, 4, dtype="uint8"), type="int32"), Call(floats(), type="uint32"), Call(ints(2), type="int64")]
        + [Call(floats(0), type="int16"), Call(WAVE, type="float32")],
        bad=[Call(ints(3), type="int64"), Call(ints(), type="int64")],
    ),
    Record(
        "Complex",
        [
            Call(floats(2, 1), floats(3)),
            Call(floats(dtype="float64"), floats(2, dtype="float64"), Tout="complex128"),
            crossed(),
        ],
        bad=[Call(floats(2), floats(2), Tout="complex128")],
        gradient=False,  # `Tout` does not follow the inputs to float64. The records of the functions check these.
    ),
    *(
        Record(name, [Call(WAVE), Call(WIDE_WAVE, Tout="float64")], bad=[Call(floats(2)), Call(WIDE_WAVE)])
        for name in ["Real", "Imag", "Angle", "ComplexAbs"]
    ),
    Record("Conj", [Call(WAVE), Call(WIDE_WAVE)]),
    Record("complex", [Call(floats(2, 1), floats(3)), Call(floats(2), 0.0)], bad=[Call(ints(2), ints(2))]),
    *(Record(f"math.{name}", [Call(WAVE), Call([-1.0, 2.0])]) for name in ["real", "imag", "angle"]),
    Record("math.conj", [Call(WAVE), Call(ints(2))], bad=[Call(bools(2)), Call(strings(["a"]))]),
]

OPERATORS = [
    mixed("add", ON_INTEGERS, Call(strings(["a"]), "b"), Call("b", strings(["a"])), Call(ints(2, dtype="uint8"), 300)),
    mixed("mul", ON_INTEGERS, TRUTH, Call(floats(2, dtype="float16"), 0.1), Call(WAVE, 1j)),
    *(mixed(name, ON_INTEGERS) for name in ["sub", "truediv", "mod", "pow"]),
    *(operation(name, Call(floats(5), 0.5), Call(1, floats(5)), ON_INTEGERS) for name in ["lt", "le", "gt", "ge"]),
    operation("floordiv", ON_INTEGERS, Call(7, ints(3, low=1)), bad=[Call(ints(2), 0), Call(ints(2), 2.5)]),
    *(
        operation(name, ON_INTEGERS, Call(1, ints(9, high=3)), TRUTH, Call(strings(["a", "b"]), "a"))
        for name in ["eq", "ne"]
    ),
    *(operation(name, ON_INTEGERS, TRUTH, Call(True, bools(4))) for name in ["and_", "or_", "xor"]),
    operation("invert", Call(ints(3)), Call(bools(3)), bad=[Call(floats(2))]),
    operation("neg", Call(floats(3))),
    operation("abs", Call(floats(3)), Call(WAVE)),
    operation("matmul", Call(floats(2, 3), floats(3, 2)), Call([[1.0, 2.0]], floats(2, 2))),
]

RECORDS = ARITHMETIC + FUNCTIONS + LOGIC + CASTS + OPERATORS
