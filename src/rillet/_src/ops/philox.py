"""The Philox 4x32-10 generator (Salmon et al., 2011), and TensorFlow's ways of turning its bits into numbers.

All is written once, over Python's operators. Eager calls run it on arrays. In a graph it becomes core ops,
so dropout compiles. A 32-bit word is held in a uint64, where products do not overflow.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.kernels import on_arrays
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array
from rillet._src.core.tensor import Tensor
from rillet._src.ops import catalog

Word: TypeAlias = Any  # A Python int, a uint64 array or a `TensorWord`.

WORD = 0xFFFFFFFF
RESERVED = 256  # Blocks that a stateful generator sets aside for each number, whether used or not.
_FEW, _PART = 1 << 10, 1 << 15
_FRACTION_BITS = {dtypes.bfloat16: 7, dtypes.float16: 10, dtypes.float32: 23, dtypes.float64: 52}


def block(key: Word, low: Word, high: Word) -> tuple[Word, ...]:
    """The four random words for a 64-bit key and the two halves of a 128-bit counter."""
    a, b, c, d = low & WORD, low >> 32, high & WORD, high >> 32
    first, second = key & WORD, key >> 32
    for _ in range(10):
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (q >> 32) ^ b ^ first, q & WORD, (p >> 32) ^ d ^ second, p & WORD
        first, second = (first + 0x9E3779B9) & WORD, (second + 0xBB67AE85) & WORD
    return a, b, c, d


@kernel("_PhiloxBlocks", "int64, int64 -> int64", differentiable=False)
def _blocks(numbers: Array, start: Array) -> Any:
    """The four words of each block, counted from a key and a counter. It is an op so that it can be native."""
    return np.array(numbered_block(numbers.view(np.uint64), *start.view(np.uint64).tolist())).view(np.int64)


def numbered_block(number: Word, key: Word, low: Word, high: Word) -> tuple[Word, ...]:
    sum_low = number + low
    carry = ((sum_low ^ low) & low) >> 63
    return block(key, sum_low, carry + high)


def scramble(first: Word, second: Word) -> tuple[Word, Word]:
    """The key and the counter's high half for a pair of seeds. Similar seeds give unrelated streams."""
    a, b, c, d = block(0x02461E293EC8F720, first, second)
    return a | (b << 32), c | (d << 32)


def _operator(name: str) -> Callable[[TensorWord, Any], TensorWord]:
    def apply(self: TensorWord, other: Any) -> TensorWord:
        tensor = other.tensor if isinstance(other, TensorWord) else np.array(other, np.uint64)
        return TensorWord(catalog.require(name)(self.tensor, tensor))

    return apply


class TensorWord:
    """A uint64 tensor with the operators of an integer, which tensors lack."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    __add__, __mul__, __mod__ = _operator("AddV2"), _operator("Mul"), _operator("FloorMod")
    __and__, __or__, __xor__ = _operator("BitwiseAnd"), _operator("BitwiseOr"), _operator("BitwiseXor")
    __lshift__, __rshift__ = _operator("LeftShift"), _operator("RightShift")


class Draw:
    """`size` numbers from the stream that starts at a key and a counter, as flat arrays."""

    def __init__(self, key: Word, low: Word, high: Word, size: Any) -> None:
        self.key, self.low, self.high, self.size = key, low, high, size

    @property
    def _counter(self) -> int:
        return (self.high << 64) + self.low

    def in_parts(self, kind: str, dtype: DType, *bounds: Array) -> Array:
        """The result of the method `kind`, worked out in parts whose temporaries stay in the cache."""
        if self.size <= _PART:
            return getattr(self, kind)(dtype, *bounds)
        result = np.empty(self.size, dtype.numpy)
        for start in range(0, self.size, _PART):
            skipped = start * RESERVED // 4 if kind == "truncated_normal" else start // _per_block(dtype)
            high, low = divmod((self._counter + skipped) % 2**128, 2**64)
            part = Draw(self.key, low, high, min(_PART, self.size - start))
            result[start : start + _PART] = getattr(part, kind)(dtype, *bounds)
        return result

    def _block_numbers(self, per_block: int) -> Word:
        return np.arange(-(-self.size // per_block), dtype=np.uint64)

    def _interleave(self, lanes: Sequence[Any]) -> Any:
        result = np.empty((len(lanes[0]), len(lanes)), lanes[0].dtype)
        for position, lane in enumerate(lanes):
            result[:, position] = lane
        return result.ravel()[: self.size]

    def _cast(self, value: Any, dtype: DType) -> Any:
        return value.astype(dtype.numpy, copy=False)

    def _word(self, value: Any) -> Word:
        return self._cast(value, dtypes.uint64)

    def _apply(self, name: str, *operands: Any) -> Any:
        return getattr(np, name.lower())(*operands)

    def _each(self, function: Callable[..., Any], *lanes: Any) -> Any:
        """Applies a function to each lane, or to each pair. Here they are the rows of one array."""
        return function(*lanes)

    def _pairs(self, function: Callable[..., Any], *lanes: Any) -> Any:
        """As `_each`, for a function with two results."""
        return zip(*function(*lanes))

    def _words(self, numbers: Word) -> Any:
        if type(numbers) is not np.ndarray:
            return numbered_block(numbers, self.key, self.low, self.high)
        if len(numbers) == 1:  # Python's ints are ten times quicker for one block.
            high, low = divmod((self._counter + int(numbers[0])) % 2**128, 2**64)
            return np.array(block(self.key, low, high), np.uint64)[:, None]
        inputs = (np.asarray(x, np.uint64).view(np.int64) for x in (numbers, (self.key, self.low, self.high)))
        return on_arrays(_blocks, *inputs).view(np.uint64)

    def _fractions(self, numbers: Word, dtype: DType) -> Any:
        """The numbers in [0, 1) from each block: two of float64, or four of float32 with `dtype`'s precision."""
        words, scale = self._words(numbers), 1 << _FRACTION_BITS[dtype]
        whole, real = dtypes.int32, dtypes.float32
        if dtype is dtypes.float64:
            words, whole, real = self._each(lambda a, b: (a << 32) | b, words[::2], words[1::2]), dtypes.int64, dtype
        return self._each(lambda word: self._cast(self._cast(word & (scale - 1), whole), real) * (1 / scale), words)

    def _normals(self, numbers: Word, dtype: DType) -> list[Any]:
        """The Box-Muller transform of each pair of fractions."""
        fractions = self._fractions(numbers, dtype if dtype is dtypes.float64 else dtypes.float32)

        def transform(first: Any, second: Any) -> tuple[Any, Any]:
            radius = self._apply("Sqrt", self._apply("Log", self._apply("Maximum", first, 1e-7)) * -2.0)
            angle = second * (2 * np.pi)
            return self._apply("Sin", angle) * radius, self._apply("Cos", angle) * radius

        return [lane for pair in self._pairs(transform, fractions[::2], fractions[1::2]) for lane in pair]

    def _bits(self, dtype: DType) -> Word:
        if dtype.size < 8:
            return self._interleave(self._words(self._block_numbers(4)))
        a, b, c, d = self._words(self._block_numbers(2))
        return self._interleave([a | (b << 32), c | (d << 32)])

    def uniform(self, dtype: DType) -> Any:
        return self._cast(self._interleave(self._fractions(self._block_numbers(_per_block(dtype)), dtype)), dtype)

    def normal(self, dtype: DType) -> Any:
        return self._cast(self._interleave(self._normals(self._block_numbers(_per_block(dtype)), dtype)), dtype)

    def full_integers(self, dtype: DType) -> Any:
        return self._cast(self._bits(dtype), dtype)

    def integers(self, dtype: DType, minval: Any, maxval: Any) -> Any:
        # Wrapping is intended: the span of a signed type may only fit the unsigned one.
        span = self._word(maxval - minval) & ((1 << 8 * dtype.size) - 1)
        return self._cast(self._bits(dtype) % span, dtype) + minval

    def truncated_normal(self, dtype: DType) -> Array:
        """Each group of outputs has its own stretch of the stream, and keeps the first normals within 2 of zero."""
        per_block = _per_block(dtype)
        starts = self._block_numbers(per_block) * (per_block * RESERVED // 4)
        if self.size <= _FEW:  # A second round would cost more than the spare blocks.
            result, pending = np.empty((len(starts), per_block)), np.arange(len(starts))
        else:
            lanes = self._normals(starts, dtype)
            result, pending = np.stack(lanes, 1), np.flatnonzero(functools.reduce(np.maximum, map(np.abs, lanes)) >= 2)
        blocks = 3
        while len(pending):
            numbers = starts[pending, None] + np.arange(blocks, dtype=np.uint64)
            draws = np.array(self._normals(numbers.ravel(), dtype)).T.reshape(len(pending), -1)
            kept = np.abs(draws) < 2
            counts = kept.cumsum(1, np.int16)
            done = counts[:, -1] >= per_block
            result[pending[done]] = draws[kept & (counts <= per_block) & done[:, None]].reshape(-1, per_block)
            pending, blocks = pending[~done], 2 * blocks
        return self._cast(result.ravel()[: self.size], dtype)


class TensorDraw(Draw):
    """The same numbers as tensors."""

    def _block_numbers(self, per_block: int) -> Word:
        zero, one = (convert_to_tensor(number, dtypes.int64) for number in (0, 1))
        return self._word(catalog.require("Range")(zero, (self.size + (per_block - 1)) // per_block, one))

    def _interleave(self, lanes: Sequence[Any]) -> Any:
        words = isinstance(lanes[0], TensorWord)
        blocks = catalog.require("Pack")([lane.tensor if words else lane for lane in lanes], axis=1)
        flat = catalog.require("Reshape")(blocks, [-1])[: self.size]
        return TensorWord(flat) if words else flat

    def _cast(self, value: Any, dtype: DType) -> Any:
        tensor = value.tensor if isinstance(value, TensorWord) else value
        return tensor if tensor.dtype is dtype else catalog.require("Cast")(tensor, DstT=dtype)

    def _word(self, value: Any) -> Word:
        return TensorWord(self._cast(value, dtypes.uint64))

    def _apply(self, name: str, *operands: Any) -> Any:
        return catalog.require(name)(*operands)

    def _each(self, function: Callable[..., Any], *lanes: Any) -> Any:
        return list(map(function, *lanes))

    _pairs = _each


def _per_block(dtype: DType) -> int:
    return 2 if dtype is dtypes.float64 or dtype in (dtypes.int64, dtypes.uint64) else 4
