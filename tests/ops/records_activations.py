import numpy as np
from harness import Call, Record, extremes, floats, ints

WIDE = floats(3, 4, low=-8.0, high=8.0)
ANY = [WIDE, floats(), floats(0, 2), extremes(), floats(5, dtype="float16"), floats(5, dtype="float64")]
HALF = floats(5, dtype="bfloat16")
MASKED = np.array([[0, -np.inf, 1], [1e4, 1e4, -1e4]], "float32")
LOGITS = [WIDE, floats(5), floats(2, 3, 4, dtype="float64"), floats(0, 3), MASKED, floats(2, 3, dtype="float16")]
ONE_HOT = np.eye(4, dtype="float32")[:3]
SOFT = np.full((3, 4), 0.25, "float32")
CHANCES = floats(3, 4, low=0.0, high=1.0)


def activation(name, *calls, **attrs):
    return Record(name, [*(Call(x, **attrs) for x in [*ANY, HALF]), *calls], bad=[Call(floats(2, dtype="complex64"))])


def backprop(name, *calls):
    shapes = [
        Call(floats(*x.shape, dtype=x.dtype, seed=1), x)
        for x in (WIDE, floats(), floats(0), floats(5, dtype="float16"))
    ]
    return Record(name, [*shapes, *calls], bad=[Call(floats(2), floats(3)), Call(floats(2, 1), floats(2, 3))])


def second_derivative(function):
    def run(tf, x, *args):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = tf.square(function(tf, x, *args))
            slope = tf.square(inner.gradient(y, x))
        return outer.gradient(slope, x)

    return run


RECORDS = [
    activation("Relu", Call(extremes("int8")), Call(extremes("int64")), Call(extremes("uint8"))),
    activation("Relu6", Call(extremes("int32"))),
    activation("LeakyRelu", Call(WIDE, alpha=-0.5), Call(WIDE, alpha=3.0)),
    *map(activation, ["Elu", "Selu", "Softplus", "Softsign"]),
    backprop("ReluGrad", Call(ints(4), ints(4, low=-2, high=3))),
    backprop("Relu6Grad", Call(ints(8), np.arange(-1, 7, dtype="int32"))),
    backprop("LeakyReluGrad", Call(floats(4), floats(4, seed=1), alpha=0.5)),
    *map(backprop, ["EluGrad", "SeluGrad", "SoftplusGrad", "SoftsignGrad"]),
    Record("Softmax", [Call(x) for x in LOGITS], bad=[Call(floats()), Call(ints(2))]),
    Record("LogSoftmax", [Call(x) for x in LOGITS], bad=[Call(floats())]),
    Record(
        "BiasAdd",
        [
            Call(WIDE, floats(4)),
            Call(floats(2, 3, 4, 5), floats(3), data_format="NCHW"),
            Call(floats(2, 3, 4), floats(3), data_format="NCHW"),
            Call(floats(0, 2), floats(2)),
            Call(ints(2, 2, 3), ints(3)),
            Call(floats(2, 2, dtype="complex64"), floats(2, dtype="complex64")),
        ],
        bad=[Call(WIDE, floats(1)), Call(floats(4), floats(4)), Call(WIDE, floats(1, 4))],
    ),
    Record("BiasAddV1", [Call(WIDE, floats(4))], bad=[Call(WIDE, floats(3))]),
    Record(
        "BiasAddGrad",
        [Call(WIDE), Call(floats(2, 3, 4, 5), data_format="NCHW"), Call(floats(0, 3)), Call(ints(2, 3, 4))],
        bad=[Call(floats(3))],
    ),
    Record("nn.relu", [Call(WIDE), Call(extremes()), Call([-1, 2]), Call(floats())]),
    Record("nn.leaky_relu", [Call(WIDE, 0.1), Call(ints(4, low=-5))]),
    Record("nn.gelu", [Call(WIDE), Call(WIDE, True), Call(floats(3, dtype="float16"))], bad=[Call(ints(2))]),
    Record("nn.silu", [Call(WIDE), Call(WIDE, 1.5), Call(WIDE, floats())]),
    Record("nn.crelu", [Call(WIDE), Call(WIDE, 0)]),
    Record(
        "nn.softmax",
        [Call(WIDE), Call(MASKED), Call(floats(2, 3, 4), 0), Call(floats(2, 3, 4), -2)],
        bad=[Call(WIDE, 2)],
    ),
    Record("nn.log_softmax", [Call(floats(2, 3, 4), 1), Call(WIDE, 1)]),
    Record(
        "nn.bias_add",
        [Call(WIDE, floats(4)), Call(floats(2, 3, 4), floats(3), "NCW"), Call(floats(2, 3, 4), [1, 2, 3, 4], "NWC")],
        bad=[Call(WIDE, floats(1)), Call(WIDE, floats(4), "HW")],
    ),
    Record("L2Loss", [Call(x) for x in ANY]),
    Record(
        "SoftmaxCrossEntropyWithLogits",
        [
            Call(WIDE, ONE_HOT),
            Call(WIDE, SOFT[:1]),
            Call(WIDE[:1], ONE_HOT),
            Call(floats(0, 3), floats(0, 3)),
            Call(WIDE.astype("float16"), ONE_HOT.astype("float16")),
            Call(np.where(ONE_HOT, 0, -np.inf).astype("float32"), SOFT),
        ],
        bad=[Call(WIDE, floats(3, 3)), Call(floats(4), floats(4))],
    ),
    Record(
        "SparseSoftmaxCrossEntropyWithLogits",
        [
            Call(WIDE, ints(3, high=4)),
            Call(MASKED, np.array([0, 1])),
            Call(floats(0, 3), ints(0)),
            Call(WIDE.astype("float16"), ints(3, high=4, dtype="int64")),
        ],
        bad=[
            Call(WIDE, np.array([0, 4, 1])),
            Call(WIDE, np.array([0, -1, 1])),
            Call(WIDE, ints(2, high=4)),
            Call(floats(0, 0), ints(0)),
        ],
    ),
    Record(
        "nn.softmax_cross_entropy_with_logits",
        [
            Call(ONE_HOT, WIDE),
            Call(SOFT.T, WIDE.T, 0),
            Call(SOFT[0], WIDE[0]),
            Call(ONE_HOT[None].astype("int32"), WIDE[None]),
        ],
        bad=[Call(None, WIDE)],
    ),
    Record(
        "nn.sparse_softmax_cross_entropy_with_logits",
        [Call(ints(3, high=4), WIDE), Call(ints(2, 3, high=4), floats(2, 3, 4)), Call(1, floats(3))],
        bad=[Call(ints(3, 1, high=4), WIDE)],
    ),
    Record(
        "nn.sigmoid_cross_entropy_with_logits",
        [Call(CHANCES, WIDE), Call(CHANCES, WIDE * 1e3), Call(CHANCES, WIDE * 0)],
        bad=[Call(CHANCES[0], WIDE)],
    ),
    Record("nn.weighted_cross_entropy_with_logits", [Call(CHANCES, WIDE, 2.5), Call(CHANCES, WIDE, floats(4))]),
    Record("nn.log_poisson_loss", [Call(CHANCES * 4, floats(3, 4)), Call(CHANCES * 4, floats(3, 4), True)]),
    Record(
        "nn.compute_average_loss",
        [Call(floats(4)), Call(WIDE, floats(3), 8), Call(floats(3), floats(3, 1)), Call(floats(0))],
        bad=[Call(WIDE, None, -1)],
    ),
    Record(
        "second derivative of the sparse cross entropy",
        [Call(floats(3, 4), ints(3, high=4))],
        run=second_derivative(lambda tf, x, labels: tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x)),
    ),
    Record(
        "second derivative of the cross entropy",
        [Call(floats(3, 4), ONE_HOT)],
        run=second_derivative(lambda tf, x, labels: tf.nn.softmax_cross_entropy_with_logits(labels, x)),
    ),
    Record(
        "second derivative of activations",
        [Call(floats(3, 4))],
        run=second_derivative(lambda tf, x: tf.nn.softmax(tf.nn.selu(x) + tf.nn.elu(x) * tf.nn.softplus(x))),
    ),
]
