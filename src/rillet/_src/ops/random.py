"""Uniform and normal random numbers, equal to TensorFlow's for the same seeds.

Every form of op ends in the one that takes a key and a counter. The others differ only in where they get those.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.context import PLAIN, current
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import ResourceExhaustedError, invalid
from rillet._src.core.op import Op, composite, kernel
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import Array, Shape, Spec
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.ops import arithmetic, basic, casting, debugging, joining, philox, random_seeds, reductions, shaping

_FULL = (dtypes.int32, dtypes.int64, dtypes.uint32, dtypes.uint64)


def requested_shape(shape: Spec, *_: Any, **attrs: Any) -> Shape:
    shape.with_rank(1, "shape")
    sizes = shape.sizes()
    if any(size < 0 for size in sizes):
        raise invalid(f"sizes cannot be negative, but shape is {sizes}.")
    return sizes


def check_key_counter(key: Spec, counter: Spec) -> None:
    if key.with_rank(1, "key")[0] != 1 or counter.with_rank(1, "counter")[0] < 2:
        raise invalid(f"key and counter must have shapes [1] and [2], but they are {key} and {counter}.")


def _keyed_shape(shape: Spec, key: Spec, counter: Spec, alg: Spec, *bounds: Spec, **attrs: Any) -> Shape:
    check_key_counter(key, counter)
    for bound in bounds:
        bound.with_rank(0, "each of minval and maxval")
    return requested_shape(shape)


def array_draw(key: Array, counter: Array, alg: Array, size: int) -> philox.Draw:
    random_seeds.check_algorithm(alg)
    low, high = counter[:2].tolist()
    return philox.Draw(key.item(), low, high, size)


def element_count(shape: Tensor) -> Tensor:
    return reductions.reduce_prod(casting.cast(shape, dtypes.int64), 0)


def _filled(draw: philox.Draw, kind: str, dtype: DType, sizes: Shape, *bounds: Array) -> Array:
    if bounds and draw.size and bounds[0] >= bounds[1]:
        raise invalid(f"minval must be less than maxval, but they are {bounds[0]} and {bounds[1]}.")
    try:
        return draw.in_parts(kind, dtype, *(bound.reshape(1) for bound in bounds)).reshape(sizes)
    except (MemoryError, ValueError):
        raise ResourceExhaustedError.of(f"a tensor of shape {list(sizes)} is too large.") from None


def _draw(kind: str, dtype: DType, shape: Tensor, key: Tensor, counter: Tensor, alg: Tensor, *bounds: Tensor) -> Tensor:
    """The body of an op that calls the method `kind` of a `philox.Draw`."""
    if current.get().context.immediate:
        sizes = _keyed_shape(*(tensor.spec for tensor in (shape, key, counter, alg, *bounds)))
        values = [basic.static_value(tensor) for tensor in (key, counter, alg, *bounds)]
        draw = array_draw(values[0], values[1], values[2], math.prod(sizes))
        return EagerTensor(_filled(draw, kind, dtype, sizes, *values[3:]), dtype)
    random_seeds.check_algorithm(basic.static_value(alg))
    size = element_count(shape)
    if bounds:
        debugging.Assert((bounds[0] < bounds[1]) | (size < 1), ["minval must be less than maxval:", *bounds])
    words = map(philox.TensorWord, [key[0], counter[0], counter[1]])
    return shaping.reshape(getattr(philox.TensorDraw(*words, size), kind)(dtype, *bounds), shape)  # type: ignore[call-arg]


_KEYED = "Tshape, uint64, uint64, int32"
_KEYED_OPTIONS: dict[str, Any] = {"Tshape": dtypes.INDICES, "shape": _keyed_shape, "differentiable": False}


@composite("StatelessRandomUniformV2", f"{_KEYED} -> dtype", dtype=dtypes.FLOATS, **_KEYED_OPTIONS)
def keyed_uniform(shape: Tensor, key: Tensor, counter: Tensor, alg: Tensor, *, dtype: DType = dtypes.float32) -> Tensor:
    return _draw("uniform", dtype, shape, key, counter, alg)


@composite("StatelessRandomNormalV2", f"{_KEYED} -> dtype", dtype=dtypes.FLOATS, **_KEYED_OPTIONS)
def keyed_normal(shape: Tensor, key: Tensor, counter: Tensor, alg: Tensor, *, dtype: DType = dtypes.float32) -> Tensor:
    return _draw("normal", dtype, shape, key, counter, alg)


@kernel("StatelessTruncatedNormalV2", f"{_KEYED} -> dtype", dtype=dtypes.FLOATS, **_KEYED_OPTIONS)
def keyed_truncated(shape: Array, key: Array, counter: Array, alg: Array, *, dtype: DType = dtypes.float32) -> Array:
    sizes = shape.tolist()
    return _filled(array_draw(key, counter, alg, math.prod(sizes)), "truncated_normal", dtype, sizes)


@composite("StatelessRandomUniformFullIntV2", f"{_KEYED} -> dtype", dtype=_FULL, **_KEYED_OPTIONS)
def keyed_bits(shape: Tensor, key: Tensor, counter: Tensor, alg: Tensor, *, dtype: DType = dtypes.uint64) -> Tensor:
    return _draw("full_integers", dtype, shape, key, counter, alg)


@composite("StatelessRandomUniformIntV2", f"{_KEYED}, dtype, dtype -> dtype", dtype=_FULL, **_KEYED_OPTIONS)
def keyed_integers(shape: Tensor, key: Tensor, counter: Tensor, alg: Tensor, minval: Tensor, maxval: Tensor) -> Tensor:
    return _draw("integers", minval.dtype, shape, key, counter, alg, minval, maxval)


_OPTIONS: dict[str, Any] = {"shape": requested_shape, "differentiable": False}
PHILOX = random_seeds.Algorithm.PHILOX.value


def _stateless(name: str, keyed: Op, default: DType = dtypes.float32) -> Op:
    def body(shape: Tensor, seed: Tensor, *, dtype: DType = default) -> Tensor:
        return keyed(shape, *random_seeds.get_key_counter(seed), PHILOX, dtype=dtype)

    return composite(name, "T, Tseed -> dtype", T=dtypes.INDICES, **_OPTIONS)(body)


_stateless("StatelessRandomUniform", keyed_uniform)
_stateless("StatelessRandomNormal", keyed_normal)
_stateless("StatelessTruncatedNormal", keyed_truncated)
_stateless("StatelessRandomUniformFullInt", keyed_bits, dtypes.uint64)


@composite("StatelessRandomUniformInt", "T, Tseed, dtype, dtype -> dtype", T=dtypes.INDICES, **_OPTIONS)
def _stateless_integers(shape: Tensor, seed: Tensor, minval: Tensor, maxval: Tensor) -> Tensor:
    return keyed_integers(shape, *random_seeds.get_key_counter(seed), PHILOX, minval, maxval)


def _stateful(name: str, keyed: Op) -> Op:
    def body(shape: Tensor, *, dtype: DType, seed: int = 0, seed2: int = 0) -> Tensor:
        start = random_seeds.next_key_counter(seed, seed2, f"{name} {dtype.name}", lambda: element_count(shape))
        return keyed(shape, *start, PHILOX, dtype=dtype)

    return composite(name, "T -> dtype", T=dtypes.INDICES, dtype=dtypes.FLOATS, stateful=True, **_OPTIONS)(body)


_STATEFUL = {
    "uniform": _stateful("RandomUniform", keyed_uniform),
    "normal": _stateful("RandomStandardNormal", keyed_normal),
    "truncated_normal": _stateful("TruncatedNormal", keyed_truncated),
}


@composite("RandomUniformInt", "T, Tout, Tout -> Tout", T=dtypes.INDICES, Tout=_FULL, stateful=True, **_OPTIONS)
def _stateful_integers(shape: Tensor, minval: Tensor, maxval: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    start = random_seeds.next_key_counter(seed, seed2, f"integers {minval.dtype.name}", lambda: element_count(shape))
    return keyed_integers(shape, *start, PHILOX, minval, maxval)


def generator_start(resource: Tensor, algorithm: Any, shape: Tensor) -> tuple[Tensor, Tensor, int]:
    """The key, counter and algorithm for a draw from a generator's variable, which moves on past it."""
    count = casting.cast(element_count(shape), dtypes.uint64)
    state = random_seeds.read_and_skip(resource, casting.cast(algorithm, dtypes.int32), count)
    words = casting.cast(state, dtypes.uint64)
    return words[2:], words[:2], PHILOX


_GENERATOR_OPTIONS: dict[str, Any] = {"shape_dtype": dtypes.INDICES, "stateful": True, "differentiable": False}


def _generator_shape(resource: Spec, algorithm: Spec, shape: Spec, *_: Spec, **attrs: Any) -> Shape:
    return requested_shape(shape)


def _from_generator(name: str, keyed: Op, default: DType = dtypes.float32) -> Op:
    def body(resource: Tensor, algorithm: Tensor, shape: Tensor, *, dtype: DType = default) -> Tensor:
        return keyed(shape, *generator_start(resource, algorithm, shape), dtype=dtype)

    return composite(name, "resource, int64, shape_dtype -> dtype", shape=_generator_shape, **_GENERATOR_OPTIONS)(body)


_from_generator("StatefulUniform", keyed_uniform)
_from_generator("StatefulStandardNormalV2", keyed_normal)
_from_generator("StatefulTruncatedNormal", keyed_truncated)
_from_generator("StatefulUniformFullInt", keyed_bits, dtypes.uint64)


@composite(
    "StatefulUniformInt", "resource, int64, shape_dtype, dtype, dtype -> dtype",
    shape=_generator_shape, **_GENERATOR_OPTIONS,
)  # fmt: skip
def _generator_integers(resource: Tensor, algorithm: Tensor, shape: Tensor, minval: Tensor, maxval: Tensor) -> Tensor:
    return keyed_integers(shape, *generator_start(resource, algorithm, shape), minval, maxval)


def shape_tensor(shape: Any) -> Tensor:
    shape = shape.as_list() if type(shape) is TensorShape and shape.is_fully_defined() else shape
    return convert_to_tensor(shape, dtypes.int32 if isinstance(shape, list | tuple) and not shape else None)


def _standard(kind: str, shape: Any, dtype: DType, seed: int | None) -> Tensor:
    seeds = random_seeds.get_seed(seed)
    plain = type(shape) in (list, tuple) and all(type(size) is int and size >= 0 for size in shape)
    if seed is None and plain and current.get().context.immediate and dtype.is_floating:
        # Such a call starts a stream that no other continues, so it needs neither state nor dispatch.
        key, high = random_seeds.fresh_start() if seeds[0] is None else seeds
        return EagerTensor(_filled(philox.Draw(key, 0, high, math.prod(shape)), kind, dtype, shape), dtype)
    return _STATEFUL[kind](shape_tensor(shape), dtype=dtype, seed=seeds[0], seed2=seeds[1])


def _is(value: Any, number: int) -> bool:
    return type(value) in (int, float) and value == number


def scaled(draw: Callable[[], Tensor], scale: Any, offset: Any, dtype: DType, name: str | None) -> Tensor:
    if current.get() is PLAIN and _is(scale, 1) and _is(offset, 0):
        return draw()
    # Converted before the draw, since a TensorFlow 1 graph seeds an op by the count of nodes before it.
    offset, scale = convert_to_tensor(offset, dtype), convert_to_tensor(scale, dtype)
    return arithmetic.add(draw() * scale, offset, name=name)


def between(draw: Callable[[], Tensor], minval: Any, maxval: Any, dtype: DType, name: str | None) -> Tensor:
    if not dtype.is_floating:
        raise ValueError(f"`dtype` must be a float type, int32 or int64, but is {dtype.name}.")
    maxval = 1 if maxval is None else maxval
    if _is(minval, 0) and _is(maxval, 1):
        return draw() if name is None else basic.identity(draw(), name)
    minval, maxval = convert_to_tensor(minval, dtype), convert_to_tensor(maxval, dtype)
    return arithmetic.add(draw() * (maxval - minval), minval, name=name)


def integer_bounds(minval: Any, maxval: Any, dtype: DType) -> list[Tensor]:
    if minval is None or maxval is None:
        raise ValueError(f"`minval` and `maxval` must both be given for dtype {dtype.name}.")
    return [convert_to_tensor(minval, dtype), convert_to_tensor(maxval, dtype)]


def uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Numbers in `[minval, maxval)`, all equally likely. For floats, `maxval` is 1 by default."""
    dtype = dtypes.as_dtype(dtype)
    if dtype not in dtypes.INDICES:
        return between(lambda: _standard("uniform", shape, dtype, seed), minval, maxval, dtype, name)
    shape, bounds = shape_tensor(shape), integer_bounds(minval, maxval, dtype)
    return _stateful_integers(shape, *bounds, *random_seeds.get_seed(seed), name=name)


def _normal(kind: str, doc: str) -> Callable[..., Tensor]:
    def function(
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        seed: int | None = None,
        name: str | None = None,
    ) -> Tensor:
        dtype = dtypes.as_dtype(dtype)
        return scaled(lambda: _standard(kind, shape, dtype, seed), stddev, mean, dtype, name)

    function.__name__, function.__qualname__, function.__doc__ = kind, kind, doc
    return function


normal = _normal("normal", "Normally distributed numbers.")
truncated_normal = _normal("truncated_normal", "Normal numbers, drawn again while over 2 deviations from the mean.")


def stateless_start(seed: Any, alg: Any) -> tuple[Any, ...]:
    """The key, counter and algorithm for the `seed` and `alg` of a public stateless function."""
    seed, alg = convert_to_tensor(seed), random_seeds.algorithm_number(alg)
    if (
        current.get() is PLAIN
        and type(seed) is EagerTensor
        and seed.dtype in dtypes.INDICES
        and seed.array.shape == (2,)
    ):
        return *(EagerTensor(array, dtypes.uint64) for array in random_seeds.scrambled(seed.array)), alg
    return *random_seeds.get_key_counter(seed), alg


def stateless_uniform(
    shape: Any,
    seed: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """`uniform`, as a pure function of a pair of integers. With both bounds `None`, integers take their full range."""
    dtype = dtypes.as_dtype(dtype)
    inputs = shape_tensor(shape), *stateless_start(seed, alg)
    if dtype not in _FULL:
        return between(lambda: keyed_uniform(*inputs, dtype=dtype), minval, maxval, dtype, name)
    if minval is None and maxval is None:
        return keyed_bits(*inputs, dtype=dtype, name=name)
    return keyed_integers(*inputs, *integer_bounds(minval, maxval, dtype), name=name)


def _stateless_normal(kind: str, keyed: Op) -> Callable[..., Tensor]:
    def function(
        shape: Any,
        seed: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        name: str | None = None,
        alg: Any = "auto_select",
    ) -> Tensor:
        dtype = dtypes.as_dtype(dtype)
        inputs = shape_tensor(shape), *stateless_start(seed, alg)
        return scaled(lambda: keyed(*inputs, dtype=dtype), stddev, mean, dtype, name)

    function.__name__ = function.__qualname__ = f"stateless_{kind}"
    function.__doc__ = f"`{kind}`, as a pure function of a pair of integers."
    return function


stateless_normal = _stateless_normal("normal", keyed_normal)
stateless_truncated_normal = _stateless_normal("truncated_normal", keyed_truncated)


def split(seed: Any, num: Any = 2, alg: Any = "auto_select") -> Tensor:
    """`num` independent seeds from one, as rows."""
    seed = convert_to_tensor(seed)
    return stateless_uniform([num, 2], seed, None, None, seed.dtype, alg=alg)


def fold_in(seed: Any, data: Any, alg: Any = "auto_select") -> Tensor:
    """A new seed from a seed and an integer, such as a step or a worker's number."""
    data = convert_to_tensor(data)
    return joining.stack([stateless_uniform((), seed, None, None, data.dtype, alg=alg), data])
