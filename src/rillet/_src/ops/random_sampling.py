"""Shuffles and categorical samples, equal to TensorFlow's, and the distributions that agree with it only in law."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import dtypes, extras
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.elementwise import broadcast_shape, same_shape
from rillet._src.core.errors import invalid
from rillet._src.core.kernels import on_arrays
from rillet._src.core.op import composite, kernel
from rillet._src.core.specs import Array, Shape, Spec, broadcast
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    arithmetic,
    casting,
    joining,
    random,
    random_seeds,
    scans,
    searching,
    shaping,
    transcendental,
)

_PLAIN: dict[str, Any] = {"differentiable": False}
_STATEFUL: dict[str, Any] = {"differentiable": False, "stateful": True}
_COUNTS = (dtypes.float16, dtypes.float32, dtypes.float64, *dtypes.INDICES)


def _shuffle_shape(value: Spec, key: Spec, counter: Spec, alg: Spec) -> Spec:
    random.check_key_counter(key, counter)
    return value


@kernel("StatelessShuffle", "T, uint64, uint64, int32 -> T", shape=_shuffle_shape, **_PLAIN)
def _keyed_shuffle(value: Array, key: Array, counter: Array, alg: Array) -> Array:
    count = len(value) if value.size > 1 else 1
    words = random.array_draw(key, counter, alg, count - 1).full_integers(dtypes.uint32)
    order = list(range(count))
    for position, offset in enumerate((words % np.arange(count, 1, -1)).tolist()):
        order[position], order[position + offset] = order[position + offset], order[position]
    return value[order] if count > 1 else value


@composite("RandomShuffle", "T -> T", shape=same_shape, **_STATEFUL)
def _shuffle(value: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    def blocks() -> Tensor:
        return (shaping.shape(value, dtypes.int64)[0] + 2) // 4

    if not len(value.shape):
        return value
    start = random_seeds.next_key_counter(seed, seed2, f"shuffle {value.dtype.name}", blocks, stride=1)
    return _keyed_shuffle(value, *start, random.PHILOX)


def _categorical_shape(logits: Spec, num_samples: Spec, *_: Spec, **attrs: Any) -> Shape:
    batch, classes = logits.with_rank(2, "logits")
    num_samples.with_rank(0, "num_samples")
    (count,) = num_samples.sizes()
    if count < 0 or classes < 1:
        raise invalid(f"cannot draw {count} samples from {classes} classes.")
    return batch, count


def categorical_fractions(logits: Array, num_samples: Array, key: Array, counter: Array) -> Array:
    shape = len(logits), int(num_samples)
    draw = random.array_draw(key, counter, np.array(random.PHILOX), shape[0] * shape[1])
    return draw.uniform(dtypes.float64).reshape(shape)


@kernel("_Categorical", "T, int32, uint64, uint64 -> int64", T=dtypes.REALS, shape=_categorical_shape, **_PLAIN)
def _keyed_categorical(logits: Array, num_samples: Array, key: Array, counter: Array) -> Array:
    fractions = categorical_fractions(logits, num_samples, key, counter)
    if not (finite := np.isfinite(logits)).all():
        logits = np.where(finite, logits, -np.inf)
    largest = np.maximum(logits.max(1, keepdims=True), np.finfo(np.float64).min, dtype=np.float64)
    weights = logits - largest
    totals = on_arrays(scans.cumsum_op, np.exp(weights, out=weights), np.array(1))
    return on_arrays(searching.upper_bound, totals, fractions * totals[:, -1:])


_CATEGORICAL: dict[str, Any] = {"output_dtype": dtypes.INDICES, "shape": _categorical_shape}


@composite("Multinomial", "T, int32 -> output_dtype", **_CATEGORICAL, **_STATEFUL)
def _multinomial(
    logits: Tensor, num_samples: Tensor, *, seed: int = 0, seed2: int = 0, output_dtype: DType = dtypes.int64
) -> Tensor:
    def count() -> Tensor:
        per_row = (casting.cast(num_samples, dtypes.int64) + 3) // 4 * 8
        return shaping.shape(logits, dtypes.int64)[0] * per_row

    start = random_seeds.next_key_counter(seed, seed2, f"categorical {logits.dtype.name}", count)
    return casting.cast(_keyed_categorical(logits, num_samples, *start), output_dtype)


@composite("StatelessMultinomial", "T, int32, Tseed -> output_dtype", **_CATEGORICAL, **_PLAIN)
def _stateless_multinomial(
    logits: Tensor, num_samples: Tensor, seed: Tensor, *, output_dtype: DType = dtypes.int64
) -> Tensor:
    return casting.cast(_keyed_categorical(logits, num_samples, *random_seeds.get_key_counter(seed)), output_dtype)


def _gamma(generator: np.random.Generator, shape: Shape, alpha: Array) -> Array:
    valid = alpha > 0
    return np.where(valid, generator.standard_gamma(np.where(valid, alpha, 1), shape), np.nan)


def _poisson(generator: np.random.Generator, shape: Shape, rate: Array) -> Array:
    ordinary = (rate >= 0) & (rate < 1e18)
    return np.where(ordinary, generator.poisson(np.where(ordinary, rate, 0), shape), np.maximum(rate, 0))


def _binomial(generator: np.random.Generator, shape: Shape, counts: Array, probs: Array) -> Array:
    valid = np.isfinite(counts) & ~np.isnan(probs)
    trials, chances = np.where(valid, counts, 0).clip(0, 1e18).astype(np.int64), np.where(valid, probs, 0).clip(0, 1)
    return np.where(valid, generator.binomial(trials, chances, shape), np.nan)


def _truncated(generator: np.random.Generator, shape: Shape, mean: Array, stddev: Array, *bounds: Array) -> Array:
    if not ((stddev > 0) & (bounds[0] < bounds[1])).all():
        raise invalid(f"need stddev > 0 and minval < maxval, but they are {stddev}, {bounds[0]} and {bounds[1]}.")
    low, high = ((bound - mean) / stddev for bound in bounds)
    return extras.require("scipy.stats").truncnorm.ppf(generator.random(shape), low, high) * stddev + mean


_LAWS: dict[str, Callable[..., Array]] = {
    "gamma": _gamma, "poisson": _poisson, "binomial": _binomial, "truncated": _truncated,
}  # fmt: skip


def _sample_shape(shape: Spec, key: Spec, counter: Spec, parameters: list[Spec], **attrs: Any) -> Shape:
    random.check_key_counter(key, counter)
    sizes = random.requested_shape(shape)
    for parameter in parameters:
        if parameter.rank > len(sizes) or any(a != b for a, b in zip(broadcast(sizes, parameter.shape), sizes)):
            raise invalid(f"a parameter of shape {list(parameter.shape)} cannot be broadcast to shape {sizes}.")
    return sizes


@kernel("_Sample", "S, uint64, uint64, N*T -> dtype", S=dtypes.INDICES, shape=_sample_shape, **_PLAIN)
def _sample(shape: Array, key: Array, counter: Array, parameters: list[Array], *, law: str, dtype: DType) -> Array:
    generator = np.random.default_rng([*key.tolist(), *counter.tolist()])
    samples = _LAWS[law](generator, shape.tolist(), *(parameter.astype(np.float64) for parameter in parameters))
    return np.asarray(samples).astype(dtype.numpy)


def _batched_shape(shape: Spec, parameter: Spec, **attrs: Any) -> Shape:
    return [*random.requested_shape(shape), *parameter.shape]


def _batched_sample(law: str, shape: Tensor, parameter: Tensor, dtype: DType, seed: int, seed2: int) -> Tensor:
    """`shape` samples for each element of `parameter`."""
    whole = joining.concat([shape, shaping.shape(parameter, shape.dtype)], 0)
    start = random_seeds.next_key_counter(seed, seed2, law, lambda: random.element_count(whole))
    return _sample(whole, *start, [parameter], law=law, dtype=dtype)


@composite("RandomGamma", "S, T -> T", T=dtypes.FLOATS, shape=_batched_shape, stateful=True)
def _random_gamma(shape: Tensor, alpha: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return _batched_sample("gamma", shape, alpha, alpha.dtype, seed, seed2)


@composite("StatelessRandomGammaV2", "T, Tseed, dtype -> dtype", dtype=dtypes.FLOATS, shape=random.requested_shape)
def _stateless_gamma(shape: Tensor, seed: Tensor, alpha: Tensor) -> Tensor:
    return _sample(shape, *random_seeds.get_key_counter(seed), [alpha], law="gamma", dtype=alpha.dtype)


@composite(
    "StatelessRandomGammaV3", "shape_dtype, uint64, uint64, int32, dtype -> dtype",
    dtype=dtypes.FLOATS, shape=random.requested_shape,
)  # fmt: skip
def _keyed_gamma(shape: Tensor, key: Tensor, counter: Tensor, alg: Tensor, alpha: Tensor) -> Tensor:
    random_seeds.check_algorithm(alg.spec.constant())
    return _sample(shape, key, counter, [alpha], law="gamma", dtype=alpha.dtype)


@_random_gamma.gradient
@_stateless_gamma.gradient
@_keyed_gamma.gradient
def _gamma_gradient(grad: Tensor, output: Tensor, *inputs: Tensor, **attrs: Any) -> tuple[Any, ...]:
    alpha = inputs[-1]
    return *[None] * (len(inputs) - 1), arithmetic.unbroadcast(grad * _gamma_slope(alpha, output), alpha)


@kernel("RandomGammaGrad", "T, T -> T", T=dtypes.FLOATS, shape=broadcast_shape, widen=True)
def _gamma_slope(alpha: Array, sample: Array) -> Array:
    """How a sample moves with `alpha` while its quantile stays fixed."""
    special = extras.require("scipy.special")
    alpha, sample = alpha.astype(np.float64), sample.astype(np.float64)

    def tail(offset: Array) -> Array:  # The smaller tail keeps its digits.
        moved = alpha + offset
        return np.where(sample < alpha, -special.gammainc(moved, sample), special.gammaincc(moved, sample))

    step = 1e-3 * np.minimum(alpha, np.sqrt(alpha))
    change = (8 * (tail(step) - tail(-step)) - (tail(2 * step) - tail(-2 * step))) / (12 * step)
    density = np.exp((alpha - 1) * np.log(sample) - sample - special.gammaln(alpha))
    return np.where(sample == 0, 0, change / density)


@composite("RandomPoissonV2", "S, R -> dtype", R=_COUNTS, dtype=_COUNTS, shape=_batched_shape, **_STATEFUL)
def _random_poisson(
    shape: Tensor, rate: Tensor, *, seed: int = 0, seed2: int = 0, dtype: DType = dtypes.int64
) -> Tensor:
    return _batched_sample("poisson", shape, rate, dtype, seed, seed2)


@composite("RandomPoisson", "S, dtype -> dtype", shape=_batched_shape, **_STATEFUL)
def _old_poisson(shape: Tensor, rate: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return _random_poisson(shape, rate, seed=seed, seed2=seed2, dtype=rate.dtype)


_SHAPED: dict[str, Any] = {"shape": random.requested_shape, "differentiable": False}


@composite("StatelessRandomPoisson", "T, Tseed, Rtype -> dtype", Rtype=_COUNTS, dtype=_COUNTS, **_SHAPED)
def _stateless_poisson(shape: Tensor, seed: Tensor, lam: Tensor, *, dtype: DType) -> Tensor:
    return _sample(shape, *random_seeds.get_key_counter(seed), [lam], law="poisson", dtype=dtype)


@composite("StatelessRandomBinomial", "S, Tseed, T, T -> dtype", T=_COUNTS, dtype=_COUNTS, **_SHAPED)
def _stateless_binomial(
    shape: Tensor, seed: Tensor, counts: Tensor, probs: Tensor, *, dtype: DType = dtypes.int64
) -> Tensor:
    return _sample(shape, *random_seeds.get_key_counter(seed), [counts, probs], law="binomial", dtype=dtype)


@composite(
    "StatelessParameterizedTruncatedNormal", "S, Tseed, dtype, dtype, dtype, dtype -> dtype",
    dtype=dtypes.FLOATS, shape=random.requested_shape,
)  # fmt: skip
def _stateless_truncated(
    shape: Tensor, seed: Tensor, means: Tensor, stddevs: Tensor, minvals: Tensor, maxvals: Tensor
) -> Tensor:
    parameters = [means, stddevs, minvals, maxvals]
    return _sample(shape, *random_seeds.get_key_counter(seed), parameters, law="truncated", dtype=means.dtype)


@_stateless_truncated.gradient
def _truncated_gradient(grad: Tensor, output: Tensor, shape: Tensor, seed: Tensor, *parameters: Tensor) -> Any:
    """How a sample moves with the parameters while its quantile stays fixed."""
    mean, stddev, *bounds = parameters
    sample, low, high = (arithmetic.clip_by_value((x - mean) / stddev, -10.0, 10.0) for x in (output, *bounds))
    below, start, end = (transcendental.erf(x * 0.5**0.5) for x in (sample, low, high))
    quantile = (below - start) / (end - start)
    by_low = transcendental.exp(0.5 * (sample * sample - low * low)) * (1 - quantile)
    by_high = transcendental.exp(0.5 * (sample * sample - high * high)) * quantile
    slopes = 1 - by_low - by_high, sample - by_low * low - by_high * high, by_low, by_high
    return None, None, *(arithmetic.unbroadcast(grad * slope, like) for slope, like in zip(slopes, parameters))


@composite(
    "ParameterizedTruncatedNormal", "T, dtype, dtype, dtype, dtype -> dtype",
    dtype=dtypes.FLOATS, stateful=True, **_SHAPED,
)  # fmt: skip
def _parameterized_truncated(
    shape: Tensor, means: Tensor, stdevs: Tensor, minvals: Tensor, maxvals: Tensor, *, seed: int = 0, seed2: int = 0
) -> Tensor:
    start = random_seeds.next_key_counter(seed, seed2, "truncated", lambda: random.element_count(shape))
    column = [-1] + [1] * (len(shape.spec.sizes()) - 1)  # The parameters run along the first axis.
    parameters = [shaping.reshape(parameter, column) for parameter in (means, stdevs, minvals, maxvals)]
    return _sample(shape, *start, parameters, law="truncated", dtype=means.dtype)


def shuffle(value: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """`value` with its first axis in random order."""
    return _shuffle(convert_to_tensor(value), *random_seeds.get_seed(seed), name=name)


def stateless_shuffle(value: Any, seed: Any, alg: Any = "auto_select", name: str | None = None) -> Tensor:
    """`shuffle`, as a pure function of a pair of integers."""
    return _keyed_shuffle(value, *random.stateless_start(seed, alg), name=name)


def categorical(
    logits: Any, num_samples: Any, dtype: Any = None, seed: int | None = None, name: str | None = None
) -> Tensor:
    """`num_samples` class indices for each row of unnormalised log-probabilities."""
    return _multinomial(logits, num_samples, *random_seeds.get_seed(seed), dtype, name=name)


def stateless_categorical(
    logits: Any, num_samples: Any, seed: Any, dtype: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """`categorical`, as a pure function of a pair of integers."""
    return _stateless_multinomial(logits, num_samples, seed, dtype, name=name)


def _gamma_samples(draw: Callable[[Tensor], Tensor], alpha: Any, beta: Any, dtype: Any) -> Tensor:
    dtype = dtypes.as_dtype(dtype)
    alpha, beta = convert_to_tensor(alpha, dtype), convert_to_tensor(1 if beta is None else beta, dtype)
    samples = draw(shaping.broadcast_to(alpha, shaping.shape(alpha + beta))) / beta
    return arithmetic.maximum(samples, float(np.finfo(dtype.numpy if dtype.size != 2 else np.float16).tiny))


def gamma(
    shape: Any,
    alpha: Any,
    beta: Any = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """`shape` samples for each gamma distribution of concentration `alpha` and rate `beta`."""
    shape, seeds = random.shape_tensor(shape), random_seeds.get_seed(seed)
    return _gamma_samples(lambda alpha: _random_gamma(shape, alpha, *seeds, name=name), alpha, beta, dtype)


def stateless_gamma(
    shape: Any, seed: Any, alpha: Any, beta: Any = None, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """Gamma samples as a pure function of a pair of integers. `shape` ends with the parameters' shape."""
    shape = random.shape_tensor(shape)
    return _gamma_samples(lambda alpha: _stateless_gamma(shape, seed, alpha, name=name), alpha, beta, dtype)


def poisson(
    shape: Any, lam: Any, dtype: Any = dtypes.float32, seed: int | None = None, name: str | None = None
) -> Tensor:
    """`shape` samples for each Poisson distribution of mean `lam`."""
    return _random_poisson(random.shape_tensor(shape), lam, *random_seeds.get_seed(seed), dtype, name=name)


def stateless_poisson(shape: Any, seed: Any, lam: Any, dtype: Any = dtypes.int32, name: str | None = None) -> Tensor:
    """Poisson samples as a pure function of a pair of integers. `shape` ends with the shape of `lam`."""
    return _stateless_poisson(random.shape_tensor(shape), seed, lam, dtype, name=name)


def stateless_binomial(
    shape: Any, seed: Any, counts: Any, probs: Any, output_dtype: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    """The successes in `counts` trials, each of chance `probs`, as a pure function of a pair of integers."""
    probs = convert_to_tensor(probs, dtype_hint=dtypes.float32)
    counts = convert_to_tensor(counts, dtype_hint=probs.dtype)
    return _stateless_binomial(random.shape_tensor(shape), seed, counts, probs, output_dtype, name=name)


def stateless_parameterized_truncated_normal(
    shape: Any,
    seed: Any,
    means: Any = 0.0,
    stddevs: Any = 1.0,
    minvals: Any = -2.0,
    maxvals: Any = 2.0,
    name: str | None = None,
) -> Tensor:
    """Normal samples within `[minvals, maxvals]`, as a pure function of a pair of integers."""
    return _stateless_truncated(random.shape_tensor(shape), seed, means, stddevs, minvals, maxvals, name=name)
