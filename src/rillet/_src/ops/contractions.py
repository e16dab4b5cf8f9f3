"""Einstein sums and `tensordot`, as transposes and reshapes around one matrix product."""

from __future__ import annotations

import itertools
import re
import string
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor, holds_tensor
from rillet._src.core.errors import InvalidArgumentError, invalid
from rillet._src.core.op import composite
from rillet._src.core.specs import Shape, Size, Spec, broadcast, merge, normalize_axis, product
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, basic, creation, gathering, joining, logic, products, reductions, shaping

# One per axis: a letter or, for an axis under an ellipsis, its distance from the ellipsis's end.
Labels: TypeAlias = tuple[str | int, ...]

_TERM = re.compile(r"[^.,>-]*(\.\.\.)?[^.,>-]*")


def _terms(equation: str, count: int) -> tuple[list[str], str]:
    left, arrow, output = equation.partition("->")
    inputs = left.split(",")
    if not arrow or not all(map(_TERM.fullmatch, [*inputs, output])):
        raise invalid(f"{equation!r} is not an equation such as 'ij,...jk->...ik'.")
    if len(inputs) != count:
        raise invalid(f"{equation!r} has {len(inputs)} operands, but {count} were given.")
    return inputs, output


def _spell(term: str, hidden: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    return (*before, *range(hidden if ellipsis else 0, 0, -1), *after)


@lru_cache(1024)
def _parse(equation: str, ranks: tuple[int, ...]) -> tuple[list[Labels], Labels]:
    terms, result = _terms(equation, len(ranks))
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    for term, rank, count in zip(terms, ranks, hidden):
        if count < 0 or (count and "..." not in term):
            raise invalid(f"{term!r} in {equation!r} does not fit an operand of rank {rank}.")
    if max(hidden) and "..." not in result:
        raise invalid(f"the output of {equation!r} needs an ellipsis, for the {max(hidden)} axes under the inputs'.")
    inputs, output = list(map(_spell, terms, hidden)), _spell(result, max(hidden))
    for label in output:
        if not any(label in labels for labels in inputs):
            raise invalid(f"the output of {equation!r} has the label {label!r}, which no input has.")
    return inputs, output


def _einsum_shape(inputs: Sequence[Spec], *, equation: str) -> Shape:
    if len(inputs) not in (1, 2):
        raise invalid(f"takes one or two operands, but got {len(inputs)}.")
    terms, _ = _terms(equation, len(inputs))
    shapes = [
        x.shape if "..." in term or x.dims is not None else x.with_rank(len(term)) for x, term in zip(inputs, terms)
    ]
    operands, output = _parse(equation, tuple(map(len, shapes)))
    sizes: dict[str | int, Size] = {}
    for label, size in zip(itertools.chain(*operands), itertools.chain(*shapes)):
        if label not in sizes:
            sizes[label] = size
        elif isinstance(label, int):
            (sizes[label],) = broadcast([sizes[label]], [size])
        else:
            sizes[label] = merge(sizes[label], size, f"the sizes of {label!r} in {equation!r}")
    return [sizes[label] for label in output]


def _without_repeats(x: Tensor, labels: Labels) -> tuple[Tensor, Labels]:
    """Takes the diagonal of each pair of axes that share a label."""
    for first, second in itertools.combinations(range(len(labels)), 2):
        if labels[first] == labels[second]:
            others = [axis for axis in range(len(labels)) if axis not in (first, second)]
            x = shaping.transpose(x, [*others, first, second])
            *batch, size, _ = shaping.sizes(x)
            # In rows one element longer, the diagonal is the first column.
            flat = joining.pad_along(shaping.reshape(x, [*batch, size * size]), -1, 0, size)
            x = shaping.reshape(flat, [*batch, size, size + 1])[..., 0]
            return _without_repeats(x, tuple(labels[axis] for axis in [*others, first]))
    return x, labels


def _with_repeats(x: Tensor, labels: Labels, wanted: Labels) -> Tensor:
    """Arranges `x` as `wanted`, where a repeated label puts values on a diagonal."""
    for label, count in Counter(wanted).items():
        for _ in range(count - labels.count(label)):
            axis = labels.index(label)
            x = shaping.transpose(x, [*range(axis), *range(axis + 1, len(labels)), axis])
            *batch, size = shaping.sizes(x)
            rows = joining.pad_along(shaping.expand_dims(x, -1), -1, 0, size)
            flat = shaping.reshape(rows, [*batch, size * (size + 1)])
            x = shaping.reshape(flat[..., : size * size], [*batch, size, size])
            labels = (*labels[:axis], *labels[axis + 1 :], label, label)
    return shaping.arranged(x, _numbered(labels), _numbered(wanted))


def _numbered(labels: Labels) -> Labels:
    return tuple(f"{label!r}{labels[:axis].count(label)}" for axis, label in enumerate(labels))


def _keeping(x: Tensor, labels: Labels, needed: Labels) -> tuple[Tensor, Labels]:
    x, labels = _without_repeats(x, labels)
    unused = [axis for axis, label in enumerate(labels) if label not in needed]
    return reductions.reduce_sum(x, unused) if unused else x, tuple(label for label in labels if label in needed)


def _as_matrices(
    x: Tensor, labels: Labels, batch: Labels, rows: Labels, columns: Labels, sizes: dict[str | int, Size]
) -> tuple[Tensor, bool]:
    """`x` with one axis for `rows` and one for `columns`, and whether these come swapped to spare a transpose."""
    swapped = bool(rows and columns and labels[-1] in rows) and not x.dtype.is_complex
    groups = [*((label,) for label in batch), *((columns, rows) if swapped else (rows, columns))]
    x = shaping.arranged(x, labels, sum(groups, ()))
    if len(rows) == len(columns) == 1:
        return x, swapped
    return shaping.reshape(x, [product([sizes[label] for label in group]) for group in groups]), swapped


def _contract(a: Tensor, of_a: Labels, b: Tensor, of_b: Labels, kept: Labels) -> tuple[Tensor, Labels]:
    """Multiplies two tensors, and sums over the labels that they share and that are not kept."""
    batch = tuple(label for label in of_a if label in of_b and label in kept)
    inner = tuple(label for label in of_a if label in of_b and label not in kept)
    rows = tuple(label for label in of_a if label not in of_b)
    columns = tuple(label for label in of_b if label not in of_a)
    sizes_a, sizes_b = dict(zip(of_a, shaping.sizes(a))), dict(zip(of_b, shaping.sizes(b)))
    a, swapped_a = _as_matrices(a, of_a, batch, rows, inner, sizes_a)
    b, swapped_b = _as_matrices(b, of_b, batch, inner, columns, sizes_b)
    result = products.matmul(a, b, transpose_a=swapped_a, transpose_b=swapped_b)
    if not len(rows) == len(columns) == 1:
        free = [sizes_a[label] for label in rows] + [sizes_b[label] for label in columns]
        result = shaping.reshape(result, shaping.sizes(result)[:-2] + free)
    return result, batch + rows + columns


@composite("Einsum", "N*T -> T", T=dtypes.NUMBERS, shape=_einsum_shape, widen=True)
def einsum_op(inputs: list[Tensor], *, equation: str) -> Tensor:
    _einsum_shape([x.spec for x in inputs], equation=equation)
    labels, output = _parse(equation, tuple(len(x.shape) for x in inputs))
    if len(inputs) == 1:
        return _with_repeats(*_keeping(inputs[0], labels[0], output), output)
    a, b = _keeping(inputs[0], labels[0], labels[1] + output), _keeping(inputs[1], labels[1], labels[0] + output)
    return _with_repeats(*_contract(*a, *b, output), output)


def _letters(terms: Sequence[str]) -> str:
    return "".join(terms).replace(".", "")


def _cheapest_pair(terms: list[str], operands: list[Tensor]) -> tuple[int, int]:
    """The two operands that take the least work to contract, among those that share a label."""
    sizes: dict[str, int] = {}
    for term, x in zip(terms, operands):
        before, _, after = term.partition("...")
        shape = x.shape.sizes or ()
        pairs = [*zip(before, shape), *zip(after[::-1], shape[::-1])]
        sizes.update((label, size) for label, size in pairs if size is not None)

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        first, second = (set(_letters([terms[position]])) for position in pair)
        return first.isdisjoint(second), product([sizes.get(label, 32) for label in first | second])

    return min(itertools.combinations(range(len(terms)), 2), key=cost)


def einsum(equation: str, *inputs: Any, optimize: str = "greedy", name: str | None = None) -> Tensor:
    """Sums products over labelled axes, as in `einsum("ij,jk->ik", a, b)`. Operands are contracted greedily."""
    equation = "".join(equation.split())
    if not set(equation) <= set(string.ascii_letters + ",.->"):
        raise ValueError(f"einsum: labels must be letters, but the equation is {equation!r}.")
    if "->" not in equation:
        single = sorted(label for label, count in Counter(equation).items() if count == 1 and label.isalpha())
        equation += f"->{'...' * ('...' in equation)}{''.join(single)}"
    try:
        terms, output = _terms(equation, len(inputs))
    except InvalidArgumentError as error:
        raise ValueError(f"einsum: {error.message}") from None
    if len(set(_letters([output]))) != len(_letters([output])):
        raise ValueError(f"einsum: the output of {equation!r} repeats a label.")
    dtype = next((convert_to_tensor(x).dtype for x in inputs if holds_tensor(x)), None)
    operands = [convert_to_tensor(x, dtype_hint=dtype) for x in inputs]
    while len(operands) > 2:
        first, second = _cheapest_pair(terms, operands)
        pair = [operands.pop(second), operands.pop(first)][::-1]
        left = ",".join([terms.pop(second), terms.pop(first)][::-1])
        kept = [label for label in dict.fromkeys(_letters([left])) if label in _letters([*terms, output])]
        terms.append("..." * ("..." in left) + "".join(kept))
        operands.append(einsum_op(pair, equation=f"{left}->{terms[-1]}"))
    return einsum_op(operands, equation=f"{','.join(terms)}->{output}", name=name)


def _flattened(x: Tensor, summed: list[int]) -> tuple[Tensor, Tensor]:
    """A tensor of unknown rank as a matrix whose columns are the `summed` axes, and the sizes of its other axes."""
    shape, every = shaping.shape(x), creation.range(shaping.rank(x))
    inner = convert_to_tensor(summed, dtypes.int32)
    inner = logic.select(inner < 0, inner + shaping.rank(x), inner)
    outer = gathering.boolean_mask(every, reductions.reduce_all(logic.not_equal(every[:, None], inner), 1))
    sizes = [gathering.gather(shape, axes) for axes in (outer, inner)]
    turned = shaping.transpose(x, joining.concat([outer, inner], 0))
    return shaping.reshape(turned, [reductions.reduce_prod(part) for part in sizes]), sizes[0]


def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Tensor:
    """Sums products over `axes[0]` of `a` and `axes[1]` of `b`, or over the last `axes` of `a` and first of `b`."""
    a, b = arithmetic.operands(a, b)
    axes = basic.static_value(axes).tolist() if isinstance(axes, Tensor) else axes
    if not hasattr(axes, "__len__"):
        if axes < 0 or any(x.shape.rank is not None and axes > x.shape.rank for x in (a, b)):
            raise ValueError(f"tensordot: cannot sum over {axes} axes of shapes {a.shape} and {b.shape}.")
        letters = string.ascii_letters[:axes]
        if a.shape.rank is None and b.shape.rank is not None:
            free = string.ascii_letters[axes : b.shape.rank]
            return einsum_op([a, b], equation=f"...{letters},{letters}{free}->...{free}", name=name)
        axes = [range(-axes, 0), range(axes)]
    chosen = [basic.static_value(side).ravel().tolist() for side in axes]
    if len(chosen) != 2 or len(chosen[0]) != len(chosen[1]):
        raise ValueError(f"tensordot: `axes` must be an integer or two lists of one length, but is {axes}.")
    rank_a, rank_b = a.shape.rank, b.shape.rank
    if rank_a is None or rank_b is None:
        (a, rows), (b, columns) = map(_flattened, (a, b), chosen)
        return shaping.reshape(products.matmul(a, b, transpose_b=True), joining.concat([rows, columns], 0), name)
    of_a, of_b = list(string.ascii_letters[:rank_a]), list(string.ascii_letters[rank_a : rank_a + rank_b])
    for axis_a, axis_b in zip(*chosen):
        of_b[normalize_axis(axis_b, rank_b)] = of_a[normalize_axis(axis_a, rank_a)]
    output = [label for label in of_a + of_b if (label in of_a) != (label in of_b)]
    return einsum_op([a, b], equation="{},{}->{}".format(*map("".join, (of_a, of_b, output))), name=name)
