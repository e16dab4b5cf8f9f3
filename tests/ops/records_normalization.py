import numpy as np
from harness import Call, Record, floats

X, GRAD = floats(2, 3, 4, 3), floats(2, 3, 4, 3, seed=1)
SCALE, OFFSET, MEAN = (floats(3, seed=seed) for seed in range(3))
VARIANCE = floats(3, low=0.5)
VECTORS, NOTHING = (SCALE, OFFSET, MEAN, VARIANCE), floats(0)
HALF = X.astype("float16")

FORWARD = [
    Call(X, *VECTORS, is_training=False),
    Call(X, SCALE, OFFSET, NOTHING, NOTHING, epsilon=0.01),
    Call(X, *VECTORS, exponential_avg_factor=0.25, data_format="NCHW"),
    Call(X, *VECTORS, is_training=False, data_format="NCHW"),
    Call(X[:1, :1, :1], *VECTORS),
]
REFUSED = [
    Call(X[0], *VECTORS),
    Call(X, floats(1), *VECTORS[1:]),
    Call(X, SCALE, OFFSET, NOTHING, NOTHING, is_training=False),
]


def batch_norm(name, *calls):
    """The reserved outputs are left out: TensorFlow does not always write them."""

    def run(tf, x, scale, offset, mean, variance, **attrs):
        op = getattr(tf.raw_ops, name)
        y, *statistics = op(x=x, scale=scale, offset=offset, mean=mean, variance=variance, **attrs)[:3]
        return y, *map(tf.stop_gradient, statistics)

    return Record(name, [*FORWARD, *calls], bad=REFUSED, run=run, gradient=False)


def batch_norm_grad(name, **extra):
    def run(tf, grad, x, scale, mean, variance, **attrs):
        op = getattr(tf.raw_ops, name)
        return op(y_backprop=grad, x=x, scale=scale, reserve_space_1=mean, reserve_space_2=variance, **extra, **attrs)[
            :3
        ]

    variants = [{}, {"is_training": False, "epsilon": 0.1}, {"data_format": "NCHW"}]
    calls = [Call(GRAD, X, SCALE, MEAN, VARIANCE, **attrs) for attrs in variants]
    return Record(name, calls, bad=[Call(GRAD[:1], X, SCALE, MEAN, VARIANCE)], run=run)


def normalized(tf, x, scale, offset, **attrs):
    return tf.raw_ops.FusedBatchNormV3(x=x, scale=scale, offset=offset, mean=MEAN, variance=VARIANCE, **attrs)[0]


def normalized_slope(tf, x, scale, offset):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.sin(normalized(tf, x, scale, offset))
    return tape.gradient(y, x)


def global_norm(tf, x, mean, variance, beta, gamma, scaled):
    """TensorFlow refuses the op in new graphs, but has a function for it."""
    if tf.__name__ == "tensorflow":
        return tf.nn.batch_norm_with_global_normalization(x, mean, variance, beta, gamma, 0.01, scaled)
    return tf.raw_ops.BatchNormWithGlobalNormalization(x, mean, variance, beta, gamma, 0.01, scaled)


def global_norm_grad(tf, x, mean, variance, gamma, grad, scaled):
    if tf.__name__ != "tensorflow":
        return tf.raw_ops.BatchNormWithGlobalNormalizationGrad(x, mean, variance, gamma, grad, 0.01, scaled)
    inputs = [x, mean, variance, tf.zeros_like(gamma), gamma]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        y = global_norm(tf, *inputs, scaled)
    return tape.gradient(y, inputs, grad, unconnected_gradients="zero")


def lrn_grad(tf, x, grad, **attrs):
    return tf.raw_ops.LRNGrad(input_grads=grad, input_image=x, output_image=tf.nn.lrn(x, **attrs), **attrs)


DEEP = floats(1, 2, 2, 7)
LRN = [{}, {"depth_radius": 2, "alpha": 0.1, "beta": 0.75, "bias": 2.0}, {"depth_radius": 0, "beta": 0.3}]

RECORDS = [
    batch_norm("FusedBatchNorm"),
    batch_norm("FusedBatchNormV2", Call(HALF, *VECTORS)),
    batch_norm(
        "FusedBatchNormV3",
        Call(HALF, *VECTORS, is_training=False),
        Call(X[None], *VECTORS, data_format="NDHWC"),
        Call(X[:, :, None], *VECTORS, data_format="NCDHW"),
        Call(X[:0], *VECTORS),
    ),
    Record(
        "gradients of batch normalisation",
        [Call(X, SCALE, OFFSET), Call(X, SCALE, OFFSET, is_training=False, data_format="NCHW")],
        run=normalized,
    ),
    Record("second derivative of batch normalisation", [Call(X, SCALE, OFFSET)], run=normalized_slope),
    batch_norm_grad("FusedBatchNormGrad"),
    batch_norm_grad("FusedBatchNormGradV2"),
    batch_norm_grad("FusedBatchNormGradV3", reserve_space_3=0.0),
    Record(
        "BatchNormWithGlobalNormalization",
        [Call(X, MEAN, VARIANCE, OFFSET, SCALE, scaled) for scaled in (False, True)],
        run=global_norm,
    ),
    Record(
        "BatchNormWithGlobalNormalizationGrad",
        [Call(X, MEAN, VARIANCE, SCALE, GRAD, scaled) for scaled in (False, True)],
        run=global_norm_grad,
    ),
    Record(
        "LRN",
        [*(Call(DEEP, **attrs) for attrs in LRN), Call(X), Call(X[:0])],
        bad=[Call(X[0]), Call(X, depth_radius=-1)],
    ),
    Record("LRNGrad", [Call(DEEP, DEEP[..., ::-1], **attrs) for attrs in LRN], run=lrn_grad),
    Record(
        "nn.batch_normalization",
        [
            Call(X, MEAN, VARIANCE, OFFSET, SCALE, 1e-3),
            Call(X, 0.5, 2.0, None, None, 0.1),
            Call(HALF, MEAN, VARIANCE, OFFSET, None, 0.1),
        ],
    ),
    Record(
        "nn.moments",
        [Call(X, [0, 1, 2]), Call(X, [-1], keepdims=True), Call(HALF, [1]), Call(X + 1e3, [0, 2]), Call(X, [])],
        tolerance=10,
    ),  # Rounding of a mean near 1000.
    Record("nn.weighted_moments", [Call(X, [0, 1], abs(GRAD)), Call(X, [1, 2], VARIANCE, True)]),
    Record("nn.sufficient_statistics", [Call(X, [0, 1]), Call(X, [-2], MEAN, True)]),
    Record("nn.normalize_moments", [Call(np.array(4, "float32"), MEAN, VARIANCE, shift) for shift in (None, OFFSET)]),
]
