import numpy as np
from harness import Call, Record, extremes, floats, ints, strings


def passes(name, calls, bad):
    """A check has no output, so this returns its first argument after it."""

    def run(tf, first, *args, **kwargs):
        (getattr(tf.debugging, name))(first, *args, **kwargs)
        return tf.identity(first)

    return Record(name if name == "Assert" else f"debugging.{name}", calls, bad, gradient=False, run=run)


def shapes(tf, x, y, first, second):
    tf.debugging.assert_shapes([(x, first), (y, second)])
    return tf.identity(x)


X = floats(2, 3, low=0.5)
NOT_FINITE = [Call(np.array([1, value], "float32"), message="bad") for value in (np.nan, np.inf, -np.inf)]

RECORDS = [
    passes(
        "Assert",
        [Call(np.array(True), ["never", X], summarize=2)],
        [Call(np.array(False), ["shown", X]), Call(np.array([True, True]), ["not a scalar"])],
    ),
    *(
        Record(name, [Call(x, message="bad") for x in (X, floats(0), floats(dtype="float16"))], NOT_FINITE)
        for name in ["CheckNumerics", "CheckNumericsV2"]
    ),
    *(
        Record(name, [Call(X), Call(extremes("int64")), Call(floats())], gradient=name != "PreventGradient")
        for name in ["Snapshot", "GuaranteeConst", "DebugGradientIdentity", "PreventGradient"]
    ),
    passes(
        "assert_equal",
        [Call(X, X), Call(floats(0), 1.0), Call(strings(["a"]), "a")],
        [Call(X, 1), Call(strings("a"), "b")],
    ),
    passes("assert_none_equal", [Call(X, 0.0)], [Call(X, X)]),
    passes("assert_less", [Call(X, 3.0)], [Call(X, X)]),
    passes("assert_less_equal", [Call(X, X)], [Call(X, 0.0), Call(extremes(), np.inf)]),
    passes("assert_greater", [Call(X, 0.0)], [Call(X, X)]),
    passes("assert_greater_equal", [Call(X, X)], [Call(X, 3.0)]),
    passes("assert_positive", [Call(X)], [Call(0 * X)]),
    passes("assert_non_negative", [Call(0 * X)], [Call(-X)]),
    passes("assert_negative", [Call(-X)], [Call(0 * X)]),
    passes("assert_non_positive", [Call(0 * X)], [Call(X)]),
    passes("assert_near", [Call(X, X + 3e-7), Call(X, X + 0.1, atol=0.2)], [Call(X, X + 1e-4)]),
    passes(
        "assert_rank",
        [Call(X, 2), Call(X, np.array(2, "int32"))],
        [Call(X, 1), Call(X, np.array(1, "int32")), Call(X, [2])],
    ),
    passes("assert_rank_at_least", [Call(X, 1)], [Call(X, 3)]),
    passes("assert_rank_in", [Call(X, (0, 2))], [Call(X, (1, 3))]),
    passes("assert_scalar", [Call(floats())], [Call(X)]),
    passes("assert_type", [Call(X, "float32")], [Call(X, "int32")]),
    passes("assert_integer", [Call(ints(2))], [Call(X)]),
    Record(
        "debugging.assert_shapes",
        [
            Call(X, floats(3), ("N", "D"), ("D",)),
            Call(X, floats(4, 2, 3), (2, None), (..., 2, ".")),
            Call(X, floats(), None, (1,)),
        ],
        [
            Call(X, floats(2), ("N", "D"), ("D",)),
            Call(X, X, (3, "D"), None),
            Call(X, X, ("N",), None),
            Call(X, X, ("N", ...), None),
        ],
        gradient=False,
        run=shapes,
    ),
    *(
        Record(f"math.{name}", [Call(np.array(x, "int32")) for x in ([1, 2], [[1, 1], [2, 3]], [2, 1], [], 1)])
        for name in ["is_non_decreasing", "is_strictly_increasing"]
    ),
]
