"""Dropout."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

from rillet._src.core.conversion import convert_to_tensor, is_tensor
from rillet._src.core.overloads import overloadable
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, logic, random, shaping


def _noise_shape(x: Tensor, noise_shape: Any) -> Any:
    """The shape of the mask. A size of `None` is that of `x`."""
    if noise_shape is None:
        return shaping.shape(x)
    if isinstance(noise_shape, list | tuple | TensorShape) and any(size is None for size in noise_shape):
        return [own if size is None else size for size, own in zip(noise_shape, shaping.sizes(x), strict=True)]
    return noise_shape


def general_dropout(
    x: Any, rate: Any, uniform_sampler: Callable[..., Tensor], noise_shape: Any = None, name: str | None = None
) -> Tensor:
    """`dropout`, with its random numbers from `uniform_sampler(shape, dtype=dtype)`."""
    x = convert_to_tensor(x)
    if not x.dtype.is_floating:
        raise ValueError(f"dropout: `x` must be floating point, since it is scaled, but is {x.dtype.name}.")
    if is_tensor(rate):
        rate = convert_to_tensor(rate, x.dtype)
        rate.shape.assert_has_rank(0)
        scaled = x / (1 - rate)
    elif not isinstance(rate, numbers.Real) or not 0 <= float(rate) < 1:
        raise ValueError(f"dropout: `rate` must be a scalar in [0, 1), but is {rate!r}.")
    elif rate == 0:
        return x
    else:
        scaled = arithmetic.multiply(x, 1 / (1 - float(rate)))
    kept = logic.greater_equal(uniform_sampler(_noise_shape(x, noise_shape), dtype=x.dtype), rate)
    output = logic.select(kept, scaled, 0, name=name)
    output.set_shape(x.shape)
    return output


@overloadable
def dropout(x: Any, rate: Any, noise_shape: Any = None, seed: int | None = None, name: str | None = None) -> Tensor:
    """Sets each element to zero with probability `rate`, and scales the others to keep the expected sum."""
    return general_dropout(
        x, rate, lambda shape, dtype: random.uniform(shape, dtype=dtype, seed=seed), noise_shape, name
    )


def stateless_dropout(
    x: Any, rate: Any, seed: Any, rng_alg: Any = None, noise_shape: Any = None, name: str | None = None
) -> Tensor:
    """`dropout`, with a mask that depends only on `seed`, a pair of integers."""

    def sampler(shape: Any, dtype: Any) -> Tensor:
        return random.stateless_uniform(shape, seed, dtype=dtype, alg="auto_select" if rng_alg is None else rng_alg)

    return general_dropout(x, rate, sampler, noise_shape, name)
