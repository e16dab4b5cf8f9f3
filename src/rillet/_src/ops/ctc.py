"""Connectionist temporal classification: the loss for labels that are not aligned with their inputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.errors import FailedPreconditionError, invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array, Shape, Spec, merge
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    activations,
    casting,
    creation,
    gathering,
    joining,
    logic,
    reductions,
    scans,
    searching,
    shaping,
    transcendental,
)

FLOATS = (dtypes.float32, dtypes.float64)


def logits_shape(inputs: Spec, sequence_length: Spec) -> Shape:
    """Checks time-major logits against the length of each sequence."""
    steps, batch, classes = inputs.with_rank(3, "`inputs`")
    if classes == 0:
        raise invalid(f"there must be at least one class, but `inputs` has shape {list(inputs.shape)}.")
    (count,) = sequence_length.with_rank(1, "`sequence_length`")
    return steps, merge(batch, count, "the batch sizes of `inputs` and `sequence_length`"), classes


def check_lengths(inputs: Array, sequence_length: Array) -> None:
    if ((sequence_length < 0) | (sequence_length > len(inputs))).any():
        raise FailedPreconditionError.of(
            f"`sequence_length` must be from 0 to {len(inputs)}, but is {sequence_length}."
        )


def log_probabilities(logits: Array) -> Array:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _labels(indices: Array, values: Array, batch: int, classes: int, blank: int, collapse: bool) -> list[Array]:
    """The labels of each sequence. Trailing blanks are padding."""
    rows = indices[:, 0]
    if (rows < 0).any() or (rows >= batch).any() or (np.diff(rows) < 0).any():
        raise invalid(f"the labels must be in order, in rows 0 to {batch - 1}, but are in rows {rows}.")
    sequences = []
    for labels in np.split(values, np.searchsorted(rows, np.arange(1, batch)))[:batch]:
        if collapse:
            labels = labels[np.diff(labels, prepend=labels[:1] - 1) != 0]
        is_padding = (labels == blank) | (labels >= classes)
        count = len(labels) - is_padding.sum()
        if is_padding[:count].any() or (labels < 0).any():
            raise invalid(f"labels must be among the {classes} classes and not the blank, {blank}, but are {labels}.")
        sequences.append(labels[:count])
    return sequences


def _arrivals(scores: Array, may_stay: Array, may_skip: Array, backward: bool = False) -> Array:
    """The log probability of reaching each state in one step. `may_*` are logs: zero or minus infinity."""
    total = scores + may_stay
    if backward:
        total[:, :-1] = np.logaddexp(total[:, :-1], scores[:, 1:])
        total[:, :-2] = np.logaddexp(total[:, :-2], scores[:, 2:] + may_skip)
    else:
        total[:, 1:] = np.logaddexp(total[:, 1:], scores[:, :-1])
        total[:, 2:] = np.logaddexp(total[:, 2:], scores[:, :-2] + may_skip)
    return total


def _forward_backward(
    inputs: Array, labels: list[Array], lengths: Array, blank: int, merge_repeated: bool
) -> tuple[Array, Array]:
    """The losses and their gradients. The states of a sequence are its labels, with a blank around each."""
    steps, batch = int(lengths.max(initial=0)), len(lengths)
    last = 2 * np.array([len(sequence) for sequence in labels], int)[:, None]
    position = np.arange(last.max(initial=0) + 1)
    states = np.full((batch, len(position)), blank)
    for row, sequence in zip(states, labels):
        row[1 : 2 * len(sequence) : 2] = sequence
    may_stay = np.log(((states == blank) | merge_repeated).astype(float))
    may_skip = np.log(((states[:, 2:] != blank) & ((states[:, 2:] != states[:, :-2]) | (not merge_repeated))) * 1.0)
    logs = log_probabilities(inputs.astype(np.float64))
    emitted = np.take_along_axis(logs[:steps], states[None], 2)
    before, after = np.empty_like(emitted), np.empty_like(emitted)
    scores = np.log((position <= np.minimum(last, 1)) * 1.0)
    for time in range(steps):
        before[time] = scores + emitted[time]
        scores = _arrivals(before[time], may_stay, may_skip)
    final = scores = np.log(((position == last) | (position == last - 1)) * 1.0)
    for time in reversed(range(steps)):
        after[time] = np.where((lengths == time + 1)[:, None], final, scores)
        scores = _arrivals(after[time] + emitted[time], may_stay, may_skip, backward=True)
    through = before + after
    total = np.logaddexp.reduce(through[0], -1) if steps else np.zeros(batch)
    shares = np.where(np.isneginf(total)[:, None], 0, np.exp(through - total[:, None]))
    gradient = np.exp(logs)
    np.subtract.at(gradient, (np.arange(steps)[:, None, None], np.arange(batch)[:, None], states), shares)
    running = np.arange(len(inputs))[:, None] < lengths
    return np.where(lengths > 0, -total, 0), np.where(running[..., None], gradient, 0)


def _loss_shape(inputs: Spec, indices: Spec, values: Spec, lengths: Spec, **attrs: Any) -> tuple[Shape, Shape]:
    count, rank = indices.with_rank(2, "`labels_indices`")
    merge(rank, 2, "the rank of the labels and that of a matrix")
    merge(count, values.with_rank(1, "`labels_values`")[0], "the numbers of label indices and values")
    shape = logits_shape(inputs, lengths)
    return [shape[1]], shape


def _loss_gradient(grad: list[Any], output: list[Tensor], *inputs: Tensor, **attrs: Any) -> Tensor:
    if grad[1] is not None:
        raise LookupError("The CTC loss has no second derivative.")
    return output[1] * shaping.expand_dims(grad[0], 1)


def _declare_loss(name: str, kind: str, blank_is_last: bool, **options: Any) -> Any:
    @kernel(name, f"{kind}, int64, int32, int32 -> loss: {kind}, gradient: {kind}", shape=_loss_shape, **options)
    def loss(
        inputs: Array, labels_indices: Array, labels_values: Array, sequence_length: Array, *,
        preprocess_collapse_repeated: bool = False, ctc_merge_repeated: bool = True,
        ignore_longer_outputs_than_inputs: bool = False,
    ) -> tuple[Array, Array]:  # fmt: skip
        check_lengths(inputs, sequence_length)
        _, batch, classes = inputs.shape
        blank = classes - 1 if blank_is_last else 0
        labels = _labels(labels_indices, labels_values, batch, classes, blank, preprocess_collapse_repeated)
        needed = np.array([len(sequence) for sequence in labels], int)
        too_short = (sequence_length < needed) & (sequence_length > 0)
        if too_short.any() and not ignore_longer_outputs_than_inputs:
            raise invalid(f"sequences of {sequence_length[too_short]} steps cannot hold {needed[too_short]} labels.")
        return _forward_backward(inputs, labels, np.where(too_short, 0, sequence_length), blank, ctc_merge_repeated)

    loss.gradient(_loss_gradient)
    return loss


ctc_loss_op = _declare_loss("CTCLoss", "T", blank_is_last=True, T=FLOATS)
ctc_loss_v2_op = _declare_loss("CTCLossV2", "float32", blank_is_last=False)


def _time_major(logits: Any, time_major: bool) -> Tensor:
    logits = convert_to_tensor(logits)
    wide = casting.cast(logits, dtypes.float32) if logits.dtype in dtypes.HALVES else logits
    return wide if time_major else shaping.transpose(wide, [1, 0, 2])


def ctc_loss_v1(
    labels: Any, inputs: Any = None, sequence_length: Any = None, preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True, ignore_longer_outputs_than_inputs: bool = False, time_major: bool = True,
    logits: Any = None,
) -> Tensor:  # fmt: skip
    """The negative log probability of each row of sparse labels. The blank is the last class."""
    if not hasattr(labels, "dense_shape"):
        raise TypeError(f"ctc_loss: `labels` must be a SparseTensor, but is a {type(labels).__name__}.")
    logits = convert_to_tensor(inputs if logits is None else logits)
    attrs = preprocess_collapse_repeated, ctc_merge_repeated, ignore_longer_outputs_than_inputs
    loss, _ = ctc_loss_op(_time_major(logits, time_major), labels.indices, labels.values, sequence_length, *attrs)
    return casting.cast(loss, logits.dtype)


def _within(labels: Tensor, lengths: Tensor) -> Tensor:
    return creation.range(shaping.sizes(labels)[1]) < shaping.expand_dims(lengths, 1)


def ctc_loss(
    labels: Any, logits: Any, label_length: Any, logit_length: Any, logits_time_major: bool = True, unique: Any = None,
    blank_index: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """The negative log probability of each row of labels, over all of its alignments with the logits.

    Labels are sparse, or padded beyond `label_length`. `unique` is a hint that is not needed here.
    """
    logits, steps = convert_to_tensor(logits), casting.cast(logit_length, dtypes.int32)
    is_sparse = hasattr(labels, "dense_shape")
    if is_sparse:
        if blank_index is None:
            raise ValueError("ctc_loss: `blank_index` must be given with sparse labels.")
        indices, values = labels.indices, labels.values
    else:
        labels, label_length = convert_to_tensor(labels), casting.cast(label_length, dtypes.int32)
        indices = searching.where(_within(labels, label_length))
        values = gathering.gather_nd(labels, indices)
    # The op wants the blank last.
    inputs, values = _time_major(logits, logits_time_major), casting.cast(values, dtypes.int32)
    blank = casting.cast(0 if blank_index is None else blank_index, dtypes.int32) % shaping.sizes(inputs)[2]
    inputs = joining.concat([inputs[:, :, :blank], inputs[:, :, blank + 1 :], inputs[:, :, blank : blank + 1]], 2)
    if is_sparse:
        loss, _ = ctc_loss_op(inputs, indices, logic.select(values < blank, values, values - 1), steps, name=name)
        return casting.cast(loss, logits.dtype)
    # Dense labels may hold a blank of 0, which is then a label that has the blank's probability. So their sequences
    # get a copy of the blank as their first class, and what that takes from the softmax is given back.
    spells_blank = reductions.reduce_any(_within(labels, label_length) & (labels == 0), 1) & (blank == 0)
    copy = logic.select(spells_blank[:, None], inputs[:, :, -1:], -np.inf)
    values = logic.select((values >= 0) & (values < blank), values + 1, values)
    widened = joining.concat([copy, inputs], 2)
    loss, _ = ctc_loss_op(widened, indices, values, steps, ignore_longer_outputs_than_inputs=True, name=name)
    counted = spells_blank & (creation.range(shaping.sizes(inputs)[0])[:, None] < steps)
    scores = logic.select(counted[:, :, None], inputs, 0)
    taken = logic.select(counted, transcendental.log1p(activations.softmax(scores)[:, :, -1]), 0)
    loss = logic.select(label_length > steps, np.inf, loss - reductions.reduce_sum(taken, 0))
    return casting.cast(loss, logits.dtype)


def _packed_left(values: Tensor, keep: Tensor, width: Any) -> Tensor:
    """The kept values of each row, moved to its start, with zeros after them."""
    found = casting.cast(searching.where(keep), dtypes.int32)
    columns = gathering.gather_nd(scans.cumsum(casting.cast(keep, dtypes.int32), 1, exclusive=True), found)
    targets = joining.stack([found[:, 0], columns], 1)
    return gathering.scatter_nd(targets, gathering.gather_nd(values, found), [shaping.sizes(values)[0], width])


def collapse_repeated(labels: Any, seq_length: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Each row of labels with runs merged into one, and its new length."""
    labels, seq_length = convert_to_tensor(labels), convert_to_tensor(seq_length)
    changes = logic.not_equal(labels[:, 1:], labels[:, :-1])
    keep = joining.concat([creation.ones_like(labels[:, :1], dtypes.bool_), changes], 1)
    keep &= _within(labels, casting.cast(seq_length, dtypes.int32))
    lengths = reductions.reduce_sum(casting.cast(keep, dtypes.int32), 1)
    return _packed_left(labels, keep, reductions.reduce_max(lengths)), casting.cast(lengths, seq_length.dtype)


def ctc_unique_labels(labels: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The distinct labels of each row, in order and padded with zeros, and where each label is among them."""
    labels = casting.cast(labels, dtypes.int64)
    width = shaping.sizes(labels)[1]
    same = logic.equal(shaping.expand_dims(labels, 2), shaping.expand_dims(labels, 1))
    earliest = reductions.reduce_min(logic.select(same, creation.range(width), width), 2)
    is_new = logic.equal(earliest, creation.range(width))
    ranks = scans.cumsum(casting.cast(is_new, dtypes.int32), 1, exclusive=True)
    return _packed_left(labels, is_new, width), gathering.gather(ranks, earliest, axis=1, batch_dims=1)
