"""String hashes, bit for bit TensorFlow's: FarmHash's Fingerprint64, SipHash-2-4 and MurmurHash64A.

Each is written once for one string on Python ints, many of like length on uint64 arrays, and machine code.
Sums and products are cut to 64 bits only where a shift needs it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.attributes import Ints
from rillet._src.core.elementwise import same_shape
from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array, Shape, Spec
from rillet._src.ops import rows

Long: TypeAlias = Any  # A Python int or a uint64 array.
Load: TypeAlias = Callable[[Long], Long]  # The 8 bytes at an offset, little-endian. Past the end they are arbitrary.
Hash: TypeAlias = Callable[[Load, Long, int], Long]  # Takes a length, and one that is typical of the group.

LONG = 2**64 - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_MURMUR = 0xC6A4A7935BD1E995
_FARM_CLASSES = np.searchsorted([0, 3, 7, 16, 32], np.arange(65))
_FEWEST_FOR_ARRAYS = 20


def _rotate(x: Long, right: int) -> Long:
    x = x & LONG
    return ((x >> right) | (x << (64 - right))) & LONG


def _fold(x: Long) -> Long:
    x = x & LONG
    return x ^ (x >> 47)


def _mix(u: Long, v: Long, multiplier: Long) -> Long:
    return _fold((v ^ _fold((u ^ v) * multiplier)) * multiplier) * multiplier & LONG


def farm(load: Load, length: Long, typical: int) -> Long:
    if typical > 64:
        state = farm_start(load, length)
        for start in range(0, typical - 64, 64):
            state = farm_block(load, state, start)
        return farm_finish(load, state, length)
    if typical == 0:
        return length + _K2
    if typical < 4:
        word = load(0)
        middle, last = (word >> (length >> 1 << 3)) & 255, (word >> ((length - 1) << 3)) & 255
        return _fold(((word & 255) + (middle << 8)) * _K2 ^ (length + (last << 2)) * _K0) * _K2
    multiplier = _K2 + length * 2
    if typical < 8:
        return _mix(length + ((load(0) & 0xFFFFFFFF) << 3), load(length - 4) & 0xFFFFFFFF, multiplier)
    if typical <= 16:
        a, b = load(0) + _K2, load(length - 8)
        return _mix(_rotate(b, 37) * multiplier + a, (_rotate(a, 25) + b) * multiplier, multiplier)

    def stir(a: Long, b: Long, c: Long, d: Long, salt: Long) -> tuple[Long, Long]:
        first = _rotate(a + b, 43) + _rotate(c, 30) + d
        return first, _mix(first, a + _rotate(b + salt, 18) + c, multiplier)

    head = load(0) * (_K1 if typical <= 32 else _K2)
    y, z = stir(head, load(8), load(length - 8) * multiplier, load(length - 16) * _K2, _K2)
    if typical <= 32:
        return z
    tail = (y + load(length - 32)) * multiplier, (z + load(length - 24)) * multiplier
    return stir(load(16) * multiplier, load(24), *tail, head)[1]


def farm_start(load: Load, length: Long) -> tuple[Long, ...]:
    """The state before the first block of a string of more than 64 bytes."""
    zero = length * 0
    y = zero + ((81 * _K1 + 113) & LONG)
    return load(0) + (81 * _K2 & LONG), y, _fold(y * _K2 + 113) * _K2, (zero, zero), (zero, zero)


def farm_block(load: Load, state: Any, start: Long, multiplier: Long = _K1, weight: int = 1) -> tuple[Long, ...]:
    def absorb(start: Long, a: Long, b: Long) -> tuple[Long, Long]:
        a, last = a + load(start), load(start + 24)
        total = a + load(start + 8) + load(start + 16)
        return (total + last) & LONG, (_rotate(b + a + last, 21) + _rotate(total, 44) + a) & LONG

    x, y, z, v, w = state
    x = _rotate(x + y + v[0] + load(start + 8), 37) * multiplier ^ w[1] * weight
    y = _rotate(y + v[1] + load(start + 48), 42) * multiplier + v[0] * weight + load(start + 40)
    z = _rotate(z + w[0], 33) * multiplier
    return z, y, x, absorb(start, v[1] * multiplier, x + w[0]), absorb(start + 32, z + w[1], y + load(start + 16))


def farm_finish(load: Load, state: Any, length: Long) -> Long:
    """Takes in the last 64 bytes, which may overlap those before."""
    x, y, z, v, w = state
    multiplier, bumped = _K1 + ((z & 255) << 1), w[0] + ((length - 1) & 63)
    state = x, y, z, (v[0] + bumped, v[1]), (v[0] + 2 * bumped, w[1])
    x, y, z, v, w = farm_block(load, state, length - 64, multiplier, 9)
    return _mix(_mix(v[0], w[0], multiplier) + _fold(y) * _K0 + z, _mix(v[1], w[1], multiplier) + x, multiplier)


def _leftover(load: Load, length: Long, typical: int) -> Long:
    """The bytes after the last whole word."""
    return load(typical & ~7) & ((1 << ((length & 7) << 3)) - 1)


def _murmur(load: Load, length: Long, typical: int) -> Long:
    state = length * _MURMUR ^ 0xDECAFCAFFE
    for start in range(0, typical - 7, 8):
        state = (state ^ _fold(load(start) * _MURMUR) * _MURMUR) * _MURMUR & LONG
    if typical & 7:
        state = (state ^ _leftover(load, length, typical)) * _MURMUR
    return _fold(_fold(state) * _MURMUR)


def _sip_rounds(count: int, a: Long, b: Long, c: Long, d: Long) -> tuple[Long, ...]:
    for _ in range(count):
        a, c = a + b, c + d
        b, d = _rotate(b, 51) ^ a, _rotate(d, 48) ^ c
        a, c = _rotate(a, 32) + d, c + b
        b, d, c = _rotate(b, 47) ^ c, _rotate(d, 43) ^ a, _rotate(c, 32)
    return a, b, c, d


def _sip(key: Ints, load: Load, length: Long, typical: int) -> Long:
    starts = b"somepseu", b"dorandom", b"lygenera", b"tedbytes"
    a, b, c, d = (length * 0 + ((int.from_bytes(text) ^ half) & LONG) for text, half in zip(starts, (*key, *key)))
    for word in [*map(load, range(0, typical - 7, 8)), _leftover(load, length, typical) | (length & 255) << 56]:
        a, b, c, d = _sip_rounds(2, a, b, c, d ^ word)
        a = a ^ word
    a, b, c, d = _sip_rounds(4, a, b, c ^ 255, d)
    return a ^ b ^ c ^ d


def _one(function: Hash, string: bytes) -> int:
    return (
        function(lambda offset: int.from_bytes(string[offset : offset + 8], "little"), len(string), len(string)) & LONG
    )


def _hashes(function: Hash, group_of: Callable[[Array], Array], strings: Array) -> Array:
    """Lengths for which `function` takes the same steps must have the same `group_of`."""
    items = strings.ravel().tolist()
    if len(items) <= 16 * _FEWEST_FOR_ARRAYS and len(distinct := set(items)) <= 3 * _FEWEST_FOR_ARRAYS:
        found = {item: _one(function, item) for item in distinct}
        return np.fromiter(map(found.__getitem__, items), np.uint64, len(items)).reshape(strings.shape)
    # A separator that no string holds gives all lengths at once, ten times quicker than asking each string.
    data = b"\0".join(items) + bytes(8)
    ends = np.flatnonzero(np.frombuffer(data, np.uint8)[:-7] == 0)
    if len(ends) != len(items):
        ends = (rows.lengths_of(items) + 1).cumsum() - 1
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths, words = ends - starts, np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))
    groups, hashes = group_of(lengths), np.empty(len(items), np.uint64)
    for group in np.flatnonzero(np.bincount(groups)):
        chosen = np.flatnonzero(groups == group)
        if len(chosen) < _FEWEST_FOR_ARRAYS:
            hashes[chosen] = [_one(function, items[position]) for position in chosen.tolist()]
        else:
            load = partial(_load_all, words, starts[chosen].view(np.uint64))
            hashes[chosen] = function(load, lengths[chosen].view(np.uint64), int(lengths[chosen[0]]))
    return hashes.reshape(strings.shape)


def _load_all(words: Array, starts: Array, offset: Long) -> Array:
    return words[(starts + offset).view(np.int64)]


def fingerprints(strings: Array) -> Array:
    return _hashes(farm, lambda n: _FARM_CLASSES.take(n, mode="clip") + (np.maximum(n - 1, 0) >> 6), strings)


def murmur_hashes(strings: Array) -> Array:
    return _hashes(_murmur, lambda n: (n >> 3) + (n + 7 >> 3), strings)


def keyed_hashes(strings: Array, key: Ints) -> Array:
    if len(key) != 2:
        raise invalid(f"the key must have 2 elements, but is {list(key)}.")
    return _hashes(partial(_sip, key), lambda n: n >> 3, strings)


def combine(first: Array, second: Array) -> Array:
    """The fingerprint of a pair of fingerprints."""
    return _fold(_fold((first ^ _MURMUR ^ _fold(second * _MURMUR) * _MURMUR) * _MURMUR) * _MURMUR)


def _bucket_shape(input: Spec, *, num_buckets: int, **attrs: Any) -> Shape | None:
    if num_buckets < 1:
        raise invalid(f"num_buckets must be at least 1, but is {num_buckets}.")
    return same_shape(input)


def _buckets(hashes: Array, count: int) -> Array:
    return hashes - hashes // count * count  # NumPy divides by a scalar much faster than it takes remainders.


@kernel("StringToHashBucketFast", "string -> int64", shape=_bucket_shape, differentiable=False)
def to_hash_bucket_fast(input: Array, *, num_buckets: int) -> Array:
    """A bucket in `[0, num_buckets)` for each string, the same on every machine."""
    return _buckets(fingerprints(input), num_buckets)


@kernel("StringToHashBucketStrong", "string -> int64", shape=_bucket_shape, differentiable=False)
def to_hash_bucket_strong(input: Array, *, num_buckets: int, key: Ints) -> Array:
    """A bucket for each string, which cannot be predicted without the two integers of `key`."""
    return _buckets(keyed_hashes(input, key), num_buckets)


@kernel("StringToHashBucket", "string -> int64", shape=_bucket_shape, differentiable=False)
def to_hash_bucket_op(string_tensor: Array, *, num_buckets: int) -> Array:
    return _buckets(murmur_hashes(string_tensor), num_buckets)


def to_hash_bucket(input: Any, num_buckets: int, name: str | None = None) -> Any:
    """A bucket for each string, by the oldest of the three hashes."""
    return to_hash_bucket_op(input, num_buckets, name=name)


def _fingerprint_shape(data: Spec, method: Spec) -> Shape:
    method.with_rank(0, "method")
    if data.rank == 0 or data.dtype in (dtypes.resource, dtypes.variant):
        raise invalid(f"data must hold numbers or strings and have a batch axis, but is {data}.")
    return data.shape[0], 8


@kernel("Fingerprint", "T, string -> fingerprint: uint8", shape=_fingerprint_shape, differentiable=False)
def fingerprint_op(data: Array, method: Array) -> Array:
    if method[()] != b"farmhash64":
        raise invalid(f"the only method is 'farmhash64', but got {method[()]!r}.")
    if data.dtype == object:
        single, data = data.size == len(data), fingerprints(data)
        if single:
            return data.reshape(-1, 1).view(np.uint8)
    return fingerprints(rows.objects(row.tobytes() for row in data)).reshape(-1, 1).view(np.uint8)


def fingerprint(data: Any, method: Any = "farmhash64", name: str | None = None) -> Any:
    """Eight bytes that stand for each row of `data`."""
    return fingerprint_op(data, method, name=name)
