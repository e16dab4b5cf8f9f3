import numpy as np
from harness import Call, Record, floats, ints

IMAGES, VOLUMES, SEQUENCES = floats(2, 5, 6, 3), floats(2, 4, 5, 3, 2), floats(2, 7, 3)
TIES = ints(2, 5, 6, 3, high=2).astype("float32")


def window(ksize, strides, padding, **attrs):
    return {"ksize": [1, *ksize, 1], "strides": [1, *strides, 1], "padding": padding, **attrs}


# Each is an input, the output's shape and the attributes.
FLAT = [
    (IMAGES, (2, 3, 3, 3), window([3, 3], [2, 2], "SAME")),
    (IMAGES, (2, 2, 4, 3), window([2, 3], [2, 1], "VALID")),
    (IMAGES.astype("float64"), (2, 2, 2, 3), window([1, 2], [3, 4], "SAME")),
]
SOLID = [
    (VOLUMES, (2, 2, 3, 3, 2), window([2, 3, 2], [2, 2, 1], "SAME")),
    (VOLUMES, (2, 3, 2, 1, 2), window([2, 2, 3], [1, 2, 1], "VALID")),
]
EXPLICIT = (IMAGES, (2, 3, 4, 3), window([3, 3], [2, 2], "EXPLICIT", explicit_paddings=[0, 0, 1, 2, 2, 1, 0, 0]))
ATTRS = FLAT[0][2]
EDGES = [Call(x, **ATTRS) for x in (IMAGES[:0], IMAGES.astype("float16"), IMAGES[:, :1, :1])]
REFUSED = [
    Call(IMAGES[0], **ATTRS),
    Call(IMAGES, **window([0, 2], [1, 1], "SAME")),
    Call(IMAGES, **window([9, 2], [1, 1], "VALID")),
    Call(IMAGES, ksize=[2, 1, 1, 1], strides=[1, 1, 1, 1], padding="SAME"),
]


def forward(cases):
    return [Call(x, **attrs) for x, _, attrs in cases]


def max_backward(cases, twice=False):
    return [
        Call(x, floats(*(x.shape if twice else shape), dtype=x.dtype, seed=1), **attrs) for x, shape, attrs in cases
    ]


def avg_backward(cases):
    return [Call(np.array(x.shape, "int32"), floats(*shape, dtype=x.dtype), **attrs) for x, shape, attrs in cases]


def after(pool, name):
    """The gradient ops need the true output of the pool."""

    def run(tf, x, grad, **attrs):
        pooled = getattr(tf.raw_ops, pool)(input=x, **attrs)
        return getattr(tf.raw_ops, name)(orig_input=x, orig_output=pooled, grad=grad, **attrs)

    return run


def after_argmax(name):
    def run(tf, x, grad, **attrs):
        _, argmax = tf.raw_ops.MaxPoolWithArgmax(input=x, **attrs)
        return getattr(tf.raw_ops, name)(input=x, grad=grad, argmax=argmax, **attrs)

    return run


def argmax_grad_grad(tf, x, grad, include_batch_in_index=False, **attrs):
    if tf.__name__ == "tensorflow":  # It has no CPU kernel for the op.
        return after("MaxPool", "MaxPoolGradGrad")(tf, x, grad, **attrs)
    return after_argmax("MaxPoolGradGradWithArgmax")(
        tf, x, grad, include_batch_in_index=include_batch_in_index, **attrs
    )


def channels_first(tf, x):
    """TensorFlow's CPU kernels lack this layout, so there the pools run on transposed tensors."""
    rank = len(x.shape)
    forth, back = [0, rank - 1, *range(1, rank - 1)], [0, *range(2, rank), 1]
    if tf.__name__ == "tensorflow":
        return [
            tf.transpose(pool(tf.transpose(x, back), 3, 2, "SAME"), forth) for pool in (tf.nn.max_pool, tf.nn.avg_pool)
        ]
    return [pool(x, 3, 2, "SAME", "NC" + "DHW"[5 - rank :]) for pool in (tf.nn.max_pool, tf.nn.avg_pool)]


def fractional(name):
    attrs = {"pooling_ratio": [1, 1.4, 2.6, 1], "deterministic": True, "seed": 5, "seed2": 7}
    variants = [{}, {"pseudo_random": True}, {"overlapping": True}]
    calls = [*(Call(floats(2, 10, 11, 2), **attrs, **more) for more in variants), Call(ints(1, 6, 6, 1), **attrs)]
    return Record(
        name, calls, bad=[Call(IMAGES, pooling_ratio=ratio) for ratio in ([1, 9, 1, 1], [1, 0.5, 1, 1], [2, 1, 1, 1])]
    )


ROWS, COLUMNS, CELLS = np.array([0, 2, 3, 5]), np.array([0, 3, 6]), floats(2, 3, 2, 3)


def fractional_max_grad(tf, x, grad, overlapping):
    _, rows, columns = pooled = tf.raw_ops.FractionalMaxPool(
        value=x, pooling_ratio=[1, 1.5, 3, 1], overlapping=overlapping, deterministic=True, seed=1
    )
    names = ["orig_input", "orig_output", "out_backprop", "row_pooling_sequence", "col_pooling_sequence"]
    return tf.raw_ops.FractionalMaxPoolGrad(
        **dict(zip(names, [x, pooled[0], grad, rows, columns])), overlapping=overlapping
    )


WITH_BATCH = [FLAT[1], (IMAGES, FLAT[0][1], {**ATTRS, "include_batch_in_index": True})]

RECORDS = [
    Record(
        "MaxPool",
        [*forward([*FLAT, EXPLICIT]), *EDGES, Call(ints(1, 4, 4, 2, low=-9, high=0, dtype="int8"), **ATTRS)],
        bad=[*REFUSED, Call(IMAGES, **window([2, 2], [1, 1], "EXPLICIT", explicit_paddings=[0, 0, 2, 0, 0, 0, 0, 0]))],
    ),
    Record("AvgPool", [*forward(FLAT), *EDGES], bad=REFUSED),
    Record("MaxPool3D", forward(SOLID), bad=[Call(IMAGES, **SOLID[0][2])]),
    Record("AvgPool3D", forward(SOLID)),
    Record(
        "MaxPoolV2", [Call(x, a["ksize"], np.array(a["strides"], "int32"), padding=a["padding"]) for x, _, a in FLAT]
    ),
    Record(
        "MaxPoolGrad",
        max_backward([*FLAT, EXPLICIT]),
        bad=[Call(IMAGES, IMAGES, **ATTRS)],
        run=after("MaxPool", "MaxPoolGrad"),
    ),
    Record("ties in a pool", max_backward([(TIES, *FLAT[0][1:])]), run=after("MaxPool", "MaxPoolGrad"), gradient=False),
    Record("MaxPoolGradV2", max_backward(FLAT[:2]), run=after("MaxPoolV2", "MaxPoolGradV2")),
    Record("MaxPool3DGrad", max_backward(SOLID), run=after("MaxPool3D", "MaxPool3DGrad")),
    Record("MaxPoolGradGrad", max_backward(FLAT, twice=True), run=after("MaxPool", "MaxPoolGradGrad")),
    Record("MaxPoolGradGradV2", max_backward(FLAT[:2], twice=True), run=after("MaxPoolV2", "MaxPoolGradGradV2")),
    Record("MaxPool3DGradGrad", max_backward(SOLID, twice=True), run=after("MaxPool3D", "MaxPool3DGradGrad")),
    Record("AvgPoolGrad", avg_backward(FLAT), bad=[Call([2, 5, 6, 3], IMAGES, **ATTRS)]),
    Record("AvgPool3DGrad", avg_backward(SOLID)),
    Record(
        "MaxPoolWithArgmax", [*forward(WITH_BATCH), Call(ints(2, 4, 4, 2, high=2, dtype="uint8"), **ATTRS)], bad=REFUSED
    ),
    Record("MaxPoolGradWithArgmax", max_backward(WITH_BATCH), run=after_argmax("MaxPoolGradWithArgmax")),
    Record("MaxPoolGradGradWithArgmax", max_backward(WITH_BATCH, twice=True), run=argmax_grad_grad),
    fractional("FractionalMaxPool"),
    fractional("FractionalAvgPool"),
    Record(
        "FractionalMaxPoolGrad",
        [Call(IMAGES, CELLS, flag) for flag in (False, True)],
        run=fractional_max_grad,
        gradient=False,
    ),
    Record(
        "FractionalAvgPoolGrad",
        [Call(np.array(IMAGES.shape), CELLS, ROWS, COLUMNS, overlapping=flag) for flag in (False, True)],
        bad=[Call(np.array(IMAGES.shape), CELLS, ROWS * 3, COLUMNS), Call(np.array(IMAGES.shape), CELLS, ROWS, ROWS)],
        gradient=False,
    ),
    Record("nn.fractional_max_pool", [Call(IMAGES, 1.5, seed=3)]),
    Record(
        "compat.v1.nn.max_pool", [Call(input=IMAGES, value=None, **ATTRS)], bad=[Call(IMAGES, input=IMAGES, **ATTRS)]
    ),
    Record("compat.v1.nn.pool", [Call(IMAGES, [2, 2], "AVG", "VALID", [2, 1])]),
    Record("channels first pools", [Call(SEQUENCES), Call(IMAGES), Call(VOLUMES)], run=channels_first),
    Record(
        "nn.max_pool",
        [
            Call(SEQUENCES, 3, 2, "SAME"),
            Call(IMAGES, [2, 3], 1, [[0, 0], [1, 1], [0, 2], [0, 0]]),
            Call(VOLUMES, 2, None, "VALID"),
        ],
        bad=[Call(floats(2, 2), 1, 1, "SAME"), Call(IMAGES, [1, 2, 3], 1, "SAME")],
    ),
    Record("nn.max_pool2d", [Call(floats(2, 2, 3, 6), [1, 1, 1, 3], [1, 1, 1, 3], "VALID")]),
    Record("nn.avg_pool1d", [Call(SEQUENCES, [1, 3, 1], [2], "SAME")]),
    Record(
        "nn.pool",
        [
            Call(IMAGES, [2, 3], "AVG", [2, 2], "SAME"),
            Call(SEQUENCES, [3], "MAX"),
            Call(IMAGES, [2, 3], "MAX", dilations=[3, 2]),
            Call(SEQUENCES, [2], "AVG", dilations=[2]),
        ],
        bad=[Call(IMAGES, [2, 2], "MIN"), Call(IMAGES, [2, 2], "MAX", padding="SAME", dilations=[2, 2])],
    ),
    Record("nn.max_pool_with_argmax", [Call(IMAGES, 2, 2, "SAME")], bad=[Call(IMAGES, 2, 2, "SAME", "NCHW")]),
]
