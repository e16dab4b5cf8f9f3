"""Control flow as TensorFlow 1 had it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rillet._src.core import settings
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.graph import control_flow
from rillet._src.graph.nodes import Operation
from rillet._src.graph.scopes import control_dependencies
from rillet._src.ops import basic


def _unpacked(result: Any) -> Any:
    return result[0] if type(result) in (list, tuple) and len(result) == 1 else result


def cond(
    pred: Any, true_fn: Any = None, false_fn: Any = None, strict: bool = False, name: str | None = None,
    fn1: Any = None, fn2: Any = None,
) -> Any:  # fmt: skip
    """`cond`. Unless `strict`, a list of one result is unpacked, eagerly or after `disable_control_flow_v2`."""
    result = control_flow.cond(pred, true_fn or fn1, false_fn or fn2, name)
    return result if strict or (settings.control_flow_v2 and not executing_eagerly()) else _unpacked(result)


def while_loop(
    cond: Any, body: Any, loop_vars: Any, shape_invariants: Any = None, parallel_iterations: int = 10,
    back_prop: bool = True, swap_memory: bool = False, name: str | None = None, maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:  # fmt: skip
    """`while_loop`. Unless `return_same_structure`, a single loop variable is returned by itself."""
    options = shape_invariants, parallel_iterations, back_prop, swap_memory, maximum_iterations, name
    result = control_flow.while_loop(cond, body, loop_vars, *options)
    return result if return_same_structure else _unpacked(result)


def together(tensors: Iterable[Any], control_inputs: Any = None, name: str | None = None) -> list[Any]:
    """The same tensors, each ready only when all of them are and `control_inputs` have run."""
    if executing_eagerly():
        return list(tensors)
    items = [x if x is None or isinstance(x, Operation) else convert_to_tensor(x) for x in tensors]
    with control_dependencies([*(x for x in items if x is not None), *(control_inputs or ())]):
        return [x if x is None else basic.no_op() if isinstance(x, Operation) else basic.identity(x) for x in items]
