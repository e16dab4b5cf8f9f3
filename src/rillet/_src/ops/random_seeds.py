"""Where random streams start: the global seed, the seeds of stateful ops, and the seeds of stateless ones."""

from __future__ import annotations

import enum
import operator
import os
import random
from typing import Any

import numpy as np

from rillet._src.core import dtypes, lifting, settings
from rillet._src.core.context import current, executing_eagerly
from rillet._src.core.errors import UnimplementedError, invalid
from rillet._src.core.op import composite, kernel
from rillet._src.core.specs import Array, Shape, Spec
from rillet._src.core.tensor import Tensor
from rillet._src.ops import basic, casting, joining, philox, streams, variables

_LARGEST_SEED = 2**31 - 1
_DEFAULT_GLOBAL_SEED = 87654321
_LONG = 2**64 - 1


class Algorithm(enum.Enum):
    """The generators that stateless ops can name. As in TensorFlow on a CPU, ThreeFry is refused."""

    PHILOX = 1
    THREEFRY = 2
    AUTO_SELECT = 3


def algorithm_number(alg: Any) -> Any:
    if isinstance(alg, str):
        name = alg.strip().upper().replace("-", "_").replace("AUTOSELECT", "AUTO_SELECT")
        if name not in Algorithm.__members__:
            raise ValueError(f"`alg` is {alg!r}, but must be 'philox' or 'auto_select'.")
        alg = Algorithm[name]
    return alg.value if isinstance(alg, Algorithm) else alg


def check_algorithm(alg: Array) -> None:
    if alg.ndim or int(alg) not in (1, 2, 3):
        raise invalid(f"the algorithm must be the scalar 1 (Philox) or 3 (automatic), but is {alg}.")
    if int(alg) == Algorithm.THREEFRY.value:
        raise UnimplementedError.of("the ThreeFry algorithm is not supported. Use Philox.")


class _Eager:
    """What `set_seed` sets."""

    seed: int | None = None
    op_seeds = random.Random()


def set_seed(seed: int | None) -> None:
    """Makes the random ops that follow repeatable. In a graph, it sets that graph's seed."""
    seed = None if seed is None else operator.index(seed)
    if executing_eagerly():
        _Eager.seed, _Eager.op_seeds = seed, random.Random(seed)
        streams.restart()
    else:
        current.get().context.seed = seed  # type: ignore[attr-defined]


def global_seed() -> int | None:
    """What `set_seed` was last given outside of a graph."""
    return _Eager.seed


def get_seed(op_seed: int | None) -> tuple[Any, Any]:
    """The `seed` and `seed2` attributes of the next stateful op, or two `None`s if nothing is seeded."""
    graph: Any = current.get().context
    outermost: Any = lifting.outermost()
    seed = getattr(graph, "seed", None)
    if seed is None:
        seed = _Eager.seed if outermost.eager else outermost.seed
    if op_seed is None:
        if seed is None:
            if settings.determinism:
                raise RuntimeError("After `enable_op_determinism`, random ops need a seed. Call `random.set_seed`.")
            return None, None
        if graph.eager:
            op_seed = _Eager.op_seeds.randint(0, _LARGEST_SEED)
        elif outermost.eager:
            op_seed = graph.automatic_seed = getattr(graph, "automatic_seed", -1) + 1
        else:
            op_seed = len(getattr(graph, "nodes", ()))
    if isinstance(op_seed, float) and op_seed.is_integer():
        op_seed = int(op_seed)
    seeds = (_DEFAULT_GLOBAL_SEED if seed is None else seed % _LARGEST_SEED), operator.index(op_seed) % _LARGEST_SEED
    return (0, _LARGEST_SEED) if seeds == (0, 0) else seeds  # Two zeros would mean "not seeded".


def fresh_start() -> tuple[int, int]:
    """A key and a counter's high half from the system's entropy, so that no forked child repeats its parent."""
    return divmod(int.from_bytes(os.urandom(16)), 2**64)


def _key_and_counter(key: int, low: int, high: int) -> tuple[Array, Array]:
    return np.array([key & _LONG], np.uint64), np.array([low & _LONG, high & _LONG], np.uint64)


@kernel("_FreshKeyCounter", "-> key: uint64, counter: uint64", shape=lambda: ([1], [2]), stateful=True)
def _fresh_key_counter() -> tuple[Array, Array]:
    key, high = fresh_start()
    return _key_and_counter(key, 0, high)


@kernel("_NextKeyCounter", "int64 -> key: uint64, counter: uint64", shape=lambda *_, **__: ([1], [2]), stateful=True)
def _next_key_counter(count: Array, *, seed: int, seed2: int, user: str, stride: int) -> tuple[Array, Array]:
    return _key_and_counter(seed, streams.reserve(streams.name_of(user, seed, seed2), int(count) * stride), seed2)


def next_key_counter(seed: int, seed2: int, user: str, count: Any, stride: int = philox.RESERVED) -> Any:
    """The start of a stateful op's next stretch of `count() * stride` blocks. Each `user` has its own stream."""
    if seed or seed2:
        return _next_key_counter(count(), seed=seed, seed2=seed2, user=user + streams.current_node.get(), stride=stride)
    return _fresh_key_counter()


def scrambled(seed: Array) -> tuple[Array, Array]:
    """The key and counter for a pair of integers."""
    key, high = philox.scramble(*(number & _LONG for number in seed.tolist()))
    return _key_and_counter(key, 0, high)


def _key_counter_shape(seed: Spec) -> tuple[Shape, Shape]:
    if seed.with_rank(1, "seed")[0] != 2:
        raise invalid(f"seed must have shape [2], but has shape {list(seed.shape)}.")
    return [1], [2]


@composite(
    "StatelessRandomGetKeyCounter", "Tseed -> key: uint64, counter: uint64",
    Tseed=dtypes.INDICES, shape=_key_counter_shape, differentiable=False,
)  # fmt: skip
def get_key_counter(seed: Tensor) -> tuple[Any, Any]:
    _key_counter_shape(seed.spec)
    if executing_eagerly():
        return scrambled(basic.static_value(seed))
    halves = joining.unstack(casting.cast(seed, dtypes.uint64), 2)
    key, high = philox.scramble(*map(philox.TensorWord, halves))
    return joining.stack([key.tensor]), joining.stack([basic.constant(0, dtypes.uint64), high.tensor])


@composite("StatelessRandomGetAlg", "-> alg: int32", differentiable=False)
def get_algorithm() -> Tensor:
    return basic.constant(Algorithm.PHILOX.value)


@composite(
    "StatelessRandomGetKeyCounterAlg", "Tseed -> key: uint64, counter: uint64, alg: int32",
    Tseed=dtypes.INDICES, differentiable=False,
)  # fmt: skip
def _get_key_counter_algorithm(seed: Tensor) -> tuple[Tensor, ...]:
    return *get_key_counter(seed), get_algorithm()


def _skip(resource: Array, algorithm: Array, delta: Array) -> Array:
    """Moves on the counter in a generator's variable, and gives the state as it was."""
    check_algorithm(algorithm)
    cell = resource.item()
    with cell.lock:
        state = cell.read()
        if state.dtype != np.int64 or state.ndim != 1 or len(state) < 3 or delta.ndim:
            raise invalid(f"the state must hold 3 int64s and delta be a scalar, but they are {state} and {delta}.")
        low, high = state[:2].view(np.uint64).tolist()
        high, low = divmod((high << 64) + low + int(delta) * philox.RESERVED, 2**64)
        cell.assign(np.concatenate([_key_and_counter(0, low, high)[1].view(np.int64), state[2:]]))
    return state[:3]


@composite(
    "RngReadAndSkip", "resource, int32, uint64 -> value: int64",
    shape=lambda *_: [3], stateful=True, differentiable=False,
)  # fmt: skip
def read_and_skip(resource: Tensor, alg: Tensor, delta: Tensor) -> Any:
    if executing_eagerly():
        return _skip(*(tensor.array for tensor in (resource, alg, delta)))  # type: ignore[attr-defined]
    if (known := basic.get_static_value(alg)) is not None:
        check_algorithm(np.asarray(known))
    delta.spec.with_rank(0, "delta")
    state = variables.read(resource, dtype=dtypes.int64)
    words = casting.cast(state, dtypes.uint64)
    low = words[0] + delta * philox.RESERVED
    counter = joining.stack([low, words[1] + casting.cast(low < words[0], dtypes.uint64)])
    variables.assign(resource, joining.concat([casting.cast(counter, dtypes.int64), state[2:]], 0))
    return state[:3]


@kernel("RngSkip", "resource, int64, int64 ->", stateful=True)
def _skip_only(resource: Array, algorithm: Array, delta: Array) -> None:
    _skip(resource, algorithm, delta)
