import numpy as np
from harness import Call, Record, floats, ints

TABLE, SHARDS = floats(8, 3), [floats(3, 3), floats(3, 3, seed=1), floats(2, 3)]
IDS = ints(4, 3, high=8)
WHERE = np.array([[0, 0], [0, 1], [0, 2], [2, 1], [3, 0]])
VALUES, WEIGHTS = np.array([1, 7, 1, 4, 0]), floats(5, low=0.5)
UNSAFE, SIGNED = np.array([1, -1, 6, 4, -1]), WEIGHTS * np.array([1, 1, -1, 1, 1], "float32")
SCORES, BEST = np.float32([[1, 5, 3], [4, 2, 6]]), np.int32([[1, 2], [2, 0]])
COMBINERS = ["sum", "mean", "sqrtn"]
TRUE = ints(3, 2, high=8, dtype="int64")
SAMPLE = (np.array([TRUE[0, 0], 9, 8]), floats(3, 2, low=0.1), floats(3, low=0.1))


def on_sparse(name):
    def run(tf, table, where, ids, weights, shape=(5, 3), **options):
        weights = None if weights is None else tf.SparseTensor(where, weights, shape)
        return getattr(tf.nn, name)(table, tf.SparseTensor(where, ids, shape), weights, **options)

    return run


def every_unigram(tf, true_classes, **attrs):
    """Only a sample of every class that has weight is the same as TensorFlow's."""
    attrs |= {"true_classes": true_classes, "num_true": 2, "range_max": 8, "unigrams": [1, 2, 3, 0, 5, 6, 7]}
    sample = tf.raw_ops.FixedUnigramCandidateSampler(num_sampled=6, unique=True, num_reserved_ids=1, **attrs)
    counts = tf.raw_ops.FixedUnigramCandidateSampler(num_sampled=4, unique=False, num_reserved_ids=1, **attrs)
    return tf.sort(sample[0]), counts[1]


def sampled_loss(name):
    def run(tf, weights, biases, inputs, **options):
        return getattr(tf.nn, name)(weights, biases, TRUE, inputs, 3, 10, 2, SAMPLE, **options)

    calls = [Call(floats(10, 4), floats(10), floats(3, 4), remove_accidental_hits=flag) for flag in (False, True)]
    return Record(f"nn.{name}", calls, run=run)


RECORDS = [
    Record(
        "nn.embedding_lookup",
        [
            Call(TABLE, IDS),
            Call(TABLE, 2, 1.0),
            Call(SHARDS, IDS.astype("int64")),
            Call(SHARDS, IDS, 1.5),
            Call(TABLE, IDS[:0]),
        ],
        bad=[Call(TABLE, IDS + 8), Call(SHARDS, IDS + 8), Call([], IDS)],
    ),
    Record("compat.v1.nn.embedding_lookup", [Call(SHARDS, IDS)], bad=[Call(SHARDS, IDS, "hash")]),
    Record(
        "nn.embedding_lookup_sparse",
        [
            Call(TABLE, WHERE, VALUES, weights, combiner=combiner)
            for weights in (None, WEIGHTS)
            for combiner in COMBINERS
        ],
        bad=[Call(TABLE, WHERE, VALUES, None, combiner="max")],
        run=on_sparse("embedding_lookup_sparse"),
    ),
    Record(
        "nn.safe_embedding_lookup_sparse",
        [
            *(Call(TABLE, WHERE, UNSAFE, SIGNED, combiner=combiner) for combiner in COMBINERS),
            Call(SHARDS, WHERE, UNSAFE, None, default_id=3, max_norm=1.0),
            Call(TABLE, WHERE, UNSAFE, None, np.array([5, 3]), default_id=0),  # A shape that is not a constant.
        ],
        run=on_sparse("safe_embedding_lookup_sparse"),
    ),
    Record("FixedUnigramCandidateSampler", [Call(TRUE), Call(TRUE, distortion=0.5)], run=every_unigram),
    Record("AllCandidateSampler", [Call(TRUE, num_true=2, num_sampled=8, unique=True)]),
    Record(
        "ComputeAccidentalHits",
        [Call(TRUE, np.array([*TRUE[1:, 1], 9, TRUE[0, 0]]), num_true=2), Call(TRUE, np.array([9]), num_true=2)],
    ),
    Record(
        "ApproxTopK",
        [  # TensorFlow has no CPU kernel for it.
            Call(SCORES, k=2).gives(SCORES[[[0, 0], [1, 1]], BEST], BEST),
            Call(SCORES, k=1, reduction_dimension=0, is_max_k=False).gives(SCORES.min(0)[None], np.int32([[0, 1, 0]])),
        ],
        bad=[Call(SCORES, k=4), Call(SCORES, k=1, reduction_dimension=2)],
    ),
    Record(
        "IsotonicRegression",
        [Call(floats(3, 8)), Call(floats(2, 0)), Call(ints(9, dtype="int8", high=3))],
        bad=[Call(floats())],
    ),
    Record("nn.isotonic_regression", [Call(floats(6, 2), False, 0), Call(ints(5))]),
    sampled_loss("nce_loss"),
    sampled_loss("sampled_softmax_loss"),
    Record(
        "nn.dropout",
        [Call(floats(4, 6), 0.0)],
        bad=[Call(floats(4), 1.0), Call(ints(4), 0.5), Call(floats(4), [0.5])],
    ),
    Record(
        "nn.experimental.stateless_dropout",
        [Call(floats(4, 6), 0.3, [1, 2]), Call(floats(4, 6), np.array(0.6, "float32"), [3, 4], "philox", [6])],
    ),
]

TESTED_ELSEWHERE = dict.fromkeys(["UniformCandidateSampler", "LogUniformCandidateSampler"], "ops/test_networks.py")
