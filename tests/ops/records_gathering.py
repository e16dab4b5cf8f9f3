import numpy as np
from harness import Call, Record, bools, floats, ints, strings

X, TEXT = floats(4, 3, 5), strings([b"a", b"b", b"c"])
PAIRS = np.array([[3, 0], [1, 2], [3, 0]], np.int32)
STRAY = np.array([[0, 3], [1, 2], [-1, 0]], np.int32)
IGNORE = {"bad_indices_policy": "IGNORE"}
SCATTERS = [
    Call(X, PAIRS, floats(3, 5)),
    Call(floats(4), np.array([[[1], [3]]], np.int64), floats(1, 2)),
    Call(ints(4, 3), PAIRS, ints(3)),
    Call(X, PAIRS[:0], floats(0, 5)),
    Call(X, STRAY, floats(3, 5), **IGNORE),
]
BAD_SCATTERS = [Call(X, STRAY, floats(3, 5)), Call(X, PAIRS, floats(3, 4)), Call(floats(4), PAIRS, floats(3))]
ROWS = [Call(floats(4, 2), [3, 0], floats(2, 2)), Call(ints(3), [-1], ints(1))]

RECORDS = [
    Record(
        "GatherV2",
        [
            Call(X, ints(2, 3, high=4), 0),
            Call(X, ints(4, 2, high=5), 2, batch_dims=1),
            Call(X, ints(4, high=5), 2, batch_dims=1),
            Call(X, ints(4, 3, 2, high=5, dtype="int64"), -1, batch_dims=-1),
            Call(X, ints(4, 2, 2, high=3), 1, batch_dims=1),
            Call(X, ints(6, high=3, dtype="int16"), -2),
            Call(X, 2, 1),
            Call(X, 3, 0),
            Call(X, ints(0), 0),
            Call(floats(0, 2), ints(0, 3), 1, batch_dims=1),
            Call(TEXT, 1, 0),
            Call(TEXT, ints(40, high=3), 0),
        ],
        bad=[
            Call(X, np.array([4]), 0),
            Call(X, np.array([0, -1]), 0),
            Call(X, ints(40, low=-1, high=3), 0),
            Call(X, [0], 3),
            Call(floats(), 0, 0),
            Call(X, ints(3, 2, high=3), 1, batch_dims=1),
            Call(X, ints(4, 2, high=3), 0, batch_dims=1),
            Call(floats(0), np.array([0]), 0),
            Call(X, [0.0], 0),
        ],
    ),
    Record("Gather", [Call(X, [3, 3, 0]), Call(TEXT, 2, validate_indices=False)]),
    Record(
        "gather",
        [
            Call(X, [1, 0]),
            Call(X, ints(4, 2, high=3), batch_dims=1),
            Call([1, 2, 3], [[2]], axis=-1),
            Call(X, ints(4, 3, 2, high=5), batch_dims=-1),
        ],
    ),
    Record(
        "GatherNd",
        [
            Call(X, PAIRS),
            Call(X, [1, 2, 3]),
            Call(X, ints(2, 2, 1, high=4, dtype="int64")),
            Call(X, ints(2, 0)),
            Call(X, PAIRS[:0]),
            Call(TEXT, [2]),
            Call(X, STRAY, **IGNORE),
        ],
        bad=[Call(X, STRAY[:1]), Call(X, STRAY[2:]), Call(TEXT, PAIRS), Call(X, 0)],
    ),
    Record(
        "gather_nd",
        [Call(X, ints(4, 2, 1, high=3), 1), Call(X, ints(4, 3, 1, high=5, dtype="int64"), 2)],
        bad=[Call(X, PAIRS, 2)],
    ),
    Record(
        "ScatterNd",
        [
            Call(PAIRS, floats(3, 5), [4, 3, 5]),
            Call(PAIRS.astype(np.int64), ints(3), np.array([4, 3])),
            Call(PAIRS, bools(3), [4, 3]),
            Call(PAIRS[:0], floats(0), [0, 2]),
            Call(STRAY, floats(3), [4, 3], **IGNORE),
            Call([[1]], TEXT[:1], [2]),
        ],
        bad=[
            Call(STRAY[:1], floats(1), [4, 3]),
            Call(STRAY[2:], floats(1), [4, 3]),
            Call(PAIRS, floats(2), [4, 3]),
            Call(PAIRS, floats(3), [4, -3]),
        ],
    ),
    Record(
        "TensorScatterUpdate",
        [*SCATTERS, Call(TEXT, [[2]], TEXT[:1]), Call(bools(3), [[0]], bools(1))],
        bad=BAD_SCATTERS,
    ),
    *(Record(f"TensorScatter{name}", SCATTERS, bad=BAD_SCATTERS) for name in ("Add", "Sub", "Max", "Min")),
    Record("ScatterNdNonAliasingAdd", SCATTERS[:3]),
    *(Record(f"Inplace{name}", ROWS) for name in ("Update", "Add", "Sub")),
    Record("DeepCopy", [Call(X), Call(TEXT)]),
    Record(
        "boolean_mask",
        [Call(X, bools(4)), Call(X, bools(3, 5), 1), Call(TEXT, [False] * 3), Call(floats(0, 2), bools(0, 2))],
        bad=[Call(X, True), Call([1, 2, 3], [True])],
    ),
    Record(
        "DynamicPartition",
        [
            Call(X, ints(4, 3, high=2), num_partitions=3),
            Call(floats(2), 1, num_partitions=2),
            Call(TEXT, [1, 0, 1], num_partitions=2),
            Call(floats(0, 2), ints(0), num_partitions=2),
        ],
        bad=[Call(TEXT, [0, 1, 2], num_partitions=2), Call(TEXT, [0, 1], num_partitions=2)],
    ),
    Record(
        "DynamicStitch",
        [
            Call([[0, 2], np.array([[1], [2]], np.int32)], [floats(2, 3), floats(2, 1, 3)]),
            Call([1, 0], [floats(), floats(seed=1)]),
            Call([[2, 0, 1]], [TEXT]),
            Call([ints(0)], [floats(0, 2)]),
        ],
        bad=[Call([[-1]], [floats(1)]), Call([[0], [1]], [floats(1, 2), floats(1, 3)]), Call([[0, 1]], [floats(3)])],
    ),
    Record("ParallelDynamicStitch", [Call([[1], [0, 2]], [floats(1, 2), floats(2, 2)])]),
]
