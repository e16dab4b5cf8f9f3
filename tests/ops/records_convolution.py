import numpy as np
from harness import Call, Record, floats, ints

IMAGES, FILTERS = floats(2, 5, 6, 4), floats(3, 2, 4, 3)
VOLUMES, CUBES = floats(2, 4, 5, 3, 2), floats(2, 3, 2, 2, 3)
SEQUENCES, TAPS = floats(2, 7, 3), floats(3, 3, 2)
SAME, VALID = ({"strides": [1, 1, 1, 1], "padding": padding} for padding in ("SAME", "VALID"))
STRIDED = {"strides": [1, 2, 2, 1], "padding": "SAME"}
EXPLICIT = {"strides": [1, 2, 2, 1], "padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 3, 2, 0, 0, 0]}
SAME_3D, STRIDED_3D = {"strides": [1] * 5, "padding": "SAME"}, {"strides": [1, 2, 1, 2, 1], "padding": "VALID"}

# Each is an input, a filter, the output's shape and the attributes.
PLANAR = [
    (IMAGES, FILTERS, (2, 5, 6, 3), SAME),
    (IMAGES, FILTERS, (2, 3, 3, 3), STRIDED),
    (IMAGES, FILTERS, (2, 1, 2, 3), {"strides": [1, 3, 4, 1], "padding": "VALID"}),
    (IMAGES, FILTERS, (2, 4, 4, 3), EXPLICIT),
    (IMAGES, floats(1, 1, 4, 2), (2, 3, 3, 2), STRIDED),
    (IMAGES[:0], FILTERS, (0, 3, 5, 3), VALID),
    (IMAGES.astype("float64"), FILTERS.astype("float64"), (2, 3, 5, 3), VALID),
]
DEPTHWISE = [(x, w, (*shape[:3], 4 * shape[3]), attrs) for x, w, shape, attrs in PLANAR if attrs["strides"][1] < 3]
VOLUMETRIC = [(VOLUMES, CUBES, (2, 4, 5, 3, 3), SAME_3D), (VOLUMES, CUBES, (2, 2, 3, 1, 3), STRIDED_3D)]


def sizes(array):
    return np.array(array.shape, "int32")


def forward(cases):
    return [Call(x, w, **attrs) for x, w, _, attrs in cases]


def to_input(cases, describe=sizes):
    return [Call(describe(x), w, floats(*shape, dtype=x.dtype), **attrs) for x, w, shape, attrs in cases]


def to_filter(cases, describe=sizes):
    return [Call(x, describe(w), floats(*shape, dtype=x.dtype), **attrs) for x, w, shape, attrs in cases]


def by_example(name, twin, cases):
    """An op that takes a tensor for its shape. TensorFlow runs only its twin, which takes the sizes."""

    def run(tf, x, w, grad, **attrs):
        if tf.__name__ != "tensorflow":
            return getattr(tf.raw_ops, name)(x, w, grad, **attrs)
        inputs = {"input_sizes": x.shape, "filter": w} if "Input" in name else {"input": x, "filter_sizes": w.shape}
        return getattr(tf.raw_ops, twin)(**inputs, out_backprop=grad, **attrs)

    return Record(name, to_input(cases, np.asarray), run=run)


def first(array):
    return np.moveaxis(array, -1, 1)


def channels_first(name, **attrs):
    """TensorFlow's CPU kernels lack this layout, so there the op runs on transposed tensors."""

    def run(tf, x, w):
        rank = len(x.shape)
        forth, back = [0, rank - 1, *range(1, rank - 1)], [0, *range(2, rank), 1]
        if tf.__name__ == "tensorflow":
            return tf.transpose(getattr(tf.raw_ops, name)(input=tf.transpose(x, back), filter=w, **attrs), forth)
        moved = {key: [value[axis] for axis in forth] if type(value) is list else value for key, value in attrs.items()}
        return getattr(tf.raw_ops, name)(input=x, filter=w, data_format="NCHW" if rank == 4 else "NCDHW", **moved)

    return run


def same_rates(*sizes, **attrs):
    return {"strides": [1, *sizes, 1], "rates": [1, 1, 1, 1], "padding": "SAME", **attrs}


def fused(tf, x, w, b):
    """Ops that only TensorFlow's optimiser makes have no Python wrapper there."""
    if tf.__name__ == "tensorflow":
        return tf.nn.relu6(tf.nn.conv2d(x, w, 2, "SAME") + b), tf.nn.leaky_relu(x[0, 0] @ w[0, 0] + b, 0.1)
    from rillet._src.ops import fused

    return (
        fused.fused_conv2d(x, w, [b], [], num_args=1, fused_ops=["BiasAdd", "Relu6"], **STRIDED),
        fused.fused_matmul(x[0, 0], w[0, 0], [b], fused_ops=["BiasAdd", "LeakyRelu"], leakyrelu_alpha=0.1),
    )


MORPHS = [
    (IMAGES, floats(2, 3, 4), (2, 3, 3, 4), same_rates(2, 2)),
    (IMAGES, floats(2, 2, 4), (2, 3, 5, 4), same_rates(1, 1, rates=[1, 2, 1, 1], padding="VALID")),
]
PADS = np.array([[0, 0], [1, 2], [2, 0], [0, 0]], "int32")

RECORDS = [
    Record(
        "Conv2D",
        [
            *forward(PLANAR),
            Call(IMAGES, floats(3, 2, 2, 6), **STRIDED),
            Call(IMAGES, floats(2, 2, 1, 4), **VALID),
            Call(IMAGES, FILTERS, dilations=[1, 2, 3, 1], **SAME),
            Call(IMAGES, FILTERS, dilations=[1, 2, 2, 1], **STRIDED),
            Call(IMAGES[:, :2], FILTERS, **VALID),
            Call(ints(1, 4, 4, 2), ints(2, 2, 2, 2), **SAME),
            Call(abs(IMAGES).astype("float16"), abs(FILTERS[:1, :1]).astype("float16"), **SAME),
        ],
        bad=[
            Call(IMAGES[0], FILTERS, **SAME),
            Call(IMAGES, floats(3, 2, 3, 3), **SAME),
            Call(IMAGES, floats(3, 2, 2, 3), **SAME),
            Call(IMAGES, floats(0, 2, 4, 3), **SAME),
            Call(IMAGES, floats(8, 2, 4, 3), **VALID),
            Call(IMAGES, FILTERS, strides=[2, 1, 1, 1], padding="SAME"),
            Call(IMAGES, FILTERS, strides=[1, 0, 1, 1], padding="SAME"),
            Call(IMAGES, FILTERS, strides=[1, 1, 1, 1], padding="EXPLICIT"),
        ],
    ),
    Record(
        "Conv2DBackpropInput",
        [*to_input(PLANAR), Call([5, 6], FILTERS, floats(2, 3, 3, 3), **STRIDED)],
        bad=[Call([2, 9, 6, 4], FILTERS, floats(2, 3, 3, 3), **STRIDED), Call([2, 5, 6], FILTERS, IMAGES, **SAME)],
    ),
    Record("Conv2DBackpropFilter", to_filter(PLANAR), bad=[Call(IMAGES, [3, 2, 4, 3], floats(2, 3, 3, 3), **SAME)]),
    Record("Conv3D", [*forward(VOLUMETRIC), Call(VOLUMES[:0], CUBES, **SAME_3D)], bad=[Call(IMAGES, CUBES, **SAME_3D)]),
    Record("Conv3DBackpropInputV2", [*to_input(VOLUMETRIC), *to_input(VOLUMETRIC[:1], lambda x: np.array(x.shape))]),
    Record("Conv3DBackpropFilterV2", to_filter(VOLUMETRIC)),
    by_example("Conv3DBackpropInput", "Conv3DBackpropInputV2", VOLUMETRIC),
    by_example("Conv3DBackpropFilter", "Conv3DBackpropFilterV2", VOLUMETRIC),
    by_example("Conv2DBackpropInputV2", "Conv2DBackpropInput", PLANAR[1:4]),
    by_example("Conv2DBackpropFilterV2", "Conv2DBackpropFilter", PLANAR[1:4]),
    Record("DepthwiseConv2dNative", forward(DEPTHWISE), bad=[Call(IMAGES, floats(3, 2, 2, 3), **SAME)]),
    Record("DepthwiseConv2dNativeBackpropInput", to_input(DEPTHWISE)),
    Record(
        "DepthwiseConv2dNativeBackpropFilter",
        # For an empty batch, TensorFlow leaves its output unwritten.
        [call if call.args[0].size else call.gives(FILTERS * 0) for call in to_filter(DEPTHWISE)],
    ),
    Record(
        "Conv",
        [
            *forward(PLANAR[:2]),
            *forward(VOLUMETRIC[1:]),
            Call(IMAGES[None], FILTERS, batch_dims=2, **STRIDED),
            Call(IMAGES[:, :1, :1], np.ones((1, 1, 1, 4), "float32"), groups=4, **SAME).gives(IMAGES[:, :1, :1]),
        ],
        bad=[Call(IMAGES, FILTERS, groups=2, **SAME), Call(IMAGES, FILTERS, batch_dims=2, **SAME)],
    ),
    Record(
        "channels first",
        [Call(first(IMAGES), FILTERS), Call(first(IMAGES), floats(2, 2, 2, 4))],
        run=channels_first("Conv2D", strides=[1, 2, 1, 1], dilations=[1, 1, 2, 1], padding="SAME"),
    ),
    Record("channels first, 3-D", [Call(first(VOLUMES), CUBES)], run=channels_first("Conv3D", **STRIDED_3D)),
    Record(
        "channels first, depthwise",
        [Call(first(IMAGES), FILTERS)],
        run=channels_first("DepthwiseConv2dNative", **STRIDED),
    ),
    Record(
        "nn.conv1d",
        [
            Call(SEQUENCES, TAPS, 2, "SAME"),
            Call(SEQUENCES, TAPS, [1, 1, 1], "VALID", dilations=2),
            Call(floats(2, 2, 7, 3), TAPS, [3], "VALID"),
        ],
        bad=[Call(SEQUENCES, TAPS, [1, 1], "SAME"), Call(SEQUENCES, TAPS, 1, "SAME", "WNC")],
    ),
    Record(
        "nn.conv2d",
        [
            Call(IMAGES, FILTERS, [2, 1], [[0, 0], [1, 0], [2, 2], [0, 0]]),
            Call(floats(2, 1, 3, 4, 4), FILTERS, 1, "SAME", dilations=2),
        ],
        bad=[Call(IMAGES, FILTERS, 1, "FULL"), Call(IMAGES, FILTERS, 1, [1, 1])],
    ),
    Record("nn.conv3d", [Call(VOLUMES, CUBES, [1, 2, 1, 2, 1], "SAME")]),
    Record(
        "nn.convolution",
        [
            Call(SEQUENCES, TAPS),
            Call(IMAGES, FILTERS, [2, 3], "SAME"),
            Call(VOLUMES, CUBES, padding="SAME", dilations=[2, 1, 2]),
        ],
        bad=[Call(floats(2, 2), floats(2, 2))],
    ),
    Record("compat.v1.nn.conv2d", [Call(IMAGES, filter=FILTERS, **STRIDED)]),
    Record("compat.v1.nn.convolution", [Call(IMAGES, FILTERS, "SAME", None, [2, 1])]),
    Record("compat.v1.nn.conv2d_transpose", [Call(floats(2, 3, 3, 3), FILTERS, [2, 6, 6, 4], 2)]),
    Record("compat.v1.nn.conv2d_backprop_input", to_input(PLANAR[1:2])),
    Record("compat.v1.nn.conv2d_backprop_filter", to_filter(PLANAR[1:2])),
    Record(
        "nn.with_space_to_batch",
        [Call(IMAGES, FILTERS, padding) for padding in ("SAME", "VALID")],
        run=lambda tf, x, w, padding: tf.nn.with_space_to_batch(
            x, [2, 3], padding, lambda x, _, padding: tf.nn.conv2d(x, w, 1, padding), FILTERS.shape
        ),
    ),
    Record("nn.atrous_conv2d", [Call(IMAGES, FILTERS, 2, "SAME"), Call(IMAGES, FILTERS, 2, "VALID")]),
    Record("nn.atrous_conv2d_transpose", [Call(floats(2, 5, 6, 3), FILTERS, [2, 5, 6, 4], 2, "SAME")]),
    Record(
        "nn.conv1d_transpose",
        [Call(floats(2, 4, 2), TAPS, [2, 7, 3], 2), Call(floats(2, 3, 2), TAPS, sizes(SEQUENCES), 2, "VALID")],
    ),
    Record("nn.conv2d_transpose", [Call(floats(2, 3, 3, 3), FILTERS, [2, 6, 6, 4], 2)]),
    Record(
        "nn.conv_transpose",
        [Call(floats(2, 2, 3, 2, 3), CUBES, VOLUMES.shape, 2), Call(floats(2, 4, 2), TAPS, [2, 8, 3], 2)],
    ),
    Record(
        "nn.depthwise_conv2d",
        [
            Call(IMAGES, FILTERS, **STRIDED),
            Call(IMAGES, FILTERS, dilations=[2, 3], **SAME),
            Call(IMAGES, FILTERS, dilations=[2, 2], **VALID),
        ],
    ),
    Record(
        "nn.separable_conv2d",
        [Call(IMAGES, FILTERS / 4, floats(1, 1, 12, 2), **STRIDED)],
        bad=[Call(IMAGES, FILTERS, floats(2, 1, 12, 2).tolist(), **SAME)],
    ),
    # One image each: TensorFlow gets the others wrong.
    Record(
        "FusedPadConv2D", [Call(IMAGES[:1], PADS, FILTERS, mode=mode, **STRIDED) for mode in ("REFLECT", "SYMMETRIC")]
    ),
    Record(
        "FusedResizeAndPadConv2D",
        [
            Call(IMAGES[:1], [7, 9], PADS, FILTERS, mode="REFLECT", resize_align_corners=align, **VALID)
            for align in (False, True)
        ],
        gradient=False,  # Resizing is in float32, whatever the input.
    ),
    Record("fused by the optimiser", [Call(IMAGES, FILTERS, floats(3))], run=fused),
    Record(
        "Dilation2D",
        [*forward(MORPHS), Call(ints(1, 3, 3, 2), ints(2, 2, 2), **same_rates(1, 1))],
        bad=[Call(IMAGES, floats(2, 2, 3), **same_rates(1, 1))],
    ),
    Record("Dilation2DBackpropInput", to_input(MORPHS, np.asarray), gradient=False),
    Record("Dilation2DBackpropFilter", to_filter(MORPHS, np.asarray), gradient=False),
    Record("nn.erosion2d", [Call(IMAGES, floats(2, 3, 4), [1, 1, 2, 1], "SAME", "NHWC", [1, 1, 1, 1])]),
    Record(
        "ExtractImagePatches",
        [
            Call(IMAGES, ksizes=[1, 2, 2, 1], **same_rates(2, 2)),
            Call(IMAGES, ksizes=[1, 2, 3, 1], **same_rates(2, 1, rates=[1, 1, 2, 1], padding="VALID")),
            Call(ints(1, 5, 5, 2), ksizes=[1, 3, 1, 1], **same_rates(2, 3)),
            Call(IMAGES[:0], ksizes=[1, 3, 3, 1], **same_rates(1, 1)),
        ],
        bad=[
            Call(IMAGES, ksizes=[2, 2, 2, 1], **same_rates(1, 1)),
            Call(IMAGES[0], ksizes=[1, 2, 2, 1], **same_rates(1, 1)),
        ],
    ),
    Record("ExtractVolumePatches", [Call(VOLUMES, ksizes=[1, 2, 3, 2, 1], **attrs) for attrs in (SAME_3D, STRIDED_3D)]),
    Record(
        "DataFormatDimMap",
        [Call(np.arange(-4, 4)), Call(ints(high=5), src_format="NDHWC", dst_format="NCDHW")],
        bad=[Call(ints(2), src_format="NHWW")],
    ),
    Record(
        "DataFormatVecPermute",
        [
            Call(ints(4)),
            Call(ints(4, 2)),
            Call(ints(2), dst_format="NCWH"),
            Call(ints(5), src_format="NCDHW", dst_format="NDHWC"),
        ],
        bad=[Call(ints(3)), Call(ints(4, 3))],
    ),
]
