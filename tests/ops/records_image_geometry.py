import itertools

import numpy as np
from harness import Call, Record, floats, ints

IMAGES, BYTES = floats(2, 5, 7, 3), ints(1, 4, 6, 2, dtype="uint8", high=256)
MODES = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
FILTERS = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]


def f32(*values):
    return np.array(values, "float32")


def resizes(modes):
    return [
        *(Call(IMAGES, size, **mode) for mode in modes for size in ([9, 3], [1, 14])),
        Call(BYTES, np.array([3, 13], "int32"), **modes[-1]),
        Call(floats(1, 1, 1, 1, dtype="float16"), [2, 2], **modes[1]),
        Call(floats(1, 3, 2, 1, dtype="float64"), [3, 2]),
        Call(floats(0, 3, 2, 1), [2, 2]),
    ]


BAD_RESIZES = [Call(IMAGES, [0, 2]), Call(IMAGES, [2]), Call(IMAGES[0], [2, 2]), Call(floats(1, 0, 2, 1), [2, 2])]
RESIZE_GRADS = [Call(floats(2, 9, 3, 3), IMAGES, **mode) for mode in MODES]

BOXES = f32([0.11, 0.23, 0.82, 0.94], [0.93, 0.71, 0.17, 0.06], [-0.33, 0.27, 1.21, 1.43])
OWNERS = np.array([1, 0, 1], "int32")
TRANSFORMS = f32([0.9, 0.4, -7.3, -0.3, 1.1, 1.7, 0.01, 0.02], [2.1, 0.1, 3.43, 0.2, -2.3, 0.63, 0, 0])
FILLS = ["CONSTANT", "REFLECT", "WRAP", "NEAREST"]
GLIMPSES = [
    Call(IMAGES, [3, 4], offsets, centered=centered, normalized=normalized, uniform_noise=False, noise="zero")
    for centered, normalized in itertools.product([False, True], repeat=2)
    for offsets in [f32([0.3, -0.8], [0.9, 0.1]) * (1 if normalized else 4)]
]

# Enough boxes to fill several blocks, with corners in either order, tied scores and boxes without area.
CROWD = np.concatenate([floats(200, 4, low=0, high=1), np.zeros((2, 4), "float32")])
SCORES = ints(202, high=1000).astype("float32") / 1000
FEW, FEW_SCORES = CROWD[:20], SCORES[:20]
ORDERED = np.sort(FEW.reshape(-1, 2, 2), 1).reshape(-1, 4)
SELECTIONS = [
    (CROWD, SCORES, 300, 0.3, -1.0),
    (CROWD, SCORES, 7, 0.6, 0.5),
    (FEW, FEW_SCORES, 0, 0.0, 0.0),
    (FEW, FEW_SCORES, 9, 0.0, 0.0),
    (CROWD[:0], SCORES[:0], 3, 0.5, 0.0),
]
BAD_SELECTIONS = [(FEW, SCORES, 3, 0.5, 0.0), (FEW[:, :3], FEW_SCORES, 3, 0.5, 0.0), (FEW, FEW_SCORES, 3, 1.5, 0.0)]
CANVAS, OUTLINES = floats(1, 9, 8, 3), np.concatenate([BOXES, f32([1.5, 0, 2, 1], [0, -1, 1, -0.5])])[None]

RECORDS = [
    Record("ResizeBilinear", resizes(MODES), [*BAD_RESIZES, Call(IMAGES, [2, 2], **MODES[1], **MODES[2])]),
    Record("ResizeBicubic", resizes(MODES), BAD_RESIZES),
    Record("ResizeNearestNeighbor", resizes(MODES), BAD_RESIZES),
    Record("ResizeArea", resizes(MODES[:2]), BAD_RESIZES, gradient=False),
    Record("ResizeBilinearGrad", RESIZE_GRADS, [Call(floats(1, 2, 2, 3), IMAGES)]),
    Record("ResizeBicubicGrad", RESIZE_GRADS),
    Record("ResizeNearestNeighborGrad", [Call(IMAGES, [3, 9], **mode) for mode in MODES]),
    Record(
        "ScaleAndTranslate",
        [
            *(Call(IMAGES, [9, 3], [1.7, 0.45], [0.6, -0.3], kernel_type=name) for name in FILTERS),
            Call(BYTES, [2, 3], [0.5, 0.5], [0.0, 0.0], antialias=False),
        ],
        [Call(IMAGES, [2, 2], [0.0, 1.0], [0.0, 0.0]), Call(IMAGES, [2, 2], [1.0] * 2, [0.0] * 2, kernel_type="x")],
    ),
    Record("ScaleAndTranslateGrad", [Call(floats(2, 9, 3, 3), IMAGES, [1.7, 0.45], [0.6, -0.3])], gradient=False),
    Record(
        "CropAndResize",
        [
            Call(IMAGES, BOXES, OWNERS, [3, 4], extrapolation_value=7.0),
            Call(IMAGES, BOXES, OWNERS, np.array([1, 2], "int32")),
            Call(IMAGES, BOXES.tolist(), OWNERS, [3, 4], method="nearest"),
            Call(BYTES, [[0.0, 0.0, 1.0, 1.0]], [0], [7, 7]),
            Call(IMAGES, BOXES[:0], OWNERS[:0], [2, 2]),
        ],
        [Call(IMAGES, BOXES, OWNERS + 1, [2, 2]), Call(IMAGES, BOXES, OWNERS[:2], [2, 2])],
    ),
    Record(
        "CropAndResizeGradImage",
        [
            Call(floats(3, 3, 4, 3), BOXES.tolist(), OWNERS, IMAGES.shape, T="float32", method=method)
            for method in ("bilinear", "nearest")
        ],
    ),
    Record("CropAndResizeGradBoxes", [Call(floats(3, size, 4, 3), IMAGES, BOXES, OWNERS) for size in (3, 1)]),
    Record(
        "ImageProjectiveTransformV3",
        [
            *(
                Call(IMAGES, TRANSFORMS, [6, 8], 0.5, interpolation=interpolation, fill_mode=fill)
                for interpolation, fill in itertools.product(["BILINEAR", "NEAREST"], FILLS)
            ),
            Call(BYTES, f32([1, 0, 0.5, 0, 1, 0, -0.5, 0]), [3, 3], 9.0, interpolation="BILINEAR"),
        ],
        [Call(IMAGES, TRANSFORMS[:, :6], [2, 2], 0.0, interpolation="NEAREST")],
    ),
    Record("ImageProjectiveTransformV2", [Call(IMAGES, TRANSFORMS[:1], [4, 9], interpolation="BILINEAR")]),
    Record("ExtractGlimpse", GLIMPSES, [Call(IMAGES, [2, 2], f32([0, 0]))]),
    Record("ExtractGlimpseV2", GLIMPSES),
    Record("NonMaxSuppression", [Call(*args[:3], iou_threshold=args[3]) for args in SELECTIONS]),
    Record("NonMaxSuppressionV2", [Call(*args[:4]) for args in SELECTIONS]),
    Record("NonMaxSuppressionV3", [Call(*args) for args in SELECTIONS], [Call(*args) for args in BAD_SELECTIONS]),
    Record(
        "NonMaxSuppressionV4",
        [Call(*args, pad_to_max_output_size=pad) for args in SELECTIONS for pad in (False, True)],
        [Call(FEW, FEW_SCORES, -1, 0.5, 0.0)],
    ),
    Record(
        "NonMaxSuppressionV5",
        [Call(*args, sigma, pad_to_max_output_size=not sigma) for args in SELECTIONS[1:] for sigma in (0.0, 0.4)],
        [Call(FEW, FEW_SCORES, 3, 0.5, 0.0, -1.0)],
    ),
    Record("NonMaxSuppressionWithOverlaps", [Call(floats(20, 20, low=0, high=1), FEW_SCORES, 10, 0.8, 0.1)]),
    Record(
        "CombinedNonMaxSuppression",
        [
            Call(floats(2, 9, 1, 4), floats(2, 9, 3), 4, 10, 0.3, 0.0),
            Call(floats(2, 9, 3, 4), floats(2, 9, 3), 2, 10, 0.3, 1.0, pad_per_class=True, clip_boxes=False),
        ],
        [Call(floats(2, 9, 2, 4), floats(2, 9, 3), 4, 10, 0.3, 0.0)],
    ),
    Record("DrawBoundingBoxes", [Call(CANVAS, OUTLINES), Call(floats(1, 4, 4, 1, dtype="float16"), OUTLINES)]),
    Record("DrawBoundingBoxesV2", [Call(CANVAS, OUTLINES, floats(2, 4))], [Call(CANVAS, OUTLINES, floats(2, 1))]),
    Record(
        "image.resize",
        [
            *(Call(IMAGES, [3, 9], method) for method in ["bilinear", "nearest", "area", "gaussian", "lanczos3"]),
            *(Call(IMAGES[0], [2, 3], method, antialias=True) for method in ["bilinear", "bicubic"]),
            Call(BYTES, np.array([9, 9], "int32"), "bicubic", preserve_aspect_ratio=True),
        ],
        [Call(IMAGES, [2, 2], "cubic"), Call(IMAGES, [2.5, 2]), Call(floats(3, 3), [2, 2])],
        gradient=False,
    ),
    Record("compat.v1.image.resize", [Call(IMAGES, [3, 9], method, True) for method in (0, 1, "bicubic")]),
    Record("compat.v1.image.resize_image_with_pad", [Call(BYTES, 9, 8)]),
    Record("image.resize_with_pad", [Call(IMAGES, 9, 8), Call(BYTES[0], 3, 11, "nearest")]),
    Record("image.resize_with_crop_or_pad", [Call(IMAGES, 8, 4), Call(BYTES[0], 1, 9)], [Call(IMAGES, 0, 1)]),
    Record(
        "image.crop_to_bounding_box",
        [Call(IMAGES, 1, 2, 3, 4), Call(BYTES[0], np.array(1, "int32"), 0, 3, 6)],
        [Call(IMAGES, 3, 0, 3, 1), Call(IMAGES, -1, 0, 1, 1)],
    ),
    Record(
        "image.pad_to_bounding_box", [Call(IMAGES, 1, 0, 8, 9), Call(BYTES[0], 0, 2, 4, 8)], [Call(IMAGES, 1, 0, 5, 7)]
    ),
    Record("image.central_crop", [Call(IMAGES, 0.5), Call(BYTES[0], 1.0)], [Call(IMAGES, 1.5)]),
    Record("image.flip_left_right", [Call(IMAGES), Call(BYTES[0])], [Call(floats(2, 2))]),
    Record("image.flip_up_down", [Call(IMAGES), Call(BYTES[0])]),
    Record("image.transpose", [Call(IMAGES), Call(BYTES[0])]),
    Record("image.rot90", [Call(IMAGES), Call(BYTES[0], -1), *(Call(BYTES, np.array(k, "int32")) for k in range(4))]),
    Record("image.crop_and_resize", [Call(IMAGES, BOXES, OWNERS, [2, 3], extrapolation_value=1)]),
    Record("image.extract_glimpse", [Call(IMAGES, [2, 2], [[0.0, 0.1], [0.2, 0.0]])], gradient=False),
    Record("image.non_max_suppression", [Call(FEW, FEW_SCORES, 9)]),
    Record("image.non_max_suppression_with_scores", [Call(FEW, FEW_SCORES, 9, soft_nms_sigma=0.5)], gradient=False),
    Record(
        "image.non_max_suppression_padded",
        [Call(ORDERED, FEW_SCORES, 19, 0.2, pad_to_max_output_size=pad) for pad in (False, True)],
    ),
    Record("image.non_max_suppression_overlaps", [Call(floats(20, 20), FEW_SCORES, 9)]),
    Record("image.combined_non_max_suppression", [Call(floats(2, 9, 1, 4), floats(2, 9, 3), 4, 10)], gradient=False),
    Record("image.draw_bounding_boxes", [Call(CANVAS, OUTLINES, None)], gradient=False),
    Record("image.stateless_random_crop", [Call(IMAGES, [1, 2, 3, 3], [4, 5])], [Call(IMAGES, [3, 2, 3, 3], [4, 5])]),
    *(
        Record(
            f"image.stateless_random_flip_{way}", [Call(x, [seed, 2]) for x in (IMAGES, BYTES[0]) for seed in (1, 5)]
        )
        for way in ("left_right", "up_down")
    ),
]
