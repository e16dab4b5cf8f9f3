import itertools

import numpy as np
import scipy.linalg
from harness import Call, Record, floats, ints

FLAGS = list(itertools.product([False, True], repeat=2))


def dominant(*shape, dtype="float32"):
    """Well-conditioned matrices."""
    return (floats(*shape, dtype=dtype, low=-1, high=1) + 3 * np.eye(*shape[-2:])).astype(dtype)


def positive(*shape, dtype="float32"):
    x = dominant(*shape, dtype=dtype)
    return x @ x.mT.conj()


SQUARES = [dominant(2, 3, 3), dominant(4, 4, dtype="complex128"), dominant(1, 1), floats(0, 2, 2), floats(2, 0, 0)]
OBLONGS = [floats(2, 4, 3), floats(2, 4, dtype="complex128"), floats(5, 2, dtype="complex64"), floats(3, 3)]
SINGULAR = np.array([[4, 6], [2, 3]], float)
COMPLEX, COLUMNS = dominant(2, 4, 4, dtype="complex128"), floats(2, 4, 2, dtype="complex128")
A, B = dominant(2, 3, 3), floats(2, 3, 2)
BANDS = floats(2, 3, 4, dtype="complex128") + 3
NOT_SQUARE = [Call(floats(2, 3)), Call(floats(3)), Call(ints(2, 2))]
MISMATCHED = [Call(A, floats(2, 4, 2)), Call(A, floats(3, 3, 2)), Call(A[:, :2], B[:, :2])]


def each(arrays, **attrs):
    return [Call(x, **attrs) for x in arrays]


def hermitian_cholesky(tf, x):
    """The gradient is for changes that keep the input Hermitian."""
    return tf.raw_ops.Cholesky(input=(x + tf.linalg.adjoint(x)) / 2)


def projections(tf, left, right):
    """The outer products of matching columns, which do not depend on the columns' signs."""
    return left[..., :, None, :] * tf.math.conj(right)[..., None, :, :]


def qr_parts(tf, x, **attrs):
    q, r = tf.raw_ops.Qr(input=x, **attrs)
    return projections(tf, q, tf.linalg.adjoint(r)), tf.matmul(q, q, adjoint_b=True)


def svd_parts(tf, x, **attrs):
    s, u, v = tf.raw_ops.Svd(input=x, **attrs)
    if not attrs.get("compute_uv", True):
        return s
    count = tf.shape(s)[-1]
    rest = [tf.matmul(side[..., count:], side[..., count:], adjoint_b=True) for side in (u, v)]
    return s, projections(tf, u[..., :count], v[..., :count]), rest


def eigh_parts(tf, x, compute_v=True):
    e, v = tf.raw_ops.SelfAdjointEigV2(input=x, compute_v=compute_v)
    return e, projections(tf, v, v) if compute_v else []


def eig_parts(tf, x, compute_v=True):
    e, v = tf.raw_ops.Eig(input=x, Tout=tf.complex128, compute_v=compute_v)
    return e, projections(tf, v, v) if compute_v else []


def with_lu(name):
    return lambda tf, x, *args: getattr(tf.linalg, name)(*tf.linalg.lu(x), *args)


def old(name, *args, gives, **attrs):
    """TensorFlow no longer runs these."""
    return Record(name, [Call(*args, **attrs).gives(*gives)], gradient=False)


P = positive(3, 3, dtype="float64")
L, (E, V), (U, S, VT) = np.linalg.cholesky(P), np.linalg.eigh(P), np.linalg.svd(P)

RECORDS = [
    Record("MatrixInverse", each(SQUARES) + each([COMPLEX], adjoint=True), [*NOT_SQUARE, Call(SINGULAR)]),
    Record(
        "MatrixDeterminant",
        each([*SQUARES, SINGULAR, np.zeros((3, 3)), np.stack([SINGULAR * 1j, np.eye(2)]), np.full((2, 2), np.nan)]),
        NOT_SQUARE,
    ),
    Record("LogMatrixDeterminant", each([*SQUARES, -A]), NOT_SQUARE),
    Record(
        "MatrixSolve",
        [Call(A, B), Call(COMPLEX, COLUMNS), Call(COMPLEX, COLUMNS, adjoint=True), Call(A, B[..., :0])],
        [*MISMATCHED, Call(SINGULAR, SINGULAR)],
    ),
    Record(
        "MatrixTriangularSolve",
        [
            *(Call(COMPLEX, COLUMNS[0], lower=lower, adjoint=adjoint) for lower, adjoint in FLAGS),
            Call(A[0], B),
            Call(dominant(99, 99, dtype="float64") + 9 * np.eye(99), floats(99, 2, dtype="float64")),
            Call(floats(0, 0), floats(0, 2)),
        ],
        MISMATCHED,
    ),
    Record(
        "MatrixSolveLs",
        [
            *(
                Call(x, floats(*x.shape[:-1], 2, dtype=x.dtype), penalty, fast=fast)
                for x in (dominant(2, 4, 3), dominant(2, 4, dtype="complex64"))
                for penalty, fast in [(0.0, True), (0.7, True), (0.7, False)]
            ),
            Call(floats(0, 2), floats(0, 3), 0.0).gives(np.zeros((2, 3), "float32")),
        ],
        [Call(A, floats(2, 4, 2), 0.0), Call(A, B, -1.0)],
    ),
    Record(
        "BandedTriangularSolve",
        [Call(BANDS, COLUMNS, lower=lower, adjoint=adjoint) for lower, adjoint in FLAGS] + [Call(A[0, :1] + 4, B)],
        [Call(A * 0, B), Call(A, floats(2, 4, 2))],
    ),
    Record("TridiagonalSolve", [Call(BANDS, COLUMNS), Call(A + 4, B, partial_pivoting=False)], [Call(B.mT, B)]),
    Record("TridiagonalMatMul", [Call(*np.split(BANDS, 3, -2), COLUMNS)], [Call(A, A, A, B)]),
    Record(
        "Cholesky", each([positive(2, 3, 3), positive(3, 3, dtype="complex128"), floats(0, 0)]), run=hermitian_cholesky
    ),
    Record(
        "linalg.cholesky",
        [Call(np.tril(P)), Call(np.stack([P, -P])).gives([L, np.tril(L * np.nan)])],
        NOT_SQUARE,
        gradient=False,
    ),
    Record("CholeskyGrad", [Call(L + np.triu(P, 1), floats(3, 3, dtype="float64"))], [Call(L, L[:2, :2])]),
    Record(
        "Lu",
        each([floats(2, 4, 4), floats(3, 3, dtype="float64"), floats(0, 2, 2)]) + each([A], output_idx_type="int64"),
        [*NOT_SQUARE, Call(SINGULAR)],
        gradient=False,
    ),
    Record("Qr", each(OBLONGS), [Call(floats(3))], run=qr_parts),
    Record("linalg.qr", each([OBLONGS[0], floats(0, 3, 2)]) + each(OBLONGS[:1], full_matrices=True), gradient=False),
    Record(
        "Svd",
        each(OBLONGS) + each(OBLONGS, full_matrices=True) + each([*OBLONGS[:2], floats(0, 2, 3)], compute_uv=False),
        [Call(floats(3))],
        run=svd_parts,
    ),
    Record("linalg.svd", each([OBLONGS[1], np.full((2, 2), np.nan)], compute_uv=False)),
    Record(
        "SelfAdjointEigV2",
        each([A, positive(3, 3, dtype="complex128")]) + each([A, A[:0]], compute_v=False),
        NOT_SQUARE,
        run=eigh_parts,
    ),
    Record("Eig", [*each([COMPLEX, P + L]), Call(COMPLEX, compute_v=False)], NOT_SQUARE, run=eig_parts),
    Record("MatrixSquareRoot", each(SQUARES), NOT_SQUARE),
    Record("MatrixLogarithm", each([COMPLEX, COMPLEX[:0]]), [Call(A)]),
    Record("MatrixExponential", [Call(L).gives(scipy.linalg.expm(L))], NOT_SQUARE),
    Record("linalg.expm", each([floats(2, 3, 3, low=-1, high=1), COMPLEX / 4])),
    Record("Cross", [Call(A, -A.mT), Call(ints(3), ints(3, seed=1))], [Call(B, B), Call(A, A[0])]),
    old("BatchCholesky", P, gives=[L]),
    old("BatchCholeskyGrad", np.eye(3), np.eye(3), gives=[np.eye(3) / 2]),
    old("BatchMatrixDeterminant", P, gives=[E.prod()]),
    old("BatchMatrixInverse", L, adjoint=True, gives=[np.linalg.inv(L).T]),
    old("BatchMatrixSolve", L, P, gives=[L.T]),
    old("BatchMatrixSolveLs", L, P, 0.0, gives=[L.T]),
    old("BatchMatrixTriangularSolve", L, P, gives=[L.T]),
    old("BatchSelfAdjointEigV2", P, gives=[E, V]),
    old("BatchSelfAdjointEig", P, gives=[np.vstack([E, V.T])]),
    old("SelfAdjointEig", P, gives=[np.vstack([E, V.T])]),
    old("BatchSvd", P, gives=[S, U, VT.T]),
    Record("linalg.adjoint", each([COLUMNS, B]), [Call(floats(3))]),
    Record("linalg.matrix_transpose", each([COLUMNS, ints(2, 3)])),
    Record("linalg.trace", each([B, ints(3, 3)])),
    Record("linalg.logdet", each([P, positive(2, 3, 3, dtype="complex64")]), gradient=False),
    Record("linalg.cholesky_solve", [Call(L, P[:, :2])]),
    Record("linalg.lstsq", [Call(B, A), Call(B, A, 0.5), Call(SINGULAR, SINGULAR, fast=False)], gradient=False),
    Record("linalg.eigvalsh", each([P])),
    Record("linalg.eigvals", each([P + L])),
    Record("linalg.lu_solve", [Call(floats(2, 3, 3), B)], run=with_lu("lu_solve"), gradient=False),
    Record("linalg.lu_reconstruct", each([floats(2, 4, 4)]), run=with_lu("lu_reconstruct"), gradient=False),
    Record("linalg.lu_matrix_inverse", each([A[:, ::-1]]), run=with_lu("lu_matrix_inverse"), gradient=False),
    Record("linalg.pinv", [Call(B), Call(P, rcond=0.9)], [Call(ints(2, 2))]),
    Record("linalg.matrix_rank", [Call(B), Call(SINGULAR), Call(P, tol=S.mean())]),
    Record(
        "norm",
        [
            *(Call(B, order, axis) for order in ("euclidean", 1, 2, np.inf) for axis in (None, -2, (2, 0))),
            Call(B, 3, 1, keepdims=True),
            Call(B, 2, [-1, 0], keepdims=True),
            Call(COLUMNS, "fro", (1, 2)),
        ],
        [Call(B, "fro"), Call(B, 3, (0, 1)), Call(B, axis=(1, 1)), Call(B, 0)],
    ),
    Record("linalg.normalize", [Call(B), Call(COLUMNS, 1, -1)]),
    Record(
        "linalg.tridiagonal_solve",
        [
            Call(A, B, "matrix"),
            Call([A[0, 0, 1:], A[0, 0] + 5, A[1, 0, 1:]], B[0, :, 0], "sequence"),
            Call(BANDS, COLUMNS.mT, transpose_rhs=True, conjugate_rhs=True),
        ],
        [Call(A, B, "dense")],
    ),
    Record("linalg.tridiagonal_matmul", [Call(A, B, "matrix"), Call(A, B), Call(list(A[0]), B[0], "sequence")]),
    Record("linalg.banded_triangular_solve", [Call(A + 4, B, lower=False)]),
]
