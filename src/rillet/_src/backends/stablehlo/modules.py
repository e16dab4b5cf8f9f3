"""Lowers a function, for particular inputs, to the text of a module."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rillet._src.backends.stablehlo.builder import DenseList, Obstacle, Value, declarations, is_numeric, names, types
from rillet._src.backends.stablehlo.state import STATUS
from rillet._src.backends.stablehlo.walk import Walk
from rillet._src.core import dtypes
from rillet._src.core.cell import Cell
from rillet._src.core.context import using
from rillet._src.core.errors import UnimplementedError
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import Array, Spec
from rillet._src.graph.function import Function
from rillet._src.graph.size_values import MOST_ELEMENTS
from rillet._src.ops.list_values import TensorList


@dataclass
class Module:
    """Its `main` takes `inputs` and `reads`. It gives the results, `writes`, and a status if it has checks."""

    text: str
    inputs: list[int]  # Positions among the function's inputs.
    reads: list[Cell]
    results: list[DenseList | None]  # A list is given as its stacked elements, or not at all if it has none.
    writes: list[Cell]
    checks: list[str]  # A status of `n` means that `checks[n - 1]` has failed.
    fixed: set[int]  # The inputs whose values it was made for.
    shapes: dict[Cell, tuple[int, ...] | None]  # Those of the variables that it was made for.
    input_names: list[str]  # For export: those of `inputs` and `reads`.


def stacked_items(items: TensorList) -> Array | None:
    """A list's elements, with zeros for those that are not set. `None` if that leaves their shape open."""
    whole = items.stacked()
    if whole is not None:
        return whole
    found = items.items()
    shapes = {item.shape for item in found if item is not None}
    if len(shapes) > 1:
        raise UnimplementedError.of(f"A list with elements of the shapes {sorted(shapes)} has no StableHLO form.")
    if not shapes and not items.element_shape.is_fully_defined():
        return None
    whole = np.zeros([len(found), *items.full_shape(TensorShape(None), found)], items.dtype.numpy)
    for row, item in enumerate(found):
        if item is not None:
            whole[row] = item
    return whole


def _parameter(walk: Walk, array: Array, dtype: dtypes.DType) -> Value:
    if is_numeric(dtype):
        return walk.main.argument(array.shape, dtype)
    items = array[()] if dtype is dtypes.variant and not array.ndim else None
    if isinstance(items, TensorList) and is_numeric(items.dtype):
        whole = stacked_items(items)
        stacked = None if whole is None else walk.main.argument(whole.shape, items.dtype)
        return Value.listing(DenseList(items.length, items.dtype, stacked, items.limit))
    return Value.blocked(Spec(dtype, array.shape), [Obstacle(f"an input of dtype {dtype.name}")])


def lower(
    function: Function,
    arrays: Sequence[Array],
    constants: Collection[int] = (),
    labels: tuple[Sequence[str], Sequence[str]] | None = None,
) -> Module:
    """The module for inputs shaped like `arrays`, of which those at `constants` always have these values.

    It may be made for the values of other small inputs too, where shapes depend on them. With `labels` for its inputs
    and results, it is for export: then it never is, and it holds the variables that it only reads.
    """
    handles = {at for at, tensor in enumerate(function.inputs) if tensor.dtype is dtypes.resource}
    fixed, unrolls = set[int](), False
    while True:
        walk, inputs, passed = Walk(unrolls), [], list[int]()
        with using(walk):
            for at, (array, tensor) in enumerate(zip(arrays, function.inputs, strict=True)):
                if at in fixed or at in handles or at in constants:
                    inputs.append(walk.constant(array, tensor.dtype))
                    continue
                inputs.append(_parameter(walk, array, tensor.dtype))
                passed += [at] * (len(walk.main.arguments) - len(passed))
                if labels is None and is_numeric(tensor.dtype) and array.size <= MOST_ELEMENTS:
                    inputs[-1].sources = frozenset([at])
            results = walk.inline(function, inputs)
            obstacles = walk.obstacles.union(*map(_obstacles, results))
            if not obstacles:
                return _finish(walk, function.name, passed, results, fixed, labels)
        wanted = set[int]().union(*(obstacle.cured_by for obstacle in obstacles))
        if not wanted and (unrolls or not walk.could_unroll):
            listed = ", ".join(sorted({obstacle.description for obstacle in obstacles}))
            raise UnimplementedError.of(f"`{function.name}` needs what has no StableHLO form: {listed}.")
        fixed, unrolls = fixed | wanted, unrolls or not wanted


def _obstacles(result: Value) -> Collection[Obstacle]:
    if result.obstacles or is_numeric(result.dtype) or result.dense:
        return result.obstacles
    return [Obstacle(f"a result of dtype {result.dtype.name}")]


def _quoted(text: str) -> str:
    return (
        '"' + re.sub(r'[^ -~]|["\\]', lambda found: "".join(f"\\{byte:02X}" for byte in found[0].encode()), text) + '"'
    )


def _distinct(name: str, taken: set[str]) -> str:
    name = next(each for n in itertools.count() if (each := f"{name}_{n}" if n else name) not in taken)
    taken.add(name)
    return name


def _finish(walk: Walk, name: str, passed: list[int], results: list[Value], fixed: set[int], labels: Any) -> Module:
    state = walk.state
    writes = [cell for cell in state.written if cell is not None]
    reads = [cell for cell in state.initial if labels is None or cell in writes]
    for cell in state.initial:
        if cell not in reads:
            walk.literal(cell.read(), cell.contents.dtype, state.initial[cell].name)
    checks = list(state.checks) if STATUS in state.written else []
    parameters = walk.main.arguments + [state.initial[cell] for cell in reads]
    given = [x for result in results if (x := result.dense.stacked if result.dense else result) is not None]
    given += [state.written[key] for key in [*writes, *([STATUS] if checks else [])]]
    ending = f'"func.return"({names(given)}) : ({types(given)}) -> ()'
    notes = {"checks": checks}
    if labels:
        taken = {*labels[0], *labels[1]}
        own = {key: _distinct(key.name if key else "status", taken) for key in [*writes, STATUS]}
        notes["inputs"] = [*labels[0], *(own[cell] for cell in reads)]
        notes["outputs"] = [*labels[1], *(own[cell] for cell in writes), *([own[STATUS]] if checks else [])]
    attributes = ", ".join(f"rillet.{key} = [{', '.join(map(_quoted, texts))}]" for key, texts in notes.items())
    lines = [
        f"module @{_quoted(name)} attributes {{{attributes}}} {{",
        f"  func.func public @main({declarations(parameters)}) -> ({types(given)}) {{",
        *("    " + line.replace("\n", "\n    ") for line in [*walk.literals, *walk.main.lines, ending]),
        "  }\n}\n",
    ]
    forms = [result.dense for result in results]
    return Module("\n".join(lines), passed, reads, forms, writes, checks, fixed, state.shapes, notes.get("inputs", []))
