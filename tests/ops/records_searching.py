import numpy as np
from harness import Call, Record, bools, extremes, floats, ints, strings

X, TIED, TEXT = floats(3, 6), ints(2, 9, high=3), strings([b"b", b"a", b"b", b""])
VECTORS = [
    ints(9, high=4),
    ints(300, dtype="int64", high=40),
    TEXT,
    floats(0),
    bools(4),
    np.array([1, np.nan, 0, -0.0, np.nan, 1], np.float32),
]
SLICED = [Call(ints(6, 2, high=2), [0]), Call(ints(2, 7, high=2), [-1], out_idx="int64"), Call(TEXT, ints(0))]
SCORES = np.array([[1, 2, 2, 0], [3, 1, np.nan, 0], [0, 1, 2, 3], [1, 1, 1, 1]], np.float32)
SORTED = np.sort(ints(2, 6))
BOUNDS = [
    Call(SORTED, ints(2, 4, low=-1, high=12)),
    Call(np.sort(X), floats(3, 2), out_type="int64"),
    Call(ints(2, 0), ints(2, 1)),
]
SORTS = [
    Call(X),
    Call(X, 0, "DESCENDING"),
    Call(extremes("int32")[::-1]),
    Call(ints(2, 3, 4, dtype="uint8"), 1),
    Call(floats(2, 0)),
]


def sparse(rows):
    indices = np.array([(i, j) for i, row in enumerate(rows) for j in range(len(row))]).reshape(-1, 2)
    return indices, strings([letter for row in rows for letter in row]), np.array([len(rows), 9])


WORDS = [*sparse(["kitten", "", "ab", "", "flaw"]), *sparse(["sitting", "xy", "", "", "lawn"])]

RECORDS = [
    Record("Where", [Call(x) for x in (bools(7), bools(2, 3, 2), bools(0, 2), extremes(), TIED)]),
    Record("where", [Call(bools(3, 1), X, 0.0), Call([True, False])], bad=[Call(bools(3), X)]),
    Record("Unique", [*map(Call, VECTORS), Call(TEXT, out_idx="int64")], bad=[Call(X)]),
    Record("UniqueWithCounts", [*map(Call, VECTORS)]),
    Record("UniqueV2", SLICED, bad=[Call(X, [2]), Call(X, ints(0))]),
    Record("UniqueWithCountsV2", SLICED),
    Record(
        "ListDiff",
        [Call(ints(9), ints(4)), Call(TEXT, TEXT[:1], out_idx="int64"), Call(floats(0), floats(1))],
        bad=[Call(X, X)],
    ),
    Record(
        "InvertPermutation",
        [Call(np.array([2, 0, 3, 1])), Call(ints(0))],
        bad=[Call([0, 0]), Call([0, 2]), Call([-1, 0])],
    ),
    Record(
        "TopKV2",
        [
            Call(X, 2),
            Call(floats(5), np.array(5, np.int32)),
            Call(TIED, 4, index_type="int64"),
            Call(X, 0),
            Call(floats(0, 3), 1),
            Call(floats(2, 300), 3),
            Call(ints(2, 300), 5),
            Call(extremes("int64"), 6),
            Call(extremes("uint8"), 3),
            Call(extremes()[1:], 3),
            Call(floats(4, dtype="bfloat16"), 2),
        ],
        bad=[Call(X, 7), Call(X, -1), Call(floats(), 1)],
    ),
    Record("TopK", [Call(np.array([1.0, 3.0, 2.0]), k=2).gives([3.0, 2.0], np.array([1, 2], np.int32))]),
    Record("NthElement", [Call(X, 2), Call(TIED, 0, reverse=True), Call(floats(4), 3)], bad=[Call(X, 6), Call(X, -1)]),
    Record(
        "InTopKV2",
        [Call(SCORES, [2, 0, 1, 3], k) for k in (0, 1, 3)]
        + [Call(SCORES, np.array([4, -1, 3, 9]), 2), Call(floats(0, 2), ints(0), 1)],
        bad=[Call(SCORES, [0], 1), Call(floats(4), [0], 1)],
    ),
    Record("InTopK", [Call(SCORES, [1, 0, 2, 0], k=2)]),
    Record("sort", SORTS, bad=[Call(X, 2), Call(X, direction="UP"), Call(floats())]),
    Record("argsort", [*SORTS, Call(TIED, stable=True), Call(TIED, direction="DESCENDING", stable=True)]),
    Record("LowerBound", BOUNDS, bad=[Call(SORTED, ints(3, 1)), Call(SORTED[0], ints(1))]),
    Record("UpperBound", BOUNDS),
    Record(
        "searchsorted",
        [Call(SORTED[0], [0, 5, 99]), Call(SORTED[None], ints(1, 2, 3), "right", "int64")],
        bad=[Call(SORTED, SORTED, "up")],
    ),
    Record(
        "UnravelIndex",
        [Call(ints(5, high=24), [2, 3, 4]), Call(np.array(5), [3, 2])],
        bad=[Call([6], [2, 3]), Call([-1], [2]), Call([0], [0])],
    ),
    Record(
        "EditDistance",
        [Call(*WORDS), Call(*WORDS, normalize=False)],
        bad=[Call(*WORDS[:2], np.array([1, 9]), *WORDS[3:5], np.array([1, 9]))],
    ),
]
