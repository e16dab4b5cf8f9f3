"""The linear operators that are put together from others."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import Tensor
from rillet._src.ops import joining, matrices, products, shaping
from rillet._src.ops.linear_operator import Hint, LinearOperator, OfSeveral, batch_of
from rillet._src.ops.structured_operators import LinearOperatorDiag, LinearOperatorIdentity, kept


class LinearOperatorKronecker(OfSeveral):
    """The Kronecker product of operators."""

    def _sizes(self) -> list[Any]:
        return self._batch() + [math.prod(part._sizes()[axis] for part in self.operators) for axis in (-2, -1)]

    def _each(self, x: Tensor, apply: Callable[[Any, Tensor], Tensor], axis: int) -> Tensor:
        """Each factor acts on the leading index of the rows, which then moves behind the columns."""
        columns = shaping.sizes(x)[-1]
        for part in self.operators:
            x = matrices.matrix_transpose(
                apply(part, shaping.reshape(x, [*shaping.sizes(x)[:-2], part._sizes()[axis], -1]))
            )
        return matrices.matrix_transpose(shaping.reshape(x, [*shaping.sizes(x)[:-2], columns, -1]))

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._each(x, lambda part, x: part.matmul(x, adjoint), -2 if adjoint else -1)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._each(rhs, lambda part, x: part.solve(x, adjoint), -1)

    def _log_abs_determinant(self) -> Any:
        if not self._all_square() or not self.shape[-1:].is_fully_defined():
            return super()._log_abs_determinant()
        return sum(part.log_abs_determinant() * (self.shape[-1] // part.shape[-1]) for part in self.operators)


def _stacked(blocks: list[Tensor]) -> Tensor:
    batch = batch_of(*(shaping.sizes(block)[:-2] for block in blocks))
    return joining.concat([shaping.broadcast_to(block, batch + shaping.sizes(block)[-2:]) for block in blocks], -2)


class _Blocks(OfSeveral):
    """Its products and solutions also take, and then give, a list with one block for each on the diagonal."""

    def _diagonal(self) -> list[LinearOperator]:
        return list(self.operators)

    def _others(self, blocks: dict[int, Tensor], row: int, adjoint: bool) -> list[Tensor]:
        """What the blocks off the diagonal add to one row of a product."""
        return []

    def _lengths(self, axis: int) -> list[Any]:
        return [part._sizes()[axis] for part in self._diagonal()]

    def _sizes(self) -> list[Any]:
        return [*self._batch(), sum(self._lengths(-2)), sum(self._lengths(-1))]

    def _is_blocks(self, x: Any) -> bool:
        return isinstance(x, list | tuple) and len(x) == len(self._diagonal()) and all(hasattr(b, "shape") for b in x)

    def _by_blocks(self, whole: Any, x: Any, adjoint: bool, adjoint_arg: bool) -> Any:
        if not self._is_blocks(x) or min(len(block.shape) for block in x) < 2:
            return whole(x, adjoint, adjoint_arg)
        blocks = [matrices.adjoint(block) if adjoint_arg else convert_to_tensor(block) for block in x]
        return joining.split(whole(_stacked(blocks), adjoint), self._lengths(-1 if adjoint else -2), -2)

    def matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "matmul") -> Any:
        return self._by_blocks(super().matmul, x, adjoint, adjoint_arg)

    def solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "solve") -> Any:
        return self._by_blocks(super().solve, rhs, adjoint, adjoint_arg)

    def _on_vectors(self, method: Callable[..., Any], x: Any, adjoint: bool) -> Any:
        if self._is_blocks(x) and min(len(block.shape) for block in x):
            return [block[..., 0] for block in method([block[..., None] for block in x], adjoint)]
        return super()._on_vectors(method, x, adjoint)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        blocks = dict(enumerate(joining.split(x, self._lengths(-2 if adjoint else -1), -2)))
        parts = enumerate(self._diagonal())
        return _stacked([sum(self._others(blocks, i, adjoint), part.matmul(blocks[i], adjoint)) for i, part in parts])

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        blocks = joining.split(rhs, self._lengths(-1), -2)
        found: dict[int, Tensor] = {}
        for row, part in list(enumerate(self._diagonal()))[:: -1 if adjoint else 1]:
            found[row] = part.solve(blocks[row] - sum(self._others(found, row, adjoint)), adjoint)
        return _stacked([found[row] for row in sorted(found)])

    def _determinant(self) -> Any:
        return functools.reduce(lambda a, b: a * b, (part.determinant() for part in self._diagonal()))

    def _log_abs_determinant(self) -> Any:
        return sum(part.log_abs_determinant() for part in self._diagonal())


class LinearOperatorBlockDiag(_Blocks):
    """Operators along the diagonal, and zeros elsewhere."""

    def __init__(
        self, operators: Any, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = True, name: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(operators, is_non_singular, is_self_adjoint, is_positive_definite, is_square, name)
        self.is_self_adjoint = all(part.is_self_adjoint for part in self.operators) or is_self_adjoint
        self.is_positive_definite = all(part.is_positive_definite for part in self.operators) or is_positive_definite


class LinearOperatorBlockLowerTriangular(_Blocks):
    """Rows of operators, each of which ends on the diagonal with a square one."""

    @staticmethod
    def _flat(operators: Any) -> list[LinearOperator]:
        if [len(row) for row in operators] != list(range(1, len(operators) + 1)):
            raise ValueError(f"The rows must hold 1, 2, 3... operators, but hold {[len(row) for row in operators]}.")
        return [part for row in operators for part in row]

    def _diagonal(self) -> list[LinearOperator]:
        return [row[-1] for row in self.operators]

    def _others(self, blocks: dict[int, Tensor], row: int, adjoint: bool) -> list[Tensor]:
        if adjoint:
            return [self.operators[other][row].matmul(x, True) for other, x in blocks.items() if other > row]
        return [self.operators[row][other].matmul(x) for other, x in blocks.items() if other < row]


class LinearOperatorLowRankUpdate(LinearOperator):
    """`base_operator + u @ diag(diag_update) @ adjoint(v)`, where `v` is `u` unless it is given."""

    def __init__(
        self, base_operator: LinearOperator, u: Any, diag_update: Any = None, v: Any = None,
        is_diag_update_positive: Hint = None, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str = "LinearOperatorLowRankUpdate",
    ) -> None:  # fmt: skip
        dtype = base_operator.dtype
        super().__init__(dtype, None, is_non_singular, is_self_adjoint, is_positive_definite, is_square, name)
        self.base_operator, self.u = base_operator, kept(u, 2, "u")
        self.v = self.u if v is None else kept(v, 2, "v")
        self.diag_update = None if diag_update is None else kept(diag_update, 1, "diag_update")
        self.is_diag_update_positive = diag_update is None or is_diag_update_positive
        self.diag_operator: LinearOperator = (
            LinearOperatorIdentity(shaping.sizes(convert_to_tensor(self.u))[-1], dtype=dtype)
            if diag_update is None
            else LinearOperatorDiag(self.diag_update)
        )

    def _sizes(self) -> list[Any]:
        sizes = [shaping.sizes(convert_to_tensor(x)) for x in (self.u, self.v)]
        sizes += [self.diag_operator._sizes(), self.base_operator._sizes()]
        return batch_of(*(each[:-2] for each in sizes)) + sizes[-1][-2:]

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        left, right = (self.v, self.u) if adjoint else (self.u, self.v)
        inner = self.diag_operator.matmul(products.matmul(right, x, adjoint_a=True), adjoint)
        return self.base_operator.matmul(x, adjoint) + products.matmul(left, inner)
