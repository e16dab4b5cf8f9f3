"""Rounding has no slope, so the straight-through gradients are compared with TensorFlow's instead."""

import numpy as np
from harness import Call, Record, floats, ints

X, GRAD = floats(20, 3, low=-8.0, high=8.0), floats(20, 3)
LOWS, HIGHS = np.array([-1.3, 0.5, -6], "float32"), np.array([4.1, 3, -1], "float32")
RANGES = [(np.array(low), np.array(high)) for low, high in zip(LOWS, HIGHS)]
ZERO = np.zeros((), "float32")
BITS = [{}, {"num_bits": 3, "narrow_range": True}, {"num_bits": 16}]
FIXED = [{"min": float(low), "max": float(high), **attrs} for (low, high), attrs in zip(RANGES, BITS)]
LEARNT = [*zip(RANGES, BITS), ((ZERO, ZERO), {})]
MODES = ["MIN_COMBINED", "MIN_FIRST", "SCALED"]


def dequantize(tf, levels, low, high, **attrs):
    levels = tf.bitcast(levels, tf.as_dtype(f"q{levels.dtype.name}"))
    return tf.raw_ops.Dequantize(input=levels, min_range=low, max_range=high, **attrs)


def straight_through(tf, x, low, high):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, low, high])
        outputs = [
            tf.quantization.fake_quant_with_min_max_args(x, -2, 3),
            tf.quantization.fake_quant_with_min_max_vars(x, low[0], high[0]),
            tf.quantization.fake_quant_with_min_max_vars_per_channel(x, low, high),
            tf.quantization.quantize_and_dequantize(x, low[0], high[0], range_given=True),
            tf.quantization.quantize_and_dequantize_v2(x, low[0], high[0], range_given=True),
        ]
    return [tape.gradient(y, [x, low, high], unconnected_gradients="zero") for y in outputs]


def levels(dtype):
    limits = np.iinfo(dtype)
    return ints(20, 3, dtype=dtype, low=limits.min, high=limits.max)


def rounding(name, calls, **options):
    return Record(name, calls, gradient=False, **options)


ROUND_TRIPS = [
    Call(X, ZERO, ZERO),
    Call(X * 0, ZERO, ZERO),
    Call(X, LOWS, HIGHS, axis=1, num_bits=4, narrow_range=True),
    Call(X, *RANGES[2], range_given=True, round_mode="HALF_UP"),
    Call(X, *RANGES[0], range_given=True, signed_input=False),
    Call(X.astype("float64"), -3.0, 1.0, range_given=True),
]
BAD_ROUND_TRIPS = [
    Call(X, *RANGES[0][::-1], range_given=True),
    Call(X, ZERO, ZERO, num_bits=0),
    Call(X, LOWS, HIGHS, axis=2),
]

RECORDS = [
    rounding(
        "FakeQuantWithMinMaxArgs",
        [Call(X), Call(X[:0]), *(Call(X, **attrs) for attrs in FIXED)],
        bad=[Call(X, min=1.0, max=0.0), Call(X, num_bits=1)],
    ),
    rounding("FakeQuantWithMinMaxArgsGradient", [Call(GRAD, X, **attrs) for attrs in FIXED], bad=[Call(GRAD[0], X)]),
    rounding(
        "FakeQuantWithMinMaxVars", [Call(X, *ends, **attrs) for ends, attrs in LEARNT], bad=[Call(X, LOWS, HIGHS)]
    ),
    rounding("FakeQuantWithMinMaxVarsGradient", [Call(GRAD, X, *ends, **attrs) for ends, attrs in LEARNT]),
    rounding(
        "FakeQuantWithMinMaxVarsPerChannel",
        [*(Call(X, LOWS, HIGHS, **attrs) for attrs in BITS), Call(X[0], LOWS * 0, abs(HIGHS) * (LOWS < 0))],
        bad=[Call(X, LOWS[:2], HIGHS[:2])],
    ),
    rounding("FakeQuantWithMinMaxVarsPerChannelGradient", [Call(GRAD, X, LOWS, HIGHS, **attrs) for attrs in BITS]),
    rounding(
        "Dequantize",
        [
            *(
                Call(levels(dtype), *RANGES[0], mode=mode)
                for dtype in ("uint8", "int8", "int16", "int32")
                for mode in MODES
            ),
            Call(levels("int8"), LOWS, HIGHS, axis=1, mode="SCALED", narrow_range=True),
            Call(levels("uint16"), LOWS, HIGHS, axis=1),
            Call(levels("uint8"), *RANGES[1], dtype="bfloat16"),
        ],
        bad=[Call(levels("int8"), LOWS, HIGHS), Call(levels("int8"), LOWS, HIGHS, axis=0)],
        run=dequantize,
    ),
    rounding(
        "QuantizeV2",
        [
            *(Call(X, *RANGES[0], T=dtype, mode=mode) for dtype in ("quint8", "qint8", "qint16") for mode in MODES),
            Call(X, *RANGES[1], T="quint16"),
            Call(X, ZERO, ZERO, T="quint8", ensure_minimum_range=0.5),
            Call(X, LOWS, HIGHS, T="qint8", mode="SCALED", round_mode="HALF_TO_EVEN", narrow_range=True, axis=1),
        ],
        bad=[Call(X, *RANGES[0][::-1], T="qint8"), Call(X, *RANGES[0], T="qint8", round_mode="HALF_TO_EVEN")],
    ),
    rounding(
        "QuantizeAndDequantize",
        [Call(X), Call(X, num_bits=4, range_given=True, input_min=-1.0, input_max=5.0)],
        run=lambda tf, x, input_min=0.0, input_max=0.0, **attrs: (  # TensorFlow refuses the op in new graphs.
            tf.raw_ops.QuantizeAndDequantizeV2 if tf.__name__ == "tensorflow" else tf.raw_ops.QuantizeAndDequantize
        )(input=x, input_min=input_min, input_max=input_max, **attrs),
    ),
    rounding("QuantizeAndDequantizeV2", ROUND_TRIPS, bad=BAD_ROUND_TRIPS),
    rounding(
        "QuantizeAndDequantizeV3",
        [Call(X, *RANGES[0], 5), Call(X, LOWS, HIGHS, np.array(3, "int32"), axis=1, range_given=False)],
    ),
    rounding("QuantizeAndDequantizeV4", ROUND_TRIPS[2:4], bad=BAD_ROUND_TRIPS),
    rounding("QuantizeAndDequantizeV4Grad", [Call(GRAD, X, *RANGES[0]), Call(GRAD, X, LOWS, HIGHS, axis=1)]),
    rounding("quantization.quantize", [Call(X, LOWS, HIGHS, "qint8", axis=-1)]),
    rounding("straight-through gradients", [Call(X, LOWS, HIGHS)], run=straight_through),
]
