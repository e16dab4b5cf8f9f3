"""`Generator`: a stream of random numbers whose state is a variable."""

from __future__ import annotations

import operator
import os
from typing import Any, Self

import numpy as np

from rillet._src.core import dtypes, replicas, settings
from rillet._src.core.conversion import convert_to_tensor, holds_tensor
from rillet._src.core.lifting import init_scope
from rillet._src.core.op import Op
from rillet._src.core.tensor import Tensor
from rillet._src.core.trackable import AutoTrackable
from rillet._src.ops import casting, creation, joining, random, random_sampling, random_seeds, shaping
from rillet._src.ops.variable import Variable

_STATE_SIZE = 3  # Two words of counter, then the key.


def _algorithm(alg: Any) -> int:
    number = random.PHILOX if alg is None else int(random_seeds.algorithm_number(alg))
    if number not in (random.PHILOX, random_seeds.Algorithm.AUTO_SELECT.value):
        raise ValueError(f"`alg` is {alg!r}, but must be 'philox' or 'auto_select'.")
    return number


def _int64s(value: Any) -> Any:
    """Python integers wrap, so that unsigned words are accepted."""
    if holds_tensor(value):
        return casting.cast(convert_to_tensor(value, dtype_hint=dtypes.int64), dtypes.int64)
    numbers = np.array(value, object)
    words = np.array([operator.index(number) % 2**64 for number in numbers.flat], np.uint64)
    return words.view(np.int64).reshape(numbers.shape)


def _words(seed: Any, count: int) -> Tensor:
    """A Python integer is cut into words from its low end. Anything else is padded with zeros in front."""
    if isinstance(seed, int):
        seed = [seed >> 64 * position for position in range(count)]
    words = shaping.reshape(_int64s(seed), [-1])[:count]
    return joining.pad(words, [[count - len(words), 0]])


def _key_and_counter(key: Any, counter: Any) -> Tensor:
    return joining.concat([_words(counter, _STATE_SIZE - 1), _words(key, 1)], 0)


def create_rng_state(seed: Any, alg: Any) -> Tensor:
    """The state that a generator starts from for an integer or a vector of them."""
    _algorithm(alg)
    return _words(seed, _STATE_SIZE)


class Generator(AutoTrackable):
    """Each call moves its state on. The state is saved in checkpoints, and traced functions read it as they run."""

    def __init__(self, copy_from: Generator | None = None, state: Any = None, alg: Any = None) -> None:
        if copy_from is not None:
            if state is not None or alg is not None:
                raise ValueError("Give either `copy_from`, or `state` and `alg`.")
            state, alg = copy_from.state.read_value(), copy_from.algorithm
        if state is None:
            raise ValueError("A generator needs a `state`. `Generator.from_seed` makes one.")
        self._alg: int = _algorithm(alg)
        if not isinstance(state, Variable):
            state = Variable(_int64s(state), trainable=False, name="StateVar")
        if state.dtype is not dtypes.int64 or not state.shape.is_compatible_with([_STATE_SIZE]):
            raise ValueError(f"The state must be {_STATE_SIZE} int64s, but is {state!r}.")
        self._state_var: Variable = state

    @classmethod
    def from_state(cls, state: Any, alg: Any) -> Self:
        return cls(state=state, alg=alg)

    @classmethod
    def from_seed(cls, seed: Any, alg: Any = None) -> Self:
        return cls(state=create_rng_state(seed, alg), alg=alg)

    @classmethod
    def from_key_counter(cls, key: Any, counter: Any, alg: Any) -> Self:
        return cls(state=_key_and_counter(key, counter), alg=alg)

    @classmethod
    def from_non_deterministic_state(cls, alg: Any = None) -> Self:
        """A generator that starts from the system's entropy."""
        if settings.determinism:
            raise RuntimeError("After `enable_op_determinism`, a generator needs a seed. Use `Generator.from_seed`.")
        return cls.from_seed(int.from_bytes(os.urandom(8 * _STATE_SIZE)), alg)

    @property
    def state(self) -> Variable:
        return self._state_var

    @property
    def algorithm(self) -> int:
        return self._alg

    @property
    def key(self) -> Tensor:
        return self._state_var[-1]

    def reset(self, state: Any) -> None:
        self._state_var.assign(_int64s(state))

    def reset_from_seed(self, seed: Any) -> None:
        self.reset(_words(seed, _STATE_SIZE))

    def reset_from_key_counter(self, key: Any, counter: Any) -> None:
        self.reset(_key_and_counter(key, counter))

    def skip(self, delta: Any) -> Tensor:
        """Moves on as if `delta` numbers were drawn, and returns the state before that."""
        return random_seeds.read_and_skip(self._state_var.handle, self._alg, casting.cast(delta, dtypes.uint64))

    def _draw(self, op: Op, shape: Any, *bounds: Tensor, **attrs: Any) -> Tensor:
        shape = random.shape_tensor(shape)
        key, counter, algorithm = random.generator_start(self._state_var.handle, self._alg, shape)
        here = replicas.position.get()
        if here and here.replica_id is not None and hasattr(self._state_var, "distribute_strategy"):
            # The copies of the state are equal, but each replica needs numbers of its own.
            own = convert_to_tensor([here.replica_id, 0], dtypes.uint64)
            key = random.keyed_bits([1], key, own, algorithm, dtype=dtypes.uint64)
        return op(shape, key, counter, algorithm, *bounds, **attrs)

    def normal(
        self, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = dtypes.float32, name: str | None = None
    ) -> Tensor:
        dtype = dtypes.as_dtype(dtype)
        return random.scaled(lambda: self._draw(random.keyed_normal, shape, dtype=dtype), stddev, mean, dtype, name)

    def truncated_normal(
        self, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = dtypes.float32, name: str | None = None
    ) -> Tensor:
        """Normal numbers, drawn again while over 2 deviations from the mean."""
        dtype = dtypes.as_dtype(dtype)
        return random.scaled(lambda: self._draw(random.keyed_truncated, shape, dtype=dtype), stddev, mean, dtype, name)

    def uniform(
        self, shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = dtypes.float32, name: str | None = None
    ) -> Tensor:
        """Numbers in `[minval, maxval)`. With both bounds `None`, integers take their full range."""
        dtype = dtypes.as_dtype(dtype)
        if not dtype.is_integer:
            return random.between(
                lambda: self._draw(random.keyed_uniform, shape, dtype=dtype), minval, maxval, dtype, name
            )
        if minval is None and maxval is None:
            return self.uniform_full_int(shape, dtype, name)
        return self._draw(random.keyed_integers, shape, *random.integer_bounds(minval, maxval, dtype), name=name)

    def uniform_full_int(self, shape: Any, dtype: Any = dtypes.uint64, name: str | None = None) -> Tensor:
        return self._draw(random.keyed_bits, shape, dtype=dtype, name=name)

    def binomial(
        self, shape: Any, counts: Any, probs: Any, dtype: Any = dtypes.int32, name: str | None = None
    ) -> Tensor:
        """Numbers of successes. They follow the seed, but are not TensorFlow's numbers."""
        seed = self.uniform_full_int([2], dtypes.int64)
        return random_sampling.stateless_binomial(shape, seed, counts, probs, dtype, name)

    def make_seeds(self, count: Any = 1) -> Tensor:
        """Seeds for stateless ops, as the columns of a matrix of two rows."""
        keys = self.uniform_full_int([count], dtypes.int64)
        return joining.stack([keys, creation.zeros_like(keys)])

    def split(self, count: int = 1) -> list[Generator]:
        """New generators, independent of this one and of each other."""
        keys = joining.unstack(self.uniform_full_int([count], dtypes.int64), count)
        return [Generator.from_key_counter(key, 0, self._alg) for key in keys]


_global: Generator | None = None


def get_global_generator() -> Generator:
    """The generator that `set_global_generator` gave, or else one that starts from the system's entropy."""
    global _global
    if _global is None:
        with init_scope():
            _global = Generator.from_non_deterministic_state()
    return _global


def set_global_generator(generator: Generator) -> None:
    """Replaces the global generator. Functions that are already traced go on using the old one."""
    global _global
    _global = generator
