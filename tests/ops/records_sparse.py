import numpy as np
from harness import Call, Record, floats, ints, strings


def long(*values):
    return np.array(values, np.int64)


def entries(*shape, seed=0, dtype="float32"):
    """The indices, values and shape of a sparse tensor in which about half of the places are filled."""
    indices = np.argwhere(ints(*shape, high=2, seed=seed))
    values = floats(len(indices), seed=seed)
    return indices, strings(values.astype(str)) if dtype == "string" else (3 * values).astype(dtype), long(*shape)


def shuffled(triple):
    order = np.argsort(floats(len(triple[1])))
    return triple[0][order], triple[1][order], triple[2]


A, B, CUBE, TEXT = entries(4, 5), entries(4, 5, seed=1), entries(3, 2, 4), entries(4, 5, seed=2, dtype="string")
IDS = A[0], ints(len(A[0]), dtype="int64", high=6), A[2]
EMPTY = np.zeros((0, 2), np.int64), floats(0), long(4, 5)
GAPS = long([1, 0], [1, 2], [3, 1]), floats(3), long(5, 3)
OUTSIDE, UNEVEN = (A[0] + 1, *A[1:]), (A[0], A[1][1:], A[2])
PAIRS = [Call(*A, *B), Call(*A, *EMPTY), Call(*EMPTY, *EMPTY)]
AXES = [
    Call(*x, axes, keep_dims=keep)
    for x, axes in [(CUBE, 1), (shuffled(CUBE), [0, -1]), (A, [0, 1]), (EMPTY, 0)]
    for keep in (False, True)
]
CROSSED = *map(list, zip(TEXT, IDS)), [ints(4, 2, dtype="int64", low=-5), strings([list("a"), list("b")] * 2)]
OPERATIONS = ["a-b", "b-a", "intersection", "union"]
WEIGHTS = floats(len(A[0]))


def with_sparse(name, calls, **options):
    """Each tuple of three arrays becomes a `SparseTensor`."""

    def run(tf, *args, **kwargs):
        def convert(x):
            return tf.SparseTensor(*x) if type(x) is tuple else list(map(convert, x)) if type(x) is list else x

        return Record(name, []).function(tf)(*map(convert, args), **kwargs)

    return Record(name, calls, run=run, **options)


def round_trip(write, read):
    def run(tf, indices, values, shape, out_type="string"):
        stored = getattr(tf.raw_ops, write)(
            sparse_indices=indices, sparse_values=values, sparse_shape=shape, out_type=out_type
        )
        return getattr(tf.raw_ops, read)(serialized_sparse=stored, dtype=values.dtype)

    return run


RECORDS = [
    Record(
        "SparseToDense",
        [
            Call(A[0], A[2], A[1], floats()),
            Call(TEXT[0], TEXT[2], TEXT[1], strings("-")),
            Call(EMPTY[0], EMPTY[2], EMPTY[1], floats()),
            Call(np.array([3, 1], np.int32), [4], 7, 0, validate_indices=False),
            Call(2, [4], True, False),
        ],
        bad=[Call(x[0], x[2], x[1], floats()) for x in (shuffled(A), OUTSIDE, UNEVEN)]
        + [Call([1, 1], [2], 1, 0), Call([0], [-1], 1, 0)],
    ),
    Record(
        "SparseReshape",
        [
            *(Call(CUBE[0], CUBE[2], long(*shape)) for shape in [(3, 2, 4), (-1,), (2, -1, 1, 3), (3, -1, 4)]),
            Call(EMPTY[0], long(0, 5), long(5, -1)),
        ],
        bad=[Call(A[0], A[2], long(*shape)) for shape in [(3, -1), (-1, -1), (21,), (0, -1), (-2, -10)]],
    ),
    Record(
        "SparseFillEmptyRows",
        [
            *(Call(*x, floats()) for x in (GAPS, A, shuffled(A), shuffled(GAPS), EMPTY, CUBE)),
            Call(*TEXT, strings("-")),
            Call(*EMPTY[:2], long(0, 2), floats()),
        ],
        bad=[Call(*OUTSIDE, floats()), Call(A[0] - 1, *A[1:], floats()), Call(*A, floats(2))],
    ),
    *(
        Record(
            f"{kind}FillEmptyRowsGrad", [Call(long(3, 0), floats(5))], bad=[Call(long(5), floats(5))], gradient=False
        )
        for kind in ("Sparse", "Ragged")
    ),
    Record("SparseReorder", [Call(*shuffled(x)) for x in (A, CUBE, TEXT, EMPTY)], bad=[Call(*UNEVEN)]),
    Record(
        "SparseConcat",
        [Call(*map(list, zip(A, B, EMPTY)), concat_dim=axis) for axis in (0, -1)],
        bad=[Call(*map(list, zip(A, GAPS)), concat_dim=0), Call(*map(list, zip(A, B)), concat_dim=2)],
    ),
    Record(
        "SparseSlice",
        [Call(*A, long(1, 1), long(2, 9)), Call(*TEXT, long(5, 0), long(1, 1))],
        bad=[Call(*A, long(1), long(1))],
    ),
    Record("SparseSliceGrad", [Call(floats(2), GAPS[0], long(1, 1), long([0, 1], [2, 0]))], gradient=False),
    Record(
        "SparseSplit",
        [Call(np.array(1), *A, num_split=3), Call(np.array(-3), *CUBE, num_split=2)],
        bad=[Call(np.array(0), *A, num_split=5)],
    ),
    Record("SparseAdd", [*(Call(*call.args, 0.0) for call in PAIRS), Call(*A, *B, 2.0)], bad=[Call(*A, *GAPS, 0.0)]),
    Record("SparseAddGrad", [Call(floats(2), GAPS[0], GAPS[0][:1], GAPS[0][::2])], gradient=False),
    *(Record(f"SparseSparse{name}", PAIRS, bad=[Call(*A, *CUBE)], gradient=False) for name in ("Maximum", "Minimum")),
    Record(
        "SparseTensorDenseAdd",
        [Call(*A, floats(4, 5)), Call(*EMPTY, floats(4, 5))],
        bad=[Call(*A, floats(4, 6)), Call(*OUTSIDE, floats(4, 5))],
    ),
    *(
        Record(
            f"SparseDenseCwise{name}",
            [*(Call(*CUBE, floats(*shape, low=1.0)) for shape in [(3, 2, 4), (2, 1), ()]), Call(*IDS, long(-2))],
            bad=[Call(*A, floats(6)), Call(*A, floats(1, 4, 5))],
        )
        for name in ("Add", "Mul", "Div")
    ),
    Record(
        "SparseTensorDenseMatMul",
        [
            Call(*A, floats(5, 3)),
            Call(*EMPTY, floats(5, 2)),
            Call(
                A[0].astype("int32"),
                floats(len(A[0]), dtype="complex64"),
                A[2],
                floats(3, 4, dtype="complex64"),
                adjoint_a=True,
                adjoint_b=True,
            ),
        ],
        bad=[
            Call(*A, floats(6, 3)),
            Call(*OUTSIDE, floats(5, 3)),
            Call(A[0] - long(1, 0), *A[1:], floats(5, 3)),
            Call(*CUBE, floats(4, 1)),
        ],
    ),
    *(
        Record(f"SparseReduce{name}", AXES, bad=[Call(*A, 2)], gradient=name == "Sum")
        for name in ("Sum", "Max", "SumSparse", "MaxSparse")
    ),
    Record("SparseSoftmax", [Call(*A), Call(*CUBE), Call(*EMPTY)], bad=[Call(*entries(5))]),
    Record(
        "SparseCross",
        [
            Call(*CROSSED, hashed_output=t == "int64", num_buckets=n, hash_key=77, out_type=t, internal_type="int64")
            for t, n in [("string", 0), ("int64", 0), ("int64", 10)]
        ],
    ),
    Record(
        "SparseCrossV2",
        [Call(*CROSSED, "+"), Call([], [], [], CROSSED[3], "")],
        bad=[Call(*CROSSED[:3], [ints(3, 1, dtype="int64")], "")],
    ),
    Record(
        "SparseCrossHashed",
        [Call(*CROSSED[:3], CROSSED[3][strong:], np.array(1000), strong, long(3, 4)) for strong in (False, True)],
    ),
    Record(
        "DenseToDenseSetOperation",
        [Call(ints(2, 2, 4), ints(2, 2, 3, seed=1), set_operation=x) for x in OPERATIONS],
        bad=[Call(ints(2, 4), ints(3, 4), set_operation="union")],
    ),
    Record("DenseToSparseSetOperation", [Call(ints(4, 2, dtype="int64"), *IDS, set_operation=x) for x in OPERATIONS]),
    Record(
        "SparseToSparseSetOperation",
        [Call(*TEXT, *TEXT, set_operation=x) for x in OPERATIONS],
        bad=[Call(*shuffled(IDS), *IDS, set_operation="union")],
    ),
    Record("SetSize", [Call(*IDS), Call(*TEXT)]),
    Record("SerializeSparse", [Call(*A), Call(*EMPTY)]),
    Record("SerializeManySparse", [Call(*GAPS), Call(*CUBE)], bad=[Call(*entries(5))]),
    Record(
        "DeserializeSparse",
        [Call(*A), Call(*TEXT, "variant")],
        run=round_trip("SerializeSparse", "DeserializeSparse"),
        gradient=False,
    ),
    Record(
        "DeserializeManySparse",
        [Call(*GAPS), Call(*CUBE)],
        run=round_trip("SerializeManySparse", "DeserializeManySparse"),
        gradient=False,
    ),
    Record(
        "DenseCountSparseOutput",
        [
            Call(ints(9), floats(0), binary_output=False),
            Call(ints(2, 9), floats(2, 9), binary_output=False, maxlength=5),
            Call(ints(2, 9), ints(0), binary_output=True, minlength=20),
        ],
        bad=[Call(ints(3) - 10, floats(0), binary_output=False)],
    ),
    Record("SparseCountSparseOutput", [Call(*IDS, WEIGHTS, binary_output=False)]),
    Record("RaggedCountSparseOutput", [Call(long(0, 4, 4, 9), ints(9, high=3), floats(9), binary_output=False)]),
    with_sparse("sparse.to_dense", [Call(A), Call(TEXT), Call(A, 1.0)], bad=[Call(floats(2)), Call(UNEVEN)]),
    with_sparse("compat.v1.sparse_to_dense", [Call([1, 3], [5], 2.0)]),
    with_sparse("compat.v1.sparse_concat", [Call(0, [A, GAPS], expand_nonconcat_dim=True)], gradient=False),
    with_sparse("compat.v1.convert_to_tensor_or_sparse_tensor", [Call(IDS), Call([1])]),
    with_sparse("sparse.from_dense", [Call(ints(3, 4, high=2)), Call(strings(["", "a"]))]),
    with_sparse("sparse.to_indicator", [Call(IDS, 6)]),
    with_sparse("sparse.eye", [Call(3), Call(2, 4, "int32")]),
    with_sparse("sparse.reorder", [Call(shuffled(A))]),
    with_sparse("sparse.reshape", [Call(A, [2, -1])]),
    with_sparse("sparse.reset_shape", [Call(GAPS), Call(EMPTY), Call(A, [9, 9])], bad=[Call(A, [1, 9])]),
    with_sparse("sparse.expand_dims", [Call(A), Call(A, 1)]),
    with_sparse("sparse.transpose", [Call(CUBE), Call(CUBE, [1, 0, 2])], bad=[Call(A, [0, 0])]),
    with_sparse("sparse.retain", [Call(GAPS, np.array([True, False, True]))]),
    with_sparse("sparse.fill_empty_rows", [Call(GAPS, 1.0)]),
    with_sparse("sparse.concat", [Call(1, [A, B]), Call(0, [A, GAPS], True)]),
    with_sparse("sparse.slice", [Call(A, [1, 0], [2, 3])]),
    with_sparse("sparse.split", [Call(A, 2, 1)]),
    with_sparse("sparse.map_values", [Call(lambda x, y: x * y, A, A)]),
    with_sparse("sparse.add", [Call(A, B), Call(floats(4, 5), A)]),
    with_sparse("sparse.maximum", [Call(A, B)], gradient=False),
    with_sparse("sparse.reduce_sum", [Call(A), Call(CUBE, -1, True)]),
    with_sparse("sparse.reduce_max", [Call(CUBE, 0, output_is_sparse=True)], gradient=False),
    with_sparse("sparse.softmax", [Call(A)]),
    with_sparse(
        "sparse.sparse_dense_matmul", [Call(A, floats(5, 2)), Call(floats(2, 4), A), Call(floats(5, 2), A, True, True)]
    ),
    with_sparse("sparse.cross", [Call([strings([["a"]] * 4), TEXT])]),
    with_sparse("sparse.cross_hashed", [Call([IDS, TEXT], 50)]),
    with_sparse("sparse.bincount", [Call(ints(2, 5)), Call(ints(2, 5), axis=-1, minlength=12), Call(IDS, axis=-1)]),
    with_sparse("sets.difference", [Call(ints(4, 3, dtype="int64"), IDS, False)]),
    with_sparse("sets.intersection", [Call(IDS, ints(4, 3, dtype="int64"))]),
    Record(
        "sparse operators",
        [Call(*A, floats(5, low=1.0)), Call(*IDS, long(4))],
        run=lambda tf, *x: [tf.SparseTensor(*x[:3]) * x[3], tf.SparseTensor(*x[:3]) / x[3]],
    ),
]
