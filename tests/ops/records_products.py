import itertools

import numpy as np
from harness import Call, Record, extremes, floats, ints

FLAGS = list(itertools.product([False, True], repeat=2))
KINDS = ["float16", "bfloat16", "float64", "complex64"]


def flipped(x, flip):
    return np.ascontiguousarray(x.mT) if flip else x


def operands(*shapes, dtype="float32"):
    return [floats(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def batched(x, y, dtype="float32"):
    x, y = operands(x, y, dtype=dtype)
    return [Call(flipped(x, p), flipped(y, q), adj_x=p, adj_y=q) for p, q in FLAGS]


EQUATIONS = {
    "ij,jk->ik": [(2, 3), (3, 4)],
    "abc,cde->abde": [(2, 3, 4), (4, 2, 5)],
    "aecd,abcd->acbe": [(2, 3, 2, 4), (2, 5, 2, 4)],
    "acbe,aecd->abcd": [(2, 2, 5, 3), (2, 3, 2, 4)],
    "abcd,cde->abe": [(2, 3, 2, 4), (2, 4, 5)],
    "...ij,...kj->...ki": [(2, 1, 3, 4), (5, 2, 4)],
    "i...,i->...": [(3, 2, 2), (3,)],
    "i,j->ji": [(2,), (3,)],
    "i,i->i": [(3,), (3,)],
    ",->": [(), ()],
    "ijk,l->j": [(2, 3, 4), (2,)],
    "iji,jkk->ik": [(2, 3, 2), (3, 4, 4)],
    "iii->i": [(3, 3, 3)],
    "ii->": [(3, 3)],
    "ij->iji": [(2, 3)],
    "...i->i...": [(2, 3, 4)],
    "bij,bjk->bik": [(2, 3, 0), (2, 0, 4)],
    "bij,jk->bik": [(0, 3, 2), (2, 4)],
}

RECORDS = [
    Record(
        "MatMul",
        [
            *(
                Call(flipped(a, p), flipped(b, q), transpose_a=p, transpose_b=q)
                for a, b in [operands((2, 3), (3, 4), dtype="complex64")]
                for p, q in FLAGS
            ),
            *(Call(*operands((5, 7), (7, 3), dtype=dtype)) for dtype in ["float32", *KINDS]),
            Call(*operands((2, 0), (0, 3))),
            Call(*operands((0, 2), (2, 3))),
            Call(extremes()[:, None], extremes()[None]),
            Call(ints(40, 30, low=-50, high=50), ints(30, 20)),
            Call(ints(40, 30, high=2**20), ints(30, 20, high=2**20)),
            Call(ints(40, 30, dtype="int64", high=2**40), ints(30, 20, dtype="int64", high=2**40)),
        ],
        bad=[Call(floats(2, 2), floats(3, 2)), Call(floats(2), floats(2, 2)), Call(floats(2, 2), ints(2, 2))],
    ),
    Record(
        "BatchMatMulV2",
        [
            *batched((2, 1, 3, 4), (5, 4, 2), "complex64"),
            *batched((2, 3, 4), (4, 2)),
            *(Call(*operands((3, 4), (2, 4, 2), dtype=dtype)) for dtype in KINDS),
            Call(*operands((0, 3, 4), (4, 2))),
            Call(*operands((2, 3, 0), (0, 2))),
            Call(ints(2, 3, 4), ints(2, 4, 2)),
        ],
        bad=[Call(floats(2, 2, 2), floats(3, 2, 2)), Call(floats(2), floats(2, 2)), Call(floats(1, 2), floats(1, 2))],
    ),
    Record("BatchMatMul", batched((2, 3, 4), (2, 4, 2))),
    Record("BatchMatMulV3", [Call(*[ints(2, 3, 3, dtype="int8", high=100)] * 2, Tout="int32", adj_y=True)]),
    Record("SparseMatMul", [Call(floats(3, 2), floats(3, 4), transpose_a=True, a_is_sparse=True)]),
    Record(
        "matmul",
        [
            Call(floats(2, 3), floats(4, 3), transpose_b=True),
            Call(floats(1, 2), [[1], [2]]),
            Call(np.zeros((1, 1), "float32"), extremes()[None]),
            Call(*operands((3, 2), (4, 3), dtype="complex64"), adjoint_a=True, transpose_b=True),
            Call(*operands((2, 3, 2), (4, 3), dtype="complex64"), transpose_a=True, adjoint_b=True),
            Call(*[ints(3, 3, dtype="int8", high=100)] * 2, output_type="int32"),
        ],
        bad=[Call(floats(2, 2), floats(3, 2)), Call(floats(2, 2), floats(2, 2), transpose_a=True, adjoint_a=True)],
    ),
    Record("linalg.matvec", [Call(floats(2, 3, 4), floats(4)), Call(floats(3, 4), floats(2, 3), transpose_a=True)]),
    Record(
        "Einsum",
        [
            *(Call(operands(*shapes), equation=equation) for equation, shapes in EQUATIONS.items()),
            *(Call(operands((3, 2), (4, 3), dtype=dtype), equation="ji,kj->ik") for dtype in KINDS),
            Call([ints(2, 3), ints(3)], equation="ij,j->i"),
        ],
        bad=[
            Call(operands((2, 3), (1, 4)), equation="ij,jk->ik"),
            Call(operands((2, 3)), equation="ij->k"),
            Call(operands((2, 3)), equation="ijk->i"),
            Call(operands((2, 3)), equation="ii->i"),
            Call(operands((2, 3)), equation="...i->i"),
            Call(operands((2, 3)), equation="ij"),
        ],
    ),
    Record(
        "einsum",
        [
            Call("ij, jk", floats(2, 3), floats(3, 4)),
            Call("...ba", floats(2, 3, 4)),
            Call("ab,cd,bc,d->a", *operands((2, 3), (4, 5), (3, 4), (5,))),
            Call("...i,ij,...j->...", *operands((2, 3), (3, 4), (2, 4))),
        ],
        bad=[Call("i->ii", floats(2)), Call("i,j", floats(2)), Call("1->1", floats(2))],
    ),
    Record(
        "tensordot",
        [
            *(Call(floats(2, 3, 3), floats(3, 3, 4), axes) for axes in (0, 1, 2, [1, 0], [[-1, 1], [0, 1]])),
            Call(floats(0, 3), floats(3), 1),
        ],
        bad=[Call(floats(2), floats(2), 2), Call(floats(2), floats(3), 1), Call(floats(2), floats(2), [[0], []])],
    ),
]
