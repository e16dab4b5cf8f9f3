import numpy as np
from harness import Call, Record, bools, extremes, floats, ints, strings

NO_AXES = np.zeros(0, "int32")
GAPS = np.array([[np.nan, 1, 2], [1, np.nan, 0], [np.nan] * 3, [-np.inf] * 3, [np.inf, -np.inf, 3]], "float32")
ZEROS = np.array([[1.5, 0, 4, -2], [0, 2, 0, 3], [1, 2, 3, 0]], "float32")


def array(values, dtype="int32"):
    return np.array(values, dtype)


def reduction(
    name, *more, make=floats, dtypes=("float64", "float16", "bfloat16", "complex64"), integers=("int8", "int64")
):
    calls = [
        Call(make(2, 3, 4), [0, -1]),
        Call(make(2, 3, 4), 1, keep_dims=True),
        Call(make(2, 3, 4), array([2, 1], "int64")),
        Call(make(3, 40), [0, 1]),
        Call(make(2, 3), NO_AXES),
        Call(make(), NO_AXES),
        Call(make(0, 3), 0),
        Call(make(0, 3), 1),
    ]
    if make is floats:
        calls += [Call(GAPS, 0), Call(GAPS, 1), Call(ints(0, 2), 0)]
        calls += [Call(floats(3, 4, dtype=dtype), 1) for dtype in dtypes]
        calls += [Call(extremes(dtype).reshape(3, 2), 1) for dtype in integers]
    return Record(name, calls + list(more), bad=[Call(make(2, 3), 2), Call(make(2, 3), [0, -2]), Call(make(), 0)])


def public(name, *more, make=floats):
    x = make(2, 3, 4)
    calls = [Call(x), Call(x, -1), Call(x, [0, 2], True), Call(x, []), Call(x, array(1)), Call(make()), *more]
    return Record(name, calls, bad=[Call(x, 3), Call(x, [1, 1]), Call(make(), 0), Call(x, 0.5)])


def position(name):
    calls = [Call(floats(2, 3, 4), axis) for axis in (0, -1, array(1, "int64"))]
    calls += [Call(ints(3, 40, high=4), 1, output_type="int32"), Call(GAPS, 0), Call(GAPS, 1), Call(floats(0, 2), 1)]
    calls += [Call(extremes(dtype), 0) for dtype in ("uint8", "int64", "float16")] + [Call(bools(4, 3), 1)]
    return Record(name, calls, bad=[Call(floats(0, 2), 0), Call(floats(), 0), Call(floats(2, 2), [0, 1])])


def scan(name, *more):
    flags = [{"exclusive": exclusive, "reverse": reverse} for exclusive in (False, True) for reverse in (False, True)]
    calls = [Call(x, axis, **options) for options in flags for x, axis in [(floats(2, 4, 3), -2), (ZEROS, 1)]]
    calls += [Call(floats(0, 2), 0, exclusive=True), Call(floats(5, dtype="float16"), array(0, "int64")), *more]
    return Record(name, calls, bad=[Call(floats(2), 1), Call(floats(), 0), Call(floats(2), [0])])


def unsorted(name, *more):
    calls = [
        Call(floats(5, 2), array([1, 0, -1, 0, 1]), 2),
        Call(floats(2, 3, 2), ints(2, 3, high=3, dtype="int64"), array(3)),
        Call(floats(3), array(0), 1),
        Call(floats(0, 2), ints(0), 2),
        Call(floats(4, dtype="float16"), array([1, 1, 0, 1]), 3),
        Call(GAPS, array([0, 0, 1, 2, 3]), 4),
    ]
    bad = [Call(floats(2), array([0, 2]), 2), Call(floats(2), array([0]), 2), Call(floats(1), array([0]), -1)]
    return Record(name, calls + list(more), bad)


def in_order(name, *more):
    calls = [
        Call(floats(5, 2), array([1, 1, 3, 4, 4])),
        Call(floats(3), array([0, 1, 2], "int64")),
        Call(floats(0, 2), ints(0)),
        Call(ints(4, 2, low=-9), array([0, 0, 0, 2])),
        Call(floats(3, 2, 2, dtype="float16"), array([0, 0, 0])),
    ]
    bad = [Call(floats(2), array(ids)) for ids in ([1, 0], [-1, 0], [0], [[0, 0]])] + [Call(floats(), array([0]))]
    return Record(name, calls + list(more), bad)


def counted(kind, *rows):
    """TensorFlow has no CPU kernel for these."""
    call = Call(array([2, 3, 4]), array([0, 0, 2]), 4).gives(array(rows))
    return Record(
        f"Segment{kind}V2", [call], bad=[Call(floats(2), array([0, 2]), 2), Call(floats(2, 2), ints(2, 2), 99)]
    )


def sparse(kind):
    table, indices, ids = floats(5, 3), array([4, 0, 0, 2, 4, 1]), array([0, 0, 0, 2, 3, 3])
    inputs = [
        (table, indices, ids),
        (floats(5, 2, 2, dtype="float64"), indices.astype("int64"), ids.astype("int64")),
        (floats(5, dtype="float16"), indices[:4], array([0, 1, 2, 3])),
        (floats(5, 16), ints(99, high=5), np.sort(ints(99, high=40))),
        (table, ints(0), ints(0)),
    ]
    bad = [(table, indices + 1, ids), (table, indices, ids[::-1]), (table, indices, ids[1:]), (table, indices - 1, ids)]
    grads = [Call(floats(4, 3), indices, ids, 6), Call(floats(4), array([1]), array([2]), 2)]
    name = f"SparseSegment{kind}"
    return [
        Record(
            name, [Call(*args) for args in inputs] + [Call(*inputs[0], sparse_gradient=True)], [Call(*a) for a in bad]
        ),
        Record(f"{name}WithNumSegments", [Call(*args, 41) for args in inputs], [Call(table, indices, ids, 3)]),
        Record(f"{name}Grad", grads, [Call(floats(4, 3), indices, ids, 4), Call(floats(3, 3), indices, ids, 6)]),
        Record(f"{name}GradV2", grads, [Call(floats(3, 3), indices, ids, 6)]),
    ]


REAL = ("float64", "float16", "bfloat16")
LIMIT = 2**31 - 1
NO_WEIGHTS = floats(0)
PLACES = array([[0, 0], [0, 2], [2, 1], [2, 2]], "int64")

RECORDS = [
    reduction("Sum", Call(floats(3000, 2), 0)),
    reduction("Mean", Call(array([[-7, 2], [2**31 - 1] * 2]), 1), integers=["int8", "uint8"]),
    reduction("Prod", Call(ZEROS, 1), Call(ZEROS, [0, 1])),
    reduction("Max", dtypes=REAL),
    reduction("Min", dtypes=REAL),
    reduction("EuclideanNorm", Call(ints(3, 4), 1), integers=()),
    reduction("All", Call(array([[1, 1], [1, 0]], "bool"), 1), make=bools),
    reduction("Any", Call(array([[0, 0], [1, 0]], "bool"), 1), make=bools),
    *(
        public(f"reduce_{name}", Call(ints(3, 4, dtype="int8", high=99), 1))
        for name in ["sum", "mean", "prod", "max", "min"]
    ),
    *(public(f"reduce_{name}", make=bools) for name in ["all", "any"]),
    public("reduce_logsumexp", Call(GAPS, 1), Call(floats(2, 3, low=800, high=900), 0), Call(floats(0, 2), 0)),
    public("math.reduce_euclidean_norm"),
    public("math.reduce_variance", Call(floats(3, 4, dtype="complex64"), 1)),
    Record("math.reduce_std", [Call(floats(3, 4)), Call(floats(3, 4), 0, True)], bad=[Call(ints(3))]),
    public("math.count_nonzero", Call(strings(["", "a", " "])), Call(bools(5), dtype="float32"), make=ints),
    Record("math.zero_fraction", [Call(ints(4, 5, high=3)), Call(floats(0))]),
    position("ArgMax"),
    position("ArgMin"),
    Record("argmax", [Call(floats(3, 4)), Call(floats(3, 4), -1, "int32"), Call([1, 5, 5])]),
    scan("Cumsum", Call(extremes("int8"), 0), Call(GAPS, 1), Call(floats(3, dtype="complex64"), 0)),
    scan("Cumprod", Call(extremes("int8"), 0), Call(GAPS, 1), Call(floats(3, dtype="complex64"), 0)),
    scan("CumulativeLogsumexp", Call(array([-np.inf, -np.inf, 900, 900], "float32"), 0)),
    Record("cumsum", [Call(floats(3, 2)), Call([1, 2, 3], 0, True, True)]),
    unsorted(
        "UnsortedSegmentSum", Call(extremes("int8"), array([0, 0, 1, 1, 2, 2]), 3), Call(floats(2000), ints(2000), 10)
    ),
    unsorted("UnsortedSegmentProd", Call(ZEROS, array([0, 0, 1]), 3)),
    unsorted("UnsortedSegmentMax", Call(ints(3), array([0, 0, 2]), 3)),
    unsorted("UnsortedSegmentMin", Call(ints(3), array([0, 0, 2]), 3)),
    unsorted("math.unsorted_segment_mean"),
    unsorted("math.unsorted_segment_sqrt_n"),
    *(in_order(f"Segment{kind}") for kind in ["Sum", "Mean", "Max", "Min"]),
    in_order("SegmentProd", Call(ZEROS, array([0, 0, 1]))),
    counted("Sum", 5, 0, 4, 0),
    counted("Prod", 6, 1, 4, 1),
    counted("Max", 3, ~LIMIT, 4, ~LIMIT),
    counted("Min", 2, LIMIT, 4, LIMIT),
    *sparse("Sum"),
    *sparse("Mean"),
    *sparse("SqrtN"),
    Record(
        "Bincount",
        [Call(ints(3, 4), 7, NO_WEIGHTS), Call(ints(9), array(12), floats(9)), Call(ints(0), 2, ints(0))],
        bad=[Call([-1], 2, NO_WEIGHTS), Call(ints(3), -1, NO_WEIGHTS), Call(ints(3), 9, floats(2))],
    ),
    Record(
        "DenseBincount",
        [
            Call(ints(3, 9), 7, floats(3, 9)),
            Call(ints(20, dtype="int64"), 12, ints(0)),
            Call(ints(2, 9), 5, NO_WEIGHTS, binary_output=True),
        ],
        bad=[Call(ints(2, 2, 2), 2, NO_WEIGHTS)],
    ),
    Record(
        "SparseBincount",
        [
            Call(PLACES, ints(4, high=3), [3, 3], 2, floats(4)),
            Call(PLACES[:, 1:], ints(4), [3], 9, ints(0), binary_output=True),
        ],
        bad=[Call(PLACES, ints(4), [2, 3], 9, NO_WEIGHTS), Call(PLACES, ints(3), [3, 3], 9, NO_WEIGHTS)],
    ),
    Record(
        "RaggedBincount",
        [Call([0, 3, 3, 5], ints(5, high=4), 3, floats(5)), Call([0, 5], ints(5), 9, ints(0), binary_output=True)],
        bad=[Call([0, 3], ints(5), 3, NO_WEIGHTS), Call([0, 6, 5], ints(5), 3, NO_WEIGHTS)],
    ),
    Record(
        "math.bincount",
        [Call([1, 1, 4]), Call(ints(2, 5), axis=-1, minlength=12), Call(ints(9), floats(9), maxlength=4), Call(ints(0))]
        + [Call(ints(3, 3), binary_output=True, dtype="float32")],
        bad=[Call([-1]), Call(ints(2, 2), axis=1), Call(ints(2), floats(2), binary_output=True)],
        gradient=False,
    ),
    Record(
        "Bucketize",
        [
            Call(x, boundaries=[-1.0, 0.0, 0.0, 0.1, 5.0])
            for x in (floats(3, 4), extremes(), ints(9), np.array(0.1), floats(0))
        ]
        + [Call(floats(2), boundaries=[])],
        bad=[Call(floats(2), boundaries=[1.0, 0.0])],
    ),
    Record(
        "HistogramFixedWidth",
        [
            Call(floats(9, 9), [-1.0, 1.5], 5),
            Call(ints(40), [2, 8], array(4), dtype="int64"),
            Call(extremes()[1:], [0.0, 1.0], 3),
        ],
        bad=[Call(floats(2), [1.0, 1.0], 2), Call(floats(2), [0.0, 1.0], 0), Call(extremes(), [0.0, 1.0], 2)],
    ),
    Record("histogram_fixed_width", [Call(floats(40), [-1.0, 1.0])], gradient=False),
    Record(
        "histogram_fixed_width_bins",
        [Call(floats(4, 5), [-1.0, 1.5], 5)],
        bad=[Call(floats(2), [1.0, 0.0])],
    ),
    Record(
        "math.confusion_matrix",
        [Call(ints(20, high=3), ints(20, high=4)), Call([0, 1], ints(2, 1, high=3), 5, floats(2), "float64")],
        bad=[Call([0, -1], ints(2)), Call([0, 3], [0, 0], 3), Call(ints(2), ints(3))],
    ),
]
