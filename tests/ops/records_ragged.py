import numpy as np
from harness import Call, Record, floats, ints, strings

SPLITS, OUTER, IDS = np.array([0, 3, 3, 4, 6]), np.array([0, 1, 1, 4]), np.array([0, 0, 0, 2, 3, 3])
VALUES, PAIRS, WORDS = floats(6), floats(6, 2), strings(list("abcdef"))
RAGGED = [([SPLITS], VALUES), ([OUTER, SPLITS], PAIRS), ([SPLITS.astype("int32")], WORDS), ([np.array([0])], floats(0))]
BY_SPLITS, BY_IDS = {"row_partition_types": ["ROW_SPLITS"]}, {"row_partition_types": ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]}
CROSSED = (
    [WORDS],
    [SPLITS],
    [np.array([[0, 0], [0, 1], [3, 0]])],
    [np.array([7, 8, 9])],
    [np.array([4, 2])],
    [strings([["x", "y"]] * 4)],
)
PADDED = np.array([[1, 0, 2, 0], [0, 0, 0, 0], [3, 4, 5, 6]], np.int32)


def crossing(hashed):
    types = {"out_values_type": "int64" if hashed else "string", "out_row_splits_type": "int64"}
    return {"input_order": "DRS", "hashed_output": hashed, "num_buckets": 100 * hashed, "hash_key": 5, **types}


def through_variant(tf, splits, values, batched):
    encoded = tf.raw_ops.RaggedTensorToVariant(rt_nested_splits=splits, rt_dense_values=values, batched_input=batched)
    ranks = {"input_ragged_rank": len(splits) - batched, "output_ragged_rank": len(splits)}
    return tf.raw_ops.RaggedTensorFromVariant(
        encoded_ragged=encoded, **ranks, Tvalues=values.dtype, Tsplits=splits[0].dtype
    )


def method(name, use, ragged=RAGGED[:2], **options):
    def run(tf, splits, values):
        return use(tf.RaggedTensor.from_nested_row_splits(values, splits))

    return Record(f"ragged tensor {name}", [Call(*x) for x in ragged], run=run, **options)


def factory(name, calls, **options):
    return Record(f"ragged {name}", calls, run=lambda tf, *x, **k: getattr(tf.RaggedTensor, name)(*x, **k), **options)


RECORDS = [
    Record(
        "RaggedTensorToSparse", [Call(*x) for x in RAGGED], bad=[Call([OUTER], VALUES), Call([SPLITS[::-1]], VALUES)]
    ),
    Record(
        "RaggedTensorToTensor",
        [
            Call(-1, VALUES, floats(), [SPLITS], **BY_SPLITS),
            Call([5, 2, -1], PAIRS, floats(2), [np.array(4), IDS], **BY_IDS),
            Call([-1, 4], WORDS, strings("-"), [SPLITS], **BY_SPLITS),
            Call([2, -1, 2], VALUES, floats(), [OUTER, SPLITS], row_partition_types=["ROW_SPLITS"] * 2),
            Call(-1, floats(0), floats(), [np.array(2), IDS[:0]], **BY_IDS),
        ],
        bad=[
            Call([1], VALUES, floats(), [SPLITS], **BY_SPLITS),
            Call(-1, PAIRS, floats(3), [SPLITS], **BY_SPLITS),
            Call(-1, VALUES, floats(), [np.array(2), IDS], **BY_IDS),
        ],
    ),
    Record(
        "RaggedRange",
        [Call(ints(3), 7, 2), Call(5, 0, -2, Tsplits="int32"), Call(floats(3), 1.0, 0.3), Call(ints(0), 1, 1)],
        bad=[Call(0, 1, 0), Call(ints(2), ints(3), 1), Call(0.0, np.inf, 1.0)],
    ),
    Record(
        "RaggedGather",
        [
            Call(*x, ints(*shape, high=3), OUTPUT_RAGGED_RANK=len(x[0]) + len(shape) - 1)
            for x in RAGGED[:3]
            for shape in [(5,), (2, 3), (0,)]
        ],
        bad=[Call(*RAGGED[0], [4], OUTPUT_RAGGED_RANK=1)],
    ),
    Record(
        "RaggedFillEmptyRows",
        [Call(IDS, VALUES, np.array(6), floats()), Call(IDS[::-1], WORDS, np.array(4), strings("-"))],
        bad=[Call(IDS, VALUES, np.array(3), floats())],
    ),
    *(
        Record(
            f"RaggedTensor{name}Variant", [Call(*x, batched) for x in RAGGED[:3]], run=through_variant, gradient=False
        )
        for name, batched in [("To", False), ("From", True)]
    ),
    Record(
        "RaggedCross",
        [Call(*CROSSED, **crossing(hashed)) for hashed in (False, True)],
        bad=[Call([WORDS], [OUTER], *CROSSED[2:], **crossing(True))],
    ),
    Record(
        "ragged.constant",
        [
            Call([[1, 2], [], [3]]),
            Call([[["a"], []], []]),
            Call([[[1, 2]], []], "float32", 1),
            Call([[], []]),
            Call([1, 2]),
            Call([[[1, 2]]], inner_shape=(2,)),
        ],
        bad=[Call([[1], 2]), Call([[1]], ragged_rank=2)],
    ),
    Record("ragged.range", [Call(ints(3)), Call(1, ints(3), 0.5)]),
    Record("ragged.cross", [Call([WORDS.reshape(2, 3), ints(2, 2)])]),
    Record("ragged.cross_hashed", [Call([WORDS.reshape(2, 3), ints(2, 2)], 9)]),
    Record("ragged.row_splits_to_segment_ids", [Call(SPLITS)]),
    Record("ragged.segment_ids_to_row_splits", [Call(IDS), Call(IDS, 6), Call(IDS[:0])]),
    factory(
        "from_row_splits",
        [Call(VALUES, [0, 6])],
        bad=[Call(VALUES, OUTER), Call(VALUES, [0, 4, 2, 6]), Call(VALUES, [])],
    ),
    factory("from_row_lengths", [Call(PAIRS, [4, 0, 2])], bad=[Call(VALUES, [7, -1])]),
    factory("from_row_starts", [Call(VALUES, SPLITS[:-1])]),
    factory(
        "from_value_rowids",
        [Call(VALUES, IDS), Call(VALUES, IDS, 5)],
        bad=[Call(VALUES, IDS[::-1]), Call(VALUES, IDS, 2)],
    ),
    factory("from_uniform_row_length", [Call(VALUES, 2)], bad=[Call(VALUES, 4)]),
    factory(
        "from_tensor",
        [Call(PADDED), Call(PADDED, padding=0), Call(PADDED, [9, -1, 2]), Call(floats(2, 3, 2), ragged_rank=2)],
    ),
    method("conversions", lambda x: [x.to_tensor(), x.to_tensor(1.0, shape=[2, None, *x.shape[2:]]), x.to_sparse()]),
    method("from_sparse", lambda x: x.from_sparse(x.to_sparse()), RAGGED[:1]),
    method(
        "sizes",
        lambda x: [x.nrows(), x.row_lengths(), x.row_lengths(-1), x.value_rowids(), x.bounding_shape()],
        gradient=False,
    ),
    method("merge_dims", lambda x: [x.merge_dims(0, 1), x.merge_dims(1, -1), x.merge_dims(0, -1)]),
    method("indexing", lambda x: [x[0], x[-1], x[1:], x[::-1], x[:, :2], x[1:, -1:], x[2, 0]]),
    method("operators", lambda x: [x * x, 1 - x, abs(x) / 2, x > 0]),
]
