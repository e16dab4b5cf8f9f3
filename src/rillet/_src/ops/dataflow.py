"""TensorFlow 1's control flow ops. None runs as it is: `graph.pruning` turns them into `If` and `While`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, NoReturn

from rillet._src.core.errors import UnimplementedError
from rillet._src.core.op import Op
from rillet._src.core.specs import Array, Spec
from rillet._src.ops import calls


def _refuse() -> NoReturn:
    raise UnimplementedError.of("this op runs only in a session. Use `cond` or `while_loop` elsewhere.")


def _twins(name: str, signature: str, function: Callable[..., Any], shape: Callable[..., Any]) -> Op:
    """An op, and its twin that passes on a variable rather than its value. Being stateful, neither is folded."""
    Op(f"Ref{name}", re.sub(r"(N\*)?T", r"ref \g<0>", signature), function, shape=shape, stateful=True)
    return Op(name, signature, function, shape=shape, stateful=True)


def _switch(data: Array, pred: Array) -> NoReturn:
    """Gives `data` on the output that `pred` picks. The other is dead, as is all that depends on it."""
    _refuse()


def _switch_shape(data: Spec, pred: Spec) -> tuple[Spec, Spec]:
    pred.with_rank(0, "pred")
    return data, data


def _merge(inputs: list[Array]) -> NoReturn:
    """Gives the input that is not dead, and its position."""
    _refuse()


def _merge_shape(inputs: list[Spec]) -> tuple[Spec, tuple[()]]:
    return functools.reduce(calls.either, inputs), ()


def _enter(data: Array, *, frame_name: bytes, is_constant: bool = False, parallel_iterations: int = 10) -> NoReturn:
    """Brings a value into a loop."""
    _refuse()


def _forward(data: Array) -> NoReturn:
    _refuse()


def _same(data: Spec, **_: Any) -> Spec:
    return data


switch = _twins("Switch", "T, bool -> output_false: T, output_true: T", _switch, _switch_shape)
merge = _twins("Merge", "N*T -> output: T, value_index: int32", _merge, _merge_shape)
_twins("Enter", "T -> T", _enter, _same)
_twins("Exit", "T -> T", _forward, _same)
_twins("NextIteration", "T -> T", _forward, _same)
Op("LoopCond", "bool -> bool", lambda input: _refuse(), shape=lambda input: input.with_rank(0), stateful=True)
Op("ControlTrigger", "->", lambda: None)
