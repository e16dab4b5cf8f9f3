import numpy as np
from harness import Call, Record, bools, floats, strings

X, TEXT = floats(4, 3, 5), strings([b"a", b"b", b"c"])
ONE, BACK, LONG = np.array(1, np.int32), np.array(-2, np.int32), np.array(-2, np.int64)
S = np.s_


def bounds(*vectors, dtype="int32"):
    return [np.array(vector, dtype) for vector in vectors]


def indexed(tf, x, key):
    return x[key]


def between(tf, x, start, stop):
    return x[start:stop], x[..., start::2], x[stop::-1, start]


RECORDS = [
    Record(
        "StridedSlice",
        [
            Call(X, [1, 0], [3, 9], [1, 2]),
            Call(X, *bounds([-1, 5], [0, -9], [-2, -1], dtype="int64")),
            Call(X, [0, 0, 1], [0, 0, 0], [1, 1, -1], ellipsis_mask=1, new_axis_mask=2, end_mask=4),
            Call(X, [-1, 2], [0, 1], [1, 1], shrink_axis_mask=1, begin_mask=2),
            Call(X, [3], [1], [1]),
            Call(X, [9, -9], [-9, 9], [-3, 3]),
            Call(X, *bounds([1], [3], [1], dtype="int16")),
            Call(TEXT, [1], [2], [1], shrink_axis_mask=1),
            Call(floats(), [0], [0], [1], new_axis_mask=1),
            Call(floats(0, 2), [1], [0], [-1], end_mask=1),
        ],
        bad=[
            Call(X, [0], [1], [0]),
            Call(X, [4], [5], [1], shrink_axis_mask=1),
            Call(X, [-5], [0], [1], shrink_axis_mask=1),
            Call(TEXT, [0, 0], [1, 1], [1, 1]),
            Call(X, [0, 0], [1], [1]),
            Call(X, [0, 0], [0, 0], [1, 1], ellipsis_mask=3),
        ],
    ),
    Record(
        "StridedSliceGrad",
        [
            Call([4, 5], [1, 4], [4, 0], [2, -3], floats(2, 2)),
            Call(*bounds([2, 3], [0, 1], [0, 2], [1, 1]), floats(1, 3), new_axis_mask=1, shrink_axis_mask=2),
            Call([3], [2], [2], [1], floats(0)),
        ],
        bad=[Call([4], [0], [2], [1], floats(3)), Call([-1], [0], [0], [1], floats(0))],
    ),
    Record(
        "TensorStridedSliceUpdate",
        [
            Call(X, [1, 2], [3, 0], [1, -1], floats(2, 2, 5)),
            Call(X, [1], [2], [1], floats(5), shrink_axis_mask=1),
            Call(TEXT, [1], [3], [1], TEXT[:2]),
        ],
        bad=[Call(X, [1], [3], [1], floats(3, 3, 5))],
    ),
    Record("strided_slice", [Call(X, [1, 1], [3, 2]), Call(X, [0], [0], [-1], 1, 1)]),
    Record(
        "Slice",
        [
            Call(X, [1, 0, 2], [2, -1, 3]),
            Call(X, *bounds([4, 0, 1], [-1, 2, -1], dtype="int64")),
            Call(TEXT, [1], [1]),
            Call(floats(), *bounds([], [])),
        ],
        bad=[
            Call(X, [0, 0], [1, 1]),
            Call(TEXT, [2], [2]),
            Call(TEXT, [-1], [1]),
            Call(TEXT, [4], [-1]),
            Call(TEXT, [0], [-2]),
        ],
    ),
    Record(
        "getitem",
        [
            Call(X, key)
            for key in (
                1,
                S[:, 1:],
                S[..., -1],
                S[None, ::-2, None],
                S[-1, 2, 0],
                S[2:0:-1, ..., : 2**40],
                (),
                np.int64(2),
            )
        ]
        + [Call(X, ONE), Call(X, (LONG, LONG)), Call(TEXT, 0)],
        bad=[
            Call(X, 4),
            Call(X, 1.0),
            Call(X, S[::0]),
            Call(X, (0, 0, 0, 0)),
            Call(X, S[..., 0, ...]),
            Call(X, np.array([0, 1])),
            Call(X, "a"),
        ],
        run=indexed,
    ),
    Record("getitem_mask", [Call(X, bools(4)), Call(X, bools(4, 3))], bad=[Call(X, True)], run=indexed),
    Record("getitem_bounds", [Call(X, ONE, BACK), Call(X, BACK, ONE)], run=between),
]
