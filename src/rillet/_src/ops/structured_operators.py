"""The linear operators that are made from tensors. They read variables anew on each use, so tapes see them."""

from __future__ import annotations

import math
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    arithmetic,
    banded_systems,
    casting,
    creation,
    diagonals,
    fourier,
    gathering,
    joining,
    linear_systems,
    matrices,
    norms,
    products,
    reductions,
    shaping,
    transcendental,
)
from rillet._src.ops.linear_operator import Hint, LinearOperator, batch_of
from rillet._src.ops.variable import Variable


def kept(value: Any, least_rank: int, name: str) -> Any:
    value = value if isinstance(value, Variable) else convert_to_tensor(value)
    if len(value.shape) < least_rank:
        raise ValueError(f"`{name}` must have a rank of at least {least_rank}, but has shape {value.shape}.")
    return value


def _sizes(value: Any) -> list[Any]:
    return shaping.sizes(convert_to_tensor(value))


def _square(vectors: Any) -> list[Any]:
    return _sizes(vectors) + _sizes(vectors)[-1:]


def _given(sizes: Any) -> list[Any]:
    """Sizes that a user gave, as ints where they are known."""
    found = shaping.elements(casting.cast(convert_to_tensor(sizes, dtype_hint=dtypes.int32), dtypes.int32))
    if any(not isinstance(size, Tensor) and size < 0 for size in found):
        raise ValueError(f"Sizes cannot be negative, but are {found}.")
    return found


class LinearOperatorFullMatrix(LinearOperator):
    """Matrices with no special structure."""

    def __init__(
        self, matrix: Any, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str = "LinearOperatorFullMatrix",
    ) -> None:  # fmt: skip
        matrix = kept(matrix, 2, "matrix")
        super().__init__(matrix.dtype, None, is_non_singular, is_self_adjoint, is_positive_definite, is_square, name)
        self.matrix = matrix

    def _sizes(self) -> list[Any]:
        return _sizes(self.matrix)

    def _to_dense(self) -> Tensor:
        return convert_to_tensor(self.matrix)


class _Triangular(LinearOperator):
    """Its diagonal holds its eigenvalues."""

    def _eigvals(self) -> Tensor:
        return self._diag_part()

    def _determinant(self) -> Tensor:
        return reductions.reduce_prod(self._diag_part(), -1)

    def _log_abs_determinant(self) -> Tensor:
        logarithms = transcendental.log(arithmetic.abs(self._diag_part()))
        return casting.cast(reductions.reduce_sum(logarithms, -1), self.dtype)


class LinearOperatorLowerTriangular(_Triangular):
    """The lower triangles of square matrices."""

    def __init__(
        self, tril: Any, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str = "LinearOperatorLowerTriangular",
    ) -> None:  # fmt: skip
        tril = kept(tril, 2, "tril")
        super().__init__(tril.dtype, None, is_non_singular, is_self_adjoint, is_positive_definite, True, name)
        self.tril = tril

    def _sizes(self) -> list[Any]:
        return _sizes(self.tril)

    def _to_dense(self) -> Tensor:
        return diagonals.band_part(self.tril, -1, 0)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return linear_systems.triangular_solve(self.tril, rhs, adjoint=adjoint)


class _Diagonal(_Triangular):
    def _column(self, adjoint: bool) -> Tensor:
        return (casting.conj(self._diag_part()) if adjoint else self._diag_part())[..., None]

    def _to_dense(self) -> Tensor:
        return diagonals.diag(self._diag_part())

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return x * self._column(adjoint)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return rhs / self._column(adjoint)


class LinearOperatorDiag(_Diagonal):
    """Diagonal matrices."""

    def __init__(
        self, diag: Any, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str = "LinearOperatorDiag",
    ) -> None:  # fmt: skip
        diag = kept(diag, 1, "diag")
        is_self_adjoint = not diag.dtype.is_complex or is_self_adjoint
        super().__init__(diag.dtype, None, is_non_singular, is_self_adjoint, is_positive_definite, True, name)
        self.diag = diag

    def _sizes(self) -> list[Any]:
        return _square(self.diag)

    def _diag_part(self) -> Tensor:
        return convert_to_tensor(self.diag)


class LinearOperatorScaledIdentity(_Diagonal):
    """Multiples of the identity. The batch is that of `multiplier`."""

    def __init__(
        self, num_rows: Any, multiplier: Any, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = True, assert_proper_shapes: bool = False,
        name: str = "LinearOperatorScaledIdentity",
    ) -> None:  # fmt: skip
        multiplier = kept(multiplier, 0, "multiplier")
        is_self_adjoint = not multiplier.dtype.is_complex or is_self_adjoint
        super().__init__(multiplier.dtype, None, is_non_singular, is_self_adjoint, is_positive_definite, True, name)
        self.multiplier, self._rows = multiplier, _given([num_rows])[0]

    def _sizes(self) -> list[Any]:
        return [*_sizes(self.multiplier), self._rows, self._rows]

    def _diag_part(self) -> Tensor:
        return shaping.broadcast_to(self.multiplier[..., None], self._sizes()[:-1])


class LinearOperatorIdentity(LinearOperatorScaledIdentity):
    """Identity matrices."""

    def __init__(
        self, num_rows: Any, batch_shape: Any = None, dtype: Any = None, is_non_singular: Hint = True,
        is_self_adjoint: Hint = True, is_positive_definite: Hint = True, is_square: Hint = True,
        assert_proper_shapes: bool = False, name: str = "LinearOperatorIdentity",
    ) -> None:  # fmt: skip
        ones = creation.ones([] if batch_shape is None else batch_shape, dtype or dtypes.float32)
        super().__init__(num_rows, ones, is_non_singular, is_self_adjoint, is_positive_definite, name=name)


class LinearOperatorZeros(LinearOperator):
    """Matrices of zeros."""

    def __init__(
        self, num_rows: Any, num_columns: Any = None, batch_shape: Any = None, dtype: Any = None,
        is_non_singular: Hint = False, is_self_adjoint: Hint = True, is_positive_definite: Hint = False,
        is_square: Hint = True, assert_proper_shapes: bool = False, name: str = "LinearOperatorZeros",
    ) -> None:  # fmt: skip
        dtype = dtype or dtypes.float32
        super().__init__(dtype, None, is_non_singular, is_self_adjoint, is_positive_definite, is_square, name)
        batch = [] if batch_shape is None else _given(batch_shape)
        self._all_sizes = (*batch, *_given([num_rows, num_rows if num_columns is None else num_columns]))

    def _sizes(self) -> list[Any]:
        return list(self._all_sizes)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        *batch, rows, columns = self._sizes()
        sizes = [*batch_of(batch, _sizes(x)[:-2]), columns if adjoint else rows, _sizes(x)[-1]]
        return creation.zeros(sizes, self.dtype)


class LinearOperatorHouseholder(LinearOperator):
    """Reflections that reverse the vectors `reflection_axis`."""

    def __init__(
        self, reflection_axis: Any, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str = "LinearOperatorHouseholder",
    ) -> None:  # fmt: skip
        reflection_axis = kept(reflection_axis, 1, "reflection_axis")
        super().__init__(reflection_axis.dtype, None, True, True, False, True, name)
        self.reflection_axis = reflection_axis

    def _sizes(self) -> list[Any]:
        return _square(self.reflection_axis)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        unit = norms.l2_normalize(self.reflection_axis, -1)[..., None]
        return x - 2 * unit * products.matmul(unit, x, adjoint_a=True)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._matmul(rhs)


class LinearOperatorPermutation(LinearOperator):
    """Makes row `perm[i]` of its argument row `i`."""

    def __init__(
        self, perm: Any, dtype: Any = dtypes.float32, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str = "LinearOperatorPermutation",
    ) -> None:  # fmt: skip
        super().__init__(dtype, None, True, is_self_adjoint, is_positive_definite, True, name)
        self.perm = kept(perm, 1, "perm")

    def _sizes(self) -> list[Any]:
        return _square(self.perm)

    def _to_dense(self) -> Tensor:
        return creation.one_hot(self.perm, self._sizes()[-1], dtype=self.dtype)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._matmul(rhs, not adjoint)


class LinearOperatorToeplitz(LinearOperator):
    """Square matrices that are constant along each diagonal. The first element of `row` is not read."""

    def __init__(
        self, col: Any, row: Any, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str = "LinearOperatorToeplitz",
    ) -> None:  # fmt: skip
        col, row = kept(col, 1, "col"), kept(row, 1, "row")
        col.shape[-1:].assert_is_compatible_with(row.shape[-1:])
        super().__init__(col.dtype, None, is_non_singular, is_self_adjoint, is_positive_definite, True, name)
        self.col, self.row = col, row

    def _sizes(self) -> list[Any]:
        return batch_of(_square(self.col), _square(self.row))

    def _to_dense(self) -> Tensor:
        *batch, size, _ = self._sizes()
        col, row = (shaping.broadcast_to(x, [*batch, size]) for x in (self.col, self.row))
        places = creation.range(size)
        line = joining.concat([row[..., :0:-1], col], -1)
        return gathering.gather(line, places[:, None] - places + (size - 1), axis=len(batch))


class LinearOperatorTridiag(LinearOperator):
    """Tridiagonal matrices, given in any form that `tridiagonal_solve` takes."""

    def __init__(
        self, diagonals: Any, diagonals_format: str = "compact", is_non_singular: Hint = None,
        is_self_adjoint: Hint = None, is_positive_definite: Hint = None, is_square: Hint = None,
        name: str = "LinearOperatorTridiag",
    ) -> None:  # fmt: skip
        is_sequence = diagonals_format == "sequence"
        diagonals = [kept(x, 1, "diagonals") for x in diagonals] if is_sequence else kept(diagonals, 2, "diagonals")
        dtype = (diagonals[0] if is_sequence else diagonals).dtype
        super().__init__(dtype, None, is_non_singular, is_self_adjoint, is_positive_definite, True, name)
        self.diagonals, self.diagonals_format = diagonals, diagonals_format

    def _bands(self) -> Tensor:
        return banded_systems.compact(self.diagonals, self.diagonals_format)

    def _sizes(self) -> list[Any]:
        return _square(self._bands()[..., 0, :])

    def _to_dense(self) -> Tensor:
        return diagonals.diag(self._bands(), k=(-1, 1), align="LEFT_RIGHT")


class _Circulant(LinearOperator):
    _depth = 1

    def __init__(
        self, spectrum: Any, input_output_dtype: Any = dtypes.complex64, is_non_singular: Hint = None,
        is_self_adjoint: Hint = None, is_positive_definite: Hint = None, is_square: Hint = True,
        name: str | None = None,
    ) -> None:  # fmt: skip
        spectrum = kept(spectrum, self._depth, "spectrum")
        is_self_adjoint = not spectrum.dtype.is_complex or is_self_adjoint
        super().__init__(input_output_dtype, None, is_non_singular, is_self_adjoint, is_positive_definite, True, name)
        self.spectrum, self.block_depth, self.block_shape = spectrum, self._depth, spectrum.shape[-self._depth :]

    def _complex(self, x: Any) -> Tensor:
        return casting.cast(x, fourier.complex_type(self.dtype))

    def _eigvals(self) -> Tensor:
        return shaping.reshape(self.spectrum, self._sizes()[:-1])

    def _sizes(self) -> list[Any]:
        sizes = _sizes(self.spectrum)
        return sizes[: -self._depth] + [math.prod(sizes[-self._depth :])] * 2

    def _filtered(self, x: Tensor, gains: Tensor, adjoint: bool) -> Tensor:
        axes, block = list(range(-self._depth, 0)), _sizes(self.spectrum)[-self._depth :]
        signals = matrices.matrix_transpose(self._complex(x))
        spectra = fourier.fftnd(shaping.reshape(signals, _sizes(signals)[:-1] + block), axes=axes)
        spectra *= shaping.expand_dims(casting.conj(gains) if adjoint else gains, ~self._depth)
        flat = shaping.reshape(fourier.ifftnd(spectra, axes=axes), _sizes(spectra)[: -self._depth] + self._sizes()[-1:])
        return casting.cast(matrices.matrix_transpose(flat), self.dtype)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._filtered(x, self._complex(self.spectrum), adjoint)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._filtered(rhs, 1 / self._complex(self.spectrum), adjoint)

    def convolution_kernel(self, name: str = "convolution_kernel") -> Tensor:
        kernel = fourier.ifftnd(self._complex(self.spectrum), axes=list(range(-self._depth, 0)))
        return casting.cast(kernel, self.dtype)


class LinearOperatorCirculant(_Circulant):
    """Cyclic convolution with the kernel whose Fourier transform is `spectrum`."""


class LinearOperatorCirculant2D(_Circulant):
    """Cyclic convolution of flattened matrices."""

    _depth = 2


class LinearOperatorCirculant3D(_Circulant):
    """Cyclic convolution of flattened volumes."""

    _depth = 3
