"""Blocks, shifts, repeats and diagonals."""

import numpy as np
from harness import Call, Record, bools, floats, ints, strings

X, IMAGE, TEXT = floats(3, 4, 2), floats(2, 4, 6, 4), strings([[b"a", b"b"], [b"c", b"d"]])
WIDE, TALL, ZERO = floats(2, 3, 4), floats(4, 2), np.zeros((), np.float32)
ALIGNMENTS = ["LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT"]
PIXELS = np.arange(32, dtype=np.int8).reshape(1, 2, 2, 8)
DEEP = PIXELS.reshape(1, 1, 1, 32)


def channels_first(x):
    return x.transpose(0, 3, 1, 2)


def vectorized(x):
    return x.reshape(*x.shape[:3], -1, 4).transpose(0, 3, 1, 2, 4)


def in_other_layouts(given, wanted):
    """TensorFlow has no CPU kernels for these."""
    layouts = {"NCHW": channels_first, "NCHW_VECT_C": vectorized}
    return [Call(lay(given), block_size=2, data_format=name).gives(lay(wanted)) for name, lay in layouts.items()]


RECORDS = [
    Record(
        "ReverseSequence",
        [
            Call(X, np.array([4, 0, 2]), seq_dim=1),
            Call(X, np.array([1, 3], np.int32), seq_dim=0, batch_dim=2),
            Call(TEXT, np.array([2, 1]), seq_dim=1),
        ],
        bad=[Call(X, np.array(n), seq_dim=1) for n in ([5, 0, 0], [-1, 0, 0], [1, 1])]
        + [Call(X, [1, 1, 1], seq_dim=0)],
    ),
    Record(
        "Roll",
        [
            Call(X, 1, 0),
            Call(X, [-1, 9, 2], [1, -1, 1]),
            Call(X, np.array([5]), [1]),
            Call(TEXT, 1, 1),
            Call(floats(0, 2), 1, 0),
        ],
        bad=[Call(X, 1, 3), Call(X, [1, 2], [0])],
    ),
    Record(
        "SpaceToBatchND",
        [
            Call(IMAGE, [2, 4], [[0, 0], [1, 1]]),
            Call(X, [3], np.array([[0, 2]])),
            Call(IMAGE, [1, 3, 2], [[0, 0]] * 3),
            Call(floats(0, 2, 1), [2], [[0, 0]]),
        ],
        bad=[Call(X, [3], [[0, 0]]), Call(X, [0], [[0, 0]]), Call(X, [2], [[-2, 0]]), Call(X, [2, 2], [[0, 0]])],
    ),
    Record(
        "BatchToSpaceND",
        [Call(floats(12, 2, 1, 2), [2, 3], [[1, 0], [0, 1]]), Call(X, [3], np.array([[2, 3]])), Call(X, [1], [[2, 2]])],
        bad=[Call(X, [2], [[0, 0]]), Call(X, [1], [[3, 2]]), Call(X, [1], [[0, -1]])],
    ),
    Record(
        "SpaceToBatch", [Call(IMAGE, [[1, 1], [0, 2]], block_size=2)], bad=[Call(IMAGE, [[0, 0]] * 2, block_size=1)]
    ),
    Record("BatchToSpace", [Call(floats(4, 2, 3, 1), [[1, 0], [0, 2]], block_size=2)]),
    Record("batch_to_space", [Call(floats(4, 2, 3, 1), 2, [[0, 0]] * 2)]),
    Record("required_space_to_batch_paddings", [Call([5, 6], [2, 3]), Call(np.array([5], np.int32), [4], [[1, 3]])]),
    Record(
        "SpaceToDepth",
        [
            Call(IMAGE, block_size=2),
            Call(ints(1, 3, 6, 1), block_size=3),
            Call(floats(0, 2, 2, 1), block_size=2),
            *in_other_layouts(PIXELS, DEEP),
        ],
        bad=[Call(IMAGE, block_size=4), Call(X, block_size=2)],
    ),
    Record(
        "DepthToSpace",
        [Call(IMAGE, block_size=2), Call(ints(1, 2, 1, 18), block_size=3), *in_other_layouts(DEEP, PIXELS)],
        bad=[Call(IMAGE, block_size=3), Call(IMAGE, block_size=2, data_format="CHWN")],
    ),
    Record(
        "repeat",
        [
            Call(X, 2, 1),
            Call(X, np.array([2, 0, 3]), 0),
            Call(TEXT, [1, 2, 0, 1]),
            Call(floats(), 3),
            Call(X, [0], -1),
            Call(floats(0), ints(0)),
        ],
        bad=[Call(X, [1, 2], 0), Call(X, [2, -1, 1], 0), Call(X, -1), Call(X, 2, 3)],
    ),
    Record(
        "meshgrid",
        [Call(floats(2), floats(3), floats(4)), Call(ints(2), [1], indexing="ij"), Call(floats(2))],
        bad=[Call([1], indexing="yx")],
    ),
    Record(
        "sequence_mask",
        [Call(ints(2, 3)), Call([1, 3], 4, "float32"), Call(ints(0)), Call(np.array(2), np.array(3, np.int32))],
        bad=[Call([1], [2])],
    ),
    Record(
        "MatrixDiagV3",
        [Call(floats(2, 3), k, -1, -1, floats()) for k in (0, 2, -1)]
        + [Call(floats(2, 4, 3), [-1, 2], 3, 4, ZERO, align=align) for align in ALIGNMENTS]
        + [
            Call(ints(2), -1, -1, 4, 9),
            Call(ints(2, 2), [1, 2], 2, -1, 0),
            Call(floats(0), 0, -1, -1, ZERO),
            Call(bools(2), 1, -1, -1, False),
        ],
        bad=[
            Call(ints(3), 0, 2, 2, 0),
            Call(ints(3), 0, 4, 4, 0),
            Call(ints(3, 3), [0, 1], -1, -1, 0),
            Call(ints(2, 3), [1, 0], -1, -1, 0),
            Call(1, 0, -1, -1, 0),
        ],
    ),
    Record(
        "MatrixDiagPartV3",
        [Call(WIDE, [-2, 2], floats(), align=align) for align in ALIGNMENTS]
        + [Call(x, k, ZERO) for x in (WIDE, TALL) for k in (0, 1, -2)]
        + [Call(TALL, [-3, -1], ZERO), Call(floats(2, 0, 3), 0, ZERO)],
        bad=[Call(WIDE, 4, ZERO), Call(WIDE, -3, ZERO), Call(floats(3), 0, ZERO)],
    ),
    Record(
        "MatrixSetDiagV3",
        [Call(WIDE, floats(2, 4, 3), [-2, 1], align=align) for align in ALIGNMENTS]
        + [Call(WIDE, floats(2, 2), 2), Call(TALL, floats(1), -3), Call(TALL, floats(2), 0)],
        bad=[Call(WIDE, floats(2, 4), 0), Call(WIDE, floats(3), 0)],
    ),
    Record("MatrixDiagV2", [Call(floats(3, 3), [-1, 1], -1, -1, ZERO)]),
    Record("MatrixDiagPartV2", [Call(WIDE, [-1, 2], ZERO)]),
    Record("MatrixSetDiagV2", [Call(TALL, floats(3, 2), [-1, 1])]),
    Record("MatrixDiag", [Call(floats(2, 3)), Call(np.array([np.nan, np.inf]))]),
    Record("MatrixDiagPart", [Call(WIDE), Call(floats(2, 2, dtype="complex64"))]),
    Record("MatrixSetDiag", [Call(WIDE, floats(2, 3))]),
    Record(
        "MatrixBandPart",
        [Call(WIDE, *band) for band in ((-1, 0), (0, -1), (1, 2), (0, 0))]
        + [Call(bools(3, 3), np.array(1), np.array(0))],
        bad=[Call(WIDE, 4, 0), Call(floats(3), 0, 0)],
    ),
    # TensorFlow no longer runs these.
    Record("BatchMatrixDiag", [Call(np.array([1.0, 2.0])).gives([[1.0, 0.0], [0.0, 2.0]])]),
    Record("BatchMatrixDiagPart", [Call(TALL).gives(TALL.diagonal())]),
    Record("BatchMatrixSetDiag", [Call(np.zeros((2, 3)), np.ones(2)).gives(np.eye(2, 3))]),
    Record("BatchMatrixBandPart", [Call(WIDE, -1, 0).gives(np.tril(WIDE))]),
    Record("Diag", [Call(floats(3)), Call(ints(2, 3)), Call(floats(0))], bad=[Call(floats())]),
    Record("DiagPart", [Call(floats(3, 3)), Call(ints(2, 3, 2, 3))], bad=[Call(TALL), Call(floats(2, 2, 2))]),
]
