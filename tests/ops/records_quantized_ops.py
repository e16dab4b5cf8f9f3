"""Sums go through float32 in TensorFlow, so they are compared as numbers, to within two levels of 2**32."""

import numpy as np
from harness import Call, Record, ints

RANGES = [np.array(end, "float32") for end in (-1.3, 4.1, -7.0, 9.5)]
WIDE = [np.array(-3000.7, "float32"), np.array(3000.7, "float32")]
WORDS = ints(5, 7, low=-(10**6), high=10**6)


def levels(*shape, seed=0):
    return ints(*shape, dtype="uint8", high=256, seed=seed)


def record(name, inputs, *calls, bad=(), as_numbers=False):
    def run(tf, *args, **attrs):
        names = inputs.split()
        kinds = {"input", "filter", "a", "b", "x", "y", "bias", "features", "tensor", "values"}
        given = {key: as_levels(tf, x) if key in kinds else x for key, x in zip(names, args)}
        first, *ends = getattr(tf.raw_ops, name)(**given, **attrs)
        if first.dtype.is_quantized:
            first = tf.bitcast(first, tf.as_dtype(first.dtype.name[1:]))
        return [tf.cast(first, tf.float32) * (ends[1] / 2**31) if as_numbers else first, *ends]

    return Record(name, list(calls), list(bad), gradient=False, tolerance=70 if as_numbers else 1, run=run)


def as_levels(tf, x):
    return (
        [as_levels(tf, part) for part in x] if isinstance(x, list) else tf.bitcast(x, tf.as_dtype(f"q{x.dtype.name}"))
    )


def meaning(level, low, high):
    step = (high - low) / 255
    return (level + np.round(low / step)) * step


WIDEST = np.float32(9.5 * 2**17)
EXACT_SUM = meaning(levels(3, 5), *RANGES[:2]) + meaning(levels(5), *RANGES[2:]), -WIDEST, WIDEST
PAIR = "x y min_x max_x min_y max_y"
WINDOWS = [
    Call(levels(2, 7, 6, 3), *RANGES[:2], ksize=[1, 3, 2, 1], strides=[1, 2, 2, 1], padding=padding)
    for padding in ("SAME", "VALID")
]
RECORDS = [
    record(
        "QuantizedConv2D",
        "input filter min_input max_input min_filter max_filter",
        Call(levels(2, 7, 6, 3), levels(3, 3, 3, 4), *RANGES, strides=[1, 2, 2, 1], padding="SAME"),
        Call(levels(1, 5, 5, 2), levels(2, 3, 2, 1), *RANGES, strides=[1, 1, 1, 1], padding="VALID"),
    ),
    record(
        "QuantizedMatMul",
        "a b min_a max_a min_b max_b",
        Call(levels(3, 700), levels(700, 4), *RANGES),
        Call(levels(5, 3), levels(4, 5), *RANGES, transpose_a=True, transpose_b=True),
        bad=[Call(levels(3, 5), levels(4, 5), *RANGES)],
    ),
    record("QuantizedMul", PAIR, Call(levels(3, 5), levels(5), *RANGES)),
    # TensorFlow rounds the size of a step before it multiplies by the level, which is off by up to a step.
    record("QuantizedAdd", PAIR, Call(levels(3, 5), levels(5), *RANGES).gives(*EXACT_SUM), as_numbers=True),
    record(
        "QuantizedBiasAdd",
        "input bias min_input max_input min_bias max_bias",
        Call(levels(3, 5), levels(5), *RANGES, out_type="qint32"),
        bad=[Call(levels(3, 5), levels(1), *RANGES, out_type="qint32")],
        as_numbers=True,
    ),
    *[
        record(name, "features min_features max_features", Call(levels(40), *RANGES[2:]), Call(levels(0), *RANGES[:2]))
        for name in ("QuantizedRelu", "QuantizedRelu6")
    ],
    *[record(name, "input min_input max_input", *WINDOWS) for name in ("QuantizedMaxPool", "QuantizedAvgPool")],
    record("QuantizedReshape", "tensor shape input_min input_max", Call(levels(2, 6), [-1, 4], *RANGES[:2])),
    record(
        "QuantizedConcat",
        "concat_dim values input_mins input_maxes",
        Call(1, [levels(2, 6), levels(2, 3)], RANGES[::2], RANGES[1::2]),
    ),
    record("RequantizationRange", "input input_min input_max", Call(WORDS, *WIDE)),
    record(
        "Requantize",
        "input input_min input_max requested_output_min requested_output_max",
        Call(WORDS, *WIDE, *RANGES[:2], out_type="quint8"),
    ),
    record("QuantizeDownAndShrinkRange", "input input_min input_max", Call(WORDS, *WIDE, out_type="quint8")),
]
