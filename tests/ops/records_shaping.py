"""Shapes, creation, joining and padding."""

import numpy as np
from harness import Call, Record, bools, extremes, floats, ints, strings

X, TEXT, EMPTY = floats(2, 3, 4), strings([[b"a", b""], [b"c\0", b"d"]]), floats(0, 3)
ANY = [X, floats(), EMPTY, TEXT, bools(3), extremes(), extremes("int64"), floats(2, dtype="complex64")]
HALVES = [floats(2, 3, dtype="float16"), floats(2, 3, dtype="bfloat16")]
PADS = [[1, 0], [0, 0], [2, 3]]


def vector(*items, dtype="int32"):
    return np.array(items, dtype)


def scalar(value, dtype="float32"):
    return np.array(value, dtype)


RECORDS = [
    Record("Shape", [*map(Call, ANY), Call(X, out_type="int64")]),
    Record("ShapeN", [Call([X, floats(), EMPTY]), Call([TEXT], out_type="int64")]),
    Record("Size", [*map(Call, ANY[:4]), Call(X, out_type="int64")]),
    Record("Rank", [*map(Call, ANY[:4])]),
    Record(
        "EnsureShape",
        [Call(X, shape=[None, 3, 4]), Call(X, shape=None)],
        bad=[Call(X, shape=[None, 4, 4]), Call(X, shape=[2])],
    ),
    Record(
        "BroadcastArgs",
        [
            Call(vector(2, 1, 3), vector(5, 1)),
            Call(vector(), vector(0)),
            Call([1], [4, 1]),
            Call(vector(1, dtype="int64"), vector(7, dtype="int64")),
        ],
        bad=[Call(vector(2), vector(3))],
    ),
    Record(
        "Reshape",
        [
            Call(X, [4, -1]),
            Call(X, vector(-1, 2, dtype="int64")),
            Call(floats(1), vector()),
            Call(floats(), [1, 1]),
            Call(TEXT, [-1]),
            Call(EMPTY, [-1, 6]),
            Call(floats(0, 2, 3), [0, -1]),
            Call(EMPTY, [5, 0]),
        ],
        bad=[Call(X, [5, -1]), Call(X, [-1, -1]), Call(X, [-2, 12]), Call(X, [23]), Call(X, [0, -1]), Call(X, [[24]])],
    ),
    Record(
        "reshape",
        [
            Call(X, (6, -1)),
            Call(X, vector(24)),
            Call(floats(1), []),
            Call([1, 2], [2, 1]),
            Call(floats(0, 2, 3), [0, -1]),
        ],
        bad=[Call(X, [-2, 12]), Call(X, [2.0, 12.0]), Call(X, [None, 4])],
    ),
    Record(
        "ExpandDims",
        [Call(X, 0), Call(X, -1), Call(X, -3), Call(floats(), 0), Call(TEXT, vector(1))],
        bad=[Call(X, 4), Call(X, -5), Call(X, [0, 1])],
    ),
    Record(
        "expand_dims", [Call(X, 3), Call(X, -1), Call(X, -2), Call(strings(b"a"), 0)], bad=[Call(X, 4), Call(X, None)]
    ),
    Record(
        "Squeeze",
        [Call(floats(1, 3, 1)), Call(floats(1, 3, 1), axis=[-1]), Call(floats(1, 1), axis=[0, 1]), Call(floats(1, 0))],
        bad=[Call(X, axis=[0]), Call(X, axis=[3])],
    ),
    Record("squeeze", [Call(floats(1, 3, 1), 0), Call(floats(1, 3, 1), [0, -1]), Call([[1]])]),
    Record(
        "Transpose",
        [
            Call(X, [2, 0, 1]),
            Call(X, vector(0, 2, 1, dtype="int64")),
            Call(TEXT, [1, 0]),
            Call(EMPTY, [1, 0]),
            Call(floats(), vector()),
        ],
        bad=[Call(X, [0, 1]), Call(X, [0, 1, 1]), Call(X, [0, 1, 3])],
    ),
    Record("ConjugateTranspose", [Call(floats(2, 3, dtype="complex64"), [1, 0]), Call(X, [1, 0, 2])]),
    Record(
        "transpose",
        [Call(X), Call(X, (1, 2, 0)), Call(floats(2, 3, dtype="complex128"), conjugate=True)],
        bad=[Call(X, [0, 0, 1])],
    ),
    Record(
        "BroadcastTo",
        [
            Call(floats(3, 1), [2, 3, 4]),
            Call(floats(), vector(2, 2)),
            Call(floats(1, 3), [0, 3]),
            Call(TEXT, [2, 2, 2]),
        ],
        bad=[Call(X, [3, 4]), Call(X, [2, 3, 5]), Call(floats(), [-1])],
    ),
    Record(
        "Tile",
        [
            Call(X, [2, 1, 3]),
            Call(X, vector(1, 2, 1, dtype="int64")),
            Call(X, [0, 1, 2]),
            Call(TEXT, [2, 2]),
            Call(floats(), vector()),
            Call(EMPTY, [2, 2]),
        ],
        bad=[Call(X, [2, 2]), Call(X, [1, 1, -1])],
    ),
    Record("TileGrad", [Call(np.arange(6.0).reshape(1, 6), [1, 3]).gives([[6.0, 9.0]])]),
    Record(
        "ReverseV2",
        [Call(X, [0, -1]), Call(X, vector(1)), Call(X, vector()), Call(TEXT, [1]), Call(EMPTY, [0])],
        bad=[Call(X, [3]), Call(X, [0, -3]), Call(X, 0)],
    ),
    Record("Reverse", [Call(X, [True, False, True])], bad=[Call(X, [True])]),
    Record(
        "Fill",
        [
            Call([2, 3], floats()),
            Call(vector(2, 0), 1),
            Call(vector(), True),
            Call(vector(2, dtype="int64"), strings(b"a")),
        ],
        bad=[Call([-1], 1.0), Call([2], floats(2)), Call([2**40, 2**40], 1.0)],
    ),
    Record(
        "zeros",
        [
            Call([2, 3]),
            Call(2, "int8"),
            Call([], "string"),
            Call(vector(1, 2), "bool"),
            Call([scalar(2, "int32"), 3], "bfloat16"),
        ],
    ),
    Record(
        "ones", [Call((2, 3)), Call([2], "complex64"), Call([0], "bool")], bad=[Call([1], "string"), Call([None, 2])]
    ),
    Record("ZerosLike", [*map(Call, ANY + HALVES)]),
    Record("OnesLike", [Call(x) for x in ANY + HALVES if x is not TEXT]),
    Record("zeros_like", [Call(X, "int32"), Call([1, 2])], gradient=False),
    Record("ones_like", [Call(TEXT, "float64"), Call(1.5)], gradient=False),
    Record("Empty", [Call([2, 3], dtype="float32", init=True)]),
    Record(
        "Range",
        [
            Call(0, 5, 1),
            Call(scalar(7, "int32"), -3, -4),
            Call(3, 3, 1),
            Call(scalar(0.0), 1.0, 0.1),
            Call(scalar(1.0), -1.0, -0.3),
            Call(2**31 - 3, 2**31 - 1, 5),
            Call(scalar(2**40, "int64"), 2**40 + 9, 2),
            Call(scalar(0.5, "float64"), 3.0, 0.5),
        ],
        bad=[Call(0, 5, 0), Call(5, 0, 1), Call(0.0, np.inf, 1.0), Call([0, 1], 5, 1)],
    ),
    Record(
        "range",
        [
            Call(4),
            Call(1, 2.5),
            Call(3, dtype="float64"),
            Call(scalar(3, "int64")),
            Call(scalar(3, "int32"), dtype="float32"),
            Call(5, 0, -2),
        ],
    ),
    Record(
        "OneHot",
        [
            Call(vector(0, -1, 2, 9), 3, floats(), floats(seed=1)),
            Call(ints(2, 3, dtype="int64"), scalar(4, "int32"), 1, 0, axis=0),
            Call(ints(2, 3, dtype="uint8"), 300, True, False, axis=1),
            Call(scalar(1, "int32"), 2, "y", "n"),
            Call(vector(1), 0, 1.0, 0.0),
        ],
        bad=[Call([1], -1, 1.0, 0.0), Call([1], 2, 1.0, 0.0, axis=2), Call([1], 2, [1.0], 0.0)],
    ),
    Record(
        "one_hot",
        [Call([0, 2], 3), Call([0, 2], 3, 5), Call([0], 2, dtype="int8"), Call([1], 2, off_value=-1.0, axis=0)],
        bad=[Call([0], 2, 1.0, 0)],
    ),
    Record(
        "eye",
        [Call(3), Call(2, 4, [2], "int32"), Call(scalar(2, "int32"), dtype="bool"), Call(0), Call(2, batch_shape=[])],
        bad=[Call(2.0), Call(-1)],
    ),
    Record(
        "LinSpace", [Call(floats(), floats(seed=1), 5), Call(0.0, 1.0, scalar(1, "int64"))], bad=[Call(0.0, 1.0, 0)]
    ),
    Record(
        "linspace",
        [
            Call(0.0, 1.0, 7),
            Call(0, 10, 3),
            Call(floats(3), floats(2, 1), 4, axis=-1),
            Call(1.0, 2.0, 1),
            Call(1.0, 2.0, 0),
        ],
    ),
    Record(
        "ConcatV2",
        [
            Call([X, floats(2, 1, 4), floats(2, 2, 4)], 1),
            Call([X, X], -1),
            Call([EMPTY, floats(2, 3)], scalar(0, "int64")),
            Call([TEXT, TEXT], 0),
        ],
        bad=[
            Call([X, floats(2, 2, 3)], 1),
            Call([X, floats(2, 3)], 0),
            Call([X, X], 3),
            Call([floats(), floats()], 0),
            Call([X, ints(2, 3, 4)], 0),
        ],
    ),
    Record(
        "concat",
        [Call([X], 0), Call([[1], vector(2, 3), []], 0), Call((X, X), -2)],
        bad=[Call([], 0), Call([X, X], 3), Call([X, ints(2, 3, 4)], 0)],
    ),
    Record("Concat", [Call(1, [X, floats(2, 1, 4)])]),
    Record(
        "ConcatOffset",
        [Call(1, [vector(2, 3, 4), vector(2, 5, 4), vector(2, 1, 4)]), Call(-1, [[1, 2], [1, 3]])],
        bad=[Call(0, [[1, 2], [1, 3]])],
    ),
    Record("ParallelConcat", [Call([np.ones((1, 2)), np.zeros((1, 2))], shape=[2, 2]).gives([[1.0, 1.0], [0.0, 0.0]])]),
    Record(
        "Pack",
        [Call([X, floats(2, 3, 4, seed=1)], axis=a) for a in (0, 2, -1)]
        + [Call([floats(), floats()]), Call([strings(b"a"), strings(b"b")]), Call([EMPTY], axis=1)],
        bad=[Call([X, EMPTY]), Call([X], axis=4)],
    ),
    Record(
        "stack",
        [Call([1, 2]), Call([[floats(), 1.0], [2, floats(seed=1)]]), Call([[1, 2], [3, 4]], 1), Call(X)],
        bad=[Call([X], 4)],
    ),
    Record(
        "convert_to_tensor",
        [Call([scalar(2, "int64"), -1]), Call((floats(2), [1, 2]))],
        bad=[Call([scalar(2, "int32"), 1.5]), Call([floats(2), floats(3)])],
    ),
    Record(
        "Unpack",
        [Call(X, num=2), Call(X, num=4, axis=-1), Call(TEXT[0], num=2), Call(EMPTY, num=3, axis=1)],
        bad=[Call(X, num=3), Call(floats(), num=1)],
    ),
    Record("unstack", [Call(X, 3, 1), Call([[1, 2]])], bad=[Call(X, axis=3)]),
    Record(
        "Split",
        [Call(2, X, num_split=2), Call(-2, X, num_split=3), Call(0, EMPTY, num_split=2), Call(0, TEXT, num_split=1)],
        bad=[Call(1, X, num_split=2), Call(3, X, num_split=1), Call(0, X, num_split=0)],
    ),
    Record(
        "SplitV",
        [
            Call(X, [1, -1, 0], -1, num_split=3),
            Call(X, vector(-1, 2, dtype="int64"), 1, num_split=2),
            Call(TEXT, [2], 0, num_split=1),
        ],
        bad=[
            Call(X, [1, 2], 2, num_split=2),
            Call(X, [-1, -1], 2, num_split=2),
            Call(X, [5, -1], 2, num_split=2),
            Call(X, [4], 2, num_split=2),
        ],
    ),
    Record("split", [Call(X, 2), Call(X, [1, 2], 1), Call(X, vector(3, 1), -1, 2)], bad=[Call(X, scalar(2, "int32"))]),
    Record(
        "Pad",
        [
            Call(X, PADS),
            Call(X, np.array(PADS)),
            Call(EMPTY, [[1, 1], [0, 1]]),
            Call(TEXT, [[0, 1], [1, 0]]),
            Call(bools(2), [[1, 1]]),
        ],
        bad=[Call(X, PADS[:2]), Call(floats(2), [[-1, 0]]), Call(floats(2), [1, 1])],
    ),
    Record(
        "PadV2",
        [Call(X, PADS, floats()), Call(ints(2), [[1, 2]], -7), Call(TEXT, [[1, 0], [0, 0]], "x")],
        bad=[Call(X, PADS, floats(2))],
    ),
    Record(
        "MirrorPad",
        [
            Call(X, PADS, mode="REFLECT"),
            Call(X, np.array([[2, 2], [0, 1], [4, 0]]), mode="SYMMETRIC"),
            Call(EMPTY, [[0, 0], [1, 2]], mode="SYMMETRIC"),
        ],
        bad=[
            Call(floats(2), [[2, 0]], mode="REFLECT"),
            Call(floats(2), [[0, 3]], mode="SYMMETRIC"),
            Call(X, PADS, mode="WRAP"),
        ],
    ),
    Record(
        "MirrorPadGrad",
        [Call(floats(3, 7), [[1, 0], [2, 2]], mode="REFLECT"), Call(floats(6), np.array([[2, 2]]), mode="SYMMETRIC")],
        bad=[Call(floats(3), [[2, 2]], mode="REFLECT")],
    ),
    Record(
        "pad",
        [Call(X, PADS, "reflect"), Call(X, PADS, constant_values=2), Call(TEXT, [[1, 0], [0, 0]])],
        bad=[Call(X, PADS, "edge")],
    ),
]
