"""Runs a traced function in which several logical CPUs have much to do, such as a mirrored step, on several threads.

The nodes keep their order, except that neighbouring stretches on different devices run at once if they are independent.
Where it is cut depends on the graph alone, so the results do not depend on the number of threads.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from rillet._src.backends.cpu import entry
from rillet._src.core import dtypes, settings
from rillet._src.core.kernels import run_checked
from rillet._src.core.specs import Array
from rillet._src.graph.function import Function, effects_in
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.ops.variables import READERS
from rillet._src.runtime.executable import Executable
from rillet._src.runtime.parallel import run_together
from rillet._src.runtime.passes import copy_nodes

_WORTH_A_THREAD = 1 << 25  # Elements written, or vectors multiplied and added: a few milliseconds.
_LANES = 8
_USUAL = 32  # Stands for a size, or a number of iterations, that only a call can tell.
_READING = {*READERS, "LookupTableFindV2"}
_UNORDERED = {"Assert", "_FreshKeyCounter", "_NextKeyCounter"}

Stretch = list[Operation]


def _size(tensor: SymbolicTensor) -> int:
    return math.prod(_USUAL if size is None else size for size in tensor.shape.sizes or ())


def _work(node: Operation) -> int:
    if node.bodies:
        inner = sum(_work(each) for body in node.bodies for each in body.nodes)
        return inner * (_USUAL if node.type.endswith("While") else 1)
    if any(word in node.type for word in ("MatMul", "Conv", "Einsum")):
        # For matrices of m by k and k by n, that root is m * k * n.
        return math.isqrt(math.prod(sorted(map(_size, [*node.inputs, *node.outputs]))[-3:])) // _LANES
    return sum(map(_size, node.outputs))


def _effects(node: Operation) -> Iterator[Operation]:
    """The nodes in this one whose order can be noticed."""
    return (each for each in effects_in([node]) if each.type not in _UNORDERED and "seed2" not in each.attrs)


def _resources(node: Operation) -> list[SymbolicTensor]:
    return [tensor for tensor in node.inputs if tensor.dtype is dtypes.resource]


def _is_apart(stretch: Stretch) -> bool:
    """Whether it is worth a thread, and has no effects but on variables."""
    effects = [effect for node in stretch for effect in _effects(node)]
    on_variables = all(
        x.type in _READING or (_resources(x) and x.type.startswith(("Assign", "Resource"))) for x in effects
    )
    return bool(stretch[0].device) and on_variables and sum(map(_work, stretch)) >= _WORTH_A_THREAD


def _is_cut(node: Operation) -> bool:
    return any(map(rounds_of, node.bodies))


def _is_plain(stretches: Sequence[Stretch]) -> bool:
    return len(stretches) == 1 and not _is_cut(stretches[0][0])


def _can_join(stretch: Stretch, others: Sequence[Stretch]) -> bool:
    earlier = {node for other in others for node in other}
    is_independent = not any(tensor.op in earlier for node in stretch for tensor in node.inputs)
    return is_independent and all(other[0].device != stretch[0].device for other in others)


def rounds_of(function: Function) -> list[list[Stretch]] | None:
    """The nodes but the constants, in rounds of stretches that may run at once, unless nothing is gained by that.

    A call, branch or loop whose body has such rounds is a round of its own.
    """
    if len(function.devices) < 2:
        return None
    if rounds_of not in function.derived:
        function.derived[rounds_of] = _rounds(function)
    return function.derived[rounds_of]


def _rounds(function: Function) -> list[list[Stretch]] | None:
    found: list[list[Stretch]] = []
    was_apart = False
    nodes = [node for node in function.nodes if node.type != "Const"]
    for (_, cut), group in itertools.groupby(nodes, lambda node: (node.device, _is_cut(node) and node)):
        stretch = list(group)
        is_apart = not cut and _is_apart(stretch)
        if is_apart and was_apart and _can_join(stretch, found[-1]):
            found[-1].append(stretch)
        else:
            found.append([stretch])
        was_apart = is_apart
    rounds: list[list[Stretch]] = []
    for each in found:
        if rounds and _is_plain(each) and _is_plain(rounds[-1]):
            rounds[-1][0] += each[0]
        else:
            rounds.append(each)
    return None if all(map(_is_plain, rounds)) else rounds


class _Part(NamedTuple):
    """`used` are the resources among the inputs, and `written` those that it may change."""

    run: Callable[[list[Array]], list[Array]]
    inputs: Sequence[SymbolicTensor]
    outputs: Sequence[SymbolicTensor]
    used: Sequence[SymbolicTensor] = ()
    written: Sequence[SymbolicTensor] = ()


def _part(name: str, stretch: Stretch, needed: set[Any], bound: dict[Any, Array], polymorphic: bool) -> _Part:
    if _is_cut(node := stretch[0]):  # Its kernel calls the bodies, which are cut in their turn.
        return _Part(partial(run_checked, node.definition, node.attrs), node.inputs, node.outputs)
    nodes = dict.fromkeys([*(x.op for node in stretch for x in node.inputs if x.op.type == "Const"), *stretch])
    taken = dict.fromkeys(x for node in stretch for x in node.inputs if x.op not in nodes)
    free, fixed = [x for x in taken if x not in bound], [x for x in taken if x in bound]
    outputs = [tensor for node in stretch for tensor in node.outputs if tensor in needed]
    function = copy_nodes(name, [*free, *fixed], outputs, list(nodes))
    used = [tensor for tensor in taken if tensor.dtype is dtypes.resource]
    written = {x for node in stretch if any(y.type not in _READING for y in _effects(node)) for x in _resources(node)}
    # A handle that another node has passed on may be any of them.
    changed = list(written) if written <= set(used) else used
    return _Part(Executable(function, [bound[x] for x in fixed], polymorphic), free, outputs, used, changed)


def _share_variables(parts: Sequence[_Part], values: dict[Any, Array]) -> bool:
    """Whether one writes a variable that another uses. Two handles may be one variable, so only a call can tell."""
    writers = {id(values[tensor][()]): part for part in parts for tensor in part.written}
    return any(
        writers.get(id(values[tensor][()]), part) is not part for part in parts if writers for tensor in part.used
    )


class SideBySide:
    """An `Executable` for a function that has `rounds_of`."""

    def __init__(self, function: Function, bound: Sequence[Array], polymorphic: bool) -> None:
        rounds, self._outputs = rounds_of(function) or [], function.outputs
        self._inputs = function.inputs[: len(function.inputs) - len(bound)]
        fixed = dict(zip(function.inputs[len(self._inputs) :], bound))
        constants = {node.outputs[0]: node.attrs["value"].array for node in function.nodes if node.type == "Const"}
        self._known = constants | fixed
        self._rounds: list[tuple[list[_Part], set[Any]]] = []  # Each with the values that it is the last to need.
        needed = set(function.outputs)
        for stretches in reversed(rounds):
            parts = [_part(function.name, stretch, needed, fixed, polymorphic) for stretch in stretches]
            taken = {tensor for part in parts for tensor in (*part.inputs, *part.used)}
            self._rounds.insert(0, (parts, taken - needed))
            needed |= taken

    def __call__(self, arrays: Sequence[Array], borrowed: bool = False) -> list[Array]:
        values = self._known | dict(zip(self._inputs, [array.copy() for array in arrays] if borrowed else arrays))
        for parts, finished in self._rounds:
            _run_round(parts, values)
            for tensor in finished:
                del values[tensor]
        return [values[tensor].copy() if borrowed else values[tensor] for tensor in self._outputs]


def _run_round(parts: Sequence[_Part], values: dict[Any, Array]) -> None:
    def job(position: int) -> Any:
        return parts[position].run([values[tensor] for tensor in parts[position].inputs])

    # Only one call at a time gets the pool, so with fewer parts than threads it is quicker to take turns.
    if len(parts) >= max(2, entry.threads()) and not _share_variables(parts, values):
        entry.set_threads(1)  # Each core has a part, so the pool would only be in their way.
        try:
            results: Any = run_together(job, len(parts))
        finally:
            entry.set_threads(settings.intra_op_threads)
    else:
        results = map(job, range(len(parts)))
    for part, outputs in zip(parts, results):
        values.update(zip(part.outputs, outputs))
