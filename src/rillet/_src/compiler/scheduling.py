"""Turns fused groups into kernels, and puts those and the copies of control flow in their regions."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rillet._src.compiler import values
from rillet._src.compiler.fusion import Fusion, Group, Place, Write, unreshaped
from rillet._src.compiler.kernels import TOTAL, Buffer, Expr, Kernel, Loop, Reduction, Region, Store, copy_kernel, load
from rillet._src.compiler.symbols import Atom, Index, Integer, atoms_in, divide_terms, loop_index, terms_of, text_of
from rillet._src.compiler.values import Assembled, Computed, Contracted, Flow, Reduced, Value, View, is_number

_MOST_UNROLLED, _LARGEST_UNROLLED = 3, 160


def schedule(main: Region, results: Sequence[tuple[Value, Buffer]], checks: Sequence[Value]) -> None:
    """Fills the regions with steps that evaluate `checks` and leave each result in its buffer."""
    fusion = Fusion(main, results, checks)
    for value in fusion.values:
        region = fusion.regions[value]
        if isinstance(value, Flow):
            for inner in value.step.regions:
                _copy(fusion, inner, fusion.copies[inner])
            _copy(fusion, region, fusion.copies[value])
            region.steps.append(value.step)
        groups = fusion.groups.get(value, [])
        if isinstance(value, Assembled) and groups and value.base:
            base, place = fusion.places.get(unreshaped(value.base)), fusion.places[value]
            if base and base.whole and place.whole:
                region.steps.append(copy_kernel(base.buffer, place.buffer))
                groups = groups[1:]
        for group in groups:
            if group.writes and not group.joined:
                _add_kernel(
                    fusion, group, [(w, fusion.places[w.owner]) for w in group.writes if fusion.is_needed(w, group)]
                )
    _copy(fusion, main, fusion.copies[main])


def _copy(fusion: Fusion, region: Region, copies: dict[Buffer, Value]) -> None:
    """All copies happen as if at once, so a source that is also a target is set aside first."""
    sources = {target: fusion.places[value].buffer for target, value in copies.items() if not value.is_empty}
    for target, source in sources.items():
        if source in copies and source is not target:
            sources[target] = Buffer(source.dtype, source.count, region)
            region.steps.append(copy_kernel(source, sources[target]))
    region.steps += [copy_kernel(source, target) for target, source in sources.items() if source is not target]


def _reader(fusion: Fusion, computing: Collection[Value], total: Value | None, loops: Sequence[Loop]) -> values.Read:
    """Gives expressions for elements: loads of stored values, and the definitions of the rest."""
    known: dict[Any, Expr] = {}

    def read(value: Value, index: Index) -> Expr:
        key = (value, *map(text_of, index))
        if key not in known:
            if value is total:
                known[key] = Expr("total", value.dtype)
                known[key].loops = frozenset([TOTAL, *(loop.index for loop in loops)])
            elif value in fusion.places and value not in computing:
                known[key] = load(fusion.places[value].buffer, fusion.places[value].address(index))
            elif isinstance(value, View):
                known[key] = read(value.inputs[0], tuple(value.reindex(index)))
            else:
                assert isinstance(value, Computed)
                known[key] = value.element(index, read)
        return known[key]

    return read


def _add_kernel(fusion: Fusion, group: Group, writes: Sequence[tuple[Write, Place]]) -> None:
    total, last = group.reduction, group.writes[-1]
    if last.value.is_empty:
        return
    splits = [[size] for size in (total or last.value).shape]
    while True:
        loops, index, axes = _loops("i", splits)
        kernel = _kernel(fusion, group, writes, loops, [index])
        if isinstance(total, Contracted) or not _split_a_loop(kernel, splits, axes):
            break
    # A pair of points that differ in a sign or a tap share most of their loads, so they are computed together.
    chosen = frozenset().union(*(expr.loops for expr in kernel.expressions() if expr.op == "index"))
    pairs = [loop for loop in loops[:-1] if is_number(loop.extent, 2) and loop.index in chosen][:_MOST_UNROLLED]
    if pairs and not total and not group.is_scatter and group.size << len(pairs) <= _LARGEST_UNROLLED:
        choices = itertools.product(*([(axes[loop.index], 0), (axes[loop.index], 1)] for loop in pairs))
        indices = [_loops("i", splits, dict(choice))[1] for choice in choices]
        kernel = _kernel(fusion, group, writes, [loop for loop in loops if loop not in pairs], indices)
    if last.piece:
        kernel.ordered = frozenset(atom for atom, (axis, _) in axes.items() if axis in last.piece.ordered)
        is_constant = [store.value.op for store in kernel.stores] == ["constant"]
        kernel.is_border = is_constant and isinstance(last.owner, Assembled) and not last.owner.base
    if not isinstance(total, Contracted):  # A back end first looks for windows among a contraction's loops.
        kernel.merge_loops()
    group.region.steps.append(kernel)


def _kernel(
    fusion: Fusion, group: Group, writes: Sequence[tuple[Write, Place]], loops: list[Loop], indices: Sequence[Index]
) -> Kernel:
    """The kernel that, at each point of `loops`, writes the elements at `indices`."""
    total, last = group.reduction, group.writes[-1].value
    shape = (total or last).shape
    computing = [write.value for write in group.writes if write.value is write.owner and not write.piece]
    read, kernel = (
        _reader(fusion, computing, total, loops),
        Kernel(loops, [], nodes=tuple(reversed(group.nodes or [last.node]))),
    )
    for index in indices:
        for value in computing:  # In order, so that the recursion stays shallow.
            read(value, values.reshape_index(index, shape, value.shape))
        for write, place in writes:
            element, piece = values.reshape_index(index, shape, write.value.shape), write.piece
            target = load(place.buffer, place.address(tuple(piece.place(element, read)) if piece else element))
            kernel.stores.append(Store(target, read(write.value, element), bool(piece and piece.accumulate)))
    if total:
        inner, summed, _ = _loops("r", [[size] for size in total.extents])
        if isinstance(total, Reduced):
            kernel.reduction = Reduction(total.combine, inner, [read(total.inputs[0], index + summed)])
        else:
            operands = [_operand(fusion, *pair, read) for pair in zip(total.inputs, total.indices(index, summed))]
            kernel.reduction = Reduction("AddV2", inner, operands)
    return kernel


def _operand(fusion: Fusion, value: Value, index: Index, read: values.Read) -> Expr:
    """A load with a linear index, from a copy if the value's own layout does not allow one."""
    expr = read(value, index)
    if expr.op == "load" and all(atom.kind == "loop" for atom in atoms_in(expr.detail)):
        return expr
    region, write = fusion.regions[value], Write(value, value, values.at_offset(value, [0] * len(value.shape)))
    place = Place.all_of(Buffer(value.dtype, value.count, region), value.shape)
    _add_kernel(fusion, Group(region, (value.order, 0), [write]), [(write, place)])
    return load(place.buffer, place.address(index))


def _loops(
    prefix: str, splits: list[list[Integer]], fixed: Mapping[tuple[int, int], int] = {}
) -> tuple[list[Loop], Index, dict[Atom, tuple[int, int]]]:
    """Loops for axes that are each split into factors, the index that they give, and each loop's axis and factor."""
    loops, index, axes = [], [], {}
    for axis, factors in enumerate(splits):
        position: Integer = 0
        for number, size in enumerate(factors):
            if (axis, number) in fixed:
                position = position * size + fixed[axis, number]
            elif not is_number(size, 1):
                loops.append(Loop(loop_index(f"{prefix}{axis}_{number}", size), size))
                axes[loops[-1].index] = axis, number
                position = position * size + loops[-1].index.poly
        index.append(position)
    return loops, tuple(index), axes


def _split_a_loop(kernel: Kernel, splits: list[list[Integer]], axes: dict[Atom, tuple[int, int]]) -> bool:
    """Splits a loop whose index is divided by a factor of its extent, which removes that division."""
    for expr in kernel.expressions():
        for atom in atoms_in(expr.detail) if expr.op in ("load", "index") else ():
            if atom.kind == "div" and len(terms_of(atom.args[0])) == 1:
                for loop, (axis, number) in axes.items():
                    if atom.args[0] == loop.poly:
                        outer, rest = divide_terms(splits[axis][number], atom.args[1])
                        if is_number(rest, 0) and not is_number(outer, 1):
                            splits[axis][number : number + 1] = [outer, atom.args[1]]
                            return True
    return False
