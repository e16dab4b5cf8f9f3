"""Splits a sum over a batch into one for each part of the batch, so that threads can each keep to their own part."""

from __future__ import annotations

from collections.abc import Callable

from rillet._src.compiler import values
from rillet._src.compiler.kernels import Expr
from rillet._src.compiler.symbols import Index, Integer, extent
from rillet._src.compiler.values import Assembled, Computed, Contracted, Reduced, Value, View


def in_parts(total: Contracted | Reduced, parts: Integer) -> Value:
    """A sum for each part of its first summed axis, along a new first axis. `parts` divides that axis."""
    rank, length = len(total.shape), extent(total.extents[0] // parts)
    shape, extents = [parts, *total.shape], [length, *total.extents[1:]]

    def original(index: Index, summed: Index) -> tuple[Index, Index]:
        return index[1:], (index[0] * length + summed[0], *summed[1:])

    if isinstance(total, Contracted):
        a, b = total.inputs
        return Contracted(shape, extents, a, b, lambda *both: total.indices(*original(*both)))
    terms = View(total.inputs[0], shape + extents, lambda i: sum(original(i[: rank + 1], i[rank + 1 :]), ()))
    return Reduced(terms, len(extents), total.combine)


def sum_of_parts(parts: Value) -> Value:
    return Reduced(values.transposed(parts, [*range(1, len(parts.shape)), 0]), 1, "AddV2")


def addends(value: Value) -> list[Value]:
    """The two values that this adds, if that is what it does."""
    return value.inputs if isinstance(value, Computed) and value.sole_op == "AddV2" else []


def _is_zero(value: Value) -> bool:
    if not isinstance(value, Computed) or value.inputs:
        return False
    expr = value.element((0,) * len(value.shape), lambda source, _: Expr("total", source.dtype))
    return expr.op == "constant" and expr.detail == 0


def linear_form(value: Value, sums: list[Contracted | Reduced]) -> Callable[[dict[Value, Value]], Value] | None:
    """If `value` only moves and adds the results of sums, notes those and gives it as a function of stand-ins."""
    if isinstance(value, Contracted) or (isinstance(value, Reduced) and value.combine == "AddV2"):
        sums += [value] * (value not in sums)
        return lambda stand_ins: stand_ins[value]
    if _is_zero(value):
        return lambda _: values.filled(value.shape, 0, value.dtype)
    is_joined = isinstance(value, Assembled) and not value.base and not any(piece.reads for piece in value.pieces)
    if not (is_joined or isinstance(value, View) or addends(value)):
        return None
    forms = [form for source in value.inputs if (form := linear_form(source, sums))]

    def rebuilt(stand_ins: dict[Value, Value]) -> Value:
        inputs = [form(stand_ins) for form in forms]
        if isinstance(value, Assembled):
            return Assembled(value.shape, value.dtype, [p._replace(value=x) for p, x in zip(value.pieces, inputs)])
        return value.of(*inputs) if isinstance(value, View) else values.added(*inputs)

    return rebuilt if len(forms) == len(value.inputs) else None
