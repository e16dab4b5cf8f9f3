"""The global step, and learning rates that follow it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.names import name_scope
from rillet._src.core.tensor import Tensor
from rillet._src.graph.building import GraphKeys
from rillet._src.graph.graph import Graph
from rillet._src.graph.scopes import home_graph
from rillet._src.ops import arithmetic, basic, casting, logic, transcendental
from rillet._src.ops.variable import Variable
from rillet._src.training.variable_scopes import absolute_names, get_variable_scope


def get_global_step(graph: Graph | None = None) -> Any:
    """The graph's count of training steps, or `None` if it has none."""
    graph = graph or home_graph()
    named = graph.find(GraphKeys.GLOBAL_STEP)
    found = graph.get_collection(GraphKeys.GLOBAL_STEP)
    if not found and named is not None:
        found = [each for each in graph.get_collection(GraphKeys.GLOBAL_VARIABLES) if each.op is named] or named.outputs
    if len(found) != 1:
        return None
    assert_global_step(found[0])
    return found[0]


def assert_global_step(global_step_tensor: Any) -> None:
    if not global_step_tensor.dtype.base_dtype.is_integer or global_step_tensor.shape.rank:
        raise TypeError(f"The global step must be an integer scalar, but is {global_step_tensor!r}.")


def create_global_step(graph: Graph | None = None) -> Variable:
    if get_global_step(graph) is not None:
        raise ValueError("The graph already has a global step.")
    with nullcontext() if graph is None or executing_eagerly() else graph.as_default(), absolute_names():
        name = get_variable_scope().within(GraphKeys.GLOBAL_STEP)
        step = Variable(0, trainable=False, name=name, dtype=dtypes.int64)
    (graph or home_graph()).add_to_collection(GraphKeys.GLOBAL_STEP, step)
    return step


def get_or_create_global_step(graph: Graph | None = None) -> Any:
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step


def global_step(sess: Any, global_step_tensor: Any) -> int:
    return int(global_step_tensor.numpy() if executing_eagerly() else sess.run(global_step_tensor))


def _schedule(function: Callable[..., Tensor]) -> Callable[..., Any]:
    """Eagerly a schedule gives a function, which an optimizer calls on each step. In a graph it gives a tensor."""

    @functools.wraps(function)
    def schedule(*args: Any, **kwargs: Any) -> Any:
        rate = functools.partial(function, *args, **kwargs)
        if executing_eagerly():
            return rate
        with name_scope(kwargs.get("name"), function.__name__) as scope:
            return basic.identity(rate(), scope)

    return schedule


def _as_floats(learning_rate: Any, global_step: Any, *others: Any) -> list[Tensor]:
    if global_step is None:
        raise ValueError("A schedule needs a `global_step`.")
    rate = convert_to_tensor(learning_rate)
    return [
        rate,
        *(casting.cast(convert_to_tensor(x, dtype_hint=rate.dtype), rate.dtype) for x in (global_step, *others)),
    ]


def _stepped(summary: str, name: str, factor: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Any]:
    def decay(
        learning_rate: Any, global_step: Any, decay_steps: Any, decay_rate: Any, staircase: bool = False,
        name: str | None = None,
    ) -> Tensor:  # fmt: skip
        rate, step, period, decay_rate = _as_floats(learning_rate, global_step, decay_steps, decay_rate)
        return rate * factor(decay_rate, arithmetic.floor(step / period) if staircase else step / period)

    decay.__name__ = decay.__qualname__ = name
    decay.__doc__ = f"The rate times {summary}, where `t = global_step / decay_steps`, rounded down for `staircase`."
    return _schedule(decay)


exponential_decay = _stepped("`decay_rate ** t`", "exponential_decay", lambda rate, t: rate**t)
natural_exp_decay = _stepped(
    "`exp(-decay_rate * t)`", "natural_exp_decay", lambda rate, t: transcendental.exp(-rate * t)
)
inverse_time_decay = _stepped("`1 / (1 + decay_rate * t)`", "inverse_time_decay", lambda rate, t: 1 / (1 + rate * t))


@_schedule
def piecewise_constant(x: Any, boundaries: Sequence[Any], values: Sequence[Any], name: str | None = None) -> Tensor:
    """`values[i]` for the first boundary that `x` does not exceed, or else the last value."""
    if len(values) != len(boundaries) + 1:
        raise ValueError(
            f"{len(boundaries)} boundaries need {len(boundaries) + 1} values, but there are {len(values)}."
        )
    x, result = convert_to_tensor(x), convert_to_tensor(values[-1])
    for boundary, value in zip(boundaries[::-1], values[-2::-1]):
        result = logic.select(
            x <= casting.cast(convert_to_tensor(boundary, dtype_hint=x.dtype), x.dtype), value, result
        )
    return result


@_schedule
def polynomial_decay(
    learning_rate: Any, global_step: Any, decay_steps: Any, end_learning_rate: Any = 0.0001, power: Any = 1.0,
    cycle: bool = False, name: str | None = None,
) -> Tensor:  # fmt: skip
    """Falls to `end_learning_rate` in `decay_steps`. With `cycle`, it then rises and falls again, less each time."""
    rate, step, period, end, power = _as_floats(learning_rate, global_step, decay_steps, end_learning_rate, power)
    if cycle:
        period *= arithmetic.maximum(arithmetic.ceil(step / period), 1)
    return (rate - end) * (1 - arithmetic.minimum(step, period) / period) ** power + end


def _half_cosine(fraction: Tensor) -> Tensor:
    return 0.5 * (1 + transcendental.cos(math.pi * fraction))


@_schedule
def cosine_decay(
    learning_rate: Any, global_step: Any, decay_steps: Any, alpha: Any = 0.0, name: str | None = None
) -> Tensor:
    """Falls along half a cosine to `alpha` times the rate."""
    rate, step, period, alpha = _as_floats(learning_rate, global_step, decay_steps, alpha)
    return rate * ((1 - alpha) * _half_cosine(arithmetic.minimum(step, period) / period) + alpha)


@_schedule
def cosine_decay_restarts(
    learning_rate: Any, global_step: Any, first_decay_steps: Any, t_mul: Any = 2.0, m_mul: Any = 1.0, alpha: Any = 0.0,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """`cosine_decay` again and again, each time `t_mul` times as long and `m_mul` times as high."""
    rate, step, period, longer, higher, alpha = _as_floats(
        learning_rate, global_step, first_decay_steps, t_mul, m_mul, alpha
    )
    time, even = step / period, logic.equal(longer, 1)
    log = transcendental.log
    restarts = arithmetic.floor(logic.select(even, time, log(1 - time * (1 - longer)) / log(longer)))
    start = logic.select(even, restarts, (1 - longer**restarts) / (1 - longer))
    return rate * ((1 - alpha) * higher**restarts * _half_cosine((time - start) / longer**restarts) + alpha)


@_schedule
def linear_cosine_decay(
    learning_rate: Any, global_step: Any, decay_steps: Any, num_periods: Any = 0.5, alpha: Any = 0.0, beta: Any = 0.001,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """A falling line times a cosine (Bello et al., 2017)."""
    rate, step, period, periods, alpha, beta = _as_floats(
        learning_rate, global_step, decay_steps, num_periods, alpha, beta
    )
    done = arithmetic.minimum(step, period) / period
    return rate * ((alpha + 1 - done) * _half_cosine(2 * periods * done) + beta)
