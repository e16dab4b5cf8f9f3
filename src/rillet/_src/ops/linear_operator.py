"""`LinearOperator`: a batch of matrices that is known by what it does, so that its structure can save work."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.shapes import Dimension, TensorShape
from rillet._src.core.specs import broadcast
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    arithmetic,
    assertions,
    casting,
    creation,
    diagonals,
    factorizations,
    linear_systems,
    logic,
    matrices,
    matrix_functions,
    products,
    reductions,
    shaping,
)
from rillet._src.ops.module import Module

Hint = bool | None


def batch_of(*sizes: list[Any]) -> list[Any]:
    """Broadcasts lists of sizes, each of which is an int or a scalar tensor."""

    def join(a: Any, b: Any) -> Any:
        if isinstance(a, Tensor) or isinstance(b, Tensor):
            return logic.select(logic.equal(a, 1), b, a)
        return broadcast([a], [b])[0]

    return [functools.reduce(join, each) for each in itertools.zip_longest(*map(reversed, sizes), fillvalue=1)][::-1]


class LinearOperator(Module):
    """A subclass defines `_shape` and `_matmul`, and any other method with an underscore that it can do better.

    The `is_` arguments are promises, which are not checked. None means that nothing is promised.
    """

    def __init__(
        self, dtype: Any, graph_parents: Any = None, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str | None = None, parameters: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if is_positive_definite and is_non_singular is False:
            raise ValueError("A positive definite operator cannot be singular.")
        self.is_non_singular = is_positive_definite or is_non_singular
        if (self.is_non_singular or is_self_adjoint) and is_square is False:
            raise ValueError("An operator that is non-singular or self-adjoint must be square.")
        self.is_self_adjoint, self.is_positive_definite = is_self_adjoint, is_positive_definite
        self._is_square = self.is_non_singular or is_self_adjoint or is_square
        self.dtype, self.parameters = dtypes.as_dtype(dtype), dict(parameters or {})
        self._name = name or type(self).__name__

    def _sizes(self) -> list[Any]:
        """The shape, as ints and scalar tensors. An operator defines either this or `_shape`."""
        if type(self)._shape is LinearOperator._shape:
            raise NotImplementedError(f"{type(self).__name__} must define `_shape`.")
        return [self._shape_tensor()[axis] if size is None else size for axis, size in enumerate(self._shape())]

    def _shape(self) -> TensorShape:
        return TensorShape([None if isinstance(size, Tensor) else size for size in self._sizes()])

    def _shape_tensor(self) -> Tensor:
        return convert_to_tensor(self._sizes(), dtypes.int32)

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self._shape())

    @property
    def batch_shape(self) -> TensorShape:
        return self.shape[:-2]

    @property
    def tensor_rank(self) -> int:
        return len(self.shape)

    @property
    def domain_dimension(self) -> Dimension:
        return Dimension(self.shape[-1])

    @property
    def range_dimension(self) -> Dimension:
        return Dimension(self.shape[-2])

    @property
    def is_square(self) -> Hint:
        rows, columns = self.shape[-2:]
        return self._is_square if None in (rows, columns) else rows == columns

    def shape_tensor(self, name: str = "shape_tensor") -> Tensor:
        return convert_to_tensor(self._sizes(), dtypes.int32)

    def batch_shape_tensor(self, name: str = "batch_shape_tensor") -> Tensor:
        return self.shape_tensor()[:-2]

    def tensor_rank_tensor(self, name: str = "tensor_rank_tensor") -> Tensor:
        return convert_to_tensor(self.tensor_rank)

    def domain_dimension_tensor(self, name: str = "domain_dimension_tensor") -> Tensor:
        return self.shape_tensor()[-1]

    def range_dimension_tensor(self, name: str = "range_dimension_tensor") -> Tensor:
        return self.shape_tensor()[-2]

    def _require_square(self, what: str) -> None:
        if self.is_square is False:
            raise NotImplementedError(f"Only a square operator has {what}, but {self.name} has shape {self.shape}.")

    def _operand(self, x: Any, axis: int, adjoint_arg: bool = False) -> Tensor:
        """`x` as matrices with as many rows as the operator's size along `axis`."""
        x = convert_to_tensor(x, dtype_hint=self.dtype)
        if x.dtype is not self.dtype:
            raise TypeError(f"{self.name} takes {self.dtype.name}, but got {x.dtype.name}.")
        x = matrices.adjoint(x) if adjoint_arg else x
        if not x.shape.with_rank_at_least(2)[-2:-1].is_compatible_with([self.shape[axis]]):
            raise ValueError(f"{self.name} has shape {self.shape}, which does not fit matrices of shape {x.shape}.")
        return x

    def _on_vectors(self, method: Callable[..., Tensor], x: Any, adjoint: bool) -> Any:
        return method(convert_to_tensor(x, dtype_hint=self.dtype)[..., None], adjoint)[..., 0]

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        """Like `_solve`, it always gets `x` with `adjoint_arg` already applied."""
        if type(self)._to_dense is LinearOperator._to_dense:
            raise NotImplementedError(f"{type(self).__name__} must define `_matmul`.")
        return products.matmul(self._to_dense(), x, adjoint_a=adjoint)

    def matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "matmul") -> Any:
        """The product with matrices, or with another operator."""
        if isinstance(x, LinearOperator):
            return LinearOperatorComposition([self.H if adjoint else self, x.H if adjoint_arg else x])
        return self._matmul(self._operand(x, -2 if adjoint else -1, adjoint_arg), adjoint=adjoint, adjoint_arg=False)

    def __matmul__(self, other: Any) -> Any:
        return self.matmul(other)

    def matvec(self, x: Any, adjoint: bool = False, name: str = "matvec") -> Any:
        return self._on_vectors(self.matmul, x, adjoint)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        dense = self.to_dense()
        batch = batch_of(shaping.sizes(dense)[:-2], shaping.sizes(rhs)[:-2])
        dense, rhs = (shaping.broadcast_to(x, batch + shaping.sizes(x)[-2:]) for x in (dense, rhs))
        return linear_systems.solve(dense, rhs, adjoint)

    def solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "solve") -> Any:
        """The `x` for which `matmul(x, adjoint)` is `rhs`."""
        self._require_square("solutions")
        if self.is_non_singular is False:
            raise NotImplementedError(f"{self.name} is singular, so it cannot be solved.")
        if isinstance(rhs, LinearOperator):
            return self.inverse().matmul(rhs, adjoint, adjoint_arg)
        return self._solve(self._operand(rhs, -1, adjoint_arg), adjoint=adjoint, adjoint_arg=False)

    def solvevec(self, rhs: Any, adjoint: bool = False, name: str = "solve") -> Any:
        return self._on_vectors(self.solve, rhs, adjoint)

    def _to_dense(self) -> Tensor:
        *batch, _, columns = self._sizes()
        return self.matmul(shaping.broadcast_to(creation.eye(columns, dtype=self.dtype), [*batch, columns, columns]))

    def to_dense(self, name: str = "to_dense") -> Tensor:
        return self._to_dense()

    def _determinant(self) -> Tensor:
        return matrix_functions.det(self.to_dense())

    def determinant(self, name: str = "det") -> Tensor:
        self._require_square("a determinant")
        return self._determinant()

    def _log_abs_determinant(self) -> Tensor:
        return matrix_functions.slogdet(self.to_dense())[1]

    def log_abs_determinant(self, name: str = "log_abs_det") -> Tensor:
        self._require_square("a determinant")
        return self._log_abs_determinant()

    def _diag_part(self) -> Tensor:
        return diagonals.diag_part(self.to_dense())

    def diag_part(self, name: str = "diag_part") -> Tensor:
        return self._diag_part()

    def trace(self, name: str = "trace") -> Tensor:
        return reductions.reduce_sum(self.diag_part(), -1)

    def add_to_tensor(self, x: Any, name: str = "add_to_tensor") -> Tensor:
        return self.to_dense() + x

    def _eigvals(self) -> Tensor:
        return factorizations.eigvalsh(self.to_dense())

    def eigvals(self, name: str = "eigvals") -> Tensor:
        if not self.is_self_adjoint:
            raise NotImplementedError(f"`eigvals` needs a self-adjoint operator, which {self.name} is not known to be.")
        return self._eigvals()

    def cond(self, name: str = "cond") -> Tensor:
        """The ratio of the largest singular value to the smallest."""
        values = factorizations.svd(self.to_dense(), compute_uv=False)
        return values[..., 0] / values[..., -1]

    def adjoint(self, name: str = "adjoint") -> LinearOperator:
        return self if self.is_self_adjoint else LinearOperatorAdjoint(self)

    H = property(adjoint)

    def inverse(self, name: str = "inverse") -> LinearOperator:
        return LinearOperatorInversion(self)

    def cholesky(self, name: str = "cholesky") -> LinearOperator:
        from rillet._src.ops.structured_operators import LinearOperatorLowerTriangular

        if not (self.is_self_adjoint and self.is_positive_definite):
            raise ValueError(f"To be factored, {self.name} must be known to be self-adjoint and positive definite.")
        return LinearOperatorLowerTriangular(factorizations.cholesky(self.to_dense()), is_non_singular=True)

    def assert_non_singular(self, name: str = "assert_non_singular") -> Any:
        size = casting.cast(arithmetic.maximum(100, self.domain_dimension_tensor()), self.dtype.real_dtype)
        limit = 1 / (size * float(np.finfo(self.dtype.numpy).eps))
        return assertions.assert_less(self.cond(), limit, message=f"{self.name} is singular, within rounding.")

    def assert_positive_definite(self, name: str = "assert_positive_definite") -> Any:
        dense = self.to_dense()
        values = casting.real(factorizations.eigvalsh(dense + matrices.adjoint(dense)))
        return assertions.assert_positive(values, message=f"{self.name} is not positive definite.")

    def assert_self_adjoint(self, name: str = "assert_self_adjoint") -> Any:
        dense = self.to_dense()
        return assertions.assert_equal(dense, matrices.adjoint(dense), message=f"{self.name} is not self-adjoint.")


class _OfOne(LinearOperator):
    """Made from one operator, whose promises hold for it too."""

    def __init__(
        self, operator: LinearOperator, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str | None = None,
    ) -> None:  # fmt: skip
        given = is_non_singular, is_self_adjoint, is_positive_definite, is_square
        own = operator.is_non_singular, operator.is_self_adjoint, operator.is_positive_definite, operator.is_square
        if any({a, b} == {True, False} for a, b in zip(given, own)):
            raise ValueError(f"The promises {given} contradict those of {operator.name}, which are {own}.")
        singular, adjoint, definite, square = (b if a is None else a for a, b in zip(given, own))
        super().__init__(operator.dtype, None, singular, adjoint, definite, square, name)
        self.operator = operator

    def _sizes(self) -> list[Any]:
        *batch, rows, columns = self.operator._sizes()
        return [*batch, columns, rows]


class LinearOperatorAdjoint(_OfOne):
    """The conjugate transpose of an operator."""

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self.operator.matmul(x, not adjoint)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self.operator.solve(rhs, not adjoint)

    def _determinant(self) -> Tensor:
        return casting.conj(self.operator.determinant())

    def _log_abs_determinant(self) -> Tensor:
        return self.operator.log_abs_determinant()


class LinearOperatorInversion(_OfOne):
    """The inverse of an operator."""

    def __init__(
        self, operator: LinearOperator, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str | None = None,
    ) -> None:  # fmt: skip
        if False in (is_non_singular, operator.is_non_singular, operator.is_square):
            raise ValueError(f"{operator.name} has no inverse: it is singular or not square.")
        super().__init__(operator, True, is_self_adjoint, is_positive_definite, is_square, name)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self.operator.solve(x, adjoint)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self.operator.matmul(rhs, adjoint)

    def _determinant(self) -> Tensor:
        return 1 / self.operator.determinant()

    def _log_abs_determinant(self) -> Tensor:
        return -self.operator.log_abs_determinant()


class OfSeveral(LinearOperator):
    """Made from operators of one dtype, whose batches broadcast."""

    def __init__(
        self, operators: Any, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str | None = None,
    ) -> None:  # fmt: skip
        operators = list(operators)
        parts = self._flat(operators)
        if not parts:
            raise ValueError("`operators` cannot be empty.")
        if len({part.dtype for part in parts}) > 1:
            raise TypeError(f"The operators must have one dtype, but have {[part.dtype.name for part in parts]}.")
        if is_non_singular is None and all(part.is_non_singular for part in parts):
            is_non_singular = True
        super().__init__(parts[0].dtype, None, is_non_singular, is_self_adjoint, is_positive_definite, is_square, name)
        self.operators = operators
        self._sizes()  # Checks that they fit together.

    @staticmethod
    def _flat(operators: Any) -> list[LinearOperator]:
        return operators

    def _batch(self) -> list[Any]:
        return batch_of(*(part._sizes()[:-2] for part in self._flat(self.operators)))

    def _all_square(self) -> bool:
        return all(part.is_square for part in self.operators)


class LinearOperatorComposition(OfSeveral):
    """The product of operators, of which the last is applied first."""

    def _sizes(self) -> list[Any]:
        for left, right in itertools.pairwise(self.operators):
            if not left.shape[-1:].is_compatible_with(right.shape[-2:-1]):
                raise ValueError(f"Cannot multiply operators of shapes {left.shape} and {right.shape}.")
        return [*self._batch(), self.operators[0]._sizes()[-2], self.operators[-1]._sizes()[-1]]

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return functools.reduce(
            lambda x, part: part.matmul(x, adjoint), list(self.operators)[:: 1 if adjoint else -1], x
        )

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        if not self._all_square():
            return super()._solve(rhs, adjoint)
        order = list(self.operators)[:: -1 if adjoint else 1]
        return functools.reduce(lambda x, part: part.solve(x, adjoint), order, rhs)

    def _log_abs_determinant(self) -> Any:
        if not self._all_square():
            return super()._log_abs_determinant()
        return sum(part.log_abs_determinant() for part in self.operators)
