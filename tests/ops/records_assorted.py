import numpy as np
from harness import Call, Record, floats, ints

SIZE, SHARE = np.array([37, 61, 3], "int32"), np.array(0.6, "float32")
BOXES, NO_BOXES = np.array([[[0.1, 0.2, 0.5, 0.9], [0.6, 0.6, 0.7, 0.8]]], "float32"), np.zeros([1, 0, 4], "float32")
SEEDS = [ints(2, high=1000, seed=seed) for seed in range(8)]


def masked(tf, values, indices, dropped):
    result = tf.sparse.mask(tf.IndexedSlices(values, indices), dropped)
    return result.values, result.indices


def map_sparse(tf, dense):
    return tf.map_fn(lambda row: row.with_values(row.values * 2), tf.sparse.from_dense(dense))


def partitioned(tf, kind, *rows):
    def example(values, numbers):
        lists = {"v": values, "p": numbers}
        features = {k: tf.train.Feature(int64_list=tf.train.Int64List(value=v)) for k, v in lists.items()}
        return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()

    ragged = tf.io.RaggedFeature
    features = {"v": ragged(tf.int64, partitions=[getattr(ragged, kind)("p"), ragged.UniformRowLength(2)])}
    examples = [example(range(6), rows[0]), example(range(4), rows[1])]
    return tf.io.parse_example(examples, features)["v"], tf.io.parse_single_example(examples[0], features)["v"]


PARTITIONS = {
    "RowSplits": ([0, 1, 1, 3], [0, 2]), "RowLengths": ([1, 0, 2], [2]), "RowStarts": ([0, 1, 1], [0]),
    "RowLimits": ([1, 1, 3], [2]), "ValueRowIds": ([0, 2, 2], [0, 0]),
}  # fmt: skip

RECORDS = [
    Record(
        "StatelessSampleDistortedBoundingBox",
        [
            *(Call(SIZE, BOXES, SHARE, seed) for seed in SEEDS),
            *(Call(SIZE, BOXES, SHARE, seed, aspect_ratio_range=[0.2, 5.0], max_attempts=3) for seed in SEEDS),
            Call(SIZE, NO_BOXES, SHARE, SEEDS[0], use_image_if_no_bounding_boxes=True),
        ],
        bad=[Call(SIZE, NO_BOXES, SHARE, SEEDS[0]), Call(SIZE, BOXES + 1, SHARE, SEEDS[0])],
        gradient=False,
    ),
    Record("image.stateless_sample_distorted_bounding_box", [Call(SIZE, BOXES, SEEDS[1])], gradient=False),
    Record(
        "UnicodeScript", [Call(np.array([[-1, 0, 65, 0x3B1, 0x5D0], [0xE01, 0x3042, 0x4E00, 0xE000, 2**21]], "int32"))]
    ),
    Record("sparse.mask", [Call(floats(4, 2), np.array([9, 3, 7, 1]), np.array([3, 1, 5]))], run=masked),
    Record("sparse.sampled_addmm", [Call(ints(5, 2, high=2), floats(5), [2, 4], floats(2, 3), floats(3, 4), 0.5, 2.0)]),
    Record("map_fn over sparse rows", [Call(ints(3, 2, 4, high=2))], run=map_sparse),
    Record("io.RaggedFeature", [Call(kind, *rows) for kind, rows in PARTITIONS.items()], run=partitioned),
    Record(
        "linalg.eigh_tridiagonal",
        [
            Call(floats(5, dtype="float64"), floats(4, dtype="float64"), **options)
            for options in ({}, {"select": "i", "select_range": (1, 3)}, {"select": "v", "select_range": (-1.0, 2.0)})
        ],
    ),
]
TESTED_ELSEWHERE = {"SampleDistortedBoundingBoxV2": "ops/test_random.py"}
