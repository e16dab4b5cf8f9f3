import numpy as np
from harness import Call, Record, floats, ints

STEPS, BATCH, FEATURES, CELLS = 4, 2, 3, 5
X = floats(STEPS, BATCH, FEATURES)
STATE = [floats(BATCH, CELLS, seed=seed) for seed in range(4)]
WEIGHTS = [floats(FEATURES + CELLS, 4 * CELLS) / 2, *(floats(CELLS, seed=seed) for seed in range(3)), floats(4 * CELLS)]
LSTM = [*STATE[:2], *WEIGHTS]
LSTM_NAMES = ["x", "cs_prev", "h_prev", "w", "wci", "wcf", "wco", "b"]
GRU = [
    X[0],
    STATE[0],
    floats(FEATURES + CELLS, 2 * CELLS),
    floats(FEATURES + CELLS, CELLS),
    floats(2 * CELLS),
    floats(CELLS),
]
GATES = [floats(BATCH, CELLS, low=0.0, high=1.0, seed=seed) for seed in range(8)]
LAYER_GATES = [floats(STEPS, BATCH, CELLS, low=0.0, high=1.0, seed=seed) for seed in range(9)]
OPTIONS = [{}, {"use_peephole": True, "cell_clip": 0.5}]
TIED = np.array([[[0, 3, 0, 1]], [[2, 0, 2, 0]]], "float32")  # The earlier of two equal paths comes first.
LONGEST = np.array(STEPS)


def layer_states(name):
    """`cs` and `h`: the outputs that have gradients, and that are defined after `seq_len_max`."""

    def run(tf, steps, *inputs, **attrs):
        outputs = getattr(tf.raw_ops, name)(seq_len_max=steps, **dict(zip(LSTM_NAMES, inputs)), **attrs)
        return outputs[1], outputs[6]

    calls = [Call(np.array(steps), X, *LSTM, cell_clip=-1.0, use_peephole=steps == 3) for steps in (4, 3, 0)]
    return Record(f"states of {name}", calls, run=run)


def layer(name):
    bad = [Call(np.array(5), X, *LSTM), Call(LONGEST, X[..., :2], *LSTM)]
    return Record(name, [Call(LONGEST, X, *LSTM, **attrs) for attrs in OPTIONS], bad=bad, gradient=False)


def layer_grad(name):
    calls = [Call(np.array(steps), X, *LSTM, *LAYER_GATES, use_peephole=steps == 3) for steps in (4, 3)]
    return Record(name, calls, gradient=False)


LOGITS, LENGTHS = floats(7, 3, 4, low=-3.0, high=3.0), np.array([7, 5, 6], "int32")
INDICES = np.array([[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [2, 0]])
VALUES = np.array([1, 1, 2, 2, 1, 2], "int32")
DENSE, COUNTS = np.array([[1, 1, 2], [2, 1, 0], [2, 0, 0]], "int32"), np.array([3, 2, 1], "int32")
SHORT = np.array([2, 0, 6], "int32")
LOSS_OPTIONS = [{}, {"preprocess_collapse_repeated": True}, {"ctc_merge_repeated": False}]


def loss_with_first_blank(tf, logits, indices, values, lengths):
    if tf.__name__ == "tensorflow":  # It has no CPU kernel for the op.
        return tf.nn.ctc_loss(tf.SparseTensor(indices, values, [3, 3]), logits, None, lengths, blank_index=0)
    return tf.raw_ops.CTCLossV2(logits, indices, values, lengths)[0]


RECORDS = [
    Record(
        "LSTMBlockCell",
        [Call(X[0], *LSTM, **attrs) for attrs in [*OPTIONS, {"forget_bias": 0.0, "cell_clip": -1.0}]],
        bad=[Call(X[0, :1], *LSTM), Call(X[0], *LSTM[:-1], floats(1))],
    ),
    Record("LSTMBlockCellGrad", [Call(X[0], *LSTM, *GATES, use_peephole=flag) for flag in (False, True)]),
    *(make(name) for make in (layer, layer_states) for name in ("BlockLSTM", "BlockLSTMV2")),
    layer_grad("BlockLSTMGrad"),
    layer_grad("BlockLSTMGradV2"),
    Record("GRUBlockCell", [Call(*GRU)], bad=[Call(X[0, :1], *GRU[1:])]),
    Record("GRUBlockCellGrad", [Call(*GRU, *GATES[:4])]),
    Record(
        "CTCLoss",
        [
            *(Call(LOGITS, INDICES, VALUES, LENGTHS, **attrs) for attrs in LOSS_OPTIONS),
            Call(LOGITS * 10, INDICES[1:], VALUES[1:], LENGTHS),
            Call(LOGITS, INDICES, VALUES, SHORT, ignore_longer_outputs_than_inputs=True),
            Call(LOGITS, INDICES, VALUES, COUNTS),
        ],
        bad=[
            Call(LOGITS, INDICES, VALUES, SHORT),
            Call(LOGITS, INDICES, VALUES, LENGTHS + 1),
            Call(LOGITS, INDICES, VALUES + 2 * (INDICES[:, 1] == 0).astype("int32"), LENGTHS),
            Call(LOGITS, INDICES + 1, VALUES, LENGTHS),
        ],
        gradient=False,  # Its second output has none. `nn.ctc_loss` checks the first.
    ),
    Record("CTCLossV2", [Call(LOGITS, INDICES, VALUES, LENGTHS)], run=loss_with_first_blank),
    Record(
        "nn.ctc_loss",
        [
            Call(DENSE, LOGITS, COUNTS, LENGTHS),
            Call(DENSE.astype("int64"), LOGITS.swapaxes(0, 1), COUNTS, LENGTHS, False, blank_index=-1),
            Call(DENSE * 3 % 6, LOGITS, COUNTS - 1, LENGTHS, blank_index=2),
            Call(DENSE % 2, LOGITS, COUNTS, LENGTHS),  # Blanks among the labels.
            Call(DENSE % 3, LOGITS, COUNTS, LENGTHS, blank_index=1),
        ],
    ),
    Record(
        "CTCGreedyDecoder",
        [
            Call(LOGITS, LENGTHS),
            Call(LOGITS, SHORT, merge_repeated=True, blank_index=1),
            Call(LOGITS.astype("float64"), LENGTHS * 0),
        ],
        bad=[Call(LOGITS, LENGTHS + 1), Call(LOGITS, LENGTHS[:2]), Call(LOGITS, LENGTHS, blank_index=4)],
    ),
    Record(
        "CTCBeamSearchDecoder",
        [
            Call(LOGITS, LENGTHS, beam_width=100, top_paths=3),
            Call(TIED, np.array([2], "int32"), beam_width=4, top_paths=1),
            Call(LOGITS, SHORT, beam_width=1, top_paths=1, merge_repeated=False),
            *(
                Call(
                    floats(20, 8, 5),
                    ints(8, low=10, high=21),
                    beam_width=width,
                    top_paths=width,
                    merge_repeated=False,
                )
                for width in (3, 8)
            ),
        ],
        bad=[Call(LOGITS, LENGTHS, beam_width=1, top_paths=2), Call(LOGITS, SHORT, beam_width=2, top_paths=2)],
    ),
    Record(
        "compat.v1.nn.ctc_loss",
        [Call(LOGITS), Call(LOGITS.swapaxes(0, 1), time_major=False, ctc_merge_repeated=False)],
        run=lambda tf, logits, **options: tf.compat.v1.nn.ctc_loss(
            tf.SparseTensor(INDICES, VALUES, [3, 3]), logits, LENGTHS, **options
        ),
    ),
    Record("nn.ctc_greedy_decoder", [Call(LOGITS, LENGTHS)], gradient=False),
    Record("nn.ctc_beam_search_decoder", [Call(LOGITS, LENGTHS, 4, 2)], gradient=False),
    Record("nn.collapse_repeated", [Call(ints(3, 7, high=3), LENGTHS)]),
    Record("nn.ctc_unique_labels", [Call(ints(3, 7, high=5))]),
]
