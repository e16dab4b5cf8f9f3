import io
import struct
import zlib

import numpy as np
from harness import Call, Record, floats, ints, strings
from PIL import Image

COLOURS = floats(2, 4, 5, 3, low=0, high=1)
PURE = np.array([[0, 0, 0], [1, 1, 1], [1, 0, 0], [0, 1, 1], [0.5, 0.25, 0.5]], "float16")
BYTES = ints(13, 19, 4, dtype="uint8", high=256)
RGB, DEEP = BYTES[..., :3], ints(3, 4, 4, dtype="uint16", high=65536)
PAIR = floats(2, 12, 13, 2, low=0, high=1), floats(2, 12, 13, 2, low=0, high=1, seed=1)
NOT_COLOURS = [floats(2, 2, 4), floats()]


def file(format, mode="RGB", pixels=BYTES, **options):
    buffer = io.BytesIO()
    image = Image.fromarray(pixels)
    (image.convert("RGB") if mode == "P" else image).convert(mode).save(buffer, format, **options)
    return strings(buffer.getvalue())


def deep_png(pixels):
    """Pillow cannot write 16-bit colour."""
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBxxx", width, height, 16, {1: 0, 3: 2, 4: 6}[channels])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = [b"IHDR" + header, b"IDAT" + rows, b"IEND"]
    framed = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    return strings(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def damaged(contents):
    data = contents[()]
    return [Call(strings(data[:size])) for size in (0, 9, 30, len(data) * 3 // 4)]


def decoded(name):
    """Encoders may compress differently, so the pixels are compared."""

    def run(tf, *inputs, **attrs):
        names = ["images", "quality"] if len(inputs) == 2 else ["image"]
        contents = getattr(tf.raw_ops, name)(**dict(zip(names, inputs)), **attrs)
        return tf.image.decode_image(tf.reshape(contents, [-1])[-1], dtype=inputs[0].dtype)

    return run


JPEG, PNG, BMP, WEBP = file("JPEG"), file("PNG"), file("BMP"), file("WEBP", lossless=True)
JPEGS = [JPEG, file("JPEG", subsampling=1), file("JPEG", subsampling=0, progressive=True), file("JPEG", "L")]
PNGS = [*(file("PNG", mode) for mode in ("L", "LA", "P", "RGB", "RGBA")), file("PNG", "P", transparency=1)]
GIF = file("GIF", "P", save_all=True, append_images=[Image.fromarray(RGB[::-1])])

RECORDS = [
    Record("RGBToHSV", [Call(COLOURS), Call(PURE), Call(floats(0, 3))], list(map(Call, NOT_COLOURS))),
    Record("HSVToRGB", [Call(COLOURS), Call(PURE)], list(map(Call, NOT_COLOURS))),
    Record("AdjustHue", [Call(COLOURS, 0.3), Call(floats(3, 3, 3), -0.7)], [Call(x, 0.1) for x in NOT_COLOURS]),
    Record("AdjustSaturation", [Call(COLOURS, 0.3), Call(COLOURS * 255, 1.7)], [Call(COLOURS, [1.0, 2.0])]),
    Record("AdjustContrastv2", [Call(COLOURS, 0.3), Call(COLOURS[0], np.array(2, "float32"))], [Call(PURE, 1.0)]),
    Record(
        "AdjustContrast",
        [Call(np.array([[[0], [4], [8]]], "uint8"), 2.0, -1.0, 99.0).gives(np.array([[[-1], [4], [12]]], "float32"))],
    ),
    Record(
        "image.convert_image_dtype",
        [
            *(Call(x, dtype) for x in (RGB, DEEP, COLOURS) for dtype in ("uint8", "int16", "float32", "float64")),
            Call(COLOURS * 3 - 1, "uint8", saturate=True),
        ],
        gradient=False,
    ),
    Record("image.adjust_brightness", [Call(COLOURS, 0.2), Call(RGB, -0.3)], gradient=False),
    Record("image.adjust_contrast", [Call(COLOURS, 0.2), Call(RGB, 3.0)], gradient=False),
    Record("image.adjust_gamma", [Call(COLOURS, 0.5, 2), Call(RGB, 2.2)], [Call(COLOURS, -1)], gradient=False),
    Record("image.adjust_hue", [Call(COLOURS, 0.2)], [Call(COLOURS, 1.5)], gradient=False),
    Record("image.adjust_saturation", [Call(COLOURS, 0.2)], gradient=False),
    Record("image.adjust_jpeg_quality", [Call(RGB, 40), Call(COLOURS[0, ..., :1], 80)], gradient=False),
    Record("image.per_image_standardization", [Call(COLOURS), Call(RGB), Call(RGB * 0)], gradient=False),
    Record("image.rgb_to_grayscale", [Call(COLOURS), Call(RGB)], [Call(BYTES)], gradient=False),
    Record("image.grayscale_to_rgb", [Call(BYTES[..., :1])], [Call(RGB)]),
    *(Record(f"image.{name}", [Call(COLOURS)]) for name in ["rgb_to_yuv", "yuv_to_rgb", "rgb_to_yiq", "yiq_to_rgb"]),
    *(
        Record(f"image.stateless_random_{name}", [Call(COLOURS[0], *limits, [3, 4])], gradient=False)
        for name, *limits in [
            ("brightness", 0.3),
            ("contrast", 0.5, 2.0),
            ("hue", 0.4),
            ("saturation", 0.5, 2.0),
            ("jpeg_quality", 20, 90),
        ]
    ),
    Record("image.total_variation", [Call(COLOURS), Call(COLOURS[0])]),
    Record("image.image_gradients", [Call(COLOURS)], [Call(COLOURS[0])]),
    Record("image.sobel_edges", [Call(COLOURS)]),
    Record("image.psnr", [Call(*PAIR, 1.0), Call(RGB, RGB[::-1], 255), Call(RGB, RGB, 255)], gradient=False),
    Record(
        "image.ssim",
        [Call(*PAIR, 1.0), Call(RGB, RGB // 2, 255, 4, 1.0, return_index_map=True)],
        [Call(COLOURS, COLOURS, 1.0)],
        gradient=False,
    ),
    Record("image.ssim_multiscale", [Call(RGB, RGB // 2, 255, (0.2, 0.5, 0.3), 3)]),
    Record(
        "DecodeJpeg",
        [
            *(Call(x, channels=channels) for x in JPEGS for channels in (0, 1, 3)),
            Call(JPEG, dct_method="INTEGER_ACCURATE"),
            Call(JPEG, fancy_upscaling=False),
            *(Call(JPEG, ratio=ratio) for ratio in (2, 4, 8)),
            Call(file("JPEG", pixels=BYTES[:4, :3])),
            Call(PNG),
        ],
        [*damaged(JPEG), Call(JPEG, channels=2), Call(JPEG, ratio=3), Call(JPEG[None]), Call(GIF)],
    ),
    Record("DecodeAndCropJpeg", [Call(JPEGS[2], [1, 2, 5, 7]), Call(JPEG, [0, 0, 13, 19])], [Call(JPEG, [9, 0, 5, 1])]),
    Record("ExtractJpegShape", [Call(JPEG), Call(JPEGS[3], output_type="int64")], [Call(PNG)]),
    Record(
        "DecodePng",
        [
            *(Call(x, channels=channels) for x in PNGS for channels in (0, 1, 3, 4)),
            *(Call(deep_png(DEEP[..., :n]), dtype=dtype) for n in (1, 3, 4) for dtype in ("uint8", "uint16")),
            Call(deep_png(DEEP), channels=1, dtype="uint16"),
            Call(PNG, dtype="uint16"),
            Call(file("PNG", "1")),
            Call(JPEG),
        ],
        [*damaged(PNG), Call(PNG, channels=5)],
    ),
    Record(
        "DecodeBmp", [Call(file("BMP", mode)) for mode in ("L", "RGB", "RGBA")] + [Call(BMP, channels=4)], damaged(BMP)
    ),
    Record("DecodeGif", [Call(GIF), Call(file("GIF", "P", transparency=1)), Call(PNG)], damaged(GIF)),
    Record("DecodeWebP", [Call(WEBP), Call(file("WEBP", "RGBA", lossless=True))], damaged(WEBP)),
    Record(
        "DecodeImage",
        [
            *(Call(x, dtype=dtype) for x in (JPEG, PNG, BMP, GIF) for dtype in ("uint8", "uint16", "float32")),
            Call(GIF, expand_animations=False),
            Call(WEBP),
        ],
        [Call(strings(b"not an image"))],
    ),
    Record("image.decode_image", [Call(PNG, 4), Call(JPEG, dtype="float64")]),
    Record("image.is_jpeg", [Call(JPEG), Call(PNG), Call(strings(b""))]),
    Record(
        "EncodePng",
        [
            *(Call(BYTES[..., :n]) for n in (1, 2, 3, 4)),
            Call(DEEP[..., :1], compression=9),
            Call(np.stack([RGB, ~RGB])),
        ],
        [Call(RGB[:0]), Call(RGB[0]), Call(RGB, compression=10)],
        run=decoded("EncodePng"),
    ),
    Record(
        "EncodeJpeg",
        [Call(RGB), Call(RGB[..., :1], quality=30), Call(RGB, chroma_downsampling=False, progressive=True)],
        [Call(BYTES), Call(RGB, format="grayscale"), Call(RGB, quality=101)],
        run=decoded("EncodeJpeg"),
    ),
    Record("EncodeJpegVariableQuality", [Call(RGB, 50)], [Call(RGB, -1)], run=decoded("EncodeJpegVariableQuality")),
]
