"""Ops on the diagonals of matrices. Diagonal `k` lies `k` places above the main one."""

from __future__ import annotations

from typing import Any

from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import INDICES
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite
from rillet._src.core.sharing import cached_property
from rillet._src.core.specs import Shape, Size, Spec, merge_shapes, product, smaller
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, basic, creation, gathering, joining, logic, shaping

_ALIGNMENTS = ("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT")  # Of the diagonals above, then those below.


def _matrix_size(input: Spec) -> Shape:
    if input.rank < 2:
        raise invalid(f"the input must have at least two axes, but has shape {list(input.shape)}.")
    return input.shape[-2:]


def _least(a: Any, b: Any) -> Any:
    return arithmetic.minimum(a, b) if isinstance(a, Tensor) or isinstance(b, Tensor) else smaller(a, b)


def _limits(k: Tensor) -> tuple[int, int]:
    given = basic.static_value(k)
    if given.ndim > 1 or given.size not in (1, 2) or given.flat[0] > given.flat[-1]:
        raise invalid(f"`k` must be one diagonal, or the lowest and the highest, but is {given.tolist()}.")
    return int(given.flat[0]), int(given.flat[-1])


class _Band:
    """Adjacent diagonals of some matrices. They are stored as rows of equal length, the highest first."""

    def __init__(self, matrices: Tensor, k: Tensor, align: str) -> None:
        rows, columns = _matrix_size(matrices.spec)
        self.low, self.high = _limits(k)
        if (self.low < 0 and self.low <= -rows) or (self.high > 0 and self.high >= columns):
            raise invalid(f"matrices of shape {[rows, columns]} have no diagonals {self.low} to {self.high}.")
        self.count, self.align = self.high - self.low + 1, align
        self.shape = (*matrices.spec.shape[:-2], *[self.count][: self.count - 1], self._longest(rows, columns))
        *self.batch, self.rows, self.columns = shaping.sizes(matrices)

    def _longest(self, rows: Size, columns: Size) -> Size:
        return _least(rows + min(self.high, 0), columns - max(self.low, 0))

    @cached_property
    def length(self) -> Any:
        return self._longest(self.rows, self.columns)

    def start(self, diagonal: Tensor) -> Tensor:
        """Where each diagonal begins in its stored row."""
        length = _least(self.rows + _least(diagonal, 0), self.columns + _least(-diagonal, 0))
        above, below = (self.length - length if side == "RIGHT" else 0 for side in self.align.split("_"))
        return logic.select(diagonal > 0, above, below)


@composite("MatrixDiagPartV3", "T, int32, T -> diagonal: T", align=_ALIGNMENTS)
def diag_part_v3(input: Tensor, k: Tensor, padding_value: Tensor, *, align: str = "RIGHT_LEFT") -> Tensor:
    padding_value.spec.with_rank(0, "`padding_value`")
    band = _Band(input, k, align)
    flat = shaping.reshape(input, [*band.batch, band.rows * band.columns])
    if band.count == 1:
        first = band.low if band.low >= 0 else -band.low * band.columns
        return gathering.gather(flat, creation.range(band.length) * (band.columns + 1) + first, axis=-1)
    diagonal = band.high - creation.positions(band.count, 0, 2)
    step = creation.range(band.length) - band.start(diagonal)
    row, column = step - _least(diagonal, 0), step - _least(-diagonal, 0)
    inside = (step >= 0) & (row < band.rows) & (column < band.columns)
    found = gathering.gather(flat, logic.select(inside, row * band.columns + column, 0), axis=-1)
    return logic.select(inside, found, padding_value)


@composite("MatrixSetDiagV3", "T, T, int32 -> T", align=_ALIGNMENTS)
def set_diag_v3(input: Tensor, diagonal: Tensor, k: Tensor, *, align: str = "RIGHT_LEFT") -> Tensor:
    band = _Band(input, k, align)
    merge_shapes(band.shape, diagonal.spec.shape, "the shapes of the band and of `diagonal`")
    row, column = creation.positions(band.rows, 0, 2), creation.positions(band.columns, 1, 2)
    offset = column - row
    inside = (offset >= band.low) & (offset <= band.high)
    if band.count == 1:
        # Above the main diagonal, each row holds one value. Below it, each column does.
        size, new_axis = (band.rows, -1) if band.low >= 0 else (band.columns, -2)
        values = shaping.expand_dims(joining.pad_along(diagonal, -1, 0, size - band.length), new_axis)
    else:
        stored = (band.high - offset) * band.length + band.start(offset) + _least(row, column)
        flat = joining.pad_along(shaping.reshape(diagonal, [*band.batch, band.count * band.length]), -1, 0, 1)
        values = gathering.gather(flat, logic.select(inside, stored, band.count * band.length), axis=-1)
    return logic.select(inside, values, input)


@composite("MatrixDiagV3", "T, int32, int32, int32, T -> T", align=_ALIGNMENTS)
def diag_v3(
    diagonal: Tensor, k: Tensor, num_rows: Tensor, num_cols: Tensor, padding_value: Tensor, *, align: str = "RIGHT_LEFT"
) -> Tensor:
    for name, scalar in ("num_rows", num_rows), ("num_cols", num_cols), ("padding_value", padding_value):
        scalar.spec.with_rank(0, f"`{name}`")
    low, high = _limits(k)
    axes = 1 if low == high else 2
    if len(diagonal.shape) < axes:
        raise invalid(f"`diagonal` must have at least {axes} axes, but has shape {diagonal.shape}.")
    sizes, extras = shaping.sizes(diagonal), (-min(high, 0), max(low, 0))
    given = [basic.static_value(count).item() for count in (num_rows, num_cols)]
    if given == [-1, -1]:
        extras = (max(extras),) * 2
    matrix = [sizes[-1] + extra if count == -1 else count for count, extra in zip(given, extras)]
    background = shaping.broadcast_to(padding_value, sizes[:-axes] + matrix)
    return set_diag_v3(background, diagonal, k, align=align)


@composite("MatrixDiagV2", "T, int32, int32, int32, T -> T")
def diag_v2(diagonal: Tensor, k: Tensor, num_rows: Tensor, num_cols: Tensor, padding_value: Tensor) -> Tensor:
    return diag_v3(diagonal, k, num_rows, num_cols, padding_value, align="LEFT_LEFT")


@composite("MatrixDiagPartV2", "T, int32, T -> diagonal: T")
def diag_part_v2(input: Tensor, k: Tensor, padding_value: Tensor) -> Tensor:
    return diag_part_v3(input, k, padding_value, align="LEFT_LEFT")


@composite("MatrixSetDiagV2", "T, T, int32 -> T")
def set_diag_v2(input: Tensor, diagonal: Tensor, k: Tensor) -> Tensor:
    return set_diag_v3(input, diagonal, k, align="LEFT_LEFT")


@composite("MatrixDiag", "T -> T")
def main_diag(diagonal: Tensor) -> Tensor:
    return diag(diagonal)


@composite("MatrixDiagPart", "T -> diagonal: T")
def main_diag_part(input: Tensor) -> Tensor:
    return diag_part(input)


@composite("MatrixSetDiag", "T, T -> T")
def set_main_diag(input: Tensor, diagonal: Tensor) -> Tensor:
    return set_diag(input, diagonal)


def _padding(value: Any, like: Tensor) -> Any:
    return creation.zero(like.dtype.base_dtype) if type(value) is int and value == 0 else value


def diag(
    diagonal: Any,
    name: str | None = "diag",
    k: Any = 0,
    num_rows: Any = -1,
    num_cols: Any = -1,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """Matrices with this diagonal, or with the diagonals `k[0]` to `k[1]`, and `padding_value` elsewhere."""
    diagonal = convert_to_tensor(diagonal)
    return diag_v3(diagonal, k, num_rows, num_cols, _padding(padding_value, diagonal), align=align, name=name)


def diag_part(
    input: Any, name: str | None = "diag_part", k: Any = 0, padding_value: Any = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    """Diagonal `k` of each matrix, or the diagonals `k[0]` to `k[1]`, padded to one length."""
    input = convert_to_tensor(input)
    return diag_part_v3(input, k, _padding(padding_value, input), align=align, name=name)


def set_diag(input: Any, diagonal: Any, name: str | None = "set_diag", k: Any = 0, align: str = "RIGHT_LEFT") -> Tensor:
    """The matrices with diagonal `k`, or the diagonals `k[0]` to `k[1]`, replaced."""
    return set_diag_v3(input, diagonal, k, align=align, name=name)


@composite("MatrixBandPart", "T, Tindex, Tindex -> band: T", Tindex=INDICES)
def band_part(input: Tensor, num_lower: Tensor, num_upper: Tensor) -> Tensor:
    """Keeps this many diagonals below and above the main one, or all for a negative number. The rest become zero."""
    for name, number, size in zip(
        ("num_lower", "num_upper"), (num_lower.spec, num_upper.spec), _matrix_size(input.spec)
    ):
        number.with_rank(0, f"`{name}`")
        if number.sizes()[0] > size:
            raise invalid(f"`{name}` must be at most {size} for shape {input.shape}, but is {number.sizes()[0]}.")
    row, column = (creation.positions(shaping.size_along(input, a), a, 2, num_lower.dtype) for a in (-2, -1))
    kept = ((num_lower < 0) | (row - column <= num_lower)) & ((num_upper < 0) | (column - row <= num_upper))
    return logic.select(kept, input, creation.zero(input.dtype))


# Their names until 2016.
composite("BatchMatrixDiag", "T -> T")(main_diag.function)
composite("BatchMatrixDiagPart", "T -> diagonal: T")(main_diag_part.function)
composite("BatchMatrixSetDiag", "T, T -> T")(set_main_diag.function)
composite("BatchMatrixBandPart", "T, int64, int64 -> band: T")(band_part.function)


@composite("Diag", "T -> T")
def tensor_diag(diagonal: Tensor) -> Tensor:
    """The tensor of twice the rank in which `[i..., i...]` is `diagonal[i...]` and all else is zero."""
    if not len(diagonal.shape):
        raise invalid("`diagonal` must have at least one axis, but is a scalar.")
    return shaping.reshape(diag(shaping.reshape(diagonal, [-1])), shaping.sizes(diagonal) * 2)


@composite("DiagPart", "T -> diagonal: T")
def tensor_diag_part(input: Tensor) -> Tensor:
    """The elements `[i..., i...]` of a tensor whose shape is the same sizes twice."""
    _matrix_size(input.spec)
    half = len(input.shape) // 2
    merge_shapes(input.spec.shape[:half], input.spec.shape[half:], "the two halves of the shape")
    sizes = shaping.sizes(input)[:half]
    return shaping.reshape(diag_part(shaping.reshape(input, [product(sizes)] * 2)), sizes)
