"""Sampling a few of very many classes, and the losses that are estimated from such a sample."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.attributes import Floats
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.errors import UnimplementedError, invalid
from rillet._src.core.op import Op, kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, merge
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    basic,
    casting,
    creation,
    embedding,
    joining,
    logic,
    losses,
    philox,
    products,
    random_seeds,
    reductions,
    shaping,
    transcendental,
)

Sample: TypeAlias = tuple[Tensor, Tensor, Tensor]

_SAMPLER = "int64 -> sampled_candidates: int64, true_expected_count: float32, sampled_expected_count: float32"
_BLOCKS_EACH = 512  # TensorFlow's, so that a seeded sampler gives its numbers on later calls too.


def _true_shape(true_classes: Spec, num_true: int) -> Shape:
    batch, count = true_classes.with_rank(2, "`true_classes`")
    return batch, merge(count, num_true, "the columns of `true_classes` and `num_true`")


def _sample_shape(true_classes: Spec, *, num_true: int, num_sampled: int, unique: bool, **attrs: Any) -> list[Shape]:
    classes = attrs.get("range_max", num_sampled)
    if num_sampled < 1 or classes < (num_sampled if unique else 1):
        raise invalid(f"cannot sample {num_sampled}{' distinct' * unique} candidates from {classes} classes.")
    return [[num_sampled], _true_shape(true_classes, num_true), [num_sampled]]


_OPTIONS: dict[str, Any] = {"shape": _sample_shape, "stateful": True, "differentiable": False}


def _sample(
    pick: Callable[[philox.Draw], Array], chance: Callable[[Array], Array], true_classes: Array, count: int,
    unique: bool, classes: int, seeds: tuple[int, int], user: str,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """Candidates, and how often each true class and each candidate is expected among the tries that they took."""
    if ((true_classes < 0) | (true_classes >= classes)).any():
        raise invalid(f"`true_classes` must be in [0, {classes}), but is {true_classes}.")
    start = random_seeds.next_key_counter(*seeds, user, lambda: count, stride=_BLOCKS_EACH)
    key, low, high = (word for tensor in start for word in tensor.array.tolist())
    drawn, places = pick(philox.Draw(key, low, high, count)), np.arange(count)
    while unique and len(places := np.sort(np.unique(drawn, return_index=True)[1])[:count]) < count:
        drawn = pick(philox.Draw(key, low, high, 2 * len(drawn)))
    tries, candidates = places[-1] + 1, drawn[places]

    def expected(ids: Array) -> Array:
        return chance(ids) * count if tries == count else -np.expm1(tries * np.log1p(-chance(ids)))

    return candidates, expected(true_classes), expected(candidates)


def _declare(name: str, pick: Callable[[philox.Draw, int], Array], chance: Callable[[Array, int], Array]) -> Op:
    @kernel(name, _SAMPLER, **_OPTIONS)
    def sampler(
        true_classes: Array,
        *,
        num_true: int,
        num_sampled: int,
        unique: bool,
        range_max: int,
        seed: int = 0,
        seed2: int = 0,
    ) -> tuple[Array, ...]:
        rules = lambda draw: pick(draw, range_max), lambda ids: chance(ids, range_max)
        return _sample(*rules, true_classes, num_sampled, unique, range_max, (seed, seed2), name)

    return sampler


uniform_op = _declare(
    "UniformCandidateSampler",
    lambda draw, classes: draw.full_integers(dtypes.uint64) % classes,
    lambda ids, classes: np.full(ids.shape, 1 / classes),
)
log_uniform_op = _declare(
    "LogUniformCandidateSampler",
    lambda draw, classes: (np.exp(draw.uniform(dtypes.float64) * np.log1p(classes)).astype(np.int64) - 1) % classes,
    lambda ids, classes: np.log1p(1 / (ids + 1.0)) / np.log1p(classes),
)


@kernel("FixedUnigramCandidateSampler", _SAMPLER, **_OPTIONS)
def fixed_unigram_op(
    true_classes: Array, *,
    num_true: int, num_sampled: int, unique: bool, range_max: int, vocab_file: str = "", distortion: float = 1.0,
    num_reserved_ids: int = 0, num_shards: int = 1, shard: int = 0, unigrams: Floats = (),
    seed: int = 0, seed2: int = 0,
) -> tuple[Array, ...]:  # fmt: skip
    """Its samples agree with TensorFlow's in law, not number for number."""
    if vocab_file:
        raise UnimplementedError.of("`vocab_file` is not supported: give the counts as `unigrams`.")
    if not 0 <= shard < num_shards or num_reserved_ids < 0 or min(unigrams, default=-1) < 0:
        raise invalid(f"`unigrams` must hold counts, and `shard`, {shard}, must be one of {num_shards}.")
    weights = np.concatenate([np.zeros(num_reserved_ids), np.power(unigrams, distortion)])[shard::num_shards]
    merge(len(weights), range_max, "the number of weights and `range_max`")
    chances = weights / weights.sum()
    if (chances > 0).sum() < (num_sampled if unique else 1):
        raise invalid(f"too few classes have a weight to sample {num_sampled} candidates.")
    totals = chances.cumsum()

    def pick(draw: philox.Draw) -> Array:
        return totals.searchsorted(draw.uniform(dtypes.float64) * totals[-1], "right")

    return _sample(pick, chances.take, true_classes, num_sampled, unique, range_max, (seed, seed2), "unigrams")


@kernel("AllCandidateSampler", _SAMPLER, shape=_sample_shape, differentiable=False, ignores=["seed", "seed2"])
def all_op(true_classes: Array, *, num_true: int, num_sampled: int, unique: bool) -> tuple[Array, ...]:
    return np.arange(num_sampled), np.ones(true_classes.shape), np.ones(num_sampled)


@kernel(
    "ComputeAccidentalHits",
    "int64, int64 -> indices: int32, ids: int64, weights: float32",
    differentiable=False,
    ignores=["seed", "seed2"],
)
def accidental_hits_op(true_classes: Array, sampled_candidates: Array, *, num_true: int) -> tuple[Array, ...]:
    order = sampled_candidates.argsort(kind="stable")
    rows, columns = np.isin(true_classes, sampled_candidates).nonzero()
    places = order[sampled_candidates.searchsorted(true_classes[rows, columns], "right", order) - 1]
    return rows, places, np.full(len(rows), dtypes.float32.min)


@accidental_hits_op.shape
def _hits_shape(true_classes: Spec, sampled_candidates: Spec, *, num_true: int) -> list[Shape]:
    _true_shape(true_classes, num_true)
    sampled_candidates.with_rank(1, "`sampled_candidates`")
    return [[UNKNOWN]] * 3


def uniform_candidate_sampler(
    true_classes: Any, num_true: int, num_sampled: int, unique: bool, range_max: int, seed: int | None = None,
    name: str | None = None,
) -> Sample:  # fmt: skip
    """Classes that are all equally likely, and the expected counts of the true and of the sampled classes."""
    return uniform_op(true_classes, num_true, num_sampled, unique, range_max, *random_seeds.get_seed(seed), name)


def log_uniform_candidate_sampler(
    true_classes: Any, num_true: int, num_sampled: int, unique: bool, range_max: int, seed: int | None = None,
    name: str | None = None,
) -> Sample:  # fmt: skip
    """Like `uniform_candidate_sampler`, for classes in order of falling frequency that follow Zipf's law."""
    return log_uniform_op(true_classes, num_true, num_sampled, unique, range_max, *random_seeds.get_seed(seed), name)


def fixed_unigram_candidate_sampler(
    true_classes: Any, num_true: int, num_sampled: int, unique: bool, range_max: int, vocab_file: str = "",
    distortion: float = 1.0, num_reserved_ids: int = 0, num_shards: int = 1, shard: int = 0, unigrams: Any = (),
    seed: int | None = None, name: str | None = None,
) -> Sample:  # fmt: skip
    """Like `uniform_candidate_sampler`, with chances in proportion to `unigrams ** distortion`."""
    attrs = num_true, num_sampled, unique, range_max, vocab_file, distortion, num_reserved_ids, num_shards, shard
    return fixed_unigram_op(true_classes, *attrs, unigrams, *random_seeds.get_seed(seed), name)


def all_candidate_sampler(
    true_classes: Any, num_true: int, num_sampled: int, unique: bool, seed: int | None = None, name: str | None = None
) -> Sample:
    """Each of `num_sampled` classes once, which makes a sampled loss exact."""
    return all_op(true_classes, num_true, num_sampled, unique, name)


def compute_accidental_hits(
    true_classes: Any, sampled_candidates: Any, num_true: int, seed: int | None = None, name: str | None = None
) -> Sample:
    """The rows and the candidates at which a true class was sampled, and a logit that rules each out."""
    return accidental_hits_op(true_classes, sampled_candidates, num_true, name)


def _targets_and_logits(
    weights: Any, biases: Any, labels: Any, inputs: Any, num_sampled: int, num_classes: int, num_true: int,
    sampled_values: Any, remove_accidental_hits: bool, partition_strategy: str, seed: int | None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The true classes come first. Each logit is corrected for how often its class is sampled."""
    labels, inputs = shaping.reshape(casting.cast(labels, dtypes.int64), [-1, num_true]), convert_to_tensor(inputs)
    if sampled_values is None:
        sampled_values = log_uniform_candidate_sampler(labels, num_true, num_sampled, True, num_classes, seed)
    sampled, true_counts, sampled_counts = map(basic.stop_gradient, sampled_values)
    sampled = casting.cast(sampled, dtypes.int64)

    def read(table: Any, ids: Tensor) -> Tensor:
        return casting.cast(embedding.lookup(table, ids, partition_strategy), inputs.dtype)

    def offsets(ids: Tensor, counts: Tensor) -> Tensor:
        return read(biases, ids) - transcendental.log(casting.cast(counts, inputs.dtype))

    true = reductions.reduce_sum(read(weights, labels) * shaping.expand_dims(inputs, 1), 2) + offsets(
        labels, true_counts
    )
    false = products.matmul(inputs, read(weights, sampled), transpose_b=True) + offsets(sampled, sampled_counts)
    if remove_accidental_hits:
        hits = reductions.reduce_any(logic.equal(shaping.expand_dims(labels, 2), sampled), 1)
        false = logic.select(hits, false.dtype.min / 2, false)  # Halved, so that subtracting a logit cannot overflow.
    targets = joining.concat([creation.ones_like(true) / num_true, creation.zeros_like(false)], 1)
    return targets, joining.concat([true, false], 1)


def nce_loss_v1(
    weights: Any, biases: Any, labels: Any, inputs: Any, num_sampled: int, num_classes: int, num_true: int = 1,
    sampled_values: Any = None, remove_accidental_hits: bool = False, partition_strategy: str = "mod",
    name: str | None = "nce_loss",
) -> Tensor:  # fmt: skip
    """`nce_loss`, with a choice of how classes are spread over shards of the weights."""
    options = num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits, partition_strategy, None
    each = losses.sigmoid_cross_entropy_with_logits(*_targets_and_logits(weights, biases, labels, inputs, *options))
    return reductions.reduce_sum(each, 1, name=name)


def nce_loss(
    weights: Any, biases: Any, labels: Any, inputs: Any, num_sampled: int, num_classes: int, num_true: int = 1,
    sampled_values: Any = None, remove_accidental_hits: bool = False, name: str | None = "nce_loss",
) -> Tensor:  # fmt: skip
    """For each row of `inputs`, the logistic loss of telling its true classes from sampled ones."""
    options = num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits
    return nce_loss_v1(weights, biases, labels, inputs, *options, "div", name)


def sampled_softmax_loss_v1(
    weights: Any, biases: Any, labels: Any, inputs: Any, num_sampled: int, num_classes: int, num_true: int = 1,
    sampled_values: Any = None, remove_accidental_hits: bool = True, partition_strategy: str = "mod",
    name: str | None = "sampled_softmax_loss", seed: int | None = None,
) -> Tensor:  # fmt: skip
    """`sampled_softmax_loss`, with a choice of how classes are spread over shards of the weights."""
    options = num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits, partition_strategy, seed
    targets, logits = _targets_and_logits(weights, biases, labels, inputs, *options)
    return losses.softmax_cross_entropy_with_logits(targets, logits, name=name)


def sampled_softmax_loss(
    weights: Any, biases: Any, labels: Any, inputs: Any, num_sampled: int, num_classes: int, num_true: int = 1,
    sampled_values: Any = None, remove_accidental_hits: bool = True, seed: int | None = None,
    name: str | None = "sampled_softmax_loss",
) -> Tensor:  # fmt: skip
    """For each row of `inputs`, the softmax cross entropy over its true classes and sampled ones."""
    options = num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits
    return sampled_softmax_loss_v1(weights, biases, labels, inputs, *options, "div", name, seed)
