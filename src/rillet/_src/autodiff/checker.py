"""Checks gradients against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rillet._src.autodiff.tape import GradientTape
from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.specs import Array


def _reals(value: Any) -> Array:
    """A flat copy, in which a complex number is two real ones."""
    array = np.array(convert_to_tensor(value)).ravel()
    return array.view(array.real.dtype)


def _like(reals: Array, tensor: Any) -> Any:
    return convert_to_tensor(reals.view(tensor.dtype.numpy).reshape(tuple(tensor.shape)))


def compute_gradient(
    f: Callable[..., Any], x: Sequence[Any], delta: float | None = None
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """The Jacobians of `f(*x)` by each argument: those that a tape gives, and those from central differences.

    Each has a row for each element of the result and a column for each of the argument, or two if complex.
    """
    if not isinstance(x, list | tuple):
        raise ValueError(f"`x` must be a list or tuple of the arguments of `f`, but is a {type(x).__name__}.")
    delta = 1 / 1024 if delta is None else delta
    inputs = [convert_to_tensor(np.asarray(value) if hasattr(value, "dtype") else value) for value in x]
    with GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        output = convert_to_tensor(f(*inputs))
    for tensor in (*inputs, output):
        if tensor.dtype not in dtypes.INEXACT:
            raise TypeError(
                f"The arguments and the result must be floating or complex, but one is {tensor.dtype.name}."
            )
    flat_output = _reals(output)
    theoretical, numerical = [], []
    for position, source in enumerate(inputs):
        point = _reals(source)
        by_tape, by_steps = np.zeros((2, flat_output.size, point.size), point.dtype)
        for row, seed in enumerate(np.eye(flat_output.size, dtype=flat_output.dtype)):
            grad = tape.gradient(output, source, _like(seed, output), "zero")
            if convert_to_tensor(grad).shape != source.shape:
                raise ValueError(f"Argument {position} has shape {source.shape}, but its gradient has {grad.shape}.")
            by_tape[row] = _reals(grad)
        for column in range(point.size):
            sides = []
            for step in delta, -delta:
                moved = point.copy()
                moved[column] += step
                sides.append(_reals(f(*inputs[:position], _like(moved, source), *inputs[position + 1 :])).astype(float))
            by_steps[:, column] = (sides[0] - sides[1]) / (2 * delta)
        theoretical.append(by_tape)
        numerical.append(by_steps)
    return tuple(theoretical), tuple(numerical)
