import numpy as np
from harness import Call, Record, strings

from rillet._src.codecs import protos


def feature(values):
    kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])] if values else None
    return {kind: {"value": values}} if kind else {}


def example(**features):
    return protos.Example(features={"feature": {key: feature(x) for key, x in features.items()}}).SerializeToString()


def sequence(context, **lists):
    steps = {key: {"feature": list(map(feature, rows))} for key, rows in lists.items()}
    message = protos.SequenceExample(
        context=protos.Example.FromString(context).features, feature_lists={"feature_list": steps}
    )
    return message.SerializeToString()


FEW = [
    example(tags=[b"a", b"", b"c" * 300], ids=[1, -1, 2**40], pair=[1.0, 2.0], score=[0.5], at=[4, 0, 2], other=[1]),
    example(ids=[5], pair=[3.0, 4.0], tags=[], at=[1]),
    example(pair=[5.0, 6.0], score=[1.5], a_key_that_is_long_and_unused=[b"x"]),
]
MANY = strings(FEW * 6)  # Enough to be read in step.
BATCHES = [strings(FEW), MANY, strings([*MANY, FEW[1] + FEW[0]]), strings([])]
REQUIRED = np.zeros(0, np.float32)
DENSE = [REQUIRED, np.array(9, np.float32), np.array(-7)]
TYPES = {"sparse_types": ["string", "int64"], "dense_shapes": [[2], [], [None, 1]]}
KEYS = ["tags", "at"], ["pair", "score", "ids"]
V2 = {"num_sparse": 2, "ragged_value_types": ["int64"], "ragged_split_types": ["int32"], **TYPES}
SEQUENCES = strings(
    [sequence(FEW[0], words=[[b"a", b"b"], [], [b"c"]], xy=[[1.0, 2.0], [3.0, 4.0]]), sequence(FEW[1], words=[[b"d"]])]
)
SEQUENCE_TYPES = {
    "context_sparse_types": ["string"],
    "context_dense_shapes": [[2]],
    "feature_list_sparse_types": ["string"],
    "feature_list_dense_types": ["float32"],
    "feature_list_dense_shapes": [[2]],
}
COUNTS = {"Ncontext_sparse": 1, "Nfeature_list_sparse": 1, "Nfeature_list_dense": 1}
SEQUENCE_KEYS = {
    "context_sparse_keys": ["tags"],
    "context_dense_keys": ["pair"],
    "feature_list_sparse_keys": ["words"],
    "feature_list_dense_keys": ["xy"],
}


def parse(tf, serialized):
    io = tf.io
    features = {
        "tags": io.VarLenFeature(tf.string),
        "pair": io.FixedLenFeature([2, 1], tf.float32),
        "absent": io.FixedLenFeature([2], tf.string, ["x", "y"]),
        "score": io.FixedLenSequenceFeature([], tf.float32, allow_missing=True),
        "spread": io.SparseFeature("at", "ids", tf.int64, 9),
        "rows": io.RaggedFeature(tf.int64, "other"),
    }
    parsed = (io.parse_example if serialized.shape.rank else io.parse_single_example)(serialized, features)
    return [parsed[key] for key in features]


def parse_sequences(tf, serialized, kind, allow_missing=True):
    io = tf.io
    context = {"tags": getattr(io, kind)(tf.string), "score": io.FixedLenFeature([], tf.float32, 2.0)}
    lists = {"words": getattr(io, kind)(tf.string), "xy": io.FixedLenSequenceFeature([2], tf.float32, allow_missing)}
    parsed = (io.parse_sequence_example if serialized.shape.rank else io.parse_single_sequence_example)(
        serialized, context, lists
    )
    return [part[key] for part in parsed for key in sorted(part)]


def bad_batch(last):
    return [Call(strings([*first, last]), [], *KEYS, ["other"], DENSE, **V2) for first in ([], MANY)]


RECORDS = [
    Record(
        "ParseExampleV2",
        [Call(x, [], *KEYS, ["other"], DENSE, **V2) for x in [*BATCHES, strings(FEW[0])]],
        bad=[
            call
            for last in [b"", FEW[0][:-1], b"\xff", example(pair=[1.0]), example(pair=[1.0, 2.0], tags=[1])]
            for call in bad_batch(last)
        ],
    ),
    Record("ParseExample", [Call(x, [], *KEYS, DENSE, **TYPES) for x in BATCHES[:2]]),
    Record(
        "ParseSingleExample",
        [Call(strings(x), DENSE, num_sparse=2, sparse_keys=KEYS[0], dense_keys=KEYS[1], **TYPES) for x in FEW],
    ),
    Record(
        "ParseSequenceExampleV2",
        [Call(x, kind) for x in (SEQUENCES, SEQUENCES[0, ...]) for kind in ("VarLenFeature", "RaggedFeature")],
        bad=[Call(SEQUENCES, "VarLenFeature", False), Call(strings([sequence(b"", xy=[[1.0]])]), "VarLenFeature")],
        run=parse_sequences,
    ),
    Record(
        "ParseSequenceExample",
        [
            Call(
                SEQUENCES,
                [],
                [REQUIRED],
                feature_list_dense_missing_assumed_empty=["xy"],
                Ncontext_dense=1,
                **SEQUENCE_KEYS,
                **COUNTS,
                **SEQUENCE_TYPES,
            )
        ],
    ),
    Record(
        "ParseSingleSequenceExample",
        [Call(strings(x), ["xy"], *SEQUENCE_KEYS.values(), [REQUIRED], "", **SEQUENCE_TYPES) for x in SEQUENCES],
    ),
    Record("io.parse_example", [Call(x) for x in [*BATCHES[:2], strings(FEW[0])]], run=parse),
]

_TABLES = [
    "HashTable",
    "MutableHashTable",
    "MutableHashTableOfTensors",
    "InitializeTable",
    "InitializeTableFromTextFile",
]
_TABLES += [f"LookupTable{verb}" for verb in ("Find", "Insert", "Import", "Export", "Size")]
TESTED_ELSEWHERE = dict.fromkeys(
    [
        *_TABLES,
        *(f"{name}V2" for name in [*_TABLES, "MutableDenseHashTable", "LookupTableRemove"]),
        *(f"Anonymous{name}" for name in [*_TABLES[:3], "MutableDenseHashTable"]),
    ],
    "ops/test_lookup.py",
)
