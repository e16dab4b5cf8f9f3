"""Finds the likeliest labels in the outputs of a model trained with the CTC loss."""

from __future__ import annotations

import heapq
from typing import Any

import numpy as np

from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import UNKNOWN, Array, Spec
from rillet._src.core.tensor import Tensor
from rillet._src.ops import ctc
from rillet._src.ops.sparse_tensor import SparseTensor

_WIDEST_BEAM = 100_000
_SPARSE_SHAPES = [UNKNOWN, 2], [UNKNOWN], [2]


def _as_sparse(labels: Array, keep: Array) -> tuple[Array, Array, list[int]]:
    """The kept labels of each row, moved to its start, as the parts of a sparse tensor."""
    columns = keep.cumsum(1)[keep] - 1
    return np.stack([keep.nonzero()[0], columns], 1), labels[keep], [len(keep), columns.max(initial=-1) + 1]


def _starts_run(labels: Array) -> Array:
    return np.diff(labels, axis=1, prepend=-1) != 0


@kernel(
    "CTCGreedyDecoder",
    "T, int32 -> decoded_indices: int64, decoded_values: int64, decoded_shape: int64, log_probability: T",
    T=ctc.FLOATS,
    differentiable=False,
)
def greedy_decoder_op(
    inputs: Array, sequence_length: Array, *, merge_repeated: bool = False, blank_index: int = -1
) -> tuple[Any, ...]:
    ctc.check_lengths(inputs, sequence_length)
    best, running = inputs.argmax(2).T, np.arange(len(inputs)) < sequence_length[:, None]
    keep = running & (best != blank_index % inputs.shape[2])
    total = inputs.max(2).T.sum(1, where=running, keepdims=True)
    return *_as_sparse(best, keep & _starts_run(best) if merge_repeated else keep), -total


@greedy_decoder_op.shape
def _greedy_shape(inputs: Spec, sequence_length: Spec, *, merge_repeated: bool, blank_index: int) -> Any:
    _, batch, classes = ctc.logits_shape(inputs, sequence_length)
    if blank_index >= classes or blank_index < -classes:
        raise invalid(f"`blank_index` must be one of the {classes} classes, but is {blank_index}.")
    return *_SPARSE_SHAPES, [batch, 1]


class _Beam:
    """The likeliest prefixes so far, best first, each with the log probabilities that it ends in a blank or not."""

    def __init__(self, width: int, dtype: Any) -> None:
        self.width = width
        self.prefixes = [0]
        self.links = [(-1, -1)]  # For each prefix ever kept: the one without its last label, and that label.
        self.numbers: dict[tuple[int, int], int] = {}
        self.blank, self.label, self.total = np.zeros(1, dtype), np.full(1, -np.inf, dtype), np.zeros(1, dtype)

    def step(self, logs: Array) -> None:
        slots = {prefix: slot for slot, prefix in enumerate(self.prefixes)}
        parents = np.array([slots.get(self.links[prefix][0], -1) for prefix in self.prefixes], int)
        last = np.array([self.links[prefix][1] for prefix in self.prefixes], int)
        # A label that repeats the last one extends a prefix only after a blank.
        repeats = last[:, None] == np.arange(len(logs) - 1)
        grown = np.where(repeats, self.blank[:, None], self.total[:, None]) + logs[:-1]
        children = np.flatnonzero(parents >= 0)
        label, blank = self.label + logs[last], self.total + logs[-1]
        label[children] = np.logaddexp(label[children], grown[parents[children], last[children]])
        held = np.full(grown.shape, -1)
        held[parents[children], last[children]] = children
        best = sorted(self._best(np.logaddexp(blank, label), grown, held), key=lambda each: (-each[0], *each[1:]))
        self.total = np.array([score for score, _, _ in best], logs.dtype)
        sources, added = np.array([(slot, added) for _, slot, added in best], int).T
        self.blank = np.where(added < 0, blank[sources], -np.inf)
        self.label = np.where(added < 0, label[sources], self.total)
        self.prefixes = [self._extended(self.prefixes[slot], added) for _, slot, added in best]

    def _best(self, staying: Array, grown: Array, held: Array) -> list[tuple[float, int, int]]:
        """The next beam, as scores with the slot that each comes from and the label that it adds, or -1.

        Extensions are tried in TensorFlow's order, which matters: a prefix that has been pushed out by the time
        that its parent comes to it is not extended.
        """
        heap = sorted((score, slot, -1) for slot, score in enumerate(staying.tolist()))
        pushed_out, skipped, totals = set(), set(), self.total.tolist()

        def floor() -> float:
            return heap[0][0] if len(heap) == self.width else -np.inf

        tried = np.nonzero((grown > floor()) | (held >= 0))
        current = -1
        for slot, added, score, child in zip(*(values.tolist() for values in (*tried, grown[tried], held[tried]))):
            if slot != current:
                if totals[slot] <= floor():
                    break
                current = slot
            if slot in skipped:
                continue
            if child >= 0:
                if child in pushed_out:
                    skipped.add(child)
            elif len(heap) < self.width:
                heapq.heappush(heap, (score, slot, added))
            elif score > heap[0][0]:
                _, source, label = heapq.heapreplace(heap, (score, slot, added))
                if label < 0:
                    pushed_out.add(source)
        return heap

    def _extended(self, prefix: int, label: int) -> int:
        if label < 0:
            return prefix
        number = self.numbers.setdefault((prefix, label), len(self.links))
        if number == len(self.links):
            self.links.append((prefix, label))
        return number

    def labels(self, slot: int) -> list[int]:
        found, prefix = [], self.prefixes[slot]
        while prefix:
            prefix, label = self.links[prefix]
            found.append(label)
        return found[::-1]


@kernel(
    "CTCBeamSearchDecoder",
    "T, int32 -> decoded_indices: top_paths*int64, decoded_values: top_paths*int64, "
    "decoded_shape: top_paths*int64, log_probability: T",
    T=ctc.FLOATS,
    differentiable=False,
)
def beam_search_decoder_op(
    inputs: Array, sequence_length: Array, *, beam_width: int, top_paths: int, merge_repeated: bool = True
) -> tuple[Any, ...]:
    ctc.check_lengths(inputs, sequence_length)
    steps, batch, _ = inputs.shape
    paths, scores = np.full((top_paths, batch, steps), -1), np.empty((batch, top_paths), inputs.dtype)
    for row, length in enumerate(sequence_length):
        beam = _Beam(beam_width, inputs.dtype)
        for logs in ctc.log_probabilities(inputs[:length, row]):
            beam.step(logs)
        if len(beam.prefixes) < top_paths:
            raise invalid(f"{top_paths} paths are wanted, but sequence {row} has only {len(beam.prefixes)}.")
        scores[row] = beam.total[:top_paths]
        for slot in range(top_paths):
            labels = beam.labels(slot)
            paths[slot, row, : len(labels)] = labels
    decoded = [_as_sparse(path, (path >= 0) & (_starts_run(path) | (not merge_repeated))) for path in paths]
    return *zip(*decoded), scores


@beam_search_decoder_op.shape
def _beam_shape(inputs: Spec, sequence_length: Spec, *, beam_width: int, top_paths: int, merge_repeated: bool) -> Any:
    if not 1 <= top_paths <= beam_width:
        raise invalid(f"`top_paths` must be from 1 to `beam_width`, {beam_width}, but is {top_paths}.")
    if beam_width > _WIDEST_BEAM:
        raise invalid(f"`beam_width` must be at most {_WIDEST_BEAM}, but is {beam_width}.")
    _, batch, _ = ctc.logits_shape(inputs, sequence_length)
    return *([shape] * top_paths for shape in _SPARSE_SHAPES), [batch, top_paths]


def ctc_greedy_decoder(
    inputs: Any, sequence_length: Any, merge_repeated: bool = True, blank_index: int | None = None
) -> tuple[list[SparseTensor], Tensor]:
    """The best class at each step without the blanks, as one sparse tensor in a list, and minus its total logit."""
    *parts, total = greedy_decoder_op(inputs, sequence_length, merge_repeated, blank_index)
    return [SparseTensor(*parts)], total


def ctc_beam_search_decoder_v1(
    inputs: Any, sequence_length: Any, beam_width: int = 100, top_paths: int = 1, merge_repeated: bool = True
) -> tuple[list[SparseTensor], Tensor]:
    """`ctc_beam_search_decoder`, which by default also merges equal neighbours in the labels that it finds."""
    *parts, scores = beam_search_decoder_op(inputs, sequence_length, beam_width, top_paths, merge_repeated)
    return list(map(SparseTensor, *parts)), scores


def ctc_beam_search_decoder(
    inputs: Any, sequence_length: Any, beam_width: int = 100, top_paths: int = 1
) -> tuple[list[SparseTensor], Tensor]:
    """The likeliest labels, as a sparse tensor for each path, and their log probabilities. The blank is last."""
    return ctc_beam_search_decoder_v1(inputs, sequence_length, beam_width, top_paths, merge_repeated=False)
