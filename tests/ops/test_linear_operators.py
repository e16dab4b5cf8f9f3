"""Each linear operator does what TensorFlow's does."""

import numpy as np
import pytest
from harness import assert_close, floats

import rillet


def numbers(*shape, seed=0):
    return floats(*shape, dtype="float64", low=0.5, high=1.5, seed=seed)


def full(linalg, *batch, size=2):
    return linalg.LinearOperatorFullMatrix(numbers(*batch, size, size) + 2 * np.eye(size))


# Each is 6 by 6, most with a batch.
OPERATORS = {
    "full": lambda linalg: full(linalg, 2, size=6),
    "diagonal": lambda linalg: linalg.LinearOperatorDiag(numbers(2, 6)),
    "identity": lambda linalg: linalg.LinearOperatorIdentity(6, [2], "float64"),
    "scaled": lambda linalg: linalg.LinearOperatorScaledIdentity(6, numbers(2)),
    "triangular": lambda linalg: linalg.LinearOperatorLowerTriangular(numbers(2, 6, 6)),
    "reflection": lambda linalg: linalg.LinearOperatorHouseholder(numbers(2, 6)),
    "permutation": lambda linalg: linalg.LinearOperatorPermutation([2, 0, 1, 5, 3, 4], np.float64),
    "toeplitz": lambda linalg: linalg.LinearOperatorToeplitz(numbers(2, 6), numbers(2, 6, seed=1)),
    "tridiagonal": lambda linalg: linalg.LinearOperatorTridiag(numbers(2, 3, 6)),
    "circulant": lambda linalg: linalg.LinearOperatorCirculant(numbers(2, 6) * (1 + 2j), np.complex128),
    "circulant 2D": lambda linalg: linalg.LinearOperatorCirculant2D(numbers(2, 3) * (1 + 2j), np.complex128),
    "adjoint": lambda linalg: linalg.LinearOperatorAdjoint(full(linalg, 2, size=6)),
    "inverse": lambda linalg: full(linalg, size=6).inverse(),
    "product": lambda linalg: full(linalg, size=6).matmul(full(linalg, 2, size=6)),
    "kronecker": lambda linalg: linalg.LinearOperatorKronecker([full(linalg, 2), full(linalg, size=3)]),
    "block diagonal": lambda linalg: linalg.LinearOperatorBlockDiag([full(linalg, 2), full(linalg, size=4)]),
    "block triangular": lambda linalg: linalg.LinearOperatorBlockLowerTriangular(
        [[full(linalg, 2)], [linalg.LinearOperatorFullMatrix(numbers(4, 2)), full(linalg, size=4)]]
    ),
    "update": lambda linalg: linalg.LinearOperatorLowRankUpdate(
        full(linalg, size=6), numbers(2, 6, 2), numbers(2), numbers(2, 6, 2, seed=1)
    ),
}


def results(tf, make):
    operator = make(tf.linalg)
    x = tf.cast(numbers(2, 6, 3), operator.dtype)
    found = [operator.to_dense(), operator.shape_tensor(), operator.determinant(), operator.log_abs_determinant()]
    found += [operator.trace(), operator.matmul(tf.linalg.adjoint(x), adjoint_arg=True)]
    for adjoint in False, True:
        found += [operator.matmul(x, adjoint), operator.solve(x, adjoint), operator.matvec(x[..., 0], adjoint)]
    return found


@pytest.mark.parametrize("kind", OPERATORS)
def test_values(kind, tensorflow):
    for got, wanted in zip(results(rillet, OPERATORS[kind]), results(tensorflow, OPERATORS[kind])):
        assert_close(got, wanted)


def test_variables_are_read_on_each_use_and_sizes_may_be_unknown():
    scale = rillet.Variable([2.0, 4.0])
    operator = rillet.linalg.LinearOperatorDiag(scale)

    @rillet.function(input_signature=[rillet.TensorSpec([None, None, None])])
    def total(matrices):
        with rillet.GradientTape() as tape:
            product = operator @ rillet.linalg.LinearOperatorLowerTriangular(matrices)
            value = rillet.reduce_sum(product.log_abs_determinant()) + 0 * product.trace()
        return tape.gradient(value, operator.trainable_variables)[0]

    scale.assign([4.0, 8.0])
    np.testing.assert_allclose(total(np.ones([1, 2, 2], "float32")), [0.25, 0.125])


def test_a_subclass_needs_only_a_shape_and_a_product():
    class Doubling(rillet.linalg.LinearOperator):
        def _shape(self):
            return rillet.TensorShape([2, 2])

        def _matmul(self, x, adjoint=False, adjoint_arg=False):
            return 2 * x

    operator = Doubling(rillet.float32)
    np.testing.assert_allclose(operator.solvevec([2.0, 6.0]), [1, 3])
    with pytest.raises(ValueError, match="does not fit"):
        operator.matvec([1.0, 2.0, 3.0])
