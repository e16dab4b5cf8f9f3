"""Ops on rows of scores for classes."""

from __future__ import annotations

import numpy as np

from rillet._src.backends.cpu.routines import SharedRoutine, expect
from rillet._src.backends.llvm import lanes
from rillet._src.backends.llvm.functions import exp, magnitude
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array
from rillet._src.ops.random_sampling import categorical_fractions

_BLOCK = 64


@SharedRoutine
def _rank(begin: int, end: int, scratch: Array, width: int, k: int, targets: Array, found: Array, x: Array) -> None:
    size = lanes.count(x)
    for item in range(begin, end):
        row, better, at = x[item * width :][:width], 0, 0
        is_possible = 0 <= targets[item] < width
        while is_possible and better < k and at < width:
            block, counts, score = row[at : min(at + _BLOCK, width)], lanes.zeros(x), row[targets[item]]
            for n in range((len(block) + size - 1) // size):
                scores = lanes.read(block[n * size :])
                counts += (
                    lanes.where(scores > score, lanes.ones(block[n * size :]), 0) + scores * 0
                )  # NaN unless finite.
            count = lanes.total(counts)
            is_possible, better, at = count == count, better + int(count), at + _BLOCK
        found[item] = is_possible and better < k


def in_top_k(attrs: Attrs, predictions: Array, targets: Array, k: Array) -> list[Array]:
    expect(predictions.ndim == 2 and targets.shape == predictions.shape[:1] and not k.ndim)
    found = np.empty(len(targets), bool)
    _rank(len(targets), predictions.size // 4, 0, predictions.shape[1], k.item(), targets, found, predictions)
    return [found]


@SharedRoutine
def _sample(
    begin: int, end: int, totals: Array, width: int, count: int, x: Array, found: Array, fractions: Array
) -> None:
    size, weights = lanes.count(totals), lanes.vectors(totals)
    for item in range(begin, end):
        row, most = x[item * width :][:width], lanes.zeros(totals) - np.inf
        for n in range((width + size - 1) // size):
            scores = lanes.read(row[n * size :], totals) / lanes.ones(row[n * size :], totals)
            weights[n] = lanes.where(magnitude(scores) < np.inf, scores, -np.inf)
            most = lanes.where(weights[n] > most, weights[n], most)
        largest, total = lanes.largest(most), 0.0
        assert largest > -np.inf
        for n in range((width + size - 1) // size):
            weights[n] = exp(weights[n] - largest)
        for n in range(width):
            total += totals[n]
            totals[n] = total
        for sample in range(item * count, item * count + count):
            low, left, sought = 0, width, fractions[sample] * total
            while left > 1:
                low += left // 2 if totals[low + left // 2 - 1] <= sought else 0
                left -= left // 2
            found[sample] = low


def categorical(attrs: Attrs, logits: Array, num_samples: Array, key: Array, counter: Array) -> list[Array]:
    fractions, (batch, width) = categorical_fractions(logits, num_samples, key, counter), logits.shape
    found, cost = np.empty(fractions.shape, np.int64), 6 * logits.size + 30 * fractions.size
    _sample(batch, cost, width + lanes.count(fractions), width, int(num_samples), logits, found, fractions)
    return [found]
