import numpy as np
from harness import Call, Record, extremes, floats, ints, strings

ANY = [floats(2, 3), floats(), floats(0, 2), extremes(), extremes("int64"), strings([b"a\0", b""])]

RECORDS = [
    Record("Identity", [Call(x) for x in ANY]),
    Record("StopGradient", [Call(x) for x in ANY]),
    Record("IdentityN", [Call([floats(2), ints(3)]), Call(ANY)]),
    Record("PlaceholderWithDefault", [Call(floats(2, 3), shape=[None, 3])]),
    Record(
        "constant",
        [
            Call(1),
            Call(2**40),
            Call([1, 2.5]),
            Call([]),
            Call("é"),
            Call(1j),
            Call([True]),
            Call(2, "float16", [2, 2]),
            Call([np.float64(1), 2.0]),
            Call(range(6), shape=[2, 3]),
            Call([[b"a\0"], ["b"]]),
        ],
        bad=[
            Call(1.5, "int32"),
            Call([[1], [2, 3]]),
            Call(None),
            Call(["a", 1]),
            Call([1, 2], shape=[3]),
            Call(1, "string"),
        ],
    ),
]

TESTED_ELSEWHERE = dict.fromkeys(["Const", "Placeholder", "NoOp"], "ops/test_ops.py")
